"""Importing the logs of LLM evaluation harnesses: hand-written ones, and real ones if at hand."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import holdout_guard as hg

pytestmark = pytest.mark.filterwarnings("default::holdout_guard.GuardWarning")


def question(number):
    return f"What is the successor of {number}?"


def inspect_log(run, right, rows=range(40), task="sums", scorer="match", **header):
    """Return a log in which the questions with the numbers in `right` were answered correctly."""
    samples = [
        {
            "id": place,
            "epoch": 1,
            "input": question(n),
            "target": str(n + 1),
            "scores": {scorer: {"value": "C" if n in right else "I"}},
        }
        for place, n in enumerate(rows)
    ]
    accuracy = sum(n in right for n in rows) / len(samples)
    scores = [{"name": scorer, "metrics": {"accuracy": {"value": accuracy}}}]
    return {
        "status": "success",
        "eval": {
            "task": task,
            "task_id": run,
            "created": "2025-03-01T10:00:00+01:00",
            "model": run,
            "model_args": {"api_key": "hunter2"},
            "dataset": {"name": task, "samples": 40},
        },
        "results": {"total_samples": len(samples), "scores": scores},
        "samples": samples,
    } | header


def save(name, log):
    Path("logs").mkdir(exist_ok=True)
    Path("logs", name).write_text(json.dumps(log))


@pytest.fixture
def imported(guard):
    def run(path="logs", *more):
        studies = json.loads(guard("import", path, "--format", "json", *more).stdout)["studies"]
        return {each["study"]: each["looks"] for each in studies}

    return run


def report(study):
    return hg.load(study).report().to_dict()


def main_scores(study):
    return [round(next(iter(look["metrics"].values())), 3) for look in report(study)["looks"]]


def test_the_best_of_one_prompts_runs_comes_with_its_other_scores(imported, guard):
    for name, right in {"a": range(30), "b": range(10)}.items():
        log = inspect_log(name, right)
        log["eval"]["model"] = "small"
        save(f"{name}.json", log)
    imported()
    assert "ran 2 times, with scores from 0.250 to 0.750" in " ".join(
        guard("report").stdout.split()
    )


def test_candidates_are_ranked_compared_and_corrected(imported, guard):
    for name, right in {"a": range(30), "b": range(2, 31), "c": range(5)}.items():
        save(f"{name}.json", inspect_log(name, right, task=f"task-{name}"))
    assert imported() == imported() == {"task-a": 3}
    found = report("task-a")
    best, close, far = found["candidates"]["candidates"]
    assert (best["score"], best["interval"]["exact"]) == (0.75, True)
    assert [best["interval"]["low"], best["interval"]["high"]] == pytest.approx(
        [0.588, 0.873], abs=1e-3
    )
    assert [each["against_best"]["told_apart"] for each in (close, far)] == [False, True]
    assert 0.7 < found["candidates"]["corrected"] < 0.75
    assert found["holdouts"][0]["best"]["corrected"] == found["candidates"]["corrected"]
    for suffix in ("md", "html", "json"):
        guard("report", "-o", f"report.{suffix}")
        guard("verify", f"report.{suffix}")
    for text in (guard("report").stdout, guard("audit").stdout, Path("report.html").read_text()):
        prose = text.partition("Holdout Guard signature")[0]  # A signature has random letters.
        assert [word for word in ("CV", "refit", "hunter2", "successor") if word in prose] == []


def test_a_trial_on_few_questions_counts_in_part_and_cannot_win(imported):
    save("trial.json", inspect_log("trial", range(4), rows=range(4)))
    imported()
    save("whole.json", inspect_log("whole", range(20), rows=range(39, -1, -1)))
    assert imported() == {"sums": 2}
    assert report("sums")["estimate"]["score"] == 0.5
    assert "1 look covered 10% of its rows" in hg.load("sums").test.stamp


def test_other_questions_under_one_name_are_another_study(imported):
    save("a.json", inspect_log("a", range(9)))
    save("b.json", inspect_log("b", range(9), rows=range(100, 140)))
    assert imported() == {"sums": 1, "sums-2": 1}


def test_a_few_shared_questions_count_on_both_sides(imported):
    save("a.json", inspect_log("a", range(9)))
    save("b.json", inspect_log("b", range(9), rows=range(36, 76), task="later"))
    assert imported() == imported() == {"sums": 2, "later": 2}
    assert report("later")["estimate"]["score"] == 0


def test_a_retry_completes_its_look_and_another_scorer_is_a_new_one(imported, store):
    save("1.json", inspect_log("a", range(3), rows=range(5), status="error", results=None))
    assert imported() == {"sums": 1}
    save("2.json", inspect_log("a", range(10)))
    assert imported() == {"sums": 1}
    save("3.json", inspect_log("a", range(20), scorer="includes"))
    assert imported() == imported() == {"sums": 2}
    assert main_scores("sums") == [0.25, 0.5]


def test_bad_files_are_named_and_stop_no_other(guard):
    log = inspect_log("a", range(9))
    save("good.json", log)
    save("settings.json", {"theme": "dark"})
    save("fields.json", log | {"samples": [{"id": 1}]})
    Path("logs/cut.json").write_text(json.dumps(log)[:300])
    Path("logs/empty.eval").touch()
    with zipfile.ZipFile("logs/huge.eval", "w") as archive:
        archive.writestr("header.json", "{}")
        archive.filelist[0].file_size = 2**30
    found = json.loads(guard("import", "logs", "--format", "json").stdout)
    assert [study["looks"] for study in found["studies"]] == [1]
    causes = {Path(file).name: cause for file, cause in found["skipped"].items()}
    assert causes.keys() == {"cut.json", "empty.eval", "fields.json", "huge.eval"}
    assert "limit" in causes["huge.eval"]
    assert "cut.json: it is cut short" in guard("import", "logs/cut.json", code=2).stderr


def test_only_the_imported_tasks_are_said_to_be_cut_short(guard):
    tasks, time = ("sums", "products"), "2026-01-21T03-44-18.458309"
    results = {
        "results": {task: {"exact_match,none": 0.5} for task in tasks},
        "configs": {task: {"task": task, "dataset_path": task} for task in tasks},
        "n-samples": {task: {"original": 40, "effective": 40} for task in tasks},
        "config": {"model": "small"},
    }
    save(f"results_{time}.json", results)
    for task in tasks:
        Path(f"logs/samples_{task}_{time}.jsonl").touch()
    warning = guard("import", "logs", "--experiment", "sums").stderr
    assert "samples_sums" in warning
    assert "samples_products" not in warning
    assert "samples_products" in guard("import", "logs").stderr


def test_a_dry_run_writes_nothing(imported):
    save("a.json", inspect_log("a", range(9)))
    assert imported("logs", "--dry-run") == {"sums": 1}
    assert not Path(".guard").exists()
    imported()
    save("b.json", inspect_log("b", range(9)))
    assert imported("logs", "--dry-run") == {"sums": 2}
    assert hg.load("sums").test.looks == 1


def test_logs_of_a_sealed_studys_questions_count_against_it(imported):
    rows = pd.DataFrame({"q": map(question, range(40)), "a": [f"is {n}" for n in range(40)]})
    study = hg.seal("quiz", rows, "a", task="freeform", test_size=10)
    tested, trained = list(study.test.features().index), list(study.train[0].index)
    save("tuning.json", inspect_log("a", trained, rows=trained))
    assert imported() == {"quiz-tuning": 1}
    assert study.test.looks == 0
    save("final.json", inspect_log("b", tested[:7], rows=tested))
    assert imported() == imported() == {"quiz-tuning": 1, "quiz": 1}
    assert report("quiz")["estimate"]["score"] == 0.7
    with pytest.raises(hg.HoldoutSpent):
        study.test.score(["is 1"] * 10)


def test_each_prompt_and_provider_of_promptfoo_is_a_candidate(imported):
    results = [
        {
            "promptIdx": index,
            "provider": {"id": "echo"},
            "vars": {"text": question(n)},
            "success": n < right,
            "score": float(n < right),
        }
        for index, right in enumerate((2, 6))
        for n in [*range(8)] * 2
    ]
    prompts = [{"raw": "Say {{text}}", "label": label} for label in ("short", "Say {{text}}")]
    save("out.json", {"evalId": "e1", "results": {"prompts": prompts, "results": results}})
    assert imported("logs/out.json") == imported() == {"out": 2}
    best, other = report("out")["candidates"]["candidates"]
    assert (best["score"], best["questions"], other["name"]) == (0.75, 8, "echo short")


def test_real_logs_of_two_tasks_in_ci(imported, data_dir):
    assert imported(data_dir / "logs/inspect-dns-ci") == {
        "dns_spf_eval": 12,
        "dns_conflict_eval": 12,
    }
    assert main_scores("dns_spf_eval") == [1, 0.333, 0.833, 1, 0, 0, 0, 0, 0, 0.167, 0.5, 0.5]
    conflict = [0.667, 0.667, 1, 0.333, 0, 0, 0, 0, 0, 0.333, 0.333, 0.667]
    assert main_scores("dns_conflict_eval") == conflict


def test_real_cancelled_unscored_and_retried_logs(imported, data_dir):
    assert imported(data_dir / "logs/inspect-edge") == {"popularity": 2, "testtaskname": 1}
    assert (main_scores("popularity"), main_scores("testtaskname")) == ([0, 0.8], [0.667])


def test_real_logs_with_limits_and_without_samples(imported, data_dir):
    studies = imported(data_dir / "logs/every-eval-ever")
    assert {study: sorted(main_scores(study)) for study in studies} == {
        "arc_easy": [0.333, 1],
        "pubmedqa": [1],
        "simpleqa_verified": [0.431],
        "math_perturbed_full": [0],
        "math_rephrased_full": [0],
    }
    assert report("math_perturbed_full")["estimate"]["interval"] is None


def test_real_results_with_two_filters_and_a_group(imported, data_dir):
    studies = imported(data_dir / "logs/lmeval-pyfade")
    assert (len(studies), set(studies.values())) == (15, {2})
    scores = [list(look["metrics"].values()) for look in report("gsm8k")["looks"]]
    assert sorted(scores) == [[0.75, 0.78], [0.77, 0.81]]


def test_imports_go_on_after_a_purge_of_an_archived_study(imported, guard):
    save("a.json", inspect_log("a", range(9)))
    save("b.json", inspect_log("b", range(20)))
    imported()
    guard("archive", "sums", "--reason", "done")
    assert "2 sets of predictions" in guard("purge", "--yes").stdout
    save("c.json", inspect_log("c", range(30)))
    save("d.json", inspect_log("d", range(9), rows=range(100, 140), task="other"))
    assert imported() == {"sums": 3, "other": 1}
    assert main_scores("sums") == [0.225, 0.5, 0.75]
    guard("verify")


@pytest.mark.parametrize("limit", [4, [10, 14]])
def test_an_early_trial_of_inspect_without_samples_cannot_win(imported, limit):
    save("whole.json", inspect_log("whole", range(20)))
    results = {"scorer": {"name": "match"}, "metrics": {"accuracy": {"value": 1.0}}}
    trial = inspect_log("trial", range(40), samples=None, results=results)
    trial["eval"]["config"] = {"limit": limit}
    save("trial.json", trial)
    assert imported() == {"sums": 2}
    ranked = report("sums")["candidates"]["candidates"]
    assert [(each["rank"], each["questions"]) for each in ranked] == [(1, 40), (None, 4)]


def test_a_folder_gives_its_training_logs_and_its_evaluation_logs(imported, guard):
    save("a.json", inspect_log("a", range(9)))
    Path("logs/sums.csv").write_text("epoch,loss,val_acc\n0,0.9,0.5\n1,0.5,0.7\n")
    metrics = ("--test-metric", "val_acc", "--test-metric", "match/accuracy")
    expected = {"sums": 2, "sums-2": 1}
    assert imported("logs", *metrics, "--dry-run") == expected
    assert imported("logs", *metrics) == imported() == expected
    assert guard("import", "logs").stdout.count("Added 0 new runs") == 2
    assert "--experiment" in guard("import", "logs", "--study", "one", code=2).stderr


def test_a_damaged_evaluation_log_stops_no_training_log(imported):
    save("settings.json", {})
    Path("logs/empty.eval").touch()
    Path("logs/digits.csv").write_text("epoch,loss,test_acc\n0,0.9,0.5\n1,0.5,0.7\n")
    assert imported() == {"digits": 2}


def test_early_promptfoo_tells_settings_apart_and_counts_no_outage(imported):
    prompt, results, body = {"raw": "Say {{text}}", "display": "Say {{text}}"}, [], []
    for n in range(8):
        graded = [{"pass": n < right, "gradingResult": {"score": 0}} for right in (2, 6)]
        cells = [each | {"provider": "echo"} for each in (*graded, {"pass": False})]
        body.append({"vars": [question(n)], "outputs": cells})
        for cell in cells:
            response = {"output": "yes"} if "gradingResult" in cell else {"error": "down"}
            result = {"prompt": prompt, "provider": {"id": "echo"}, "vars": {"text": question(n)}}
            results.append(result | {"success": cell["pass"], "response": response})
    table = {"head": {"prompts": [prompt] * 3, "vars": ["text"]}, "body": body}
    save("out.json", {"results": results, "stats": {}, "table": table})
    save("outage.json", {"results": results[2::3], "stats": {}})
    assert list(imported().values()) == [2]
    assert main_scores(None) == [0.25, 0.75]


def test_the_model_card_gives_the_correction_and_speaks_of_no_training(imported, guard):
    save("a.json", inspect_log("a", range(30)))
    save("b.json", inspect_log("b", range(2, 31)))
    imported()
    card = guard("report", "--format", "model-card").stdout.partition("<!--")[0]
    assert "Corrected for picking the best" in card
    assert [word for word in ("CV", "training rows", "tracker") if word in card] == []


@pytest.mark.parametrize("limit", [5, 0.1])
def test_early_results_of_lm_eval_name_their_checkpoints_and_rank_no_trial(imported, limit):
    for step, score, own_limit in ((1, 0.5, None), (2, 0.6, None), (3, 1.0, limit)):
        config = {"model_args": f"pretrained=tiny,revision=step{step}", "limit": own_limit}
        results = {"piqa": {"acc": score}}
        save(f"{step}.json", {"results": results, "versions": {"piqa": 0}, "config": config})
    assert imported() == {"piqa": 3}
    best, _, trial = report("piqa")["candidates"]["candidates"]
    assert best["name"].startswith("tiny revision=step2")
    assert (trial["score"], trial["rank"]) == (1.0, None)
