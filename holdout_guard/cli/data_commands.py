"""The commands that move rows and predictions between files and a study."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from holdout_guard.cli import output_files
from holdout_guard.cli.options import (
    FILE,
    as_json,
    echo,
    file_options,
    format_option,
    holdout_option,
    ledger_option,
    metric_option,
    policy_options,
    study_option,
    unrelated_option,
)
from holdout_guard.data.files import provenance
from holdout_guard.errors import BadInput, flags_for, suggest, warn
from holdout_guard.text import capitalised, counted, number, printable

if TYPE_CHECKING:
    from holdout_guard.data.files.options import Options
    from holdout_guard.data.files.table import FileTable
    from holdout_guard.data.predictions import PredictionsFile
    from holdout_guard.holdout import Holdout
    from holdout_guard.integrations.model_predictions import PredictionsBuilder
    from holdout_guard.result import Result
    from holdout_guard.service.backend import ModelPredictions


def _size(_: click.Context, __: click.Parameter, given: str | None) -> float | None:
    """Parse a size: a fraction, a percentage or a number of rows."""
    if given is None:
        return None
    try:
        if given.endswith("%"):
            return float(given[:-1]) / 100
        return int(given) if given.isdecimal() else float(given)
    except ValueError:
        raise click.BadParameter(
            f"{given!r} is not a share, such as 0.2 or 20%, or a number of rows."
        ) from None


@click.command(
    epilog="\b\nExample: guard seal data.csv --target y --key id --train-out train.csv",
)
@click.argument("file", type=FILE)
@click.option(
    "--target",
    metavar="COL",
    multiple=True,
    help="The column to predict. Repeatable. A folder needs none.",
)
@click.option("--files", metavar="COL", help="The column with the path of each row's file.")
@click.option("--name", metavar="STUDY", help="The study's name. Default: the file's.")
@click.option(
    "--train-out", "-o", type=FILE, help="Where the training rows go. Default: STUDY.train.csv."
)
@click.option("--key", metavar="COL", help="The column that identifies a row.")
@click.option(
    "--groups",
    metavar="COL",
    help="Rows with the same value stay on one side. For a folder, a regular expression.",
)
@click.option("--time", metavar="COL", help="The test set comes after the training rows.")
@click.option("--weights", metavar="COL", help="What each row counts for in every score.")
@click.option("--test-size", metavar="SIZE", callback=_size, help="A share or rows. Default: 0.2.")
@click.option("--reserve-size", metavar="SIZE", callback=_size, help="A reserve for the very end.")
@click.option("--test-data", type=FILE, help="A test set that exists already, with its labels.")
@click.option("--reserve-data", type=FILE, help="The same for the reserve.")
@click.option("--validation-size", metavar="SIZE", callback=_size, help="Rows to choose models on.")
@click.option("--validation-data", type=FILE, help="A validation set that exists already.")
@click.option("--seed", type=int, metavar="N", help="For the split. Default: 0.")
@click.option(
    "--secret-split/--no-secret-split", default=None, help="One that nobody can repeat, to serve."
)
@click.option(
    "--group-duplicates/--no-group-duplicates", default=None, help="Keep identical rows together."
)
@policy_options
@click.option(
    "--task",
    type=click.Choice(
        ["binary", "multiclass", "regression", "multilabel", "multioutput", "freeform"]
    ),
    help="Default: what the labels suggest.",
)
@metric_option("A name, or MODULE:NAME. Default: accuracy, rmse, or mean_cost with costs.")
@click.option("--positive", metavar="LABEL", help="The positive class of a binary task.")
@click.option(
    "--costs", metavar="COSTS", multiple=True, help="fp=5,fn=20, or ACTUAL:PREDICTED=COST,..."
)
@click.option("--goal", type=float, metavar="SCORE", help="The score that is good enough.")
@click.option("--period", metavar="NAME", help="A new one tests on the rows that are new.")
@click.option("--train-on-new", is_flag=True, help="Train on new rows though the budget is spent.")
@click.option("--resplit", metavar="REASON", help="Draw a new split, on the record.")
@unrelated_option
@file_options(dates=True)
@ledger_option
def seal(
    file: Path,
    name: str | None,
    train_out: Path | None,
    reading: "Options",
    ledger: str | None,
    **arguments: Any,
) -> None:
    """Seal a file's test set, and write its training rows.

    FILE is CSV, TSV, Parquet, a workbook or JSON Lines, gzipped or not; or a folder with a folder
    for each class. It is never changed. Sealing the same rows again keeps their split and their
    count.
    """
    import holdout_guard as hg
    from holdout_guard.cli import data_detection, exports, ledgers
    from holdout_guard.data.files.table import announce
    from holdout_guard.data.sources.folder import as_folder

    is_folder = as_folder(file) is not None
    if not is_folder and not arguments["target"]:
        raise click.UsageError("Missing option '--target'.")
    if name is None:
        stem = Path(re.sub(r"(?i)(?<=.)\.gz$", "", file.name)).stem
        name = file.resolve().name if is_folder else stem
    ending = ".parquet" if file.suffix.lower() in (".parquet", ".pq") else ".csv"
    output = train_out or Path(re.sub(r'[\\/:*?"<>|]', "_", name) + f".train{ending}")
    ready = {
        option: path
        for option in ("test_data", "reserve_data", "validation_data")
        if (path := arguments[option])
    }
    sources = [file, *ready.values()]
    output_files.check_rows_path(output, ledger, sources)

    if is_folder:
        table, arguments = None, _folder_arguments(arguments)
    else:
        first_target = arguments["target"][0]
        table, arguments = _read_for_seal(file, reading, arguments, ready)
        most = table.rows if "test_data" in ready else table.rows - 1
        if train_out:
            data_detection.check_fits_training_rows(output, first_target, most, ledger)
        announce(f"Sealing {table.rows:,} rows", table.size)
    study = hg.seal(name, file if table is None else table, ledger=ledger, **arguments)
    for source in sources:
        provenance.record_source(source)
    backend = study._backend
    columns = exports.training_columns(backend, table)
    output_files.write_training_file(columns, output, named=train_out is not None)
    rules, rows = backend.rules(), backend.sealed.version.training_rows
    positive = "" if rules.positive is None else f", positive class {rules.positive_label!r}"
    lines = [
        f'Study "{study.name}": {rules.task}{positive}, scored by {rules.metric}.',
        f"{counted(rows, 'training row')}, written to {output}.",
        *(
            f"{capitalised(each.spec.title)}: {counted(each.rows, 'sealed row')}. {each.stamp}"
            for each in backend.holdouts().values()
        ),
    ]
    if validation := backend.sealed.version.validation:
        size = counted(validation.rows, "validation row")
        lines.insert(2, f"{size}. To write them: guard features --validation -o FILE")
    # The rows themselves may be on their way to standard output.
    if output.is_file():
        echo("\n".join(lines))
    else:
        click.echo("\n".join(lines), err=True)
    if not study.test.looks:
        where = flags_for(study.name if len(ledgers.training_sizes(ledger)) > 1 else None)
        click.echo(f"When the model is chosen: guard features{where} -o features.csv", err=True)


def _folder_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for `hg.seal` of a folder, whose classes are its folders' names."""
    if arguments["target"] or arguments["files"]:
        raise click.UsageError(
            "A folder's labels are the names of its folders, so leave out --target and --files."
        )
    return arguments | {"target": None, "costs": _costs(arguments["costs"], str.strip)}


