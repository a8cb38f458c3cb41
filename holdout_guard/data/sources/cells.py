"""Hashes of single cells that do not depend on the container, dtype or file that held them.

Ledgers and witness files store results of these functions, so no hash may ever change.
"""

import datetime as dt
import decimal
import numbers
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from holdout_guard.data.sources import long_texts
from holdout_guard.data.sources.containers import is_polars

Hashes = NDArray[np.uint64]

# A number's hash is its float64 bits. These are the bits of a NaN, so no number has them.
MISSING = np.uint64(0x7FF8000000000000)
_LARGE, _TIME, _DURATION = (np.uint64(tag << 56) for tag in (0x1A, 0x2B, 0x3C))
_EXACT_IN_FLOAT = 2**53

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_NUMBER = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|inf)")
_DURATION_TEXT = re.compile(r"-?\d+ days( \+?\d\d:\d\d:\d\d(\.\d+)?)?")
_TIME_TEXT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?)?")
# What a CSV reader makes of these words.
_CSV_WORDS: dict[str, float] = {
    **dict.fromkeys(("True", "true", "TRUE"), 1.0),
    **dict.fromkeys(("False", "false", "FALSE"), 0.0),
    **dict.fromkeys(("NA", "N/A", "n/a", "<NA>", "NaN", "nan", "None", "NULL", "null"), np.nan),
}


class Cells(NamedTuple):
    """A vector's hashes, and its values as floats unless any of them is text."""

    hashes: Hashes
    numbers: NDArray[np.float64] | None


def mix(values: Hashes) -> Hashes:
    """Scramble 64-bit values with the splitmix64 step. Distinct values stay distinct."""
    mixed = values + np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def text_hashes(texts: Iterable[str]) -> Hashes:
    """Return a 64-bit hash of each text."""
    digests = (xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass")) for text in texts)
    return np.fromiter(digests, np.uint64)


def lossless_array(vector: Any) -> NDArray[Any]:
    """Return a vector as a NumPy array, with dtype object where a narrower one would lose data."""
    if isinstance(vector, np.ndarray):
        return vector
    if is_polars(vector):
        whole = vector.dtype.is_integer() and not vector.null_count()
        if whole or vector.dtype.is_float() or vector.dtype.is_temporal():
            return np.asarray(vector.to_numpy())
        vector = vector.to_list()
    if isinstance(vector, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = vector if isinstance(vector, pd.Series) else pd.Series(vector, copy=False)
        if isinstance(series.dtype, pd.DatetimeTZDtype):
            series = series.dt.tz_convert(None)
        if series.dtype.kind == "f":
            return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))
        native = isinstance(series.dtype, np.dtype) or not series.hasnans
        return np.asarray(series.to_numpy() if native else series.astype(object).to_numpy())
    return np.fromiter(vector, object, len(vector))


def read_cells(vector: Any, *, exact: bool) -> Cells:
    """Hash each cell of a vector, and read the cells as numbers where that is possible.

    Unless `exact`, values that a cast to float32 or a trip through a CSV file would make equal get
    equal hashes: 0.1 and float32(0.1), 7 and "7.0", or a missing value and "NA".
    """
    if long_texts.are_long_texts(vector) and (found := _long_text_cells(vector, exact)):
        return found
    values = lossless_array(vector)
    if values.dtype.kind in "biuf":
        return Cells(number_hashes(values, exact=exact), values.astype(np.float64, copy=False))
    if values.dtype.kind in "mM":
        return _time_cells(values, exact)
    values = values.astype(object, copy=False)
    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        codes, distinct = pd.factorize(
            lossless_array([_container_as_text(value) for value in values])
        )
    # A missing cell has the code -1, which picks the None at the end.
    hashes, scale = _object_cells([*distinct, None], exact)
    return Cells(hashes[codes], None if scale is None else scale[codes])


def _long_text_cells(texts: Any, exact: bool) -> Cells | None:
    """Hash a column of long texts in batches, as `read_cells` would hash it whole.

    Return None if a text has a null character, since pandas may then take it for another text of
    the column.
    """
    hashes, is_text, others = [], list[bool](), []
    for batch in long_texts.batches(texts):
        values = lossless_array(batch).tolist()
        if any(isinstance(value, str) and "\0" in value for value in values):
            return None
        plain = [isinstance(v, str) and _classify_text(v, exact)[0] == "text" for v in values]
        hashes.append(text_hashes(compress(values, plain)))
        others += [value for value, is_plain in zip(values, plain, strict=True) if not is_plain]
        is_text += plain
    rest, mask = read_cells(others, exact=exact), np.array(is_text)
    if not mask.any():
        return rest
    found = np.empty(len(mask), np.uint64)
    found[mask], found[~mask] = np.concatenate(hashes), rest.hashes
    return Cells(found, None)


