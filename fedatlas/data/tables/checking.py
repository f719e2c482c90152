"""Everything worth knowing about a site's files before a run. Nothing here leaves the site."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.column_draft import why_no_number
from fedatlas.data.tables.encoding import CLIP, scaled
from fedatlas.data.tables.faults import Fault, counted, listed, quoted
from fedatlas.data.tables.features import input_names
from fedatlas.data.tables.graph_sets import graph_faults
from fedatlas.data.tables.leak_checks import falsely_own, leaking_columns
from fedatlas.data.tables.loading import parse_tables, read_folder
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.people import FEWEST_PEOPLE
from fedatlas.data.tables.records import UNLABELLED, Records, Values
from fedatlas.data.tables.schema import Column, Schema
from fedatlas.data.tables.site_tables import SiteTables, open_tables
from fedatlas.data.tables.splits import PART_NAMES, SplitRule, assign
from fedatlas.data.tables.target_checks import target_counts
from fedatlas.data.tables.target_draft import describe_label
from fedatlas.datasets.database import SiteExamples, unpinned
from fedatlas.datasets.parsing import OpenTables
from fedatlas.errors import DataError
from fedatlas.schema.checks import database_facts, leak_faults, link_faults, open_site

#: With fewer positives than this in a split, its average precision is mostly luck.
FEW_POSITIVES = 20


class Findings(NamedTuple):
    facts: list[str]
    faults: list[Fault]


def check_folder(folder: Path, rule: SplitRule) -> Findings:
    schema, mapping = read_folder(folder)
    if schema.database:
        return _check_database(*open_site(folder, schema, mapping), rule)
    tables = open_tables(folder, mapping)
    labelled, is_log = bool(tables.labelled), schema.predict == "edges"
    records, rows = parse_tables(tables, schema, labelled=labelled)
    outsiders = len(records.ids) - records.num_accounts
    facts = [
        f"{counted(records.num_accounts, 'node')}, {counted(records.edges.shape[1], 'edge')} and "
        f"{counted(outsiders, 'outside counterparty', 'outside counterparties')}.",
        f"{len(input_names(schema))} model inputs, from schema {schema.digest[:12]}.",
    ]
    if is_log:
        facts = [
            f"{counted(records.edges.shape[1], 'transaction')} among {counted(len(records.ids), 'party', 'parties')}"
            + (f", {records.num_accounts:,} of them the site's own." if records.knows_own else "."),
            f"{counted(len(schema.edges.columns), 'column')} of a transaction, from schema {schema.digest[:12]}.",
        ]
    facts += [
        f"{parser.table.path.name}: {note}" for parser in tables.sections().values() for note in parser.table.notes
    ]
    facts += [f"privacy=dp would refuse this: {fault}" for fault in islice(tables.unpinned(folder, schema), 1)]
    in_file_order = {name: values[np.argsort(rows)] for name, values in records.values.items()}
    faults = [*tables.faults, *(_misfits(tables.nodes, schema.columns, in_file_order) if tables.nodes else ())]
    faults += tables.guessed(folder)
    if labelled:
        facts += describe_label(tables, schema.label, records)
    if tables.edges:
        faults += _misfits(tables.edges, schema.edges.columns, records.edge_values)
        faults += _edge_oddities(tables.edges, tables, records)
    if mapping.graph:
        faults += graph_faults(tables, records, rows)
    faults += falsely_own(tables, schema, records)
    faults += [leak.fault for leak in leaking_columns(tables, schema, records, rows)]
    if labelled and is_log and tables.edges:
        label_facts, label_faults = _log_labels(tables, schema, records)
        facts, faults = facts + label_facts, faults + label_faults
    elif labelled and schema.label.task != "classification" and tables.nodes:
        label_facts, label_faults = target_counts(tables, schema.label, records, rule)
        facts, faults = facts + label_facts, faults + label_faults
    elif labelled:
        label_facts, label_faults = _label_counts(tables, schema, records, rule)
        facts, faults = facts + label_facts, faults + label_faults
    else:
        facts.append("There is no label, so these files can be scored but not trained on.")
    return Findings(facts, sorted(faults, key=lambda fault: not fault.is_error))


def _check_database(tables: OpenTables, site: SiteExamples, rule: SplitRule) -> Findings:
    schema, labelled = site.schema, tables.with_label(site.database.layout.examples)
    facts = [*database_facts(site)]
    facts += [f"privacy=dp would refuse this: {fault}" for fault in islice(unpinned(tables, row_by_row=True), 1)]
    faults = [
        *tables.faults,
        *unpinned(tables, row_by_row=False),
        *link_faults(tables, site),
        *leak_faults(tables, site),
    ]
    if not is_labelled(site.labels).any():
        return Findings([*facts, "There is no label, so these tables can be scored but not trained on."], faults)
    records, _ = site.records_of(site.database, site.examples.rows, columns=())
    if schema.label.task == "classification":
        label_facts, label_faults = _label_counts(labelled, schema, records, rule)
    else:
        label_facts, label_faults = target_counts(labelled, schema.label, records, rule)
    facts += [
        *describe_label(labelled, schema.label, records),
        *(one.replace("nodes", "examples") for one in label_facts),
    ]
    return Findings(facts, sorted(faults + label_faults, key=lambda fault: not fault.is_error))


def _misfits(parser: TableParser, columns: tuple[Column, ...], values: Values) -> Iterator[Fault]:
    """Values that are readable, but that the schema was not made for."""
    for column in columns:
        source, cells = parser.source_of(column), values[column.name]
        if source is None or not len(cells):
            continue
        if column.type == "category":
            other = cells == len(column.values)
            other &= other.sum() >= FEWEST_PEOPLE or other.mean() > 0.05  # a draft lists no rare value
            problem = f"{other.mean():.1%} of the rows have a value that the schema lacks, such as {{}}."
            remedy = "They count as 'other'. If the schema has another word for them, add `codes` to mapping.yaml."
            yield from parser.table.fault(source, other, problem, remedy, is_error=False)
        elif column.type in ("number", "date") and (far := np.abs(scaled(column, cells)) >= CLIP).mean() > 0.05:
            problem = f"{far.mean():.0%} of the values lie far outside the schema's scale, such as {{}}."
            remedy = "They are clipped. Check the unit, or agree on another `center` and `spread`."
            yield from parser.table.fault(source, far, problem, remedy, is_error=False)
        if column.type == "text" and not column.encoder and (reason := why_no_number(parser, source)):
            remedy = "If that is wrong, correct the file, or see --missing and --type of `fedatlas init`."
            yield Fault(
                parser.table.file_of(source), f"This is taken as text: {reason}.", remedy, source, is_error=False
            )
        missing = cells == "" if column.type == "text" else cells < 0 if column.type == "category" else np.isnan(cells)
        if missing.all():
            yield Fault(
                parser.table.file_of(source), "Every value is missing.", "Check the export.", source, is_error=False
            )


def _edge_oddities(parser: TableParser, tables: SiteTables, records: Records) -> Iterator[Fault]:
    if not len(parser.table):
        yield Fault(parser.table.path, "There are no edges.", "Check the export.", is_error=False)
    times, column = records.edge_times, tables.mapping.edges and tables.mapping.edges.time
    if times is not None and column and (~np.isnan(times)).sum() >= 100:
        first, last = np.nanquantile(times, [0.02, 0.98])
        stray = (last > first) & (np.abs(times - (first + last) / 2) > 10 * (last - first))
        problem, remedy = (
            "Far from the other times: {}.",
            "Correct it if it is a placeholder or a typing error.",
        )
        yield from parser.table.fault(parser.table.require(column), stray, problem, remedy, is_error=False)


def _label_counts(tables: SiteTables, schema: Schema, records: Records, rule: SplitRule) -> Findings:
    parser = next(parser for parser in tables.sections().values() if parser.mapping.label)
    column, outcomes = parser.table.require(parser.mapping.label or ""), schema.label.outcomes
    path = parser.table.file_of(column)
    unlabelled = int((records.labels == UNLABELLED).sum())
    facts = [f"{records.num_accounts - unlabelled:,} nodes are labelled, and {unlabelled:,} are not."]
    try:
        parts, _, notes = assign(records, rule)
    except DataError as error:
        return Findings(facts, [Fault(path, str(error), "", tables.mapping.label_time or column)])
    counts = np.array([np.bincount(records.labels[parts == part], minlength=len(outcomes)) for part in range(3)])
    faults = _one_class(path, column, records.labels, schema)
    if rule.val_share and not counts[1].sum():
        problem = "The validation set is empty, so nothing can choose the best round or model."
        faults.append(Fault(path, problem, "Label more rows, or raise dataset.val_share.", column, is_error=False))
    if schema.label.positive is None:
        facts += [
            *notes,
            ", ".join(f"{name}: {row.sum():,}" for name, row in zip(PART_NAMES, counts, strict=True)),
        ]
        rare = [name for name, count in zip(outcomes, counts[0], strict=True) if count < 5]
        problem = f"Too few training rows, under 5, of {listed(rare)}."
        faults += [Fault(path, problem, "Label more, or merge classes.", column, is_error=False)] * bool(rare)
        return Findings(facts, faults)

    facts += notes
    facts += [
        f"{name.capitalize()}: {row.sum():,} labelled, {row[1]:,} positive ({quoted(outcomes[1])})."
        for name, row in zip(PART_NAMES, counts, strict=True)
    ]
    for kind, by_part in (("positives", counts[:, 1]), ("negatives", counts[:, 0])):
        if by_part.min() < FEW_POSITIVES:
            tally = ", ".join(f"{count:,} for {name}" for name, count in zip(PART_NAMES, by_part, strict=True))
            problem = f"Too few {kind}: {tally}. Under {FEW_POSITIVES} in a split, a score is mostly luck."
            remedy = "Label more rows or export a longer period. The site can still take part."
            faults.append(Fault(path, problem, remedy, column, is_error=False))
    return Findings(facts, faults)


def _one_class(path: Path, column: str, labels: np.ndarray, schema: Schema) -> list[Fault]:
    found = np.flatnonzero(np.bincount(labels[labels != UNLABELLED]))
    if len(found) != 1:
        return []
    problem = f"All labels are of one class, {quoted(schema.label.outcomes[found[0]])}, so no score means anything."
    return [Fault(path, problem, "A blank means unlabelled: write the other class out.", column, is_error=False)]


def _log_labels(tables: SiteTables, schema: Schema, records: Records) -> Findings:
    labels, outcomes = records.edge_labels, schema.label.outcomes
    assert tables.labelled and labels is not None
    unlabelled, negatives, positives = np.bincount(labels + 1, minlength=3)
    facts = [
        f"{negatives + positives:,} transactions are labelled, and {unlabelled:,} are not. "
        f"{positives:,} are positive ({quoted(outcomes[1])})."
    ]
    path, column = tables.labelled.table.path, tables.labelled.table.require(tables.labelled.mapping.label or "")
    faults = _one_class(path, column, labels, schema)
    for kind, count in (("positives", positives), ("negatives", negatives)):
        if count < len(PART_NAMES) * FEW_POSITIVES:
            problem = f"Too few {kind}: {count:,}. Under {FEW_POSITIVES} in a split, a score is mostly luck."
            remedy = "Label more rows or export a longer period. The site can still take part."
            faults.append(Fault(path, problem, remedy, column, is_error=False))
    return Findings(facts, faults)
