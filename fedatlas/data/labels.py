"""Labels in their four forms.

Classes are int64 numbers, and negative where unknown. An amount is a float32 column, on the scale that it is fitted on.
Several labels are float32 columns of 0 and 1. A time until an event is two float32 columns: 1 if the event was seen
and 0 if not, and the time's position on the schema's grid, negated. So the functions here take it for one label that
holds or not, beside one that never holds. All but classes are NaN where unknown.
"""

import numpy as np

from fedatlas.settings.dataset import AMOUNT_BANDS

#: The quintiles of a standard normal. They are public, so no label has a say in another's band.
_BAND_ENDS = (-0.84, -0.25, 0.25, 0.84)
assert len(_BAND_ENDS) == AMOUNT_BANDS - 1


def are_classes(labels: np.ndarray) -> bool:
    return labels.ndim == 1


def is_labelled(labels: np.ndarray) -> np.ndarray:
    return labels >= 0 if are_classes(labels) else ~np.isnan(labels).all(axis=1)


def with_unlabelled(labels: np.ndarray, count: int) -> np.ndarray:
    """Append `count` rows that have no label."""
    rest = np.full((count, *labels.shape[1:]), -1 if are_classes(labels) else np.nan, labels.dtype)
    return np.concatenate([labels, rest])


def strata(labels: np.ndarray) -> np.ndarray:
    """A class for each row, from that row alone: an amount's band, or one of several labels, from 1, or 0 for none."""
    if are_classes(labels):
        return labels
    if labels.shape[1] == 1:
        found = np.searchsorted(_BAND_ENDS, labels[:, 0])
    else:
        has = labels == 1
        # The first of them would hide a label that seldom comes alone.
        turn = has @ np.arange(labels.shape[1]) % has.sum(axis=1).clip(1)
        found = has.any(axis=1) * (1 + (has.cumsum(axis=1) > turn[:, None]).argmax(axis=1))
    return np.where(is_labelled(labels), found, -1)


def rare_count(labels: np.ndarray) -> int:
    """Count the labels that limit a comparison: those outside the commonest class, or every amount."""
    if are_classes(labels):
        return len(labels) - int(np.bincount(labels).max(initial=0))
    if labels.shape[1] == 1:
        return len(labels) if len(labels) and np.ptp(labels) else 0
    return int(np.minimum((labels == 1).sum(axis=0), (labels == 0).sum(axis=0)).sum())