def number_hashes(values: NDArray[Any], *, exact: bool) -> Hashes:
    """Hash an array of numbers or booleans, of any shape. A number's hash is its float64 bits.

    Unless `exact`, fractions are first rounded to float32. An integer too large for a float to hold
    gets a scrambled hash of its own, so that neighbouring ids stay distinct.
    """
    with np.errstate(all="ignore"):
        if values.dtype == np.float64 and not exact and (values != np.floor(values)).all():
            # Measurements mostly are fractions that float32 can hold, and need no case told apart.
            floats = values.astype(np.float32) + np.float32(0)
            if np.isfinite(floats).all():
                return floats.astype(np.float64).view(np.uint64)
        floats = values.astype(np.float64)
        large = np.abs(floats) >= _EXACT_IN_FLOAT
        if values.dtype.kind == "f" and not exact:
            rounded = floats.astype(np.float32)
            blurred = ((floats != np.floor(floats)) | large) & np.isfinite(rounded)
            np.copyto(floats, rounded, where=blurred)
        floats += 0.0  # turns -0 into 0
    hashes = floats.view(np.uint64)
    if values.dtype.kind == "f":
        hashes[np.isnan(floats)] = MISSING
    elif large.any():
        # An integer that a float holds exactly stays equal to that float.
        large[large] = [int(float(value)) != value for value in values[large].tolist()]
        hashes[large] = mix(values[large].astype(np.uint64) ^ _LARGE)
    return hashes


def _time_cells(values: NDArray[Any], exact: bool) -> Cells:
    """Hash dates or durations to the microsecond, or if `exact` to the nanosecond."""
    micro = values.astype(f"{values.dtype.kind}8[us]")
    ticks = micro.view(np.int64)
    hashes = mix(ticks.view(np.uint64) ^ (_TIME if values.dtype.kind == "M" else _DURATION))
    if exact and np.datetime_data(values.dtype)[0] == "ns":
        hashes += (values - micro).view(np.uint64)
    missing = np.isnat(values)
    hashes[missing] = MISSING
    return Cells(hashes, np.where(missing, np.nan, ticks))


def _object_cells(values: list[Any], exact: bool) -> Cells:
    """Hash Python values of mixed types, each as it would be hashed in an array of its type."""
    places: dict[str, list[int]] = defaultdict(list)
    items: dict[str, list[Any]] = defaultdict(list)
    for place, value in enumerate(values):
        kind, item = _classify(value, exact)
        places[kind].append(place)
        items[kind].append(item)

    hashes = np.empty(len(values), np.uint64)
    scale = np.full(len(values), np.nan)
    for kind, members in items.items():
        if kind == "text":
            hashes[places[kind]] = text_hashes(members)
            continue
        if kind == "time":
            parsed = pd.to_datetime(members, utc=True, format="ISO8601", errors="coerce")
        elif kind == "span":
            parsed = pd.to_timedelta(members, errors="coerce")
        else:
            parsed = np.array(members, kind)
        cells = read_cells(parsed, exact=exact)
        if kind in ("time", "span"):
            # What only looks like a time is still a text of its own.
            failed = np.flatnonzero(cells.hashes == MISSING)
            cells.hashes[failed] = text_hashes(str(members[index]) for index in failed)
        hashes[places[kind]], scale[places[kind]] = cells
    return Cells(hashes, None if "text" in items else scale)


def _classify(value: Any, exact: bool) -> tuple[str, Any]:
    """Return the kind of a Python value, and the value in the form in which that kind is hashed.

    The kind is "text", "time", "span" for a duration, or the name of a numeric dtype.
    """
    if isinstance(value, str):
        return _classify_text(value, exact)
    if value is None:
        return "float64", np.nan
    if isinstance(value, dt.timedelta | np.timedelta64):
        return "span", value
    if isinstance(value, numbers.Integral | np.bool_):
        whole = int(value)
        if -(2**63) <= whole < 2**64:
            return ("int64" if whole < 2**63 else "uint64"), whole
        return "text", str(whole)
    if isinstance(value, decimal.Decimal):
        if exact and decimal.Decimal(str(float(value))) != value:
            return _classify_text(str(value), exact)
        return "float64", float(value)
    if isinstance(value, numbers.Real):
        return "float64", float(value)
    if isinstance(value, dt.date | np.datetime64):
        return "time", str(value)
    if isinstance(value, PurePath):
        return _classify_text(value.as_posix(), exact)
    if isinstance(value, bytes):
        return _classify_text(value.decode(errors="surrogateescape"), exact)
    return _classify_text(str(_container_as_text(value)), exact)


def _classify_text(text: str, exact: bool) -> tuple[str, Any]:
    """Do as `_classify` for a text, which may be a number, a date or a duration written out."""
    if not text:
        return "float64", np.nan
    if not exact and text in _CSV_WORDS:
        return "float64", _CSV_WORDS[text]
    if text[0] not in "0123456789-+.i":
        return "text", text
    if _INTEGER.fullmatch(text):
        return _classify(int(text), exact)
    # As keys, "007" and "7" or "1.10" and "1.1" are different.
    if not exact and _NUMBER.fullmatch(text):
        return "float64", float(text)
    if _TIME_TEXT.fullmatch(text):
        return "time", text
    return ("span" if _DURATION_TEXT.fullmatch(text) else "text"), text


def _container_as_text(value: Any) -> Any:
    """Return a list, dict or set as the text that a CSV file has for it, and others unchanged."""
    if isinstance(value, list | tuple | dict | set | frozenset | np.ndarray | bytearray):
        return str(plain(value))
    return value


def plain(value: Any) -> Any:
    """Convert a value to Python's own types: sequences to lists, and dicts and sets sorted."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
