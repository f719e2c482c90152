"""What a link model tells its users: the best new links, and the agreed terms that an unmapped one may mean."""

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from fedatlas_core.data.links.graph import Terms
from fedatlas_core.data.links.named import names_in
from models.links import ranking
from models.links.context import LinkInputs
from models.links.network import LinkNetwork

MATCHES = 5
_TERMS_AT_ONCE = 256
_ENDS = {"interactions": ("user", "item"), "triples": ("head", "tail"), "events": ("source", "target")}

Columns = dict[str, np.ndarray]


def top_links(network: LinkNetwork, context: LinkInputs, top: int) -> Columns:
    """For each user, source, or head and relation that has a link. Known links are left out, unless they are events."""
    terms, known = context.graph.terms, context.known
    queries, rows = known.queries[known.queries % 2 == 0], [np.empty((4, 0))]
    for asked, scores in ranking.scored(ranking.model_ranker(network, context), context, queries):
        count = len(asked.queries)
        itself = sparse.csr_array((np.ones(count), (np.arange(count), asked.heads)), (count, context.graph.num_nodes))
        ranking.rule_out(scores, asked, itself if terms.kind == "events" else itself + known.of(asked.queries))
        best = scores.double().softmax(dim=1).topk(min(top, scores.shape[1]))
        offered = scores.gather(1, best.indices).isfinite().cpu().numpy()
        query, place = offered.nonzero()
        found, shares = (one.cpu().numpy()[offered] for one in (best.indices, best.values))
        rows.append(np.stack([asked.queries[query], place + 1, found, shares]))
    *numbers, shares = np.hstack(rows)
    query, rank, found = (one.astype(np.int64) for one in numbers)
    names, (start, end) = np.array(terms.names, object), _ENDS[terms.kind]
    heads, relations = np.divmod(query, terms.num_relations)
    typed = {"relation": np.array(terms.relations, object)[relations // 2]} if terms.kind == "triples" else {}
    return {start: names[heads], **typed, end: names[found], "rank": rank, "score": shares}


@torch.no_grad()
def term_matches(network: LinkNetwork, terms: Terms) -> Columns:
    """Training puts an unmapped term where its facts fit, and that is near the agreed term with the same facts."""
    agreed, own = (np.array(names.terms, object) for names in names_in(terms))
    rows, known = (functional.normalize(one) for one in (network.terms.own, network.terms.agreed))
    count = min(MATCHES, len(agreed))
    nearest = [(part @ known.T).topk(count) for part in rows.split(_TERMS_AT_ONCE)]
    similarity, found = (torch.cat(parts).flatten().cpu().numpy() for parts in zip(*nearest, strict=True))
    rank = np.tile(np.arange(1, count + 1), len(own))
    return {"local": own.repeat(count), "agreed": agreed[found], "rank": rank, "similarity": similarity.round(4)}
