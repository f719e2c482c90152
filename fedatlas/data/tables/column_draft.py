"""A first guess at one column's entry in the schema, from its values."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from fedatlas.data.tables.encoding import WORD
from fedatlas.data.tables.people import FEWEST_PEOPLE, count_people
from fedatlas.data.tables.profile import evenly
from fedatlas.data.tables.schema import Column
from fedatlas.data.tables.shapes import list_lengths
from fedatlas.io.cells import Cells, as_numpy, blank, distinct, matches, sample
from fedatlas.io.dates import parse_dates
from fedatlas.io.faults import listed
from fedatlas.io.numbers import missing_cells, parse_numbers
from fedatlas.io.spelling import fold, names_an_amount, truth, words
from fedatlas.schema.parser import TableParser, positions_in
from fedatlas.schema.scales import number_scale, scale_of

_SAMPLE = 100_000
_MOST_CATEGORIES = 40
_LONG_TEXT_WORDS, _MOST_BUCKETS = 12, 4096
_IMAGE_FILE = r"(?i)\.(png|jpe?g|bmp|gif|tiff?|webp)$"
_ENOUGH_TO_TELL, _FEW = 20, 10
_COMPACT_DATE = r"^(\d{6,8}|(19|20)\d{6}(\d{4}|\d{6}))$"
_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "dev", "test"})
_ID_NAME = re.compile(r"(^|[ _.-])(id|no|nr|number|index|key|ref)$|^unnamed|^\(column", re.IGNORECASE)
_RELATIONAL_NAME = re.compile(
    r"degree|neighbou?r|counterpart|pagerank|centrality|transactions|transfers|payments|turnover|volume"
    r"|betweenness|closeness|eccentricity|eigen|clustering|triangle|modularity|louvain|leiden|coreness|node2vec"
    r"|component[ _]?(number|id|size)|community[ _]?(id|size)|^(authority|hub)([ _]?score)?$"
    r"|(^|[ _])(txn?s?|total|sum|sent|received|inflow|outflow)($|[ _])",
    re.IGNORECASE,
)


def draft_column(
    parser: TableParser, name: str, people: np.ndarray, stated: str | None, *, on_edges: bool, is_public: bool
) -> Column | str:
    """The entry, or the reason to leave the column out. `people` says whose each row is.

    A `stated` type is not questioned. If the values are public, a category lists them however few people have them.
    """
    whole = parser.cells(name, name)
    rows = np.flatnonzero(~blank(whole))
    rows = rows[evenly(len(rows), _SAMPLE)]
    cells = whole.take(rows)
    has_value = ~as_numpy(missing_cells(cells))
    typed = cells.filter(has_value)
    if not len(cells):
        return "it is empty"
    role = "relational" if on_edges or _RELATIONAL_NAME.search(name) else "own"
    entry = {"name": name, "role": role, "missing_flag": bool(as_numpy(missing_cells(whole)).any())}
    keep = f"To keep it, give its type, as in --type {shlex.quote(f'{name}=category')}"
    kind = stated or ("number" if name in parser.vector_members else _type_of(parser, name, typed))
    if not stated and _marks_a_split(name, kind, typed):
        return f"it marks a split into training and test rows, and a run makes its own. {keep}"
    if kind == "boolean":
        return Column.model_validate({**entry, "type": kind})
    if kind in ("number", "date"):
        values = (parser.try_numbers if kind == "number" else parser.try_dates)(typed, name).values
        values, people = values[~np.isnan(values)], people[rows[has_value]][~np.isnan(values)]
        if kind == "number" and not stated and (reason := _numbers_rows(name, values)):
            return f"{reason}. {keep.replace('=category', '=number')}"
        scale = number_scale(values, people) if kind == "number" else scale_of(values, people).model_dump()
        return Column.model_validate({**entry, "type": kind, **scale})
    if not stated and matches(cells, _IMAGE_FILE).mean() > 0.8:
        return f"it names image files. To use them, give --encode {shlex.quote(f'{name}=MODEL')}"
    entry["missing_flag"] = bool(blank(whole).any())
    column = _words(cells, entry, stated, None if is_public else lambda texts: widely_held(texts, whole, people))
    if isinstance(column, str):
        return f"{why_no_number(parser, name) or column}. {keep.replace('=category', '=text')}"
    if not stated and (reason := why_no_number(parser, name)):
        remedy = f"Correct the file, or see --missing and --type {shlex.quote(f'{name}=number')}."
        parser.note(
            f"This is taken as {'a category' if column.type == 'category' else 'text'}: {reason}.", remedy, name
        )
    return column


def by_words(column: Column, whole: Cells) -> Column:
    """A few buckets of characters would blur a long text."""
    texts = [re.findall(WORD, fold(text)) for text in sample(whole.filter(~blank(whole)), 5000).to_pylist()]
    if np.mean(list(map(len, texts))) < _LONG_TEXT_WORDS:
        return column
    buckets = 2 ** math.ceil(math.log2(2 * len({word for text in texts for word in text})))
    return Column.model_validate({**column.model_dump(), "tokens": "words", "buckets": min(buckets, _MOST_BUCKETS)})


def why_no_number(parser: TableParser, name: str) -> str | None:
    """For a column that looks like numbers or dates, and is not read as such."""
    whole = parser.table.columns[name]
    cells = sample(whole.filter(~blank(whole)), 2000)
    cells = cells.filter(pc.invert(missing_cells(cells)))
    if not len(cells):
        return None
    examples, lengths = listed(distinct(cells)[0][:3]), list_lengths(cells)
    if len(lengths) > 1:
        return f"it holds lists of {min(lengths)} to {max(lengths)} numbers, and a vector needs one length"
    if lengths:
        return f"it holds lists of numbers, such as {examples}, which `fedatlas init` can read as a vector"
    if matches(cells, r"^\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[AaPp][Mm])?$").mean() > 0.8:
        return f"it holds times of day with no date, such as {examples}"
    if matches(cells, r"^\[[-\d\s.,e\[\]]*(\.\.\.|\[)").mean() > 0.5:
        return f"it holds lists that are nested or cut short, such as {examples}"
    figures = matches(cells, r"^\D{0,8}\d[\d,.' ]*\D{0,8}$")
    is_figure = names_an_amount(name) or matches(cells, r"\d[.,]\d|^\d+ ?[kKMB]$").mean() > 0.3
    is_varied = len(distinct(cells)[0]) > min(_FEW, len(cells) / 2)
    if figures.mean() > 0.5 and is_figure and is_varied and len(odd := cells.filter(parse_numbers(cells, ".").bad)):
        return f"it looks like numbers, but {listed(distinct(odd)[0][:3])} cannot be read as one"
    return None


def _type_of(parser: TableParser, name: str, typed: Cells) -> str | None:
    """None for words. A stated format has no say in it: a cell that does not fit that is an error, and no word."""
    if not len(typed):
        return None
    texts = distinct(typed)[0]
    if all(truth(text) is not None for text in texts):
        return "boolean"
    no_number = parse_numbers(typed, ".").bad
    if no_number.any():
        no_number &= parse_numbers(typed, ",", pinned=True).bad & parse_numbers(typed, ".", pinned=True).bad
    if _mostly(no_number) or _numbers_and_placeholders(name, typed, no_number):
        compact = matches(typed, _COMPACT_DATE).all() and (len(texts) > 2 or len(texts[0]) > 7)
        if compact and not names_an_amount(name) and parse_dates(typed, None).bad.mean() <= 0.01:
            return "date"
        return "number" if names_an_amount(name) or not matches(typed, r"^0\d+$").any() else None
    some = sample(typed, 5000)
    return "date" if _mostly(parse_dates(some, None).bad) else None


def _numbers_and_placeholders(name: str, typed: Cells, no_number: np.ndarray) -> bool:
    """Many different numbers, and a word or two such as "pending" however often."""
    others, numbers = (typed.filter(mask) for mask in (no_number, ~no_number))
    if not len(numbers) or len(distinct(others)[0]) > 3 or matches(others, r"\d").any():
        return False
    return names_an_amount(name) or len(distinct(numbers)[0]) > _FEW or matches(numbers, r"[.,]\d").mean() > 0.5


def _marks_a_split(name: str, kind: str | None, typed: Cells) -> bool:
    named = set(words(name))
    if kind == "boolean":
        return bool(named & _SPLITS and named - _SPLITS and named <= _SPLITS | {"mask", "is", "in", "set", "split"})
    texts = pc.unique(typed)
    return 1 < len(texts) <= 4 and {*map(fold, texts.to_pylist())} <= _SPLITS


def widely_held(texts: Sequence[str], cells: Cells, people: np.ndarray) -> list[str]:
    """Those of `texts` that enough people have, in any spelling, for a public schema to list them."""
    counts = count_people(positions_in(cells, tuple(texts)), people, len(texts))
    return [text for text, count in zip(texts, counts, strict=True) if count >= FEWEST_PEOPLE]


def commonest_spellings(cells: Cells) -> Counter[str]:
    """How often each value occurs, under the commonest of its spellings."""
    texts, positions = distinct(cells)
    counts = np.bincount(positions, minlength=len(texts)).tolist()
    spelling: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for text, count in sorted(zip(texts, counts, strict=True), key=lambda item: (-item[1], item[0])):
        totals[spelling.setdefault(fold(text), " ".join(text.split()))] += count
    return totals


def _mostly(bad: np.ndarray) -> bool:
    """A few bad cells are faults for `fedatlas check` to name, and no reason to give up on the type."""
    return bool(bad.sum() <= 0.2 * len(bad) or (bad.sum() == 1 and len(bad) > 2))


def _numbers_rows(name: str, values: np.ndarray) -> str | None:
    if len(values) < _ENOUGH_TO_TELL or (values % 1).any() or len(np.unique(values)) < len(values):
        return None
    if names_an_amount(name):
        return None
    if values.min() in (0, 1) and (np.diff(values) == 1).all():
        return "it only numbers the rows"
    is_id = _ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return "it has the name of an id, and another whole number in each row" if is_id else None


def _words(
    cells: Cells, entry: dict[str, object], stated: str | None, listable: Callable[[list[str]], list[str]] | None
) -> Column | str:
    """`listable` picks the values that the schema may hold. Text is hashed, and puts no value there."""
    counts = commonest_spellings(cells)
    common = sorted(counts, key=lambda text: (-counts[text], text))[:_MOST_CATEGORIES]
    prose = matches(cells, r"\S\s+\S+\s+\S|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{6}").mean() > 0.5
    varied = len(counts) > min(_MOST_CATEGORIES, len(cells) / 2)

    def is_category(values: list[str]) -> bool:
        covers_most = sum(counts[text] for text in values) >= len(cells) / 2
        return stated == "category" if stated else covers_most and not (prose and varied)

    if listable and is_category(common):
        common = listable(common)
    if is_category(common):
        return Column.model_validate({**entry, "type": "category", "values": sorted(common)})
    if not stated and len(counts) > 0.9 * len(cells) and matches(cells, r"^[[:graph:]]*\d[[:graph:]]*$").mean() > 0.8:
        what = "its digits have leading zeros" if matches(cells, r"^\d+$").all() else "it is neither numbers nor dates"
        return f"{what}, and nearly all values differ, as ids do ({listed([*counts][:3])})"
    return Column.model_validate({"name": entry["name"], "role": entry["role"], "type": "text"})
