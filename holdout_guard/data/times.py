"""A time column as numbers that sort as its instants do."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from holdout_guard.data.containers import as_array
from holdout_guard.errors import BadInput

_WAY_ON = "Convert it first: pandas.to_datetime(column, format=...)."


def instants(vector: Any) -> NDArray[Any]:
    """Numbers as they are, and dates as microseconds in UTC."""
    values = vector if isinstance(vector, pd.Series) else pd.Series(as_array(vector))
    if isinstance(values.dtype, pd.CategoricalDtype):
        ordered_text = values.cat.ordered and values.cat.categories.dtype.kind == "O"
        values = values.cat.codes if ordered_text else pd.Series(np.asarray(values))
    values = values.infer_objects()
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if values.dtype.kind in "iuf":
        return np.asarray(values, dtype=np.float64 if values.dtype.kind == "f" else np.int64)
    if values.dtype.kind == "m":
        return np.asarray(values, dtype="timedelta64[us]").astype(np.int64)
    moments = pd.to_datetime(values, utc=True) if values.dtype.kind == "M" else _parse(values)
    return np.asarray(moments.dt.tz_localize(None), dtype="datetime64[us]").astype(np.int64)


def _parse(values: Any) -> Any:
    texts = values.astype(str).str.strip()
    if (iso := _read(texts, "ISO8601")) is not None:
        return iso
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        formats = {guess_datetime_format(texts.iloc[0], dayfirst=first) for first in (False, True)}
    # A year that comes first is followed by the month.
    formats = {f for f in formats if f and not (f.startswith("%Y") and f[3:5] == "%d")}
    readings = [moments for f in formats if (moments := _read(texts, f)) is not None]
    if not readings:
        raise BadInput(f"time holds values that are not numbers or dates in one format. {_WAY_ON}")
    if not readings[0].equals(readings[-1]):
        raise BadInput(f"The dates in time could be day-first or month-first. {_WAY_ON}")
    return readings[0]


def _read(texts: Any, format_: str) -> Any:
    moments = pd.to_datetime(texts, format=format_, utc=True, errors="coerce")
    return None if moments.isna().any() else moments
