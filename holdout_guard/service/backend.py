"""The `Backend` interface, and the values that commands take and return.

`Study`, `Holdout` and `Run` are its clients. They fit and predict, and see no sealed label unless a
recorded look hands it out. Every rule about looks is applied behind the backend.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from holdout_guard.data import matching
from holdout_guard.data.dataset import RowSet
from holdout_guard.errors import BadInput, LedgerError
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.exposure import views
from holdout_guard.ledger.history import History, HoldoutState, part_of
from holdout_guard.ledger.records import (
    Artifact,
    HoldoutSpec,
    Inputs,
    LookKind,
    Model,
    Provenance,
    Scores,
    ScoringRules,
    StoredRows,
)
from holdout_guard.ledger.redacted_view import RedactedView
from holdout_guard.ledger.runs import RunBook, RunRecord
from holdout_guard.ledger.stamp import stamp
from holdout_guard.ledger.storage.blobs import Encrypted
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.metrics.custom import CustomMetric
from holdout_guard.metrics.definition import is_from_scikit_learn
from holdout_guard.metrics.predictions import RowPredictions
from holdout_guard.report.summary import StudySummary
from holdout_guard.service.training_set import TrainingSet

if TYPE_CHECKING:
    from holdout_guard.service.sealed_study import SealedStudy

Answer = TypeVar("Answer")
MetricFunction = Callable[[Any, Any], Any]
RunReference = int | str | None
"""A run's id, or the name of one that may not exist yet."""


@dataclass(frozen=True)
class HoldoutStatus:
    """What anyone may know about a holdout."""

    spec: HoldoutSpec
    rows: int
    looks: int
    """The looks that this ledger recorded at this very holdout."""
    total_looks: int
    """The count in the stamp: the looks at any of its rows, wherever they were taken."""
    stamp: str
    sizes: tuple[int, ...]
    """How many rows it has had in each version of the data."""
    closed: bool = False
    hides_scores: bool = False
    """Whether it is a ladder that is not closed yet."""

    @classmethod
    def of(cls, history: History, state: HoldoutState, part: StoredRows) -> "HoldoutStatus":
        """Return the status of a holdout, for the given version of its rows."""
        seen = views(history, state)
        return cls(
            spec=state.spec,
            rows=part.rows,
            looks=seen.direct.looks,
            total_looks=seen.looks,
            stamp=stamp(history, state, part),
            sizes=tuple(each.rows for each in state.parts),
            closed=bool(state.closings),
            hides_scores=state.hides_scores,
        )


@dataclass(frozen=True, eq=False)
class ModelPredictions:
    """Predictions for a holdout's rows, with facts about their model and the metrics to score."""

    predicted: RowPredictions
    metrics: tuple[str, ...] = ()
    """Built-in metrics beyond the usual ones."""
    custom_metrics: dict[str, MetricFunction | CustomMetric] = field(default_factory=dict)
    baseline_name: str | None = None
    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    inputs: Inputs | None = None
    rows_seen: int | None = None
    """How many rows the model was fitted on, if it tells."""
    weight_seen: float | None = None
    """A count that the model keeps, which may be of rows or of their weights."""
    baseline_seen: tuple[int | None, float | None] = (None, None)
    """The same two for a baseline model."""
    labels_implied: bool = False
    """Set if a watched script scored probabilities alone, from which the labels were made."""
    digest: str | None = None
    """Stands for predictions that cannot be kept, such as those for only some of the rows."""
    presumed: RowPredictions | None = None
    """The predictions behind `digest`, if they are all there but their labels are not certain.

    They serve to find an earlier look that showed them, and are never stored or scored.
    """

    def as_presumed(self) -> "ModelPredictions | None":
        """Return the submission with its presumed predictions in place of the digest, or None."""
        if self.presumed is None:
            return None
        return replace(self, predicted=self.presumed, digest=None, presumed=None)

    @property
    def own_metrics(self) -> dict[str, MetricFunction | CustomMetric]:
        """The custom metrics that are not scikit-learn's. Adding one of these takes a look."""
        return {
            name: metric
            for name, metric in self.custom_metrics.items()
            if not is_from_scikit_learn(
                metric.function if isinstance(metric, CustomMetric) else metric
            )
        }


