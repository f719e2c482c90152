"""Cells that hold more than a value: quotes round it, a unit or a clock beside it, or a whole list of numbers."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import LISTS, Cells, as_numpy, blank, is_text, matches, text_of
from fedatlas.io.dates import parse_dates
from fedatlas.io.limits import refuse_columns
from fedatlas.io.numbers import filled, missing_cells, parse_numbers
from fedatlas.io.spelling import names_an_amount
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema import names
from fedatlas.schema.mapping import FileMapping, LabelMapping
from fedatlas.schema.shapes.base import Hints, Parser, Shape

_SAMPLE, _VECTOR_SAMPLE = 5_000, 300
_QUOTED = r"""(?s)^=?"(.*)"$|^'(.*)'$"""
_BRACKETS = r"(?s)^(?:[a-z]*\()?[\[({]\s*(.*?)[\s,]*[\])}](?:(?:, *dtype=[\w.]+)?\))?$"
_WRAPPED_MEMBER = r"""np\.\w+\(([^()\[]*)\)|"([^",]*)"|'([^',]*)'"""
_MEMBER = r"(?i)^[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?$|^(nan|null|none|na)$"
_LETTERS = r"\pL{1,9}(?:/\pL{1,4})?\.?"
_WITH_UNIT = (
    rf"^[-+(<>=≤≥]* *(?P<before>{_LETTERS})? *(?P<number>[-+(]*[\d.,][\d.,' ]*?[)-]*|-+) *(?P<after>{_LETTERS})?[)-]*$"
)
_MOST_UNITS, _FEW_LETTERS = 200, 60
_YEAR_AND_MONTH = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(?:\.0)?$"
_YEAR_AND_DAY = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
#: Unix times do not spell so many different days, each with a clock, by chance.
_NO_COINCIDENCE = 20


class Quotes(Shape):
    """Quotes round every value of a column are no part of the values."""

    key = "unquote"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        own = (name for name, cells in parser.table.stored.items() if is_text(cells) and is_quoted(cells))
        return {self.key: tuple(name for name in own if not find_name(name, list(hints.with_quotes)))}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        own = (name for name in map(table.find, mapping.unquote) if name and is_text(table.stored[name]))
        bare = {name: pc.replace_substring_regex(table.columns[name], _QUOTED, r"\1\2") for name in own}
        return table.changed({name: pc.utf8_trim_whitespace(cells) for name, cells in bare.items()})


class Clocks(Shape):
    """Digits that run on from a day into its clock, as in 310120241405, are parted."""

    key = "clock_digits"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        times = [columns[0] for columns in hints.times(parser.table) if hints.type_of(columns[0]) != "number"]
        dated = [*times, *(name for name in parser.table.columns if hints.type_of(name) == "date")]
        return {self.key: {name: digits for name in dated if (digits := clock_digits(parser.stored(name, name)))}}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        own = {name: digits for wanted, digits in mapping.clock_digits.items() if (name := table.find(wanted))}
        return table.changed({name: _clock_apart(table.columns[name], digits) for name, digits in own.items()})


class Months(Shape):
    """In a database, digits for a year and a month, as in 202401, become a date."""

    key = "months"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        def holds_months(name: str) -> bool:
            some = filled(parser.table.stored[name], _SAMPLE)
            if names.is_party(name) or not len(some) or not matches(some, _YEAR_AND_MONTH).all():
                return False
            return hints.type_of(name) == "date" or len(pc.unique(pc.utf8_slice_codeunits(some, 4))) > 2

        free = [name for name in hints.free_columns(parser) if hints.type_of(name) in (None, "date")]
        return {self.key: tuple(filter(holds_months, free)) if hints.table else ()}

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        own = filter(None, map(table.find, mapping.months))
        return table.changed(
            {one: pc.replace_substring_regex(table.columns[one], _YEAR_AND_MONTH, r"\1-\2") for one in own}
        )


