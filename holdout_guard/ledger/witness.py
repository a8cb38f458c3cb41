"""Witness files: one line for each split and look, kept outside the database.

They hold hashes and counts alone, and no fault in them ever stops the work.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import msgspec
import platformdirs

from holdout_guard import events as ev
from holdout_guard.errors import warn
from holdout_guard.history import History, HoldoutState
from holdout_guard.ledger import chain
from holdout_guard.ledger.location import FOLDER

_scratch: ContextVar[Path | None] = ContextVar("scratch", default=None)


@dataclass(frozen=True)
class Line:
    kind: str
    ledger: str
    event: int
    hash: str
    data: tuple[str, ...]
    holdout: str = ""
    looks: int = 0
    token: str = ""


@contextmanager
def scratch_state(folder: Path) -> Iterator[None]:
    """Keep the witness of the user's state folder in `folder` instead."""
    token = _scratch.set(folder)
    try:
        yield
    finally:
        _scratch.reset(token)


def files(ledger: Path) -> tuple[Path, Path]:
    beside = "witness.jsonl" if ledger.parent.name == FOLDER else f"{ledger.stem}.witness.jsonl"
    state = (
        _scratch.get()
        or os.environ.get("GUARD_STATE_DIR")
        or platformdirs.user_state_dir("holdout-guard", appauthor=False)
    )
    return ledger.parent / beside, Path(state) / "witness.jsonl"


def lines_for(history: History, entries: Iterable[ev.Entry]) -> list[Line]:
    """The lines for these entries, which `history` already includes."""
    lines = []
    for entry in entries:
        event, place = entry.event, (history.ledger, entry.seq, entry.hash)
        if isinstance(event, ev.Looked):
            state = history.holdouts[event.holdout]
            marks = tuple(dict.fromkeys(state.parts[0].marks + state.parts[-1].marks))
            lines.append(Line("look", *place, marks, state.spec.mark, event.count, event.token))
        elif isinstance(event, ev.Sealed):
            seals = history.family_seals(event.split.family)
            if sum(sealed.split.id == event.split.id for sealed in seals) == 1:
                marks = event.edition.holdouts["test"].marks
                lines.append(Line("split", *place, marks, event.split.holdouts[0].mark))
    return lines


def append(ledger: Path, lines: list[Line]) -> None:
    text = "".join(chain.encode(line) + "\n" for line in lines).encode()
    for path in files(ledger) if lines else ():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b", buffering=0) as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
                torn = file.read(1) not in (b"", b"\n")
                file.write(b"\n" * torn + text)
        except OSError as error:
            warn(
                f"Cannot write the witness file {path}: {error.strerror}. The ledger has the "
                "record, but that file could not tell of it if the ledger were lost."
            )


def read(ledger: Path) -> list[Line]:
    """Every line that can be read. Torn lines and git's conflict markers are passed over."""
    lines = []
    for path in files(ledger):
        try:
            texts = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
        except OSError:
            continue
        for text in texts:
            try:
                lines.append(chain.decode(Line, text))
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
    return lines


def unknown_looks(history: History, lines: list[Line]) -> list[ev.Witnessed]:
    """For each holdout, the looks that the witnesses know and the ledger does not."""
    known = {look.hash for state in history.holdouts.values() for look in state.looks}
    foreign = [line for line in lines if line.looks > 0 and line.hash not in known]
    found = []
    for state in history.holdouts.values() if foreign else ():
        looks = {line.token: line.looks for line in _about(history, state, foreign)}
        if new := {token: n for token, n in looks.items() if token not in state.witnessed}:
            found.append(ev.Witnessed(state.spec.id, new))
    return found


def _about(history: History, state: HoldoutState, lines: list[Line]) -> list[Line]:
    """The looks at this holdout, or at one that another split drew from the same data."""
    marks = {mark for part in state.parts for mark in part.marks}
    siblings = {
        other.spec.mark
        for other in history.family(state.family)
        if other.split == state.split and other.spec.mark != state.spec.mark
    }
    return [line for line in lines if line.holdout not in siblings and marks & set(line.data)]