def _read_for_seal(
    file: Path, reading: "Options", given: dict[str, Any], ready: dict[str, Path]
) -> tuple["FileTable", dict[str, Any]]:
    """Read a table and its ready-made holdouts. Return it with the arguments for `hg.seal`."""
    from holdout_guard.data.files.reading import read_table
    from holdout_guard.data.labels import classes_of, meant_by
    from holdout_guard.data.sources.table_file import labels_of

    arguments = dict(given)
    targets = list(dict.fromkeys(arguments["target"]))
    arguments["target"] = targets[0]
    wanted = [
        *targets,
        *(
            arguments[role]
            for role in ("key", "groups", "time", "weights", "files")
            if arguments[role]
        ),
    ]
    table = read_table(file, reading, wanted)
    arguments |= {option: read_table(path, reading, wanted) for option, path in ready.items()}

    def label(text: str) -> Any:
        """Return the class that this text means, or else the text, for `hg.seal` to refuse."""
        target = table.find(arguments["target"])
        if target is None:
            return text
        known = labels_of(table, target).values.dropna().to_numpy()
        found = meant_by(text.strip(), classes_of(known))
        return text if found is None else found

    arguments["costs"] = _costs(arguments["costs"], label)
    arguments["positive"] = arguments["positive"] and label(arguments["positive"])
    if targets[1:]:
        arguments["target"] = [table.find(each) or each for each in targets]
    return table, arguments


