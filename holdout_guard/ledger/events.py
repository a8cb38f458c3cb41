"""The events of which a ledger consists. Their kinds and fields are part of its format."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from msgspec import field

from holdout_guard.ledger.records import (
    Artifact,
    Blob,
    Columns,
    DataVersion,
    Difference,
    Exposure,
    Folds,
    FoldScores,
    HoldoutSpec,
    Inputs,
    LookKind,
    MissingLook,
    Model,
    Origin,
    Plan,
    PolicySpec,
    Provenance,
    RankedEntry,
    Record,
    Scores,
    ScoringRules,
    Split,
    Status,
    StoredPredictions,
    StoredRows,
    TokenRole,
    Tracker,
    Use,
)


class Event(Record, frozen=True):
    """One thing that happened."""

    KIND: ClassVar[str]


KINDS: dict[str, type[Event]] = {}
_EventClass = TypeVar("_EventClass", bound=type[Event])


def _stored_as(kind: str) -> Callable[[_EventClass], _EventClass]:
    """Return a class decorator that registers an event under its stored kind."""

    def register(cls: _EventClass) -> _EventClass:
        cls.KIND, KINDS[kind] = kind, cls
        return cls

    return register


def timestamp() -> str:
    """Return the present time as records have it. Such texts sort in the order of time."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class LogRecord(NamedTuple):
    """A stored event, with its number in the chain, its time, its study, its run and its author."""

    seq: int
    at: str
    study: str | None
    run: int | None
    origin: Origin
    event: Event
    hash: str

    @property
    def when_and_who(self) -> tuple[str | None, Origin]:
        """The time and the author. For an imported event, they are those of the other tracker."""
        past: Provenance | None = getattr(self.event, "provenance", None)
        return (past.at, past.origin) if past else (self.at, self.origin)


@_stored_as("created")
class Created(Event, frozen=True):
    """The ledger's first event, with its id."""

    ledger: str
    ci_job: str | None = None
    """A hash that identifies the CI job in which the ledger was made, if it was made in one."""
    place: str = ""
    """A hash of where the ledger was made, as its witness lines have it."""


@_stored_as("sealed")
class Sealed(Event, frozen=True):
    """A study's split, rows or rules, written whenever one of them changes."""

    split: Split
    version: DataVersion = field(name="edition")
    rules: ScoringRules = field(name="problem")
    tracker: Tracker | None = None
    """Set only in `Imported.as_seal()`, and in the events of earlier formats before upcasting."""


@_stored_as("imported")
class Imported(Event, frozen=True):
    """A study of another tool's records, written whenever an import changes one of these fields.

    It has runs and looks, but no rows, no stored data and no known task.
    """

    id: str
    """Takes the place of a split's id and of its lineage. No other study shares it."""
    test_set: HoldoutSpec
    tracker: Tracker
    metric: str
    stated_direction: bool | None = None
    """Whether greater is better, if the user or the other tool said so."""

    def as_seal(self) -> Sealed:
        """Return the study as a seal of no rows, for the code that reads any study's records."""
        no_rows = StoredRows(0, "", "", "")
        return Sealed(
            Split(self.id, self.id, Plan(0, None, None, False, True), 0, (self.test_set,)),
            DataVersion("", Columns(), no_rows, {self.test_set.name: no_rows}),
            ScoringRules("unknown", self.metric, stated_direction=self.stated_direction),
            self.tracker,
        )


@_stored_as("holdout-added")
class HoldoutAdded(Event, frozen=True):
    """New data, or new features for a fresh holdout that the study already has."""

    spec: HoldoutSpec
    lineage: str = field(name="family")
    source: str
    part: StoredRows


class HoldoutEvent(Event, frozen=True):
    """An event about the holdout with this id."""

    holdout: str


@_stored_as("policy-set")
class PolicySet(HoldoutEvent, frozen=True):
    """The holdout got another policy."""

    policy: PolicySpec
    provenance: Provenance | None = None
    """Set if another clone made the change, and a witness file told of it."""


@_stored_as("reuse-allowed")
class ReuseAllowed(HoldoutEvent, frozen=True):
    """Further looks were allowed, up to a total of `max_looks` if it is given."""

    reason: str
    max_looks: int | None
    provenance: Provenance | None = None
    """Set if another clone allowed it, and a witness file told of it."""


@_stored_as("features-read")
class FeaturesRead(HoldoutEvent, frozen=True):
    """The rows were handed out without their labels."""


