"""Keeps the predictions of looks in memory, within a limit, so that they are seldom read again."""

import copy
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

from holdout_guard.ledger.records import Blob
from holdout_guard.metrics.predictions import Predictions, RowPredictions
from holdout_guard.metrics.probabilities import LargeTable

_MOST_BYTES = 2**28


class PredictionCache:
    """The predictions of one study's looks, by blob.

    Large tables of probabilities are held only while a caller uses them. Of such a look, only the
    predicted labels stay.
    """

    def __init__(self) -> None:
        self._in_use = WeakValueDictionary[Blob, RowPredictions]()
        self._whole: dict[Blob, RowPredictions] = {}
        self._labels: dict[Blob, RowPredictions] = {}
        self._bytes = 0

    def get(
        self, blob: Blob, read: Callable[[Blob], bytearray], *, needs_proba: bool = True
    ) -> RowPredictions:
        """Return a blob's predictions. Without `needs_proba`, they may lack their probabilities."""
        found = self._whole.get(blob) or self._in_use.get(blob)
        if found is None and not needs_proba:
            found = self._labels.get(blob)
        if found is None:
            found = self._in_use[blob] = RowPredictions.unpack(read(blob))
            self.add(blob, found)
        return found

    def add(self, blob: Blob, predicted: RowPredictions) -> None:
        """Keep a copy of the predictions, if there is room. The user may still hold the arrays."""
        kept = self._whole
        if any(isinstance(each.proba, LargeTable) for each in _models(predicted)):
            kept, baseline = self._labels, predicted.baseline
            predicted = RowPredictions(
                predicted.rows, _labels(predicted.predictions), baseline and _labels(baseline)
            )
        arrays = [predicted.rows, *(a for each in _models(predicted) for a in each.arrays.values())]
        size = sum(array.nbytes for array in arrays if array is not None)
        # All looks are read in turn, so dropping older ones to make room would save no read.
        if blob not in kept and self._bytes + size <= _MOST_BYTES:
            kept[blob] = copy.deepcopy(predicted)
            self._bytes += size


def _models(predicted: RowPredictions) -> list[Predictions]:
    """Return the predictions of each repeat, and of any baseline."""
    return [*predicted.predictions.each_repeat, *filter(None, [predicted.baseline])]


def _labels(predictions: Predictions) -> Predictions:
    return predictions.map_repeats(lambda each: replace(each, proba=None))
