"""Columns of quantities. Digits that only name things, such as merchant codes and ids, are not among them."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedatlas.io.cells import Cells, distinct, is_numeric, matches
from fedatlas.io.faults import Fault, listed
from fedatlas.io.numbers import BOUND, MARKS, Parsed, filled, parse_numbers
from fedatlas.io.spelling import names_an_amount, words
from fedatlas.schema import names
from fedatlas.schema.columns.base import Entry, Parser, Sample, Written, mostly_fit
from fedatlas.schema.definition import Column
from fedatlas.schema.public import number_scale
from fedatlas.schema.shapes.cells import list_lengths

_ENOUGH_TO_TELL, _FEW, _MOST_UNNAMED_CODES = 20, 10, 40
_ID_NAME = re.compile(r"(^|[ _.-])(id|no|nr|number|index|key|ref)$|^unnamed|^\(column", re.IGNORECASE)
#: The last word of the name of a column of codes. Those of the first kind may have a point, as 250.01 has.
_DOTTED_CODE = r"(icd|diag|diagnosis|dx|nace|snomed|loinc)\d*|(zip|post|postal|diag|icd\d*|drug|item)?code|cd"
_WHOLE_CODE = (
    r"mcc|mccs|zip\d?|plz|bin|iin|blz|bic|sic|naics|cpt\d?|hcpcs|drg|ndc|rxcui|rxnorm|fips|npi|sku|ean|upc|port"
    r"|type|kind|category|cat|region|district|county|country|state|branch|store|ward|site|channel|currency|race"
    r"|ethnicity|occupation|industry|department|dept|provider|merchant|terminal|bank|concept"
)
_MEASURES = frozenset(
    {"n", "num", "number", "count", "cnt", "total", "sum", "avg", "mean", "max", "min", "per", "by", "of", "at", "in"}
    | {"to", "from", "since", "age", "days", "years", "time", "distance", "share", "rate", "score", "lines"}
)


class Number(Written):
    name, ways, misfit = "number", MARKS, ("Not a number", "Correct it or give it a value under `codes`")

    def infer(self, sample: Sample) -> Entry | None:
        is_figures = mostly_fit(sample.no_number) or _has_placeholders(sample)
        if not (sample.is_stated or (is_figures and not _has_bands(sample) and not _are_answers(sample))):
            return None
        values = self.read(sample.parser, sample.stored, sample.name).values
        values, people = values[~np.isnan(values)], sample.people[~np.isnan(values)]
        if not (sample.is_stated or names_an_amount(sample.name)):
            if matches(sample.filled, r"^0\d+$").any():
                return None
            if reason := _why_only_rows(sample.name, values):
                return reason
            if holds_codes(sample.name, values):
                return None
        return {"missing_flag": sample.has_missing, **number_scale(values, people)}

    def read(self, parser: Parser, cells: Cells, source: str) -> Parsed:
        if is_numeric(cells):
            return parse_numbers(cells, None)
        if pin := parser.pin(source, MARKS):
            return self.read_pinned(parser, cells, pin)
        if files := parser.files_with(source):
            return self._as_each_file_shows(parser, cells, source, files)
        if parser.table.separator is None:
            return parse_numbers(cells, ".")
        by_convention = parser.point_is_decimal and not matches(cells, ",").any()
        return parse_numbers(cells, parser.decimal_mark or ("." if by_convention else None))

    def read_as(self, parser: Parser, cells: Cells, way: Any) -> Parsed:
        return parse_numbers(cells, way, pinned=True)

    def _as_each_file_shows(self, parser: Parser, cells: Cells, source: str, files: list[Parser]) -> Parsed:
        alone = [self.read(file, file.cells(file.table.require(source), source), source) for file in files]
        marks: set[Any] = {None if one.ambiguous.any() else one.way for one in alone if one.way}
        if len(marks) < 2 and None not in marks:
            return parse_numbers(cells, next(iter(marks), None))
        point, comma = (self.read_as(parser, cells, mark).values for mark in MARKS)
        return parse_numbers(cells, None)._replace(ambiguous=np.abs(point - comma) > 0)

    def check(self, parser: Parser, source: str, column: Column, parsed: Parsed) -> Iterator[Fault]:
        yield from super().check(parser, source, column, parsed)
        problem = "The mark in {} could be decimal or could group thousands."
        remedy = (
            "Name the decimal mark with --decimal, or as `decimal` in mapping.yaml. "
            f"For this column alone, give --format {shlex.quote(f'{source}=,')} or {shlex.quote(f'{source}=.')}"
        )
        yield from parser.table.fault(source, parsed.ambiguous, problem, remedy, needs_option=True)


def holds_codes(name: str, values: np.ndarray) -> bool:
    """Whether these numbers name things, as the column's name says, or as a few long and uneven values show."""
    if not len(values) or names_an_amount(name):
        return False
    *before, last = [word for word in words(name) if not word.isdigit()] or [""]
    are_whole = not (values % 1).any() and values.min() >= -1
    if are_whole and names.is_code(name):
        return True
    if _MEASURES & {*before, last} or names.is_offset(name) or names.is_time(name):
        return False
    codes = np.unique(values[values > 0])
    repeats = len(values) >= 3 * len(codes)
    if re.fullmatch(_DOTTED_CODE, last) or (are_whole and repeats and re.fullmatch(_WHOLE_CODE, last)):
        return True
    if not (are_whole and 3 < len(codes) <= min(_MOST_UNNAMED_CODES, len(values) / 10)):
        return False
    is_round = (codes % 5 == 0) | (codes % 8 == 0) | (codes % 10 == 9)
    are_years = codes[0] >= 1900 and codes[-1] <= 2100
    return bool(codes[0] >= 1000 and np.ptp(codes) > 20 * len(codes) and is_round.mean() < 0.7 and not are_years)


