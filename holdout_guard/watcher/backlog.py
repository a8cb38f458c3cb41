"""Holds a script's fits and cross-validations on a table until they can be recorded."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data.lookup import Positions, Sample
from holdout_guard.errors import BadInput, warn
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Model, Use
from holdout_guard.service.watched.observed import HoldoutRows, StudyLink
from holdout_guard.watcher.observations import Predicts, Runs
from holdout_guard.watcher.preprocessing import FirstRows
from holdout_guard.watcher.script_splits import KnownRows, ScriptSplit


@dataclass(frozen=True, eq=False)
class Learning:
    """One use of rows to learn from: a fit, a cross-validation, an `eval_set` or preprocessing."""

    use: Use
    model: Model
    sample: Sample
    time: int
    """The number of the script's call."""
    runs: Runs | None = None
    predicts: Predicts = None
    first_rows: list[FirstRows] = field(default_factory=list)
    """For preprocessing, the first rows of the transformer's input and of its results."""


@dataclass(eq=False)
class LearntRows:
    """The rows of a table that one model has learnt from in one way, over all its fits."""

    use: Use
    model: Model
    rows: NDArray[np.bool_]
    time: int
    """The number of the call in which the model first learnt from held-out rows."""
    from_all_rows: bool = True
    """Whether each fit had the whole table. One that leaves rows out serves to choose a model."""


@dataclass(eq=False)
class Backlog:
    """The fits and runs on one table that are not yet in the ledger."""

    fits: dict[tuple[Use, Model], LearntRows] = field(default_factory=dict)
    runs: list[tuple[Runs, bool]] = field(default_factory=list)
    """Each cross-validation, with whether it was scored on the table's own target."""

    def add(self, table: KnownRows, rows: Positions | None, work: Learning) -> None:
        """Add a fit or a cross-validation. `rows` are its positions in the table, if known."""
        if rows is not None:
            found, key = rows[rows >= 0], (work.use, work.model)
            learnt = self.fits.setdefault(
                key, LearntRows(*key, np.zeros(len(table), bool), work.time)
            )
            if table.held[found].any():
                if not learnt.rows[table.held].any():
                    learnt.time = work.time
                learnt.from_all_rows &= len(found) >= len(table)
            learnt.rows[found] = True
        if work.runs:
            numeric = work.predicts == "numbers"
            same_target = rows is None or table.has_target(work.sample, rows, numeric=numeric)
            two_scales = isinstance(table, ScriptSplit) and table.two_scales
            self.runs.append((work.runs, same_target and not two_scales))

    def record_fits(self, link: StudyLink, is_due: Callable[[LearntRows], bool]) -> None:
        """Record each fit that `is_due` and that included a holdout's rows, then forget it.

        A refit on training and held-out rows together is left out if the model already had its
        look.
        """
        for key, learnt in [each for each in self.fits.items() if is_due(each[1])]:
            rows = np.flatnonzero(learnt.rows)
            for held in link.holdouts:
                count = held.count(rows)
                refit = count and learnt.use == "fit" and count < len(rows)
                if count and not (refit and _was_scored(held, learnt.model)):
                    held.record_fit(learnt.use, learnt.model, count)
            del self.fits[key]

    def record_runs(self, link: StudyLink) -> None:
        """Record the waiting cross-validations as runs. Warn of any whose scores cannot be read."""
        while self.runs:
            from holdout_guard.model_selection.cv_import import CvReader

            runs, same_target = self.runs.pop(0)
            try:
                records = runs(CvReader(*link.training()))
            except BadInput as error:  # It must not cost the look that is about to be recorded.
                warn("One of the script's cross-validations is not recorded. ", *error._message)
                continue
            link.record_runs(records if same_target else list(map(_unranked, records)))


def _was_scored(held: HoldoutRows, model: Model) -> bool:
    """Return whether the model has had a look, after which a refit on all rows is legitimate."""
    looks = held.view().state.looks
    scored = [look.event.model for look in looks]
    scored += [replay.model for look in looks for replay in look.replays]
    return model.digest is not None and model in scored


def _unranked(record: ev.CvRecorded) -> ev.CvRecorded:
    """Mark a record's scores as being of another target, so that they are not ranked."""
    scores = {name: each.replace(basis="other target") for name, each in record.scores.items()}
    return record.replace(scores=scores)
