"""Reads a saved report: its signature or, if it has none, the text that its reader sees.

Only reports of editions 1 and 2 are judged by that text. Of any other unsigned report, it gives
just the study, the edition and the receipt.
"""

import codecs
import json
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from holdout_guard.errors import BadInput
from holdout_guard.ledger.storage.codec import Receipt
from holdout_guard.report.model.report_data import EDITION
from holdout_guard.report.model.report_format import Format
from holdout_guard.report.signing import embedding, statement
from holdout_guard.text import printable

LAST_UNSIGNED_EDITION = 2
_LARGEST = 512 * 2**20
_EDITION = re.compile(r"edition ([0-9]{1,9})\W+Receipt\W+\w{8}-\d+-\w{16}")
_HEADING = 'Study"'
_HIDING_TAGS = {"script", "template", "noscript", "details", "dialog"}
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(content:|display:none|visibility:|(opacity|font-size):0(?!\.\d*[1-9]))", re.I
)


@dataclass(frozen=True)
class SavedReport:
    """What a saved report shows to its reader. Its texts have been through `normalised`."""

    format: Format
    text: str
    """All that a reader sees, without markup."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The JSON's values, or the page's study and receipt."""
    rows: list[tuple[str, str]] = field(default_factory=list)
    """Each row of each table, after its section's heading."""
    disguises: frozenset[str] = frozenset()
    """The markup that hides text, or shows text that the page does not hold."""
    digest: str = ""
    """The `unsigned_digest` of a report without a signature."""
    signature: statement.SignatureCheck | None = None
    """If it is set, the text is not read, and only `format` has a value."""
    key_is_trusted: bool = False
    """Whether the user named the key that signed, with `--key`."""

    @property
    def receipt(self) -> Receipt | None:
        if self.signature:
            return Receipt.last_in(self.signature.statement.facts.receipt)
        return Receipt.last_in(str(self.fields.get("receipt", "")) if self.fields else self.text)

    @property
    def edition(self) -> int:
        """The edition of the report rules that the report states, or 1 if it states none."""
        if self.signature:
            return self.signature.statement.facts.edition
        if self.format == "json":
            stated = self.fields.get("edition")
            return stated if isinstance(stated, int) else 1
        return int(found[-1]) if (found := _EDITION.findall(self.text)) else 1

    @property
    def is_limited(self) -> bool:
        """Whether the report says that it is a modeller's, with limited feedback."""
        if self.signature:
            return self.signature.statement.facts.limited_feedback
        if self.format == "json":
            return self.fields.get("limited_feedback") is True
        found = list(_EDITION.finditer(self.text))
        return bool(found) and self.text[: found[-1].start()].endswith("feedback. Report rules, ")

    def is_about(self, study: str) -> bool:
        """Return True if the report names this study as its subject."""
        if self.signature:
            return self.signature.statement.facts.study == study
        if self.format == "json":
            return self.fields.get("study") == study
        name = squeezed(printable(study))
        if self.format == "html":
            return squeezed(self.fields["study"]) == name
        return squeezed(self.text).partition(_HEADING)[2].startswith(name + '":')


def read(path: Path) -> SavedReport:
    """Read the report in a file.

    Raise `BadInput` if the file cannot be read, has no receipt, is some other output than a report,
    or is of a later edition than this version knows. Raise `DamagedSignature` if its signature was
    changed.
    """
    try:
        if path.stat().st_size > _LARGEST:
            raise BadInput(f"{path} is too large to be a report.")
        content = path.read_bytes()
    except OSError as error:
        raise BadInput(
            f"{path} is neither a receipt, such as 1a2b3c4d-17-0123456789abcdef, nor a file that "
            f"can be read: {error.strerror}."
        ) from None
    text = embedding.with_plain_line_ends(_decoded(content))
    if signature := statement.check(text):
        signed = SavedReport(signature.statement.facts.format, "", signature=signature)
        if signed.receipt is None:
            raise statement.DamagedSignature
        return signed
    saved = parse(text)
    saved = replace(saved, digest=unsigned_digest(text, saved.format))
    if saved.receipt is None:
        raise BadInput(
            f"{path} has no receipt, so it cannot be verified. It is not a report as Holdout Guard "
            "saves it, but perhaps a PDF or an excerpt. Ask for the file that "
            "`guard report -o FILE` writes."
        )
    if not _is_report(saved):
        raise BadInput(
            f"{path} is not a report as `guard report` writes it, so what it says cannot be "
            f"verified. For its receipt alone: guard verify {saved.receipt}"
        )
    if saved.edition > EDITION:
        raise BadInput(
            f"{path} follows edition {saved.edition} of the report rules, and this version knows "
            f"them up to edition {EDITION}. Upgrade Holdout Guard to verify it."
        )
    return saved


