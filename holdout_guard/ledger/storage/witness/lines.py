"""The lines of a witness file. Their stored fields are part of its format."""

from collections.abc import Hashable

from msgspec import field

from holdout_guard.ledger.events import Imported, WatchEnded
from holdout_guard.ledger.records import Columns, DataFingerprints, PolicySpec, Record, Split

FORMAT = 2

SPLIT = "split"
HOLDOUT_ADDED = "holdout-added"
FRESH_ROWS = "fresh-rows"
TRAINING_ROWS = "training-rows"
ROWS_SHARED = "rows-shared"
POLICY_SET = "policy-set"
REUSE_ALLOWED = "reuse-allowed"
CLOSED = "closed"
REFITTED = "refitted"
REFIT_FAILED = "refit-failed"
ARCHIVED = "archived"
WATCH_ENDED = "watch-ended"
UNLISTED_STUDY = "unlisted-study"
ERRORS = "errors"


class RowHashFile(Record, frozen=True, omit_defaults=True):
    """Names a file with the hashes of sealed or added rows, and says what those cover."""

    name: str
    """The start of the SHA-256 of the file's content."""
    columns: Columns
    class_fractions: tuple[float, ...] = ()
    """The rounded fraction of the training rows in each class, largest first."""


class StudyOutline(Record, frozen=True, omit_defaults=True):
    """What a clone must know of a split, to adopt it or to describe it without a ledger."""

    split: Split
    training_rows: int
    task: str
    metric: str
    greater_is_better: bool
    row_hashes: RowHashFile | None = None
    """None if the ledger had no rows for the split, or a watched script drew it."""


class StudyErrors(Record, frozen=True, omit_defaults=True):
    """The findings of severity error that a study has in one ledger. There may be none."""

    messages: dict[str, str]
    """Each error's message, by the finding's code."""
    estimated_at: str = ""
    """When the estimate's look was taken, at the line's holdout. Empty if there is no estimate."""


class WitnessLine(Record, frozen=True, omit_defaults=True):
    """What a witness file says of one event at one holdout."""

    format: int
    kind: str
    """The kind of a look, or one of the kinds that are listed at the top of this module."""
    ledger: str
    event: int
    hash: str
    """The event's hash in its ledger's chain."""
    place: str
    """A hash of where the ledger is. A shared file must not have the path."""
    data: DataFingerprints
    role: str
    rows: str
    """The holdout's fingerprint, which is equal in two ledgers that sealed the same rows."""
    looks: int = 0
    query_digest: str = field(default="", name="token")
    period: str | None = None

    holdout: str = ""
    """The holdout's id."""
    name: str = ""
    """The holdout's name."""
    size: int = 0
    """The holdout's number of rows."""
    study: str = ""
    at: str | None = None
    who: str | None = None
    run: str | None = None
    score: float | None = None
    """The primary score of a look. It is in a second line, which follows once the score is out."""
    revealed_a_bit: bool = False
    """Whether the look was a ladder's, which showed only whether it improved."""
    reason: str | None = None
    policy: PolicySpec | None = None
    max_looks: int | None = None
    outline: StudyOutline | None = None
    row_hashes: RowHashFile | None = None
    """The file with the rows of a fresh holdout, or with rows that joined the training rows."""
    lineage: str = ""
    """The lineage of the splits to which those rows were added."""
    other: str = ""
    shared_rows: int | None = None
    """How many rows the holdout has in common with the holdout `other`. None if unknown."""
    undoes: int = 0
    """The event number of a refit that failed."""
    watch: WatchEnded | None = None
    """Why a watch could not count the study's looks or, without a doubt, that a later one could."""
    unlisted: Imported | None = None
    """A study that a watch made without rows, which therefore has no split."""
    errors: StudyErrors | None = None
    """It replaces what this ledger's earlier lines said of the study's errors."""

    pulled_to: str = ""
    """In the user's file: a hash of the place of the ledger whose project pulled this line."""
    from_other_project: bool = False
    """Set on reading. Such a look is stamped, and spends no budget."""

    @property
    def statement(self) -> Hashable:
        """A value that is equal for two lines that say the same, whichever ledgers wrote them."""
        about = self.format, self.kind, self.holdout
        if self.looks:
            return *about, self.query_digest, self.score is None
        if self.outline:
            return *about, self.study, self.outline.row_hashes and self.outline.row_hashes.name
        if self.row_hashes:
            return *about, self.row_hashes.name
        if self.watch:
            return self.format, self.kind, self.hash  # It is about the study, on any split.
        if self.errors:
            return *about, self.ledger, self.study, self.at
        if self.unlisted:
            return *about, self.study
        if self.kind == ROWS_SHARED:
            return *about, self.other, self.shared_rows
        return *about, self.hash
