"""The examples on networks run twice with one look, and agree with a computation here."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import pytest

from holdout_guard.report.analysis.assembly import report_data
from tests.cases import findings

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:::lightning",
    "error::holdout_guard.GuardWarning",
)
PAGE = (Path(__file__).parents[2] / "docs/tutorials/images.md").read_text(encoding="utf-8")
SECTIONS = {each.partition("\n")[0]: each for each in re.split(r"^## ", PAGE, flags=re.M)}


def run_twice(title):
    """Run a section's code twice from the top, and return the names that it defined."""
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", SECTIONS[title], re.DOTALL | re.M))
    assert len(re.findall(r"hg\.|study\.(?!train)|run\.", code)) <= 4
    listed = []
    for replay in (False, True):
        exec(code, names := {})
        study = names["study"]
        assert (names["result"].replay, study.test.looks) == (replay, 1)
        listed.append(study.runs)
    assert listed[0] == listed[1]
    assert set(findings(study).values()) <= {"note"}
    assert "no-cv" not in findings(study)
    return names


def test_three_seeds_of_a_cnn_on_a_folder_of_patients():
    pytest.importorskip("PIL")
    names = run_twice("A folder of images, with PyTorch")
    study, result = names["study"], names["result"]
    handed_out = [*study.train[0], *study.validation[0]]
    patients = {Path(path).name.partition("_")[0] for path in handed_out}
    sealed = [p for p in Path("scans").glob("*/*") if p.name.partition("_")[0] not in patients]
    assert len(sealed) == study.test.rows
    lesion = np.array([path.parent.name == "lesion" for path in sealed])
    images = names["load"](sealed)
    scores = [(net(images).argmax(dim=1).numpy() == lesion).mean() for net in names["nets"]]
    assert (result.score, result.std) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    report = report_data(study._backend.summary())
    assert (
        report.estimate.artifact.sha256 == hashlib.sha256(Path("best.pt").read_bytes()).hexdigest()
    )
    assert [len(run.curves["validation_accuracy"]) for run in report.curves] == [12] * 3


@pytest.mark.parametrize("library", ["Keras", "Lightning"])
def test_a_model_of_another_framework(library):
    os.environ.setdefault("KERAS_BACKEND", "torch")
    pytest.importorskip(library.lower())
    names = run_twice(library)
    digits, X = names["digits"], names["study"].test.features()
    label_of = {row.tobytes(): y for row, y in zip(digits.data / 16, digits.target, strict=True)}
    predicted = names["model"](torch.tensor(X).float()).argmax(dim=1).numpy()
    expected = np.mean(predicted == [label_of[row.tobytes()] for row in X])
    assert names["result"].score == pytest.approx(expected)
    assert expected > 0.7
