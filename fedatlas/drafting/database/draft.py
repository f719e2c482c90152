"""The draft of `fedatlas init --tables`: which tables there are, and a first schema or their match to an agreed one."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.datasets.database import LinkedExamples, fixed_time, parse_database
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.opening import columns_needed, path_from
from fedatlas.datasets.table_sources import find_tables, read_source
from fedatlas.datasets.tables import Cell, SiteTables
from fedatlas.drafting.database.features import FeatureDraft, people_of
from fedatlas.drafting.database.links import find_links
from fedatlas.drafting.database.person import find_person, link_parties
from fedatlas.drafting.database.sketch import NONE, Sketch
from fedatlas.drafting.database.times import TimeFinder
from fedatlas.drafting.draft import Draft
from fedatlas.drafting.leaks import Leak, Source, source_of
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.database import Database
from fedatlas.features.inputs import input_names
from fedatlas.io.cells import sample
from fedatlas.io.faults import listed, quoted
from fedatlas.io.spelling import loosely
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema.definition import Column, Edges, Label, Schema
from fedatlas.schema.layout import Layout
from fedatlas.schema.mapping import DatabaseMapping, SiteMapping, TableSource
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.targets import target_of

#: A table is shared if more than this share of its rows lead to several people.
_STRAYS = 0.01


class DatabaseDraft(Draft):
    def _read(self) -> dict[str, RawTable]:
        asked, found, layout = self.asked, find_tables(self.asked.tables), self.agreed and self.agreed.database
        if layout:
            known = [name for name, table in layout.tables.items() if not table.implied]
            self.left_out |= {name: "the schema has no such table" for name in found if not find_name(name, known)}
            found = {find_name(name, known) or name: one for name, one in found.items()}
        self._unread = [name for name in found if name in self.left_out or find_name(name, asked.ignore)]
        self._declared = {name: one.declared for name, one in found.items() if one.declared}
        self._entries: dict[str, Any] = {}
        self._tables = {}
        for name in (name for name in found if name not in self._unread):
            source = found[name].source.model_dump() | self.asked.file_entries
            try:
                self._tables[name] = read_source(Path(), TableSource.checked(source))
            except DataError as error:
                if not found[name].may_be_a_note:
                    raise
                self.left_out[name] = f"it is no table that can be read ({str(error).rstrip('.')})"
                continue
            self.sources[name] = source | {"file": source["file"] and path_from(self.folder, Path(source["file"]))}
            self.sources[name]["trusted"] = ("*",) if find_name(name, asked.keep) else ()
        if layout and layout.examples not in self.sources:
            raise DataError(
                f"--tables: the examples' table {quoted(layout.examples)} is missing. Name each table as the schema "
                f"does, with NAME=FILE: {listed(layout.tables, 20)}."
            )
        for text, agreed in asked.rename.items():
            for table, column in self.open().require("--rename", text):
                self.sources[table]["columns"][agreed.removeprefix(f"{table}.")] = column
        if asked.split:
            self._entries["split"] = ".".join(self.open().require_one("--split", asked.split))
        return self._tables

    def _find_label(self) -> tuple[str, list[str]] | None:
        """Without --label it goes by the agreed schema's names."""
        tables, texts, layout = self.open(), self.asked.label, self.agreed and self.agreed.database
        if self.agreed and layout and not texts:
            label, table = self.agreed.label, tables.parsers[layout.examples].table
            if label.task == "multilabel" and table.find(label.name) and not self.asked.label_separator:
                raise ConfigError(
                    f"Say what parts the labels in {quoted(label.name)}, with --label and --label-separator."
                )
            names = filter(table.find, dict.fromkeys([label.name, *label.columns]))
            texts = tuple(f"{layout.examples}.{name}" for name in names)
        if not (cells := [tables.require_one("--label", text) for text in texts]):
            return None
        name, *others = sorted({table for table, _ in cells})
        if others:
            raise ConfigError(
                f"--label: several labels must be in one table, and these are in {listed([name, *others])}."
            )
        if layout and name != layout.examples:
            raise ConfigError(f"--label: in the agreed schema the label is in the table {quoted(layout.examples)}.")
        if not len(table := tables.parsers[name].table):
            raise DataError(f"{table.path} has column names but no rows. Export it again.")
        return name, [column for _, column in cells]

    def _mapping(self) -> SiteMapping:
        database = DatabaseMapping.checked({"tables": self.sources, **self._entries})
        return SiteMapping.checked({"database": database, "time_zone": self.asked.time_zone})

    def named(self, option: str, texts: Collection[str]) -> list[Cell]:
        """Without the texts that name a whole table, or a column of one that is not read."""
        whole = [one for one in texts if find_name(one, list(self.sources)) and option in ("--ignore", "--keep")]
        unread = [one for one in texts if find_name(one.partition(".")[0], self._unread)]
        return super().named(option, [one for one in texts if one not in (*whole, *unread)])

    def _match(self, schema: Schema) -> None:
        """The schema decides the keys, links, times and person."""
        layout = schema.database
        assert layout
        self._place_as_of(layout)
        for name, parser in self.open().parsers.items():
            spec = layout.tables[name]
            needed = columns_needed(spec.model_copy(update={"columns": {}}))
            for column in (one for one in needed if not parser.table.find(one)):
                raise DataError(
                    f"{parser.table.path} lacks {quoted(column)}, a key, link or time of the schema. Its columns are "
                    f"{listed(parser.table.columns, 20)}. Name it with --rename {name}.MINE={column}."
                )
            no_inputs = {*needed, *spec.links, *(schema.label.columns if name == layout.examples else ())}
            own = {one: parser.table.find(one) for one in spec.columns if one not in no_inputs}
            self.sources[name]["absent"] = [one for one in own if not own[one] or (name, own[one]) in self.barred]
            taken = [*spec.columns, *needed, *(column for table, column in self.barred if table == name)]
            self._refuse_unmatched(name, [one for one in own if not own[one]], parser.spare_columns(taken))
        self._mark_whole_days(layout)

    def _mark_whole_days(self, layout: Layout) -> None:
        for name, parser in self.open().parsers.items():
            columns = layout.tables[name].columns if name in layout.tables and layout.time_type == "date" else {}
            self.sources[name]["whole_days"] = [
                column
                for column, kind in columns.items()
                if kind == "date"
                and (own := parser.table.find(column))
                and not np.nansum(parser.try_dates(sample(parser.cells(own, column), 10_000), own).values % 1)
            ]

    def _place_as_of(self, layout: Layout) -> None:
        """A site may repeat the first site's command. Where all examples have one time, it may have its own."""
        if (text := self.asked.as_of) and layout.fixed_time:
            self._entries |= {"fixed_time": text} if text != layout.fixed_time else {}
        elif text:
            agreed, own = str(layout.as_of.column if layout.as_of else NONE), self.asked.rename.get(text, text)
            if loosely(own.rpartition(".")[2]) != loosely(agreed.rpartition(".")[2]):
                raise ConfigError(f"--as-of differs from the agreed schema, which has {quoted(agreed)}. Leave it out.")

    def _with_every_input(self) -> tuple[SiteTables, SiteExamples]:
        layout, examples = self._draft_layout(), self.label_table
        self._mark_whole_days(layout)
        database = parse_database(tables := self.open(), layout, None, None)
        people = people_of(database, examples)[: database.tables[examples].present]
        label = self._draft_label(tables, np.arange(len(people)), people)
        database = _completed(database, label, labels := tables.read_labels(label))
        unread = dict(_unreadable_columns(tables, layout, self.types))
        timed = database.examples(fixed_time(layout, None, self.asked.time_zone))
        features = FeatureDraft(database, timed, barred=[*self.barred, *unread], public=self.public)
        schema = _schema(database.layout, label, features.columns())
        self.left_out |= {".".join(cell): reason for cell, reason in unread.items() if cell not in self.ignored}
        self.left_out |= features.skipped
        input_names(schema)  # refuses a schema that is too wide
        return tables, LinkedExamples.of(tables, schema, database, labels)

    def _draft_layout(self) -> Layout:
        asked, ignored = self.asked, self.ignored
        reserved = self.named("--split", [asked.split] if asked.split else [])
        sketch = Sketch(self.open(), self.label_table, self.types, reserved)
        find_links(sketch, asked, self._declared)
        sketch.settings["person"] = find_person(sketch, asked.entity)
        TimeFinder(sketch, asked).find()
        if "fixed_time" not in sketch.settings:
            link_parties(sketch)
        for text in asked.codes:
            sketch.entries[sketch.tables.require_table("--codes", text)]["public"] = True
        layout = sketch.layout(ignored)
        self.left_out |= {name: why for name, why in sketch.left_out.items() if name not in map(".".join, ignored)}
        return layout.model_copy(update={"positives": self.positives if self.positives[1:] else ()})

    def _finish(self, site: SiteExamples, leaks: Mapping[Source, Leak]) -> Schema:
        schema, layout = _trimmed(site.schema, leaks), site.database.layout
        assert schema.database
        for name in (name for name in self.sources if name in layout.tables and name not in schema.database.tables):
            if not any(table == name for table, _ in leaks):
                self.left_out[name] = _why_unused(layout, name) if len(self._tables[name]) else "it has no rows"
        if not schema.columns:
            reasons = "".join(f"\nLeft out {quoted(name)}: {reason}." for name, reason in self.left_out.items())
            raise DataError(
                f"The tables give no input. An input must vary, and {FEWEST_PEOPLE} people must have it by the time "
                f"of their examples.{reasons}"
            )
        return schema


