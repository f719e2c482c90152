"""Figures of a graph's shape alone. Each takes a symmetric 0/1 adjacency matrix without self-loops."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

#: Band b holds degrees from BAND_STARTS[b] up to the next start.
BAND_STARTS = (0, 2, 3, 5, 9, 17, 33, 65)
NUM_BANDS = len(BAND_STARTS)
NUM_STRUCTURE_COLUMNS = 4
NUM_SMALL_GRAPH_COLUMNS = 8
#: Return probabilities span several powers of ten, down to about this.
SMALLEST_PROBABILITY = 1e-4
#: Two-step paths that are worth listing exactly. A hub of degree d alone has d² of them.
EXACT_PATH_BUDGET = 200_000_000
PATHS_PER_BLOCK = 4_000_000
RANDOM_PROBES = 64


def degrees(adjacency: sparse.csr_array) -> np.ndarray:
    return np.diff(adjacency.indptr).astype(np.int64)


def degree_bands(adjacency: sparse.csr_array) -> np.ndarray:
    return bands_of(degrees(adjacency))


def bands_of(counts: np.ndarray) -> np.ndarray:
    return np.searchsorted(BAND_STARTS, counts, side="right") - 1


def degree_columns(counts: np.ndarray) -> np.ndarray:
    """In place of `structure_columns` where a walk could pass through the future, and only degrees are known."""
    columns = [np.log1p(counts) / 2 - 1, 2 / (1 + counts) - 1, counts == 0, counts >= BAND_STARTS[-1]]
    return np.column_stack(columns).astype(np.float32)


def structure_columns(adjacency: sparse.csr_array) -> np.ndarray:
    """Per node: the logs of its degree and of three return probabilities, each moved to lie around 0."""
    return walk_columns(degrees(adjacency), return_probabilities(adjacency))


def walk_columns(counts: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The same, of nodes whose degrees and return probabilities are at hand."""
    logs = np.log10(returns + SMALLEST_PROBABILITY) + np.array([1, 3, 1])
    return np.column_stack([np.log1p(counts) / 2 - 1, logs]).astype(np.float32)


def small_graph_columns(adjacency: sparse.csr_array, sizes: np.ndarray) -> np.ndarray:
    """For many small graphs, where walks of 2 to 8 steps are affordable. They are long enough to go round a ring."""
    step, returns = _symmetric_step(adjacency), np.empty((adjacency.shape[0], NUM_SMALL_GRAPH_COLUMNS - 1))
    for rows in _runs(np.cumsum(np.repeat(sizes, sizes)) // PATHS_PER_BLOCK):
        walks = [step[rows]]
        for _ in range(3):
            walks.append(walks[-1] @ step)
        for column in range(returns.shape[1]):
            returns[rows, column] = walks[column // 2].multiply(walks[(column + 1) // 2]).sum(axis=1)
    returns[:, ::2] = 2 * np.log(returns[:, ::2] + 0.02) + 2
    returns[:, 1::2] = np.log10(returns[:, 1::2] / SMALLEST_PROBABILITY + 1) / 2  # zero unless an odd ring is near
    return np.column_stack([2 * np.log1p(degrees(adjacency)) - 2.5, returns]).astype(np.float32)


def _symmetric_step(adjacency: sparse.csr_array) -> sparse.csr_array:
    inverse_root = sparse.diags_array(np.maximum(degrees(adjacency), 1) ** -0.5)
    return sparse.csr_array(inverse_root @ adjacency @ inverse_root)


def return_probabilities(adjacency: sparse.csr_array) -> np.ndarray:
    """(nodes, 3): the chance that a random walk is back at its start after 2, 3 and 4 steps.

    D^-1 A and S = D^-1/2 A D^-1/2 have powers with equal diagonals, and S is symmetric.
    """
    step = _symmetric_step(adjacency)
    after_four = np.zeros(step.shape[0])
    if (degrees(step) ** 2).sum() <= EXACT_PATH_BUDGET:
        for rows in _row_blocks(step, step):
            after_four[rows] = (step[rows] @ step).power(2).sum(axis=1)
    else:  # the mean of (S² z)² over vectors z of random signs is the diagonal of S⁴
        rng = np.random.default_rng(0)
        for _ in range(RANDOM_PROBES // 8):
            after_four += ((step @ (step @ rng.choice([-1.0, 1.0], (len(after_four), 8)))) ** 2).sum(axis=1)
        after_four /= RANDOM_PROBES
    return np.column_stack([step.power(2).sum(axis=1), 2 * _triangle_sums(step), after_four]).clip(0, 1)


def mean_forman_curvature(adjacency: sparse.csr_array, *, triangles: bool = False) -> float:
    """The mean over edges of 4 - deg(u) - deg(v), plus 3 for each triangle on the edge if asked. 0 with no edges."""
    if adjacency.nnz == 0:
        return 0.0
    curvature = 4 - 2 * float((degrees(adjacency) ** 2).sum()) / adjacency.nnz
    # A triangle has as many edges as nodes, and `nnz` counts each edge twice.
    return curvature + 6 * float(_triangle_sums(adjacency).sum()) / adjacency.nnz if triangles else curvature


def _triangle_sums(weights: sparse.csr_array) -> np.ndarray:
    """For each node, the sum over its triangles of the product of their three weights.

    Edges point from lower to higher degree, so that a hub is the middle of almost no path.
    """
    order = np.argsort(degrees(weights), kind="stable")
    upward = sparse.triu(weights[order][:, order], format="csr").astype(np.float64)
    downward = upward.T.tocsr()
    sums = np.zeros(len(order))
    for rows in _row_blocks(upward, upward):
        lowest_to_highest = (upward[rows] @ upward).multiply(upward[rows])
        sums[rows] += lowest_to_highest.sum(axis=1)
        sums += lowest_to_highest.sum(axis=0)
    for rows in _row_blocks(downward, upward):
        sums[rows] += (downward[rows] @ upward).multiply(upward[rows]).sum(axis=1)
    return sums[np.argsort(order)]


def _row_blocks(left: sparse.csr_array, right: sparse.csr_array) -> Iterator[slice]:
    """Runs of `left`'s rows whose products with `right` fit in memory together."""
    paths_before = np.concatenate([[0], np.cumsum(degrees(right)[left.indices])])
    return _runs(paths_before[left.indptr[1:]] // PATHS_PER_BLOCK)


def _runs(block_of_row: np.ndarray) -> Iterator[slice]:
    starts = [0, *(np.flatnonzero(np.diff(block_of_row)) + 1), len(block_of_row)]
    return map(slice, starts, starts[1:])
