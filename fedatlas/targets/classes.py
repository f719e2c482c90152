"""A label of classes: which values are classes, which is to be found, and which may mean "unknown"."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.features.records import UNLABELLED
from fedatlas.io.cells import blank, cells_of
from fedatlas.io.faults import listed, quoted
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.io.spelling import MISSING_WORDS, fold, loosely, truth
from fedatlas.schema.columns import commonest_spellings, positions_in, widely_held
from fedatlas.schema.definition import Label
from fedatlas.schema.layout import CellType
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.targets.base import (
    FEWEST_IN_A_SPLIT,
    FEWEST_TO_LEARN,
    Doubt,
    LabelHints,
    Outcome,
    Splits,
    Target,
    label_columns,
    refusal,
    shortened,
)

if TYPE_CHECKING:
    from fedatlas.datasets.tables import SiteTables

_FEW_CLASSES, _SOME_CLASSES = 5, 50
_SIGNS = {"+1": True, "-1": False, "positive": True, "negative": False, "pos": True, "neg": False}
#: Without spaces, hyphens and underscores.
_NOT_KNOWN = re.compile(
    r"unk(nown)?|unbekannt|inconnu|desconocido|未知|missing|pending|tbd|(un|not)(known|label+ed|reviewed|checked|recorded)"
)


class Classes(Target):
    @classmethod
    def draft(cls, hints: LabelHints) -> Label:
        parser, tables = hints.parser, hints.tables
        name = label_columns(parser)[0]
        counts = count_classes(tables, name)
        if len(counts) < 2:
            found = f"only {listed(counts)}" if counts else "no values"
            raise refusal(
                parser,
                f"the label has {found}, and needs two classes. A blank means unlabelled. If the rest are of another "
                "class, name it, as in --unlisted 0. A site with one class can join an agreed schema with --schema.",
            )
        counts = _without_typing_errors(counts, is_stated=hints.is_stated)
        positive = find_class(counts, hints.asked.positive[0]) if hints.asked.positive else None
        if not hints.is_stated:
            refuse_doubtful(parser, counts, positive)
        if len(counts) > MAX_CATEGORIES:
            limit = f"the label has {len(counts):,} different values, and the limit is {MAX_CATEGORIES:,}."
            raise refusal(parser, f"{limit} Name a column of classes with --label.")
        classes, yes = tuple(sorted(counts)), _the_yes(counts)
        # A yes and a no tell nothing beyond the label's name, and what the user typed does not come from the rows.
        public = list(classes) if hints.is_public or yes else [positive, hints.asked.unlisted]
        if positive is None and len(classes) == 2:
            positive = yes or min(reversed(classes), key=lambda text: (counts[text], not truth(text)))
        public += widely_held(classes, parser.cells(name, name).take(hints.rows), hints.people)
        if rare := [text for text in classes if fold(text) not in map(fold, filter(None, public))]:
            remedy = f"--positive {shlex.quote(rare[0])}" if rare == [positive] else f"--public {shlex.quote(name)}"
            raise refusal(
                parser,
                f"fewer than {FEWEST_PEOPLE} people have {listed(rare)}, and the schema, which is public, lists every "
                f"class. If that may be known, add {remedy}. To train without a class, add --unlabelled VALUE.",
            )
        return Label(name=name, classes=classes, positive=positive)

    def read(self, parser: TableParser) -> np.ndarray:
        column, classes = label_columns(parser)[0], self.label.classes
        cells = parser.cells(column, self.label.name)
        places = positions_in(cells, classes, words_mean_missing=True)
        remedy = f"The classes are {listed(classes)}. Translate it under `codes`, or mark it with --unlabelled."
        parser.faults += parser.table.fault(column, places < -1, "Not a class of the label: {}.", remedy)
        problem = "A word for 'missing' counts as unlabelled: {}."
        remedy = "If it is a class, add it to `label.classes` in the schema."
        parser.faults += parser.table.fault(column, (places == -1) & ~blank(cells), problem, remedy, is_error=False)
        return self._numbers(places)

    def unlisted(self, text: str) -> int:
        if (places := positions_in(cells_of([text]), self.label.classes))[0] < 0:
            raise DataError(f"--unlisted {quoted(text)} is none of the classes {listed(self.label.classes)}.")
        return int(self._numbers(places)[0])

    def unknown(self, count: int) -> np.ndarray:
        return np.full(count, UNLABELLED)

    def as_cells(self, labels: np.ndarray) -> Iterator[tuple[str, CellType, pa.Array]]:
        if self.label.positive:
            yield self.label.name, "boolean", pa.array(np.where(labels < 0, np.nan, labels))
        else:
            cells = pa.DictionaryArray.from_arrays((labels + 1).astype(np.int32), ["", *self.label.classes])
            yield self.label.name, "category", cells

    def outcomes(self, labels: np.ndarray) -> Iterator[Outcome]:
        yield Outcome(self.label.name, np.where(labels < 0, np.nan, labels), self.label.outcomes)

    def tally(self, labels: np.ndarray) -> str:
        names, counts = self.label.outcomes, self._sizes(labels)
        if self.label.positive:
            return f"{counts[1]:,} positive ({quoted(names[1])}), {counts[0]:,} negative ({quoted(names[0])})"
        return shortened([f"{quoted(name)} ({count:,})" for name, count in zip(names, counts, strict=True)])

    def describe(self, tables: "SiteTables") -> Iterator[str]:
        """The file's own values, so that one such as "open" does not train as a negative unseen."""
        label, counts = self.label, count_classes(tables, self.label.name)
        places = positions_in(cells_of(list(counts)), label.classes).tolist()
        known = {text: label.classes[at] for text, at in zip(counts, places, strict=True) if at >= 0}
        if label.positive and len(known) > 2:
            tallies: dict[bool, list[str]] = {True: [], False: []}
            for text in sorted(known, key=lambda text: (-counts[text], text)):
                tallies[known[text] == label.positive].append(f"{quoted(text)} ({counts[text]:,})")
            yield f"Positive: {shortened(tallies[True])}. Negative: {shortened(tallies[False])}."
        if len(known) > _FEW_CLASSES and all(fold(text).isdecimal() for text in known):
            yield "The classes have no order. If these are amounts, give `fedatlas init --task regression`."
        if not _the_yes(known):
            yield "If one of these means 'not reviewed', mark it with `fedatlas init --unlabelled VALUE`."

    def doubts(self, splits: Splits) -> Iterator[Doubt]:
        names, counts = self.label.outcomes, np.array([self._sizes(labels) for labels in splits.values()])
        if len(found := np.flatnonzero(counts.sum(axis=0))) == 1:
            problem = f"All labels are of one class, {quoted(names[found[0]])}, so no score means anything."
            yield problem, "A blank means unlabelled: write the other class out."
        if not self.label.positive:
            if rare := [name for name, count in zip(names, counts[0], strict=True) if count < FEWEST_TO_LEARN]:
                problem = f"Too few training rows, under {FEWEST_TO_LEARN}, of {listed(rare)}."
                yield problem, "Label more, or merge classes."
            return
        for kind, sizes in (("positives", counts[:, 1]), ("negatives", counts[:, 0])):
            if sizes.min() < FEWEST_IN_A_SPLIT:
                tally = ", ".join(f"{size:,} for {name}" for name, size in zip(splits, sizes, strict=True))
                problem = f"Too few {kind}: {tally}. Under {FEWEST_IN_A_SPLIT} in a split, a score is mostly luck."
                yield problem, "Label more rows or export a longer period. The site can still take part."

    def _sizes(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.label.outcomes))

    def _numbers(self, places: np.ndarray) -> np.ndarray:
        """From positions among the schema's classes to the model's class numbers."""
        label = self.label
        known = places if label.positive is None else places == label.classes.index(label.positive)
        return np.where(places < 0, UNLABELLED, known).astype(np.int64)


