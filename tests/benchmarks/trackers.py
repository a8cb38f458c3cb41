"""The same small run, recorded by Holdout Guard, Optuna and MLflow, each on SQLite."""

import os
import sys
from pathlib import Path

import numpy as np

import holdout_guard as hg

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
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
        X = np.random.default_rng(0).normal(size=(1000, 5))
        self.study = hg.seal("s", X, (X[:, 0] > 0) * 1, policy="counted", ledger=path)
        self.listing = [program("guard"), "report", "--ledger", str(path)]

    def record(self, number):
        params, scores = a_run(number)
        with self.study.run(f"run-{number}", params=params) as run:
            run.log_cv(scores)


class Optuna:
    def __init__(self, path):
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        url, sampler = f"sqlite:///{path}", optuna.samplers.RandomSampler()
        self.study = optuna.create_study(
            storage=url, study_name="s", sampler=sampler, load_if_exists=True
        )
        self.listing = [program("optuna"), "trials", "--study-name", "s", "--storage", url]

    def record(self, number):
        (params, scores), trial = a_run(number), self.study.ask()
        for name in params:
            trial.suggest_float(name, 0, 1)
        for name, folds in scores.items():
            trial.set_user_attr(name, folds)
        self.study.tell(trial, np.mean(scores["accuracy"]))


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
