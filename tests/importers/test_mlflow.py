"""Against stores that the real MLflow writes, in both of its forms."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import holdout_guard as hg
from tests.cases import findings, seal
from tests.processes import run_python


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    script = Path(__file__).with_name("write_stores.py")
    run_python(script, cwd=folder)
    return folder


@pytest.fixture(params=["mlflow.db", "mlruns"])
def source(request, written):
    return written / "later" / request.param


@pytest.fixture
def imported(guard):
    def run(*arguments):
        result = json.loads(guard("import", *arguments, "--format", "json").stdout)
        return {each["study"]: each for each in result["studies"]}

    return run


def report(name):
    return hg.load(name).report().to_dict()


def test_an_experiment_becomes_a_study_with_its_runs_and_looks(store, source, imported, guard):
    assert imported(source)["churn"]["metrics"] == {
        "cv_accuracy": "cv",
        "eval_accuracy": "ambiguous",
        "test/f1": "test",
        "test_accuracy": "test",
        "test_size": "neither",
        "training_loss": "neither",
        "val_accuracy": "neither",
    }
    churn = report("churn")
    looks = [(e["kind"], e["run"], e["who"], e["metrics"]) for e in churn["looks"]]
    assert looks == [
        ("imported", "tree", "author", {"accuracy": 0.79, "f1": 0.7}),
        ("imported", "deleted", "author", {"accuracy": 0.5}),
        ("imported", "net", "author", {"accuracy": 0.6}),
        ("imported", "net", "author", {"accuracy": None}),
        ("imported", "net", "author", {"accuracy": 0.85, "f1": 0.8}),
    ]
    assert churn["looks"][0]["at"] == "2024-01-01T00:00:01.000000Z"
    (test,) = churn["holdouts"]
    assert (test["rows"], test["looks"], test["best"]["score"]) == (0, 5, 0.85)
    assert "viewed at least 5 times" in churn["estimate"]["stamp"]
    assert (churn["task"], churn["metric"], churn["estimate"]["score"]) == (None, "accuracy", 0.85)
    runs = [(r["name"], r["status"], r["params"], r["cv"].get("accuracy")) for r in churn["runs"]]
    assert runs == [
        (
            "tree",
            "finished",
            {"depth": "3"},
            {"folds": [0.7, 0.9], "mean": 0.8, "std": pytest.approx(0.1)},
        ),
        ("net", "finished", {}, {"folds": [], "mean": 0.75, "std": None}),
        ("deleted", "failed", {}, None),
    ]
    assert "chosen-on-test" not in findings(hg.load("churn"))
    hg.load("churn").choose(churn["estimate"]["run"])
    assert findings(hg.load("churn"))["chosen-on-test"] == "error"
    assert "was viewed at least 5 times" in str(churn["findings"])
    guard("check", "churn", code=1)
    assert "Not counted: eval_accuracy" in guard("report", "churn").stdout
    audit = " ".join(guard("audit", "churn").stdout.split())
    assert "deleted in its tracker" in audit
    assert "[train.py, commit abc123]" in audit
    assert "Verified" in guard("verify").stdout


def test_a_deleted_experiment_counts_too(source, imported):
    assert imported(source)["binned"]["looks"] == 1
    assert report("binned")["estimate"]["metrics"] == {"rmse": 3.5, "mae": None}
    assert hg.load("binned").test.stamp.startswith("Test set viewed at least once")


def test_autolog_gives_one_look_for_one_model_and_a_run_for_each_candidate(source, imported):
    imported(source, "--experiment", "auto")
    auto = report("auto")
    (look,) = auto["looks"]
    assert look["metrics"].keys() == {"accuracy", "f1", "f1_score-2_X_test", "score"}
    assert look["metrics"]["accuracy"] == look["metrics"]["score"]
    scores = [run["cv"]["score"] for run in auto["runs"] if run["cv"]]
    assert [each["std"] is None for each in scores].count(True) == 1
    assert (len(scores), scores[0]["mean"]) == (3, scores[1]["mean"])


def test_a_parent_that_repeats_its_best_childs_score_took_no_look(source, imported):
    assert imported(source, "--experiment", "nested")["nested"]["looks"] == 2


def test_importing_again_adds_only_what_is_new(source, written, imported):
    early = imported(written / "early" / source.name)["churn"]
    assert (early["new_runs"], early["new_looks"]) == (3, 3)
    assert hg.load("churn").runs[-1].status == "running"
    later = imported(source)["churn"]
    assert (later["new_runs"], later["new_looks"], later["looks"]) == (0, 2, 5)
    assert hg.load("churn").runs[-1].status == "finished"
    before = report("churn")
    imported(source)
    assert report("churn") == before


def test_the_user_decides_an_ambiguous_name_once(source, imported):
    imported(source)
    decided = imported(source, "--experiment", "churn", "--test-metric", "eval_*")["churn"]
    # The run "tree" logged another accuracy under that name, so it scored two sets of predictions.
    assert (decided["metrics"]["eval_accuracy"], decided["new_looks"]) == ("test", 1)
    again = imported(source)["churn"]
    assert (again["metrics"]["eval_accuracy"], again["new_looks"]) == ("test", 0)
    assert imported(source, "--ignore-metric", "test*")["churn"]["looks"] == 6


def test_scores_that_were_named_test_can_be_said_to_be_cv(source, imported):
    imported(source, "--experiment", "binned", "--study", "b", "--cv-metric", "*")
    study = report("b")
    assert (study["looks"], study["runs"][0]["cv"]["rmse"]["mean"]) == ([], 3.5)
    assert "never viewed" not in study["holdouts"][0]["stamp"]


def test_a_dry_run_writes_nothing_and_no_import_touches_the_source(source, guard, tmp_path):
    def files(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    own, theirs = files(tmp_path), files(source.parent)
    said = " ".join(guard("import", source, "--dry-run").stdout.split())
    assert "Would add 3 new runs and 5 new looks" in said
    assert "Ambiguous, not counted: eval_accuracy" in said
    assert files(tmp_path) == own
    guard("import", source)
    assert files(source.parent) == theirs


def test_importing_needs_no_mlflow(source):
    program = "import sys; sys.modules['mlflow'] = None; from holdout_guard.cli import main; main()"
    subprocess.run(
        [sys.executable, "-c", program, "import", source], check=True, capture_output=True
    )
    assert hg.load("churn").test.looks == 5


def test_a_name_is_not_shared_with_other_work_unasked(written, guard, imported):
    seal(name="churn")
    assert "--study" in guard("import", written / "later/mlruns", code=2).stderr
    assert hg.load().name == "churn"
    imported(written / "later/mlruns", "--experiment", "binned")
    other = (written / "later/mlflow.db", "--experiment", "binned")
    assert "none of these runs" in guard("import", *other, code=2).stderr
    assert imported(*other, "--study", "binned")["binned"]["looks"] == 2


def test_an_imported_study_has_no_rows_to_give_or_to_match(source, imported):
    imported(source)
    study = hg.load("churn")
    for call in (lambda: study.train, study.test.features, lambda: study.test.open(reason="r")):
        with pytest.raises(hg.BadInput, match="was imported"):
            call()
    with pytest.raises(hg.SealConflict, match="imported"):
        seal(name="churn")
    assert (study.test.looks, seal().test.stamp) == (5, "Test set never viewed.")


def test_a_damaged_folder_gives_what_it_still_has(written, guard):
    shutil.copytree(written / "later/mlruns", "mlruns")
    (run,) = (p.parents[1] for p in Path("mlruns").glob("*/*/params/depth"))
    (run / "meta.yaml").write_text("{")
    with (run / "metrics/test_accuracy").open("a") as file:
        file.write("17")
    result = guard("import", ".")
    assert ("is missing or damaged" in result.stderr, "Line 2" in result.stderr) == (True, True)
    assert hg.load("churn").test.looks == 5


def test_bad_input_is_named_and_makes_no_ledger(written, guard):
    Path("empty").mkdir()
    seal(ledger="ledger.db")
    for arguments, cause in [
        (["nowhere"], "No such file"),
        (["empty"], "no runs"),
        (["ledger.db"], "as MLflow's database"),
        (["https://user:hunter2@example.com"], "export a CSV"),
        (
            [written / "later/mlruns", "--test-metric", "evl_accuracy"],
            "Did you mean 'eval_accuracy'",
        ),
        ([written / "later/mlruns", "--experiment", "chrun"], "Did you mean 'churn'"),
        ([written / "later/mlruns", "--study", "one"], "--experiment too"),
    ]:
        said = guard("import", *arguments, code=2).stderr
        assert (cause in said, "hunter2" in said) == (True, False)
    assert not Path(".guard").exists()


def test_mlflows_own_export_is_the_same_runs(written, imported):
    exported = imported(written / "export.csv", "--study", "churn")["churn"]
    assert (exported["runs"], exported["looks"]) == (2, 2)
    assert [look["run"] for look in report("churn")["looks"]] == ["tree", "net"]
    whole = imported(written / "later/mlflow.db")["churn"]
    assert (whole["new_runs"], whole["looks"]) == (1, 5)


@pytest.mark.parametrize("experiment", ["afterwards", "unlinked", "first", "all", "twice"])
def test_each_logged_model_of_a_run_is_a_look(written, source, imported, experiment):
    for _ in range(2):
        imported(written / "models" / source.name, "--experiment", experiment)
        shown = [look["metrics"] for look in report(experiment)["looks"]]
        assert shown == [{"accuracy": score} for score in (0.9, 0.8, 0.9, 0.8)]


def test_a_value_on_a_data_set_whose_context_is_training_is_no_look(written, source, imported):
    imported(written / "models" / source.name, "--experiment", "contexts")
    assert [look["metrics"] for look in report("contexts")["looks"]] == [{"accuracy": 0.8}]


def test_a_uri_may_have_escapes(written, imported, project):
    folder = shutil.copytree(written / "early", project / "my café 100%")
    escaped = folder.as_uri().removeprefix("file://")
    for uri in (
        f"file://{escaped}/mlruns",
        f"file://localhost{escaped}/mlruns",
        f"file:{folder}/mlruns",
        f"sqlite:///{escaped}/mlflow.db",
    ):
        assert imported(uri, "--dry-run")["churn"]["looks"] == 3
