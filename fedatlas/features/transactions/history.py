"""A transaction's inputs from the log before it.

A row uses only its own amount and rows of strictly earlier time, with labels only after their delay. Its values are the
same to the bit whatever happens at its time or later, and however parties are numbered and ties are ordered.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fedatlas.features.phrases import EvidenceQuery, Phrase, duration, number, percent, whole
from fedatlas.features.transactions import scales
from fedatlas.features.transactions.lanes import Book
from fedatlas.features.transactions.patterns import NO_SOURCE, PATTERNS, BookTrails, Patterns, chunks, cycle_phrase
from fedatlas.features.transactions.transfers import SPANS, Horizon, Transfers
from fedatlas.features.transactions.windows import Windows
from fedatlas.settings.across import Span

__all__ = ["Horizon", "Transfers", "end_columns", "history_names", "history_phrases", "partner_counts", "write_history"]

_ENDS = ("payer", "payee")


def history_names(horizon: Horizon) -> list[str]:
    ends = [f"{end}_{name}" for end in _ENDS for name in _of_an_end(horizon)]
    return [*ends, *_of_the_pair(horizon), *(PATTERNS if horizon.one_kind else ())]


def end_columns(horizon: Horizon) -> tuple[list[int], list[int]]:
    """The columns that describe the payer's side alone, and the same ones for the payee."""
    names = history_names(horizon)
    payer, payee = ([names.index(f"{end}_{name}") for name in _of_an_end(horizon)] for end in _ENDS)
    return payer, payee


def write_history(transfers: Transfers, horizon: Horizon, out: np.ndarray) -> None:
    """Fill `out`, which has a row for each transfer and a column for each name. Fortran order is fastest."""
    names = history_names(horizon)
    if out.shape != (len(transfers), len(names)):
        raise ValueError(f"The inputs have the shape {(len(transfers), len(names))}, not {out.shape}.")
    columns = dict(zip(names, out.T, strict=True))
    book = Book(transfers, horizon)
    passed = _write_patterns(book, columns) if horizon.one_kind else None
    for lanes, paid, _ in book.blocks():
        size = paid.stop - paid.start
        rows = lanes.rows[:size], lanes.rows[size:]
        for name, end, values in window_columns(Windows(transfers, horizon, lanes, size, passed), horizon, size):
            columns[name][rows[end]] = clipped(values)


def window_columns(windows: Windows, horizon: Horizon, paid: int) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each column's name, its end, and its values at that end's asked events. The first `paid` of them are payers'."""
    for name, one in _of_an_end(horizon).items():
        values = one.compute(windows)
        yield f"payer_{name}", 0, values[:paid]
        yield f"payee_{name}", 1, values[paid:]
    for name, one in _of_the_pair(horizon).items():
        yield name, 0, one.compute(windows)[:paid]


def partner_counts(transfers: Transfers, horizon: Horizon) -> np.ndarray:
    """(2, n): how many the payer has paid, and how many have paid the payee, in the longest window."""
    counts = np.empty((2, len(transfers)), np.int32)
    book = Book(transfers, horizon)
    for lanes, paid, _ in book.blocks():
        size = paid.stop - paid.start
        partners = Windows(transfers, horizon, lanes, size).count_partners("long")
        counts[0, lanes.rows[:size]], counts[1, lanes.rows[size:]] = partners[:size], partners[size:]
    return counts


def _write_patterns(book: Book, columns: dict[str, np.ndarray]) -> np.ndarray:
    """Gives whether each transfer passes on what its payer received."""
    sources = np.empty(len(book.transfers), np.int32)
    patterns = Patterns(BookTrails(book), sources)
    for rows in chunks(len(sources)):
        for name, values in zip(PATTERNS, patterns.columns(rows), strict=True):
            columns[name][rows] = clipped(values)
    return sources != NO_SOURCE


def clipped(values: np.ndarray) -> np.ndarray:
    return np.clip(values.astype(np.float32, copy=False), -scales.LIMIT, scales.LIMIT)


def history_phrases(horizon: Horizon, amount: str) -> Iterator[Phrase]:
    """The phrase of each of `history_names`. `amount` is the column that evidence is sorted by."""

    def bound(phrase: Phrase, end: int, span: Span, opposite: bool = False) -> Phrase:
        """A window's query is `out` for the side of its own end: what a payer paid, and what a payee received."""
        assert phrase.query
        query, paid = phrase.query._replace(end=end, span=horizon.length(span), column=amount), end == opposite
        query = query._replace(side="in") if query.side == "out" and not paid else query
        return phrase._replace(query=query).filled(
            Party=f"${_ENDS[end].capitalize()}",
            party=f"${_ENDS[end]}",
            verb="paid" if paid else "received",
            other_verb="received" if paid else "paid",
            partners="payees" if paid else "payers",
            span=duration(horizon.length(span), dated=horizon.dated),
            long=duration(horizon.length("long"), dated=horizon.dated),
        )

    for end, inputs in ((0, _of_an_end(horizon)), (1, _of_an_end(horizon)), (0, _of_the_pair(horizon))):
        yield from (bound(one.phrase, end, one.span, one.opposite) for one in inputs.values())
    for phrase in PATTERNS.values() if horizon.one_kind else ():
        yield phrase._replace(query=phrase.query and phrase.query._replace(span=horizon.length("mid"), column=amount))


