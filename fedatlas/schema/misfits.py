"""Cells that can be read, but that would be misread: other codes or units, stray times, and respelt ids."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.keys import spelt_like
from fedatlas.datasets.tables import SiteTables
from fedatlas.features.database import Database
from fedatlas.io.cells import as_numpy
from fedatlas.io.faults import Fault, counted, listed, quoted
from fedatlas.schema.columns import CLIP, commonest_spellings, positions_in, scaled
from fedatlas.schema.inputs import ReadColumn, option_name, read_columns
from fedatlas.schema.layout import Link
from fedatlas.schema.parser import TableParser
from fedatlas.schema.people import FEWEST_PEOPLE
from fedatlas.targets.several import NO_KNOWN_LABEL

#: A category with at most so many values, none of which is the schema's, has other words for them.
_FEW_VALUES = 5
#: A smaller share of misfits is not worth a warning.
_NOTABLE = 0.05
#: How the parsers' warnings start where a model would be trained on wrong links or labels.
_STOP_TRAINING = (
    "An id that is another but",
    "Unknown endpoint that is an id but",
    "A label's id that is",
    NO_KNOWN_LABEL,
)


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
