"""A file in any of the formats that are read, as a TextTable."""

import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fedatlas.data.tables.cells import Cells, blank, rewrite_non_ascii
from fedatlas.data.tables.faults import Fault
from fedatlas.data.tables.limits import refuse_rows
from fedatlas.data.tables.table import TextTable, number_repeats
from fedatlas.errors import DataError
from fedatlas.io.delimited import Header, best_header, no_header, possible_headers, read_rows, widened
from fedatlas.io.file_kinds import FileKind, kind_of
from fedatlas.io.json_lines import json_names, read_json_lines
from fedatlas.io.n_triples import NAMES, read_n_triples
from fedatlas.io.non_data import with_rows_above, without_non_data
from fedatlas.io.options import ReadOptions
from fedatlas.io.parquet import parquet_names, read_parquet
from fedatlas.io.text import REMEDY, not_text
from fedatlas.io.workbook import FULL_SHEETS, read_sheet, sheet_headers

__all__ = ["Header", "composed", "first_rows", "format_of", "read_table"]

_NOTHING_STATED = ReadOptions()


def read_table(
    path: Path,
    keys: Sequence[str],
    options: ReadOptions = _NOTHING_STATED,
    *,
    totals_anywhere: bool = False,
    may_spill: bool = False,
) -> TextTable:
    """Read a file's rows of data. `keys` are columns that it must have, and tell its header from any title above it.

    Without a header, the columns are named 1, 2 and so on. A row with the id "Total" is skipped if it is the
    last, or, so that no row has a say over another, with `totals_anywhere`. With `may_spill`, the header's last name
    may stand for many columns of numbers.
    """
    has_header = options.header
    with _opening(path, options.encoding) as (kind, found):
        if kind == "parquet":
            table = read_parquet(path)
        elif found is None:
            table = _read_workbook(path, keys, options.sheet, has_header)
        elif kind == "json lines":
            table = read_json_lines(path, found, keys if has_header else ())
        elif kind == "n-triples":
            table = read_n_triples(path, found)
        else:
            table = _read_text(path, keys, found, options.separator, has_header, may_spill)
        if (last := table.header_line - has_header) > 0:
            head = possible_headers(path, found, table.separator) if found else sheet_headers(path, table.sheet)
            table = with_rows_above(table, [row for row in head if row.line <= last])
    if found and not options.encoding and not found.startswith("utf"):
        guess = Fault(path, f"This is not UTF-8, and was read as {found}, which is a guess.", REMEDY, is_error=False)
        table = replace(table, warnings=(*table.warnings, guess))
    if not has_header and options.width not in (None, len(table.columns)):
        raise DataError(
            f"{path} has {len(table.columns)} columns and no names for them, and mapping.yaml numbers {options.width}. "
            "Export the same columns; one such as the label may be empty."
        )
    refuse_rows(path, len(table))
    # One column at a time, so that a large table is never held twice.
    columns = {
        name if has_header else str(number): rewrite_non_ascii(table.columns.pop(name), composed)
        for number, name in enumerate(list(table.columns), 1)
    }
    table = replace(table, columns=columns)
    return without_non_data(table, [table.require(key) for key in keys], has_header, totals_anywhere)


def first_rows(path: Path, options: ReadOptions = _NOTHING_STATED) -> list[Header]:
    """The rows that could be the header, under each separator or in each sheet."""
    with _opening(path, options.encoding) as (kind, encoding):
        if kind == "parquet":
            return [Header(parquet_names(path), None, 0)]
        if encoding is None:
            return sheet_headers(path, options.sheet)
        if kind != "text":
            return [Header(json_names(path, encoding) if kind == "json lines" else NAMES, None, 0)]
        return possible_headers(path, encoding, options.separator)


def format_of(path: Path) -> FileKind:
    with _opening(path, None) as (kind, _):
        return kind


@contextmanager
def _opening(path: Path, stated_encoding: str | None) -> Iterator[tuple[FileKind, str | None]]:
    """Gives the file's format and encoding, and words whatever goes wrong in reading it."""
    try:
        kind, encoding = kind_of(path, stated_encoding)
        try:
            yield kind, encoding
        except UnicodeError:
            raise not_text(path, encoding or "utf-8") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"Cannot read {path}: {cause}.") from None


def _read_text(
    path: Path, keys: Sequence[str], encoding: str, separator: str | None, has_header: bool, may_spill: bool
) -> TextTable:
    if has_header:
        header = best_header(path, possible_headers(path, encoding, separator, keys), keys)
        header = widened(path, encoding, header, keys) if may_spill else header
    else:
        header = no_header(path, encoding, len(keys), separator)
    cells, lines = read_rows(path, encoding, header)
    columns = _named(header, cells, has_header)
    return TextTable(path, columns, lines, header.separator, encoding=encoding, header_line=header.line)


def _read_workbook(path: Path, keys: Sequence[str], stated: str | None, has_header: bool) -> TextTable:
    sheet, header, cells, rows = read_sheet(path, keys, stated, has_header)
    table = TextTable(path, _named(header, cells, has_header), rows, None, header_line=header.line, sheet=sheet)
    if header.line + len(rows) in FULL_SHEETS:
        raise DataError(f"{path}: The sheet is full, so the data may have been cut short. Export it as CSV or Parquet.")
    return table


def _named(header: Header, cells: list[Cells], has_header: bool) -> dict[str, Cells]:
    """Where columns go by number, an empty one still counts."""
    columns = zip(number_repeats(header.names), header.names, cells, strict=True)
    return {unique: column for unique, name, column in columns if name or not has_header or not blank(column).all()}


def composed(text: str) -> str:
    """The text with each accent joined to its letter, and with plain spaces."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
