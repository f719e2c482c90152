"""The transactions and counterparties behind a reason, and those around an alert."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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

#: Given an end and a party, it returns the edges that have the party at that end.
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


@dataclass(frozen=True, eq=False)
class Evidence:
    """The records behind a graph's rows. Of a transaction, or a node with a time of its own, only the past counts."""

    preprocessor: Preprocessor
    records: Records
    #: For each row of the graph: its edge in a log, and otherwise its party.
    places: np.ndarray
    #: A served history brings its own lanes. It also marks the site's own parties, which do not come first there.
    lanes: Lanes | None = None
    own: np.ndarray | None = None

    @cached_property
    def _lanes(self) -> Lanes:
        return self.lanes or _lanes_of(self.records.edges)

    @cached_property
    def _reads(self) -> np.ndarray:
        return Visibility.of(self.preprocessor.agreed, self.records).reads

    @cached_property
    def _times(self) -> np.ndarray:
        times = self.records.edge_times
        return np.broadcast_to(0.0, self.records.edges.shape[1]) if times is None else times

    @cached_property
    def _shown(self) -> dict[str, tuple[np.ndarray, Callable[[Any], str]]]:
        """By its name in the file, each column that a transaction is shown with: its values, and how to write one."""
        edges, mapping, shown = self.preprocessor.agreed.edges, self.preprocessor.mapping.edges, {}
        for column in sorted(edges.columns, key=lambda one: one.name != edges.amount)[:_MOST_COLUMNS]:
            name = own_name(column.name, mapping, self.preprocessor)
            shown[name] = self.records.edge_values[column.name], _writer(column, own_codes(column, mapping))
        return shown

    def _is_own(self, parties: Any) -> Any:
        return parties < self.records.num_accounts if self.own is None else self.own[parties]

    def subject(self, row: int) -> Subject:
        place, is_log = int(self.places[row]), self.records.edge_labels is not None
        return Subject(tuple(self.records.edges[:, place].tolist()), place) if is_log else Subject((place,))

    def cell(self, cell: Cell, row: int) -> Any:
        if cell.holder == "transaction":
            return self.records.edge_values[cell.column.name][self.places[row]]
        party = self.subject(row).parties[cell.holder == "payee"]
        is_listed = party < self.records.num_accounts and self._is_own(party)
        return self.records.values[cell.column.name][party] if is_listed else None

    def behind(self, reason: Reason, subject: Subject) -> np.ndarray:
        """Return a few edges that show the reason, the most telling first."""
        if reason.nodes:
            edges = self._latest_first(self._touching(subject.parties[0], "all"))
            partners = self._partners(edges, subject.parties[0])
            return np.array([edges[partners == party][0] for party in self.places[list(reason.nodes)]])
        if (behind := reason.query) is None:
            return np.empty(0, np.int64)
        if behind.side == "path":
            return self._path(subject, behind.span)
        party = subject.parties[behind.end]
        time = self.preprocessor.agreed.edges.time
        delay = time.label_delay if time and behind.pick == "fraud" else 0.0
        edges = self._known(self._touching(party, behind.side), subject, behind.span, delay)
        if behind.side == "pair":
            edges = edges[self._partners(edges, party) == subject.parties[1]]
        return self._picked(self._latest_first(edges), party, subject, behind, is_high=reason.is_high)[:MOST_SHOWN]

    def name(self, party: int) -> str:
        return str(self.records.ids[party]) or "(blank)"

    def transactions(self, edges: list[int]) -> list[Transaction]:
        records, mapping, at = self.records, self.preprocessor.mapping.edges, np.array(edges, np.intp)
        cells = {name: list(map(write, values[at].tolist())) for name, (values, write) in self._shown.items()}
        if mapping and mapping.time and records.edge_times is not None:
            cells = {mapping.time: records.clock.show_all(records.edge_times[at])} | cells
        rows = at if records.edge_rows is None else records.edge_rows[at]
        return [
            Transaction(row + 1, self.name(source), self.name(target), dict(zip(cells, texts, strict=True)))
            for row, source, target, *texts in zip(
                rows.tolist(), *records.edges[:, at].tolist(), *cells.values(), strict=True
            )
        ]

    def neighbourhood(self, subject: Subject, cited: Sequence[int]) -> Neighbourhood:
        """Choose the parties to draw: those that a reason names, then those with the most transactions."""
        ends, agreed = self.records.edges, self.preprocessor.agreed.edges
        span = window_length(agreed.time.window, "long") if agreed.time else np.inf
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
        shown = [Party(self.name(party), self._is_own(party), party in named) for party in drawn]
        return Neighbourhood(shown, len(centres), links, len(parties) - len(drawn), agreed.directed)

    def _touching(self, party: int, side: str) -> np.ndarray:
        """Return the party's edges. Those of one time are in the order of their rows."""
        ends = {"out": [0], "in": [1]}.get(side, [0, 1])
        lanes = [self._lanes(end, party) for end in ends]
        if self.preprocessor.agreed.is_guarded:
            lanes = [lane[self._reads[end].take(lane)] for end, lane in zip(ends, lanes, strict=True)]
        if len(lanes) == 1:
            return lanes[0]
        edges = np.sort(np.concatenate(lanes), kind="stable")
        return np.concatenate([edges[:1], edges[1:][edges[1:] != edges[:-1]]])

    def _partners(self, edges: np.ndarray, party: int) -> np.ndarray:
        sources, targets = self.records.edges
        return np.asarray(sources[edges] + targets[edges] - party)

    def _known(self, edges: np.ndarray, subject: Subject, span: float, delay: float = 0.0) -> np.ndarray:
        if subject.edge is None:
            return edges
        now, times = self._times[subject.edge], self._times[edges]
        known_from = times + delay
        return edges[(times < now) & (known_from <= now) & (known_from >= now - span)]

    def _latest_first(self, edges: np.ndarray) -> np.ndarray:
        return edges[(-self._times[edges]).argsort(kind="stable")]

    def _picked(
        self, edges: np.ndarray, party: int, subject: Subject, behind: EvidenceQuery, *, is_high: bool
    ) -> np.ndarray:
        records, partners = self.records, partial(self._partners, edges, party)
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
                return edges[self._is_own(partners()) != is_high]
            case "partners":
                return edges[np.sort(np.unique(partners(), return_index=True)[1])]
            case "two-way":
                paid, others = records.edges[0, edges] == party, partners()
                return edges[np.isin(others, np.intersect1d(others[paid], others[~paid]))]
            case "burst" if len(edges):
                ages = -self._times[edges]
                within = np.searchsorted(ages, ages + behind.span) - np.arange(len(ages))
                return edges[within.argmax() :][: within.max()]
        return edges

    def _path(self, subject: Subject, span: float) -> np.ndarray:
        """Find the shortest run of transfers, in the order of time, from the payee back to the payer."""
        payer, payee = subject.parties
        paths: dict[int, list[int]] = {payer: []}
        reached = [payer]
        for _ in range(LONGEST_CHAIN):
            frontier, reached = reached, []
            for party in frontier:
                later = Subject((), paths[party][0] if paths[party] else subject.edge)
                for edge in self._latest_first(self._known(self._touching(party, "in"), later, span)).tolist():
                    if (source := int(self.records.edges[0, edge])) not in paths:
                        paths[source] = [edge, *paths[party]]
                        reached.append(source)
                if payee in paths:
                    return np.array(paths[payee], np.int64)
        return np.empty(0, np.int64)


def _writer(column: Column, codes: Sequence[str]) -> Callable[[Any], str]:
    if column.type == "text":
        return str
    if column.type == "category":
        return [*codes, ""].__getitem__  # a blank is -1
    write = yes_or_no if column.type == "boolean" else day if column.type == "date" else in_full
    return lambda value: "" if math.isnan(value) else write(value)


def _lanes_of(edges: np.ndarray) -> Lanes:
    order = np.argsort(edges, axis=1, kind="stable")
    parties = np.take_along_axis(edges, order, axis=1)
    return lambda end, party: order[end, slice(*parties[end].searchsorted(np.array([party, party + 1], edges.dtype)))]
