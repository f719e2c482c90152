"""Nodes and edges as a Database of two tables. The examples are the nodes, or in a log the edges."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.labels import is_labelled
from fedatlas.datasets import endpoints
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.keys import key_fault, one_spelling, unique_keys
from fedatlas.datasets.owners import read_owners
from fedatlas.datasets.preprocessor import Preprocessor, Rehearsal
from fedatlas.datasets.rehearsal import Cut, cut
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import DataError
from fedatlas.features.database import NO_ROW, Database, Table
from fedatlas.features.pretrained import encodings_of
from fedatlas.features.records import UNLABELLED, Records, Values
from fedatlas.io.cells import as_numpy, cells_of
from fedatlas.io.clock import Clock
from fedatlas.io.faults import Fault, counted, quoted
from fedatlas.schema.columns import missing_values
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Label, Schema
from fedatlas.schema.layout import Feature, Layout, TableLayout
from fedatlas.schema.money import convert_amounts, currencies_apart
from fedatlas.schema.parser import TableParser

#: The column that holds an edge's time, whatever the file calls it.
TIME = "(time)"
_ENDS = ("edges.source", "edges.target")


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphExamples(SiteExamples):
    #: The database with its nodes in the order of their ids, and each account's row in the node table.
    whole: Records
    rows: np.ndarray

    @classmethod
    def parse(cls, tables: SiteTables, schema: Schema, *, labelled: bool = True) -> Self:
        _refuse_other_form(tables, schema)
        database = _parse_graph(tables, schema)
        records, rows = _as_records(database, schema)
        records, examples = _with_roles(records, tables, schema, rows), database.examples(np.inf)
        ids, labels = examples.rows + 1, np.full(len(examples), UNLABELLED)
        site = cls(
            schema=schema, database=database, examples=examples, ids=ids, labels=labels, whole=records, rows=rows
        )._completed(tables)
        site = site.with_labels(tables).with_label_times(tables) if labelled else site
        notes = tuple(str(one) for one in tables.faults if not one.problem.startswith(endpoints.UNKNOWN_ENDPOINT))
        return replace(site, whole=replace(site.whole, notes=notes), notes=notes)

    @abstractmethod
    def _completed(self, tables: SiteTables) -> Self:
        """Return a copy with what only this kind of example has, before any label is read."""

    def owned_by(self, tables: SiteTables, columns: Sequence[str]) -> Self:
        owners = read_owners(tables, self.rows, tuple(columns), two_types=self.schema.edges.two_types)
        return replace(self, owners=owners)

    def records(self, rehearsal: Rehearsal | None = None, index: int = 0) -> tuple[Records, np.ndarray]:
        if rehearsal is None:
            return self.whole, self.rows
        parts = self._cut(rehearsal)
        return parts.part(index), self.rows[parts.own(index)[: len(self.rows)]]

    def to_score(self, preprocessor: Preprocessor) -> Unseen:
        whole, notes = self.whole, self.notes
        if (
            preprocessor.agreed.as_of_examples
            and (column := preprocessor.mapping.label_time)
            and whole.label_times is None
        ):
            whole = replace(whole, label_times=np.full(whole.num_accounts, np.nan))
            notes = (*notes, f"These files have no {quoted(column)}, so every node is scored as of now.")
        return Unseen(preprocessor, whole, self.rows, notes, self.owners)

    @cached_property
    def _cut(self) -> Callable[[Rehearsal], Cut]:
        return lru_cache(1)(partial(cut, self.whole, owners=self.owners))


class NodeExamples(GraphExamples):
    """Accounts, or the nodes of a typed graph."""

    @property
    def scored_labels(self) -> np.ndarray:
        is_scored, labels = self.whole.is_scored, self.whole.labels
        return self.labels if is_scored is None else labels[is_scored | is_labelled(labels)]

    def sizes(self) -> str:
        whole = self.whole
        outsiders = counted(len(whole.ids) - whole.num_accounts, "outside counterparty", "outside counterparties")
        return f"{counted(whole.num_accounts, 'node')}, {counted(whole.edges.shape[1], 'edge')} and {outsiders}."

    def _completed(self, tables: SiteTables) -> Self:
        return replace(self, ids=self.whole.ids[np.argsort(self.rows)])

    def with_labels(self, tables: SiteTables) -> Self:
        label, nodes = self.schema.label, self.database.tables["nodes"]
        if tables.label_section == "edges":  # a node is positive if any of its edges is
            labels, of_edges = np.full(len(nodes) + 1, UNLABELLED), _labels_of_edges(tables, label)
            for end in _ENDS:
                np.maximum.at(labels, self.database.targets[end], of_edges)
        else:
            labels = tables.read_labels(label)
        labels = labels[: nodes.present]
        if tables.nodes and (mapping := tables.mapping.nodes) and self.whole.entities is not None:
            nobodys = (self.whole.entities == "")[np.argsort(self.rows)] & is_labelled(labels)
            problem, remedy = "The labelled row of {} has no entity.", f"Fill in its {quoted(str(mapping.entity))}."
            tables.nodes.faults += key_fault(tables.nodes, mapping.id, nobodys, problem, remedy, is_error=True)
        return replace(self, labels=labels, whole=replace(self.whole, labels=labels[self.rows]))

    def with_label_times(self, tables: SiteTables) -> Self:
        kind = tables.time_type(self.schema)
        if (times := tables.read_label_times(kind)) is None:
            return self
        clock = Clock(kind, tables.mapping.time_zone)
        return replace(self, whole=replace(self.whole, label_times=times[self.rows], clock=clock))


class LogExamples(GraphExamples):
    """The transactions of a log. An example's id is its row, from 1."""

    def sizes(self) -> str:
        own = f", {self.whole.num_accounts:,} of them the site's own" if self.whole.knows_own else ""
        parties = counted(len(self.whole.ids), "party", "parties")
        return f"{counted(len(self.examples), 'transaction')} among {parties}{own}."

    def width(self) -> str:
        return f"{counted(len(self.schema.edges.columns), 'column')} of a transaction"

    def _completed(self, tables: SiteTables) -> Self:
        """Whether a transaction counts at this site depends on no other transaction."""
        whole, edges, parser = self.whole, tables.mapping.edges, tables.edges
        if not (edges and parser):
            raise DataError(
                "The schema predicts edges, and this site has no edge table. Run `fedatlas init` with --edges."
            )
        counts_here = np.ones(len(self.examples), bool)
        if tables.mapping.nodes:
            counts_here = whole.edges[whole.counting_end] < whole.num_accounts
        elif edges.own:
            counts_here = endpoints.at_banks(parser, (edges.source, edges.target)[whole.counting_end], edges.own)
        elif edges.own_end:
            counts_here = ~endpoints.turned_rows(parser)
        return replace(self, whole=replace(whole, edge_labels=self.labels, edge_counted=counts_here))

    def with_labels(self, tables: SiteTables) -> Self:
        labels = _labels_of_edges(tables, self.schema.label)
        return replace(self, labels=labels, whole=replace(self.whole, edge_labels=labels))


