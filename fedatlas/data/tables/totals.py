"""Rows that were read as data, but look like totals or a closing note. In any language, their figures show it."""

from collections.abc import Iterable, Iterator

import numpy as np

from fedatlas.io.cells import blank, matches
from fedatlas.io.faults import Fault
from fedatlas.io.table import RawTable

_MOST_COLUMNS, _MOST_SUSPECTS, _CLOSING_ROWS = 30, 2_000, 5
#: The sum of this many figures is no coincidence, even in a row that looks like the others.
_MANY = 5
_REMEDY = "It is read as data. If it is none, delete it."


def rows_unlike_data(table: RawTable, key: str, numbers: Iterable[np.ndarray]) -> Iterator[Fault]:
    """`key` is a column of ids, and `numbers` are the table's number columns as read."""
    if len(table) < 3:
        return
    blanks = sum(blank(cells).astype(np.int16) for cells in table.columns.values())
    ids, has_gaps = table.columns[key], np.asarray(blanks > np.median(blanks))
    odd_id = np.zeros(len(table), bool)
    for pattern in (r"\d", r"[\s:]"):
        has = matches(ids, pattern)
        if min(has.sum(), (~has).sum()) <= len(table) / 5:
            odd_id |= has != (has.mean() > 0.5)
    odd = has_gaps | odd_id
    suspects = np.flatnonzero(odd_id if odd.sum() > _MOST_SUSPECTS else odd)[:_MOST_SUSPECTS]
    sums = np.zeros(len(table), bool)
    for values, _ in zip(numbers, range(_MOST_COLUMNS), strict=False):
        sums[_sums(np.nan_to_num(values).clip(-1e100, 1e100), suspects, odd)] = True
    problem = "The figures in the row of {} are the sum of other rows', as in a row of totals."
    yield from table.fault(key, sums, problem, _REMEDY, is_error=False)

    closing = np.zeros(len(table), bool)
    closing[-_CLOSING_ROWS:] = np.logical_and.accumulate((has_gaps & odd_id)[::-1][:_CLOSING_ROWS])[::-1]
    problem = "The row of {} is unlike the others, as a closing note is."
    yield from table.fault(key, closing & ~sums, problem, _REMEDY, is_error=False)


def _sums(values: np.ndarray, suspects: np.ndarray, odd: np.ndarray) -> list[int]:
    """The rows that add up those since the last such row, and a first or last row that adds up all."""
    running, terms = (np.concatenate([[0], np.cumsum(one)]) for one in (values, values != 0))

    def adds_up(row: int, total: float, count: int) -> bool:
        enough = count >= (2 if odd[row] else _MANY) and abs(total) > _MANY
        return bool(enough and abs(values[row] - total) <= 0.0051 + 1e-11 * abs(total))

    found: list[int] = []
    for row in suspects.tolist():
        start = found[-1] + 1 if found else 0
        if adds_up(row, running[row] - running[start], terms[row] - terms[start]):
            found.append(row)
    for row in {0, len(values) - 1, *suspects[-_CLOSING_ROWS:].tolist()} - set(found):
        if adds_up(row, running[-1] - values[row] - values[found].sum(), terms[-1] - 1):
            found.append(row)
    return found
