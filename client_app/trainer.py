"""Local training: one site's data on its device, a network to work in, and the steps of a round."""

import math
from collections.abc import Hashable, Sequence
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedatlas.client_app import batches, lockstep
from fedatlas.client_app.descent import Optimisers, descend
from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.errors import DivergedError
from fedatlas.models.base import Network
from fedatlas.models.batch_norm import batch_norms
from fedatlas.models.build import build_network
from fedatlas.models.device_rows import row_of
from fedatlas.models.devices import device_for
from fedatlas.models.ensemble import Gnn
from fedatlas.models.flat import FlatParameters
from fedatlas.models.footprint import Extent, scoring_bytes
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.pyg.adapter import adapter_in
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import CPU
from fedatlas.protocol.messages import Arrays
from fedatlas.seeds import derive_seed
from fedatlas.settings.run import Settings
from fedatlas.strategies.client import ClientStrategy, SiteView
from fedatlas.tasks.base import build_task, finite
from fedatlas.tasks.loaders import Loader

#: A backward pass costs about two forward ones.
PASSES_PER_GRADIENT = 3
CALIBRATION_BATCHES = 4


class Trainer:
    """The network is scratch space: a caller loads all its parameters before each use."""

    def __init__(self, settings: Settings, data: SiteData, centre: np.ndarray | None = None) -> None:
        self.settings, self.data, self.centre = settings, data, centre
        strategy = settings.strategy
        width = strategy.structure_width()
        #: The network, without whatever `parameters` has put off loading into it.
        self.architecture = build_network(settings.model, data.spec, width, settings.seed, data.own_rows)
        self.task = build_task(settings.chosen_task, settings.dataset.metric)
        loader: type[Loader] = resolve_name(self.task.loaders[data.spec.level])
        self._weights = sum(parameter.numel() for parameter in self.architecture.parameters())
        dense = data.spec.num_features if isinstance(data.train.graph.features, np.ndarray) else 0
        self._row_values = dense + settings.model.width * (1 + data.spec.neighbour_parts)
        self.stacked_rows = loader.stacked_rows(settings, data)
        #: Where its own tensors are, and where it is stacked with other sites, if it is.
        self.device, self.stacks_on = self._places(self.stacked_rows)
        #: Trainers of one kind can share a stack. `batches` keeps the latest of each use in `stacks`.
        alike = [value for name, value in settings if name not in ("dataset", "seed", "output")]
        self.kind: Hashable = self.stacks_on and repr((type(self), data.spec, settings.chosen_task, alike))
        self.stacks: dict[object, list[Any]] = {}
        self.parameters = FlatParameters(self.architecture, strategy.shared_roles(), self.device)
        self._initial = self.parameters.values.clone()
        self._inputs: dict[Graph, GraphInputs] = {}
        adapter, self.has_batch_norm = adapter_in(self.network), bool(batch_norms(self.network))
        hops = settings.model.layers if adapter is None or adapter.trace.hops is None else adapter.trace.hops
        self.loader = loader(settings, data, self.inputs, hops)
        self.training = self.loader.training
        #: The work so far, in forward passes of one example. Validation is left out: it is the same for every strategy.
        self.passes = 0
        self._client_class = resolve_name(settings.form.client_class)
        self.parameters.defers = bool(self.stacks_on and self._client_class.on_device)

    @property
    def network(self) -> Network:
        self.parameters.settle()
        return self.architecture

    def _places(self, stacked_rows: int | None) -> tuple[torch.device, torch.device | None]:
        if stacked_rows is not None and self.architecture.stacks and self.task.stacks:
            device = device_for(self.settings.device, lockstep.company() * stacked_rows * self._weights)
            limits = batches.LIMITS[device.type]
            if self.values_in_a_pass(stacked_rows) <= limits.site and lockstep.company() >= limits.company:
                return CPU, device
        graph, width = self.data.train.graph, self.settings.strategy.structure_width()
        size = scoring_bytes(self.settings.model, self.data.spec, graph, width)
        nodes = Extent.of(self.settings.model, self.data.spec, graph).nodes
        return device_for(self.settings.device, nodes * self._weights, size), None

    def values_in_a_pass(self, rows: int) -> int:
        """About how many numbers a pass over so many rows holds."""
        return rows * self._row_values + 4 * self._weights

    def inputs(self, graph: Graph) -> GraphInputs:
        if graph not in self._inputs:
            if graph.num_nodes > self.settings.large_above:  # a split by time has three, and each is large
                self._inputs = {one: kept for one, kept in self._inputs.items() if one is self.data.train.graph}
            self._inputs[graph] = resolve_name(self.task.inputs_class).for_model(
                self.settings.model, self.data.spec, graph, self.centre, self.device
            )
        return self._inputs[graph]

    def client(self, memory: Arrays) -> ClientStrategy:
        return self._client_class(self.settings.strategy, self.view(), memory)

    def view(self) -> SiteView:
        return SiteView(
            self.architecture,
            self.parameters,
            self.data.spec,
            self.training,
            self.training_loss,
            self.settings.seed,
            self.settings.model,
            self.count_passes,
        )

    def count_passes(self, count: int) -> None:
        self.passes += count

    def as_member(self) -> Gnn:
        width = self.settings.strategy.structure_width()
        return Gnn(self.network, self.settings.model, width, self.centre, self.inputs, self.data.own_rows)

    def reset(self) -> None:
        self.parameters.values.copy_(self._initial)

    def snapshot(self) -> np.ndarray:
        """A copy of all parameters, shared and personal."""
        return np.concatenate([self.parameters.part("shared"), self.parameters.part("personal")])

    def restore(self, snapshot: np.ndarray) -> None:
        self.parameters.values.copy_(torch.from_numpy(snapshot))

    def optimisers(self, personal: Arrays | None = None, shared: Arrays | None = None) -> Optimisers:
        """Fresh optimisers, or ones that go on from stored state."""
        return Optimisers(personal or {}, shared or {})

    def update(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> np.ndarray:
        """What the site sends for a round. Its steps are taken in a stack with other sites, if they can be."""
        if self.parameters.defers and self.steps_per_round:
            return batches.update(batches.Round(self, client, optimisers, round_number))
        return row_of(self.train(client, optimisers, round_number))

    def train(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> Tensor:
        """Take the round's local steps, and give the change of the shared parameters."""
        parameters = self.parameters
        before = parameters.shared.clone()
        rng = self.rng(round_number)
        for _ in range(self.steps_per_round):
            self.step(client, optimisers, rng, round_number)
        if not math.isfinite(parameters.values.sum()):
            raise DivergedError
        return torch.sub(parameters.shared, before, out=before)

    def rng(self, round_number: int) -> StepRng:
        return StepRng(derive_seed(self.settings.seed, "dropout", self.data.name, round_number), self.device)

    def step(self, client: ClientStrategy, optimisers: Optimisers, rng: StepRng, round_number: int) -> None:
        """Nothing in it reads a value back from the device."""
        self.descend(self.gradient(client, rng), client, optimisers, round_number)

    def descend(self, gradient: Tensor, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> None:
        descend(self.settings, self.parameters, self.parameters.values, gradient, client, [optimisers], round_number)

    @property
    def steps_per_round(self) -> int:
        return self.settings.strategy.local_steps if len(self.data.train) else 0

    def gradient(self, client: ClientStrategy, rng: StepRng) -> Tensor:
        """Of the mean loss, for all parameters, as one flat vector."""
        return batches.gradient(self._next_step(client, rng))

    @classmethod
    def gradient_rows(
        cls, trainers: Sequence[Self], clients: Sequence[ClientStrategy], rngs: Sequence[StepRng], values: Tensor
    ) -> Tensor:
        """As `gradient`, for a stack of sites whose parameters are the rows of `values`."""
        return batches.gradient_rows(list(map(cls._next_step, trainers, clients, rngs)), values)

    def _next_step(self, client: ClientStrategy, rng: StepRng) -> batches.Step:
        batch = self.loader.batch(rng)
        self.count_passes(PASSES_PER_GRADIENT * batch.nodes.shape[0])
        return batches.Step(self, batch, client, rng)

    def recalibrate(self) -> None:
        """A site that trains on nothing, as under `pooled`, goes by the graphs that it has, without their labels."""
        if self.has_batch_norm:
            rng = StepRng(derive_seed(self.settings.seed, "calibration"), self.device)
            count = CALIBRATION_BATCHES if len(self.data.train) else 0
            feeds = [self.loader.batch(rng).feed for _ in range(count)]
            most = max(self.data.train.graph, self.data.val.graph, key=lambda graph: graph.num_nodes)
            batches.calibrate(batches.Calibration(self, feeds or [self.inputs(most)], rng))

    @torch.no_grad()
    def training_loss(self) -> float:
        """On one batch, which is the same for every call."""
        if not len(self.data.train):
            return 0.0
        batch = self.loader.batch(StepRng(derive_seed(self.settings.seed, "loss"), self.device))
        self.count_passes(len(batch.nodes))
        return self.task.loss(self.network(batch.feed).logits, batch, self.loader).item()

    @torch.no_grad()
    def logits(self, graph: Graph) -> Tensor:
        return self.network(self.inputs(graph)).logits

    def probabilities(self, split: Split) -> np.ndarray:
        return finite(batches.probabilities(batches.Scoring(self, self.inputs(split.graph), split.nodes)))

    def score(self, split: Split) -> float | None:
        if not len(split):
            return None
        if self.stacks_on:
            return self.task.score(self.probabilities(split), split.labels)
        return self.task.evaluate(self.network, self.inputs(split.graph), split)
