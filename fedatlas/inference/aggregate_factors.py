"""The factors of a database's example: one for each cell, for each column of linked rows, and for each code."""

import math
from collections import defaultdict
from functools import partial

from fedatlas.data.tables.encoding import feature_names
from fedatlas.data.tables.features import columns_in_order, input_names
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.schema import Column
from fedatlas.features.phrases import (
    EvidenceQuery,
    FeatureGroup,
    Phrase,
    column_groups,
    completed,
    group_of,
    number,
    percent,
    unscaled,
)


def aggregate_factors(recipe: Recipe) -> list[FeatureGroup]:
    """A column's aggregates move together, so setting just one of them to its typical value would show little."""
    factors, start = list[FeatureGroup](), 0
    measures, flags = defaultdict[str, list[Phrase]](list), defaultdict[str, list[int]](list)
    for column in columns_in_order(recipe.agreed):
        assert column.feature
        if column.feature.aggregate == "value":
            factors += column_groups([column], start, "account", recipe)
        else:
            subject, _, detail = column.name.rpartition(": ")
            show = percent if column.feature.aggregate == "share" else number
            behind = EvidenceQuery("all", column=column.name)
            measures[subject or detail].append(
                Phrase(start, f"{detail} is {{}}", partial(_value, column), show, behind)
            )
            flags[subject or detail] += [start + 1] if column.missing_flag else []
        start += len(feature_names(column))
    factors += [group_of(subject, own, flags[subject]) for subject, own in measures.items()]
    return completed(factors, input_names(recipe.agreed)[:start])


def _value(column: Column, scaled: float) -> float:
    """An input of exactly 0 stands for no rows, except in a count or a share."""
    is_missing = not scaled and column.feature is not None and column.feature.aggregate not in ("count", "share")
    return math.nan if is_missing else unscaled(column)(scaled)
