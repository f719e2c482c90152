"""A site's transactions in the order of time, as a graph with a row for each and no edges."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from fedatlas.data.arrays import dense_columns
from fedatlas.data.graph import Graph, Parties, Patch
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.errors import DataError
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.cross_site import SiteGraph, as_input
from fedatlas.features.across.received import Received
from fedatlas.features.across.totals import Cells, counted
from fedatlas.features.phrases import Phrase, clock, yes_or_no
from fedatlas.features.records import Records
from fedatlas.features.transactions import history
from fedatlas.features.transactions.total_columns import total_columns, total_inputs
from fedatlas.io.limits import MAX_FEATURE_CELLS
from fedatlas.io.zones import local_clock
from fedatlas.schema.columns import encode, feature_names
from fedatlas.schema.definition import Schema
from fedatlas.settings.across import Source, TableName
from fedatlas.settings.base import once_for_each
from fedatlas.settings.dataset import DataSpec

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CLOCK = {
    "hour": Phrase("Time of day", "{}", lambda hour: (hour + 2) / 4, clock),
    "hour sine": Phrase("Time of day"),
    "hour cosine": Phrase("Time of day"),
    "weekday": Phrase("Weekday", "{}", lambda day: 2 * day + 3, lambda day: _WEEKDAYS[round(day)]),
}


class Layout:
    """The inputs, which follow from the schema and the run's `across` alone."""

    def __init__(self, preprocessor: Preprocessor) -> None:
        schema, self.across = preprocessor.agreed, preprocessor.across
        self.horizon = horizon = _horizon(schema)
        blocks = {
            "own": own_names(schema),
            "totals": list(total_inputs(self.across.tables(noised=False), horizon)),
            "parties": party_names(schema),
            "history": history.history_names(horizon),
            "score": ["the other site's score"] if self.across.edges == "scores" else [],
        }
        self.names = [name for names in blocks.values() for name in names]
        ends = np.cumsum([len(names) for names in blocks.values()])
        self.columns = dict(zip(blocks, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        #: For the payer and for the payee: the columns that its own site tells.
        self.told = [self.columns["score"]] * 2
        if self.across.edges != "scores":
            parties = np.split(self.columns["parties"], 2)
            windows = (self.columns["history"][end] for end in history.end_columns(horizon))
            self.told = [np.concatenate(pair) for pair in zip(parties, windows, strict=True)]
        self.spec = DataSpec(
            num_features=len(self.names),
            num_classes=2,
            num_own_features=len(blocks["own"]) + len(blocks["totals"]),
            schema_hash=schema.digest,
            transactions=True,
        )


layout_of = once_for_each(Layout)


class Log(SiteGraph):
    def __init__(self, preprocessor: Preprocessor, records: Records) -> None:
        assert records.edge_times is not None
        assert records.edge_labels is not None
        assert records.edge_rows is not None
        assert records.edge_counted is not None
        schema, self.records, self.layout = preprocessor.agreed, records, layout_of(preprocessor)
        count, width = len(records.edge_times), len(self.layout.names)
        # The server chooses `across`, so its columns must not decide whether a log of some size fails.
        own_width = width - len(self.layout.columns["totals"]) - len(self.layout.columns["score"])
        if count * own_width > MAX_FEATURE_CELLS:
            raise DataError(
                f"{count:,} transactions with {own_width:,} inputs pass the limit of {MAX_FEATURE_CELLS:,} values. "
                "Export a shorter period, or remove columns from the schema."
            )
        amounts = records.edge_values[schema.edges.amount] if schema.edges.amount else np.full(count, np.nan)
        # Ties are ordered by what they hold, so that the order of rows in the file changes nothing.
        order = np.lexsort((amounts, *records.edges, records.edge_times))
        self.ends, self.times, self.labels = (
            records.edges[:, order],
            records.edge_times[order],
            records.edge_labels[order],
        )
        #: Of two sites that hold a transaction, only one counts it.
        self.counts_here = records.edge_counted[order]
        currencies = None if records.edge_currencies is None else records.edge_currencies[order]
        transfers = history.Transfers(
            self.ends, self.times, amounts[order], currencies, self.labels == 1, len(records.ids)
        )

        features, columns, horizon = np.zeros((count, width), np.float32, "F"), self.layout.columns, self.layout.horizon
        values = chain(own_columns(schema, records, order, self.times), party_columns(schema, records, self.ends))
        for index, column in zip(chain(columns["own"], columns["parties"]), values, strict=True):
            features[:, index] = column
        past = features[:, columns["history"][0] : columns["history"][-1] + 1]
        if records.past:
            partners = records.past(records.edge_rows[order], past)
        else:
            history.write_history(transfers, horizon, past)
            partners = history.partner_counts(transfers, horizon)
        patches: dict[Source, Patch] = {"sums": Patch(columns["totals"])} if preprocessor.across.sums else {}
        if preprocessor.across.edges != "off":
            told = np.union1d(*self.layout.told)
            patches["edges"] = Patch(told, features[:, told])
        parties = Parties(self.ends, partners)
        lines = records.edge_rows[order] + 1
        self.graph = Graph(features, np.empty((2, 0), np.int32), lines, parties=parties, patches=patches)
        #: Under differential privacy: the same rows with only what the joint model may read.
        self.released: Graph | None = None

    def release(self) -> Graph:
        features, readable = np.zeros_like(self.graph.features), self.layout.spec.num_own_features
        features[:, :readable] = self.graph.features[:, :readable]
        self.released = Graph(features, self.graph.edges, self.graph.ids)
        return self.released

    def table(self, name: TableName, cells: Cells, length: float, first: int, end: int) -> np.ndarray:
        """The site's part of a table of totals. A transaction is in one period, under its payee."""
        rows = self.counts_here & (self.labels == 1) if name == "frauds" else self.counts_here
        periods = np.floor(self.times[rows] / length).clip(first - 1, end).astype(np.int64) - first
        return counted(cells, self.records.ids, self.ends[1, rows], periods, end - first)

    def export(self, theirs: np.ndarray, scores: np.ndarray | None) -> CounterpartyFeatures:
        parts = []
        for end, columns in enumerate(self.layout.told):
            rows = np.flatnonzero(~self.outsiders[self.ends[end]] & theirs[self.ends[1 - end]])
            values = self.graph.features[np.ix_(rows, columns)] if scores is None else as_input(scores[rows])
            parts.append(CounterpartyFeatures.of(self.records.ids, self.ends[:, rows], self.times[rows], values))
        return CounterpartyFeatures.joined(parts)

    def apply(self, received: Received) -> list[str]:
        features, warnings = self.graph.features, []
        for columns, alone in self.graph.patches.values():
            features[:, columns] = 0 if alone is None else alone
        if received.tables:
            columns, horizon = self.layout.columns["totals"], self.layout.horizon
            views = [(features, [table.less_own_noise() for table in received.tables])]
            if self.released:  # joint training reads the totals as all sites have them, or it would tell of that noise
                views.append((self.released.features, list(received.tables)))
            for inputs, tables in views:
                totals = total_columns(tables, self.records.ids, self.ends, self.times, horizon)
                for index, column in zip(columns, totals, strict=True):
                    inputs[:, index] = column
            last = max(table.end * table.length for table in received.tables if table.name == "frauds")
            warnings += self._stale(last + horizon.label_delay + horizon.window, "totals")
        if told := received.told:
            for end, columns in enumerate(self.layout.told):
                rows = np.flatnonzero(self.outsiders[self.ends[end]] & ~self.outsiders[self.ends[1 - end]])
                # The other site's clock may be a little behind.
                found = told.latest(self.records.ids, self.ends[:, rows], self.times[rows], self._shortest_window)
                features[np.ix_(rows[found >= 0], columns)] = told.values[found[found >= 0]]
            warnings += self._stale(told.times.max(initial=-np.inf) + self._shortest_window, self.layout.across.edges)
        return warnings

    @property
    def _shortest_window(self) -> float:
        return self.layout.horizon.length("short")

    def _stale(self, after: float, what: str) -> list[str]:
        if not np.isfinite(after) or not (late := int((self.times > after).sum())):
            return []
        return [
            f"{late:,} transactions are from after {self.records.clock.show(after)}, well past the "
            f"other sites' last {what}, so their scores may be worse. `fedatlas refresh RUN_DIR` brings new ones."
        ]


def _horizon(schema: Schema) -> history.Horizon:
    edges = schema.edges
    assert edges.time is not None
    amount = next((column for column in edges.columns if column.name == edges.amount), None)
    unit = 1.0 if amount is None else amount.unit if amount.scale == "log" else amount.spread
    return history.Horizon(
        edges.time.window, edges.time.label_delay, not edges.two_types, unit, edges.time.type == "date"
    )


def plain_inputs(schema: Schema) -> dict[str, Phrase]:
    """The inputs that come from a transaction's time and ends, by name."""
    of_time = _CLOCK if schema.edges.time and schema.edges.time.type == "date" else {}
    return of_time | {"to itself": Phrase("Paid to itself", "{}", show=yes_or_no)}


def own_names(schema: Schema) -> list[str]:
    return [*(name for column in schema.edges.columns for name in feature_names(column)), *plain_inputs(schema)]


def own_columns(schema: Schema, records: Records, order: np.ndarray, times: np.ndarray) -> Iterator[np.ndarray]:
    for column in schema.edges.columns:
        yield from dense_columns(encode(column, records.edge_values[column.name][order]))
    if schema.edges.time and schema.edges.time.type == "date":
        days, part = np.divmod(local_clock(times, records.clock.zone), 1)
        yield from (4 * part - 2, np.sin(2 * np.pi * part), np.cos(2 * np.pi * part), ((days + 3) % 7 - 3) / 2)
    yield records.edges[0, order] == records.edges[1, order]


def party_names(schema: Schema) -> list[str]:
    names = [*(name for column in schema.columns for name in feature_names(column)), "outside"]
    return [f"{end} {name}" for end in ("payer", "payee") for name in names]


def party_columns(schema: Schema, records: Records, ends: np.ndarray) -> Iterator[np.ndarray]:
    """What the node table says of each end. An outside counterparty has zeros."""
    outsiders = len(records.ids) - records.num_accounts
    for end in ends:
        for column in schema.columns:
            yield from (
                np.pad(one, (0, outsiders))[end] for one in dense_columns(encode(column, records.values[column.name]))
            )
        yield end >= records.num_accounts
