"""Figures of a graph's shape alone. Each takes a symmetric 0/1 adjacency matrix without self-loops."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from fedatlas.models.sparse import SparseMatrix, on_device

#: Band b holds degrees from BAND_STARTS[b] up to the next start.
BAND_STARTS = (0, 2, 3, 5, 9, 17, 33, 65)
NUM_BANDS = len(BAND_STARTS)
NUM_STRUCTURE_COLUMNS = 4
NUM_SMALL_GRAPH_COLUMNS = 8
#: Return probabilities span several powers of ten, down to about this.
SMALLEST_PROBABILITY = 1e-4
#: Two-step paths that are worth listing exactly. A node of degree d is the middle of d² of them.
EXACT_PATH_BUDGET = 200_000_000
#: A hub's paths are not listed, if passes over all the matrix's entries are cheaper.
_ENTRIES_FOR_A_PATH, _FEWEST_HUB_PATHS = 8, 250_000
PATHS_PER_BLOCK = 4_000_000
RANDOM_PROBES, _COLUMNS_AT_ONCE = 64, 16
#: Few enough that their random words stay in the processor's cache.
_FLIPS_AT_ONCE = 2**15


def bands_of(degrees: Tensor) -> Tensor:
    return torch.bucketize(degrees.long(), torch.tensor(BAND_STARTS, device=degrees.device), right=True) - 1


def degree_columns(degrees: Tensor) -> Tensor:
    """In place of `structure_columns` where a walk could pass through the future, and only degrees are known."""
    counts = degrees.double()
    columns = [counts.log1p() / 2 - 1, 2 / (1 + counts) - 1, counts == 0, counts >= BAND_STARTS[-1]]
    return torch.stack(columns, dim=1).float()


def structure_columns(adjacency: SparseMatrix) -> Tensor:
    """Per node: the logs of its degree and of three return probabilities, each moved to lie around 0."""
    return walk_columns(adjacency.lengths(), return_probabilities(adjacency))


def walk_columns(degrees: Tensor, returns: Tensor) -> Tensor:
    """The same, of nodes whose degrees and return probabilities are at hand."""
    logs = (returns.float() + SMALLEST_PROBABILITY).log10_() + torch.tensor([1, 3, 1], device=returns.device)
    return torch.column_stack([degrees.float().log1p() / 2 - 1, logs])


def small_graph_columns(adjacency: SparseMatrix, sizes: np.ndarray) -> Tensor:
    """For many small graphs, where walks of 2 to 8 steps are affordable. They are long enough to go round a ring."""
    step = _symmetric_step(adjacency)
    returns = step.values.new_empty(step.shape[0], NUM_SMALL_GRAPH_COLUMNS - 1)
    for first, end in _blocks(torch.from_numpy(np.cumsum(np.repeat(sizes, sizes)))):
        walks = [step.between(first, end)]
        for _ in range(3):
            walks.append(walks[-1].product(step))
        for column in range(returns.shape[1]):
            returns[first:end, column] = walks[column // 2].multiply(walks[(column + 1) // 2]).row_sums()
    returns[:, ::2] = 2 * (returns[:, ::2] + 0.02).log() + 2
    returns[:, 1::2] = (returns[:, 1::2] / SMALLEST_PROBABILITY + 1).log10() / 2  # zero unless an odd ring is near
    return torch.column_stack([2 * adjacency.lengths().float().log1p() - 2.5, returns])


def _symmetric_step(adjacency: SparseMatrix) -> SparseMatrix:
    inverse_roots = adjacency.lengths().clamp_min(1).float().rsqrt()
    return adjacency.scaled(inverse_roots, inverse_roots)


def return_probabilities(adjacency: SparseMatrix, *, exactly: bool = False) -> Tensor:
    """(nodes, 3): the chance that a random walk is back at its start after 2, 3 and 4 steps.

    With too many paths the last is estimated, unless `exactly` is set.
    D^-1 A and S = D^-1/2 A D^-1/2 have powers with equal diagonals, and S is symmetric.
    """
    if not len(adjacency.values):
        return adjacency.values.new_zeros(adjacency.shape[0], 3)
    step = _symmetric_step(adjacency)
    paths, hubs_cost = step.lengths().long().square(), max(len(step.values) // _ENTRIES_FOR_A_PATH, _FEWEST_HUB_PATHS)
    is_exact = exactly or int(paths.clamp_max(hubs_cost).sum()) <= EXACT_PATH_BUDGET
    after_four = _exact_after_four(step, paths > hubs_cost) if is_exact else _estimated_after_four(step)
    return torch.column_stack([_squared_lengths(step), 2 * _triangle_sums(step).float(), after_four]).clamp_(0, 1)


def _exact_after_four(step: SparseMatrix, is_hub: Tensor) -> Tensor:
    """The squared length of each row of S² = L + U Uᵀ, where U has the hubs' columns of S, and L the other paths."""
    count, hubs = step.shape[0], is_hub.nonzero().flatten()
    after_four, light = step.values.new_zeros(count), step
    if len(hubs):
        to_a_hub = is_hub.index_select(0, step.rows.columns)
        light, to_hubs, nodes = step.where(~to_a_hub), step.where(to_a_hub), torch.arange(count, device=step.device)
        for some in hubs.split(_COLUMNS_AT_ONCE):
            columns = to_hubs @ (nodes[:, None] == some).float()
            twice_unless_a_hub = (step @ columns).mul_(2 - is_hub[:, None].float())
            after_four += (step @ twice_unless_a_hub).mul_(columns).sum(dim=1)  # the diagonal of (2L + U Uᵀ) U Uᵀ
    for first, end in _row_blocks(light, step):
        after_four[first:end] += _squared_lengths(light.between(first, end).product(step))
    return after_four


