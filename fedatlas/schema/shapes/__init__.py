"""What must be undone in a table before its columns can be read. `init` finds each shape, and the mapping pins it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fedatlas.io.table import RawTable
from fedatlas.schema.mapping import FileMapping
from fedatlas.schema.shapes.base import Hints, Shape
from fedatlas.schema.shapes.cells import Clocks, Months, Quotes, Vectors
from fedatlas.schema.shapes.repeats import Repeats
from fedatlas.schema.shapes.statements import Direction
from fedatlas.schema.shapes.times import TimeParts, refuse_a_change_of_clocks

if TYPE_CHECKING:
    from fedatlas.schema.parser import TableParser

__all__ = ["Hints", "find_shapes", "reshaped"]

#: In the order in which they are undone.
_SHAPES: tuple[Shape, ...] = (Quotes(), Months(), TimeParts(), Clocks(), Repeats(), Direction(), Vectors())


def reshaped(table: RawTable, mapping: FileMapping) -> RawTable:
    """The table with each shape that the mapping pins undone. Calling this again changes nothing."""
    for shape in _SHAPES:
        table = _undone(shape, table, mapping)
    return table


def find_shapes(parser: "TableParser", hints: Hints) -> tuple[dict[str, Any], RawTable]:
    """The keys of the mapping that pin a table's shapes, and the table with those undone."""
    hints.refuse_data_as_header(parser.table, parser.mapping)
    meant = tuple(filter(None, map(parser.table.find, hints.own(hints.asked.as_written))))
    keys: dict[str, Any] = {"as_written": meant} if meant else {}
    for shape in _SHAPES:
        if found := {key: value for key, value in shape.find(parser, hints).items() if value}:
            keys, mapping = keys | found, parser.mapping.model_copy(update=found)
            parser = type(parser)(_undone(shape, parser.table, mapping), mapping, parser.zone)
    refuse_a_change_of_clocks(parser, hints)
    return keys, parser.table


def _undone(shape: Shape, table: RawTable, mapping: FileMapping) -> RawTable:
    if shape.key in table.steps or not getattr(mapping, shape.key):
        return table
    table = replace(table, steps=table.steps | {shape.key}, names_in_file=table.file_names)
    return shape.undo(table, mapping)
