"""Batch normalisation whose running figures are personal parameters, stored and saved like any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fedatlas.models.base import Declaring, Network
from fedatlas.models.rng import StepRng
from fedatlas.settings.model import Role

MOMENTUM = 0.3


class BatchNorm(Declaring):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.momentum = MOMENTUM
        self.mean = self.declare("mean", torch.zeros(width), Role.PERSONAL, decays=False)
        self.variance = self.declare("variance", torch.ones(width), Role.PERSONAL, decays=False)

    def forward(self, rows: Tensor, *, training: bool) -> Tensor:
        figures = self.mean.data, self.variance.data
        return functional.batch_norm(
            rows, *figures, training=training and len(rows) > 1, momentum=self.momentum, eps=1e-4
        )


def batch_norms(network: Network) -> list[Any]:
    """Return the network's batch normalisation layers, both ours and torch's."""
    return [
        one for one in network.modules() if isinstance(one, BatchNorm) or getattr(one, "track_running_stats", False)
    ]


@torch.no_grad()
def recalibrate(network: Network, batches: Sequence[Any], rng: StepRng) -> None:
    """Recompute the running means and variances, which no longer fit once the server has moved the model."""
    momenta = {norm: norm.momentum for norm in batch_norms(network)}
    for count, batch in enumerate(batches, 1):
        for norm in momenta:
            norm.momentum = 1 / count
        network(batch, rng)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
