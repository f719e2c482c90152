"""Scoring a site's tables: a row for each account, or for each transaction of a log."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from fedatlas.data.across.accounts import Accounts, with_room
from fedatlas.data.across.border import Holding
from fedatlas.data.across.received import Received
from fedatlas.data.across.told import Told
from fedatlas.data.graph import Graph
from fedatlas.data.tables.recipe import own_ids
from fedatlas.data.tables.unseen import Unseen
from fedatlas.data.transactions.log import Log

#: A log is scored in blocks, since a model may need its own copy of the rows.
_ROWS_AT_ONCE = 200_000

#: From a graph, how many of its first rows to score, and a member's name, to their probabilities.
Probabilities = Callable[[Graph, int, str], np.ndarray]
Part = TypeVar("Part")


class Scored(NamedTuple):
    ids: np.ndarray
    probabilities: np.ndarray
    warnings: tuple[str, ...]
    extra: dict[str, np.ndarray]
    #: (2, rows): which of `parts` scored each row, and its row in that part's graph.
    places: np.ndarray
    #: A rehearsal's parts are built anew on each call, since they may not fit in memory together.
    parts: Callable[[], Iterable[Holding]]


class TableScorer(NamedTuple):
    unseen: Unseen
    received: Received
    probabilities: Probabilities
    #: The member whose scores a rehearsal's parts tell each other.
    own_model: str

    def accounts(self, name: str, classes: int) -> Scored:
        unseen, across = self.unseen, self.unseen.recipe.across
        found, places = np.full((len(unseen.rows), classes), np.nan), np.empty((2, len(unseen.rows)), np.int32)

        def parts(unseen: Unseen) -> Iterator[tuple[Accounts, np.ndarray]]:
            return ((Accounts(part, with_room(graph, across)), accounts) for part, graph, accounts in unseen.graphs())

        received = self._with_rehearsed(part for part, _ in parts(replace(unseen, only=None)))

        @self._kept
        def heard() -> Iterator[tuple[Accounts, np.ndarray]]:
            for part, accounts in parts(unseen):
                if across.sources:
                    part.hear(received)
                yield part, accounts

        for index, (part, accounts) in enumerate(heard()):
            found[accounts] = self.probabilities(part.graph, len(accounts), name)
            places[0, accounts], places[1, accounts] = index, np.arange(len(accounts))
        order = np.argsort(unseen.rows)
        order = order if unseen.records.is_scored is None else order[unseen.records.is_scored[order]]
        order = order[~np.isnan(found[order, 0])]
        ids, extra = own_ids(unseen.recipe.agreed, unseen.records.ids[order])
        return Scored(
            ids, found[order], unseen.warnings, extra, places[:, order], lambda: (part for part, _ in heard())
        )

    def transactions(self, name: str) -> Scored:
        """The id is the transaction's row in its file, from 1. Of two parts that hold it, the payer's scores it."""
        records, recipe = self.unseen.records, self.unseen.recipe
        assert records.edge_rows is not None
        assert records.edge_times is not None
        found, warnings = np.full((int(records.edge_rows.max(initial=-1)) + 1, 2), np.nan), list(self.unseen.warnings)

        def logs(unseen: Unseen) -> Iterator[Log]:
            return (Log(recipe, part) for part in unseen.parts() if part.edges.size)

        received = self._with_rehearsed(logs(replace(self.unseen, only=None)))
        places = np.empty((2, len(found)), np.int32)

        @self._kept
        def heard() -> Iterator[tuple[Log, list[str]]]:
            return ((log, log.hear(received)) for log in logs(self.unseen))

        for index, (log, stale) in enumerate(heard()):
            warnings += [] if len(warnings) > len(self.unseen.warnings) else stale
            lines = np.asarray(log.graph.ids) - 1
            rows = np.flatnonzero(~log.outsiders[log.ends[0]] | np.isnan(found[lines, 0]))
            places[0, lines[rows]], places[1, lines[rows]] = index, rows
            for block in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)) if len(rows) else ():
                found[lines[block]] = self.probabilities(log.graph.rows(block), len(block), name)
        scored = ~np.isnan(found[records.edge_rows, 0])
        source, target = (
            np.array([one.removeprefix(prefix) for one in records.ids], object)[end[scored]]
            for end, prefix in zip(records.edges, recipe.agreed.edges.prefixes, strict=True)
        )
        lines, ends = records.edge_rows[scored], {"source": source, "target": target}
        return Scored(
            lines + 1, found[lines], tuple(warnings), ends, places[:, lines], lambda: (log for log, _ in heard())
        )

    def _kept(self, parts: Callable[[], Iterable[Part]]) -> Callable[[], Iterable[Part]]:
        return parts if self.unseen.recipe.rehearsal else cache(lambda: list(parts()))

    def _with_rehearsed(self, parts: Iterator[Holding]) -> Received:
        """A rehearsal's parts are all in these files, so they tell each other afresh."""
        recipe = self.unseen.recipe
        if recipe.across.edges == "off" or recipe.rehearsal is None or self.received.told is None:
            return self.received
        told = [part.tell(part.outsiders, self._own_scores(part.graph)) for part in parts]
        return replace(self.received, told=Told.joined([*told, self.received.told]))

    def _own_scores(self, graph: Graph) -> np.ndarray | None:
        wanted = self.unseen.recipe.across.edges == "scores"
        return self.probabilities(graph, graph.num_nodes, self.own_model)[:, 1] if wanted else None