@_stored_as("exposed")
class Exposed(HoldoutEvent, frozen=True):
    """The holdout's labels were handed out as a feature of another study."""

    by: str | None = None
    """The study that handed them out, if that is not the log record's study."""


@_stored_as("fitted-on")
class FittedOn(HoldoutEvent, frozen=True):
    """A watched script let an estimator learn from this many of the holdout's rows."""

    use: Use
    model: Model
    rows: int


@_stored_as("access-failed")
class AccessFailed(HoldoutEvent, frozen=True):
    """A call failed before any label was read."""

    call: str
    error: str
    """The exception's class alone: its message may quote rows."""


@_stored_as("refused")
class Refused(HoldoutEvent, frozen=True):
    """A call was refused under this rule."""

    call: str
    rule: str
    reason: str | None = None
    model: Model | None = None


@_stored_as("looked")
class Looked(HoldoutEvent, frozen=True):
    """A look, committed before any label is read. A declaration may count several."""

    kind: LookKind
    reason: str | None
    count: int = 1
    part: StoredRows | None = None
    run: int | None = None
    model: Model | None = None
    inputs: Inputs | None = None
    submission: StoredPredictions | None = None
    excess_rows: int | None = None
    """Rows that the model was fitted on beyond the training rows, where nothing explains them."""
    query_digest: str = field(default="", name="token")
    """Equal for looks that asked the same, so that one which two ledgers recorded counts once."""
    provenance: Provenance | None = None
    run_is_ambiguous: bool = field(default=False, name="untied")
    """True if several runs match the model. A replay may then still name the right one."""
    entries: tuple[int, ...] = ()
    """The entries that this look scores at once, as their holdout is closed."""
    fit_unchecked: bool = False
    """Set if a model was given that does not tell how many rows it was fitted on."""
    artifact: Artifact | None = None


@_stored_as("submitted")
class Submitted(HoldoutEvent, frozen=True):
    """Predictions that were added to an earlier look: an `open`, or a partly observed look."""

    look: int
    submission: StoredPredictions


@_stored_as("scored")
class Scored(HoldoutEvent, frozen=True):
    """What the look with this event number showed."""

    look: int
    rules: ScoringRules = field(name="problem")
    scores: Scores


@_stored_as("judged")
class Judged(HoldoutEvent, frozen=True):
    """The answer to a look at an open ladder: whether it beat its author's best by the step."""

    look: int
    improved: bool
    rules: ScoringRules


@_stored_as("ladder-scored")
class LadderScored(HoldoutEvent, frozen=True):
    """A closed ladder's looks have their scores, and those that passed have these bounds."""

    rules: ScoringRules
    bounds: dict[int, float]
    """The lower bounds by the look's event number. Empty if no bound holds."""


@_stored_as("entered")
class Entered(HoldoutEvent, frozen=True):
    """Predictions to be scored when the holdout is closed. They replace their author's last."""

    part: StoredRows
    submission: StoredPredictions
    rules: ScoringRules
    run: int | None = None


@_stored_as("entries-scored")
class EntriesScored(HoldoutEvent, frozen=True):
    """What the entries of the look with this event number scored, best first."""

    look: int
    rules: ScoringRules
    placings: tuple[RankedEntry, ...]
    optimism: float | None = None
    """How much being picked as the best entry is estimated to have added to the winner's score."""
    bound: float | None = None


@_stored_as("rows-scored")
class RowsScored(Event, frozen=True):
    """A row metric's scores for this many more rows, kept so that it is not called again."""

    metric: str
    cache_key: str = field(name="token")
    """Equal for one version of the metric on one split."""
    rows: int
    scores: Blob


@_stored_as("replayed")
class Replayed(HoldoutEvent, frozen=True):
    """A call asked for no more than the look with this event number had shown."""

    look: int
    reason: str | None = None
    model: Model | None = None
    inputs: Inputs | None = None
    run: int | None = None
    artifact: Artifact | None = None


@_stored_as("corrected")
class Corrected(HoldoutEvent, frozen=True):
    """The optimism and the lower bound of a holdout's best score, after `looks` looks in all."""

    rules: ScoringRules = field(name="problem")
    looks: int
    best: int
    """The event number of the best look."""
    compared: int
    """How many looks' predictions the optimism was estimated from."""
    optimism: float
    bound: float | None


