"""The JSON bodies of the server's routes. Their keys are public: they may grow, and never change.

Nothing that a client sends names an author, a time or a count.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from msgspec import Meta, Raw, field

from holdout_guard.errors import MOST_CHARACTERS
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Artifact, Inputs, Model, Origin, Record, TokenRole
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.report.model.report_format import Format
from holdout_guard.report.verify.saved import SavedReport

MOST_BYTES = 64 * 2**20
"""The largest request body that a server takes, apart from attached tables."""
MOST_BYTES_WITH_TABLES = 2**31
"""The largest look or entry with attached tables: ten times 50,000 by 1,000 float32 numbers."""
WITH_TABLES = "application/octet-stream"
"""The media type of a request with attached tables."""
MOST_OUT_OF_FOLD = 128 * 2**20
"""The most bytes that a run's out-of-fold predictions may have once they are decompressed."""
MOST_FILES = 5000
"""The most files that one request may ask for."""
Text = Annotated[str, Meta(max_length=MOST_CHARACTERS)]
MOST_WORD_CHARACTERS = 100
Word = Annotated[str, Meta(pattern=rf"^[\w.-]{{1,{MOST_WORD_CHARACTERS}}}\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Problem(Record, frozen=True):
    """A refusal, an error or a warning, with one wording for Python and one for the terminal."""

    error: str
    message: str
    in_terminal: str


class Subject(Record, frozen=True):
    """A study and one of its holdouts. A token's sole study needs no name."""

    study: Text | None = None
    holdout: Text = "test"
    seal: int | None = None
    """The event number of the seal whose rows the client has. By default the latest."""


class Files(Subject, frozen=True):
    """The SHA-256 of each file that is wanted, among the holdout's or else the training rows."""

    hashes: Annotated[tuple[Word, ...], Meta(max_length=MOST_FILES)] = ()
    of_training_rows: bool = False


class Cursor(Record, frozen=True):
    """The position from which to read events: the `cursor` of the client's last `Events`."""

    after: Text = ""


class Listed(Record, frozen=True):
    """One event, with its number, time and author."""

    seq: int
    at: str
    study: str | None
    run: int | None
    origin: Origin
    kind: str
    event: Raw


class Events(Record, frozen=True):
    """The events that a token may read.

    They follow the client's cursor, unless `from_start` is set: then they replace all it has.
    """

    who: str
    role: TokenRole
    studies: tuple[str, ...]
    receipt: str
    cursor: str
    from_start: bool
    events: list[Listed]


class Figures(Record, frozen=True):
    """A request for the blob of a run's out-of-fold figures."""

    blob: Word


class AttachedTable(Record, frozen=True):
    """Probabilities that follow the message as raw numbers, row by row.

    The request is then of the type application/octet-stream, with the message on its first line.
    """

    dtype: Literal["<f2", "<f4", "<f8", ">f2", ">f4", ">f8"]
    """The numbers' byte order and size, as NumPy writes them."""
    columns: Count
    offset: Count
    """Where the table starts, in bytes after the message's line.

    Tables follow each other without gaps: the model's, its further repeats', and the baseline's.
    """


class RawTable(Protocol):
    """The numbers of an `AttachedTable`."""

    @property
    def nbytes(self) -> int: ...

    def pieces(self) -> Iterator[bytes | memoryview]: ...


@dataclass(frozen=True)
class BodyWithTables:
    """A request's body. It can be iterated again, so a request that failed can be repeated."""

    message: bytes
    tables: Sequence[RawTable]

    def __len__(self) -> int:
        return len(self.message) + 1 + sum(table.nbytes for table in self.tables)

    def __iter__(self) -> Iterator[Any]:
        yield self.message + b"\n"
        for table in self.tables:
            yield from table.pieces()


class Predicted(Record, frozen=True):
    """A prediction for each row of the holdout, in the order of its features."""

    values: list[Any]
    proba: list[list[float]] | AttachedTable | None = None
    """A column for each class, in the order of the seal's `classes`."""
    decision_values: list[float] | None = field(default=None, name="margin")
    """A binary model's decision function."""
    further_repeats: tuple["Predicted", ...] = ()
    """Those of other seeds or samples. The look then gives the mean score of them all."""


class LookMessage(Subject, frozen=True, kw_only=True):
    """Predictions to score or to enter, with what the client says of their model."""

    predictions: Predicted
    call: Word = "score"
    reason: Text | None = None
    run: int | Text | None = None
    metrics: tuple[Text, ...] = ()
    baseline: Predicted | None = None
    baseline_name: Text | None = None
    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Inputs | None = None
    seen: tuple[Count | None, float | None] = (None, None)
    """The rows that the model says it was fitted on, and their weight."""
    baseline_seen: tuple[Count | None, float | None] = (None, None)
    artifact: Artifact | None = None


class Feedback(Record, frozen=True):
    """All that a modeller learns from a look."""

    score: float | None
    interval: tuple[float, float] | None
    improved: bool | None
    replay: bool
    stamp: str
    looks: int
    total_looks: int
    receipt: str
    warnings: tuple[Problem, ...] = ()


class EntryFeedback(Record, frozen=True):
    """The answer to an entry. `new` is False if it equals its author's last one."""

    new: bool
    warnings: tuple[Problem, ...] = ()


class Attempt(Subject, frozen=True, kw_only=True):
    """A call to record as not made: it is the owner's alone, or it raised `error`."""

    call: Word
    error: Word = "unknown"


class RunStart(Subject, frozen=True, kw_only=True):
    """A new run."""

    started: ev.RunStarted


class RunStep(Subject, frozen=True, kw_only=True):
    """One more event of the author's own run, which began at the time `began`."""

    run: int
    began: str | None
    kind: Word | None = None
    event: dict[str, Any] = field(default_factory=dict)
    blobs: tuple[Encrypted, ...] = ()
    siblings: tuple[ev.CvRecorded, ...] = ()
    next_params: dict[str, Any] | None = None


class Runs(Subject, frozen=True, kw_only=True):
    """The run to choose or, with `other`, the two runs to compare."""

    run: int
    other: int = 0


class ReportRequest(Subject, frozen=True, kw_only=True):
    """A request for a study's signed report, as it is now or as it was at a receipt."""

    format: Format = "html"
    receipt: Word | None = None


class SigningKey(Record, frozen=True):
    """The key with which the server signs reports."""

    fingerprint: str


class Claim(Record, frozen=True):
    """A receipt or a saved report to verify. With neither, the ledger alone is checked."""

    receipt: Text | None = None
    report: SavedReport | None = None
