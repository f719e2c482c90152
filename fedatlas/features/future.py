"""Keeping the future from a graph's examples: which guards a site needs, and what each node may read under them."""

from typing import NamedTuple

import numpy as np

from fedatlas.features.own_links import entities_of, within_an_entity
from fedatlas.features.records import Records
from fedatlas.features.summaries import end_of
from fedatlas.schema.definition import NODE_TYPE, Schema


class Visibility(NamedTuple):
    """What each node of a graph may learn."""

    #: (2, edges): whether each edge counts among the inputs of its source, and of its target.
    reads: np.ndarray
    #: The same for the messages that the other end sends along it.
    hears: np.ndarray
    #: For each node, the time as of which it is read. It is infinite for one that is read as of now.
    until: np.ndarray

    @classmethod
    def of(cls, schema: Schema, records: Records) -> "Visibility":
        ends, until = records.edges, np.full(len(records.ids), np.inf)
        reads = hears = np.broadcast_to(True, ends.shape)
        if not schema.is_guarded:
            return cls(reads, hears, until)
        is_scored = _is_scored(schema, records)
        is_shared = ~is_scored if records.entities is None else ~is_scored & (entities_of(records) == "")
        if schema.types:  # a code would tell a visit of the other visits that have it, its patient's among them
            reads = reads & (~is_shared[ends] | is_shared[ends[::-1]])
        if schema.examples_apart:  # and a patient would tell it how many visits follow
            within = within_an_entity(records)
            reads, hears = reads & ~(within & is_scored[ends].all(axis=0)), hears & ~within
        if schema.as_of_examples and records.edge_times is not None:
            # A shared node speaks to examples of all times, so it knows nothing that has a time. No other speaks.
            until = np.where(is_scored, _example_times(schema, records), np.where(is_shared, -np.inf, np.inf))
            times, limits = records.edge_times, until[ends]
            # A visit's codes have its very time, or none. An account's edge of its label's time may follow the label.
            is_known = ~(times > limits) if schema.is_typed else (times < limits) | (limits == np.inf)
            reads, hears = reads & is_known, hears & is_shared[ends[::-1]]
        return cls(reads, reads & hears, until)

    def ages_from(self, schema: Schema, records: Records, end: float | None = None) -> np.ndarray | float | None:
        """For `summarise`. `end` stands for now, which is otherwise where the data ends."""
        if records.edge_times is None or not schema.as_of_examples:
            return end
        return np.where(self.until < np.inf, self.until, end_of(records.edge_times) if end is None else end)


def guarded(schema: Schema, records: Records, *, private: bool = False) -> Schema:
    """The schema with the guards that these records need. Under privacy no row has a say in them.

    Whenever examples and edges have times, each example is read as of its own, unless the schema says otherwise.
    """
    if schema.database or schema.predict == "edges":
        return schema
    apart, as_of = schema.examples_apart, schema.as_of_examples
    if schema.entity:
        apart = apart or (apart is None if private else _has_several_examples(schema, records))
    examples_have_times = records.label_times is not None or (apart and schema.types)
    if as_of is None and examples_have_times and records.edge_times is not None:
        as_of = True
    return schema.model_copy(update={"examples_apart": apart, "as_of_examples": as_of})


def reading_notes(schema: Schema, records: Records) -> list[str]:
    """What a person is told of the edges that an example reads, under a `guarded` schema."""
    if schema.as_of_examples:
        return ["Each example reads only the edges known at its time, and no message passes between examples."]
    if schema.as_of_examples is False and records.label_times is not None and records.edge_times is not None:
        return ["A node reads the edges up to its split's end, even those after its own label, which may flatter it."]
    return []


def _is_scored(schema: Schema, records: Records) -> np.ndarray:
    places = [place for place, kind in enumerate(schema.types) if kind.scored]
    scored = np.isin(records.values[NODE_TYPE], places) if schema.types else np.ones(records.num_accounts, bool)
    return np.pad(scored, (0, len(records.ids) - records.num_accounts))


def _example_times(schema: Schema, records: Records) -> np.ndarray:
    """Each node's label's time, or else now. Of a person's examples with no label times, that of its latest edge."""
    times = np.full(len(records.ids), np.inf)
    if records.label_times is not None:
        times[: records.num_accounts] = np.nan_to_num(records.label_times, nan=np.inf)
    elif schema.examples_apart and schema.types:
        np.fmax.at(times := -times, records.edges.ravel(), np.tile(np.asarray(records.edge_times), 2))
    return times


def _has_several_examples(schema: Schema, records: Records) -> bool:
    """Whether some person has several nodes that get a score, in a graph that has edges."""
    people = entities_of(records)[_is_scored(schema, records)]
    return bool(records.edges.size and len(set(people) - {""}) < (people != "").sum())
