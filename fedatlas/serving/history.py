"""A site's parties and transactions in memory. Both are numbered in the order of their arrival."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.labels import with_unlabelled
from fedatlas.datasets.owners import Owners
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import DataError
from fedatlas.features.records import Records
from fedatlas.features.transactions.transfers import Transfers
from fedatlas.io.cells import as_numpy
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.schema.columns import missing_values
from fedatlas.serving.reading import Batch, Names


class Growing:
    """An array that can be extended along its last axis without being copied each time."""

    def __init__(self, first: np.ndarray) -> None:
        self._room = self.values = first

    def extend(self, more: np.ndarray) -> None:
        start, end = self.values.shape[-1], self.values.shape[-1] + more.shape[-1]
        if end > self._room.shape[-1] or not self._room.flags.writeable:
            self._room = np.empty((*more.shape[:-1], end + end // 4), self.values.dtype)
            self._room[..., :start] = self.values
        self._room[..., start:end] = more
        self.values = self._room[..., :end]

    def pad(self, length: int) -> None:
        """Add zeros up to this length."""
        self.extend(np.zeros((*self.values.shape[:-1], length - self.values.shape[-1]), self.values.dtype))


class Numbering:
    """Texts, numbered as they come."""

    def __init__(self, first: Iterable[str] = ()) -> None:
        self.texts = Growing(np.array(list(first), object))
        self.numbers = {text: number for number, text in enumerate(self.texts.values)}

    def of(self, names: Names) -> np.ndarray:
        """Return the number of each row's text, numbering any that is new. The position -1 gives -1."""
        new = [text for text in dict.fromkeys(names.texts) if text not in self.numbers]
        self.numbers.update(zip(new, range(len(self.numbers), len(self.numbers) + len(new)), strict=True))
        self.texts.extend(np.array(new, object))
        return np.array([*(self.numbers[text] for text in names.texts), -1], np.int32)[names.positions]


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(Unseen):
    """Some of a history, as it would be read from files that held no more."""

    #: The number in the history of each of its parties.
    parties: np.ndarray


