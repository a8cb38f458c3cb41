"""The values that events carry. Their fields are part of the ledger's format.

A field may be added, with a default. None may be renamed, removed or given another meaning.
"""

import math
from dataclasses import dataclass, field
from typing import Literal

from holdout_guard.problem import Label

Role = Literal["test", "reserve", "fresh"]
LookKind = Literal["scored", "opened", "declared", "observed", "imported"]
Use = Literal["fit", "cv", "eval_set", "preprocessing"]
Status = Literal["running", "finished", "failed", "interrupted"]
Blob = str
"""The SHA-256 of an encrypted blob, which is also its address."""


@dataclass(frozen=True)
class Origin:
    """Who did something, where, and with which code."""

    who: str
    host: str
    script: str | None = None
    commit: str | None = None
    dirty: bool | None = None


@dataclass(frozen=True)
class Provenance:
    """An imported run or look as the other tracker has it."""

    id: str
    at: str | None
    origin: Origin


@dataclass(frozen=True)
class Tracker:
    """Where an imported study's records come from, and how their metrics were read."""

    kind: str
    location: str
    decided: dict[str, str] = field(default_factory=dict)
    """What the user said that a metric name is: "test", "cv" or "neither"."""
    uncounted: tuple[str, ...] = ()
    """The ambiguous metric names."""


@dataclass(frozen=True)
class Policy:
    name: Literal["once", "counted"] = "once"
    max_looks: int | None = None
    chosen: bool = True
    """False while a watched split is only observed. Nothing is refused under such a policy."""

    @property
    def budget(self) -> int | None:
        return 1 if self.name == "once" else self.max_looks


@dataclass(frozen=True)
class Leaks:
    """What a holdout has in common with the training rows, found without its labels."""

    twins: int = 0
    shared_groups: int = 0
    later_training_rows: int = 0

    def many_twins(self, rows: int) -> bool:
        return self.twins >= max(5, 0.02 * rows)


@dataclass(frozen=True)
class Marks:
    """Hashes of a study's data. Compare them for equality alone, so that their recipe may grow."""

    proofs: tuple[str, ...] = ()
    """One in common shows that two sets of data are the same."""
    hints: tuple[str, ...] = ()
    """Most in common suggest so, which is enough within one project."""
    labels: str | None = None
    """Of the labels in their order. It too is enough within one project."""


@dataclass(frozen=True)
class Part:
    """The stored rows of one side: the training rows, or one holdout."""

    rows: int
    features: Blob
    labels: Blob
    digest: str
    classes: tuple[Label, ...] = ()
    """How the study's classes are spelt in these rows, by code."""
    relabelled: int = 0
    leaks: Leaks = Leaks()
    marks: Marks = Marks()


@dataclass(frozen=True)
class HoldoutSpec:
    id: str
    name: str
    role: Role
    policy: Policy
    rows: int
    mark: str
    """A hash of which rows these are, to tell holdouts of the same data apart in a witness."""
    trained_share: float | None = None
    """The share of these rows that an earlier split handed out for training."""
    watched: bool = False
    """Whether a watched script drew these rows, and so had their labels all along."""


@dataclass(frozen=True)
class Plan:
    """How a split was asked for."""

    seed: int
    test_size: int | float | None
    reserve_size: int | float | None
    group_duplicates: bool
    ready_made: bool
    reason: str | None = None


@dataclass(frozen=True)
class Split:
    """One choice of sealed rows. Studies of the same data and target share it."""

    id: str
    family: str
    """The id of the first split of this data and target. A re-split keeps it."""
    plan: Plan
    rows: int
    holdouts: tuple[HoldoutSpec, ...]


@dataclass(frozen=True)
class Columns:
    """The columns that were named for each job. None where values, or nothing, were given."""

    target: str | int | None = None
    key: str | int | None = None
    groups: str | int | None = None
    time: str | int | None = None


@dataclass(frozen=True)
class Edition:
    """The rows of a split as one call to `seal` gave them. Features may differ between editions."""

    source: str
    """A digest of the data as it was passed, by which unchanged data is known at once."""
    columns: Columns
    train: Part
    holdouts: dict[str, Part]
    notes: tuple[str, ...] = ()
    exposes: dict[str, str] = field(default_factory=dict)
    """The features that hold another study's target, by that study's split."""


@dataclass(frozen=True)
class Model:
    """What is known of the estimator behind a run or a look."""

    name: str
    digest: str | None = None
    """Of its class and parameters. None for an object that does not list its parameters."""


