"""Folders with a folder for each class, and tables of paths, are sealed by their files' content."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import holdout_guard as hg
from holdout_guard.data.sources import file_hashes
from tests.pictures import brightness_model, write_picture, write_pictures

pytestmark = pytest.mark.filterwarnings("ignore:This is the data of the study")
Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def pets(tmp_path):
    return write_pictures(tmp_path / "pets")


def contents(paths):
    return [Path(path).read_bytes() for path in paths]


def findings(study):
    return {each["code"]: each["message"] for each in study.report().to_dict()["findings"]}


def table_of(folder):
    paths = sorted(folder.glob("*/*.png"))
    labels = [path.parent.name for path in paths]
    sites = ["north", "south", "south"] * (len(paths) // 3)
    return pd.DataFrame({"path": list(map(str, paths)), "site": sites, "label": labels})


def test_a_folder_is_split_by_class_and_scored(pets):
    study = hg.seal("pets", pets)
    paths, labels = study.train
    assert labels == [path.parent.name for path in paths]
    assert sorted(contents(paths + study.test.features())) == sorted(contents(pets.glob("*/*")))
    assert (labels.count("dark"), labels.count("light")) == (24, 24)
    assert study.test.evaluate(brightness_model).score == 1
    assert hg.load("pets").test.evaluate(brightness_model).replay


def test_neither_the_names_nor_the_order_of_the_features_tell_a_class(pets):
    features = hg.seal("pets", pets).test.features()
    assert len({path.parent for path in features}) == 1
    assert all(re.fullmatch(r"[0-9a-f]{32}\.png", path.name) for path in features)
    labels = brightness_model(features)
    assert labels not in (sorted(labels), sorted(labels, reverse=True))


def test_moving_the_folder_and_renaming_its_files_keeps_the_split_and_the_count(pets, tmp_path):
    study = hg.seal("pets", pets)
    sealed = contents(study.test.features())
    study.test.evaluate(brightness_model)
    moved = pets.rename(tmp_path / "moved")
    for number, path in enumerate(sorted(moved.glob("*/*"), reverse=True)):
        path.rename(path.with_name(f"{number}.PNG"))
    for name in ("pets", "another name"):
        again = hg.seal(name, moved)
        assert (contents(again.test.features()), again.test.looks) == (sealed, 1)


@pytest.mark.parametrize(
    "pattern", [r"patient\d+", r"patient(\d+)_\d+", re.compile(r"PATIENT\d+", re.I)]
)
def test_a_regular_expression_keeps_each_patient_on_one_side(pets, pattern):
    hg.seal("pets", pets, groups=pattern)
    study = hg.seal("pets", pets)
    trained, tested = (
        {path.resolve().name.split("_")[0] for path in paths}
        for paths in (study.train[0], study.test.features())
    )
    assert len(trained) == len(set(study.groups)) == 20 - len(tested)
    assert not trained & tested


@pytest.mark.parametrize(
    ("pattern", "message"), [(r"subject\d+", "dark/patient0_0.png"), ("(", "not a regular expr")]
)
def test_a_pattern_that_does_not_find_the_groups_is_refused(pets, pattern, message):
    with pytest.raises(hg.BadInput, match=message):
        hg.seal("pets", pets, groups=pattern)


@pytest.mark.parametrize("names", [("train", "val", "test"), ("Training", "valid", "seg_test")])
def test_ready_made_splits_are_kept(tmp_path, names):
    train, validation, test = (
        write_pictures(tmp_path / "data" / name, count=12, seed=seed)
        for seed, name in enumerate(names)
    )
    study = hg.seal("pets", tmp_path / "data")
    assert sorted(study.train[0]) == sorted(train.glob("*/*"))
    assert sorted(study.validation[0]) == sorted(validation.glob("*/*"))
    assert sorted(contents(study.test.features())) == sorted(contents(test.glob("*/*")))
    with pytest.raises(hg.BadInput, match="Leave out test_size"):
        hg.seal("pets", tmp_path / "data", test_size=0.3)


@pytest.mark.parametrize("place", ["test", "test/unknown"])
def test_a_test_folder_without_labels_is_left_out(tmp_path, place):
    write_pictures(tmp_path / "data" / "train")
    write_picture(tmp_path / "data" / place / "1.png", 100, seed=9)
    with pytest.warns(hg.GuardWarning, match="'test' has no labels"):
        assert hg.seal("pets", tmp_path / "data").test.rows == 12


def test_a_class_may_be_called_train(pets):
    (pets / "dark").rename(pets / "train")
    assert set(hg.seal("vehicles", pets).train[1]) == {"train", "light"}


def test_a_folder_that_may_be_a_class_or_a_split_is_asked_about(pets):
    write_pictures(pets / "test", count=6, seed=1)
    with pytest.raises(hg.BadInput, match="may be a class or a split"):
        hg.seal("pets", pets)


def test_stray_files_change_nothing(pets):
    sealed = hg.seal("pets", pets).test.features()
    for name in (".DS_Store", "README.md", "dark/.DS_Store", "dark/._1.png", "light/Thumbs.db"):
        (pets / name).write_text("stray")
    (pets / ".ipynb_checkpoints").mkdir()
    assert hg.seal("pets", pets).test.features() == sealed
    (pets / "dark" / "notes.txt").write_text("stray")
    with pytest.warns(hg.GuardWarning, match="notes.txt"):
        assert len(hg.seal("pets", pets).train[0]) == 48


def _truncate(path):
    path.write_bytes(next(path.parent.glob("patient*")).read_bytes()[:100])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("grey", Path.mkdir, "is empty"),
        ("dark/bad.png", Path.touch, "it is empty"),
        ("dark/bad.jpg", lambda path: path.write_text("<html>"), "no image format"),
        ("dark/bad.png", _truncate, "Cannot read the image"),
        ("dark/bad.png", lambda path: path.symlink_to("nowhere"), "broken link"),
        ("dark/bad", lambda path: path.symlink_to("nowhere"), "broken link"),
        ("grey", lambda path: path.symlink_to("nowhere"), "broken link"),
        ("dark/loop", lambda path: path.symlink_to(".."), "a folder that contains it"),
        ("dark/pipe.png", os.mkfifo, "not an ordinary file"),
    ],
)
def test_a_faulty_file_is_named(pets, name, make, cause):
    make(pets / name)
    with pytest.raises(hg.BadInput, match=cause) as raised:
        hg.seal("pets", pets)
    assert str(pets / name) in str(raised.value)


def test_a_name_in_another_encoding_is_named(pets):
    write_picture(pets / "dark" / os.fsdecode(b"caf\xe9.png"), 70, seed=9)
    with pytest.raises(hg.BadInput, match=r"dark/caf\\xe9\.png.*Rename it"):
        hg.seal("pets", pets)


def test_resized_images_do_not_start_a_new_count(pets):
    hg.seal("pets", pets).test.evaluate(brightness_model)
    for path in pets.glob("*/*"):
        with Image.open(path) as image:
            resized = image.resize((20, 20))
        resized.save(path)
    with pytest.raises(hg.SealConflict, match="Restore the sealed content"):
        hg.seal("pets", pets)
    with pytest.raises(hg.SealConflict, match="unrelated="):
        hg.seal("small pets", pets)
    assert hg.seal("others", write_pictures(pets.with_name("others"), seed=1)).test.looks == 0


def _edit_and_keep_size_and_time(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [Path.unlink, _edit_and_keep_size_and_time])
def test_a_file_that_changed_since_the_seal_is_named_and_costs_no_look(pets, damage, monkeypatch):
    monkeypatch.setattr(file_hashes, "_SETTLED_NANOSECONDS", 0)
    study = hg.seal("pets", pets)
    features = study.test.features()
    predictions, damaged = brightness_model(features), features[3].resolve()
    damage(damaged)
    with pytest.raises(hg.BadInput, match=re.escape(str(damaged))):
        study.test.evaluate(brightness_model)
    with pytest.raises(hg.BadInput, match=re.escape(str(damaged))):
        study.test.score(predictions)
    assert study.test.looks == 0


def test_sealing_again_reads_no_file(pets, monkeypatch):
    monkeypatch.setattr(file_hashes, "_SETTLED_NANOSECONDS", 0)
    sealed = hg.seal("pets", pets).test.features()
    monkeypatch.setattr(file_hashes, "_sha256", None)
    monkeypatch.setattr(Image, "open", None)
    assert hg.seal("pets", pets).test.features() == sealed


def test_copies_stay_on_one_side_of_a_drawn_split(pets):
    for path in list(pets.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    study = hg.seal("pets", pets)
    features = study.test.features()
    assert len(set(features)) == len(features)
    assert not set(contents(study.train[0])) & set(contents(features))
    assert findings(study).keys().isdisjoint({"duplicates-across-split"})


def test_identical_files_are_a_finding_and_resized_ones_are_suspects(pets, tmp_path):
    test = write_pictures(tmp_path / "later", count=18, seed=1)
    first, second, third, *_ = sorted(pets.glob("dark/*"))
    shutil.copy(first, test / "dark" / "copy.png")
    with Image.open(second) as image:
        image.resize((48, 48)).save(test / "dark" / "resized.jpg", quality=80)
    with Image.open(third) as image:
        image.save(pets / "dark" / "recoded.bmp")
    found = findings(hg.seal("pets", pets, test_data=test))
    assert "1 row of 20 whose content is identical" in found["duplicates-across-split"]
    assert "1 image of 20 (5.0%)" in found["similar-images-across-split"]
    assert f"{2 / 61:.1%} look like another" in found["similar-images-across-split"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_table_of_paths_keeps_its_other_columns(pets, library):
    table = pytest.importorskip(library).DataFrame(table_of(pets).to_dict("list"))
    study = hg.seal("scans", table, "label", files="path")
    X, y = study.train
    assert [Path(path).parent.name for path in X["path"]] == list(y)
    features = hg.load("scans").test.features()
    assert type(features) is type(table)
    assert list(features.columns) == ["path", "site"]
    assert not any("dark" in path or "light" in path for path in features["path"])
    result = study.test.evaluate(lambda X: brightness_model(X["path"]), by="site")
    assert result.score == 1
    assert hg.seal("scans", table, "label").test.looks == 1


def test_the_count_follows_the_files_from_a_folder_into_a_table(pets):
    hg.seal("pets", pets).test.evaluate(brightness_model)
    assert hg.seal("scans", table_of(pets), "label", files="path").test.looks == 1


def test_the_index_of_a_table_that_was_sorted_by_class_tells_nothing(pets):
    features = hg.seal("scans", table_of(pets), "label", files="path").test.features()
    is_light = np.array(brightness_model(features["path"])) == "light"
    assert features.index[is_light].min() < features.index[~is_light].max()


def test_a_table_s_faulty_paths_are_named(pets):
    table = table_of(pets)
    with pytest.raises(hg.BadInput, match="no such column"):
        hg.seal("scans", table, "label", files="file")
    with pytest.raises(hg.BadInput, match="cannot also be the target, the key or the"):
        hg.seal("scans", table, "label", files="path", key="path")
    table.loc[4, "path"] = "gone.png"
    with pytest.raises(hg.BadInput, match=r"gone\.png: No such file"):
        hg.seal("scans", table, "label", files="path")
    table.loc[4, "path"] = None
    with pytest.raises(hg.BadInput, match="Row 5 of data"):
        hg.seal("scans", table, "label", files="path")


def test_a_fresh_holdout_may_be_a_folder(pets, tmp_path):
    study = hg.seal("pets", pets)
    fresh = study.add_holdout("spring", write_pictures(tmp_path / "spring", count=12, seed=1))
    assert (fresh.rows, fresh.evaluate(brightness_model).score) == (12, 1)


def predict_file(features, output, key="path"):
    """Write predictions for the paths in a file of features, in the reverse order."""
    rows = pd.read_csv(features)[::-1]
    rows.assign(prediction=brightness_model(rows["path"]))[[key, "prediction"]].to_csv(
        output, index=False
    )


def test_a_folder_is_sealed_and_scored_in_the_terminal(pets, guard, tmp_path):
    assert "12 sealed rows" in guard("seal", pets, "--groups", r"patient\d+").output
    train = pd.read_csv("pets.train.csv")
    assert list(train.columns) == ["path", "label"]
    assert brightness_model(train["path"]) == train["label"].tolist()
    guard("features", "-o", "features.csv")
    assert "patient" not in Path("features.csv").read_text()
    predict_file("features.csv", "predictions.csv")
    assert "accuracy 1.000" in guard("score", "predictions.csv").output
    assert hg.seal("pets", pets).test.evaluate(brightness_model).replay

    guard("add", write_pictures(tmp_path / "spring", 12, seed=1), "--name", "spring")
    guard("close", "--reason", "to see the errors", "-o", "closed.csv")
    closed = pd.read_csv("closed.csv")
    assert [Path(path).parent.name for path in closed["path"]] == closed["label"].tolist()


def test_a_file_of_paths_is_sealed_in_the_terminal(pets, guard):
    table = table_of(pets)
    table["path"] = [Path(path).relative_to(pets) for path in table["path"]]
    table.to_csv(pets / "labels.csv", index=False)
    guard("seal", pets / "labels.csv", "--target", "label", "--files", "Path")
    train = pd.read_csv("labels.train.csv")
    assert list(train.columns) == ["path", "site", "label"]
    assert brightness_model(train["path"]) == train["label"].tolist()
    guard("features", "-o", "features.csv")
    predict_file("features.csv", "predictions.csv")
    assert "accuracy 1.000" in guard("score", "predictions.csv").output