@_stored_as("questions-known")
class QuestionsKnown(HoldoutEvent, frozen=True):
    """An imported test set is a question set, and its logs have asked this many questions."""

    rows: int
    available: int
    """How many questions its data set has before any limit. 0 if that is unknown."""
    hashes: Blob | None
    hashed: int
    """How many of the questions have a hash. A log without samples gives none."""
    datasets: tuple[str, ...]
    """The hashes of the names and sizes under which the logs know the data set."""
    is_training: bool = False
    """Whether these are a sealed study's training rows, to which a watch applies no policy."""


@_stored_as("evaluated")
class Evaluated(HoldoutEvent, frozen=True):
    """What a harness's log says of the look with this event number. A later one replaces it."""

    look: int
    keys: tuple[str, ...]
    """The keys under which the run is known, so that its retries add no look."""
    scorers: tuple[str, ...]
    rows: int
    """How many of the holdout's questions were asked. 0 if that is unknown."""
    questions: str | None
    """A hash of which questions those were, if the log has them all."""
    is_home: bool
    """False if the run only shares questions with this holdout, and its scores are elsewhere."""
    finished: bool
    metrics: dict[str, float]
    greater_is_better: dict[str, bool]
    row_scores: Blob | None = None
    examples_from_test: bool = False
    limit: float | None = None
    """The number or fraction of questions that was asked for, if `rows` is unknown."""


@_stored_as("candidates-compared")
class CandidatesCompared(HoldoutEvent, frozen=True):
    """How a question set's best look compares with the others that answered the same questions."""

    rules: ScoringRules
    best: int
    candidates: int
    differences: dict[int, Difference]
    """Each other look's score minus the best, by the look's event number."""
    optimism: float | None


@_stored_as("rows-shared")
class RowsShared(HoldoutEvent, frozen=True):
    """The holdout has this many rows in common with another one of the same target.

    It holds both ways. A later event about the same two holdouts can raise the number, and cannot
    lower it.
    """

    other: str
    rows: int


@_stored_as("rows-handed-out")
class RowsHandedOut(HoldoutEvent, frozen=True):
    """The study `by` had or now has this many of the holdout's rows among its training rows."""

    rows: int
    by: str


@_stored_as("exposed-elsewhere")
class ExposedElsewhere(HoldoutEvent, frozen=True):
    """Exposures that only a witness file knows. They are recorded so that no count can fall."""

    exposures: tuple[Exposure, ...]


@_stored_as("witnessed")
class Witnessed(HoldoutEvent, frozen=True):
    """What formats 0001 and 0002 stored for `ExposedElsewhere`. See `ledger/upcasting.py`."""

    looks: dict[str, MissingLook]


@_stored_as("closed")
class HoldoutClosed(HoldoutEvent, frozen=True):
    """The holdout was retired, and these rows were handed out with their labels."""

    reason: str
    part: StoredRows


@_stored_as("archived")
class Archived(Event, frozen=True):
    """The study was archived, until other rows or rules are sealed under its name."""

    reason: str


@_stored_as("purged")
class Purged(Event, frozen=True):
    """These blobs were destroyed, in the same transaction."""

    blobs: tuple[Blob, ...]
    tombstones: dict[str, Blob] = field(name="traces")
    """The blobs of tombstones by lineage: hashes that identify the purged rows if they return."""


@_stored_as("refitted")
class Refitted(Event, frozen=True):
    """The final model is fitted on these holdouts, and carries the estimate of `look`."""

    lineage: str = field(name="family")
    model: Model
    inputs: Inputs
    look: int
    asked: tuple[str, ...]
    """The ids of the holdouts that the user named."""
    parts: dict[str, StoredRows]
    """The rows that the model is fitted on beside the training rows, by holdout id."""


@_stored_as("refit-failed")
class RefitFailed(Event, frozen=True):
    """The fit raised, so there is no final model, and its holdouts are not retired."""

    refit: int
    error: str


@_stored_as("chosen")
class Chosen(Event, frozen=True):
    """This run's model was selected as the one that the report is about."""

    run: int
    sign: str = "choose"
    """How it was selected: by "choose", or by what a watched script did with the model.

    It is "validation" if the script had compared that model with others before its first look.
    """


class SetLooks(Record, frozen=True):
    """A held-out set that a watched script scored. `rows` is 0 if its size is not known."""

    name: str | None
    rows: int
    looks: int
    for_validation: bool = False
    """Whether the script's own names or calls say that it is a validation set."""


