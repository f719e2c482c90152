"""A site's folder of linked tables as Records: a row for each example, with its features as the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fedatlas.data.graph import LinkedRows
from fedatlas.data.labels import with_unlabelled
from fedatlas.data.splits import NO_EDGES, TEST, TRAIN, VAL
from fedatlas.data.tables.cells import Cells, as_numpy, cells_of, convert, distinct
from fedatlas.data.tables.faults import Fault, counted, listed, quoted, raise_errors
from fedatlas.data.tables.features import columns_in_order
from fedatlas.data.tables.formats import read_off_the_file, undecided
from fedatlas.data.tables.linking import bare_ids
from fedatlas.data.tables.mapping import SiteMapping
from fedatlas.data.tables.owners import Owners
from fedatlas.data.tables.parsing import positions_in
from fedatlas.data.tables.recipe import Recipe, Rehearsal
from fedatlas.data.tables.records import UNLABELLED, LinkedRow, Records
from fedatlas.data.tables.rehearsal import hashed_parts, parts_of_owners
from fedatlas.data.tables.schema import TIME_EXAMPLES, Column, Schema, TimeType, stated_time
from fedatlas.data.tables.spelling import fold
from fedatlas.data.tables.splits import show_time
from fedatlas.datasets.parsing import OpenTables, in_utc, key_cells, open_database, parse_database, read_labels
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.aggregates import Aggregator
from fedatlas.features.database import NO_ROW, Database, Examples, at_rows
from fedatlas.features.graph import linked_rows
from fedatlas.features.words import words_of
from fedatlas.schema.layout import Feature, Layout, LinkPath

_SPLITS = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST, "": UNLABELLED}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev"), VAL)
_NO_SPLIT = -2
_MOST_CITED = 5


@dataclass(frozen=True, eq=False)
class SiteExamples:
    """A database, and what its examples' table says of each example, in the file's order."""

    schema: Schema
    database: Database
    examples: Examples
    ids: np.ndarray
    labels: np.ndarray
    #: By `--split`.
    parts: np.ndarray | None
    notes: tuple[str, ...]
    #: For `dataset.owner`: the path to the table whose rows are dealt out, and the owner of each of its rows.
    owner_path: LinkPath = ()
    owners: Owners | None = None

    @classmethod
    def parse(cls, tables: OpenTables, schema: Schema) -> Self:
        """Faults are noted in `tables`."""
        layout = schema.database
        assert layout
        if layout.examples not in tables.parsers:
            raise DataError(f"There is no table {quoted(layout.examples)}, whose rows are the examples.")
        labels = read_labels(tables, layout.examples, schema.label)
        return cls.of(tables, schema, parse_database(tables, layout, schema.label, labels), labels)

    @classmethod
    def of(cls, tables: OpenTables, schema: Schema, database: Database, labels: np.ndarray) -> Self:
        layout, mapping = database.layout, tables.mapping.database
        assert mapping
        examples = database.examples(fixed_time(layout, mapping.fixed_time, tables.mapping.time_zone))
        parser, key = tables.parsers[layout.examples], layout.tables[layout.examples].key
        ids = as_numpy(key_cells(parser, key) if key else pa.chunked_array([examples.rows + 1]).cast(pa.string()))
        if layout.as_of and np.isnan(examples.times).any():
            remedy = "They read no row that has a time, and are left out of training and testing."
            parser.note(f"The time is blank for {counted(int(np.isnan(examples.times).sum()), 'example')}.", remedy)
            labels = _without(labels, np.isnan(examples.times))
        parts = _stated_parts(tables, database, examples, mapping.split) if mapping.split else None
        return cls(schema, database, examples, ids, labels, parts, tuple(map(str, tables.faults)))

    @classmethod
    def load(
        cls, folder: Path, schema: Schema, mapping: SiteMapping, owner: Sequence[str] = (), *, row_by_row: bool = False
    ) -> Self:
        """A bad cell is an error. With `row_by_row`, so is one whose reading rests on other rows."""
        assert schema.database
        tables = open_database(folder, mapping, schema.database, row_by_row=row_by_row)
        site = cls.parse(tables, schema)
        raise_errors([*tables.faults, *unpinned(tables, row_by_row=row_by_row)])
        if row_by_row:  # a row whose links lead to two people, or to nobody, is in no one's unit
            owners = site.database.owners[schema.database.examples][site.examples.rows]
            site = replace(site, labels=_without(site.labels, owners < 0))
        return site.owned_by(tables, owner) if owner else site

    @classmethod
    def to_score(cls, folder: Path, recipe: Recipe, mapping: SiteMapping) -> tuple[Records, np.ndarray]:
        """The examples that a saved model scores, and the row of each. A rehearsed site sees them as it did then."""
        if not mapping.database:
            raise DataError(f"The model reads a database, and {folder} has none. Run `fedatlas init` with --tables.")
        mapping = mapping.model_copy(update={"database": mapping.database.model_copy(update={"split": None})})
        rehearsal, owner = recipe.rehearsal, recipe.rehearsal.owner if recipe.rehearsal else ()
        site = cls.load(folder, recipe.agreed, mapping, owner)
        parts = [(site.database, site.examples.rows)]
        if rehearsal:
            indices = [rehearsal.part or 0] if owner else range(rehearsal.parts)
            parts = [site._part(rehearsal, index) for index in indices]
        records, rows = site.records_of(site.database, np.concatenate([own for _, own in parts]), columns=())
        if not len(rows) and len(site.ids):
            raise DataError(f"None of the examples in {folder} is this rehearsed site's own, by {listed(owner)}.")
        aggregators = [Aggregator(database, site.examples[own]) for database, own in parts]
        part_of, places = np.zeros((2, len(site.ids)), int)
        for index, (_, own) in enumerate(parts):
            part_of[own], places[own] = index, np.arange(len(own))
        order = np.cumsum([0, *(len(own) for _, own in parts)])[part_of[rows]] + places[rows]
        of_parts = [features_of(aggregator, recipe.agreed.columns) for aggregator in aggregators]
        features = {column.name: column.feature for column in recipe.agreed.columns if column.feature}

        def rows_behind(name: str, account: int) -> list[LinkedRow]:
            return _linked_rows(aggregators[part_of[rows[account]]], features[name], places[rows[account]])

        values = {name: np.concatenate([one.pop(name) for one in of_parts])[order] for name in features}
        words = [words_of(aggregator, recipe.agreed.columns) for aggregator in aggregators]
        encodings = {name: sparse.vstack([one[name] for one in words], "csr")[order] for name in words[0]}
        inputs = columns_in_order(recipe.agreed)
        linked = LinkedRows.joined([linked_rows(one.database, one.examples, inputs) for one in aggregators]).of(order)
        return replace(records, values=values, encodings=encodings, linked=linked, rows_behind=rows_behind), rows

    def owned_by(self, tables: OpenTables, owner: Sequence[str]) -> Self:
        layout = self.database.layout
        if len(owner) > 1:
            raise ConfigError("dataset.owner: for a database, name one column, as in district.region.")
        table, column = tables.require_one("dataset.owner", owner[0], paths := layout.paths_up())
        path, shared = paths[table], 0
        while shared < len(path) and path[: shared + 1] == (layout.person or ())[: shared + 1]:
            shared += 1
        texts, positions = distinct(tables.parsers[table].table.columns[column])
        values = sorted(filter(None, texts))
        places = {value: place for place, value in enumerate(values)}
        positions = np.array([places.get(text, NO_ROW) for text in texts], int)[positions]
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
        """All examples, or those of one part of a rehearsal as that site would see them, and the row of each."""
        return self.records_of(*(self._part(rehearsal, index) if rehearsal else (self.database, self.examples.rows)))

    def records_of(
        self, database: Database, rows: np.ndarray, columns: Sequence[Column] | None = None
    ) -> tuple[Records, np.ndarray]:
        rows = rows[as_numpy(pc.sort_indices(pa.array(self.ids[rows], pa.string())))]
        aggregator, layout = Aggregator(database, self.examples[rows]), database.layout
        columns = self.schema.columns if columns is None else columns
        records = Records(
            self.ids[rows],
            len(rows),
            features_of(aggregator, columns),
            self.labels[rows],
            aggregator.examples.times if layout.as_of else None,
            NO_EDGES,
            {},
            None,
            layout.time_type != "offset",
            self.notes,
            entities=None if layout.person is None else self.people(rows),
            parts=None if self.parts is None else self.parts[rows],
            encodings=words_of(aggregator, columns),
            linked=linked_rows(database, aggregator.examples, columns_in_order(self.schema)),
        )
        return records, rows

    def people(self, rows: np.ndarray) -> np.ndarray:
        """The name of each example's person. An example of nobody's counts as a person of its own."""
        path, names = self.database.layout.person, cells_of(self.ids[rows].tolist())
        if path and (keys := self.database.tables[self.database.layout.end_of(path)].keys) is not None:
            people = self.database.follow(rows, path)
            names = pc.coalesce(keys.take(pa.array(people, mask=people < 0)), names)
        return _one_spelling(names)

    def _part(self, rehearsal: Rehearsal, index: int) -> tuple[Database, np.ndarray]:
        database, layout, rows = self.database, self.database.layout, self.examples.rows
        if self.owners:
            path, is_mine = self.owner_path, parts_of_owners(rehearsal, self.owners)[self.owners.of_accounts] == index
            rows = rows[at_rows(is_mine, database.follow(rows, path), False)]
        else:
            # Every person is dealt out, or a later example would decide whether an earlier one can read that person.
            path, table = layout.person or (), database.tables[layout.end_of(layout.person)]
            names = _one_spelling(table.keys) if table.keys is not None else self.people(rows)
            is_mine = hashed_parts(names, rehearsal) == index
            rows = rows[hashed_parts(self.people(rows), rehearsal) == index]
        return database.part(layout.end_of(path), is_mine), rows


def _one_spelling(names: Cells) -> np.ndarray:
    """Two spellings of one person would be two units."""
    return as_numpy(bare_ids(pc.utf8_lower(names)))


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
        return show_time(cell, layout.tables[name].columns[column] == "date")

    shown = dict.fromkeys(filter(None, (layout.tables[name].time, feature.column)))
    cited = list(dict.fromkeys(rows[rows < table.present].tolist()))[:_MOST_CITED]
    return [LinkedRow(name, row + 1, {column: text(column, row) for column in shown}) for row in cited]


def fixed_time(layout: Layout, own: str | None, zone: str) -> float:
    """The one time of all examples, if they have one. A date is the start of its day on the site's clock."""
    if not layout.fixed_time:
        return 0.0
    text = own or layout.fixed_time
    kind: TimeType = "date" if layout.time_type == "date" else "number"
    if np.isnan(time := stated_time(text, kind)):
        raise ConfigError(f"--as-of needs TABLE.COLUMN, or {TIME_EXAMPLES[kind]}. Got {quoted(text)}.")
    return float(in_utc(np.array([time]), zone)[0]) if kind == "date" else time


