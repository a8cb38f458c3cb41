"""Finds the table among a file's cells: its header, and the titles, notes and totals round it.

The rules here are heuristics for files that were saved from a spreadsheet. Titles, notes, units and
totals that are left out are named in a note to the user, and `--header-row` overrides the search
for the header.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from holdout_guard.data.files import texts
from holdout_guard.data.files.numerals import GAPS, is_numeral, numerals
from holdout_guard.data.files.options import Options, Unclear, by_flag
from holdout_guard.data.files.texts import Texts
from holdout_guard.errors import Argument, BadInput
from holdout_guard.text import counted

Row = list[str]
SAMPLE_ROWS = 300
"""How many rows are examined to find the separator and the header."""
_SAMPLE_CELLS = 100_000
"""Caps the sample of a very wide table, though it always has 20 rows."""
_MOST_TITLE_ROWS = 50
"""The header is looked for in this many rows from the top."""
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|somme|average|mean):?", re.I
)
_MOST_NOTES = 20
"""Footnotes are looked for in this many non-empty rows from the bottom."""
UNNAMED = "Unnamed: "
"""With its position, the name of a column that has values and no name, as in pandas."""


def folded(name: Any) -> str:
    """Return a column's name without case, spaces, underscores, dots and hyphens."""
    return re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_name(wanted: Any, names: Iterable[Any]) -> Any:
    """Return `wanted` if it is among the names, or else the only name that folds alike, or None."""
    names = list(names)
    if wanted is None or wanted in names:
        return wanted
    alike = [name for name in names if folded(name) == folded(wanted)]
    return alike[0] if len(alike) == 1 else None


