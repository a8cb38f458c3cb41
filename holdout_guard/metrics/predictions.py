"""One model's predictions for a set of rows, in the form that metrics take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import count, takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data.sources import serialization
from holdout_guard.data.sources.msgpack_stream import Piece
from holdout_guard.errors import BadInput
from holdout_guard.metrics import compact, probabilities
from holdout_guard.metrics.probabilities import LargeTable, Probabilities

TOLERANCE = 1e-5
"""Predictions that differ by less are the same: a rebuilt model differs by rounding."""
HALF_PRECISION = 1e-3
"""The relative error within which probabilities are the same."""
HARDWARE_NOISE = 0.01
"""The mean difference between two runs of one network that low-precision arithmetic can explain."""
MOST_REPEATS = 100
_COLUMNS_AT_ONCE = 32
_GRIDS = (1e-5, 1e-6, 1e-7, 2.0**-24, 1e-8, 1e-9, 1e-10, 1e-12, 2.0**-53)
"""The steps to which probabilities get rounded: decimals in a file, float16, and 1 - p."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """Predicted labels, with the probabilities or the decision function behind them."""

    values: NDArray[Any]
    """Class codes, or the predicted numbers for regression."""
    proba: Probabilities | None = None
    """One column for each class code."""
    decision_values: NDArray[np.float64] | None = None
    """A binary model's decision function. A higher value favours class code 1."""
    answers: NDArray[Any] | None = None
    """A freeform study's predictions, of which `values` then has hashes."""
    row_scores: NDArray[np.float64] | None = None
    """The score that the study's row metric gave each row, if it has been called."""
    weights: NDArray[np.float64] | None = None
    """Each row's sample weight, in a weighted study."""
    repeats: tuple["Predictions", ...] = ()
    """Each repeat, if these are several seeds or samples that are scored by their mean.

    The arrays above are then those of the first repeat. Only their shapes may be relied on.
    """

    @classmethod
    def of_repeats(cls, repeats: Sequence["Predictions"]) -> "Predictions":
        """Return several repeats as one, in an order that does not depend on the given one."""

        def by_content(each: "Predictions") -> tuple[float, ...]:
            signs = np.random.RandomState(0).normal(size=len(each.values))
            arrays = (each.values, each.proba, each.decision_values)
            columns = (a if len(a.shape) == 1 else a[:, 0] for a in arrays if a is not None)
            return tuple(float(signs @ np.asarray(column, np.float64)) for column in columns)

        return cls._joined(sorted(repeats, key=by_content))

    @classmethod
    def _joined(cls, repeats: Sequence["Predictions"]) -> "Predictions":
        return repeats[0] if len(repeats) == 1 else replace(repeats[0], repeats=tuple(repeats))

    @classmethod
    def concatenate(cls, pieces: Sequence["Predictions"]) -> "Predictions":
        """Return the rows of one piece after another, with the arrays that all pieces have."""
        if pieces[0].repeats:
            by_repeat = zip(*(piece.repeats for piece in pieces), strict=True)
            return cls._joined([cls.concatenate(each) for each in by_repeat])
        arrays = {name: [piece.arrays[name] for piece in pieces] for name in pieces[0].arrays}
        shared = {name: each for name, each in arrays.items() if all(a is not None for a in each)}
        joined: dict[str, Any] = {name: np.concatenate(each) for name, each in shared.items()}
        return cls(**joined)

    @property
    def arrays(self) -> dict[str, Any]:
        """The fields that have a value for each row, by name. Those that are not set are None."""
        return {name: array for name, array in vars(self).items() if name != "repeats"}

    @property
    def each_repeat(self) -> tuple["Predictions", ...]:
        """The repeats, or these predictions alone if they are a single model's."""
        return self.repeats or (self,)

    def map_repeats(self, change: Callable[["Predictions"], "Predictions"]) -> "Predictions":
        """Return the predictions with a change applied to each of `each_repeat`."""
        return self._joined([change(each) for each in self.each_repeat])

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(each.values).all() for each in self.each_repeat)

    @property
    def is_whole(self) -> bool:
        """Whether these are class codes alone, which rounding noise cannot touch."""
        return self.values.dtype.kind != "f" and not self.has_ranking

    @property
    def has_ranking(self) -> bool:
        return self.proba is not None or self.decision_values is not None

    def ranking(self, positive: int) -> NDArray[np.float64]:
        """Return scores that rise with the model's belief in the positive class.

        Decision values are preferred, as in scikit-learn, because clipped probabilities have ties.
        """
        if self.decision_values is not None:
            return self.decision_values if positive == 1 else -self.decision_values
        assert self.proba is not None
        return self.proba[:, positive]

    def weighted_by(self, weights: NDArray[np.float64] | None) -> "Predictions":
        return self.map_repeats(lambda each: replace(each, weights=weights))

    @property
    def relative_weights(self) -> NDArray[np.float64]:
        """Each row's weight divided by the mean weight. All are 1 in an unweighted study."""
        if self.weights is None:
            return np.ones(len(self.values))
        return np.asarray(self.weights / (self.weights.mean() or 1))

    def take(self, rows: NDArray[Any]) -> "Predictions":
        """Return the predictions for the rows at these positions."""

        def taken(array: Any) -> Any:
            return probabilities.take(array, rows) if isinstance(array, LargeTable) else array[rows]

        return self.map_repeats(
            lambda each: Predictions(
                **{n: taken(a) for n, a in each.arrays.items() if a is not None}
            )
        )

    def is_within_noise(self, other: "Predictions", scale: float) -> bool:
        """Return True if one network could give both of these on different hardware.

        The mean difference is judged: between probabilities, between amounts as a fraction of
        `scale`, or else as the fraction of the labels that differ.
        """
        if self.repeats or other.repeats:
            return _pair_up(self, other, lambda one, its: one.is_within_noise(its, scale))
        if self.proba is not None and other.proba is not None:
            if self.proba.shape != other.proba.shape:
                return False
            differences = probabilities.by_row(
                lambda ours, theirs: np.abs(ours - theirs).max(axis=1), self.proba, other.proba
            )
        elif other.proba is not None:
            return False
        elif scale:
            differences = np.abs(self.values - other.values) / scale
        else:
            differences = self.values != other.values
        return bool(differences.mean() <= HARDWARE_NOISE)

    def covers(self, other: "Predictions", scale: float, positive: int | None = None) -> bool:
        """Return True if `other` equals these predictions up to rounding, or is a part of them.

        Scoring `other` then reveals nothing new. `scale` is the training target's standard
        deviation for regression, and 0 for classes. `positive` is the code of a binary task's
        positive class.
        """
        if self.repeats or other.repeats:
            return _pair_up(self, other, lambda one, its: one.covers(its, scale, positive))
        # Decision values that were not stored reveal nothing new if the probabilities agree.
        beside_proba = self.decision_values is None and other.proba is not None
        largest = (
            0.0
            if self.decision_values is None
            else float(np.abs(self.decision_values).max(initial=0))
        )
        return (
            _agree(self.values, other.values, TOLERANCE * scale)
            and _probabilities_agree(self.proba, other.proba, positive)
            and (
                beside_proba
                or _agree(self.decision_values, other.decision_values, TOLERANCE * min(1, largest))
            )
        )


