"""The rows of a file that are not data: titles, footers, and totals, which their figures show in any language."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, as_numpy, blank, is_numeric, is_text, matches, sample, text_of
from fedatlas.io.delimited import FOOTER, RULE, Header
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.numbers import parse_numbers
from fedatlas.io.table import RawTable

NO_HEADER = "If the file has no row of column names, give --no-header, and number its columns from 1."

_SAMPLE = 1_000
_FIGURE = re.compile(r"[-+]?\d[\d.,:/ T-]*")
_TOTAL = r"(?i)^((grand|sub) ?)?(totals?|sum|summe|gesamt|合计|总计)\s*:?$"
_MOST_COLUMNS, _MOST_SUSPECTS, _CLOSING_ROWS = 30, 2_000, 5
#: The sum of this many figures is no coincidence, even in a row that looks like the others.
_MANY = 5
#: A word, a date, a time or an id such as A12. To find that out by parsing takes longer than to read a small file.
_NO_FIGURE = re.compile(r"^\D*$|\d[-/:]\d|^[A-Za-z]{1,3}\d")


def _looks_like_data(cells: Sequence[str], table: RawTable) -> bool:
    """Whether each cell has a form that its column has, such as a date's, and the row is more than unknown words."""
    width, filled = len(table.columns), [(place, cell) for place, cell in enumerate(cells) if cell]
    if len(cells) < width or not filled or filled[-1][0] >= width or 2 * len(filled) < width:
        return False
    columns = [table.sample(name, _SAMPLE).to_pylist() for name in table.columns]
    fit = all(_form(cell) in map(_form, columns[place]) for place, cell in filled)
    return fit and any(re.search(r"\d", cell) or any(cell in column for column in columns) for _, cell in filled)


def is_data_in_place_of_names(table: RawTable) -> bool:
    """Whether the row that was taken for the header is all figures, or has a value and the forms of its columns."""
    names = [re.sub(r" \(\d+\)$|^\(column \d+\)$", "", name) for name in table.columns]
    figures = list(filter(_FIGURE.fullmatch, names))
    if _number_their_columns(figures):
        return False
    columns = (table.sample(name, _SAMPLE).to_pylist() for name in table.columns)
    is_like_a_value = figures or any(name and name in column for name, column in zip(names, columns, strict=True))
    return len(figures) == len(names) or bool(is_like_a_value and _looks_like_data(names, table))


def _counts_upwards(cells: Sequence[str]) -> bool:
    numbers = [int(cell) for cell in cells if cell.isascii() and cell.isdigit() and len(cell) < 5]
    return len(numbers) > 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def _number_their_columns(figures: Sequence[str]) -> bool:
    """As 0, 1, 2 and 2019, 2020, 2021 do. A short run from 1 may well be an edge and its weight."""
    return _counts_upwards(figures) and (figures[0] != "1" or len(figures) > 4)


def _form(cell: str) -> str:
    """The cell with `0` for each number, and `a` for each run of words."""
    numbered = re.sub(r"(^[-+])?\d+([.,]\d+)*([eE][-+]?\d+$)?", "0", cell)
    return re.sub(r"[^\W\d]([^\W\d]|[ .'&-])*", "a", numbered)


def with_rows_above(table: RawTable, rows: list[Header], has_header: bool) -> RawTable:
    """`rows` lie above the header, or above the first row where there is none. Those that look like data are data."""
    data = [row for row in rows if _looks_like_data(row.names, table)]
    if has_header and len(data) == 1 and _counts_upwards(data[0].names):
        data = []
    above = replace(table, lines=np.array([row.line for row in data]))
    if has_header and data and (all(map(_FIGURE.fullmatch, table.columns)) or is_data_in_place_of_names(table)):
        names = f"the row that has the names given, {listed(table.columns, 4)}, looks like data"
        raise DataError(f"{table.path}, line {table.header_line}: {names}, and so do those above it. {NO_HEADER}")
    if data and table.row_by_row:
        problem = "only the other rows show that this is data, and privacy does not allow that"
        raise DataError(f"{table.path}, {above.place(range(len(data)))}: {problem}. Move it below the others.")
    if titles := [row for row in rows if row not in data]:
        place = replace(table, lines=np.array([row.line for row in titles])).place(range(len(titles)))
        title = " ".join(filter(None, titles[0].names))
        table = table.changed({}, note=f"Passed over above the table: {place} ({quoted(title)}).")
    if not data:
        return table
    columns = {
        name: pa.chunked_array([pa.array([row.names[place] for row in data], pa.string()), *cells.chunks])
        for place, (name, cells) in enumerate(table.columns.items())
    }
    return replace(table, columns=columns, lines=np.concatenate([above.lines, table.lines]))


