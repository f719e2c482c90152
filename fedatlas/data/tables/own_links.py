"""The inputs of a typed graph that follow from one node's, or one person's, own links.

They are its public codes, and with an entity also the columns and codes of that person's linked nodes of other types.
So a model that reads a lone row still sees a visit's diagnoses and its patient's age.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from fedatlas.data.graph import simple_adjacency
from fedatlas.data.tables.cells import as_numpy
from fedatlas.data.tables.encoding import feature_names
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import NODE_TYPE, Column, Schema
from fedatlas.features.ranges import Timeline, rows_in_ranges

#: A node with more codes than this has each count for less, so that they do not swamp its other inputs.
_USUAL_CODES = 8


def code_ids(schema: Schema) -> list[str]:
    return [kind.node_id(code) for kind in schema.types for code in kind.codes]


def lent_columns(schema: Schema) -> list[Column]:
    """Those that a person's nodes lend each other."""
    codes = {kind.name for kind in schema.types if kind.codes}
    lenders = {kind.name for kind in schema.types if set(schema.scored_types) - {kind.name}} - codes
    return [column for column in schema.columns if column.of in lenders and column.role == "own" and schema.entity]


def own_link_names(schema: Schema) -> list[str]:
    return [*code_ids(schema), *(f"linked {name}" for column in lent_columns(schema) for name in feature_names(column))]


def own_link_inputs(
    schema: Schema, records: Records, blocks: dict[str, sparse.csr_array], until: np.ndarray | None
) -> list[sparse.csr_array]:
    """`blocks` are the inputs of each column, with a row for every node. `until` is as for `summarise`."""
    if not schema.types:
        return []
    count, places, lent = len(records.ids), _code_places(schema, records), []
    until = np.full(count, np.inf) if until is None else until
    times = np.full(records.edges.shape[1], np.nan) if records.edge_times is None else records.edge_times
    ends, times = np.hstack([records.edges, records.edges[::-1]]), np.tile(np.nan_to_num(times, nan=-np.inf), 2)
    readers = holders = np.arange(count)
    if records.entities is not None:
        types, own = (
            records.values[NODE_TYPE],
            ends[:, np.tile(_within_an_entity(records), 2) & (times <= until[ends[0]])],
        )
        around = simple_adjacency(own[::-1, types[own[0]] != types[own[1]]], count, symmetric=False)
        readers, holders = np.hstack([[readers, holders], around.nonzero()])
        for column in lent_columns(schema):
            is_lender = np.zeros(count, np.float32)
            is_lender[: len(types)] = types == [kind.name for kind in schema.types].index(str(column.of))
            lent.append(_scaled_rows(around @ blocks[column.name], 1 / (around @ is_lender).clip(1)))
    # A node's own links may have its very time. Those of its person's other nodes must be earlier.
    timeline = Timeline(np.where(places[ends[1]] >= 0, ends[0], -1), times)
    latest = np.where(readers == holders, until[readers], np.nextafter(until[readers], -np.inf))
    starts, stops, codes = timeline.starts(holders), timeline.ends(holders, latest), np.flatnonzero(places >= 0)
    readers = np.concatenate([readers.repeat(stops - starts), codes])
    codes = np.concatenate([ends[1, timeline.rows[rows_in_ranges(starts, stops)]], codes])
    held = sparse.csr_array((np.ones(len(codes), np.float32), (readers, places[codes])), (count, len(code_ids(schema))))
    held = held.sign()
    return [_scaled_rows(held, (_USUAL_CODES / held.sum(axis=1).clip(_USUAL_CODES)) ** 0.5), *lent]


def example_times(schema: Schema, records: Records) -> np.ndarray:
    """For each node, the time as of which it is read. That is its label's, or with no label times its latest edge's.

    It is infinite for a node that gets no score, and for one whose label's time is blank, which is read as of now.
    """
    times = np.full(len(records.ids), np.inf if records.label_times is not None else -np.inf)
    if records.label_times is not None:
        times[: records.num_accounts] = np.nan_to_num(records.label_times, nan=np.inf)
    elif records.edge_times is not None:
        np.fmax.at(times, records.edges.ravel(), np.tile(records.edge_times, 2))
    return np.where(_is_scored(schema, records), times, np.inf)


def has_several_examples(schema: Schema, records: Records) -> bool:
    """Whether some person has several nodes that get a score, in a graph that has edges."""
    if records.entities is None or not records.edges.size:
        return False
    people = records.entities[_is_scored(schema, records)[: records.num_accounts] & (records.entities != "")]
    return len(set(people)) < len(people)


def kept_apart(schema: Schema, records: Records, *, passing_messages: bool) -> Records:
    """Without the edges by which an example could learn of its person's other examples, which may come later.

    Those are the edges between two of them. For messages they are all edges within a person, since a visit would hear
    from its patient how many visits follow. It still has the patient's columns and codes among its own inputs.
    Where each example has a time of its own, no edge carries a message, since its neighbours know of later ones.
    """
    if passing_messages and schema.as_of_examples:
        kept = np.zeros(records.edges.shape[1], bool)
    elif schema.examples_apart:
        joins_examples = _is_scored(schema, records)[records.edges].all(axis=0)
        kept = ~(_within_an_entity(records) & (passing_messages | joins_examples))
    else:
        return records
    values = {name: values[kept] for name, values in records.edge_values.items()}
    times = None if records.edge_times is None else records.edge_times[kept]
    return replace(records, edges=records.edges[:, kept], edge_values=values, edge_times=times)


def _is_scored(schema: Schema, records: Records) -> np.ndarray:
    places = [place for place, kind in enumerate(schema.types) if kind.scored]
    scored = np.isin(records.values[NODE_TYPE], places) if schema.types else np.ones(records.num_accounts, bool)
    return np.pad(scored, (0, len(records.ids) - records.num_accounts))


def edges_of_one_entity(schema: Schema, records: Records) -> np.ndarray:
    """Those between two nodes of one person, and those between a person's node and a public code."""
    is_someones, is_code = _entities(records) != "", _code_places(schema, records) >= 0
    return _within_an_entity(records) | (is_someones[records.edges] & is_code[records.edges[::-1]]).any(axis=0)


def _within_an_entity(records: Records) -> np.ndarray:
    names, numbers = np.unique(_entities(records), return_inverse=True)
    source, target = numbers[records.edges]
    return (source == target) & (names != "")[source]


def _entities(records: Records) -> np.ndarray:
    assert records.entities is not None
    return np.concatenate([records.entities, np.full(len(records.ids) - records.num_accounts, "", object)])


def _code_places(schema: Schema, records: Records) -> np.ndarray:
    """-1 for a node that is no code of the agreed lists."""
    found = pc.index_in(pa.array(records.ids, pa.string()), pa.array(code_ids(schema), pa.string()))
    return as_numpy(found.fill_null(-1))


def _scaled_rows(rows: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors.astype(np.float32)) @ rows)
