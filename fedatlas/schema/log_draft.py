"""What a draft says of a log of transactions: its span, its label delay and its amounts."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from fedatlas.errors import ConfigError
from fedatlas.io.cells import distinct, sample
from fedatlas.io.clock import TimeType
from fedatlas.io.faults import listed, quoted
from fedatlas.io.spelling import names_an_amount
from fedatlas.io.table import find_name
from fedatlas.schema.definition import Column, Edges, EdgeTime
from fedatlas.schema.money import amount_paid, currency_columns, currency_of
from fedatlas.schema.parser import TableParser
from fedatlas.schema.people import are_many
from fedatlas.schema.scales import rounded
from fedatlas.schema.shapes.cells import units_of

_DAYS = {"min": 1 / 1440, "minute": 1 / 1440, "h": 1 / 24, "hour": 1 / 24, "d": 1.0, "day": 1.0, "w": 7.0, "week": 7.0}
_MOST_TEXTS = 200_000


def label_delay(text: str, kind: TimeType) -> float:
    """In days, or in steps of a numeric time."""
    found = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([a-z]*?)s?", text.strip().lower(), re.ASCII)
    if not found or (found[2] not in _DAYS and not text.strip()[-1].isdigit()):
        raise ConfigError(f"--label-delay: write 7d, 12h or 2w, or a plain number of steps, not {quoted(text)}.")
    count, unit = float(found[1]), found[2]
    if count and kind == "date" and not unit:
        raise ConfigError(f"--label-delay {text} needs a unit, since the times are dates: {text}d or {text}h.")
    if count and kind == "number" and unit:
        raise ConfigError(
            f"--label-delay {text}: the times are plain numbers, and nothing says how long a step is. Give the delay "
            f"in steps: if a step is an hour, that is --label-delay {count * _DAYS[unit] * 24:g}."
        )
    return count * _DAYS.get(unit, 1.0)


def with_span(time: EdgeTime, times: np.ndarray | None, people: np.ndarray) -> EdgeTime:
    """The ends are rounded outwards, and a mistyped year is passed over. `people` says whose each edge is."""
    if times is None or np.isnan(times).all():
        return time
    low, high = np.nanquantile(times, [0.01, 0.99])
    usual = np.abs(times - (low + high) / 2) <= (3 * (high - low) if high > low else np.inf)
    times, people = times[usual], people[usual]
    first, last, is_date = float(times.min()), float(times.max()), time.type == "date"
    window = 7.0 if is_date and math.ceil(last) - math.floor(first) >= 28 else rounded((last - first) / 8, 1) or 1.0
    if not is_date and not (times % 1).any():
        window = max(1.0, window)
    time = time.model_copy(update={"window": window})
    ends = {"since": -public_end(time, -first, -times, people), "as_of": public_end(time, last, times, people)}
    return time.model_copy(update={key: time.clock.show(end + 0.0) for key, end in ends.items()})


def public_end(time: EdgeTime, last: float, times: np.ndarray, people: np.ndarray) -> float:
    """`last`, rounded up to a day or a round step if many people have an edge in it, and else past it to a window."""
    step = 1.0 if time.type == "date" else 10.0 ** math.floor(math.log10(time.window))
    end = math.ceil(last / step) * step
    if are_many(people[(end - step < times) & (times <= end)]):
        return end
    step = max(step, time.window)
    return (math.floor(last / step) + 1) * step


def choose_amount(columns: Sequence[Column], stated: str | None) -> str | None:
    numbers = [column.name for column in columns if column.type == "number"]
    if stated is None:
        return amount_paid(numbers)
    if (found := find_name(stated, numbers)) is None:
        raise ConfigError(f"--amount: {quoted(stated)} is not a number column of the edges: {listed(numbers)}.")
    return found


def choose_currencies(parser: TableParser, edges: Edges, stated: Mapping[str, str]) -> dict[str, str]:
    """By the schema's name of each amount, the file's column with its currency."""
    own = {source: one.name for one in edges.columns if one.type == "number" and (source := parser.source_of(one))}
    candidates = currency_columns([name for name in parser.table.columns if name not in own])
    amounts = [source for source, name in own.items() if name == edges.amount or names_an_amount(source)]
    chosen = {source: currency_of(source, candidates) for source in amounts} if candidates else {}
    for source in () if candidates else amounts:
        marks = set(distinct(units_of(sample(parser.table.columns[source], _MOST_TEXTS)))[0]) - {""}
        if len(marks) > (not edges.rates):
            chosen[source] = source
    for amount, column in stated.items():
        if (found := find_name(amount, list(own))) is None:
            raise ConfigError(f"--currency: {quoted(amount)} is not a number column of the edges: {listed(own)}.")
        chosen[found] = parser.table.require(column)
    for amount in (amount for amount, column in chosen.items() if column is None):
        raise ConfigError(
            f"The currency of {quoted(amount)} could be any of {listed(candidates)}. "
            f"Say which, as in --currency {quoted(f'{amount}={candidates[0]}')}."
        )
    return {own[amount]: column for amount, column in chosen.items() if column}
