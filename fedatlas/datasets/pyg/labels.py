"""The `y` of all sites' PyG graphs, as labels in one coding."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedatlas.datasets.pyg.data import read_amounts, read_labels, read_several_labels
from fedatlas.datasets.splits import UNUSED
from fedatlas.errors import DataError
from fedatlas.schema.definition import Label
from fedatlas.settings.dataset import Target
from fedatlas.settings.pyg import PygLabelSettings
from fedatlas.targets.amounts import amount_label, as_labels, scale_notes

#: Up to FEW classes pass without a word. More than MANY, or more than SOME that are thinly filled, look like amounts.
FEW_CLASSES, SOME_CLASSES, MANY_CLASSES = 20, 50, 1000
THIN_CLASS = 5
_READERS = {"classification": read_labels, "regression": read_amounts, "multilabel": read_several_labels}


class Given(NamedTuple):
    y: np.ndarray | None
    #: The number of nodes or graphs, and each one's part of the split if there are masks.
    size: int
    parts: np.ndarray | None = None


class SiteLabels(NamedTuple):
    by_site: dict[str, np.ndarray]
    #: For an amount: the scale that it is fitted on.
    amount: Label | None
    notes: list[str]


def read_all_labels(
    given: Mapping[str, Given], settings: PygLabelSettings, target: Target, *, is_private: bool
) -> SiteLabels:
    """Where some labels are unknown, a note counts them all, unless the run is private."""
    labels, are_signs = {}, target != "regression" and _minus_means_no(given, settings.unlabelled)
    for name, (y, size, _) in given.items():
        if y is not None and (are_signs or settings.unlabelled is not None):
            y = np.where(y == settings.unlabelled, np.nan, np.where((y == -1) & are_signs, 0, y))
        try:
            labels[name] = _READERS[target](y, size)
        except ValueError as error:
            raise DataError(f"Site '{name}': {error}") from None
    if target == "regression":
        amounts = np.concatenate(list(labels.values()))
        if len(np.unique(amounts := amounts[~np.isnan(amounts)])) < 2:
            raise DataError("task=regression needs a y with amounts that differ.")
        label = amount_label("y", amounts, settings.label_scale)
        notes = ["y is standardised by its rounded mean and spread, which count as public.", *scale_notes(label)]
        return SiteLabels({name: as_labels(label, one) for name, one in labels.items()}, label, notes)
    notes = (
        _check_classes(np.concatenate(list(labels.values())), settings.num_classes)
        if target == "classification"
        else []
    )
    notes += ["In y, -1 is read as no, which is class 0."] if are_signs else []
    whole = [one.reshape(-1) for one in labels.values()]
    has_unknown = any(((one < 0) | np.isnan(one)).any() for one in whole)
    if has_unknown and not is_private:
        notes.append(f"At all sites, {count_labels(np.concatenate(whole), is_classes=target == 'classification')}")
    return SiteLabels(labels, None, notes)


def count_labels(labels: np.ndarray, *, is_classes: bool) -> str:
    """How many labels were taken as each class, or as yes and no, and how many as unknown."""
    if not is_classes:
        return f"y holds {(labels == 1).sum():,} yes, {(labels == 0).sum():,} no, {np.isnan(labels).sum():,} unknown."
    counts = np.bincount(labels[labels >= 0])
    found = [f"{count:,} of class {number}" for number, count in enumerate(counts[:FEW_CLASSES])]
    found += [f"{counts[FEW_CLASSES:].sum():,} of further classes"] if len(counts) > FEW_CLASSES else []
    return f"y holds {', '.join([*found, f'{(labels < 0).sum():,} unknown'])}."


def _minus_means_no(given: Mapping[str, Given], unlabelled: int | None) -> bool:
    """Among -1, 0 and +1, either of the first two may mean unknown, unless the masks leave out every -1."""
    ys = [(y, size, parts) for y, size, parts in given.values() if y is not None]
    values = {value for y, _, _ in ys for value in np.unique(y).tolist() if value == value}
    if unlabelled == -1 or not {-1, 1} <= values <= {-1, 0, 1}:
        return False
    if unlabelled == 0 or 0 not in values:
        return True
    if all(parts is not None and len(y) == size and not (y[parts != UNUSED] == -1).any() for y, size, parts in ys):
        return False
    minus, zero, plus = (sum(np.count_nonzero(y == value) for y, _, _ in ys) for value in (-1, 0, 1))
    raise DataError(
        f"y holds -1 ({minus:,} times), 0 ({zero:,}) and +1 ({plus:,}). If -1 is unknown and 0 is no, give "
        "dataset.unlabelled=-1. If 0 is unknown and -1 is no, give dataset.unlabelled=0."
    )


def _check_classes(labels: np.ndarray, stated: int | None) -> list[str]:
    known = labels[labels >= 0]
    count, distinct = int(labels.max()) + 1, len(np.unique(known))
    if stated and count > stated:
        raise DataError(f"dataset.num_classes={stated}, but y holds the class {count - 1}. Classes count from 0.")
    if distinct == 1:
        return [f"Warning: every label is of class {known[0]}, so the scores mean nothing."]
    if stated or count <= FEW_CLASSES:
        return []
    if count > MANY_CLASSES or (count > SOME_CLASSES and (2 * distinct < count or len(known) < THIN_CLASS * distinct)):
        raise DataError(
            f"y holds {distinct:,} different whole numbers up to {count - 1:,} in {len(known):,} labels, which look "
            f"like amounts and not classes. To predict the amount, give task=regression. If they are classes, "
            f"give dataset.num_classes={count}."
        )
    return [f"y is read as {count} classes, with no order among them. If it holds amounts, give task=regression."]
