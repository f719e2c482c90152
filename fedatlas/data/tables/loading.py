"""A site's files, through its mapping and the schema, as Records."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.cells import as_numpy
from fedatlas.data.tables.encoded_columns import encodings_of
from fedatlas.data.tables.faults import Fault, quoted, raise_errors
from fedatlas.data.tables.linking import (
    Parties,
    bare_ids,
    counting_end,
    key_fault,
    read_accounts,
    read_edges,
    read_parties,
)
from fedatlas.data.tables.mapping import MAPPING_FILE, FileMapping, SiteMapping
from fedatlas.data.tables.money import convert_amounts, currencies_apart
from fedatlas.data.tables.parsing import TableParser, missing_values
from fedatlas.data.tables.records import UNLABELLED, Records, Values
from fedatlas.data.tables.schema import NODE_TYPE, Column, Label, Schema
from fedatlas.data.tables.site_tables import SiteTables, file_path, open_tables
from fedatlas.data.tables.spelling import fold
from fedatlas.data.tables.totals import rows_unlike_data
from fedatlas.errors import DataError, suggest
from fedatlas.settings.tables import SCHEMA_FILE

__all__ = ["file_path", "load_records", "load_with_rows", "parse_tables", "read_folder", "read_mapping"]

Extra = TypeVar("Extra")


def read_mapping(folder: Path) -> SiteMapping:
    if not (folder / MAPPING_FILE).is_file():
        state = f"has no {MAPPING_FILE}" if folder.is_dir() else "is not a folder"
        raise DataError(f"{folder} {state}. Name a site's folder, as made by `fedatlas init --out`.")
    return SiteMapping.read(folder / MAPPING_FILE)


def read_folder(folder: Path) -> tuple[Schema, SiteMapping]:
    mapping = read_mapping(folder)
    schema = Schema.read(folder / SCHEMA_FILE)
    nodes, edges = mapping.nodes, mapping.edges
    if nodes:
        _refuse_unknown_names(folder, "nodes", nodes, schema.columns, schema.label, nodes.label_time)
    if labels := mapping.labels:
        _refuse_unknown_names(folder, "labels", labels, (), schema.label, labels.label_time)
    if edges:
        numbers = [column.name for column in schema.edges.columns if column.type == "number"]
        for name in sorted(edges.currencies.keys() - numbers):
            raise DataError(
                f"{folder / MAPPING_FILE}: edges.currencies names {quoted(name)}, which is no number column of the "
                f"schema. {suggest(name, numbers)}"
            )
        _refuse_unknown_names(folder, "edges", edges, schema.edges.columns, schema.label, edges.time)
    return schema, mapping


def load_records(
    folder: Path, schema: Schema, mapping: SiteMapping, *, labelled: bool = True, row_by_row: bool = False
) -> Records:
    return load_with_rows(folder, schema, mapping, lambda _: labelled, lambda *_: None, row_by_row=row_by_row)[0]


def load_with_rows(
    folder: Path,
    schema: Schema,
    mapping: SiteMapping,
    wants_labels: Callable[[SiteTables], bool],
    read_also: Callable[[SiteTables, np.ndarray], Extra],
    *,
    row_by_row: bool = False,
) -> tuple[Records, np.ndarray, Extra]:
    """As `parse_tables`, but a bad cell is an error, and the tables' memory is given back.

    With `row_by_row`, so is any cell whose reading rests on other rows. `read_also` gets a last look at the tables.
    """
    tables = open_tables(folder, mapping, row_by_row=row_by_row)
    records, rows = parse_tables(tables, schema, labelled=wants_labels(tables))
    raise_errors([*tables.faults, *(tables.unpinned(folder, schema) if row_by_row else tables.guessed(folder))])
    also = read_also(tables, rows)
    del tables
    pa.default_memory_pool().release_unused()
    return records, rows, also


def parse_tables(tables: SiteTables, schema: Schema, *, labelled: bool = True) -> tuple[Records, np.ndarray]:
    """The records, and each account's row in the node table. A bad cell is a fault, and reads as missing."""
    mapping, nodes, edges, is_log = tables.mapping, tables.nodes, tables.edges, schema.predict == "edges"
    if is_log and not edges:
        raise DataError("The schema predicts edges, and this site has no edge table. Run `fedatlas init` with --edges.")
    _refuse_other_form(tables, schema)
    parties, rows = _parties(tables, schema)
    values = {one.name: nodes.values(one) if nodes else missing_values(one, len(rows)) for one in schema.columns}
    edge_values = {one.name: edges.values(one) if edges else missing_values(one, 0) for one in schema.edges.columns}
    if not schema.types:  # there, a row with other cells than its neighbours is no surprise
        _note_rows_unlike_data(tables, schema, values, edge_values)
    encoded = [column for column in schema.columns if column.encoder]
    encodings = {column.name: encodings_of(nodes, column, values[column.name])[rows] for column in encoded}
    values = {name: in_file_order[rows] for name, in_file_order in values.items()}
    edge_times = currencies = edge_labels = label_times = None
    if edges and mapping.edges:
        edge_times = _edge_times(edges, mapping.edges.time, schema)
        convert_amounts(edges, mapping.edges, schema.edges, edge_values)
        currencies = currencies_apart(edges, mapping.edges, schema.edges)
        if schema.columns and not nodes:
            edges.note("The schema has node columns, and this site no node table.", "They count as missing.")

    labels, count = np.full(len(rows), UNLABELLED), parties.edges.shape[1]
    time_type = tables.time_type(schema) if labelled or is_log else "date"
    if is_log:
        edge_labels = _labels_of_edges(tables, schema.label) if labelled else np.full(count, UNLABELLED)
    elif labelled:
        labels = _labels(tables, schema.label, rows, parties.edges)
        if (label_times := tables.read_label_times(time_type)) is not None:
            label_times = label_times[rows]
    notes = [str(fault) for fault in tables.faults if not fault.problem.startswith("Unknown endpoint:")]
    records = Records(
        parties.ids,
        len(rows),
        values,
        labels,
        label_times,
        parties.edges,
        edge_values,
        edge_times,
        time_type == "date",
        tuple(notes),
        edge_labels,
        np.arange(count, dtype=np.int32),
        currencies,
        parties.knows_own,
        encodings=encodings,
        edge_counted=parties.counted if is_log else None,
        counting_end=counting_end(mapping.edges),
    )
    return _with_roles(records, schema, tables, rows), rows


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


