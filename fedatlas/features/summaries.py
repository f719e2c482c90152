"""What a node's edges say about it: counts, amounts, types and timing, for each direction."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from fedatlas.data.arrays import dense_columns
from fedatlas.features.phrases import (
    EvidenceQuery,
    Phrase,
    Side,
    clock,
    day,
    duration,
    number,
    percent,
    unlogged,
    unscaled,
    whole,
)
from fedatlas.features.records import Records
from fedatlas.io.zones import local_clock
from fedatlas.schema.columns import encode, feature_names, scaled
from fedatlas.schema.definition import Column, Edges, EdgeTime
from fedatlas.schema.public import signed_log

_TICKS_PER_WINDOW = 1024
_TICK_BITS = 34
_ENOUGH_TIMES = 1000
#: In windows. A burst takes all older edges to be of this age.
OLDEST_AGE = 2 ** (_TICK_BITS - 1) // _TICKS_PER_WINDOW


class Summary(NamedTuple):
    """One value a node, NaN where it is undefined, and the scale to use when the schema gives none."""

    name: str
    values: np.ndarray
    phrase: Phrase
    center: float = 0.0
    spread: float = 1.0
    #: Shares are already between 0 and 1, and stretching a rare one would only amplify noise.
    is_share: bool = False
    #: What it takes beside the node's own edges: a time to count back from, or the other rows of the node table.
    needs: Literal["time", "nodes"] | None = None


class _Side:
    """The edges seen from one end. An undirected edge is seen from both."""

    def __init__(self, name: Side, ends: np.ndarray, reads: np.ndarray | None, num_nodes: int) -> None:
        """`ends` are the node that sees each edge, and its partner. `reads` says whether it may."""
        self.name, self.num_nodes, self._read = name, num_nodes, slice(None) if reads is None else reads
        self.nodes, self.partners = ends[:, self._read]
        self.counts = np.bincount(self.nodes, minlength=num_nodes)

    @cached_property
    def pairs(self) -> sparse.csr_array:
        present = np.ones(len(self.nodes), bool)
        return sparse.csr_array((present, (self.nodes, self.partners)), (self.num_nodes, self.num_nodes))

    def spread_over(self, per_edge: np.ndarray) -> np.ndarray:
        return (np.tile(per_edge, 2) if self.name == "all" else per_edge)[self._read]

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.nodes, np.where(np.isnan(values), 0, values), self.num_nodes)

    def mean(self, values: np.ndarray) -> np.ndarray:
        missing = np.bincount(self.nodes[np.isnan(values)], minlength=self.num_nodes)
        return _ratio(self.total(values), self.counts - missing)

    def extreme(self, pick: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.full(self.num_nodes, np.nan)
        pick.at(result, self.nodes, values)
        return result


def summarise(
    edges: Edges, records: Records, as_of: np.ndarray | float | None = None, reads: np.ndarray | None = None
) -> Iterator[Summary]:
    """The names and their order depend on the schema alone.

    Ages count from `as_of`, which may be a time for each node, or else from the data's end. `reads` is (2, edges):
    whether an edge counts for its source, and for its target. By default all do.
    """
    ends, count = records.edges, len(records.ids)
    by_source, by_target, by_both = (None, None, None) if reads is None else (*reads, reads.ravel())
    if edges.directed:
        sides = [_Side("in", ends[::-1], by_target, count), _Side("out", ends, by_source, count)]
    else:
        sides = [_Side("all", np.hstack([ends, ends[::-1]]), by_both, count)]
    times = np.full(ends.shape[1], np.nan) if records.edge_times is None else records.edge_times

    for side in sides:
        parts = [_structure(side, records.num_accounts)]
        for column in edges.columns:
            values = side.spread_over(records.edge_values[column.name])
            parts.append(_column(side, column, as_known(column, records, values, as_of, side.nodes)))
        if edges.time:
            parts.append(_timing(side, edges.time, side.spread_over(times), as_of, records.clock.zone))
        for part in parts:
            yield from (summary._replace(name=f"{side.name} {summary.name}") for summary in part)

    if edges.directed:
        pairs = sides[1].pairs
        mutual = pairs.multiply(pairs.T if reads is None else sides[0].pairs).sum(axis=1)
        query = EvidenceQuery(pick="two-way")
        phrase = Phrase("$Partners that also $pay it", "{} of those that it $pays", float, percent, query)
        yield Summary("two-way partners", _ratio(mutual, np.diff(pairs.indptr)), phrase, is_share=True)
        for column in edges.columns:
            if column.type == "number":
                received, sent = (
                    side.total(np.abs(side.spread_over(records.edge_values[column.name]))) for side in sides
                )
                query, even = EvidenceQuery(pick="value", column=column.name), "as much comes in as goes out"
                phrase = Phrase("$column in against out", "{} is incoming", _as_share, percent, query, even)
                yield Summary(f"net {column.name}", _ratio(received - sent, received + sent), phrase, 0, 0.6)


def as_known(
    column: Column, records: Records, values: np.ndarray, now: np.ndarray | float | None, readers: np.ndarray | slice
) -> np.ndarray:
    """Where each node has a time of its own, a date is blank until it has passed for the node that reads it."""
    if column.type == "date" and records.clock.is_dated and isinstance(now, np.ndarray):
        return np.where(values > now[readers], np.nan, values)
    return values


def end_of(times: np.ndarray) -> float:
    """Not the very latest time: a few mistyped years would make every account look dormant."""
    return end_of_sorted(np.sort(times[~np.isnan(times)]))


def end_of_sorted(times: np.ndarray) -> float:
    """The same of known times in rising order, of which it reads only a few."""
    count = len(times)
    if count >= _ENOUGH_TIMES:
        places = (divmod((count - 1) * share, 1) for share in (0.02, 0.98))
        first, last = (np.interp(fraction, (0, 1), times[int(place) :][:2]) for place, fraction in places)
        count = int(times.searchsorted(last + (last - first) / 2, "right")) if last > first else count
    return float(times[int((count - 1) * 0.999)]) if count else 0.0


def age_summaries(time: EdgeTime, nodes: np.ndarray, ages: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of edges with known ages: the summaries that rest on ages, as (5, nodes), and whose are in doubt.

    The last three stay as they are while time passes, but for two doubts. An age of 0 may be that of a later edge. And
    ages are rounded to ticks, so two edges that lie about a window apart are in one burst only at some times.
    """
    summaries = _ages(_Side("all", np.stack([nodes, nodes]), None, count), time, ages)
    in_doubt = np.zeros(count, bool)
    in_doubt[nodes[ages == 0]] = True
    rest = ~in_doubt.take(nodes)
    fewest, most = _busiest_windows(nodes[rest], ages[rest], count, _TICKS_PER_WINDOW - 2, _TICKS_PER_WINDOW + 2)
    return np.array([summary.values for summary in summaries]), in_doubt | (fewest != most)


