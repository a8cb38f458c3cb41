"""What other trackers really write gives the right count, the right scores and the right winner."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import holdout_guard as hg

START = 1_700_000_000_000


def write(path, *lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(map(str, lines)), encoding="utf-8")


def log_run(number, metrics, name="run", **files):
    """Write a run to MLflow's file store. Each metric has its lines, without their times."""
    folder = f"mlruns/1/{number:032x}"
    write("mlruns/1/meta.yaml", "name: churn")
    write(f"{folder}/meta.yaml", f"run_name: {name}", "status: 3", f"start_time: {START + number}")
    for place, (key, lines) in enumerate(metrics.items(), start=1):
        write(f"{folder}/metrics/{key}", *(f"{START + 1000 * place} {line}" for line in lines))
    for file, text in files.items():
        write(f"{folder}/{file}", text)


def report(name=None):
    return hg.load(name).report().to_dict()


def scores():
    return [look["metrics"] for look in report()["looks"]]


def ranks():
    return {run["name"]: run["rank"] for run in report()["runs"] if run["rank"]}


@pytest.mark.parametrize("name", [[], ["hausdorff"], ["test_hausdorff"]])
def test_an_unknown_direction_names_no_best_until_a_flag_gives_it(guard, name):
    rows = ["good,1.5,1.4", "bad,9.5,9.1", "middling,5.5,5.2"]
    write("runs.csv", "name,test_hausdorff,cv_hausdorff", *rows)
    assert "--lower-is-better hausdorff" in guard("import", "runs.csv").stderr
    assert (ranks(), report()["holdouts"][0]["best"]) == ({}, None)
    assert (report()["estimate"]["run"], report()["estimate"]["best_of"]) == ("middling", None)
    assert "higher is better" not in hg.load().report().to_html()

    for flag, best in (("--greater-is-better", "bad"), ("--lower-is-better", "good")):
        guard("import", "runs.csv", flag, *name)
        assert not guard("import", "runs.csv").stderr
        assert (ranks()[best], report()["estimate"]["run"], len(scores())) == (1, best, 3)


def test_a_direction_that_fits_no_metric_is_refused(guard):
    write("runs.csv", "name,test_rmse", "a,1.5")
    assert "be changed" in guard("import", "runs.csv", "--greater-is-better", code=2).stderr
    assert "'zork'" in guard("import", "runs.csv", "--lower-is-better", "zork", code=2).stderr


def test_a_leaderboard_of_losses_is_not_ranked_by_the_highest(guard):
    write("board.csv", "name,metric_type,metric_value", "tree,logloss,0.61", "boost,logloss,0.32")
    guard("import", "board.csv", "--cv-metric", "*value")
    assert ranks() == {}
    guard("import", "board.csv", "--lower-is-better")
    assert ranks() == {"boost": 1, "tree": 2}


FOLDS = {"steady": [0.80, 0.81, 0.82], "erratic": [0.70, 0.70, 0.85]}


@pytest.mark.parametrize("parent_has_mean", [True, False])
def test_child_runs_that_are_folds_are_no_models(guard, parent_has_mean):
    for number, (name, folds) in zip((10, 20), FOLDS.items(), strict=True):
        log_run(number, {"cv_accuracy": [f"{sum(folds) / 3} 0"]} if parent_has_mean else {}, name)
        for fold, score in enumerate(folds):
            files = {"tags/mlflow.parentRunId": f"{number:032x}", "params/fold": fold}
            log_run(number + 1 + fold, {"cv_accuracy": [f"{score} 0"]}, "child", **files)
    guard("import", "mlruns")
    assert ranks() == {"steady": 1, "erratic": 2}


def test_rows_that_are_folds_are_no_models(guard):
    rows = [f"{name},{n},{score}" for name, folds in FOLDS.items() for n, score in enumerate(folds)]
    write("runs.csv", "model,fold,cv_accuracy", *rows)
    guard("import", "runs.csv")
    assert "Added 0 new runs" in guard("import", "runs.csv").stdout
    assert ranks() == {"steady": 1, "erratic": 2}
    assert report()["runs"][0]["cv"]["accuracy"]["folds"] == FOLDS["steady"]


@pytest.mark.parametrize(
    "names",
    [
        [f"{model}_score_X_test" for model in ("LogisticRegression", "SVC", "GaussianNB")],
        [f"accuracy_score{n}_X_test_scaled{n}" for n in ("", "-2", "-3")],
    ],
)
def test_each_of_autologs_calls_is_a_look(guard, names):
    log_run(1, {name: [f"{v} 0"] for name, v in zip(names, (0.6, 0.9, 0.8), strict=True)})
    guard("import", "mlruns")
    assert (len(scores()), report()["estimate"]["score"]) == (3, 0.9)


def test_numbered_variants_of_a_metric_are_one_look(guard):
    log_run(1, {"rouge-1_test": ["0.4 0"], "rouge-2_test": ["0.2 0"]})
    guard("import", "mlruns")
    assert scores() == [{"rouge_1": 0.4, "rouge_2": 0.2}]