class History:
    def __init__(self, preprocessor: Preprocessor, export: Batch) -> None:
        self._preprocessor, self._schema, self._export = preprocessor, preprocessor.agreed, export.records
        records, self._has_node_table = export.records, preprocessor.mapping.nodes is not None
        self._parties, self._currencies, self._owner_names = Numbering(records.ids), Numbering(), Numbering()
        self._own, self._owners = Growing(np.arange(len(records.ids)) < records.num_accounts), export.owners
        columns = {**self._columns_of(export, records.edges), "rows": np.arange(records.edges.shape[1])}
        self._columns = {key: Growing(values) for key, values in columns.items()}
        #: The outsiders that the latest rows have shown to be the site's own.
        self.turned = np.empty(0, np.int32)

    def __len__(self) -> int:
        return self.ends.shape[1]

    @property
    def ids(self) -> np.ndarray:
        return self._parties.texts.values

    @property
    def own(self) -> np.ndarray:
        return self._own.values

    @property
    def ends(self) -> np.ndarray:
        return self._columns["ends"].values

    @property
    def times(self) -> np.ndarray | None:
        return self._optional("times", slice(None))

    def transfers(self) -> Transfers:
        """Return a log's transfers. They share the history's arrays, and so see a label that comes later."""
        amounts, times, frauds = (self._columns[key].values for key in ("amounts", "times", "frauds"))
        currencies = self._columns["currencies"].values if len(self._currencies.numbers) > 1 else None
        return Transfers(self.ends, times, amounts, currencies, frauds, len(self.ids))

    def knows(self, party: str) -> bool:
        return party in self._parties.numbers

    def refuse_unfit(self, batch: Batch) -> None:
        """Refuse a batch for which `add` would fail."""
        if batch.currencies and len(self._currencies.numbers.keys() | batch.currencies.texts) > MAX_CATEGORIES:
            raise DataError(f"There would be over {MAX_CATEGORIES:,} currencies, which is the limit.")

    def add(self, batch: Batch, chosen: np.ndarray) -> np.ndarray:
        """Add the chosen transactions of the batch, and return their numbers."""
        records, first = batch.records, len(self)
        parties, numbers = np.unique(records.edges[:, chosen]), np.zeros(len(records.ids), np.int32)
        numbers[parties] = self._parties.of(Names(records.ids[parties].tolist(), np.arange(len(parties))))
        own = numbers[parties[(parties < records.num_accounts) & (not self._has_node_table)]]
        known = own[own < len(self.own)]
        self.turned = known[~self.own[known]]
        self._own.pad(len(self.ids))
        self.own[own] = True
        for key, values in self._columns_of(batch, numbers[records.edges]).items():
            self._columns[key].extend(values[..., chosen])
        self._columns["rows"].extend(rows := np.arange(first, len(self)))
        return rows

    def label(self, rows: np.ndarray, labels: np.ndarray) -> None:
        self._columns["labels"].values[rows] = labels
        self._columns["frauds"].values[rows] = labels == 1

    def values(self, column: str) -> np.ndarray:
        return self._columns[f"={column}"].values

    def label_of(self, row: int) -> int:
        return int(self._columns["labels"].values[row])

    def excerpt(self, rows: np.ndarray, own: np.ndarray | None = None) -> Excerpt:
        """Return these transactions and their parties. `own` marks the parties of one part of a rehearsal."""
        parties, ends = np.unique(self.ends[:, rows], return_inverse=True)
        return self._excerpt(parties, (self.own if own is None else own)[parties], ends.reshape(2, -1), rows)

    def whole(self) -> Excerpt:
        return self._excerpt(np.arange(len(self.ids)), self.own, self.ends, np.arange(len(self)))

    def view(self) -> Records:
        """Return all transactions without a copy. The site's own parties do not come first in it."""
        return replace(self._export, ids=self.ids, edges=self.ends, **self._of_edges(slice(None)))

    def _of_edges(self, rows: np.ndarray | slice) -> dict[str, Any]:
        values = {name: self.values(name)[rows] for name in self._export.edge_values}
        keys = ("rows", "times", "labels", "currencies", "counted")
        others = {f"edge_{key}": self._optional(key, rows) for key in keys}
        return {"edge_values": values, **others}

    def _excerpt(self, parties: np.ndarray, own: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> Excerpt:
        export = self._export
        order = as_numpy(pc.sort_indices(pa.array(self.ids[parties], pa.large_string()))).astype(np.intp)
        order = order[np.argsort(~own[order], kind="stable")]
        accounts = parties[order[: own.sum()]]
        # A rehearsal makes an outsider its own only if the schema has no node columns.
        values = {
            column.name: export.values[column.name][accounts]
            if self._has_node_table
            else missing_values(column, len(accounts))
            for column in self._schema.columns
        }
        listed = np.where(accounts < export.num_accounts, accounts, -1)
        records = replace(
            export,
            ids=self.ids[parties[order]],
            num_accounts=len(accounts),
            values=values,
            encodings={name: vectors[accounts] for name, vectors in export.encodings.items() if self._has_node_table},
            labels=with_unlabelled(export.labels, 1)[listed],
            label_times=None if export.label_times is None else np.append(export.label_times, np.nan)[listed],
            edges=np.argsort(order).astype(np.int32)[ends],
            notes=(),
            **self._of_edges(rows),
        )
        owners = self._owners and self._owners_of(self._owners, accounts, rows)
        return Excerpt(self._preprocessor, records, np.arange(len(accounts)), (), owners, parties=parties[order])

    def _owners_of(self, export: Owners, accounts: np.ndarray, rows: np.ndarray) -> Owners:
        of_ends = self._optional("owners", rows)
        positions = export.of_accounts[accounts] if export.of_accounts is not None else of_ends
        assert positions is not None
        used = np.unique(positions[positions >= 0])
        names = export.values if of_ends is None else self._owner_names.texts.values
        among_used = np.where(positions < 0, -1, used.searchsorted(positions))
        of_accounts, of_ends = (among_used, None) if of_ends is None else (None, among_used)
        return Owners([names[number] for number in used], of_accounts, of_ends, export.columns)

    def _optional(self, key: str, rows: np.ndarray | slice) -> np.ndarray | None:
        return self._columns[key].values[..., rows] if key in self._columns else None

    def _columns_of(self, batch: Batch, ends: np.ndarray) -> dict[str, np.ndarray]:
        records, amount = batch.records, self._schema.edges.amount
        columns = {"ends": ends, **{f"={name}": values for name, values in records.edge_values.items()}}
        if self._export.edge_times is not None:
            columns["times"] = np.full(ends.shape[1], np.nan) if records.edge_times is None else records.edge_times
        if records.edge_labels is not None:
            columns |= {"labels": records.edge_labels.astype(np.int8), "frauds": records.edge_labels == 1}
            columns["amounts"] = records.edge_values[amount] if amount else np.full(ends.shape[1], np.nan)
            currencies = batch.currencies or Names([""], np.zeros(ends.shape[1], np.intp))
            columns["currencies"] = self._currencies.of(currencies).astype(np.int16)
        if records.edge_counted is not None:
            columns["counted"] = records.edge_counted
        if batch.owners and batch.owners.of_ends is not None:
            columns["owners"] = self._owner_names.of(Names(batch.owners.values, batch.owners.of_ends))
        return columns
