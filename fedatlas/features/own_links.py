"""The inputs of a typed graph that follow from one node's, or one person's, own links.

They are its public codes, and with an entity also the columns and codes of that person's linked nodes of other types.
So a model that reads a lone row still sees a visit's diagnoses and its patient's age.
"""

import numpy as np
from scipy import sparse

from fedatlas.data.graph import simple_adjacency
from fedatlas.features.ranges import Timeline, rows_in_ranges
from fedatlas.features.records import Records
from fedatlas.io.cells import positions_of
from fedatlas.schema.columns import feature_names
from fedatlas.schema.definition import NODE_TYPE, Column, Schema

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
    schema: Schema, records: Records, blocks: dict[str, sparse.csr_array], reads: np.ndarray, until: np.ndarray
) -> list[sparse.csr_array]:
    """`blocks` are the inputs of each column, with a row for every node. `reads` and `until` are a `Visibility`'s."""
    count, places, lent = len(records.ids), _code_places(schema, records), []
    times = np.full(records.edges.shape[1], np.nan) if records.edge_times is None else records.edge_times
    ends, times = np.hstack([records.edges, records.edges[::-1]]), np.tile(np.nan_to_num(times, nan=-np.inf), 2)
    readers = holders = np.arange(count)
    if records.entities is not None:
        types, own = records.values[NODE_TYPE], ends[:, (reads & within_an_entity(records)).ravel()]
        around = simple_adjacency(own[::-1, types[own[0]] != types[own[1]]], count, symmetric=False)
        readers, holders = np.hstack([[readers, holders], around.nonzero()])
        for column in lent_columns(schema):
            is_lender = np.zeros(count, np.float32)
            is_lender[: len(types)] = types == [kind.name for kind in schema.types].index(str(column.of))
            lent.append(_scaled_rows(around @ blocks[column.name], 1 / (around @ is_lender).clip(1)))
    # The links of its person's other nodes must be earlier than a node's time.
    timeline = Timeline(np.where((places[ends[1]] >= 0) & reads.ravel(), ends[0], -1), times)
    latest = np.where(readers == holders, np.inf, np.nextafter(until[readers], -np.inf))
    starts, stops, codes = timeline.starts(holders), timeline.ends(holders, latest), np.flatnonzero(places >= 0)
    readers = np.concatenate([readers.repeat(stops - starts), codes])
    codes = np.concatenate([ends[1, timeline.rows[rows_in_ranges(starts, stops)]], codes])
    held = sparse.csr_array((np.ones(len(codes), np.float32), (readers, places[codes])), (count, len(code_ids(schema))))
    held = held.sign()
    return [_scaled_rows(held, (_USUAL_CODES / held.sum(axis=1).clip(_USUAL_CODES)) ** 0.5), *lent]


def edges_of_one_entity(schema: Schema, records: Records) -> np.ndarray:
    """Those between two nodes of one person, and those between a person's node and a public code."""
    is_someones, is_code = entities_of(records) != "", _code_places(schema, records) >= 0
    return within_an_entity(records) | (is_someones[records.edges] & is_code[records.edges[::-1]]).any(axis=0)


def within_an_entity(records: Records) -> np.ndarray:
    names, numbers = np.unique(entities_of(records), return_inverse=True)
    source, target = numbers[records.edges]
    return (source == target) & (names != "")[source]


def entities_of(records: Records) -> np.ndarray:
    assert records.entities is not None
    return np.concatenate([records.entities, np.full(len(records.ids) - records.num_accounts, "", object)])


def _code_places(schema: Schema, records: Records) -> np.ndarray:
    """-1 for a node that is no code of the agreed lists."""
    return positions_of(records.ids, code_ids(schema))


def _scaled_rows(rows: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array(sparse.diags_array(factors.astype(np.float32)) @ rows)
