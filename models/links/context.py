"""What a link model reads for a batch of queries: the graph, and counts for each pair of query and candidate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.link_graph import HALF_LIVES, LinkGraph, Links, recency
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.sparse import SparseMatrix

#: Popularity, among all and among peers. For events: links there and back at each half-life, any earlier link, and
#: common neighbours.
NUM_HINTS = 4 + 2 * len(HALF_LIVES)
#: Peers are weighted by this power of their cosine with the user, and together count as this many users.
PEER_POWER, PEERS = 6, 100
#: Each query is compared with each peer, so with more users than this, only a fixed sample of them are peers.
MOST_PEERS = 10_000


def fixed_sample(values: np.ndarray, most: int) -> np.ndarray:
    """In their order, and the same at every call."""
    if len(values) <= most:
        return values
    return values[np.sort(np.random.default_rng(0).choice(len(values), most, replace=False))]


class Answers:
    """For each query, a row of the nodes that answer it. A query is a node and a relation, as one number."""

    def __init__(self, asked: Links, graph: LinkGraph) -> None:
        self.queries, rows = np.unique(asked.heads * graph.terms.num_relations + asked.relations, return_inverse=True)
        shape = (len(self.queries) + 1, graph.num_nodes)  # the last row is for a query with no answer
        self._rows = sparse.csr_array((np.ones(len(rows), bool), (rows, asked.tails)), shape)

    def of(self, queries: np.ndarray) -> sparse.csr_array:
        found = np.searchsorted(self.queries, queries)
        return self._rows[np.where(np.append(self.queries, -1)[found] == queries, found, len(self.queries))]


class LinkInputs(GraphInputs):
    graph: LinkGraph

    @cached_property
    def known(self) -> Answers:
        return Answers(self.graph.terms.asked(self.graph.links), self.graph)

    @cached_property
    def popularity(self) -> sparse.csr_array:
        """For each relation, how often each node has been its answer."""
        asked, shape = self.graph.terms.asked(self.graph.links), (self.graph.terms.num_relations, self.graph.num_nodes)
        return sparse.csr_array((np.ones(len(asked), np.float32), (asked.relations, asked.tails)), shape)

    @cached_property
    def only_popularity(self) -> Tensor:
        """Its logarithm, where there is one relation."""
        counts = self.popularity[[0]].toarray()[0, : self.graph.num_candidates]
        return torch.as_tensor(counts, device=self.device).log1p()

    @cached_property
    def peers(self) -> np.ndarray:
        return fixed_sample(np.arange(self.graph.num_candidates, self.graph.num_nodes), MOST_PEERS)

    @cached_property
    def items_of_peers(self) -> SparseMatrix:
        """Each row has length 1."""
        rows = self.adjacency.host[self.peers][:, : self.graph.num_candidates]
        return SparseMatrix(sparse.diags_array(rows.sum(axis=1).clip(1) ** -0.5) @ rows, self.device)

    @cached_property
    def peers_of_items(self) -> SparseMatrix:
        return SparseMatrix(self.adjacency.host[: self.graph.num_candidates][:, self.peers], self.device)

    @cached_property
    def repeats(self) -> list[sparse.csr_array]:
        """Earlier links from each node: fading at each half-life, and then unfaded."""
        links, shape = self.graph.links, (self.graph.num_nodes,) * 2
        weights = [recency(len(links), half_life) for half_life in (*HALF_LIVES, np.inf)]
        return [sparse.csr_array((one.astype(np.float32), (links.heads, links.tails)), shape) for one in weights]

    @cached_property
    def replies(self) -> list[sparse.csr_array]:
        return [matrix.T.tocsr() for matrix in self.repeats[:-1]]


@dataclass(frozen=True, eq=False)
class Queries:
    """It takes the place of `GraphInputs` as a network's input."""

    context: LinkInputs
    queries: np.ndarray
    #: None for all.
    candidates: np.ndarray | None = None

    @cached_property
    def heads(self) -> np.ndarray:
        return self.queries // self.context.graph.terms.num_relations

    @cached_property
    def relations(self) -> np.ndarray:
        return self.queries % self.context.graph.terms.num_relations

    @cached_property
    def _places(self) -> np.ndarray:
        """Of each node among the candidates. SciPy's own choice of columns would work this out for every matrix."""
        places = np.full(self.context.graph.num_nodes, -1, np.int32)
        places[self.candidates] = np.arange(len(places[self.candidates]))
        return places

    def among_candidates(self, rows: sparse.csr_array) -> sparse.csr_array:
        if self.candidates is None:
            count = self.context.graph.num_candidates
            return rows if rows.shape[1] == count else rows[:, :count]
        places = self._places[rows.indices]
        kept = places >= 0
        starts = np.append(0, np.cumsum(kept))[rows.indptr]
        return sparse.csr_array((rows.data[kept], places[kept], starts), (rows.shape[0], len(self.candidates)))

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.context.device)

    def popularity(self) -> Tensor:
        """(queries, candidates), or one row that holds for all queries."""
        if self.context.graph.terms.kind != "triples":
            counts = self.context.only_popularity
            return (counts if self.candidates is None else counts[self.tensor(self.candidates)])[None]
        relations, rows = np.unique(self.relations, return_inverse=True)
        counts = self.tensor(self.among_candidates(self.context.popularity[relations]).toarray()).log1p()
        return counts if len(relations) == 1 else counts[self.tensor(rows)]

    def popularity_among_peers(self) -> Tensor:
        """For interactions: the same count, with each other user weighted by how alike the two users' items are."""
        context, first_user = self.context, self.context.graph.num_candidates
        taken = self.tensor(context.adjacency.host[self.heads][:, :first_user].T.toarray())
        alike = (context.items_of_peers @ taken).pow_(2).pow_(PEER_POWER // 2)  # only squares and cubes are quick
        own = np.flatnonzero(np.isin(self.heads, context.peers))
        alike[self.tensor(np.searchsorted(context.peers, self.heads[own])), self.tensor(own)] = 0
        counts = context.peers_of_items @ (alike * (PEERS / alike.sum(dim=0).clamp_min(1e-20)))
        return (counts if self.candidates is None else counts[self.tensor(self.candidates)]).log1p_().T

    def pair_hints(self) -> list[sparse.coo_array]:
        """They are sparse, unlike popularity. Only events have them: no other kind of link can come twice."""
        context = self.context
        if context.graph.terms.kind != "events":
            return []
        rows = [matrix[self.heads] for matrix in (*context.repeats, *context.replies)]
        rows.append(context.adjacency.host[self.heads] @ context.adjacency.host)
        return [_log1p(self.among_candidates(one).tocoo()) for one in rows]


def _log1p(counts: sparse.coo_array) -> sparse.coo_array:
    """SciPy's own would sort them first."""
    counts.data = np.log1p(counts.data)
    return counts
