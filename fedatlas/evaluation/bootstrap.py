"""Scores on resampled test sets. Every model gets the same resamples, so their differences are paired."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedatlas.data.labels import are_classes
from fedatlas.tasks.base import Task

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 4_000_000
_MOST_ROWS = 6000


def resampled_scores(task: Task[Any], models: Sequence[np.ndarray], labels: np.ndarray, seed: int) -> np.ndarray:
    """(models, resamples), from each model's class probabilities."""
    if task.counts_predictions and len(labels) > _MOST_ROWS:
        kinds, counts = _resampled_kinds(models, labels, seed)
        return np.array([task.weighted_score(probabilities[kinds], labels[kinds])(counts) for probabilities in models])
    rows, stands_for = _telling_rows(models, labels, seed) if task.ranks_positives else (slice(None), np.ones(1))
    scores = [task.weighted_score(probabilities[rows], labels[rows]) for probabilities in models]
    classes = labels[rows] if are_classes(labels) else np.zeros(len(labels), np.int64)
    batches = (counts * stands_for[:, None] for counts in _resamples(classes, seed))
    return np.hstack([[score(weights) for score in scores] for weights in batches])


def resampled_ratios(sums: Sequence[tuple[np.ndarray, np.ndarray]], seed: int) -> np.ndarray:
    """(ratios, resamples), from what each row adds to each ratio's numerator and denominator."""
    numerators, denominators = (np.array(side, np.float64) for side in zip(*sums, strict=True))
    batches = _resamples(np.zeros(numerators.shape[1], np.int64), seed)
    return np.hstack([(numerators @ counts) / (denominators @ counts) for counts in batches])


def _telling_rows(models: Sequence[np.ndarray], labels: np.ndarray, seed: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """Of a large test set, a sample stands for the negatives that every model ranks low. They hardly move a score."""
    if len(labels) <= _MOST_ROWS or models[0].shape[1] != 2:
        return slice(None), np.ones(1)
    weights = (labels == 1).astype(np.float64)
    top = min(2 * int(weights.sum()) + _MOST_ROWS // 20, len(labels))
    for probabilities in models:
        weights[np.argpartition(probabilities[:, 1], -top)[-top:]] = 1
    rest = np.random.default_rng(seed).permutation(np.flatnonzero(weights == 0))
    drawn = rest[: _MOST_ROWS // 4]
    weights[drawn] = len(rest) / max(len(drawn), 1)
    return np.flatnonzero(weights), weights[weights > 0]


def _resampled_kinds(models: Sequence[np.ndarray], labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of one label and the same predictions are of one kind. Gives a row of each, and how often it is drawn."""
    kinds, rng = labels, np.random.default_rng(seed)
    for probabilities in models:
        keys = kinds * probabilities.shape[1] + probabilities.argmax(axis=1)
        kinds = (np.bincount(keys).astype(bool).cumsum() - 1)[keys]
    sizes = np.bincount(kinds)
    rows = np.empty(len(sizes), np.intp)
    rows[kinds] = np.arange(len(kinds))
    by_class = np.split(sizes, np.flatnonzero(np.diff(labels[rows])) + 1)
    return rows, np.hstack([rng.multinomial(own.sum(), own / own.sum(), RESAMPLES) for own in by_class]).T.astype(float)


def interval(resampled: np.ndarray) -> tuple[float, float]:
    """The middle 95%."""
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(low), float(high)


def _resamples(labels: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Each class is drawn from itself, so that no resample is without positives."""
    rng, size = np.random.default_rng(seed), len(labels)
    by_class, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    starts, sizes = np.repeat(counts.cumsum() - counts, counts), np.repeat(counts, counts)
    step = max(1, _WEIGHTS_AT_ONCE // size)
    for done in range(0, RESAMPLES, step):
        batch = min(step, RESAMPLES - done)
        drawn = by_class[starts + (rng.random((batch, size)) * sizes).astype(np.int64)]
        yield np.column_stack([np.bincount(rows, minlength=size) for rows in drawn]).astype(np.float64)
