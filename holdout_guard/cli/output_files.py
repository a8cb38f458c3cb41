"""Writes the commands' output files: whole or not at all, and never over a ledger or a source."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from holdout_guard.data.files import provenance
from holdout_guard.errors import BadInput

if TYPE_CHECKING:
    from holdout_guard.data.files.table import FileColumn

_WRITE_ELSEWHERE = "Name a file in an existing folder that you can write to."


def save(text: str, path: Path, protected: Iterable[Path]) -> None:
    """Write text whole or not at all, and never over one of the `protected` files."""
    check_output(path, protected)
    replace_file((text.rstrip("\n") + "\n").encode(), path)


def check_output(path: Path, protected: Iterable[Path], sources: Iterable[Path] = ()) -> None:
    """Raise `BadInput` for a path that cannot be written, or is a ledger's file or a source.

    The `protected` files are the ledger and its witness files, which need not exist yet.
    """
    sqlite = ("", "-wal", "-shm", "-journal")
    if any(_is_same_file(path, f"{record}{ending}") for record in protected for ending in sqlite):
        raise BadInput(f"{path} is the ledger itself, or its witness file. Name another file.")
    if any(_is_same_file(path, source) for source in sources):
        raise BadInput(f"{path} is the source, which is never overwritten. Name another file.")
    try:
        if path.is_dir():
            raise BadInput(f"Cannot write {path}: it is a folder. Name a file.")
        if not _is_stream(path):
            _draft_path(path).touch()
            _draft_path(path).unlink()
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. {_WRITE_ELSEWHERE}") from None


def replace_file(content: bytes, path: Path) -> None:
    """Write a file whole or not at all."""
    draft = _draft_path(path)
    try:
        if _is_stream(path):
            path.write_bytes(content)
            return
        draft.write_bytes(content)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(os.path.realpath(path))
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. {_WRITE_ELSEWHERE}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _draft_path(path: Path) -> Path:
    """Return the hidden file beside the target, which is written first and then renamed."""
    target = Path(os.path.realpath(path))
    return target.with_name(f".{target.name}.{os.getpid()}")


def _is_stream(path: Path) -> bool:
    """Return True for a device or a pipe, which can be written to but not replaced."""
    return path.exists() and not path.is_file()


def _is_same_file(path: Path, other: Path | str) -> bool:
    """Return True if both paths lead to one file, or would once it exists."""
    try:
        return path.samefile(other)
    except OSError:
        return os.path.realpath(path) == os.path.realpath(other)


def check_rows_output(output: Path, ledger: str | None) -> None:
    """Refuse a path that rows cannot or must not be written to, before anything is recorded."""
    check_rows_path(output, ledger, ())
    check_not_sealed(output)


def check_not_sealed(output: Path) -> None:
    """Refuse to replace a file that `guard seal` or `guard add` took rows from."""
    if provenance.is_source(output):
        raise BadInput(
            f"{output} is a study's source, which is never overwritten. Name another file."
        )


def check_rows_path(output: Path, ledger: str | None, sources: Sequence[Path]) -> None:
    """Raise `BadInput` unless rows can be written here, in a known format and to no source."""
    from holdout_guard.cli.ledgers import ledger_files
    from holdout_guard.data.file_export import format_of

    if str(output) == "-":
        raise BadInput("Cannot write -. Name a file, or /dev/stdout for standard output.")
    check_output(output, ledger_files(ledger), sources)
    if any(output.resolve().is_relative_to(each.resolve()) for each in sources if each.is_dir()):
        raise BadInput(f"{output} lies in the source folder. Name a file outside it.")
    format_of(output)


def write_rows(columns: Mapping[str, "FileColumn"], output: Path) -> None:
    """Write columns in the format that the file's extension names."""
    from holdout_guard.data.file_export import content_for

    _write_and_record(content_for(output, columns), output)


def _write_and_record(content: bytes, output: Path) -> None:
    """Write a file and remember its hash, so that a later command may replace it."""
    replace_file(content, output)
    provenance.record_written(output, content)


def write_training_file(columns: Mapping[str, "FileColumn"], output: Path, *, named: bool) -> None:
    """Write the training rows, but never over a source, nor unasked over the user's own file.

    This is decided after the seal, since only then is it known whether the file would change.
    """
    from holdout_guard.data.file_export import content_for

    content = content_for(output, columns)
    if output.is_file() and (size := output.stat().st_size):
        is_source = provenance.is_source(output)
        if size == len(content) and output.read_bytes() == content:
            if not is_source:
                provenance.record_written(output, content)
            return
        if is_source or not (named or provenance.is_as_written(output)):
            why = "is a study's source" if is_source else "has content that guard did not write"
            raise BadInput(
                f"The study is sealed, but its training rows were not written: {output} {why}. "
                "Repeat the command with --train-out and another file's name, or move that file."
            )
    _write_and_record(content, output)
