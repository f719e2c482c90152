"""What a shape does, and what `init` knows of a table when it looks for one."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from fedatlas.errors import DataError
from fedatlas.io.faults import listed
from fedatlas.io.non_data import NO_HEADER, is_data_in_place_of_names
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema.mapping import FileMapping
from fedatlas.schema.options import InitOptions

if TYPE_CHECKING:
    from fedatlas.schema.parser import TableParser

Parser: TypeAlias = "TableParser"


@dataclass(frozen=True)
class Hints:
    asked: InitOptions = field(default_factory=InitOptions)
    #: The table's name, if it is one of a database.
    table: str | None = None
    ignored: Collection[str] = ()
    #: By this file's name of a column: the type that an agreed schema gives it.
    agreed_types: Mapping[str, str] = field(default_factory=dict)
    #: The columns whose values have quotes in the agreed schema too.
    with_quotes: Collection[str] = ()
    #: Whether the two ends of an edge are parties of different types.
    two_types: bool = False

    def own(self, texts: Collection[str | None]) -> list[str]:
        """The values of an option, without this table's name where they start with it."""
        prefix = f"{self.table}.".casefold()
        return [one[len(prefix) :] if one.casefold().startswith(prefix) else one for one in texts if one]

    def type_of(self, column: str) -> str | None:
        types = {**self.agreed_types, **dict(zip(self.own(self.asked.type), self.asked.type.values(), strict=True))}
        return types.get(find_name(column, list(types)) or "")

    def free_columns(self, parser: Parser) -> list[str]:
        """The columns that have no other job, and are not to be ignored."""
        return parser.spare_columns(self.ignored)

    def times(self, table: RawTable) -> list[tuple[str, ...]]:
        """The times that the options name in this table, each as its columns. A `+` stands between those."""
        asked, found = self.asked, []
        for text in self.own(["+".join(asked.edge_time), asked.label_time, asked.as_of, *asked.time]):
            columns = [table.find(text)] if table.find(text) else [table.find(part) for part in text.split("+")]
            found += [tuple(filter(None, columns))] if all(columns) else []
        return found

    def refuse_data_as_header(self, table: RawTable, mapping: FileMapping) -> None:
        if mapping.header and table.header_line and not self.asked.header and is_data_in_place_of_names(table):
            remedy = "If the file has no row of column names, add one." if self.table else NO_HEADER
            raise DataError(
                f"{table.path}, line {table.header_line}: {listed(table.columns, 4)} look like a row of data. {remedy} "
                "If these are the names, give --header."
            )


class Shape(ABC):
    #: The key of the mapping that pins it.
    key: ClassVar[str]

    @abstractmethod
    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        """The mapping's keys for this shape. Only `init` calls this."""

    @abstractmethod
    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        """The table as it would be without the shape that the mapping pins."""
