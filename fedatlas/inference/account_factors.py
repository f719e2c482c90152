"""The factors of an account: its own columns, and what its transactions come to."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedatlas.data.tables.encoding import feature_names
from fedatlas.data.tables.faults import listed
from fedatlas.data.tables.features import columns_in_order, empty_summaries, input_names
from fedatlas.data.tables.own_links import lent_columns
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.schema import Column, EdgeTime
from fedatlas.features.phrases import (
    EvidenceQuery,
    FeatureGroup,
    Phrase,
    Side,
    as_score,
    clock,
    column_groups,
    completed,
    day,
    duration,
    group_of,
    number,
    own_codes,
    own_name,
    percent,
    unlogged,
    unscaled,
    whole,
    yes_or_no,
)


def account_factors(recipe: Recipe) -> list[FeatureGroup]:
    schema, inputs = recipe.agreed, _Inputs(recipe)
    factors = column_groups(columns_in_order(schema), 0, "account", recipe)
    factors += _of_own_links(recipe)
    sides: tuple[Side, ...] = ("in", "out") if schema.edges.directed else ("all",)
    for side in sides:
        factors += inputs.of_structure(side)
        factors += [inputs.of_column(side, column) for column in schema.edges.columns]
        factors += inputs.of_timing(side, schema.edges.time) if schema.edges.time else ()
    factors += inputs.of_both_sides() if schema.edges.directed else ()
    names = input_names(schema)
    place = group_of("Known only from its transactions", [Phrase(len(names) - 1, "{}", float, yes_or_no)])
    if recipe.across.edges == "scores":
        told = Phrase(len(names) - 1, "{}", lambda value: math.nan if value in (0, 1) else as_score(value))
        place = group_of("Score told by its own site", [told])
    return completed([*factors, place], names)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Codes(FeatureGroup):
    """A node's codes of one type count as one: a pass over the graph for each code would be too many."""

    codes: tuple[str, ...]

    def told(self, row: np.ndarray, typical: np.ndarray, exact: Any = None) -> str:
        held = [self.codes[place] for place in np.flatnonzero(row[list(self.inputs)])]
        return f"{self.name}: {listed(held) or self.otherwise}"


def _of_own_links(recipe: Recipe) -> Iterator[FeatureGroup]:
    schema = recipe.agreed
    start = sum(len(feature_names(column)) for column in schema.columns)
    for kind in schema.types:
        inputs = range(start, start := start + len(kind.codes))
        yield _Codes(f"Codes of {kind.name}", tuple(inputs), codes=kind.codes)
    for column in lent_columns(schema):
        inputs = range(start, start := start + len(feature_names(column)))
        factor = group_of(f"{column.plain_name} of its {column.of}", (), inputs)
        if column.type == "number":
            mean = Phrase(inputs[0], "{}", unscaled(column))
            factor = group_of(factor.name, [mean], inputs[1:])
        yield replace(factor, otherwise="unlike the typical one")


