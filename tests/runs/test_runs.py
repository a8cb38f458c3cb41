import json
import math
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from sklearn import model_selection as ms
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import holdout_guard as hg
from tests.cases import findings, fitted, people, quietly, seal, tree
from tests.processes import started_python

pytestmark = pytest.mark.usefixtures("either_backend")


def regression():
    return seal(people().assign(y=lambda f: f.a + f.b**2))


def test_an_exception_marks_the_run_failed_and_passes_on():
    study = seal()
    study.run("good").log_cv([0.7, 0.7])

    def script():
        with study.run("bad") as run:
            run.log_cv([0.9, 0.9])
            raise KeyError("x")

    with pytest.raises(KeyError):
        script()
    assert [run.status for run in hg.load().runs] == ["finished", "failed"]
    assert study.best().name == "good"


@pytest.mark.owner
def test_a_killed_process_shows_as_interrupted_and_a_clean_exit_as_finished():
    study = seal()
    script = """if True:
        import time, holdout_guard as hg
        with hg.load().run("killed"):
            print(flush=True)
            time.sleep(600)
    """
    with started_python("-c", script) as child:
        child.first_line()
        assert study.runs[0].status == "running"
        child.kill()
    subprocess.run(
        [sys.executable, "-c", "import holdout_guard as hg; hg.load().run('idle')"], check=True
    )
    assert [run.status for run in study.runs] == ["interrupted", "finished"]


@pytest.mark.owner
def test_a_run_records_its_author_commit_and_libraries(guard, monkeypatch, project):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], text=True).strip()

    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    monkeypatch.setenv("GUARD_AUTHOR", "tester")
    study = seal()
    study.run("clean").log_cv([0.5])
    (project / "pyproject.toml").write_text("# changed")
    study.run("dirty").log_cv([0.5])
    clean, dirty = (
        json.loads(guard("show", n, "--format", "json").stdout) for n in ("clean", "dirty")
    )
    assert (clean["who"], clean["commit"]) == ("tester", git("rev-parse", "HEAD"))
    assert (clean["dirty"], dirty["dirty"]) == (False, True)
    assert clean["versions"]["scikit-learn"] == sklearn.__version__
    assert "ledger.db" not in git("status", "--porcelain", "-uall")


def test_parameters_of_any_type_are_kept_and_repeat():
    def script():
        params = {
            "n": np.int64(3),
            "f": lambda x: x,
            "m": tree(),
            "sizes": (8, 4),
            "gap": np.nan,
            5: {0: 1},
        }
        model = make_pipeline(FunctionTransformer(lambda X: X * 2), tree())
        with seal().run("odd", params=params, tags=["a"]) as run:
            run.cross_validate(model)
            run.log_params({"rate": np.float32(0.5)})

    script()
    script()
    (run,) = hg.load().runs
    params = run.params
    assert (params["n"], params["sizes"], params["5"], params["rate"]) == (3, (8, 4), {0: 1}, 0.5)
    assert params["decisiontreeclassifier__max_depth"] == 3
    assert math.isnan(params["gap"])
    assert json.dumps(hg.load().report().to_dict(), allow_nan=False)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_scores_that_are_not_finite_are_kept_flagged_and_never_first(odd):
    study = seal()
    with pytest.warns(hg.GuardWarning, match="NaN or infinite"):
        study.run("odd").log_cv([0.9, odd])
    with pytest.raises(hg.BadInput, match="finite CV scores"):
        study.best()
    study.run("plain").log_cv([0.5, 0.5])
    runs = study.report().to_dict()["runs"]
    assert [run["name"] for run in runs] == ["plain", "odd"]
    assert runs[1]["cv"]["accuracy"] == {"folds": [0.9, None], "mean": None, "std": None}
    np.testing.assert_equal(hg.load().runs[0].cv["accuracy"].folds, [0.9, odd])
    assert "not finite" in str(study.report())


def test_best_ranks_this_objects_runs_or_else_all():
    seal().run("yesterday").log_cv([0.9, 0.9])
    study = seal()
    assert study.best().name == "yesterday"
    study.run("today").log_cv([0.6, 0.6])
    assert (study.best().name, hg.load().best().name) == ("today", "yesterday")


def test_several_models_in_one_run_each_keep_their_parameters_and_scores():
    study = seal()
    with study.run("loop") as run:
        for depth in (1, 2):
            run.log_params({"depth": depth})
            run.cross_validate(tree(depth))
        run.cross_validate(tree(2), study.train[0][["c"]])
    kept = [(r.params["depth"], r.params["max_depth"], r.status) for r in study.runs]
    assert kept == [(1, 1, "finished"), (2, 2, "finished"), (2, 2, "finished")]


def test_a_refused_look_or_a_later_mistake_does_not_demote_the_winner():
    study = seal()
    study.run("weak").log_cv([0.5, 0.5])
    study.test.evaluate(fitted(study, 1))

    def refused():
        with study.run("strong") as run:
            run.log_cv([0.9, 0.9])
            study.test.evaluate(fitted(study))

    with pytest.raises(hg.HoldoutSpent):
        refused()
    with pytest.raises(ValueError, match="not fitted"), study.runs[0]:
        study.test.evaluate(tree())
    assert [run.status for run in study.runs if run.cv] == ["finished", "failed"]
    assert study.best().name == "strong"


