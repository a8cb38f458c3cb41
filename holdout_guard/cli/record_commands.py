"""The commands that put decisions, and work that was done elsewhere, on the record."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from holdout_guard.cli.options import (
    LOOKS,
    as_json,
    echo,
    examples,
    file_options,
    format_option,
    holdout_option,
    ledger_option,
    named_values,
    own_metric_option,
    study_option,
)
from holdout_guard.errors import Argument, BadInput, checked_text, suggest, with_ledger
from holdout_guard.text import counted, number, printable

if TYPE_CHECKING:
    from holdout_guard.data.files.options import Options
    from holdout_guard.run import Run
    from holdout_guard.study import Study

_RANKING_METRIC = "(the metric that ranks)"


@click.command(
    "log-cv",
    # A negative score looks like an option.
    context_settings={"ignore_unknown_options": True},
    epilog=examples("guard log-cv forest 0.81 0.79 0.83 0.80 0.82 --param trees=500"),
)
@click.argument("run")
@click.argument("scores", metavar="SCORE...", nargs=-1, required=True)
@study_option
@click.option(
    "--metric", metavar="NAME", help="The metric that the scores measure. Default: the study's."
)
@click.option(
    "--greater-is-better/--lower-is-better",
    default=None,
    help="Which scores are better. A metric that is not well known ranks no run without this.",
)
@click.option(
    "--param",
    metavar="K=V",
    multiple=True,
    help="A parameter of the model, such as depth=3. Repeatable.",
)
@ledger_option
def log_cv(
    run: str,
    scores: tuple[str, ...],
    study: str | None,
    metric: str | None,
    greater_is_better: bool | None,
    param: tuple[str, ...],
    ledger: str | None,
) -> None:
    """Record the cross-validation scores of a model.

    RUN is a name of your choice for the model. Give one SCORE for each fold of a cross-validation
    on the training rows. `guard runs` ranks the models by these scores.

    This is not a look, so record as many models as you like.
    """
    import holdout_guard as hg

    if run.startswith("--"):
        raise click.NoSuchOption(run)
    if re.fullmatch(r"-?\d*\.\d+,?", run):
        raise click.UsageError(
            f"{run} looks like a score, but the run's name comes first. Write it as in: "
            "guard log-cv forest 0.81 0.79 0.83"
        )
    folds, params = _fold_scores(scores), named_values("--param", param)
    loaded = hg.load(study, ledger=ledger)
    _check_cv(loaded, folds, metric, greater_is_better)
    started = loaded.run(run, params=params)
    ((name, cv),) = started.log_cv(
        folds, metric=metric, greater_is_better=greater_is_better
    ).items()
    echo(
        f'Run "{run}": CV {name} {number(cv.mean)} '
        f"(standard deviation {number(cv.std)}, {counted(len(folds), 'fold')})."
    )


@click.command(epilog=examples("guard choose forest"))
@click.argument("run")
@study_option
@ledger_option
def choose(run: str, study: str | None, ledger: str | None) -> None:
    """Say which run's model the report is about.

    You need this only if several models were scored on a holdout, and the report leads with one
    that you do not mean to use. This is not a look.

    RUN is an id, or a name, which means the latest run of that name.
    """
    import holdout_guard as hg

    loaded = hg.load(study, ledger=ledger)
    found = _find_run(loaded, run)
    loaded.choose(found)
    echo(printable(f'Chose run {found.id}, "{found.name}". {loaded.test.stamp}'))


@click.command(epilog=examples('guard withdraw linear --reason "a feature leaked the label"'))
@click.argument("run")
@click.option(
    "--reason",
    metavar="TEXT",
    required=True,
    help="Why you withdraw the run. This goes on the record.",
)
@study_option
@ledger_option
def withdraw(run: str, reason: str, study: str | None, ledger: str | None) -> None:
    """Take a faulty run out of the ranking.

    The run stays on the record, and its looks still count.

    RUN is an id, or a name, which means the latest run of that name.
    """
    import holdout_guard as hg

    found = _find_run(hg.load(study, ledger=ledger), run)
    found.withdraw(reason=reason)
    echo(printable(f'Withdrew run {found.id}, "{found.name}". Its looks still count.'))


@click.command(epilog=examples("guard compare forest linear"))
@click.argument("a")
@click.argument("b")
@own_metric_option
@study_option
@format_option("json")
@ledger_option
def compare(
    a: str, b: str, study: str | None, metric: Any, format_: str, ledger: str | None
) -> None:
    """Find out whether one run is better than another.

    A and B are the runs' ids or names. The command prints the score of A minus that of B, with a
    95% interval.

    If one holdout has scored both runs, they are compared on its rows. Otherwise they are compared
    on the validation set, or by cross-validation. The comparison goes into the report, but it is
    not a look.
    """
    import holdout_guard as hg
    from holdout_guard.report.model import comparison

    loaded = hg.load(study, metric=metric, ledger=ledger)
    found = loaded.compare(_find_run(loaded, a), _find_run(loaded, b))
    echo(as_json(comparison.as_json(found)) if format_ == "json" else str(found))


@click.command(epilog=examples('guard reuse --reason "a bug in the features" --max-looks 2'))
@click.option(
    "--reason",
    metavar="TEXT",
    required=True,
    help="Why you reuse the test set. This goes on the record.",
)
@click.option(
    "--max-looks",
    type=LOOKS,
    metavar="N",
    help="The total number of looks to allow, including those so far. Default: no limit.",
)
@study_option
@holdout_option
@ledger_option
def reuse(
    reason: str, max_looks: int | None, study: str | None, holdout: str, ledger: str | None
) -> None:
    """Allow more looks at a test set that has none left.

    A score that helped you to choose a model is too high, so every later stamp says that reuse was
    allowed. If you have new data, use `guard add` instead.

    Exits with 1 for a holdout that cannot be reused: the reserve, a ladder that is still open, or
    the test set of an earlier period.
    """
    import holdout_guard as hg

    sealed = hg.load(study, ledger=ledger).holdout(holdout)
    sealed.allow_reuse(reason=reason, max_looks=max_looks)
    echo(sealed.stamp)


@click.command(epilog=examples('guard declare --looks 3 --reason "scored in an old notebook"'))
@click.option("--looks", type=LOOKS, metavar="N", required=True, help="How many looks there were.")
@click.option(
    "--reason", metavar="TEXT", required=True, help="What the looks were. This goes on the record."
)
@study_option
@holdout_option
@ledger_option
def declare(looks: int, reason: str, study: str | None, holdout: str, ledger: str | None) -> None:
    """Count looks that were taken outside Holdout Guard.

    They count even if they exceed the limit, and they cannot be taken back. Repeating the command
    with the same number and reason adds nothing. To declare more looks, give a new reason.
    """
    import holdout_guard as hg

    sealed = hg.load(study, ledger=ledger).holdout(holdout)
    before = sealed.looks
    sealed._declare(looks, reason)  # One command is one run of a script, so it is a first call.
    if sealed.looks == before:
        click.echo("These looks were declared before. For more, give another reason.", err=True)
    echo(sealed.stamp)


def _direction_option(better: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return `--lower-is-better` or `--greater-is-better`, whose metric name is optional."""
    return click.option(
        f"--{better}-is-better",
        metavar="[NAME]",
        multiple=True,
        is_flag=False,
        flag_value=_RANKING_METRIC,
        help="For a metric that is not well known. Default: the one that ranks.",
    )


