"""What a saved report claims, in any of its formats."""

import codecs
import json
import re
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, Literal

from holdout_guard.errors import BadInput
from holdout_guard.ledger.chain import Receipt

Format = Literal["text", "markdown", "html", "json"]
_LARGEST = 512 * 2**20


@dataclass(frozen=True)
class Saved:
    format: Format
    receipt: Receipt
    words: str
    """All that a reader sees, without markup and without white space."""
    fields: dict[str, Any]
    """The JSON's values, or the words of the page's elements by their ids."""


def read(path: Path) -> Saved:
    try:
        if path.stat().st_size > _LARGEST:
            raise BadInput(f"{path} is too large to be a report.")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(
            f"{path} is neither a receipt, such as 1a2b3c4d-17-0123456789abcdef, nor a file that "
            f"can be read: {error.strerror}."
        ) from None
    if saved := parse(_decoded(content)):
        return saved
    raise BadInput(
        f"{path} has no receipt, so it cannot be verified. Every report of `guard report` has one."
    )


def parse(text: str) -> Saved | None:
    format_: Format = "text"
    fields: dict[str, Any] = {}
    if text.lstrip().startswith("{"):
        try:
            format_, fields = "json", json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The report is not valid JSON: {error}.") from None
        text = json.dumps(fields, sort_keys=True)
    elif text.lstrip().startswith("<"):
        page = _Page()
        page.feed(text)
        format_, text = "html", " ".join(page.seen)
        fields = {id_: squeezed("".join(pieces)) for id_, pieces in page.by_id.items()}
    elif re.search(r"^# Study ", text, re.MULTILINE):
        format_, text = "markdown", re.sub(r"\\(.)|\*\*", r"\1", text)
    receipt = Receipt.last_in(str(fields.get("receipt", "")) if fields else text)
    return Saved(format_, receipt, squeezed(text), fields) if receipt else None


def squeezed(text: str) -> str:
    """The same however the text was wrapped or indented, and whichever encoding printed it."""
    return "".join(text.split()).encode("ascii", "backslashreplace").decode()


def _decoded(content: bytes) -> str:
    # PowerShell's > writes UTF-16, and the Windows console's own encoding is not UTF-8.
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


class _Page(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []
        self.by_id: dict[str, list[str]] = {}
        self._open: list[tuple[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._open.append((tag, dict(attrs).get("id")))

    def handle_endtag(self, tag: str) -> None:
        tags = [each for each, _ in self._open]
        if tag in tags:
            del self._open[-1 - tags[::-1].index(tag) :]

    def handle_data(self, data: str) -> None:
        if all(tag not in ("style", "script") for tag, _ in self._open):
            self.seen.append(data)
            for id_ in filter(None, (id_ for _, id_ in self._open)):
                self.by_id.setdefault(id_, []).append(data)