def _layout(schema: Schema, *, has_nodes: bool, is_timed: bool) -> Layout:
    """A node is scored as of the end of the data, and a transaction as of its own time."""
    time, is_log = schema.edges.time if is_timed else None, schema.predict == "edges"
    kind = time and ("date" if time.type == "date" else "offset")
    nodes = TableLayout(key=("id",), columns={one.name: one.type for one in schema.columns}, implied=not has_nodes)
    edges = TableLayout(
        links={"source": "nodes", "target": "nodes"},
        time=TIME if kind else None,
        columns={one.name: one.type for one in schema.edges.columns} | ({TIME: kind} if kind else {}),
        shared=True,
    )
    return Layout(
        examples=schema.predict,
        time_type=kind,
        as_of=Feature(column=TIME) if kind and is_log else None,
        fixed_time="inf" if kind and not is_log else None,
        tables={"nodes": nodes, "edges": edges},
    )


def _parse_graph(tables: SiteTables, schema: Schema) -> Database:
    nodes, edges, prefixes = tables.mapping.nodes, tables.mapping.edges, schema.edges.prefixes
    ends = endpoints.read_ends(tables.edges, edges, prefixes) if tables.edges and edges else [cells_of([])] * 2
    if tables.nodes and nodes:
        prefix = prefixes[bool(edges and edges.own_end == "target")]
        keys = endpoints.prefixed(unique_keys(tables.nodes, nodes.id), prefix)
    else:
        assert tables.edges and edges
        keys = endpoints.own_parties(tables.edges, edges, ends, prefixes)
    of_nodes = _read_columns(tables.nodes, schema.columns, len(keys))
    of_edges = _read_columns(tables.edges, schema.edges.columns, 0)
    times = {}
    if tables.edges and edges:
        times = _edge_times(tables.edges, edges.time, schema, of_edges.get(RELATION))
        convert_amounts(tables.edges, edges, schema.edges, of_edges)
        if schema.columns and not nodes:
            tables.edges.note("The schema has node columns, and this site no node table.", "They count as missing.")
    edge_cells, links = _as_cells(schema.edges.columns, of_edges) | times, dict(zip(_ENDS, ends, strict=True))
    database = Database.linked(
        _layout(schema, has_nodes=bool(nodes), is_timed=bool(times)),
        {
            "nodes": Table(_as_cells(schema.columns, of_nodes), len(keys), keys),
            "edges": Table(edge_cells, len(ends[0]), links=links),
        },
    )
    parties, targets = database.tables["nodes"], [database.targets[end] for end in _ENDS]
    if tables.edges and edges and nodes:
        endpoints.note_outsiders(tables.edges, edges, parties, targets, two_types=schema.edges.two_types)
    elif tables.edges and edges:
        endpoints.note_twins(tables.edges, edges, parties, targets)
    return database


