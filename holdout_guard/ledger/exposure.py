"""The only source of counts: what has exposed a holdout's rows, and what follows from that.

A count belongs to rows, and not to a study. This package cannot read rows, so the service works
out at each seal which holdouts share rows, and records that. A holdout's exposures are then its
own, those of each holdout that shares rows with it, and those that witness files told of.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from holdout_guard.ledger.records import Exposure
from holdout_guard.text import counted, moment

if TYPE_CHECKING:
    from holdout_guard.ledger.history import History, HoldoutState

_DEEDS = {"close": "closed it", "refit": "refitted a model on it", "train": "trained on it"}


@dataclass(frozen=True)
class Views:
    """What the exposures of one holdout's rows add up to."""

    holdout: str
    """The id of the holdout that is asked about."""
    exposures: tuple[Exposure, ...]

    @cached_property
    def looks(self) -> int:
        """The number of distinct looks at any of the rows. This is the count in the stamp."""
        return looks_in(self.exposures)

    @cached_property
    def spent(self) -> int:
        """How much of the budget is used: the mean number of looks for each row, rounded."""
        return _mean_for_each_row((each, each.looks) for each in self.exposures)

    @cached_property
    def is_minimum(self) -> bool:
        """Whether there may have been looks that nobody recorded."""
        return self.looked_with_labels or not all(each.complete for each in self.exposures)

    @cached_property
    def looked_with_labels(self) -> bool:
        """Whether a look revealed the labels, or followed a closing that had revealed them.

        Training rows and refits do not count here: the stamp names those in their own sentences.
        """
        return any(
            reveal.looks or any(_may_follow(each, reveal) for each in self.exposures if each.looks)
            for reveal in self.exposures
            if reveal.revealed == "labels" and reveal.via in ("open", "close", "witness")
        )

    @property
    def is_unseen(self) -> bool:
        """Whether nothing has exposed any of the rows, not even as training rows."""
        return not self.exposures

    @cached_property
    def direct(self) -> Views:
        """The same figures for what this ledger recorded at this very holdout, and nothing else."""
        own = (e for e in self.exposures if e.seq is not None and e.rows == self.holdout)
        return Views(self.holdout, tuple(own))

    @cached_property
    def indirect(self) -> list[Exposure]:
        """The exposures that this ledger did not record at this very holdout."""
        return [each for each in self.exposures if each.seq is None or each.rows != self.holdout]

    @property
    def indirect_looks(self) -> int:
        """The looks under other studies and splits, and those that only a witness file knows."""
        return looks_in(self.indirect)

    @property
    def witnessed_looks(self) -> list[Exposure]:
        """The looks that only a witness file knows."""
        return [each for each in self.indirect if each.seq is None and each.looks]

    @property
    def closing_elsewhere(self) -> Exposure | None:
        """A closing under another study or in another clone that handed out most of the rows."""
        closings = (each for each in self.indirect if each.via == "close")
        return next((each for each in closings if _mean_for_each_row([(each, 1)])), None)

    @property
    def trained_fraction(self) -> float:
        """The largest fraction of the rows that one study has handed out for training."""
        return max((each.fraction or 0.0 for each in self.via("train")), default=0.0)

    def via(self, *ways: str) -> list[Exposure]:
        """Return the exposures that came about in one of these ways."""
        return [each for each in self.exposures if each.via in ways]

    @property
    def repeatable(self) -> dict[str, Exposure]:
        """The looks from elsewhere that a new look with an equal query would repeat, by query."""
        return {e.query: e for e in self.indirect if e.query is not None and _counts_by_query(e)}


def views(history: History, state: HoldoutState) -> Views:
    """Return how often a holdout's rows were viewed, and how much of its budget that spends."""
    is_current = history.holdouts.get(state.id) is state
    found: Views | None = history.cache.get(state.id) if is_current else None
    if found is None:
        found = Views(state.id, tuple(exposures(history, state)))
        if is_current:
            history.cache[state.id] = found
    return found


def exposures(history: History, state: HoldoutState) -> list[Exposure]:
    """Return each distinct exposure of any of a holdout's rows, the holdout's own looks first.

    `fraction` and `spends_budget` are given as they apply to this holdout. A query that was also
    asked in another clone, or of the same rows under another study, is listed once.
    """
    found = [look.exposure for look in state.looks] + list(state.other_exposures)
    if not state.witnessed and not state.overlaps:
        return found
    indirect = list(state.witnessed.values())
    for id_, shared_rows in state.overlaps.items():
        indirect += _through_overlap(history.holdouts[id_], shared_rows, state)
    # The ledger's own account of a look is preferred to a witness file's.
    indirect.sort(key=lambda each: each.seq is None)
    by_query = {each.query: place for place, each in enumerate(found) if each.looks}
    keys = set()
    for each in indirect:
        if each.key in keys:
            continue
        keys.add(each.key)
        if each.looks and _counts_by_query(each) and each.query in by_query:
            place = by_query[each.query]
            found[place] = _first_asked(found[place], each)
            continue
        by_query.setdefault(each.query, len(found))
        found.append(each.replace(spends_budget=False) if _precedes_resplit(each, state) else each)
    return found


