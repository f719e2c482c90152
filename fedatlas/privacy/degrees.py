"""A degree histogram that one node can move only so far (Day, Li and Lyu 2016)."""

import numpy as np
from scipy import sparse

MAX_DEGREE = 8
#: Adding or removing a node moves it and at most MAX_DEGREE others to another bin. Changing it does that twice.
MOST_NODES_MOVED = 2 * MAX_DEGREE + 1


def edge_list(adjacency: sparse.csr_array) -> np.ndarray:
    """(edges, 2): each undirected edge once."""
    return np.column_stack(sparse.triu(adjacency, k=1, format="coo").coords)


def capped_histogram(edges: np.ndarray, priorities: np.ndarray, counted: np.ndarray, num_nodes: int) -> np.ndarray:
    """How many of the `counted` nodes have each degree, after adding edges by priority while both ends have room.

    An edge's priority must not depend on the other edges. Independent random draws do, as a keyed hash would.
    """
    degrees = [0] * num_nodes
    for one, other in zip(*edges[np.argsort(priorities)].T.tolist(), strict=True):
        if degrees[one] < MAX_DEGREE and degrees[other] < MAX_DEGREE:
            degrees[one] += 1
            degrees[other] += 1
    return np.bincount(np.array(degrees, np.int64)[counted], minlength=MAX_DEGREE + 1)