@dataclass(frozen=True, eq=False)
class LookRequest:
    """The arguments of one call that may become a look."""

    kind: LookKind
    call: str
    """The user's call, as the audit trail names it."""
    reason: str | None = None
    run: RunReference = None
    submission: ModelPredictions | None = None
    reported: dict[str, float] | None = None
    """Scores that were worked out elsewhere, in place of a submission."""
    completes: int | None = None
    """The look that this call is part of, such as the one that opened the rows."""
    count: int = 1
    distinct_from: Collection[int] = ()
    """Looks that this call cannot replay, such as those of a watched script's other models."""
    provenance: Provenance | None = None
    by: tuple[str, ...] = ()
    """The columns to slice the submission's score by."""
    occurrence: int = 1
    """A declaration's number among the equal declarations of its process."""
    artifact: Artifact | None = None


@dataclass(frozen=True)
class LookOutcome:
    """What a look or a replay showed, under today's stamp."""

    rules: ScoringRules
    scores: Scores
    replay: bool
    holdout: HoldoutStatus
    total_looks: int
    """The count that the stamp gives."""
    receipt: str
    improved: bool | None = None
    """An open ladder's whole answer. `scores` then has nothing but the number of rows."""
    limited: bool = False
    """Set if a server gave the primary score alone, and rounded it."""


@dataclass(frozen=True, eq=False)
class OpenedRows:
    """A holdout's rows with their labels, and the look that handed them out."""

    look: int
    rows: RowSet
    holdout: HoldoutStatus


@dataclass(frozen=True, eq=False)
class ClosedRows:
    """A closed holdout's rows with their labels, and what the estimate's model predicted."""

    rows: RowSet
    predictions: Any


@dataclass(frozen=True)
class RefitRequest:
    """The final model, and the holdouts that the user named for it."""

    model: Model
    inputs: Inputs
    run: RunReference
    holdouts: tuple[str, ...]
    fit_params: tuple[str, ...] = ()
    """The names of the arguments that `fit` will get."""


@dataclass(frozen=True, eq=False)
class RefitLabels:
    """The labels for a refit that is on the record."""

    y: Any
    refit: int | None
    """The number of the refit's event, or None if the same refit was recorded before."""
    weights: Any = None


@dataclass(frozen=True, eq=False)
class RunUpdate:
    """One more event of a run, with what must be written in the same transaction."""

    run: RunRecord
    event: ev.Event | None
    """None only makes sure that the ledger has the run."""
    idempotency_key: str = ""
    """Equal for every try of one update, so that it is written once."""
    blobs: tuple[Encrypted, ...] = ()
    siblings: tuple[ev.CvRecorded, ...] = ()
    """The other candidates of a search, each of which becomes a run."""
    next_params: dict[str, Any] | None = None
    """If given, the event begins another run of the same name, with these parameters."""
    finishes: bool = False
    """Whether a running run is recorded as finished after the event. Not sent to a server."""


class PinnedSeal:
    """The seal that a study was opened with, through which later histories are read.

    An open study keeps working with these rows, whatever other processes seal meanwhile.
    """

    def __init__(self, name: str, sealed: ev.Sealed, if_seal_is_lost: str) -> None:
        """`if_seal_is_lost` is the error's message for a ledger that no longer has this seal."""
        self.name, self.sealed = name, sealed
        self.split = sealed.split.id
        self.ledger_id: str | None = None
        """The id of the ledger in which the seal was first found."""
        self._if_seal_is_lost = if_seal_is_lost
        self._fresh_parts: dict[str, StoredRows] = {}

    def require_rows(self) -> None:
        """Raise `BadInput` if the study has only records, from an import or a watch."""
        if self.sealed.tracker:
            is_watched = self.sealed.split.holdouts[0].watched
            origin = "made by a watch" if is_watched else "imported from another tracker"
            raise BadInput(
                f'"{self.name}" was {origin}, and has records but no rows. '
                "Seal your data under another name."
            )

    def rules(self, history: History) -> ScoringRules:
        """Return the study's current scoring rules, as far as they apply to this seal's labels."""
        self.require_seal(history)
        rules = history.rules_for(self.name, self.sealed)
        if rules.task_origin == "guessed" and any(s.count for s in self.holdouts(history).values()):
            return rules.replace(task_origin="known")  # No rule changes after a look.
        return rules

    def holdouts(self, history: History) -> dict[str, HoldoutState]:
        """Return the state of each of the study's holdouts, by name."""
        self.require_seal(history)
        return history.holdouts_of(self.sealed)

    def part(self, state: HoldoutState) -> StoredRows:
        """Return the version of a holdout's rows that this study works with."""
        return self._fresh_parts.get(state.spec.id) or part_of(self.sealed, state)

    def require_seal(self, history: History) -> None:
        """Raise `LedgerError` if the ledger was replaced by another, or lacks this seal."""
        # A new ledger adopts the committed split with its id, so that id does not tell them apart.
        self.ledger_id = self.ledger_id or history.ledger
        splits = {sealed.split.id for sealed in history.seals.get(self.name, ())}
        if history.ledger != self.ledger_id or self.split not in splits:
            raise LedgerError(self._if_seal_is_lost)