def _with_roles(records: Records, schema: Schema, tables: SiteTables, rows: np.ndarray) -> Records:
    if schema.types:
        roles = np.array([*((kind.scored, bool(kind.codes)) for kind in schema.types), (False, False)])
        is_scored, is_code = roles[records.values[NODE_TYPE]].T
        records = replace(records, is_scored=is_scored, is_code=is_code)
    if not (tables.nodes and (mapping := tables.mapping.nodes) and mapping.entity):
        return records
    # Two spellings of one person would be two units. Two people taken for one are only protected together.
    entities = as_numpy(bare_ids(pc.utf8_lower(tables.nodes.key((mapping.entity,)))))[rows]
    if records.is_code is not None:
        entities[records.is_code] = ""
    nobodys = np.zeros(len(rows), bool)
    nobodys[rows] = (entities == "") & is_labelled(records.labels)
    problem, remedy = "The labelled row of {} has no entity.", f"Fill in its {quoted(mapping.entity)}."
    tables.nodes.faults += key_fault(tables.nodes, mapping.id, nobodys, problem, remedy, is_error=True)
    return replace(records, entities=entities)


def _parties(tables: SiteTables, schema: Schema) -> tuple[Parties, np.ndarray]:
    """With no node table, the rows only count the accounts."""
    nodes, edges, prefixes = tables.mapping.nodes, tables.mapping.edges, schema.edges.prefixes
    if not (tables.nodes and nodes):
        assert tables.edges and edges
        parties = read_parties(tables.edges, edges, prefixes)
        return parties, np.arange(parties.num_own)
    accounts, rows = read_accounts(tables.nodes, nodes, prefixes[bool(edges and edges.own_end == "target")])
    ids, ends = as_numpy(accounts), np.empty((2, 0), np.int32)
    if tables.edges and edges:
        ends, outsiders = read_edges(tables.edges, edges, accounts, prefixes)
        ids = np.concatenate([ids, outsiders])
    return Parties(ids, len(rows), ends, knows_own=True, counted=ends[counting_end(edges)] < len(rows)), rows