@click.command(epilog="\b\nExample: guard add spring.csv --name spring")
@click.argument("file", type=FILE)
@click.option("--name", metavar="HOLDOUT", required=True, help="The new holdout's name.")
@study_option
@click.option("--target", metavar="COL", help="The column with the labels. Default: the study's.")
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
    """Seal new data as a holdout of its own.

    FILE has the study's columns, labels included, and rows that the study has never had.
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
        click.echo(f"Next: guard features{flags_for(study, name)} -o features.csv", err=True)


@click.command(epilog="\b\nExample: guard features -o features.csv")
@study_option
@holdout_option
@click.option(
    "-o", "--output", type=FILE, required=True, help="A .csv, .tsv, .jsonl or .parquet file."
)
@click.option("--train", is_flag=True, help="Write the training rows instead, with their labels.")
@click.option("--validation", is_flag=True, help="The same for the validation rows.")
@ledger_option
def features(
    study: str | None, holdout: str, output: Path, train: bool, validation: bool, ledger: str | None
) -> None:
    """Write a holdout's rows, without their labels.

    The key comes first. This is recorded, but it is not a look.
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
    click.echo(
        f"Wrote {counted(status.rows, 'row')} of the {status.spec.title} to {output}, "
        f"without labels.\nPredict them, {order}, and then: "
        f"guard {command} predictions.csv{flags_for(study, holdout)}{reason}",
        err=True,
    )


@click.command(
    epilog='\b\nExample: guard score predictions.csv --run forest --reason "final estimate"',
)
@click.argument("files", metavar="FILE...", type=FILE, nargs=-1, required=True)
@study_option
@holdout_option
@click.option("--run", metavar="NAME", help="The run that made them, as named to guard log-cv.")
@click.option("--reason", metavar="TEXT", help="Why you look. The reserve needs one.")
@click.option("--column", metavar="COL", help="The predictions, where several could be.")
@click.option("--by", metavar="COL", multiple=True, help="Slice the score by a column. Repeatable.")
@metric_option("The study's own metric, as MODULE:NAME.")
@click.option("--train", is_flag=True, help="They are for the training rows, which is no look.")
@click.option("--validation", is_flag=True, help="The same for the validation rows.")
@click.option("--repeats", is_flag=True, help="The files are seeds of one model: score their mean.")
@click.option("--artifact", metavar="PATH", help="The saved model, whose SHA-256 is recorded.")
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
    """Score a file of predictions. This is a look.

    FILE has the key and a prediction in any row order, or predictions alone in the order of
    `guard features`. Probabilities may stand beside the labels or in their place. The same
    predictions again are a free replay, and a faulty file spends nothing.
    """
    import holdout_guard as hg
    from holdout_guard.data.predictions import PredictionsFile
    from holdout_guard.integrations.repeats import joined as joined_repeats
    from holdout_guard.report import text
    from holdout_guard.report.model import slices

    if repeats != (len(files) > 1):
        raise click.UsageError(
            "Give one file or, if several are seeds of one model, those with --repeats."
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


@click.command(epilog="\b\nExample: guard submit predictions.csv --holdout reserve")
@click.argument("file", type=FILE)
@study_option
@holdout_option
@click.option("--run", metavar="NAME", help="The run that made them, as named to guard log-cv.")
@click.option("--column", metavar="COL", help="The predictions, where several could be.")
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
    """Enter a file of predictions, to be scored at the close.

    FILE is as for `guard score`. This shows nothing, and is not a look. Your latest entry stands.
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


def _costs(given: Sequence[str], label: Callable[[str], Any]) -> dict[Any, float] | None:
    """Parse `--costs`: fp=5,fn=20, the same as JSON, or ACTUAL:PREDICTED=COST.

    `label` turns a class as it was typed into the class as the file has it.
    """
    found: dict[Any, float] = {}
    for text in given:
        try:
            if text.lstrip().startswith("{"):
                entries = list(json.loads(text).items())
            else:
                entries = [entry.rsplit("=", 1) for entry in text.split(",")]
            amounts = [(name.strip(), float(amount)) for name, amount in entries]
        except (ValueError, TypeError):
            raise BadInput(
                f"--costs is {text!r}. Write fp=5,fn=20, or ACTUAL:PREDICTED=COST for each pair "
                "of classes, with commas between them."
            ) from None
        for name, amount in amounts:
            cell = tuple(map(label, name.split(":", 1))) if ":" in name else name.lower()
            if found.setdefault(cell, amount) != amount:
                raise BadInput(f"--costs gives two costs for {name}. Leave one out.")
    return found or None