class Command(Struct, Generic[Answer], frozen=True, eq=False):
    """Something that a client asks of a study. `service/commands.py` has the subclasses."""

    CALL: ClassVar[str] = "command"
    """The name under which the audit trail lists a refusal of this command."""
    CHECKS_FOR_ERRORS: ClassVar[bool] = True
    """Whether the witness files then get any change in the study's errors."""

    def handle(self, study: "SealedStudy") -> Answer:
        """Carry the command out, in the process that holds the ledger."""
        raise NotImplementedError

    def refused_as(self) -> tuple[str, str]:
        """Return the call and the holdout under which a refusal is recorded."""
        return self.CALL, getattr(self, "holdout", "test")


class Backend(ABC):
    """The way to one study's records and rows: in a ledger, or behind `guard serve`.

    A subclass implements the four abstract methods. The other methods follow from those.
    A backend can be shared by threads, and pickled for a worker. A pickle holds no API token.
    """

    def __init__(self, seal: PinnedSeal, address: str) -> None:
        self.seal = seal
        self.address = address
        """Where the ledger is, without any password."""

    @abstractmethod
    def records(self) -> Ledger | RedactedView:
        """Return the events that the caller may read, as an object that adds them up.

        It must include every event that was committed before this call, by any process. Reading
        must record nothing, and must give no access to a holdout's labels.
        """

    @abstractmethod
    def training_set(self) -> TrainingSet:
        """Return the seal's training rows with their labels.

        Every call must give the same rows in the same order. The object is shared, so the caller
        copies any rows that go to a user. Raises `BadInput` for a study without rows.
        """

    @abstractmethod
    def holdout_features(self, holdout: str) -> RowSet:
        """Return the seal's test set or reserve without labels, for the library's own checks.

        This must never cost a look. The object is shared, and must not reach a user or a model:
        for those, execute `ReadFeatures` or `BeginLook`, which keep the record.
        """

    @abstractmethod
    def execute(self, command: Command[Answer]) -> Answer:
        """Carry out a command, and return its answer. This is the only way to write.

        The command's events must be committed before the answer is returned, and before any
        sealed label is read. If the caller's role may not send the command, the attempt must be
        recorded, and `NotAllowed` raised.
        """

    @property
    def name(self) -> str:
        """The study's name."""
        return self.seal.name

    @property
    def ledger_id(self) -> str | None:
        return self.seal.ledger_id

    @property
    def sealed(self) -> ev.Sealed:
        """The event of the seal that the study was opened with."""
        return self.seal.sealed

    def rules(self) -> ScoringRules:
        """Return the rules by which the study is scored now."""
        records = self.records()
        if isinstance(records, RedactedView):
            return self.seal.rules(records.history())
        with records.read_recorded() as reader:  # The rules do not depend on the witness files.
            return self.seal.rules(reader.history())

    def holdouts(self) -> dict[str, HoldoutStatus]:
        """Return the status of the test set, the reserve and then each fresh holdout, by name."""
        history = self.records().history()
        return {
            name: HoldoutStatus.of(history, state, self.seal.part(state))
            for name, state in self.seal.holdouts(history).items()
        }

    def runs(self) -> RunBook:
        """Return the study's runs, on every split."""
        return self.records().runs(self.name)

    def summary(self) -> StudySummary:
        """Return all that a report says about the study."""
        return StudySummary.read(self.records(), self.name)

    def count_sealed(self, X: Any) -> int:
        """Return how many rows of X belong to the test set or the reserve."""
        train = self.training_set().rows
        holdouts = map(self.holdout_features, self.sealed.version.holdouts)
        return sum(matching.count_sealed(X, train, rows) for rows in holdouts)