@dataclass(frozen=True, eq=False)
class RowPredictions:
    """Predictions with the rows that they are for, as a look or a run stores them."""

    rows: NDArray[np.int64]
    """A holdout's row ids, or positions among the rows that were cross-validated."""
    predictions: Predictions
    baseline: Predictions | None = None
    y_true: NDArray[Any] | None = None
    """Training labels, for out-of-fold predictions. A holdout's are never kept here."""
    clusters: NDArray[np.int64] | None = None

    def take(self, positions: NDArray[Any]) -> "RowPredictions":
        return RowPredictions(
            self.rows[positions],
            self.predictions.take(positions),
            self.baseline and self.baseline.take(positions),
            None if self.y_true is None else self.y_true[positions],
            None if self.clusters is None else self.clusters[positions],
        )

    def on(self, rows: NDArray[np.int64]) -> "RowPredictions | None":
        """Return the predictions for these row ids, or None if any of the rows has none."""
        if np.array_equal(self.rows, rows):
            return self
        positions = pd.Index(self.rows).get_indexer(rows)
        return self.take(positions) if (positions >= 0).all() else None

    def covers(self, other: "RowPredictions", scale: float, positive: int | None = None) -> bool:
        """Return True if both the model and any baseline of `other` are covered by these."""
        if other.baseline and not (
            self.baseline and self.baseline.covers(other.baseline, scale, positive)
        ):
            return False
        return self.predictions.covers(other.predictions, scale, positive)

    def first_of_each_row(self) -> "RowPredictions":
        """Return each row's first prediction, in row order. Repeated CV makes several a row."""
        return self.take(np.unique(self.rows, return_index=True)[1])

    def pack(self) -> bytearray:
        """Return the bytes that the ledger stores. Out-of-fold predictions are compressed."""
        return serialization.pack(self._document())

    def in_pieces(self) -> Iterator[Piece]:
        """Yield the bytes of `pack` in small pieces."""
        return serialization.in_pieces(self._document())

    def _document(self) -> dict[str, Any]:
        """Return the arrays under their stored names. A large table is stored unscaled."""
        arrays: dict[str, Any] = {"rows": self.rows, "truth": self.y_true, "units": self.clusters}
        first, *further = self.predictions.each_repeat
        repeats = ((f"repeat{number}_", each) for number, each in enumerate(further, start=1))
        for prefix, each in (("", first), ("baseline_", self.baseline), *repeats):
            if each is not None:
                arrays |= {
                    prefix + _stored_name(name): array for name, array in each.arrays.items()
                }
                if isinstance(each.proba, LargeTable) and self.y_true is None:
                    arrays[f"{prefix}proba"] = each.proba.unscaled
                    arrays[f"{prefix}divisors"] = each.proba.divisors
        # A look is not compressed: looks are few and must be quick, while runs are many.
        if self.y_true is None:
            return arrays
        plain = [name for name, a in arrays.items() if a is not None and a.dtype.kind in "biuf"]
        shrunk = [[name, *compact.shrink(np.asarray(arrays.pop(name)))] for name in plain]
        return arrays | {"shrunk": shrunk}

    @staticmethod
    def unpacked_size(data: bytearray) -> int:
        """Return about how many bytes `unpack` would need, without decompressing anything."""
        shrunk = serialization.unpack(data).get("shrunk", ())
        return len(data) + sum(compact.restored_size(rest) for _, *rest in shrunk)

    @classmethod
    def unpack(cls, data: bytearray) -> "RowPredictions":
        """Rebuild the predictions from the bytes that `pack` returned."""
        arrays = serialization.unpack_in_place(data)
        for name, array in arrays.items():
            if not isinstance(array, np.ndarray):
                continue
            divisors = arrays.get(name.removesuffix("proba") + "divisors")
            if name.endswith("proba") and (
                divisors is not None or probabilities.is_large(array.shape)
            ):
                arrays[name] = LargeTable.of(array, divisors)
            else:
                arrays[name] = array.copy()
        arrays |= {name: compact.restore(rest) for name, *rest in arrays.pop("shrunk", ())}

        def predictions(prefix: str) -> Predictions:
            names = (field.name for field in fields(Predictions) if field.name != "repeats")
            stored: dict[str, Any] = {
                name: arrays.get(prefix + _stored_name(name)) for name in names
            }
            return Predictions(**stored)

        baseline = predictions("baseline_") if "baseline_values" in arrays else None
        further = takewhile(lambda p: f"{p}values" in arrays, (f"repeat{n}_" for n in count(1)))
        own = Predictions._joined([predictions(prefix) for prefix in ("", *further)])
        return cls(arrays["rows"], own, baseline, arrays.get("truth"), arrays.get("units"))