def count_classes(tables: "SiteTables", name: str) -> Counter[str]:
    """The values of the label, without those that mean "unlabelled". `name` is the schema's."""
    parser, labels = tables.labelled, tables.mapping.labels
    assert parser
    counts = commonest_spellings(parser.cells(parser.table.require(parser.mapping.label or ""), name))
    if labels and labels.unlisted:
        counts[labels.unlisted] += int(tables.unlisted_rows.sum())
    classes = Counter({text: count for text, count in counts.items() if fold(text) not in MISSING_WORDS})
    if all(truth(text) is not None for text in classes):
        # 1, "true" and "Yes" in one column are one class.
        merged: Counter[str] = Counter()
        for text, count in classes.most_common():
            merged[next((kept for kept in merged if truth(kept) == truth(text)), text)] += count
        return merged
    return classes + Counter({text: count for text, count in counts.items() if fold(text) == "none"})


def find_class(classes: Collection[str], value: str, option: str = "--positive") -> str:
    for same in (fold, _meaning):
        for name in classes:
            if same(value) is not None and same(name) == same(value):
                return name
    raise DataError(f"{option} {quoted(value)} is not a value of the label, which has {listed(classes)}.")


def refuse_doubtful(parser: TableParser, counts: Counter[str], positive: str | None) -> None:
    """Stop on values that may be no classes, or that may mean "unknown"."""
    doubt = _no_classes(counts)
    if not doubt and (suspects := [text for text in _may_mean_unknown(counts) if text != positive]):
        found = ", ".join(f"{quoted(text)} ({counts[text]:,})" for text in sorted(counts)[:10])
        options = " or ".join(f"--unlabelled={shlex.quote(text)}" for text in suspects)
        doubt = f"the label holds {found}. If one of them means 'unknown', add {options}."
    if doubt:
        option = shlex.quote(f"{label_columns(parser)[0]}=category")
        raise refusal(parser, f"{doubt} If each value is a class of its own, add --type {option}.")


