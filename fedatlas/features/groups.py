"""A model's inputs in groups that the user knows by name. Each input's phrase comes from the code that computes it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.inputs import columns_in_order, empty_summaries
from fedatlas.features.own_links import lent_columns
from fedatlas.features.phrases import (
    EvidenceQuery,
    FeatureGroup,
    Holder,
    Phrase,
    as_score,
    column_groups,
    grouped,
    number,
    own_codes,
    own_name,
    percent,
    unscaled,
    yes_or_no,
)
from fedatlas.features.summaries import Summary
from fedatlas.features.transactions.history import history_phrases
from fedatlas.features.transactions.log import layout_of, plain_inputs
from fedatlas.features.transactions.total_columns import total_inputs
from fedatlas.io.faults import listed
from fedatlas.schema.columns import feature_names
from fedatlas.schema.definition import Column, Schema


def feature_groups(preprocessor: Preprocessor, period: float | None = None) -> list[FeatureGroup]:
    """Every input that can move a score is in one group. `period` is that of the other sites' totals."""
    if preprocessor.agreed.database:
        return _of_a_database(preprocessor)
    return _of_a_log(preprocessor, period) if preprocessor.agreed.predict == "edges" else _of_a_graph(preprocessor)


def graph_words(schema: Schema) -> dict[str, str]:
    """What phrases call a graph's parts. A typed graph has no accounts and no payments."""
    keys = ("noun", "nodes", "Partners", "partners", "partner", "pay", "pays")
    words = ("transactions", "accounts", "Counterparties", "counterparties", "counterparty", "pay", "pays")
    if schema.is_typed:
        words = ("links", "nodes", "Linked nodes", "linked nodes", "linked node", "link to", "links to")
    return dict(zip(keys, words, strict=True))


def _of_a_database(preprocessor: Preprocessor) -> list[FeatureGroup]:
    """A column's aggregates move together, so setting just one of them to its typical value would show little."""
    groups, phrases, start = list[FeatureGroup](), list[Phrase](), 0
    for column in columns_in_order(preprocessor.agreed):
        assert column.feature
        if column.type != "number" or column.feature.aggregate == "value":
            groups += column_groups([column], start, "account", preprocessor)
        else:
            subject, _, detail = column.name.rpartition(": ")
            show, query = percent if column.feature.aggregate == "share" else number, EvidenceQuery(column=column.name)
            phrase = Phrase(subject or detail, f"{detail} is {{}}", partial(_aggregate, column), show, query)
            phrases += _placed(phrase, column, start)
        start += len(feature_names(column))
    return grouped(groups, phrases)


def _aggregate(column: Column, scaled: float) -> float:
    """An input of exactly 0 stands for no rows, except in a count or a share."""
    is_missing = (
        not scaled and column.feature is not None and column.feature.aggregate not in ("count", "share", "total")
    )
    return math.nan if is_missing else unscaled(column)(scaled)


def _placed(phrase: Phrase, column: Column, start: int) -> Iterator[Phrase]:
    """The phrase for a column's first input. Its other inputs, such as the flag for a blank, have no words."""
    yield phrase._replace(place=start)
    yield from (Phrase(phrase.group, place=start + offset) for offset in range(1, len(feature_names(column))))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Codes(FeatureGroup):
    """A node's codes of one type count as one: a pass over the graph for each code would be too many."""

    codes: tuple[str, ...]

    def told(self, row: np.ndarray, typical: np.ndarray, leads: Sequence[Phrase], exact: Any = None) -> str:
        held = [self.codes[place] for place in np.flatnonzero(row[list(self.inputs)])]
        return f"{self.name}: {listed(held) or self.otherwise}"


