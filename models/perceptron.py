"""A small dense network on each node's own row. It reads no edge, so it scores alike on lone rows and on a graph."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import torch
from torch import nn

from fedatlas.models.base import Network, Output, activate, plan_layers
from fedatlas.models.euclidean import GraphLayer
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings, Role

#: The first layer starts this much smaller than is usual: a few noised steps cannot undo a large random start.
_FIRST_SCALE = 0.1
#: A linear map from the row to the logits is learned first. At full scale it would take most of the clip norm.
_SHORTCUT_SCALE = 0.5


class Perceptron(Network):
    stacks = True

    def __init__(self, settings: ModelSettings, spec: DataSpec, generator: torch.Generator) -> None:
        super().__init__()
        self.settings = settings
        plans = [replace(plan, neighbour_parts=0) for plan in plan_layers(settings, spec, root=True)]
        layers = [GraphLayer(plan, settings.personal_bias, generator) for plan in plans]
        layers[0].weight.data.mul_(_FIRST_SCALE)
        self.layers = nn.ModuleList(layers)
        self.shortcut = self.declare("shortcut", torch.zeros(spec.num_features, spec.num_classes), Role.HEAD)

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        first, *rest = cast(Iterable[GraphLayer], self.layers)
        hidden = first(inputs.features.project(first.weight, rng, self.settings.input_dropout), [])
        for layer in rest:
            hidden = layer(activate(hidden, rng, self.settings.dropout) @ layer.weight, [])
        return Output(hidden + inputs.features.project(_SHORTCUT_SCALE * self.shortcut))
