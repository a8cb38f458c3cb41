import csv
import io
import json
import os
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click
import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import holdout_guard as hg
from tests.cases import fitted, people, quietly, seal, tree


@pytest.fixture
def study():
    study = seal(reserve_size=0.1, costs={"fp": 1, "fn": 4})
    study.run("logistic").cross_validate(LogisticRegression())
    study.run("tree").cross_validate(tree(1))
    study.test.evaluate(LogisticRegression().fit(*study.train), reason="final")
    return study


def test_all_formats_give_the_same_number_stamp_and_receipt(guard, study):
    report = json.loads(guard("report", "--format", "json").stdout)
    assert report.pop("signature")
    assert report == study.report().to_dict()
    text, markdown = guard("report").stdout, guard("report", "s", "--format", "markdown").stdout
    assert (text, markdown) == (study.report().to_text(), study.report().to_markdown())
    assert text.startswith(f"{study.report()}\n")
    for page in (text, markdown):
        for fact in (f"{report['estimate']['score']:.3f}", "viewed once", report["receipt"]):
            assert fact in page


def test_the_json_report_has_its_promised_keys(study):
    report = study.report().to_dict()
    promised = {
        "holdouts": "name role policy rows looks earlier_looks replays refusals stamp best",
        "looks": "holdout number kind run reason who at metrics",
        "runs": "id name status params cv",
        "findings": "code severity message",
    }
    study.test.declare(looks=1, reason="a peek")
    for section, keys in promised.items():
        assert set(keys.split()) <= study.report().to_dict()[section][0].keys()
    assert {"holdout", "run", "score", "interval", "stamp"} <= report["estimate"].keys()
    assert [report[k] for k in ("format", "study", "task", "metric", "positive")] == [
        1,
        "s",
        "binary",
        "mean_cost",
        1,
    ]
    assert datetime.fromisoformat(report["looks"][0]["at"]).tzinfo == UTC


def test_a_report_file_takes_its_format_from_its_name_and_never_replaces_the_ledger(guard, study):
    assert guard("report", "-o", "r.json").stdout == ""
    assert Path("r.json").read_text() == study.report().to_json()
    assert "the ledger itself" in guard("report", "-o", ".guard/ledger.db", code=2).stderr
    assert "its witness" in guard("report", "-o", ".guard/witness.jsonl", code=2).stderr
    assert "No format goes with" in guard("report", "-o", "r.pdf", code=2).stderr
    assert "Cannot write" in guard("report", "-o", "absent/r.md", code=2).stderr


def test_the_html_page_goes_to_a_file_by_its_name_or_to_standard_output(guard, study):
    page = study.report().to_html()
    assert guard("report", "--format", "html").stdout == page
    for name in ("r.html", "r.HTM"):
        guard("report", "-o", name)
        assert Path(name).read_text(encoding="utf-8") == page
    guard("report", "--format", "text", "-o", "r.html")
    assert Path("r.html").read_text(encoding="utf-8") == study.report().to_text()


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_the_report_has_colour_on_a_terminal_alone(study, monkeypatch, no_color, coloured):
    monkeypatch.setenv("NO_COLOR", no_color)
    ours, theirs = os.openpty()
    received = b""
    with subprocess.Popen([sys.executable, "-m", "holdout_guard", "report"], stdout=theirs):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux's end.
            while chunk := terminal.read(4096):
                received += chunk
    text = received.decode()
    assert ("\x1b[1mStamp:" in text) == coloured
    assert click.unstyle(text).splitlines() == str(study.report()).splitlines()


def test_status_gives_the_looks_and_the_next_step(guard, study):
    assert "viewed once" in guard("status").stdout
    (status,) = json.loads(
        guard("--ledger", ".guard/ledger.db", "status", "--format", "json").stdout
    )
    assert [holdout["looks"] for holdout in status["holdouts"]] == [1, 0]
    assert "refit" in status["next_step"]


