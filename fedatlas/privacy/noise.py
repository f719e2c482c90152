"""Randomness that the server cannot predict: AES-256 in counter mode, keyed by the operating system.

`torch.Generator` will not do, even with a secret seed: on a CPU it uses only 32 bits of it.
"""

import hashlib
import math
import os
from typing import Self

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

KEY_BYTES = 32
#: Small enough that a block's intermediate values stay in the processor's cache.
_BLOCK_WORDS = 32768
_EXPONENT_OF_ONE = 0x3FF << 52
_MANTISSA = 2**52 - 1
_ZEROS = memoryview(bytes(8 * _BLOCK_WORDS))
_TWO = torch.tensor(2.0, dtype=torch.float64)


class Noise:
    def __init__(self, key: bytes | None = None) -> None:
        key = os.urandom(KEY_BYTES) if key is None else key
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
        self._words = np.empty(_BLOCK_WORDS + 2, np.int64)  # the cipher wants room for 16 more bytes

    @classmethod
    def repeatable(cls, *seed: str | int) -> Self:
        """Return seeded noise for tests. Whoever knows the seed can subtract it."""
        return cls(hashlib.sha256(repr(seed).encode()).digest())

    def uniform(self, count: int) -> Tensor:
        """Draw `count` float64 values in [0, 1)."""
        values = torch.empty(count, dtype=torch.float64)
        for block in values.split(_BLOCK_WORDS):
            torch.sub(self._one_to_two(len(block)), 1, out=block)
        return values

    def gaussian(self, count: int) -> Tensor:
        """Standard normal float64. Each value is half the sum of four draws.

        A single draw leaves gaps between the floats that it can take, which can betray the value under it
        (Holohan and Braghin 2021).
        """
        pairs = torch.empty(2, (count + 1) // 2, dtype=torch.float64)
        for block in pairs.split(_BLOCK_WORDS // 8, dim=1):
            radii, angles = self._one_to_two(8 * block.shape[1]).view(2, 4, -1)
            # Box and Muller's method, with the halving folded into the radius.
            torch.sub(_TWO, radii, out=radii).log_().mul_(-0.5).sqrt_()
            angles.mul_(2 * math.pi)
            torch.sum(angles.cos().mul_(radii), dim=0, out=block[0])
            torch.sum(angles.sin_().mul_(radii), dim=0, out=block[1])
        return pairs.view(-1)[:count]

    def laplace(self, count: int) -> Tensor:
        """Draw `count` float64 values from the Laplace distribution of scale 1."""
        first, second = self.uniform(2 * count).neg_().log1p_().view(2, count)
        return first - second

    def _one_to_two(self, count: int) -> Tensor:
        """At most one block of floats with 52 random bits under the exponent of 1. The next call overwrites them."""
        self._stream.update_into(_ZEROS[: 8 * count], self._words.data.cast("B"))
        words = self._words[:count]
        words &= _MANTISSA
        words |= _EXPONENT_OF_ONE
        return torch.from_numpy(words.view(np.float64))
