"""Opening a site's folder: its schema, its mapping, and the tables that the mapping names."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedatlas.datasets.node_types import stacked, with_types
from fedatlas.datasets.origin import stamps
from fedatlas.datasets.table_sources import read_source
from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import DataError, suggest
from fedatlas.io.cells import blank
from fedatlas.io.faults import listed, quoted
from fedatlas.io.reading import read_table
from fedatlas.io.spelling import fold
from fedatlas.io.table import RawTable
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Label, Schema
from fedatlas.schema.layout import Layout, TableLayout
from fedatlas.schema.mapping import (
    MAPPING_FILE,
    EdgeMapping,
    EdgePart,
    FileMapping,
    SiteMapping,
    Stackable,
)
from fedatlas.settings.tables import SCHEMA_FILE

#: A server's tables have no time of change, so a rehearsal keeps them for about so long.
_SERVER_SECONDS = 60


def read_mapping(folder: Path) -> SiteMapping:
    if not (folder / MAPPING_FILE).is_file():
        state = f"has no {MAPPING_FILE}" if folder.is_dir() else "is not a folder"
        raise DataError(f"{folder} {state}. Name a site's folder, as made by `fedatlas init --out`.")
    return SiteMapping.read(folder / MAPPING_FILE)


def read_folder(folder: Path) -> tuple[Schema, SiteMapping]:
    mapping = read_mapping(folder)
    if mapping.links:
        raise DataError(f"{folder} holds links, and no tables: use dataset={mapping.links[0].kind}.")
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


def file_path(folder: Path, mapping: FileMapping) -> Path:
    return (folder / mapping.file).resolve()


def path_from(folder: Path, file: Path) -> str:
    """Relative for a file in the folder or beside it, so that the two can move, or be mounted, together."""
    file, folder = file.parent.resolve() / file.name, folder.resolve()
    near = file.is_relative_to(folder) or folder.parent in file.parents[:2]
    return Path(os.path.relpath(file, folder)).as_posix() if near else str(file)


def folder_stamps(folder: Path) -> object:
    """A cache key that changes with the folder's schema, its mapping or any of its tables."""
    mapping = read_mapping(folder)
    files = (folder / SCHEMA_FILE, folder / MAPPING_FILE, *(file_path(folder, one) for one in mapping.files))
    is_on_a_server = mapping.database and any(source.url for source in mapping.database.tables.values())
    return stamps(*files), is_on_a_server and time.monotonic() // _SERVER_SECONDS


def open_tables(
    folder: Path, mapping: SiteMapping, layout: Layout | None = None, *, row_by_row: bool = False
) -> SiteTables:
    """`layout` is the schema's `database`, if it has one."""
    if layout is None and mapping.database is None:
        return SiteTables.of(with_types(read_tables(folder, mapping, row_by_row=row_by_row), mapping), mapping)
    if layout is None or mapping.database is None:
        kind, option = ("a database", "--tables") if layout else ("nodes and edges", "--nodes and --edges")
        raise DataError(f"The schema reads {kind}, and {folder} has none. Run `fedatlas init` with {option}.")
    tables = {}
    for name, source in mapping.database.tables.items():
        if name not in layout.tables:
            raise DataError(f"mapping.yaml has the table {quoted(name)}, and the schema has {listed(layout.tables)}.")
        wanted = [one for one in columns_needed(layout.tables[name]) if one not in source.absent]
        keys = [source.columns.get(one, one) for one in wanted[:1] or [source.label or ""]]
        tables[name] = read_source(folder, source, keys, row_by_row=row_by_row)
    return SiteTables.of(tables, mapping)


def columns_needed(table: TableLayout) -> list[str]:
    """The key, the links and the time come first."""
    links = (column for link in table.links for column in link.split("+"))
    return list(
        dict.fromkeys(
            [*links, *table.key, *filter(None, [table.time]), *(one for one in table.columns if one not in table.links)]
        )
    )


def read_tables(folder: Path, mapping: SiteMapping, *, row_by_row: bool = False) -> dict[str, RawTable]:
    """A graph's tables, by their keys in the mapping, with the ids as the files have them."""
    nodes, edges, labels = mapping.nodes, mapping.edges, mapping.labels
    node_files = {(file_path(folder, part), part.sheet) for part in (nodes.tables.values() if nodes else ())}

    def read(file: FileMapping, key: Sequence[str]) -> RawTable:
        table = read_table(file_path(folder, file), key, file, row_by_row=row_by_row)
        if isinstance(file, EdgePart | EdgeMapping) and (table.path, file.sheet) in node_files and edges:
            # A table of nodes that also says what each belongs to. Its other columns, the label too, are the nodes'.
            kept = filter(None, (table.find(name) for name in (*key, edges.time, edges.type_column) if name))
            return table.only(set(kept))
        return table

    def read_section(file: Stackable, key: Sequence[str], kind: str) -> RawTable:
        if not file.tables:
            return read(file, key)
        keys = {
            name: {column: getattr(part, field) for field, column in file.stacked_keys.items()}
            for name, part in file.tables.items()
        }
        return stacked({name: read(part, list(keys[name].values())) for name, part in file.tables.items()}, keys, kind)

    tables = {"nodes": read_section(nodes, nodes.id, NODE_TYPE)} if nodes else {}
    tables |= {"edges": read_section(edges, edges.source + edges.target, RELATION)} if edges else {}
    tables |= {"labels": read(labels, labels.id)} if labels else {}
    are_single = nodes and edges and not (nodes.tables or edges.tables)
    if (
        nodes
        and edges
        and are_single
        and len({(tables[key].path, tables[key].sheet) for key in ("nodes", "edges")}) == 1
    ):
        tables |= _parted(tables["nodes"], tables["edges"], nodes.id[-1], (edges.source[-1], edges.target[-1]))
    if not len(first := next(iter(tables.values()))):
        raise DataError(f"{first.path} has column names but no rows. Export it again.")
    return tables


def _parted(nodes: RawTable, edges: RawTable, id_column: str, ends: tuple[str, str]) -> dict[str, RawTable]:
    """A graph database exports one table, in which an edge's row has ends and a node's has none."""

    def has_ends(table: RawTable) -> np.ndarray:
        return ~np.logical_and(*(blank(table.columns[table.require(end)]) for end in ends))

    def has_id(table: RawTable) -> np.ndarray:
        return ~blank(table.columns[table.require(id_column)])

    return {
        "nodes": nodes.without(has_ends(nodes) & ~has_id(nodes), "edges"),
        "edges": edges.without(has_id(edges) & ~has_ends(edges), "nodes"),
    }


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
