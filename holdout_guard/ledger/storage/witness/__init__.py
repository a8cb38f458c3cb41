"""Witness files: the splits, looks and budgets of a project, kept outside its database.

One file is committed to git, so that clones share their counts. The other is in the user's state
folder, and outlives the project. Neither has a row or a label.

| module | job |
|---|---|
| `lines`, `earlier_formats` | The format of a line |
| `paths`, `log`, `index` | Where the files are, and how they are appended to and read |
| `own_lines` | The lines for a ledger's own events |
| `relevance`, `pulling` | Which holdout a line is about, and what the ledger lacks of it |
| `split_files` | The files with the hashes of each split's sealed rows |
| `damage` | What is said about a damaged file |
"""

from holdout_guard.ledger.storage.witness.lines import WitnessLine
from holdout_guard.ledger.storage.witness.log import append, lines_in, publish, read, snapshot
from holdout_guard.ledger.storage.witness.outcomes import missing_outcomes
from holdout_guard.ledger.storage.witness.paths import files, place_hash, place_of, scratch_state
from holdout_guard.ledger.storage.witness.pulling import (
    context_lines,
    missing_events,
    missing_lines,
)

__all__ = [
    "WitnessLine",
    "append",
    "context_lines",
    "files",
    "lines_in",
    "missing_events",
    "missing_lines",
    "missing_outcomes",
    "place_hash",
    "place_of",
    "publish",
    "read",
    "scratch_state",
    "snapshot",
]