def _estimated_after_four(step: SparseMatrix) -> Tensor:
    """The mean of (S² z)² over vectors z of random signs is the diagonal of S⁴."""
    after_four, rng = step.values.new_zeros(step.shape[0]), np.random.PCG64(0)
    for _ in range(RANDOM_PROBES // _COLUMNS_AT_ONCE):
        heads = [_coin_flips(rng, 8 * len(after_four)) for _ in range(_COLUMNS_AT_ONCE // 8)]
        signs = torch.hstack([on_device(one, step.device).view(-1, 8) for one in heads]).float().mul_(2).sub_(1)
        after_four += (step @ (step @ signs)).square_().sum(dim=1)
    return after_four / RANDOM_PROBES


def _coin_flips(rng: np.random.PCG64, count: int) -> np.ndarray:
    """On the host, so that all devices agree, and in the order that saved models were trained with."""
    heads = np.empty(count, bool)
    for start in range(0, count, _FLIPS_AT_ONCE):
        part = heads[start : start + _FLIPS_AT_ONCE]
        np.less(rng.random_raw(len(part) // 2).view(np.int32), 0, out=part)
    return heads


def mean_forman_curvature(adjacency: SparseMatrix, *, triangles: bool = False) -> float:
    """The mean over edges of 4 - deg(u) - deg(v), plus 3 for each triangle on the edge if asked. 0 with no edges."""
    if not (entries := len(adjacency.values)):
        return 0.0
    curvature = 4 - 2 * int(adjacency.lengths().long().square().sum()) / entries
    # A triangle has as many edges as nodes, and each edge has two entries.
    return curvature + 6 * float(_triangle_sums(adjacency).sum()) / entries if triangles else curvature


def _squared_lengths(matrix: SparseMatrix) -> Tensor:
    return matrix.row_sums(matrix.values.square())


def _triangle_sums(weights: SparseMatrix) -> Tensor:
    """For each node, the sum over its triangles of the product of their three weights, in float64.

    Edges point from lower to higher degree, so that a hub is the middle of almost no path.
    """
    count = weights.shape[0]
    ranks = weights.lengths().long() * count + torch.arange(count, device=weights.device)
    upward = weights.where(ranks.index_select(0, weights.owners()) < ranks.index_select(0, weights.rows.columns))
    sums = torch.zeros(count, dtype=torch.float64, device=weights.device)
    for first, end in _row_blocks(upward, upward):
        block = upward.between(first, end)
        lowest_to_highest = block.product(upward).multiply(block)
        sums[first:end] += lowest_to_highest.row_sums()
        sums.index_add_(0, lowest_to_highest.rows.columns, lowest_to_highest.values.double())
    for first, end in _row_blocks(downward := upward.transposed, upward):
        middle_to_highest = downward.between(first, end).product(upward).multiply(upward.between(first, end))
        sums[first:end] += middle_to_highest.row_sums()
    return sums


def _row_blocks(left: SparseMatrix, right: SparseMatrix) -> Iterator[tuple[int, int]]:
    """Runs of `left`'s rows whose products with `right` fit in memory together."""
    return _blocks(left.row_sums(right.lengths().float().index_select(0, left.rows.columns)).long().cumsum(0))


def _blocks(paths_so_far: Tensor) -> Iterator[tuple[int, int]]:
    """The first row of each block, and its end."""
    starts = (paths_so_far // PATHS_PER_BLOCK).diff().nonzero().flatten() + 1
    return pairwise([0, *starts.tolist(), len(paths_so_far)])