@click.command(
    "import",
    epilog=examples(
        "guard import runs.csv --dry-run", "guard import runs.csv --test-metric eval_accuracy"
    ),
)
@click.argument("source")
@click.option(
    "--experiment", metavar="NAME", help="Import only this experiment. Default: all of them."
)
@click.option(
    "--study",
    metavar="NAME",
    help="The study to import into. Default: the name of the experiment or the file.",
)
@click.option(
    "--test-metric",
    metavar="NAME",
    multiple=True,
    help="Take this metric for a test score, so that its values count as looks.",
)
@click.option(
    "--cv-metric",
    metavar="NAME",
    multiple=True,
    help="Take this metric for a cross-validation score, which ranks the runs.",
)
@click.option(
    "--ignore-metric",
    metavar="NAME",
    multiple=True,
    help="Take this metric for neither a test score nor a cross-validation score.",
)
@_direction_option("lower")
@_direction_option("greater")
@click.option("--dry-run", is_flag=True, help="Show what would be imported, and write nothing.")
@file_options(dates=True)
@format_option("json")
@ledger_option
def import_(
    source: str,
    experiment: str | None,
    study: str | None,
    test_metric: tuple[str, ...],
    cv_metric: tuple[str, ...],
    ignore_metric: tuple[str, ...],
    lower_is_better: tuple[str, ...],
    greater_is_better: tuple[str, ...],
    dry_run: bool,
    reading: "Options",
    format_: str,
    ledger: str | None,
) -> None:
    """Count the looks in the logs of past experiments.

    SOURCE is MLflow's database or `mlruns` folder, a table with one run in each row, a training
    log, or the logs of Inspect, lm-evaluation-harness or promptfoo. It is only read. Importing it
    again adds only what is new.

    Each logged test score becomes a look, and a count can never be lowered. So begin with
    --dry-run, which shows which metrics would be taken for test scores.

    You can repeat the options for metrics, and give them patterns such as `'eval_*'`. The study
    remembers them for later imports.
    """
    from holdout_guard.importers import outcome
    from holdout_guard.importers.merge import import_runs
    from holdout_guard.report.text import as_text

    metric_kinds = {"test": test_metric, "cv": cv_metric, "neither": ignore_metric}
    if set(lower_is_better) & set(greater_is_better):
        raise BadInput("Give a metric either --lower-is-better or --greater-is-better, not both.")
    greater = {
        "" if name == _RANKING_METRIC else name: name in greater_is_better
        for name in (*lower_is_better, *greater_is_better)
    }
    additions, logs = import_runs(
        source,
        reading,
        experiment,
        study,
        metric_kinds,
        ledger,
        greater_is_better=greater,
        dry_run=dry_run,
    )
    if format_ == "json":
        echo(as_json(outcome.as_json(additions, logs, dry_run)))
    else:
        echo(with_ledger(as_text(outcome.blocks(additions, logs, dry_run)), ledger))


