"""A site's accounts as its history grows. A request costs only what the ends of its transactions touch."""

from contextlib import nullcontext

import numpy as np

from fedatlas.data.graph import Graph, simple_adjacency
from fedatlas.features.across.accounts import told_rows, with_room
from fedatlas.features.inputs import input_names, inputs_of
from fedatlas.inference.evidence import Evidence
from fedatlas.inference.predictor import Prediction, Predictor
from fedatlas.inference.wiring import Neighbours, Reach, Wired, Wiring
from fedatlas.io.cells import positions_of
from fedatlas.serving.ageing import Ageing, Clock
from fedatlas.serving.history import Excerpt, Growing, History
from fedatlas.serving.lists import Lists
from fedatlas.serving.walks import Walks

_NO_EDGES = np.empty((2, 0), np.int32)


class AllAccounts:
    """All accounts are scored again, for a model whose reach has no bound."""

    def __init__(self, predictor: Predictor, history: History) -> None:
        self._predictor, self._history = predictor, history
        self._all: Prediction | None = None

    def add(self, rows: np.ndarray) -> None:
        self._all = None

    def predict(self, accounts: np.ndarray) -> Prediction:
        self._all = self._all or self._predictor.predict(self._history.whole())
        return self._all.rows(positions_of(self._history.ids[accounts], self._all.scores.ids))


class LoneAccounts:
    """Accounts that are read as of their own times. They hear no messages, so their own transactions are enough."""

    def __init__(self, predictor: Predictor, history: History, seen: int = 1) -> None:
        """An undirected edge is `seen` twice, once from each end, which bears on where the history ends."""
        self._predictor, self._history, self._schema = predictor, history, predictor.preprocessor.agreed
        #: Each party's transactions as payer and as payee.
        self._rows, self._clock = (Lists(), Lists()), Clock(seen)
        LoneAccounts.add(self, np.arange(len(history)))

    def add(self, rows: np.ndarray) -> None:
        for lists, parties in zip(self._rows, self._history.ends[:, rows], strict=True):
            lists.grow(len(self._history.ids))
            lists.append(parties, rows)
        if self._history.times is not None:
            self._clock.add(self._history.times[rows])

    def predict(self, accounts: np.ndarray) -> Prediction:
        excerpt, nodes = self._excerpt(accounts)
        records = excerpt.records
        graph = Graph(inputs_of(self._schema, records, nodes, self._clock.end()), _NO_EDGES)
        evidence = Evidence(self._predictor.preprocessor, records, nodes)
        return self._predictor.predict_graph(graph, self._history.ids[accounts], evidence)

    def _rows_of(self, parties: np.ndarray) -> np.ndarray:
        """Return the transactions of these parties, in the history's order."""
        rows = np.sort(np.concatenate([lists.of(parties) for lists in self._rows]))
        return rows[np.diff(rows, prepend=-1) != 0]

    def _excerpt(self, parties: np.ndarray) -> tuple[Excerpt, np.ndarray]:
        """Return an excerpt with all transactions of these parties, and the node of each party in it."""
        excerpt, nodes = self._history.excerpt(self._rows_of(parties)), np.empty(len(self._history.ids), np.intp)
        nodes[excerpt.parties] = np.arange(len(excerpt.parties))
        return excerpt, nodes[parties]


