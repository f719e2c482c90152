"""A parsed site's columns and examples, in one form for every kind of tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.tables import SiteTables
from fedatlas.io.cells import distinct
from fedatlas.schema.definition import Column, Schema
from fedatlas.schema.parser import TableParser


class ReadColumn(NamedTuple):
    """A column of one of the site's files that the schema reads."""

    parser: TableParser
    #: The file's name for it.
    source: str
    #: Its entry in the schema. In a database: that of a feature which takes its cells as they are, or else a bare one.
    column: Column
    #: In the file's order, as `Database` holds them.
    cells: pa.Array


def read_columns(tables: SiteTables, site: SiteExamples, table: str) -> Iterator[ReadColumn]:
    schema, parser = site.schema, tables.parsers[table]
    entries = {"nodes": schema.columns, "edges": schema.edges.columns}.get(table, ())
    for column in _entries_of(schema, table) if schema.database else entries:
        if (source := parser.source_of(column)) and source not in (parser.mapping.label, *parser.mapping.more_labels):
            yield ReadColumn(parser, source, column, site.database.tables[table].cells[column.name])


def _entries_of(schema: Schema, table: str) -> Iterator[Column]:
    layout = schema.database
    assert layout
    plain: dict[tuple[str | None, str], Column] = {
        (one.feature.column, one.type): one
        for one in schema.columns
        if one.feature
        and one.feature.aggregate in ("value", "last")
        and not one.feature.where
        and layout.end_of(one.feature.path) == table
        and (table == layout.examples or layout.is_personal(table))  # few rows of a code list are in use
    }
    for name, kind in layout.tables[table].columns.items():
        bare = Column(name=name, type="number" if kind == "offset" else kind)
        yield plain.get((name, kind), bare).model_copy(update={"name": name})


def option_name(tables: SiteTables, table: str, column: str | None) -> str:
    """How an option names a column, or a whole table."""
    holders = sum(column in parser.table.columns for parser in tables.parsers.values())
    return column if column and holders < 2 and not tables.mapping.database else ".".join(filter(None, (table, column)))


def is_trusted(parser: TableParser, *names: str | None) -> bool:
    """Whether `--keep` names the column, the vector that it is a member of, or its whole table."""
    vectors = (name.partition("[")[0] for name in names if name)
    return not {"*", *names, *vectors}.isdisjoint(parser.mapping.trusted)


def example_labels(tables: SiteTables, site: SiteExamples) -> np.ndarray:
    """One label for each thing that gets a score: a whole graph counts once."""
    if tables.nodes and (graph := tables.mapping.graph):
        graphs, labelled_first = distinct(tables.nodes.key((graph,)))[1], np.argsort(~is_labelled(site.labels))
        return site.labels[labelled_first[np.unique(graphs[labelled_first], return_index=True)[1]]]
    return site.scored_labels