def _of_a_graph(preprocessor: Preprocessor) -> list[FeatureGroup]:
    schema, phrases = preprocessor.agreed, list[Phrase]()
    groups = column_groups(columns_in_order(schema), 0, "account", preprocessor)
    start = sum(len(group.inputs) for group in groups)
    for kind in filter(lambda kind: kind.codes, schema.types):
        inputs = range(start, start := start + len(kind.codes))
        groups.append(_Codes(f"Codes of {kind.name}", tuple(inputs), codes=kind.codes))
    for column in lent_columns(schema):
        name, text = f"{column.plain_name} of its {column.of}", "{}" if column.type == "number" else ""
        phrases += _placed(Phrase(name, text, unscaled(column), otherwise="unlike the typical one"), column, start)
        start += len(feature_names(column))
    rest = [_summary_phrase(summary, preprocessor) for summary in empty_summaries(schema)]
    if preprocessor.across.edges == "scores":
        rest.append(Phrase("Score told by its own site", "{}", lambda x: math.nan if x in (0, 1) else as_score(x)))
    else:
        rest.append(Phrase(f"Known only from its {graph_words(schema)['noun']}", "{}", show=yes_or_no))
    return grouped(groups, [*phrases, *(one._replace(place=place) for place, one in enumerate(rest, start))])


def _summary_phrase(summary: Summary, preprocessor: Preprocessor) -> Phrase:
    """The summary's phrase for the input as it is scaled, in the words of the site's own files."""
    edges, mapping, phrase = preprocessor.agreed.edges, preprocessor.mapping.edges, summary.phrase
    scale, query = edges.summaries.get(summary.name, summary), phrase.query or EvidenceQuery()
    is_always_known = summary.is_share or not np.isnan(summary.values).any()

    def read(*inputs: float) -> float:
        values = (value * scale.spread + scale.center for value in inputs)
        return phrase.read(*values) if is_always_known or any(inputs) else math.nan

    noun = (words := graph_words(preprocessor.agreed))["noun"]
    column = next((one for one in edges.columns if one.name == query.column), None)
    return phrase._replace(read=read).filled(
        **words,
        edges={"in": f"incoming {noun}", "out": f"outgoing {noun}"}.get(query.side, noun),
        column=own_name(query.column, mapping, preprocessor),
        code=own_codes(column, mapping)[query.code] if column else "",
    )


def _of_a_log(preprocessor: Preprocessor, period: float | None) -> list[FeatureGroup]:
    schema, edges, layout = preprocessor.agreed, preprocessor.agreed.edges, layout_of(preprocessor)
    groups = column_groups(edges.columns, 0, "transaction", preprocessor)
    types = (edges.source_type, edges.target_type) if edges.two_types else (None, None)
    parties = [(kind or end).capitalize() for kind, end in zip(types, ("payer", "payee"), strict=True)]
    plain, tables = list(plain_inputs(schema).values()), preprocessor.across.tables(noised=False)
    placed = [
        *zip(layout.columns["own"][-len(plain) :], plain, strict=True),
        *zip(layout.columns["totals"], total_inputs(tables, layout.horizon, period).values(), strict=True),
        *zip(layout.columns["history"], history_phrases(layout.horizon, edges.amount or ""), strict=True),
    ]
    holders: tuple[Holder, ...] = ("payer", "payee")
    for holder, party, inputs in zip(holders, parties, layout.columns["parties"].reshape(2, -1), strict=True):
        groups += column_groups(schema.columns, int(inputs[0]), holder, preprocessor, f"{party}'s ")
        placed.append((inputs[-1], Phrase(f"{party} is not this site's", "{}", show=yes_or_no)))
    told = Phrase("Score at the other site", "{}", lambda value: as_score(value) if value else math.nan)
    placed += [(place, told) for place in layout.columns["score"]]
    words = {"amount": own_name(edges.amount or "amount", preprocessor.mapping.edges, preprocessor)}
    for end, party in zip(holders, parties, strict=True):
        words |= {end.capitalize(): party, end: party.lower()}
    return grouped(groups, [phrase.filled(**words)._replace(place=int(place)) for place, phrase in placed])
