"""The factors of a transaction: its own columns, and what the log held of its two ends at its time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.transactions.log import Layout
from fedatlas.data.transactions.total_columns import COUNT_SPANS, FRAUD_SPANS, periods_in
from fedatlas.data.transactions.transfers import SPANS
from fedatlas.features.phrases import (
    EvidenceQuery,
    FeatureGroup,
    Holder,
    Phrase,
    Pick,
    Side,
    as_score,
    clock,
    column_groups,
    completed,
    duration,
    group_of,
    number,
    own_name,
    percent,
    whole,
    yes_or_no,
)

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: The inputs that set a transaction's own amount against earlier ones go with that amount.
_AMOUNT = ""
#: For the payer and for the payee.
_HOLDERS: tuple[Holder, ...] = ("payer", "payee")
_WAYS: tuple[tuple[Side, str], ...] = (("out", "paid"), ("in", "received"))
_COUNTS: tuple[tuple[str, str, str, Pick], ...] = (
    ("activity", "count", "{verb} {{}} times", "latest"),
    ("counterparties", "partners", "{{}} {kind}", "partners"),
    ("counterparties", "new_partners", "{{}} new {kind}", "partners"),
    ("flow of money", "passes", "{verb} {{}} amounts in a chain", "latest"),
)

#: A factor's name, an input's name, and how it is told.
_Entry = tuple[str, str, str, Callable[[float], float], Callable[[float], str], EvidenceQuery | None]


def log_factors(recipe: Recipe, period: float | None) -> list[FeatureGroup]:
    schema, layout, words = recipe.agreed, Layout(recipe), _Words(recipe, period)
    factors = column_groups(schema.edges.columns, 0, "transaction", recipe)
    taken = sum(len(factor.inputs) for factor in factors)
    for end, holder in enumerate(_HOLDERS):
        inputs = layout.columns["parties"].reshape(2, -1)[end].tolist()
        factors += column_groups(schema.columns, inputs[0], holder, recipe, f"{words.ends[end]}'s ")
        factors.append(group_of(f"{words.ends[end]} is not this site's", [Phrase(inputs[-1], "{}", float, yes_or_no)]))

    # A user's column may be named like one of these inputs, and comes before them or among the parties'.
    parties = set(layout.columns["parties"].tolist())
    index = {name: at for at, name in enumerate(layout.names) if at >= taken and at not in parties}
    measures = defaultdict(list)
    for factor, name, phrase, read, show, behind in words.entries():
        if name in index:
            measures[factor].append(Phrase(index[name], phrase, read, show, behind))
    of_amount = group_of("Amount against earlier ones", measures.pop(_AMOUNT))
    for at, one in enumerate(factors):
        if one.cell and one.cell.holder == "transaction" and one.cell.column.name == schema.edges.amount:
            factors[at] = replace(one, inputs=one.inputs + of_amount.inputs, measures=of_amount.measures)
            break
    else:
        factors.append(of_amount)
    silent = {"Time of day": [index[name] for name in ("hour sine", "hour cosine") if name in index]}
    factors += [group_of(name, own, silent.get(name, ())) for name, own in measures.items()]
    return completed(factors, layout.names)


class _Words:
    """Each `read` here undoes one of `transactions.scales`."""

    def __init__(self, recipe: Recipe, period: float | None) -> None:
        edges, self._horizon = recipe.agreed.edges, Layout(recipe).horizon
        assert edges.time is not None
        self._period = period or edges.time.window / 7
        self._duration, self._column = duration(edges.time), edges.amount or ""
        self._amount = own_name(edges.amount or "amount", recipe.mapping.edges, recipe)
        types = (edges.source_type, edges.target_type) if edges.two_types else (None, None)
        self.ends = [(kind or end).capitalize() for kind, end in zip(types, _HOLDERS, strict=True)]

    def entries(self) -> Iterator[_Entry]:
        yield "Time of day", "hour", "{}", lambda hour: (hour + 2) / 4, clock, None
        yield "Weekday", "weekday", "{}", lambda day: 2 * day + 3, lambda day: _WEEKDAYS[round(day)], None
        yield "Paid to itself", "to itself", "{}", float, yes_or_no, None
        yield "Score at the other site", "the other site's score", "{}", _told_score, number, None
        for end in (0, 1):
            yield from self._of_an_end(end)
            yield from self._of_totals(end)
        yield from self._of_the_pair()
        yield from self._of_patterns()

    def _of_an_end(self, end: int) -> Iterator[_Entry]:
        who, key, unit = self.ends[end], _HOLDERS[end], self._horizon.amount_unit
        sides = [("", *_WAYS[end]), ("opposite_", *_WAYS[1 - end])]
        own_side, long = sides[0][1], self._horizon.length("long")
        for prefix, side, verb in sides:
            phrase, behind = f"last {verb} {{}} before", EvidenceQuery(side, end=end, span=long)
            yield f"{who}'s activity", f"{key}_{prefix}since_last", phrase, self._elapsed, self._wait, behind
        last_known = EvidenceQuery("all", "fraud", end, long)
        yield f"{who}'s known frauds", f"{key}_last_known_fraud", "{} of its latest labels", _share, percent, last_known

        for span in SPANS:
            length = self._horizon.length(span)
            within = f"in {self._duration(length)}"

            def behind_it(side: Side, pick: Pick = "latest", length: float = length) -> EvidenceQuery:
                return EvidenceQuery(side, pick, end, length, self._column)

            for prefix, side, verb in sides:
                kind = "payees" if side == "out" else "payers"
                for factor, name, phrase, pick in _COUNTS:
                    name, phrase = f"{key}_{prefix}{name}_{span}", f"{phrase.format(verb=verb, kind=kind)} {within}"
                    yield f"{who}'s {factor}", name, phrase, _count, whole, behind_it(side, pick)

            earlier, by_value = f"{who}'s earlier {self._amount}", behind_it(own_side, "value")
            mean = f"{key}_mean_amount_{span}"
            yield earlier, mean, f"mean {{}} {within}", lambda log: unit * _units(log), number, by_value
            trend = f"{{}} times as high {within} as in {self._duration(long)}"
            yield earlier, f"{key}_amount_trend_{span}", trend, _ratio, number, by_value
            ratio = f"{{}} times the {who.lower()}'s mean {within}"
            yield _AMOUNT, f"{key}_amount_ratio_{span}", ratio, _ratio, number, behind_it(own_side)
            balance, both = f"{sides[0][2]} {{}} times what it {sides[1][2]} {within}", behind_it("all", "value")
            yield f"{who}'s flow of money", f"{key}_balance_{span}", balance, _balance, _capped, both
            frauds, known = f"{who}'s known frauds", behind_it("all", "fraud")
            yield frauds, f"{key}_frauds_{span}", f"{{}} {within} of labels", _count, whole, known
            yield frauds, f"{key}_fraud_share_{span}", f"{{}} of its labels {within}", _share, percent, known
        middle = self._horizon.length("mid")
        phrase, behind = (
            f"{{}} payers and as many payees in {self._duration(middle)}",
            EvidenceQuery("all", "partners", end, middle),
        )
        yield f"{who}'s counterparties", f"{key}_gather_scatter", phrase, _count, whole, behind

    def _of_totals(self, end: int) -> Iterator[_Entry]:
        key, who = f"{_HOLDERS[end]} at all sites: ", self.ends[end]
        frauds = f"{who}'s known frauds at all sites"
        yield frauds, key + "frauds at their densest", "", lambda _: math.nan, number, None
        here = EvidenceQuery("in", "fraud", end, self._horizon.length("long"))
        for span in sorted({*FRAUD_SPANS, *COUNT_SPANS}):
            periods = periods_in(span, self._horizon, self._period)
            within = f"in {self._duration(periods * self._period)}"
            yield frauds, f"{key}frauds {span}", f"{{}} {within}", partial(_frauds, periods), whole, here
            yield frauds, f"{key}fraud share {span}", f"{{}} of what it received {within}", _share, percent, here
            phrase = f"received {{}} times {within}"
            yield f"{who}'s activity at all sites", f"{key}count {span}", phrase, _total, whole, None

    def _of_the_pair(self) -> Iterator[_Entry]:
        name, long = "Earlier dealings of the two", self._horizon.length("long")
        behind, within = EvidenceQuery("pair", span=long), f"in {self._duration(long)}"
        yield name, "pair_count_long", f"{{}} this way {within}", _count, whole, behind
        yield name, "opposite_pair_count_long", f"{{}} the other way {within}", _count, whole, behind
        yield name, "pair_since_last", "the last this way {} before", self._elapsed, self._wait, behind

    def _of_patterns(self) -> Iterator[_Entry]:
        span = self._horizon.length("mid")
        passed, nearest = "Passes on what the payer received", EvidenceQuery("in", "nearest", 0, span, self._column)
        yield passed, "payer_amount_gap", f"{{}} off the nearest {self._amount} received", _gap, percent, nearest
        yield passed, "payer_chain_depth", "{} hops so far", _hops, whole, nearest
        cycle, path = "Closes a cycle", EvidenceQuery("path", span=span)
        yield (
            cycle,
            "chain_cycle",
            "the amount is back after {} hops",
            lambda hops: _hops(hops) or math.nan,
            whole,
            path,
        )
        for size in (2, 3, 4):
            yield cycle, f"cycles_{size}", f"{{}} of {size} accounts", _count, whole, path
        phrase = "{} other payers of the payee were paid from the same source"
        yield "Scatter and gather", "scatter_gather", phrase, _count, whole, EvidenceQuery("in", "partners", 1, span)

    def _elapsed(self, log: float) -> float:
        return math.inf if log == 4 else max(math.exp(log) - 0.01, 0) * self._horizon.length("short")

    def _wait(self, length: float) -> str:
        return f"over {self._duration(self._horizon.length('long'))}" if math.isinf(length) else self._duration(length)


def _told_score(value: float) -> float:
    return as_score(value) if value else math.nan


def _count(log: float) -> float:
    return math.exp(log + 2) - 1


def _frauds(periods: int, density: float) -> float:
    return max(density, 0) * math.sqrt(periods)


def _total(log: float) -> float:
    return math.expm1(2 * log)


def _units(log: float) -> float:
    """An empty window has no mean."""
    return math.nan if log == -2 else math.expm1(2 * (log + 2))


def _ratio(log: float) -> float:
    return math.exp(log) if log else math.nan


def _balance(log: float) -> float:
    return math.exp(2 * log)


def _capped(ratio: float) -> str:
    """The input does not tell a small side from an empty one."""
    return "over 10" if ratio > 10 else number(ratio, 2)


def _share(value: float) -> float:
    return value / 4


def _gap(log: float) -> float:
    gap = round(math.exp(log - 2.3) - 0.005, 4)
    return abs(gap) if gap < 1 else math.nan


def _hops(value: float) -> float:
    return 2 * value
