"""What `fedatlas check` finds in a database, and the leaks that `init` leaves out and a run stops on."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy.stats import binom

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.faults import Fault, counted, listed, quoted
from fedatlas.data.tables.features import input_names
from fedatlas.data.tables.formats import pins
from fedatlas.data.tables.leak_checks import evidence_of, targets_of
from fedatlas.data.tables.leaks import follows, leak_in
from fedatlas.data.tables.mapping import SiteMapping
from fedatlas.data.tables.profile import evenly
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import Column, Label, Schema
from fedatlas.datasets.database import SiteExamples
from fedatlas.datasets.parsing import OpenTables, open_database

#: A table and its column. Without a column, it is the table's number of rows.
Source = tuple[str, str | None]

_MOST_EXAMPLES = 50_000
_NEARLY_ALL = 0.95
#: Among hundreds of features, each with about so many ranges to try, a few pure groups come about by luck.
_RANGES, _LUCK = 100, 0.01


def open_site(folder: Path, schema: Schema, mapping: SiteMapping) -> tuple[OpenTables, SiteExamples]:
    assert schema.database
    tables = open_database(folder, mapping, schema.database)
    return tables, SiteExamples.parse(tables, schema)


def source_of(schema: Schema, column: Column) -> Source:
    assert schema.database and column.feature
    return schema.database.end_of(column.feature.path), column.feature.column


def find_leaks(tables: OpenTables, site: SiteExamples) -> dict[Source, str]:
    """What gives the label away, with the evidence.

    A row that is dated before the example was truly known then. It may foretell some labels with certainty, as an
    overdraft does a default, and so counts as a leak only if it tells nearly all of them.
    """
    schema, layout, leaks = site.schema, site.database.layout, dict[Source, str]()
    rows = np.flatnonzero(is_labelled(site.labels))
    records, _ = site.records_of(site.database, rows[evenly(len(rows), _MOST_EXAMPLES)])
    for column in sorted(schema.columns, key=lambda one: source_of(schema, one)[1] is not None):
        assert column.feature
        table, name = source = source_of(schema, column)
        trusted = tables.parsers[table].mapping.trusted if table in tables.parsers else ()
        is_label = table == layout.examples and name in site.database.labels
        if layout.reads_peers(column.feature.path):  # what leaks there leaks more plainly in the person's own rows
            continue
        if is_label or source in leaks or (table, None) in leaks or {name, "*"} & set(trusted):
            continue
        is_dated = any(step.to_many and layout.tables[step.end].time for step in layout.steps(column.feature.path))
        if evidence := _evidence(column, records, schema.label, is_dated=is_dated):
            leaks[source] = evidence
    return leaks


def leak_reasons(leaks: Mapping[Source, str]) -> dict[str, str]:
    """Why `init` leaves each out."""
    remedy = "If it is known in time, add --keep"
    return {
        ".".join(filter(None, source)): f"it gives the label away (a leak): {evidence}. {remedy} {_option(source)}"
        for source, evidence in leaks.items()
    }


def leak_faults(tables: OpenTables, site: SiteExamples) -> Iterator[Fault]:
    for source, evidence in find_leaks(tables, site).items():
        remedy = (
            f"Run `fedatlas init` with --ignore {_option(source)}, or delete its columns from schema.yaml. If it is "
            f"known in time, give --keep {_option(source)}."
        )
        path = tables.parsers[source[0] if source[0] in tables.parsers else site.database.layout.examples].table.path
        yield Fault(path, f"This gives the label away (a leak): {evidence}.", remedy, source[1] or "")


def database_facts(site: SiteExamples) -> Iterator[str]:
    database, schema = site.database, site.schema
    sizes = ", ".join(f"{name} {table.present:,}" for name, table in database.tables.items() if table.present)
    yield f"Rows: {sizes}."
    examples = counted(len(site.examples), "example")
    yield f"{examples} with {len(input_names(schema)):,} model inputs, from schema {schema.digest[:12]}."


def lost_links(tables: OpenTables, site: SiteExamples) -> Iterator[tuple[str, Fault]]:
    """By table: the links that name a row which is not there. It is an error if all of a column's do."""
    database = site.database
    for link in (one for one in database.layout.links if {one.table, one.target} <= tables.parsers.keys()):
        table, targets = tables.parsers[link.table].table, database.targets[link.name]
        lost = targets[: len(table)] >= database.tables[link.target].present
        problem = f"{quoted(link.target)} has no row for {counted(int(lost.sum()), 'row')} of this table: {{}}."
        is_all = bool(database.tables[link.target].present and lost.sum() == (targets >= 0).sum())
        remedy = "Check the export, and how the ids are written." if is_all else "Its columns count as missing there."
        for fault in table.fault(table.find(link.columns[0]) or "", lost, problem, remedy, is_error=is_all):
            yield link.table, fault


def link_faults(tables: OpenTables, site: SiteExamples) -> Iterator[Fault]:
    """Links that lead nowhere, and tables or columns of the schema that this site lacks."""
    layout = site.database.layout
    yield from (fault for _, fault in lost_links(tables, site))
    path = tables.parsers[layout.examples].table.path
    if lacking := [name for name, spec in layout.tables.items() if name not in tables.parsers and not spec.implied]:
        remedy = "If one has another name, give it as --tables NAME=FILE."
        yield Fault(path.parent, f"The schema's tables {listed(lacking)} count as empty here.", remedy, is_error=False)
    for parser in tables.parsers.values():
        if parser.mapping.absent:
            problem = f"The schema's columns {listed(parser.mapping.absent)} are absent here, and count as missing."
            yield Fault(parser.table.path, problem, "If one has another name, see --rename.", is_error=False)


def pinned_mapping(tables: OpenTables) -> SiteMapping:
    """Once they are parsed: the mapping under which each cell, on its own, is read as it was now."""
    values = tables.mapping.model_dump()
    for name, parser in tables.parsers.items():
        values["database"]["tables"][name] |= pins(parser) | {"separator": parser.table.separator}
    return SiteMapping.checked(values)


def _option(source: Source) -> str:
    return shlex.quote(".".join(filter(None, source)))


def _evidence(column: Column, records: Records, label: Label, *, is_dated: bool) -> str | None:
    for name, labels in targets_of(label, records.labels):
        values, labels = records.values[column.name][~np.isnan(labels)], labels[~np.isnan(labels)]
        if label.task == "regression":
            if column.type in ("number", "date") and not is_dated and follows(values, labels):
                return f"{quoted(column.name)} rises or falls with {quoted(name)}"
        elif leak := leak_in(column, values, labels.astype(np.int64)):
            is_class = labels == leak.label
            hits = (leak.inside & is_class).sum()
            is_luck = binom.sf(hits - 1, leak.inside.sum(), is_class.mean()) * _RANGES * len(records.values) > _LUCK
            if is_luck or (is_dated and hits < _NEARLY_ALL * is_class.sum()):
                continue
            outcomes = label.outcomes if label.task == "classification" else (f"not {name}", name)
            group = f"examples where {quoted(column.name)} is {_telling(column, values[leak.inside], leak.word)}"
            return evidence_of(group, leak, labels, outcomes)
    return None


def _telling(column: Column, values: np.ndarray, word: str) -> str:
    if column.type == "text":
        return f"text with {quoted(word)}" if word else "blank" if values[0] == "" else "filled"
    if column.type == "category":
        return listed((*column.values, "another value", "blank")[code] for code in np.unique(values))
    if np.isnan(values).all() or column.type == "date":
        return "blank" if np.isnan(values).all() else "filled"
    low, high = np.nanmin(values), np.nanmax(values)
    return f"{low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
