"""Reads a table with one run a row, as trackers export it or as people keep it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from holdout_guard.data import times
from holdout_guard.data.files.options import Options, Unclear
from holdout_guard.data.files.reading import read_table
from holdout_guard.data.files.table import Table
from holdout_guard.errors import BadInput, warn
from holdout_guard.importers import names
from holdout_guard.importers.past import Logged, PastRun, Source
from holdout_guard.records import Origin, Status

_HEADERS = {
    "id": "runid runuuid experimentkey id",
    "name": "runname tagsmlflowrunname name run model modelname experiment number",
    "at": "starttime datetimestart created createdat creationtime started timestamp date datetime",
    "who": "user tagsmlflowuser userid username owner author createdby who",
    "status": "status state",
    "script": "sourcename tagsmlflowsourcename script",
    "commit": "commit gitcommit tagsmlflowsourcegitcommit",
    "experiment": "experimentname project experimentid",
}
"""For each field, the headers that may hold it, the surest first."""
_BOOKKEEPING = re.compile(r"(end_?time|duration|runtime|artifact_uri|unnamed.*|tags\..*)$", re.I)
_PREFIX = re.compile(r"(?:(metrics?|summary|user_attrs)|params?|parameters?|config)[._/:] ?", re.I)
_STATUSES: dict[str, Status] = {
    **dict.fromkeys(("running", "scheduled"), "running"),
    **dict.fromkeys(("failed", "fail", "error"), "failed"),
    **dict.fromkeys(("killed", "crashed", "aborted", "interrupted", "pruned"), "interrupted"),
}


def read(path: Path, options: Options, is_named: Callable[[str], bool]) -> Source:
    """`is_named` tells whether the user said what a column of that name is."""
    table = read_table(path, options, ["name", "run", "run_id"])
    headers = {re.sub(r"[\W_]", "", str(name)).lower(): name for name in table.names}
    jobs = {
        job: next((headers[h] for h in spellings.split() if h in headers), None)
        for job, spellings in _HEADERS.items()
    }
    fields = {job: _texts(table, name) for job, name in jobs.items()}
    fields["at"] = _times(table, jobs["at"])
    metrics: dict[str, list[float | None]] = {}
    params: dict[str, list[Any]] = {}
    for header in (
        n for n in table.names if n not in jobs.values() and not _BOOKKEEPING.match(str(n))
    ):
        prefix = _PREFIX.match(str(header))
        name = str(header)[prefix.end() :] if prefix else str(header)
        sure = is_named(name) or bool(prefix and prefix[1])
        if (sure or not prefix) and (scores := _scores(table, header, name, sure)):
            metrics[name] = scores
        else:
            params[name] = [None if pd.isna(v) else v for v in table.column(header).values.tolist()]
    if not metrics:
        raise BadInput(
            f"No column of {path} looks like a score. Name those that are with --test-metric or "
            f"--cv-metric. Its columns are {', '.join(map(str, table.names[:20]))}."
        )
    stem = Path(path.name.removesuffix(".gz")).stem
    several = 1 < len(set(fields["experiment"])) < table.rows
    experiments: dict[str, list[PastRun]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for row in range(table.rows):
        own = {job: cells[row] for job, cells in fields.items()}
        settings = {name: cells[row] for name, cells in params.items() if cells[row] is not None}
        scores_ = {n: [Logged(v)] for n, cells in metrics.items() if (v := cells[row]) is not None}
        id_ = own["id"] or ""
        seen[id_] += 1
        run = PastRun(
            f"{id_}/{seen[id_]}" if id_ and seen[id_] > 1 else id_,
            own["name"] or id_,
            own["at"],
            Origin(own["who"] or "unknown", "", own["script"], own["commit"]),
            _STATUSES.get((own["status"] or "").lower(), "finished"),
            settings,
            scores_,
        )
        experiments[f"{stem}-{own['experiment']}" if several else stem].append(run)
    return Source("a table", str(path), dict(experiments))


def _texts(table: Table, header: Any) -> list[str | None]:
    if header is None:
        return [None] * table.rows
    return [cell or None for cell in table.cells(header).to_pylist()]


def _times(table: Table, header: Any) -> list[str | None]:
    """In UTC. A time without a zone is taken to be so."""
    cells = pd.Series(_texts(table, header), dtype=object)
    present = cells.dropna()
    if present.empty:
        return [None] * table.rows
    if present.str.fullmatch(r"\d{10}(\d{3})?(\.\d*)?").all():
        numbers = present.astype(float)
        moments = pd.to_datetime(numbers.where(numbers < 1e11, numbers / 1000), unit="s")
    else:
        try:
            moments = times.parse(present, table.options.day_first)[0].set_axis(present.index)
        except times.EitherOrder:
            raise Unclear(
                f"Every date in the column {header!r} of {table.path} could be day-first or "
                "month-first. Give --day-first or --month-first."
            ) from None
        except times.NoDate as error:
            warn(f"{error.args[0]!r} in {header!r} is no date, so the runs keep the file's order.")
            return [None] * table.rows
    texts = moments.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return [texts.get(row) for row in range(table.rows)]


def _scores(table: Table, header: Any, name: str, sure: bool) -> list[float | None] | None:
    """The column's numbers, or None if it holds a parameter."""
    parsed, values = names.parse(name), table.column(header).values
    counts = parsed.use in ("test", "cv")
    if not (sure or counts or parsed.is_score):
        return None
    if not pd.api.types.is_numeric_dtype(values) or values.dtype.kind == "b":
        texts = values.astype("string").replace({"-": None, "–": None})  # noqa: RUF001
        spelt = texts.str.removesuffix("%").str.strip().str.replace(",", ".")
        values = pd.to_numeric(spelt, errors="coerce").astype(float)
        odd = texts[values.isna() & texts.notna()]
        if len(odd) and (sure or (counts and (parsed.is_score or values.notna().any()))):
            raise BadInput(
                f"The column {header!r} of {table.path} holds {odd.iloc[0]!r} in row "
                f"{odd.index[0] + 1}, which is not a number. Mend it, or empty the cell."
            )
        if len(odd):
            return None
        values = values.where(~texts.str.endswith("%", na=False), (values / 100).round(12))
    # Such as cv=5.
    if not (sure or parsed.is_score) and (values.dropna() % 1 == 0).all():
        return None
    return [None if math.isnan(value) else value for value in values.astype(float).tolist()]
