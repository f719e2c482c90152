"""The one loop by which a site picks a stopping point, a learning rate or a penalty."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fedatlas.errors import DivergedError
from fedatlas.tasks.base import Task

Model = TypeVar("Model")


class Fitted(NamedTuple, Generic[Model]):
    model: Model
    #: For each held-out row, an output that the row's own label had no say in.
    outputs: np.ndarray


def fit_best(
    attempts: Iterable[Fitted[Model]],
    judge: Callable[[np.ndarray], np.ndarray],
    folds: Sequence[np.ndarray] = (),
    patience: int | None = None,
) -> Fitted[Model]:
    """The attempt of the highest merit, or of equals the last. It stops after `patience` attempts that are no better.

    The best of many attempts flatters itself on the rows that picked it, so the outputs of each fold, a boolean mask,
    come from the attempt that is best on the other rows. `judge` gives the merit on all rows, then without each fold.
    """
    best: dict[int, Fitted[Model]] = {}
    merits, waited = np.full(1 + len(folds), -np.inf), 0
    for attempt in attempts:
        found = judge(attempt.outputs)
        best |= dict.fromkeys(np.flatnonzero(found >= merits).tolist(), attempt)
        merits, waited = np.fmax(merits, found), 0 if best.get(0) is attempt else waited + 1
        if waited == patience:
            break
    if len(best) < len(merits):
        raise DivergedError
    outputs = best[0].outputs.copy()
    for number, fold in enumerate(folds, start=1):
        outputs[fold] = best[number].outputs[fold]
    return Fitted(best[0].model, outputs)


def steady_judge(
    task: Task[Any], labels: np.ndarray, folds: Sequence[np.ndarray], balance: float = 0, counts: np.ndarray | int = 1
) -> Callable[[np.ndarray], np.ndarray]:
    """It adds up the task's `steady_merits`, with classes weighted as in training. A row stands for `counts` rows."""
    weights = counts * np.array([np.ones(len(labels)), *(~fold for fold in folds)])
    for own in weights if labels.dtype.kind in "iu" else ():
        own *= (np.bincount(labels, own).clip(1) ** -balance)[labels]
    return lambda outputs: weights @ task.steady_merits(outputs, labels)
