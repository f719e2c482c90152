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
_BLOCK = 8192
_EXPONENT_OF_ONE = 0x3FF << 52
_MANTISSA = 2**52 - 1
_ZEROS = memoryview(bytes(4 * _BLOCK * 8))


class Noise:
    def __init__(self, key: bytes | None = None) -> None:
        key = os.urandom(KEY_BYTES) if key is None else key
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    @classmethod
    def repeatable(cls, *seed: str | int) -> Self:
        """For tests. Whoever knows the seed can subtract this noise."""
        return cls(hashlib.sha256(repr(seed).encode()).digest())

    def uniform(self, count: int) -> Tensor:
        """float64 in [0, 1)."""
        return self._one_to_two(count).sub_(1)

    def gaussian(self, count: int) -> Tensor:
        """Standard normal float64. Each value is half the sum of four draws.

        A single draw leaves gaps between the floats that it can take, which can betray the value under it
        (Holohan and Braghin 2021).
        """
        pairs = torch.empty(2, (count + 1) // 2, dtype=torch.float64)
        for block in pairs.split(_BLOCK // 2, dim=1):
            radii, angles = self._one_to_two(8 * block.shape[1]).view(2, 4, -1)
            # Box and Muller's method, with the halving folded into the radius.
            radii.neg_().add_(2).log_().mul_(-0.5).sqrt_()
            angles.mul_(2 * math.pi)
            torch.sum(angles.cos().mul_(radii), dim=0, out=block[0])
            torch.sum(angles.sin_().mul_(radii), dim=0, out=block[1])
        return pairs.view(-1)[:count]

    def laplace(self, count: int) -> Tensor:
        """float64 of scale 1."""
        first, second = self.uniform(2 * count).neg_().log1p_().view(2, -1)
        return first - second

    def _one_to_two(self, count: int) -> Tensor:
        """52 random bits under the exponent of 1."""
        words = np.empty(count + 2, np.int64)  # the cipher wants room for one more block
        room = words.data.cast("B")
        for start in range(0, 8 * count, len(_ZEROS)):
            self._stream.update_into(_ZEROS[: 8 * count - start], room[start:])
        bits = torch.from_numpy(words[:count])
        return bits.bitwise_and_(_MANTISSA).bitwise_or_(_EXPONENT_OF_ONE).view(torch.float64)
