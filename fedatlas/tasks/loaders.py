"""A site's training examples, and each step's batch of them: nodes, records or whole graphs."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.models.devices import fits_gpu
from fedatlas.models.footprint import Extent, step_bytes
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.models.sampling import SampledInputs, Sampler
from fedatlas.seeds import derive_seed
from fedatlas.settings.run import Settings

#: Where examples are not nodes, FedStar's losses are taken on about this many nodes.
ANCHORS = 256
#: Where graphs are larger than this on average, a batch holds fewer of them.
NODES_PER_GRAPH = 64
SAMPLED_BATCH = 2048
#: For `sample_above`, this many edges count as a node.
EDGES_PER_NODE = 20


def spread_nodes(inputs: GraphInputs) -> Tensor:
    count = inputs.graph.num_nodes
    return torch.arange(0, count, max(1, count // ANCHORS), device=inputs.device)


@dataclass(frozen=True)
class Examples:
    """A split, or one step's part of it, on the device."""

    inputs: GraphInputs
    #: Each example's row of the logits.
    nodes: Tensor
    labels: Tensor
    #: The nodes whose structure stands for the examples'. When examples are nodes, they are the same.
    anchors: Tensor

    @property
    def feed(self) -> Any:
        """What the network is called with."""
        return self.inputs

    def mean(self, values: Tensor) -> Tensor:
        """Of a value for each anchor. For a stack of sites it is the sum of their means."""
        return values.mean()


class Loader:
    def __init__(self, settings: Settings, data: SiteData, inputs: Callable[[Graph], GraphInputs], hops: int) -> None:
        """`hops` is how far from a node the network looks."""
        self.settings, self.data, self.inputs, self.hops = settings, data, inputs, hops
        self.training = self._examples(data.train)

    @staticmethod
    def stacked_rows(settings: Settings, data: SiteData) -> int | None:
        """The rows that a step reads, if its batch can be stacked with other sites'."""
        return None

    def batch(self, rng: StepRng) -> Examples:
        raise NotImplementedError

    @cached_property
    def class_weights(self) -> Tensor:
        counts = np.bincount(self.data.train.labels, minlength=self.data.spec.num_classes).clip(1)
        return torch.tensor(counts**-self.settings.balance, dtype=torch.float32, device=self.training.inputs.device)

    def _examples(self, split: Split) -> Examples:
        inputs = self.inputs(split.graph)
        nodes, labels = (torch.as_tensor(one, device=inputs.device) for one in (split.nodes, split.labels))
        return Examples(inputs, nodes, labels, nodes if self.data.spec.level == "node" else spread_nodes(inputs))

    def _first_rows(self, inputs: GraphInputs, chosen: np.ndarray) -> Examples:
        rows = torch.arange(len(chosen), device=inputs.device)
        return Examples(inputs, rows, torch.as_tensor(self.data.train.labels[chosen], device=inputs.device), rows)


class NodeLoader(Loader):
    """A step takes all the examples, unless the graph is too large for the device or `batch_size` is set."""

    @staticmethod
    def stacked_rows(settings: Settings, data: SiteData) -> int | None:
        nodes, edges, _ = Extent.of(settings.model, data.spec, data.train.graph)
        return nodes if _is_read_whole(settings, nodes, edges) else None

    def batch(self, rng: StepRng) -> Examples:
        if self._sampler is None:
            return self.training
        train = self.data.train
        size = min(self.settings.batch_size or SAMPLED_BATCH, len(train))
        chosen = rng.numpy.choice(len(train), size, replace=False)
        return self._first_rows(cast(GraphInputs, SampledInputs(self._sampler, train.nodes[chosen], rng.numpy)), chosen)

    @cached_property
    def _sampler(self) -> Sampler | None:
        settings, graph = self.settings, self.training.inputs.graph
        if _is_read_whole(settings, graph.num_nodes, graph.edges.shape[1]) or self._fits_gpu():
            return None
        return Sampler(self.training.inputs, settings.model.weighting, self.hops, settings.fanout)

    def _fits_gpu(self) -> bool:
        settings, inputs = self.settings, self.training.inputs
        if settings.batch_size is not None or settings.sample_above is not None:
            return False
        size = step_bytes(settings.model, self.data.spec, inputs.graph, settings.strategy.structure_width())
        return size is not None and fits_gpu(size, inputs.device)


def _is_read_whole(settings: Settings, nodes: int, edges: int) -> bool:
    return settings.batch_size is None and max(nodes, edges / EDGES_PER_NODE) <= settings.large_above


class RecordLoader(Loader):
    @staticmethod
    def stacked_rows(settings: Settings, data: SiteData) -> int | None:
        graph = data.train.graph
        rows = min(settings.batch_size or graph.num_nodes, graph.num_nodes)
        return rows if isinstance(graph.features, np.ndarray) else None

    def batch(self, rng: StepRng) -> Examples:
        whole, size = self.training, self.settings.batch_size
        if size is None or size >= len(whole.nodes):
            return whole
        chosen, inputs = rng.choose(len(whole.nodes), size), copy.copy(whole.inputs)
        inputs.features = inputs.features.rows(self.data.train.nodes[chosen])
        return self._first_rows(inputs, chosen)


class GraphLoader(Loader):
    """The graphs are dealt into batches once, so that each batch's matrices are built once."""

    @staticmethod
    def stacked_rows(settings: Settings, data: SiteData) -> int | None:
        """Personal ends are for sites that differ in columns, each of which would be a stack of its own."""
        return (
            None if settings.model.personal_ends else data.train.graph.num_nodes // _batch_count(settings, data.train)
        )

    def batch(self, rng: StepRng) -> Examples:
        return self._batches[rng.choose(len(self._batches), 1)[0]]

    @cached_property
    def _batches(self) -> list[Examples]:
        train = self.data.train
        if (count := _batch_count(self.settings, train)) == 1:
            return [self.training]
        order = np.random.default_rng(derive_seed(self.settings.seed, "batches")).permutation(len(train))
        return [
            self._examples(Split(train.graph.members(train.nodes[part]), np.arange(len(part)), train.labels[part]))
            for part in np.array_split(order, count)
        ]


def _batch_count(settings: Settings, train: Split) -> int:
    size, graphs = settings.batch_size, max(len(train), train.graph.num_nodes / NODES_PER_GRAPH)
    return (size and min(len(train), math.ceil(graphs / size))) or 1
