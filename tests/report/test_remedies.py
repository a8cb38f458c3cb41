"""Each finding and each "Next:" line that advises a call is followed, and the call does its job."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

import holdout_guard as hg
from tests.cases import findings, fitted, guesses, people, quietly, seal, tree


@pytest.fixture(autouse=True)
def without_warnings():
    """These studies go wrong on purpose."""
    with quietly():
        yield


def message(study, code):
    return next(f["message"] for f in study.report().to_dict()["findings"] if f["code"] == code)


def follow_next_step(study, **names):
    """Run the call at the end of the report's "Next:" line."""
    call = re.search(r"study\.\S+\(.*\)", study.report().to_dict()["next_step"])[0]
    return eval(call, {"study": study, **names})


def serious(study):
    return {code for code, severity in findings(study).items() if severity != "note"}


def chosen_by_its_test_score(*, winner_is_scored):
    study = seal(policy="counted")
    study.run("cv winner").log_cv([0.9, 0.9])
    study.run("test winner").log_cv([0.8, 0.8])
    study.test.score(guesses(study.test, 0), run="cv winner" if winner_is_scored else "other")
    study.test.evaluate(fitted(study), run="test winner")
    study.choose("test winner")
    return study


def test_choosing_the_cv_winner_ends_chosen_on_test():
    study = chosen_by_its_test_score(winner_is_scored=True)
    eval(re.search(r"study\.choose\(\d+\)", message(study, "chosen-on-test"))[0])
    assert "chosen-on-test" not in findings(study)
    assert study.report().to_dict()["estimate"]["run"] == "cv winner"


def test_a_cv_winner_without_a_test_score_is_not_offered_as_the_estimate():
    study = chosen_by_its_test_score(winner_is_scored=False)
    assert "study.choose" not in message(study, "chosen-on-test")


def _declare_looks(study):
    study.test.evaluate(fitted(study))
    study.test.declare(looks=2, reason="plots")


def _run_after_the_look(study):
    study.test.evaluate(fitted(study))
    study.run("later").cross_validate(tree(1), cv=2)


def _fit_on_all_rows(study):
    study.test.evaluate(tree().fit(people()[["a", "b", "c"]], people().y))


def _withdraw_the_scored_run(study):
    run = study.run("unsound")
    study.test.evaluate(fitted(study, 1), run=run)
    run.withdraw(reason="a bug")


@pytest.mark.parametrize("reserve_size", [None, 100])
@pytest.mark.parametrize(
    ("code", "mistake"),
    [
        ("budget-exceeded", _declare_looks),
        ("test-reused", _declare_looks),
        ("changed-after-look", _run_after_the_look),
        ("trained-on-holdout", _fit_on_all_rows),
        ("estimate-withdrawn", _withdraw_the_scored_run),
    ],
)
def test_scoring_unviewed_rows_as_the_next_step_says_leaves_only_notes(code, mistake, reserve_size):
    study = seal(**({"reserve_size": reserve_size} if reserve_size else {}))
    study.run("tree").cross_validate(tree(), cv=2)
    mistake(study)
    assert code in serious(study)
    follow_next_step(study, model=fitted(study), new_rows=people(150, seed=1, first_id=1000))
    assert serious(study) == set()


def test_the_next_steps_of_a_sound_study_lead_to_deployment():
    study, names = seal(), {"name": "logistic", "model": LogisticRegression()}
    follow_next_step(study, **names)
    names["model"].fit(*study.train)
    assert follow_next_step(study, **names).stamp == "Test set viewed once."
    follow_next_step(study, **names)
    assert study.report().to_dict()["next_step"].startswith("Deploy the refitted model")


@pytest.mark.parametrize(
    ("code", "role", "values"),
    [
        ("groups-across-split", "groups", np.arange(500) % 50),
        ("future-in-training", "time", np.arange(500)[::-1]),
    ],
)
def test_sealing_all_rows_together_ends_a_leak_of_a_ready_made_split(code, role, values):
    frame = people().assign(unit=values)
    study = seal(frame[:400], test_data=frame[400:], **{role: "unit"})
    assert f'with {role}= and resplit="your reason"' in message(study, code)
    assert code not in findings(seal(frame, resplit="your reason", **{role: "unit"}))


def test_restoring_the_rows_ends_holdout_changed():
    dropped = seal().test.features().index[:5]
    assert "seal again" in message(seal(people().drop(index=dropped)), "holdout-changed")
    assert "holdout-changed" not in findings(seal())


@pytest.mark.parametrize(
    "option",
    [{"metric": "balanced_accuracy"}, {"costs": {"fp": 1, "fn": 9}, "metric": "mean_cost"}],
)
def test_another_metric_or_costs_end_accuracy_misleads(option):
    frame = people().assign(y=lambda rows: (rows.a > 1.2) * 1)
    study = seal(frame, metric="accuracy")
    study.run("tree").cross_validate(tree(), cv=2)
    assert f"{next(iter(option))}=" in message(study, "accuracy-misleads")
    assert "accuracy-misleads" not in findings(seal(frame, **option))


def test_withdrawing_a_run_and_repeating_it_on_the_same_folds_ends_folds_differ(guard):
    study = seal()
    study.run("shallow").cross_validate(tree(1))
    study.run("deep").cross_validate(tree(2), cv=KFold(3))
    assert "`guard withdraw`" in message(study, "folds-differ")
    guard("withdraw", "deep", "--reason", "other folds")
    study.run("deep").cross_validate(tree(2))
    assert "folds-differ" not in findings(study)
    assert study.report().runs_frame()["rank"].count() == 2


def test_the_audit_says_who_took_a_look_that_the_ledger_lacks(guard, monkeypatch):
    monkeypatch.setenv("GUARD_AUTHOR", "analyst")
    study = seal()
    study.test.evaluate(fitted(study))
    for file in Path(".guard").glob("ledger.db*"):
        file.unlink()
    monkeypatch.setenv("GUARD_AUTHOR", "reviewer")
    assert "`guard audit` says who" in message(seal(), "history-missing")
    assert "analyst took 1 look" in " ".join(guard("audit").stdout.split())


def test_a_metric_without_a_baseline_is_compared_with_one_that_is_passed():
    def hit(label, prediction):
        return float(label == prediction)

    metric = hg.Metric("hit", hit, greater_is_better=True, per_row=True, bounds=(0, 1), version=1)
    study = seal(metric=metric, reserve_size=100)
    study.test.evaluate(fitted(study))
    assert "pass baseline=" in study.report().to_markdown()
    study.reserve.evaluate(fitted(study), baseline=lambda X: np.zeros(len(X), int), reason="end")
    assert study.report().to_dict()["verdicts"]["beats_baseline"] is True


def test_the_last_line_of_an_import_runs_as_it_stands(guard):
    Path("old runs.csv").write_text("name,test_accuracy\na,0.8\nb,0.9\n", encoding="utf-8")
    command = guard("import", "old runs.csv").stdout.splitlines()[-1].removeprefix("Next: guard ")
    assert "viewed at least twice" in " ".join(guard(*shlex.split(command)).stdout.split())