def _completed(database: Database, label: Label, labels: np.ndarray) -> Database:
    """With the shared tables marked, and with the label as a column if later examples may read it."""
    layout, values = database.layout, database.layout.model_dump()
    for name in filter(layout.is_personal, layout.in_order()):
        is_below_shared = any(values["tables"][one].get("shared") for one in layout.above(name))
        values["tables"][name]["shared"] = is_below_shared or database.disputed_share(name) > _STRAYS
    table = database.tables[layout.examples]
    for name, kind, cells in target_of(label).as_cells(labels) if layout.label_delay is not None else ():
        values["tables"][layout.examples]["columns"][name] = kind
        table = replace(table, cells={**table.cells, name: cells})
    tables = {**database.tables, layout.examples: table}
    return replace(database, layout=Layout.checked(values), tables=tables, labels=label.columns)


def _unreadable_columns(tables: SiteTables, layout: Layout, typed: Collection[Cell]) -> Iterator[tuple[Cell, str]]:
    """Those with cells that cannot be read, unless their type is stated."""
    for table, parser in ((name, one) for name, one in tables.parsers.items() if name in layout.tables):
        inputs = [one for one in layout.tables[table].columns if not layout.is_time(table, one)]
        for fault in parser.faults:
            is_unread = fault.is_error and not fault.needs_option
            if is_unread and fault.column in inputs and (table, fault.column) not in typed:
                remedy = "To use it, correct the file, or see --missing and --type"
                yield (table, fault.column), f"it cannot be read on {fault.place}. {fault.problem} {remedy}"


