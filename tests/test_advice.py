"""The advice in errors and warnings works. Each case provokes a message, and does what it says.

A piece of advice is a pair: its words in Python, and its words in the terminal. The test checks
that the message has those words, and then runs the very words.
"""

import shlex
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import KFold, cross_validate

import holdout_guard as hg
from holdout_guard.cli import main
from holdout_guard.errors import with_ledger
from tests.cases import fitted, people, tree

ROWS = people(100)
NEW_ROWS = people(40, seed=1, first_id=100)
GROWN = pd.concat([ROWS, NEW_ROWS], ignore_index=True)
AMOUNTS = ROWS.assign(y=100 * ROWS.a + ROWS.b)


class InPython:
    """A user who writes Python. Each action takes the advice to add to it, if there is any."""

    def words(self, advice):
        return advice[0]

    def hears(self, action):
        """Return the error and the warnings that an action gives, as one text."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                action()
            except hg.GuardError as error:
                return str(error)
        return "\n".join(str(each.message) for each in caught)

    def seal(self, rows=ROWS, *advice, name="s", **options):
        hg.seal(name, rows, "y", **options | self._arguments(advice))

    def score(self, holdout="test", seed=0):
        chosen = hg.load("s").holdout(holdout)
        reason = "the end" if holdout == "reserve" else None
        chosen.score(np.random.default_rng(seed).integers(2, size=chosen.rows), reason=reason)

    def reuse(self, holdout):
        hg.load("s").holdout(holdout).allow_reuse(reason="a bug")

    def add(self, name, rows, *advice):
        hg.load("s").add_holdout(name, rows, **self._arguments(advice))

    def log_cv(self, scores, *advice, **options):
        with hg.load("s").run("first") as run:
            run.log_cv(scores, **options | self._arguments(advice))

    def take(self, step):
        study = hg.load("s")
        eval(step, {"study": study, "model": fitted(study), "new_rows": NEW_ROWS})

    def _arguments(self, advice):
        return eval(f"dict({', '.join(advice)})")


class InTerminal:
    """A user who types commands, with the same actions."""

    _may_fail = False

    def words(self, advice):
        return advice[1]

    def hears(self, action):
        self._said, self._may_fail = "", True
        action()
        self._may_fail = False
        return self._said

    def seal(self, rows=ROWS, *advice, name="s", **options):
        rows.to_csv("rows.csv", index=False)
        self._type(f"guard seal rows.csv --target y --name {name}", *advice, **options)

    def score(self, holdout="test", seed=0):
        reason = "--reason end" if holdout == "reserve" else ""
        self._predict(holdout, seed)
        self._type(f"guard score FILE --holdout {holdout}", reason)

    def reuse(self, holdout):
        self._type(f"guard reuse --holdout {holdout} --reason bug")

    def add(self, name, rows, *advice):
        rows.to_csv("FILE", index=False)
        self._type(f"guard add FILE --name {name}", *advice)

    def log_cv(self, scores, *advice, **options):
        flags = [*advice, *self._flags(options)]
        self._type("guard log-cv", *flags, "-- first", *map(str, scores))

    def take(self, step):
        command, _, then = step.partition(", then guard features and guard score with ")
        if then:
            NEW_ROWS.to_csv("FILE", index=False)
        elif "FILE" in command:
            self._predict("reserve" if "reserve" in command else "test", seed=9)
        self._type(command)
        if then:
            self.score(then.removeprefix("--holdout "))

    def _predict(self, holdout, seed):
        self._type(f"guard features --holdout {holdout} -o features.csv")
        guesses = np.random.default_rng(seed).integers(2, size=len(pd.read_csv("features.csv")))
        pd.DataFrame({"y": guesses}).to_csv("FILE", index=False)

    def _flags(self, options):
        return [f"--{name.replace('_', '-')} {value}" for name, value in options.items()]

    def _type(self, command, *advice, **options):
        words = shlex.split(" ".join([command, *self._flags(options), *advice]))[1:]
        result = CliRunner().invoke(main, words, catch_exceptions=False)
        assert result.exit_code == 0 or self._may_fail, result.output
        self._said = result.stderr


@pytest.fixture(params=[InPython, InTerminal])
def user(request):
    return request.param()


def argument(name, value):
    """Return the advice to pass an argument with a text as its value."""
    return f'{name}="{value}"', f'--{name} "{value}"'


RESPLIT = argument("resplit", "your reason")
UNRELATED = argument("unrelated", "your reason")


def sealed(user):
    user.seal()


def spent(user):
    user.seal()
    user.score()


def report():
    return hg.load("s").report().to_dict()


def training_rows():
    return len(hg.load("s").train[0])


def sealed_and_trained(column):
    """Return a column's values in the test set, and in the training rows."""
    study = hg.load("s")
    return study.test.features()[column], study.train[0][column]


