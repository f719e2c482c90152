"""Figures of a graph's shape alone. Each takes a symmetric 0/1 adjacency matrix without self-loops."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

#: Band b holds degrees from BAND_STARTS[b] up to the next start.
BAND_STARTS = (0, 2, 3, 5, 9, 17, 33, 65)
NUM_BANDS = len(BAND_STARTS)
NUM_STRUCTURE_COLUMNS = NUM_BANDS + 4
#: Two-step paths that are worth listing exactly. A hub of degree d alone has d² of them.
EXACT_PATH_BUDGET = 200_000_000
PATHS_PER_BLOCK = 4_000_000
RANDOM_PROBES = 64


def degrees(adjacency: sparse.csr_array) -> np.ndarray:
    return np.diff(adjacency.indptr).astype(np.int64)


def degree_bands(adjacency: sparse.csr_array) -> np.ndarray:
    return np.searchsorted(BAND_STARTS, degrees(adjacency), side="right") - 1


def structure_columns(adjacency: sparse.csr_array) -> np.ndarray:
    """Per node: its degree band (one-hot), its log degree, and the roots of three return probabilities."""
    bands = np.eye(NUM_BANDS)[degree_bands(adjacency)]
    # Most probabilities are small, and the root spreads them out.
    returns = 2 * np.sqrt(return_probabilities(adjacency))
    return np.column_stack([bands, np.log1p(degrees(adjacency)) / 2, returns]).astype(np.float32)


def return_probabilities(adjacency: sparse.csr_array) -> np.ndarray:
    """(nodes, 3): the chance that a random walk is back at its start after 2, 3 and 4 steps.

    D^-1 A and S = D^-1/2 A D^-1/2 have powers with equal diagonals, and S is symmetric.
    """
    inverse_root = sparse.diags_array(np.maximum(degrees(adjacency), 1) ** -0.5)
    step = sparse.csr_array(inverse_root @ adjacency @ inverse_root)
    returns = np.zeros((adjacency.shape[0], 3))
    returns[:, 0] = step.power(2).sum(axis=1)
    if (degrees(adjacency) ** 2).sum() <= EXACT_PATH_BUDGET:
        for rows in _row_blocks(adjacency):
            two_steps = step[rows] @ step
            returns[rows, 1] = two_steps.multiply(step[rows]).sum(axis=1)
            returns[rows, 2] = two_steps.power(2).sum(axis=1)
    else:  # E[(S^a z)(S^b z)] is the diagonal of S^(a+b), for z of random signs
        rng = np.random.default_rng(0)
        for _ in range(RANDOM_PROBES // 8):
            once = step @ rng.choice([-1.0, 1.0], (adjacency.shape[0], 8))
            twice = step @ once
            returns[:, 1] += (once * twice).sum(axis=1) / RANDOM_PROBES
            returns[:, 2] += (twice * twice).sum(axis=1) / RANDOM_PROBES
    return returns.clip(0, 1)


def mean_forman_curvature(adjacency: sparse.csr_array, *, triangles: bool = False) -> float:
    """The mean over edges of 4 - deg(u) - deg(v), plus 3 for each triangle on the edge if asked. 0 with no edges."""
    if adjacency.nnz == 0:
        return 0.0
    curvature = 4 - 2 * float((degrees(adjacency) ** 2).sum()) / adjacency.nnz
    # A triangle lies on three edges, and `nnz` counts each edge twice.
    return curvature + 18 * _count_triangles(adjacency) / adjacency.nnz if triangles else curvature


def _count_triangles(adjacency: sparse.csr_array) -> int:
    """Edges point from lower to higher degree, so that a hub starts almost no paths."""
    order = np.argsort(degrees(adjacency), kind="stable")
    upward = sparse.triu(adjacency[order][:, order], format="csr").astype(np.int64)
    return sum(int((upward[rows] @ upward).multiply(upward[rows]).sum()) for rows in _row_blocks(upward))


def _row_blocks(adjacency: sparse.csr_array) -> Iterator[slice]:
    """Runs of rows whose two-step paths fit in memory together."""
    block_of_row = np.cumsum(adjacency @ degrees(adjacency).astype(np.float64)) // PATHS_PER_BLOCK
    starts = [0, *(np.flatnonzero(np.diff(block_of_row)) + 1), adjacency.shape[0]]
    return map(slice, starts, starts[1:])
