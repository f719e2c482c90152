"""Columns of dates and times. Their values are instants, in days from 1970 in UTC."""

import re
import shlex
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedatlas.io.cells import Cells, is_dated, matches, sample, text_of
from fedatlas.io.clock import DATES, TimeType
from fedatlas.io.dates import LAST_YEAR, ORDERS, parse_dates
from fedatlas.io.faults import Fault, listed
from fedatlas.io.numbers import Parsed
from fedatlas.io.spelling import names_an_amount, words
from fedatlas.io.zones import DAY, instants
from fedatlas.schema import names
from fedatlas.schema.columns.base import Entry, Parser, Sample, Written, mostly_fit
from fedatlas.schema.columns.number import holds_codes
from fedatlas.schema.definition import Column
from fedatlas.schema.public import scale_of

_SAMPLE, _YEAR = 5_000, 365.25
_COMPACT = r"^(\d{6,8}|(19|20)\d{6}(\d{4}|\d{6}))$"
#: A spreadsheet's days from 1982 to 2036, and Unix times from 1995 to 2033 in seconds and in milliseconds.
_SINCE_AN_EPOCH = ((30_000, 50_000), (8e8, 2e9), (8e11, 2e12))
_SHORT_YEAR = r"^(\d{6}|\d\d?\W+(\d\d?|\pL+)\W+\d\d?|\d\d\pL{3}\d\d|\pL+\W+\d\d?\W+\d\d)($|[ T,])"