def _meaning(text: str) -> bool | None:
    return _SIGNS.get(fold(text), truth(text))


def _the_yes(classes: Collection[str]) -> str | None:
    """The yes of a yes and a no, or the 1 beside a 0 or a -1."""
    meanings = {_meaning(text): text for text in classes}
    return meanings[True] if len(classes) == 2 and meanings.keys() == {True, False} else None


def _without_typing_errors(counts: Counter[str], *, is_stated: bool) -> Counter[str]:
    """A few strays beside a yes and a no are faults for `fedatlas check` to name, and no classes."""
    yes_and_no = Counter({text: count for text, count in counts.items() if truth(text) is not None})
    strays, share = counts - yes_and_no, 0.01 if is_stated or all(map(str.isdigit, counts)) else 0.1
    are_few = strays.total() <= share * counts.total() and max(strays.values(), default=0) < 3
    return yes_and_no if len(yes_and_no) == 2 and are_few else counts


def _may_mean_unknown(classes: Collection[str]) -> list[str]:
    """A word for it, the -1 or the 0 beside a 1, or a third value beside a yes and a no, as 9 is in 0, 1 and 9."""
    if words := [text for text in classes if _NOT_KNOWN.fullmatch(loosely(text))]:
        return words
    yes, no, rest = ([text for text in classes if _meaning(text) is kind] for kind in (True, False, None))
    if yes and not rest and {"-1", "0"} <= set(map(fold, no)):
        return sorted(no)
    if all(re.fullmatch(r"[-+]?\d+", fold(text)) for text in classes) and len(classes) > 2:
        numbers = {text: int(fold(text)) for text in classes}
        codes = [text for text, number in numbers.items() if re.fullmatch("-1|-?9+", str(number))]
        others = sorted(number for text, number in numbers.items() if text not in codes)
        if others and others[0] >= 0:  # a 9 after an 8 is one more class
            return [text for text in codes if not 0 <= numbers[text] <= others[-1] + 1]
        return []
    return rest if yes and no and len(rest) <= 2 else []


def _no_classes(values: Counter[str]) -> str | None:
    """Why these values of a label do not look like classes."""
    # pandas writes the classes 0, 1 and 2 as 0.0, 1.0 and 2.0 once one is missing.
    decimals = [text for text in values if re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?%?", fold(text))]
    if len(decimals) >= len(values) / 3 and len(decimals) > 1:
        return f"the label holds decimals, such as {listed(decimals, 3)}. To predict the amount, add --task regression."
    parts = {text: [fold(part) for part in re.split(r"[,;|]", text)] for text in values}
    seen = Counter(part for part, _ in {(part, place) for one in parts.values() for place, part in enumerate(one)})
    whole = set(map(fold, values))
    lists = [
        text
        for text, one in parts.items()
        if re.fullmatch(r"\[.*\]|\{.*\}", text) or (len(one) > 1 and any(p in whole or seen[p] > 1 for p in one))
    ]
    if lists:
        return f"the label holds lists, such as {listed(lists, 3)}. To predict each member, add --label-separator MARK."
    if len(values) > _SOME_CLASSES and all(re.fullmatch(r"-?\d+([.,]0+)?", text) for text in values):
        return (
            f"the label holds {len(values):,} different numbers in {values.total():,} rows, as amounts do. "
            "To predict the amount, add --task regression."
        )
    return None
