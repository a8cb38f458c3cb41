"""The events of which a ledger consists. Their kinds and fields are part of its format."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from holdout_guard.problem import Problem
from holdout_guard.records import (
    Blob,
    Edition,
    Folds,
    FoldScores,
    HoldoutSpec,
    Inputs,
    LookKind,
    MissingLook,
    Model,
    Origin,
    Part,
    Policy,
    Provenance,
    Scores,
    Split,
    Status,
    Submission,
    Tracker,
    Use,
)

KINDS: dict[str, type["Event"]] = {}


class Event:
    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls.KIND = kind
            KINDS[kind] = cls


class Entry(NamedTuple):
    """An event in its place in the ledger."""

    seq: int
    at: str
    study: str | None
    run: int | None
    origin: Origin
    event: Event
    hash: str

    @property
    def doer(self) -> tuple[str | None, Origin]:
        """When it was done and by whom. For an imported event, that is not the import."""
        past: Provenance | None = getattr(self.event, "provenance", None)
        return (past.at, past.origin) if past else (self.at, self.origin)


@dataclass(frozen=True)
class Created(Event, kind="created"):
    ledger: str


@dataclass(frozen=True)
class Sealed(Event, kind="sealed"):
    """A study's split, rows or rules, written whenever one of them changes."""

    split: Split
    edition: Edition
    problem: Problem
    tracker: Tracker | None = None
    """Set for an imported study. Its parts are empty, and its task is not known."""


@dataclass(frozen=True)
class HoldoutAdded(Event, kind="holdout-added"):
    """New data, or new features for a fresh holdout that the study already has."""

    spec: HoldoutSpec
    family: str
    source: str
    part: Part


@dataclass(frozen=True)
class HoldoutEvent(Event):
    holdout: str


@dataclass(frozen=True)
class PolicySet(HoldoutEvent, kind="policy-set"):
    policy: Policy


@dataclass(frozen=True)
class ReuseAllowed(HoldoutEvent, kind="reuse-allowed"):
    reason: str
    max_looks: int | None


@dataclass(frozen=True)
class FeaturesRead(HoldoutEvent, kind="features-read"):
    pass


@dataclass(frozen=True)
class Exposed(HoldoutEvent, kind="exposed"):
    """The holdout's labels were handed out as a feature of the entry's study."""


@dataclass(frozen=True)
class FittedOn(HoldoutEvent, kind="fitted-on"):
    """A watched script let an estimator learn from this many of the holdout's rows."""

    use: Use
    model: Model
    rows: int


@dataclass(frozen=True)
class AccessFailed(HoldoutEvent, kind="access-failed"):
    call: str
    error: str
    """The exception's class alone: its message may quote rows."""


@dataclass(frozen=True)
class Refused(HoldoutEvent, kind="refused"):
    call: str
    rule: str
    reason: str | None = None
    model: Model | None = None


@dataclass(frozen=True)
class Looked(HoldoutEvent, kind="looked"):
    kind: LookKind
    reason: str | None
    count: int = 1
    part: Part | None = None
    run: int | None = None
    model: Model | None = None
    inputs: Inputs | None = None
    submission: Submission | None = None
    excess_rows: int | None = None
    """Rows that the model was fitted on beyond the training rows, where nothing explains them."""
    token: str = ""
    """Equal for looks that showed the same, in any ledger."""
    provenance: Provenance | None = None


@dataclass(frozen=True)
class Submitted(HoldoutEvent, kind="submitted"):
    """Predictions that are part of the look that opened the rows, or complete an observed one."""

    look: int
    submission: Submission


@dataclass(frozen=True)
class Scored(HoldoutEvent, kind="scored"):
    """What the look with this event number showed."""

    look: int
    problem: Problem
    scores: Scores


@dataclass(frozen=True)
class Replayed(HoldoutEvent, kind="replayed"):
    look: int
    reason: str | None = None
    model: Model | None = None
    inputs: Inputs | None = None
    run: int | None = None


@dataclass(frozen=True)
class Corrected(HoldoutEvent, kind="corrected"):
    """What picking the best of a holdout's looks added to its score, after `looks` in all."""

    problem: Problem
    looks: int
    best: int
    compared: int
    """How many looks' predictions the optimism was estimated from."""
    optimism: float
    bound: float | None


@dataclass(frozen=True)
class Witnessed(HoldoutEvent, kind="witnessed"):
    """Looks that a witness file knows and this ledger lacks, by token."""

    looks: dict[str, MissingLook]


@dataclass(frozen=True)
class Refitted(Event, kind="refitted"):
    family: str
    model: Model
    inputs: Inputs
    look: int
    asked: tuple[str, ...]
    parts: dict[str, Part]
    """The rows that the model is fitted on beside the training rows, by holdout id."""


@dataclass(frozen=True)
class RefitFailed(Event, kind="refit-failed"):
    """The fit raised, so there is no final model, and its holdouts are not retired."""

    refit: int
    error: str


@dataclass(frozen=True)
class RunStarted(Event, kind="run-started"):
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


@dataclass(frozen=True)
class ParamsLogged(Event, kind="params-logged"):
    params: dict[str, Any]


@dataclass(frozen=True)
class CvRecorded(Event, kind="cv-recorded"):
    scores: dict[str, FoldScores]
    model: Model | None = None
    params: dict[str, Any] = field(default_factory=dict)
    data: str | None = None
    inputs: Inputs | None = None
    folds: Folds | None = None
    predictions: Blob | None = None
    out_of_fold: Blob | None = None


@dataclass(frozen=True)
class RunEnded(Event, kind="run-ended"):
    status: Status
    error: str | None = None
    """The exception's class alone: its message may quote rows."""
