"""Query digests: fingerprints of what a look asked, which witness files store.

If two copies of a ledger record the same evaluation, the two digests are equal and the look
counts once. Witness files of released versions hold these digests, so their recipes are kept.

`scale`, throughout, is the standard deviation of a regression target, and 0 for classes.
"""

import functools
import math
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from holdout_guard.ledger import parameters
from holdout_guard.metrics import probabilities
from holdout_guard.metrics.predictions import HALF_PRECISION, TOLERANCE, Predictions, RowPredictions
from holdout_guard.metrics.probabilities import Floats, Probabilities
from holdout_guard.service.backend import LookRequest, ModelPredictions
from holdout_guard.service.recording.kinds import KINDS
from holdout_guard.service.sealed_study import HoldoutView

_ROUNDING_STEP = 1e-4
_ROUNDING_OFFSET = 0.377
"""Keeps round numbers, which are common, away from the points where rounding jumps."""
_SUMS = 4
"""How many signed sums a sketch has for one array of numbers."""


def query_digest(view: HoldoutView, request: LookRequest, scale: float) -> str:
    """Return the digest to store with a new look.

    It differs from those of the holdout's other looks. It equals that of a look which only a
    witness file knows, if that look had the same predictions up to floating-point noise.
    """
    if KINDS[request.kind].repeats == "if declared":
        return declaration_digest(request)
    submission = request.submission
    if submission is None:
        return secrets.token_hex(16)
    # A look under another study that this call cannot repeat needs a digest other than its own.
    elsewhere = view.views.repeatable
    repeatable = [
        query for query, look in elsewhere.items() if look.seq not in request.distinct_from
    ]
    used = _used_digests(view) | elsewhere.keys() - repeatable
    if repeatable and (presumed := submission.as_presumed()):
        as_scored = _predictions_digest(_standard_form(view, presumed), scale, used, repeatable)
        if as_scored in repeatable:
            return as_scored
    if repeatable:
        # Releases 0.1.0 and 0.2.0 took the rows in their stored order, and named every metric.
        as_released = _predictions_digest(submission, scale, used, repeatable)
        if as_released in repeatable:
            return as_released
    return _predictions_digest(_standard_form(view, submission), scale, used, repeatable)


def _standard_form(view: HoldoutView, submission: ModelPredictions) -> ModelPredictions:
    """Return a submission without its free metrics and, if the rows have a key, in its order.

    Another clone or study may hold the same rows in another order.
    """
    predicted = submission.predicted
    if not submission.digest and (keys := view.key_hashes()) is not None:
        hashes = keys.reindex(predicted.rows, fill_value=0).to_numpy()
        predicted = predicted.take(np.argsort(hashes, kind="stable"))
    if repeats := predicted.predictions.repeats:  # Their order follows that of the rows.
        predicted = replace(predicted, predictions=Predictions.of_repeats(repeats))
    return replace(submission, predicted=predicted, custom_metrics=submission.own_metrics)


def _predictions_digest(
    submission: ModelPredictions, scale: float, used: set[str], repeatable: list[str]
) -> str:
    """Return the digest of these predictions, their baseline and their custom metrics' names.

    It is none of `used`, and one of `repeatable` if that differs by noise alone.
    """
    if submission.digest or submission.predicted.predictions.is_whole:
        return _chain(submission, scale, used)[-1]
    rounded = _chain(submission, scale, used)[-1] if repeatable else None
    # Noise can carry a fraction across a rounding step, so fractions are compared by a sketch.
    sketch = _sketch(submission, scale)
    for missing in repeatable:
        if missing == rounded or _is_near(missing, sketch):
            return missing
    return f"{sketch} {len(used)}" if sketch in used else sketch


def is_digest_of(
    digest: str, view: HoldoutView, submission: ModelPredictions, scale: float
) -> bool:
    """Return whether a look's digest stands for these predictions, up to floating-point noise."""
    is_whole = submission.predicted.predictions.is_whole
    return any(
        digest in digest_chain(view, form, scale)
        or (not is_whole and _is_near(digest, _sketch(form, scale)))
        for form in (_standard_form(view, submission), submission)
    )


def declaration_digest(request: LookRequest) -> str:
    """Return the digest of a declaration, from its count, its reason and its occurrence."""
    first = parameters.digest(request.count, request.reason)
    return first if request.occurrence == 1 else parameters.digest(first, request.occurrence)


def digest_chain(view: HoldoutView, submission: ModelPredictions, scale: float) -> list[str]:
    """Return the digests of earlier looks with these predictions, followed by an unused one.

    Two models that agree on every row can take a look each. A witness file counts equal digests
    once, so each further look gets the digest of the digest before it.
    """
    return _chain(submission, scale, _used_digests(view))


def _chain(submission: ModelPredictions, scale: float, used: set[str]) -> list[str]:
    chain = [submission.digest or rounded_digest(submission, scale)]
    while chain[-1] in used:
        chain.append(parameters.digest(chain[-1]))
    return chain


def rounded_digest(submission: ModelPredictions, scale: float) -> str:
    """Return a digest of the rounded predictions, equal for a clean rebuild of the same model."""
    predicted = submission.predicted
    return parameters.digest(
        *_rounded_arrays(predicted.predictions, scale),
        "baseline",
        *_rounded_arrays(predicted.baseline, scale),
        sorted(submission.custom_metrics),
    )


