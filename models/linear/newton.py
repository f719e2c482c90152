"""Newton's method on sums. Each round the sites send their gradients and Hessians, and the server takes one step."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fedatlas.models.linear.families import Family, Rows
from fedatlas.models.linear.member import Linear
from fedatlas.models.linear.quadratic import Quadratic
from fedatlas.models.linear.settings import LinearSettings
from fedatlas.models.solver import Solver

#: No parameter moves further in a round. A Newton step for a rare input can be in the hundreds.
_LARGEST_STEP = 3.0
#: With this many events for each coefficient, the reported estimates have no penalty (Peduzzi et al. 1996).
_EVENTS_A_COEFFICIENT = 10
#: With fewer they have at most this one, under which a category's log odds ratio has a standard deviation of 2.
WEAK_L2 = 0.5
#: A masked round that is repeated needs another model, and the server's nudge is in proportion to the parameters.
_START = 1e-3


class State:
    """One group's fit. Its arrays are views of `values`, and each matrix is stored as by `packed`."""

    def __init__(self, family: Family, values: np.ndarray | None = None, *, with_variance: bool = True) -> None:
        length, layout = _layout(family.blocks, family.size, family.inputs, with_variance)
        self.values = np.zeros(length, np.float32) if values is None else values
        if self.values.shape != (length,):
            raise ValueError("the linear model does not fit this job")
        parts = (self.values[span].reshape(shape) for span, shape in layout)
        #: How many sums have gone into it, and the weight of the sites that sent the last.
        self.steps, self.weight = next(parts), next(parts)
        #: Under privacy: the usual length of a row of inputs.
        self.radius = next(parts)
        #: Three figures for each block, which are the solver's own.
        self.figures = next(parts)
        #: What is taken from the inputs.
        self.centre = next(parts)
        #: The parameters at which the sites take the next sums, and those that predict.
        self.point, self.fitted = next(parts), next(parts)
        #: The parameters at which the loss has this gradient, Hessian and variance of the gradient.
        self.anchor, self.gradient, self.hessian, self.variance = parts

    @property
    def step(self) -> int:
        return int(self.steps[0])


