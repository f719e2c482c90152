"""Per-record gradients from Opacus. They are valid here because each row of each layer belongs to one record."""

import warnings

import torch
from opacus import GradSampleModule
from torch import Tensor, nn

from fedatlas.models.base import Network
from fedatlas.models.flat import FlatParameters
from fedatlas.models.per_example.batches import Batch
from fedatlas.models.per_example.clipping import Losses, clipping_weights, surely_sound
from fedatlas.models.per_example.rows import FeatureRows
from fedatlas.models.per_example.stand_ins import with_stand_ins
from fedatlas.privacy.contributions import UnitBatch


class OpacusClipping:
    """Each weight and bias is wrapped, without a copy, in a linear layer that Opacus can hook."""

    def __init__(self, network: Network, parameters: FlatParameters) -> None:
        self._spans, self._weights = parameters.spans, clipping_weights(network)
        self.values = {name: parameter.detach() for name, parameter in network.named_parameters()}
        self._layers = {name: _as_layer(values) for name, values in self.values.items()}
        self._hooked = GradSampleModule(nn.ModuleList(self._layers.values()), loss_reduction="sum")
        self._shadow = with_stand_ins(network, self).edgeless_part()

    def times(self, name: str, rows: Tensor | FeatureRows) -> Tensor:
        return self._layers[name](rows if isinstance(rows, Tensor) else rows.dense())

    def plus(self, name: str, rows: Tensor) -> Tensor:
        return rows + self._layers[name](rows.new_ones(*rows.shape[:-1], 1))

    def gradients(self, batch: Batch, losses: Losses) -> UnitBatch:
        try:
            with torch.enable_grad(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Full backward hook")  # the first layer's input needs no gradient
                losses(self._shadow(batch.inputs), batch).sum().backward()
            samples = {name: getattr(layer.weight, "grad_sample", None) for name, layer in self._layers.items()}
        finally:
            self._hooked.zero_grad(set_to_none=True)
        gradients = {name: one.mul_(self._weights[name]) for name, one in samples.items() if one is not None}
        # In float32 a norm can only overflow, which drops the record, or lose entries far below any clip norm.
        norms = torch.stack(
            [torch.linalg.vector_norm(one, dim=2).double().square().sum(dim=1) for one in gradients.values()]
        )

        def add_to(total: Tensor, factors: Tensor) -> None:
            all_sound = surely_sound(factors)
            for name, gradient in gradients.items():
                summed = torch.tensordot(factors, gradient if all_sound else gradient.nan_to_num(0, 0, 0), dims=1)
                total[self._spans[name]] += summed.T.flatten()

        return UnitBatch(norms.sum(dim=0).sqrt(), add_to)


def _as_layer(values: Tensor) -> nn.Linear:
    weight = torch.atleast_2d(values).T
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer
