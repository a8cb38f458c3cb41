"""The top of a report, as a manager reads it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge

import holdout_guard as hg
from holdout_guard.metrics.builtin import BUILT_IN
from holdout_guard.report.analysis import meaning
from holdout_guard.text import printable
from tests.cases import fitted, guesses, people, quietly, right_on, seal
from tests.report.pages import parse, text_of, with_id


def flat(text):
    return " ".join(str(text).split())


def test_a_large_score_has_its_units_its_gain_and_separated_thousands():
    study = seal(people().assign(y=lambda rows: 300_000 * rows.a + 90_000 * rows.c))
    score = study.test.evaluate(Ridge(30).fit(*study.train[:2])).score
    report = study.report()
    baseline = report.to_dict()["estimate"]["baseline"]["score"]
    page = parse(report.to_html())
    assert score > 1000
    assert with_id(page, "score") == [f"{score:,.1f}"]
    for top in (text_of(page).partition("Findings")[0], flat(report).partition("Findings")[0]):
        assert 'in the units of "y"' in top
        assert f"{baseline - score:,.1f} better than the best constant prediction" in top


def test_every_built_in_metric_has_a_meaning():
    assert set(BUILT_IN) <= set(meaning._MEANINGS)


def test_a_score_that_was_only_reported_is_given_no_meaning(report_of):
    assert "Meaning:" not in str(report_of("self_reported"))


def test_the_stamp_and_the_next_step_stand_once(report):
    record = report.to_dict()
    stamp = (record["estimate"] or record["holdouts"][0])["stamp"]
    facts = ["".join(printable(each).split()) for each in (stamp, record["next_step"])]
    for page in (str(report), text_of(parse(report.to_html()))):
        assert ["".join(page.split()).count(fact) for fact in facts] == [1, 1]
        assert flat(page).count("For a clean score, use rows that nobody has viewed.") <= 1


def test_a_closed_reserves_sentences_stand_once(served):
    owner = seal(reserve_size=60)
    for seed, name in enumerate(("ada", "bo")):
        reserve = served.load(name).reserve
        reserve.submit(guesses(reserve, seed))
    owner.reserve.close(reason="the end")
    for page in (flat(owner.report()), text_of(parse(owner.report().to_html()))):
        assert page.count("so the best score is optimistic") == 1
        assert page.count("It is the best of 2 entries") == 1


@pytest.mark.parametrize(
    ("options", "is_constant", "reason"),
    [({}, True, "no gain over the baseline"), ({"goal": 0.99}, False, "misses the goal")],
)
def test_a_model_that_falls_short_is_not_advised_for_deployment(options, is_constant, reason):
    study = seal(people(1000), **options)
    study.test.evaluate(DummyClassifier().fit(*study.train) if is_constant else fitted(study))
    advice = study.report().to_dict()["next_step"]
    assert reason in advice
    assert "refit" not in advice


def test_a_score_that_beats_its_cv_is_sent_to_unviewed_rows():
    rows = people(1000)
    study = seal(rows)
    study.run("leaky").log_cv([0.60, 0.61, 0.59])
    study.test.score(rows.y[study.test.features().index].to_numpy(), run="leaky")
    report = study.report().to_dict()
    assert "better-than-cv" in [finding["code"] for finding in report["findings"]]
    assert report["next_step"].startswith("For a clean score")


def test_a_verdict_that_seems_to_contradict_the_interval_says_why():
    rows = people(1000)
    study = seal(rows, max_looks=2)
    y = rows.y[study.test.features().index].to_numpy()
    at = np.arange(len(y))
    with quietly():
        study.test.score(np.where(at < 40, 1 - y, y), baseline=np.where(at < 48, 1 - y, y))
    assert "Beats the baseline? Yes." in flat(study.report())
    assert "The interval includes the baseline's score, but" in flat(study.report())


@pytest.mark.parametrize(
    ("size", "hits", "answer", "explanation"),
    [
        (
            2000,
            72,
            "No.",
            "includes the CV score, but this check is sharper than the interval, since it asks "
            "only whether the score is worse.",
        ),
        (2000, 70, "No.", ""),
        (500, 90, "No gap found.", "excludes the CV score, but that score is uncertain too."),
        (500, 80, "No gap found.", ""),
    ],
)
def test_the_cv_verdict_is_explained_only_where_it_seems_to_contradict_the_interval(
    size, hits, answer, explanation
):
    rows = people(size)
    study = seal(rows, test_size=100)
    study.run("net").log_cv([0.79, 0.80, 0.81])
    interval = study.test.score(right_on(study.test, hits, rows), run="net").interval
    verdict = flat(study.report()).partition("Agrees with CV? ")[2].partition(" Beats the")[0]
    assert verdict.startswith(answer)
    assert verdict.partition(" The interval ")[2] == explanation
    assert bool(explanation) == ((interval[0] <= 0.8 <= interval[1]) == (answer == "No."))


def test_a_score_that_equals_the_cv_score_is_not_called_better():
    rows = people(500)
    study = seal(rows, test_size=100)
    study.run("net").log_cv([0.79, 0.80, 0.81])
    study.test.score(right_on(study.test, 80, rows), run="net")
    assert "The accuracy is about the CV score of 0.800." in flat(study.report())


def test_the_policy_retired_is_explained_where_it_appears():
    study = seal()
    model = fitted(study)
    study.test.evaluate(model)
    assert "Retired:" not in flat(study.report()) + study.report().to_html()
    study.refit(model)
    for text in (flat(study.report()), study.report().to_html()):
        assert "Retired: a later model trains on these rows" in text


def test_a_prompt_is_not_told_to_be_refitted():
    sums = pd.DataFrame([(f"{n} plus 1?", f"{n + 1}") for n in range(120)], columns=["ask", "say"])
    study = hg.seal("sums", sums, "say", task="freeform", test_size=40)
    right_answers = sums.set_index("ask")["say"]
    with study.run("terse") as run:
        run.score(list(study.train[1]))
    study.test.score(list(right_answers[study.test.features()["ask"]]), run="terse")
    assert study.report().to_dict()["next_step"] == "Quote the estimate with its stamp."


def test_a_constant_that_was_chosen_in_hindsight_is_explained():
    rows = people().assign(y=lambda rows: rows.a + 100 * (rows.id >= 400))
    study = seal(rows[:400], test_data=rows[400:])
    study.test.score(np.random.default_rng(0).normal(95, 1, study.test.rows))
    report = study.report()
    assert report.to_dict()["estimate"]["baseline"]["score"] == pytest.approx(
        rows.y[400:].std(ddof=0)
    )
    assert "the best one in hindsight for the scored rows" in flat(report)
