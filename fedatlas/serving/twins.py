"""Transactions with the same parties, time and values. Without an id, that is all that finds one in an export."""

from functools import cache

import numpy as np

from fedatlas.features.records import Records
from fedatlas.io.spelling import fold
from fedatlas.serving.reading import Batch

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Twins:
    def __init__(self, export: Batch) -> None:
        prints = fingerprints(export)
        self._rows = np.argsort(prints, kind="stable")
        self._prints = prints[self._rows]

    def in_export(self, fingerprint: int) -> np.ndarray:
        """Return the export's rows that have this fingerprint."""
        wanted = np.uint64(fingerprint)
        return self._rows[self._prints.searchsorted(wanted) : self._prints.searchsorted(wanted, "right")]


def fingerprints(batch: Batch) -> np.ndarray:
    """Hash each transaction, without its label. The hashes differ from one process to the next."""
    columns = list(hashed_cells(batch.records).values())
    if batch.currencies:
        columns.append(_bits(np.array(batch.currencies.texts, object))[batch.currencies.positions])
    mixed = np.zeros(batch.records.edges.shape[1], np.uint64)
    for column in columns:
        mixed = (mixed ^ column) * _ODD
        mixed ^= mixed >> np.uint64(32)
    return mixed


def hashed_cells(records: Records) -> dict[tuple[str, str], np.ndarray]:
    """Return numbers that are equal where cells are. A key is a role in the mapping, or a column's name."""
    source, target = _bits(records.ids)[records.edges]
    cells = {("role", "source"): source, ("role", "target"): target}
    if (times := records.edge_times) is not None:
        # To the millisecond, since two ways to write one time may be rounded differently.
        cells["role", "time"] = _bits(np.rint(times * 86_400_000) if records.clock.is_dated else times)
    folded = np.frompyfunc(cache(fold), 1, 1)  # a model reads text so, whatever its letter case
    for name, values in records.edge_values.items():
        cells["column", name] = _bits(np.asarray(folded(values)) if values.dtype == object else values)
    return cells


def _bits(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return np.fromiter(map(hash, values), np.int64, len(values)).view(np.uint64)
    return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