def test_an_exceptions_message_stays_out_of_the_ledger(project):
    with pytest.raises(ValueError, match="Wilhelmina"), seal().run():
        raise ValueError("unknown category Wilhelmina")
    assert b"Wilhelmina" not in (project / ".guard/ledger.db").read_bytes()


def test_a_negated_loss_under_a_name_of_its_own_ranks_lowest_first():
    study = regression()
    for name, folds in (("good", [-0.1, -0.2]), ("bad", [-0.8, -0.9])):
        study.run(name).log_cv({"fit_time": [1, 1], "test_mape": folds})
    assert study.best("mape").cv["mape"].folds == [0.1, 0.2]


def test_scores_that_look_like_r2_need_their_metric_named():
    study = seal(people().assign(y=lambda f: 1000 * f.a))
    with pytest.raises(hg.BadInput, match="look like r2"):
        study.run().log_cv([0.7, 0.8])
    assert list(study.run().log_cv([0.7, 0.8], metric="rmse")) == ["rmse"]


def test_a_search_on_leaky_folds_gets_a_warning():
    study = seal(people().assign(g=lambda f: f.id % 10), groups="g")
    search = ms.GridSearchCV(tree(), {"max_depth": [1]}).fit(*study.train)
    with pytest.warns(hg.GuardWarning, match="group on both sides"):
        study.run().log_cv(search)


def test_losses_lose_scikit_learns_sign_and_rank_lowest_first():
    study = regression()
    scores = ms.cross_validate(
        Ridge(),
        *study.train,
        scoring=["neg_root_mean_squared_error", "r2"],
        return_train_score=True,
    )
    got = study.run("ridge").log_cv(scores)
    assert got["rmse"].folds == list(-scores["test_neg_root_mean_squared_error"])
    assert got["rmse"].training_folds == list(-scores["train_neg_root_mean_squared_error"])
    study.run("worse").log_cv({"rmse": [9, 9], "r2": [0.99, 0.99]})
    assert (study.best().name, study.best("r2").name) == ("ridge", "worse")


def test_an_unnamed_score_is_never_taken_for_a_loss_that_it_cannot_be():
    study = regression()
    with pytest.warns(hg.GuardWarning, match="recorded as r2"):
        assert list(study.run().log_cv(ms.cross_validate(Ridge(), *study.train))) == ["r2"]
    with pytest.warns(hg.GuardWarning, match="ranked by r2"):
        study.best()
    with pytest.raises(hg.BadInput, match="Say what they are"):
        study.run().log_cv([-4.0, -5.0])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ([], "one number for each fold"),
        (0.8, "one number"),
        (["a"], "one number"),
        ({}, "no scores"),
        ([81, 79], "percentages"),
        (ms.GridSearchCV(tree(), {}), "Fit it"),
    ],
)
def test_what_is_no_fold_score_is_bad_input(scores, message):
    with pytest.raises(hg.BadInput, match=message):
        seal().run().log_cv(scores)


def test_every_candidate_of_a_search_is_a_run_and_its_look_finds_the_winner():
    def script():
        study = seal()
        search = ms.GridSearchCV(tree(), {"max_depth": np.arange(1, 5)}, cv=study.cv()).fit(
            *study.train
        )
        study.run("grid").log_cv(search)
        study.run("by hand").cross_validate(tree(9))
        study.test.evaluate(search)
        return study, search

    script()
    study, search = script()
    means = {run.params["max_depth"]: run.cv["accuracy"].mean for run in study.runs}
    assert [means[depth] for depth in range(1, 5)] == pytest.approx(
        search.cv_results_["mean_test_score"]
    )
    assert len(study.runs) == 5
    assert study.best().params["max_depth"] == search.best_params_["max_depth"]
    assert study.report().to_dict()["estimate"]["run"] == "grid"
    assert not {"folds-differ", "no-cv", "changed-after-look"} & findings(study).keys()


def test_a_halving_search_is_ranked_by_its_last_round():
    study = seal()
    search = ms.HalvingGridSearchCV(tree(), {"max_depth": range(1, 10)}, random_state=0).fit(
        *study.train
    )
    study.run("halving").log_cv(search)
    assert study.best().cv["accuracy"].mean == pytest.approx(search.best_score_)


def test_a_holdout_score_never_ranks_a_run():
    study = seal(policy="counted")
    study.run("weak").log_cv([0.5, 0.5])
    study.run("strong").log_cv([0.6, 0.6])
    with quietly():
        study.test.evaluate(fitted(study), run="weak")
        study.test.score(np.zeros(100), run="strong")
    assert study.best().name == "strong"


def test_parameters_logged_after_the_scores_stay_with_them():
    study = seal()
    with study.run("loop") as run:
        for depth in (1, 2, 5):
            run.log_cv([depth / 10] * 2)
            run.log_params({"depth": depth})
    assert [(r.params["depth"], r.cv["accuracy"].mean) for r in study.runs] == [
        (1, 0.1),
        (2, 0.2),
        (5, 0.5),
    ]


def test_parameters_that_could_be_either_models_get_a_warning():
    run = seal().run()
    run.log_params({"C": 1})
    run.log_cv([0.5])
    run.log_params({"depth": 3})
    with pytest.warns(hg.GuardWarning, match="unclear"):
        run.log_cv([0.6])
