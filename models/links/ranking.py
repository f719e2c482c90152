"""Ranking every candidate for each query, and the metrics of those ranks."""

from collections.abc import Callable, Iterator
from typing import get_args

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fedatlas.data.link_graph import Links, LinkSplit
from fedatlas.errors import DivergedError
from fedatlas.models.links.context import Answers, LinkInputs, Queries, fixed_sample
from fedatlas.models.links.network import LinkNetwork
from fedatlas.settings.dataset import RankMetric

TOP = 10
_SCORES_AT_ONCE = 2**21
#: Up to here, counting the rivals of each is quicker than sorting them.
_FEW_ANSWERS = 8

#: Gives a fresh (queries, candidates) matrix.
Ranker = Callable[[Queries], Tensor]
#: For each metric, what each query adds to its numerator and to its denominator.
QuerySums = dict[RankMetric, tuple[np.ndarray, np.ndarray]]


def model_ranker(network: LinkNetwork, context: LinkInputs) -> Ranker:
    with torch.no_grad():
        nodes, _ = network.encode(context)
    return torch.no_grad()(lambda asked: network.score(nodes, asked))


def by_popularity(asked: Queries) -> Tensor:
    return asked.popularity().expand(len(asked.queries), -1).clone()


def by_repeats(asked: Queries) -> Tensor:
    """Those that the node has linked to before, the more and the later the better. Then the rest, by popularity."""
    earlier = asked.tensor(asked.among_candidates(asked.context.repeats[-2][asked.heads]).toarray()).double()
    return torch.where(earlier > 0, 100 + earlier, asked.popularity())


def scored(ranker: Ranker, context: LinkInputs, queries: np.ndarray) -> Iterator[tuple[Queries, Tensor]]:
    """A few queries at a time."""
    step = max(1, _SCORES_AT_ONCE // max(context.graph.num_candidates, 1))
    for start in range(0, len(queries), step):
        asked = Queries(context, queries[start : start + step])
        yield asked, finite(ranker(asked))


def finite(scores: Tensor) -> Tensor:
    if not scores.sum().isfinite():
        raise DivergedError
    return scores


def rule_out(scores: Tensor, asked: Queries, rows: sparse.csr_array) -> None:
    places = asked.among_candidates(rows).tocoo()
    scores[asked.tensor(places.row), asked.tensor(places.col)] = -torch.inf


def means(sums: QuerySums) -> dict[RankMetric, float]:
    return {name: min(1.0, float(totals.sum() / weights.sum())) for name, (totals, weights) in sums.items()}


def query_sums(ranker: Ranker, context: LinkInputs, split: LinkSplit) -> QuerySums:
    """Empty if there is nothing to rank. Candidates with equal scores share their places."""
    graph = context.graph
    answers = Answers(graph.terms.asked(split.links), graph)
    excused = Answers(graph.terms.asked(Links.joined([split.links, split.excused])), graph)
    ranks, counts = [], []
    for asked, scores in scored(ranker, context, fixed_sample(answers.queries, split.most_queries)):
        true = answers.of(asked.queries)
        rows, columns = map(asked.tensor, true.tocoo().coords)
        own = scores[rows, columns]
        rule_out(scores, asked, excused.of(asked.queries))
        ranks.append(_ranks(scores.cpu().numpy(), own.cpu().numpy(), true.indptr))
        counts.append(np.diff(true.indptr))
    return _summarised(np.concatenate(ranks), np.concatenate(counts)) if ranks else {}


def _ranks(scores: np.ndarray, own: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Each answer's rank among the wrong candidates. Within a query, the best come first."""
    ranks = np.empty(len(own))
    for row, start, end in zip(scores, starts, starts[1:], strict=False):
        answers = np.sort(own[start:end])[::-1]
        if len(answers) <= _FEW_ANSWERS:
            ranks[start:end] = [1 + (np.count_nonzero(row > one) + np.count_nonzero(row >= one)) / 2 for one in answers]
            continue
        rivals = np.sort(row[row >= answers[-1]])
        below = np.searchsorted(rivals, answers, "left") + np.searchsorted(rivals, answers, "right")
        ranks[start:end] = 1 + len(rivals) - below / 2
    return ranks


def _summarised(ranks: np.ndarray, counts: np.ndarray) -> QuerySums:
    """MRR and Hits are means over answers. The others are over queries, whose answers compete for one list."""
    query = np.repeat(np.arange(len(counts)), counts)
    places = ranks + np.arange(len(ranks)) - np.repeat(np.cumsum(counts) - counts, counts)
    found = np.bincount(query, places <= TOP)
    best_gain = np.cumsum(1 / np.log2(np.arange(2, TOP + 2)))[np.minimum(counts, TOP) - 1]
    gain = np.bincount(query, (places <= TOP) / np.log2(places + 1))
    of_answers = [(np.bincount(query, values), counts) for values in (1 / ranks, ranks <= TOP)]
    of_queries = [(values, np.ones(len(counts))) for values in (np.sign(found), found / counts, gain / best_gain)]
    return dict(zip(get_args(RankMetric), of_answers + of_queries, strict=True))