class Vectors(Shape):
    """A list of numbers becomes a column for each member. The units beside single numbers are found here too."""

    key = "vectors"

    def find(self, parser: Parser, hints: Hints) -> dict[str, Any]:
        found: dict[str, Any] = {self.key: {}, "units": {}}
        for name in hints.free_columns(parser) if not isinstance(parser.mapping, LabelMapping) else ():
            cells = parser.stored(name, name)
            may_be_numbers = hints.type_of(name) in (None, "number")
            if not (may_be_numbers and (is_text(cells) or isinstance(cells.type, LISTS))):
                continue
            if size := vector_size(cells):
                found[self.key][name] = size
            elif is_text(cells) and (units := units_in(cells, name)):
                found["units"][name] = tuple(units)
        return found

    def undo(self, table: RawTable, mapping: FileMapping) -> RawTable:
        refuse_columns(table.path, sum(mapping.vectors.values()))
        for wanted, size in mapping.vectors.items():
            lists = cells = table.stored[name := table.require(wanted)]
            absent = as_numpy(missing_cells(cells)).astype(bool)
            if not isinstance(cells.type, LISTS):
                lists, absent = _members(text_of(cells)), absent | matches(text_of(cells), r"^\[ *\]$")
            lengths = as_numpy(pc.list_value_length(lists).fill_null(0))
            fits, absent = (lengths == size) & ~absent, absent | (lengths == 0)
            faults = table.fault(name, ~fits & ~absent, f"Not a list of {size} numbers: {{}}.", "Correct it.")
            whole, rows = lists.filter(fits), pa.array(np.cumsum(fits) - 1, mask=~fits)
            members = (pc.list_element(whole, position).take(rows) for position in range(size))
            members = (one.fill_null("") if is_text(one) else one for one in members)
            table = table.changed(dict(zip(vector_parts(wanted, size), members, strict=True)), faults)
        return table


def vector_parts(name: str, size: int) -> list[str]:
    return [f"{name}[{position}]" for position in range(size)]


def is_quoted(cells: Cells) -> bool:
    some = filled(cells, _SAMPLE)
    return bool(len(some) and matches(some, _QUOTED).all())


def clock_digits(cells: Cells) -> int | None:
    """4 for 310120241405 and 6 for 240131140500. A time that starts with its whole year is read as it is."""
    some = filled(cells, _SAMPLE)
    if not len(some) or not matches(some, r"^\d{9,14}$").all() or matches(some, _YEAR_AND_DAY).mean() > 0.95:
        return None
    width = pc.max(pc.binary_length(some)).as_py()
    could_be_unix = width < 11 and pc.max(some.cast(pa.int64())).as_py() < time.time()
    if could_be_unix and len(pc.unique(pc.utf8_slice_codeunits(some, 0, -4))) < _NO_COINCIDENCE:
        return None
    for digits in {10: (4,), 11: (4, 6), 12: (4, 6), 13: (6,), 14: (6,)}.get(width, ()):
        if parse_dates(_clock_apart(some, digits), None).bad.mean() < 0.02:
            return digits
    return None


