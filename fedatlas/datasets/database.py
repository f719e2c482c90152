"""Linked tables as a typed Database, and as Records: a row for each example, with its features as the columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.keys import hashed_rows, ids_by_content, key_cells, note_repeats, note_rounded_ids, one_spelling
from fedatlas.datasets.owners import Owners, numbered
from fedatlas.datasets.preprocessor import Preprocessor, Rehearsal
from fedatlas.datasets.rehearsal import dealt_by_hash, parts_of_owners
from fedatlas.datasets.splits import NO_EDGES, TEST, TRAIN, VAL
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.aggregates import Aggregator, words_of
from fedatlas.features.database import NO_ROW, Database, Examples, Table, at_rows
from fedatlas.features.graph import linked_rows
from fedatlas.features.inputs import columns_in_order
from fedatlas.features.records import UNLABELLED, LinkedRow, Records, without_labels
from fedatlas.io.cells import Cells, as_numpy, cells_of, convert
from fedatlas.io.clock import DATES, STEPS, Clock
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.spelling import fold
from fedatlas.schema.columns import positions_in
from fedatlas.schema.definition import Column, Label, Schema
from fedatlas.schema.layout import CellType, Feature, Layout, LinkPath, TableLayout
from fedatlas.schema.mapping import TableSource
from fedatlas.schema.parser import TableParser
from fedatlas.targets import target_of

_SPLITS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST, "": UNLABELLED}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), VAL)
_NO_SPLIT = -2
_MOST_CITED = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedExamples(SiteExamples):
    #: By `--split`.
    parts: np.ndarray | None
    #: For `dataset.owner`: the path to the table whose rows `owners` is of.
    owner_path: LinkPath = ()
    #: Under privacy, where the examples have neither a key nor a person: what stands for each in place of its row's
    #: number, which would change with every row before it.
    units: np.ndarray | None = None
    #: Under `copies_together`: a hash of each example's inputs, which stands for its person in the splits.
    contents: np.ndarray | None = None

    @classmethod
    def parse(cls, tables: SiteTables, schema: Schema, *, labelled: bool = True) -> Self:
        layout = schema.database
        assert layout
        if layout.examples not in tables.parsers:
            raise DataError(f"There is no table {quoted(layout.examples)}, whose rows are the examples.")
        labels = read_labels(tables, layout.examples, schema.label, labelled=labelled)
        return cls.of(tables, schema, parse_database(tables, layout, schema.label, labels), labels)

    @classmethod
    def of(cls, tables: SiteTables, schema: Schema, database: Database, labels: np.ndarray) -> Self:
        layout, mapping = database.layout, tables.mapping.database
        assert mapping
        examples = database.examples(fixed_time(layout, mapping.fixed_time, tables.mapping.time_zone))
        parser, key = tables.parsers[layout.examples], layout.tables[layout.examples].key
        ids = as_numpy(key_cells(parser, key) if key else pa.chunked_array([examples.rows + 1]).cast(pa.string()))
        if layout.as_of and np.isnan(examples.times).any():
            remedy = "They read no row that has a time, and are left out of training and testing."
            parser.note(f"The time is blank for {counted(int(np.isnan(examples.times).sum()), 'example')}.", remedy)
            labels = without_labels(labels, np.isnan(examples.times))
        parts = _stated_parts(tables, database, examples, mapping.split) if mapping.split else None
        notes = tuple(map(str, tables.faults))
        return cls(
            schema=schema,
            database=database,
            examples=examples,
            ids=ids,
            labels=labels,
            parts=parts,
            contents=_contents(database) if mapping.copies_together else None,
            notes=notes,
        )

    def with_labels(self, tables: SiteTables) -> Self:
        return replace(
            self, labels=without_labels(tables.read_labels(self.schema.label), np.isnan(self.examples.times))
        )

    def in_one_unit(self, tables: SiteTables) -> Self:
        layout = self.database.layout
        owners = self.database.owners[layout.examples][self.examples.rows]
        is_unnamed = layout.person is None and not layout.tables[layout.examples].key
        units = ids_by_content(tables.parsers[layout.examples].table) if is_unnamed else None
        return replace(self, labels=without_labels(self.labels, owners < 0), units=units)

    def to_score(self, preprocessor: Preprocessor) -> Unseen:
        """A rehearsed site sees the tables as it did then. With an owner, it scores only its own examples."""
        rehearsal = preprocessor.rehearsal
        if rehearsal is None or (rehearsal.owner and not self.owners):
            return Unseen(preprocessor.model_copy(update={"rehearsal": None}), *self.records(), self.notes)
        parts = [
            self.records(rehearsal, one) for one in ([rehearsal.part or 0] if self.owners else range(rehearsal.parts))
        ]
        in_parts = np.concatenate([own for _, own in parts])
        if not len(in_parts) and len(self.ids):
            raise DataError(f"None of these examples is this rehearsed site's own, by {listed(rehearsal.owner)}.")
        records, rows = self.records_of(self.database, in_parts, columns=())
        places = np.empty(len(self.ids), int)
        places[rows] = np.arange(len(rows))
        order = np.argsort(places[in_parts])
        values = {name: np.concatenate([one.values[name] for one, _ in parts])[order] for name in parts[0][0].values}
        cut = [(part, places[own]) for part, own in parts]
        return Unseen(preprocessor, replace(records, values=values), rows, self.notes, cut_already=cut)

    def owned_by(self, tables: SiteTables, owner: Sequence[str]) -> Self:
        layout = self.database.layout
        if len(owner) > 1:
            raise ConfigError("dataset.owner: for a database, name one column, as in district.region.")
        table, column = tables.require_one("dataset.owner", owner[0], paths := layout.paths_up())
        path, shared = paths[table], 0
        while shared < len(path) and path[: shared + 1] == (layout.person or ())[: shared + 1]:
            shared += 1
        values, (positions,) = numbered([tables.parsers[table].table.columns[column]])
        positions = np.pad(positions, (0, len(self.database.tables[table]) - len(positions)), constant_values=NO_ROW)
        rows = np.arange(len(self.database.tables[layout.end_of(path[:shared])]))
        of_rows = at_rows(positions, self.database.follow(rows, path[shared:]), NO_ROW)
        # Only a value that some example has makes a site.
        of_examples = at_rows(of_rows, self.database.follow(self.examples.rows, path[:shared]), NO_ROW)
        used, renumbered = np.unique(of_examples[of_examples >= 0]), np.full(len(values), NO_ROW)
        renumbered[used] = np.arange(len(used))
        owners = Owners([values[at] for at in used], at_rows(renumbered, of_rows, NO_ROW), None, (f"{table}.{column}",))
        notes = self.notes
        if ownerless := int((of_examples < 0).sum()):
            notes = (*notes, f"{listed(owners.columns)} is blank for {counted(ownerless, 'example')}, of no site.")
        return replace(self, owner_path=path[:shared], owners=owners, notes=notes)

    def records(self, rehearsal: Rehearsal | None = None, index: int = 0) -> tuple[Records, np.ndarray]:
        return self.records_of(*(self._part(rehearsal, index) if rehearsal else (self.database, self.examples.rows)))

    def bare_records(self) -> Records:
        return self.records_of(self.database, self.examples.rows, columns=())[0]

    def sizes(self) -> str:
        rows = ", ".join(f"{name} {table.present:,}" for name, table in self.database.tables.items() if table.present)
        return f"{counted(len(self.examples), 'example')}. Rows: {rows}."

    def records_of(
        self, database: Database, rows: np.ndarray, columns: Sequence[Column] | None = None
    ) -> tuple[Records, np.ndarray]:
        rows = rows[as_numpy(pc.sort_indices(pa.array(self._names[rows], pa.string())))]
        aggregator, layout = Aggregator(database, self.examples[rows]), database.layout
        columns = self.schema.columns if columns is None else columns
        features = {column.name: column.feature for column in columns if column.feature}
        is_grouped = not (layout.person is None and self.units is None and self.contents is None)
        records = Records(
            self.ids[rows],
            len(rows),
            features_of(aggregator, columns),
            self.labels[rows],
            aggregator.examples.times if layout.as_of else None,
            NO_EDGES,
            {},
            None,
            STEPS if layout.time_type == "offset" else Clock("date", database.zone),
            self.notes,
            entities=self.people(rows) if is_grouped else None,
            parts=None if self.parts is None else self.parts[rows],
            encodings=words_of(aggregator, columns),
            linked=linked_rows(database, aggregator.examples, columns_in_order(self.schema)),
            rows_behind=lambda name, example: _linked_rows(aggregator, features[name], example),
            database=self.database,
        )
        return records, rows

    def people(self, rows: np.ndarray) -> np.ndarray:
        """The name of each example's person. An example of nobody's counts as a person of its own."""
        if self.contents is not None:
            return np.asarray(self.contents[rows])
        path, names = self.database.layout.person, cells_of(self._names[rows].tolist())
        if path and (keys := self.database.tables[self.database.layout.end_of(path)].keys) is not None:
            people = self.database.follow(rows, path)
            names = pc.coalesce(keys.take(pa.array(people, mask=people < 0)), names)
        return one_spelling(names)

    @property
    def _names(self) -> np.ndarray:
        return self.ids if self.units is None else self.units

    def _part(self, rehearsal: Rehearsal, index: int) -> tuple[Database, np.ndarray]:
        database, layout, rows = self.database, self.database.layout, self.examples.rows
        if self.owners:
            path, is_mine = self.owner_path, parts_of_owners(rehearsal, self.owners)[self.owners.of_accounts] == index
            rows = rows[at_rows(is_mine, database.follow(rows, path), False)]
        else:
            # Every person is dealt out, or a later example would decide whether an earlier one can read that person.
            path, table = layout.person or (), database.tables[layout.end_of(layout.person)]
            names = one_spelling(table.keys) if table.keys is not None else self.people(rows)
            is_mine = dealt_by_hash(names, rehearsal) == index
            rows = rows[dealt_by_hash(self.people(rows), rehearsal) == index]
        return database.part(layout.end_of(path), is_mine), rows


def input_cells(database: Database, layout: Layout) -> list[Cells]:
    """The examples' parsed cells that this layout reads, as text and without the label."""
    cells, names = database.tables[layout.examples].cells, layout.tables[layout.examples].columns.keys()
    return [pa.chunked_array([cells[name].cast(pa.string())]) for name in sorted(names - set(database.labels))]


