"""Batch normalisation whose running figures are personal parameters, stored and saved like any other."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fedatlas.models.base import Declaring, Network
from fedatlas.settings.model import Role

MOMENTUM, EPS = 0.3, 1e-4


class BatchNorm(Declaring):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.momentum = MOMENTUM
        self.mean = self.declare("mean", torch.zeros(width), Role.PERSONAL, decays=False)
        self.variance = self.declare("variance", torch.ones(width), Role.PERSONAL, decays=False)

    def forward(self, rows: Tensor, real: Tensor | None, *, training: bool) -> Tensor:
        """In a stack each site has its own figures, and `real` is a column that marks the rows which count."""
        mean, variance = self.mean.data, self.variance.data
        if real is None:
            return functional.batch_norm(
                rows, mean, variance, None, None, training and len(rows) > 1, self.momentum, EPS
            )
        if not training:
            return (rows - mean) * (variance + EPS).rsqrt()
        count = real.sum(dim=1, keepdim=True).clamp_min(1)
        own, has_spread = (rows * real).sum(dim=1, keepdim=True) / count, count > 1
        centred = (rows - own.where(has_spread, mean)) * real
        squares = (centred * centred).sum(dim=1, keepdim=True)
        mean.lerp_(own.detach(), self.momentum * has_spread)
        variance.lerp_(squares.detach() / (count - 1).clamp_min(1), self.momentum * has_spread)
        return centred * ((squares / count).where(has_spread, variance) + EPS).rsqrt()


def batch_norms(network: Network) -> list[Any]:
    """Return the network's batch normalisation layers, both ours and torch's."""
    return [
        one for one in network.modules() if isinstance(one, BatchNorm) or getattr(one, "track_running_stats", False)
    ]


@torch.no_grad()
def recalibrate(network: Network, passes: Iterable[Callable[[], object]]) -> None:
    """Recompute the running means and variances, which no longer fit once the server has moved the model."""
    momenta = {norm: norm.momentum for norm in batch_norms(network)}
    for count, forward in enumerate(passes, 1):
        for norm in momenta:
            norm.momentum = 1 / count
        forward()
    for norm, momentum in momenta.items():
        norm.momentum = momentum
