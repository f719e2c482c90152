"""Numbers as people and spreadsheets write them."""

from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import (
    Cells,
    as_numpy,
    at,
    filled_rows,
    is_numeric,
    is_text,
    matches,
    replaced,
    rewrite_non_ascii,
    sample,
    text_of,
)
from fedatlas.io.spelling import MISSING_WORDS, plain_digits
from fedatlas.io.table import RawTable
from fedatlas.settings.formats import DecimalMark

MARKS: tuple[DecimalMark, ...] = get_args(DecimalMark)
#: As a pattern, in each of its widths.
COMMA = r"[,\x{FF0C}\x{FE50}\x{FE10}]"

#: What makes a number a bound, as in `> 89`, `<0.01`, `90+` and `90 or older`. It is read as that number.
BOUND = (
    r"(?i)^([<>]=?|=[<>]|[≤≥≦≧⩽⩾]|over|above|under|below|(less|more|greater|older) than) *"
    r"| *(\+|(and|or) (over|above|older|more|under|below|less))$"
)

_TIDYING = (
    (BOUND, ""),
    (r" ?%$", ""),
    (r"^([-+(]*) *([A-Z]{1,3}\$|\p{Sc}) *", r"\1¤"),
    (r" *([A-Z]{2,3}\$|\p{Sc}) *([)-]*)$", r"¤\2"),
    (r"^¤-+[ ?]*$|^-+¤$", "0"),  # the zero of a spreadsheet's accounting format
    (r"^([-+(]*)¤|¤([)-]*)$", r"\1\2"),
    (r"^\((.*)\)$", r"-\1"),
    (r"(\d)[.,]-+$", r"\1"),
    (r"^([\d.,' ]*\d) ?-$", r"-\1"),
    (r"^\+([\d.,])", r"\1"),
)
_SPACED_GROUPS = r"^-?[1-9]\d{0,2}([' ]\d{3})+([.,]\d*)?$"
#: What a spreadsheet shows in place of a value that it could not compute or fit.
SPREADSHEET_ERROR = r"^(#[^\d\s]\S*[!?]|#{2,}|#N/?[A-Z]\w?|Err:\d+)$"
_PLACEHOLDER = rf"{SPREADSHEET_ERROR}|^([-–—−]+|\.+|(?i)n\. ?a\.?)$"


def _grammar(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}})"
    return rf"^-?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"


_GRAMMAR: dict[DecimalMark, str] = {".": _grammar(".", ","), ",": _grammar(",", ".")}


class Parsed(NamedTuple):
    values: np.ndarray  # NaN where missing or bad
    bad: np.ndarray
    #: Cells with two readings that nothing decides between. They are read the commoner way meanwhile.
    ambiguous: np.ndarray
    #: The decimal mark, or the order of day and month, that was used. None if no cell needed one.
    way: str | None = None
    #: Of dates: the cells that name their zone, whose values are in UTC. The others are on the site's clock.
    in_utc: np.ndarray | None = None
    #: Abbreviations that several zones use. They are read as the commonest meanwhile.
    open_zones: tuple[str, ...] = ()


def missing_cells(cells: Cells) -> Cells:
    """Only the few different texts that start with no digit are looked at."""
    if not is_text(cells):
        return pc.is_null(cells, nan_is_null=True)
    unlike_numbers = pc.or_(pc.less(cells, "0"), pc.greater(cells, ":"))
    if not pc.any(unlike_numbers).as_py():
        return unlike_numbers
    texts = pc.unique(cells.filter(unlike_numbers))
    words = pc.is_in(pc.ascii_lower(texts), pa.array(sorted(MISSING_WORDS)))
    return pc.is_in(cells, texts.filter(pc.or_(words, pc.match_substring_regex(texts, _PLACEHOLDER))))


def filled(cells: Cells, most: int) -> Cells:
    """The text of some cells that hold a value."""
    some = text_of(at(cells, filled_rows(cells, most)))
    return some.filter(pc.invert(missing_cells(some)))


def parse_numbers(cells: Cells, usual_mark: DecimalMark | None, *, pinned: bool = False) -> Parsed:
    """Unless `usual_mark` is pinned, it settles only what the column's own values leave open, such as 1,234."""
    ambiguous = np.zeros(len(cells), bool)
    if is_numeric(cells):
        stored = as_numpy(cells.cast(pa.float64(), safe=False))
        return Parsed(np.where(np.isinf(stored), np.nan, stored), np.isinf(stored), ambiguous)
    missing = as_numpy(missing_cells(cells := text_of(cells))).astype(bool)
    text, mark = cells, usual_mark
    values = _cast(replaced(cells, missing, None)) if mark == "." else None
    if values is None:
        text = _tidied(cells)
        fits = {mark: matches(text, grammar) for mark, grammar in _GRAMMAR.items()}
        mark = usual_mark if pinned else _proven_mark(fits) or usual_mark
        if mark is None:
            ambiguous, mark = fits["."] & fits[","] & matches(text, "[.,]"), "."
        plain = pc.replace_substring(pc.replace_substring(text, "," if mark == "." else ".", ""), ",", ".")
        values = as_numpy(pc.if_else(pa.array(fits[mark]), plain, None).cast(pa.float64()))
        values = np.where(matches(cells, "%$"), values / 100, values)
    finite = np.isfinite(values) & ~missing
    marked = any(pc.any(pc.match_substring(text, one)).as_py() for one in _GRAMMAR)
    return Parsed(np.where(finite, values, np.nan), ~finite & ~missing, ambiguous, mark if marked else None)


def proven_mark(table: RawTable) -> DecimalMark | None:
    """The decimal mark that the table's numeric columns agree on."""
    marks = set()
    for cells in filter(is_text, table.stored.values()):
        some = sample(cells.slice(0, 20_000), 1000)
        if not matches(some, "[.,]|[^ -~]").any():  # no mark in any width, and tidying is slow
            continue
        text = _tidied(some)
        fits = {mark: matches(text, grammar) for mark, grammar in _GRAMMAR.items()}
        if 2 * (fits["."] | fits[","]).sum() > matches(text, ".").sum():
            marks.add(_proven_mark(fits))
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def _cast(cells: Cells) -> np.ndarray | None:
    try:
        return as_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _tidied(cells: Cells) -> Cells:
    marks = str.maketrans("−–—’", "---'")
    text = rewrite_non_ascii(cells, lambda cell: plain_digits(cell).translate(marks))
    if matches(text, r"[^\d.,-]|.-$").any():
        for pattern, replacement in _TIDYING:
            text = pc.replace_substring_regex(text, pattern, replacement)
        text = pc.if_else(matches(text, _SPACED_GROUPS), pc.replace_substring_regex(text, "[' ]", ""), text)
    return text


def _proven_mark(fits: dict[DecimalMark, np.ndarray]) -> DecimalMark | None:
    points, commas = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
    return None if not points + commas else "." if points >= commas else ","
