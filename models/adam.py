"""Adam on one flat vector, with state that is plain arrays.

`torch.optim` would do the same sums, but importing it costs each process a second or more, and its state has to
be rebuilt for every message.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass
class Adam:
    first: Tensor
    second: Tensor
    steps: int = 0

    @classmethod
    def starting(cls, values: Tensor, stored: Mapping[str, np.ndarray] | None = None) -> Self:
        """Return fresh state for `values`, or the state that `to_arrays` gave."""
        if not len(values):
            return cls(values, values)
        if not stored:
            return cls(torch.zeros_like(values), torch.zeros_like(values))
        first, second = (torch.tensor(stored[name], device=values.device) for name in ("first", "second"))
        return cls(first, second, int(stored["steps"][0]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"first": self.first.cpu().numpy(), "second": self.second.cpu().numpy(), "steps": np.array([self.steps])}

    def step(self, values: Tensor, gradient: Tensor, rate: float) -> None:
        self.steps += 1
        self.first.lerp_(gradient, 1 - BETAS[0])
        self.second.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        correction = (1 - BETAS[1] ** self.steps) ** 0.5
        scale = self.second.sqrt().add_(EPSILON * correction)
        values.addcdiv_(self.first, scale, value=-rate * correction / (1 - BETAS[0] ** self.steps))