def _clock_apart(cells: Cells, digits: int) -> Cells:
    pattern = r"^(\d{5,8})" + r"(\d\d)" * (digits // 2) + "$"
    parted = r"\1 \2:\3:\4" if digits == 6 else r"\1 \2:\3"
    # A spreadsheet drops the zero that a day starts with.
    return pc.replace_substring_regex(pc.replace_substring_regex(cells, pattern, parted), r"^\d{5} ", r"0\0")


def list_lengths(cells: Cells) -> Counter[int]:
    """How many of some cells are lists of each length. Empty unless the column holds lists of numbers."""
    some = filled(cells, _VECTOR_SAMPLE)
    some = some.filter(~matches(some, r"^\[ *\]$"))
    if not len(some) or matches(some, r"[\s,;|\[{]").mean() < 0.3:
        return Counter()
    numbers, dates = (parsed.bad for parsed in (parse_numbers(some, "."), parse_dates(some, "day-first")))
    if min((numbers & parse_numbers(some, ",").bad).mean(), dates.mean()) < 0.3:
        return Counter()
    lists = _members(some)
    if matches(pc.list_flatten(lists), _MEMBER).mean() < 0.98:
        return Counter()
    return Counter(pc.list_value_length(lists).to_pylist())


def vector_size(cells: Cells) -> int | None:
    """A few lists of another length are faults for `fedatlas check` to name."""
    lengths = list_lengths(cells)
    for size, count in lengths.most_common(1):
        if count >= 0.95 * lengths.total() or count == lengths.total() - 1 > 2:
            return size
    return None


def units_in(cells: Cells, name: str) -> list[str]:
    """Currency codes, or one unit that all numbers have. A lone letter may be a scale or an id's, as in 5k and A12."""
    some = filled(cells, _SAMPLE)
    parts = _parts(some, _WITH_UNIT)
    before, number, after = (pc.struct_field(parts, key).fill_null("") for key in ("before", "number", "after"))
    marked = blank(before) != blank(after)
    if not marked.any() or (~blank(number) | matches(some, r"\p{Sc}")).mean() < 0.5:
        return []
    units = set(pc.unique(units_of(cells)).to_pylist()) - {""}
    units = {unit for unit in units if not matches(pa.array([unit]), r"\p{Sc}").any()}
    is_money = names_an_amount(name) or matches(number, r"\d[.,]\d\d\b").mean() > 0.5
    # Letters before a whole number make an id, as in INV 1001, and so do letters that touch it, as in 12AB.
    if not (is_money or (blank(before).all() and matches(some, r"\d \pL|\d[^[:ascii:]]")[marked].all())):
        return []
    codes = {unit for unit in units if re.fullmatch("[A-Z]{3}", unit)}
    lead_decimals = blank(after).all() and matches(number, r"[.,]").any()  # as in R 12.50
    unclear = r"[CD][RrBb]\.?" if lead_decimals else r"[CD][RrBb]\.?|[A-Za-z]"
    is_word = len(units) == 1 and not re.fullmatch(unclear, min(units)) and marked.mean() > 0.95
    found = units if is_word else codes
    return sorted(found) if len(found) <= _MOST_UNITS and len(found) >= len(units) / 2 else []


def units_of(cells: Cells) -> Cells:
    """The letters or the currency mark beside each number."""
    mark = rf"[A-Z]{{0,3}}\p{{Sc}}|{_LETTERS}"
    parts = _parts(cells, rf"^[-+(<>=≤≥]* *(?P<before>{mark})?[-+(\d.,' )]+(?P<after>{mark})?[)-]*$")
    return pc.binary_join_element_wise(*(pc.struct_field(parts, key) for key in ("before", "after")), "").fill_null("")


def _parts(cells: Cells, pattern: str) -> Cells:
    """Arrow takes a tenth of a second to compile repeats of any letter, and most columns have few beyond ASCII."""
    others = pc.unique(cells.filter(pc.invert(pc.string_is_ascii(cells)))).to_pylist()
    letters = "".join(filter(str.isalpha, set("".join(others))))
    is_few = len(letters) <= _FEW_LETTERS
    return pc.extract_regex(cells, pattern.replace(r"\pL", f"[A-Za-z{letters}]") if is_few else pattern)


def without_units(cells: Cells, units: Sequence[str]) -> Cells:
    """Each becomes the sign for any currency, which numbers are read with."""
    either = "|".join(re.escape(unit) for unit in sorted(units, key=len, reverse=True))
    cells = pc.replace_substring_regex(cells, rf"^([-+(]*) *(?:{either})", r"\1¤")
    return pc.replace_substring_regex(cells, rf"(?:{either}) *([)-]*)$", r"¤\1")


def _members(cells: Cells) -> Cells:
    """Each cell on its own. A comma is decimal only where something else parts the members."""
    inner = pc.replace_substring_regex(pc.replace_substring_regex(cells, _WRAPPED_MEMBER, r"\1\2\3"), _BRACKETS, r"\1")
    decimal_commas = matches(inner, r"[;|]") | (matches(inner, r"\s") & ~matches(inner, r",\s|\s,|\."))
    inner = pc.if_else(decimal_commas, pc.replace_substring(inner, ",", "."), inner)
    return pc.split_pattern(pc.replace_substring_regex(inner, r"\s*[,;|]\s*|\s+", ","), ",")