def _trimmed(schema: Schema, leaks: Collection[Source]) -> Schema:
    """Without what leaks, and with only the tables and columns that the features, the people and the times need."""
    layout, columns, used = schema.database, list[Column](), set[str]()
    assert layout
    for column in schema.columns:
        passed = {step.end for step in layout.steps(column.feature.path if column.feature else ())}
        if not _read_by(schema, column) & set(leaks) and not any((table, None) in leaks for table in passed):
            columns.append(column)
            used |= passed
    read, tables = {source for column in columns for source in _read_by(schema, column)}, {}
    for name in frozenset().union(*map(layout.above, {layout.examples, *used})):
        spec = layout.tables[name]
        dated_by = {column: time for column, time in spec.dated_by.items() if (name, column) in read}
        times = {spec.time, *dated_by.values()}
        kept = {one: kind for one, kind in spec.columns.items() if (name, one) in read or one in times}
        placeholders = {one: value for one, value in spec.placeholders.items() if one in kept}
        tables[name] = spec.model_copy(update={"columns": kept, "dated_by": dated_by, "placeholders": placeholders})
    in_order = {name: tables[name] for name in layout.tables if name in tables}
    return _schema(layout.model_copy(update={"tables": in_order}), schema.label, columns)


def _read_by(schema: Schema, column: Column) -> set[Source]:
    (table, name), where = source_of(schema, column), column.feature and column.feature.where
    return {(table, name), (table, where[0] if where else name)}


def _schema(layout: Layout, label: Label, columns: list[Column]) -> Schema:
    values = {"label": label, "columns": columns, "edges": Edges(directed=False), "entity": layout.person is not None}
    return Schema.checked({**values, "database": layout}, "The drafted schema")


def _why_unused(layout: Layout, name: str) -> str:
    joined = [layout.examples]
    for table in joined:
        joined += {step.end for step in layout.steps_from(table)} - set(joined)
    if name not in joined:
        return f"no link joins it to {quoted(layout.examples)}. If one should, see --link"
    return f"it has nothing that varies, that {FEWEST_PEOPLE} people have, and that is known at an example's time"