def missing_own_looks(history: History, state: HoldoutState) -> list[Exposure]:
    """Return the looks that only a witness file knows, apart from those in colleagues' clones.

    A clone is expected to lack its colleagues' looks. Any other missing look means that a ledger
    was lost or restored, or that its owner has the same data in a second ledger.
    """
    witnessed = views(history, state).witnessed_looks
    return [look for look in witnessed if not _is_from_colleague(look, history)]


def _is_from_colleague(look: Exposure, history: History) -> bool:
    """Return whether another author took the look, in another ledger in another folder."""
    return (
        look.who not in (None, "", history.creator)
        and look.ledger != history.ledger
        and look.place != history.place
    )


def looks_in(found: Iterable[Exposure]) -> int:
    """Return the number of looks among these exposures."""
    return sum(each.count for each in found if each.query is not None)


def describe(exposure: Exposure) -> str:
    """Return a clause that says who looked or had the labels, when and where."""
    deed = _DEEDS.get(exposure.via, "had the labels")
    if exposure.looks:
        deed = f"took {counted(exposure.looks, 'look')}"
    when = f" on {moment(exposure.at)}" if exposure.at else ""
    run = f' for run "{exposure.run}"' if exposure.run else ""
    return f"{exposure.who or 'someone'} {deed}{when}{run}, {where(exposure)}"


def where(exposure: Exposure, own_study: str | None = None) -> str:
    """Return where an exposure happened, such as "in another clone". `own_study` is not named."""
    if exposure.seq is None:
        return "in another clone or ledger"
    places = []
    if exposure.study is None:
        places.append("in another study")
    elif exposure.study != own_study:
        places.append(f'in the study "{exposure.study}"')
    if exposure.script:
        places.append(f"in {exposure.script}")
    if exposure.host:
        places.append(f"on {exposure.host}")
    return " ".join(places)


def _through_overlap(
    other: HoldoutState, shared_rows: int | None, state: HoldoutState
) -> Iterator[Exposure]:
    """Yield another holdout's exposures as they apply to `state`, with which it shares rows."""
    for each in other.own_exposures:
        if each.via == "train":
            continue  # Each holdout has its own record of which of its rows were training rows.
        if each.seq is not None and each.rows != other.id:
            continue  # A redacted view tells of a third holdout, whose overlap is its own.
        if each.via == "close" and shared_rows != state.spec.rows:
            # Whoever has some of the labels can score on them, though the holdout stays open.
            each = each.replace(complete=False)
        if shared_rows is not None and each.fraction == 1:
            yield each.replace(fraction=min(1.0, shared_rows / state.spec.rows))
        elif shared_rows == state.spec.rows == other.spec.rows:
            yield each
        elif shared_rows is not None or each.looks or each.via == "close":
            yield each.replace(fraction=None, spends_budget=False)


def _first_asked(kept: Exposure, repeat: Exposure) -> Exposure:
    """Return a look with the earlier of two times, since asking it again showed nothing new."""
    if kept.at and repeat.at and repeat.at < kept.at:
        return kept.replace(at=repeat.at)
    return kept


def _counts_by_query(exposure: Exposure) -> bool:
    """Return whether an equal query makes this look a repeat. On other rows it is a new look."""
    return exposure.seq is None or exposure.fraction == 1


def _precedes_resplit(exposure: Exposure, state: HoldoutState) -> bool:
    """Return whether a re-split with a reason has given `state` a new budget since the exposure."""
    if state.resplit is None or exposure.rows == state.id:
        return False
    seq, at = state.resplit
    return exposure.seq < seq if exposure.seq is not None else (exposure.at or "") <= at


def _may_follow(later: Exposure, earlier: Exposure) -> bool:
    if later.seq is not None and earlier.seq is not None:
        return later.seq > earlier.seq
    return later.at is None or earlier.at is None or later.at > earlier.at


def _mean_for_each_row(counts: Iterable[tuple[Exposure, int]]) -> int:
    """Return the rounded mean count for each row, of the exposures that spend the budget.

    A half is rounded up, and an unknown fraction is taken as all rows.
    """
    total = math.fsum(
        count * (1.0 if each.fraction is None else each.fraction)
        for each, count in counts
        if each.spends_budget
    )
    return math.floor(total + 0.5 + 1e-9)
