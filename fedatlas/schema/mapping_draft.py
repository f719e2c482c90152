"""A site's mapping while `fedatlas init --tables` writes it: where each table is, and how its cells are written."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedatlas.data.tables.cells import matches, sample
from fedatlas.data.tables.faults import listed
from fedatlas.data.tables.mapping import DatabaseMapping, SiteMapping, TableSource
from fedatlas.data.tables.shapes import is_quoted, units_in, vector_size
from fedatlas.data.tables.table import TextTable, find_name
from fedatlas.datasets.parsing import Cell, OpenTables, as_parser
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.sources import find_tables, read_source
from fedatlas.schema.layout import Layout
from fedatlas.schema.options import InitOptions
from fedatlas.targets.base import name_of_label

_BOUND = r"^[<>≤≥]=? *(-?\d[\d.,]*)$"
_FORMATS = ("encoding", "decimal", "date_order", "separator", "last_year", "ignore_leading_zeros")


class MappingDraft:
    """The tables are read once. `sources` collects what is learnt of each, and `open` gives them under that."""

    def __init__(self, asked: InitOptions, agreed: Layout | None, path_of: Callable[[Path], str]) -> None:
        """`path_of` writes a file's path as the mapping is to have it."""
        self._asked, self._is_agreed, found = asked, agreed is not None, find_tables(asked.tables)
        #: By the name of a table, or by TABLE.COLUMN: why it is not read.
        self.left_out: dict[str, str] = {}
        if agreed:
            known = [name for name, table in agreed.tables.items() if not table.implied]
            self.left_out = {name: "the schema has no such table" for name in found if not find_name(name, known)}
            found = {find_name(name, known) or name: one for name, one in found.items()}
        self._unread = [name for name in found if name in self.left_out or find_name(name, asked.ignore)]
        self.declared = {name: one.declared for name, one in found.items() if one.declared}
        common = {key: value for key in _FORMATS if (value := getattr(asked, key)) is not None} | {"pinned": True}
        self.sources: dict[str, dict[str, Any]] = {}
        self.entries: dict[str, Any] = {}
        self._read: dict[str, TextTable] = {}
        for name in (name for name in found if name not in self._unread):
            source = (
                found[name].source.model_dump() | common | {"missing": {"*": asked.missing} if asked.missing else {}}
            )
            try:
                self._read[name] = read_source(Path(), TableSource.checked(source))
            except DataError as error:
                if not found[name].may_be_a_note:
                    raise
                self.left_out[name] = f"it is no table that can be read ({str(error).rstrip('.')})"
                continue
            self.sources[name] = source | {"file": (file := found[name].source.file) and path_of(Path(file))}
        self._place_options()

    def open(self) -> OpenTables:
        database = DatabaseMapping.checked({"tables": self.sources, **self.entries})
        mapping = SiteMapping.checked({"database": database, "time_zone": self._asked.time_zone})
        return OpenTables(mapping, {name: as_parser(self._read[name], one) for name, one in database.tables.items()})

    def named(self, option: str, texts: Collection[str]) -> list[Cell]:
        """A site that repeats the first site's command may lack a column that it has no need of."""
        tables, cells = self.open(), list[Cell]()
        for text in texts:
            if not (find_name(text, list(self.sources)) or find_name(text.partition(".")[0], self._unread)):
                cells += tables.columns_named(text) if self._is_agreed else tables.require(option, text)
        return cells

    def place_label(self, texts: Collection[str], agreed_name: str | None) -> str:
        """Gives the table that has it."""
        asked, tables = self._asked, self.open()
        cells = [tables.require_one("--label", text) for text in texts]
        if len(names := {table for table, _ in cells}) > 1:
            raise ConfigError(
                f"--label: several labels must be in one table, and these are in {listed(sorted(names))}."
            )
        table, (first, *others) = names.pop(), [column for _, column in cells]
        self.sources[table] |= {"label": first, "more_labels": others, "label_separator": asked.label_separator}
        name = agreed_name or name_of_label(self.open().parsers[table])
        self.sources[table]["missing"] |= {name: asked.unlabelled} if asked.unlabelled else {}
        return table

    def mark_whole_days(self, layout: Layout) -> None:
        for name, parser in self.open().parsers.items():
            columns = layout.tables[name].columns if name in layout.tables and layout.time_type == "date" else {}
            self.sources[name]["whole_days"] = [
                column
                for column, kind in columns.items()
                if kind == "date"
                and (own := parser.table.find(column))
                and not np.nansum(parser.try_dates(sample(parser.cells(own, column), 10_000), own).values % 1)
            ]

    def _place_options(self) -> None:
        asked, sources = self._asked, self.sources
        for text, agreed in asked.rename.items():
            for table, column in self.open().require("--rename", text):
                sources[table]["columns"][agreed.removeprefix(f"{table}.")] = column
        for name, parser in self.open().parsers.items():
            sources[name] |= _shapes_in(parser.table)
        for text, way in asked.format.items():
            for table, column in self.named("--format", [text]):
                sources[table].setdefault("formats", {})[column] = way
        whole = [(name, "*") for name in sources if find_name(name, asked.keep)]
        for table, column in [*whole, *self.named("--keep", asked.keep)]:
            sources[table]["trusted"] = (*sources[table]["trusted"], column)
        if asked.split:
            self.entries["split"] = ".".join(self.open().require_one("--split", asked.split))


def _shapes_in(table: TextTable) -> dict[str, Any]:
    """The quotes, vectors and units in the cells. Among plain numbers, a bound such as `> 89` counts as its number."""
    shapes: dict[str, Any] = {"unquote": [], "vectors": {}, "units": {}, "codes": {}}
    for column, cells in table.columns.items():
        some = sample(cells, 2000)
        if is_quoted(some):
            shapes["unquote"].append(column)
        elif size := vector_size(some):
            shapes["vectors"][column] = size
        elif units := units_in(some, column):
            shapes["units"][column] = units_in(cells, column) or units
        elif matches(some, r"^-?[\d.,]+$").sum() > 4 * matches(some, r"^[^-\d]").sum():
            bounds = pc.unique(cells.filter(pc.match_substring_regex(cells, _BOUND))).to_pylist()
            shapes["codes"] |= {column: {text: re.sub(_BOUND, r"\1", text) for text in bounds}} if bounds else {}
    return shapes
