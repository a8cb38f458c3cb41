"""Reads fold scores and searches that were computed elsewhere, with the right name and sign."""

import math
import re
import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline

from holdout_guard.data.sources import containers
from holdout_guard.errors import Argument, BadInput, Either, warn
from holdout_guard.integrations import models, pipelines
from holdout_guard.ledger import events as ev
from holdout_guard.ledger import parameters
from holdout_guard.ledger.metric_names import (
    greater_is_better_by_name,
    is_negated_loss,
    known_direction,
    recorded_name,
)
from holdout_guard.ledger.records import Folds, FoldScores
from holdout_guard.metrics.builtin import BUILT_IN, check_range
from holdout_guard.metrics.tasks import Task
from holdout_guard.model_selection import folds as cv_folds
from holdout_guard.model_selection import scorers
from holdout_guard.model_selection.scorers import ScorerFacts
from holdout_guard.service.training_set import TrainingSet

_METRIC = Argument("metric", "")
_FAR_BELOW = {"accuracy": 0.3, "r2": 1.0}
"""Scores this far below a constant prediction's are more likely of another metric."""
_ROUND_STATISTIC = re.compile(r"(?:(train|test|valid)[ -])?(.+)-(mean|stdv?)")
"""A column of `lightgbm.cv`, `xgboost.cv` or `catboost.cv`, with a value for each round."""
_BOOSTERS_NAMES = {
    **dict.fromkeys(("logloss", "mlogloss", "binary_logloss", "multi_logloss"), "log_loss"),
    "auc": "roc_auc",
    "l1": "mae",
    "l2": "mse",
}
"""The built-in name of each metric that XGBoost, LightGBM or CatBoost calls otherwise."""
_MOST_LISTED_COLUMNS = 1000
"""Beyond this a run does not list its columns, which would outweigh its scores."""


