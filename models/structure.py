"""FedStar's structure channel: a two-layer GraphSAGE that sees the graph's shape and no features."""

import torch
from torch import Tensor

from fedatlas.models.base import Declaring, Network, Output, Structure, first_rows, glorot
from fedatlas.models.features import affine
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.rng import StepRng
from fedatlas.settings.model import ModelSettings, Role

HIDDEN_WIDTH = 16


class StructureEncoder(Declaring):
    """Its size does not depend on a site's columns or classes, so any two sites can share it."""

    def __init__(self, width: int, generator: torch.Generator, columns: int) -> None:
        super().__init__()
        self.width = width

        def shared(name: str, values: Tensor) -> Tensor:
            # No weight decay: the norm penalty sets the scale.
            return self.declare(name, values, Role.STRUCTURE, decays=False)

        self.first = shared("first", glorot(2 * columns, HIDDEN_WIDTH, generator))
        self.first_bias = shared("first_bias", torch.zeros(HIDDEN_WIDTH))
        self.second = shared("second", torch.randn(2 * HIDDEN_WIDTH, width, generator=generator) / 2)
        # Outputs start with a norm near 1. The factor stays outside the weight, or one Adam step would swamp it.
        self._scale = 2 / (6 * width) ** 0.5

    def forward(self, inputs: GraphInputs) -> Structure:
        hidden = affine(self.first_bias, inputs.structure, self.first).tanh()
        around = inputs.undirected_mean @ hidden
        return Structure(torch.cat([first_rows(hidden, len(around)), around], dim=-1), self._scale * self.second)


class StructureInput(Declaring):
    """Brings the structure features in beside a node's own, so that the later layers can combine the two."""

    def __init__(self, encoder: StructureEncoder, outputs: int, vote: float, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder, self._vote = encoder, vote
        self.weight = self.declare("weight", glorot(encoder.width, outputs, generator), Role.FEATURES)

    def forward(self, hidden: Tensor, inputs: GraphInputs) -> tuple[Tensor, Structure]:
        structure = self.encoder(inputs)
        return affine(hidden, structure.code, structure.weight @ self.weight, alpha=self._vote), structure


def encoder_of(network: Network) -> StructureEncoder:
    return next(module for module in network.modules() if isinstance(module, StructureEncoder))


class WithStructure(Network):
    """Adds the structure channel's vote to a task model's logits. The vote starts at zero, and may stay there."""

    def __init__(self, task: Network, encoder: StructureEncoder, classes: int, settings: ModelSettings) -> None:
        super().__init__()
        self.task, self.encoder, self._weight, self.stacks = task, encoder, settings.vote, task.stacks
        self.vote = self.declare("vote", torch.zeros(encoder.width, classes), settings.head_role)

    def forward(self, inputs: GraphInputs, rng: StepRng | None = None) -> Output:
        logits = self.task(inputs, rng).logits  # first, so that its peak memory does not come on top of the code
        structure = self.encoder(inputs)
        logits = first_rows(logits, len(structure.code))
        return Output(affine(logits, structure.code, structure.weight @ (self._weight * self.vote)), structure)

    def edgeless_part(self) -> Network:
        return self.task

    def personal_figures(self) -> dict[str, float]:
        return self.task.personal_figures()