def test_runs_are_ranked_in_every_format(guard, study):
    rows = list(csv.DictReader(io.StringIO(guard("runs", "--format", "csv").stdout)))
    assert [row["name"] for row in rows] == ["logistic", "tree"]
    assert float(rows[0]["mean_cost_mean"]) == study.best().cv["mean_cost"].mean
    (best,) = json.loads(
        guard("runs", "--metric", "recall", "--limit", 1, "--format", "json").stdout
    )
    assert best["name"] == study.best("recall").name
    assert "ranked by CV mean_cost" in guard("runs").stdout
    assert "Did you mean 'recall'" in guard("runs", "--metric", "recal", code=2).stderr


def test_show_takes_its_thresholds_from_out_of_fold_predictions(guard, study):
    X, y = study.train
    proba = cross_val_predict(LogisticRegression(), X, y, cv=study.cv(), method="predict_proba")[
        :, 1
    ]
    shown = json.loads(guard("show", "logistic", "--format", "json").stdout)
    thresholds = shown["out_of_fold"]["thresholds"]
    for point in thresholds["points"]:
        assert point["recall"] == pytest.approx(
            metrics.recall_score(y, proba >= point["threshold"])
        )
    costs = [np.mean(((proba >= t) & (y == 0)) + 4 * ((proba < t) & (y == 1))) for t in proba]
    assert thresholds["best_score"] == pytest.approx(min(costs))
    text = guard("show", shown["id"]).stdout
    for phrase in (
        "no estimate of anything",
        "best threshold for mean_cost",
        "viewed once",
        "stratified 5-fold",
    ):
        assert phrase in text
    assert "Did you mean 'logistic'" in guard("show", "logistc", code=2).stderr


def test_names_and_reasons_stay_text_and_pages_fit_80_columns(guard):
    name = "=cmd|<b>\x1b[31m*" + "long " * 30
    study = seal(
        people().assign(y=lambda f: f.y.map({0: "no" * 30, 1: "yes"})), name=name, policy="counted"
    )
    study.run(name).cross_validate(tree())
    with quietly():
        for depth in (3, 1):
            study.test.evaluate(fitted(study, depth), reason=name + "\n# heading")
    for command in (["report"], ["status"], ["runs"], ["show", 1]):
        page = guard(*command).stdout
        assert "\x1b" not in page
        assert max(map(len, page.splitlines())) <= 80
    markdown = study.report().to_markdown()
    assert r"=cmd\|\<b\>" in markdown
    assert "\n# heading" not in markdown
    assert ",'=cmd" in guard("runs", "--format", "csv").stdout


def test_reading_needs_none_of_the_heavy_libraries(study):
    script = """if True:
        import sys
        from holdout_guard.cli import main
        for command in (["report"], ["status"], ["runs"], ["show", "1"]):
            main(command, standalone_mode=False)
        heavy = {"numpy", "pandas", "scipy", "sklearn", "alembic", "jinja2"}
        heavy |= {"sqlalchemy", "securesystemslib"}
        sys.exit(", ".join(heavy & set(sys.modules)) or 0)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_module_runs_as_the_command():
    version = subprocess.check_output(
        [sys.executable, "-m", "holdout_guard", "--version"], text=True
    )
    assert version == f"guard {hg.__version__}\n"


def test_the_demo_tells_the_whole_story_and_leaves_nothing(guard, project):
    story = guard("demo").stdout
    for phrase in (
        "viewed once",
        "HoldoutSpent",
        "viewed twice",
        "Reserve viewed once",
        "refitted",
    ):
        assert phrase in story
    assert sorted(path.name for path in project.parent.rglob("*")) == ["project", "pyproject.toml"]


def test_the_demo_keeps_its_ledger_in_a_folder_and_stays_out_of_a_real_one(guard):
    for _ in range(2):
        guard("demo", "kept")
        assert hg.load(ledger="kept").test.looks == 2
    seal()
    assert "real studies" in guard("demo", ".", code=2).stderr


def test_plan_gives_the_rows_for_a_margin_and_a_gain(guard):
    plan = json.loads(guard("plan", "--looks", 5, "--format", "json").stdout)
    assert (plan["margin"]["rows"], plan["gain"]["rows"]) == (2330, 438)
    assert guard("plan", "--gain", 0.05, "--differing", 0.1).stdout.startswith("284 rows")
    assert "margin" in guard("plan", "--margin", 2, code=2).stderr