@dataclass(frozen=True, eq=False)
class Grid:
    """A file's cells, before they have names or types."""

    columns: list[Texts]
    """The cells from the table's first row on. That row may or may not be a header."""
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    named: bool = False
    """Whether the format itself says that the first row is a header."""
    values_of: Callable[[Any], list[Any]] | None = None
    """Gives a column's values, where the format has types of its own."""
    nested: frozenset[str] = frozenset()
    """The names of the columns that hold lists or objects."""

    @property
    def rows(self) -> int:
        return len(self.columns[0])

    def head(self, rows: int = SAMPLE_ROWS) -> list[Row]:
        """Return the first rows with their cells stripped. A very wide table gives fewer."""
        rows = min(rows, max(20, _SAMPLE_CELLS // len(self.columns)))
        cells = (column[:rows].to_pylist() for column in self.columns)
        return [[cell.strip() for cell in row] for row in zip(*cells, strict=True)]


def filled(row: Row) -> int:
    """Return the number of the row's cells that are not blank."""
    return sum(1 for cell in row if cell.strip())


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest length of the non-empty rows.

    Rows of one or two cells get one or two votes and longer rows three, so that titles and notes do
    not outvote a short table. A tie goes to the longer row.
    """
    widths = Counter(len(row) for row in rows if filled(row))
    return max(widths, key=lambda width: (widths[width] * min(width, 3), width), default=0)


def first_row(sample: Sequence[Row], options: Options, wanted: Sequence[str]) -> tuple[int, Row]:
    """Return the position of the table's first row, and a note on any titles above it.

    Raise `BadInput` if the file, or the row that the user named as the header, is empty.
    """
    rows = [[cell.strip() for cell in row] for row in sample]
    if options.header_row:
        if options.header_row > len(rows) or not filled(rows[options.header_row - 1]):
            raise BadInput(
                Argument("header_row"), f" is {options.header_row}, but that row is empty."
            )
        return options.header_row - 1, []
    if not any(map(filled, rows)):
        raise BadInput("it is empty. Export the table again.")
    start = _find_table_start(rows, wanted, headed=options.header_row != 0)
    above = [row for row in rows[:start] if filled(row)]
    return start, [f"the table from row {start + 1}, below {shown(above[0])}"] if above else []


def _find_table_start(rows: list[Row], wanted: Sequence[str], *, headed: bool) -> int:
    """Return the position of the header or, in a file without one, of the first row of data.

    The lower half of the sample is taken to be data, and shows which columns are in use and which
    hold numbers. A candidate for the header fills more than half of the columns in use, which a
    title does not. Of the candidates down to the first row of data, the header is one with a wanted
    name, or else the last one below an empty row, or else the first of full width.
    """
    width = usual_width(rows)
    body = [row for row in rows if len(row) == width and filled(row)]
    used_columns = sum(any(column) for column in zip(*body[len(body) // 2 :], strict=True))
    numeric = numeric_columns(body[len(body) // 2 :])
    if not headed and numeric:
        # A row with many gaps is data all the same.
        return next(
            position
            for position, row in enumerate(rows)
            if len(row) >= width
            and (is_data(row, numeric) or 2 * filled(row) > used_columns or row is body[-1])
        )
    candidates = [
        position
        for position, row in enumerate(rows[:_MOST_TITLE_ROWS])
        # pandas leaves the column of its index without a name.
        if (2 * filled(row) > used_columns or (len(row) == 2 and row[1] and not row[0]))
        and not (len(row) == 1 and row[0].startswith("# "))
    ]
    first_data = next(
        (position for position in candidates if is_data(rows[position], numeric)), len(rows)
    )
    above = [position for position in candidates if position < first_data]
    named = [
        position
        for position in candidates
        if position <= first_data and names_any(rows[position], wanted)
    ]
    if named:
        # Details of an export, or a comment, may name a column too.
        later = [p for p in named[1:] if numeric and p < first_data and _follows_a_break(rows, p)]
        return next((p for p in later[::-1] + named if len(rows[p]) >= width), named[0])
    below_empty_row = [
        position for position in above[1:] if numeric and not filled(rows[position - 1])
    ]
    full_width = [position for position in above if len(rows[position]) >= width]
    return (
        below_empty_row[-1:]
        or full_width
        or candidates
        or [next(p for p, r in enumerate(rows) if filled(r))]
    )[0]


def _follows_a_break(rows: list[Row], position: int) -> bool:
    """Return True if the row has no "NA" or the like, and is below an empty row or a comment."""
    above = rows[position - 1]
    return (GAPS - {""}).isdisjoint(rows[position]) and (
        not filled(above) or above[0].startswith("#")
    )


def numeric_columns(rows: Sequence[Row]) -> list[int]:
    """Return the positions of the columns in which at least 90% of the values are numbers.

    The first 40 rows are examined. The other 10% allow for a header, a row of units or a typo.
    """

    def is_numeric(column: Sequence[str]) -> bool:
        present = [cell for cell in column[:40] if cell not in GAPS]
        return bool(present) and sum(map(is_numeral, present)) >= 0.9 * len(present)

    return [
        position for position, column in enumerate(zip(*rows, strict=True)) if is_numeric(column)
    ]


def is_data(row: Row, numeric: Sequence[int]) -> bool:
    """Return True if the row has a number, and no text, in the numeric columns."""
    cells = [
        row[position] for position in numeric if position < len(row) and row[position] not in GAPS
    ]
    return bool(cells) and all(map(is_numeral, cells))


def names_any(row: Row, wanted: Sequence[str]) -> bool:
    """Return True if the row has one of the wanted names. A number does not count as a name."""
    return bool({folded(name) for name in wanted if not is_numeral(name)} & set(map(folded, row)))


def is_numbering(row: Row) -> bool:
    """Return True for the names 0, 1, 2 and so on that pandas gives to unnamed columns."""
    cells = row if row[0] else row[1:]
    return cells == [str(position) for position in range(len(cells))]


def has_header(grid: Grid, wanted: Sequence[str]) -> bool:
    """Return True if the first row is a header, because it is unlike the rows below it.

    It is a header if it has a wanted name or pandas' column numbers, or text in a numeric column.
    Without numeric columns, it is a header unless it holds a date, or at least half of its cells
    recur further down in their columns.
    """
    first, *body = grid.head()
    if grid.named or not body or (len(first) > 2 and is_numbering(first)):
        return True
    numeric = numeric_columns(body)
    if names_any(first, wanted):
        return True
    if any(first[position] not in GAPS for position in numeric):
        return not is_data(first, numeric)
    repeats = [
        column for column in zip(first, *body, strict=True) if column[0] and column[0] in column[1:]
    ]
    dated = any(re.fullmatch(r"\d+[-/.]\d+[-/.]\d+.*", cell) for cell in first)
    return not dated and 2 * len(repeats) < filled(first)


def shown(row: Row) -> str:
    """Return the row as a message quotes it, cut to 40 characters."""
    text = ", ".join(cell.strip() for cell in row if cell.strip())
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def named_columns(grid: Grid, *, headed: bool) -> tuple[dict[str, Texts], list[str]]:
    """Return the table's columns by name, and notes on the rows that were left out.

    Left out are empty rows, columns with neither name nor values, footnotes, repeats of the header,
    a row of units and rows of totals. Units and totals are looked for only in a table of more than
    three rows. Raise `Unclear` if two columns have one name.
    """
    header = texts.tidy(texts.of_strings(grid.head(1)[0])).to_pylist()
    columns = [column[1:] for column in grid.columns] if headed else grid.columns
    used = [
        position
        for position, column in enumerate(columns)
        if (headed and header[position]) or not _equal(column, "").all()
    ]
    numbered = [f"column{position}" for position in range(1, len(used) + 1)]
    names = (
        [header[position] or _unnamed(position, header) for position in used]
        if headed
        else numbered
    )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Unclear(
            f"its header has the name {repeated[0]!r} twice. ",
            by_flag(
                "Rename one of the columns, or if that row is not the header, give --header-row "
                "or --no-header."
            ),
        )
    columns, notes = [columns[position] for position in used], []
    if not columns:
        return {}, []
    drop = _rows_like(columns, [""] * len(used))
    if (end := _end_of_table(columns, drop)) < len(drop):
        notes.append(f"the table ends above {shown([str(columns[0][end])])}")
        drop[end:] = True
    # In a single column, or under a name that is a number, a row equal to the header may be data.
    if headed and len(used) > 1 and not any(map(is_numeral, names)):
        again = _rows_like(columns, [header[position] for position in used])
        if again.any():
            notes.append(f"without {counted(int(again.sum()), 'repeat')} of the header")
        drop |= again
    if drop.any():
        columns = [column.filter(~drop) for column in columns]
    body = Grid(columns)
    if headed and body.rows > 3 and _is_units(*body.head()):
        notes.append(f"without the row of units {shown(body.head(1)[0])}")
        columns = [column[1:] for column in columns]
    rows = len(columns[0])
    while len(columns[0]) > 3 and _ends_in_totals(columns):
        columns = [column[:-1] for column in columns]
    if totals := rows - len(columns[0]):
        which = "row, which holds" if totals == 1 else f"{totals} rows, which hold"
        notes.append(f"without the last {which} totals")
    return dict(zip(names, columns, strict=True)), notes


def _unnamed(position: int, header: Row) -> str:
    """Return "Unnamed: N" as pandas would, with a suffix if the header already has that name."""
    usual = f"{UNNAMED}{position}"
    others = (f"{usual}.{number}" for number in itertools.count(1))
    return next(name for name in itertools.chain([usual], others) if name not in header)


def _end_of_table(columns: list[Texts], empty: np.typing.NDArray[np.bool_]) -> int:
    """Return the position of the first footnote, or the number of rows if there is none.

    A footnote is a row at the end whose only cell is text in the first column. It must be set
    apart, either by a first column that is otherwise numeric, or by an empty row. An empty row is
    no evidence if 40% or more of the rows are empty, as in a double-spaced file.
    """
    end = rows = len(empty)
    if len(columns) < 2:
        return end
    for position in np.flatnonzero(~empty)[: -_MOST_NOTES - 1 : -1].tolist():
        first, *others = (str(column[position]).strip() for column in columns)
        if any(others) or is_numeral(first) or first in GAPS:
            break
        end = position
    if end in (0, rows):
        return rows
    apart = empty[end - 1] and not empty[: end - 1].all() and empty[:end].mean() < 0.4
    return end if apart or numerals(texts.tidy(columns[0][:end])) else rows


def _equal(column: Texts, text: str) -> np.typing.NDArray[np.bool_]:
    """Return which cells equal the text, ignoring the spaces round them."""
    equal = (pc.equal(pc.utf8_trim_whitespace(batch), text) for batch in texts.batches(column))
    return np.concatenate([np.zeros(0, bool), *(np.array(each, dtype=bool) for each in equal)])


def _rows_like(columns: list[Texts], row: Row) -> np.typing.NDArray[np.bool_]:
    """Return which rows equal this row in every column."""
    alike = np.ones(len(columns[0]), dtype=bool)
    for column, text in zip(columns, row, strict=True):
        if alike.any():
            alike &= _equal(column, text)
    return alike


def _is_units(first: Row, *others: Row) -> bool:
    """Return True if the first row holds units, such as "kg", and not data.

    It must have text and no number in the numeric columns, and share no value with the rows below.
    One word could be a typo, so it takes two words, one in brackets, or a row of dashes.
    """
    numeric = numeric_columns(others)
    words = [first[position] for position in numeric if first[position] not in GAPS]
    known = any(
        cell not in GAPS and cell == row[p] for row in others for p, cell in enumerate(first)
    )
    enough = len(words) > 1 or any(re.fullmatch(r"[(\[].*[)\]]", word) for word in words)
    dashes = len(first) > 1 and set(first) - {""} == {"-"}
    return (enough or dashes) and not known and not any(map(is_numeral, words))


def _ends_in_totals(columns: list[Texts]) -> bool:
    """Return True if the last row is a row of totals.

    A row that starts with a word such as "Total" counts if the word occurs only there, and either
    its column is numeric or some column ends in its own sum. A row without such a word counts only
    if it has an empty cell, all its values are sums, and the table has over ten rows, since in a
    short column a value can equal the sum by chance.
    """
    last = [str(column[-1]).strip() for column in columns]
    position = next(position for position, cell in enumerate(last) if cell)
    if len(columns) < 2:
        return False
    if not _TOTAL.fullmatch(last[position]):
        given = (column for column, cell in zip(columns, last, strict=True) if cell)
        return "" in last and len(columns[0]) > 10 and all(map(_ends_in_sum, given))
    if _equal(columns[position][:-1], last[position]).any():
        return False
    return bool(numerals(texts.tidy(columns[position][:-1]))) or any(map(_ends_in_sum, columns))


def _ends_in_sum(column: Texts) -> bool:
    """Return True if the column's last number is the sum of two or more nonzero others.

    A tolerance of 0.1% allows for numbers that were rounded for display.
    """
    found = numerals(texts.tidy(column))
    values = found.values(found.decimal_marks[0]) if found and found.decimal_marks else None
    if values is None or np.count_nonzero(values.iloc[:-1].fillna(0)) < 2:
        return False
    return bool(np.isclose(values.iloc[:-1].sum(), values.iloc[-1], rtol=1e-3))
