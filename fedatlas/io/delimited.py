"""Reading text with separators: finding its header, and splitting its rows into columns."""

import csv
import io
import os
import re
import shlex
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedatlas.errors import DataError
from fedatlas.io.cells import PADDING, Cells, matches
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, refuse_columns
from fedatlas.io.table import find_name, nearest_column, number_repeats
from fedatlas.io.text import is_gzip, open_text

SEPARATORS = ",;\t| "
HEAD_LINES = 100
FOOTER = r"`{3,}|\x1a|\(?[0-9]{1,12} (?i:(rows?|records?)( selected| affected)?)[.)]*"
RULE = r"^[-=+:]{3,}$"

_HEAD_CHARACTERS = 2**20
#: Python's reader takes a separator of one character. Unicode keeps this one out of all text.
_STAND_IN = "\U0010ffff"
_MARK = re.compile(r"[^\w .\"'()-]+")
_BARE_QUOTE = re.compile(r'(?<![^\t])(?!"(?:[^"\t]|"")*" *(?:[\t\r\n]|$))"[^\t\r\n]*')
_NOT_DATA = ("# ", "% ", "sep=", "```")
_BATCH_CELLS = 200_000


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str | None  # None in a workbook
    line: int  # on which it ends


def possible_headers(path: Path, encoding: str, stated: str | None = None, keys: Sequence[str] = ()) -> list[Header]:
    """The file's first rows under the stated separator, or else under each usual one.

    A usual separator under which no row names `keys` was pinned for another export, and does not count.
    """
    lines = _head_lines(path, encoding)
    rows = [
        Header(names, separator, line)
        for separator in _separators(lines, stated, SEPARATORS)
        for line, names in _head_rows(lines, separator)
        if separator == stated or separator != " " or not any(mark in lines[line - 1] for mark in SEPARATORS[:-1])
    ]
    if stated in set(SEPARATORS) and all(missing_keys(row, keys) for row in rows):
        return rows + possible_headers(path, encoding)
    return rows


def no_header(path: Path, encoding: str, fewest: int, stated: str | None = None) -> Header:
    """Numbers in place of names. Comments, a title and a spreadsheet's `sep=` line above the first row are skipped."""
    lines, shapes = _head_lines(path, encoding), []
    # The first that fits, since commas and spaces also stand in values.
    for separator in _separators(lines, stated, "\t;|, " if fewest > 1 else "\t;|,"):
        rows = [row for row in _head_rows(lines, separator) if not lines[row[0] - 1].startswith(_NOT_DATA)]
        filled = [max(position for position, cell in enumerate(cells, 1) if cell) for _, cells in rows]
        widths = filled if separator == " " else [len(cells) for _, cells in rows]
        for width, count in Counter(widths).most_common(1):
            named = max(last for last, own in zip(filled, widths, strict=True) if own == width)
            first = next(line for (line, _), last in zip(rows, filled, strict=True) if last > 1 or named == 1)
            names = [str(number) if number <= named else "" for number in range(1, width + 1)]
            shapes.append((named > 1 and 2 * count >= len(rows), Header(names, separator, first - 1)))
    if not shapes:
        raise DataError(f"{path} does not start with a table. Export it as CSV or Parquet.")
    is_table, header = max(shapes, key=lambda shape: shape[0])
    refuse_columns(path, len(header.names))
    if not is_table and fewest > 1:
        row = lines[header.line].strip(PADDING)
        remedy = _other_separator(row) or "Write one pair or fact a row: lists of items are not read."
        raise DataError(
            f"{path}, line {header.line + 1}: {quoted(row)} does not start a table of {fewest} or more columns with "
            f"as many cells in each row. {remedy}"
        )
    return header


