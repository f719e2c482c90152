"""Several labels for each row: a column for each, or one column that lists those that hold."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.io.cells import Cells, distinct
from fedatlas.io.faults import listed, quoted
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.io.spelling import MISSING_WORDS, fold, truth
from fedatlas.io.table import find_name
from fedatlas.schema.columns.boolean import truths
from fedatlas.schema.definition import Label
from fedatlas.schema.layout import CellType
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.targets.base import (
    FEWEST_TO_LEARN,
    Doubt,
    LabelHints,
    Outcome,
    Splits,
    Target,
    label_columns,
    name_of_label,
    refusal,
    shortened,
)

if TYPE_CHECKING:
    from fedatlas.datasets.tables import SiteTables

#: A blank is unknown, so a row that is known to have no label needs a way to say so.
_NO_LABELS = re.compile(r"none|\[ ?\]|\{ ?\}|\( ?\)|(set|list|c)\(\)|character\(0\)")
_IN_BRACKETS = re.compile(r"(?s)(?:[\[{]|\((?=['\"]))(.*)[\]})]")
NO_KNOWN_LABEL = "None of these labels is the schema's"
#: So many labels are searched for leaks, and read by later examples.
_MOST_COLUMNS = 20


class SeveralLabels(Target):
    @classmethod
    def draft(cls, hints: LabelHints) -> Label:
        """A label in a list that few people have is left out, which changes none of the others."""
        parser = hints.parser
        (first, *others), separator = label_columns(parser), parser.mapping.label_separator or ""
        if others:
            classes = tuple(sorted([first, *others], key=fold))
            return Label(name=name_of_label(parser), task="multilabel", classes=classes)
        lists, positions = _lists_in(parser.cells(first, first), separator)
        spellings, holders = dict[str, str](), defaultdict[str, set[int]](set)
        for name in sorted(name for names in lists for name in names or ()):
            spellings.setdefault(fold(name), name)
        for place, person in np.unique(np.stack([positions[hints.rows], hints.people]), axis=1).T.tolist():
            for name in lists[place] or ():
                holders[spellings[fold(name)]].add(person)
        if len(holders) < 2 or not any(len(names or ()) > 1 for names in lists):
            raise refusal(
                parser,
                f"parted at {quoted(separator)}, it holds {listed(holders) or 'nothing'}, and no row has two labels. "
                "Check --label-separator. For one class a row, leave that and --task out.",
            )
        common = [name for name, held in holders.items() if hints.is_public or len(held) >= FEWEST_PEOPLE]
        if len(common) < 2:
            raise refusal(
                parser,
                f"fewer than {FEWEST_PEOPLE} people have {listed(sorted(holders.keys() - common))}, so the public "
                f"schema would have under two labels. If they are a public list, add --public {shlex.quote(first)}.",
            )
        if len(common) > MAX_CATEGORIES:
            raise refusal(parser, f"it has {len(common):,} labels, and the limit is {MAX_CATEGORIES:,}. Group them.")
        return Label(name=first, task="multilabel", classes=tuple(sorted(common)))

    def read(self, parser: TableParser) -> np.ndarray:
        return (_from_lists if parser.mapping.label_separator else _from_columns)(parser, self.label)

    def unlisted(self, text: str) -> int:
        if truth(text) is not False and not _NO_LABELS.fullmatch(fold(text)):
            raise DataError(f"--unlisted {quoted(text)}: give `none` for several labels.")
        return 0

    def unknown(self, count: int) -> np.ndarray:
        return np.full((count, len(self.label.classes)), np.nan, np.float32)

    def as_cells(self, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
        return ((one.name, "boolean", pa.array(one.values.astype(float))) for one in self.outcomes(labels))

    def outcomes(self, labels: np.ndarray) -> Iterator[Outcome]:
        for name, values in zip(self.label.classes[:_MOST_COLUMNS], labels.T, strict=False):
            yield Outcome(name, values, (f"not {name}", name))

    def tally(self, labels: np.ndarray) -> str:
        counts = zip(self.label.classes, (labels == 1).sum(axis=0), (~np.isnan(labels)).sum(axis=0), strict=True)
        return shortened([f"{quoted(name)} ({yes:,} of {known:,})" for name, yes, known in counts])

    def describe(self, tables: "SiteTables") -> Iterator[str]:
        yield "There are several labels. In a list, `none` or `[]` means no label."
        yield "A blank is unknown. If it means no label, give `fedatlas init --unlisted none`."

    def doubts(self, splits: Splits) -> Iterator[Doubt]:
        yield from super().doubts(splits)
        positives = (next(iter(splits.values())) == 1).sum(axis=0)
        if rare := [name for name, count in zip(self.label.classes, positives, strict=True) if count < FEWEST_TO_LEARN]:
            yield (
                f"Too few training rows, under {FEWEST_TO_LEARN}, have {listed(rare)}.",
                "Label more, or merge labels.",
            )


def _lists_in(cells: Cells, separator: str) -> tuple[list[list[str] | None], np.ndarray]:
    """The different cells as lists, None where unknown, and each row's place among them."""

    def members(text: str) -> list[str] | None:
        if _NO_LABELS.fullmatch(fold(text)):
            return []
        if fold(text) in MISSING_WORDS:
            return None
        parts = text.split(separator)
        if listing := _IN_BRACKETS.fullmatch(text):  # a list that a program wrote has commas, whatever the separator
            mark = re.escape(separator if separator in listing[1] else ",")
            found = re.findall(
                rf"""\s*(?:"([^"]*)"|'([^']*)'|((?:(?!{mark}).)+))\s*(?:{mark})?""", listing[1], re.DOTALL
            )
            parts = list(map("".join, found))
        parts = [re.sub(r"""(?s)^(['"])(.*)\1$""", r"\2", part.strip()) for part in parts]
        return [" ".join(part.split()) for part in parts if part and not _NO_LABELS.fullmatch(fold(part))]

    texts, positions = distinct(cells)
    return list(map(members, texts)), positions


def _from_lists(parser: TableParser, label: Label) -> np.ndarray:
    column = label_columns(parser)[0]
    lists, positions = _lists_in(parser.cells(column, label.name), parser.mapping.label_separator or "")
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
        problem = "Labels that the schema does not list are not learnt" if (labels == 1).any() else NO_KNOWN_LABEL
        problem += f": {listed(sorted(others), 5)}."
        remedy = "A draft leaves out rare ones, unless --public names the column. Or translate them under `codes`."
        parser.note(problem, remedy, column)
    return labels[positions]


def _from_columns(parser: TableParser, label: Label) -> np.ndarray:
    own, labels = label_columns(parser), np.full((len(parser.table), len(label.classes)), np.nan, np.float32)
    found = [find_name(parser.mapping.columns.get(name, name), own) for name in label.classes]
    for place, column in enumerate(found):
        if column is None:
            continue
        labels[:, place], bad, *_ = truths(parser.cells(column, label.name))
        remedy = f"Mark it with --unlabelled, or translate it under `codes`, by the name {label.name!r}."
        parser.faults += parser.table.fault(column, bad, "Neither yes nor no: {}.", remedy)
    if absent := [name for name, column in zip(label.classes, found, strict=True) if column is None]:
        parser.note(f"The labels {listed(absent)} are unknown here.", "If one has another name, see --rename.")
    if unused := [column for column in own if column not in found]:
        parser.note(f"The schema has no label {listed(unused)}.", "If one has another name there, see --rename.")
    return labels
