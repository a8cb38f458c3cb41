"""Reads CSV, TSV and other delimited text into cells.

Arrow parses a regular file quickly. Python's csv module first rewrites an irregular one, such as a
file with titles, footnotes or backslash escapes, as regular CSV.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from holdout_guard.data.files.layout import (
    SAMPLE_ROWS,
    Grid,
    Row,
    filled,
    first_row,
    shown,
    usual_width,
)
from holdout_guard.data.files.numerals import is_numeral
from holdout_guard.data.files.options import Options, Unclear, by_flag, check_size
from holdout_guard.data.files.texts import TEXT, Texts, TextsBuilder, batches, joined
from holdout_guard.errors import BadInput

# In the order in which they win a tie: a comma is the likeliest to stand inside a cell.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_NO_SEPARATOR = "\x1f"
"""Stands in for the separator of a file with one column. It does not occur in ordinary text."""
_SAMPLE_BYTES = 2**19
_BLOCK_BYTES = 2**26
"""How much Arrow parses at a time. No row can be much longer."""


@dataclass(frozen=True)
class _Dialect:
    """How a file separates and quotes its cells."""

    separator: str
    quoted: bool = True
    spaced: bool = False
    """Whether spaces after a separator are padding, and no part of the cell."""
    escape: str | None = None

    def reader(self, content: bytes, *, strict: bool = False) -> Any:
        """Return a `csv.reader` over the content."""
        lines: Any = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        return csv.reader(
            map(str.strip, lines) if self.separator == " " else lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            escapechar=self.escape,
            strict=strict,
        )

    def fits(self, content: bytes) -> bool:
        """Return True if the whole file parses strictly under this dialect's rules for quotes."""
        try:
            return all(row is not None for row in self.reader(content, strict=True))
        except csv.Error:
            return False

    def sample(self, content: bytes, rows: int = SAMPLE_ROWS) -> list[Row]:
        """Return the first `rows` rows. Very long rows stop the sample early, after about 20."""
        sample, size = [], 0
        for row in itertools.islice(self.reader(content), rows):
            check_size(columns=len(row))
            sample.append(row)
            size += sum(map(len, row)) + len(row)
            if size > _SAMPLE_BYTES and len(sample) > rows - SAMPLE_ROWS + 20:
                break
        return sample


