"""A site's tables as text, by name. A graph has the tables `nodes` and `edges`, and maybe `labels`."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fedatlas.datasets.keys import key_fault, spelt_like, unique_keys
from fedatlas.errors import DataError, did_you_mean, suggest
from fedatlas.io.cells import distinct, positions_of
from fedatlas.io.clock import TimeType
from fedatlas.io.faults import Fault, counted, listed, quoted
from fedatlas.io.spelling import fold
from fedatlas.io.table import RawTable, find_name, nearest_column
from fedatlas.schema.definition import NODE_TYPE, Label, Schema
from fedatlas.schema.mapping import MAPPING_FILE, NodeMapping, SiteMapping, Stackable
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import read_off_the_file, steps_or_dates, undecided
from fedatlas.schema.shapes import reshaped
from fedatlas.targets import target_of

#: A table and one of its columns.
Cell = tuple[str, str]


@dataclass(frozen=True, eq=False)
class SiteTables:
    mapping: SiteMapping
    parsers: Mapping[str, TableParser]

    @classmethod
    def of(cls, tables: Mapping[str, RawTable], mapping: SiteMapping) -> "SiteTables":
        """The tables that the mapping names, with its shapes undone. A database's columns get the schema's names."""
        parsers = {}
        for name, file in mapping.tables.items():
            table = tables[name]
            if mapping.database:
                table = table.renamed({own: agreed for agreed, one in file.columns.items() if (own := table.find(one))})
                file = file.model_copy(update={"columns": {}})
            parsers[name] = TableParser(reshaped(table, file), file, mapping.time_zone)
        return cls(mapping, parsers)

    @property
    def raw(self) -> dict[str, RawTable]:
        return {name: parser.table for name, parser in self.parsers.items()}

    @property
    def nodes(self) -> TableParser | None:
        return self.parsers.get("nodes") if self.mapping.nodes else None

    @property
    def edges(self) -> TableParser | None:
        return self.parsers.get("edges") if self.mapping.edges else None

    @property
    def labels(self) -> TableParser | None:
        return self.parsers.get("labels") if self.mapping.labels else None

    @property
    def faults(self) -> list[Fault]:
        return list(dict.fromkeys(fault for parser in self.parsers.values() for fault in parser.faults))

    def afresh(self) -> "SiteTables":
        """The same tables, for a reading whose faults are not to be noted in these."""
        return SiteTables(self.mapping, {name: one.afresh() for name, one in self.parsers.items()})

    def columns_named(self, text: str) -> list[Cell]:
        """The tables and columns that TABLE.COLUMN means, or a column's name alone. `*` stands for any letters."""
        name, _, column = text.partition(".")
        table = find_name(name, list(self.parsers))
        if table and (found := self.parsers[table].table.find(column)):
            return [(table, found)]
        exact = [(table, found) for table, parser in self.parsers.items() if (found := parser.table.find(text))]
        pattern = fold(text).replace("[", "[[]")
        return exact or [
            (table, column)
            for table, parser in self.parsers.items()
            for column in parser.table.columns
            if "*" in text and fnmatchcase(fold(f"{table}.{column}" if "." in text else column), pattern)
        ]

    def require(self, option: str, text: str) -> list[Cell]:
        if not (found := self.columns_named(text)):
            name, _, column = text.partition(".")
            names = [one for parser in self.parsers.values() for one in parser.table.columns]
            if column and (table := find_name(name, list(self.parsers))):
                hint = nearest_column(column, list(self.parsers[table].table.columns))
            elif self.mapping.database:
                hint = did_you_mean(text, names) or f"Write TABLE.COLUMN. The tables are {listed(self.parsers, 20)}."
            else:
                hint = nearest_column(text, names)
            raise DataError(f"{option}: no column is named {quoted(text)}. {hint}")
        return found

    def require_table(self, option: str, name: str) -> str:
        if not (found := find_name(name, list(self.parsers))):
            raise DataError(f"{option}: no table is named {quoted(name)}. {suggest(name, self.parsers)}")
        return found

    def require_one(self, option: str, text: str, among: Mapping[str, object] | None = None) -> Cell:
        """`among` are the tables in which each example has one row, the nearest first."""
        found = self.require(option, text)
        if among is None and len(found) > 1:
            raise DataError(f"{option}: {quoted(text)} could be {listed(map('.'.join, found))}. Name one.")
        if not (
            found := [(table, column) for name in among or self.parsers for table, column in found if table == name]
        ):
            raise DataError(
                f"{option}: {quoted(text)} is not in a table that the examples' links lead to. Those are "
                f"{listed(among or ())}. If a link is missing, see --link of `fedatlas init`."
            )
        return found[0]

    @property
    def labelled(self) -> TableParser | None:
        """The table whose mapping names the label."""
        return next((parser for parser in self.parsers.values() if parser.mapping.label), None)

    @property
    def has_labels(self) -> bool:
        """Tables that are only to be scored may lack the label's column."""
        return bool(self.labelled and self.labelled.table.find(str(self.labelled.mapping.label)))

    @property
    def label_section(self) -> str | None:
        """Whether `nodes` or `edges` have the label. A database's examples count as nodes."""
        if self.mapping.labels:
            return self.mapping.labels.of
        return ("edges" if self.labelled is self.edges else "nodes") if self.labelled else None

    def read_labels(self, label: Label) -> np.ndarray:
        """One for each row of the table that is labelled."""
        if not (parser := self.labelled):
            path = next(iter(self.parsers.values())).table.path
            raise DataError(f"{path} has no label to learn from: set `label` in mapping.yaml.")
        target, file = target_of(label), self.mapping.labels
        if file is None:
            return target.read(parser)
        labels = np.concatenate([target.read(parser), target.unknown(1)])[self.label_rows]
        if file.unlisted is not None:
            labels[self.unlisted_rows] = target.unlisted(
                file.codes.get(label.name, {}).get(file.unlisted, file.unlisted)
            )
        return labels

    @property
    def unlisted_rows(self) -> np.ndarray:
        """Which rows the file of labels lacks. In a typed graph, only those of a type that it has labels for."""
        is_listed = self.label_rows >= 0
        if not (self.nodes and self.mapping.nodes and self.mapping.nodes.is_typed):
            return ~is_listed
        types = distinct(self.nodes.table.columns[NODE_TYPE])[1]
        return ~is_listed & np.isin(types, types[is_listed])

    @cached_property
    def label_rows(self) -> np.ndarray:
        """For each node's or edge's row: its row in the file of labels, or -1."""
        parser, file = self.labels, self.mapping.labels
        assert parser and file
        other = self.parsers[file.of]
        own_key = other.mapping.id if isinstance(other.mapping, NodeMapping) else file.id
        keys = other.key((str(self.mapping.graph),) if file.by_graph else own_key)
        ids = unique_keys(parser, file.id)
        found = positions_of(keys, ids)
        unused = np.bincount(found[found >= 0], minlength=len(ids)) == 0
        if unused.any() and not unused.all():
            is_typed = NODE_TYPE in other.table.columns  # an id that no node has gets no type
            untyped = pc.replace_substring_regex(keys, r"^[^:]*:", "") if is_typed else keys
            misspelt = unused & (spelt_like(ids, keys) | spelt_like(ids, untyped))
            problem = "A label's id that is another but for its case, leading zeros or decimal point: {}."
            parser.faults += key_fault(parser, file.id, misspelt, problem, "See --ignore-leading-zeros.")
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
        remedy = (
            f"No format is pinned for it. To pin what the file shows: fedatlas check {shlex.quote(str(folder))} --pin"
        )
        if not (folder / MAPPING_FILE).exists():  # new files, read by a saved model's mapping
            remedy = "The model's files showed no such format. Map these with `fedatlas init --schema`, and score that."
        for parser in self.parsers.values():
            yield from undecided(parser, remedy) if parser.mapping.pinned or self.mapping.database else ()

    def unpinned(self, folder: Path, schema: Schema) -> Iterator[Fault]:
        """Once they are parsed: all that was read off the tables as a whole."""
        remedy = f"Privacy needs that pinned: fedatlas check {shlex.quote(str(folder))} --pin"
        for parser in self.parsers.values():
            parts = parser.mapping.tables if isinstance(parser.mapping, Stackable) else {}
            for name, part in parts.items():
                yield from read_off_the_file(TableParser(parser.table.parts[name], part), remedy)
            yield from (undecided if parts else read_off_the_file)(parser, remedy)
        if self.timed and not (schema.edges.time or self.timed[1].label_time_type):
            yield from steps_or_dates(self.timed[0], self.timed[1].label_time or "", remedy)
