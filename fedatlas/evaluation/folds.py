"""Folds for cross-validation."""

import numpy as np

from fedatlas.data.graph import Split
from fedatlas.data.labels import strata

FOLDS = 5


def folds_of(*splits: Split) -> list[np.ndarray]:
    """A boolean mask for each fold, over the splits' rows end to end. A person's rows stay together."""
    classes = np.concatenate([strata(split.labels) for split in splits])
    people = np.arange(len(classes))
    if all(split.entities is not None for split in splits):
        people = np.concatenate([np.asarray(split.entities) for split in splits])
    _, first_rows, person_of = np.unique(people, return_index=True, return_inverse=True)
    # People are dealt in the order of their classes, so that each fold gets its share of a rare one.
    places = np.argsort(np.argsort(classes[first_rows], kind="stable"))
    return [places[person_of] % FOLDS == fold for fold in range(min(FOLDS, len(places)))]