def groups_are_apart(column):
    test, train = sealed_and_trained(column)
    return set(test).isdisjoint(train)


def latest_rows_are_sealed(column):
    test, train = sealed_and_trained(column)
    return test.min() > train.max()


@dataclass
class Sealing:
    """A seal that gives a message, the arguments that it advises, and what they should achieve."""

    advice: list[tuple[str, str]]
    worked: Callable[[], bool]
    rows: pd.DataFrame = field(default_factory=ROWS.copy)
    options: dict = field(default_factory=dict)
    before: Callable = lambda user: None


SEALINGS = {
    "another test size": Sealing(
        [RESPLIT], lambda: training_rows() == 70, options={"test_size": 0.3}, before=sealed
    ),
    "other data under the same name": Sealing(
        [RESPLIT], lambda: training_rows() == 32, NEW_ROWS, before=sealed
    ),
    "a column of people": Sealing(
        [argument("groups", "user_id"), RESPLIT],
        lambda: groups_are_apart("user_id"),
        ROWS.assign(user_id=ROWS.id // 4),
    ),
    "a column of dates, whose name a shell would expand": Sealing(
        [('time="$day"', "--time '$day'"), RESPLIT],
        lambda: latest_rows_are_sealed("$day"),
        ROWS.assign(**{"$day": pd.date_range("2024-01-01", periods=100)}),
    ),
    "new rows after the look, to train on": Sealing(
        [("train_on_new=True", "--train-on-new")],
        lambda: training_rows() == 120,
        GROWN,
        before=spent,
    ),
    "new rows after the look, to test on": Sealing(
        [argument("period", "its name")],
        lambda: (hg.load("s").test.rows, hg.load("s").test.looks) == (40, 0),
        GROWN,
        before=spent,
    ),
    "amounts as classes": Sealing(
        [argument("task", "regression")],
        lambda: report()["task"] == "regression",
        AMOUNTS,
        {"task": "multiclass"},
    ),
    "free text as classes": Sealing(
        [argument("task", "freeform")],
        lambda: report()["task"] == "freeform",
        ROWS.assign(y=[f"answer {number}" for number in range(100)]),
    ),
    "three classes as two": Sealing(
        [argument("task", "multiclass")],
        lambda: report()["task"] == "multiclass",
        ROWS.assign(y=ROWS.id % 3),
        {"task": "binary"},
    ),
    "a ladder without a budget": Sealing(
        [("max_looks=100", "--max-looks 100")],
        lambda: report()["holdouts"][0]["max_looks"] == 100,
        options={"policy": "ladder"},
    ),
    "a step without a ladder": Sealing(
        [argument("policy", "ladder")],
        lambda: "ladder" in report()["holdouts"][0]["policy"],
        options={"step": 0.01, "max_looks": 5},
    ),
    "a cost metric without costs": Sealing(
        [('costs={"fp": 5, "fn": 20}', "--costs fp=5,fn=20")],
        lambda: report()["metric"] == "total_cost",
        options={"metric": "total_cost"},
    ),
}


@pytest.mark.parametrize("case", SEALINGS.values(), ids=SEALINGS)
def test_sealing_works_with_the_arguments_that_a_message_advises(user, case):
    case.before(user)
    message = user.hears(lambda: user.seal(case.rows, **case.options))
    advice = [user.words(each) for each in case.advice]
    assert all(words in message for words in advice), message
    user.seal(case.rows, *advice, **case.options)
    assert case.worked()


SCORE = ("study.test.evaluate(model)", "guard score FILE")
SCORE_RESERVE = (
    'study.reserve.evaluate(model, reason="...")',
    'guard score FILE --holdout reserve --reason "..."',
)
REUSE = ('study.test.allow_reuse(reason="...")', 'guard reuse --reason "..."')
CLOSE = ('study.test.close(reason="...")', 'guard close --reason "..."')


def add_holdout(name):
    return (
        f'study.add_holdout("{name}", new_rows).evaluate(model)',
        f"guard add FILE --name {name}, then guard features and guard score with --holdout {name}",
    )


def with_reserve(user):
    user.seal(reserve_size=0.2)


def spent_with_reserve(user):
    with_reserve(user)
    user.score()


def with_reserve_and_new_holdout(user):
    with_reserve(user)
    user.add("new", people(30, seed=2, first_id=200))


def ladder(user):
    user.seal(policy="ladder", max_looks=1)
    user.score()


def second_look(user):
    user.score(seed=1)


def look_at_reserve(user):
    user.score("reserve")


def split_again(user):
    user.seal(resplit="again")


def looks(holdout):
    return hg.load("s").holdout(holdout).looks


@dataclass
class Stepping:
    """A refused action, the step that its message advises, and what the step should achieve."""

    before: Callable
    refused: Callable
    step: tuple[str, str]
    worked: Callable[[], bool]
    then: Callable = lambda user: None
    """An action for which the step should clear the way."""


STEPS = {
    "a second look, on new data": Stepping(
        spent, second_look, add_holdout("new"), lambda: looks("new") == 1
    ),
    "a second look, on the reserve": Stepping(
        spent_with_reserve, second_look, SCORE_RESERVE, lambda: looks("reserve") == 1
    ),
    "a second look, by reuse": Stepping(
        spent, second_look, REUSE, lambda: looks("test") == 2, then=second_look
    ),
    "a larger budget after the look": Stepping(
        spent,
        lambda user: user.seal(max_looks=5),
        REUSE,
        lambda: looks("test") == 2,
        then=second_look,
    ),
    "the reserve before the test set": Stepping(
        with_reserve,
        look_at_reserve,
        SCORE,
        lambda: looks("reserve") == 1,
        then=look_at_reserve,
    ),
    'reuse of the reserve, where the name "new" is taken': Stepping(
        with_reserve_and_new_holdout,
        lambda user: user.reuse("reserve"),
        add_holdout("new-2"),
        lambda: looks("new-2") == 1,
    ),
    "a look beyond a ladder's budget": Stepping(
        ladder, second_look, CLOSE, lambda: hg.load("s").test.results[0].score is not None
    ),
    "a new split of an open ladder": Stepping(
        ladder,
        split_again,
        CLOSE,
        lambda: "re-split" in hg.load("s").test.stamp,
        then=split_again,
    ),
}


@pytest.mark.filterwarnings("ignore:Test set viewed twice")
@pytest.mark.parametrize("case", STEPS.values(), ids=STEPS)
def test_the_step_that_a_refusal_advises_can_be_taken(user, case):
    case.before(user)
    step = user.words(case.step)
    assert step in user.hears(lambda: case.refused(user))
    user.take(step)
    case.then(user)
    assert case.worked()


def test_new_rows_that_only_share_their_keys_can_be_declared_unrelated(user):
    user.seal(key="id")
    recounted, advice = people(40, seed=1), user.words(UNRELATED)
    assert advice in user.hears(lambda: user.add("new", recounted))
    user.add("new", recounted, advice)
    assert hg.load("s").holdout("new").rows == 40


@pytest.mark.parametrize(
    ("scores", "advised", "recorded"),
    [
        ([-2.0, -3.0], "neg_root_mean_squared_error", "rmse"),
        ([0.8, 0.9], "r2", "r2"),
        ([0.8, 0.9], "rmse", "rmse"),
    ],
)
def test_doubtful_scores_are_recorded_under_the_advised_metric(user, scores, advised, recorded):
    user.seal(AMOUNTS)
    advice = user.words(argument("metric", advised))
    assert advice in user.hears(lambda: user.log_cv(scores))
    user.log_cv(scores, advice)
    assert recorded in hg.load("s").runs[-1].cv


def test_a_study_gains_the_advised_validation_set(guard):
    in_python, in_terminal = InPython(), InTerminal()
    in_python.seal()
    assert "validation_size=0.1" in in_python.hears(lambda: hg.load("s").validation)
    refusal = guard("features", "--validation", "-o", "validation.csv", code=2).stderr
    assert "--validation-size 0.1" in refusal
    in_terminal.seal(ROWS, "--validation-size 0.1")
    assert len(hg.load("s").validation[0]) == 10


def test_the_advised_folds_keep_groups_apart():
    rows = ROWS.assign(site=ROWS.id % 10)
    study = hg.seal("s", rows, "y", groups="site")
    with pytest.warns(hg.GuardWarning, match=r"cv=study\.cv\(\)"), study.run("leaky") as run:
        run.cross_validate(tree(), cv=KFold(2))
    with study.run("sound") as run:  # A second warning would fail the test.
        assert run.cross_validate(tree(), cv=study.cv())["accuracy"].mean > 0.5


def test_scikit_learns_default_score_is_recorded_under_the_advised_metric():
    study, user = hg.seal("s", ROWS, "y", metric="f1"), InPython()
    scores = cross_validate(DummyClassifier(), *study.train, cv=2)
    assert 'metric="accuracy"' in user.hears(lambda: user.log_cv(scores))
    user.log_cv(scores, 'metric="accuracy"')
    assert "accuracy" in study.runs[-1].cv


def test_a_weighted_study_takes_the_advised_cost_metric(user):
    rows, advice = ROWS.assign(w=1 + ROWS.id % 3), user.words(argument("metric", "mean_cost"))
    costs = user.words(('costs={"fp": 5, "fn": 20}', "--costs fp=5,fn=20"))
    assert advice in user.hears(lambda: user.seal(rows, costs, weights="w", metric="total_cost"))
    user.seal(rows, costs, advice, weights="w")
    assert report()["metric"] == "mean_cost"


def test_edited_rows_are_recognised_once_the_unedited_ones_were_sealed_with_a_key(user):
    user.seal(ROWS.drop(columns="id"))
    sealed_ids = ROWS.id[ROWS.a.round(9).isin(hg.load("s").test.features().a.round(9))]
    edited = people(100, seed=5).assign(y=ROWS.y).iloc[::-1].reset_index(drop=True)
    without_key = user.hears(lambda: user.seal(edited.drop(columns="id")))
    assert user.words(("key=", "--key")) in without_key
    for message in (without_key, user.hears(lambda: user.seal(edited, key="id"))):
        assert "first seal the unedited data with that key" in message
    user.seal(ROWS, key="id")
    user.seal(edited, key="id")
    expected = edited.set_index("id").a[sealed_ids]
    assert sorted(hg.load("s").test.features().a) == pytest.approx(sorted(expected))


def test_new_rows_that_are_kept_unseen_can_be_added_as_a_holdout(user):
    spent(user)
    assert user.words(("add_holdout()", "guard add")) in user.hears(lambda: user.seal(GROWN))
    user.add("new", NEW_ROWS)
    user.score("new")
    assert looks("new") == 1


def test_a_key_that_repeats_serves_as_the_groups(user):
    rows = ROWS.assign(site=ROWS.id % 10)
    assert user.words(("groups=", "--groups")) in user.hears(lambda: user.seal(rows, key="site"))
    user.seal(rows, groups="site")
    assert groups_are_apart("site")


def test_a_ladder_on_an_unbounded_metric_takes_a_step(user):
    options = {"policy": "ladder", "max_looks": 5}
    assert user.words(("step=", "--step")) in user.hears(lambda: user.seal(AMOUNTS, **options))
    user.seal(AMOUNTS, step=10, **options)
    user.score()
    assert looks("test") == 1


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_whole_numbers_are_scored_once_the_task_is_named(user, task):
    rows, advice = ROWS.assign(y=ROWS.id % 25), user.words(argument("task", task))
    user.seal(rows)
    assert advice in user.hears(user.score)
    user.seal(rows, advice)
    user.score()
    assert (report()["task"], looks("test")) == (task, 1)


def test_the_advised_validation_size_replaces_a_copy_of_the_test_set(user):
    NEW_ROWS.to_csv("test.csv", index=False)
    advice = user.words(("validation_size=0.1", "--validation-size 0.1"))
    copied = {"test_data": "test.csv", "validation_data": "test.csv"}
    assert advice in user.hears(lambda: user.seal(ROWS, **copied))
    user.seal(ROWS, advice, test_data="test.csv")
    assert len(hg.load("s").validation[0]) == 14


@pytest.mark.parametrize("advice", ["values.loc[data.index]", "values.to_numpy()"])
def test_labels_in_another_order_are_taken_in_either_advised_form(advice):
    data, values = ROWS.drop(columns="y"), ROWS.y.iloc[::-1]
    assert advice in InPython().hears(lambda: hg.seal("s", data, values))
    labels = eval(advice, {"data": data, "values": values})
    X, y = hg.seal("s", data, labels).train
    assert list(y) == list(np.asarray(labels)[X.index])


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "study.run(name).cross_validate(model)"),
        ({"validation_size": 0.2}, "study.run(name).validate(model)"),
    ],
)
def test_runs_can_be_compared_once_they_have_the_advised_scores(options, advice):
    study = hg.seal("s", ROWS, "y", **options)
    for name in "ab":
        with study.run(name) as run:
            run.note("No scores yet.")
    assert advice in InPython().hears(lambda: study.compare("a", "b"))
    for depth, name in enumerate("ab", start=1):
        eval(advice, {"study": study, "name": name, "model": fitted(study, depth)})
    assert study.compare("a", "b").metric == "accuracy"


