"""Whether a graph would show an example its future, and so must be read as of each example's own time."""

import numpy as np

from fedatlas.data.labels import is_labelled, strata
from fedatlas.data.tables.own_links import example_times, has_several_examples
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import Schema
from fedatlas.data.tables.summaries import summarise

AS_OF_NOTE = "Each example reads only the edges up to its own time, and no message passes along them."
_MOST_OF_A_CLASS = 1000
#: Later edges are a leak if they make a summary's statistic so many times larger, and larger by so much on top.
_TIMES_AS_TELLING, _BEYOND_LUCK = 3, 30


def guarded(schema: Schema, records: Records, *, private: bool = False) -> Schema:
    """The schema with the guards that these records need. Under privacy no row has a say in them."""
    if schema.database or schema.predict == "edges":
        return schema
    apart, is_timed = schema.examples_apart, records.edge_times is not None
    if schema.entity:
        apart = apart or (apart is None if private else has_several_examples(schema, records))
    has_label_times = is_timed and records.label_times is not None
    as_of = schema.as_of_examples or bool(schema.entity and schema.types and (has_label_times or (is_timed and apart)))
    as_of = as_of or (has_label_times and not private and _later_edges_tell(schema, records))
    return schema.model_copy(update={"examples_apart": apart, "as_of_examples": as_of})


def _later_edges_tell(schema: Schema, records: Records) -> bool:
    """Whether what follows a label's time says much about it, as when an account is closed once fraud is found."""
    assert records.label_times is not None
    classes = np.where(is_labelled(records.labels) & ~np.isnan(records.label_times), strata(records.labels), -1)
    chosen = np.zeros(len(records.ids), bool)
    for one in (found := np.unique(classes[classes >= 0])):
        chosen[np.flatnonzero(classes == one)[:_MOST_OF_A_CLASS]] = True
    if len(found) < 2:
        return False
    part = records.subset(accounts := chosen[: records.num_accounts], chosen[records.edges].any(axis=0))
    whole, then = summarise(schema.edges, part), summarise(schema.edges, part, until=example_times(schema, part))
    classes, luck = np.unique(classes[accounts], return_inverse=True)[1], _BEYOND_LUCK + 2 * len(found)
    return any(
        _kruskal_wallis(late.values, classes) > _TIMES_AS_TELLING * _kruskal_wallis(early.values, classes) + luck
        for late, early in zip(whole, then, strict=True)
    )


def _kruskal_wallis(values: np.ndarray, classes: np.ndarray) -> float:
    """Of the first values, one for each of `classes`. Those that are missing rank last."""
    _, positions, counts = np.unique(values[: len(classes)].astype(np.float32), return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[positions] - len(classes) / 2
    return float((np.bincount(classes, ranks) ** 2 / np.bincount(classes)).sum() / (ranks.var() or 1))
