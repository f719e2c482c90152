"""Finding the node columns that were computed from the edges. It can miss one, so people still confirm the rest."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fedatlas.data.graph import simple_adjacency
from fedatlas.drafting.leak_search import rank_correlation
from fedatlas.features.records import Records
from fedatlas.features.summaries import summarise
from fedatlas.schema.definition import NODE_TYPE, Edges, Schema

#: The rank correlation from which a column is taken to follow from a figure of the edges.
_ALIKE = 0.95
_FEWEST_NODES, _MOST_NODES = 20, 2000
_VARIED = 10
_MOST_WEDGES = 20_000_000
_STEPS, _DAMPING = 30, 0.85


def derived_columns(schema: Schema, records: Records) -> dict[str, str]:
    """For each `own` column that follows from the edges, the figure that it follows most closely."""
    nodes = np.sort(np.random.default_rng(0).permutation(records.num_accounts)[:_MOST_NODES])
    columns = [column for column in schema.columns if column.role == "own" and column.type != "text"]
    columns = [column for column in columns if column.name != NODE_TYPE]
    if not columns or not records.edges.size or len(nodes) < _FEWEST_NODES:
        return {}
    best: dict[str, tuple[float, str]] = {}
    for name, figure in _figures(schema.edges, records, nodes):
        undefined = np.isnan(figure[: records.num_accounts])
        # An account is opened just before its first transaction, and that date is still its own.
        for column in (one for one in columns if one.type != "date" or name.endswith("since last")):
            values = records.values[column.name]
            compare = _likeness if column.type in ("number", "date") else _separation
            likeness = compare(values[nodes], figure[nodes])
            # One that varies where the figure has no value, as a balance does, is its cause and not its effect.
            if likeness > best.get(column.name, (_ALIKE,))[0] and len(np.unique(values[undefined])) < _VARIED:
                best[column.name] = likeness, name
    return {column.name: best[column.name][1] for column in columns if column.name in best}


def _likeness(values: np.ndarray, figure: np.ndarray) -> float:
    """By ranks, so that a log or another unit hides nothing. The figure is rounded, so that equal ones tie."""
    return abs(rank_correlation(values, figure.astype(np.float32)))


def _separation(values: np.ndarray, figure: np.ndarray) -> float:
    """1 if one value of a flag or category marks exactly the nodes at one end of the figure, as a threshold does."""
    known = (values >= 0) & ~np.isnan(figure)
    values, figure = values[known], figure[known].astype(np.float32)
    for value, count in zip(*np.unique(values, return_counts=True), strict=True):
        if min(count, len(values) - count) >= _FEWEST_NODES / 2:
            inside, outside = figure[values == value], figure[values != value]
            if inside.min() > outside.max() or inside.max() < outside.min():
                return 1.0
    return 0.0


def _figures(edges: Edges, records: Records, nodes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A value for each node. Only those of `nodes` need be right."""
    size, (source, target) = len(records.ids), records.edges
    # Accounts that lack edges on one side show what a column does where a figure has no value.
    chosen = np.zeros(size, bool)
    chosen[nodes] = True
    for end in records.edges:
        chosen[np.flatnonzero(np.bincount(end, minlength=size)[: records.num_accounts] == 0)[:_MOST_NODES]] = True
    part = records.subset(chosen[: records.num_accounts], chosen[records.edges].any(axis=0))
    for directed in (True, False):
        for summary in summarise(edges.model_copy(update={"directed": directed}), part):
            values = np.zeros(size)
            values[chosen] = summary.values[: part.num_accounts]
            yield summary.name, values
    for column in edges.columns:
        if column.type == "number":
            amounts = np.nan_to_num(records.edge_values[column.name])
            received, sent = np.bincount(target, amounts, size), np.bincount(source, amounts, size)
            yield f"{column.name} in less out", received - sent
            for side, total, ends in (
                ("in", received, target),
                ("out", sent, source),
                ("all", received + sent, records.edges),
            ):
                counts = np.bincount(ends.ravel(), minlength=size)
                yield f"{side} {column.name} mean value", total / np.where(counts, counts, np.nan)

    one_way, both_ways = (simple_adjacency(records.edges, size, symmetric=way) for way in (False, True))
    degrees = np.diff(both_ways.indptr).astype(float)
    yield "PageRank", _pagerank(one_way)
    yield "undirected PageRank", _pagerank(both_ways)
    yield "neighbours' degree", both_ways @ degrees / degrees.clip(1)
    for name, matrix in (("eigenvector centrality", both_ways), ("authority", one_way), ("hub score", one_way.T)):
        yield name, _leading_vector(matrix)
    components = csgraph.connected_components(both_ways, directed=False)[1]
    yield "component's size", np.bincount(components)[components].astype(float)
    if (both_ways[nodes] @ degrees).sum() <= _MOST_WEDGES:
        triangles = np.zeros(size)
        triangles[nodes] = (both_ways[nodes] @ both_ways).multiply(both_ways[nodes]).sum(axis=1)
        yield "triangles", triangles
        yield "clustering", triangles / (degrees * (degrees - 1)).clip(1)


def _pagerank(adjacency: sparse.csr_array) -> np.ndarray:
    rank, leaving = np.ones(adjacency.shape[0], np.float32), adjacency.sum(axis=0).clip(1)
    for _ in range(_STEPS):
        rank = 1 - _DAMPING + _DAMPING * (adjacency @ (rank / leaving))
    return rank


def _leading_vector(matrix: sparse.sparray) -> np.ndarray:
    """Of `matrix` times its transpose."""
    vector = np.ones(matrix.shape[0], np.float32)
    for _ in range(_STEPS // 2):
        vector = matrix @ (matrix.T @ vector)
        vector /= vector.max() or 1
    return vector