def _contents(database: Database) -> np.ndarray:
    if database.layout.person is not None:
        raise DataError("mapping.yaml has `copies_together`, which is for examples with no person. Remove it.")
    hashes, copies = hashed_rows(input_cells(database, database.layout))
    return np.array(hashes, object)[copies]


def features_of(aggregator: Aggregator, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """Each in the form in which `Records` holds a column of its type."""
    found, features = {}, [(column.feature, column) for column in columns if column.feature]
    for feature, column in sorted(features, key=lambda pair: (pair[0].path, pair[0].column or "")):
        values = aggregator.values(feature)
        if column.type == "category":
            positions = positions_in(cells_of(values.tolist()), column.values)
            values = np.where(positions < -1, len(column.values), positions).astype(np.int32)
        found[column.name] = values
    return found


def _linked_rows(aggregator: Aggregator, feature: Feature, example: int) -> list[LinkedRow]:
    layout = aggregator.database.layout
    name, rows = layout.end_of(feature.path), aggregator.rows_behind(feature, example)
    table = aggregator.database.tables[name]

    def text(column: str, row: int) -> str:
        if isinstance(cell := table.cells[column][row].as_py(), str):
            return cell
        return (DATES if layout.tables[name].columns[column] == "date" else STEPS).show(cell)

    shown = dict.fromkeys(filter(None, (layout.tables[name].time, feature.column)))
    cited = list(dict.fromkeys(rows[rows < table.present].tolist()))[:_MOST_CITED]
    return [LinkedRow(name, row + 1, {column: text(column, row) for column in shown}) for row in cited]


def fixed_time(layout: Layout, own: str | None, zone: str) -> float:
    """The one time of all examples, if they have one. A date is the start of its day on the site's clock."""
    if not layout.fixed_time:
        return 0.0
    text = own or layout.fixed_time
    clock = Clock("date", zone) if layout.time_type == "date" else STEPS
    if np.isnan(time := clock.read(text)):
        raise ConfigError(f"--as-of needs TABLE.COLUMN, or {clock.example}. Got {quoted(text)}.")
    return time


def _stated_parts(tables: SiteTables, database: Database, examples: Examples, text: str) -> np.ndarray:
    table, column = tables.require_one("--split", text, paths := database.layout.paths_up())
    parser = tables.parsers[table]
    parts = convert(parser.cells(column, column), lambda cell: _SPLITS.get(fold(cell), _NO_SPLIT), np.int64)
    remedy = "Correct it, blank it, or translate it under `codes` in mapping.yaml."
    parser.faults += parser.table.fault(column, parts == _NO_SPLIT, "Neither train, val nor test: {}.", remedy)
    parts = np.pad(parts.clip(UNLABELLED), (0, len(database.tables[table]) - len(parts)), constant_values=UNLABELLED)
    return at_rows(parts, database.follow(examples.rows, paths[table]), UNLABELLED)


def read_labels(tables: SiteTables, table: str, label: Label, *, labelled: bool = True) -> np.ndarray:
    """Tables that are only to be scored may lack the label's column."""
    if labelled and tables.has_labels:
        return tables.read_labels(label)
    return target_of(label).unknown(len(tables.parsers[table].table))


def parse_database(tables: SiteTables, layout: Layout, label: Label | None, labels: np.ndarray | None) -> Database:
    """A bad cell is a fault of its table's parser, and reads as missing."""
    of_label = target_of(label).as_cells(labels) if label and labels is not None else ()
    given = {name: cells for name, _, cells in of_label}
    typed = {name: _table(tables, layout, name, given if name == layout.examples else {}) for name in layout.tables}
    return replace(Database.linked(layout, typed, label.columns if label else ()), zone=tables.mapping.time_zone)


def _table(tables: SiteTables, layout: Layout, name: str, given: Mapping[str, pa.Array]) -> Table:
    spec, links = layout.tables[name], layout.links_of(name)
    if (parser := tables.parsers.get(name)) is None:
        cells = {column: _blank_cells(kind, 0) for column, kind in spec.columns.items()}
        return Table(cells, 0, cells_of([]), {link.name: cells_of([]) for link in links})
    source = parser.mapping
    assert isinstance(source, TableSource)

    def key(columns: tuple[str, ...]) -> Cells:
        if set(columns) & set(source.absent):
            return cells_of([""] * len(parser.table))
        note_rounded_ids(parser, columns)
        return key_cells(parser, columns)

    keys = None
    if any(link.target == name for link in layout.links):
        keys = key(spec.key)
        remedy = "Other tables link to it, so it must be unique. If the key has more columns, see --key."
        note_repeats(parser, keys, spec.key, remedy)
    cells = {
        column: given[column] if column in given else parse_cells(parser, column, spec)
        for column, kind in spec.columns.items()
    }
    spans = dict.fromkeys(source.whole_days, 1.0) | spec.factors
    return Table(cells, len(parser.table), keys, {link.name: key(link.columns) for link in links}, spans)


def parse_cells(parser: TableParser, column: str, table: TableLayout) -> pa.Array:
    kind = table.columns[column]
    if column in table.links:
        return pc.dictionary_encode(key_cells(parser, tuple(column.split("+")))).combine_chunks()
    if column in parser.mapping.absent:
        return _blank_cells(kind, len(parser.table))
    own = parser.table.require(column)
    if kind in ("category", "text"):
        return pc.dictionary_encode(parser.cells(own, column)).combine_chunks()
    if kind == "boolean":
        return pa.array(parser.values(Column(name=column, type=kind)))
    if kind == "date":
        return pa.array(parser.dates(own, column))
    values = parser.numbers(own, column)
    if column in table.placeholders:
        values = np.where(values == table.placeholders[column], np.nan, values)
    return pa.array(values * table.factors.get(column, 1.0))


def _blank_cells(kind: CellType, count: int) -> pa.Array:
    return (
        pc.dictionary_encode(pa.repeat("", count)) if kind in ("category", "text") else pa.array(np.full(count, np.nan))
    )