def _structure(side: _Side, num_accounts: int) -> Iterator[Summary]:
    partners = np.diff(side.pairs.indptr)
    count = Phrase("Number of $edges", "{} in all", math.expm1, whole, EvidenceQuery(side.name))
    different = count._replace(text="{} $partners", query=EvidenceQuery(side.name, "partners"))
    each = different._replace(text="{} for each $partner", read=math.exp, show=number)
    query = EvidenceQuery(side.name, "outside")
    outside = Phrase("Share of $edges with other sites' $nodes", "{}", float, percent, query)
    yield Summary("count", np.log1p(side.counts), count, 1.5)
    yield Summary("partners", np.log1p(partners), different, 1.2, 0.8)
    yield Summary("repeats", np.log(_ratio(side.counts, partners)), each, 0.2, 0.4)
    yield Summary("outside", side.mean(side.partners >= num_accounts), outside, is_share=True, needs="nodes")


def _column(side: _Side, column: Column, values: np.ndarray) -> Iterator[Summary]:
    query = EvidenceQuery(side.name, "value", column=column.name)
    phrase = partial(Phrase, "$column of $edges", query=query)
    blank = phrase("{} are blank", show=percent, query=query._replace(pick="latest"))
    if column.type not in ("number", "date"):
        rows = np.arange(len(values) + 1)
        owners = sparse.csc_array((np.ones(len(values)), side.nodes, rows), (side.num_nodes, len(values)))
        names, totals = feature_names(column), dense_columns(owners.tocsr() @ encode(column, values))
        for index, (name, sums) in enumerate(zip(names, totals, strict=True)):
            words = {
                "text": phrase(otherwise="the wording"),
                "boolean": phrase("{} are yes", _as_share, percent),
                "category": phrase("{} are $code", show=percent, query=query._replace(pick="code", code=index)),
            }[column.type]
            words = blank if column.missing_flag and index == len(names) - 1 else words
            yield Summary(name, _ratio(sums, side.counts), words, is_share=True)
        return
    inputs = scaled(column, values)
    value = partial(phrase, read=unscaled(column), show=day if column.type == "date" else number)
    mean = side.mean(inputs)
    deviation = np.sqrt(side.mean((inputs - mean[side.nodes]) ** 2))
    yield Summary(f"{column.name} mean", mean, value("geometric mean {}" if column.scale == "log" else "mean {}"))
    yield Summary(f"{column.name} deviation", deviation, phrase(), 0.5, 0.5)
    yield Summary(f"{column.name} least", side.extreme(np.fmin, inputs), value("lowest {}"), -0.7)
    yield Summary(f"{column.name} most", side.extreme(np.fmax, inputs), value("highest {}"), 0.7)
    if column.type == "number":
        unit = column.unit if column.scale == "log" else column.spread
        total = phrase("total {}", partial(unlogged, unit=unit))
        yield Summary(f"{column.name} total", signed_log(side.total(values), unit), total, 3, 2)
    if column.missing_flag:
        yield Summary(f"{column.name} missing", side.mean(np.isnan(values)), blank, is_share=True)


