"""GCN and GraphSAGE: H' = relu(sum_k A_k H W_k + H W_root + b)."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from fedatlas.models.base import Declaring, LayerPlan, Network, Output, activate, first_rows, plan_layers
from fedatlas.models.features import NodeFeatures
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.models.sparse import SparseMatrix
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

#: Scoring more nodes than this holds one part of the first layer at a time, which halves its memory.
PART_BY_PART_NODES = 100_000


class GraphLayer(Declaring):
    def __init__(self, plan: LayerPlan, personal_bias: bool, generator: torch.Generator) -> None:
        super().__init__()
        self.plan = plan
        self.weight = self.declare("weight", plan.initial_weight(generator), plan.role)
        self.bias = self.declare("bias", torch.zeros(plan.outputs), plan.role)
        self.personal_bias = (
            self.declare("personal_bias", torch.zeros(plan.outputs), Role.PERSONAL) if personal_bias else None
        )

    def forward(self, projected: Tensor, neighbours: list[SparseMatrix]) -> Tensor:
        """`projected` is the layer's input times `weight`, of shape (nodes, parts × outputs)."""
        return self.of_parts(self.plan.split(projected), neighbours)

    def of_averaged(self, features: NodeFeatures, averaged: Tensor) -> Tensor:
        """`averaged` has the input of each part, side by side."""
        return features.affine(self._bias(), averaged, torch.cat(self.plan.split(self.weight), dim=-2))

    def of_parts(self, projected: Iterable[Tensor], neighbours: list[SparseMatrix]) -> Tensor:
        parts = (
            neighbours[index] @ part if index < self.plan.neighbour_parts else part
            for index, part in enumerate(projected)
        )
        total = next(parts) + self._bias()
        for part in parts:
            total += first_rows(part, len(total))
        return total

    def _bias(self) -> Tensor:
        return self.bias if self.personal_bias is None else self.bias + self.personal_bias


class EuclideanGNN(Network):
    stacks = True

    def __init__(self, settings: ModelSettings, spec: DataSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.settings = settings
        self.weighting = settings.weighting
        plans = plan_layers(settings, spec, root=settings.name == "sage" or settings.root)
        self.layers = nn.ModuleList(GraphLayer(plan, settings.personal_bias, generator) for plan in plans)

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        first, *rest = cast(Iterable[GraphLayer], self.layers)
        features, neighbours = inputs.features, inputs.neighbours(self.weighting)
        is_fixed = first.plan.neighbour_parts and not (rng and self.settings.input_dropout)
        if is_fixed and (averaged := features.averaged(neighbours, root=first.plan.root)) is not None:
            hidden = first.of_averaged(features, averaged)
        elif not torch.is_grad_enabled() and rng is None and len(features.norms) > PART_BY_PART_NODES:
            hidden = first.of_parts(map(features.project, first.plan.split(first.weight)), neighbours)
        else:
            hidden = first(features.project(first.weight, rng, self.settings.input_dropout), neighbours)
        for depth, layer in enumerate(rest, 1):
            hidden = activate(hidden, rng, self.settings.dropout)
            hidden = layer(hidden @ layer.weight, inputs.neighbours(self.weighting, depth))
        return Output(hidden)
