"""Several labels for each row: a column for each, or one column that lists those that hold."""

import re

import numpy as np

from fedatlas.data.tables.cells import Cells, as_numpy, convert, distinct
from fedatlas.data.tables.faults import listed
from fedatlas.data.tables.numbers import missing_cells
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.schema import Label
from fedatlas.data.tables.spelling import MISSING_WORDS, fold, truth
from fedatlas.data.tables.table import find_name

#: A blank is unknown, so a row that is known to have no label needs a way to say so.
_NO_LABELS = frozenset({"none", "[]", "{}", "()", "set()"})
_NEITHER = -1


def read_several(parser: TableParser, label: Label) -> np.ndarray:
    return (_from_lists if parser.mapping.label_separator else _from_columns)(parser, label)


def label_columns(parser: TableParser) -> list[str]:
    return [parser.table.require(name) for name in (parser.mapping.label or "", *parser.mapping.more_labels)]


def name_of_label(parser: TableParser) -> str:
    """What a draft calls the label, or all the labels together."""
    first, *others = sorted(label_columns(parser), key=fold)
    return f"{first} and {len(others)} more" if others else first


def lists_in(cells: Cells, separator: str) -> tuple[list[list[str] | None], np.ndarray]:
    """The different cells as lists, None where unknown, and each row's place among them."""

    def members(text: str) -> list[str] | None:
        if fold(text) in MISSING_WORDS | _NO_LABELS:
            return [] if fold(text) in _NO_LABELS else None
        inner = re.sub(r"(?s)^[\[{(](.*)[\]})]$", r"\1", text) if text[0] in "[{" or text[:2] == "('" else text
        parts = (re.sub(r"""(?s)^(['"])(.*)\1$""", r"\2", part.strip()) for part in inner.split(separator))
        return [" ".join(part.split()) for part in parts if part]

    texts, positions = distinct(cells)
    return list(map(members, texts)), positions


def _from_lists(parser: TableParser, label: Label) -> np.ndarray:
    column = label_columns(parser)[0]
    lists, positions = lists_in(parser.cells(column, label.name), parser.mapping.label_separator or "")
    places = {fold(name): place for place, name in enumerate(label.classes)}
    codes = parser.mapping.codes.get(label.name, {})
    places |= {fold(own): places[fold(agreed)] for own, agreed in codes.items() if fold(agreed) in places}
    labels, others = np.zeros((len(lists), len(label.classes)), np.float32), dict[str, None]()
    for row, names in zip(labels, lists, strict=True):
        if names is None:
            row[:] = np.nan
        row[[places[fold(name)] for name in names or () if fold(name) in places]] = 1
        others |= {name: None for name in names or () if fold(name) not in places}
    if others:
        problem = f"Labels that the schema does not list are not learnt: {listed(sorted(others), 5)}."
        remedy = "A draft leaves out rare ones, unless --public names the column. Or translate them under `codes`."
        parser.note(problem, remedy, column)
    return labels[positions]


def _from_columns(parser: TableParser, label: Label) -> np.ndarray:
    own, labels = label_columns(parser), np.full((len(parser.table), len(label.classes)), np.nan, np.float32)
    found = [find_name(parser.mapping.columns.get(name, name), own) for name in label.classes]
    for place, column in enumerate(found):
        if column is None:
            continue
        cells = parser.cells(column, label.name)
        meanings = convert(cells, lambda text: _NEITHER if (yes := truth(text)) is None else yes, np.float32)
        meanings[as_numpy(missing_cells(cells))] = np.nan
        remedy = f"Translate it under `codes`, by the name {label.name!r}, or mark it with --unlabelled."
        parser.faults += parser.table.fault(column, meanings == _NEITHER, "Neither yes nor no: {}.", remedy)
        labels[:, place] = np.where(meanings == _NEITHER, np.nan, meanings)
    if absent := [name for name, column in zip(label.classes, found, strict=True) if column is None]:
        parser.note(f"The labels {listed(absent)} are unknown here.", "If one has another name, see --rename.")
    if unused := [column for column in own if column not in found]:
        parser.note(f"The schema has no label {listed(unused)}.", "If one has another name there, see --rename.")
    return labels
