"""A first schema from one site's database, for the consortium to review."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from fedatlas.data.tables.draft import draft_any_label
from fedatlas.data.tables.faults import quoted
from fedatlas.data.tables.features import input_names
from fedatlas.data.tables.schema import Column, Edges, Label, Schema
from fedatlas.data.tables.spelling import loosely
from fedatlas.datasets.database import SiteExamples, fixed_time
from fedatlas.datasets.parsing import Cell, OpenTables, label_cells, parse_database, read_labels
from fedatlas.errors import DataError
from fedatlas.features.database import Database
from fedatlas.schema.checks import Source, find_leaks, leak_reasons, source_of
from fedatlas.schema.feature_draft import FeatureDraft, people_of
from fedatlas.schema.graph_people import People
from fedatlas.schema.layout import Layout
from fedatlas.schema.links import find_links
from fedatlas.schema.mapping_draft import MappingDraft
from fedatlas.schema.options import InitOptions
from fedatlas.schema.people import FEWEST_PEOPLE
from fedatlas.schema.person import find_person, link_parties
from fedatlas.schema.sketch import Sketch
from fedatlas.schema.times import TimeFinder
from fedatlas.targets.base import name_of_label
from fedatlas.targets.classes import count_classes, find_class

#: A table is shared if more than this share of its rows lead to several people.
_STRAYS = 0.01


def draft_database(mapping: MappingDraft, asked: InitOptions) -> tuple[OpenTables, SiteExamples]:
    """What it leaves out is added to `mapping.left_out`."""
    examples = mapping.place_label(asked.label, None)
    positives, ignored = _merge_positives(mapping, asked, examples), mapping.named("--ignore", asked.ignore)
    layout = _draft_layout(mapping, asked, examples, ignored).model_copy(update={"positives": positives})
    mapping.mark_whole_days(layout)
    tables = mapping.open()
    database = parse_database(tables, layout, None, None)
    label = _draft_label(tables, database, asked.changed(positive=" or ".join(positives) or asked.positive))
    labels = read_labels(tables, examples, label)
    database = _completed(database, label, labels)
    unfit = dict(_unfit_columns(tables, layout, label, mapping.named("--type", asked.type)))
    mapping.left_out |= {".".join(cell): reason for cell, reason in unfit.items() if cell not in ignored}

    timed = database.examples(fixed_time(layout, None, asked.time_zone))
    features = FeatureDraft(database, timed, barred=[*ignored, *unfit], public=mapping.named("--public", asked.public))
    site = SiteExamples.of(tables, _schema(database.layout, label, features.columns()), database, labels)
    leaks = find_leaks(tables, site)
    mapping.left_out |= features.skipped | leak_reasons(leaks)
    schema = _trimmed(site.schema, leaks)
    assert schema.database
    for name in (name for name in layout.tables if name in tables.parsers and name not in schema.database.tables):
        if not any(table == name for table, _ in leaks):
            mapping.left_out[name] = _why_unused(layout, name) if database.tables[name].present else "it has no rows"
    if not schema.columns:
        reasons = "".join(f"\nLeft out {quoted(name)}: {reason}." for name, reason in mapping.left_out.items())
        raise DataError(
            f"The tables give no input. An input must vary, and {FEWEST_PEOPLE} people must have it by the time of "
            f"their examples.{reasons}"
        )
    return tables, replace(site, schema=schema)


def _merge_positives(mapping: MappingDraft, asked: InitOptions, examples: str) -> tuple[str, ...]:
    """Several positive values become one class, named after them all."""
    tables = mapping.open()
    if not len(table := tables.parsers[examples].table):
        raise DataError(f"{table.path} has column names but no rows. Export it again.")
    if not asked.positive[1:]:
        return ()
    classes = count_classes(tables.with_label(examples), name := name_of_label(tables.parsers[examples]))
    positives = tuple(sorted({find_class(classes, one) for one in asked.positive}))
    mapping.sources[examples]["codes"][name] = dict.fromkeys(positives, " or ".join(positives))
    return positives


def _draft_layout(mapping: MappingDraft, asked: InitOptions, examples: str, ignored: Collection[Cell]) -> Layout:
    types = {cell: kind for text, kind in asked.type.items() for cell in mapping.named("--type", [text])}
    sketch = Sketch(mapping.open(), examples, types, mapping.named("--split", [asked.split] if asked.split else []))
    find_links(sketch, asked, mapping.declared)
    sketch.settings["person"] = find_person(sketch, asked.entity)
    TimeFinder(sketch, asked).find()
    if "fixed_time" not in sketch.settings:
        link_parties(sketch)
    for text in asked.codes:
        sketch.entries[sketch.tables.require_table("--codes", text)]["public"] = True
    layout = sketch.layout(ignored)
    mapping.left_out |= {name: why for name, why in sketch.left_out.items() if name not in map(".".join, ignored)}
    return layout


def _draft_label(tables: OpenTables, database: Database, asked: InitOptions) -> Label:
    """The drafts of labels know a column by its bare name."""
    examples = database.layout.examples
    people = people_of(database, examples)[: database.tables[examples].present]

    def bare(text: str) -> str:
        return next((column for table, column in tables.columns_named(text) if table == examples), text)

    types, public = {bare(text): kind for text, kind in asked.type.items()}, tuple(map(bare, asked.public))
    asked = asked.changed(label=list(map(bare, asked.label)), type=types, public=public)
    return draft_any_label(tables.with_label(examples), asked, People(people, people[:0], people, people[:0]))


def _completed(database: Database, label: Label, labels: np.ndarray) -> Database:
    """With the shared tables marked, and with the label as a column if later examples may read it."""
    layout, values = database.layout, database.layout.model_dump()
    for name in filter(layout.is_personal, layout.in_order()):
        is_below_shared = any(values["tables"][one].get("shared") for one in layout.above(name))
        values["tables"][name]["shared"] = is_below_shared or database.disputed_share(name) > _STRAYS
    table = database.tables[layout.examples]
    for name, kind, cells in label_cells(label, labels) if layout.label_delay is not None else ():
        values["tables"][layout.examples]["columns"][name] = kind
        table = replace(table, cells={**table.cells, name: cells})
    tables = {**database.tables, layout.examples: table}
    return replace(database, layout=Layout.checked(values), tables=tables, labels=label.columns)


def _unfit_columns(
    tables: OpenTables, layout: Layout, label: Label, typed: Collection[Cell]
) -> Iterator[tuple[Cell, str]]:
    """Those with cells that cannot be read, unless their type is stated, and those that have the label's name."""
    for table, parser in ((name, one) for name, one in tables.parsers.items() if name in layout.tables):
        inputs = [one for one in layout.tables[table].columns if not layout.is_time(table, one)]
        for fault in parser.faults:
            is_unread = fault.is_error and not fault.needs_option
            if is_unread and fault.column in inputs and (table, fault.column) not in typed:
                remedy = "To use it, correct the file, or see --missing and --type"
                yield (table, fault.column), f"it cannot be read on {fault.place}. {fault.problem} {remedy}"
        for column in inputs:
            if loosely(column) in map(loosely, label.columns) and not {column, "*"} & set(parser.mapping.trusted):
                yield (table, column), f"it has the label's name. If it is something else, add --keep {table}.{column}"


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
        tables[name] = spec.model_copy(update={"columns": kept, "dated_by": dated_by})
    in_order = {name: tables[name] for name in layout.tables if name in tables}
    return _schema(layout.model_copy(update={"tables": in_order}), schema.label, columns)


def _read_by(schema: Schema, column: Column) -> set[Source]:
    (table, name), where = source_of(schema, column), column.feature and column.feature.where
    return {(table, name), (table, where[0] if where else name)}


def _schema(layout: Layout, label: Label, columns: list[Column]) -> Schema:
    values = {"label": label, "columns": columns, "edges": Edges(directed=False), "entity": layout.person is not None}
    schema = Schema.checked({**values, "database": layout}, "The drafted schema")
    input_names(schema)  # refuses a schema that is too wide
    return schema


def _why_unused(layout: Layout, name: str) -> str:
    joined = [layout.examples]
    for table in joined:
        joined += {step.end for step in layout.steps_from(table)} - set(joined)
    if name not in joined:
        return f"no link joins it to {quoted(layout.examples)}. If one should, see --link"
    return f"it has nothing that varies, that {FEWEST_PEOPLE} people have, and that is known at an example's time"
