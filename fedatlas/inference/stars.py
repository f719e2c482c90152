"""Scoring many versions of some nodes in one pass, which computes only those nodes and their neighbours again.

A star is a copy of a node, its centre, with copies of its neighbours. Each copy hears what its original heard when the
graph was scored, plus the change in the star's own values. For up to two layers that is exact.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse

from fedatlas.inference.changes import Versions, changed_copies
from fedatlas.inference.wiring import Multiply, Wired, Wiring
from fedatlas.models.ensemble import Columns

#: A star has at most so many neighbours of each direction. Those of a busier node stand for all of them.
MOST_NEIGHBOURS = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class Stars(Wired):
    """Its features have a row for each variant of each copy. Scoring it uses up its products, so it is scored once."""

    versions: Versions
    centres: int
    #: The node of each copy, with the centres first, and the star of each of the other copies.
    origins: np.ndarray
    owners: np.ndarray
    #: By the id of a matrix: the result of `_weights_in`.
    weights: dict[int, tuple[sparse.csr_array, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def around(cls, graph: Wired, centres: np.ndarray, versions: Versions) -> Self:
        """The graph must have been scored, by the member that will score the stars."""
        near = [np.concatenate([_some(side.of(centre)) for side in graph.wiring.sides]) for centre in centres.tolist()]
        owners, nodes = np.arange(len(centres)).repeat(list(map(len, near))), np.concatenate(near)
        _, once = np.unique(owners << 32 | nodes, return_index=True)
        origins = np.concatenate([centres, nodes[once]])
        copies = changed_copies(graph, origins, len(centres), versions.variants)
        stars = {"versions": versions, "centres": len(centres), "origins": origins, "owners": owners[once]}
        return cls.of(copies, graph.wiring, products=graph.products.copy(), **stars)

    def within(self, hops: int) -> np.ndarray:
        return np.asarray(self.features[: None if hops else self.centres * len(self.versions.variants)])

    def rows_of(self, blocks: list[np.ndarray], nodes: np.ndarray, inputs: Columns = slice(None)) -> np.ndarray:
        return self.versions.of(np.hstack([block[: len(self.within(0))] for block in blocks]), inputs)[nodes]

    def fixed(self, values: np.ndarray) -> np.ndarray:
        return values[self.origins[: self.centres]].repeat(len(self.versions.changes), axis=0)

    def hear_fixed(self, matrix: sparse.csr_array, values: np.ndarray, multiply: Multiply) -> np.ndarray:
        return self.fixed(self.products.pop(0)[1])

    def hear(self, matrix: sparse.csr_array, values: np.ndarray, multiply: Multiply) -> np.ndarray:
        """Under a change to all other nodes, those beyond a star are taken to be like the neighbour that hears them."""
        (matrix, heard), width = self.products.pop(0), values.shape[1]
        if id(matrix) not in self.weights:
            self.weights[id(matrix)] = self._weights_in(matrix)
        (weights, beyond), values = self.weights[id(matrix)], values.reshape(len(self.origins), -1, width)
        result = np.asarray(weights @ values.reshape(len(values), -1)).reshape(len(beyond), -1, width)
        from_beyond = heard[self.origins[: len(beyond)]] - result[:, 0]
        changes = self.versions.changes if values.shape[1] == len(self.versions.changes) else self.versions.variants
        for place in (place for place, change in enumerate(changes) if change.of == "others"):
            result[:, place] += beyond[:, None] * values[: len(beyond), place] - from_beyond
        result += from_beyond[:, None]
        return result.reshape(-1, width)

    def _weights_in(self, matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the matrix among the copies, and the weight that each of its rows gives to nodes beyond its star."""
        count, owners = len(self.origins), self.owners
        # A last layer's matrix has rows for the centres only.
        height = count if self.origins.max() < matrix.shape[0] else self.centres
        nodes, places = np.unique(self.origins, return_inverse=True)
        of_nodes = matrix[nodes[nodes < matrix.shape[0]]]
        totals, among = of_nodes.sum(axis=1)[places[:height]], of_nodes[:, nodes].sorted_indices()
        near, own = np.arange(self.centres, count), np.arange(height)
        rows = np.concatenate([owners, own, near[near < height]])
        columns = np.concatenate([near, own, owners[near < height]])
        weights = among[places[rows], places[columns]].astype(np.float64)
        # A centre's neighbours share the weight of all of them, and evenly if none of these few has any.
        shares, loops = weights[: len(near)] + 1e-30, weights[len(near) :][: self.centres]
        weights[: len(near)] = shares * (totals[: self.centres] - loops)[owners] / np.bincount(owners, shares)[owners]
        beyond = totals - np.bincount(rows, weights, height)
        return sparse.csr_array((weights.astype(np.float32), (rows, columns)), (height, count)), beyond


def most_copies(wiring: Wiring, centres: np.ndarray) -> np.ndarray:
    return 1 + np.sum([side.degrees[centres].clip(max=MOST_NEIGHBOURS) for side in wiring.sides], axis=0)


def _some(nodes: np.ndarray) -> np.ndarray:
    return nodes if len(nodes) <= MOST_NEIGHBOURS else nodes[np.arange(MOST_NEIGHBOURS) * len(nodes) // MOST_NEIGHBOURS]
