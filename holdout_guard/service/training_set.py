"""A study's training rows, and what follows from them alone."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holdout_guard.data import splits
from holdout_guard.data.dataset import RowSet
from holdout_guard.data.splitter import Splitter, Structure
from holdout_guard.errors import Argument, BadInput
from holdout_guard.ledger import events as ev
from holdout_guard.ledger.records import Plan, ScoringRules
from holdout_guard.metrics.metric import BaseMetric, EncodedLabels
from holdout_guard.metrics.tasks import Task, task_of


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The training rows, under the rules and the plan that they were sealed with."""

    rows: RowSet
    task: Task
    plan: Plan
    validation: RowSet | None = None
    """The validation set, if the study has one. Its rows are not among `rows`."""
    _with_validation: RowSet | None = None
    _constant_scores: dict[tuple[str, ScoringRules], float | None] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: RowSet, task: Task, sealed: ev.Sealed) -> "TrainingSet":
        """Return the rows of a seal's training partition, with any validation set taken out."""
        plan, version = sealed.split.plan, sealed.version
        if version.validation is None:
            return cls(rows, task, plan)
        marked = rows.in_validation
        if marked is None:
            # Like the holdouts' sizes, a fraction refers to all of the data.
            count = splits.row_count(version.validation.size, sum(p.rows for p in version.parts))
            if count >= len(rows):
                raise BadInput(
                    Argument("validation_size", version.validation.size),
                    f" leaves none of the {len(rows)} unsealed rows to train on. Choose a smaller "
                    "size.",
                )
            # Drawn by name, so that an edit to the data moves few rows in or out.
            names = np.asarray(rows.ids if rows.key is None else rows.key)
            marked = cls(rows, task, plan)._draw(count, names) == splits.TEST
        plain = replace(rows, in_validation=None)
        train, validation = (plain.take(np.flatnonzero(side)) for side in (~marked, marked))
        return cls(train, task, plan, validation or None, replace(rows, in_validation=marked))

    @property
    def with_validation(self) -> RowSet:
        """The training and the validation rows in their stored order, with `in_validation` set."""
        return self._with_validation or self.rows

    def required_validation(self) -> RowSet:
        """Return the validation set, or raise `BadInput` if the study has none."""
        if self.validation is None:
            raise BadInput(
                *(
                    "The study has no validation set. Seal it again with ",
                    Argument("validation_size", 0.1),
                ),
                *(" or ", Argument("validation_data", ""), ". The holdouts stay as they are."),
            )
        return self.validation

    @property
    def seed(self) -> int:
        return self.plan.seed

    @cached_property
    def y_true(self) -> EncodedLabels:
        """The training labels, as the task encodes them."""
        return self.task.encode(self.rows.targets)

    @cached_property
    def structure(self) -> Structure:
        """The classes, groups and times that folds must respect."""
        rows, strata = self.rows, self.task.strata(self.y_true)
        if self.task.rules.task_origin == "model":
            strata = None  # A script that runs again gets the folds that it had before the model.
        only_duplicates = rows.groups is None and not self.plan.group_duplicates
        return Structure(
            len(rows),
            rows.X,
            rows.labels,
            strata,
            rows.clusters,
            rows.time,
            only_duplicates=only_duplicates,
        )

    @cached_property
    def prediction_scale(self) -> float:
        """The typical size of a prediction. The tolerance for equal predictions scales with it."""
        return self.task.prediction_scale(self.y_true)

    def splitter(self, folds: int) -> Splitter:
        """Return the study's cross-validation splitter with this many folds."""
        return Splitter(self.structure, folds, self.seed)

    def validation_split(self, size: Any) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the positions of the rows to fit on, and of the rows to validate on.

        `size` is a fraction or a number of rows. The draw respects classes, groups and time, and is
        the same at every call.
        """
        structure = self.structure
        count = splits.row_count(splits.checked_size("size", size), structure.rows)
        if not 0 < count < structure.rows:
            raise BadInput(
                f"size={size!r} leaves one side of the {structure.rows} training rows empty. Give "
                f"a share such as 0.2, or a number of rows below {structure.rows}."
            )
        partitions = self._draw(count, np.arange(structure.rows))
        return np.flatnonzero(partitions == splits.TRAIN), np.flatnonzero(partitions == splits.TEST)

    def _draw(self, count: int, names: NDArray[Any]) -> splits.Partitions:
        """Mark about `count` rows as TEST. Each row's chance follows from its name and the seed."""
        structure, keys = self.structure, splits.sort_keys(names, self.seed)
        if structure.clusters is not None and structure.only_duplicates:
            return splits.draw_with_duplicates(
                [count], keys, self.seed, structure.strata, structure.clusters
            )
        order = np.argsort(keys)
        drawn = [
            None if v is None else v[order]
            for v in (structure.strata, structure.clusters, structure.time)
        ]
        return splits.draw([count], structure.rows, self.seed, *drawn)[np.argsort(order)]

    def stand_in_labels(self, rows: int) -> EncodedLabels:
        """Return `rows` labels drawn from the training labels, with every class among them.

        A metric can be tried on these in place of a holdout's labels, which costs no look.
        """
        classes = self.y_true[:0] if not self.task.has_classes else np.unique(self.y_true)
        others = np.random.default_rng(0).choice(self.y_true, size=rows)
        return np.concatenate([classes, others])[:rows]

    def constant_score(self, metric: BaseMetric) -> float | None:
        """Return the best constant prediction's score on these rows, or None if there is none."""
        key = (metric.name, metric.rules)
        if key not in self._constant_scores:
            weights = self.rows.weights
            constant = task_of(metric.rules).baseline_for(
                self.y_true, len(self.rows), metric, weights
            )
            self._constant_scores[key] = (
                metric.score(self.y_true, constant.weighted_by(weights)) if constant else None
            )
        return self._constant_scores[key]