def without_non_data(table: RawTable, keys: list[str], has_header: bool) -> RawTable:
    """Leave out empty rows, ruled lines, footers, a repeated header, and rows that call themselves totals."""
    filled = np.zeros(len(table), np.int16)
    header = np.full(len(table), has_header and len(table.columns) > 1)
    total, footer, rule = (np.zeros(len(table), bool) for _ in range(3))
    named_total, counts = np.zeros(len(table), bool), []
    for name, cells in table.stored.items():
        has_value = ~blank(cells)
        if not is_text(cells):
            rule, header = rule & ~has_value, np.zeros_like(header)
        elif (leads := has_value & (filled == 0)).any():
            odd = leads & matches(cells, f"{_TOTAL}|{RULE}|^(?:{FOOTER})$")
            texts = cells.filter(odd)
            total[odd], rule[odd] = matches(texts, _TOTAL), matches(texts, RULE)
            footer[odd] = ~(total | rule)[odd]
            named_total |= odd & total & (name in keys)
            counts += re.findall(r"\d+", " ".join(cells.filter(odd & footer).to_pylist()))
        if rule.any() and is_text(cells):
            rule &= ~has_value | matches(cells, r"^[-=+:]+$")
        filled += has_value
        if header.any():
            header &= as_numpy(pc.is_in(cells, pa.array([name, re.sub(r" \(\d+\)$", "", name)])))
    footer &= filled == 1
    if not table.row_by_row:  # an id that is the word, in a row that is otherwise whole, may be a firm's name
        named_total[: np.flatnonzero((filled > 0) & ~footer & ~rule).max(initial=0)] = False
    total &= named_total | np.any([blank(table.stored[key]) for key in keys], axis=0)

    kinds = {"empty": filled == 0, "a footer": footer, "a ruled line": rule, "totals": total, "the header": header}
    keep = ~np.any(list(kinds.values()), axis=0)
    if keep.all():
        return table
    faults = []
    if counts and len(counts) == footer.sum() and (stated := sum(map(int, counts))) != keep.sum():
        problem = f"The footer counts {counted(stated, 'row')}, and the file has {keep.sum():,}."
        faults = table.fault(keys[0], footer, problem, "Export it again. If it is whole, delete the footer.")
    notes = " ".join(table.passed_over(rows, what) for what, rows in kinds.items() if rows.any())
    # One column at a time, so that a large table is never held twice.
    columns = {name: table.stored.pop(name).filter(keep) for name in list(table.columns)}
    return replace(table.changed(columns, faults, notes), lines=table.lines[keep])


def without_totals(table: RawTable, key: str, stated: Literal["skip", "keep"] | None) -> RawTable:
    """Leave out the rows that are plainly no data. One that could be either is an error, unless `stated` settles it."""
    if len(table) < 3 or stated == "keep":
        return table
    table = table if table.row_by_row else _without_units(table, key)
    gaps = sum((blank(cells).astype(np.int16) for cells in table.stored.values()), np.zeros(len(table), np.int16))
    has_gaps, is_end = gaps > np.median(gaps), np.zeros(len(table), bool)
    is_end[0] = is_end[-_CLOSING_ROWS:] = True
    has_odd_id = _unlike_the_others(table.stored[key], has_gaps | is_end)
    is_odd = has_gaps & has_odd_id
    sums = _sums(table, key, is_odd, has_gaps | has_odd_id)

    is_note = is_odd & (gaps == len(table.columns) - 1)
    is_note[is_note] = matches(text_of(table.stored[key].filter(is_note)), r"[\s:]")
    is_note &= np.logical_and.accumulate((is_note | sums)[::-1])[::-1] & is_end
    is_plain = sums & is_odd
    is_plain[is_note] = matches(text_of(table.stored[key].filter(is_note)), r":|\s\S+\s")

    found = sums | is_note
    skipped = np.zeros_like(found) if table.row_by_row else found if stated else is_plain
    remedy = "Delete it, since privacy lets no other row decide that" if table.row_by_row else "Give --totals skip"
    problem = "The row of {} looks like a row of totals or a closing note."
    remedy += ". If it is data, give --totals keep."
    table = table.changed({}, table.fault(key, found & ~skipped, problem, remedy, needs_option=True))
    return table.without(skipped, "totals or a closing note")


