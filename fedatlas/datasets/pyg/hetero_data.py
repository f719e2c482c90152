"""A PyG `HeteroData` as one graph, in which each type has its own columns. Each fault is a ValueError."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from fedatlas.data.arrays import compact
from fedatlas.data.graph import Features, Graph, Relations, simple_adjacency
from fedatlas.datasets.pyg.data import MASKS, PygGraph, as_array, read_features, read_mask
from fedatlas.io.faults import listed
from fedatlas.io.limits import MAX_TYPES
from fedatlas.settings.base import StrictModel

EdgeType = tuple[str, str, str]
_NODE_KEYS = {"x", "y", "num_nodes", "code", *MASKS}
MAX_CODES = 1_000_000


class TypeLayout(StrictModel):
    name: str
    columns: int
    #: How long its public code list is. A node's place in it is its `code`, or else its own number.
    codes: int = 0
    scored: bool = False


class HeteroLayout(StrictModel):
    """What all sites' graphs have between them, in one order."""

    types: tuple[TypeLayout, ...]
    relations: tuple[EdgeType, ...]

    @classmethod
    def of(cls, graphs: Iterable[Any], public: Sequence[str]) -> Self:
        graphs, types = list(graphs), []
        names = sorted({name for data in graphs for name in data.node_types})
        if unknown := [name for name in public if name not in names]:
            raise ValueError(f"dataset.codes names {listed(unknown)}, and the types of node are {listed(names)}.")
        for name in names:
            stores = [data[name] for data in graphs if name in data.node_types and data[name].num_nodes]
            if len(widths := {_columns(store).shape[1] for store in stores}) > 1:
                raise ValueError(f"the type '{name}' has {' and '.join(map(str, sorted(widths)))} columns in x.")
            if name in public and len({store.num_nodes for store in stores if "code" not in store}) > 1:
                raise ValueError(f"the sites have different numbers of '{name}' nodes: give each node its `code`.")
            codes = max((_codes(store).max() + 1 for store in stores), default=0) if name in public else 0
            scored = any("y" in store for store in stores)
            types.append(TypeLayout(name=name, columns=max(widths, default=0), codes=int(codes), scored=scored))
        kinds = {kind for data in graphs for kind in data.edge_types}
        relations = sorted(kind for kind in kinds if _forward(kind) not in kinds - {kind})
        if max(len(types), len(relations)) > MAX_TYPES:
            raise ValueError(
                f"there are {len(types)} types and {len(relations)} relations, and the limit is {MAX_TYPES}."
            )
        return cls(types=tuple(types), relations=tuple(relations))


class Flat(NamedTuple):
    """`store` has the `y` and the masks of the scored types, whose nodes are the graph's first."""

    site: PygGraph
    store: Any
    #: Each scored node's type, and its number in that type.
    types: np.ndarray
    ids: np.ndarray


def is_hetero(data: Any) -> bool:
    return any(base.__name__ == "HeteroData" for base in type(data).__mro__)


def flattened(data: Any, layout: HeteroLayout, mask_column: int | None = 0) -> Flat:
    present = [kind for kind in sorted(layout.types, key=lambda kind: not kind.scored) if kind.name in data.node_types]
    if unknown := sorted(set(data.node_types) - {kind.name for kind in layout.types}):
        raise ValueError(f"the model has not seen nodes of the type {listed(unknown)}.")
    if lacking := [kind.name for kind in present if data[kind.name].num_nodes is None]:
        raise ValueError(f"the type {listed(lacking)} has no x, so set its num_nodes.")
    sizes = {kind.name: int(data[kind.name].num_nodes) for kind in present}
    if not sum(sizes[kind.name] for kind in present if kind.scored):
        raise ValueError("no node is of a type that has a y.")
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))
    edges, kinds, unread = _edges(data, layout, sizes, starts)
    relations = Relations(kinds, len(layout.relations)) if layout.relations else None
    graph = Graph(_features(data, layout, sizes, starts, edges), edges, relations=relations)
    unread += [f"{name}.{key}" for name in sizes for key in data[name].keys() if key not in _NODE_KEYS]  # noqa: SIM118
    scored = [kind.name for kind in present if kind.scored]
    counts = [sizes[name] for name in scored]
    ids = np.concatenate(list(map(np.arange, counts)))
    site = PygGraph(graph, {}, tuple(sorted(unread)), _is_one_way(data, layout))
    return Flat(site, _labels(data, scored, mask_column), np.repeat(np.array(scored, object), counts), ids)


def own_columns(layout: HeteroLayout) -> int:
    """The rest are codes, which follow from a node's edges."""
    return len(layout.types) + sum(kind.columns for kind in layout.types)