class _Input(NamedTuple):
    compute: Callable[[Windows], np.ndarray]
    phrase: Phrase
    span: Span = "long"
    opposite: bool = False


def _over(
    measure: Callable[..., np.ndarray], phrase: Phrase, *spans: Span, opposite: bool = False
) -> dict[str, _Input]:
    name, options = (f"opposite_{measure.__name__}", {"opposite": True}) if opposite else (measure.__name__, {})
    return {f"{name}_{span}": _Input(partial(measure, span=span, **options), phrase, span, opposite) for span in spans}


def _counting(group: str, text: str, query: EvidenceQuery) -> Phrase:
    return Phrase(group, text, scales.read_count, whole, query)


def _waiting(horizon: Horizon, group: str, text: str, query: EvidenceQuery) -> Phrase:
    def show(short_windows: float) -> str:
        length = duration(min(short_windows, 30) * horizon.length("short"), dated=horizon.dated)
        return f"over {length}" if math.isinf(short_windows) else length

    return Phrase(group, text, scales.read_elapsed, show, query)


@cache
def _of_an_end(horizon: Horizon) -> dict[str, _Input]:
    latest, by_value = EvidenceQuery("out"), EvidenceQuery("out", "value")
    by_partner, known = EvidenceQuery("out", "partners"), EvidenceQuery("all", "fraud")
    count = _counting("$Party's activity", "$verb {} times in $span", latest)
    last = _waiting(horizon, "$Party's activity", "last $verb {} before", latest)
    earlier = partial(Phrase, "$Party's earlier $amount", query=by_value)
    mean = earlier("mean {} in $span", lambda value: horizon.amount_unit * scales.read_amount(value))
    ratio = Phrase("$amount", "{} times the $party's mean in $span", scales.read_ratio, query=latest)
    frauds = _counting("$Party's known frauds", "{} in $span of labels", known)
    share = Phrase(frauds.group, "{} of its labels in $span", scales.read_share, percent, known)
    partners = _counting("$Party's counterparties", "{} $partners in $span", by_partner)
    inputs = {
        **_over(Windows.count, count, *SPANS),
        **_over(Windows.mean_amount, mean, *SPANS),
        **_over(Windows.amount_ratio, ratio, *SPANS),
        "since_last": _Input(Windows.since_last, last),
        **_over(Windows.frauds, frauds, "mid", "long"),
        **_over(Windows.fraud_share, share, "mid", "long"),
    }
    if not horizon.one_kind:
        trend = earlier("{} times as high in $span as in $long", scales.read_ratio)
        return inputs | {
            **_over(Windows.amount_trend, trend, "short", "mid"),
            **_over(Windows.partners, partners, "long"),
            "last_known_fraud": _Input(Windows.last_known_fraud, share._replace(text="{} of its latest labels")),
        }
    new = partners._replace(text="{} new $partners in $span")
    passes = _counting("$Party's flow of money", "$verb {} amounts in a chain in $span", latest)
    balance = Phrase(
        passes.group,
        "$verb {} times what it $other_verb in $span",
        lambda value: math.exp(2 * value),
        lambda ratio: "over 10" if ratio > 10 else number(ratio, 2),  # the input cannot tell a small side from none
        EvidenceQuery("all", "value"),
    )
    both = _counting(partners.group, "{} payers and as many payees in $span", EvidenceQuery("all", "partners"))
    return inputs | {
        **_over(Windows.partners, partners, "mid", "long"),
        **_over(Windows.partners, partners, "mid", opposite=True),
        **_over(Windows.new_partners, new, "mid"),
        **_over(Windows.new_partners, new, "mid", opposite=True),
        **_over(Windows.count, count, "long", opposite=True),
        "opposite_since_last": _Input(partial(Windows.since_last, opposite=True), last, opposite=True),
        **_over(Windows.balance, balance, "short", "mid"),
        **_over(Windows.passes, passes, "mid"),
        **_over(Windows.passes, passes, "mid", opposite=True),
        "gather_scatter": _Input(Windows.gather_scatter, both, "mid"),
    }


@cache
def _of_the_pair(horizon: Horizon) -> dict[str, _Input]:
    count = _counting("Earlier dealings of the two", "{} this way in $span", pair := EvidenceQuery("pair"))
    last = _waiting(horizon, count.group, "the last this way {} before", pair)
    inputs = {**_over(Windows.pair_count, count, "long"), "pair_since_last": _Input(Windows.pair_since_last, last)}
    if horizon.one_kind:
        back = partial(Windows.pair_count, span="mid", opposite=True)
        inputs["cycles_2"] = _Input(back, cycle_phrase("{} of 2 accounts"), "mid")
        inputs |= _over(Windows.pair_count, count._replace(text="{} the other way in $span"), "long", opposite=True)
    return inputs
