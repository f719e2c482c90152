"""What a draft says of a graph's edges: their times, direction and summaries, and a log's label delay and amounts."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from fedatlas.drafting.graph.nodes import People
from fedatlas.errors import ConfigError
from fedatlas.features.future import Visibility
from fedatlas.features.records import Records
from fedatlas.features.summaries import end_of, summarise
from fedatlas.io.cells import distinct, evenly, is_text, sample
from fedatlas.io.clock import TimeType
from fedatlas.io.faults import listed, quoted
from fedatlas.io.spelling import fold, names_an_amount
from fedatlas.io.table import find_name
from fedatlas.schema.definition import NODE_TYPE, Column, Edges, EdgeTime, Scale, Schema
from fedatlas.schema.money import amount_paid, currency_columns, currency_of
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import are_many, rounded, scale_of
from fedatlas.schema.shapes.cells import units_of

_DAYS = {"min": 1 / 1440, "minute": 1 / 1440, "h": 1 / 24, "hour": 1 / 24, "d": 1.0, "day": 1.0, "w": 7.0, "week": 7.0}
_MOST_TEXTS = 200_000
_WEEK = 7.0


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


def draft_time(parser: TableParser, column: str, stated: TimeType | None) -> EdgeTime:
    kind, found = stated or parser.guess_time_type(column), parser.table.require(column)
    cells = sample(parser.cells(found, column), 100_000)
    times = (parser.try_dates(cells, found) if kind == "date" else parser.try_numbers(cells, found)).values
    times = times[~np.isnan(times)]
    span = float(np.ptp(np.quantile(times, [0.01, 0.99]))) if len(times) else 0.0
    window = rounded(span / 20, 1) or 1.0
    return EdgeTime(type=kind, window=_WEEK if kind == "date" and span > 10 * _WEEK else window)


def with_end(time: EdgeTime | None, records: Records, people: People) -> EdgeTime | None:
    if time is None or records.edge_times is None or np.isnan(records.edge_times).all():
        return time
    end = public_end(time, end_of(records.edge_times), records.edge_times, people.of_edges)
    return time.model_copy(update={"as_of": time.clock.show(end)})


def says_undirected(parser: TableParser | None) -> bool:
    """Gephi exports a column that says so in every row."""
    columns = filter(is_text, parser.table.stored.values()) if parser else ()
    return any(
        all({*map(fold, distinct(some)[0])} == {"undirected"} for some in (cells[:1], cells)) for cells in columns
    )


def direction_matters(schema: Schema, records: Records) -> bool:
    """Bare pairs are undirected if each is listed both ways, or each once with the lower id first.

    An edge between two types has no say: those tell its ends apart already.
    """
    source, target = records.edges[:, records.edges[0] != records.edges[1]].astype(np.int64)
    if schema.types:
        kinds = np.append(records.values[NODE_TYPE], -np.arange(2, 2 + len(records.ids) - records.num_accounts))
        source, target = (end[kinds[source] == kinds[target]] for end in (source.copy(), target.copy()))
    size = len(records.ids)
    if np.array_equal(np.unique(source * size + target), np.unique(target * size + source)):
        return False
    as_numbers = sorted(range(size), key=lambda row: (len(records.ids[row]), records.ids[row]))
    for order in (as_numbers, np.argsort(records.ids)):
        rank = np.argsort(order)
        if len(source) >= 20 and len(np.unique(rank[source] < rank[target])) == 1:
            return False
    return True


def summary_scales(schema: Schema, records: Records, people: People) -> dict[str, Scale]:
    scales, seen = {}, Visibility.of(schema, records)
    reads = seen.reads if schema.as_of_examples else None
    for summary in summarise(schema.edges, records, seen.ages_from(schema, records), reads):
        rows = np.flatnonzero(np.isfinite(summary.values[: records.num_accounts]))
        rows = rows[evenly(len(rows), 100_000)]
        values, whose = summary.values[rows], people.of_accounts[rows]
        if not summary.is_share and are_many(whose) and values.std() > 1e-6:
            scale = scale_of(values, whose)
            # Another site may vary a lot where this one hardly does.
            scales[summary.name] = Scale(center=scale.center, spread=max(scale.spread, summary.spread / 10))
    return scales
