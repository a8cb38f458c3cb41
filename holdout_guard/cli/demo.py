"""`guard demo`: the whole story, in a ledger of its own."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from holdout_guard.cli.options import echo, examples, ledger_option
from holdout_guard.errors import BadInput, GuardWarning, HoldoutSpent
from holdout_guard.text import as_argument


@click.command(epilog=examples("guard demo playground"))
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@ledger_option
def demo(folder: Path | None, ledger: str | None) -> None:
    """Walk through a whole study on scikit-learn's example data.

    The demo seals a test set, compares models, takes a look, and shows what a second look does to
    the stamp. It leaves your own studies alone.

    Its ledger is thrown away at the end. To keep it and try other commands on it, name a new
    FOLDER.
    """
    from holdout_guard.cli.ledgers import training_sizes
    from holdout_guard.ledger.storage import witness
    from holdout_guard.ledger.storage.location import FOLDER, locate

    # The demo's looks must not reach the user's own witness file.
    with TemporaryDirectory() as scratch, witness.scratch_state(Path(scratch)):
        location = ledger or (folder or Path(scratch)) / FOLDER / "ledger.db"
        path = str(locate(location))
        if set(training_sizes(location)) - {"demo"}:
            raise BadInput(f"The ledger at {path} holds real studies. Give the demo a new folder.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GuardWarning)  # The results' stamps say the same.
            _story(location)
    if folder or ledger:
        place = as_argument(path)
        echo(f"\nThe ledger is kept. Try: guard report -o report.html --ledger {place}")


def _story(ledger: Any) -> None:
    """Seal, cross-validate, look, replay, reuse and refit, and print each step."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeClassifier

    from holdout_guard.sealing import seal

    _print_heading("1. Seal a test set and a reserve. Only the training rows are handed out.")
    cancer = load_breast_cancer(as_frame=True)
    diagnosis = cancer.target.map(dict(enumerate(map(str, cancer.target_names))))
    study = seal(
        "demo",
        cancer.data,
        diagnosis,
        reserve_size=0.2,
        positive="malignant",
        goal=0.9,
        ledger=ledger,
    )
    X, y = study.train
    echo(f"{len(X)} training rows, {study.test.rows} test rows, {study.reserve.rows} in reserve.")

    _print_heading("2. Choose a model by cross-validation, as often as you like.")
    models = {
        "tree": DecisionTreeClassifier(max_depth=3, random_state=0),
        "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    }
    for name, model in models.items():
        with study.run(name) as run:
            echo(f"{name:<12}CV accuracy {run.cross_validate(model)['accuracy'].mean:.3f}")
    best = study.best().name
    winner = models.pop(best).fit(X, y)
    rival = next(iter(models.values())).fit(X, y)

    _print_heading(f'3. Look once, with the winner, "{best}".')
    _print_result(study.test.evaluate(winner, reason="final estimate"))
    _print_heading("4. The same predictions again are a replay, which is free.")
    _print_result(study.test.evaluate(winner))

    _print_heading("5. Another model is refused.")
    try:
        _print_result(study.test.evaluate(rival))
        echo("Here it was a replay: this ledger has been through the demo before.")
    except HoldoutSpent as refusal:
        echo(f"HoldoutSpent: {refusal}")

    _print_heading("6. You can reuse the test set, but every number will say so.")
    study.test.allow_reuse(reason="curious about another model")
    _print_result(study.test.evaluate(rival))
    _print_heading(
        "7. The reserve gives one clean number. Then the winner is refitted on all rows."
    )
    _print_result(study.reserve.evaluate(winner, reason="before deployment"))
    study.refit(winner)
    _print_heading("8. guard report\n")
    echo(str(study.report()))


def _print_heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _print_result(result: object) -> None:
    from holdout_guard.report.text import Paragraph, as_text

    echo(as_text([Paragraph(str(result))]))
