"""Taking in transactions and labels: each is checked, written to the journal, and counted once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedatlas.errors import DataError
from fedatlas.features.phrases import own_name
from fedatlas.features.records import UNLABELLED
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.spelling import fold
from fedatlas.io.table import find_name
from fedatlas.serving.doubts import Doubts
from fedatlas.serving.export import Export
from fedatlas.serving.history import History
from fedatlas.serving.journal import Entry, Journal
from fedatlas.serving.reading import Batch, Reading, Row, Value, cell, read_labels
from fedatlas.serving.twins import Twins, fingerprints, hashed_cells

#: A transaction's id, and its values by column.
Sent = tuple[str, Mapping[str, Value]]


class ConflictError(DataError):
    """An id already stands for another transaction, or for one of the export."""


class UnknownIdError(DataError):
    """No transaction has this id."""


class Checked(NamedTuple):
    """A request that can be taken in."""

    ids: list[str]
    batch: Batch
    fingerprints: list[int]
    #: By their places in the request: what the journal gets of the transactions that are new.
    new: dict[int, Entry]
    #: By id: the labels that known transactions have now been sent with.
    labels: dict[str, int]


class Intake:
    def __init__(self, export: Export, journal: Journal, doubts: Doubts) -> None:
        self._export, self._journal, self._schema = export, journal, export.preprocessor.agreed
        self.history = History(export.preprocessor, export.batch)
        self._twins, self.exported, self._doubts = Twins(export.batch), len(self.history), doubts
        #: The row in the history of each id that is known, and the other way round.
        self._rows: dict[str, int] = {}
        self.ids: dict[int, str] = {}
        #: By id, in the order of arrival: the fingerprint and label that each of the journal's rows came with.
        self._sent: dict[str, tuple[int, int]] = {}
        #: By fingerprint: how many rows the history has beyond the export.
        self._added = Counter[int]()
        #: By id: what is odd about an accepted transaction.
        self.warnings: dict[str, list[str]] = {}
        #: The ids whose label has been set apart from their row. Sending the row again does not change it.
        self._relabelled: set[str] = set()
        self._name((export.rows or {}).items())
        for reading, entries in journal.entries():
            for some, batch in self._read_again(reading, entries):
                self._replay(some, batch)
        if self._schema.reads_labels:
            self._set_labels({name: label for name, label in journal.labels().items() if name in self._rows})

    def check(self, sent: Sequence[Sent]) -> Checked:
        """Read a request, and refuse it if need be. This changes nothing."""
        ids = _ids_of(name for name, _ in sent)
        rows = [self._export.row(values, f"request, row {at}") for at, (_, values) in enumerate(sent, 1)]
        batch = self._export.reading.read(rows, self._schema, self._export.owner)
        self.history.refuse_unfit(batch)
        checked, before = Checked(ids, batch, fingerprints(batch).tolist(), {}, {}), Counter[int]()
        for at, (name, row, fingerprint) in enumerate(zip(ids, rows, checked.fingerprints, strict=True)):
            if name not in self._rows:
                alike = len(self._twins.in_export(fingerprint)) + self._added[fingerprint] + before[fingerprint]
                checked.new[at] = Entry(name, row, alike)
                before[fingerprint] += 1
            elif columns := self._changed_columns(checked, at, row):
                raise ConflictError(
                    f"The id {quoted(name)} stands for another transaction, which differs in {listed(columns)}. "
                    "Nothing was accepted. To correct a transaction, take it back and send it again. A label is "
                    "corrected at /labels."
                )
            elif name not in self._relabelled and (label := _label_of(batch, at)) != UNLABELLED:
                checked.labels.update({name: label} if self.history.label_of(self._rows[name]) == UNLABELLED else {})
        return checked

    def add(self, checked: Checked) -> np.ndarray:
        """Put a request into the history, and not yet into the journal. Return the rows that are new."""
        rows = self._add(checked.new, checked.batch, checked.fingerprints)
        for at, entry in checked.new.items():
            if self._export.rows is None and len(self._twins.in_export(checked.fingerprints[at])):
                self.warnings.setdefault(entry.id, []).append(
                    f"{quoted(entry.id)} has the values of a row of the export, and counts beside it. If the export "
                    "has ids that could tell whether it is the same, name their column with --id."
                )
        if checked.labels:
            self._set_labels(checked.labels)
        return rows

    def store(self, checked: Checked) -> None:
        if checked.new or checked.labels:
            self._journal.add(list(checked.new.values()), self._export.reading, checked.labels)

    def take_back(self, sent: str) -> None:
        """Remove a transaction from the journal. The history still has it, and must be built anew."""
        if (name := cell(sent)) not in self._rows:
            raise UnknownIdError(f"No transaction has the id {quoted(name)}.")
        if self._rows[name] < self.exported:
            raise ConflictError(f"{quoted(name)} is in the site's export. Remove it there, and restart the service.")
        twins = [other for other, (fingerprint, _) in self._sent.items() if fingerprint == self._sent[name][0]]
        self._journal.remove(name, twins[twins.index(name) + 1 :])

    def _changed_columns(self, checked: Checked, at: int, row: Row) -> list[str]:
        """Name the columns in which a row differs from the one that its id stands for. Spelling does not count."""
        name, records, preprocessor = checked.ids[at], checked.batch.records, self._export.preprocessor
        mapping, number = self._export.reading.mapping, self._rows[name]
        first_print, first_label = self._sent.get(name, (None, UNLABELLED))
        if checked.fingerprints[at] != first_print and number not in self._twins.in_export(checked.fingerprints[at]):
            known = hashed_cells(self.history.excerpt(np.array([number])).records)
            keys = [key for key, cells in hashed_cells(records).items() if key in known and cells[at] != known[key][0]]
            names = (
                getattr(mapping, key) if kind == "role" else own_name(key, mapping, preprocessor) for kind, key in keys
            )
            return [one if isinstance(one, str) else "+".join(one) for one in names] or list(
                mapping.currencies.values()
            )
        first, changed = self._journal.row_of(name) or row, []
        for column in self._schema.edges.columns:  # all unknown codes have one value, so compare their text
            if column.type == "category" and records.edge_values[column.name][at] == len(column.values):
                own = find_name(own_name(column.name, mapping, preprocessor), list(row)) or ""
                changed += [own] if fold(first.get(own, "")) != fold(row.get(own, "")) else []
        label = _label_of(checked.batch, at)
        if label not in (UNLABELLED, first_label) and self.history.label_of(number) not in (UNLABELLED, label):
            changed.append(str(mapping.label))
        return changed

    def rows_of(self, ids: Sequence[str]) -> np.ndarray:
        return np.array([self._rows[name] for name in ids], np.intp)

    def label(self, sent: Sequence[tuple[str, Value]]) -> None:
        if not self._schema.reads_labels:
            raise DataError("This model scores accounts, and no label is among its inputs.")
        ids = _ids_of(name for name, _ in sent)
        if unknown := [name for name in ids if name not in self._rows]:
            hint = " Those of the export have ids only with --id." if self._export.rows is None else ""
            raise UnknownIdError(f"No transaction has the id {listed(unknown)}.{hint}")
        found = read_labels([cell(label) for _, label in sent], self._export.labels, self._schema.label)
        labels = dict(zip(ids, found.tolist(), strict=True))
        self._journal.label(labels)
        self._set_labels(labels)

    def unmatched(self) -> list[str]:
        """Warn of rows of the journal that the export lacks, though it ends after them."""
        times = self.history.times
        if times is None:
            return []
        if not (count := int((times[self.exported :] < np.fmax.reduce(times[: self.exported], initial=-np.inf)).sum())):
            return []
        warning = f"The export lacks {counted(count, 'transaction')} of the journal from before its end."
        if self._export.rows is None:
            warning += " If it holds them with other values, they now count twice: name its column of ids with --id."
        return [warning]

    def _name(self, rows: Iterable[tuple[str, int]]) -> None:
        for name, row in rows:
            self._rows[name], self.ids[row] = row, name

    def _set_labels(self, labels: Mapping[str, int]) -> None:
        self.history.label(self.rows_of(list(labels)), np.array(list(labels.values()), np.int8))
        self._relabelled.update(labels)

    def _add(self, new: Mapping[int, Entry], batch: Batch, prints: list[int]) -> np.ndarray:
        """The keys of `new` are places in the batch."""
        parties, entries = len(self.history.ids), list(new.values())
        rows = self.history.add(batch, np.array(list(new), np.intp))
        self._name(zip((entry.id for entry in entries), rows.tolist(), strict=True))
        self._added.update(prints[at] for at in new)
        self._sent |= {entry.id: (prints[at], _label_of(batch, at)) for at, entry in new.items()}
        for at, doubt in self._doubts.of(self.history, rows, [entry.row for entry in entries], parties) if new else ():
            self.warnings.setdefault(entries[at].id, []).append(f"{quoted(entries[at].id)} {doubt}")
        return rows

    def _read_again(self, reading: Reading, entries: list[Entry]) -> Iterator[tuple[list[Entry], Batch]]:
        """Read the entries in halves if need be, since two requests may have written one column in two ways."""
        try:
            batch = reading.read([entry.row for entry in entries], self._schema, self._export.owner)
        except DataError as error:
            if len(entries) == 1:
                raise DataError(
                    f"This model cannot read {quoted(entries[0].id)} of {self._journal.path}: {error}\n"
                    "Once the export holds the journal's transactions, start a new one with --journal."
                ) from None
            yield from self._read_again(reading, entries[: len(entries) // 2])
            yield from self._read_again(reading, entries[len(entries) // 2 :])
        else:
            yield entries, batch

    def _replay(self, entries: list[Entry], batch: Batch) -> None:
        prints, new = fingerprints(batch).tolist(), {}
        for at, entry in enumerate(entries):
            row = (self._export.rows or {}).get(entry.id)
            if row is None:
                # Skip equal rows that the export had when this one came, and those that another entry has claimed.
                twins = self._twins.in_export(prints[at])[entry.alike :].tolist()
                row = next((one for one in twins if not self._journal.row_of(self.ids.get(one, ""))), None)
            if row is None:
                new[at] = entry
                continue
            self._name([(entry.id, row)])
            self._sent[entry.id] = prints[at], (label := _label_of(batch, at))
            if label != UNLABELLED and self.history.label_of(row) == UNLABELLED:
                self.history.label(np.array(row), np.array(label))
        self._add(new, batch, prints)


def _label_of(batch: Batch, at: int) -> int:
    return UNLABELLED if batch.records.edge_labels is None else int(batch.records.edge_labels[at])


def _ids_of(sent: Iterable[str]) -> list[str]:
    ids = list(map(cell, sent))
    if "" in ids:
        raise DataError(f"request, row {ids.index('') + 1}: the id is blank.")
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise DataError(f"An id comes twice in the request: {listed(twice)}.")
    return ids
