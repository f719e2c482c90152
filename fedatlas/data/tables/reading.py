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
from fedatlas.data.tables.delimited import Header, best_header, no_header, possible_headers, read_rows, widened
from fedatlas.data.tables.faults import Fault
from fedatlas.data.tables.file_kinds import FileKind, kind_of
from fedatlas.data.tables.json_lines import json_names, read_json_lines
from fedatlas.data.tables.limits import refuse_rows
from fedatlas.data.tables.mapping import FileMapping
from fedatlas.data.tables.n_triples import NAMES, read_n_triples
from fedatlas.data.tables.non_data import with_rows_above, without_non_data
from fedatlas.data.tables.parquet import parquet_names, read_parquet
from fedatlas.data.tables.table import TextTable, number_repeats
from fedatlas.data.tables.text import REMEDY, not_text
from fedatlas.data.tables.workbook import FULL_SHEETS, read_sheet, sheet_headers
from fedatlas.errors import DataError


def read_table(
    path: Path,
    keys: Sequence[str],
    encoding: str | None = None,
    *,
    has_header: bool = True,
    totals_anywhere: bool = False,
    separator: str | None = None,
    sheet: str | None = None,
    may_spill: bool = False,
) -> TextTable:
    """`keys` are columns that the table must have. They tell its header from any title above it.

    Without a header, the columns are named 1, 2 and so on. A row with the id "Total" is skipped if it is the
    last, or, so that no row has a say over another, with `totals_anywhere`. With `may_spill`, the header's last name
    may stand for many columns of numbers.
    """
    with _opening(path, encoding) as (kind, found):
        if kind == "parquet":
            table = read_parquet(path)
        elif found is None:
            table = _read_workbook(path, keys, sheet, has_header)
        elif kind == "json lines":
            table = read_json_lines(path, found, keys if has_header else ())
        elif kind == "n-triples":
            table = read_n_triples(path, found)
        else:
            table = _read_text(path, keys, found, separator, has_header, may_spill)
        if (last := table.header_line - has_header) > 0:
            head = possible_headers(path, found, table.separator) if found else sheet_headers(path, table.sheet)
            table = with_rows_above(table, [row for row in head if row.line <= last])
    if found and not encoding and not found.startswith("utf"):
        table = _warned(table, f"This is not UTF-8, and was read as {found}, which is a guess.", REMEDY)
    refuse_rows(path, len(table))
    # One column at a time, so that a large table is never held twice.
    columns = {
        name if has_header else str(number): _composed(table.columns.pop(name))
        for number, name in enumerate(list(table.columns), 1)
    }
    table = replace(table, columns=columns)
    return without_non_data(table, [table.require(key) for key in keys], has_header, totals_anywhere)


def read_mapped(
    path: Path, keys: Sequence[str], file: FileMapping, *, totals_anywhere: bool = False, may_spill: bool = False
) -> TextTable:
    table = read_table(
        path,
        keys,
        file.encoding,
        has_header=file.header,
        totals_anywhere=totals_anywhere,
        separator=file.separator,
        sheet=file.sheet,
        may_spill=may_spill,
    )
    if not file.header and file.width not in (None, len(table.columns)):
        raise DataError(
            f"{path} has {len(table.columns)} columns and no names for them, and mapping.yaml numbers {file.width}. "
            "Export the same columns; one such as the label may be empty."
        )
    return table


def first_rows(path: Path, file: FileMapping) -> list[Header]:
    """The rows that could be the header, under each separator or in each sheet."""
    with _opening(path, file.encoding) as (kind, encoding):
        if kind == "parquet":
            return [Header(parquet_names(path), None, 0)]
        if encoding is None:
            return sheet_headers(path, file.sheet)
        if kind != "text":
            return [Header(json_names(path, encoding) if kind == "json lines" else NAMES, None, 0)]
        return possible_headers(path, encoding, file.separator)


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


def _warned(table: TextTable, problem: str, remedy: str) -> TextTable:
    return replace(table, warnings=(*table.warnings, Fault(table.path, problem, remedy, is_error=False)))


def _composed(cells: Cells) -> Cells:
    return rewrite_non_ascii(cells, composed)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")
