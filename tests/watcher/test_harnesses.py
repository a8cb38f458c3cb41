"""Inspect and lm-evaluation-harness, run with mock models: watched live, and imported after."""

import json
import sys
from types import ModuleType

import pytest

import holdout_guard as hg
from holdout_guard.service.evaluations import recording

# The harnesses and their dependencies warn of their own deprecations and open files.
pytestmark = pytest.mark.filterwarnings("ignore")

QUESTIONS = [f"Is the number {n} even?" for n in range(12)]
ANSWERS = ["no" if n % 2 else "yes" for n in range(12)]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for variable in ("XDG_DATA_HOME", "XDG_CACHE_HOME", "HF_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "harness"))


@pytest.fixture
def calls():
    return []


@pytest.fixture
def inspect_eval(calls):
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import match

    def run(name="parity", fail_at=None, **options):
        def answer(messages, *_):
            calls.append(messages)
            if len(calls) == fail_at:
                raise RuntimeError("The model is down.")
            output = ModelOutput.from_content("mockllm", "yes")
            output.usage = ModelUsage()
            return output

        samples = [Sample(q, target=a) for q, a in zip(QUESTIONS, ANSWERS, strict=True)]
        task = inspect_ai.Task(samples, scorer=match(), name=name)
        model = get_model("mockllm/model", custom_outputs=answer)
        options |= {"display": "none", "ctl_server": False, "log_dir": "logs"}
        return inspect_ai.eval(task, model=model, **options)[0]

    return run


@pytest.fixture
def lm_evaluate(calls):
    pytest.importorskip("lm_eval")
    import datasets
    from lm_eval import evaluator
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.models.dummy import DummyLM
    from lm_eval.tasks import TaskManager

    class Agreeable(DummyLM):
        def generate_until(self, requests, **_):
            calls.extend(requests)
            return ["Yes"] * len(requests)

    def config(name, shots):
        rows = datasets.Dataset.from_dict({"q": QUESTIONS, "a": ANSWERS})
        first = {"function": "take_first"}
        return {
            "task": name,
            "custom_dataset": lambda **_: datasets.DatasetDict(test=rows),
            "test_split": "test",
            "doc_to_text": name + ": {{q}}",
            "doc_to_target": "a",
            "num_fewshot": shots,
            "output_type": "generate_until",
            "metric_list": [{"metric": "exact_match", "higher_is_better": True}],
            "filter_list": [
                {"name": "lower", "filter": [{"function": "lowercase"}, first]},
                {"name": "strict", "filter": [first]},
            ],
        }

    def run(*names, shots=0, **options):
        tracker = EvaluationTracker(output_path="logs")
        results = evaluator.simple_evaluate(
            Agreeable(),
            tasks=[config(name, shots) for name in names],
            task_manager=TaskManager(include_defaults=False),
            evaluation_tracker=tracker,
            bootstrap_iters=0,
            **options,
        )
        samples = results.pop("samples")
        tracker.save_results_aggregated(results, samples)
        for name in names:
            tracker.save_results_samples(name, samples[name])

    return run


def imported(guard, *more):
    studies = json.loads(guard("import", "logs", "--format", "json", *more).stdout)["studies"]
    return [(each["looks"], each["new_looks"]) for each in studies]


def candidates(study, **where):
    listed = hg.load(study, **where).report().to_dict()["candidates"]["candidates"]
    return [(each["questions"], each["score"], bool(each["interval"])) for each in listed]


def test_inspect_counts_the_same_live_and_imported(inspect_eval, guard):
    with hg.watch("parity"):
        retried = inspect_eval(fail_at=5, max_samples=1, task_retry_attempts=1)
        inspect_eval(epochs=2, log_format="json")
        inspect_eval("renamed", sample_shuffle=3)
        inspect_eval(limit=3)
        inspect_eval(score=False)
    assert retried.status == "success"
    expected = [(12, 0.5, True)] * 3 + [(3, pytest.approx(2 / 3), True)]
    assert candidates("parity") == expected
    assert imported(guard) == [(4, 0)]
    assert imported(guard, "--ledger", "other.db") == [(4, 4)]
    assert candidates("parity", ledger="other.db") == expected


def test_inspect_is_refused_before_any_model_call(inspect_eval, calls, guard):
    logs = []
    with hg.watch("parity", policy="once"):
        inspect_eval()
    with pytest.raises(hg.HoldoutSpent), hg.watch("again"):
        logs.append(inspect_eval("renamed"))
    assert (len(calls), logs[0].status, logs[0].results) == (12, "error", None)
    assert imported(guard) == [(1, 0)]
    guard("reuse", "--reason", "a new model")
    with hg.watch("again"):
        inspect_eval()
    assert hg.load("parity").test.looks == 2


def test_a_fault_of_the_guard_refuses_only_under_a_policy(inspect_eval, calls, monkeypatch, capsys):
    monkeypatch.setattr(recording, "record_evaluations", lambda *_: 1 / 0)
    with pytest.raises(hg.GuardError, match="could not be recorded"), hg.watch("p", max_looks=3):
        inspect_eval()
    assert not calls
    with hg.watch("p"):
        assert inspect_eval(limit=1).status == "success"
    assert "a count may be too low" in capsys.readouterr().err


def test_lm_eval_counts_the_same_live_and_imported(lm_evaluate, guard):
    with hg.watch("parity"):
        lm_evaluate("plain", "polite")
        lm_evaluate("plain", limit=3, shots=1)
    expected = [(12, 0.5, True)] * 2 + [(3, pytest.approx(2 / 3), True)]
    assert candidates("parity") == expected
    assert imported(guard) == [(3, 0)]
    assert imported(guard, "--ledger", "other.db") == [(3, 3)]
    assert candidates("plain", ledger="other.db") == expected
    assert "examples-from-test" in guard("report").stdout


def test_lm_eval_runs_all_of_its_tasks_or_none(lm_evaluate, calls):
    with hg.watch("parity", max_looks=2):
        lm_evaluate("plain")
        with pytest.raises(hg.HoldoutSpent):
            lm_evaluate("polite", "rude")
    assert (len(calls), hg.load("parity").test.looks) == (12, 1)


def test_an_inspect_that_cannot_be_watched_is_refused_only_under_a_policy(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "inspect_ai._eval.run", ModuleType("inspect_ai._eval.run"))
    with hg.watch("p"):
        pass
    assert "cannot be watched" in capsys.readouterr().err
    with pytest.raises(hg.GuardError, match="cannot be watched"), hg.watch("p", max_looks=3):
        pytest.fail("The script ran.")
