"""The transactions and counterparties behind a reason, and those around an alert."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.future import Visibility
from fedatlas.features.phrases import Cell, EvidenceQuery, day, in_full, own_codes, own_name, yes_or_no
from fedatlas.features.records import Records
from fedatlas.features.transactions.patterns import LONGEST_CHAIN
from fedatlas.inference.reasons import MOST_SHOWN, Reason
from fedatlas.schema.definition import Column
from fedatlas.settings.across import window_length

MOST_DRAWN = 14
_MOST_COLUMNS = 4

#: From an end and a party to the edges that have it there.
Lanes = Callable[[int, int], np.ndarray]


class Subject(NamedTuple):
    """An account, or the two ends of a transaction and its place among the edges."""

    parties: tuple[int, ...]
    edge: int | None = None


class Transaction(NamedTuple):
    #: In its file's rows of data, from 1.
    row: int
    source: str
    target: str
    #: Its time and its first columns, by their names in the file.
    cells: dict[str, str]


class Party(NamedTuple):
    name: str
    is_own: bool
    is_cited: bool


class Link(NamedTuple):
    """All transactions from one of the drawn parties to another."""

    source: int
    target: int
    transactions: int
    is_cited: bool


class Neighbourhood(NamedTuple):
    #: The alert's own `centres` come first.
    parties: list[Party]
    centres: int
    links: list[Link]
    left_out: int
    directed: bool


class Evidence:
    """For a transaction, or a node that is read as of its own time, only what was known by then counts."""

    def __init__(self, preprocessor: Preprocessor, records: Records, lanes: Lanes | None = None) -> None:
        self._preprocessor, self._records, self._edges = preprocessor, records, preprocessor.agreed.edges
        self._lanes, count = lanes or _lanes_of(records.edges), records.edges.shape[1]
        self._times = np.zeros(count) if records.edge_times is None else records.edge_times
        self._reads = Visibility.of(preprocessor.agreed, records).reads
        self._rows = np.arange(count) if records.edge_rows is None else records.edge_rows

    def transaction_at(self, row: int) -> Subject:
        edge = int(np.searchsorted(self._rows, row - 1))
        return Subject(tuple(self._records.edges[:, edge].tolist()), edge)

    def cell(self, cell: Cell, subject: Subject) -> Any:
        if cell.holder == "transaction":
            return self._records.edge_values[cell.column.name][subject.edge]
        party = subject.parties[cell.holder == "payee"]
        return self._records.values[cell.column.name][party] if party < self._records.num_accounts else None

    def behind(self, reason: Reason, subject: Subject) -> np.ndarray:
        """A few edges, the most telling first."""
        if reason.nodes:
            edges = self._latest_first(self._touching(subject.parties[0], "all"))
            partners = self._partners(edges, subject.parties[0])
            return np.array([edges[partners == node][0] for node in reason.nodes])
        if (behind := reason.query) is None:
            return np.empty(0, np.int64)
        if behind.side == "path":
            return self._path(subject, behind.span)
        party = subject.parties[behind.end]
        edges = self._touching(party, behind.side)
        if behind.side == "pair":
            edges = edges[self._partners(edges, party) == subject.parties[1]]
        delay = self._edges.time.label_delay if self._edges.time and behind.pick == "fraud" else 0.0
        edges = self._latest_first(self._known(edges, subject, behind.span, delay))
        return self._picked(edges, party, subject, behind, is_high=reason.is_high)[:MOST_SHOWN]

    def counterparties(self, edges: np.ndarray, subject: Subject) -> tuple[str, ...]:
        ends = dict.fromkeys(self._records.edges[:, edges].T.ravel().tolist())
        return tuple(self.name(party) for party in ends if party not in subject.parties)

    def name(self, party: int) -> str:
        return str(self._records.ids[party]) or "(blank)"

    def transaction(self, edge: int) -> Transaction:
        records, mapping, cells = self._records, self._preprocessor.mapping.edges, {}
        if mapping and mapping.time and records.edge_times is not None:
            cells[mapping.time] = "" if np.isnan(time := self._times[edge]) else records.clock.show(time)
        for column in sorted(self._edges.columns, key=lambda one: one.name != self._edges.amount)[:_MOST_COLUMNS]:
            name = own_name(column.name, mapping, self._preprocessor)
            cells[name] = self._text(column, records.edge_values[column.name][edge])
        source, target = map(self.name, records.edges[:, edge])
        return Transaction(int(self._rows[edge]) + 1, source, target, cells)

    def neighbourhood(self, subject: Subject, cited: Sequence[int]) -> Neighbourhood:
        """The counterparties that a reason names, then those with the most transactions."""
        ends, span = self._records.edges, window_length(self._edges.time.window, "long") if self._edges.time else np.inf
        cited = [*cited, *([] if subject.edge is None else [subject.edge])]

        def edges_of(parties: Sequence[int]) -> np.ndarray:
            found = np.concatenate([self._touching(party, "all") for party in parties])
            return np.union1d(self._known(found, subject, span), cited).astype(np.int64)

        centres, named = list(dict.fromkeys(subject.parties)), ends[:, cited].T.ravel().tolist()
        near, counts = np.unique(ends[:, edges_of(centres)], return_counts=True)
        parties = list(dict.fromkeys([*centres, *named, *near[np.argsort(-counts, kind="stable")].tolist()]))
        drawn = parties[: len(centres) + MOST_DRAWN]
        edges = edges_of(drawn)
        edges = edges[np.isin(ends[:, edges], drawn).all(axis=0) & (ends[0, edges] != ends[1, edges])]
        pairs, pair_of, counts = np.unique(ends[:, edges], axis=1, return_inverse=True, return_counts=True)
        is_cited = np.bincount(pair_of.ravel(), np.isin(edges, cited), len(counts)) > 0
        links = [
            Link(drawn.index(source), drawn.index(target), count, marked)
            for source, target, count, marked in zip(*pairs.tolist(), counts.tolist(), is_cited.tolist(), strict=True)
        ]
        own = self._records.num_accounts
        shown = [Party(self.name(party), party < own, party in named) for party in drawn]
        return Neighbourhood(shown, len(centres), links, len(parties) - len(drawn), self._edges.directed)

    def _text(self, column: Column, value: Any) -> str:
        if column.type == "text":
            return str(value)
        if column.type == "category":
            return "" if value < 0 else own_codes(column, self._preprocessor.mapping.edges)[value]
        if np.isnan(value):
            return ""
        if column.type == "boolean":
            return yes_or_no(value)
        return day(value) if column.type == "date" else in_full(value)

    def _touching(self, party: int, side: str) -> np.ndarray:
        ends = {"out": [0], "in": [1]}.get(side, [0, 1])
        lanes = ((end, self._lanes(end, party)) for end in ends)
        edges = np.sort(np.concatenate([lane[self._reads[end, lane]] for end, lane in lanes]), kind="stable")
        return edges[np.diff(edges, prepend=-1) != 0]

    def _partners(self, edges: np.ndarray, party: int) -> np.ndarray:
        source, target = self._records.edges[:, edges]
        return np.asarray(np.where(source == party, target, source))

    def _known(self, edges: np.ndarray, subject: Subject, span: float, delay: float = 0.0) -> np.ndarray:
        if subject.edge is None:
            return edges
        now, times = self._times[subject.edge], self._times[edges]
        return edges[(times < now) & (times + delay <= now) & (times + delay >= now - span)]

    def _latest_first(self, edges: np.ndarray) -> np.ndarray:
        return edges[np.argsort(-self._times[edges], kind="stable")]

    def _picked(
        self, edges: np.ndarray, party: int, subject: Subject, behind: EvidenceQuery, *, is_high: bool
    ) -> np.ndarray:
        records, partners = self._records, self._partners(edges, party)
        values = records.edge_values.get(behind.column)
        match behind.pick:
            case "value" if values is not None:
                return edges[np.argsort(-values[edges] if is_high else values[edges], kind="stable")]
            case "nearest" if values is not None:
                return edges[np.argsort(np.abs(values[edges] - values[subject.edge]), kind="stable")][:1]
            case "code" if values is not None:
                return edges[(values[edges] == behind.code) == is_high]
            case "fraud" if records.edge_labels is not None:
                return edges[records.edge_labels[edges] == 1]
            case "outside":
                return edges[(partners >= records.num_accounts) == is_high]
            case "partners":
                return edges[np.sort(np.unique(partners, return_index=True)[1])]
            case "two-way":
                paid = records.edges[0, edges] == party
                return edges[np.isin(partners, np.intersect1d(partners[paid], partners[~paid]))]
            case "burst" if len(edges):
                ages = -self._times[edges]
                within = np.searchsorted(ages, ages + behind.span) - np.arange(len(ages))
                return edges[within.argmax() :][: within.max()]
        return edges

    def _path(self, subject: Subject, span: float) -> np.ndarray:
        """The shortest run of transfers, in the order of time, from the payee back to the payer."""
        payer, payee = subject.parties
        paths: dict[int, list[int]] = {payer: []}
        reached = [payer]
        for _ in range(LONGEST_CHAIN):
            frontier, reached = reached, []
            for party in frontier:
                later = Subject((), paths[party][0] if paths[party] else subject.edge)
                for edge in self._latest_first(self._known(self._touching(party, "in"), later, span)).tolist():
                    if (source := int(self._records.edges[0, edge])) not in paths:
                        paths[source] = [edge, *paths[party]]
                        reached.append(source)
                if payee in paths:
                    return np.array(paths[payee], np.int64)
        return np.empty(0, np.int64)


def _lanes_of(edges: np.ndarray) -> Lanes:
    order = np.argsort(edges, axis=1, kind="stable")
    parties = np.take_along_axis(edges, order, axis=1)
    return lambda end, party: order[end, slice(*parties[end].searchsorted(np.array([party, party + 1], edges.dtype)))]
