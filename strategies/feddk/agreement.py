"""Whether two sites label like examples alike, whichever classes each of them holds most of.

Two sites agree as far as their means of one class point the same way, seen from the mean of all sites. They conflict as
far as their means of two different classes do. A class that only one of them holds says nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedatlas.storage.packing import Tree


@dataclass(frozen=True)
class Agreement:
    """Gives each site a point, from its agreement with some reference sites. Sites that agree get near points.

    A site's class means are (1 + classes, width + 1), as `DeepSets.class_means` gives them.
    """

    names: list[str]
    #: (width,) The mean of the reference sites' means.
    centre: np.ndarray
    #: (sites, classes, width) Each reference site's direction of each class.
    directions: np.ndarray
    #: (sites, axes) The eigenvectors of the reference sites' agreement whose eigenvalues are positive.
    axes: np.ndarray

    @classmethod
    def among(cls, class_means: Mapping[str, np.ndarray]) -> Self:
        centre = np.mean([means[0, :-1] for means in class_means.values()], axis=0)
        directions = np.stack([_directions(means, centre) for means in class_means.values()])
        plain = cls(list(class_means), centre, directions, np.eye(len(class_means)))
        values, vectors = np.linalg.eigh([plain._with_references(*one) for one in class_means.items()])
        return cls(plain.names, centre, directions, np.ascontiguousarray(vectors[:, values > 0]))

    def point(self, site: str, class_means: np.ndarray) -> np.ndarray:
        return _unit(self._with_references(site, class_means) @ self.axes)

    def _with_references(self, site: str, class_means: np.ndarray) -> np.ndarray:
        """(sites,) From -1 for conflict alone to 1 for agreement alone, and 0 for the site itself."""
        likeness = np.square((self.directions @ _directions(class_means, self.centre).T).clip(0), dtype=np.float64)
        same, total = np.trace(likeness, axis1=1, axis2=2), likeness.sum(axis=(1, 2))
        return np.asarray((2 * same - total) / (total + 1e-9) * [name != site for name in self.names])

    def state(self) -> Tree:
        return vars(self)


def _directions(class_means: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.asarray(class_means[1:, -1:].clip(0, 1) * _unit(class_means[1:, :-1] - centre))


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-9))