def _features(
    data: Any, layout: HeteroLayout, sizes: dict[str, int], starts: dict[str, int], edges: np.ndarray
) -> Features:
    count, own, held = sum(sizes.values()), [], []

    def placed(rows: Any, kind: TypeLayout) -> sparse.csr_array:
        entries = sparse.coo_array(rows)
        places = entries.row + starts.get(kind.name, 0), entries.col
        return sparse.csr_array((entries.data, places), (count, entries.shape[1]), np.float32)

    for kind in layout.types:
        size = sizes.get(kind.name, 0)
        rows = _columns(data[kind.name]) if size else np.empty((0, kind.columns))
        if rows.shape[1] != kind.columns:
            raise ValueError(f"the type '{kind.name}' needs {kind.columns} columns in x, and has {rows.shape[1]}.")
        own += [placed(np.ones((size, 1)), kind), placed(rows, kind)]
        if kind.codes:
            codes = _codes(data[kind.name]) if size else np.empty(0, np.int64)
            nodes = np.flatnonzero(codes < kind.codes)
            itself = placed(sparse.coo_array((np.ones(len(nodes)), (nodes, codes[nodes])), (size, kind.codes)), kind)
            held.append((itself + simple_adjacency(edges, count) @ itself).sign())
    return compact(sparse.csr_array(sparse.hstack([*own, *held], format="csr")))


def _edges(
    data: Any, layout: HeteroLayout, sizes: dict[str, int], starts: dict[str, int]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Every relation passes messages both ways, so one that `ToUndirected` added only repeats another."""
    edges, kinds, unread = [np.empty((2, 0), np.int64)], [np.empty(0, np.int64)], []
    for kind in data.edge_types:
        if kind not in layout.relations and _forward(kind) not in layout.relations:
            raise ValueError(f"the model has not seen the relation {kind}.")
        ends = as_array(data[kind].get("edge_index", np.empty(0)))
        if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
            raise ValueError(f"{kind} needs an edge_index of whole numbers, of shape (2, edges).")
        for end, name in zip(ends, kind[::2], strict=True):
            if len(end) and not 0 <= end.min() <= end.max() < sizes.get(name, 0):
                raise ValueError(f"{kind} names a '{name}' outside 0 to {sizes.get(name, 0) - 1}.")
        ends, is_forward = ends + np.array([[starts.get(name, 0)] for name in kind[::2]]), kind in layout.relations
        edges.append(ends if is_forward else ends[::-1])
        kinds.append(np.full(ends.shape[1], layout.relations.index(kind if is_forward else _forward(kind))))
        unread += [f"{kind[1]}.{key}" for key in data[kind].keys() if key != "edge_index"]  # noqa: SIM118
    return np.hstack(edges), np.concatenate(kinds), unread


def _is_one_way(data: Any, layout: HeteroLayout) -> bool:
    """Only within a type can an edge's direction say more than its ends' types do."""
    within = (kind for kind in data.edge_types if kind[0] == kind[2] and kind in layout.relations)
    return any(not data[kind].is_undirected() for kind in within)


def _forward(kind: EdgeType) -> EdgeType:
    return (kind[2], kind[1].removeprefix("rev_"), kind[0]) if kind[1].startswith("rev_") else kind


def _columns(store: Any) -> Features:
    has_none = "x" not in store or 0 in store.x.shape[1:]
    return np.empty((store.num_nodes, 0), np.float32) if has_none else read_features(store.x, store.num_nodes)


def _codes(store: Any) -> np.ndarray:
    codes = as_array(store.code) if "code" in store else np.arange(store.num_nodes)
    if (
        codes.shape != (store.num_nodes,)
        or codes.dtype.kind not in "iu"
        or not 0 <= codes.min() <= codes.max() < MAX_CODES
    ):
        raise ValueError(f"`code` must give each node its place in the public list, from 0 and below {MAX_CODES:,}.")
    return codes.astype(np.int64)


def _labels(data: Any, scored: Sequence[str], mask_column: int | None) -> Any:
    import torch
    from torch_geometric.data import Data

    keys = [key for key in ("y", *MASKS) if any(key in data[name] for name in scored)]

    def read(store: Any, key: str) -> Any:
        return torch.as_tensor(store[key] if key == "y" else read_mask(key, store[key], store.num_nodes, mask_column))

    try:
        return Data(**{key: torch.cat([read(data[name], key) for name in scored]) for key in keys})
    except (KeyError, RuntimeError):
        raise ValueError(f"the types {listed(scored)} must each have {', '.join(keys)}, of the same form.") from None