@cache
def _layout(
    blocks: int, size: int, inputs: int, with_variance: bool
) -> tuple[int, list[tuple[slice, tuple[int, ...]]]]:
    """The length of a `State`, and the place and shape of each of its arrays."""
    vector, matrix = (blocks, size), (blocks, size * (size + 1) // 2)
    shapes = [(1,), (1,), (1,), (3, blocks), (inputs,), *[vector] * 4, matrix, matrix if with_variance else (blocks, 0)]
    ends = np.cumsum([np.prod(shape) for shape in shapes]).tolist()
    return ends[-1], list(zip(map(slice, [0, *ends], ends), shapes, strict=True))


class Estimates(NamedTuple):
    """One block's parameters as they are reported."""

    values: np.ndarray
    #: A contrast has the largest of the variances that these give it.
    covariances: tuple[np.ndarray, ...]
    #: (size, directions). A contrast that changes along one of these cannot be estimated.
    unknown: np.ndarray
    l2: float
    converged: bool


class LinearSolver(Solver):
    def __init__(self, settings: LinearSettings, family: Family) -> None:
        self.settings, self.family = settings, family

    def state(self, values: np.ndarray | None = None) -> State:
        return State(self.family, values)

    def model(self, state: State) -> Linear:
        return self.family.model(state.fitted, state.centre)

    @abstractmethod
    def estimates(self, state: State) -> Iterator[Estimates]:
        """For each block."""

    def start(self) -> np.ndarray:
        state = self.state()
        state.point[:] = _START
        return state.values

    def restart(self, values: np.ndarray) -> np.ndarray:
        """The sites' data may have changed, so only the parameters are kept."""
        earlier, state = self.state(values), self.state()
        state.centre[:] = earlier.centre
        state.point[:] = state.fitted[:] = earlier.fitted
        return state.values

    def adjustable(self, values: np.ndarray) -> np.ndarray:
        return self.state(values).point.reshape(-1)

    def parameters(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return self.model(self.state(values)).arrays()


class Newton(LinearSolver):
    """With exact sums. It converges to the reported estimates, and what predicts is shrunk from those."""

    def sums_size(self, values: np.ndarray) -> int:
        state = self.state(values)
        return int(state.gradient.size + state.hessian.size + state.variance.size)

    def sums(self, state: State, sites: Sequence[Rows]) -> np.ndarray:
        """A row for each site."""
        blocks = self.family.sums(state.point.astype(np.float64), sites)
        return np.hstack([part for one in blocks for part in (one[0], packed(one[1]), packed(one[2]))])

    def take(self, values: np.ndarray, sums: np.ndarray, weight: float) -> None:
        state, size = self.state(values), self.family.size
        same_sites = state.weight[0] == np.float32(weight)
        for block, own in enumerate(sums.reshape(self.family.blocks, -1)):
            if not (same_sites and self._went_too_far(state, block, own[:size])):
                state.anchor[block], state.gradient[block] = state.point[block], own[:size]
                state.hessian[block], state.variance[block] = own[size:].reshape(2, -1)
                self._step(state, block)
        state.steps += 1
        state.weight[:] = weight

    def estimates(self, state: State) -> Iterator[Estimates]:
        for block, (_, l2, _) in enumerate(state.figures.T.tolist()):
            quadratic, variance = self._quadratic(state, block), unpacked(state.variance[block])
            dispersion, values = quadratic.dispersion(variance), quadratic.minimum(l2)
            # The variance over people is too small for an input that few of them have.
            modelled = min(dispersion, 1) * quadratic.hessian
            covariances = quadratic.covariance(l2, variance), quadratic.covariance(l2, modelled)
            step = state.point[block] - state.anchor[block]
            converged = step @ quadratic.hessian @ step < 0.1 * dispersion
            yield Estimates(values, covariances, quadratic.unknown(l2), l2, bool(converged))

    def _step(self, state: State, block: int) -> None:
        quadratic, family = self._quadratic(state, block), self.family
        dispersion = quadratic.dispersion(unpacked(state.variance[block]))
        followed = reported = shrinking = self.settings.l2
        if followed is None or reported is None or shrinking is None:
            freedom = quadratic.freedom(state.figures[0, block]) if state.step else 0.0
            dispersion = family.on_new_rows(dispersion, quadratic.hessian, freedom)
            shrinking = quadratic.likeliest_l2(dispersion)
            # The intercepts' curvature is about the number of events. It falls as the fit goes on.
            events = np.trace(quadratic.hessian[: family.intercepts, : family.intercepts])
            is_scarce = state.figures[0, block] > 0 or events < _EVENTS_A_COEFFICIENT * quadratic.known.sum()
            followed, reported = (shrinking, min(shrinking, WEAK_L2 * dispersion)) if is_scarce else (0.0, 0.0)
        state.figures[:2, block] = followed, reported
        state.point[block] += shortened(quadratic.minimum(followed) - quadratic.point)
        state.fitted[block] = quadratic.minimum(shrinking)

    def _went_too_far(self, state: State, block: int, gradient: np.ndarray) -> bool:
        """If the loss now rises along the last step faster than it fell at its start, go back part of the way."""
        free, step = self.family.intercepts, state.point[block] - state.anchor[block].astype(np.float64)
        pull = state.figures[0, block] * (self.family.penalty @ step[free:])
        before = state.gradient[block] @ step + state.anchor[block, free:] @ pull
        after = gradient @ step + state.point[block, free:] @ pull
        if not after > -before > 1:
            return False
        state.point[block] = state.fitted[block] = state.anchor[block] + step * max(before / (before - after), 0.25)
        return True

    def _quadratic(self, state: State, block: int) -> Quadratic:
        anchor, gradient = state.anchor[block].astype(np.float64), state.gradient[block].astype(np.float64)
        return Quadratic(self.family, anchor, gradient, unpacked(state.hessian[block]))


def shortened(step: np.ndarray) -> np.ndarray:
    return np.asarray(step / max(np.abs(step).max() / _LARGEST_STEP, 1))


def packed(matrix: np.ndarray) -> np.ndarray:
    """The upper triangle of a symmetric matrix, scaled so that its length is the matrix's Frobenius norm."""
    rows, columns, scales = _triangle(matrix.shape[-1])
    return np.asarray(matrix[..., rows, columns] * scales)


def unpacked(triangle: np.ndarray) -> np.ndarray:
    size = int((2 * len(triangle)) ** 0.5)
    (rows, columns, scales), matrix = _triangle(size), np.empty((size, size))
    matrix[rows, columns] = matrix[columns, rows] = triangle / scales
    return matrix


@cache
def _triangle(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.triu_indices(size)
    return rows, columns, np.where(rows == columns, 1, 2**0.5)
