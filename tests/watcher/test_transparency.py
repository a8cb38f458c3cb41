"""A watched script behaves as it does unwatched."""

import json
import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import SVC, LinearSVC

import holdout_guard as hg
from holdout_guard.cli import main
from tests.cases import people, tree

SCORING = """
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.tree import DecisionTreeClassifier
X, y = load_wine(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
def score(depth):
    model = DecisionTreeClassifier(max_depth=depth, random_state=0)
    return model.fit(X_train, y_train).score(X_test, y_test)
"""


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return name


def test_results_random_states_and_pickles_are_the_same_bit_for_bit():
    def script():
        np.random.seed(0)
        random.seed(0)
        frame, shared = people(200), np.random.RandomState(1)
        X_train, X_test, y_train, y_test = train_test_split(frame[["a", "b"]], frame.y)
        folds = KFold(2, shuffle=True, random_state=shared)
        search = GridSearchCV(tree(), {"max_depth": [1, 2]}, cv=KFold(2, shuffle=True))
        models = [RandomForestClassifier(3), DummyClassifier(strategy="uniform"), search]
        scores = [model.fit(X_train, y_train).score(X_test, y_test) for model in models]
        scores += list(cross_val_score(tree(), X_train, y_train, cv=folds))
        pickles = [
            pickle.dumps(x) for x in (models[0], models[1].predict, sklearn.metrics.f1_score)
        ]
        return scores, pickles, X_test.to_json(), shared.rand()

    plain = script(), np.random.rand(), random.random()
    with hg.watch("w"):
        results = script()
    assert (results, np.random.rand(), random.random()) == plain
    assert hg.load().test.looks == 3


def test_a_model_has_only_the_methods_that_it_has_unwatched():
    models = [SVC(), LinearSVC(), make_pipeline(SVC()), make_pipeline(tree())]
    with hg.watch("w"):
        assert [hasattr(model, "predict_proba") for model in models] == [False, False, False, True]


def test_patches_are_undone_even_after_an_error():
    def state():
        cells = [cell.cell_contents for cell in sklearn.metrics.accuracy_score.__closure__]
        methods = [vars(Pipeline)[name] for name in ("fit", "predict_proba", "score")]
        return cells, methods, vars(BaseEstimator).get("__init_subclass__"), sys.meta_path[:]

    before, own = state(), []

    def script():
        with hg.watch("w"):
            own.append(type("Own", (BaseEstimator,), {"fit": state}))
            assert state() != before
            raise KeyError

    with pytest.raises(KeyError):
        script()
    assert state() == before
    assert vars(own[0])["fit"] is state


def test_a_script_has_its_arguments_its_neighbours_and_its_exit_code(guard):
    write("code/beside_the_script.py", "VALUE = 7")
    script = write(
        "code/train.py",
        "import sys, beside_the_script\n"
        "print(__name__, sys.argv, beside_the_script.VALUE, sys.modules['__main__'].sys is sys)\n"
        f"{SCORING}\nscore(1)\nsys.exit(3)",
    )
    result = guard("watch", "--study", "named", script, "--policy", "x", "--", "-h", code=3)
    assert result.stdout == "__main__ ['code/train.py', '--policy', 'x', '--', '-h'] 7 True\n"
    assert 'Study "named": Test set viewed at least once.' in result.stderr


def test_a_scripts_error_has_its_own_traceback_and_loses_no_look(guard):
    result = guard("watch", write("train.py", f"{SCORING}\nscore(1)\nscore(-1)"), code=1)
    assert 'train.py", line 12, in <module>' in result.stderr
    assert "holdout_guard" not in result.stderr
    assert hg.load().report().to_dict()["estimate"] is not None