@_stored_as("watch-ended")
class WatchEnded(Event, frozen=True):
    """Why a watch could not count the study's looks or, without a doubt, that a later one could."""

    doubt: Literal["test-set-unknown", "no-score-seen"] | None = None
    sets: tuple[SetLooks, ...] = ()
    """The sets that may be the test set."""


class ErrorsElsewhere(Event, frozen=True):
    """The errors that another ledger's report on the study has, as a witness file tells.

    It is never stored, since that ledger may yet withdraw them.
    """

    messages: dict[str, str]
    """Each error's message, by the finding's code."""
    rows: str
    """The fingerprint of the holdout that leads that report."""


@_stored_as("compared")
class Compared(Event, frozen=True):
    """The runs `a` and `b` were compared: on the holdout with this id, or else by CV."""

    a: int
    b: int
    rules: ScoringRules
    difference: Difference
    holdout: str | None = None


@_stored_as("token-added")
class TokenAdded(Event, frozen=True):
    """An API token was issued. Its name is recorded as the author of its holder's events."""

    name: str
    role: TokenRole
    hash: str
    salt: str
    """A secret key, with which the server disguises the ids and digests that the holder sees."""
    studies: tuple[str, ...] = ()
    """The studies that it may use. Empty for all."""
    max_looks: int | None = None
    per_day: int | None = None


@_stored_as("token-revoked")
class TokenRevoked(Event, frozen=True):
    """The token with this hash no longer works."""

    name: str
    hash: str


@_stored_as("session-ended")
class SessionEnded(Event, frozen=True):
    """A browser signed out, so no server accepts the cookie of the session with this id."""

    session: str


@_stored_as("run-started")
class RunStarted(Event, frozen=True):
    """A run began, in the process with this id and start time."""

    name: str
    split: str
    params: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    model: Model | None = None
    versions: dict[str, str] = field(default_factory=dict)
    pid: int = 0
    process_start: float = 0.0
    session: str = ""
    """Equal for the runs of one `Study` object and of its copies in workers."""
    provenance: Provenance | None = None


@_stored_as("params-logged")
class ParamsLogged(Event, frozen=True):
    """More parameters of the run."""

    params: dict[str, Any]


@_stored_as("cv-recorded")
class CvRecorded(Event, frozen=True):
    """A cross-validation's fold scores by metric, with the blobs of its out-of-fold predictions."""

    scores: dict[str, FoldScores]
    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    data: str | None = None
    inputs: Inputs | None = None
    folds: Folds | None = None
    predictions: Blob | None = None
    out_of_fold: Blob | None = None
    fitted_as: Model | None = None
    """What the model is known as once it is fitted, if fitting changes its parameters."""
    fit_params: dict[str, str] = field(default_factory=dict)
    """A digest of each argument to `fit`, such as the weights."""
    columns: tuple[str, ...] | None = None
    """The study's columns that the model used, if that is known."""
    flaw: str | None = None
    """Why these scores estimate nothing, and so are not ranked."""
    checkpoint: Model | None = None
    """The fitted model that was scored on the validation set. One run may validate many."""
    step: int | None = None
    """The step of the learning curves at which the checkpoint was validated."""

    @property
    def on_validation_set(self) -> bool:
        """Whether these are one checkpoint's scores on the study's validation set."""
        return self.folds is not None and self.folds.is_validation_set


@_stored_as("step-logged")
class StepLogged(Event, frozen=True):
    """One point of the run's learning curves or, without a step, figures of the whole run."""

    step: int | None
    metrics: dict[str, float]
    later: tuple["StepLogged", ...] = ()
    """Further points, which were logged too fast to get an event each."""


@_stored_as("noted")
class Noted(Event, frozen=True):
    """A remark on the run."""

    text: str


@_stored_as("run-withdrawn")
class RunWithdrawn(Event, frozen=True):
    """The run and its repeats leave the ranking. Their looks still count."""

    reason: str
    by_its_maker: bool = False
    """Whether the script that made the run withdrew it, and so will withdraw a repeat itself."""


@_stored_as("run-ended")
class RunEnded(Event, frozen=True):
    """How the run ended. A later one replaces it, and the status "running" reopens the run.

    That happens when a quick run's end was written in advance, and the run then went on.
    """

    status: Status
    error: str | None = None
    """The exception's class alone: its message may quote rows."""