def best_header(path: Path, candidates: list[Header], keys: Sequence[str]) -> Header:
    """The first row that names all of `keys`, under whichever separator makes it so. Titles lie above it."""
    widest = max(candidates, key=lambda header: len(header.names), default=None)
    if widest is None:
        raise DataError(f"{path} does not start with a table. Export it as CSV or Parquet.")
    refuse_columns(path, len(widest.names))

    def form(header: Header) -> tuple[bool, int]:
        return header.separator != " ", sum(map(bool, header.names))

    ranked = sorted(candidates, key=form, reverse=True)
    best = next((header for header in ranked if not missing_keys(header, keys)), None)
    best = best or min(ranked, key=lambda header: len(missing_keys(header, keys)))
    # A title in a one-column file must not win for its many words.
    if len(missing_keys(best, keys)) == len(keys) and len(best.names) == 1:
        best = widest
    for key in missing_keys(best, keys):
        whole = (header.names[0] for header in candidates if header.separator and len(header.names) == 1)
        remedy = _other_separator(next((row for row in whole if find_name(key, _MARK.split(row))), ""))
        raise DataError(
            f"{path}, {'line' if best.separator else 'row'} {best.line}: no column is named {quoted(key)}. "
            f"{nearest_column(key, best.names)} "
            + (remedy or "If the table has no row of column names, number its columns from 1 and give --no-header.")
        )
    return best


def widened(path: Path, encoding: str, header: Header, keys: Sequence[str]) -> Header:
    """With nameless columns, if every row has the same further numbers under the last name, and that is no key."""
    rows = [row for line, row in _head_rows(_head_lines(path, encoding), header.separator or "") if line > header.line]
    rows, last = rows[:-1] or rows, len(header.names) - 1  # the head may end in the middle of a row
    if len({*map(len, rows)}) != 1 or missing_keys(replace(header, names=header.names[:last]), keys):
        return header
    extra = len(rows[0]) - len(header.names)
    # One more cell may also be a row's name, or half of a value with the separator in it.
    number = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?" + (r"|-?\d+" if extra > 1 else ""), re.IGNORECASE)
    if extra < 1 or not all(number.fullmatch(cell) for row in rows for cell in row[last:]):
        return header
    refuse_columns(path, len(rows[0]))
    return replace(header, names=header.names + [""] * extra)


def missing_keys(header: Header, keys: Sequence[str]) -> list[str]:
    names = number_repeats(header.names)
    return [key for key in keys if find_name(key, names) is None]


