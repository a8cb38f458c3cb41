"""The options that several commands share, and the printing of results."""

import functools
import json
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from holdout_guard.errors import BadInput, GuardError
from holdout_guard.ledger.policy import policy_names

if TYPE_CHECKING:
    from holdout_guard.ledger.history import History

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
Callback = Callable[..., Any]
# Whether a file can be read or written is found out later, with a better message.
FILE = click.Path(path_type=Path, readable=False)
LOOKS = click.IntRange(1, 10**6)
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}


def examples(*commands: str) -> str:
    """Return the end of a command's help, with these examples each on a line of its own."""
    heading = "Example:" if len(commands) == 1 else "Examples:"
    return "\n  ".join([f"\b\n{heading}", *commands])  # \b tells click not to wrap the lines.


def _inherit_ledger(context: click.Context, _: click.Parameter, value: str | None) -> str | None:
    """Return the command's `--ledger`, or else the one that was given before the command's name."""
    ledger = value or (context.parent.params["ledger"] if context.parent else None)
    context.meta["ledger"] = ledger  # A command that an error message advises must repeat it.
    return ledger


ledger_option = click.option(
    "--ledger",
    metavar="PATH",
    callback=_inherit_ledger,
    help="Where the ledger is: a file, a project's folder, or the URL of a database or a "
    "server. Default: GUARD_LEDGER, or else the project's `.guard/ledger.db`.",
)


def format_option(*formats: str, default: str | None = "text") -> Callable[[Decorated], Decorated]:
    """Return a `--format` option that offers text and these formats."""
    choices = click.Choice(["text", *formats])
    return click.option(
        "--format",
        "format_",
        type=choices,
        default=default,
        help="The format of the output. Default: text.",
    )


def _history(context: click.Context) -> "History":
    """Return the ledger's history for completion in the shell, or an empty one after an error."""
    from holdout_guard.cli.ledgers import open_records
    from holdout_guard.ledger.history import History

    try:
        return open_records(context.params.get("ledger")).history()
    except GuardError:
        return History()