def _read_columns(parser: TableParser | None, columns: Sequence[Column], count: int) -> dict[str, np.ndarray]:
    """Without a table, each column has `count` missing values."""
    return {one.name: parser.values(one) if parser else missing_values(one, count) for one in columns}


def _edge_times(
    parser: TableParser, column: str | None, schema: Schema, relations: np.ndarray | None
) -> dict[str, pa.Array]:
    path, is_log = parser.table.path, schema.predict == "edges"
    if schema.edges.time is None:
        if column:
            problem = "The schema gives edges no time, so nothing could keep later edges out of training."
            parser.faults.append(Fault(path, problem, "Add `edges.time` to it, or remove `time` from the mapping."))
        return {}
    if column is None:
        problem = "The schema gives edges a time, but this site names none, so timing counts as missing."
        parser.faults.append(Fault(path, problem, "Set `time` under `edges` in mapping.yaml.", is_error=is_log))
        return {}
    faults_before = len(parser.faults)
    times = parser.times(column, schema.edges.time.type)
    if len(parser.faults) == faults_before:
        remedy = "Such rows are kept, but a split by time shows them only to the test set."
        is_blank = np.isnan(times)
        if relations is not None:  # a relation may have no times at all
            is_blank &= np.isin(relations, relations[~is_blank])
            remedy = "Such an edge counts as always known. If it came later than some label, fill the time in."
        if is_log:
            remedy = "A transaction is scored by what came before it, so fill it in or delete the row."
        found = parser.table.require(column)
        parser.faults += parser.table.fault(found, is_blank, "The time is blank.", remedy, is_error=is_log)
    return {TIME: pa.array(times)}


def _as_cells(columns: Sequence[Column], values: Values) -> dict[str, pa.Array]:
    def as_cells(column: Column, own: np.ndarray) -> pa.Array:
        if column.type == "category":
            return pa.DictionaryArray.from_arrays(own + 1, ["", *column.values, "(other)"], safe=False)
        return pc.dictionary_encode(pa.array(own, pa.large_string())) if column.type == "text" else pa.array(own)

    return {column.name: as_cells(column, values[column.name]) for column in columns}


def _as_values(column: Column, cells: pa.Array) -> np.ndarray:
    if column.type == "category":
        return as_numpy(cells.indices) - 1
    return as_numpy(cells.dictionary)[as_numpy(cells.indices)] if column.type == "text" else as_numpy(cells)


