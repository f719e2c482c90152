"""Logistic regression with scikit-learn's objective and stopping rule, for all the folds of a cross-validation at once.

On a few hundred rows, scikit-learn spends most of a fit in Python, and takes longer to import than to fit.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fedatlas.data.graph import Features
from fedatlas.models.linear.member import Linear

MOST_STEPS = 60
_FLAT_GRADIENT, _HALVINGS = 1e-4, 30
#: The logit of a class that a fit has no label of.
_UNSEEN = -20.0


def logistic_path(
    rows: Features, labels: np.ndarray, counts: np.ndarray, classes: int, inverse_penalties: Sequence[float]
) -> Iterator[list[Linear]]:
    """For each penalty, a model for each row of `counts`, which says how much each example counts.

    The steps are conjugate gradients. Arrays are (fits, classes, ...), and the last of the weights is the intercept.
    """
    hits, totals = labels == np.arange(classes)[:, None], counts.sum(axis=1).clip(1e-9)[:, None, None]
    shares, seen = counts[:, None] / totals, counts @ hits.T > 0
    # Of two classes the first keeps a logit of zero, as in a model with a single log-odds.
    free = (seen & ((seen.cumsum(axis=1) > 1) | (seen.sum(axis=1, keepdims=True) > 2)))[..., None]
    weights = np.zeros((*seen.shape, rows.shape[1] + 1))
    weights[~seen, -1] = _UNSEEN
    # Centred columns need far fewer steps. The means are taken off the products, so sparse rows stay sparse.
    means, has_penalty = rows.sum(axis=0) / max(len(labels), 1), np.append(np.ones(rows.shape[1]), 0)
    rows, logits = rows.astype(np.float32), weights[..., -1:].repeat(len(labels), axis=2)

    def intercepts(weights: np.ndarray) -> np.ndarray:
        return np.asarray(weights[..., -1] - weights[..., :-1] @ means)

    def scored(logits: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chances of the classes, and each fit's loss."""
        logits = logits - logits.max(axis=1, keepdims=True)
        sums = (odds := np.exp(logits)).sum(axis=1, keepdims=True)
        loss = _dot(shares, np.log(sums)) - _dot(shares * hits, logits)
        return odds / sums, loss + _dot(ridge * weights, weights) / 2

    for inverse_penalty in inverse_penalties:
        ridge, direction, before = has_penalty / (inverse_penalty * totals), 0 * weights, 0 * weights
        chances, loss = scored(logits, weights)
        for _ in range(MOST_STEPS):
            level = (errors := (chances - hits) * shares).sum(axis=2, keepdims=True)
            gradient = (np.dstack([_times(errors, rows) - level * means, level]) + ridge * weights) * free
            if np.abs(gradient).max() < _FLAT_GRADIENT:
                break
            carried = _dot(gradient, gradient - before).clip(0) / _dot(before, before).clip(1e-30)
            direction, before = carried * direction - gradient, gradient
            moves = _times(direction[..., :-1], rows.T) + intercepts(direction)[..., None]
            spread = moves - (chances * moves).sum(axis=1, keepdims=True)
            curvature = _dot(shares * chances * spread, spread) + _dot(ridge * direction, direction)
            size = -_dot(gradient, direction) / curvature.clip(1e-30)
            for _ in range(_HALVINGS):  # Newton's step along the line may overshoot
                moved = logits + size * moves, weights + size * direction
                chances, new_loss = scored(*moved)
                if not (is_worse := new_loss > loss + 1e-12).any():
                    break
                size[is_worse] /= 2
            (logits, weights), loss = moved, new_loss
        yield list(map(Linear, weights[..., :-1].swapaxes(1, 2), intercepts(weights)))


def _times(stack: np.ndarray, matrix: Features) -> np.ndarray:
    """In float32, which halves the time of a step."""
    product = np.concatenate(stack, dtype=np.float32) @ matrix
    return np.ascontiguousarray(product, np.float64).reshape(*stack.shape[:2], -1)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One for each fit, in a shape that multiplies a stack."""
    return np.asarray(first.reshape(len(first), 1, -1) @ second.reshape(len(first), -1, 1))
