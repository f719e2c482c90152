"""The generalised linear models: how their parameters make logits, and the derivatives of their losses.

A model has `blocks` independent sets of parameters, such as one for each of several labels. A block has an intercept
for each of its logits, and then one or more vectors of slopes. `tie` says which logits each vector adds to.
In a stack of sites, rows and sums have a first dimension for the sites, and a padded row's derivatives are zero.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from fedatlas.models.linear.member import Linear

if TYPE_CHECKING:
    from fedatlas.tasks.base import Task

_VALUES_AT_ONCE = 2**21
#: Under privacy an error counts up to this many standard deviations of the label.
_PRIVATE_REACH = 1.0


class Rows(NamedTuple):
    inputs: np.ndarray  # (rows, inputs)
    labels: np.ndarray
    #: The number of each row's person, or None if no two rows belong together.
    owners: np.ndarray | None


class Derivatives(NamedTuple):
    """Of each row's loss by one block's logits."""

    first: np.ndarray  # (rows, logits)
    second: np.ndarray  # (rows, logits, logits)

    def weighted(self, weights: np.ndarray) -> "Derivatives":
        return Derivatives(self.first * weights[:, None], self.second * weights[:, None, None])


class Family:
    """Logistic regression, for one label or for each of several."""

    #: What the exponential of a coefficient is called, if it has a meaning.
    ratio: str | None = "odds_ratio"
    #: Under privacy, a row counts in full while the second derivative is at most this share of `bounds`' first.
    usual_curvature = 0.45
    #: Under privacy, the longest step. There is no going back, since the noise would hide that a step went too far.
    trust_radius = np.inf

    def __init__(self, task: "Task[Any]", inputs: int, outputs: int) -> None:
        self.task, self.inputs, self.outputs = task, inputs, outputs

    @property
    def blocks(self) -> int:
        return 1 if self.task.is_binary(self.outputs) else self.outputs

    @cached_property
    def tie(self) -> np.ndarray:
        """(vectors of slopes, logits)"""
        return np.eye(1)

    @property
    def intercepts(self) -> int:
        return int(self.tie.shape[1])

    @property
    def size(self) -> int:
        """How many parameters a block has."""
        return self.intercepts + len(self.tie) * self.inputs

    @cached_property
    def penalty(self) -> np.ndarray:
        """The matrix of the squared length of a block's slopes."""
        return np.eye(len(self.tie) * self.inputs)

    def outcomes(self, classes: Sequence[Any], label: str) -> list[str]:
        """What each vector of slopes, of each block, predicts."""
        return [f"{label}={classes[1]}"] if self.task.is_binary(self.outputs) else list(map(str, classes))

    def model(self, parameters: np.ndarray, centre: np.ndarray) -> Linear:
        """`parameters` is (blocks, size), for inputs less `centre`. An output that has no logit stays at zero."""
        intercepts, slopes = parameters[:, : self.intercepts].ravel(), parameters[:, self.intercepts :]
        model, free = Linear(np.zeros((self.inputs, self.outputs)), np.zeros(self.outputs)), -len(intercepts)
        weights = np.einsum("bki,kl->ibl", slopes.reshape(self.blocks, -1, self.inputs), self.tie)
        model.weights[:, free:] = weights = weights.reshape(self.inputs, -1)
        model.intercepts[free:] = intercepts - centre @ weights
        return model

    def at_site(self, model: Linear, rows: Rows) -> Linear:
        """The joint model with any parameters that each site estimates from its own training rows."""
        return model

    def derivatives(self, logits: np.ndarray, labels: np.ndarray) -> Iterator[Derivatives]:
        """For each block. `logits` is (rows, outputs)."""
        first, second = self.task.derivatives(self.task.of_trees(logits), labels)
        return (Derivatives(first[:, at, None], second[:, at, None, None]) for at in range(-self.blocks, 0))

    def bounded_derivatives(self, logits: np.ndarray, labels: np.ndarray) -> Iterator[Derivatives]:
        """Those that `bounds` holds for."""
        return self.derivatives(logits, labels)

    def bounds(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the greatest norms that its first and second derivatives can have, whatever its label."""
        chances = self.task.of_trees(logits)[:, -self.blocks :]
        return np.linalg.norm(np.maximum(chances, 1 - chances), axis=1), np.linalg.norm(chances - chances**2, axis=1)

    def dispersions(self, first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For each site, the variance of the gradient over the Hessian. It is 1 where the loss is a log-likelihood."""
        return np.ones(len(counts))

    def on_new_rows(self, dispersion: float, hessian: np.ndarray, freedom: float) -> float:
        """Correct the training rows' dispersion, which a fit with many degrees of freedom drives towards zero."""
        return max(dispersion, 1.0)

    def sums(self, point: np.ndarray, sites: Sequence[Rows]) -> Iterator[tuple[np.ndarray, ...]]:
        """For each block at these parameters: each site's gradient, Hessian, and variance of the gradient."""
        counts = np.array([len(rows.labels) for rows in sites])
        inputs = sites[0].inputs if len(sites) == 1 else np.concatenate([rows.inputs for rows in sites])
        logits, inputs = self.model(point, np.zeros(self.inputs)).logits(inputs), _padded(inputs, counts)
        for derivatives in self.derivatives(logits, np.concatenate([rows.labels for rows in sites])):
            first, second = (_padded(part, counts) for part in derivatives)
            hessian = self.hessian(inputs, second)
            variance = self.dispersions(first, counts)[:, None, None] * hessian
            for site, rows in enumerate(sites):
                if rows.owners is not None:
                    of_people = self.unit_gradients(rows.inputs, first[site, : counts[site]], rows.owners)
                    variance[site] = of_people.T @ of_people
            yield self.gradient(inputs, first), hessian, variance

    def gradient(self, inputs: np.ndarray, first: np.ndarray) -> np.ndarray:
        slopes = (self.tie @ first.mT @ inputs).reshape(*inputs.shape[:-2], -1)
        return np.concatenate([first.sum(axis=-2), slopes], axis=-1)

    def unit_gradients(self, inputs: np.ndarray, first: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """(owners, size): the gradient of each owner's rows."""
        by_owner = grouping(owners)
        return np.hstack([by_owner @ first, *(by_owner.multiply(one) @ inputs for one in self.tie @ first.T)])

    def hessian(self, inputs: np.ndarray, second: np.ndarray) -> np.ndarray:
        logits, vectors, (*sites, count, width) = self.intercepts, len(self.tie), inputs.shape
        mixed, slopes = np.zeros((*sites, logits * vectors, width)), np.zeros((*sites, vectors, width, vectors, width))
        for start in range(0, count, step := max(_VALUES_AT_ONCE // width, 1)):
            rows = inputs[..., start : start + step, :].astype(np.float64)
            half_tied = second[..., start : start + step, :, :] @ self.tie.T
            mixed += half_tied.reshape(*rows.shape[:-1], -1).mT @ rows
            tied = self.tie @ half_tied
            for one, other in combinations_with_replacement(range(vectors), 2):
                slopes[..., one, :, other, :] += (rows * tied[..., one, other, None]).mT @ rows
                slopes[..., other, :, one, :] = slopes[..., one, :, other, :]
        mixed = mixed.reshape(*sites, logits, -1)
        halves = (second.sum(axis=-3), mixed), (mixed.mT, slopes.reshape(*sites, vectors * width, -1))
        return np.concatenate([np.concatenate(half, axis=-1) for half in halves], axis=-2)


class Softmax(Family):
    """Logistic regression of each class against the first."""

    @property
    def blocks(self) -> int:
        return 1

    @cached_property
    def tie(self) -> np.ndarray:
        return np.eye(self.outputs - 1)

    @cached_property
    def penalty(self) -> np.ndarray:
        """Each class's slopes are measured from the mean over all classes, so it does not matter which is first."""
        return np.kron((self.outputs * self.tie - 1) / (self.outputs - 1), np.eye(self.inputs))

    def outcomes(self, classes: Sequence[Any], label: str) -> list[str]:
        return [f"{label}={name} vs {classes[0]}" for name in classes[1:]]

    def derivatives(self, logits: np.ndarray, labels: np.ndarray) -> Iterator[Derivatives]:
        outputs = self.task.of_trees(logits)
        chances = outputs[:, 1:, None]
        yield Derivatives(self.task.derivatives(outputs, labels)[0][:, 1:], chances * (self.tie - chances.mT))

    def bounds(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = self.task.of_trees(logits)[:, 1:]
        squares, cubes = (chances**2).sum(axis=1), (chances**3).sum(axis=1)
        first = squares + (1 - 2 * chances.min(axis=1)).clip(0)
        return np.sqrt(first), np.sqrt((squares - 2 * cubes + squares**2).clip(0))


class LeastSquares(Family):
    ratio = None
    usual_curvature = 1.1
    trust_radius = 0.7 * _PRIVATE_REACH

    def bounded_derivatives(self, logits: np.ndarray, labels: np.ndarray) -> Iterator[Derivatives]:
        """Huber's loss, which has no bias while the errors are symmetric."""
        errors = logits - labels
        yield Derivatives(errors.clip(-_PRIVATE_REACH, _PRIVATE_REACH), 1.0 * (abs(errors) < _PRIVATE_REACH)[..., None])

    def bounds(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(logits), _PRIVATE_REACH), np.ones(len(logits))

    def dispersions(self, first: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return np.asarray((first**2).sum(axis=(1, 2)) / counts.clip(1))

    def on_new_rows(self, dispersion: float, hessian: np.ndarray, freedom: float) -> float:
        rows = float(hessian[0, 0])
        return dispersion * max(rows, 1) / max(rows - freedom, 1)


def _padded(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From the sites' rows end to end, to (sites, the most rows, ...) with zeros after each site's own."""
    if len(counts) == 1:
        return rows[None]
    padded = np.zeros((len(counts), counts.max(), *rows.shape[1:]), rows.dtype)
    padded[np.arange(counts.max()) < counts[:, None]] = rows
    return padded


def grouping(owners: np.ndarray, size: int | None = None) -> sparse.csr_array:
    """(owners, rows): the matrix that adds up each owner's rows."""
    count = len(owners)
    return sparse.csr_array((np.ones(count), (owners, np.arange(count))), (size or owners.max(initial=0) + 1, count))
