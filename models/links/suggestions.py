"""The best new links of a link model."""

from collections.abc import Iterable
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.link_graph import LinkGraph
from fedatlas.models.ensemble import Ensemble, Gnn
from fedatlas.models.links import ranking
from fedatlas.models.links.context import LinkInputs, Queries
from fedatlas.models.links.item_to_item import ItemToItem, ItemWeights
from fedatlas.models.links.network import LinkNetwork
from fedatlas.models.links.shortlists import Shortlists

#: Past both of these, ranking every candidate for every query gives way to shortlists, if they pass a check.
MOST_PAIRS, FEW_CANDIDATES = 2**29, 2**14
CHECKED, LEAST_FOUND = 256, 0.95
_STRIPE = 32
_ENDS = {"interactions": ("user", "item"), "triples": ("head", "tail"), "events": ("source", "target")}

Columns = dict[str, np.ndarray]


@torch.no_grad()
def top_links(
    ensemble: Ensemble, name: str, graph: LinkGraph, trained_on: LinkGraph | None, top: int
) -> tuple[Columns, list[str]]:
    """For each user, source, or head and relation that has a link. Known links are left out, unless they are events.

    An item-to-item model is fitted to whichever graph has more links, so a file of a few users is scored as well.
    """
    member = ensemble.members[name]
    # An item-to-item model by itself borrows a network, which only tells like users apart for shortlists.
    base = member.network if isinstance(member, ItemToItem) else name
    gnn = cast(Gnn, ensemble.members[base or next(iter(ensemble.members))])
    context, network = LinkInputs(graph, scaling=gnn.settings.scaling, directed=False), cast(LinkNetwork, gnn.network)
    ranker = ranking.model_ranker(network, context)
    if isinstance(member, ItemToItem):
        fullest = trained_on if trained_on and len(trained_on.links) > len(graph.links) else graph
        ranker = member.ranker(ItemWeights(fullest, member.penalty), ranker if base else None)
    terms, known = graph.terms, context.known
    rows, notes = _search(ranker, network, context, known.queries[known.queries % 2 == 0], top)
    *numbers, shares = rows[:, np.argsort(rows[0], kind="stable")]
    query, rank, found = (one.astype(np.int64) for one in numbers)
    names, (start, end) = np.array(terms.names, object), _ENDS[terms.kind]
    heads, relations = np.divmod(query, terms.num_relations)
    typed = {"relation": np.array(terms.relations, object)[relations // 2]} if terms.kind == "triples" else {}
    return {start: names[heads], **typed, end: names[found], "rank": rank, "score": shares}, notes


def _search(
    ranker: ranking.Ranker, network: LinkNetwork, context: LinkInputs, queries: np.ndarray, top: int
) -> tuple[np.ndarray, list[str]]:
    def in_full(some: np.ndarray) -> np.ndarray:
        batches = ranking.scored(ranker, context, some)
        return _best(((asked, scores, None) for asked, scores in batches), top)

    count = context.graph.num_candidates
    if len(queries) * count <= MOST_PAIRS or count <= FEW_CANDIDATES:
        return in_full(queries), []
    lists = Shortlists(ranker, network, context, queries)
    checked = np.random.default_rng(1).choice(queries, min(CHECKED, len(queries)), replace=False)
    rows = _best(lists.scored(queries), top)
    exact, listed = (
        set(zip(one[0], one[2], strict=True)) for one in (in_full(checked), rows[:, np.isin(rows[0], checked)])
    )
    found = len(exact & listed) / max(len(exact), 1)
    share = f"On {len(checked)} queries, shortlists found {found:.1%} of the best links among all {count:,} candidates"
    if found < LEAST_FOUND:
        return in_full(queries), [f"{share}. That is too few, so all were ranked, which is slow."]
    return rows, [f"{share}. They are used for all queries, and each score is an estimate."]


def _best(batches: Iterable[tuple[Queries, Tensor, Tensor | None]], top: int) -> np.ndarray:
    """Four rows: the query, the rank, the node, and its share."""
    rows = [np.empty((4, 0))]
    for asked, scores, log_weights in batches:
        graph, count = asked.context.graph, len(asked.queries)
        itself = sparse.csr_array((np.ones(count), (np.arange(count), asked.heads)), (count, graph.num_nodes))
        is_event = graph.terms.kind == "events"
        ranking.rule_out(scores, asked, itself if is_event else itself + asked.context.known.of(asked.queries))
        values, columns = _highest(scores, min(top, scores.shape[1]))
        highest = values[:, :1]
        total = (scores if log_weights is None else scores.add_(log_weights)).sub_(highest).exp_().sum(1, keepdim=True)
        offered = values.isfinite().cpu().numpy()
        query, place = offered.nonzero()
        found, shares = (one.cpu().numpy()[offered] for one in (columns, (values - highest).double().exp() / total))
        found = found if asked.candidates is None else asked.candidates[found]
        rows.append(np.stack([asked.queries[query], place + 1, found, shares]))
    return np.hstack(rows)


def _highest(scores: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """As `topk`, which is slow on long rows. The highest lie in the `top` stripes whose own highest are highest."""
    count, width = scores.shape
    if (stripes := width // _STRIPE) < 4 * top:
        return scores.topk(top)
    steps = torch.arange(0, _STRIPE * stripes, stripes, device=scores.device)
    chosen = scores[:, : _STRIPE * stripes].view(count, _STRIPE, stripes).amax(dim=1).topk(top).indices
    rest = torch.arange(_STRIPE * stripes, width, device=scores.device).expand(count, -1)
    columns = torch.cat([(chosen[:, :, None] + steps).flatten(1), rest], dim=1)
    values, places = scores.gather(1, columns).topk(top)
    return values, columns.gather(1, places)
