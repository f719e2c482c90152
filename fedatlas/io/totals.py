"""Rows of totals and closing notes that do not call themselves so. In any language, their figures show it."""

import re
from typing import Literal

import numpy as np

from fedatlas.io.cells import Cells, blank, is_numeric, is_text, matches, sample, text_of
from fedatlas.io.numbers import parse_numbers
from fedatlas.io.table import RawTable

_MOST_COLUMNS, _MOST_SUSPECTS, _CLOSING_ROWS, _SAMPLE = 30, 2_000, 5, 1_000
#: The sum of this many figures is no coincidence, even in a row that looks like the others.
_MANY = 5
#: A word, a date, a time or an id such as A12. To find that out by parsing takes longer than to read a small file.
_NO_FIGURE = re.compile(r"^\D*$|\d[-/:]\d|^[A-Za-z]{1,3}\d")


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