def checksum_of(predicted: RowPredictions) -> float:
    """Return a weighted mean of the predictions, by which most looks are ruled out as replays.

    A row's weight follows from its id and the golden ratio, which spreads the weights evenly
    between 0 and 1. So the checksum does not depend on the order of the rows.
    """
    weights = (predicted.rows * 0.6180339887498949) % 1
    repeats = predicted.predictions.each_repeat
    return float(np.mean([np.mean(weights * each.values.T) for each in repeats]))


def _used_digests(view: HoldoutView) -> set[str]:
    return {look.event.query_digest for look in view.state.looks}


def _rounded_arrays(predictions: Predictions | None, scale: float) -> list[Iterator[bytes]]:
    """Return the bytes of each array of numbers, rounded to a ten-thousandth of its scale."""
    if predictions is None:
        return []
    if predictions.repeats:
        return [array for each in predictions.repeats for array in _rounded_arrays(each, scale)]
    if predictions.proba is not None:
        predictions = replace(predictions, decision_values=None)
    rounded = []
    for name, array in predictions.arrays.items():
        if array is None or name == "answers":
            continue
        unit = scale if scale and name == "values" else 1
        rounded.append(_rounded_bytes(array, _ROUNDING_STEP * unit))
    return rounded


def _rounded_bytes(array: Probabilities, step: float) -> Iterator[bytes]:
    for block in _flat_blocks(array):
        yield np.floor(block / step + _ROUNDING_OFFSET).astype("<f8").tobytes()


def _flat_blocks(array: Probabilities) -> Iterator[Floats]:
    """Yield an array's numbers row by row, in flat blocks."""
    for at in probabilities.row_blocks((len(array), math.prod(array.shape[1:]))):
        yield array[at].ravel()


def _sketch(submission: ModelPredictions, scale: float) -> str:
    """Return a digest of all that must be equal, followed by a few signed sums of the numbers.

    Probabilities get a second set of sums, with each column as a fraction of its largest value,
    so that tiny probabilities are told apart.
    """
    predicted = submission.predicted
    labels, arrays, tables = [], list[Probabilities](), []
    for each in filter(None, (*predicted.predictions.each_repeat, predicted.baseline)):
        if scale:
            labels.append(b"")
            arrays.append(each.values / scale)
        else:
            labels.append(each.values.astype("<i8").tobytes())
            ranking = each.decision_values if each.proba is None else each.proba
            if ranking is not None:
                arrays.append(ranking)
        if each.proba is not None:
            tables.append(each.proba)
    count = 1 + sum(math.prod(array.shape) for array in arrays)  # The numbers begin with a zero.
    digest = parameters.digest(*labels, count, sorted(submission.custom_metrics))
    if tables and len(tables) == len(arrays):
        blocks = (block for table in tables for block in _absolute_and_relative(table))
    else:
        blocks = (block[None] for array in arrays for block in _flat_blocks(array))
    return " ".join([digest, *(f"{total:.6f}" for total in _signed_sums(blocks, count))])


def _absolute_and_relative(table: Probabilities) -> Iterator[Floats]:
    """Yield blocks of two rows: probabilities, and those as fractions of their column's largest."""
    largest = probabilities.column_maxima(table)
    largest[largest <= 0] = 1
    for at in probabilities.row_blocks(table.shape):
        block = table[at]
        yield np.stack([block, block / largest]).reshape(2, -1)


def _signed_sums(blocks: Iterable[Floats], count: int) -> Floats:
    """Return sums of numbers under fixed random signs. Close arrays have close sums.

    Each block continues one or more series of `count` numbers, whose first number is a zero. The
    result has `_SUMS` sums for each series.
    """
    bits, start, sums = _sign_bits(count), 1, np.zeros((1, _SUMS))
    for block in blocks:
        length = block.shape[1]
        signs = np.empty((_SUMS, length))
        for number in range(_SUMS):
            first, skipped = divmod(number * count + start, 8)
            own = np.unpackbits(bits[first:], count=skipped + length)[skipped:]
            signs[number] = own.view(np.int8) * 2 - 1
        sums, start = sums + block @ signs.T, start + length
    return sums.ravel() / math.sqrt(count)


@functools.lru_cache(maxsize=1)  # Seeding the generator takes longer than a small look's sums.
def _sign_bits(count: int) -> NDArray[np.uint8]:
    """Return `count` random signs for each sum, one sum after another, packed as bits.

    They are those of `RandomState(0).randint(2, dtype=np.int8)`, which takes the lowest bit of each
    byte that the generator gives.
    """
    generator, bits = np.random.RandomState(0), np.empty(_SUMS * count // 8 + 1, np.uint8)
    for start in range(0, len(bits), 2**16):
        part = bits[start : start + 2**16]
        words = generator.randint(2**32, size=2 * len(part), dtype=np.uint32)
        part[:] = np.packbits(words.astype("<u4", copy=False).view(np.uint8) & 1)
    return bits


def _is_near(stored: str, sketch: str) -> bool:
    """Return whether a stored digest is a sketch that differs from this one by noise alone.

    The second set of sums decides if both sketches have one, and otherwise the first.
    """
    stored_digest, *stored_sums = stored.split(" ")
    digest, *sums = sketch.split(" ")
    if stored_digest != digest:
        return False
    if min(len(stored_sums), len(sums)) >= 2 * _SUMS:
        compared, tolerance = slice(_SUMS, 2 * _SUMS), HALF_PRECISION
    else:
        compared, tolerance = slice(_SUMS), 2 * TOLERANCE
    try:
        theirs, ours = np.array(stored_sums[compared], float), np.array(sums[compared], float)
        return np.allclose(theirs, ours, rtol=0, atol=tolerance)
    except ValueError:  # A witness file may have been edited.
        return False