def test_a_refusal_names_the_line_without_a_traceback(guard):
    script = write("train.py", f"{SCORING}\nprint(score(1))\nprint(score(3))")
    result = guard("watch", "--policy", "once", script, code=1)
    assert len(result.stdout.splitlines()) == 1
    assert "HoldoutSpent in train.py, line 12" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "Cannot read absent.py"),
        (["broken.ipynb"], "not a notebook"),
        (["--max-looks", 0, "train.py"], "--max-looks must be"),
        (["--policy", "once", "--max-looks", 3, "train.py"], "Leave out one"),
    ],
)
def test_bad_usage_runs_nothing(guard, arguments, message):
    write("train.py", "print('ran')")
    write("broken.ipynb", "[]")
    result = guard("watch", *arguments, code=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_a_notebook_runs_in_its_folder_with_its_magics_and_shell_lines(guard):
    cells = [
        "%matplotlib inline\n!echo made > made.txt",
        SCORING,
        "%%time\nscore(1)",
        "for depth in (2, 3):\n    %time score(depth)\nlines = !cat made.txt\nprint(lines)",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": c.splitlines(True)} for c in cells]}
    notebook["cells"].insert(1, {"cell_type": "markdown", "source": "# Not code ("})
    result = guard("watch", write("notes/analysis.ipynb", json.dumps(notebook)))
    assert "made" in result.stdout
    assert Path("notes/made.txt").exists()
    assert hg.load("analysis").test.looks == 3


def notebook(*cells):
    """Each cell is its source, or that with its tags."""
    tagged = [(cell,) if isinstance(cell, str) else cell for cell in cells]
    code = [{"cell_type": "code", "source": s, "metadata": {"tags": tags}} for s, *tags in tagged]
    return write("analysis.ipynb", json.dumps({"cells": code}))


def test_a_notebook_without_ipython_names_the_extra(guard, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", None)
    result = guard("watch", notebook("print('ran')"), code=2)
    assert "[notebook]" in result.stderr
    assert result.stdout == ""


def test_a_notebook_has_jupyters_last_value_future_imports_and_tags(guard):
    cells = [
        "from __future__ import annotations",
        "def later(x: Undefined): pass\n6 * 7",
        "print(_)",
        ("print('skipped')", "skip-execution"),
        ("1 / 0", "raises-exception"),
        "print('on')",
        "{}['key']",
        "print('not reached')",
    ]
    result = guard("watch", notebook(*cells), code=1)
    assert result.stdout.split() == ["42", "on"]
    assert 'analysis.ipynb[7]", line 1' in result.stderr
    assert "IPython" not in result.stderr


def test_a_refusal_that_a_cell_captures_still_ends_the_notebook(guard):
    file = notebook(SCORING, "score(1)", "%%capture\nscore(3)", "print('not reached')")
    result = guard("watch", "--policy", "once", file, code=1)
    assert "HoldoutSpent" in result.stderr
    assert result.stdout == ""


def test_in_a_process_of_its_own_imports_workers_and_ctrl_c_are_as_usual():
    script = write(
        "train.py",
        "import atexit, signal, sys\n"
        "print('numpy' in sys.modules)\n"
        "handler = 'handler'\n"
        "atexit.register(lambda: print(sys.modules['__main__'].handler, *sys.argv))\n"
        f"{SCORING}\n"
        "class Own(DecisionTreeClassifier):\n"
        "    def predict(self, X, check_input=True):\n"
        "        assert 'holdout_guard.watcher.patches' not in sys.modules\n"
        "        return super().predict(X)\n"
        "print(len(cross_val_score(Own(), X_train, y_train, n_jobs=2, error_score='raise')))\n"
        "log = open('log.txt', 'w')\n"
        "log.write(str(score(1)))\n"
        # A test run that was started in the background inherits an ignored SIGINT.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.raise_signal(signal.SIGINT)\n",
    )
    command = [sys.executable, "-m", "holdout_guard", "watch", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (
        -signal.SIGINT,
        ["False", "5", "handler", "train.py"],
    )
    assert "KeyboardInterrupt" in done.stderr
    assert float(Path("log.txt").read_text()) == hg.load().report().to_dict()["estimate"]["score"]
    assert [run.name for run in hg.load().runs if run.cv] == ["Own"]


def test_a_watch_of_a_network_does_not_import_the_slow_libraries_that_only_others_need():
    code = (
        "import sys, holdout_guard.watcher.session, holdout_guard.watcher.tracker\n"
        "import holdout_guard.report.analysis.findings\n"
        "print(*sys.modules.keys() & {'sklearn', 'scipy.stats', 'sqlalchemy', 'urllib3'})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == []


def test_the_scripts_log_stays_its_own_and_its_runs_name_it(guard, caplog):
    caplog.set_level("INFO")
    guard("watch", write("train.py", f"{SCORING}\ncross_val_score(DecisionTreeClassifier(), X, y)"))
    assert caplog.records == []
    assert json.loads(guard("show", 1, "--format", "json").stdout)["script"].endswith("train.py")


def test_a_program_that_calls_the_command_gets_its_process_back(guard, monkeypatch):
    program = sys.modules["__main__"]
    monkeypatch.setattr(program, "main", main, raising=False)
    monkeypatch.setattr(sys, "argv", ["program.py", "watch"])
    guard("watch", write("train.py", "pass"))
    assert (sys.modules["__main__"], sys.argv) == (program, ["program.py", "watch"])


def test_a_module_runs_as_with_python_m(guard, project):
    (project / "trainer").mkdir()
    (project / "trainer" / "__init__.py").write_text("EPOCHS = 3")
    (project / "trainer" / "__main__.py").write_text(
        "import sys\nfrom . import EPOCHS\nprint(__name__, EPOCHS, sys.argv, sys.path[0])"
    )
    arguments = ["-m", "trainer", "--policy", "greedy"]
    plain = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)
    watched = guard("watch", *arguments)
    assert watched.stdout == plain.stdout
    assert '"trainer"' in watched.stderr
    assert "no module named 'absent'" in guard("watch", "-m", "absent", code=2).stderr