class _Inputs:
    """The summaries of an account's edges, by name."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._edges, self._mapping = recipe, recipe.agreed.edges, recipe.mapping.edges
        edge = "links" if recipe.agreed.types else "transactions"
        self._sides = {"in": f"incoming {edge}", "out": f"outgoing {edge}", "all": edge}
        summaries = list(empty_summaries(recipe.agreed))
        first = len(input_names(recipe.agreed)) - 1 - len(summaries)
        self._summaries = {summary.name: (index, summary) for index, summary in enumerate(summaries, first)}

    def of_structure(self, side: Side) -> Iterator[FeatureGroup]:
        count = self._measure(f"{side} count", "{} in all", math.expm1, whole, EvidenceQuery(side), defined=True)
        behind = EvidenceQuery(side, "partners")
        partners = self._measure(f"{side} partners", "{} counterparties", math.expm1, whole, behind, defined=True)
        repeats = self._measure(f"{side} repeats", "{} for each counterparty", math.exp, number, behind)
        yield group_of(f"Number of {self._sides[side]}", [count, partners, repeats])
        outside = self._share(f"{side} outside", "{}", EvidenceQuery(side, "outside"))
        yield group_of(f"Share of {self._sides[side]} with other sites' accounts", [outside])

    def of_column(self, side: Side, column: Column) -> FeatureGroup:
        name, key = (
            f"{own_name(column.name, self._mapping, self._recipe)} of {self._sides[side]}",
            f"{side} {column.name}",
        )
        measures, silent = [], []
        if column.type == "text":
            silent = [self._summaries[f"{side} {part}"][0] for part in feature_names(column)]
            return replace(group_of(name, (), silent), otherwise="the wording")
        behind = EvidenceQuery(side, "value", column=column.name)
        if column.type == "category":
            for code, (part, text) in enumerate(
                zip(feature_names(column), own_codes(column, self._mapping), strict=False)
            ):
                measures.append(
                    self._share(f"{side} {part}", f"{{}} are {text}", behind._replace(pick="code", code=code))
                )
        elif column.type == "boolean":
            measures.append(self._measure(key, "{} are yes", lambda mean: (mean + 1) / 2, percent, behind))
        else:
            show = day if column.type == "date" else number
            mean = "geometric mean {}" if column.scale == "log" else "mean {}"
            for part, phrase in (("most", "highest {}"), ("least", "lowest {}"), ("mean", mean)):
                measures.append(self._measure(f"{key} {part}", phrase, unscaled(column), show, behind))
            silent = [self._summaries[f"{key} deviation"][0]]
        if column.type == "number":
            unit = column.unit if column.scale == "log" else column.spread
            measures.append(self._measure(f"{key} total", "total {}", lambda log: unlogged(log, unit), number, behind))
        if column.missing_flag:
            measures.append(self._share(f"{key} missing", "{} are blank", EvidenceQuery(side)))
        return group_of(name, measures, silent)

    def of_timing(self, side: Side, time: EdgeTime) -> Iterator[FeatureGroup]:
        def length(log: float) -> float:
            return unlogged(log, time.window)

        show, phrases = duration(time), {"since last": "the last {} ago", "since first": "the first {} ago"}
        measures = [
            self._measure(f"{side} time {part}", phrase, length, show, EvidenceQuery(side))
            for part, phrase in (phrases | {"active": "spread over {}"}).items()
        ]
        phrase, behind = f"{{}} within {show(time.window)}", EvidenceQuery(side, "burst", span=time.window)
        measures.append(self._measure(f"{side} burst", phrase, math.expm1, whole, behind, defined=True))
        yield group_of(f"Timing of {self._sides[side]}", measures, [self._summaries[f"{side} time deviation"][0]])
        if time.type == "date":
            sine, cosine = (self._share(f"{side} hour {wave}", "", EvidenceQuery(side)) for wave in ("sine", "cosine"))

            def hour(up: float, across: float) -> float:
                return math.atan2(sine.read(up), cosine.read(across)) / math.tau if up or across else math.nan

            mean = Phrase(sine.place, "around {}", hour, clock, EvidenceQuery(side), (cosine.place,))
            yield group_of(f"Time of day of {self._sides[side]}", [mean])

    def of_both_sides(self) -> Iterator[FeatureGroup]:
        two_way = self._share("two-way partners", "{} of those that it pays", EvidenceQuery("all", "two-way"))
        yield group_of("Counterparties that also pay it", [two_way])
        for column in self._edges.columns:
            if column.type == "number":
                behind = EvidenceQuery("all", "value", column=column.name)
                net = self._measure(f"net {column.name}", "{} is incoming", lambda net: (net + 1) / 2, percent, behind)
                name = f"{own_name(column.name, self._mapping, self._recipe)} in against out"
                yield replace(group_of(name, [net]), otherwise="as much comes in as goes out")

    def _share(self, name: str, phrase: str, behind: EvidenceQuery) -> Phrase:
        return self._measure(name, phrase, float, percent, behind, defined=True)

    def _measure(
        self,
        name: str,
        phrase: str,
        read: Callable[[float], float],
        show: Callable[[float], str],
        behind: EvidenceQuery,
        *,
        defined: bool = False,
    ) -> Phrase:
        """Unless it is `defined` without edges, an input of exactly 0 stands for no value."""
        index, summary = self._summaries[name]
        scale = self._edges.summaries.get(name, summary)

        def read_input(value: float) -> float:
            return read(value * scale.spread + scale.center) if value or defined else math.nan

        return Phrase(index, phrase, read_input, show, behind)
