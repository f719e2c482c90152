"""A Lorentz layer on the CPU, through the kernels of `lorentz_rows.c`.

On a small site a tensor operation costs more to call than to compute, and a kernel stands for a dozen of them.
Installing FedAtlas builds the kernels if there is a C compiler.
"""

import ctypes
from importlib.metadata import distributions
from typing import Any

import torch
from torch import Tensor

from fedatlas.models.base import LayerPlan
from fedatlas.models.lorentz_math import MAX_RADIUS, SMALLEST_NORM
from fedatlas.models.sparse import SparseMatrix

#: Flower ships this file without the library, so the two may be of different releases. Count up when a kernel
#: changes.
LIBRARY = "_fedatlas_lorentz_1"
#: The number of each kernel's integers, floats and pointers, which come in that order.
_SIGNATURES = {
    "enter": (1, 2, 4),
    "enter_back": (2, 2, 8),
    "time_of": (2, 0, 3),
    "time_of_back": (2, 0, 5),
    "lift": (4, 0, 7),
    "lift_back": (4, 0, 9),
    "add_centroids": (2, 0, 3),
    "add_centroids_back": (2, 0, 5),
}


def _load() -> Any:
    installed = (file for one in distributions(name="fedatlas") for file in one.files or ())
    if (found := next((file for file in installed if file.stem == LIBRARY), None)) is None:
        return None
    library = ctypes.CDLL(str(found.locate()))
    for name, (integers, floats, pointers) in _SIGNATURES.items():
        kernel = getattr(library, name)
        kernel.argtypes = [ctypes.c_int64] * integers + [ctypes.c_float] * floats + [ctypes.c_void_p] * pointers
        kernel.restype = None
    return library


kernels = _load()


def can_compute(values: Tensor) -> bool:
    return kernels is not None and values.is_cpu and values.dtype == torch.float32 and values.dim() < 3


class CompiledLayer(torch.autograd.Function):
    """With a `space_weight`, `rows` are the space-like parts of the input points.

    Without one it is the first layer: `rows` are X W, and the rows of X, with these `norms`, are tangent vectors.
    """

    @staticmethod
    def forward(
        context: Any,
        rows: Tensor,
        norms: Tensor | None,
        space_weight: Tensor | None,
        time_weight: Tensor,
        bias: Tensor,
        k: Tensor,
        neighbours: list[SparseMatrix],
        plan: LayerPlan,
        learning: bool,
    ) -> Tensor:
        rows, count, width, stride = rows.contiguous(), rows.shape[0], plan.outputs, plan.parts * plan.outputs
        time, factor = rows.new_empty(count), None
        if space_weight is None:
            assert norms is not None and norms.shape == (count, 1) and rows.shape[1] == stride
            norms = norms.float().contiguous()
            projected, factor = rows, rows.new_empty(count)
            kernels.enter(count, SMALLEST_NORM, MAX_RADIUS, *_at(k, norms, time, factor))
        else:
            projected = rows @ space_weight
            kernels.time_of(*rows.shape, *_at(k, rows, time))
        mapping = _at(k, projected, factor, time, time_weight, bias)

        neighbours = neighbours[: plan.neighbour_parts]
        outputs = neighbours[0].shape[0] if neighbours else count
        total, kept = rows.new_zeros(outputs, width), []
        for part in range(plan.parts):
            points, means = rows.new_empty(count, width + 1), None
            kernels.lift(count, width, stride, part * width, *mapping, points.data_ptr())
            if part < len(neighbours):
                assert neighbours[part].shape == (outputs, count)
                means = neighbours[part].times(points)
                kernels.add_centroids(outputs, width, *_at(k, means, total))
            else:
                total += points[:outputs, :width]
            if learning:
                kept.append((points, means))
        context.save_for_backward(rows, space_weight, time_weight, k)
        context.kept = norms, time, factor, neighbours, kept
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, space_weight, time_weight, k = context.saved_tensors
        norms, time, factor, neighbours, kept = context.kept
        gradient, (outputs, width) = gradient.contiguous(), gradient.shape
        count, stride = rows.shape[0], time_weight.shape[1]
        by_mapped, by_time, by_k = rows.new_empty(count, stride), rows.new_zeros(count), rows.new_zeros(1)
        by_time_weight, by_bias = rows.new_zeros(1, stride), rows.new_zeros(stride)
        sums = _at(time, time_weight, by_mapped, by_time, by_time_weight, by_bias, by_k)
        for part, (points, means) in enumerate(kept):
            if means is None:
                by_points = torch.constant_pad_nd(gradient, (0, 1, 0, count - outputs))
            else:
                by_means = torch.empty_like(means)
                kernels.add_centroids_back(outputs, width, *_at(k, means, gradient, by_means, by_k))
                by_points = neighbours[part].transposed.times(by_means)
            kernels.lift_back(count, width, stride, part * width, *_at(points, by_points), *sums)

        if space_weight is None:
            tensors = _at(k, norms, time, factor, rows, by_time, by_mapped, by_k)
            kernels.enter_back(count, stride, SMALLEST_NORM, MAX_RADIUS, *tensors)
            by_rows, by_space_weight = by_mapped, None
        else:
            by_rows, by_space_weight = by_mapped @ space_weight.T, rows.T @ by_mapped
            kernels.time_of_back(*rows.shape, *_at(rows, time, by_time, by_rows, by_k))
        return by_rows, None, by_space_weight, by_time_weight, by_bias, by_k, None, None, None


def _at(*tensors: Tensor | None) -> list[int | None]:
    """Their addresses. The caller keeps the tensors alive."""
    return [None if tensor is None else tensor.data_ptr() for tensor in tensors]
