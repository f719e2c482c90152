"""Labels that have no time, among others that have one.

Such an example cannot be read as of now. If only frauds carry a date, the length of its history would tell its class.
"""

from dataclasses import replace

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.splits import hash_fractions
from fedatlas.features.records import Records, without_labels
from fedatlas.io.faults import counted
from fedatlas.schema.definition import Schema


def with_every_label_dated(schema: Schema, records: Records, *, private: bool = False) -> tuple[Records, list[str]]:
    """A negative label holds at every time, so it borrows one. Any other is left out. Also gives notes that say so.

    Under privacy none borrows, since one dated row would move the inputs of many others.
    """
    if not schema.as_of_examples or records.label_times is None:
        return records, []
    is_undated = is_labelled(records.labels) & np.isnan(records.label_times)
    dated = np.flatnonzero(is_labelled(records.labels) & ~is_undated)
    if not (len(dated) or private):  # no example has a time
        return records, []
    times, notes = records.label_times.copy(), []
    if schema.label.positive is not None and not private:
        negative = np.flatnonzero(is_undated & (records.labels == 0))
        if len(negative):
            times[negative], is_undated[negative] = _borrowed_times(records, negative, dated), False
            notes.append(f"{counted(len(negative), 'negative label')} with no time borrowed one from a dated label.")
    if is_undated.any():
        notes.append(f"{counted(int(is_undated.sum()), 'label')} with no time cannot be used.")
    return replace(records, labels=without_labels(records.labels, is_undated), label_times=times), notes


def _borrowed_times(records: Records, borrowers: np.ndarray, dated: np.ndarray) -> np.ndarray:
    """Each gets a history as long as that of a dated node whose edges began at about the same time.

    A hash of its id picks that node, so the pick is the same in every run.
    """
    assert records.label_times is not None
    times = records.label_times[dated]
    began = np.full(len(records.ids), times.max())
    if records.edge_times is not None:
        for end in records.edges:
            np.fmin.at(began, end, records.edge_times)
    order, reach = np.argsort(began[dated], kind="stable"), int(np.sqrt(len(dated)))
    starts, lengths = began[dated][order], (times - began[dated])[order]
    first = (starts.searchsorted(began[borrowers]) - reach).clip(0)
    stop = (starts.searchsorted(began[borrowers], "right") + reach).clip(max=len(dated))
    # The prefix keeps this apart from the hash that splits the examples.
    fractions = hash_fractions((f"time:{name}" for name in records.ids[borrowers]), seed=0)
    lenders = first + (fractions * (stop - first)).astype(np.int64)
    return np.asarray((began[borrowers] + lengths[lenders]).clip(times.min(), times.max()))