@dataclass(frozen=True, eq=False)
class CvReader:
    """Turns fold scores into the CV records of one study."""

    training: TrainingSet
    task: Task
    greater_is_better: bool | None = None
    """The direction that the user gave for the scores."""
    _warned_of: set[str] = field(default_factory=set)

    def read(self, given: Any, metric: str | None) -> list[ev.CvRecorded]:
        """Return the record of what `log_cv` was given, or for a search one for each candidate."""
        if is_search(given):
            return self.candidates(given, metric)
        return [ev.CvRecorded(self._by_metric(given, metric))]

    def fold_scores(
        self,
        name: str,
        folds: Sequence[float],
        greater: bool | None,
        training: Sequence[float] = (),
    ) -> FoldScores:
        """Return one metric's scores as a record, with a constant's score if that compares.

        `greater` is None where neither a scorer nor the user gave the direction. The record also
        names the rule that the scores depend on, so that they stop ranking if it changes.
        """
        rules, constant = self.task.rules, None
        metric = (
            self.task.metric(name) if name in BUILT_IN or name in self.task.known_metrics else None
        )
        # A total over all training rows does not compare with a fold's.
        comparable = metric and name in self.task.known_metrics and metric.per_row == metric
        if metric and rules.custom and name == rules.metric:
            # The diagnosis of a run measures the way from the constant to 1, or to a loss of 0.
            best = metric.bounds[1] - 1 if metric.greater_is_better else metric.bounds[0]
            comparable = comparable and best == 0
        if metric and comparable and name in (rules.metric, "accuracy", "mean_cost"):
            constant = self.training.constant_score(metric)
        direction = greater_is_better_by_name(name) if greater is None else greater
        own = rules.custom and name == rules.metric
        basis = metric.basis if metric and (rules.classes or own) else rules.bases["labels"]
        return FoldScores(
            tuple(folds), direction, basis, tuple(training), constant, None, greater is not None
        )

    def _by_metric(self, given: Any, metric: str | None) -> dict[str, FoldScores]:
        """Return the scores by metric of a list of fold scores, a dict or a frame.

        A dict may be {metric: folds}, or the result of `cross_validate` or of a booster's `cv`.
        """
        if containers.is_frame(given):
            given = {name: given[name] for name in given.columns}
        elif _ROUND_STATISTIC.fullmatch(str(getattr(given, "name", ""))):
            given = {given.name: given}
        if isinstance(given, Mapping) and (last_round := self._last_round(given, metric)):
            return last_round
        if not isinstance(given, Mapping):
            named = {
                metric or self._name_for_bare_scores(_numbers("The scores", given)): (given, ())
            }
        elif "params" in given and any(str(name).startswith("split0_") for name in given):
            raise BadInput("These are a search's cv_results_. Pass the fitted search itself.")
        elif "fit_time" in given or "test_score" in given:
            names = [name.removeprefix("test_") for name in given if name.startswith("test_")]
            named = {
                name: (given[f"test_{name}"], given.get(f"train_{name}", ())) for name in names
            }
            if "score" in named:
                name = metric or self._default_scoring(_numbers("test_score", given["test_score"]))
                named[name] = named.pop("score")
        else:
            named = {str(name): (folds, ()) for name, folds in given.items()}
        if not named:
            raise BadInput("log_cv() was given no scores. Pass one score for each fold.")
        scores = dict(self.named_scores(name, *values) for name, values in named.items())
        if isinstance(given, Mapping) and "fit_time" in given:
            self._warn_of_class_one(scores)
        return scores

    def _last_round(self, given: Mapping[Any, Any], metric: str | None) -> dict[str, FoldScores]:
        """Return the last round's mean and spread if this is a booster's CV, which has no folds.

        After early stopping, LightGBM and XGBoost end their results at the best round.
        """
        means, spreads = {}, {}
        for key, rounds in given.items():
            column = _ROUND_STATISTIC.fullmatch(str(key))
            if column and column[1] != "train":
                last = float(_numbers(f"The scores for {key!r}", rounds)[-1])
                if column[3] == "mean":
                    means[column[2]] = last
                else:
                    spreads[column[2]] = last
        scores = {}
        for own, mean in means.items():
            usual = _BOOSTERS_NAMES.get(own.lower(), own.lower())
            name = usual if usual in self.task.known_metrics else own
            name, last_scores = self.named_scores(
                metric if metric and len(means) == 1 else name, [mean], ()
            )
            summary = last_scores.mean, spreads.get(own, math.nan)
            scores[name] = last_scores.replace(folds=(), summary=summary)
        return scores

    def _warn_of_class_one(self, names: Iterable[str]) -> None:
        """Warn if a scorer may have taken 1 for the positive class, and the study does not."""
        rules = self.task.rules
        doubtful = [n for n in names if n in BUILT_IN and BUILT_IN[n].depends_on == "positive"]
        if doubtful and 1 in rules.classes and rules.positive_label not in (None, 1):
            warn(
                f"scikit-learn's {doubtful[0]} is that of the class 1, unless its scorer has a "
                f"pos_label, and the study's positive class is {rules.positive_label!r}. Check "
                "these scores, or let run.cross_validate() work them out."
            )

    def named_scores(
        self,
        given_name: str,
        folds: Any,
        training: Any,
        *,
        scorer: ScorerFacts | None = None,
    ) -> tuple[str, FoldScores]:
        """Return the name to record scores under, and the scores without a `neg_` scorer's sign.

        Raise `BadInput` if they are no list of numbers, or lie outside a built-in metric's range.
        """
        name, values = recorded_name(given_name), _numbers(f"The scores for {given_name!r}", folds)
        trained = _numbers("The training scores", training) if len(training) else np.zeros(0)
        negated = is_negated_loss(given_name) or bool(scorer and scorer.negated)
        greater = self._direction(name, negated, scorer)
        lower = not greater_is_better_by_name(name) if greater is None else not greater
        finite = values[np.isfinite(values)]
        # A loss that is nowhere positive has scikit-learn's sign, whatever it is called.
        by_name = known_direction(name) is False and "cost" not in name
        signed = negated or (lower and by_name and (finite <= 0).all())
        never_negative = _is_loss(name) or (by_name and scorer is None)
        if signed and not (never_negative and (finite > 0).any()):
            values, trained = 0 - values, 0 - trained
        elif scorer and lower and not negated:
            warn(
                f"A lower {name} is better, but its scorer says greater, so scikit-learn prefers "
                "the worst model. Give make_scorer greater_is_better=False."
            )
        renamed = scorer is not None and name == f"{self.task.rules.metric}_scorer"
        check_range(self.task.rules.metric if renamed else name, values.tolist())
        if renamed and name not in self._warned_of:
            self._warned_of.add(name)
            scorers.warn_of_renaming(name, self.task)
        return name, self.fold_scores(name, values.tolist(), greater, trained.tolist())

    def _direction(self, name: str, negated: bool, scorer: ScorerFacts | None) -> bool | None:
        """Return whether greater is better, or None if unknown.

        The study's own metrics have a fixed direction. For others, a negated score is a loss, then
        the user's word counts, and then the scorer's.
        """
        given, rules = self.greater_is_better, self.task.rules
        if name == rules.metric or name in self.task.known_metrics:
            own = self.task.metric(name).greater_is_better
            if given not in (None, own) and name == rules.metric:
                better = "greater" if own else "lower"
                raise BadInput(
                    f"A {better} {name} is better, and that cannot be changed. Leave out ",
                    Either("greater_is_better=", "--greater-is-better and --lower-is-better"),
                    ".",
                )
            return own
        if given is not None or negated:
            return False if negated else given
        return scorer.direction(name) if scorer else None

    def scorer_columns(
        self, scoring: Any, estimator: Any, keys: Iterable[str], metric: str | None
    ) -> dict[str, tuple[str, ScorerFacts]]:
        """Return for each key of scikit-learn's results the name to record, and its scorer's facts.

        `metric` names the scores of a single scorer that has no name of its own.
        """
        columns = {}
        for key in keys:
            scorer = scoring.get(key) if isinstance(scoring, Mapping) else key
            if key == "score" and not isinstance(scoring, Mapping):
                usual = "accuracy" if is_classifier(estimator) else "r2"
                own = usual if _scores_as_usual(estimator) else metric or usual
                scorer = own if scoring is None else scoring
            facts = scorers.facts_of(scorer, self.task)
            stated_name = recorded_name(metric or "")
            if (
                key == "score"
                and stated_name in BUILT_IN
                and facts.built_in not in (None, stated_name)
            ):
                warn(
                    f"The search was scored by {facts.built_in}, not {stated_name}, and is "
                    "recorded so."
                )
                columns[key] = str(facts.built_in), facts
                continue
            if key == "score" and metric and not isinstance(scoring, str | Mapping):
                columns[key] = recorded_name(metric), facts  # The user has said what it is.
                continue
            named = key != "score" or isinstance(scoring, Mapping)
            wanted = recorded_name(key) if named else facts.name
            columns[key] = scorers.name_for(wanted, facts, self.task), facts
        return columns

    def candidates(
        self, search: Any, metric: str | None, folds: Folds | None = None
    ) -> list[ev.CvRecorded]:
        """Return a record for each candidate of a fitted search, the chosen one first.

        If `folds` is None, the search is taken to have been fitted on the training rows.
        """
        if not hasattr(search, "cv_results_"):
            raise BadInput("The search has no results yet. Fit it, then pass it to log_cv().")
        results = search.cv_results_
        keys = [
            key.removeprefix("split0_test_") for key in results if key.startswith("split0_test_")
        ]
        if not keys or "params" not in results:
            raise BadInput(
                "The search keeps no fold scores. Pass {metric: folds} for each candidate."
            )
        splits = range(
            sum(key.startswith("split") and key.endswith(f"_test_{keys[0]}") for key in results)
        )
        scoring = getattr(search, "scoring", None)
        columns = self.scorer_columns(scoring, search.estimator, keys, metric)
        self._warn_of_class_one(name for name, facts in columns.values() if not facts.built_in)
        folds, flaw = (folds, None) if folds else self._folds(search)
        resources = results.get("n_resources", np.zeros(len(results["params"])))
        records = []
        for row, params in enumerate(results["params"]):
            scores = {}
            for key, (name, facts) in columns.items():
                test, train = (
                    [results[k][row] for s in splits if (k := f"split{s}_{side}_{key}") in results]
                    for side in ("test", "train")
                )
                name, each = self.named_scores(name, test, train, scorer=facts)
                # Halving scores most candidates on fewer resources, which does not compare.
                short = resources[row] != max(resources)
                scores[f"{name}@{resources[row]}" if short else name] = each
            candidate = clone(search.estimator).set_params(**clone(params, safe=False))
            model, settings = models.identify(candidate), models.params_of(candidate)
            used = self.columns_of(candidate, getattr(search, "feature_names_in_", None))
            records.append(
                ev.CvRecorded(scores, model, settings, folds=folds, columns=used, flaw=flaw)
            )
        best = self._choice_of(search, records)
        if hasattr(search, "best_estimator_") and models.identify(search) != records[best].model:
            records[best] = records[best].replace(fitted_as=models.identify(search))
        return [records[best], *records[:best], *records[best + 1 :]]

    def columns_of(self, estimator: Any, names: Any) -> tuple[str, ...] | None:
        """Return which of the named columns are the study's and reach the estimator's model.

        Return None if the names are unknown, or the study has too many columns to list.
        """
        own = set(containers.column_names(self.training.rows.X))
        if names is None or not 0 < len(own) <= _MOST_LISTED_COLUMNS:
            return None
        return pipelines.columns_used(estimator, [name for name in names if name in own])

    def _choice_of(self, search: Any, records: list[ev.CvRecorded]) -> int:
        """Return the position of the search's choice, or of the best candidate if it chose none."""
        if hasattr(search, "best_index_"):
            return int(search.best_index_)
        names = records[0].scores
        name = self.task.rules.metric if self.task.rules.metric in names else next(iter(names))
        sign = 1 if names[name].greater_is_better else -1
        oriented_means = np.array([sign * record.scores[name].mean for record in records])
        return int(np.argmax(np.nan_to_num(oriented_means, nan=-np.inf)))

    def _name_for_bare_scores(self, values: Any) -> str:
        """Return the study's metric as the name of a bare list of scores.

        Raise `BadInput` if they are negative and the metric cannot be, or if they look like r2: at
        most 1, and over ten times smaller than a constant prediction's error.
        """
        metric = self.task.metric()
        if _is_loss(metric.name) and (values < 0).any():
            raise BadInput(
                f"These scores are negative, and {metric.name}, the study's metric, never is. Say "
                "what they are, as in ",
                *(Argument("metric", "neg_root_mean_squared_error"), " or "),
                *(Argument("metric", "r2"), "."),
            )
        maybe_r2 = self.task.estimator_score == "r2" != metric.name and values.max() <= 1
        if maybe_r2 and (self.training.constant_score(metric) or 0) > 10 * values.max():
            raise BadInput(
                f"These scores look like r2, which is scikit-learn's default, and the study's "
                f"metric is {metric.name}. Say what they are, with ",
                *(Argument("metric", "r2"), " or ", Argument("metric", metric.name), "."),
            )
        return metric.name

    def _default_scoring(self, values: Any) -> str:
        """Return the metric of `cross_validate`'s `test_score`, whose dict does not name it.

        It is scikit-learn's default if that is the study's metric and the values are plausible, or,
        with a warning, if the study's metric is a loss and a value is positive. Otherwise raise
        `BadInput`.
        """
        default, metric = self.task.estimator_score, self.task.metric()
        if metric.name == default:
            floor = (self.training.constant_score(metric) or 0) - _FAR_BELOW[default]
            if not values.max() < floor:
                return default
        # scikit-learn negates losses, so a positive score is none.
        positive = not metric.greater_is_better and (values > 0).any()
        if not positive:
            raise BadInput(
                "The dict does not say what test_score is. Name the metric, as in ",
                *(Argument("metric", default), " for scikit-learn's default scoring."),
            )
        warn(
            f"The dict does not say what test_score is, so it is recorded as {default}. Pass ",
            *(_METRIC, " to name the metric."),
        )
        return default

    def _folds(self, search: Any) -> tuple[Folds, str | None]:
        """Return the search's folds of the training rows, and any reason not to rank by them."""
        train = self.training.rows
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                cv = check_cv(search.cv, train.y, classifier=is_classifier(search.estimator))
                twice = [cv_folds.folds_from(cv, train.X, train.y, train.groups) for _ in range(2)]
        except ValueError:
            digest = parameters.digest(parameters.store(search.cv))[:16]
            return Folds(digest, "the search's folds"), None
        fault = cv_folds.warn_if_leaky(twice[0], self.training.structure)
        # A splitter is the user's own choice. The default folds know nothing of groups or times.
        flaw = fault if isinstance(search.cv, int | None) else None
        once, again = (cv_folds.identity(cv, folds, np.arange(len(train))) for folds in twice)
        if once == again and "n_resources" not in search.cv_results_:
            return once, flaw
        digest = secrets.token_hex(8) if once != again else f"halved-{once.digest}"
        return Folds(digest, once.splitter), flaw


def is_search(given: Any) -> bool:
    """Return whether an object is a hyperparameter search, such as `GridSearchCV`."""
    return hasattr(given, "estimator") and hasattr(given, "cv") and hasattr(given, "fit")


def _scores_as_usual(estimator: Any) -> bool:
    """Return whether an estimator's `score` method is scikit-learn's own: accuracy or r2."""
    last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    return getattr(type(last), "score", None) in (ClassifierMixin.score, RegressorMixin.score)


def _is_loss(name: str) -> bool:
    """Return whether a name is a built-in metric that is never negative, and better when lower."""
    metric = BUILT_IN.get(name)
    return metric is not None and not metric.greater_is_better and metric.bounds[0] == 0


def _numbers(what: str, given: Any) -> Any:
    """Return fold scores as a float vector. Raise `BadInput` about `what` if they are not one."""
    try:
        listed = given if hasattr(given, "__len__") else list(given)
        values = np.asarray(containers.untensored(listed), dtype=np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or not len(values):
        raise BadInput(f"{what} must be a list with one number for each fold.")
    return values
