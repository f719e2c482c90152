"""Neighbour sampling: a step reads a batch of nodes and a few neighbours of each, hop by hop (Hamilton et al. 2017).

The sample is a tree: a node that is drawn twice has two rows. So a step costs the same on a graph of any size.
"""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.models.features import NodeFeatures
from fedatlas.models.inputs import GraphInputs, Weighting, band_members
from fedatlas.models.neighbour_draws import RowDraws
from fedatlas.models.pyg.inputs import Edges, PygInputs
from fedatlas.models.pyg.sampling import SubgraphSampler
from fedatlas.models.sparse import SparseMatrix

#: A hop that would draw more takes fewer neighbours of each node, so that a deep model's memory stays bounded.
MAX_ROWS_A_HOP = 500_000


class _Weights:
    """One of the whole graph's averaging matrices. A node's weight on itself is never sampled."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix, self._draws = matrix, RowDraws(matrix)
        self.own = matrix.diagonal()
        self._others, self._loops = matrix @ np.ones(matrix.shape[1], np.float32) - self.own, bool(self.own.any())

    def draw(self, nodes: np.ndarray, fanout: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Each neighbour's owner, node and weight. Those drawn share the weight of all the node's neighbours."""
        owners, entries = self._draws.draw(nodes, fanout + self._loops, rng)
        neighbours, weights = self._matrix.indices[entries], self._matrix.data[entries]
        if self._loops:
            others = neighbours != nodes[owners]
            owners, neighbours, weights = owners[others], neighbours[others], weights[others]
        scales = self._others[nodes] / np.bincount(owners, weights, len(nodes)).clip(1e-30)
        return owners, neighbours, weights * scales[owners]


class _Tree:
    """The roots come first, then what each hop drew. So each layer gives the first rows of the one before."""

    def __init__(
        self, roots: np.ndarray, matrices: list[_Weights], hops: int, fanout: int, rng: np.random.Generator
    ) -> None:
        levels, self._ends = [roots], [len(roots)]
        self._entries: list[list[tuple[np.ndarray, ...]]] = [[] for _ in matrices]
        for _ in range(hops):
            frontier, end, drawn = levels[-1], self._ends[-1], []
            rows = np.arange(end - len(frontier), end)
            each = max(1, min(fanout, MAX_ROWS_A_HOP // max(len(frontier), 1)) // len(matrices))
            for matrix, entries in zip(matrices, self._entries, strict=True):
                owners, neighbours, weights = matrix.draw(frontier, each, rng)
                entries += [(matrix.own[frontier], rows, rows), (weights, rows[owners], end + np.arange(len(owners)))]
                drawn.append(neighbours)
                end += len(neighbours)
            levels.append(np.concatenate(drawn))
            self._ends.append(end)
        self.nodes = np.concatenate(levels)

    def matrices(self, hops: int, device: torch.device) -> list[SparseMatrix]:
        """From the rows within `hops` of the roots to those within one hop less."""
        shape, matrices = (self._ends[hops - 1], self._ends[hops]), []
        for entries in self._entries:
            weights, rows, columns = map(np.concatenate, zip(*entries[: 2 * hops], strict=True))
            matrices.append(SparseMatrix(sparse.csr_array((weights, (rows, columns)), shape, np.float32), device))
        return matrices


class Sampler:
    """Draws batches from one graph. All drawing is on the host, so a step waits for nothing from the device."""

    def __init__(self, whole: GraphInputs, weighting: Weighting, hops: int, fanout: int) -> None:
        self.whole, self.hops, self.fanout = whole, hops, fanout
        self._weighting = weighting

    @cached_property
    def weights(self) -> list[_Weights]:
        return [_Weights(matrix.host) for matrix in self.whole.neighbours(self._weighting)]

    @cached_property
    def subgraphs(self) -> SubgraphSampler:
        return SubgraphSampler(Edges.of(self.whole.graph, directed=self.whole.directed), self.whole.graph.num_nodes)

    @cached_property
    def mean_weights(self) -> _Weights:
        return _Weights(self.whole.undirected_mean.host)


class SampledInputs:
    """It takes the place of `GraphInputs`. The network's output has a row for each root."""

    def __init__(self, sampler: Sampler, roots: np.ndarray, rng: np.random.Generator) -> None:
        self._sampler, self._roots, self._rng = sampler, roots, rng
        self._whole, self.device = sampler.whole, sampler.whole.device

    @cached_property
    def features(self) -> NodeFeatures:
        return self._whole.features.rows(self._tree.nodes)

    @cached_property
    def pyg(self) -> PygInputs:
        sampler = self._sampler
        nodes, edges = sampler.subgraphs.sample(self._roots, sampler.hops, sampler.fanout, MAX_ROWS_A_HOP, self._rng)
        return PygInputs.of(self._whole.features.rows(nodes).dense(), edges)._replace(roots=len(self._roots))

    def neighbours(self, weighting: Weighting, depth: int = 0) -> list[SparseMatrix]:
        hops = self._sampler.hops - depth
        return self._tree.matrices(hops, self.device) if hops > 0 else []

    @cached_property
    def undirected_mean(self) -> SparseMatrix:
        return self._structure_tree.matrices(1, self.device)[0]

    @cached_property
    def structure(self) -> Tensor:
        return self._whole.structure.index_select(0, torch.as_tensor(self._structure_tree.nodes, device=self.device))

    @cached_property
    def bands(self) -> Tensor:
        return self._whole.bands.index_select(0, torch.as_tensor(self._roots, device=self.device))

    @cached_property
    def band_members(self) -> SparseMatrix:
        return band_members(self.bands)

    @cached_property
    def _tree(self) -> _Tree:
        sampler, relations = self._sampler, self._whole.graph.relations
        fanout = sampler.fanout * (relations.agreed if relations else 1)  # each relation draws its own
        return _Tree(self._roots, sampler.weights, sampler.hops, fanout, self._rng)

    @cached_property
    def _structure_tree(self) -> _Tree:
        return _Tree(self._roots, [self._sampler.mean_weights], 1, self._sampler.fanout, self._rng)
