"""A ladder answers only whether a look improved, and shows its scores once it is closed."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score

import holdout_guard as hg
from holdout_guard.ledger.storage.store import Ledger
from holdout_guard.service.contests import ladder
from tests.cases import (
    author,
    findings,
    fitted,
    holdout_of,
    killed_in,
    people,
    quietly,
    right_on,
    seal,
    standing,
    tree,
)


def sealed(frame=None, **options):
    """A ladder of 100 rows, whose default step is 0.05."""
    return seal(frame, **{"policy": "ladder", "max_looks": 20} | options)


def climb(study, *hits):
    return [study.test.score(right_on(study.test, each)).improved for each in hits]


def bound(hits, look, passed, budget=20):
    runs = math.comb(look - 1, passed)
    level = 0.05 / (budget * (passed + 1) * (passed + 2) * runs)
    return pytest.approx(stats.beta.ppf(level, hits, 100 - hits + 1))


def test_a_look_must_beat_the_champion_by_more_than_the_step(store):
    assert climb(sealed(), 60, 65, 64, 66, 50, 71, 72) == [
        True,
        False,
        False,
        True,
        *[False] * 2,
        True,
    ]


def test_a_result_has_the_answer_and_no_number():
    study = sealed()
    result = study.test.evaluate(fitted(study))
    assert (result.score, result.interval, result.confusion) == (None, None, None)
    assert (result.metrics, result.slices, result.improved) == ({}, [], True)
    assert repr(result) == f"Improved: this is your best so far. {result.stamp}"
    assert result.tags["holdout_guard.stamp"] in result._repr_html_()
    fresh = study.add_holdout("new", people(80, seed=1, first_id=900))
    assert fresh.evaluate(fitted(study)).improved is None


def test_nothing_that_an_open_ladder_records_or_shows_has_a_score(guard):
    study = sealed(goal=0.6)
    for name, hits in (("ada", 73), ("bob", 87)):
        with author(name):
            study.test.score(right_on(study.test, hits), run=name)
    commands = [("report", "--format", f) for f in ("text", "markdown", "json", "html")]
    commands += [("audit", "--format", f) for f in ("text", "json", "csv")]
    for command in ("status", "board", "runs", "check", "verify", "show ada"):
        commands += [(*command.split(), "--format", f) for f in ("text", "json")]
    with Ledger.open(None).read() as reader:
        texts = [repr(entry.event) for entry in reader.all_entries()]
    texts += [guard(*command).output for command in commands] + [study._repr_html_()]
    assert not [text for text in texts if "0.73" in text or "0.87" in text]
    report = study.report().to_dict()
    assert report["estimate"] is None
    assert [look["improved"] for look in report["looks"]] == [True, True]


def test_a_replay_repeats_the_answer_and_another_author_has_a_look_of_their_own():
    study = sealed()
    with author("ada"):
        assert climb(study, 60, 80, 70, 60, 70) == [True, True, False, True, False]
    assert study.test.looks == 3
    with author("bob"):
        result = study.test.score(right_on(study.test, 70))
    assert (result.improved, result.replay, study.test.looks) == (True, False, 4)


@pytest.mark.parametrize(
    "extra", [{"by": "a"}, {"metrics": ["f1"]}, {"metrics": {"own": accuracy_score}}, "baseline"]
)
def test_further_numbers_are_refused_at_no_cost(extra):
    study = sealed(people().assign(a=lambda frame: frame.a > 0))
    model = fitted(study)
    study.test.evaluate(model)
    with pytest.raises(hg.BadInput, match=r"is a ladder.* No look was spent"):
        study.test.evaluate(model, **({"baseline": model} if extra == "baseline" else extra))
    assert (study.test.looks, holdout_of(study)["replays"]) == (1, 0)


def test_the_labels_and_the_budget_stay_put_until_the_closing():
    study = sealed(max_looks=2)
    study.test.evaluate(fitted(study, 1), run="one")
    study.test.evaluate(fitted(study, 3), run="three")
    more = pd.concat([people(), people(60, seed=1, first_id=900)])
    doors = [
        (hg.HoldoutSpent, lambda: study.test.open(reason="why")),
        (hg.HoldoutSpent, lambda: study.test.allow_reuse(reason="why")),
        (hg.HoldoutSpent, lambda: study.test.evaluate(fitted(study, 5))),
        (hg.LeakError, lambda: study.refit(tree(3))),
        (hg.SealConflict, lambda: seal(resplit="why")),
        (hg.SealConflict, lambda: seal(more, period="next")),
    ]
    for error, door in doors:
        with pytest.raises(error, match=r"study\.test\.close\("):
            door()
    with pytest.raises(hg.BadInput, match="no holdout has scored"):
        study.compare("one", "three")
    assert study.test.looks == 2
    study.test.close(reason="done")
    assert study.refit(tree(3)).tree_.n_node_samples[0] == 500


@pytest.mark.parametrize(
    "change", [{"policy": "counted"}, {"max_looks": 30}, {"step": 0.01}, {"metric": "f1"}]
)
def test_the_rules_are_fixed_by_the_first_look(change):
    climb(sealed(), 60)
    with pytest.raises(hg.SealConflict):
        seal(**change)


def test_an_argument_that_is_left_out_keeps_its_value():
    sealed(step=0.1)
    assert holdout_of(seal(max_looks=9))["ladder"]["step"] == 0.1
    test = holdout_of(seal(step=0.2))
    assert (test["policy"], test["max_looks"], test["ladder"]["step"]) == ("ladder", 9, 0.2)
    assert holdout_of(seal(policy="counted"))["ladder"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy": "ladder"}, "needs max_looks"),
        ({"step": 0.1}, "step is for"),
        ({"policy": "counted", "step": 0.1}, "step is for"),
        *(({"policy": "ladder", "step": bad}, "above 0") for bad in (0, -1, math.nan, "1", True)),
        ({"policy": "ladder", "max_looks": 5, "metric": "log_loss"}, "with step="),
    ],
)
def test_a_ladder_that_is_not_whole_is_refused(project, options, words):
    with pytest.raises(hg.BadInput, match=words):
        seal(**options)
    assert not (project / ".guard").exists()


def test_rows_whose_labels_were_seen_cannot_become_a_ladder():
    seal().test.close(reason="done")
    with pytest.raises(hg.SealConflict, match="cannot become a ladder"):
        sealed()
    with pytest.raises(hg.BadInput, match='"once" or "counted"'):
        hg.watch("w", policy="ladder", max_looks=5).__enter__()


def test_a_second_name_climbs_the_same_ladder_by_the_same_rules():
    climb(sealed(), 60)
    with quietly():
        same, other = seal(name="same"), seal(name="other", metric="recall")
    assert climb(same, 62) == [False]
    with pytest.raises(hg.SealConflict, match="was judged by accuracy"):
        climb(other, 90)


def test_a_watched_script_cannot_score_an_open_ladder_itself():
    study, frame = sealed(), people().set_index("id")
    model, X = fitted(study), study.test.features()
    with pytest.raises(hg.HoldoutSpent, match="is a ladder"), hg.watch("s"):
        model.score(X, frame.y[X.index])
    with hg.watch("s"):
        assert study.test.evaluate(model).improved
    assert study.test.looks == 1


def test_a_loss_passes_by_falling():
    frame = people().assign(y=lambda rows: rows.a)
    study = sealed(frame, step=0.1)
    truth = study.test.features().a
    assert [study.test.score(truth + e).improved for e in (1, 0.95, 2, 0.8)] == [1, 0, 0, 1]
    study.test.close(reason="done")
    estimate = study.report().to_dict()["estimate"]
    assert (estimate["score"], estimate["lower_bound"]) == (pytest.approx(0.8), None)


def test_new_data_can_be_a_ladder_whose_champion_leads():
    study, new = seal(), people(100, seed=1, first_id=900)
    fresh = study.add_holdout("new", new, policy="ladder", max_looks=5, step=0.1)
    assert [fresh.score(right_on(fresh, n, new)).improved for n in (60, 75, 80)] == [1, 1, 0]
    fresh.close(reason="done")
    assert study.report().to_dict()["estimate"]["score"] == 0.75


def test_the_closed_report_has_the_selection_score_and_the_bound(guard, store):
    study = sealed(reserve_size=50, goal=0.5)
    assert sum(climb(study, 60, 55, 70, 80, *range(73, 80), 83)) == 3
    assert "used up" not in study.test.stamp
    guard("check", "--strict")
    closed = study.test.close(reason="done")
    report = study.report().to_dict()
    assert report["holdouts"][0]["ladder"] == {
        **{"looks": 12, "passes": 3, "step": 0.05},
        **{"selection_score": 0.8, "lower_bound": bound(80, 4, 2)},
    }
    estimate = report["estimate"]
    assert (estimate["look"], estimate["score"], estimate["interval"]) == (4, 0.8, None)
    assert estimate["stamp"].endswith("12 times, on a ladder, so the score is a selection score.")
    assert report["looks"][-1]["metrics"]["accuracy"] == 0.83
    assert (closed.predictions == closed.y).sum() == 80
    assert report["verdicts"]["goal_cleared"]
    assert "study.reserve.evaluate" in report["next_step"]
    assert set(findings(study).values()) == {"note"}
    guard("check", "--strict")
    for name in ("r.txt", "r.md", "r.json", "r.html"):
        guard("report", "-o", name)
        assert "word for word" in " ".join(guard("verify", name).output.split())


def test_a_goal_that_only_the_selection_score_clears_is_not_met():
    study = sealed(goal=0.75)
    climb(study, 60, 80)
    study.test.close(reason="done")
    assert not any(study.report().to_dict()["verdicts"].values())


def test_the_bound_allows_for_the_answers_of_every_author(guard):
    study = sealed()
    for name, hits in (("ada", (60, 70, 65)), ("bob", (50, 90)), ("cy", (40,))):
        with author(name):
            climb(study, *hits)
    study.test.close(reason="done")
    rows = json.loads(guard("board", "--format", "json").output)
    # Bob's first pass was certain, so his second follows two passes, and Cy's three.
    assert [(row["who"], row["lower_bound"]) for row in rows] == [
        *(("bob", bound(90, 5, 2)), ("ada", bound(70, 2, 1)), ("cy", bound(40, 6, 3)))
    ]


def test_a_look_outside_the_ladder_voids_the_bound():
    study = sealed()
    climb(study, *range(60, 70))
    study.test.close(reason="done")
    study.test.declare(looks=1, reason="a notebook")
    assert holdout_of(study)["ladder"]["lower_bound"] is None
    assert "used up" in study.test.stamp


def test_a_script_that_climbs_and_closes_can_run_again():
    def script():
        study = sealed()
        results = [study.test.score(right_on(study.test, hits)) for hits in (60, 62, 70)]
        study.test.close(reason="done")
        return results, standing(study)

    (_, before), (results, after) = script(), script()
    assert before == after
    assert [(r.improved, r.score, r.interval) for r in results] == [
        *((True, 0.6, None), (False, 0.62, None), (True, 0.7, None))
    ]


def test_reuse_after_the_closing_is_stamped_as_after_open():
    study = sealed()
    climb(study, 60)
    study.test.close(reason="done")
    study.test.allow_reuse(reason="why")
    with quietly():
        result = study.test.score(right_on(study.test, 90))
    assert (result.score, result.improved) == (0.9, None)
    assert "viewed at least twice" in result.stamp


def test_a_look_that_was_killed_before_its_answer_is_finished_in_its_order():
    study = sealed()
    for hits in (60, 80):
        with killed_in(ladder, "judge"):
            climb(study, hits)
    assert climb(hg.load(), 70, 80, 60) == [False, True, True]
    assert study.test.looks == 3


def test_a_killed_look_whose_rows_were_purged_does_not_block_the_ladder(guard):
    with killed_in(ladder, "judge"):
        climb(sealed(), 60)
    study = seal(people().assign(more=lambda frame: frame.a**2))
    guard("purge", "--yes")
    assert climb(study, 70) == [True]


def test_a_closing_that_was_killed_is_finished_by_the_next():
    study = sealed()
    with killed_in(ladder, "judge"):
        climb(study, 60)
    with killed_in(ladder, "reveal"):
        study.test.close(reason="done")
    assert "Repeat it" in study.report().to_dict()["next_step"]
    hg.load().test.close(reason="done")
    assert holdout_of(study)["ladder"]["selection_score"] == 0.6


def test_racing_looks_get_the_answers_of_their_order(store):
    study = sealed()
    given = [right_on(study.test, hits) for hits in (50, 90, 60, 53, 70, 93, 80, 63)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda each: hg.load().test.score(each).improved, given))
    study.test.close(reason="done")
    best, looks = 0, study.report().to_dict()["looks"]
    for look in looks:
        assert look["improved"] == (look["metrics"]["accuracy"] > best + 0.05)
        best = look["metrics"]["accuracy"] if look["improved"] else best
    assert sum(answers) == sum(look["improved"] for look in looks)


def test_the_champion_is_scored_again_on_the_rows_that_remain(guard):
    study = sealed()
    wrong = right_on(study.test, 60).index[80:]
    climb(study, 60)
    with quietly():
        study = seal(people().drop(index=wrong))
    guard("purge", "--yes")
    assert climb(study, 62, 70) == [False, True]  # The champion now has 60 of 80.
    study.test.close(reason="done")
    looks = study.report().to_dict()["looks"]
    assert [look["metrics"]["accuracy"] for look in looks] == [60 / 80, 62 / 80, 70 / 80]


def test_a_users_metric_and_weights_judge_the_looks():
    def right(y_true, y_pred):
        return float(y_true == y_pred)

    metric = hg.Metric("right", right, greater_is_better=True, per_row=True, bounds=(0, 1))
    frame = people().assign(w=np.arange(500) % 3 + 1.0)
    study = sealed(frame, metric=metric, weights="w")
    assert climb(study, 50, 51, 80) == [True, False, True]
    with pytest.raises(hg.BadInput, match="a ledger keeps no code"):
        hg.load().test.close(reason="done")
    assert not holdout_of(study)["closed"]
    weights = frame.w[study.test.close(reason="done").y.index].to_numpy()
    ladder_ = holdout_of(study)["ladder"]
    assert ladder_["selection_score"] == pytest.approx(weights[:80].sum() / weights.sum())
    assert ladder_["lower_bound"] is None


def test_the_commands_climb_and_close(guard, project):
    people().to_csv("d.csv", index=False)
    ladder_ = ("--policy", "ladder", "--max-looks", 3, "--step", 0.1)
    guard("seal", "d.csv", "--target", "y", "--key", "id", *ladder_)
    for hits in (60, 68):
        right_on(hg.load().test, hits).to_csv(f"{hits}.csv")
    shown = json.loads(guard("score", "60.csv", "--format", "json").output)
    assert (shown["improved"], shown["score"], shown["interval"]) == (True, None, None)
    assert guard("score", "68.csv").output.startswith("Not improved")
    assert "guard close --reason" in guard("reuse", "--reason", "why", code=1).output
    files = set(project.iterdir())
    assert "0.600" in guard("close", "--reason", "done").output
    assert set(project.iterdir()) == files
    people(60, seed=1, first_id=900).to_csv("new.csv", index=False)
    guard("add", "new.csv", "--name", "new", *ladder_)
    assert holdout_of(hg.load(), "new")["ladder"]["step"] == 0.1
