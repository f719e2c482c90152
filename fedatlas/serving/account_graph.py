"""The graph of a site's accounts as its history grows. A transaction has only its two ends described again."""

from contextlib import nullcontext
from typing import cast

import numpy as np
from scipy import sparse

from fedatlas.data.graph import Graph, simple_adjacency
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.across.accounts import told_rows, with_room
from fedatlas.features.across.received import Received
from fedatlas.features.future import Visibility
from fedatlas.features.inputs import input_names, inputs_of
from fedatlas.features.records import Records
from fedatlas.inference.vicinity import Neighbours, Reach, Vicinity
from fedatlas.serving.ageing import Ageing, Clock
from fedatlas.serving.history import Growing, History
from fedatlas.serving.lists import Lists
from fedatlas.serving.walks import Walks


class AccountGraph:
    """Its nodes are the history's parties, by their numbers there."""

    def __init__(self, preprocessor: Preprocessor, history: History, received: Received, reach: Reach) -> None:
        self._hops, self._walks = max(reach.hops, 1), cast(Walks | None, None)
        self._schema, self._across, self._history = preprocessor.agreed, preprocessor.across, history
        edges, self._width = self._schema.edges, len(input_names(self._schema))
        self._cells, self._own = Growing(np.zeros(0, np.float32)), Growing(np.zeros(0, bool))
        #: Each party's transactions as payer and as payee.
        self._rows = paid, received_rows = Lists(), Lists()
        #: Its neighbours in either direction, and then the incoming and the outgoing ones.
        self._neighbours = [Lists() for _ in range(3 if edges.directed else 1)]
        self._told, self._told_rows = received.told if self._across.edges != "off" else None, Growing(np.zeros(0, int))
        sides = {"in": [received_rows], "out": [paid]} if edges.directed else {"all": [paid, received_rows]}
        is_timed = edges.time and history.times is not None
        self._ageing = [Ageing(self._schema, history, *side) for side in sides.items() if is_timed]
        self._clock = Clock(np.empty(0) if history.times is None else history.times, 1 if edges.directed else 2)
        records, _ = history.whole()
        self._grow()
        parties = history.numbers_of(records.ids)
        self._describe(records, parties, np.arange(len(parties)))
        for ageing in self._ageing:
            ageing.settle(self._features, parties, self._clock.end())
        self._walks = Walks(self._neighbours[0], len(parties)) if reach.walks else None

    @property
    def _features(self) -> np.ndarray:
        return self._cells.values.reshape(-1, self._width)

    def add(self, rows: np.ndarray) -> None:
        """Of rows that the history has just got."""
        history = self._history
        self._grow()
        stale = np.unique(history.ends[:, rows])
        # An outsider that turns out to be the site's own changes the inputs of its partners.
        turned = stale[history.own[stale] != self._own.values[stale]]
        stale, self._own.values[turned] = np.union1d(stale, history.ends[:, self.rows_of(turned)]), True
        if history.times is not None:
            self._clock.add(history.times[rows])
        self._describe(*self._excerpt(stale, np.concatenate([self.rows_of(stale), rows])))

    def rows_of(self, parties: np.ndarray) -> np.ndarray:
        """Their transactions, in the history's order."""
        rows = np.sort(np.concatenate([lists.of(parties) for lists in self._rows]))
        return rows[np.diff(rows, prepend=-1) != 0]

    def around(self, accounts: np.ndarray) -> Vicinity:
        """These accounts and the parties within reach, with the inputs that they have now."""
        around, places = self._neighbours[0], np.full(len(self._history.ids), -1, np.int32)
        places[accounts] = np.arange(len(accounts))
        levels, heard = [accounts], []
        for _ in range(self._hops):
            heard.append(around.of(levels[-1]))
            is_new = np.zeros(len(places), bool)
            is_new[heard[-1]] = True
            levels.append(np.flatnonzero(is_new & (places < 0)))
            places[levels[-1]] = sum(map(len, levels[:-1])) + np.arange(len(levels[-1]))
        parties, within = np.concatenate(levels), tuple(np.cumsum(list(map(len, levels))).tolist())
        found = list[Neighbours]()
        for lists in self._neighbours:
            nodes, degrees = lists.of(parties[: within[-2]]) if found else np.concatenate(heard), lists.lengths(parties)
            starts = np.cumsum(np.append(0, degrees[: within[-2]]), dtype=np.int32)
            found.append(Neighbours(starts, places.take(nodes), degrees))
        edges = np.stack([places.take(heard[0]), np.arange(len(accounts)).repeat(around.lengths(accounts))])
        graph = with_room(Graph(self._inputs(parties), edges), self._across)
        if self._told:
            rows = self._told_rows.values[parties]
            told = np.flatnonzero((rows >= 0) & ~self._history.own[parties])
            graph.features[np.ix_(told, graph.patches["edges"].columns)] = self._told.values[rows[told]]
        ids, sides = self._history.ids[parties[: within[1]]], tuple(found[1:] or found)
        returns = self._walks.of(parties) if self._walks else None
        return Vicinity(
            graph.features,
            edges,
            ids,
            patches=graph.patches,
            within=within,
            around=found[0],
            sides=sides,
            returns=returns,
        )

    def _inputs(self, parties: np.ndarray) -> np.ndarray:
        if self._schema.as_of_examples and self._ageing:
            # Each account has a time of its own to count from, and no neighbours, so these are few.
            records, _, places = self._excerpt(parties, self.rows_of(parties))
            return inputs_of(self._schema, records, places, self._clock.end(each_once=True))
        now = self._clock.end()
        for ageing in self._ageing:
            ageing.settle(self._features, parties, now)
        rows = self._features.take(parties, axis=0)
        for ageing in self._ageing:
            ageing.fill(rows, parties, now)
        return rows

    def _grow(self) -> None:
        history, known = self._history, len(self._own.values)
        self._own.extend(history.own[known:])
        self._cells.pad(len(history.ids) * self._width)
        for lists in (*self._rows, *self._neighbours):
            lists.grow(len(history.ids))
        if self._told and len(new := history.ids[known:]):
            self._told_rows.extend(told_rows(self._told, new, np.arange(len(new))))

    def _excerpt(self, parties: np.ndarray, rows: np.ndarray) -> tuple[Records, np.ndarray, np.ndarray]:
        """The records of these rows, the party that each of their nodes is, and the node that each of `parties` is."""
        records, _ = self._history.excerpt(rows, self._history.own)
        numbers, nodes = np.empty(len(records.ids), np.intp), np.empty(len(self._history.ids), np.intp)
        numbers[records.edges] = self._history.ends[:, rows]
        nodes[numbers] = np.arange(len(numbers))
        return records, numbers, nodes[parties]

    def _describe(self, records: Records, numbers: np.ndarray, nodes: np.ndarray) -> None:
        """Take over these nodes of the records, which have all of their edges there."""
        parties, count = numbers[nodes], len(numbers)
        self._features[parties] = inputs_of(self._schema, records, nodes)
        for lists, ends in zip(self._rows, records.edges, strict=True):
            edges = sparse.csc_array((np.ones(len(ends), bool), ends, np.arange(len(ends) + 1)), (count, len(ends)))
            lists.replace(parties, edges.tocsr()[nodes], np.asarray(records.edge_rows))
        messages = records.edges[:, Visibility.of(self._schema, records).hears.all(axis=0)]
        incoming = simple_adjacency(messages, count, symmetric=False)
        incoming, outgoing = incoming[nodes], incoming.T.tocsr()[nodes]
        around = incoming + outgoing
        linked = parties[np.diff(around.indptr) != self._neighbours[0].lengths(parties)]
        with self._walks.linking(linked, len(self._history.ids)) if self._walks else nullcontext():
            for lists, matrix in zip(self._neighbours, (around, incoming, outgoing), strict=False):
                lists.replace(parties, matrix, numbers)
        for ageing in self._ageing:
            ageing.forget(parties)
