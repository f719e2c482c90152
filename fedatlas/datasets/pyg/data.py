"""Reading a PyG `Data`, or many small ones. Each fault is a ValueError, for the caller to say whose graph it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fedatlas.data.arrays import compact, dense
from fedatlas.data.graph import Features, Graph, adjacency_of
from fedatlas.datasets.splits import TEST, TRAIN, UNUSED, VAL

_PARTS = {"train": TRAIN, "val": VAL, "valid": VAL, "test": TEST}
#: The attributes that may hold a split, each with its part.
MASKS = {f"{name}_{form}": part for name, part in _PARTS.items() for form in ("mask", "idx", "index")}
_MATRICES = ("adj_t", "adj")
_KNOWN = {"x", "y", "edge_index", "edge_attr", "edge_weight", "num_nodes", *MASKS}
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class PygGraph:
    graph: Graph
    #: By name, why `edge_attr` or `edge_weight` cannot be used. That matters only to a model that would read it.
    faults: dict[str, str]
    #: The attributes that no model reads.
    others: tuple[str, ...]
    #: Whether the edges have a direction that matters, if more than the edges decides that.
    one_way: bool | None = None

    @property
    def is_directed(self) -> bool:
        if self.one_way is not None:
            return self.one_way
        graph = self.graph
        if graph.edge_weight is None:
            return _lacks_a_reverse(graph.edges, graph.num_nodes)
        adjacency = adjacency_of(graph.edges, graph.num_nodes, graph.edge_weight, symmetric=False)
        return bool(abs(adjacency - adjacency.T).max() > 1e-6 * abs(adjacency).max())


def _lacks_a_reverse(edges: np.ndarray, num_nodes: int) -> bool:
    """In a directed graph, the first edge's source nearly always settles it, and nothing need be sorted."""
    source, target = edges
    if len(source) and set(target[source == source[0]].tolist()) != set(source[target == source[0]].tolist()):
        return True
    there, back = (np.sort(one * num_nodes + other) for one, other in (edges, edges[::-1]))
    if np.array_equal(there, back):
        return False
    there, back = (keys[np.diff(keys, prepend=-1) > 0] for keys in (there, back))  # without repeats
    return not np.array_equal(there, back)


def read_graph(data: Any) -> PygGraph:
    if not hasattr(data, "edge_index") or not hasattr(data, "num_nodes"):
        raise ValueError(f"expected a torch_geometric Data object, got {type(data).__name__}.")
    given = {name: getattr(data, name, None) for name in ("edge_index", "edge_attr", "edge_weight")}
    keys = set(data.keys()) if hasattr(data, "keys") else set()
    if _is_empty(given["edge_index"]) and (matrix := next((name for name in _MATRICES if name in keys), None)):
        given |= _from_matrix(data[matrix], transposed=matrix == "adj_t")
        keys.remove(matrix)
    _refuse_misplaced(data, sorted(keys - _KNOWN), has_edges=not _is_empty(given["edge_index"]))
    if not data.num_nodes:
        raise ValueError("it has no nodes.")
    edges = _edges(given.pop("edge_index"), data.num_nodes)
    values, faults = {}, {}
    for name, column in given.items():
        try:
            values[name] = None if column is None else _edge_values(name, column, edges.shape[1])
        except ValueError as error:
            faults[name] = str(error)
    graph = Graph(
        read_features(data.x, data.num_nodes),
        edges,
        edge_attr=values.get("edge_attr"),
        edge_weight=values.get("edge_weight"),
    )
    return PygGraph(graph, faults, tuple(sorted(keys - _KNOWN)))


def members_of(data: Any) -> list[Any] | None:
    """The graphs of a list, a `Batch`, a dataset or a loader. None for anything else, such as a single graph."""
    data = data.dataset if hasattr(data, "collate_fn") else data
    if hasattr(type(data), "to_data_list"):
        return list(data.to_data_list())
    is_collection = isinstance(data, Sequence) or any(base.__name__ == "Dataset" for base in type(data).__mro__)
    return list(data) if is_collection and not isinstance(data, str) else None


def have_a_label_each(graphs: Sequence[Any]) -> bool:
    """Whether `y` is about each whole graph, and not about its nodes."""
    shapes = [(tuple(np.shape(one.y)), one.num_nodes) for one in graphs if getattr(one, "y", None) is not None]
    return any(shape[:1] != (nodes,) for shape, nodes in shapes) or (len(shapes) > 1 and all(n == 1 for _, n in shapes))


def as_one_graph(graphs: Sequence[Any], mask_column: int | None) -> Any:
    """Graphs whose nodes have the labels, side by side."""
    import torch
    from torch_geometric.data import Batch

    if not all(hasattr(one, "stores") for one in graphs) or not graphs:
        raise ValueError("expected a torch_geometric Data object, or a list of them.")
    graphs = [one.clone() for one in graphs]
    for store in (store for one in graphs for store in one.node_stores):
        for name in MASKS.keys() & set(store.keys()):
            mask = read_mask(name, store.pop(name), store.num_nodes, mask_column)
            store[name.rpartition("_")[0] + "_mask"] = torch.as_tensor(mask)
    whole = Batch.from_data_list(graphs)
    for store in whole.node_stores:
        del store["batch"], store["ptr"]
    return whole


