"""A Graph as plain arrays, and the choice between sparse and dense features."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Features, Graph, Relations

#: Below this share of non-zeros a sparse product beats a dense one on a CPU.
SPARSE_DENSITY = 0.4
SPARSE_MIN_COLUMNS = 64
_EDGE_VALUES = ("edge_attr", "edge_weight")


def compact(features: Features) -> Features:
    rows, columns = features.shape
    if columns >= SPARSE_MIN_COLUMNS:
        filled = features.nnz if isinstance(features, sparse.csr_array) else np.count_nonzero(features)
        if filled <= SPARSE_DENSITY * rows * columns:
            return sparse.csr_array(features, dtype=np.float32)
    return dense(features).astype(np.float32, copy=False)


def dense(features: Features) -> np.ndarray:
    return features if isinstance(features, np.ndarray) else features.toarray()


def dense_columns(matrix: sparse.csr_array) -> Iterator[np.ndarray]:
    """One at a time, since all of them may not fit in memory."""
    block = matrix.tocsc()
    for first, end in pairwise(block.indptr.tolist()):
        column = np.zeros(matrix.shape[0], block.dtype)
        column[block.indices[first:end]] = block.data[first:end]
        yield column


def graph_to_arrays(graph: Graph) -> dict[str, np.ndarray]:
    features = graph.features
    edges = {name: values for name in ("edges", *_EDGE_VALUES) if (values := getattr(graph, name)) is not None}
    edges |= {name: np.asarray(one) for name, one in graph.relations._asdict().items()} if graph.relations else {}
    if isinstance(features, np.ndarray):
        return {**edges, "features": features}
    parts = {"data": features.data, "indices": features.indices, "indptr": features.indptr}
    return {**edges, "shape": np.array(features.shape), **parts}


def graph_from_arrays(arrays: Mapping[str, np.ndarray]) -> Graph:
    features = arrays.get("features")
    if features is None:
        features = sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=tuple(arrays["shape"]))
    return Graph(
        features,
        arrays["edges"],
        edge_attr=arrays.get("edge_attr"),
        edge_weight=arrays.get("edge_weight"),
        relations=Relations(arrays["of_edges"], int(arrays["agreed"])) if "of_edges" in arrays else None,
    )
