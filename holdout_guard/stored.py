"""Rows and predictions on their way into the ledger's blobs, and back."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from holdout_guard.data import packing
from holdout_guard.data.dataset import Dataset
from holdout_guard.evaluation.predictions import Predictions
from holdout_guard.ledger import vault
from holdout_guard.ledger.store import Ledger
from holdout_guard.problem import Label
from holdout_guard.records import Part


def stow(
    rows: Dataset, classes: tuple[Label, ...], known: Iterable[Part], *, sealed: bool
) -> tuple[Part, list[vault.Encrypted]]:
    """A part for these rows, and the blobs that it needs beyond those of the known parts."""
    features = rows.named()
    secret = {name: features.pop(name, None) for name in ("y", "first_truth")}
    plain = [packing.pack(features), packing.pack(secret)]
    digest = hashlib.sha256(bytes([sealed]))
    for piece in plain:
        digest.update(piece)
    for part in known:
        if part.digest == digest.hexdigest():
            return Part(len(rows), part.features, part.labels, part.digest, classes), []
    packing.check_round_trip(rows.X)
    blobs = [vault.encrypt(plain[0]), vault.encrypt(plain[1], needs_permit=sealed)]
    return Part(len(rows), blobs[0].digest, blobs[1].digest, digest.hexdigest(), classes), blobs


def features(ledger: Ledger, part: Part) -> Dataset:
    return Dataset(**packing.unpack(ledger.blob(part.features)))


def labelled(ledger: Ledger, part: Part, permit: vault.Permit | None = None) -> Dataset:
    """The rows with their labels. A holdout's need a permit."""
    return replace(features(ledger, part), **packing.unpack(ledger.blob(part.labels, permit)))


def labels(ledger: Ledger, part: Part, permit: vault.Permit) -> NDArray[Any]:
    """A holdout's labels, without reading its features."""
    return Dataset(None, **packing.unpack(ledger.blob(part.labels, permit))).labels


@dataclass(frozen=True, eq=False)
class Kept:
    """Predictions as a look or a run keeps them."""

    rows: NDArray[np.int64]
    """A holdout's row ids, or positions among the rows that were cross-validated."""
    predictions: Predictions
    baseline: Predictions | None = None
    truth: NDArray[Any] | None = None
    """Training labels, for out-of-fold predictions. A holdout's are never kept here."""
    units: NDArray[np.int64] | None = None

    def take(self, positions: NDArray[Any]) -> "Kept":
        return Kept(
            self.rows[positions],
            self.predictions.take(positions),
            self.baseline and self.baseline.take(positions),
            None if self.truth is None else self.truth[positions],
            None if self.units is None else self.units[positions],
        )

    def on(self, rows: NDArray[np.int64]) -> "Kept | None":
        """The predictions for these rows, if there are any for each."""
        if np.array_equal(self.rows, rows):
            return self
        positions = pd.Index(self.rows).get_indexer(rows)
        return self.take(positions) if (positions >= 0).all() else None

    def covers(self, other: "Kept", scale: float) -> bool:
        """Whether `other`, for the same rows, asks the same or less."""
        if other.baseline and not (self.baseline and self.baseline.covers(other.baseline, scale)):
            return False
        return self.predictions.covers(other.predictions, scale)

    def first_of_each_row(self) -> "Kept":
        """In the rows' order. Repeated cross-validation predicts a row several times."""
        return self.take(np.unique(self.rows, return_index=True)[1])

    def encrypted(self) -> vault.Encrypted:
        arrays = {"rows": self.rows, "truth": self.truth, "units": self.units}
        for prefix, each in (("", self.predictions), ("baseline_", self.baseline)):
            arrays |= {prefix + name: array for name, array in (vars(each) if each else {}).items()}
        return vault.encrypt(packing.pack(arrays))

    @classmethod
    def unpacked(cls, data: bytearray) -> "Kept":
        arrays = packing.unpack(data)

        def predictions(prefix: str) -> Predictions:
            names = [prefix + field.name for field in fields(Predictions)]
            return Predictions(arrays[names[0]], *map(arrays.get, names[1:]))

        baseline = predictions("baseline_") if "baseline_values" in arrays else None
        return cls(
            arrays["rows"], predictions(""), baseline, arrays.get("truth"), arrays.get("units")
        )
