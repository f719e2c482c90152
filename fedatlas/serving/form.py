"""Which columns a transaction has, and a request's values as the text that the site's file would hold."""

from collections.abc import Mapping

from fedatlas.errors import DataError
from fedatlas.io.faults import listed, quoted
from fedatlas.io.json_lines import as_text
from fedatlas.io.limits import MAX_CELL_CHARACTERS
from fedatlas.io.numbers import MARKS
from fedatlas.io.reading import composed
from fedatlas.io.table import RawTable, find_name, nearest_column
from fedatlas.schema.definition import Schema
from fedatlas.schema.parser import TableParser
from fedatlas.serving.reading import Reading, Row

Value = str | bool | int | float | list[float] | None


class Form:
    def __init__(self, table: RawTable, reading: Reading, schema: Schema, owner: tuple[str, ...]) -> None:
        mapping, parser = reading.mapping, TableParser(table, reading.mapping)
        inputs = {parser.source_of(column): column.type for column in schema.edges.columns}
        numbers = [name for name, kind in inputs.items() if name and kind == "number"]
        if mapping.time and schema.edges.time and schema.edges.time.type == "number":
            numbers.append(table.require(mapping.time))
        used = (*mapping.source, *mapping.target, mapping.time, *inputs, *mapping.currencies.values())
        read = {table.find(name) for name in (*used, *owner) if name}
        #: The columns of the site's file, and those that a score rests on.
        self.columns, self._label = list(table.file_names), mapping.label
        unnamed = (*table.merged, *mapping.vectors)
        self.required = [name for name in self.columns if table.find(name) in read or name in unnamed]
        commas = {name for name in numbers if parser.pin(name, MARKS) == ","}
        self._decimal_commas = {name for name in self.columns if table.find(name) in commas}

    def row(self, values: Mapping[str, Value], place: str) -> Row:
        """A column that is left out is refused, so that a slip cannot pass for a missing value."""
        row: dict[str, str] = {}
        for key, value in values.items():
            if (name := key if key in self.columns else find_name(key, self.columns)) is None:
                raise DataError(f"{place}: the site has no column {quoted(key)}. {nearest_column(key, self.columns)}")
            if name in row:
                raise DataError(f"{place}: the column {quoted(name)} comes twice.")
            row[name] = cell(value)
            if len(row[name]) > MAX_CELL_CHARACTERS:
                raise DataError(f"{place}: {quoted(name)} is longer than {MAX_CELL_CHARACTERS:,} characters.")
            if isinstance(value, float) and name in self._decimal_commas:
                row[name] = row[name].replace(".", ",")
        if lacking := [name for name in self.required if name not in row]:
            raise DataError(f"{place} lacks {listed(lacking)}. Send null for a value that is missing.")
        return {self._label: "", **row} if self._label else row


def cell(value: Value) -> str:
    return composed(as_text(value))
