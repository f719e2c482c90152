"""geoopt's Lorentz model <x, x> = -x_t² + |x_s|² = -K, whose curvature is -1/K. `k` here is always K.

A point is held as its space-like part. Its time-like coordinate follows from that, so it cannot leave the
manifold, even while K is being learned.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from fedatlas.models.sparse import SparseMatrix

#: Beyond this distance from the origin, in units of √K, float32 no longer resolves nearby points.
MAX_RADIUS = 3.0
SMALLEST_NORM = 1e-6


def time_of(space: Tensor, k: Tensor) -> Tensor:
    """x_t = √(|x_s|² + K), of shape (nodes, 1). geoopt would copy the whole point for it."""
    norms = torch.linalg.vector_norm(space, dim=-1, keepdim=True)
    return torch.addcmul(k, norms, norms).sqrt()


def exponential_map(norms: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """For tangent vectors v at the origin with these norms: x_t, and the factor c in x_s = c v.

    The map is the same in every direction, so it is taken along one axis. That lets a sparse v stay sparse.
    """
    norms = norms.clamp_min(SMALLEST_NORM)
    with _manifold() as lorentz:
        time, length = lorentz.expmap0(pad(norms.minimum(MAX_RADIUS * k.sqrt()), (1, 0)), k=k).split(1, dim=-1)
    return time, length / norms


def centroid(weights: SparseMatrix, space: Tensor, k: Tensor) -> Tensor:
    """√K s / √(-<s, s>) with s = Σ_j w_ij x_j: the point nearest to the x_j in squared Lorentz distance.

    Each row of `weights` sums to 1, so -<s, s> ≥ K. The clamp only undoes rounding far from the origin.
    """
    with _manifold() as lorentz:
        mean = weights @ torch.cat([time_of(space, k), space], dim=-1)
        return mean[..., 1:] * (lorentz.inner(mean, mean, keepdim=True) / -k).clamp_min(1).rsqrt()


@contextmanager
def _manifold() -> Iterator[Any]:
    """The functions behind `geoopt.Lorentz`. That class makes K a parameter of its own, which cuts it off from ours."""
    from geoopt.manifolds.lorentz import math  # slow to import, and most runs never need it

    # TorchScript would rewrite them after a few calls, and a resumed run would then round differently.
    with torch.jit.optimized_execution(False):
        yield math
