"""Typed tables with their links resolved, the examples in them, and the time from which each row and cell is known."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import Cells, as_numpy, blank, positions_of
from fedatlas.schema.layout import Layout, LinkPath

#: In place of a row: the link is blank, or its row is not known.
NO_ROW = -1
#: In place of a person: the row's links lead to several people, or to a row that is missing.
_DISPUTED = -2


@dataclass(frozen=True, eq=False)
class Table:
    """The file's rows, and after them an empty row for each key that a link names and the file lacks."""

    #: Categories and text are dictionary arrays. All else is float64, with dates in days from 1970 in UTC.
    cells: Mapping[str, pa.Array]
    #: The number of rows in the file.
    present: int
    keys: Cells | None = None
    #: By link's name: each row's key in the other table, until `Database.linked` turns those into row numbers.
    links: Mapping[str, Cells] = field(default_factory=dict)
    #: By time column: how long one of its values lasts, such as 1 for dates with no clock. By default it is an instant.
    spans: Mapping[str, float] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.present if self.keys is None else len(self.keys)

    def numbers(self, column: str) -> np.ndarray:
        return np.pad(as_numpy(self.cells[column]), (0, len(self) - self.present), constant_values=np.nan)

    def codes(self, column: str) -> tuple[list[str], np.ndarray]:
        """The column's different texts, of which the last is blank, and each row's position among them."""
        texts, positions = self.cells[column].dictionary.to_pylist(), as_numpy(self.cells[column].indices)
        return [*texts, ""], np.pad(positions, (0, len(self) - self.present), constant_values=len(texts))

    def passed(self, column: str) -> np.ndarray:
        """The first moment at which each of these times lies wholly in the past. A blank time never does."""
        times, span = self.numbers(column), self.spans.get(column)
        return np.where(np.isnan(times), np.inf, times + span if span else np.nextafter(times, np.inf))


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows of the examples' table, each with the time as of which it is scored."""

    rows: np.ndarray
    #: NaN if the time is blank, so that nothing with a time is known.
    times: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> "Examples":
        return Examples(self.rows[chosen], self.times[chosen])


