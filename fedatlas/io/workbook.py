"""Reading one sheet of an Excel or OpenDocument workbook as text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from fedatlas.errors import DataError, suggest
from fedatlas.io.cells import PADDING, Cells, cells_of
from fedatlas.io.delimited import HEAD_LINES, Header, best_header, missing_keys
from fedatlas.io.faults import listed, quoted
from fedatlas.io.limits import refuse_columns
from fedatlas.io.text import open_bytes

#: A spreadsheet keeps 15 digits, so a whole number from here on has lost its last ones.
_ROUNDED_FROM = 1e15
#: The rows that an old and a new sheet can hold.
FULL_SHEETS = (2**16, 2**20)


def sheet_headers(path: Path, stated: str | None) -> list[Header]:
    """The rows that could be the header, in each sheet that could be meant."""
    with _opened(path) as book:
        return [header for name in _names(path, book, stated) for header in _headers(book.get_sheet_by_name(name))]


def filled_sheets(path: Path) -> list[str]:
    """The visible sheets that hold anything."""
    with _opened(path) as book:
        return [name for name in _names(path, book, None) if _headers(book.get_sheet_by_name(name))]


def read_sheet(
    path: Path, keys: Sequence[str], stated: str | None, has_header: bool
) -> tuple[str, Header, list[Cells], np.ndarray]:
    """The only sheet that has all of `keys`: its name, its header, its columns, and the number of each row."""
    with _opened(path) as book:
        sheets = map(book.get_sheet_by_name, _names(path, book, stated))
        heads = [(sheet, headers) for sheet in sheets if (headers := _headers(sheet))]
        if not heads:
            raise DataError(f"{path} is empty. Export it again.")
        fitting = [one for one in heads if not has_header or any(not missing_keys(row, keys) for row in one[1])]
        if len(fitting or heads) > 1:
            names = listed(sheet.name for sheet, _ in fitting or heads)
            doubt = f"Each of the sheets {names} could be meant"
            if not fitting:
                doubt = f"None of the sheets {names} has the columns {listed(keys)}"
            raise DataError(f"{path}: {doubt}. Name one with --sheet.")
        ((sheet, headers),) = fitting or heads
        refuse_columns(path, sheet.width)
        if has_header:
            header = best_header(path, headers, keys)
        else:
            first = next((row for row in headers if sum(map(bool, row.names)) > 1), headers[0])
            header = Header([""] * (sheet.total_width + 1), None, first.line - 1)
        rows = _with_merged_cells(sheet, header.line)[header.line :]
    columns = [cells_of([_as_text(row[place]) for row in rows]) for place in range(len(header.names))]
    return sheet.name, header, columns, np.arange(len(rows)) + header.line + 1


@contextmanager
def _opened(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with open_bytes(path) as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except PasswordError:
        raise DataError(f"{path} is a workbook with a password. Save it without one.") from None
    except CalamineError as error:
        raise DataError(f"Cannot read {path} as a workbook ({error}). Save the sheet as CSV.") from None


def _names(path: Path, book: CalamineWorkbook, stated: str | None) -> list[str]:
    if stated is None:
        shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
    if stated not in book.sheet_names:
        raise DataError(f"{path} has no sheet {quoted(stated)}. {suggest(stated, book.sheet_names)}")
    return [stated]


def _headers(sheet: CalamineSheet) -> list[Header]:
    rows = ([*map(_as_text, row)] for row in sheet.to_python(skip_empty_area=False, nrows=HEAD_LINES))
    return [Header(names, None, number) for number, names in enumerate(rows, 1) if any(names)]


def _with_merged_cells(sheet: CalamineSheet, start: int) -> list[list[Any]]:
    """A cell that spans rows is stored in the first of them, and stands for all."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1] if top >= start else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.14E}" if abs(cell) >= _ROUNDED_FROM else f"{cell:.15g}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell).strip(PADDING)
