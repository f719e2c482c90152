"""The mapping of `fedatlas init --tables`: which tables there are, and how they meet an agreed layout."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.datasets.opening import as_parser, columns_needed
from fedatlas.datasets.tables import Cell, SiteTables
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.cells import sample
from fedatlas.io.faults import listed, quoted
from fedatlas.io.sources import find_tables, read_source
from fedatlas.io.spelling import loosely
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema.definition import Schema
from fedatlas.schema.layout import Layout
from fedatlas.schema.mapping import DatabaseMapping, SiteMapping, TableSource
from fedatlas.schema.mapping_draft import MappingDraft
from fedatlas.schema.sketch import NONE


class DatabaseMappingDraft(MappingDraft):
    def _read(self) -> None:
        asked, found, layout = self.asked, find_tables(self.asked.tables), self.agreed and self.agreed.database
        if layout:
            known = [name for name, table in layout.tables.items() if not table.implied]
            self.left_out |= {name: "the schema has no such table" for name in found if not find_name(name, known)}
            found = {find_name(name, known) or name: one for name, one in found.items()}
        self._unread = [name for name in found if name in self.left_out or find_name(name, asked.ignore)]
        self.declared = {name: one.declared for name, one in found.items() if one.declared}
        self._entries: dict[str, Any] = {}
        self._tables: dict[str, RawTable] = {}
        for name in (name for name in found if name not in self._unread):
            source = found[name].source.model_dump() | self._common_entries()
            try:
                self._tables[name] = read_source(Path(), TableSource.checked(source))
            except DataError as error:
                if not found[name].may_be_a_note:
                    raise
                self.left_out[name] = f"it is no table that can be read ({str(error).rstrip('.')})"
                continue
            self.sources[name] = source | {"file": (file := found[name].source.file) and self._path_of(Path(file))}
            self.sources[name]["trusted"] = ("*",) if find_name(name, asked.keep) else ()
        if layout and layout.examples not in self.sources:
            raise DataError(
                f"--tables: the examples' table {quoted(layout.examples)} is missing. Name each table as the schema "
                f"does, with NAME=FILE: {listed(layout.tables, 20)}."
            )
        for text, agreed in asked.rename.items():
            for table, column in self.open().require("--rename", text):
                self.sources[table]["columns"][agreed.removeprefix(f"{table}.")] = column
        if asked.split:
            self._entries["split"] = ".".join(self.open().require_one("--split", asked.split))

    def _find_label(self) -> tuple[str, list[str]] | None:
        """Without --label it goes by the agreed schema's names."""
        tables, texts, layout = self.open(), self.asked.label, self.agreed and self.agreed.database
        if self.agreed and layout and not texts:
            label, table = self.agreed.label, tables.parsers[layout.examples].table
            if label.task == "multilabel" and table.find(label.name) and not self.asked.label_separator:
                raise ConfigError(
                    f"Say what parts the labels in {quoted(label.name)}, with --label and --label-separator."
                )
            names = filter(table.find, dict.fromkeys([label.name, *label.columns]))
            texts = tuple(f"{layout.examples}.{name}" for name in names)
        if not (cells := [tables.require_one("--label", text) for text in texts]):
            return None
        name, *others = sorted({table for table, _ in cells})
        if others:
            raise ConfigError(
                f"--label: several labels must be in one table, and these are in {listed([name, *others])}."
            )
        if layout and name != layout.examples:
            raise ConfigError(f"--label: in the agreed schema the label is in the table {quoted(layout.examples)}.")
        if not len(table := tables.parsers[name].table):
            raise DataError(f"{table.path} has column names but no rows. Export it again.")
        return name, [column for _, column in cells]

    def _place_shapes(self) -> None:
        """Keep each table with its shapes undone, so that `open` is quick, unless that would rename columns twice."""
        super()._place_shapes()
        self._tables |= {
            name: one.table for name, one in self.open().parsers.items() if not self.sources[name]["columns"]
        }

    def open(self) -> SiteTables:
        database = DatabaseMapping.checked({"tables": self.sources, **self._entries})
        mapping = SiteMapping.checked({"database": database, "time_zone": self.asked.time_zone})
        return SiteTables(
            mapping,
            {name: as_parser(self._tables[name], one, mapping.time_zone) for name, one in database.tables.items()},
        )

    def named(self, option: str, texts: Collection[str]) -> list[Cell]:
        """Without the texts that name a whole table, or a column of one that is not read."""
        whole = [one for one in texts if find_name(one, list(self.sources)) and option in ("--ignore", "--keep")]
        unread = [one for one in texts if find_name(one.partition(".")[0], self._unread)]
        return super().named(option, [one for one in texts if one not in (*whole, *unread)])

    def match(self, schema: Schema) -> None:
        """The schema decides the keys, links, times and person."""
        layout = schema.database
        assert layout
        self._place_as_of(layout)
        for name, parser in self.open().parsers.items():
            spec = layout.tables[name]
            needed = columns_needed(spec.model_copy(update={"columns": {}}))
            for column in (one for one in needed if not parser.table.find(one)):
                raise DataError(
                    f"{parser.table.path} lacks {quoted(column)}, a key, link or time of the schema. Its columns are "
                    f"{listed(parser.table.columns, 20)}. Name it with --rename {name}.MINE={column}."
                )
            no_inputs = {*needed, *spec.links, *(schema.label.columns if name == layout.examples else ())}
            own = {one: parser.table.find(one) for one in spec.columns if one not in no_inputs}
            self.sources[name]["absent"] = [one for one in own if not own[one] or (name, own[one]) in self.barred]
            taken = [*spec.columns, *needed, *(column for table, column in self.barred if table == name)]
            self.refuse_unmatched(name, [one for one in own if not own[one]], parser.spare_columns(taken))
        self.mark_whole_days(layout)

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

    def _place_as_of(self, layout: Layout) -> None:
        """A site may repeat the first site's command. Where all examples have one time, it may have its own."""
        if (text := self.asked.as_of) and layout.fixed_time:
            self._entries |= {"fixed_time": text} if text != layout.fixed_time else {}
        elif text:
            agreed, own = str(layout.as_of.column if layout.as_of else NONE), self.asked.rename.get(text, text)
            if loosely(own.rpartition(".")[2]) != loosely(agreed.rpartition(".")[2]):
                raise ConfigError(f"--as-of differs from the agreed schema, which has {quoted(agreed)}. Leave it out.")
