"""A site's tables, opened by its mapping."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.data.labels import with_unlabelled
from fedatlas.data.tables.amounts import as_labels
from fedatlas.data.tables.cells import as_numpy, blank, cells_of
from fedatlas.data.tables.faults import Fault, counted, listed, quoted
from fedatlas.data.tables.formats import read_off_the_file, steps_or_dates, undecided
from fedatlas.data.tables.linking import key_fault, read_accounts
from fedatlas.data.tables.mapping import (
    MAPPING_FILE,
    EdgeMapping,
    EdgePart,
    FileMapping,
    NodeMapping,
    SiteMapping,
    Stackable,
)
from fedatlas.data.tables.node_types import stacked, with_types
from fedatlas.data.tables.parsing import TableParser, positions_in
from fedatlas.data.tables.records import UNLABELLED
from fedatlas.data.tables.schema import NODE_TYPE, RELATION, Label, Schema, TimeType, stated_time
from fedatlas.data.tables.several_labels import label_columns, read_several
from fedatlas.data.tables.shapes import reshaped
from fedatlas.data.tables.spelling import fold, truth
from fedatlas.data.tables.table import TextTable
from fedatlas.errors import DataError
from fedatlas.io.reading import read_table


@dataclass(frozen=True, eq=False)
class SiteTables:
    mapping: SiteMapping
    nodes: TableParser | None
    edges: TableParser | None
    labels: TableParser | None = None

    @property
    def faults(self) -> list[Fault]:
        return [fault for parser in self.sections().values() for fault in parser.faults]

    def sections(self) -> dict[str, TableParser]:
        """By their keys in the mapping."""
        return {key: parser for key in ("nodes", "edges", "labels") if (parser := getattr(self, key))}

    def remapped(self, mapping: SiteMapping) -> "SiteTables":
        """The same tables under another mapping, without reading them again."""
        return _parsed({key: parser.table for key, parser in self.sections().items()}, mapping)

    def reshaped(self, mapping: SiteMapping) -> "SiteTables":
        """As `remapped`, with the mapping's quotes taken off and its vectors split."""
        return _parsed(
            {key: reshaped(one.table, getattr(mapping, key)) for key, one in self.sections().items()}, mapping
        )

    @property
    def labelled(self) -> TableParser | None:
        """The table that holds the label."""
        return next((parser for parser in self.sections().values() if parser.mapping.label), None)

    @property
    def label_section(self) -> str | None:
        """Whether nodes or edges have the label."""
        own = (key for key, parser in self.sections().items() if parser.mapping.label)
        return self.mapping.labels.of if self.mapping.labels else next(own, None)

    def read_labels(self, label: Label) -> np.ndarray:
        """One for each row of that table."""
        if not (parser := self.labelled):
            path = next(iter(self.sections().values())).table.path
            raise DataError(f"{path} has no label to learn from: set `label` in mapping.yaml.")
        labels, file = _LABEL_READERS[label.task](parser, label), self.mapping.labels
        if file is None:
            return labels
        if label.task != "classification":
            return _with_the_unlisted(labels, label, file.unlisted)[self.label_rows]
        rest = UNLABELLED
        if file.unlisted is not None:
            unlisted = file.codes.get(label.name, {}).get(file.unlisted, file.unlisted)
            if (rest := int(positions_in(cells_of([unlisted]), label.classes)[0])) < 0:
                raise DataError(f"--unlisted {quoted(unlisted)} is none of the classes {listed(label.classes)}.")
            rest = rest if label.positive is None else int(label.classes[rest] == label.positive)
        return np.append(labels, rest)[self.label_rows]

    @cached_property
    def label_rows(self) -> np.ndarray:
        """For each node's or edge's row: its row in the file of labels, or -1."""
        parser, file = self.labels, self.mapping.labels
        assert parser and file
        other = self.sections()[file.of]
        own_key = other.mapping.id if isinstance(other.mapping, NodeMapping) else file.id
        keys = other.key((str(self.mapping.graph),) if file.by_graph else own_key)
        ids, rows = read_accounts(parser, file)
        found = np.append(rows, -1)[as_numpy(pc.index_in(keys, ids.cast(pa.string())).fill_null(-1))]
        unused = np.bincount(found[found >= 0], minlength=len(rows)) == 0
        problem = f"{counted(int(unused.sum()), 'label')} of ids that {other.table.path.name} lacks, such as {{}}."
        remedy = f"They are not used. Its ids are like {listed(keys[:3].to_pylist())}."
        parser.faults += key_fault(parser, file.id, unused, problem, remedy, is_error=bool(unused.all()))
        return found

    @property
    def timed(self) -> tuple[TableParser, NodeMapping] | None:
        """The table that holds the labels' times."""
        files = ((self.labels, self.mapping.labels), (self.nodes, self.mapping.nodes))
        return next(((parser, file) for parser, file in files if parser and file and file.label_time), None)

    def time_type(self, schema: Schema) -> TimeType:
        """Label times are compared with edge times, so they are of the same type."""
        if schema.edges.time or not self.timed:
            return schema.edges.time.type if schema.edges.time else "date"
        parser, file = self.timed
        return file.label_time_type or parser.guess_time_type(file.label_time or "")

    def read_label_times(self, kind: TimeType) -> np.ndarray | None:
        """One for each row of the node table."""
        if not self.timed:
            return None
        parser, file = self.timed
        times = parser.times(file.label_time or "", kind)
        return np.append(times, np.nan)[self.label_rows] if parser is self.labels else times

    def guessed(self, folder: Path) -> Iterator[Fault]:
        """Once they are parsed: where a format was needed that `fedatlas init` had seen no need for."""
        remedy = f"No format is pinned for it. To pin what the file shows: fedatlas check {_word(folder)} --pin"
        if not (folder / MAPPING_FILE).exists():  # new files, read by a saved model's mapping
            remedy = "The model's files showed no such format. Map these with `fedatlas init --schema`, and score that."
        for parser in self.sections().values():
            yield from undecided(parser, remedy) if parser.mapping.pinned else ()

    def unpinned(self, folder: Path, schema: Schema) -> Iterator[Fault]:
        """Once they are parsed: all that was read off the tables as a whole."""
        remedy = f"Privacy needs that pinned: fedatlas check {_word(folder)} --pin"
        for parser in self.sections().values():
            parts = parser.mapping.tables if isinstance(parser.mapping, Stackable) else {}
            for name, part in parts.items():
                yield from read_off_the_file(TableParser(parser.table.parts[name], part), remedy)
            yield from (undecided if parts else read_off_the_file)(parser, remedy)
        if self.timed and not (schema.edges.time or self.timed[1].label_time_type):
            yield from steps_or_dates(self.timed[0], self.timed[1].label_time or "", remedy)