def test_a_file_is_read_in_the_advised_encoding(guard):
    ROWS.assign(town="Málaga").to_csv("towns.csv", index=False, encoding="cp1252")
    seal = ("seal", "towns.csv", "--target", "y", "--name", "s")
    assert '--encoding "cp1252"' in guard(*seal, "--encoding", "windows", code=2).stderr
    guard(*seal, "--encoding", "cp1252")
    assert set(hg.load("s").train[0].town) == {"Málaga"}


@pytest.mark.parametrize("is_before_the_command", [False, True])
def test_advised_commands_repeat_the_ledger_that_was_named(guard, is_before_the_command):
    def run(*arguments, code=0):
        flag = ["--ledger", "my ledger.db"]
        words = [*flag, *arguments] if is_before_the_command else [*arguments, *flag]
        return guard(*words, code=code).stderr

    def follow(message, command):
        """Run the advised command as it stands, and return its own advice."""
        words = message[message.index(f"guard {command} ") :].splitlines()[0]
        words = "".join(words.partition('"..."')[:2])
        return guard(*shlex.split(words)[1:]).stderr

    ROWS.to_csv("rows.csv", index=False)
    advice = follow(run("seal", "rows.csv", "--target", "y", "--key", "id"), "features")
    features = pd.read_csv("features.csv")[["id"]]
    features.assign(prediction=0).to_csv("predictions.csv", index=False)
    follow(advice, "score")
    features.assign(prediction=1).to_csv("predictions.csv", index=False)
    follow(run("score", "predictions.csv", code=1), "reuse")
    run("score", "predictions.csv")
    assert hg.load(ledger="my ledger.db").test.looks == 2


def test_a_watch_advises_the_report_of_its_own_ledger(guard, capsys):
    with hg.watch("w", ledger="other.db"):
        X_test, y_test = ROWS[["a", "b"]][60:], ROWS.y[60:]
        tree().fit(ROWS[["a", "b"]][:60], ROWS.y[:60]).score(X_test, y_test)
    advice = capsys.readouterr().err.partition("run: guard ")[2].splitlines()[0]
    assert "viewed at least once" in guard(*shlex.split(advice)).stdout


@pytest.mark.parametrize(
    "url", ["postgresql://analyst:s3cret@localhost/db", "postgresql:///db?password=s3cret"]
)
def test_advice_never_repeats_a_password(url):
    assert with_ledger("Next: guard status", url) == "Next: guard status --ledger URL"