class LinkedAccounts(LoneAccounts):
    """Accounts that hear their counterparties. All parties' inputs are kept, and a score reads those within reach."""

    def __init__(self, predictor: Predictor, history: History, reach: Reach) -> None:
        super().__init__(predictor, history, 1 if predictor.preprocessor.agreed.edges.directed else 2)
        edges, self._across, (paid, received) = self._schema.edges, predictor.preprocessor.across, self._rows
        self._hops, self._width = max(reach.hops, 1), len(input_names(self._schema))
        self._cells, self._told_rows = Growing(np.zeros(0, np.float32)), Growing(np.zeros(0, int))
        #: Each party's neighbours in either direction, and then the incoming and the outgoing ones.
        self._neighbours = [Lists() for _ in range(3 if edges.directed else 1)]
        self._told = predictor.received.told if self._across.edges != "off" else None
        sides = {"in": [received], "out": [paid]} if edges.directed else {"all": [paid, received]}
        is_timed = edges.time and history.times is not None
        self._ageing = [Ageing(self._schema, history, *side) for side in sides.items() if is_timed]
        self._walks: Walks | None = None
        self._grow()
        self._describe(history.whole(), parties := np.arange(len(history.ids)))
        for ageing in self._ageing:
            ageing.settle(self._features, parties, self._clock.end())
        self._walks = Walks(self._neighbours[0], len(parties)) if reach.walks else None

    @property
    def _features(self) -> np.ndarray:
        return self._cells.values.reshape(-1, self._width)

    def add(self, rows: np.ndarray) -> None:
        super().add(rows)
        self._grow()
        # An outsider that turns out to be the site's own changes the inputs of its partners too.
        rows = np.concatenate([rows, self._rows_of(self._history.turned)])
        self._describe(*self._excerpt(np.unique(self._history.ends[:, rows])))

    def predict(self, accounts: np.ndarray) -> Prediction:
        history, (parties, wiring) = self._history, self._vicinity(accounts)
        graph = with_room(
            Graph(self._inputs(parties), _NO_EDGES, history.ids[parties[: wiring.within(1)]]), self._across
        )
        if self._told:
            rows = self._told_rows.values[parties]
            told = np.flatnonzero((rows >= 0) & ~history.own[parties])
            graph.features[np.ix_(told, graph.patches["edges"].columns)] = self._told.values[rows[told]]
        evidence = Evidence(self._predictor.preprocessor, history.view(), parties, self._lane, history.own)
        return self._predictor.predict_graph(Wired.of(graph, wiring), history.ids[accounts], evidence)

    def _lane(self, end: int, party: int) -> np.ndarray:
        return self._rows[end].of_one(party)

    def _vicinity(self, accounts: np.ndarray) -> tuple[np.ndarray, Wiring]:
        """Return these accounts followed by the parties that each hop adds, and their wiring."""
        places = np.full(len(self._history.ids), -1, np.int32)
        places[accounts] = np.arange(len(accounts))
        levels, heard = [accounts], []
        for _ in range(self._hops):
            heard.append(self._neighbours[0].of(levels[-1]))
            is_new = np.zeros(len(places), bool)
            is_new[heard[-1]] = True
            levels.append(np.flatnonzero(is_new & (places < 0)))
            places[levels[-1]] = sum(map(len, levels[:-1])) + np.arange(len(levels[-1]))
        parties, within = np.concatenate(levels), np.cumsum(list(map(len, levels))).tolist()
        found = list[Neighbours]()
        for lists in self._neighbours:
            nodes, degrees = lists.of(parties[: within[-2]]) if found else np.concatenate(heard), lists.lengths(parties)
            starts = np.cumsum(np.append(0, degrees[: within[-2]]), dtype=np.int32)
            found.append(Neighbours(starts, places.take(nodes), degrees))
        return parties, Wiring(within, found, self._walks.of(parties) if self._walks else None)

    def _inputs(self, parties: np.ndarray) -> np.ndarray:
        now = self._clock.end()
        for ageing in self._ageing:
            ageing.settle(self._features, parties, now)
        rows = self._features.take(parties, axis=0)
        for ageing in self._ageing:
            ageing.fill(rows, parties, now)
        return rows

    def _grow(self) -> None:
        history, known = self._history, len(self._features)
        self._cells.pad(len(history.ids) * self._width)
        for lists in self._neighbours:
            lists.grow(len(history.ids))
        if self._told and len(new := history.ids[known:]):
            self._told_rows.extend(told_rows(self._told, new, np.arange(len(new))))

    def _describe(self, excerpt: Excerpt, nodes: np.ndarray) -> None:
        """Update the inputs and neighbours of these nodes, from an excerpt that has all of their edges."""
        records, numbers, parties = excerpt.records, excerpt.parties, excerpt.parties[nodes]
        self._features[parties] = inputs_of(self._schema, records, nodes)
        incoming = simple_adjacency(records.edges, len(numbers), symmetric=False)
        incoming, outgoing = incoming[nodes], incoming.T.tocsr()[nodes]
        around = incoming + outgoing
        linked = parties[np.diff(around.indptr) != self._neighbours[0].lengths(parties)]
        with self._walks.linking(linked, len(self._history.ids)) if self._walks else nullcontext():
            for lists, matrix in zip(self._neighbours, (around, incoming, outgoing), strict=False):
                lists.replace(parties, np.diff(matrix.indptr), numbers.take(matrix.indices))
        for ageing in self._ageing:
            ageing.forget(parties)
