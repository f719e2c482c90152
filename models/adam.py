"""Adam on a flat vector, or on a stack of them, with state that is plain arrays.

`torch.optim` would do the same sums, but importing it costs each process a second or more, and its state has to
be rebuilt for every message.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedatlas.models.device_rows import rows_of, stacked

BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass
class Adam:
    first: Tensor
    second: Tensor
    #: A number, or a column of them for a stack whose rows have not all taken as many.
    steps: Any = 0

    @classmethod
    def starting(cls, values: Tensor, stored: Mapping[str, np.ndarray] | None = None) -> Self:
        """Return fresh state for `values`, or the state that `to_arrays` gave."""
        if not (stored and len(values)):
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
        scale, size = self.second.sqrt().add_(EPSILON * correction), -rate * correction / (1 - BETAS[0] ** self.steps)
        if isinstance(size, Tensor):
            scale, size = scale.div_(size), 1
        values.addcdiv_(self.first, scale, value=size)


def step_rows(values: Tensor, gradient: Tensor, rate: float, states: Sequence[dict[str, np.ndarray]]) -> None:
    """Take a step for each row. `states` has each one's arrays, or none before its first step, and is updated."""

    def moment(name: str) -> Tensor:
        if not any(states):
            return torch.zeros_like(values)
        return stacked([one[name] if one else np.zeros(values.shape[1], np.float32) for one in states], values.device)

    first, second, counts = moment("first"), moment("second"), [int(one["steps"][0]) if one else 0 for one in states]
    steps = counts[0] if len(set(counts)) == 1 else torch.tensor(counts, dtype=torch.float64)[:, None].to(values.device)
    Adam(first, second, steps).step(values, gradient, rate)
    for state, count, *moments in zip(states, counts, rows_of(first), rows_of(second), strict=True):
        state.update(first=moments[0], second=moments[1], steps=np.array([count + 1]))
