"""Mapping a later site's database to a schema that is agreed already."""

from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.schema import Label, Schema
from fedatlas.data.tables.spelling import fold, loosely
from fedatlas.datasets.database import SiteExamples
from fedatlas.datasets.parsing import OpenTables, columns_needed
from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.checks import find_leaks, leak_reasons
from fedatlas.schema.layout import Layout
from fedatlas.schema.mapping_draft import MappingDraft
from fedatlas.schema.options import InitOptions
from fedatlas.schema.sketch import NONE
from fedatlas.targets.classes import count_classes, find_class


def adopt_schema(mapping: MappingDraft, asked: InitOptions, schema: Schema) -> tuple[OpenTables, SiteExamples]:
    """The schema decides the keys, links, times and person. A column that leaks at this site counts as absent."""
    layout = schema.database
    assert layout
    if layout.examples not in mapping.sources:
        raise DataError(
            f"--tables: the examples' table {quoted(layout.examples)} is missing. Name each table as the schema does, "
            f"with NAME=FILE: {listed(layout.tables, 20)}."
        )
    _place_as_of(mapping, asked, layout)
    _place_label(mapping, asked, layout, schema.label)
    _mark_absent(mapping, asked, layout, schema.label)
    mapping.mark_whole_days(layout)
    site = SiteExamples.parse(tables := mapping.open(), schema)
    if not (leaks := find_leaks(tables, site)):
        return tables, site
    mapping.left_out |= leak_reasons(leaks)
    for table, column in leaks:
        if column is None:
            del mapping.sources[table]
        elif table in mapping.sources:
            mapping.sources[table]["absent"].append(column)
    return (tables := mapping.open()), SiteExamples.parse(tables, schema)


def _place_as_of(mapping: MappingDraft, asked: InitOptions, layout: Layout) -> None:
    """A site may repeat the first site's command. Where all examples have one time, it may have its own."""
    if asked.as_of and layout.fixed_time:
        mapping.entries |= {"fixed_time": asked.as_of} if asked.as_of != layout.fixed_time else {}
    elif asked.as_of:
        agreed, own = str(layout.as_of.column if layout.as_of else NONE), asked.rename.get(asked.as_of, asked.as_of)
        if loosely(own.rpartition(".")[2]) != loosely(agreed.rpartition(".")[2]):
            raise ConfigError(f"--as-of differs from the agreed schema, which has {quoted(agreed)}. Leave it out.")


def _place_label(mapping: MappingDraft, asked: InitOptions, layout: Layout, label: Label) -> None:
    """Without --label it goes by the schema's names, and tables that lack those are only to be scored."""
    table = mapping.open().parsers[layout.examples].table
    found = [f"{layout.examples}.{one}" for one in dict.fromkeys([label.name, *label.columns]) if table.find(one)]
    is_list = label.task == "multilabel" and table.find(label.name)
    if is_list and not (asked.label or asked.label_separator):
        raise ConfigError(f"Say what parts the labels in {quoted(label.name)}, with --label and --label-separator.")
    if not (texts := asked.label or found):
        return
    if mapping.place_label(texts, label.name) != layout.examples:
        raise ConfigError(f"--label: in the agreed schema the label is in the table {quoted(layout.examples)}.")
    if label.positive and (positives := asked.positive or layout.positives):
        codes = dict.fromkeys(positives, label.positive)
        classes = count_classes(mapping.open().with_label(layout.examples), label.name)
        if not set(map(fold, positives)) <= set(map(fold, (*label.classes, *layout.positives))):  # other words here
            negative = next(one for one in label.classes if one != label.positive)
            codes = dict.fromkeys(classes, negative) | {find_class(classes, one): label.positive for one in positives}
        mapping.sources[layout.examples]["codes"][label.name] = codes


def _mark_absent(mapping: MappingDraft, asked: InitOptions, layout: Layout, label: Label) -> None:
    ignored = mapping.named("--ignore", asked.ignore)
    for name, parser in mapping.open().parsers.items():
        spec = layout.tables[name]
        needed = columns_needed(spec.model_copy(update={"columns": {}}))
        for column in (one for one in needed if not parser.table.find(one)):
            raise DataError(
                f"{parser.table.path} lacks {quoted(column)}, a key, link or time of the schema. Its columns are "
                f"{listed(parser.table.columns, 20)}. Name it with --rename {name}.MINE={column}."
            )
        inputs = [
            one
            for one in spec.columns
            if one not in (*needed, *spec.links) and not (name == layout.examples and one in label.columns)
        ]
        mapping.sources[name]["absent"] = [
            one for one in inputs if not parser.table.find(one) or (name, one) in ignored
        ]
