"""A blend's arithmetic: intercepts, and weights that leave a prior as far as held-out errors justify."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import nnls

from fedatlas.tasks.base import Task

#: The precision of an intercept's prior, which is centred on zero.
_INTERCEPT_PRECISION = 4.0
_NEWTON_STEPS = 10


def own_intercepts(task: Task[Any], outputs: np.ndarray, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What to add to a model's logits, one number for each output, so that its mean is the site's own.

    Each row stands for `counts` rows.
    """
    shift = np.zeros(outputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        first, second = (counts @ one for one in task.derivatives(task.shifted(outputs, shift), labels))
        # Half a step, since a softmax ties the outputs together.
        shift -= ((first + _INTERCEPT_PRECISION * shift) / (2 * second + _INTERCEPT_PRECISION)).clip(-1, 1)
    return shift


def error_products(task: Task[Any], models: Sequence[np.ndarray], labels: np.ndarray) -> np.ndarray:
    """(models, models). For weights w that add up to 1, w' P w / 2 is about the blend's negative log-likelihood.

    The errors are scaled by their size on the rows where the models disagree, as only those tell the models apart.
    """
    return products_by_rows(task, models, labels)(slice(None))


def products_by_rows(
    task: Task[Any], models: Sequence[np.ndarray], labels: np.ndarray, counts: np.ndarray | float = 1.0
) -> Callable[[np.ndarray | slice], np.ndarray]:
    """From a choice of the rows to their `error_products`. A row stands for `counts`, and is worked out once."""
    errors = np.array([task.derivatives(outputs, labels)[0] for outputs in models], np.float64)
    disagreement, squares = errors.var(axis=0), np.einsum("mrc,mrc->rc", errors, errors) / len(models)
    scales = np.array([np.einsum("rc,rc->r", disagreement, squares), np.einsum("rc->r", disagreement)]) * counts
    errors *= np.sqrt(counts).reshape(-1, 1)
    copies = 2 if task.is_binary(models[0].shape[1]) else 1

    def of(rows: np.ndarray | slice) -> np.ndarray:
        chosen = np.arange(len(labels))[rows]
        own, (size, total) = errors.take(chosen, axis=1).reshape(len(models), -1), scales.take(chosen, 1).sum(1) + 1e-9
        return np.asarray(own @ own.T / (copies * size / total))

    return of


def blend_weights(products: np.ndarray, prior: np.ndarray, precision: float) -> np.ndarray:
    """The weights, none negative and with a sum of 1, that minimise w' P w + precision |w - prior|²."""
    values, vectors = np.linalg.eigh(products)
    errors = np.sqrt(values.clip(0))[:, None] * vectors.T
    # Since the weights add up to 1, w - prior is linear in w, and the least point can be found at any scale.
    terms = np.vstack([errors, precision**0.5 * (np.eye(len(prior)) - prior[:, None])])
    terms /= np.abs(terms).max() or 1
    weights = nnls(np.vstack([terms, np.ones(len(prior))]), np.append(np.zeros(len(terms)), 1))[0]
    return np.asarray(weights / weights.sum())


def evidence_for_the_last(products: np.ndarray, prior: np.ndarray, precision: float) -> float:
    """In nats: how much better the last model does alone than the best blend, which pays for leaving its prior."""
    weights = blend_weights(products, prior, precision)
    return float(weights @ products @ weights + precision * np.square(weights - prior).sum() - products[-1, -1]) / 2


def covariance_with_labels(task: Task[Any], outputs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The summed covariance of outputs and labels, and its variance had the labels been shuffled."""
    if len(labels) < 2:
        return 0.0, 0.0
    mean = outputs.mean(axis=0)
    targets = -task.derivatives(np.tile(mean, (len(labels), 1)), labels)[0]
    outputs, targets = outputs - mean, targets - targets.mean(axis=0)
    variance = ((outputs.T @ outputs) * (targets.T @ targets)).sum() / (len(labels) - 1)
    return float((outputs * targets).sum()), max(float(variance), 0.0)
