"""Many versions of some nodes' scores from one pass, in which only those nodes and their neighbours are computed again.

A star is a copy of a node, its centre, with copies of its neighbours. Each copy hears what its original heard when the
graph was scored, plus the change in the star's own values. For up to two layers that is exact.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Graph
from fedatlas.inference.wiring import Wired, Wiring

#: A star has at most so many neighbours of each direction. Those of a busier node stand for all of them.
MOST_NEIGHBOURS = 50


class Stars:
    def __init__(self, graph: Wired, member: str, centres: np.ndarray) -> None:
        """The member must have scored the graph."""
        self._wiring, self._products = (wiring := graph.wiring), graph.products[member]
        near = [np.concatenate([_some(side.of(centre)) for side in wiring.sides]) for centre in centres.tolist()]
        owners, nodes = np.arange(len(centres)).repeat(list(map(len, near))), np.concatenate(near)
        _, once = np.unique(owners << 32 | nodes, return_index=True)
        #: For each copy of a neighbour, its star. `origins` has the node of each copy, and the centres come first.
        self._owners, self.origins = owners[once], np.concatenate([centres, nodes[once]])
        self._centres, self._weights = len(centres), dict[int, tuple[sparse.csr_array, np.ndarray]]()

    @staticmethod
    def sizes(wiring: Wiring, centres: np.ndarray) -> np.ndarray:
        """The most copies that each star can have."""
        return 1 + np.sum([side.degrees[centres].clip(max=MOST_NEIGHBOURS) for side in wiring.sides], axis=0)

    def wired(self, copies: Graph, are_alone: list[bool]) -> Wired:
        """`copies` has each copy in each version. The member may score them once, since it takes the products in turn.

        In a version that `are_alone` marks, the nodes beyond a star are taken to be like the neighbour that hears them.
        """
        products = iter(self._products)

        def hear(_: sparse.csr_array, values: np.ndarray, __: Callable[[], np.ndarray]) -> np.ndarray:
            matrix, before, heard = next(products)
            if id(matrix) not in self._weights:
                self._weights[id(matrix)] = self._weights_in(matrix)
            (weights, beyond), width = self._weights[id(matrix)], values.shape[1]
            values = values.reshape(len(self.origins), len(are_alone), width)
            changes = (values - before[self.origins, None]).reshape(len(values), -1)
            result = (weights @ changes).reshape(len(beyond), -1, width)
            result += heard[self.origins[: len(beyond)], None]
            for version in np.flatnonzero(are_alone):
                result[:, version] = weights @ values[:, version] + beyond[:, None] * values[: len(beyond), version]
            return np.asarray(result.reshape(-1, width))

        return Wired.of(copies, self._wiring, hear=hear, origins=self.origins.repeat(len(are_alone)))

    def _weights_in(self, matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
        """The matrix among the copies, and the weight that each of its rows gives to nodes beyond its star."""
        count, owners = len(self.origins), self._owners
        # A last layer's matrix has rows for the centres only.
        height = count if self.origins.max() < matrix.shape[0] else self._centres
        nodes, places = np.unique(self.origins, return_inverse=True)
        of_nodes = matrix[nodes[nodes < matrix.shape[0]]]
        totals, among = of_nodes.sum(axis=1)[places[:height]], of_nodes[:, nodes].sorted_indices()
        near, own = np.arange(self._centres, count), np.arange(height)
        rows = np.concatenate([owners, own, near[near < height]])
        columns = np.concatenate([near, own, owners[near < height]])
        weights = among[places[rows], places[columns]].astype(np.float64)
        # A centre's neighbours share the weight of all of them, and evenly if none of these few has any.
        shares, loops = weights[: len(near)] + 1e-30, weights[len(near) :][: self._centres]
        weights[: len(near)] = shares * (totals[: self._centres] - loops)[owners] / np.bincount(owners, shares)[owners]
        beyond = totals - np.bincount(rows, weights, height)
        return sparse.csr_array((weights.astype(np.float32), (rows, columns)), (height, count)), beyond


def _some(nodes: np.ndarray) -> np.ndarray:
    return nodes if len(nodes) <= MOST_NEIGHBOURS else nodes[np.arange(MOST_NEIGHBOURS) * len(nodes) // MOST_NEIGHBOURS]