def unsigned_digest(text: str, format_: Format) -> str:
    """Return a digest of an unsigned report that does not depend on how a program wrote it out.

    A terminal escapes what its encoding lacks, and `json.dump` lays values out in many ways.
    """
    if format_ == "json":
        text = json.dumps(json.loads(text), sort_keys=True)
    return embedding.digest(text.encode("ascii", "backslashreplace").decode())


def parse(text: str) -> SavedReport:
    """Detect the format of a report's text, and parse it."""
    if text.lstrip().startswith("{"):
        try:
            fields = json.loads(text, object_pairs_hook=_each_key_once)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"The report is not valid JSON: {error}.") from None
        return SavedReport("json", normalised(json.dumps(fields, sort_keys=True)), fields)
    if re.search(r"^# Study ", text, re.MULTILINE):
        return _from_markdown(text)
    return _from_html(text) if text.lstrip().startswith("<") else _from_text(text)


def normalised(text: str) -> str:
    """Return the text on one line with single spaces, with escapes for all that is not ASCII.

    The result is the same whichever encoding a terminal printed the text in.
    """
    return " ".join(text.split()).encode("ascii", "backslashreplace").decode()


def squeezed(text: str) -> str:
    """Return the normalised text without spaces, so that line breaks make no difference."""
    return normalised(text).replace(" ", "")


def _decoded(content: bytes) -> str:
    """Decode UTF-8, the UTF-16 that PowerShell's > writes, or else the Windows code page."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeError:
        return content.decode("cp1252", "replace")


def _is_report(saved: SavedReport) -> bool:
    """Return False for an audit, a CI check or a notebook's card, which have a receipt too."""
    if saved.format == "json":
        return "events" not in saved.fields
    return "study" in saved.fields if saved.format == "html" else _HEADING in squeezed(saved.text)


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object as a dict, and raise `ValueError` if it repeats a key.

    A person would read the first of two values, and a program the last.
    """
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it gives {key!r} twice")
    return dict(pairs)


def _from_text(text: str) -> SavedReport:
    """Parse plain text, in which a table's row is indented and has two spaces between cells."""
    rows, heading, before = [], "", ""
    for line in text.splitlines():
        if line[:1].strip() and not before.strip():
            heading = normalised(line)
        elif line.startswith("  ") and "  " in line.strip():
            rows.append((heading, normalised(line)))
        before = line
    return SavedReport("text", normalised(text), rows=rows)


def _from_markdown(text: str) -> SavedReport:
    """Parse Markdown, and drop its comments, markup and escapes."""
    shown, rows, heading = [], [], ""
    for line in re.sub(r"(?s)(?<!\\)<!--.*?(-->|\Z)", "", text).splitlines():
        shown.append(normalised(re.sub(r"\\([^\w\s]|_)|\*\*|\||^#+ |^- ", r"\1", line)))
        if line.startswith("#"):
            heading = shown[-1]
        elif line.startswith("|"):
            rows.append((heading, shown[-1]))
    return SavedReport("markdown", normalised(" ".join(shown)), rows=rows)


def _from_html(text: str) -> SavedReport:
    page = _PageParser()
    try:
        page.feed(text)
    except AssertionError as error:  # How the parser refuses a malformed declaration.
        raise BadInput(f"The report is not valid HTML: {error}.") from None
    seen = normalised(" ".join(page.seen))
    return SavedReport("html", seen, page.fields, page.rows, frozenset(page.disguises))


class _PageParser(HTMLParser):
    """Collects an HTML page's visible text, table rows and disguises for a `SavedReport`."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[str] = []
        self.disguises: set[str] = set()
        self.fields: dict[str, str] = {}
        self.rows: list[tuple[str, str]] = []
        self._heading = ""
        self._opened: dict[str, tuple[int, str | None]] = {}
        """For each open tag, where its text starts, and its id."""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        self._opened[tag] = (len(self.seen), named.get("id"))
        style = squeezed(named.get("style") or "")
        if tag in _HIDING_TAGS or "hidden" in named or _HIDING_STYLE.search(style):
            self.disguises.add(self.get_starttag_text() or tag)

    def handle_endtag(self, tag: str) -> None:
        start, id_ = self._opened.pop(tag, (len(self.seen), None))
        if id_ in ("study", "receipt"):
            self.fields[id_] = normalised(" ".join(self.seen[start:]))
        elif tag == "h2":
            self._heading = normalised(" ".join(self.seen[start:]))
        elif tag == "tr":
            self.rows.append((self._heading, normalised(" ".join(self.seen[start:]))))

    def handle_data(self, data: str) -> None:
        if "style" in self._opened:
            self.disguises.update(filter(_HIDING_STYLE.search, squeezed(data).split("}")))
        else:
            self.seen.append(data)
