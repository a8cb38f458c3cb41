"""What a script did, in terms that belong to no library. Adapters make these for the tracker.

Features, labels and models are the script's own objects, as it passed them. This module is loaded
before the script starts, so it imports no numerical library.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from holdout_guard.ledger.events import CvRecorded
    from holdout_guard.model_selection.cv_import import CvReader

Runs = Callable[["CvReader"], list["CvRecorded"]]
"""Returns a cross-validation's records. It is called once the rows belong to a study."""
Description = tuple[str, Mapping[str, Any]]
"""The name and the parameters of a model that cannot list them itself."""
Predicts = Literal["classes", "numbers"] | None
"""What a model predicts, or None if it does not say."""
OutputKind = Literal["labels", "probabilities", "decision values", "other"]


@dataclass(frozen=True, eq=False)
class TrainTestSplit:
    """Arrays of equal length were divided at these positions."""

    arrays: Sequence[Any]
    train: Any
    test: Any


@dataclass(frozen=True, eq=False)
class Fold:
    """A cross-validator handed the script the positions of a fold's held-out rows."""

    rows: Any


@dataclass(frozen=True, eq=False)
class Fit:
    """A model was fitted. A clusterer or an outlier detector has no `y`."""

    model: Any
    X: Any
    y: Any
    predicts: Predicts = None
    eval_sets: Sequence[tuple[Any, Any]] = ()
    """The X and y that it was scored on while it was fitted."""
    stopped_early: bool = True
    """Whether those scores may have shaped it, and were not just shown."""
    incremental: bool = False
    """Whether it keeps what it had learnt before."""
    is_search: bool = False
    runs: Runs | None = None
    description: Description | None = None


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Copies of a model were fitted and scored on folds of X and y."""

    model: Any
    X: Any
    y: Any
    predicts: Predicts = None
    eval_sets: Sequence[tuple[Any, Any]] = ()
    runs: Runs | None = None
    out_of_fold: Any = None
    """The predictions, if the script got them."""
    description: Description | None = None


@dataclass(frozen=True, eq=False)
class Preprocess:
    """A transformer learnt from the values of X, as a scaler does."""

    transformer: Any
    X: Any


@dataclass(frozen=True, eq=False)
class Transform:
    """`result` has the rows of X in another form."""

    transformer: Any
    X: Any
    result: Any


@dataclass(frozen=True, eq=False)
class Reconfigure:
    """A model's parameters or state changed, other than by a `Fit`."""

    model: Any


@dataclass(frozen=True, eq=False)
class Predict:
    """A model gave `result` for the rows of X."""

    model: Any
    X: Any
    result: Any
    kind: OutputKind
    stage: int | None = None
    """If only the first members of an ensemble gave it, their number. They are a model too."""


@dataclass(frozen=True, eq=False)
class Score:
    """A metric compared labels with predictions. Scripts pass the two in either order."""

    y: Any
    predicted: Any
    metric: str | None = None
    """The guard's name for the metric, if it has one."""


@dataclass(frozen=True, eq=False)
class ModelScore:
    """A model was scored on X and y in one call, which gave `value`."""

    model: Any
    X: Any
    y: Any
    value: Any
    predicted: Any = None
    """The predictions behind the value, if they were seen."""
    metric: str | None = None


@dataclass(frozen=True, eq=False)
class Save:
    """A model was written out or copied, to be kept."""

    model: Any


@dataclass(frozen=True)
class Network:
    """A neural network at one moment of its training."""

    name: str
    architecture: Hashable
    """Equal for a network and for any copy that its checkpoints can be loaded into."""
    weights: str
    """A digest of the weights."""
    label: str = ""
    """What tells it from other networks of its architecture, if the framework has a name for it."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that a network was given. X and y are None unless they are at hand as a table."""

    key: Hashable
    """Equal for the same rows within one execution."""
    count: int
    X: Any = None
    y: Any = None
    objects: Sequence[Any] = ()
    """The script's arrays, data sets and loaders that stand for these rows."""
    names: Sequence[str] = ()
    """What those objects call their split."""
    is_loosely_test: bool = False
    """Whether they may be called "test" only because they are not for training."""
    were_trained_on: bool = False
    """Whether they are among the rows that a network was last trained on."""
    source_key: Hashable = None
    """Equal for all passes over a loader's rows, also for those that see too few to give `key`."""


@dataclass(frozen=True, eq=False)
class Training:
    """A network is being trained."""

    network: Network
    rows: Rows | None = None


@dataclass(frozen=True, eq=False)
class NetworkEvaluation:
    """A network went over some rows without learning from them."""

    network: Network
    rows: Rows
    used_for: Literal["test", "validation"] | None = None
    """What the framework's call says that the rows are for."""
    is_scored: bool = True
    """False if the network was given no labels, and only predicted."""
    by_framework: bool = False
    """Whether a framework ran it as an evaluation, so that it cannot be feature extraction."""
    parts: Sequence[Hashable] = ()
    """The architectures of the network's parts, if it is made of several networks."""
    numbers_before: frozenset[float] | None = None
    """The numbers in the script's variables when it began, if they may have changed since."""
    predicted: Any = None
    """The network's output as an array, if it was seen for all rows."""
    is_under_way: bool = False
    """Whether it has only begun. If the script does not leave it early, it is reported again."""


@dataclass(frozen=True, eq=False)
class TextPass:
    """A network went over rows that came with strings, which may be their labels or their ids."""

    evaluation: NetworkEvaluation


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A network's weights were saved or copied."""


@dataclass(frozen=True, eq=False)
class CheckpointChoice:
    """A framework kept a checkpoint or stopped training by the scores on the rows with this key."""

    key: Hashable


Observation = (
    TrainTestSplit
    | Fold
    | Training
    | NetworkEvaluation
    | TextPass
    | Checkpoint
    | CheckpointChoice
    | Fit
    | CrossValidation
    | Preprocess
    | Transform
    | Reconfigure
    | Predict
    | Score
    | ModelScore
    | Save
)
