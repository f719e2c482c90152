"""Tasks whose examples each have a class: nodes, records and whole graphs."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedatlas_core import metrics
from fedatlas_core.data.graph import Graph, SiteData, Split
from fedatlas_core.errors import DivergedError
from fedatlas_core.protocol.settings import Settings
from fedatlas_core.seeds import derive_seed
from models.base import Network
from models.dropout import Dropout
from models.inputs import GraphInputs
from strategies.site import Examples

#: Where examples are not nodes, FedStar's losses are taken on about this many nodes.
ANCHORS = 256
#: Where graphs are larger than this on average, a batch holds fewer of them.
NODES_PER_GRAPH = 64


def spread_nodes(inputs: GraphInputs) -> Tensor:
    count = inputs.graph.num_nodes
    return torch.arange(0, count, max(1, count // ANCHORS), device=inputs.device)


class NodeTask:
    """Every step takes all the examples."""

    inputs_class = GraphInputs

    def __init__(self, settings: Settings, data: SiteData, inputs: Callable[[Graph], GraphInputs]) -> None:
        self.settings, self.data, self.inputs = settings, data, inputs
        self.training = self._examples(data.train)

    def _examples(self, split: Split) -> Examples:
        inputs = self.inputs(split.graph)
        nodes, labels = (torch.as_tensor(one, device=inputs.device) for one in (split.nodes, split.labels))
        return Examples(inputs, nodes, labels, nodes if self.data.layout.task == "node" else spread_nodes(inputs))

    def batch(self, draws: Dropout) -> Examples:
        return self.training

    def loss(self, logits: Tensor, batch: Examples) -> Tensor:
        return functional.cross_entropy(logits.index_select(0, batch.nodes), batch.labels, self._class_weights)

    @cached_property
    def _class_weights(self) -> Tensor:
        counts = np.bincount(self.data.train.labels, minlength=self.data.layout.num_classes).clip(1)
        return torch.tensor(counts**-self.settings.balance, dtype=torch.float32, device=self.training.inputs.device)

    @torch.no_grad()
    def probabilities(self, network: Network, split: Split) -> np.ndarray:
        # In float64, so that confident scores do not round to a tie.
        probabilities = network(self.inputs(split.graph)).logits[split.nodes].double().softmax(dim=1).cpu().numpy()
        if not np.isfinite(probabilities).all():
            raise DivergedError
        return probabilities

    def score(self, network: Network, split: Split) -> float | None:
        return metrics.score(self.settings.dataset.metric, self.probabilities(network, split), split.labels)


class RecordTask(NodeTask):
    def batch(self, draws: Dropout) -> Examples:
        whole, size = self.training, self.settings.batch_size
        if size is None or size >= len(whole.nodes):
            return whole
        chosen, inputs = draws.choose(len(whole.nodes), size), copy.copy(whole.inputs)
        inputs.features = inputs.features.rows(whole.nodes[chosen])
        rows = torch.arange(size, device=inputs.device)
        return Examples(inputs, rows, whole.labels[chosen], rows)


class GraphTask(NodeTask):
    """The graphs are dealt into batches once, so that each batch's matrices are built once."""

    def batch(self, draws: Dropout) -> Examples:
        return self._batches[int(draws.choose(len(self._batches), 1))]

    @cached_property
    def _batches(self) -> list[Examples]:
        train, size = self.data.train, self.settings.batch_size
        count = size and min(len(train), math.ceil(max(len(train), train.graph.num_nodes / NODES_PER_GRAPH) / size))
        if not count or count == 1:
            return [self.training]
        order = np.random.default_rng(derive_seed(self.settings.seed, "batches")).permutation(len(train))
        return [
            self._examples(Split(train.graph.members(train.nodes[part]), np.arange(len(part)), train.labels[part]))
            for part in np.array_split(order, count)
        ]
