"""The pages on networks take one look however often they run, and agree with a computation here."""

import hashlib
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import holdout_guard as hg
from holdout_guard.report.analysis.assembly import report_data
from tests.cases import findings
from tests.docs.pages import blocks, read, section

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:::lightning",
    "ignore:'pin_memory' argument",
    "error::holdout_guard.GuardWarning",
)
IMAGE_FOLDER = read("how-to/image-folder.md")


def follow_twice(reader, page):
    """Follow a page twice from the top, and return the names that it defined."""
    listed = []
    for replay in (False, True):
        names = reader.follow(page)
        study = names["study"]
        assert (names["result"].replay, study.test.looks) == (replay, 1)
        listed.append(study.runs)
    assert listed[0] == listed[1]
    assert set(findings(study).values()) <= {"note"}
    assert "no-cv" not in findings(study)
    return names


@pytest.mark.parametrize("name", ["image-folder", "keras", "lightning", "hugging-face"])
def test_a_network_needs_at_most_four_calls(name):
    code = "".join(b.text for b in blocks(read(f"how-to/{name}.md")) if b.language == "python")
    assert len(re.findall(r"\b(?:hg|study|run)\.[\w.]+\(", code)) <= 4


def test_the_tutorial_can_run_again(reader):
    for _ in range(2):
        study = reader.follow(read("tutorials/images.md"))["study"]
        assert (study.test.looks, len(study.runs)) == (1, 2)


def test_three_seeds_of_a_cnn_on_a_folder_of_patients(reader):
    names = follow_twice(reader, IMAGE_FOLDER)
    study, result = names["study"], names["result"]
    handed_out = [*study.train[0], *study.validation[0]]
    patients = {Path(path).name.partition("_")[0] for path in handed_out}
    sealed = [p for p in Path("scans").glob("*/*") if p.name.partition("_")[0] not in patients]
    assert len(sealed) == study.test.rows
    lesion = np.array([path.parent.name == "lesion" for path in sealed])
    images = torch.stack(list(names["Images"](sealed)))
    scores = [(net(images).argmax(dim=1).numpy() == lesion).mean() for net in names["networks"]]
    assert (result.score, result.std) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    listing = "".join(
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
        for file in sorted(Path("weights").iterdir())
    )
    report = report_data(study._backend.summary())
    assert report.estimate.artifact.sha256 == hashlib.sha256(listing.encode()).hexdigest()
    assert [len(run.curves["validation_accuracy"]) for run in report.curves] == [4] * 3

    steps = ("1. Seal the folder", "2. Define the data set and the network")
    without_training = (*steps, "4. Score the three networks in one look")
    again = reader.follow("".join(section(IMAGE_FOLDER, step) for step in without_training))
    assert again["result"].replay
    assert hg.load("lesions").test.results[0].score == result.score


SPLITS = ["test", "val", "train", "train", "train"]


@pytest.mark.parametrize(
    ("layout", "place"),
    [
        ("`train/`, `val/`", lambda label, p, scan: f"{SPLITS[p % 5]}/{label}/{p}_{scan}"),
        ("`train/` and", lambda label, p, scan: f"{SPLITS[2 * (p % 2)]}/{label}/{p}_{scan}"),
        ("A folder for each patient", lambda label, p, scan: f"{label}/p{p}/{scan}"),
        ("Names such as", lambda label, p, scan: f"{label}/{p:04}_{scan}"),
        ("Labels in a CSV file", lambda label, p, scan: f"{p}_{scan}"),
    ],
)
def test_the_image_page_adapts_to_each_layout_that_it_lists(layout, place, reader):
    pytest.importorskip("PIL")
    made, _, steps = IMAGE_FOLDER.partition("\n## ")
    reader.follow(made.replace('"scans"', '"made"'))
    listed = []
    for number, file in enumerate(sorted(Path("made").glob("*/*"))):
        label = ["2", "10", "7"][number // 4 % 3]  # Numerals, which sort in two ways
        path = Path("scans", place(label, number // 4, number % 4) + ".png")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, path)
        listed.append({"path": path, "label": f"class {label}"})
    pd.DataFrame(listed).to_csv("labels.csv", index=False)

    row = re.search(rf"^\| {layout}.*? \| (.*)", steps, re.M)[1]
    change, *others = re.findall("`(.*?)`", row)
    old = r"hg\.seal\(.*" if change.startswith("hg.") else r'groups=r".*"'
    steps = re.sub(old, lambda _: change, steps, count=1)
    if "CSV" in layout:
        steps = steps.replace("self.paths = list(paths)", others[-1])
    names = reader.follow(steps.replace("range(4)", "range(1)"), compare=False)
    assert (names["result"].repeats, names["study"].test.looks) == (3, 1)
    if "groups" in change:
        assert len(set(names["study"].groups)) == len(names["paths"]) / 4


@pytest.mark.parametrize("name", ["keras.md", "lightning.md"])
def test_a_model_of_another_framework(name, reader):
    names = follow_twice(reader, read(f"how-to/{name}"))
    digits, X = names["digits"], names["study"].test.features()
    label_of = {row.tobytes(): y for row, y in zip(digits.data / 16, digits.target, strict=True)}
    predicted = names["model"](torch.tensor(X).float()).argmax(dim=1).numpy()
    expected = np.mean(predicted == [label_of[row.tobytes()] for row in X])
    assert names["result"].score == pytest.approx(expected)
    assert expected > 0.7


def test_a_dataset_dict_with_a_trainer(reader):
    page, hub = read("how-to/hugging-face.md"), pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(re.search(r'^name = "(.*)"', page, re.M)[1], "config.json")
    except OSError:
        pytest.skip("The pretrained model cannot be downloaded")
    names = follow_twice(reader, page)
    output = names["trainer"].predict(names["data"]["test"])
    accuracy = np.mean(output.predictions.argmax(axis=1) == output.label_ids)
    with pytest.raises(hg.BadInput, match=r"logits=output\.predictions"):
        names["study"].test.score(output)
    assert names["result"].score == pytest.approx(accuracy)
    assert names["result"].metrics["log_loss"] == pytest.approx(output.metrics["test_loss"], 1e-4)


def test_a_loop_of_ones_own(reader):
    follow_twice(reader, read("reference/networks.md"))
