"""Everything worth knowing about a site's tables before a run. Nothing here leaves the site."""

import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.graph_tables import graph_faults
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.logs import calendar_of
from fedatlas.datasets.opening import open_tables, read_folder
from fedatlas.datasets.splits import PART_NAMES, SplitRule, assign, log_cutoffs
from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.inputs import input_names
from fedatlas.io.faults import Fault, counted, listed, raise_errors
from fedatlas.schema.derived import derived_columns
from fedatlas.schema.inputs import bare_records, example_labels, is_trusted, read_columns
from fedatlas.schema.leaks import leak_faults
from fedatlas.schema.misfits import cell_faults, misfits
from fedatlas.settings.tables import TablesSettings, TransactionsSettings
from fedatlas.targets import target_of
from fedatlas.targets.base import Splits, label_columns


class Findings(NamedTuple):
    facts: list[str]
    faults: list[Fault]


def open_site(folder: Path) -> tuple[SiteTables, SiteExamples]:
    schema, mapping = read_folder(folder)
    tables = open_tables(folder, mapping, schema.database)
    return tables, parse_examples(tables, schema, labelled=bool(tables.labelled))


def check_folder(folder: Path) -> Findings:
    tables, site = open_site(folder)
    facts = [*_sizes(tables, site)]
    facts += [f"{parser.table.path.name}: {note}" for parser in tables.parsers.values() for note in parser.table.notes]
    facts += [f"privacy=dp would refuse this: {fault}" for fault in islice(tables.unpinned(folder, site.schema), 1)]
    faults = [*cell_faults(tables), *tables.guessed(folder), *misfits(tables, site), *_gaps(tables, site)]
    faults += [*leak_faults(tables, site), *_falsely_own(tables, site)]
    if tables.mapping.graph:
        faults += graph_faults(tables, *site.records())
    label_facts, label_faults = _check_labels(tables, site)
    return Findings(facts + label_facts, sorted(faults + label_faults, key=lambda fault: not fault.is_error))


def refuse_unfit_folder(folder: Path, *, own_columns: bool) -> None:
    """Stop on the errors that only a whole column shows. With `own_columns`, an `own` one may not follow from edges.

    The outcome depends on the rows, so a real site calls this as it starts, and never in answer to a server.
    """
    tables, site = open_site(folder)
    if not any(fault.is_error for fault in tables.faults):  # the run itself names those, and they would mislead here
        raise_errors([*cell_faults(tables), *misfits(tables, site)])
    raise_errors([*leak_faults(tables, site), *(_falsely_own(tables, site) if own_columns else ())])


def _gaps(tables: SiteTables, site: SiteExamples) -> Iterator[Fault]:
    """What the schema reads, and this site lacks."""
    layout, folder = site.schema.database, next(iter(tables.parsers.values())).table.path.parent
    specs = layout.tables.items() if layout else ()
    if lacking := [name for name, spec in specs if name not in tables.parsers and not spec.implied]:
        remedy = "If one has another name, give it as --tables NAME=FILE."
        yield Fault(folder, f"The schema's tables {listed(lacking)} count as empty here.", remedy, is_error=False)
    for parser in tables.parsers.values():
        if not len(parser.table):
            yield Fault(parser.table.path, "There are no rows.", "Check the export.", is_error=False)
        if layout and parser.mapping.absent:
            problem = f"The schema's columns {listed(parser.mapping.absent)} are absent here, and count as missing."
            yield Fault(parser.table.path, problem, "If one has another name, see --rename.", is_error=False)


