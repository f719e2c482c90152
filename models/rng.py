"""Dropout and batches from an explicit seed, so that a result depends on no global state."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor


class StepRng:
    """Batches are drawn on the host, so that no step waits for the device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed, self._device, self._host = seed, device, torch.Generator().manual_seed(seed)
        self._generator = torch.Generator(device).manual_seed(seed) if device.type == "cuda" else self._host

    @cached_property
    def numpy(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def choose(self, count: int, size: int) -> np.ndarray:
        """`size` different numbers below `count`, or all of them."""
        return torch.randperm(count, generator=self._host)[:size].numpy()

    def dropout(self, values: Tensor, rate: float) -> Tensor:
        """The rate is rounded to 1/256: one random byte a value is far cheaper than a Bernoulli draw."""
        threshold = round(rate * 256)
        if threshold == 0:
            return values
        kept = self.draws(values).to(values.dtype).ge_(threshold)
        return values * kept.mul_(256 / (256 - threshold))

    def draws(self, values: Tensor) -> Tensor:
        """A random byte for each value."""
        return self.random_bytes(values.numel()).view(values.shape)

    def random_bytes(self, count: int) -> Tensor:
        words = torch.empty(-(-count // 8), dtype=torch.int64, device=self._device)
        return words.random_(-(2**63), None, generator=self._generator).view(torch.uint8)[:count]


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """For code that draws from torch's global generators. They are put back afterwards."""
    devices = [torch.cuda.current_device() if device.index is None else device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(devices):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in devices)):
            generator.manual_seed(seed)
        yield
