"""Per-example gradients of any PyG module, by autograd.

Under `node` and `record` each example goes through the module alone, so that no layer can carry it to another.
Under `row` the graph is not protected: the module sees all of it, and each loss is then taken back on its own.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, grad, vmap

from fedatlas.client_app.dp.gradients import PerExampleGradients
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph, Split
from fedatlas.errors import ConfigError
from fedatlas.models.features import on_host
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.per_example.batches import Batch, Batches, finite_scaled, isolated
from fedatlas.models.per_example.clipping import Losses, clipping_weights
from fedatlas.models.per_example.validation import probe_batch, refuse_batch_norm, refuse_mixing
from fedatlas.models.pyg.adapter import adapter_in
from fedatlas.models.pyg.inputs import PygInputs
from fedatlas.privacy.contributions import UnitBatch

_PROBE_DRAWS, _PROBE_ROWS = 4, 64
#: A gradient below this share of the largest is rounding, as that of attention over a single neighbour.
_ROUNDING = 1e-6


class ModuleGradients(PerExampleGradients):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        refuse_batch_norm(self.network, self.unit)
        if (adapter := adapter_in(self.network)) and adapter.trace.running:
            raise ConfigError(
                f"The model's buffer '{adapter.trace.running[0]}' follows the data, and no clipping bounds it. "
                f"That breaks privacy.unit={self.unit}: use a model without it, or privacy.unit=site."
            )
        self._lone_rows = self.edgeless and self.spec.level == "node"
        self._part = self.network.edgeless_part() if self._lone_rows else self.network
        self._weights = torch.empty_like(self.parameters.values)
        for name, weight in clipping_weights(self.network).items():
            self._weights[self.parameters.spans[name]] = weight
        spans = {parameter: self.parameters.spans[name] for name, parameter, _ in self.network.declared_parameters()}
        self._own = {name: (one.detach(), spans[one]) for name, one, _ in self._part.declared_parameters()}
        if self._lone_rows:
            refuse_mixing(self.network, self.spec, self.unit)
        self._vectorised = self._lone_rows and self.unit != "entity" and self._can_vectorise()

    def batches(self, split: Split) -> Batches:
        if self._lone_rows:
            return self.isolated(split, self.gradients_that_fit if self._vectorised else 1)

        def whole(chosen: np.ndarray) -> Iterator[Batch]:
            if len(chosen):
                yield Batch(self.trainer.inputs(split.graph), self._tensor(chosen), self._tensor(split.nodes[chosen]))

        def graph_by_graph(chosen: np.ndarray) -> Iterator[Batch]:
            for example in chosen[:, None]:
                inputs = self._inputs_of(split.graph.members(split.nodes[example]))
                yield Batch(inputs, self._tensor(example), self._tensor(np.zeros(1, np.int64)))

        return Batches(len(split), graph_by_graph if self.edgeless else whole)

    def of(self, batch: Batch, losses: Losses) -> Iterator[UnitBatch]:
        for gradients in [self._together(batch, losses)] if self._vectorised else self._in_turn(batch, losses):
            yield UnitBatch.of_dense(gradients.mul_(self._weights))

    def masks(self, own_columns: np.ndarray | None) -> tuple[Tensor, Tensor]:
        if not self._lone_rows:
            return ~self.no_weights(), self.no_weights()
        reached, trained = self._reached(None), self.no_weights()
        for span in self.parameters.spans.values():
            trained[span] = reached[span].any()
        return trained, reached & ~self._reached(own_columns)

    def _in_turn(self, batch: Batch, losses: Losses) -> Iterator[Tensor]:
        with torch.enable_grad():
            each = losses(self._part(batch.inputs), batch).unbind()
        return (self.parameters.gradient(loss, keep_graph=True)[None] for loss in each)

    def _together(self, batch: Batch, losses: Losses) -> Tensor:
        root = torch.zeros(1, dtype=torch.int64, device=self.device)

        def loss(values: dict[str, Tensor], row: Tensor, example: Tensor) -> Tensor:
            inputs = SimpleNamespace(pyg=PygInputs.isolated(row[None]))
            return losses(functional_call(self._part, values, (inputs,)), Batch(inputs, example[None], root))[0]

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # of a scatter over one edge
            values = {name: value for name, (value, _) in self._own.items()}
            by_name = vmap(grad(loss), (None, 0, 0))(values, batch.inputs.features.dense(), batch.examples)
        gradients = self._weights.new_zeros(len(batch.examples), len(self._weights))
        for name, (_, span) in self._own.items():
            gradients[:, span] = by_name[name].reshape(len(gradients), -1)
        return gradients

    def _can_vectorise(self) -> bool:
        """Not every operation runs under `vmap`. A module that has such a one takes its examples in turn."""
        try:
            self._together(probe_batch(self.spec, self.device), lambda output, _: output.logits[:, 0])
        except Exception:
            return False
        return True

    def _reached(self, columns: np.ndarray | None) -> Tensor:
        """The weights that get a gradient when only these columns are filled."""
        values, reached, rng = self.parameters.values, self.no_weights(), np.random.default_rng(0)
        start = values.clone()

        def normal(*shape: int) -> np.ndarray:
            return rng.standard_normal(shape, np.float32)

        for _ in range(_PROBE_DRAWS):  # around the start, where a layer of zeros would hide those before it
            values.copy_(start + 0.1 * self._tensor(normal(len(values))))
            rows = normal(_PROBE_ROWS, self.spec.num_features)
            rows = rows if columns is None else rows * columns
            batch = next(isolated(self._tensor(rows), self.spec.neighbour_parts, self.device).of())
            with torch.enable_grad():
                logits = self._part(batch.inputs).logits
                sizes = self.parameters.gradient((logits * self._tensor(normal(*logits.shape))).sum()).abs()
            reached |= ~(sizes <= _ROUNDING * sizes.max())
        values.copy_(start)
        return reached

    def _inputs_of(self, graph: Graph) -> GraphInputs:
        scaled = replace(graph, features=on_host(finite_scaled(graph.features, self.trainer.settings.model.scaling)))
        return GraphInputs(scaled, scaling="none", directed=self.spec.directed, centre=None, device=self.device)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.device)