def unpinned(tables: OpenTables, *, row_by_row: bool) -> Iterator[Fault]:
    """Once they are parsed: where other rows decided how a cell is read, since mapping.yaml does not say."""
    remedy = "To pin what the files show, run `fedatlas check --pin` on the site's folder."
    for parser in tables.parsers.values():
        yield from (read_off_the_file if row_by_row else undecided)(parser, remedy)


def _without(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return with_unlabelled(labels, 1)[np.where(rows, -1, np.arange(len(labels)))]


def _stated_parts(tables: OpenTables, database: Database, examples: Examples, text: str) -> np.ndarray:
    table, column = tables.require_one("--split", text, paths := database.layout.paths_up())
    parser = tables.parsers[table]
    parts = convert(parser.cells(column, column), lambda cell: _SPLITS.get(fold(cell), _NO_SPLIT), np.int64)
    remedy = "Correct it, blank it, or translate it under `codes` in mapping.yaml."
    parser.faults += parser.table.fault(column, parts == _NO_SPLIT, "Neither train, val nor test: {}.", remedy)
    parts = np.pad(parts.clip(UNLABELLED), (0, len(database.tables[table]) - len(parts)), constant_values=UNLABELLED)
    return at_rows(parts, database.follow(examples.rows, paths[table]), UNLABELLED)
