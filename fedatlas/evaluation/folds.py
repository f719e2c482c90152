"""Folds for cross-validation, within a site and across sites, and samples of a split that is too large."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fedatlas.data.graph import AccountRows, SiteData, Split
from fedatlas.data.labels import strata
from fedatlas.seeds import derive_seed

FOLDS = 5

Splits = TypeVar("Splits", SiteData, AccountRows)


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


def thinned(labels: np.ndarray, limit: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `limit` rows, and how many each stands for. The commonest classes are thinned first."""
    if len(labels) <= limit:
        return np.arange(len(labels)), np.ones(len(labels))
    classes = strata(labels)
    counts, most = np.bincount(classes), limit
    while (excess := np.minimum(counts, most).sum() - limit) > 0 and most > 1:
        most = max(1, min(most, counts.max()) - math.ceil(excess / len(counts)))
    rng = np.random.default_rng(derive_seed(seed, "tree rows"))
    drawn = [rng.permutation(np.flatnonzero(classes == label))[:most] for label in range(len(counts))]
    rows = np.sort(np.concatenate(drawn))
    return rows, np.maximum(counts / most, 1)[classes[rows]]


def left_out(data: SiteData) -> SiteData:
    """The site with no labels to learn from. Its rows become test rows, unless an earlier graph holds them."""
    return replace(_all_for_testing(data), account_rows=data.account_rows and _all_for_testing(data.account_rows))


def _all_for_testing(splits: Splits) -> Splits:
    tested = [split for split in (splits.train, splits.val, splits.test) if split.graph is splits.test.graph]
    train, val, test = _joined(splits.train, []), _joined(splits.val, []), _joined(splits.test, tested)
    return replace(splits, train=train, val=val, test=test)


def _joined(like: Split, parts: list[Split]) -> Split:
    arrays: dict[str, Any] = {}
    for key in ("nodes", "labels", "times", "entities"):
        if (own := getattr(like, key)) is not None:
            arrays[key] = np.concatenate([own[:0], *(getattr(part, key) for part in parts)])
    return replace(like, **arrays)