def _falsely_own(tables: SiteTables, site: SiteExamples) -> Iterator[Fault]:
    if not tables.nodes or tables.mapping.graph or site.schema.predict == "edges":
        return
    derived = derived_columns(site.schema, site.records()[0])
    for parser, source, column, _ in read_columns(tables, site, "nodes"):
        if (figure := derived.get(column.name)) and not is_trusted(parser, column.name, source):
            problem = f"Its role is `own`, but its values follow from the edges ({figure}), which breaks privacy=dp."
            remedy = (
                "Make it `relational` in the schema. If it is the node's own, run `fedatlas init` with --keep "
                f"{shlex.quote(source)}, or list it under `trusted` in mapping.yaml."
            )
            yield Fault(parser.table.file_of(source), problem, remedy, source)


def _sizes(tables: SiteTables, site: SiteExamples) -> Iterator[str]:
    schema = site.schema
    if schema.database:
        sizes = ", ".join(f"{name} {len(parser.table):,}" for name, parser in tables.parsers.items())
        yield f"{counted(len(site.examples), 'example')}. Rows: {sizes}."
    elif schema.predict == "edges":
        records = site.records()[0]
        own = f", {records.num_accounts:,} of them the site's own" if records.knows_own else ""
        parties = counted(len(records.ids), "party", "parties")
        yield f"{counted(len(site.examples), 'transaction')} among {parties}{own}."
    else:
        records = site.records()[0]
        outsiders = counted(len(records.ids) - records.num_accounts, "outside counterparty", "outside counterparties")
        yield f"{counted(records.num_accounts, 'node')}, {counted(records.edges.shape[1], 'edge')} and {outsiders}."
    inputs = counted(len(schema.edges.columns), "column") + " of a transaction"
    inputs = inputs if schema.predict == "edges" else f"{len(input_names(schema)):,} model inputs"
    yield f"{inputs}, from schema {schema.digest[:12]}."


def _check_labels(tables: SiteTables, site: SiteExamples) -> Findings:
    if not (tables.labelled and tables.has_labels):
        return Findings(["There is no label, so these tables can be scored but not trained on."], [])
    target, column = target_of(site.schema.label), label_columns(tables.labelled)[0]
    path, facts = tables.labelled.table.file_of(column), [target.counts(example_labels(tables, site))]
    facts += target.describe(tables)
    try:
        splits, notes = _default_splits(tables, site)
    except (DataError, ConfigError) as error:  # a run's own settings may settle a ConfigError
        return Findings(facts, [Fault(path, str(error), "", column, is_error=isinstance(error, DataError))])
    splits = {name: labels[is_labelled(labels)] for name, labels in splits.items()}
    facts += notes
    for name, labels in splits.items() if notes else ():
        tally = f", {target.tally(labels)}" if len(labels) else ""
        facts.append(f"{name.capitalize()}: {len(labels):,} labelled{tally}.")
    doubts = [*target.doubts(splits)]
    if not len(splits.get("validation", [None])):
        problem = "The validation set is empty, so nothing can choose the best round or model."
        doubts.append((problem, "Label more rows, or raise dataset.val_share."))
    return Findings(facts, [Fault(path, problem, remedy, column, is_error=False) for problem, remedy in doubts])


def _default_splits(tables: SiteTables, site: SiteExamples) -> tuple[Splits, list[str]]:
    """The labels as a run with default settings splits them, and how it does."""
    if tables.mapping.graph:
        return {"all graphs": example_labels(tables, site)}, []
    records, time = bare_records(site), site.schema.edges.time
    if site.schema.predict == "edges" and time and records.edge_times is not None:
        order, settings = np.argsort(records.edge_times), TransactionsSettings()
        times = records.edge_times[order][: (~np.isnan(records.edge_times)).sum()]
        cutoffs = log_cutoffs(records.clock, calendar_of(time, times, settings)[0], settings)
        labels = (site.labels[order][: len(times)][part] for part in cutoffs.slices(times))
        return dict(zip(PART_NAMES, labels, strict=True)), [cutoffs.note(records.clock)]
    parts, _, notes = assign(records, SplitRule(TablesSettings().train_share, TablesSettings().val_share, seed=0))
    return {name: records.labels[parts == part] for part, name in enumerate(PART_NAMES)}, notes