def placeholders_in(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """For each of a table's columns that has one: the number that stands for a missing value.

    A column of few values cannot show it, as -1 beside 0 and 1 does not. It then goes by the table's other columns.
    """
    columns = {name: values[~np.isnan(values)] for name, values in columns.items()}
    found = {name: value for name, values in columns.items() if (value := _placeholder(name, values))}
    for value, count in Counter(found.values()).items():
        if value < 0 and count >= 3:
            found |= {name: value for name, values in columns.items() if set(values[values < 0]) == {value}}
    return found


def _placeholder(name: str, values: np.ndarray) -> float | None:
    """A -1, or a run of nines, that is common and stands apart from many other values."""
    different, counts = np.unique(values, return_counts=True)
    if len(different) <= _FEW + 1:
        return None
    for end, nearest in ((0, 1), (-1, -2)):
        value, others = float(different[end]), np.delete(different, end)
        if not re.fullmatch(r"-1|-?9{2,}(\.9+)?|-9", f"{value:.12g}") or counts[end] < max(_FEW, len(values) / 100):
            continue
        is_the_only_negative = value < 0 <= others[0] and (others[0] > 0 or counts[end] > 3 * counts[nearest])
        is_far = abs(value - different[nearest]) > np.ptp(others) and not (value > 0 and names.adds_up(name))
        if is_the_only_negative or is_far:
            return value
    return None


def why_no_number(parser: Parser, name: str) -> str | None:
    """The reason, for a column that looks like numbers or times and is not read as such."""
    cells = filled(parser.table.stored[name], 2000)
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
    return unread_quantities(name, cells)


def unread_quantities(name: str, cells: Cells) -> str | None:
    """The reason, if the cells are quantities in a form that is not read, such as `5k`."""
    if len(distinct(cells)[0]) <= min(_FEW, len(cells) / 2) or holds_codes(name, np.zeros(1)):
        return None
    is_amount = names_an_amount(name) and matches(cells, r"^\D{0,8}\d[\d,.' ]*\D{0,8}$").mean() > 0.5
    is_figure = matches(cells, r"^[-+(]?\p{Sc}?([\d,' ]*\d[.,]\d+[^\d.]{0,8}|\d+ ?[kKMB])$").mean() > 0.3
    if (is_amount or is_figure) and len(odd := cells.filter(parse_numbers(cells, ".").bad)):
        return f"it looks like numbers, but {listed(distinct(odd)[0][:3])} cannot be read as one"
    return None


def _has_placeholders(sample: Sample) -> bool:
    """Whether it has many different numbers, and a word or two such as "pending" however often."""
    others, numbers = (sample.filled.filter(mask) for mask in (sample.no_number, ~sample.no_number))
    if not len(numbers) or len(distinct(others)[0]) > 3 or matches(others, r"\d").any():
        return False
    is_varied = len(distinct(numbers)[0]) > _FEW or matches(numbers, r"[.,]\d").mean() > 0.5
    return is_varied or names_an_amount(sample.name)


def _has_bands(sample: Sample) -> bool:
    """Whether its bounds name classes, as `<30` and `>30` do, and are not the ends of a scale, as `> 89` is."""
    bounds = sum(bool(re.search(BOUND, text)) for text in sample.texts[:_MOST_UNNAMED_CODES])
    has_ranges = bounds and matches(sample.filled, r"\d ?(-|–|to) ?\d").any() and sample.no_number.any()
    return len(sample.texts) < _MOST_UNNAMED_CODES and bool(has_ranges or 2 * bounds >= len(sample.texts) > 0)


def _are_answers(sample: Sample) -> bool:
    """Whether it has a few numbers, and words too often for typing errors, as grades 9 to 12 have beside "other"."""
    numbers = sample.filled.filter(~sample.no_number)
    return sample.no_number.sum() >= _FEW >= len(distinct(numbers)[0]) and not names_an_amount(sample.name)


def _why_only_rows(name: str, values: np.ndarray) -> str | None:
    if len(values) < _ENOUGH_TO_TELL or (values % 1).any():
        return None
    if values.min() in (0, 1) and (np.diff(values) == 1).all():
        return "it only numbers the rows"
    is_id = _ID_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    count = len(np.unique(values))
    if is_id and count > (0.5 * len(values) if names.is_code(name) else len(values) - 1):
        return "it has the name of an id, and another whole number in most rows"
    return None