def _complete_study(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
    """Complete a study's name in the shell."""
    return [name for name in _history(context).seals if name.startswith(prefix)]


def _complete_holdout(context: click.Context, _: click.Parameter, prefix: str) -> list[str]:
    """Complete a holdout's name in the shell."""
    history, study = _history(context), context.params.get("study")
    latest = [seals[-1] for name, seals in history.seals.items() if study in (None, name)]
    names = {name for sealed in latest for name in history.holdouts_of(sealed)}
    return sorted(name for name in names if name.startswith(prefix))


def _note_study(context: click.Context, _: click.Parameter, name: str | None) -> str | None:
    """Keep the study's name, so that a command which an error message advises can repeat it."""
    context.meta["study"] = name
    return name


study_option = click.option(
    "--study",
    metavar="NAME",
    shell_complete=_complete_study,
    callback=_note_study,
    help="The study's name. You need it only if the ledger has several.",
)
holdout_option = click.option(
    "--holdout",
    metavar="NAME",
    default="test",
    shell_complete=_complete_holdout,
    help="Which sealed rows to use: test, reserve, or a name from `guard add`. Default: test.",
)


unrelated_option = click.option(
    "--unrelated",
    metavar="REASON",
    help="Your reason why this is new data, although it resembles known rows. Give it "
    "when an error asks for it. The stamp will say so.",
)


def load_metric(given: str | None) -> Any:
    """Return a metric's name unchanged, or import the object that MODULE:NAME stands for."""
    if given is None or ":" not in given:
        return given
    module, _colon, name = given.rpartition(":")
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(f"{module.removesuffix('.py')}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise BadInput(
            f"--metric {given} cannot be loaded: {error}. For profit = hg.Metric(...) in "
            "scoring.py, in this folder, write scoring:profit."
        ) from None


def metric_option(help_: str) -> Callable[[Decorated], Decorated]:
    """Return a `--metric` option whose value goes through `load_metric`."""
    return click.option(
        "--metric", metavar="METRIC", callback=lambda _, __, given: load_metric(given), help=help_
    )


own_metric_option = metric_option(
    "The study's metric, if it was sealed with one of your own. Write MODULE:NAME, such as "
    "`scoring:profit` for the variable `profit` in the file `scoring.py` in this folder."
)


def policy_options(command: Callback) -> Callback:
    """Add `--policy`, `--max-looks` and `--step` to a command."""
    command = click.option(
        "--step",
        type=float,
        metavar="GAIN",
        help="On a ladder, the margin by which a look must beat its author's best. Default "
        "for a score from 0 to 1: 0.5 divided by the square root of the number of rows.",
    )(command)
    command = click.option(
        "--max-looks",
        type=LOOKS,
        metavar="N",
        help="The total number of looks to allow. Without --policy, it implies counted. A "
        "ladder needs it.",
    )(command)
    return click.option(
        "--policy",
        type=click.Choice(policy_names(sealed=True)),
        help="How many looks to allow. The default, once, allows one. With counted you get "
        "--max-looks, or any number. A ladder tells each look only whether it improved, "
        "until `guard close`.",
    )(command)


def _separator(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    """Return the character that `--separator` names, directly or by a word such as tab."""
    words = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
    character = words.get(given or "", given)
    if character is not None and (
        len(character) != 1 or not character.isascii() or character in '"\r\n\0'
    ):
        raise click.BadParameter(
            f"{given!r} cannot separate cells. Give one ASCII character, such as ';', or the word "
            "tab."
        )
    return character


def file_options(*, dates: bool) -> Callable[[Callback], Callback]:
    """Add the flags that say how a file is read. The command gets them as one `reading`."""
    options = [
        click.option(
            "--encoding",
            metavar="NAME",
            help="The file's text encoding, such as cp1252. Default: detected.",
        ),
        click.option(
            "--separator",
            metavar="CHAR",
            callback=_separator,
            help="The character between the cells, or the word tab. Default: detected.",
        ),
        click.option(
            "--decimal",
            type=click.Choice(list(_DECIMALS)),
            metavar="point|comma",
            help="The decimal mark in numbers. Default: detected.",
        ),
        click.option(
            "--header-row",
            type=click.IntRange(1, 10**6),
            metavar="N",
            help="The row with the columns' names, counting from 1. Default: detected.",
        ),
        click.option(
            "--no-header",
            is_flag=True,
            help="The file has no header. Its columns are called column1, column2 and so on.",
        ),
        click.option(
            "--quoted/--unquoted",
            default=None,
            help="Whether quotation marks enclose cells, or are ordinary text. Default: detected.",
        ),
        click.option(
            "--sheet", metavar="NAME", help="The sheet to read, if a workbook has several."
        ),
    ]
    if dates:
        options.append(
            click.option(
                "--day-first/--month-first",
                default=None,
                help="Whether the date 01/02/2024 starts with the day or the month. Default: "
                "detected.",
            )
        )

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def with_reading(
            *,
            encoding: str | None,
            separator: str | None,
            decimal: str | None,
            header_row: int | None,
            no_header: bool,
            quoted: bool | None,
            sheet: str | None,
            day_first: bool | None = None,
            **others: Any,
        ) -> Any:
            from holdout_guard.data.files.options import Options

            if no_header and header_row:
                raise click.UsageError("Give either --no-header or --header-row, not both.")
            character, row = _DECIMALS.get(decimal or ""), 0 if no_header else header_row
            return command(
                reading=Options(encoding, separator, character, row, sheet, day_first, quoted),
                **others,
            )

        decorated: Callback = with_reading
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def echo(text: str) -> None:
    """Print to standard output, with escapes for characters that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.rstrip("\n").encode(encoding, "backslashreplace").decode(encoding))


def named_values(flag: str, given: Sequence[str]) -> dict[str, Any]:
    """Parse a flag's K=V values. A value that is JSON, such as 3 or true, keeps that type."""
    found: dict[str, Any] = {}
    for entry in given:
        name, sign, text = entry.partition("=")
        if not sign or not name:
            raise BadInput(f"{flag} is {entry!r}. Write a name and a value, as in depth=3.")
        if name in found:
            raise BadInput(f"{flag} gives {name} twice. Leave one out.")
        words = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false", "None": "null"}
        try:
            found[name] = json.loads(words.get(text, text))
        except ValueError:
            found[name] = text
    return found