@dataclass(frozen=True, eq=False)
class Database:
    layout: Layout
    tables: Mapping[str, Table]
    #: By link's name: for each row of its table, a row of its target or NO_ROW.
    targets: Mapping[str, np.ndarray]
    #: The columns of the examples' table that hold the label.
    labels: Collection[str] = ()
    #: By table: the rows that a rehearsed site does not hold.
    hidden: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The site's time zone.
    zone: str = "UTC"

    @classmethod
    def linked(cls, layout: Layout, tables: Mapping[str, Table], labels: Collection[str] = ()) -> Self:
        """Resolve every link. The keys of a table that others link to must be unique."""
        tables, targets = dict(tables), {}
        for link in layout.links:
            target, wanted = tables[link.target], pc.dictionary_encode(tables[link.table].links[link.name])
            wanted = wanted.combine_chunks() if isinstance(wanted, pa.ChunkedArray) else wanted
            assert target.keys is not None
            rows = positions_of(wanted.dictionary, target.keys).astype(np.int32)
            is_blank = blank(wanted.dictionary)
            lacking = np.flatnonzero((rows == NO_ROW) & ~is_blank)
            rows[lacking], rows[is_blank] = len(target.keys) + np.arange(len(lacking)), NO_ROW
            keys = pa.chunked_array([*target.keys.chunks, wanted.dictionary.take(lacking)], pa.string())
            tables[link.target], targets[link.name] = replace(target, keys=keys), rows[as_numpy(wanted.indices)]
        for link in layout.links:
            added = len(tables[link.table]) - tables[link.table].present
            targets[link.name] = np.pad(targets[link.name], (0, added), constant_values=NO_ROW)
        return cls(layout, {name: replace(table, links={}) for name, table in tables.items()}, targets, labels)

    def examples(self, fixed_time: float = 0.0) -> Examples:
        rows, as_of = np.arange(self.tables[self.layout.examples].present), self.layout.as_of
        if as_of is None:
            return Examples(rows, np.full(len(rows), fixed_time))
        times = self.tables[self.layout.end_of(as_of.path)].numbers(str(as_of.column))
        return Examples(rows, at_rows(times, self.follow(rows, as_of.path), np.nan))

    def follow(self, rows: np.ndarray, path: LinkPath) -> np.ndarray:
        """The one row that the links of `path` lead to from each of `rows`, whatever its time."""
        for link in path:
            rows = at_rows(self.targets[link], rows, NO_ROW)
        return rows

    def known_from(self, name: str, referred_to: Collection[str], *, own_only: bool = False) -> np.ndarray:
        """For each row, the earliest time of an example that may read it.

        A row must be dated before the example. In the tables `referred_to` it may also have the example's very time,
        since a row exists once another names it. A row with no time of its own is as late as the rows that it links to.
        With `own_only`, a row that is not one person's alone is never known.
        """
        layout, table = self.layout, self.tables[name]
        if time := layout.tables[name].time:
            known = np.nan_to_num(table.numbers(time), nan=np.inf) if name in referred_to else table.passed(time)
        else:
            known = np.full(len(table), -np.inf)
            for link in layout.links_up(name):
                if any(layout.tables[one].time for one in layout.above(link.target)):
                    inherited = self.known_from(link.target, referred_to)
                    known = np.maximum(known, at_rows(inherited, self.targets[link.name], -np.inf))
                    known[table.present :] = np.inf
        if name in self.hidden:
            known[self.hidden[name]] = np.inf
        if own_only and name in self.owners:
            known[self.owners[name] < 0] = np.inf
        return known

    def cell_known_from(self, name: str, column: str | None) -> np.ndarray | None:
        """The same for the cells of a column that may be known later than their rows. None for any other column."""
        layout, table, spec = self.layout, self.tables[name], self.layout.tables[name]
        if name == layout.examples and column in self.labels:
            return table.passed(str(spec.time)) + (layout.label_delay or 0)
        if column != spec.time and layout.is_time(name, column):
            return table.passed(str(column))
        return table.passed(spec.dated_by[column]) if column in spec.dated_by else None

    @cached_property
    def owners(self) -> dict[str, np.ndarray]:
        """By table of people's rows: each row's person, as a row of the person's table. Negative if not just one."""
        layout, people = self.layout, self.layout.end_of(self.layout.person)
        owners = {people: np.arange(len(self.tables[people]))}
        for name in layout.in_order():
            if links := [link for link in layout.links_up(name) if link.target in owners]:
                found = np.full(len(self.tables[name]), NO_ROW)
                for link in links:
                    named = at_rows(owners[link.target], self.targets[link.name], NO_ROW)
                    found = np.where(
                        found == NO_ROW, named, np.where(np.isin(named, NO_ROW) | (named == found), found, _DISPUTED)
                    )
                found[self.tables[name].present :] = _DISPUTED
                owners[name] = found
        return owners

    def disputed_share(self, name: str) -> float:
        """The share of a table's rows whose links lead to different people."""
        links = [link for link in self.layout.links_up(name) if link.target in self.owners]
        named = [at_rows(self.owners[link.target], self.targets[link.name], NO_ROW) for link in links]
        if len(named) < 2 or not self.tables[name].present:
            return 0.0
        most = np.max(named, axis=0)
        return float(np.any([(one >= 0) & (one != most) for one in named], axis=0).mean())

    def part(self, name: str, rows: np.ndarray) -> Self:
        """What a site holds that has these `rows` of one table, as a mask: them, and the people's rows around them."""
        layout, kept = self.layout, {name: rows}
        for table in reversed(layout.in_order()):
            for link in layout.links_up(table) if table in kept else ():
                if layout.is_personal(link.target):
                    named = self.targets[link.name][kept[table]]
                    kept.setdefault(link.target, np.zeros(len(self.tables[link.target]), bool))[named[named >= 0]] = (
                        True
                    )
        for table in layout.in_order():
            if table not in kept and (links := [link for link in layout.links_up(table) if link.target in kept]):
                kept[table] = np.any(
                    [at_rows(kept[one.target], self.targets[one.name], False) for one in links], axis=0
                )
        part = replace(self, hidden={table: ~mask for table, mask in kept.items()})
        vars(part)["owners"] = self.owners  # they are the same, and a rehearsal makes a part for each site
        return part


def at_rows(values: np.ndarray, rows: np.ndarray, otherwise: object) -> np.ndarray:
    """`values[rows]`, with `otherwise` for NO_ROW."""
    return np.append(values, np.array([otherwise], values.dtype))[rows]
