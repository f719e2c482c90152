"""Links in memory, and the graph that a link model reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from fedatlas.data.graph import Graph, Split
from fedatlas.settings.task_datasets import SCORED_QUERIES

Kind = Literal["interactions", "triples", "events"]
NUM_FEATURES = 5
#: In events, and not in seconds, so that one model fits sites with any clock and any pace.
HALF_LIVES = (300, 3000)


@dataclass(frozen=True, eq=False)
class Triples:
    """Links as three columns. Events are held in their order in time."""

    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    def __len__(self) -> int:
        return len(self.heads)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.heads[chosen], self.relations[chosen], self.tails[chosen])


class Links(Triples):
    """Links whose nodes and relations are given by number."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*np.hstack([part.stacked() for part in parts]))

    def stacked(self) -> np.ndarray:
        return np.stack([self.heads, self.relations, self.tails]).astype(np.int64, copy=False)

    def mirrored(self) -> Self:
        return type(self)(self.tails, self.relations, self.heads)

    def among(self, others: Self) -> np.ndarray:
        _, codes = np.unique(self.joined([self, others]).stacked(), axis=1, return_inverse=True)
        return np.isin(codes.ravel()[: len(self)], codes.ravel()[len(self) :])


@dataclass(frozen=True, eq=False)
class Terms:
    """A site's nodes and relations by name. The agreed ones come first, then the site's own, then any others.

    Those others, such as users, have no row in an embedding table: they are known only by their links.
    """

    kind: Kind
    names: tuple[str, ...]
    relations: tuple[str, ...] = ("",)
    agreed: tuple[int, int] = (0, 1)
    own: tuple[int, int] = (0, 0)
    #: The nodes from this one on are users, and are never the answer to a query.
    first_user: int | None = None

    @property
    def num_relations(self) -> int:
        """Relation r is 2r, and 2r + 1 asks for its head."""
        return 2 * len(self.relations)

    def asked(self, links: Links) -> Links:
        """The links as queries with their answers. A triple is asked from both ends."""
        forward = Links(links.heads, 2 * links.relations, links.tails)
        if self.kind != "triples":
            return forward
        return Links.joined([forward, Links(links.tails, 2 * links.relations + 1, links.heads)])


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkGraph(Graph):
    """What is known when a query is asked."""

    terms: Terms
    links: Links

    @classmethod
    def of(cls, terms: Terms, links: Links) -> Self:
        """Nodes of events are numbered as they first appear, so those still to come are left out."""
        edges = np.stack([links.heads, links.tails])
        count = int(edges.max(initial=0)) + 1 if terms.kind == "events" else len(terms.names)
        recent = recency(len(links), HALF_LIVES[0]) if terms.kind == "events" else np.zeros(len(links))
        activity = [np.bincount(end, weights, count) for weights in (None, recent) for end in edges]
        features = np.column_stack([*(np.log1p(one) / 4 for one in activity), np.ones(count)]).astype(np.float32)
        return cls(features, edges, terms=terms, links=links)

    @cached_property
    def num_candidates(self) -> int:
        return self.num_nodes if self.terms.first_user is None else self.terms.first_user


def recency(count: int, half_life: float) -> np.ndarray:
    return 0.5 ** (np.arange(count)[::-1] / half_life)


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkSplit(Split):
    """`nodes` and `labels` are the heads and tails of `links`."""

    graph: LinkGraph
    links: Links
    #: True links that are not held against a model which ranks them higher.
    excused: Links
    #: With more queries, a score is of a fixed sample of this many.
    most_queries: int = SCORED_QUERIES

    @classmethod
    def of(cls, graph: LinkGraph, links: Links, excused: Links | None = None) -> Self:
        """A link with a node that the graph lacks cannot be answered, and is left out."""
        links = links[(links.heads < graph.num_nodes) & (links.tails < graph.num_nodes)]
        return cls(nodes=links.heads, labels=links.tails, graph=graph, links=links, excused=excused or links[:0])