def _note_rows_unlike_data(tables: SiteTables, schema: Schema, values: Values, edge_values: Values) -> None:
    nodes, edges = tables.mapping.nodes, tables.mapping.edges
    for parser, key, columns, read in (
        (tables.nodes, nodes and nodes.id, schema.columns, values),
        (tables.edges, edges and edges.source, schema.edges.columns, edge_values),
    ):
        if parser and key:
            numbers = (read[column.name] for column in columns if column.type == "number")
            parser.faults += rows_unlike_data(parser.table, parser.table.require(key[0]), numbers)


def _edge_times(parser: TableParser, column: str | None, schema: Schema) -> np.ndarray | None:
    path, is_log = parser.table.path, schema.predict == "edges"
    if schema.edges.time is None:
        if column:
            problem = "The schema gives edges no time, so nothing could keep later edges out of training."
            parser.faults.append(Fault(path, problem, "Add `edges.time` to it, or remove `time` from the mapping."))
        return None
    if column is None:
        problem = "The schema gives edges a time, but this site names none, so timing counts as missing."
        parser.faults.append(Fault(path, problem, "Set `time` under `edges` in mapping.yaml.", is_error=is_log))
        return None
    faults_before = len(parser.faults)
    times = parser.times(column, schema.edges.time.type)
    if len(parser.faults) == faults_before:
        remedy = "Such rows are kept, but a split by time shows them only to the test set."
        if is_log:
            remedy = "A transaction is scored by what came before it, so fill it in or delete the row."
        found = parser.table.require(column)
        parser.faults += parser.table.fault(found, np.isnan(times), "The time is blank.", remedy, is_error=is_log)
    return times


def _labels(tables: SiteTables, label: Label, rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    if tables.label_section != "edges":
        return tables.read_labels(label)[rows]
    # A node is positive if any of its edges is, and negative if all that have a label are.
    edge_labels = _labels_of_edges(tables, label)
    labels = np.full(max(len(rows), edges.max(initial=0) + 1), UNLABELLED)
    for end in edges:
        np.maximum.at(labels, end, edge_labels)
    return labels[: len(rows)]


def _labels_of_edges(tables: SiteTables, label: Label) -> np.ndarray:
    if tables.label_section == "nodes":
        raise DataError("The schema predicts edges, so in mapping.yaml the `label` belongs under `edges`.")
    if label.task != "classification":
        raise DataError(f"A label whose task is {label.task} belongs in the node table, or in a file of labels.")
    if label.positive is None:
        raise DataError("A label on the edges needs a positive class: set `label.positive` in the schema.")
    return tables.read_labels(label)


def _refuse_unknown_names(
    folder: Path,
    section: str,
    mapping: FileMapping,
    columns: tuple[Column, ...],
    label: Label,
    time: str | None,
) -> None:
    """Codes under a misspelt name would silently do nothing."""
    known = {label.name, time or label.name, *(column.name for column in columns)}
    for key, names in (("codes", mapping.codes), ("missing", mapping.missing.keys() - {"*"})):
        for name in sorted(set(names) - known):
            raise DataError(
                f"{folder / MAPPING_FILE}: {section}.{key} names {quoted(name)}, which is not in the schema. "
                + suggest(name, known)
            )
    for column in columns:
        source, labels = mapping.columns.get(column.name, column.plain_name), (mapping.label, *mapping.more_labels)
        if column.name not in mapping.absent and fold(source) in map(fold, filter(None, labels)):
            raise DataError(f"{folder / MAPPING_FILE}: the label {quoted(source)} cannot also be an input.")
