"""The clipped sum of one batch of a site's units, which is found in a stack with other sites' batches if it can be.

Each site has its own weights and its own row of the sums, so that nothing of one site's data reaches another's sum.
Sampling and noise stay with each site's mechanism.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedatlas.client_app import batches
from fedatlas.client_app.dp.layer_gradients import LayerGradients
from fedatlas.models.base import Output
from fedatlas.models.flat import stacked_values
from fedatlas.models.per_example.batches import Batch
from fedatlas.models.per_example.rows import StackedRows
from fedatlas.models.stacks import StackedInputs, stacked_weights
from fedatlas.privacy.contributions import Contributions, Units
from fedatlas.strategies.client import ClientStrategy

if TYPE_CHECKING:
    from fedatlas.client_app.dp.release import PerExampleTrainer


class PrivateStep(NamedTuple):
    trainer: "PerExampleTrainer"
    batch: Batch
    #: The batch's place among those of the step.
    number: int
    client: ClientStrategy
    bound: float = 0.0

    @property
    def inputs(self) -> Any:
        return self.batch.inputs

    def units(self) -> Iterable[Units]:
        return [self] if self.trainer.stacks_on and self.client.loss_tensors is not None else self._own_units()

    def add_clipped(self, total: Tensor, bound: float) -> None:
        alike = type(self.client), self.trainer.privacy.unit, self.trainer.negative_weight, bound
        total += batches.with_others(_clipped_sums, self._replace(bound=bound), *alike)

    def alone(self) -> Tensor:
        return Contributions(len(self.trainer.parameters.values), self._own_units()).clipped_sum(self.bound)

    def _own_units(self) -> Iterable[Units]:
        def losses(output: Output, batch: Batch) -> Tensor:
            return self.trainer.losses(self.client, self.trainer.training.labels[batch.examples], output, batch)

        return self.trainer.gradients.of(self.batch, losses)


def _clipped_sums(steps: list[PrivateStep]) -> list[Tensor]:
    def of_stack(steps: list[PrivateStep], device: torch.device) -> Sequence[Tensor]:
        stack, first = _Stack.of(steps, device, (PrivateStep, steps[0].number)), steps[0].trainer
        losses = partial(first.losses, batches.joined([step.client for step in steps], device), stack.labels)
        values = stacked_values([step.trainer.parameters for step in steps], device)
        weights = stacked_weights(first.network, first.parameters, values)
        sums = torch.zeros(len(steps), len(first.parameters.values), dtype=torch.float64, device=device)
        ghost = cast(LayerGradients, first.gradients).ghost
        ghost.gradients(stack.batch, losses, weights).add_clipped(sums, steps[0].bound)
        return sums.cpu().unbind()

    return batches.by_stack(steps, of_stack)


class _Stack(batches.Stack):
    """`batch` has all sites' units. Those that pad a site have no members, and so no loss."""

    def __init__(self, steps: Sequence[PrivateStep], device: torch.device) -> None:
        def padded(parts: Iterable[Tensor]) -> Tensor:
            return pad_sequence(list(parts), batch_first=True)

        self.inputs = StackedInputs([step.inputs for step in steps], device, StackedRows)
        labels = padded(step.trainer.training.labels[step.batch.examples] for step in steps)
        self.labels = labels.flatten(0, 1).to(device)
        own = [step.batch for step in steps]
        roots = padded(one.roots for one in own) + self.inputs.rows * torch.arange(len(own))[:, None]
        members = padded(torch.ones(one.units, 1) if one.members is None else one.members for one in own).flatten(0, 1)
        self.batch = Batch(self.inputs, padded(one.examples for one in own), roots.to(device), members.to(device))
