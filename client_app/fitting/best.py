"""The one loop by which a site picks a stopping point, a learning rate or a penalty."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from fedatlas.errors import DivergedError

Model = TypeVar("Model")


class Fitted(NamedTuple, Generic[Model]):
    model: Model
    #: For each held-out row, an output that the row's own label had no say in.
    outputs: np.ndarray


def fit_best(
    attempts: Iterable[Fitted[Model]],
    merit: Callable[[np.ndarray, np.ndarray | slice], float],
    folds: Sequence[np.ndarray] = (),
    patience: int | None = None,
) -> Fitted[Model]:
    """The attempt of the highest merit, or of equals the last. It stops after `patience` attempts that are no better.

    `merit(outputs, rows)` scores those rows. The best of many attempts flatters itself on the rows that picked it, so
    the outputs of each fold, a boolean mask, come from the attempt that is best on the other rows.
    """
    judges: list[np.ndarray | slice] = [slice(None), *(~fold for fold in folds)]
    best: dict[int, Fitted[Model]] = {}
    merits, waited = np.full(len(judges), -np.inf), 0
    for attempt in attempts:
        found = np.array([merit(attempt.outputs, rows) for rows in judges])
        best |= dict.fromkeys(np.flatnonzero(found >= merits).tolist(), attempt)
        merits, waited = np.fmax(merits, found), 0 if best.get(0) is attempt else waited + 1
        if waited == patience:
            break
    if len(best) < len(judges):
        raise DivergedError
    outputs = best[0].outputs.copy()
    for judge, fold in enumerate(folds, start=1):
        outputs[fold] = best[judge].outputs[fold]
    return Fitted(best[0].model, outputs)
