"""A log as it grows. A few of its transactions are handed to the predictor in the form of a whole log."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.datasets.unseen import Unseen
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.records import Records
from fedatlas.features.transactions.index import Index
from fedatlas.features.transactions.log import layout_of
from fedatlas.inference.evidence import Evidence
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.serving.history import Growing, History, Numbering
from fedatlas.serving.reading import Names


class _Part:
    """What one site holds. A real site is one part, and a rehearsal has several."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.holds, self.own = Growing(np.zeros(0, bool)), Growing(np.zeros(0, bool))

    def take(self, history: History, records: Records) -> None:
        self.holds.pad(len(history))
        self.own.pad(len(history.ids))
        self.holds.values[records.edge_rows] = True
        self.own.values[history.ends[:, records.edge_rows][records.edges < records.num_accounts]] = True


class LiveLog:
    """Only the rows that are asked for are described, from the transfers that can bear on them."""

    def __init__(self, predictor: Predictor, history: History) -> None:
        self._predictor, preprocessor, received = predictor, predictor.preprocessor, predictor.received
        self._history, self._horizon = history, layout_of(preprocessor).horizon
        self._told = _ByPair(received.told) if received.told else None
        self._parts_tell = preprocessor.rehearsal is not None and received.told is not None
        # The log is cut already, so the predictor needs the rehearsal only if its parts tell each other.
        self._preprocessor = preprocessor.model_copy(update={} if self._parts_tell else {"rehearsal": None})
        self._build()

    def _build(self) -> None:
        history, self._parts = self._history, list[_Part]()
        for records in history.whole().parts():
            self._parts.append(_Part(Index(history.transfers(), np.asarray(records.edge_rows), self._horizon)))
            self._parts[-1].take(history, records)

    def add(self, rows: np.ndarray) -> None:
        history = self._history
        if len(self._parts) > 1 and len(history.turned):  # their earlier transactions now belong to another part
            return self._build()
        for part, records in zip(self._parts, history.excerpt(rows).parts(), strict=True):
            part.index.add(history.transfers(), np.asarray(records.edge_rows))
            part.take(history, records)
        return None

    def predict(self, asked: np.ndarray) -> Prediction:
        history, predictor, preprocessor = self._history, self._predictor, self._preprocessor
        rows, parts, held = np.unique(np.concatenate([asked, *map(self._told_with, asked)])), [], []
        for part, needed in zip(self._parts, self._needed(rows), strict=True):
            if needed.any():
                records = history.excerpt(rows[needed], part.own.values).records
                held.append(replace(records, edge_rows=np.flatnonzero(needed), past=partial(_past, part.index, rows)))
                parts.append(part)
        whole = replace(history.excerpt(rows).records, edge_rows=np.arange(len(rows)))
        told = self._told.about(history.ids[history.ends[:, rows]]) if self._told else None
        excerpt = Unseen(preprocessor, whole, rows[:0], (), cut_already=[(records, rows[:0]) for records in held])
        prediction = predictor.predict(excerpt, replace(predictor.received, told=told))

        def with_history() -> Iterator[tuple[Graph, Evidence]]:
            for (graph, _), part in zip(prediction.parts(), parts, strict=True):
                edges = rows[np.asarray(graph.ids) - 1]
                yield graph, Evidence(preprocessor, history.view(), edges, part.index.rows_of, part.own.values)

        return prediction._replace(parts=with_history).rows(rows.searchsorted(asked))

    def _needed(self, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that each part must score. The payee's part is needed only if it tells the payer's."""
        holds = np.array([part.holds.values[rows] for part in self._parts])
        counts = holds & np.array([part.own.values[self._history.ends[0, rows]] for part in self._parts])
        return holds if self._parts_tell else np.where(counts.any(axis=0), counts, holds)

    def _told_with(self, row: int) -> np.ndarray:
        """Find each part's latest rows of this row's pair, since another part hears what it told of those."""
        if not self._parts_tell:
            return np.empty(0, np.intp)
        transfers = self._parts[0].index.transfers
        (payer, payee), now = transfers.ends[:, row].tolist(), transfers.times[row]
        found = [np.empty(0, np.intp)]
        for part in self._parts:
            paid = part.index.between(0, payer, now - 2 * self._horizon.length("short"), now)
            paid = paid[transfers.ends[1, paid] == payee]
            found += [paid[transfers.times[paid] == transfers.times[last]] for last in paid[-1:]]
        return np.concatenate(found)


def _past(index: Index, in_history: np.ndarray, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
    return index.describe(in_history[rows], out)


class _ByPair:
    """What the other sites told, so that a pair's rows are found without reading the rest."""

    def __init__(self, told: CounterpartyFeatures) -> None:
        self._told, self._numbers = told, Numbering()
        self._latest = np.argsort(told.times)[-1:]
        payers, payees = self._numbers.of(Names(told.ids.tolist(), told.pairs)).astype(np.int64)
        keys = payers << 32 | payees
        self._rows = np.argsort(keys, kind="stable")
        self._keys = keys[self._rows]

    def about(self, pairs: np.ndarray) -> CounterpartyFeatures:
        """Return what was told of these pairs, and the latest row of all, which shows how stale it is."""
        told, numbers, found = self._told, self._numbers.numbers, [self._latest]
        for payer, payee in pairs.T:
            if payer in numbers and payee in numbers:
                key = numbers[payer] << 32 | numbers[payee]
                found.append(self._rows[slice(*self._keys.searchsorted([key, key + 1]))])
        rows = np.unique(np.concatenate(found))
        return CounterpartyFeatures.of(told.ids, told.pairs[:, rows], told.times[rows], told.values[rows])