def _find_run(study: "Study", typed: str) -> "Run":
    """Return the run with this id or, failing that, the latest one with this name."""
    from holdout_guard.model_selection.run_recorder import RunRecorder
    from holdout_guard.run import Run

    book, session = study._backend.runs(), study._session
    # A number of 19 digits may not fit the database's integers, so it is taken for a name.
    is_id = typed.isdecimal() and len(typed) < 19 and int(typed) in book.runs
    found = book.find(session.split, int(typed) if is_id else typed)
    if found is None:
        names = dict.fromkeys(run.name for run in book.listed(session.split))
        raise BadInput(f'"{study.name}" has no run {typed!r}. {suggest(typed, names)}')
    # Reports list a repeated run under the id of its first time.
    return Run(RunRecorder(session, found if is_id else book.first_of(found.id)))


def _check_cv(
    study: "Study", folds: Sequence[float], metric: str | None, greater_is_better: bool | None
) -> None:
    """Raise what `Run.log_cv` would raise, so that bad scores leave no failed run behind."""
    from holdout_guard.metrics.tasks import task_of
    from holdout_guard.model_selection.cv_import import CvReader

    backend = study._backend
    metric = None if metric is None else checked_text(Argument("metric"), metric)
    reader = CvReader(backend.training_set(), task_of(backend.rules()), greater_is_better)
    with warnings.catch_warnings(action="ignore"):
        reader.read(folds, metric)


def _fold_scores(given: Sequence[str]) -> list[float]:
    """Parse fold scores that were typed one by one, or pasted from a printed list."""
    scores = []
    for word in " ".join(given).strip("[]").replace(", ", " ").split():
        if re.match(r"--|-[a-hj-z]", word):
            raise click.NoSuchOption(word)
        # 0.8,0.9 is two scores, but 0,8 could be one.
        parts = word.split(",") if "." in word else [word]
        try:
            scores += [float(part) for part in parts if part]
        except ValueError:
            raise BadInput(
                f"The score {word!r} is not a number. Write one for each fold, as in 0.81 0.79."
            ) from None
    return scores
