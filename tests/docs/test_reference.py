"""The generated python.md and commands.md are complete and current, and their examples run."""

import doctest
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import click
import griffe
import numpy as np
import pandas as pd
import pytest

import holdout_guard as hg
from docs import generate_reference
from holdout_guard.cli.main import COMMANDS_BY_JOB, main
from holdout_guard.report.analysis.findings import SEVERITIES
from tests.docs.pages import read
from tests.processes import started_python

SCRIPT = """
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

X_train, X_test, y_train, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
print(GaussianNB().fit(X_train, y_train).score(X_test, y_test))
"""


def public_objects():
    """Return each function, class, method and property of the reference, by its heading."""
    found = {}
    for path in generate_reference.PYTHON_NAMES:
        value = pkgutil.resolve_name(f"holdout_guard.{path}")
        found[value.__name__] = value
        for name, member in vars(value).items() if isinstance(value, type) else ():
            is_method = inspect.isfunction(member) or isinstance(member, property)
            if is_method and not name.startswith("_"):
                found[f"{value.__name__}.{name}"] = member
    return found


def with_subcommands(commands):
    for command in commands:
        yield command
        yield from getattr(command, "commands", {}).values()


PUBLIC = public_objects()
COMMANDS = list(with_subcommands(main.commands.values()))


def sections(value):
    """Return the sections of a docstring by their kind, such as "parameters"."""
    docstring = griffe.Docstring(inspect.getdoc(value))
    return {each.kind.value: each.value for each in griffe.parse_google(docstring, warnings=False)}


def examples_of(command):
    return re.findall(r"guard .*", command.epilog or "")


@pytest.mark.parametrize("name", generate_reference.PAGES)
def test_a_generated_page_is_up_to_date(name):
    is_current = read(name) == generate_reference.PAGES[name]()
    assert is_current, "Run python docs/generate_reference.py, and commit what it writes."


def test_every_public_name_has_a_heading():
    assert set(hg.__all__) <= set(PUBLIC)
    assert re.findall(r"^###? (.*)", read("reference/python.md"), re.M) == list(PUBLIC)


@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if callable(each)])
def test_a_docstring_describes_every_parameter_and_field_and_the_result(name):
    value, found = PUBLIC[name], sections(PUBLIC[name])
    entries = [*found.get("parameters", ()), *found.get("attributes", ())]
    described = [each.name.lstrip("*") for each in entries if each.description]
    if isinstance(value, type):
        fields = getattr(value, "__dataclass_fields__", {})
        assert {field for field in fields if not field.startswith("_")} <= set(described)
    else:
        signature = inspect.signature(value)
        assert described == [each for each in signature.parameters if each != "self"]
        assert ("returns" in found) == (signature.return_annotation is not None)


@pytest.mark.filterwarnings("ignore:Test set viewed twice:holdout_guard.GuardWarning")
@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstrings_example_prints_what_it_says(name):
    assert "examples" in sections(PUBLIC[name])
    after_set_up = f"{hg.__doc__}\n\n{PUBLIC[name].__doc__}"
    test = doctest.DocTestParser().get_doctest(after_set_up, {}, name, None, 0)
    runner, failures = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    assert runner.run(test, out=failures.append).failed == 0, "".join(failures)


def test_the_main_help_lists_every_command_with_its_whole_first_line(guard):
    listed = dict(re.findall(r"^  ([a-z][a-z-]+) {2,}(\S.*)", guard("--help").stdout, re.M))
    assert listed == {name: each.help.splitlines()[0] for name, each in main.commands.items()}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.callback.__name__)
def test_a_commands_help_describes_every_option_and_argument_and_has_an_example(command):
    assert [each.name for each in command.params if is_undescribed(each, command)] == []
    assert examples_of(command)
    assert all(command.name in shlex.split(line)[1:3] for line in examples_of(command))


def is_undescribed(parameter, command):
    if isinstance(parameter, click.Option):
        return not parameter.help
    names = re.findall(r"[A-Z_]+", parameter.human_readable_name)
    return not all(re.search(rf"\b{name}\b", command.help) for name in names)


@pytest.fixture
def example_files(guard):
    """The study and the files that the commands' examples speak of."""
    x = np.random.default_rng(0).normal(size=260)
    rows = pd.DataFrame({"id": range(260), "x": x, "y": (x > 0).astype(int)})
    rows[:200].to_csv("data.csv", index=False)
    rows[200:].to_csv("spring.csv", index=False)
    guard("seal", "data.csv", "--target", "y", "--key", "id")
    guard("log-cv", "forest", 0.81, 0.79, 0.83, 0.80, 0.82, "--param", "trees=500")
    guard("log-cv", "linear", 0.71, 0.72, 0.70, 0.74, 0.69)
    guard("features", "-o", "features.csv")
    features = pd.read_csv("features.csv")
    predictions = features[["id"]].assign(prediction=(features.x > 0.5).astype(int))
    predictions.to_csv("predictions.csv", index=False)
    Path("runs.csv").write_text("name,eval_accuracy\nforest,0.81\nlinear,0.72\n")
    Path("train.py").write_text(SCRIPT)


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("job", COMMANDS_BY_JOB)
def test_the_commands_examples_run(job, reader):
    for command in with_subcommands(COMMANDS_BY_JOB[job]):
        for line in examples_of(command):
            if command.name == "serve":
                arguments = line.replace("--port 8600", "--port 0").split()[1:]
                with started_python("-m", "holdout_guard", *arguments) as server:
                    assert server.first_line().startswith("Serving at http://127.0.0.1:")
            else:
                assert reader.run_command(line)


def test_the_json_page_names_every_key_of_its_examples_report(reader):
    page = read("reference/json.md")
    reader.follow(page)
    report = hg.load().report().to_dict()
    parts = (report, report["estimate"], report["verdicts"])
    first_items = (report[name][0] for name in ("holdouts", "looks", "runs", "access"))
    assert [key for part in (*parts, *first_items) for key in part if f"`{key}`" not in page] == []


def test_every_finding_has_an_entry_with_its_severity():
    entries = re.findall(r"^\| `([a-z-]+)` \| (\w+) \|", read("reference/findings.md"), re.M)
    assert dict(entries) == SEVERITIES
