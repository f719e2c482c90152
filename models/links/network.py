"""One link model for recommendation, knowledge graphs and events.

A node is its embedding, if it has one, plus a map of its activity and of its neighbours. A query turns its head by
its relation, as in ComplEx (Trouillon et al. 2016). A candidate's score is its product with that, plus weighted counts.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedatlas.models.base import Declaring, Generators, Network, Output, Structure, glorot
from fedatlas.models.links.context import NUM_HINTS, LinkInputs, Queries
from fedatlas.models.lorentz import Curved
from fedatlas.models.lorentz_math import centroid, time_of
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.models.structure import StructureEncoder, StructureInput
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

EMBEDDING_SPREAD = 0.1
#: A count's weight has far to go, and Adam moves every parameter at one pace.
_HINT_PACE = 4.0
_STRUCTURE_SHARE = 0.1


def turn(heads: Tensor, turns: Tensor) -> Tensor:
    """The product of complex numbers, whose real parts are each row's first half."""
    (real, imaginary), (cosine, sine) = heads.chunk(2, dim=1), turns.chunk(2, dim=1)
    return torch.cat([real * cosine - imaginary * sine, real * sine + imaginary * cosine], dim=1)


class EmbeddingTable(Declaring):
    """Rows of the agreed terms, which are shared, and then of the site's own, which never leave."""

    def __init__(self, agreed: Tensor, own: Tensor) -> None:
        super().__init__()
        self.agreed, self.own = self.declare("agreed", agreed, Role.FEATURES), self.declare("own", own, Role.PERSONAL)

    def forward(self, count: int) -> Tensor:
        """`count` rows. Those past the table's end are zero."""
        rows = torch.cat([self.agreed, self.own])
        return functional.pad(rows, (0, 0, 0, count - len(rows)))


class LinkNetwork(Network):
    def __init__(
        self,
        settings: ModelSettings,
        spec: DataSpec,
        encoder: StructureEncoder | None,
        generators: Generators,
        own_rows: tuple[int, int],
    ) -> None:
        super().__init__()
        self.settings, width = settings, settings.width

        def rows(count: int, part: str) -> Tensor:
            return EMBEDDING_SPREAD * torch.randn(count, width, generator=generators(part))

        unturned = (torch.arange(width) < width // 2).float()
        self.terms = EmbeddingTable(rows(spec.vocabulary[0], "terms"), rows(own_rows[0], "own terms"))
        self.relations = EmbeddingTable(
            unturned + rows(2 * spec.vocabulary[1], "relations"), unturned + rows(2 * own_rows[1], "own relations")
        )
        activity = EMBEDDING_SPREAD * glorot(spec.num_features, width, generators("task"))
        self.activity = self.declare("activity", activity, Role.FEATURES)
        self.structure = encoder and StructureInput(encoder, width, settings.vote, generators("structure input"))
        self.mixers = self.declare("mixers", torch.ones(settings.layers, width), Role.FEATURES, decays=False)
        self.hints = self.declare("hints", torch.zeros(NUM_HINTS), Role.HEAD, decays=False)

    def forward(self, inputs: Any, rng: StepRng | None = None) -> Output:
        nodes, structure = self.encode(inputs.context, rng)
        return Output(self.score(nodes, inputs, rng), structure)

    def encode(self, context: LinkInputs, rng: StepRng | None = None) -> tuple[Tensor, Structure | None]:
        nodes, structure = self.terms(context.graph.num_nodes) + context.features.project(self.activity), None
        if self.structure:
            shaped, structure = self.structure(nodes, context)
            nodes = nodes.lerp(shaped, _STRUCTURE_SHARE)
        (neighbours,) = context.neighbours(self.settings.weighting)
        passed = rng.dropout(nodes, self.settings.input_dropout) if rng else nodes
        for mixer in self.mixers:
            passed = self._gathered(neighbours, passed)
            nodes = nodes.addcmul(passed, mixer)
        return nodes, structure

    def turned(self, nodes: Tensor, asked: Queries) -> Tensor:
        """Each query as a vector, from what `encode` gave."""
        graph = asked.context.graph
        turns = self.relations(graph.terms.num_relations).index_select(0, asked.tensor(asked.relations))
        return turn(nodes.index_select(0, asked.tensor(asked.heads)), turns)

    def match(self, nodes: Tensor, asked: Queries, rng: StepRng | None = None) -> Tensor:
        """(queries, candidates), without the counts."""
        graph, queries = asked.context.graph, self.turned(nodes, asked)
        if rng:
            queries = rng.dropout(queries, self.settings.dropout)
        everyone = asked.candidates is None
        candidates = nodes[: graph.num_candidates] if everyone else nodes[asked.tensor(np.asarray(asked.candidates))]
        return self._products(queries, candidates)

    def score(self, nodes: Tensor, asked: Queries, rng: StepRng | None = None) -> Tensor:
        weights = _HINT_PACE * self.hints
        scores = self.match(nodes, asked, rng).add_(weights[0] * asked.popularity())
        if asked.context.graph.terms.kind == "interactions":
            scores = scores.addcmul(weights[1], asked.popularity_among_peers())
        if hints := asked.pair_hints():
            places = np.concatenate([hint.row.astype(np.int64) * hint.shape[1] + hint.col for hint in hints])
            values = [weight * asked.tensor(hint.data) for weight, hint in zip(weights[2:], hints, strict=True)]
            scores = scores.flatten().index_add_(0, asked.tensor(places), torch.cat(values)).view(scores.shape)
        return scores

    def _gathered(self, neighbours: SparseMatrix, nodes: Tensor) -> Tensor:
        return neighbours @ nodes

    def _products(self, queries: Tensor, candidates: Tensor) -> Tensor:
        return queries @ candidates.T


class LorentzLinkNetwork(LinkNetwork, Curved):
    """Nodes are points of the site's own space, and the product is the Lorentz one: nearer points score higher."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.open_space()
        self.time_weight = self.declare("time_weight", torch.zeros(1, self.settings.width), Role.PERSONAL)

    def _gathered(self, neighbours: SparseMatrix, nodes: Tensor) -> Tensor:
        return centroid(neighbours, torch.addmm(nodes, time_of(nodes, self.k), self.time_weight), self.k)

    def _products(self, queries: Tensor, candidates: Tensor) -> Tensor:
        left = torch.cat([queries, -time_of(queries, self.k)], dim=1)
        return left @ torch.cat([candidates, time_of(candidates, self.k)], dim=1).T