def file_path(folder: Path, mapping: FileMapping) -> Path:
    return (folder / mapping.file).resolve()


def open_tables(folder: Path, mapping: SiteMapping, *, row_by_row: bool = False) -> SiteTables:
    return as_site_tables(read_tables(folder, mapping, row_by_row=row_by_row), mapping)


def read_tables(folder: Path, mapping: SiteMapping, *, row_by_row: bool = False) -> dict[str, TextTable]:
    """By their keys in the mapping, with the ids as the files have them."""
    nodes, edges, labels = mapping.nodes, mapping.edges, mapping.labels
    node_files = {(file_path(folder, part), part.sheet) for part in (nodes.tables.values() if nodes else ())}

    def read(file: FileMapping, key: Sequence[str]) -> TextTable:
        table = read_table(file_path(folder, file), key, file, totals_anywhere=row_by_row)
        if isinstance(file, EdgePart | EdgeMapping) and (table.path, file.sheet) in node_files and edges:
            # A table of nodes that also says what each belongs to. Its other columns, the label too, are the nodes'.
            kept = filter(None, (table.find(name) for name in (*key, edges.time, edges.type_column) if name))
            return replace(table, columns={name: table.columns[name] for name in kept})
        return table

    def read_section(file: Stackable, key: Sequence[str], kind: str) -> TextTable:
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


def as_site_tables(tables: dict[str, TextTable], mapping: SiteMapping) -> SiteTables:
    return _parsed(with_types(tables, mapping) if mapping.is_typed else tables, mapping).reshaped(mapping)


def _read_amounts(parser: TableParser, label: Label) -> np.ndarray:
    return as_labels(label, parser.numbers(label_columns(parser)[0], label.name))


def _read_classes(parser: TableParser, label: Label) -> np.ndarray:
    return parser.labels(parser.mapping.label or "", label)


_LABEL_READERS = {"classification": _read_classes, "regression": _read_amounts, "multilabel": read_several}


def _with_the_unlisted(labels: np.ndarray, label: Label, unlisted: str | None) -> np.ndarray:
    """With one more row, for what the file of labels does not list."""
    labels = with_unlabelled(labels, 1)
    if unlisted is None:
        return labels
    if label.task == "regression" and not math.isnan(amount := stated_time(unlisted, "number")):
        labels[-1] = as_labels(label, np.array([amount]))
    elif label.task == "multilabel" and (truth(unlisted) is False or fold(unlisted) == "none"):
        labels[-1] = 0
    else:
        raise DataError(f"--unlisted {quoted(unlisted)}: give a number for an amount, and `none` for several labels.")
    return labels


def _parted(nodes: TextTable, edges: TextTable, id_column: str, ends: tuple[str, str]) -> dict[str, TextTable]:
    """A graph database exports one table, in which an edge's row has ends and a node's has none."""

    def has_ends(table: TextTable) -> np.ndarray:
        return ~np.logical_and(*(blank(table.columns[table.require(end)]) for end in ends))

    def has_id(table: TextTable) -> np.ndarray:
        return ~blank(table.columns[table.require(id_column)])

    return {
        "nodes": nodes.without(has_ends(nodes) & ~has_id(nodes), "edges"),
        "edges": edges.without(has_id(edges) & ~has_ends(edges), "nodes"),
    }


def _parsed(tables: dict[str, TextTable], mapping: SiteMapping) -> SiteTables:
    parsers = {key: TableParser(table, getattr(mapping, key), mapping.time_zone) for key, table in tables.items()}
    return SiteTables(mapping, parsers.get("nodes"), parsers.get("edges"), parsers.get("labels"))


def _word(folder: Path) -> str:
    return shlex.quote(str(folder))
