"""A site's links as units of privacy. Each unit's queries hold only public terms, and follow from its own links."""

from typing import NamedTuple, Self

import numpy as np

from fedatlas.data.link_graph import Links, Terms


class UnitLinks(NamedTuple):
    """Each row asks, for one unit, for one agreed term under one agreed relation, as `Terms.num_relations` counts."""

    units: np.ndarray
    relations: np.ndarray
    answers: np.ndarray
    #: For facts, the term that is asked from. An entity has none: it is known by its other answers.
    heads: np.ndarray | None = None

    @property
    def num_units(self) -> int:
        return int(self.units.max(initial=-1)) + 1

    def of(self, chosen: np.ndarray) -> Self:
        """These units, numbered anew."""
        rows = np.flatnonzero(np.isin(self.units, chosen))
        heads = None if self.heads is None else self.heads[rows]
        return type(self)(
            np.searchsorted(np.sort(chosen), self.units[rows]), self.relations[rows], self.answers[rows], heads
        )


def by_fact(links: Links, terms: Terms) -> UnitLinks:
    """Each is asked from both ends. One with a term or relation of the site's own is left to the private track."""
    shared, relations = terms.agreed
    asked = terms.asked(links[(links.heads < shared) & (links.tails < shared) & (links.relations < relations)])
    return UnitLinks(np.tile(np.arange(len(asked) // 2), 2), asked.relations, asked.tails, asked.heads)


def by_entity(links: Links, terms: Terms) -> UnitLinks:
    """A user, or a term outside the vocabulary. Only its links to agreed terms count, as no other is its alone."""
    (shared, relations), asked = terms.agreed, terms.asked(links)
    asked = asked[(asked.heads >= shared) & (asked.tails < shared) & (asked.relations < 2 * relations)]
    return UnitLinks(np.unique(asked.heads, return_inverse=True)[1], asked.relations, asked.tails)
