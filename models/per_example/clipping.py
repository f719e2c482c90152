"""Ghost clipping (Li et al. 2022): each example's gradient norm, without forming its gradient.

A weight's gradient is Σ_j a_j ⊗ δ_j over an example's rows, where a is the input and δ the gradient of the output.
With one row, its norm is |a| |δ|. With several, its square is the inner product of their two Gram matrices.
Where a unit's rows are many, or cut into tiles, that one weight's gradient is formed.

In a stack of sites, each tensor has a first dimension for the sites, and no sum runs over that one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from fedatlas.models.base import Network, Output
from fedatlas.models.flat import FlatParameters
from fedatlas.models.per_example.batches import MAX_ROWS, Batch
from fedatlas.models.per_example.rows import FeatureRows, gram, product
from fedatlas.models.per_example.stand_ins import with_stand_ins
from fedatlas.privacy.contributions import UnitBatch
from fedatlas.settings.model import Role

#: One loss for each example of the batch.
Losses = Callable[[Output, Batch], Tensor]
#: Huge terms that cancel leave a rounding error in the sum, so this share of their lengths is added to the norm.
_ROUNDING_MARGIN = 1e-5
#: A bias's input is always 1, so unweighted its gradient would take half of the clip norm from all the features.
LIGHT_WEIGHT = 0.25


def clipping_weights(network: Network) -> dict[str, float]:
    """Public factors on each parameter's gradient, applied before clipping. They act as a lower learning rate.

    A personal parameter is light too: its noise is not averaged over sites, so it learns little for what it takes.
    """
    return {
        name: LIGHT_WEIGHT if parameter.dim() == 1 or declared.role is Role.PERSONAL else 1.0
        for name, parameter, declared in network.declared_parameters()
    }


def surely_sound(factors: Tensor) -> bool:
    """On a GPU the answer would have to come back to the host, so there we take it to be no."""
    return factors.is_cpu and bool(factors.all())


@dataclass
class _Use:
    name: str
    #: None for a bias.
    inputs: Tensor | FeatureRows | None
    output: GradientEdge


class GhostClipping:
    def __init__(self, network: Network, parameters: FlatParameters, *, edgeless: bool) -> None:
        self._parameters, self._weights = parameters, clipping_weights(network)
        self.values = self._own = {name: parameter.detach() for name, parameter in network.named_parameters()}
        shadow = with_stand_ins(network, self)
        self._shadow = shadow.edgeless_part() if edgeless else shadow
        self._uses: list[_Use] = []

    def times(self, name: str, rows: Tensor | FeatureRows) -> Tensor:
        if isinstance(rows, Tensor):
            return self._note(name, rows.detach(), product(rows, self.values[name]))
        return self._note(name, rows, rows @ self.values[name])

    def plus(self, name: str, rows: Tensor) -> Tensor:
        return self._note(name, None, rows + self.values[name])

    def trained(self, batch: Batch) -> dict[str, bool]:
        """The parameters that get a gradient, and for each whether it multiplies the features."""
        return {
            use.name: isinstance(use.inputs, FeatureRows)
            for use in self._forward(batch, lambda output, _: output.logits)[1]
        }

    def gradients(self, batch: Batch, losses: Losses, stacked: dict[str, Tensor] | None = None) -> UnitBatch:
        """With the `stacked` weights of many sites, the total that it adds to has a row for each site."""
        loss, uses = self._forward(batch, losses, stacked)
        deltas = torch.autograd.grad(loss, [use.output for use in uses], allow_unused=True)
        count, spans = batch.inputs.features.tiles, batch.spans
        terms: dict[str, list[tuple[Tensor | FeatureRows | None, Tensor]]] = {}
        for use, delta in zip(uses, deltas, strict=True):
            if delta is not None:
                weight = self._weights[use.name]
                terms.setdefault(use.name, []).append((use.inputs, delta if weight == 1 else weight * delta))
        norms = torch.stack([_norms(parts, count, spans) for parts in terms.values()])

        def add_to(total: Tensor, factors: Tensor) -> None:
            all_sound, is_long = surely_sound(factors), count > MAX_ROWS * total.shape[:-1].numel()
            factors = factors.double() if is_long else factors
            factors = factors if spans is None else factors.repeat_interleave(spans, output_size=count)
            for name, parts in terms.items():
                for inputs, delta in parts:
                    scaled = (delta.reshape(count, -1) * factors[:, None]).view(delta.shape)
                    if not all_sound:  # zero times infinity is not zero
                        scaled = scaled.nan_to_num(0, 0, 0)
                        inputs = inputs.nan_to_num(0, 0, 0) if isinstance(inputs, Tensor) else inputs
                    total[..., self._parameters.spans[name]] += _summed(inputs, scaled).flatten(total.dim() - 1)

        return UnitBatch(torch.linalg.vector_norm(norms, dim=0), add_to)

    def _forward(
        self, batch: Batch, losses: Losses, stacked: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, list[_Use]]:
        """The summed loss, and each use of a parameter on the way to it. A loss may use one too."""
        self.values, self._uses = stacked or self._own, []
        with torch.enable_grad():
            loss = losses(self._shadow(batch.inputs), batch).sum()
        uses, self.values, self._uses = self._uses, self._own, []
        return loss, uses

    def _note(self, name: str, inputs: Tensor | FeatureRows | None, output: Tensor) -> Tensor:
        self._uses.append(_Use(name, inputs, get_gradient_edge(output.requires_grad_())))
        return output


def _summed(inputs: Tensor | FeatureRows | None, deltas: Tensor) -> Tensor:
    if inputs is None:
        return deltas.sum(dim=-2)
    return product(inputs.mT, deltas) if isinstance(inputs, Tensor) else inputs.transposed_times(deltas)


def _lengths(rows: Tensor | FeatureRows | None) -> Tensor | float:
    if rows is None:
        return 1.0
    return torch.linalg.vector_norm(rows, dim=-1, dtype=torch.float64) if isinstance(rows, Tensor) else rows.lengths


def _norms(parts: list[tuple[Tensor | FeatureRows | None, Tensor]], count: int, spans: Tensor | None) -> Tensor:
    """Each unit's gradient norm for one parameter, from all the uses of that parameter in the `count` tiles."""

    def by_unit(values: Tensor) -> Tensor:
        return values if spans is None else torch.segment_reduce(values, "sum", lengths=spans, unsafe=True)

    products = [torch.mul(_lengths(delta), _lengths(inputs)).view(count, -1) for inputs, delta in parts]
    if len(parts) == 1 and products[0].shape[1] == 1:
        return by_unit(products[0][:, 0])
    margin = _ROUNDING_MARGIN * by_unit(torch.cat(products, dim=1).sum(dim=1))
    deltas = _joined([delta for _, delta in parts], count)
    first = parts[0][0]
    if first is None:
        return torch.linalg.vector_norm(by_unit(deltas.sum(dim=1)), dim=1) + margin
    rows, outputs = deltas.shape[1:]
    few_rows = spans is None and rows**2 <= first.shape[-1] * outputs
    if few_rows and len(parts) == 1 and isinstance(first, FeatureRows):
        input_gram = first.gram
    else:
        inputs = _joined(
            [one.dense() if isinstance(one, FeatureRows) else one for one, _ in parts if one is not None], count
        )
        if not few_rows:
            return torch.linalg.matrix_norm(by_unit(inputs.mT @ deltas)) + margin
        input_gram = gram(inputs, count)
    return (input_gram * gram(deltas, count)).sum(dim=(1, 2)).clamp_min(0).sqrt() + margin


def _joined(parts: list[Tensor], count: int) -> Tensor:
    return torch.cat([part.reshape(count, -1, part.shape[-1]) for part in parts], dim=1).double()
