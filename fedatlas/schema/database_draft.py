"""A first schema from one site's database, for the consortium to review."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from fedatlas.datasets.database import LinkedExamples, fixed_time, parse_database
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.tables import Cell, SiteTables
from fedatlas.errors import DataError
from fedatlas.features.database import Database
from fedatlas.io.faults import quoted
from fedatlas.schema.database_mapping import DatabaseMappingDraft
from fedatlas.schema.definition import Column, Edges, Label, Schema
from fedatlas.schema.feature_draft import FeatureDraft, people_of
from fedatlas.schema.layout import Layout
from fedatlas.schema.leaks import Leak, Source, source_of
from fedatlas.schema.links import find_links
from fedatlas.schema.people import FEWEST_PEOPLE
from fedatlas.schema.person import find_person, link_parties
from fedatlas.schema.sketch import Sketch
from fedatlas.schema.times import TimeFinder
from fedatlas.targets import target_of

#: A table is shared if more than this share of its rows lead to several people.
_STRAYS = 0.01


class DatabaseDraft:
    """`schema` has every feature that could be an input. `finish` drops what it has no use for."""

    def __init__(self, mapping: DatabaseMappingDraft) -> None:
        self._mapping, self._layout, examples = mapping, _draft_layout(mapping), mapping.label_table
        mapping.mark_whole_days(self._layout)
        self.tables = tables = mapping.open()
        database = parse_database(tables, self._layout, None, None)
        people = people_of(database, examples)[: database.tables[examples].present]
        label = mapping.draft_label(tables, np.arange(len(people)), people)
        self._labels = tables.read_labels(label)
        self._database = database = _completed(database, label, self._labels)
        unread = dict(_unreadable_columns(tables, self._layout, mapping.types))
        timed = database.examples(fixed_time(self._layout, None, mapping.asked.time_zone))
        features = FeatureDraft(database, timed, barred=[*mapping.barred, *unread], public=mapping.public)
        self.schema = _schema(database.layout, label, features.columns())
        mapping.left_out |= {".".join(cell): reason for cell, reason in unread.items() if cell not in mapping.ignored}
        mapping.left_out |= features.skipped

    def parse(self) -> SiteExamples:
        return LinkedExamples.of(self.tables, self.schema, self._database, self._labels)

    def finish(self, _site: SiteExamples, leaks: Mapping[Source, Leak]) -> tuple[Schema, dict[str, str]]:
        schema, left_out = _trimmed(self.schema, leaks), self._mapping.left_out
        assert schema.database
        for name, parser in self.tables.parsers.items():
            is_unused = name in self._layout.tables and name not in schema.database.tables
            if is_unused and not any(table == name for table, _ in leaks):
                left_out[name] = _why_unused(self._layout, name) if len(parser.table) else "it has no rows"
        if not schema.columns:
            reasons = "".join(f"\nLeft out {quoted(name)}: {reason}." for name, reason in left_out.items())
            raise DataError(
                f"The tables give no input. An input must vary, and {FEWEST_PEOPLE} people must have it by the time "
                f"of their examples.{reasons}"
            )
        return schema, {}


def _draft_layout(mapping: DatabaseMappingDraft) -> Layout:
    asked, ignored = mapping.asked, mapping.ignored
    reserved = mapping.named("--split", [asked.split] if asked.split else [])
    sketch = Sketch(mapping.open(), mapping.label_table, mapping.types, reserved)
    find_links(sketch, asked, mapping.declared)
    sketch.settings["person"] = find_person(sketch, asked.entity)
    TimeFinder(sketch, asked).find()
    if "fixed_time" not in sketch.settings:
        link_parties(sketch)
    for text in asked.codes:
        sketch.entries[sketch.tables.require_table("--codes", text)]["public"] = True
    layout = sketch.layout(ignored)
    mapping.left_out |= {name: why for name, why in sketch.left_out.items() if name not in map(".".join, ignored)}
    return layout.model_copy(update={"positives": mapping.positives if mapping.positives[1:] else ()})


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
