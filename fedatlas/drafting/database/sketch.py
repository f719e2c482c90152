"""A layout while it is being drafted. The types of the columns come first, then links, the person and times."""

import time
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.datasets.keys import key_cells
from fedatlas.datasets.tables import Cell, SiteTables
from fedatlas.errors import ConfigError
from fedatlas.io.cells import Cells, blank, matches, sample
from fedatlas.io.clock import DATES
from fedatlas.io.dates import parse_dates
from fedatlas.io.numbers import filled
from fedatlas.io.zones import DAY
from fedatlas.schema import names
from fedatlas.schema.columns import draft_column, placeholders_in, why_no_number
from fedatlas.schema.definition import Column
from fedatlas.schema.layout import CellType, Layout, Link

Key = tuple[str, ...]

#: After `--as-of`, `--link T.COL=` or `--time T=`: there is none.
NONE = "none"
#: So many rows of a table are looked at.
SAMPLE = 20_000


class Sketch:
    def __init__(
        self, tables: SiteTables, examples: str, stated_types: Mapping[Cell, str], reserved: Collection[Cell]
    ) -> None:
        """The columns in `reserved`, such as the label's, can be neither inputs nor keys, links or times."""
        self.tables, self.examples, self.stated_types = tables, examples, stated_types
        #: By the name of a table, or by TABLE.COLUMN: why it is not read.
        self.left_out: dict[str, str] = {}
        self.columns = {
            table: [one for one in parser.spare_columns(()) if (table, one) not in reserved]
            for table, parser in tables.parsers.items()
        }
        self.types: dict[str, dict[str, CellType]] = {table: self._draft_types(table) for table in self.columns}
        self.keys: dict[str, Key] = {}
        self.links: list[Link] = []
        #: The columns that are said to be no link.
        self.unlinked: set[Cell] = set()
        #: By table, the implied ones too: its other entries in the layout. And the layout's own.
        self.entries: dict[str, dict[str, Any]] = {table: {} for table in self.columns}
        self.settings: dict[str, Any] = {"examples": examples}
        self.is_unique, self.values = cache(self._is_unique), cache(self._values)
        self.possible_ids = cache(self._possible_ids)

    def linked(self) -> Layout:
        """The keys, the links and the person that are known so far."""
        tables = {name: {"key": self.keys.get(name, ()), "links": self._links_of(name)} for name in self.entries}
        return Layout.checked({"examples": self.examples, "person": self.settings.get("person"), "tables": tables})

    def layout(self, ignored: Collection[Cell]) -> Layout:
        """An ignored column is no input. It stays a key, a link or a time, or its table's future would be read."""
        linked, tables = self.linked(), {}
        for name, entries in self.entries.items():
            times = {entries.get("time"), *entries.get("dated_by", {}).values()}
            inputs = self._inputs(name, linked) if name in self.types else {}
            columns = {one: kind for one, kind in inputs.items() if (name, one) not in ignored or one in times}
            found = {"columns": columns, "placeholders": self._placeholders(name, columns)}
            tables[name] = linked.tables[name].model_dump() | entries | found
        return Layout.checked({**self.settings, "tables": tables}, "The tables")

    def cells(self, table: str, column: str) -> Cells:
        return self.tables.parsers[table].table.columns[column]

    def numbers(self, table: str, column: str) -> np.ndarray:
        """The numbers or times of the same few rows, whichever the column."""
        parser = self.tables.parsers[table]
        parse = parser.try_dates if self.types[table][column] == "date" else parser.try_numbers
        return parse(sample(parser.cells(column, column), SAMPLE // 2), column).values

    def size(self, table: str) -> int:
        return len(self.tables.parsers[table].table)

    def add_link(self, link: Link) -> None:
        if link.table in self.above(link.target) and not link.is_loop:
            raise ConfigError(f"--link {link.name}={link.target}: the links would go round in a circle.")
        self.links.append(link)

    def above(self, table: str) -> set[str]:
        targets = {link.target for link in self.links if link.table == table} - {table}
        return {table}.union(*map(self.above, targets))

    def is_free(self, table: str, column: str) -> bool:
        """Whether it may still become a link."""
        is_link = any(link.table == table and column in link.columns for link in self.links)
        return not is_link and (table, column) not in self.unlinked

    def imply(self, name: str, key: Key) -> str:
        """Add a table that has no file, and give its name."""
        while name in self.entries:
            name += "s"
        self.entries[name], self.keys[name] = {"implied": True}, key
        return name

    def overlap(self, table: str, columns: Key, keys: Cells) -> float:
        """The share of the columns' different values that are among `keys`."""
        values = self.values(table, columns)
        found = pc.unique(keys.filter(pc.is_in(keys, values.combine_chunks())))
        return len(found) / max(len(values), 1)

    def _is_unique(self, table: str, columns: Key) -> bool:
        """A few repeats still make a key, so that they are named as errors, and the table is not just passed over."""
        cells = key_cells(self.tables.parsers[table], columns)
        return bool(len(cells)) and all(
            len(pc.unique(some)) >= 0.99 * len(some) and blank(some).mean() <= 0.01 for some in (cells[:SAMPLE], cells)
        )

    def _values(self, table: str, columns: Key) -> Cells:
        """The different values in a sample of the rows."""
        cells = sample(key_cells(self.tables.parsers[table], columns), SAMPLE)
        return pa.chunked_array([pc.unique(cells.filter(~blank(cells)))])

    def _possible_ids(self, table: str) -> list[str]:
        return [
            column
            for column in self.columns[table]
            if not names.is_row_number(column)
            and self.types[table].get(column) not in ("date", "boolean")
            and not matches(self.tables.parsers[table].table.sample(column, 1000), r"^-?\d*[.,]\d*[1-9]").any()
        ]

    def _links_of(self, table: str) -> dict[str, str]:
        """In the order of the file's columns, so that a payer comes before a payee."""
        links = [link for link in self.links if link.table == table and link.target in self.entries]
        links.sort(key=lambda link: list(self.tables.parsers[table].table.columns).index(link.columns[0]))
        return {link.column: link.target for link in links}

    def _draft_types(self, table: str) -> dict[str, CellType]:
        own, types = self.tables.parsers[table], dict[str, CellType]()
        parser, rows = own.afresh(), np.arange(len(own.table))
        for name in self.columns[table] if len(rows) else ():
            stated, some = self.stated_types.get((table, name)), own.table.sample(name, 100)
            # A Unix time, or a spreadsheet's day, is a date only by its column's name, or if all are recent.
            is_named = names.is_offset(name) or names.is_time(name) or self._holds_unix_times(table, name)
            if not stated and is_named and matches(some, r"^(\d{5,19}(\.\d+)?)?$").all():
                stated = "date" if parser.guess_time_type(name) == "date" else None
            draft = draft_column(parser, name, rows, stated, on_edges=False, is_public=True)
            if isinstance(draft, Column) and draft.type == "text" and not stated:
                are_codes = matches(some, r"^[\d.]*$").all()
                draft = Column(name=name, type="category") if are_codes else why_no_number(parser, name) or draft
            if names.is_row_number(name) and not stated:
                draft = "it only numbers the rows"
            if isinstance(draft, str):
                self.left_out[f"{table}.{name}"] = draft.replace(f"--type {name}=", f"--type {table}.{name}=")
            else:
                types[name] = draft.type
        return types

    def _holds_unix_times(self, table: str, column: str) -> bool:
        """Whether all values are seconds or milliseconds from 2005 until now, and its name does not say otherwise."""
        some = filled(self.tables.parsers[table].table.stored[column], 1000)
        is_a_thing = names.is_party(column) or any(names.is_named_after(column, one) for one in self.columns)
        if is_a_thing or names.adds_up(column) or not len(some) or not matches(some, r"^1\d{9}(\d{3}|\.\d+)?$").all():
            return False
        days = parse_dates(some, None).values
        return bool(DATES.read("2005-01-01") < days.min() < days.max() - 1 < time.time() / DAY)

    def _placeholders(self, table: str, columns: Mapping[str, CellType]) -> dict[str, float]:
        numbers = (one for one, kind in columns.items() if kind == "number")
        return placeholders_in(
            {one: self.numbers(table, one) for one in numbers if not self.tables.parsers[table].is_as_written(one)}
        )

    def _inputs(self, table: str, layout: Layout) -> dict[str, CellType]:
        """An id is no amount. If it names a thing that many people share, such as a drug, it is a code."""
        inputs, links = dict(self.types[table]), layout.links_of(table)
        for column in [*self.keys.get(table, ()), *(one for link in links for one in link.columns)]:
            self.left_out.pop(f"{table}.{column}", None)
            if inputs.get(column) not in ("date", "offset"):
                inputs.pop(column, None)
        for column in [one for one in inputs if inputs[one] == "number" and (table, one) not in self.stated_types]:
            names_a_table = any(names.is_named_after(column, other) for other in self.types if other != table)
            is_whole = matches(self.tables.parsers[table].table.sample(column, 1000), r"^(\d+(\.0)?)?$").all()
            if is_whole and names_a_table:
                inputs[column] = "category"
        return inputs | {
            link.column: "category" for link in layout.links_up(table) if not layout.is_personal(link.target)
        }
