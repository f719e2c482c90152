"""Training, validation and test nodes."""

import numpy as np

from fedatlas_core.data.graph import Graph, Split

TRAIN, VAL, TEST, UNUSED = range(4)


def random_parts(num_nodes: int, shares: tuple[float, float, float], seed: int) -> np.ndarray:
    """TRAIN, VAL, TEST or UNUSED for each node. It looks at no label."""
    ends = np.round(np.cumsum(shares) * num_nodes)
    return np.searchsorted(ends, np.random.default_rng(seed).permutation(num_nodes), side="right")


def make_splits(graph: Graph, labels: np.ndarray, parts: np.ndarray) -> tuple[Split, Split, Split]:
    """A node whose label is negative is unlabelled, and joins no split."""

    def split(part: int) -> Split:
        nodes = np.flatnonzero((parts == part) & (labels >= 0))
        return Split(graph, nodes, labels[nodes].astype(np.int64))

    return split(TRAIN), split(VAL), split(TEST)