def _without_units(table: RawTable, key: str) -> RawTable:
    """A first row with no id, and with words or dashes over columns of figures, gives their units."""
    heads = {name: text_of(cells[:_CLOSING_ROWS]) for name, cells in table.stored.items()}
    over_figures = [cells[:1] for cells in heads.values() if matches(cells[1:], r"^\W{0,2}\d[\d\W]*$").all()]
    is_wordy = any(not blank(cell)[0] for cell in over_figures) and not any(
        matches(cell, r"^\W{0,2}\d")[0] for cell in over_figures
    )
    return table.without(np.arange(len(table)) == 0, "units") if blank(heads[key])[0] and is_wordy else table


def _unlike_the_others(ids: Cells, rows: np.ndarray) -> np.ndarray:
    """Which of the rows have an id that is blank, or that differs from most in having digits or spaces."""
    usual, own, unlike = text_of(sample(ids, _SAMPLE)), text_of(ids.filter(rows)), np.zeros(len(rows), bool)
    for pattern in (r"\d", r"[\s:]", "."):
        if not 0.3 <= (share := matches(usual, pattern).mean()) <= 0.7 or len(usual) < 10:
            unlike[rows] |= matches(own, pattern) != (share >= 0.5)
    return unlike


def _sums(table: RawTable, key: str, is_odd: np.ndarray, is_unusual: np.ndarray) -> np.ndarray:
    """Which rows have a figure that adds up its column: odd rows anywhere, and the first and the last row."""
    suspects, sums = np.flatnonzero(is_odd)[:_MOST_SUSPECTS], np.zeros(len(table), bool)
    ends = np.unique([0, len(table) - 1, *suspects[-_CLOSING_ROWS:]])
    columns = [cells for name, cells in table.stored.items() if name != key and (is_text(cells) or is_numeric(cells))]
    for cells in columns[:_MOST_COLUMNS]:
        head = cells.take(np.r_[ends, 1 : min(len(table) - 1, 50)])
        if is_text(head) and all(_NO_FIGURE.search(cell or "") for cell in head.to_pylist()):
            continue
        some = np.nan_to_num(parse_numbers(head, ".").values)
        outweighs = np.abs(some[: len(ends)]).max() >= abs(some[len(ends) :].sum()) / 2
        if some.any() and (outweighs or len(suspects)):
            values = np.nan_to_num(parse_numbers(cells, ".").values).clip(-1e100, 1e100)
            sums[_adding_up(values, suspects, ends, is_unusual)] = True
    return sums


def _adding_up(values: np.ndarray, suspects: np.ndarray, ends: np.ndarray, is_unusual: np.ndarray) -> list[int]:
    """The suspects that add up the rows since the last such row, and the ends that add up all rows."""
    running, terms = (np.concatenate([[0], np.cumsum(one)]) for one in (values, values != 0))

    def adds_up(row: int, total: float, count: int) -> bool:
        enough = count >= (2 if is_unusual[row] else _MANY) and abs(total) > _MANY
        return bool(enough and abs(values[row] - total) <= 0.0051 + 1e-11 * abs(total))

    found: list[int] = []
    for row in suspects.tolist():
        start = found[-1] + 1 if found else 0
        if adds_up(row, running[row] - running[start], terms[row] - terms[start]):
            found.append(row)
    for row in set(ends.tolist()) - set(found):
        # Each of two equal, vast values is the sum of the rest, to the digits that a float has.
        is_alone = (np.delete(values, found) == values[row]).sum() == 1
        if is_alone and adds_up(row, running[-1] - values[row] - values[found].sum(), terms[-1] - 1):
            found.append(row)
    return found
