"""A loss as a quadratic around one point, and its minimum under a ridge penalty."""

import numpy as np
from scipy import linalg

from fedatlas.models.linear.families import Family

#: Sums travel as float32, so a curvature under this share of the largest is rounding.
_FLAT = 2e-6
_PENALTIES = np.logspace(-1, 6, 281)


class Quadratic:
    """Of one block of a family. It works in a basis in which both the Hessian and the penalty are diagonal."""

    def __init__(self, family: Family, point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> None:
        free = family.intercepts
        flat = _FLAT * hessian.diagonal().max(initial=0) + 1e-12
        of_intercepts, axes = np.linalg.eigh(hessian[:free, :free])
        # How the best intercepts follow the slopes.
        following = axes / of_intercepts.clip(flat) @ axes.T @ hessian[:free, free:]
        centred = hessian[free:, free:] - hessian[free:, :free] @ following
        of_slopes, slope_axes = linalg.eigh(centred, family.penalty) if len(family.tie) > 1 else np.linalg.eigh(centred)
        self._is_constant = np.pad(centred.diagonal() <= flat, (free, 0))
        self.point, self.hessian = point, hessian
        self.basis = np.block([[axes, -following @ slope_axes], [np.zeros((len(slope_axes), free)), slope_axes]])
        curvatures = np.concatenate([of_intercepts, of_slopes])
        #: The directions of the basis that the data say something of. Collinear inputs leave some that they do not.
        self.known = curvatures > flat
        self._curvatures, self._gradient = self.known * curvatures, self.known * (gradient @ self.basis)
        self._slopes = np.concatenate([np.zeros(free), point[free:] @ family.penalty @ slope_axes])
        self._is_slope = np.arange(len(point)) >= free

    def minimum(self, l2: float) -> np.ndarray:
        return np.asarray(self.point - self.basis @ ((self._gradient + l2 * self._slopes) * self._inverses(l2)))

    def covariance(self, l2: float, variance: np.ndarray) -> np.ndarray:
        """Of `minimum`, if the gradient has this variance. What the penalty may have hidden is counted in."""
        inverses, dispersion = self._inverses(l2), self.dispersion(variance)
        meat = self.basis.T @ variance @ self.basis * np.outer(self.known, self.known)
        meat += np.diag(dispersion * l2 * self._is_slope)
        return np.asarray(self.basis * inverses @ meat @ (self.basis * inverses).T)

    def dispersion(self, variance: np.ndarray) -> float:
        """The mean, over the known directions, of the gradient's variance over the curvature."""
        ratios = ((variance @ self.basis) * self.basis).sum(axis=0) * self._inverses(0)
        return max(float(ratios.sum() / max(self.known.sum(), 1)), 1e-9)

    def freedom(self, l2: float) -> float:
        """The effective number of parameters under this penalty."""
        return float(self._curvatures @ self._inverses(l2))

    def likeliest_l2(self, dispersion: float) -> float:
        """The penalty whose normal prior on the slopes has the greatest marginal likelihood (MacKay 1992)."""
        curvatures = self._curvatures[self._is_slope, None] / dispersion
        pulls = curvatures * self._slopes[self._is_slope, None] - self._gradient[self._is_slope, None] / dispersion
        evidence = pulls**2 / (curvatures + _PENALTIES) - np.log1p(curvatures / _PENALTIES)
        return float(dispersion * _PENALTIES[evidence.sum(axis=0).argmax()])

    def unknown(self, l2: float) -> np.ndarray:
        """(size, directions) along which nothing is estimated.

        With no penalty they are all that change no row's logits. A penalty shares an effect among collinear inputs,
        which leaves only the constant ones.
        """
        return np.asarray(np.eye(len(self.point))[:, self._is_constant] if l2 else self.basis[:, ~self.known])

    def _inverses(self, l2: float) -> np.ndarray:
        total = self._curvatures + l2 * self._is_slope
        return np.divide(1, total, out=np.zeros_like(total), where=total > 0)
