"""The values of a label: which are classes, which is to be found, and which are no classes at all."""

import re
import shlex
from collections import Counter
from collections.abc import Collection

from fedatlas.data.tables.cells import cells_of
from fedatlas.data.tables.column_draft import commonest_spellings, widely_held
from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.limits import MAX_CATEGORIES
from fedatlas.data.tables.parsing import positions_in
from fedatlas.data.tables.people import FEWEST_PEOPLE, People
from fedatlas.data.tables.schema import Label
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.spelling import MISSING_WORDS, fold, truth
from fedatlas.errors import DataError

_SHOWN = 20
_FEW_CLASSES, _SOME_CLASSES = 5, 50


def count_classes(tables: SiteTables, name: str) -> Counter[str]:
    """The values of the label, without those that mean "unlabelled". `name` is the schema's."""
    parser, labels = tables.labelled, tables.mapping.labels
    assert parser
    counts = commonest_spellings(parser.cells(parser.table.require(parser.mapping.label or ""), name))
    if labels and labels.unlisted:
        counts[labels.unlisted] += int((tables.label_rows < 0).sum())
    classes = Counter({text: count for text, count in counts.items() if fold(text) not in MISSING_WORDS})
    if all(truth(text) is not None for text in classes):
        # 1, "true" and "Yes" in one column are one class.
        merged: Counter[str] = Counter()
        for text, count in classes.most_common():
            merged[next((kept for kept in merged if truth(kept) == truth(text)), text)] += count
        return merged
    return classes + Counter({text: count for text, count in counts.items() if fold(text) == "none"})


def find_class(classes: Collection[str], value: str, option: str = "--positive") -> str:
    for same in (fold, truth):
        for name in classes:
            if same(value) is not None and same(name) == same(value):
                return name
    raise DataError(f"{option} {quoted(value)} is not a value of the label, which has {listed(classes)}.")


def draft_label(tables: SiteTables, positive: str | None, people: People, *, as_stated: bool, is_public: bool) -> Label:
    """With `as_stated`, the user has said that the values are classes, whatever they look like."""
    parser = tables.labelled
    assert parser
    name = parser.table.require(parser.mapping.label or "")
    counts = count_classes(tables, name)
    where = f"{parser.table.file_of(name)}, column {quoted(name)}"
    if len(counts) < 2:
        found = f"only {listed(counts)}" if counts else "no values"
        unlisted = ", or give it to all that this file does not list with --unlisted" * bool(tables.mapping.labels)
        raise DataError(
            f"{where}: the label has {found}, and needs two classes. A blank means unlabelled, so write the "
            f"negative class out{unlisted}. A site without both classes can join an agreed schema with --schema."
        )
    if not as_stated and (doubt := no_classes(counts) or _like_amounts(counts)):
        option = shlex.quote(f"{name}=category")
        raise DataError(f"{where}: {doubt} If each value is a class of its own, add --type {option}.")
    if len(counts) > MAX_CATEGORIES:
        raise DataError(
            f"{where}: the label has {len(counts):,} different values, and the limit is {MAX_CATEGORIES:,}. "
            "Name a column of classes with --label."
        )
    yes_and_no = [text for text in counts if truth(text) is not None]
    strays = [count for text, count in counts.items() if text not in yes_and_no]
    share = 0.01 if as_stated or all(map(str.isdigit, counts)) else 0.1
    if len(yes_and_no) == 2 and sum(strays) <= share * counts.total() and max(strays, default=0) < 3:
        # The strays are typing errors for `fedatlas check` to name, not classes.
        counts = Counter({text: counts[text] for text in yes_and_no})
    classes = tuple(sorted(counts))
    if positive is not None:
        positive = find_class(classes, positive)
    stated = (positive, tables.mapping.labels.unlisted if tables.mapping.labels else None)
    if positive is None and len(classes) == 2:
        positive = _the_yes(classes) or min(reversed(classes), key=lambda text: (counts[text], not truth(text)))
    label = Label(name=name, classes=classes, positive=positive)
    if not is_public and (rare := _rare_classes(tables, label, people, stated)):
        remedy = f"--positive {shlex.quote(positive or '')}" if rare == [positive] else f"--public {shlex.quote(name)}"
        raise DataError(
            f"{where}: fewer than {FEWEST_PEOPLE} people have {listed(rare)}, and the schema, which is public, lists "
            f"every class. If that may be known, add {remedy}. To train without a class, add --unlabelled VALUE."
        )
    return label


def _the_yes(classes: Collection[str]) -> str | None:
    """The yes of a yes and a no, or the 1 beside a 0 or a -1."""
    meanings = {False if fold(text) == "-1" else truth(text): text for text in classes}
    return meanings[True] if len(classes) == 2 and meanings.keys() == {True, False} else None


def _rare_classes(tables: SiteTables, label: Label, people: People, stated: Collection[str | None]) -> list[str]:
    """A yes and a no tell nothing beyond the label's name, and what the user typed does not come from the rows."""
    assert tables.labelled
    if _the_yes(label.classes):
        return []
    rows, whose = people.of_labels(tables)
    common = widely_held(label.classes, tables.labelled.cells(label.name, label.name).take(rows), whose)
    return [text for text in label.classes if fold(text) not in map(fold, filter(None, [*common, *stated]))]


def no_classes(values: Collection[str]) -> str | None:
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
    return None


def _like_amounts(counts: Counter[str]) -> str | None:
    are_figures = all(re.fullmatch(r"-?\d+([.,]0+)?", text) for text in counts)
    if are_figures and len(counts) > _SOME_CLASSES:
        return (
            f"the label holds {len(counts):,} different numbers in {counts.total():,} rows, as amounts do. "
            "To predict the amount, add --task regression."
        )
    return None


def describe_classes(tables: SiteTables, label: Label) -> list[str]:
    """What counts as what, so that a value such as "not reviewed" does not train as a negative unseen."""
    counts = count_classes(tables, label.name)
    positions = positions_in(cells_of(list(counts)), label.classes).tolist()
    known = {text: label.classes[at] for text, at in zip(counts, positions, strict=True) if at >= 0}

    def tally(texts: list[str]) -> str:
        texts = sorted(texts, key=lambda text: (-counts[text], text))
        rest = f" and {len(texts) - _SHOWN:,} more" if len(texts) > _SHOWN else ""
        return ", ".join(f"{quoted(text)} ({counts[text]:,})" for text in texts[:_SHOWN]) + rest or "nothing"

    if label.positive is None:
        lines = [f"Classes: {tally(list(known))}."]
    else:
        positives = [text for text in known if known[text] == label.positive]
        lines = [f"Positive: {tally(positives)}. Negative: {tally([one for one in known if one not in positives])}."]
    if len(known) > _FEW_CLASSES and all(fold(text).isdecimal() for text in known):
        lines.append("They have no order. If these are amounts, give `fedatlas init --task regression`.")
    if len(known) > 2 or any(truth(text) is None for text in known):
        lines.append("If one of these means 'not reviewed', mark it with `fedatlas init --unlabelled VALUE`.")
    return lines