class Date(Written):
    """With `are_past`, the dates are those at which something happened. Others, such as expiry, may lie ahead."""

    name, ways = "date", ORDERS
    misfit = "Not a date, or unlike the column's others", "Write it like 2024-01-31 or 2024-01-31 14:05:00"

    def __init__(self, *, are_past: bool = False) -> None:
        self.are_past = are_past

    def infer(self, sample: Sample) -> Entry | None:
        if not (sample.is_stated or is_dated(sample.whole) or _holds_dates(sample)):
            return None
        values = self.read(sample.parser, sample.stored, sample.name).values
        scale = scale_of(values, sample.people).model_dump()
        return {"missing_flag": sample.has_missing or bool(np.isnan(values).any()), **scale}

    def read(self, parser: Parser, cells: Cells, source: str) -> Parsed:
        """A time that names no zone is given as it is written. `parse` makes an instant of it."""
        if pin := parser.pin(source, ORDERS):
            return self.read_pinned(parser, cells, pin)
        last_year = parser.mapping.last_year or LAST_YEAR
        parse = partial(parse_dates, cells, zone=parser.zone, year_may_lead=parser.mapping.pinned, last_year=last_year)
        if not (parsed := parse(None)).ambiguous.any():
            return parsed
        order, *others = {file.date_order for file in parser.files_with(source) or [parser]}
        return parse(order) if order and not others else parsed

    def read_as(self, parser: Parser, cells: Cells, way: Any) -> Parsed:
        return parse_dates(cells, way, parser.zone, pinned=True, last_year=parser.mapping.last_year or LAST_YEAR)

    def parse(self, parser: Parser, source: str, column: Column) -> Parsed:
        parsed = super().parse(parser, source, column)
        if parser.zone == "UTC" or parsed.in_utc is None:
            return parsed
        local = instants(
            np.where(parsed.in_utc, np.nan, parsed.values), parser.zone, by_order=not parser.table.row_by_row
        )
        return parsed._replace(values=np.where(parsed.in_utc, parsed.values, local))

    def check(self, parser: Parser, source: str, column: Column, parsed: Parsed) -> Iterator[Fault]:
        yield from super().check(parser, source, column, parsed)
        if parsed.open_zones:
            problem = f"Several time zones go by {listed(parsed.open_zones)}."
            remedy = "Name the site's with --time-zone, as in --time-zone America/Chicago."
            yield Fault(parser.table.file_of(source), problem, remedy, source, needs_option=True)
        if parsed.ambiguous.any():
            yield from self._open_order(parser, source, column, parsed.ambiguous)
        elif not parser.is_as_written(source) and not np.isnan(parsed.values).all():
            yield from (replace(one, needs_option=True) for one in self._implausible(parser, source, parsed.values))

    def _open_order(self, parser: Parser, source: str, column: Column, rows: np.ndarray) -> list[Fault]:
        first = parser.cells(source, column.name).filter(rows)[:1]
        days = {order: self.read_as(parser, first, order).values[0] for order in ORDERS}
        choices = " or ".join(f"{DATES.day(day)} ({order})" for order, day in days.items() if not np.isnan(day))
        remedy = (
            f"The first is {choices}. Say which with --date-order, or as `date_order` in mapping.yaml. "
            f"For this column alone, give --format {shlex.quote(f'{source}=ORDER')}."
        )
        if first[0].as_py().isdigit():
            remedy += f" If these are no dates, give --type {shlex.quote(f'{source}=number')}."
        problem = "The order of day, month and year is open in {}."
        return parser.table.fault(source, rows, problem, remedy, needs_option=True)

    def _implausible(self, parser: Parser, source: str, days: np.ndarray) -> Iterator[Fault]:
        """Years of two digits in the wrong century, and a few times far from the others. A whole column may lie in
        the future, since hospitals shift their dates."""
        table, known = parser.table, days[~np.isnan(days)]
        tomorrow, usual = time.time() / DAY + 2, float(np.median(known[:: 1 + len(known) // _SAMPLE]))
        ahead, future, early = days > tomorrow, np.zeros(len(days), bool), np.zeros(len(days), bool)
        if self.are_past or not names.is_ending(source):
            future[ahead] = matches(text_of(table.stored[source].filter(ahead)), _SHORT_YEAR)
        if self.are_past and not table.row_by_row:  # under privacy no row is held against the others
            is_apart = usual < tomorrow and days[ahead].min(initial=np.inf) - known[known <= tomorrow].max() > _YEAR
            future = ahead if is_apart else future
            early = (days < usual - 100 * _YEAR) | ((np.abs(days) < 1) & (usual > 10 * _YEAR))
        misread = "check --date-order, and for years of two digits --last-year"
        or_meant = f"If it is meant, give --as-written {shlex.quote(source)}."
        for rows, what in ((future, "in the future"), (early, "implausibly early")):
            if rows.any():
                problem = f"A date is {what}: {{}}. The first is read as {DATES.day(days[rows][0])}."
                remedy = f"If it is a placeholder, name it with --missing. If it is misread, {misread}. {or_meant}"
                yield from table.fault(source, rows, problem, remedy)
        is_long = self.are_past and not (future.any() or table.row_by_row) and np.ptp(known) > 15 * _YEAR
        if is_long and matches(head := table.sample(source, _SAMPLE), _SHORT_YEAR).any():
            spans = (np.ptp(self.read_as(parser, head, order).values) for order in ORDERS)
            if any(span < _YEAR * 5 for span in spans):
                first, last = DATES.day(known.min()), DATES.day(known.max())
                problem = f"The times run from {first} to {last}, which is implausibly long."
                yield Fault(table.file_of(source), problem, f"If they are misread, {misread}. {or_meant}", source)

    def time_type(self, parser: Parser, cells: Cells, source: str) -> TimeType:
        """Plain numbers are steps, unless they look like 20240131, 310124, a Unix time or a spreadsheet's day."""
        cells = text_of(sample(cells, _SAMPLE))
        numbers = ~np.isnan(parser.try_numbers(cells).values)
        compact = matches(cells, r"^\d{8}|^4\d{4}\b")
        if parser.mapping.pinned and matches(cells, r"^\d{6,7}$").mean() > 0.3:
            compact |= matches(cells, r"^\d{5,7}$")
            cells = pc.replace_substring_regex(cells, r"^\d{5}$", r"0\0")
        dates = ~np.isnan(self.read(parser, cells, source).values) & (~numbers | compact)
        return "date" if dates.sum() >= (numbers & ~dates).sum() * 20 else "number"


def could_be_dates(name: str, values: np.ndarray) -> bool:
    """Whether these numbers could be a spreadsheet's days or Unix times, and the name does not say otherwise."""
    known = values[values > 0]
    if names.is_quantity(name) or names.is_party(name) or len(np.unique(known[:_SAMPLE])) < 3:
        return False
    return any(low < known.min() and known.max() < high for low, high in _SINCE_AN_EPOCH)


def _holds_dates(own: Sample) -> bool:
    """A stated format has no say in it: a cell that does not fit that is an error, and no word."""
    cells = sample(own.filled, _SAMPLE)
    if not mostly_fit(own.no_number):
        return mostly_fit(parse_dates(cells, None).bad)
    if names_an_amount(own.name) or (holds_codes(own.name, np.zeros(1)) and not names.is_time(own.name)):
        return False
    is_compact = matches(own.filled, _COMPACT).all() and (len(own.texts) > 2 or len(own.texts[0]) > 7)
    is_named = names.is_time(own.name) or re.fullmatch(r"[a-z]+ed( (at|on))?", " ".join(words(own.name)))
    is_counted = is_named and could_be_dates("", own.parser.try_numbers(own.stored, own.name).values)
    return bool((is_compact or is_counted) and parse_dates(cells, None).bad.mean() <= 0.01)