def read_small_graphs(graphs: Sequence[Any]) -> tuple[Graph, np.ndarray | None, tuple[str, ...]]:
    """The graphs side by side, their `y` with a row for each, and the attributes that are left out."""
    read, rows = [], []
    for number, data in enumerate(graphs):
        try:
            read.append(read_graph(data))
        except ValueError as error:
            raise ValueError(f"in graph {number}, {error}") from None
        rows.append(None if data.y is None else as_array(data.y).astype(np.float64).reshape(-1))
    if len(widths := {one.graph.features.shape[1] for one in read}) != 1:
        raise ValueError(f"its graphs need as many columns in x, and have {sorted(widths)}.")
    if len(lengths := {len(row) for row in rows if row is not None}) > 1:
        raise ValueError(f"its graphs need a y of one length, and have {sorted(lengths)}.")
    sizes = np.array([one.graph.num_nodes for one in read])
    edges = np.hstack([one.graph.edges + start for one, start in zip(read, np.cumsum(sizes) - sizes, strict=True)])
    features = np.vstack([dense(one.graph.features) for one in read])
    y = np.stack([np.full(max(lengths), np.nan) if row is None else row for row in rows]) if lengths else None
    unread = {name for data in graphs for name in data.keys() if name not in ("x", "y", "edge_index", "num_nodes")}  # noqa: SIM118
    return Graph(features, edges, np.arange(len(read)), sizes), y, tuple(sorted(unread - {*_MATRICES}))


def _is_empty(values: Any) -> bool:
    return values is None or 0 in _shape(values)


def _shape(values: Any) -> tuple[int, ...]:
    """() for what is not an array of numbers."""
    if hasattr(values, "sparse_sizes"):
        return tuple(values.sparse_sizes())
    if isinstance(values, list | tuple):
        return (len(values), *_shape(values[0])) if values and not isinstance(values[0], str) else ()
    return () if getattr(getattr(values, "dtype", None), "kind", "") in ("U", "O") else getattr(values, "shape", ())


def _refuse_misplaced(data: Any, names: list[str], *, has_edges: bool) -> None:
    """A graph may have no edges or no features, but not beside an attribute that is shaped like them."""
    shapes = {name: tuple(_shape(data[name])) for name in names if not name.endswith("mask")}
    nodes = {data.num_nodes, *_shape(data.y)[:1]} if shapes else set()
    for name, shape in shapes.items():
        kind = str(getattr(data[name], "dtype", "int"))
        per_node, whole = bool(shape) and shape[0] in nodes, "int" in kind
        is_matrix = per_node and shape == (shape[0], shape[0])
        is_pairs = whole and len(shape) == 2 and (2 in shape or 3 in shape) and not per_node
        is_ends = whole and len(shape) == 1 and not per_node and list(shapes.values()).count(shape) > 1
        if not has_edges and (is_matrix or is_pairs or is_ends):
            wanted = "edge_index"
            remedy = f"data.adj = data.{name}" if is_matrix else "data.edge_index to a tensor of shape (2, edges)"
        elif _is_empty(data.x) and per_node and (len(shape) > 1 or "float" in kind):
            wanted, remedy = "x", f"data.x = data.{name}"
        else:
            continue
        raise ValueError(
            f"it has no {wanted}, but `{name}`, of shape {shape}, could be meant for it. Set {remedy}, "
            f"or, to go without, del data.{name}."
        )


def _from_matrix(matrix: Any, *, transposed: bool) -> dict[str, Any]:
    if not hasattr(matrix, "detach") or "strided" in str(getattr(matrix, "layout", "")):
        entries = sparse.coo_array(matrix if sparse.issparse(matrix) else as_array(matrix))
        index, values = np.stack(entries.coords), entries.data
    else:
        from torch_geometric.utils import to_edge_index

        index, values = (as_array(part) for part in to_edge_index(matrix))
    found = {"edge_index": index[::-1] if transposed else index}
    is_plain = values.dtype == object or (values == 1).all()
    return found if is_plain else found | {"edge_weight" if values.ndim == 1 else "edge_attr": values}


def _edges(edge_index: Any, num_nodes: int) -> np.ndarray:
    edges = np.empty((2, 0)) if edge_index is None else as_array(edge_index)
    if edges.size and (edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu"):
        raise ValueError(f"edge_index must be whole numbers of shape (2, edges), got {edges.dtype} {edges.shape}.")
    if edges.size and not 0 <= edges.min() <= edges.max() < num_nodes:
        bad = edges.min() if edges.min() < 0 else edges.max()
        raise ValueError(f"edge_index names node {bad}, outside 0 to {num_nodes - 1}.")
    return edges.astype(np.int64, copy=False).reshape(2, -1)


def _edge_values(name: str, column: Any, count: int) -> np.ndarray:
    values = as_array(column)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} does not hold numbers")
    if values.shape[:1] != (count,) or (name == "edge_weight" and values.size != count):
        raise ValueError(f"{name} has shape {values.shape} for {count} edges")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return (values.reshape(count) if name == "edge_weight" else values).astype(np.float32)


