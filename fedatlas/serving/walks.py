"""FedStar's chances that a random walk returns, kept exact as a graph grows."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse

from fedatlas.serving.history import Growing
from fedatlas.serving.lists import Lists


class Walks:
    """A closed walk's chance is the product of 1 / degree over its nodes.

    So new edges change only the walks that pass through their ends, and those are counted before and after.
    """

    def __init__(self, neighbours: Lists, count: int) -> None:
        from fedatlas.models.sparse import CPU, SparseMatrix  # these need torch, as only a model with walks does
        from fedatlas.models.topology import return_probabilities

        self._neighbours, degrees = neighbours, neighbours.lengths(parties := np.arange(count))
        linked = (np.ones(degrees.sum(), np.float32), neighbours.of(parties), np.append(0, np.cumsum(degrees)))
        chances = return_probabilities(SparseMatrix(sparse.csr_array(linked, (count, count)), CPU), exactly=True)
        #: (3, parties): the chance of being back after 2, 3 and 4 steps.
        self._chances = Growing(np.array(chances.numpy().T, np.float64, order="C"))
        self._weights, self._scratch = Growing(1 / np.maximum(degrees, 1)), Growing(np.zeros(count))

    def of(self, parties: np.ndarray) -> np.ndarray:
        """Return the chances as `return_probabilities` gives them."""
        return self._chances.values.take(parties, axis=1).clip(0, 1).T

    @contextmanager
    def linking(self, parties: np.ndarray, count: int) -> Iterator[None]:
        """Give these parties their new neighbours inside this context. The graph now has `count` nodes."""
        for array in (self._chances, self._weights, self._scratch):
            array.pad(count)
        self._count(parties, -1)
        yield
        self._weights.values[parties] = 1 / self._neighbours.lengths(parties)
        self._count(parties, 1)

    def _count(self, parties: np.ndarray, sign: int) -> None:
        """Add or subtract each walk through any of them. A party that has had its turn has the weight 0."""
        weights, degrees = self._weights.values, self._neighbours.lengths(parties)
        kept = weights[parties]
        for party in parties[np.argsort(-degrees)].tolist():  # hubs first, since that spares the most paths
            weight, weights[party] = weights[party], 0
            self._through(party, weight, sign)
        weights[parties] = kept

    def _through(self, party: int, weight: float, sign: int) -> None:
        weights, reached, (twice, thrice, four_times) = self._weights.values, self._scratch.values, self._chances.values
        near = self._neighbours.of_one(party)
        if not len(near := near[weights.take(near) > 0]):
            return
        near_weights, degrees, far = weights.take(near), self._neighbours.lengths(near), self._neighbours.of(near)
        # Each path of two steps has the weight of its middle, and `reached` adds those up by where they end.
        middles = near_weights.repeat(degrees)
        np.add.at(reached, far, middles)
        closing, triangles = reached.take(far) * weights.take(far), near_weights * reached.take(near)
        reached[far] = 0
        squares = near_weights * np.add.reduceat(closing, degrees.cumsum() - degrees)
        total, share = near_weights.sum(), sign * weight
        twice[party] += share * total
        thrice[party] += share * triangles.sum()
        four_times[party] += share * (weight * total**2 + squares.sum())
        twice[near] += share * near_weights
        thrice[near] += 2 * share * triangles
        four_times[near] += share * (2 * squares + weight * total * near_weights)
        np.add.at(four_times, far, share * middles * closing)
