"""Writes the Python reference from the docstrings, and the command reference from the help texts.

Run `python docs/generate_reference.py` after changing either, and commit the pages that it writes.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import click
import griffe

import holdout_guard
from holdout_guard.cli.main import COMMANDS_BY_JOB, main

DOCS = Path(__file__).resolve().parent
LINE_LENGTH = 120
NOTICE = (
    "<!-- Written by docs/generate_reference.py. Edit the {source}, and run that script. -->\n"
    "<!-- run by tests/docs/test_reference.py -->"
)
# What the Python reference describes, in its order. A bare name is in `holdout_guard.__all__`.
PYTHON_NAMES = (
    "seal",
    "load",
    "watch",
    "Study",
    "Run",
    "Holdout",
    "Result",
    "Report",
    "Metric",
    "run.CvScore",
    "report.model.comparison.Comparison",
    "report.model.confusion.Confusion",
    "holdout.OpenedHoldout",
    "holdout.ClosedHoldout",
    "data.splitter.Splitter",
    "GuardError",
    "BadInput",
    "HoldoutSpent",
    "ReserveLocked",
    "SealConflict",
    "LeakError",
    "NotAllowed",
    "LedgerError",
    "GuardWarning",
)


def python_page() -> str:
    """Return the Python reference as Markdown."""
    package = griffe.load("holdout_guard", search_paths=[DOCS.parent])
    entries: dict[str, griffe.Object] = {}
    for path in PYTHON_NAMES:
        found = package[path].final_target if package[path].is_alias else package[path]
        entries[found.name] = found
        if isinstance(found, griffe.Class):
            for name, member in found.members.items():
                is_method = isinstance(member, griffe.Function) or "property" in member.labels
                if is_method and not name.startswith("_"):
                    entries[f"{found.name}.{name}"] = found[name]

    blocks = ["# Python reference", NOTICE.format(source="docstrings")]
    blocks += docstring_blocks(inspect.getdoc(holdout_guard) or "")
    for name, entry in entries.items():
        blocks.append(f"### {name}" if "." in name else f"## {name}")
        docstring = entry.docstring.value if entry.docstring else ""
        if isinstance(entry, griffe.Function) or (
            isinstance(entry, griffe.Class) and "\nArgs:\n" in docstring
        ):
            blocks.append(signature(name, entry.parameters))
        blocks += docstring_blocks(docstring)
    return as_page(blocks, linked_names=list(entries))


def signature(name: str, parameters: griffe.Parameters) -> str:
    """Return a code block that shows how a function or a class is called."""
    shown: list[str] = []
    for parameter in parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in shown:
            shown.append("*")
        if parameter.kind is griffe.ParameterKind.var_keyword:
            shown.append(f"**{parameter.name}")
        elif parameter.default is not None:
            shown.append(f"{parameter.name}={parameter.default}".replace("'", '"'))
        elif parameter.name != "self":
            shown.append(parameter.name)
    call = f"{name}(" if "." in name else f"hg.{name}("
    lines = textwrap.fill(f"{call}{', '.join(shown)})", 88, subsequent_indent=" " * len(call))
    return f"```python\n{lines}\n```"


def docstring_blocks(docstring: str) -> Iterator[str]:
    """Yield the paragraphs, lists and examples of a Google-style docstring."""
    sections = griffe.parse_google(
        griffe.Docstring(docstring),
        returns_multiple_items=False,
        returns_named_value=False,
        warnings=False,
    )
    for section in sections:
        match section:
            case griffe.DocstringSectionText():
                yield from section.value.split("\n\n")
            case griffe.DocstringSectionParameters() | griffe.DocstringSectionAttributes():
                yield f"**{section.kind.value.capitalize()}**"
                yield "\n".join(f"- `{each.name}`: {each.description}" for each in section.value)
            case griffe.DocstringSectionReturns():
                yield f"**Returns:** {section.value[0].description}"
            case griffe.DocstringSectionRaises():
                yield "**Raises**"
                yield "\n".join(f"- `{e.annotation}`: {e.description}" for e in section.value)
            case griffe.DocstringSectionExamples():
                for kind, text in section.value:
                    is_code = kind is griffe.DocstringSectionKind.examples
                    yield f"```pycon\n{text}\n```" if is_code else text
            case _:
                raise ValueError(f"The reference has no layout for the section {section.title!r}.")


def commands_page() -> str:
    """Return the command reference as Markdown."""
    root = click.Context(main, info_name="guard")
    blocks = ["# Command reference", NOTICE.format(source="help texts")]
    blocks += help_blocks(root)
    blocks += [
        "Every command takes `--ledger` and `--help`, so the tables below leave them out. The "
        "examples are about a file `data.csv`, whose column `id` identifies a row and whose column "
        "`y` is to be predicted. docs/reference/json.md lists the keys of `--format json`.",
        "`guard status`, `guard report`, `guard runs`, `guard show`, `guard board`, `guard audit`, "
        "`guard check` and `guard verify` only read. They take no look, make no ledger and decrypt "
        "no sealed row.",
    ]
    summaries, details = ["| job | commands |", "|---|---|"], []
    for job, commands in COMMANDS_BY_JOB.items():
        links = ", ".join(f"[`{each.name}`](#guard-{each.name})" for each in commands)
        summaries.append(f"| {job} | {links} |")
        details.append(f"## {job}")
        for command in commands:
            details += command_blocks(click.Context(command, root, command.name))
    names = [block.removeprefix("### ") for block in details if block.startswith("### ")]
    return as_page([*blocks, "\n".join(summaries), *details], linked_names=names)


def command_blocks(context: click.Context) -> Iterator[str]:
    """Yield the section of a command, followed by those of its subcommands."""
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"### {context.command_path}"
    yield f"```text\n{usage}\n```"
    yield from help_blocks(context)
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from command_blocks(click.Context(subcommand, context, name))


def help_blocks(context: click.Context) -> Iterator[str]:
    """Yield what `--help` prints for a command: its description, its options and its examples."""
    command = context.command
    yield from map(with_code_spans, inspect.cleandoc(command.help or "").split("\n\n"))
    rows = []
    for parameter in command.params:
        is_common = parameter.name == "ledger" and context.parent is not None
        if isinstance(parameter, click.Option) and not is_common:
            flags, _ = parameter.get_help_record(context) or ("", "")
            description = f"Required. {parameter.help}" if parameter.required else parameter.help
            flags = flags.replace("|", " or ")  # A bar would end the table's cell.
            rows.append(f"| `{flags}` | {with_code_spans(description or '')} |")
    if rows:
        yield "\n".join(["| option | meaning |", "|---|---|", *rows])
    if examples := re.findall(r"guard .*", command.epilog or ""):
        yield "\n".join(["```sh", *examples, "```"])


def with_code_spans(text: str) -> str:
    """Set the flags and environment variables of a help text as code, unless they are already."""
    words = r"(`[^`]*`)|(?<![\w-])(--?[a-z][a-z-]*|GUARD_\w+)"
    return re.sub(words, lambda found: found[1] or f"`{found[2]}`", text)


def as_page(blocks: list[str], linked_names: list[str]) -> str:
    """Join blocks of Markdown, after adding links to the prose and wrapping its lines."""
    finished, heading = [], ""
    for block in blocks:
        if block.startswith("#"):
            heading = block.lstrip("# ")
        if block.startswith(("#", "```", "<!--")):
            finished.append(block)
            continue
        linked = with_links(block, [name for name in linked_names if name != heading])
        finished.append(linked if block.startswith("|") else wrapped(linked))
    return "\n\n".join(finished) + "\n"


def with_links(text: str, names: list[str]) -> str:
    """Link each of these names to its heading, and each path of a manual's page to that page."""
    for name in names:
        anchor = name.lower().replace(".", "").replace(" ", "-")
        text = text.replace(f"`{name}`", f"[`{name}`](#{anchor})")
    return re.sub(r"\bdocs/([\w/-]+\.md)", lambda found: link_to_page(found[1]), text)


def link_to_page(path: str) -> str:
    """Return a link from a reference page to this page of the manual, named by its title."""
    first_line = (Path(__file__).parent / path).read_text(encoding="utf-8").partition("\n")[0]
    return f"[{first_line.removeprefix('# ')}](../{path})"


def wrapped(text: str) -> str:
    """Wrap a paragraph, or each item of a list."""
    return "\n".join(
        textwrap.fill(
            " ".join(item.split()),
            LINE_LENGTH,
            subsequent_indent="  " if item.startswith("- ") else "",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for item in re.split(r"\n(?=- )", text)
    )


PAGES = {"reference/python.md": python_page, "reference/commands.md": commands_page}

if __name__ == "__main__":
    for page_name, make_page in PAGES.items():
        (DOCS / page_name).write_text(make_page(), encoding="utf-8", newline="\n")