@dataclass(frozen=True)
class Inputs:
    """What a model was given."""

    columns: str
    """A digest of the columns' names, or of a row's shape."""
    preparation: str | None = None
    """What tells one preparation of the rows from another. None for the rows as sealed."""

    def likeness(self, other: "Inputs") -> tuple[bool, bool]:
        """Whether the columns agree, and whether both or neither were prepared.

        One preparation can be written in many ways, so only its presence is compared.
        """
        return self.columns == other.columns, (self.preparation is None) == (
            other.preparation is None
        )


@dataclass(frozen=True)
class MissingLook:
    """A look that only a witness knows."""

    count: int
    kind: str
    ledger: str
    same_rows: bool


@dataclass(frozen=True, slots=True)
class FoldScores:
    folds: tuple[float, ...]
    higher_is_better: bool
    basis: str = ""
    training: tuple[float, ...] = ()
    """Scores on the rows that were fitted. They estimate nothing."""
    constant: float | None = None
    """What the best constant prediction scores on the training rows."""
    summary: tuple[float, float] | None = None
    """The mean and the spread (NaN if unknown), where another tracker kept no folds."""

    @property
    def finite(self) -> bool:
        return all(map(math.isfinite, self.folds or [self.mean]))

    @property
    def mean(self) -> float:
        return self.summary[0] if self.summary else sum(self.folds) / len(self.folds)

    @property
    def std(self) -> float:
        """The population's (ddof=0), as in scikit-learn's `std_test_score`."""
        if self.summary:
            return self.summary[1]
        mean = self.mean
        return math.sqrt(sum((x - mean) * (x - mean) for x in self.folds) / len(self.folds))

    @property
    def training_mean(self) -> float | None:
        return sum(self.training) / len(self.training) if self.training else None


@dataclass(frozen=True)
class Folds:
    digest: str
    """Equal for two runs only if every fold has the same rows."""
    splitter: str
    rows: int | None = None
    """How many distinct rows were validated on."""
    validation_share: float | None = None
    """A fold's validation rows over its training rows."""


@dataclass(frozen=True)
class Submission:
    """Predictions that were put to a holdout, and all that was asked about them."""

    blob: Blob
    checksum: float
    """A weighted mean of the predictions, which rules out most replays without reading them."""
    custom_metrics: tuple[str, ...] = ()
    baseline: str | None = None


@dataclass(frozen=True)
class Interval:
    """A two-sided 95% interval."""

    low: float
    high: float
    exact: bool
    """Whether the coverage is a binomial guarantee and not an approximation."""


@dataclass(frozen=True)
class BaselineCheck:
    name: str | None
    """None for the best constant prediction."""
    score: float
    p_value: float
    level: float
    beats: bool


@dataclass(frozen=True)
class CvCheck:
    metric: str
    cv_score: float
    optimism: float
    """What picking this run as the CV winner is estimated to have added to `cv_score`."""
    gap: float
    threshold: float
    alarm: bool


@dataclass(frozen=True)
class Scores:
    """All that one set of predictions showed."""

    rows: int
    """0 where another tracker's record does not say."""
    metrics: dict[str, float] = field(default_factory=dict)
    classes: tuple[Label, ...] = ()
    confusion: tuple[tuple[int, int, int], ...] = ()
    """The cells that are not 0: the actual class's code, the predicted one's, and the count."""
    interval: Interval | None = None
    baseline: BaselineCheck | None = None
    cv: CvCheck | None = None
    without_twins: float | None = None
    self_reported: bool = False


@dataclass(frozen=True)
class Point:
    """The result of calling every row positive whose number is at or above the threshold."""

    threshold: float
    precision: float
    recall: float
    f1: float
    mean_cost: float | None


@dataclass(frozen=True)
class TradeOff:
    points: tuple[Point, ...]
    """Up to nine thresholds for display, rising."""
    metric: str
    """What the best threshold is best for: the primary metric, or f1 if no threshold moves it."""
    best: Point
    best_score: float
    on_probability: bool
    """Whether thresholds apply to the positive class's probability, or else to its margin."""


@dataclass(frozen=True)
class ResidualBand:
    """A slice of the rows with like predictions."""

    predicted: float
    """Their median prediction."""
    quantiles: tuple[float, ...]
    """Of actual less predicted, at 5%, 25%, 50%, 75% and 95%."""


@dataclass(frozen=True)
class OutOfFold:
    """What a run's pooled out-of-fold predictions show. Stored in a blob of its own."""

    scores: Scores
    positive: int | None
    thresholds: TradeOff | None = None
    residuals: tuple[ResidualBand, ...] = ()
