"""The same small run, recorded by Holdout Guard, Optuna and MLflow, each on SQLite."""

import os
import sys
from pathlib import Path

import numpy as np

import holdout_guard as hg
from holdout_guard.ledger.events import StepLogged
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.ledger.storage.writer import writing

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_LOGGING_LEVEL"] = "ERROR"
METRICS = ("accuracy", "f1", "precision", "recall")


def a_run(number):
    """10 parameters, and 5 folds of 4 metrics."""
    random = np.random.default_rng(number)
    params = {f"p{i}": value for i, value in enumerate(random.random(10).tolist())}
    return params, {name: random.uniform(0.6, 0.9, 5).tolist() for name in METRICS}


def program(name):
    return str(Path(sys.executable).with_name(name))


class Guard:
    def __init__(self, path):
        self.path = path
        X = np.random.default_rng(list(path.name.encode())).normal(size=(1000, 5))
        self.study = hg.seal("s", X, (X[:, 0] > 0) * 1, policy="counted", ledger=path)
        self.listing = [program("guard"), "report", "--ledger", str(path)]

    def record(self, number):
        params, scores = a_run(number)
        with self.study.run(f"run-{number}", params=params) as run:
            run.log_cv(scores)

    def fill(self, count):
        """Record a run, and then others with the same three events in one transaction."""
        self.record(0)
        with writing(Ledger.open(self.path), "s") as writer:
            started, recorded, ended = (entry.event for entry in writer.all_entries()[-3:])
            for number in range(1, count):
                params, folds = a_run(number)
                scores = {k: s.replace(folds=tuple(folds[k])) for k, s in recorded.scores.items()}
                begun = started.replace(name=f"run-{number}", params=params)
                writer.append_run(begun, recorded.replace(scores=scores), ended)

    def fill_curve(self, count):
        """Record a run with an event for each step, as when steps take over a second."""
        with self.study.run("curve") as run:
            id_ = run.id
        with writing(Ledger.open(self.path), "s") as writer:
            for step in range(count):
                writer.append(StepLogged(step, {"loss": 1 / (1 + step)}), id_)


class Optuna:
    def __init__(self, path):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url = f"sqlite:///{path}"
        self.study = optuna.create_study(storage=url, study_name="s", load_if_exists=True)
        self.listing = [program("optuna"), "trials", "--study-name", "s", "--storage", url]

    def record(self, number):
        import optuna

        params, scores = a_run(number)
        trial = optuna.trial.create_trial(
            params=params,
            distributions=dict.fromkeys(params, optuna.distributions.FloatDistribution(0, 1)),
            user_attrs=scores,
            value=np.mean(scores["accuracy"]),
        )
        self.study.add_trial(trial)


class MLflow:
    def __init__(self, path):
        import mlflow

        url = f"sqlite:///{path}"
        self.client = mlflow.MlflowClient(url)
        listing = (
            f"import mlflow; mlflow.set_tracking_uri({url!r}); print(mlflow.search_runs(['0']))"
        )
        self.listing = [sys.executable, "-c", listing]

    def record(self, number):
        from mlflow.entities import Metric, Param

        params, scores = a_run(number)
        id_ = self.client.create_run("0", run_name=f"run-{number}").info.run_id
        metrics = [Metric(k, v, 0, step) for k, vs in scores.items() for step, v in enumerate(vs)]
        self.client.log_batch(id_, metrics, [Param(k, str(v)) for k, v in params.items()])
        self.client.set_terminated(id_)