def test_two_logged_models_are_two_looks_under_two_metric_names(guard):
    logged = {"rf_test_accuracy": ["0.8 0"], "lr_test_accuracy": ["0.7 0"]}
    log_run(1, logged)
    for place, (key, (line,)) in enumerate(logged.items(), start=1):
        model, at = f"mlruns/1/models/m-{place}", START + 1000 * place
        write(f"{model}/meta.yaml", f"source_run_id: {1:032x}", f"creation_timestamp: {at - 500}")
        write(f"{model}/metrics/{key}", f"{at} {line} {1:032x}")
    guard("import", "mlruns")
    assert scores() == [{"rf_accuracy": 0.8}, {"lr_accuracy": 0.7}]


def test_a_value_of_the_training_set_is_no_test_score(guard):
    log_run(1, {"accuracy": ["0.99 0 train 1a2b", "0.9 0 val set 5e6f", "0.8 0 test 3c4d"]})
    guard("import", "mlruns", "--test-metric", "accuracy")
    assert scores() == [{"accuracy": 0.8}]


def test_experiments_of_one_name_in_two_workspaces_are_two_studies(guard):
    with closing(sqlite3.connect("mlflow.db")) as store:
        store.executescript(
            """
            CREATE TABLE experiments (experiment_id, name, workspace);
            CREATE TABLE runs (run_uuid, experiment_id);
            CREATE TABLE params (run_uuid, key, value);
            CREATE TABLE tags (run_uuid, key, value);
            CREATE TABLE metrics (run_uuid, key, value, timestamp, step, is_nan);
            INSERT INTO experiments VALUES (1, 'first', 'fraud'), (2, 'first', 'default');
            INSERT INTO runs VALUES ('a', 1), ('b', 2);
            INSERT INTO metrics VALUES ('a', 'test_f1', 0.9, 1, 0, 0);
            INSERT INTO metrics VALUES ('b', 'test_f1', 0.7, 2, 0, 0);
            """
        )
    guard("import", "mlflow.db")
    assert [report(name)["estimate"]["score"] for name in ("fraud-first", "first")] == [0.9, 0.7]


def test_in_an_export_a_parent_that_repeats_its_child_took_no_look(guard):
    header = "run_id,metrics.test_accuracy,tags.mlflow.parentRunId"
    write("runs.csv", header, "c1,0.8,p", "c2,0.82,p", "p,0.82,")
    guard("import", "runs.csv")
    assert scores() == [{"accuracy": 0.8}, {"accuracy": 0.82}]


def test_the_quote_before_a_minus_in_mlflows_download_is_read(guard):
    write("runs.csv", '"Name","test_r2"', '"one","0.5"', '"two","\'-0.25"', '"three","\'-"')
    guard("import", "runs.csv")
    assert scores() == [{"r2": 0.5}, {"r2": -0.25}]


def test_wandbs_summary_and_config_dicts_are_unpacked(guard):
    media = {"_type": "table-file", "size": 3}
    summaries = [{"test": {"acc": v}, "_step": 3, "test_table": media} for v in (0.8, 0.9)]
    summaries.append({"test": {"acc": float("nan")}})
    frame = pd.DataFrame({"summary": summaries, "config": [{"lr": -1}] * 3, "name": list("abc")})
    frame.to_csv("project.csv")
    guard("import", "project.csv")
    assert scores() == [{"accuracy": 0.8}, {"accuracy": 0.9}]
    assert [(run.name, run.params) for run in hg.load().runs] == [(n, {"lr": -1}) for n in "abc"]


@pytest.mark.parametrize(("workspace", "looks"), [(0.84, 2), (0.85, 3)])
def test_dvcs_workspace_is_a_look_only_if_it_repeats_no_experiment(guard, workspace, looks):
    write(
        "exp.csv",
        "Experiment,rev,typ,Created,parent,test.acc,train.lr",
        f",workspace,baseline,,,{workspace},0.1",
        "main,1a2b3c4,baseline,2024-03-01T10:00:00,,0.81,0.01",
        "tuned,9f8e7d6,branch_commit,2024-03-02T11:00:00,,0.84,0.1",
    )
    guard("import", "exp.csv")
    assert len(scores()) == looks


def test_marks_beside_a_spread_are_read_as_in_any_column(guard):
    write("runs.csv", "model,test_rmse", 'wide,"31,250 ± 900"', "tuned,987 ± 20")
    assert "--decimal" in guard("import", "runs.csv", code=2).stderr
    guard("import", "runs.csv", "--decimal", "point")
    assert scores() == [{"rmse": 31250}, {"rmse": 987}]
    write("runs.csv", "model;test_rmse", "wide;31.250 ± 900,5", "tuned;987 ± 20")
    assert "Added 0 new runs" in guard("import", "runs.csv").stdout


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_frames_index_names_its_runs(guard, form):
    frame = pd.DataFrame({"test_accuracy": [0.81, 0.84]}, index=["forest", "tree"])
    getattr(frame, f"to_{form}")(f"results.{form}")
    guard("import", f"results.{form}")
    assert [run.name for run in hg.load().runs] == ["forest", "tree"]
