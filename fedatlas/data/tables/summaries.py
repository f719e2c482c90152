"""What a node's edges say about it: counts, amounts, types and timing, for each direction."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from fedatlas.data.tables.encoding import encode, feature_names, scaled, signed_log
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import Column, Edges, EdgeTime

_TICKS_PER_WINDOW = 1024
_TICK_BITS = 34
_ENOUGH_TIMES = 1000


class Summary(NamedTuple):
    """One value a node, NaN where it is undefined, and the scale to use when the schema gives none."""

    name: str
    values: np.ndarray
    center: float = 0.0
    spread: float = 1.0
    #: Shares are already between 0 and 1, and stretching a rare one would only amplify noise.
    is_share: bool = False
    #: What it takes beside the node's own edges: a time to count back from, or the other rows of the node table.
    needs: Literal["time", "nodes"] | None = None


class _Side:
    """The edges seen from one end. An undirected edge is seen from both."""

    def __init__(self, name: str, nodes: np.ndarray, partners: np.ndarray, num_nodes: int) -> None:
        self.name, self.nodes, self.partners, self.num_nodes = name, nodes, partners, num_nodes
        self.counts = np.bincount(nodes, minlength=num_nodes)

    def spread_over(self, per_edge: np.ndarray) -> np.ndarray:
        return per_edge if len(per_edge) == len(self.nodes) else np.tile(per_edge, 2)

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.nodes, np.where(np.isnan(values), 0, values), self.num_nodes)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return _ratio(self.total(values), self.total(~np.isnan(values)))

    def extreme(self, pick: np.ufunc, values: np.ndarray) -> np.ndarray:
        result = np.full(self.num_nodes, np.nan)
        pick.at(result, self.nodes, values)
        return result


def summarise(edges: Edges, records: Records, as_of: float | None = None) -> Iterator[Summary]:
    """The names and their order depend on the schema alone. Ages count from `as_of`, or else from the data's end."""
    num_nodes = len(records.ids)
    source, target = records.edges
    if edges.directed:
        sides = [_Side("in", target, source, num_nodes), _Side("out", source, target, num_nodes)]
    else:
        sides = [_Side("all", records.edges.ravel(), records.edges[::-1].ravel(), num_nodes)]

    for side in sides:
        parts = [_structure(side, records.num_accounts)]
        parts += [_column(side, column, records.edge_values[column.name]) for column in edges.columns]
        if edges.time:
            times = np.full(len(source), np.nan) if records.edge_times is None else records.edge_times
            parts.append(_timing(side, edges.time, side.spread_over(times), as_of))
        for part in parts:
            yield from (summary._replace(name=f"{side.name} {summary.name}") for summary in part)

    if edges.directed:
        pairs = _pairs(sides[1])
        mutual = pairs.multiply(pairs.T).sum(axis=1)
        yield Summary("two-way partners", _ratio(mutual, np.diff(pairs.indptr)), is_share=True)
        for column in edges.columns:
            if column.type == "number":
                received, sent = (side.total(np.abs(records.edge_values[column.name])) for side in sides)
                yield Summary(f"net {column.name}", _ratio(received - sent, received + sent), 0, 0.6)


def end_of(times: np.ndarray) -> float:
    """Not the very latest time: a few mistyped years would make every account look dormant."""
    if not len(known := times[~np.isnan(times)]):
        return 0.0
    first, last = np.quantile(known, [0.02, 0.98])
    known = known[known <= last + (last - first) / 2] if last > first and len(known) >= _ENOUGH_TIMES else known
    return float(np.quantile(known, 0.999, method="lower"))


def _structure(side: _Side, num_accounts: int) -> Iterator[Summary]:
    partners = np.diff(_pairs(side).indptr)
    yield Summary("count", np.log1p(side.counts), 1.5)
    yield Summary("partners", np.log1p(partners), 1.2, 0.8)
    yield Summary("repeats", np.log(_ratio(side.counts, partners)), 0.2, 0.4)
    yield Summary("outside", side.mean(side.partners >= num_accounts), is_share=True, needs="nodes")


def _column(side: _Side, column: Column, values: np.ndarray) -> Iterator[Summary]:
    values = side.spread_over(values)
    if column.type not in ("number", "date"):
        rows = np.arange(len(values) + 1)
        owners = sparse.csc_array((np.ones(len(values)), side.nodes, rows), (side.num_nodes, len(values)))
        totals = (owners.tocsr() @ encode(column, values)).tocsc()
        for index, name in enumerate(feature_names(column)):
            yield Summary(name, _ratio(totals[:, [index]].toarray().ravel(), side.counts), is_share=True)
        return
    inputs = scaled(column, values)
    mean = side.mean(inputs)
    yield Summary(f"{column.name} mean", mean)
    yield Summary(f"{column.name} deviation", np.sqrt(side.mean((inputs - mean[side.nodes]) ** 2)), 0.5, 0.5)
    yield Summary(f"{column.name} least", side.extreme(np.fmin, inputs), -0.7)
    yield Summary(f"{column.name} most", side.extreme(np.fmax, inputs), 0.7)
    if column.type == "number":
        unit = column.unit if column.scale == "log" else column.spread
        yield Summary(f"{column.name} total", signed_log(side.total(values), unit), 3, 2)
    if column.missing_flag:
        yield Summary(f"{column.name} missing", side.mean(np.isnan(values)), is_share=True)


def _timing(side: _Side, time: EdgeTime, times: np.ndarray, as_of: float | None) -> Iterator[Summary]:
    """Times count back from the end of the data, so a model carries over to next month's export."""
    known = ~np.isnan(times)
    # A node with edges after `as_of` counts from its own last one, so that they are still told apart.
    now = end_of(times) if as_of is None else np.fmax(as_of, side.extreme(np.fmax, times))[side.nodes]
    ages = np.maximum(now - times, 0) / time.window
    newest, oldest = side.extreme(np.fmin, ages), side.extreme(np.fmax, ages)
    mean = side.mean(ages)
    yield Summary("time since last", np.log1p(newest), 2, needs="time")
    yield Summary("time since first", np.log1p(oldest), 3, needs="time")
    yield Summary("time active", np.log1p(oldest - newest), 2, 1.5)
    yield Summary("time deviation", np.log1p(np.sqrt(side.mean((ages - mean[side.nodes]) ** 2))), 1.5)
    yield Summary("burst", np.log1p(_busiest_window(side.nodes[known], ages[known], side.num_nodes)), 0.8, 0.5)
    if time.type == "date":
        for name, wave in (("hour sine", np.sin), ("hour cosine", np.cos)):
            yield Summary(name, side.mean(wave(2 * np.pi * (times % 1))), is_share=True)


def _busiest_window(nodes: np.ndarray, ages: np.ndarray, num_nodes: int) -> np.ndarray:
    """The most edges that a node has within any one window."""
    ticks = np.minimum(ages * _TICKS_PER_WINDOW, 2 ** (_TICK_BITS - 1)).astype(np.int64)
    keys = np.sort(nodes.astype(np.int64) << _TICK_BITS | ticks)
    within = np.searchsorted(keys, keys + _TICKS_PER_WINDOW) - np.arange(len(keys))
    most = np.zeros(num_nodes, np.int64)
    np.maximum.at(most, keys >> _TICK_BITS, within)
    return most


def _pairs(side: _Side) -> sparse.csr_array:
    present = np.ones(len(side.nodes), bool)
    return sparse.csr_array((present, (side.nodes, side.partners)), (side.num_nodes, side.num_nodes))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0)