def checked_repeats(repeats: Sequence[Predictions]) -> Predictions:
    """Return the repeats as one, or raise `BadInput` if they are too few, too many or unlike."""
    if not 2 <= len(repeats) <= MOST_REPEATS:
        raise BadInput(f"There must be from 2 to {MOST_REPEATS} repeats, not {len(repeats)}.")
    if len({(each.proba is None, each.decision_values is None) for each in repeats}) > 1:
        raise BadInput("Either all repeats or none must have probabilities or decision values.")
    return Predictions.of_repeats(repeats)


def _pair_up(
    known: Predictions, asked: Predictions, match: Callable[[Predictions, Predictions], bool]
) -> bool:
    """Return True if each repeat of `asked` matches another one of `known`, and none is left over.

    A part of the repeats is no match, since its mean would show how the others did.
    """
    unpaired = list(known.each_repeat)
    for repeat in asked.each_repeat:
        partner = next((each for each in unpaired if match(each, repeat)), None)
        if partner is None:
            return False
        unpaired.remove(partner)
    return not unpaired


def _stored_name(field: str) -> str:
    """Return the name under which the ledger stores a field of `Predictions`."""
    return "margin" if field == "decision_values" else field


def _agree(known: NDArray[Any] | None, asked: NDArray[Any] | None, tolerance: float) -> bool:
    """Return True if `asked` is absent, or within the absolute tolerance of `known` everywhere."""
    if asked is None:
        return True
    if known is None or known.shape != asked.shape:
        return False
    return bool(np.all(np.abs(known - asked) <= tolerance))