def read(content: bytes, options: Options, wanted: Sequence[str]) -> Grid:
    """Return the cells of UTF-8 text, from the table's first row on.

    `wanted` has names that the header is likely to hold. Raise `Unclear` if the file has several
    readings, and `BadInput` if a quote is not closed.
    """
    with _cells_of_any_length():
        # Excel may name the separator in a first line such as "sep=;".
        hint = re.match(rb'"?sep=(.)"?[,;]*[\r\n]', content, re.IGNORECASE)
        given = options.separator or (hint[1].decode() if hint else None)
        dialect = _detect_dialect(
            content, given or _detect_separator(content, options), options.quoted
        )
        sample = dialect.sample(content, SAMPLE_ROWS + (options.header_row or 0))
        start, notes = first_row([[], *sample[1:]] if hint else sample, options, wanted)
        width = max(len(sample[start]), usual_width(sample[start:]))
        check_size(rows=content.count(b"\n") if b'"' not in content else 0)
        regular = not (dialect.spaced or dialect.escape) and all(
            len(row) in (0, width) for row in sample
        )
        columns = _parse_if_regular(content, dialect, width, sample[:start]) if regular else None
        if columns is None and options.quoted is None:
            line = _first_quote_around_rows(content, dialect, width)
            if line and dialect.separator == "\t":
                grid = read(content, replace(options, quoted=False), wanted)
                grid.notes.append(f"quotes as ordinary characters, as on line {line}")
                return grid
            if line:
                raise Unclear(
                    f"a quote that opens on line {line} encloses lines that each look like a row. ",
                    by_flag("Give --quoted if they are one cell, or --unquoted if they are rows."),
                )
        if columns is None:
            straight = _as_regular_csv(content, dialect, start, width, notes)
            columns = _parsed(straight, _Dialect(","), width)
    if not options.separator and dialect.separator not in (",", _NO_SEPARATOR):
        notes.insert(0, f"{_SEPARATORS.get(dialect.separator, 'spaces')} between cells")
    return Grid(columns, notes, dialect.separator)


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """Lift the csv module's global limit on a cell's length, and restore it afterwards."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _detect_separator(content: bytes, options: Options) -> str:
    """Return the separator that cuts the most rows into the same number of cells.

    A separator is accepted if at least half the rows agree on their width. Fewer will do if the
    first line has a separator too, since titles and notes may outnumber a short table. Failing
    that, spaces separate cells if every row has several numbers or starts with a quoted cell.
    Otherwise the file has one column.

    The sniffers of `csv` and CleverCSV are not used: they cut a lone column of decimal commas in
    two.
    """
    whole = _Dialect(_NO_SEPARATOR, quoted=False).sample(content)
    lines = [row[0].strip() for row in whole if filled(row)]
    # R's write.table, whose quoted cells may be full of commas.
    if lines and re.fullmatch(r'"[^"]*"( "[^"]*")+', lines[0]):
        return " "
    lone_name = len(lines) > 1 and not re.search(r"[,;\t|]", lines[0])
    probabilities = all(re.fullmatch(r"[01]|0,\d+|\d,\d+[eE]-\d+", line) for line in lines)
    if (lone_name or probabilities or options.decimal == ",") and all(map(is_numeral, lines[1:])):
        return _NO_SEPARATOR

    def agreement(separator: str) -> float:
        rows = [row for row in _Dialect(separator, spaced=True).sample(content) if filled(row)]
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0

    agreements = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(agreements, key=agreements.__getitem__)
    if agreements[best] >= 0.5 or (agreements[best] and not lone_name):
        return best
    numbers = all(
        sum(is_numeral(cell.strip('"')) for cell in row_text.split()) > 1 for row_text in lines[1:]
    )
    quotes = all(re.match(r'"[^"]*" +\S', line) for line in lines[1:])
    return " " if len(lines) > 1 and (numbers or quotes) else _NO_SEPARATOR


def _detect_dialect(content: bytes, separator: str, quoted: bool | None) -> _Dialect:
    """Return the first way of quoting that fits the whole file, or else standard quoting.

    `quoted` is the user's choice, if any. Spaces count as padding if they follow most separators,
    or come between a separator and an opening quote.
    """
    start, delimiter = content[:_SAMPLE_BYTES], separator.encode()
    spaced = (
        separator == " "
        or 2 * start.count(delimiter + b" ") > start.count(delimiter)
        or re.search(re.escape(delimiter) + rb' +"[^",\r\n]', start) is not None
    )
    dialect = _Dialect(separator, spaced=spaced)
    if quoted is False:
        return replace(dialect, quoted=False)
    # Spark and R put a backslash before a quote. With tabs, many programs quote nothing.
    others = [replace(dialect, escape="\\")] if b'\\"' in content else []
    if separator == "\t" and not quoted and b'"' in content:
        others.append(replace(dialect, quoted=False))
    return next((each for each in (dialect, *others) if others and each.fits(content)), dialect)


def _first_quote_around_rows(content: bytes, dialect: _Dialect, width: int) -> int | None:
    """Return the line on which a quote opens that may have swallowed rows, or None.

    A quotation that runs over several rows of an unquoted file looks like one cell with line
    breaks. The sign of it is that the file is just as regular when its quotes are ignored.
    """
    if width < 2 or not dialect.quoted or b'"' not in content:
        return None
    quoted, unquoted = dialect.reader(content), replace(dialect, quoted=False).reader(content)
    first, read_so_far = None, 0
    for row in quoted:
        lines = list(itertools.islice(unquoted, quoted.line_num - read_so_far))
        if any(line and len(line) != len(row) for line in lines):
            return None
        if len(lines) > 1 and len(row) == width:
            first = first or read_so_far + 1
        read_so_far = quoted.line_num
    return first


def _parse_if_regular(
    content: bytes, dialect: _Dialect, width: int, above: list[Row]
) -> list[Texts] | None:
    """Return the columns as Arrow parses them, or None if the file needs the csv module.

    `above` has the rows before the table, which are dropped.
    """
    try:
        columns = _parsed(content, dialect, width)
    except pa.ArrowInvalid:
        return None
    # A quote that is never closed swallows the lines after it.
    if b'"' in content and any(map(_has_line_break, columns)):
        return None
    return [column[sum(map(bool, above)) :] for column in columns]


def _has_line_break(cells: Texts) -> bool:
    contents = (joined(batch, "") for batch in batches(cells))
    return any(b"\n" in content or b"\r" in content for content in contents)


def _parsed(content: bytes, dialect: _Dialect, width: int) -> list[Texts]:
    """Parse regular text with Arrow into `width` columns of strings."""
    names = [str(position) for position in range(width)]
    # Arrow's reader aborts the process if it gets no memory for a block, so ask for the room first.
    np.empty(len(content) + 4 * min(len(content), _BLOCK_BYTES), np.uint8)
    reader = pyarrow.csv.open_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.separator, quote_char=dialect.quoted and '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT)),
        memory_pool=pa.system_memory_pool(),  # The default pool would keep the blocks' memory.
    )
    if len(content) <= _BLOCK_BYTES:
        return [column.combine_chunks() for column in reader.read_all().columns]
    columns = [TextsBuilder() for _ in names]
    for block in reader:
        for column, cells in zip(columns, block.columns, strict=True):
            column.add(cells)
    return [column.finish() for column in columns]


def _as_regular_csv(content: bytes, dialect: _Dialect, start: int, width: int, notes: Row) -> bytes:
    """Rewrite the table, from row `start` on, as regular CSV with `width` cells in each row.

    Empty rows and lone cells of text below the table are dropped. A header that is one cell short
    is taken to lack a name for R's row names, if the rows look so. Assumptions are appended to
    `notes`. Raise `Unclear` for any other row of the wrong width.
    """
    _check_closed(content, dialect)
    body = io.BytesIO()
    out = io.TextIOWrapper(body, "utf-8", newline="")
    write, reader = csv.writer(out).writerow, dialect.reader(content)
    rows = itertools.islice(reader, start, None)
    header, line = next(rows), reader.line_num
    missing_names, extra_cells_empty, footnote = [""] * (width - len(header)), True, None
    for row in rows:
        first_line, line = line + 1, reader.line_num
        if len(row) != width and not filled(row):
            continue
        if len(row) == 1 < width and not is_numeral(row[0].strip()):
            footnote = footnote or (first_line, row)
            continue
        if footnote:
            raise _wrong_width_error(*footnote, width)
        if len(row) < min(width, _length(header)) or filled(row[width:]):
            raise _wrong_width_error(first_line, row, len(header))
        row = row if len(row) == width else (row + [""] * width)[:width]
        extra_cells_empty = extra_cells_empty and not filled(row[len(header) :])
        write(row)
    if footnote:
        notes.append(f"the table ends above line {footnote[0]}, {shown(footnote[1])}")
    out.flush()
    # R writes no name above its row names, which are numbers from 1 or in quotes.
    row_names = len(missing_names) == 1 and (
        body.getvalue().startswith(b"1,") or content[:1] == b'"'
    )
    if not extra_cells_empty and not row_names:
        raise Unclear(
            f"its header has {len(header)} cells, and its rows {width}. ",
            by_flag(
                "Quote the cells that hold the separator, or name the header's row with "
                "--header-row."
            ),
        )
    if not extra_cells_empty:
        notes.append("the first column as row names")
    top = io.StringIO(newline="")
    csv.writer(top).writerow(
        header + missing_names if extra_cells_empty else missing_names + header
    )
    return top.getvalue().encode() + body.getvalue()


def _length(row: Row) -> int:
    """Return the row's length without the empty cells at its end."""
    return max(position for position, cell in enumerate(row, start=1) if cell.strip())


def _check_closed(content: bytes, dialect: _Dialect) -> None:
    """Raise `BadInput` for a quote that is never closed, or closed wrongly on a later line.

    A stray quote within one line is tolerated, because it cannot swallow other rows.
    """
    if not dialect.quoted or b'"' not in content:
        return
    reader, line = dialect.reader(content, strict=True), 0
    while True:
        try:
            for _ in reader:
                line = reader.line_num
            return
        except csv.Error as error:
            if reader.line_num > line + 1 or "end of data" in str(error):
                raise BadInput(
                    f"a quote that opens on line {line + 1} is not closed where its cell ends. "
                    "Close it, or double the quotes inside the cell."
                ) from None
            line = reader.line_num


def _wrong_width_error(line: int, row: Row, width: int) -> BadInput:
    """Return the error for a line that has the wrong number of cells."""
    return Unclear(
        f"line {line} has {len(row)} cells, and the table {width}. ",
        by_flag("Mend that line, or if the cells are cut in the wrong places, give --separator."),
    )
