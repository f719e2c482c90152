"""Per-example gradients of our own networks, layer by layer: by ghost clipping, or for records by Opacus."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fedatlas.client_app.dp.gradients import PerExampleGradients
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph, Relations, Split
from fedatlas.models.per_example.batches import MAX_ROWS, Batch, Batches, Neighbourhoods, finite_scaled, whole_graphs
from fedatlas.models.per_example.clipping import GhostClipping, Losses
from fedatlas.models.per_example.validation import probe_batch, refuse_mixing
from fedatlas.privacy.contributions import UnitBatch

#: A GPU would spend its time starting small batches, so there dense rows come in batches of about this many values.
_VALUES_ON_A_GPU = 2**24


class LayerGradients(PerExampleGradients):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        refuse_mixing(self.network, self.spec, self.unit)
        self.ghost = GhostClipping(self.network, self.parameters, edgeless=self.edgeless)
        self._of: Callable[[Batch, Losses], UnitBatch] = self.ghost.gradients
        if self.unit == "record" and self.spec.level != "graph":  # Opacus would take a graph's nodes for examples
            from fedatlas.client_app.dp.opacus_clipping import OpacusClipping

            self._of = OpacusClipping(self.network, self.parameters).gradients

    def batches(self, split: Split) -> Batches:
        model = self.trainer.settings.model
        if split.graph.sizes is not None:
            graphs = split.graph.members(split.nodes)
            scaled = finite_scaled(graphs.features, model.scaling)
            return whole_graphs(
                graphs, scaled, directed=self.spec.directed, device=self.device, stacks_on=self.stacks_on
            )
        if self.edgeless:
            is_large = self.device.type == "cuda" and isinstance(split.graph.features, np.ndarray)
            most = max(MAX_ROWS, is_large * _VALUES_ON_A_GPU // self.trainer.values_in_a_pass(MAX_ROWS) * MAX_ROWS)
            return self.isolated(split, self.gradients_that_fit if self.unit == "record" else most)
        scaled = finite_scaled(split.graph.features, model.scaling, self.device)
        return Neighbourhoods(self.trainer.inputs(split.graph), scaled, split.nodes, model.layers, self.stacks_on)

    def of(self, batch: Batch, losses: Losses) -> Iterator[UnitBatch]:
        yield self._of(batch, losses)

    def masks(self, own_columns: np.ndarray | None) -> tuple[Tensor, Tensor]:
        trained, blind = self.no_weights(), self.no_weights()
        for name, reads_features in self.ghost.trained(self._probe()).items():
            span = self.parameters.spans[name]
            trained[span] = True
            if reads_features and own_columns is not None:
                blind[span].view(self.spec.num_features, -1)[torch.from_numpy(~own_columns)] = True
        return trained, blind

    def _probe(self) -> Batch:
        if self.edgeless:
            return probe_batch(self.spec, self.device)
        relations = Relations(np.zeros(1, np.int64), self.spec.relations) if self.spec.relations else None
        pair = Graph(np.ones((2, self.spec.num_features), np.float32), np.array([[0], [1]]), relations=relations)
        return next(self.batches(Split(pair, np.arange(2), np.zeros(2, np.int64))).of())