def _probabilities_agree(
    known: Probabilities | None, asked: Probabilities | None, positive: int | None
) -> bool:
    """Return True if `asked` is absent, or equals `known` up to rounding.

    The error is judged relative to each probability, since tiny ones can still rank the rows. A
    column may exceed that by two steps of the grid to which it was rounded.
    """
    if asked is None:
        return True
    if known is None or known.shape != asked.shape:
        return False
    beyond = np.zeros(known.shape[1])
    for at in probabilities.row_blocks(known.shape):
        ours, theirs = known[at], asked[at]
        errors = np.abs(ours - theirs)
        if (worst := errors.max(initial=0)) > HALF_PRECISION:
            return False
        if worst:
            excess = errors - HALF_PRECISION * np.maximum(ours, theirs)
            np.maximum(beyond, excess.max(axis=0), out=beyond)
    doubtful = np.flatnonzero(beyond)
    for start in range(0, len(doubtful), _COLUMNS_AT_ONCE):
        columns = doubtful[start : start + _COLUMNS_AT_ONCE]
        for column, ours, theirs in zip(
            columns, known[:, columns].T, asked[:, columns].T, strict=True
        ):
            slack = 2 * max(_rounding_step(ours), _rounding_step(theirs))
            if known.shape[1] == 2 and positive == 1 - column:
                # This is 1 - p, which has the error of p. That must be small beside the column.
                slack = max(slack, 0.01 * float(max(ours.max(), theirs.max())))
            if beyond[column] > slack:
                return False
    return True


def _rounding_step(column: NDArray[np.float64]) -> float:
    """Return the step to which these probabilities were rounded, or 0 if none shows.

    Only zero, or a value below 100 steps, is evidence: within the tolerance, much larger values fit
    any grid.
    """
    values = np.unique(column)
    if len(values) <= 2:  # Hard labels, or a constant, lie on every grid.
        return 0.0
    for step in _GRIDS:
        steps = values / step
        # Rows are scaled to add up to 1, which moves them off the grid by a little.
        if (np.abs(steps - steps.round()) <= 2 * HALF_PRECISION * steps).all():
            small = (steps > 0) & (steps < 100)
            if small.any() or values[0] == 0:
                return step
    return 0.0
