"""The whole job from the terminal."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.shell_completion import ShellComplete
from scipy import sparse

import holdout_guard as hg
from holdout_guard.cli import main
from tests.cases import people, standing

SEAL = ("seal", "rows.csv", "--target", "y", "--key", "id")


@pytest.fixture(autouse=True)
def rows(project):
    people(100).to_csv("rows.csv", index=False)


def predict(guard, name, *where, feature="a"):
    guard("features", *where, "-o", "features.csv")
    rows = pd.read_csv("features.csv")
    rows.assign(y=(rows[feature] > 0) * 1)[["id", "y"]].to_csv(name, index=False)
    return name


def test_the_whole_job_run_twice_changes_no_count(guard):
    people(40, seed=1, first_id=100).rename(columns=str.upper).to_csv("new.csv", index=False)

    def job():
        guard(*SEAL, "--reserve-size", "10%")
        guard("log-cv", "sign", "0.7", "0.8", "0.75", "--param", "cut=0", "--param", "by=a")
        guard("score", predict(guard, "a.csv"), "--run", "sign")
        guard("reuse", "--reason", "a bug", "--max-looks", 2)
        guard("score", predict(guard, "b.csv", feature="b"))
        guard("declare", "--looks", 2, "--reason", "a notebook")
        guard("add", "new.csv", "--name", "new")
        for holdout in ("new", "reserve"):
            where = ("--holdout", holdout)
            guard("score", predict(guard, "c.csv", *where), *where, "--reason", "the end")
        return standing(hg.load())

    assert job() == job()
    report = hg.load().report().to_dict()
    counts = {h["name"]: (h["rows"], h["looks"]) for h in report["holdouts"]}
    assert counts == {"test": (20, 4), "reserve": (10, 1), "new": (40, 1)}
    run = report["runs"][0]
    assert (run["params"], run["cv"]["accuracy"]["mean"]) == ({"cut": 0, "by": "a"}, 0.75)
    assert report["looks"][0]["run"] == "sign"


def test_written_cells_are_the_sources_and_features_need_only_the_ledger(guard):
    header = "zip,id,price,gap,when,flag,note,y"
    gaps, note = ["NA", "?", "", "1", "2.0"], '"a, ""b"" "'
    lines = {
        f"0{n}10,{n:03},{n}.50,{gaps[n % 5]},1/{n % 9 + 1}/24,TRUE,{note}": f"{n % 2}.0"
        for n in range(50)
    }
    source = [f"{cells},{label}" for cells, label in lines.items()]
    Path("rows.csv").write_text("\n".join([header, *source]))
    assert "written to rows.train.csv" in guard(*SEAL).stdout
    Path("rows.csv").unlink()
    guard("features", "-o", "f.csv")
    head, *train = Path("rows.train.csv").read_text().splitlines()
    assert (head, len(train)) == (header, 40)
    assert train == [line for line in source if line in train]
    sealed = ["zip,id,price,gap,when,flag,note"]
    sealed += [cells for cells, line in zip(lines, source, strict=True) if line not in train]
    key_first = [re.sub(r"^(\w+),(\w+)", r"\2,\1", line) for line in sealed]
    assert Path("f.csv").read_text().splitlines() == key_first


def test_decimal_commas_are_written_as_points_with_their_digits(guard):
    Path("rows.csv").write_text("id;x;y\n" + "".join(f"{n};1.234,50;{n},10\n" for n in range(30)))
    guard(*SEAL, "--train-out", "t.csv")
    for line in Path("t.csv").read_text().splitlines()[1:]:
        assert re.fullmatch(r"(\d+),1234\.50,\1\.10", line)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("t.tsv.gz", lambda name: pd.read_csv(name, sep="\t")),
        ("t.parquet", pd.read_parquet),
        ("t.jsonl", lambda name: pd.read_json(name, lines=True, precise_float=True)),
    ],
)
def test_an_outputs_name_sets_its_format(guard, name, read):
    guard(*SEAL, "--train-out", name)
    expected = people(100).loc[hg.load().train[0].index].reset_index(drop=True)
    pd.testing.assert_frame_equal(read(name), expected)


@pytest.mark.parametrize(
    ("make", "header"),
    [
        (lambda f: f[["a", "b"]].astype({"a": "float32"}), "id,a,b"),
        (lambda f: pl.from_pandas(f[["a", "b"]]), "key,a,b"),
        (lambda f: f[["a", "b"]].to_numpy().reshape(-1, 1, 2), "key,x1,x2"),
        (lambda f: sparse.csr_array(f[["a", "b"]].to_numpy()), "key,x1,x2"),
        (lambda f: [str(value) for value in f.a], "key,x1"),
    ],
)
def test_a_study_sealed_in_python_is_scored_from_the_terminal(guard, make, header):
    frame = people(100)
    hg.seal("s", make(frame), frame.y.to_numpy(), key=frame.id)
    guard("features", "-o", "f.csv")
    assert Path("f.csv").read_text().startswith(f"{header}\n")
    rows = pd.read_csv("f.csv", index_col=0)
    assert rows.iloc[:, 0].tolist() == pytest.approx(frame.a[rows.index].tolist())
    frame.y.loc[rows.index[::-1]].to_csv("p.csv")
    assert guard("score", "p.csv").stdout.startswith("accuracy 1.000")


@pytest.mark.parametrize("name", ["f.csv", "f.parquet"])
def test_pandas_own_types_are_written_as_text(guard, name):
    extras = {"bin": pd.cut(np.arange(100), [-1, 100]), "month": pd.Period("2024-01")}
    hg.seal("s", people(100).assign(**extras), "y", time="id")
    guard("features", "-o", name)
    rows = pd.read_csv(name) if name == "f.csv" else pd.read_parquet(name)
    assert (set(rows.bin), set(rows.month)) == ({"(-1, 100]"}, {"2024-01"})


def test_a_workbooks_times_are_written_in_one_form(guard):
    times = pd.date_range("2024", periods=100, freq="12h")
    people(100).assign(at=times).to_excel("rows.xlsx", index=False)
    guard("seal", "rows.xlsx", "--target", "y", "--time", "at")
    assert pd.read_csv("rows.train.csv")["at"].tolist() == [str(time) for time in times[:80]]


def test_every_option_of_seal_has_its_flag(guard):
    frame = people(200).assign(y=lambda f: f.y + 1, g=lambda f: f.id // 4)
    frame.to_csv("rows.csv", index=False)
    flags = "--groups g --test-size 40 --reserve-size 0.1 --seed 3 --group-duplicates --policy "
    flags += "counted --max-looks 3 --task binary --metric total_cost --positive 1 --goal 9"
    guard(*SEAL, *flags.split(), "--costs", "1:2=5,2:1=1")
    options = {"groups": "g", "test_size": 40, "reserve_size": 0.1, "seed": 3, "max_looks": 3}
    options |= {"metric": "total_cost", "positive": 1, "goal": 9, "costs": {"fn": 5, "fp": 1}}
    twin = hg.seal("rows", frame, "y", key="id", group_duplicates=True, ledger="2.db", **options)
    study = hg.load()
    assert study.train[0].index.equals(twin.train[0].index)
    ours, theirs = (s.report().to_dict() for s in (study, twin))
    assert [ours[k] for k in ("goal", "holdouts")] == [theirs[k] for k in ("goal", "holdouts")]
    assert study.test.score([2] * 40).score == 5 * (frame.y[study.test.features().index] == 1).sum()
    for costs in ("fn=5,fp=1", '{"fn": 5, "fp": 1}'):
        guard(*SEAL, "--costs", costs)
    assert "with --seed 3, not 4" in guard(*SEAL, "--seed", 4, code=1).stderr
    guard(*SEAL, "--seed", 4, "--resplit", "a new idea")
    assert not hg.load().train[0].index.equals(twin.train[0].index)


def test_a_ready_made_split_may_be_saved_in_another_way(guard):
    test = people(30, seed=1, first_id=100)
    test.rename(columns=str.upper).to_csv("test.csv", sep=";", decimal=",")
    people(20, seed=2, first_id=200).to_parquet("reserve.parquet")
    guard(*SEAL, "--test-data", "test.csv", "--reserve-data", "reserve.parquet")
    study = hg.load()
    pd.testing.assert_frame_equal(study.test.features(), test.set_index("id").drop(columns="y"))
    assert (len(study.train[1]), study.reserve.rows) == (100, 20)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("rows.csv", "is the source"),
        ("link.csv", "is the source"),
        ("ledger.csv", "the ledger itself"),
        ("ledger.witness.jsonl", "or its witness"),
        ("absent/t.csv", "No such file"),
        (".", "a folder"),
        ("t.xlsx", "no format goes with .xlsx"),
    ],
)
def test_a_bad_output_is_found_before_anything_is_recorded(guard, project, output, message):
    Path("link.csv").symlink_to("rows.csv")
    before = {path: path.read_bytes() for path in project.iterdir()}
    assert message in guard(*SEAL, "--ledger", "ledger.csv", "--train-out", output, code=2).stderr
    assert {path: path.read_bytes() for path in project.iterdir()} == before


def test_features_replace_features_but_no_data_and_no_record(guard):
    guard(*SEAL)
    people(100).to_csv("bare.csv", index=False, header=False)
    receipt = hg.load().report().to_dict()["receipt"]
    for name in ("rows.csv", "bare.csv", "rows.train.csv", ".guard/witness.jsonl", "no/f.csv"):
        before = Path(name).exists() and Path(name).read_bytes()
        guard("features", "-o", name, code=2)
        assert (Path(name).exists() and Path(name).read_bytes()) == before
    assert hg.load().report().to_dict()["receipt"] == receipt
    Path("f.csv").write_text("old")
    for _ in range(2):
        guard("features", "-o", "f.csv")
        assert len(pd.read_csv("f.csv")) == 20


def test_refusals_and_warnings_name_commands_and_flags(guard):
    people(100).assign(patient=np.arange(100) // 5).to_csv("rows.csv", index=False)
    here, reserve = ("--study", "my study"), ("--holdout", "reserve")
    said = [guard(*SEAL, "--name", "my study", "--reserve-size", 10).stderr]
    said += [guard("score", predict(guard, "r.csv", *reserve), *reserve, code=1).stderr]
    guard("score", predict(guard, "a.csv"))
    said += [
        guard("score", predict(guard, "b.csv", feature="b"), *here, code=1).stderr,
        guard("score", "r.csv", *reserve, code=2).stderr,
        guard("reuse", *reserve, "--reason", "again", code=1).stderr,
        guard(*SEAL, "--name", "my study", "--max-looks", 4, code=1).stderr,
        guard(*SEAL, "--name", "my study", "--test-size", 0.5, code=1).stderr,
        guard("log-cv", "run", "0.5", "--study", "other", code=2).stderr,
    ]
    text = "".join(said)
    assert not re.search(r"study\.\w|\w=|\w\(", text)
    for way_on in (
        'Pass --groups "patient"',
        "Score the test set first: guard score FILE",
        "guard add FILE --name new --study 'my study'",
        "guard score FILE --study 'my study' --holdout reserve --reason \"...\"",
        "guard reuse --study 'my study' --reason \"...\"",
        "with --test-size 0.2, not --test-size 0.5",
    ):
        assert text.count(way_on) == 1


def test_log_cv_takes_negative_scores_and_a_slip_leaves_no_run(guard):
    guard("seal", "rows.csv", "--target", "a")
    for slip in (["0,5"], ["1", "--metrik", "r2"], ["1", "--param", "depth"], ["-1"]):
        guard("log-cv", "ridge", *slip, code=2)
    assert hg.load().runs == []
    guard("log-cv", "ridge", "-0.5", "-1.5,-1.0", "--metric", "neg_mean_absolute_error")
    assert hg.load().runs[0].cv["mae"].folds == [0.5, 1.5, 1.0]


def test_a_file_is_added_to_a_polars_study_and_its_features_written_twice(guard):
    hg.seal("s", pl.from_pandas(people(100)), "y", key="id")
    people(150, seed=1, first_id=100).to_csv("new.csv", index=False)
    guard("add", "new.csv", "--name", "new", "--max-looks", 2)
    for _ in range(2):
        guard("features", "--holdout", "new", "-o", "f.csv")
    assert pd.read_csv("f.csv").id.tolist() == list(range(100, 250))


def test_rows_that_the_study_has_are_not_new_data(guard):
    guard(*SEAL)
    assert "already has 100 of these" in guard("add", "rows.csv", "--name", "new", code=1).stderr


def test_the_shell_completes_studies_and_holdouts(guard):
    def offers(*words):
        found = ShellComplete(main, {}, "guard", "_").get_completions(list(words), "")
        return [item.value for item in found]

    assert offers("score", "--study") == []
    guard(*SEAL, "--reserve-size", 10)
    assert offers("score", "--study") == ["rows"]
    assert offers("features", "--holdout") == ["reserve", "test"]


def test_help_imports_nothing_heavy():
    code = "import sys, holdout_guard.cli; print({'pandas', 'pyarrow', 'numpy'} & set(sys.modules))"
    root = Path(hg.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"set()"


@pytest.mark.parametrize(
    ("file", "target", "flags", "sealed"),
    [
        ("titanic_train.csv", "Survived", "--key PassengerId", 179),
        ("penguins.csv", "species", "", 69),
        ("bank.csv", "y", "", 905),
        ("winequality-red.csv", "quality", "", 320),
        ("parkinsons_updrs.data", "total_UPDRS", "", 1175),
        ("bike_day.csv", "cnt", "--time dteday", 146),
        ("german.csv", "column21", "--no-header --positive 2 --costs fn=5,fp=1", 200),
    ],
)
def test_real_data_goes_from_seal_to_report(guard, data_dir, file, target, flags, sealed):
    guard("seal", data_dir / file, "--target", target, "--train-out", "t.csv", *flags.split())
    guard("features", "-o", "f.csv")
    how = {"dtype": str, "keep_default_na": False}
    train, features = pd.read_csv("t.csv", **how), pd.read_csv("f.csv", **how)
    names = {"names": list(train)} if "--no-header" in flags else {}
    source = pd.read_csv(data_dir / file, sep=None, engine="python", **how, **names)
    written = pd.concat([train, features])[list(features)]
    assert sorted(written.to_numpy().tolist()) == sorted(source[list(features)].to_numpy().tolist())
    guess = train[target].mode()[0]
    Path("p.csv").write_text(f"{guess}\n" * sealed)
    guard("score", "p.csv")
    truth = source[target].value_counts().sub(train[target].value_counts(), fill_value=0)
    shown = json.loads(guard("report", "--format", "json").stdout)["estimate"]["metrics"]
    if "rmse" in shown:
        errors = np.abs(truth.index.astype(float) - float(guess))
        assert shown["mae"] == pytest.approx(np.average(errors, weights=truth))
    else:
        assert shown["accuracy"] == pytest.approx(truth[guess] / sealed)


def test_runs_are_chosen_and_withdrawn_by_name_or_id(guard):
    guard(*SEAL)
    for name, score in (("plain", 0.7), ("leaky", 0.9)):
        guard("log-cv", name, score, score)
    assert "Did you mean 'leaky'" in guard("withdraw", "leeky", "--reason", "x", code=2).stderr
    for _ in range(2):
        guard("withdraw", "leaky", "--reason", "a feature leaked", "--study", "rows")
        assert '"plain"' in guard("choose", hg.load().runs[0].id).stdout
    study = hg.load()
    assert [run.status for run in study.runs] == ["finished", "withdrawn"]
    assert (study.best().name, study.test.looks) == ("plain", 0)


@pytest.mark.parametrize(("flag", "best"), [("greater", "high"), ("lower", "low")])
def test_log_cv_takes_a_metrics_direction(guard, flag, best):
    guard(*SEAL)
    for name, score in (("low", 1), ("high", 2)):
        guard("log-cv", name, score, score, "--metric", "zork", f"--{flag}-is-better")
    assert hg.load().best("zork").name == best


def test_the_reason_why_data_is_unrelated_is_passed_on(guard):
    people(40, seed=1, first_id=100).to_csv("new.csv", index=False)
    for command in (SEAL, ("add", "new.csv", "--name", "new")):
        assert "--unrelated, a reason," in guard(*command, "--unrelated", " ", code=2).stderr
        guard(*command, "--unrelated", "another town")
