"""The commands that move rows and predictions between files and a sealed study."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from holdout_guard.cli import output_files
from holdout_guard.cli.options import (
    FILE,
    as_json,
    echo,
    examples,
    file_options,
    format_option,
    holdout_option,
    ledger_option,
    own_metric_option,
    policy_options,
    study_option,
    unrelated_option,
)
from holdout_guard.data.files import provenance
from holdout_guard.errors import BadInput, flags_for, suggest, warn, with_ledger
from holdout_guard.text import counted, number, printable

if TYPE_CHECKING:
    from holdout_guard.data.files.options import Options
    from holdout_guard.data.predictions import PredictionsFile
    from holdout_guard.holdout import Holdout
    from holdout_guard.integrations.model_predictions import PredictionsBuilder
    from holdout_guard.result import Result
    from holdout_guard.service.backend import ModelPredictions


@click.command(epilog=examples("guard add spring.csv --name spring"))
@click.argument("file", type=FILE)
@click.option("--name", metavar="HOLDOUT", required=True, help="A name for the new test set.")
@study_option
@click.option(
    "--target", metavar="COL", help="The column with the labels. Default: the study's target."
)
@policy_options
@unrelated_option
@file_options(dates=True)
@ledger_option
def add(
    file: Path,
    name: str,
    study: str | None,
    target: str | None,
    policy: str | None,
    max_looks: int | None,
    step: float | None,
    unrelated: str | None,
    reading: "Options",
    ledger: str | None,
) -> None:
    """Seal new data as a further test set.

    This is the best way to get an honest score after the test set has been used. FILE has the
    study's columns, labels included, and only rows that the study has never had. It can also be a
    folder with a subfolder for each class.

    To score the new rows, pass their name as --holdout to `guard features` and `guard score`.

    Exits with 1 if the study has had some of the rows before.
    """
    import holdout_guard as hg
    from holdout_guard.data.files.reading import read_table
    from holdout_guard.data.sources.folder import as_folder

    loaded = hg.load(study, ledger=ledger)
    wanted = (target, *loaded._backend.sealed.version.columns.as_dict().values())
    names = [str(column) for column in wanted if column is not None]
    table = file if as_folder(file) else read_table(file, reading, names)
    holdout = loaded.add_holdout(
        name,
        table,
        target,
        policy=policy,
        max_looks=max_looks,
        step=step,
        unrelated=unrelated,
    )
    provenance.record_source(file)
    echo(f'Sealed {counted(holdout.rows, "row")} for "{loaded.name}". {holdout.stamp}')
    if not holdout.looks:
        advice = f"Next: guard features{flags_for(study, name)} -o features.csv"
        click.echo(with_ledger(advice, ledger), err=True)


@click.command(
    epilog=examples("guard features -o features.csv", "guard features --train -o train.csv")
)
@study_option
@holdout_option
@click.option(
    "-o",
    "--output",
    type=FILE,
    required=True,
    help="The file to write. Its ending sets the format: .csv, .tsv, .jsonl or .parquet, "
    "optionally with .gz.",
)
@click.option("--train", is_flag=True, help="Write the training rows instead, with their labels.")
@click.option(
    "--validation", is_flag=True, help="Write the validation rows instead, with their labels."
)
@ledger_option
def features(
    study: str | None, holdout: str, output: Path, train: bool, validation: bool, ledger: str | None
) -> None:
    """Write the test rows to a file, without their labels.

    Predict these rows with your chosen model, and pass the predictions to `guard score`. The first
    column is the key, if the study has one.

    This is recorded, but it is not a look.
    """
    import holdout_guard as hg
    from holdout_guard.cli.data_detection import check_not_study_data
    from holdout_guard.data import listed_rows
    from holdout_guard.data.file_export import columns_of, content_for, labelled_columns
    from holdout_guard.ledger.storage.location import served_at
    from holdout_guard.service.commands import ReadFeatures

    loaded = hg.load(study, ledger=ledger)
    status, backend = loaded.holdout(holdout)._status, loaded._backend
    roles = backend.sealed.version.columns
    output_files.check_rows_output(output, ledger)
    if flag := _unsealed_rows_flag(train, validation):
        if holdout != "test":
            raise click.UsageError(f"{flag} writes no holdout, so leave out --holdout.")
        training = backend.training_set()
        rows = training.rows if train else training.required_validation()
        columns = labelled_columns(rows, roles)
        if output.is_file() and output.read_bytes() != content_for(output, columns):
            raise BadInput(f"{output} has other content. Name another file, or delete it first.")
        output_files.write_rows(columns, output)
        size = counted(len(rows), "training row" if train else "validation row")
        click.echo(f"Wrote {size} to {output}.", err=True)
        return
    check_not_study_data(output, backend)
    unlabelled = backend.execute(ReadFeatures(holdout))
    columns = columns_of(unlabelled, roles.key)
    output_files.write_rows(columns, output)
    has_key = unlabelled.key is not None or listed_rows.are_files(unlabelled)
    order = f"each with its {next(iter(columns))}" if has_key else "in this order"
    command, reason = "score", ""
    if holdout == "reserve":  # A server's client may enter for the reserve, but not look.
        command, reason = ("submit", "") if served_at(ledger) else ("score", ' --reason "..."')
    advice = f"and then: guard {command} predictions.csv{flags_for(study, holdout)}{reason}"
    click.echo(
        f"Wrote {counted(status.rows, 'row')} of the {status.spec.title} to {output}, "
        f"without labels.\nPredict them, {order}, {with_ledger(advice, ledger)}",
        err=True,
    )


@click.command(
    epilog=examples('guard score predictions.csv --run forest --reason "the final model"'),
)
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@study_option
@holdout_option
@click.option(
    "--run",
    metavar="NAME",
    help="The name of the run that made the predictions, as you gave it to `guard log-cv`.",
)
@click.option(
    "--reason",
    metavar="TEXT",
    help="Why you look. This goes on the record. The reserve requires it.",
)
@click.option(
    "--column",
    metavar="COL",
    help="The column with the predictions, if the file has several that could be.",
)
@click.option(
    "--by",
    metavar="COL",
    multiple=True,
    help="Also give the score for each value of this column, in the same look. Repeatable.",
)
@own_metric_option
@click.option(
    "--train",
    is_flag=True,
    help="Score predictions for the training rows, from a prompt or another model that was not "
    "fitted on them. This records a run, and is not a look.",
)
@click.option(
    "--validation",
    is_flag=True,
    help="Score predictions for the validation rows. This records a run, and is not a look.",
)
@click.option(
    "--repeats",
    is_flag=True,
    help="The files come from several seeds of one model. Score their mean, as one look.",
)
@click.option(
    "--artifact",
    metavar="PATH",
    help="The file or folder of the saved model, whose SHA-256 goes into the report.",
)
@file_options(dates=False)
@format_option("json")
@ledger_option
def score(
    files: tuple[Path, ...],
    study: str | None,
    holdout: str,
    run: str | None,
    reason: str | None,
    column: str | None,
    by: tuple[str, ...],
    metric: Any,
    train: bool,
    validation: bool,
    repeats: bool,
    artifact: str | None,
    reading: "Options",
    format_: str,
    ledger: str | None,
) -> None:
    """Score a file of predictions on the test set, as one look.

    FILE has the key and a prediction for each row that `guard features` wrote, in any order.
    Without a key, it must keep the order of those rows. Probabilities may stand beside the
    predicted labels, or in their place.

    Scoring the same predictions again is free. A faulty file costs no look.

    Exits with 1 if the look is refused, as when the test set has no look left.
    """
    import holdout_guard as hg
    from holdout_guard.data.predictions import PredictionsFile
    from holdout_guard.integrations.repeats import joined as joined_repeats
    from holdout_guard.report import text
    from holdout_guard.report.model import slices

    if repeats and len(files) == 1:
        raise click.UsageError(
            "--repeats needs a file for each seed. Give at least two files, or leave it out."
        )
    if len(files) > 1 and not repeats:
        raise click.UsageError(
            f"You gave {len(files)} files, but a look scores one model. Give one file or, if they "
            "come from several seeds of one model, add --repeats."
        )

    def joined(builder: "PredictionsBuilder", given: list[PredictionsFile]) -> "ModelPredictions":
        read = [builder.of_file(each) for each in given]
        return joined_repeats(read) if repeats else read[0]

    loaded = hg.load(study, metric=metric, ledger=ledger)
    if flag := _unsealed_rows_flag(train, validation):
        if holdout != "test" or reason or by or artifact:
            raise click.UsageError(
                f"{flag} scores no holdout, so leave out --holdout, --by, --artifact and --reason."
            )
        unsealed = [PredictionsFile(file, reading, column, True) for file in files]
        scored = loaded.run(run or files[0].stem)
        (scored._score if train else scored._validate)(lambda builder: joined(builder, unsealed))
        name, cv = next(iter(scored.cv.items()))
        shown = {"study": loaded.name, "run": scored.name, "metric": name, "score": cv.mean}
        where = "training rows (fold mean)" if train else "validation rows"
        line = f'Run "{scored.name}": {name} {number(cv.mean)} on the {where}.'
        echo(as_json(shown) if format_ == "json" else printable(line))
        return
    metric_name, logged = loaded._backend.rules().metric, [r.name for r in loaded.runs if r.cv]
    sealed = loaded.holdout(holdout)
    given = [_predictions_file(sealed, file, reading, column) for file in files]
    result = sealed._look("score", reason, run, lambda b: joined(b, given), by, artifact)
    if result.replay:
        click.echo("These predictions were scored before, so no look was spent.", err=True)
    elif run and logged and run not in logged:
        method = loaded._backend.summary().method
        warn(
            f"The run {run!r} has no {method} scores to check this one against. "
            + suggest(run, logged)
        )
    if format_ == "json":
        head = {"study": loaded.name, "holdout": holdout, "metric": metric_name}
        echo(as_json(head | _result_as_json(result)))
    else:
        echo(printable(str(result)))
        if by:
            echo(text.as_text(slices.blocks(result.slices, metric_name)))


@click.command(epilog=examples("guard submit predictions.csv"))
@click.argument("file", type=FILE)
@study_option
@holdout_option
@click.option(
    "--run",
    metavar="NAME",
    help="The name of the run that made the predictions, as you gave it to `guard log-cv`.",
)
@click.option(
    "--column",
    metavar="COL",
    help="The column with the predictions, if the file has several that could be.",
)
@file_options(dates=False)
@ledger_option
def submit(
    file: Path,
    study: str | None,
    holdout: str,
    run: str | None,
    column: str | None,
    reading: "Options",
    ledger: str | None,
) -> None:
    """Enter predictions for a contest, to be scored at its end.

    FILE has the same form as for `guard score`. Entering shows no score, so it is not a look. Your
    latest entry replaces your earlier ones, and `guard close` scores everyone's entries.

    Exits with 1 if the holdout takes no more entries.
    """
    import holdout_guard as hg

    sealed = hg.load(study, ledger=ledger).holdout(holdout)
    predictions = _predictions_file(sealed, file, reading, column)
    is_new = sealed._submit(run, lambda builder: builder.of_file(predictions))
    title = sealed._status.spec.title
    stored = f"Your entry for the {title} is stored. Your latest is scored when it is closed."
    echo(printable(stored if is_new else f"You entered these predictions for the {title} before."))


def _unsealed_rows_flag(train: bool, validation: bool) -> str | None:
    """Return the one of --train and --validation that was given, if any."""
    if train and validation:
        raise click.UsageError("Give either --train or --validation, not both.")
    if train:
        return "--train"
    return "--validation" if validation else None


def _predictions_file(
    holdout: "Holdout", path: Path, reading: "Options", column: str | None
) -> "PredictionsFile":
    """Describe a file of predictions for this holdout. The file is not read yet."""
    from holdout_guard.data.predictions import PredictionsFile

    # The user knows the rows' order if they supplied the holdout, and no split drew it.
    was_given = (
        holdout._status.spec.role == "fresh" or holdout._backend.sealed.split.plan.ready_made
    )
    return PredictionsFile(path, reading, column, was_given)


def _result_as_json(result: "Result") -> dict[str, Any]:
    """Return a result in the types that JSON has."""
    from holdout_guard.ledger import parameters

    fields: tuple[str, ...] = ("score", "interval", "metrics", "replay", "stamp")
    if result.repeats > 1:
        fields += ("repeats", "std")
    plain = {name: parameters.plain(parameters.store(getattr(result, name))) for name in fields}
    return plain | {"slices": result.slices, "improved": result.improved}
