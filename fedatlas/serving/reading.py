"""A request's cells, read by the code and the formats that read the site's own files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedatlas.datasets.endpoints import NO_OWN_PARTY
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.owners import Owners, read_owners
from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import DataError
from fedatlas.features.records import Records
from fedatlas.io.cells import cells_of, distinct
from fedatlas.io.faults import raise_errors
from fedatlas.io.json_lines import as_text
from fedatlas.io.reading import composed
from fedatlas.io.spelling import fold
from fedatlas.io.table import RawTable
from fedatlas.schema.definition import Label, Schema
from fedatlas.schema.mapping import EdgeMapping, FileMapping, SiteMapping
from fedatlas.schema.money import unconverted_currencies
from fedatlas.schema.parser import TableParser
from fedatlas.schema.pins import pins, undecided
from fedatlas.schema.shapes import reshaped
from fedatlas.settings.base import StrictModel
from fedatlas.targets import target_of

_PIN = "Write it as the site's file does, or name the column's format under `formats` in mapping.yaml."

#: A transaction as text, by the names of the site's own columns.
Row = Mapping[str, str]
Value = str | bool | int | float | list[float] | None


class Names(NamedTuple):
    """A text for each row, as its position among `texts`."""

    texts: Sequence[str]
    positions: np.ndarray


class Batch(NamedTuple):
    """Transactions that were read together. Their parties are numbered among themselves."""

    records: Records
    #: Only where amounts are not converted.
    currencies: Names | None
    owners: Owners | None
    warnings: tuple[str, ...] = ()


class Reading(StrictModel):
    """All that decides what a cell means. The journal keeps it, since the next export may be written otherwise."""

    mapping: EdgeMapping
    time_zone: str
    separator: str | None

    @classmethod
    def of(cls, tables: SiteTables) -> "Reading":
        """The tables must have been parsed."""
        assert tables.edges and tables.mapping.edges
        table, mapping = tables.edges.table, tables.mapping.edges
        label = mapping.label and table.find(mapping.label)
        pinned = mapping.model_copy(update={**pins(tables.edges), "file": "", "label": label})
        return cls(mapping=pinned, time_zone=tables.mapping.time_zone, separator=table.separator)

    def read(self, rows: Sequence[Row], schema: Schema, owner: tuple[str, ...]) -> Batch:
        """`owner` names the columns of edges by which a rehearsal was cut, if there are any."""
        # The ids say which rows are repeats, so every row that was sent is read.
        table = reshaped(_table(rows, self.separator), self.mapping.model_copy(update={"repeats": None}))
        if len(table) < len(rows):
            raise DataError("The request holds both sides of one transfer between two holders. Send only one.")
        parser = TableParser(table, self.mapping, self.time_zone)
        tables = SiteTables(SiteMapping(edges=self.mapping, time_zone=self.time_zone), {"edges": parser})
        records, _ = parse_examples(tables, schema, labelled=schema.reads_labels and bool(self.mapping.label)).records()
        # What holds of a whole file, such as that one of its parties is the site's own, need not hold of a few rows.
        faults = [fault for fault in parser.faults if not fault.problem.startswith(NO_OWN_PARTY)]
        raise_errors([*faults, *undecided(parser, _PIN)])
        owners = read_owners(tables, np.empty(0), owner, two_types=schema.edges.two_types) if owner else None
        for column in schema.edges.columns:
            if column.type == "category" and (name := parser.source_of(column)):
                unknown = records.edge_values[column.name] == len(column.values)
                faults += table.fault(name, unknown, "An unknown code: {}.", "It counts as 'other'.", is_error=False)
        warnings = tuple(str(fault) for fault in faults if fault.place)
        return Batch(records, currencies_in(tables, schema), owners, warnings)


def cell(value: Value) -> str:
    """Return a request's value as the text that the site's file would hold."""
    return composed(as_text(value))


def currencies_in(tables: SiteTables, schema: Schema) -> Names | None:
    assert tables.edges and tables.mapping.edges
    if (cells := unconverted_currencies(tables.edges, tables.mapping.edges, schema.edges)) is None:
        return None
    texts, positions = distinct(cells)
    return Names(list(map(fold, texts)), positions)


def read_labels(texts: Sequence[str], mapping: FileMapping, label: Label) -> np.ndarray:
    parser = TableParser(
        _table([{label.name: text} for text in texts], None), mapping.model_copy(update={"label": label.name})
    )
    labels = target_of(label).read(parser)
    raise_errors(parser.faults)
    return labels


def _table(rows: Sequence[Row], separator: str | None) -> RawTable:
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: cells_of([row.get(name, "") for row in rows]) for name in names}
    return RawTable(Path("request"), columns, np.arange(1, len(rows) + 1), separator)
