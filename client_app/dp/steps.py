"""The clipped sum over a site's units in one step, which is found in a stack with other sites' if it can be.

Each site has its own weights and its own row of the sums, so that nothing of one site's data reaches another's sum.
Sampling and noise stay with each site's mechanism.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fedatlas.client_app import batches
from fedatlas.client_app.dp.layer_gradients import LayerGradients
from fedatlas.client_app.trainer import PASSES_PER_GRADIENT
from fedatlas.models.base import Output
from fedatlas.models.per_example.batches import Batch
from fedatlas.models.per_example.rows import StackedRows
from fedatlas.models.stacks import StackedInputs, stacked_weights
from fedatlas.privacy.contributions import Contributions
from fedatlas.strategies.client import ClientStrategy

if TYPE_CHECKING:
    from fedatlas.client_app.dp.release import PerExampleTrainer


class PrivateStep(NamedTuple):
    trainer: "PerExampleTrainer"
    client: ClientStrategy
    #: The units of the step, or None for all.
    chosen: np.ndarray | None
    bound: float = 0.0

    @property
    def inputs(self) -> None:
        return None

    def add_clipped(self, total: Tensor, bound: float) -> None:
        step = self._replace(bound=bound)
        can_stack = self.client.loss_tensors is not None
        total += batches.with_others(_clipped_sums, step, type(self.client), bound) if can_stack else step.alone()

    def alone(self) -> Tensor:
        values = self.trainer.parameters.values
        return Contributions(len(values), self.parts(), device=values.device).clipped_sum(self.bound)

    def parts(self) -> Iterator["_Part"]:
        """The batches with the most rows to a unit come first."""
        for batch in self.trainer.batches.of(self.chosen):
            count = len(batch.examples) if batch.spans is None else int(cast(Tensor, batch.members).sum())
            self.trainer.count_passes(PASSES_PER_GRADIENT * count)
            yield _Part(self.trainer, self.client, batch)


class _Part(NamedTuple):
    """One batch of a step's units."""

    trainer: "PerExampleTrainer"
    client: ClientStrategy
    batch: Batch

    @property
    def inputs(self) -> Any:
        return self.batch.inputs

    def add_clipped(self, total: Tensor, bound: float) -> None:
        def losses(output: Output, batch: Batch) -> Tensor:
            return self.trainer.losses(self.client, self.trainer.training.labels[batch.examples], output, batch)

        for units in self.trainer.gradients.of(self.batch, losses):
            units.add_clipped(total, bound)


def _clipped_sums(steps: list[PrivateStep], values: Tensor) -> Sequence[Tensor]:
    units = Contributions(values.shape, [StackedSteps(steps, values)], device=values.device)
    return units.clipped_sum(steps[0].bound).cpu().unbind()


class StackedSteps(NamedTuple):
    """The units of many sites. `values` has each site's parameters as a row, and the total has its sum."""

    steps: list[PrivateStep]
    values: Tensor

    def add_clipped(self, total: Tensor, bound: float) -> None:
        first, device = self.steps[0].trainer, self.values.device
        for number, (sites, parts) in enumerate(self._passes()):
            if len(sites) == 1 and device.type == "cpu":
                parts[0].trainer.parameters.values.copy_(self.values[sites[0]])
                parts[0].add_clipped(total[sites[0]], bound)
                continue
            stack, rows = batches.kept(_Stack, parts, device, (PrivateStep, number)), torch.tensor(sites, device=device)
            losses = partial(first.losses, batches.joined([part.client for part in parts], device), stack.labels)
            weights, sums = stacked_weights(first.architecture, first.parameters, self.values[rows]), total[rows]
            cast(LayerGradients, first.gradients).ghost.gradients(stack.batch, losses, weights).add_clipped(sums, bound)
            total[rows] = sums

    def _passes(self) -> Iterator[tuple[list[int], list[_Part]]]:
        """Yield the sites and batches of each pass. A site waits until the others are down to its batch's width."""
        queues = [step.parts() for step in self.steps]
        heads = [next(queue, None) for queue in queues]
        while waiting := {site: part for site, part in enumerate(heads) if part}:
            widest = max(part.inputs.features.kind for part in waiting.values())
            sites = [site for site, part in waiting.items() if part.inputs.features.kind == widest]
            for numbers in batches.of_like_size([waiting[site] for site in sites]):
                yield [sites[one] for one in numbers], [waiting[sites[one]] for one in numbers]
            for site in sites:
                heads[site] = next(queues[site], None)


class _Stack:
    """`batch` has all sites' units. Those that pad a site have no members, and so no loss."""

    def __init__(self, steps: Sequence[_Part], device: torch.device) -> None:
        def padded(parts: Iterable[Tensor]) -> Tensor:
            return pad_sequence(list(parts), batch_first=True)

        own, level = [one.batch for one in steps], steps[0].trainer.data.spec.level
        inputs = StackedInputs([one.inputs for one in own], level, device, StackedRows)
        self.labels = padded(one.trainer.training.labels[one.batch.examples] for one in steps).flatten(0, 1).to(device)
        roots = padded(one.roots for one in own) + inputs.first_outputs[:, None]
        members = padded(torch.ones(len(one.roots), 1) if one.members is None else one.members for one in own)
        parts = [roots, members.flatten(0, 1)]
        if own[0].spans is not None:  # the tiles that pad a site make one more unit
            spans = padded(cast(Tensor, one.spans) for one in own)
            parts.append(
                torch.hstack([spans, inputs.features.tiles // len(own) - spans.sum(1, keepdim=True)]).flatten()
            )
        self.batch = Batch(inputs, padded(one.examples for one in own), *(part.to(device) for part in parts))
