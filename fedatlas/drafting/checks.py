"""Everything worth knowing about a site's tables before a run. Nothing here leaves the site."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedatlas.data.labels import is_labelled, strata
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.graph_sets import graph_faults
from fedatlas.datasets.keys import spelt_like
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.logs import calendar_of
from fedatlas.datasets.opening import open_tables, read_folder
from fedatlas.datasets.splits import PART_NAMES, SplitRule, assign, log_cutoffs
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.undated import with_every_label_dated
from fedatlas.drafting.graph.derived import derived_columns
from fedatlas.drafting.graph.nodes import unnamed_person
from fedatlas.drafting.inputs import ReadColumn, example_labels, is_trusted, option_name, read_columns
from fedatlas.drafting.leaks import leak_faults
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.database import Database
from fedatlas.features.future import guarded
from fedatlas.io.cells import as_numpy
from fedatlas.io.faults import Fault, counted, listed, quoted, raise_errors
from fedatlas.schema.columns import CLIP, commonest_spellings, positions_in, scaled
from fedatlas.schema.layout import Link
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.settings.tables import TablesSettings, TransactionsSettings
from fedatlas.targets import target_of
from fedatlas.targets.base import Splits, label_columns
from fedatlas.targets.several import NO_KNOWN_LABEL

#: A category with at most so many values, none of which is the schema's, has other words for them.
_FEW_VALUES = 5
#: A smaller share of misfits is not worth a warning.
_NOTABLE = 0.05
#: A class that keeps no more than this share of its labels counts as lost.
_NEXT_TO_NONE = 0.1
#: How the parsers' warnings start where a model would be trained on wrong links or labels.
_STOP_TRAINING = (
    "An id that is another but",
    "Unknown endpoint that is an id but",
    "A label's id that is",
    NO_KNOWN_LABEL,
)


class Findings(NamedTuple):
    facts: list[str]
    faults: list[Fault]


def open_site(folder: Path) -> tuple[SiteTables, SiteExamples]:
    schema, mapping = read_folder(folder)
    tables = open_tables(folder, mapping, schema.database)
    return tables, parse_examples(tables, schema, labelled=bool(tables.labelled))


def check_folder(folder: Path) -> Findings:
    tables, site = open_site(folder)
    facts = [site.sizes(), f"{site.width()}, from schema {site.schema.digest[:12]}."]
    facts += [f"{parser.table.path.name}: {note}" for parser in tables.parsers.values() for note in parser.table.notes]
    facts += [f"privacy=dp would refuse this: {fault}" for fault in islice(tables.unpinned(folder, site.schema), 1)]
    undated = [*_undated_labels(tables, site, private=False)]
    if not any(fault.is_error for fault in undated):
        refused = (fault for fault in _undated_labels(tables, site, private=True) if fault.is_error)
        facts += [f"privacy=dp would refuse this: {fault}" for fault in refused]
    faults = [*cell_faults(tables), *tables.guessed(folder), *misfits(tables, site), *_gaps(tables, site)]
    faults += [*leak_faults(tables, site), *_split_people(tables), *_falsely_own(tables, site), *undated]
    if tables.mapping.graph:
        faults += graph_faults(tables, *site.records())
    label_facts, label_faults = _check_labels(tables, site)
    return Findings(facts + label_facts, sorted(faults + label_faults, key=lambda fault: not fault.is_error))


def refuse_unfit_folder(folder: Path, *, own_columns: bool, private: bool) -> None:
    """Stop on the errors that only a whole column shows. With `own_columns`, an `own` one may not follow from edges.

    The outcome depends on the rows, so a real site calls this as it starts, and never in answer to a server.
    """
    tables, site = open_site(folder)
    if not any(fault.is_error for fault in tables.faults):  # the run itself names those, and they would mislead here
        raise_errors([*cell_faults(tables), *misfits(tables, site), *_undated_labels(tables, site, private=private)])
    falsely_own = _falsely_own(tables, site) if own_columns else ()
    raise_errors([*leak_faults(tables, site), *_split_people(tables), *falsely_own])


def _split_people(tables: SiteTables) -> Iterator[Fault]:
    column = unnamed_person(tables) if tables.has_labels else None
    if column and tables.nodes and not is_trusted(tables.nodes, column):
        problem = "It names a person who has several rows, so a model would be tested on people that it has learnt."
        remedy = (
            f"Draft the schema again with --entity {shlex.quote(column)}. If it is no person, give --entity none, or "
            "list it under `trusted` in mapping.yaml."
        )
        yield Fault(tables.nodes.table.file_of(column), problem, remedy, column)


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


def _undated_labels(tables: SiteTables, site: SiteExamples, *, private: bool) -> Iterator[Fault]:
    """It is an error if leaving them out leaves next to nothing of every class but one."""
    if not tables.timed or not tables.labelled:
        return
    (parser, file), records = tables.timed, site.records()[0]
    usable = with_every_label_dated(guarded(site.schema, records), records, private=private)[0].labels
    classes = strata(records.labels)
    if lost := int((is_labelled(records.labels) & ~is_labelled(usable)).sum()):
        shares = [is_labelled(usable)[classes == one].mean() for one in np.unique(classes[classes >= 0])]
        is_error = sum(share > _NEXT_TO_NONE for share in shares) < min(2, len(shares))
        problem = f"{counted(lost, 'label')} with no time cannot be used"
        problem += ", which leaves too few of some class to learn from." if is_error else "."
        remedy = "Fill in when each became known. For a negative one, draw a time at random from the same period."
        yield Fault(parser.table.path, problem, remedy, str(file.label_time), is_error=is_error)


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
    records, time = site.bare_records(), site.schema.edges.time
    if site.schema.predict == "edges" and time and records.edge_times is not None:
        order, settings = np.argsort(records.edge_times), TransactionsSettings()
        times = records.edge_times[order][: (~np.isnan(records.edge_times)).sum()]
        cutoffs = log_cutoffs(records.clock, calendar_of(time, times, settings)[0], settings)
        labels = (site.labels[order][: len(times)][part] for part in cutoffs.slices(times))
        return dict(zip(PART_NAMES, labels, strict=True)), [cutoffs.note(records.clock)]
    records, undated = with_every_label_dated(guarded(site.schema, records), records)
    parts, _, notes = assign(records, SplitRule(TablesSettings().train_share, TablesSettings().val_share, seed=0))
    return {name: records.labels[parts == part] for part, name in enumerate(PART_NAMES)}, [*undated, *notes]


def cell_faults(tables: SiteTables) -> Iterator[Fault]:
    """What parsing has noted. Some warnings are errors here, since new files may be scored but not trained on so."""
    for parser in tables.parsers.values():
        for fault in dict.fromkeys(parser.faults):
            columns = [fault.column] if fault.column in parser.table.columns else fault.column.split(":")
            if fault.problem.startswith(_STOP_TRAINING) and not any(map(parser.is_as_written, columns)):
                remedy = f"{fault.remedy} If they are meant, give --as-written {shlex.quote(columns[-1])}."
                yield replace(fault, remedy=remedy, is_error=True)
            else:
                yield fault


def misfits(tables: SiteTables, site: SiteExamples) -> Iterator[Fault]:
    for table, parser in tables.parsers.items():
        for read in read_columns(tables, site, table) if len(parser.table) else ():
            option, source = shlex.quote(option_name(tables, table, read.source)), read.source
            flags = f"To go on, give `fedatlas init` --ignore {option}, or --as-written {option}."
            if _is_empty(read.cells):
                yield Fault(
                    parser.table.file_of(source), "Every value is missing.", "Check the export.", source, is_error=False
                )
            elif read.column.values or "spread" in read.column.model_fields_set:
                check = _unlisted_values if read.column.values else _clipped_values
                # A database's features are scaled to their examples, so its cells as a whole may fit them loosely.
                faults = check(read, "" if parser.is_as_written(source) else flags)
                yield from (fault for fault in faults if fault.is_error or not site.schema.database)
    if tables.edges and tables.mapping.edges and (column := tables.mapping.edges.time):
        times, column = site.records()[0].edge_times, tables.edges.table.require(column)
        if times is not None and (~np.isnan(times)).sum() >= 100 and not tables.edges.is_as_written(column):
            first, last = np.nanquantile(times, [0.02, 0.98])
            stray = (last > first) & (np.abs(times - (first + last) / 2) > 10 * (last - first))
            remedy = f"Correct it, or if it is meant, give --as-written {shlex.quote(column)}."
            yield from tables.edges.table.fault(column, stray, "Far from the other times: {}.", remedy)
    for link in site.schema.database.links if site.schema.database else ():
        if {link.table, link.target} <= tables.parsers.keys():
            yield from _lost_links(tables.parsers[link.table], link, site.database)


def _lost_links(parser: TableParser, link: Link, database: Database) -> Iterator[Fault]:
    """Rows that name a key which the other table lacks. It is an error if all do, or if only the spelling differs."""
    target, rows = database.tables[link.target], database.targets[link.name][: len(parser.table)]
    if not (lost := rows >= target.present).any() or target.keys is None:
        return
    column, remedy = parser.table.find(link.columns[0]) or "", "Its columns count as missing there."
    misspelt = lost & spelt_like(target.keys, target.keys[: target.present])[rows]
    if is_error := bool(misspelt.any()) and not parser.is_as_written(column):
        lost, option = misspelt, shlex.quote(f"{link.table}.{column}")
        remedy = f"Only case or zeros differ. See --ignore-leading-zeros, or if it is meant, --as-written {option}."
    if not is_error and target.present and lost.sum() == (rows >= 0).sum():
        is_error, remedy = True, "Check the export, and how the ids are written."
    problem = f"{quoted(link.target)} has no row for {counted(int(lost.sum()), 'row')} of this table: {{}}."
    yield from parser.table.fault(column, lost, problem, remedy, is_error=is_error)


def _unlisted_values(read: ReadColumn, remedy_flags: str) -> list[Fault]:
    """It is an error if a small category has only other values."""
    parser, source, column, cells = read
    places = positions_in(pa.chunked_array([cells.dictionary]), column.values)[as_numpy(cells.indices)]
    own = commonest_spellings(parser.table.columns[source].filter(other := places < -1)[:100_000])
    is_error = bool(remedy_flags) and (places < 0).all() and 1 < len(own) <= len(column.values) <= _FEW_VALUES
    if max(own.values(), default=0) < FEWEST_PEOPLE and other.mean() <= _NOTABLE:  # a draft lists no rare value
        return []
    problem = f"{other.mean():.1%} of the rows have a value that the schema lacks, such as {{}}."
    remedy = f"If the schema has another word for them ({listed(column.values)}), add `codes` to mapping.yaml."
    then = remedy_flags if is_error else "They count as 'other'."
    return parser.table.fault(source, other, problem, f"{remedy} {then}", is_error=is_error)


def _clipped_values(read: ReadColumn, remedy_flags: str) -> list[Fault]:
    """It is an error if nearly all numbers are."""
    values = as_numpy(read.cells)
    far = np.abs(scaled(read.column, values)) >= CLIP
    share = far.sum() / max((~np.isnan(values)).sum(), 1)
    is_error = bool(remedy_flags) and share > 0.9 and far.sum() >= FEWEST_PEOPLE and read.column.type == "number"
    if not is_error and far.mean() <= _NOTABLE:
        return []
    problem = f"{share:.0%} of the values lie far outside the schema's scale, such as {{}}."
    then = remedy_flags if is_error else "They are clipped."
    remedy = f"Check the unit, or agree on another `center` and `spread`. {then}"
    return read.parser.table.fault(read.source, far, problem, remedy, is_error=is_error)


def _is_empty(cells: pa.Array) -> bool:
    if pa.types.is_dictionary(cells.type):
        return not any(cells.dictionary.take(cells.indices.unique())[:2].to_pylist())
    return bool(np.isnan(as_numpy(cells)).all())
