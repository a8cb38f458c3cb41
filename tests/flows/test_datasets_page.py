"""The examples of docs/reference/data-sets.md, each run twice from the top."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import holdout_guard as hg

PAGE = (Path(__file__).parents[2] / "docs/reference/data-sets.md").read_text(encoding="utf-8")
FOLDER, HUGGING_FACE = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.M)


def run_twice(example):
    """Return the names that the second run left, having checked that it took no look."""
    assert len(re.findall(r"^.*\b(?:hg|study)\.", example, re.M)) <= 4
    for _ in range(2):
        exec(example, names := {})
        assert hg.load().test.looks == 1
    return names


def test_a_folder_of_images(guard):
    pytest.importorskip("PIL.Image")
    names = run_twice(FOLDER)
    held = sorted(set(Path("digits").resolve().glob("*/*")) - set(names["paths"]))
    correct = names["model"].predict(names["pixels"](held)) == [path.parent.name for path in held]
    assert names["result"].score == pytest.approx(correct.mean())

    (command,) = re.findall(r"^```sh\nguard (.*)", PAGE, re.M)
    assert "Test set viewed once." in guard(*shlex.split(command)).output


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
def test_a_dataset_dict_with_a_trainer():
    for library in ("datasets", "accelerate", "transformers"):
        pytest.importorskip(library)
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download(re.search(r'^name = "(.*)"', HUGGING_FACE, re.M)[1], "config.json")
    except OSError:
        pytest.skip("The pretrained model cannot be downloaded")
    names = run_twice(HUGGING_FACE)
    output = names["trainer"].predict(names["data"]["test"])
    accuracy = np.mean(output.predictions.argmax(axis=1) == output.label_ids)
    assert names["result"].replay
    with pytest.raises(hg.BadInput, match=r"logits=output\.predictions"):
        names["study"].test.score(output)
    assert names["result"].score == pytest.approx(accuracy)
    assert names["result"].metrics["log_loss"] == pytest.approx(output.metrics["test_loss"], 1e-4)
