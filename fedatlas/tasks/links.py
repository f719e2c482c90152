"""Link prediction. A link that a step trains on is never in the graph that the step reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from fedatlas.data.episodes import episodes
from fedatlas.data.graph import Split
from fedatlas.data.link_graph import LinkSplit
from fedatlas.models.base import Network
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.links import ranking
from fedatlas.models.links.context import Answers, LinkInputs, Queries
from fedatlas.models.links.network import LinkNetwork
from fedatlas.models.rng import StepRng
from fedatlas.settings.dataset import RankMetric, TaskLevel
from fedatlas.settings.task import LinkPredictionSettings
from fedatlas.tasks.base import Task
from fedatlas.tasks.loaders import Examples, Loader, spread_nodes

DEFAULT_QUERIES = 256
#: With more candidates than twice this, a step ranks its answers against about this many others.
SAMPLED_CANDIDATES = 2048


@dataclass(frozen=True)
class LinkExamples(Examples):
    """`nodes` and `labels` are the row and column of each answer among the scores."""

    queries: Queries
    #: For each candidate, the log of its chance to be in the batch.
    log_chances: Tensor | None
    #: For each answer, how many its query has.
    siblings: Tensor

    @property
    def feed(self) -> Queries:
        return self.queries


class _Episode:
    def __init__(self, context: LinkInputs, split: LinkSplit) -> None:
        graph, asked = context.graph, context.graph.terms.asked(split.links)
        self.context, self.answers = context, Answers(asked, graph)
        self.times_answered = np.bincount(asked.tails, minlength=graph.num_nodes)
        self.candidates = np.arange(graph.num_candidates)
        if graph.terms.kind == "triples":
            # An agreed term that the site never uses may be one of its unmapped terms, so it is no wrong answer.
            self.candidates = np.union1d(graph.edges, asked.tails)

    def batch(self, rng: StepRng, size: int) -> LinkExamples:
        queries = self.answers.queries[rng.choose(len(self.answers.queries), size)]
        true, candidates, log_chances = self.answers.of(queries), self.candidates, None
        if len(candidates) > 2 * SAMPLED_CANDIDATES:
            undrawn, unasked = 1 - SAMPLED_CANDIDATES / len(candidates), 1 - len(queries) / len(self.answers.queries)
            drawn = candidates[rng.choose(len(candidates), SAMPLED_CANDIDATES)]
            candidates = np.union1d(drawn, true.indices)
            missed = undrawn * unasked ** self.times_answered[candidates]
            log_chances = torch.tensor(np.log1p(-missed), dtype=torch.float32, device=self.context.device)
        asked = Queries(self.context, queries, candidates)
        places = asked.among_candidates(true).tocoo().coords
        rows, columns, siblings = (asked.tensor(one).long() for one in (*places, np.bincount(places[0])[places[0]]))
        return LinkExamples(self.context, rows, columns, spread_nodes(self.context), asked, log_chances, siblings)


class LinkLoader(Loader):
    @cached_property
    def _episodes(self) -> list[_Episode]:
        splits = episodes(cast(LinkSplit, self.data.train), self.settings.seed)
        return [_Episode(cast(LinkInputs, self.inputs(split.graph)), split) for split in splits]

    def batch(self, rng: StepRng) -> Examples:
        episode = self._episodes[rng.choose(len(self._episodes), 1)[0]]
        return episode.batch(rng, self.settings.batch_size or DEFAULT_QUERIES)


class LinkPrediction(Task[LinkPredictionSettings]):
    loaders: ClassVar[Mapping[TaskLevel, str]] = {"link": "fedatlas.tasks.links:LinkLoader"}
    inputs_class = "fedatlas.models.links.context:LinkInputs"

    def loss(self, logits: Tensor, batch: Examples, loader: Loader) -> Tensor:
        """A softmax over the candidates. Each query weighs the same, however many answers it has."""
        assert isinstance(batch, LinkExamples)
        asked = batch.queries
        if batch.log_chances is not None:
            logits = logits - batch.log_chances
        if asked.context.graph.terms.kind != "events":
            ranking.rule_out(logits, asked, asked.context.known.of(asked.queries))
        losses = -logits.log_softmax(dim=1)[batch.nodes, batch.labels]
        return (losses / batch.siblings).sum() / len(logits)

    def evaluate(self, network: Network, inputs: GraphInputs, split: Split) -> float | None:
        return ranking.means(link_sums(network, inputs, split)).get(cast(RankMetric, self.metric))


def link_sums(ranker: ranking.Ranker | Network, inputs: GraphInputs, split: Split) -> ranking.QuerySums:
    context = cast(LinkInputs, inputs)
    if isinstance(ranker, LinkNetwork):
        ranker = ranking.model_ranker(ranker, context)
    return ranking.query_sums(ranker, context, cast(LinkSplit, split))
