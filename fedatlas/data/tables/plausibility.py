"""Dates that can be read, but hardly be meant."""

import time
from collections.abc import Iterator

import numpy as np

from fedatlas.io.cells import matches
from fedatlas.io.dates import DAY
from fedatlas.io.faults import Fault
from fedatlas.io.table import RawTable

_YEAR = 365.25
_FIRST_DAY = float(np.datetime64("1900-01-02").astype(int))
_SHORT_YEAR = r"^(\d{6}|\d\d?\W+(\d\d?|\pL+)\W+\d\d?|\d\d\pL{3}\d\d|\pL+\W+\d\d?\W+\d\d)($|[ T,])"
_FORMAT = "check --date-order, and for years of two digits --last-year."


def implausible_dates(table: RawTable, column: str, days: np.ndarray, *, are_past: bool) -> Iterator[Fault]:
    """With `are_past`, these are times at which something happened. Other dates, such as expiry, may lie ahead."""
    known = days[~np.isnan(days)]
    if not len(known):
        return
    tomorrow, cells = time.time() / DAY + 2, table.columns[column]
    ahead = days > tomorrow
    if not are_past and ahead.any():
        ahead[ahead] = matches(cells.filter(ahead), _SHORT_YEAR) | (days[ahead] > tomorrow + 100 * _YEAR)
    behind = (days < _FIRST_DAY) | ((days == 0) & are_past & (np.median(known) > _YEAR))
    for rows, what in ((ahead, "in the future"), (behind, "implausibly early")):
        if rows.any():
            problem = f"A date is {what}: {{}}. The first is read as {_shown(days[rows][0])}."
            remedy = f"If it is a placeholder, name it with --missing. If it is misread, {_FORMAT}"
            yield from table.fault(column, rows, problem, remedy, is_error=False)
    if are_past and not ahead.any() and np.ptp(known) > 15 * _YEAR and matches(cells[:1000], _SHORT_YEAR).any():
        problem = f"The times run from {_shown(known.min())} to {_shown(known.max())}, which is implausibly long."
        yield Fault(table.file_of(column), problem, f"If they are misread, {_FORMAT}", column, is_error=False)


def _shown(day: float) -> str:
    return str(np.datetime64(int(day // 1), "D"))
