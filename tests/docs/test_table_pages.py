"""The pages about tables print what they say, and following one again takes no further look."""

from pathlib import Path

import pandas as pd
import pytest

import holdout_guard as hg
from tests.cases import findings, standing
from tests.docs.pages import read

STUDIES = {
    "how-to/seal-your-data.md": ["churn"],
    "how-to/groups.md": ["relapse"],
    "how-to/early-stopping.md": ["boosted"],
    "how-to/time-series.md": ["rentals"],
    "how-to/tune.md": ["wine", "diabetes"],
    "how-to/mlflow.md": ["diabetes"],
    "how-to/kaggle-files.md": ["competition"],
    "how-to/deploy.md": ["diabetes"],
}


def test_the_tutorial_prints_what_it_says_and_a_second_run_changes_nothing(reader):
    page = read("tutorials/table.md")
    reader.follow(page)
    assert "Test set viewed once." in Path("report.html").read_text(encoding="utf-8")
    before = standing(hg.load())
    reader.follow(page, compare=False)
    assert standing(hg.load()) == before


@pytest.mark.filterwarnings("ignore:The ``noload`` loader")  # MLflow's use of SQLAlchemy.
@pytest.mark.parametrize("name", STUDIES)
def test_a_page_takes_one_clean_look_however_often_it_is_followed(name, reader, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # The page sets it, and this takes that back.
    reader.follow(read(name))
    studies = [hg.load(study) for study in STUDIES[name]]
    before = [standing(study) for study in studies]
    reader.follow(read(name))
    assert [standing(study) for study in studies] == before
    for study in studies:
        assert study.test.looks == 1
        assert set(findings(study).values()) <= {"note"}
        assert "no-cv" not in findings(study)
    if name == "how-to/kaggle-files.md":
        assert pd.read_csv("submission.csv").id.tolist() == list(range(500, 569))


def test_an_earlier_month_of_the_retraining_runs_again_for_free(reader):
    reader.follow(read("how-to/retrain.md"))
    before = standing(hg.load())
    printed = reader.run_command("python retrain.py 2026-05")
    assert "600 training rows, 155 test rows" in printed
    assert "Test set viewed once." in printed
    assert standing(hg.load()) == before
