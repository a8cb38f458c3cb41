"""Runs the tutorial, the recipes and the notebook as they are printed."""

import doctest
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import holdout_guard as hg
from tests.cases import findings, people, quietly, standing

DOCS = Path(__file__).parent.parent / "docs"
TUTORIAL = (DOCS / "tutorials/table.md").read_text(encoding="utf-8")
_, *SECTIONS = re.split(r"^## ", (DOCS / "how-to/tune.md").read_text(encoding="utf-8"), flags=re.M)
RECIPES = {section.partition("\n")[0]: section for section in SECTIONS}
LIBRARIES = {
    "Optuna": "optuna",
    "Early stopping": "xgboost",
    "PyTorch": "torch",
    "MLflow": "mlflow",
}


@pytest.fixture
def follow(guard, capsys):
    """Runs a page's blocks in order. A text block is what the block before it prints."""

    def run(page, *, compare=True):
        names, printed = {}, ""
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.M):
            if language == "python":
                exec(block, names)
                printed = capsys.readouterr().out
            elif language == "sh":
                program, *arguments = shlex.split(block)
                assert program == "guard"
                printed = guard(*arguments).stdout
            else:
                assert language == "text"
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                same = doctest.OutputChecker().check_output(block, printed, flags)
                assert same or not compare, printed

    return run


def test_the_tutorial_prints_what_it_says_and_a_second_run_changes_nothing(follow):
    with pytest.warns(hg.GuardWarning, match="viewed twice"):
        follow(TUTORIAL)
    assert "Test set viewed once." in Path("report.html").read_text(encoding="utf-8")
    before = standing(hg.load())
    with quietly():
        follow(TUTORIAL, compare=False)
    assert standing(hg.load()) == before


@pytest.mark.filterwarnings("ignore:The ``noload`` loader")  # MLflow's use of SQLAlchemy.
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_takes_one_clean_look_however_often_it_runs(name, follow, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # The recipe sets it, and this takes that back.
    if name in LIBRARIES:
        pytest.importorskip(LIBRARIES[name])
    people().rename(columns={"y": "target"}).to_csv("train.csv", index=False)
    people(50, seed=1, first_id=1000).drop(columns="y").to_csv("test.csv", index=False)
    follow(RECIPES[name])
    study = hg.load()
    before = standing(study)
    follow(RECIPES[name])
    assert (standing(study), study.test.looks) == (before, 1)
    assert set(findings(study).values()) <= {"note"}
    assert "no-cv" not in findings(study)
    if "submission.csv" in RECIPES[name]:
        assert pd.read_csv("submission.csv").id.tolist() == list(range(1000, 1050))


def test_the_notebook_run_twice_in_a_real_kernel_takes_one_look(project, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("IPYTHONDIR", str(project.parent / "ipython"))
    for replay in (False, True):
        notebook = nbformat.read(DOCS / "examples" / "notebook.ipynb", as_version=4)
        nbclient.NotebookClient(notebook, timeout=300).execute()
        shown = {
            cell.id: cell.outputs[-1].data["text/html"]
            for cell in notebook.cells
            if cell.cell_type == "code"
        }
        assert ("viewed once" if replay else "never viewed") in shown["seal"]
        assert "ridge-0.1" in shown["choose"]
        assert ("A replay" in shown["look"]) == replay
        score = hg.load().report().to_dict()["estimate"]["score"]
        for card in (shown["look"], shown["report"]):
            assert f"rmse {score:.3f}" in card
            assert "Test set viewed once." in card
        assert hg.load().test.looks == 1