def _as_records(database: Database, schema: Schema) -> tuple[Records, np.ndarray]:
    """Accounts and outsiders are each sorted by id, so that the order of rows changes nothing."""
    nodes, edges = database.tables["nodes"], database.tables["edges"]
    assert nodes.keys is not None
    ends = np.stack([database.targets[end] for end in _ENDS])
    # Blank ends share one more outsider. It comes last, so NO_ROW is its index.
    keys = pa.chunked_array([*nodes.keys.chunks, [""] if (ends == NO_ROW).any() else []], pa.string())
    order = as_numpy(pc.sort_indices(keys)).astype(np.int64)
    order = order[np.argsort(order >= nodes.present, kind="stable")]
    numbers, rows = np.empty(len(order), np.int32), order[: nodes.present]
    numbers[order] = np.arange(len(order))
    return Records(
        ids=as_numpy(keys.take(order)),
        num_accounts=len(rows),
        values={one.name: _as_values(one, nodes.cells[one.name])[rows] for one in schema.columns},
        labels=np.full(len(rows), UNLABELLED),
        label_times=None,
        edges=numbers[ends],
        edge_values={one.name: _as_values(one, edges.cells[one.name]) for one in schema.edges.columns},
        edge_times=as_numpy(edges.cells[TIME]) if TIME in edges.cells else None,
        edge_rows=np.arange(edges.present, dtype=np.int32),
        database=database,
    ), rows


def _with_roles(records: Records, tables: SiteTables, schema: Schema, rows: np.ndarray) -> Records:
    """With what the site's own mapping adds: whose each row is, its currency, and which end counts it."""
    nodes, edges, in_file_order = tables.mapping.nodes, tables.mapping.edges, np.argsort(rows)
    encoded = (column for column in schema.columns if column.encoder)
    encodings = {one.name: encodings_of(tables.nodes, one, records.values[one.name][in_file_order]) for one in encoded}
    records = replace(records, clock=Clock(schema.edges.clock.kind, tables.mapping.time_zone))
    records = replace(records, encodings={name: values[rows] for name, values in encodings.items()})
    if schema.types:
        roles = np.array([*((kind.scored, bool(kind.codes)) for kind in schema.types), (False, False)])
        is_scored, is_code = roles[records.values[NODE_TYPE]].T
        records = replace(records, is_scored=is_scored, is_code=is_code)
    if tables.nodes and nodes and nodes.entity:
        entities = one_spelling(tables.nodes.key((nodes.entity,)))[rows]
        records = replace(records, entities=entities if records.is_code is None else np.where(is_code, "", entities))
    if not (tables.edges and edges):
        return records
    knows_own = bool(nodes or edges.own or endpoints.own_end_of(edges, schema.edges.prefixes))
    currencies = currencies_apart(tables.edges, edges, schema.edges)
    return replace(records, edge_currencies=currencies, knows_own=knows_own, counting_end=endpoints.counting_end(edges))


def _labels_of_edges(tables: SiteTables, label: Label) -> np.ndarray:
    if tables.label_section == "nodes":
        raise DataError("The schema predicts edges, so in mapping.yaml the `label` belongs under `edges`.")
    if label.task != "classification":
        raise DataError(f"A label whose task is {label.task} belongs in the node table, or in a file of labels.")
    if label.positive is None:
        raise DataError("A label on the edges needs a positive class: set `label.positive` in the schema.")
    return tables.read_labels(label)


def _refuse_other_form(tables: SiteTables, schema: Schema) -> None:
    nodes, edges = tables.mapping.nodes, tables.mapping.edges
    forms = {
        "types of node (--node-type, or --nodes TYPE=FILE)": (schema.types, nodes and nodes.is_typed),
        "an entity for each row (--entity)": (schema.entity, nodes and nodes.entity),
    }
    if edges and schema.edges.relations:
        forms["relations (--edge-type, or --edges RELATION=FILE)"] = (True, tables.mapping.is_typed)
    for what, (agreed, own) in forms.items():
        if bool(agreed) != bool(own):
            has, lacks = ("The schema has", "this site names") if agreed else ("This site names", "the schema has")
            raise DataError(f"{has} {what}, and {lacks} none. Run `fedatlas init` again, or mend mapping.yaml.")
