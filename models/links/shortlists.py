"""For very many queries and candidates: a few thousand candidates for each query, among which its best should be."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.models.links import ranking
from fedatlas.models.links.context import LinkInputs, Queries, fixed_sample
from fedatlas.models.links.network import LinkNetwork

#: Like queries form a group. Its list is drawn from the best candidates of a few of them, which are scored in full.
GROUPS, PROBES, LISTED = 128, 16, 2048
#: A query adds this many of the nodes that its head has met, and of their neighbours.
NEAR = 32
#: These stand for all that are not listed, in the sum of which a score is a share.
OTHERS = 512
_BATCH, _CLUSTERED, _VECTORS_AT_ONCE = 96, 20_000, 2**16


class Shortlists:
    def __init__(self, ranker: ranking.Ranker, network: LinkNetwork, context: LinkInputs, queries: np.ndarray) -> None:
        """`network` says which queries are alike."""
        from sklearn.cluster import KMeans

        self._ranker, self._network, self._context = ranker, network, context
        self._nodes, _ = network.encode(context)
        sample = fixed_sample(queries, _CLUSTERED)
        self._means = KMeans(min(GROUPS, len(sample)), max_iter=20, random_state=0).fit(self._directions(sample))
        groups = self._groups(sample)
        self._lists = {group: self._list(sample[groups == group]) for group in np.unique(groups)}
        self._others = fixed_sample(np.arange(context.graph.num_candidates), OTHERS)

    def scored(self, queries: np.ndarray) -> Iterator[tuple[Queries, Tensor, Tensor]]:
        """The scores, and for each candidate the log of how many it stands for."""
        groups = self._groups(queries)
        for group in np.unique(groups):
            members = queries[groups == group]
            for batch in np.array_split(members, -(-len(members) // _BATCH)):
                is_listed = np.zeros(self._context.graph.num_candidates, bool)
                is_listed[self._lists.get(group, self._others)] = True
                is_listed[self._near(Queries(self._context, batch))] = True
                listed, drawn = np.flatnonzero(is_listed), self._others[~is_listed[self._others]]
                asked = Queries(self._context, batch, np.append(listed, drawn))
                each = max(len(is_listed) - len(listed), 1) / max(len(drawn), 1)
                weights = np.repeat(np.log([1, each], dtype=np.float32), [len(listed), len(drawn)])
                yield asked, ranking.finite(self._ranker(asked)), asked.tensor(weights)

    def _directions(self, queries: np.ndarray) -> np.ndarray:
        vectors = self._network.turned(self._nodes, Queries(self._context, queries))
        return torch.nn.functional.normalize(ranking.finite(vectors)).cpu().numpy()

    def _groups(self, queries: np.ndarray) -> np.ndarray:
        parts = np.array_split(queries, -(-len(queries) // _VECTORS_AT_ONCE))
        return np.concatenate([self._means.predict(self._directions(part)) for part in parts])

    def _list(self, members: np.ndarray) -> np.ndarray:
        scores = self._ranker(Queries(self._context, fixed_sample(members, PROBES)))
        count = min(LISTED, scores.shape[1])
        margins = scores - scores.topk(min(ranking.TOP, count)).values[:, -1:]
        return margins.amax(dim=0).topk(count).indices.cpu().numpy()

    def _near(self, asked: Queries) -> np.ndarray:
        context, kind = self._context, self._context.graph.terms.kind
        if kind == "interactions":
            return np.empty(0, np.int64)
        met = context.adjacency.host[asked.heads]
        rows = [met @ context.adjacency.host, met]
        if kind == "events":
            rows += [context.repeats[-2][asked.heads], context.replies[-1][asked.heads]]
        return np.concatenate([_largest(one) for one in rows])


def _largest(rows: sparse.csr_array) -> np.ndarray:
    """The columns of each row's largest values."""
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    order = np.argsort(owners - rows.data / (1 + rows.data.max(initial=0)))
    return rows.indices[order[np.arange(len(order)) - rows.indptr[owners] < NEAR]]
