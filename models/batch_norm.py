"""Batch normalisation whose running figures are personal parameters, so that they are stored and saved like any other."""

import torch
from torch import Tensor
from torch.nn import functional

from fedatlas_core.protocol.strategy import Role
from models.base import Declaring

MOMENTUM = 0.3


class BatchNorm(Declaring):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = self.declare("mean", torch.zeros(width), Role.PERSONAL, decays=False)
        self.variance = self.declare("variance", torch.ones(width), Role.PERSONAL, decays=False)

    def forward(self, rows: Tensor, *, training: bool) -> Tensor:
        figures = self.mean.data, self.variance.data
        return functional.batch_norm(rows, *figures, training=training and len(rows) > 1, momentum=MOMENTUM, eps=1e-4)
