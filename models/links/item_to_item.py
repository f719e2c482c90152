"""A recommender with a closed form: each item is a ridge regression on the user's other items (EASE, Steck 2019)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.link_graph import LinkGraph
from fedatlas.models.links.context import Queries
from fedatlas.models.links.ranking import Ranker

#: It inverts a matrix of users by users or of items by items. Past this many of both, it keeps the most popular items.
MOST_ROWS = 3000
_ITEMS_AT_ONCE = 4096
#: The weight of the log of an item's popularity, which orders the items of a user about whom nothing is known.
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class ItemToItem:
    """One of a site's models. It has no weights to store, since the site's links give them in seconds."""

    penalty: float
    #: What its scores are multiplied by.
    weight: float
    #: The member whose scores it adds to, if any.
    network: str | None = None

    def ranker(self, weights: "ItemWeights", network: Ranker | None) -> Ranker:
        def scores(asked: Queries) -> Tensor:
            return self.weight * weights(asked) + (network(asked) if network else _TIE_BREAK * asked.popularity())

        return scores


class ItemWeights:
    """With X the users' items and H = (XᵀX + penalty · I)⁻¹ XᵀX, item j's weight for item k is H[j, k] / (1 - H[k, k]).

    With fewer users than items it uses H = Xᵀ (XXᵀ + penalty · I)⁻¹ X, and never forms H.
    """

    def __init__(self, graph: LinkGraph, penalty: float) -> None:
        links = graph.links
        users, rows = np.unique(links.heads, return_inverse=True)
        items, columns, counts = np.unique(links.tails, return_inverse=True, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[: None if len(users) <= MOST_ROWS else MOST_ROWS])
        #: The items that it knows. Any other scores 0.
        self.items = items[kept]
        taken = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(users), len(items)))[:, kept]
        self._users_of = taken.T.tocsr() if len(users) < len(kept) else None
        if self._users_of is None:
            self._matrix = np.eye(len(kept), dtype=np.float32) - penalty * _ridge_inverse(taken.T @ taken, penalty)
            self._diagonal = self._matrix.diagonal()
        else:
            self._matrix = _ridge_inverse(taken @ self._users_of, penalty)
            blocks = (self._users_of[at : at + _ITEMS_AT_ONCE] for at in range(0, len(kept), _ITEMS_AT_ONCE))
            self._diagonal = np.concatenate([block.multiply(block @ self._matrix).sum(axis=1) for block in blocks])

    def __call__(self, asked: Queries) -> Tensor:
        """(queries, candidates), from each user's items in the graph that is asked. It must number the items alike."""
        own = asked.context.adjacency.host[asked.heads][:, self.items].astype(np.float32)
        if self._users_of is None:
            known = own @ self._matrix
        else:
            known = (self._users_of @ ((own @ self._users_of).toarray() @ self._matrix).T).T
        # A user's own items are never suggested, so their weights for themselves need not be taken off.
        known = np.asarray(known / (1 - self._diagonal), np.float32)
        if asked.candidates is None:
            scores = np.zeros((len(known), asked.context.graph.num_candidates), np.float32)
            scores[:, self.items] = known
            return asked.tensor(scores)
        places = np.searchsorted(self.items, asked.candidates)
        is_known = np.append(self.items, -1)[places] == asked.candidates
        return asked.tensor(np.pad(known, ((0, 0), (0, 1)))[:, places] * is_known)


def _ridge_inverse(gram: sparse.sparray, penalty: float) -> np.ndarray:
    dense = gram.toarray().astype(np.float64)
    dense[np.diag_indices_from(dense)] += penalty
    return np.asarray(torch.linalg.inv(torch.from_numpy(dense)).numpy(), np.float32)
