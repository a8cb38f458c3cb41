"""Numbers as text, with a decimal point or a decimal comma and any marks between thousands."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from holdout_guard.data.files import texts
from holdout_guard.data.files.texts import Texts

MISSING = frozenset(
    {"", "?", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "#N/A", "#NV"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
GAPS = MISSING | {"None", "none", "na", "N.A.", "n.a.", "NAN", "-", "--", "."}
"""Missing among numbers. Among words, those beyond MISSING may be meant."""

_PROBES = 200
_OTHER = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER[mark]} ']\d{{3}})+)"
    return rf"^[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER}
_EITHER = "|".join(_PATTERNS.values())
_COMPILED = re.compile(_EITHER)


def is_numeral(cell: str) -> bool:
    return bool(_COMPILED.match(cell))


@dataclass(frozen=True, eq=False)
class Numerals:
    """A column that is all numbers, or nearly."""

    cells: Texts
    """Null where a number is missing."""
    marks: str
    """The decimal marks with which every cell is a number."""
    marked: bool
    """Whether any cell has a point or a comma."""

    @property
    def has_leading_zeros(self) -> bool:
        return _any(self.cells, r"^0\d+$")

    def example(self) -> str:
        """A cell with a mark in it."""
        return str(self.cells.filter(pc.match_substring_regex(self.cells, "[.,]"))[0])

    def misfit(self) -> int:
        """The position of the first cell that is no number in the way of most others."""
        fits = (pc.match_substring_regex(self.cells, pattern) for pattern in _PATTERNS.values())
        return int(pc.index(max(fits, key=lambda fit: fit.true_count), False).as_py())

    def plain(self, mark: str) -> Texts:
        """With a decimal point, and nothing between thousands."""
        cells = self.cells
        if _any(cells, f"[{_OTHER[mark]} ']"):
            cells = pc.replace_substring_regex(cells, f"[{_OTHER[mark]} ']", "")
        return pc.replace_substring(cells, ",", ".") if mark == "," else cells

    def values(self, mark: str) -> Any:
        """As pandas would have them. None for whole numbers that are too long to keep."""
        cells = pc.utf8_ltrim(self.plain(mark), "+")
        if _any(cells, "[.eEiI]"):
            return cells.cast(pa.float64()).to_pandas()
        try:
            return cells.cast(pa.int64()).to_pandas()
        except pa.ArrowInvalid:
            return None


def numerals(tidied: Texts) -> Numerals | None:
    """None for a column of words."""
    cells = texts.without(tidied, GAPS)
    probes = [_narrow(cell) for cell in cells.drop_null()[:_PROBES].to_pylist()]
    if not probes or sum(map(is_numeral, probes)) < min(0.9 * len(probes), max(len(probes) - 1, 2)):
        return None
    cells = texts.beyond_ascii(cells, _narrow)
    if pc.all(pc.ascii_is_decimal(cells)).as_py():
        return Numerals(cells, ".,", marked=False)
    marks = [
        mark
        for mark, pattern in _PATTERNS.items()
        if all(re.match(pattern, probe) for probe in probes)
        and pc.all(pc.match_substring_regex(cells, pattern)).as_py()
    ]
    return Numerals(cells, "".join(marks), _any(cells, "[.,]"))


def _narrow(cell: str) -> str:
    """Full-width digits, no-break spaces and typographers' signs as their ASCII kin."""
    if re.search("[\xb2\xb3\xb9\u2070-\u209f]", cell):
        return cell  # A power is not one more digit.
    return unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")


def _any(cells: Texts, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