def _timing(
    side: _Side, time: EdgeTime, times: np.ndarray, as_of: np.ndarray | float | None, zone: str
) -> Iterator[Summary]:
    """Times count back from the end of the data, so a model carries over to next month's export."""
    # A node with edges after `as_of` counts from its own last one, so that they are still told apart.
    now = end_of(times) if as_of is None else np.fmax(as_of, side.extreme(np.fmax, times))[side.nodes]
    yield from _ages(side, time, ages_at(now, times, time))
    if time.type == "date":
        hour = Phrase("Time of day of $edges", "around {}", _as_hour, clock, EvidenceQuery(side.name), width=2)
        turns = local_clock(times, zone) % 1
        yield Summary("hour sine", side.mean(np.sin(2 * np.pi * turns)), hour, is_share=True)
        yield Summary("hour cosine", side.mean(np.cos(2 * np.pi * turns)), hour._replace(text=""), is_share=True)


def ages_at(now: np.ndarray | float, times: np.ndarray, time: EdgeTime) -> np.ndarray:
    """In windows. An edge after `now` has the age 0."""
    return np.maximum(now - times, 0) / time.window


def _ages(side: _Side, time: EdgeTime, ages: np.ndarray) -> Iterator[Summary]:
    known = ~np.isnan(ages)
    newest, oldest = side.extreme(np.fmin, ages), side.extreme(np.fmax, ages)
    mean = side.mean(ages)
    query, show = EvidenceQuery(side.name), partial(duration, dated=time.type == "date")
    phrase = partial(Phrase, "Timing of $edges", read=partial(unlogged, unit=time.window), show=show, query=query)
    yield Summary("time since last", np.log1p(newest), phrase("the last {} ago"), 2, needs="time")
    yield Summary("time since first", np.log1p(oldest), phrase("the first {} ago"), 3, needs="time")
    yield Summary("time active", np.log1p(oldest - newest), phrase("spread over {}"), 2, 1.5)
    yield Summary("time deviation", np.log1p(np.sqrt(side.mean((ages - mean[side.nodes]) ** 2))), phrase(), 1.5)
    busiest = EvidenceQuery(side.name, "burst", span=time.window)
    burst = phrase(f"{{}} within {show(time.window)}", read=math.expm1, show=whole, query=busiest)
    (most,) = _busiest_windows(side.nodes[known], ages[known], side.num_nodes, _TICKS_PER_WINDOW)
    yield Summary("burst", np.log1p(most), burst, 0.8, 0.5)


def _as_share(mean: float) -> float:
    """The share of +1 among values of +1 and -1. Exactly 0 stands for no edges."""
    return (mean + 1) / 2 if mean else math.nan


def _as_hour(sine: float, cosine: float) -> float:
    return math.atan2(sine, cosine) / math.tau if sine or cosine else math.nan


def _busiest_windows(nodes: np.ndarray, ages: np.ndarray, num_nodes: int, *lengths: int) -> Iterator[np.ndarray]:
    """For each length in ticks, the most edges that a node has within any one window of that length."""
    ticks = (np.minimum(ages, OLDEST_AGE) * _TICKS_PER_WINDOW).astype(np.int64)
    keys = np.sort(nodes.astype(np.int64) << _TICK_BITS | ticks)
    for length in lengths:
        most = np.zeros(num_nodes, np.int64)
        np.maximum.at(most, keys >> _TICK_BITS, np.searchsorted(keys, keys + length) - np.arange(len(keys)))
        yield most


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0)
