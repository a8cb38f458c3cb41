"""The page on folders and data sets takes one look however often it is followed."""

from pathlib import Path

import pytest

import holdout_guard as hg
from tests.docs.pages import read


def test_a_folder_of_images(reader):
    for _ in range(2):
        names = reader.follow(read("reference/data-sets.md"))
        assert hg.load().test.looks == 1
    held = sorted(set(Path("digits").resolve().glob("*/*")) - set(names["paths"]))
    correct = names["model"].predict(names["pixels"](held)) == [path.parent.name for path in held]
    assert names["result"].score == pytest.approx(correct.mean())