def as_array(values: Any) -> np.ndarray:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    return (values.float() if values.is_floating_point() else values).detach().cpu().numpy()


def read_features(x: Any, num_nodes: int) -> Features:
    if x is None or 0 in x.shape[1:]:
        return np.ones((num_nodes, 1), np.float32)
    if "sparse" in str(getattr(x, "layout", "")):
        x = x.to_sparse_coo().coalesce()
        features = sparse.csr_array((as_array(x.values()), tuple(as_array(x.indices()))), shape=tuple(x.shape))
    else:
        features = as_array(x).reshape(len(x), -1)
    if features.shape[0] != num_nodes:
        raise ValueError(f"x has {features.shape[0]} rows for {num_nodes} nodes.")
    features = compact(features)
    if not np.isfinite(features if isinstance(features, np.ndarray) else features.data).all():
        raise ValueError("x holds NaN or infinity: fill in the missing values.")
    return features


def read_labels(y: Any, num_nodes: int) -> np.ndarray:
    if y is None:
        return np.full(num_nodes, -1)
    labels = as_array(y)
    if labels.shape not in ((num_nodes,), (num_nodes, 1)):
        raise ValueError(
            f"y must hold one class for each of {num_nodes} nodes, got shape {labels.shape}. For several labels, give "
            "task=multilabel. For many small graphs with a label each, give each site a list of them."
        )
    labels = labels.ravel() if labels.dtype.kind == "i" else np.nan_to_num(labels.ravel().astype(np.float64), nan=-1)
    if (labels != labels.round()).any() or labels.max() >= MAX_CLASSES:
        raise ValueError(
            f"y must hold class numbers from 0 to {MAX_CLASSES - 1}, or -1 for an unlabelled node. For amounts, give "
            "task=regression."
        )
    return np.maximum(labels, -1).astype(np.int64)


def read_amounts(y: Any, num_nodes: int) -> np.ndarray:
    """In the user's units, and NaN where unknown."""
    amounts = np.full(num_nodes, np.nan) if y is None else as_array(y).astype(np.float64)
    if amounts.shape not in ((num_nodes,), (num_nodes, 1)) or np.isinf(amounts).any():
        raise ValueError(f"y must hold one finite amount, or NaN, for each of {num_nodes} nodes, got {amounts.shape}.")
    return amounts.reshape(-1)


def read_several_labels(y: Any, num_nodes: int) -> np.ndarray:
    labels = np.empty(0) if y is None else as_array(y).astype(np.float32)
    if labels.ndim != 2 or len(labels) != num_nodes or not 2 <= labels.shape[1] <= MAX_CLASSES:
        raise ValueError(f"y must have a row for each of {num_nodes} nodes and a column a label, got {labels.shape}.")
    if not np.isin(np.nan_to_num(labels), (-1, 0, 1)).all():
        raise ValueError("y must hold 1 for yes, 0 for no, and NaN or -1 for unknown.")
    return np.where(labels < 0, np.nan, labels)


def read_parts(data: Any, num_nodes: int, column: int | None = None) -> np.ndarray | None:
    """Each node's part of the split, if the graph has one."""
    masks = {name: read_mask(name, data[name], num_nodes, column) for name in MASKS if name in data}
    parts = np.full(num_nodes, UNUSED)
    for name, mask in masks.items():
        if (parts[mask] != UNUSED).any():
            raise ValueError(f"{name} overlaps another mask: a node may be in one split only.")
        parts[mask] = MASKS[name]
    return parts if masks else None


def read_mask(name: str, given: Any, num_nodes: int, column: int | None) -> np.ndarray:
    """A true or false for each node, from that or from node numbers. `column` chooses among several splits."""
    values = as_array(given)
    if values.ndim == 2 and len(values) == num_nodes and (count := values.shape[1]) > 1:
        if column is None or column >= count:
            raise ValueError(
                f"{name} holds {count} splits. Choose one with dataset.mask_column, from 0 to {count - 1}."
            )
        values = values[:, column]
    values = values.reshape(-1) if sum(size > 1 for size in values.shape) < 2 else values
    if values.shape == (num_nodes,) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    are_numbers = values.ndim == 1 and (values.dtype.kind in "iu" or not len(values))
    if not (are_numbers and len(np.unique(values)) == len(values) and np.isin(values, np.arange(num_nodes)).all()):
        raise ValueError(
            f"{name} must be one true or false for each of {num_nodes} nodes, or different node numbers below that. "
            f"Got {values.dtype} of shape {values.shape}."
        )
    return np.isin(np.arange(num_nodes), values)
