"""Finds the study that already has the rows of a new one."""

from dataclasses import dataclass

from holdout_guard.data import kinship, leaks, patterns
from holdout_guard.data.dataset import Dataset
from holdout_guard.data.matching import infer_recoding
from holdout_guard.history import History
from holdout_guard.ledger.store import Ledger
from holdout_guard.records import Marks
from holdout_guard.sealing import recognition
from holdout_guard.sealing.recognition import Reference


@dataclass(frozen=True)
class Relative:
    study: str
    same_target: bool


def relative_of(
    ledger: Ledger, history: History, rows: Dataset, marks: Marks, key: object
) -> Relative | None:
    """One with the same target goes before others."""
    studies = {seals[-1].split.family: name for name, seals in reversed(history.seals.items())}
    found = None
    for family, name in studies.items():
        seals = history.family_seals(family)
        if any(set(marks.proofs) & set(s.edition.holdouts["test"].marks.proofs) for s in seals):
            return Relative(name, True)
        for sealed in recognition.telling_editions(seals):
            relation = relation_to(recognition.edition_reference(ledger, sealed), rows, key)
            if relation == "same target":
                return Relative(name, True)
            found = found or (Relative(name, False) if relation else None)
    return found


def relation_to(reference: Reference, rows: Dataset, key: object) -> kinship.Relation | None:
    old, old_keys = reference.rows, recognition.keys_of(reference.rows, key)
    if old_keys is not None and rows.key is not None:
        # Unrelated data has keys in common too, but not with the same irregular labels.
        source = leaks.find_keys(rows.key, old_keys)
        before, now = old.labels[source >= 0], rows.labels[source[source >= 0]]
        enough = 2 * len(now) >= min(len(old), len(rows))
        if (
            enough
            and patterns.is_irregular(patterns.ranks(before))
            and infer_recoding(before, now) is not None
        ):
            return "same target"
    return kinship.relation(reference.known, rows.X, rows.labels)
