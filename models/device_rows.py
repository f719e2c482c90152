"""Vectors that stay on a GPU while they pass through messages and stores, each as a row of a stack of sites."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from fedatlas.models.devices import is_roomy
from fedatlas.models.sparse import CPU


class _Block:
    """What is read back from the device is read once, for all the rows."""

    def __init__(self, values: Tensor) -> None:
        self.values, self.shape, self.device = values, tuple(values.shape), values.device

    @cached_property
    def host(self) -> np.ndarray:
        return self.values.cpu().numpy()

    @cached_property
    def largest(self) -> list[float]:
        return self.values.abs().amax(dim=1).tolist()


class DeviceRow:
    """It stands in for a NumPy vector of float32 that nothing writes to. `np.asarray` gives its numbers."""

    dtype = np.dtype(np.float32)

    def __init__(self, block: _Block, index: int) -> None:
        self.block, self.index, self.size = block, index, block.shape[1]
        self.shape, self.nbytes = (self.size,), self.size * self.dtype.itemsize

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.block.host[self.index], dtype, copy=copy)

    def copy(self) -> Self:
        return self


def rows_of(values: Tensor) -> list[np.ndarray]:
    """The rows of a matrix that is not written to again. They go to the host if their GPU is short of memory."""
    if not values.shape[1]:
        return [np.empty(0, np.float32)] * len(values)
    if not is_roomy(values.device):
        return list(values.numpy() if values.is_cpu else values.cpu().numpy())
    block = _Block(values)
    return [cast(np.ndarray, DeviceRow(block, index)) for index in range(len(values))]


def row_of(vector: Tensor) -> np.ndarray:
    return rows_of(vector[None])[0]


def stacked(rows: Sequence[Any], device: torch.device) -> Tensor:
    """A matrix of these rows, by the same operations for any number of them. It may share a lone host row's memory."""
    if not all(isinstance(row, DeviceRow) for row in rows):
        return torch.from_numpy(np.array(rows) if len(rows) > 1 else on_host(rows[0])[None]).to(device)
    blocks = list(dict.fromkeys(row.block for row in rows))
    starts = dict(zip(blocks, accumulate((block.shape[0] for block in blocks), initial=0), strict=False))
    whole, places = torch.cat([one.values for one in blocks]), [starts[row.block] + row.index for row in rows]
    return (whole if places == list(range(whole.shape[0])) else whole[torch.tensor(places)]).to(device)


def device_of(rows: Sequence[Any]) -> torch.device:
    return next((row.block.device for row in rows if isinstance(row, DeviceRow)), CPU)


def on_host(array: Any) -> np.ndarray:
    return np.array(array) if isinstance(array, DeviceRow) else array


def largest(row: Any) -> float:
    """The largest magnitude in a row, or NaN if it holds one."""
    return row.block.largest[row.index] if isinstance(row, DeviceRow) else float(np.abs(row).max(initial=0))