def read_rows(path: Path, encoding: str, header: Header) -> tuple[list[Cells], np.ndarray]:
    """A column for each name of the header, and the line on which each row starts."""
    if encoding == "utf-8" and (columns := _read_regular(path, header)):
        return columns, np.arange(len(columns[0])) + header.line + 1
    chunks: list[list[pa.Array]] = [[] for _ in header.names]
    lines, rows = array("q"), _rows(path, encoding, header)
    while batch := list(islice(rows, _BATCH_CELLS // len(chunks))):
        lines.extend(line for line, _ in batch)
        for kept, texts in zip(chunks, zip(*(row for _, row in batch), strict=True), strict=True):
            cells = pc.replace_substring(pa.array(texts, pa.string()), _STAND_IN, header.separator)
            kept.append(pc.utf8_trim(cells, PADDING))
    return [pa.chunked_array(kept, pa.string()) for kept in chunks], np.array(lines, np.int64)


def _read_regular(path: Path, header: Header) -> list[Cells] | None:
    """The columns by Arrow, which is several times as fast. None if a row is untidy, so that `_rows` must read it."""
    if not re.fullmatch(r"[\x01-\x1f!-~]", header.separator or ""):
        return None
    names = [str(position) for position in range(len(header.names))]
    quote = False if header.separator == "\t" else '"'  # in TSV only `_rows` can tell quoting from text
    reading = arrow_csv.ReadOptions(use_threads=False, block_size=2**22, skip_rows=header.line, column_names=names)
    parsing = arrow_csv.ParseOptions(
        delimiter=header.separator, quote_char=quote, newlines_in_values=True, ignore_empty_lines=False
    )
    as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        file = pa.input_stream(os.fsencode(path).decode(), compression="gzip" if is_gzip(path) else None)
        columns = arrow_csv.read_csv(file, reading, parsing, as_text).columns
    except (pa.ArrowInvalid, UnicodeError):
        return None
    untidy = '[\r\n]|^ +"' if quote else '^ *"'
    for position, cells in enumerate(columns):  # in place, so that a large table is never held twice
        texts = (chunk.buffers()[2].to_pybytes() for chunk in cells.chunks)  # far quicker to search than each cell
        is_untidy = any(mark in text for text in texts for mark in b'\r\n"') and matches(cells, untidy).any()
        if is_untidy or (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_CELL_CHARACTERS:
            return None
        columns[position] = pc.utf8_trim(cells, PADDING)
    return list(columns)


def _rows(path: Path, encoding: str, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row below the header, after the line on which it starts."""
    width, line = len(header.names), header.line + 1
    with open_text(path, encoding) as file:
        body = islice(file, header.line, None)
        text = _with_bare_quotes_escaped(body, width) if header.separator == "\t" else body
        reader = _reader(text, header.separator or "", strict=True)
        try:
            for row in reader:
                yield line, row if len(row) == width else _fitted(path, header, line, row)
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            cause = "a quote is not closed, or text follows a closing quote"
            if "field limit" in str(error):
                cause = f"a quote is not closed, or a cell is over {MAX_CELL_CHARACTERS:,} characters"
            raise DataError(f'{path}, line {line}: {cause}. Write a quote inside a quoted cell as "".') from None


def _fitted(path: Path, header: Header, line: int, row: list[str]) -> list[str]:
    """The row with as many cells as the header. Only blank cells may be added or dropped."""
    width, named = len(header.names), len(header.names)
    while not header.names[named - 1]:
        named -= 1
    if len(row) >= named and not "".join(row[width:]).strip(PADDING):
        return (row + [""] * width)[:width]
    whole = " ".join(filter(None, row)).strip(PADDING)
    if not whole or re.fullmatch(f"{FOOTER}|{RULE}", whole):
        return [whole if position == named else "" for position in range(1, width + 1)]
    remedy = (
        "Put a value that holds the separator in quotes."
        if len(row) > named
        else "Complete or delete the row; if it is the last, it may be a note, or the export was cut short."
    )
    cells = f"{counted(len(row), 'cell')} ({listed(row, 4)})"
    raise DataError(f"{path}, line {line}: {cells} under {named} column names. {remedy}")


def _head_lines(path: Path, encoding: str) -> list[str]:
    with open_text(path, encoding) as file:
        lines = list(islice(io.StringIO(file.read(_HEAD_CHARACTERS), newline=""), HEAD_LINES))
    if not "".join(lines).strip(PADDING):
        raise DataError(f"{path} is empty. Export it again.")
    return lines


def _separators(lines: list[str], stated: str | None, usual: str) -> list[str]:
    """One --separator serves all of a site's files, so it counts only for those that have it."""
    return [stated] if stated and any(stated in line for line in lines) else list(usual)


def _other_separator(row: str) -> str:
    for mark, _ in Counter(_MARK.findall(row)).most_common(1):
        word = shlex.quote(mark) if mark.isprintable() else repr(mark)
        return f"If {quoted(mark)} parts the columns, give --separator {word}."
    return ""


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    """Python's reader, with spaces allowed round quotes. A long separator inside a cell comes out as `_STAND_IN`."""
    if len(separator) > 1:
        long, separator = separator, _STAND_IN
        lines = (line.replace(long, _STAND_IN) for line in lines)
    if strict and separator != " ":
        mark = re.escape(separator)
        padded = re.compile(rf'((?:^|{mark}) *"(?:[^"]|"")*+") +(?={mark}|\r|$)')
        lines = (padded.sub(r"\1", line) if '" ' in line else line for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _with_bare_quotes_escaped(lines: Iterable[str], width: int) -> Iterator[str]:
    """Much TSV has no quoting. Between lines with as many tabs, a quote that opens a cell and is not closed is text."""
    before = ""
    for line, after in pairwise(chain(lines, [""])):
        tabs = line.count("\t") if '"' in line and line.rstrip().count("\t") < width else 0
        if tabs and before.count("\t") in (0, tabs) and (after.count("\t") == tabs or not after.strip()):
            line = _BARE_QUOTE.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line)
        yield (before := line)


def _head_rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The row that starts on each line, after the number of the line on which it ends."""
    lines = list(_with_bare_quotes_escaped(lines, MAX_COLUMNS)) if separator == "\t" else lines
    for start in range(len(lines)):
        # A reader for each line, or a stray quote in a title would swallow the header.
        reader = _reader(lines[start:], separator, strict=False)
        try:
            cells = next(reader)
        except csv.Error:
            continue
        if any(names := [name.replace(_STAND_IN, separator).strip(PADDING) for name in cells]):
            yield start + reader.line_num, names
