"""`guard seal`: seal a file or a folder, and write its training rows."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from holdout_guard.cli import output_files
from holdout_guard.cli.options import (
    FILE,
    echo,
    examples,
    file_options,
    ledger_option,
    metric_option,
    policy_options,
    unrelated_option,
)
from holdout_guard.data.files import provenance
from holdout_guard.errors import BadInput, flags_for, with_ledger
from holdout_guard.text import capitalised, counted

if TYPE_CHECKING:
    from holdout_guard.data.files.options import Options
    from holdout_guard.data.files.table import FileTable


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
    epilog=examples("guard seal data.csv --target y --key id --train-out train.csv"),
)
@click.argument("file", type=FILE)
@click.option(
    "--target",
    metavar="COL",
    multiple=True,
    help="The column to predict. Repeat it for several labels or outputs. A folder needs none.",
)
@click.option(
    "--files",
    metavar="COL",
    help="The column with the path of each row's file, such as an image. The files are sealed too.",
)
@click.option(
    "--name",
    metavar="STUDY",
    help="The study's name. Default: the file's name without its extension.",
)
@click.option(
    "--train-out",
    "-o",
    type=FILE,
    help="The file to write the training rows to. Default: `STUDY.train.csv`, or "
    "`STUDY.train.parquet` for a Parquet source.",
)
@click.option(
    "--key",
    metavar="COL",
    help="The column that identifies a row. Give it if there is one, so that rows are recognised "
    "however you edit them.",
)
@click.option(
    "--groups",
    metavar="COL",
    help="A column such as a patient's id. No group is divided between training and test rows. "
    "For a folder, a regular expression that finds the group in each path.",
)
@click.option(
    "--time",
    metavar="COL",
    help="A column of dates or times. The test rows are then later than the training rows.",
)
@click.option(
    "--weights", metavar="COL", help="A column that says how much each row counts in every score."
)
@click.option(
    "--test-size",
    metavar="SIZE",
    callback=_size,
    help="The size of the test set: a fraction (0.2), a percentage (20%) or a number of rows. "
    "Default: 0.2.",
)
@click.option(
    "--reserve-size",
    metavar="SIZE",
    callback=_size,
    help="The size of the reserve, a second test set for one look at the very end. Default: no "
    "reserve.",
)
@click.option(
    "--test-data", type=FILE, help="A file with a test set that you have already, labels included."
)
@click.option(
    "--reserve-data",
    type=FILE,
    help="A file with a reserve that you have already, labels included.",
)
@click.option(
    "--validation-size",
    metavar="SIZE",
    callback=_size,
    help="The size of a validation set for choosing models, which is taken from the training "
    "rows. Default: no validation set.",
)
@click.option(
    "--validation-data",
    type=FILE,
    help="A file with a validation set that you have already, labels included.",
)
@click.option("--seed", type=int, metavar="N", help="The seed of the split. Default: 0.")
@click.option(
    "--secret-split/--no-secret-split",
    default=None,
    help="Draw a split that nobody can repeat from the data, for a study that you serve to "
    "others. Default: no.",
)
@click.option(
    "--group-duplicates/--no-group-duplicates",
    default=None,
    help="Keep all identical rows on one side of the split, or none. Default: those that chance "
    "does not explain.",
)
@policy_options
@click.option(
    "--task",
    type=click.Choice(
        ["binary", "multiclass", "regression", "multilabel", "multioutput", "freeform"]
    ),
    help="The kind of problem. Use freeform for answers such as free text. Default: what the "
    "labels suggest.",
)
@metric_option(
    "The main score: a name such as f1, or MODULE:NAME for an `hg.Metric` in your own code. "
    "Default: accuracy for classes, rmse for regression, and `mean_cost` with --costs."
)
@click.option(
    "--positive",
    metavar="LABEL",
    help="The positive class of a binary task. Default: 1, true, yes or the like, or else the "
    "rarer class.",
)
@click.option(
    "--costs",
    metavar="COSTS",
    multiple=True,
    help="What each mistake costs: `fp=5,fn=20` for false positives and negatives, or "
    "`ACTUAL:PREDICTED=COST` for each pair of classes, with commas between.",
)
@click.option(
    "--goal",
    type=float,
    metavar="SCORE",
    help="The score that is good enough to deploy. The report says whether it is met.",
)
@click.option(
    "--period",
    metavar="NAME",
    help="A name for this round of retraining, such as 2026-11. With each new name, the new rows "
    "become the test set.",
)
@click.option(
    "--train-on-new",
    is_flag=True,
    help="Train on new rows even though the test set has no look left. By default they are kept "
    "for a later test.",
)
@click.option(
    "--resplit",
    metavar="REASON",
    help="Your reason for drawing a new split. The new stamp still counts the earlier looks.",
)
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
    """Seal a file's test set, and write out its training rows.

    FILE is a table in CSV, TSV, Parquet, Excel, JSON Lines or ARFF format, gzipped or not. It can
    also be a folder with a subfolder for each class. FILE is never changed, so it still holds the
    test labels: put it away, and work from the training file.

    Sealing the same rows again keeps their split and their count of looks. An option that you leave
    out keeps its earlier value.

    Exits with 1 if the data or an option disagrees with what is sealed already.
    """
    import holdout_guard as hg
    from holdout_guard.cli import data_detection, exports, ledgers
    from holdout_guard.data.files.table import announce
    from holdout_guard.data.sources.folder import as_folder

    is_folder = as_folder(file) is not None
    if not is_folder and not arguments["target"]:
        raise click.UsageError(
            "Missing option '--target'. Name the column to predict, as in --target price."
        )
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
    where = flags_for(study.name if len(ledgers.training_sizes(ledger)) > 1 else None)
    if validation := backend.sealed.version.validation:
        size = counted(validation.rows, "validation row")
        advice = f"To write them: guard features{where} --validation -o FILE"
        lines.insert(2, f"{size}. {with_ledger(advice, ledger)}")
    # The rows themselves may be on their way to standard output.
    if output.is_file():
        echo("\n".join(lines))
    else:
        click.echo("\n".join(lines), err=True)
    if not study.test.looks:
        advice = f"When the model is chosen: guard features{where} -o features.csv"
        click.echo(with_ledger(advice, ledger), err=True)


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
