"""A file in any of the formats that are read, as a table. Its content decides the format, never its name."""

import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import chardet
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io import limits
from fedatlas.io.cells import Cells, as_numpy, blank, is_text, rewrite_non_ascii
from fedatlas.io.delimited import Header, best_header, no_header, possible_headers, read_rows, widened
from fedatlas.io.faults import Fault, quoted, raise_errors
from fedatlas.io.json_lines import json_names, read_json_lines
from fedatlas.io.limits import refuse_rows, refuse_size
from fedatlas.io.n_triples import NAMES, STATEMENT, read_n_triples
from fedatlas.io.non_data import with_rows_above, without_non_data, without_totals
from fedatlas.io.parquet import PARQUET_MARK, parquet_names, read_parquet
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.io.text import REMEDY, find_encoding, is_gzip, not_text, open_bytes, open_text, unreadable
from fedatlas.io.workbook import FULL_SHEETS, read_sheet, sheet_headers
from fedatlas.settings.base import omissible
from fedatlas.settings.formats import TextFormat

__all__ = ["Header", "ReadOptions", "composed", "first_rows", "format_of", "read_table"]

FileKind = Literal["text", "parquet", "workbook", "json lines", "n-triples"]

_HEAD = 2**16
_CONTROL = re.compile(rb"[\x02-\x08\x0e-\x19]")
#: Markup, JSON and graph formats, whose lines would pass for the rows of a table with no header.
_DOCUMENT = re.compile(
    r"<\?xml|<!doctype|<(html|table)[\s>]|<\w+[\s>][^,;|]*</\w+>"
    r'|\[\s*[\[{]|\[["\d][^\]\n]*\]\r?\n|\{\s*\n'
    r"|(@prefix|@base|prefix) +\S*:? *<|(strict )?(di)?graph( \S+)?\s*[\[{]\s"
    r"|\*(vertices|network) |%pdf-|%%matrixmarket|(%.*\s+)*+@relation ",
    re.IGNORECASE,
)


class ReadOptions(TextFormat):
    """Whatever is None is found from the file."""

    #: In a site's mapping: the file's path from the site's folder, unless it is absolute.
    file: str = ""
    #: Of a workbook. By default, the only one that has the ids' columns.
    sheet: str | None = omissible()
    #: Without a row of names, the columns are numbered from 1, and `width` pins how many there are.
    header: bool = omissible(True)
    width: int | None = omissible()
    #: What becomes of a row that could be data, or totals or a closing note. Without it, that is an error.
    totals: Literal["skip", "keep"] | None = omissible()


_NOTHING_STATED = ReadOptions()


def read_table(
    path: Path,
    keys: Sequence[str],
    options: ReadOptions = _NOTHING_STATED,
    *,
    row_by_row: bool = False,
    may_spill: bool = False,
) -> RawTable:
    """Read a file's rows of data. `keys` are columns that it must have, and tell its header from any title above it.

    Without a header, the columns are named 1, 2 and so on. With `row_by_row`, no row has a say in how another is read.
    With `may_spill`, the header's last name may stand for many columns of numbers.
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
        table = replace(table, row_by_row=row_by_row)
        if (last := table.header_line - has_header) > 0:
            head = possible_headers(path, found, table.separator) if found else sheet_headers(path, table.sheet)
            table = with_rows_above(table, [row for row in head if row.line <= last], has_header)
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
        name if has_header else str(number): rewrite_non_ascii(table.stored.pop(name), composed)
        for number, name in enumerate(list(table.columns), 1)
    }
    refuse_long_cells(table := replace(table, columns=columns))
    keys = [table.require(key) for key in keys]
    return without_totals(without_non_data(table, keys, has_header), keys[0], options.totals) if keys else table


def refuse_long_cells(table: RawTable) -> None:
    for name, cells in table.stored.items():
        if is_text(cells) and (pc.max(pc.binary_length(cells)).as_py() or 0) > limits.MAX_CELL_CHARACTERS:
            too_long = as_numpy(pc.utf8_length(cells)) > limits.MAX_CELL_CHARACTERS
            problem = f"A cell is over {limits.MAX_CELL_CHARACTERS:,} characters, which is the limit."
            raise_errors(table.fault(name, too_long, problem, "Shorten it, or export the table without that column."))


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
        kind, encoding = _kind_of(path, stated_encoding)
        try:
            yield kind, encoding
        except UnicodeError:
            raise not_text(path, encoding or "utf-8") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise DataError(f"Cannot read {path}: {cause}.") from None


def _kind_of(path: Path, stated_encoding: str | None) -> tuple[FileKind, str | None]:
    """The format, and the encoding if it is text."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise unreadable(path, "not a file")
    refuse_size(path, path.stat().st_size)
    if path.is_dir():
        return "parquet", None
    with open_bytes(path) as file:
        head = file.read(_HEAD)
        if is_gzip(path):
            refuse_size(path, file.seek(limits.MAX_FILE_BYTES + 1))  # it stops at the end
        if head.startswith(b"PK\x03\x04"):
            members = zipfile.ZipFile(file).infolist()
            if not any(one.filename.startswith(("xl/", "content.xml")) for one in members):
                raise unreadable(path, "a zip archive that is no workbook")
            refuse_size(path, sum(one.file_size for one in members))
    if PARQUET_MARK.match(head):
        return "parquet", None
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook", None
    encoding = find_encoding(path, head, stated_encoding)
    is_tar = head.startswith((b"ustar\0", b"ustar  \0"), 257)  # it holds its text as it is
    if is_tar or (len(_CONTROL.findall(head[:512])) > 2 and not encoding.startswith(("utf-16", "utf-32"))):
        raise unreadable(path, f"a binary file ({chardet.detect(head)['mime_type']})")
    start = ""
    with suppress(UnicodeError), open_text(path, encoding, "replace") as text:
        start = text.read(_HEAD).lstrip("\ufeff \t\r\n")
    if STATEMENT.match(next((line for line in map(str.strip, start.split("\n")) if line[:1] not in "#"), "")):
        return "n-triples", encoding
    if _DOCUMENT.match(start):
        raise unreadable(path, f"a document that starts with {quoted(start)}, and not a table with a row on each line")
    return "json lines" if re.match(r'\{\s*"[^"]*"\s*:', start) else "text", encoding


def _read_text(
    path: Path, keys: Sequence[str], encoding: str, separator: str | None, has_header: bool, may_spill: bool
) -> RawTable:
    if has_header:
        header = best_header(path, possible_headers(path, encoding, separator, keys), keys)
        header = widened(path, encoding, header, keys) if may_spill else header
    else:
        header = no_header(path, encoding, len(keys), separator)
    cells, lines = read_rows(path, encoding, header)
    columns = _named(header, cells, has_header)
    return RawTable(path, columns, lines, header.separator, encoding=encoding, header_line=header.line)


def _read_workbook(path: Path, keys: Sequence[str], stated: str | None, has_header: bool) -> RawTable:
    sheet, header, cells, rows = read_sheet(path, keys, stated, has_header)
    table = RawTable(path, _named(header, cells, has_header), rows, None, header_line=header.line, sheet=sheet)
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
