"""Records as a Graph: own columns, relational columns, a typed node's codes, and summaries of the edges."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features, Graph, Relations
from fedatlas.errors import DataError
from fedatlas.features.future import Visibility
from fedatlas.features.own_links import lent_columns, own_link_inputs, own_link_names
from fedatlas.features.records import Records
from fedatlas.features.summaries import Summary, as_known, summarise
from fedatlas.io.limits import MAX_FEATURE_CELLS, MAX_FEATURES
from fedatlas.schema.columns import LONG_TEXT, encode, feature_names, standardised
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Schema
from fedatlas.settings.base import once_for_each
from fedatlas.settings.dataset import DataSpec

_SHRINK = "Remove columns from the schema, or shorten their `values` or `buckets`, or a list of `codes`."


@once_for_each
def input_names(schema: Schema) -> Sequence[str]:
    """A name for each column of the feature matrix."""
    names = [name for column in columns_in_order(schema) for name in feature_names(column)] + own_link_names(schema)
    if len(names) + sum(len(feature_names(column)) for column in schema.edges.columns) > MAX_FEATURES:
        raise DataError(f"The schema makes more than {MAX_FEATURES:,} features, which is the limit. {_SHRINK}")
    return [*names, *(summary.name for summary in empty_summaries(schema)), "outside"]


def account_columns(schema: Schema, *, dated: bool, of_entity: bool = False) -> np.ndarray:
    """Which inputs follow from an account's, or an entity's, own lines and edges, given a public date or none."""
    own = [column.role == "own" for column in columns_in_order(schema) for _ in feature_names(column)]
    own += [of_entity] * len(own_link_names(schema))
    return np.array(
        [*own, *(one.needs is None or (one.needs == "time" and dated) for one in empty_summaries(schema)), False]
    )


def empty_summaries(schema: Schema) -> Iterator[Summary]:
    none = np.empty(0, np.int64)
    no_edges = {column.name: none for column in schema.edges.columns}
    empty = Records(np.array([""], object), 0, {}, none, None, np.empty((2, 0), np.int64), no_edges, None)
    return summarise(schema.edges, empty)


def spec_of(schema: Schema) -> DataSpec:
    return DataSpec(
        num_features=len(input_names(schema)),
        num_classes=len(schema.label.outcomes),
        directed=schema.edges.directed,
        num_own_features=sum(len(feature_names(column)) for column in schema.columns if column.role == "own"),
        schema_hash=schema.digest,
        target=schema.label.task,
        relations=len(schema.edges.relations),
        aggregated=schema.database is not None,
        linked_texts=bool(schema.database and not schema.database.time_type and has_sparse_inputs(schema)),
    )


def has_sparse_inputs(schema: Schema) -> bool:
    return any(kind.codes for kind in schema.types) or any(one.tokens == "words" for one in schema.columns)


def build_graph(schema: Schema, records: Records, as_of: float | None = None) -> Graph:
    """The features are sparse if the schema has public codes or a bag of words, and otherwise dense."""
    num_nodes, width = len(records.ids), len(input_names(schema))
    is_sparse = has_sparse_inputs(schema)
    if num_nodes * width > MAX_FEATURE_CELLS and not is_sparse:
        raise DataError(
            f"{num_nodes:,} nodes with {width:,} features pass the limit of {MAX_FEATURE_CELLS:,} values. " + _SHRINK
        )
    seen = Visibility.of(schema, records)
    blocks = _blocks(schema, records, seen, as_of)
    features: Features
    if is_sparse:
        features = sparse.csr_array(sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr"), dtype=np.float32)
        features.eliminate_zeros()
        features.sort_indices()
    else:
        features, start = np.zeros((num_nodes, width), np.float32), 0
        for block in blocks:
            features[:, start : start + block.shape[1]] = dense(block)
            start += block.shape[1]
    one_way = bool(schema.types) and schema.is_guarded
    edges, relations = _messages(schema, records, seen.hears, one_way=one_way)
    return Graph(features, edges, records.ids, relations=relations, linked=records.linked, one_way=one_way)


def inputs_of(schema: Schema, records: Records, nodes: np.ndarray, as_of: float | None = None) -> np.ndarray:
    """These rows of an untyped graph's features. The edges are summed up for these nodes alone."""
    seen, is_chosen = Visibility.of(schema, records), np.zeros(len(records.ids), bool)
    is_chosen[nodes] = True
    now = seen.ages_from(schema, records, as_of)
    own = [dense(_of_column(schema, records, column, now)[nodes]) for column in columns_in_order(schema)]
    summaries = summarise(schema.edges, records, now, seen.reads & is_chosen[records.edges])
    of_edges = [summary_input(schema, summary, summary.values[nodes]) for summary in summaries]
    return np.column_stack([*own, *of_edges, nodes >= records.num_accounts]).astype(np.float32)


def _messages(
    schema: Schema, records: Records, hears: np.ndarray, *, one_way: bool
) -> tuple[np.ndarray, Relations | None]:
    """The edges that carry a message. Where that is one way, each direction of a relation is a relation of its own."""
    ends, agreed, count = records.edges, len(schema.edges.relations), len(records.ids)
    kinds = records.edge_values[RELATION] if agreed else np.zeros(ends.shape[1], np.int8)
    if one_way:
        ways = 1 + schema.edges.directed
        ends, kinds, agreed = (
            np.hstack([ends[::-1], ends]),
            np.hstack([ways * kinds + ways - 1, ways * kinds]),
            ways * agreed,
        )
    if schema.is_guarded:
        kept = hears.ravel() if one_way else hears.all(axis=0)
        ends, kinds = ends[:, kept], kinds[kept]
    # Sorted, so that the order of rows in the file changes nothing.
    pairs = ends[0].astype(np.int64) * count + ends[1]
    relations = Relations(kinds[np.lexsort([kinds, pairs])], agreed) if agreed else None
    pairs.sort()
    edges = np.empty((2, len(pairs)), np.int32)  # the limit on rows keeps the nodes below 2³¹
    np.divmod(pairs, max(count, 1), out=(edges[0], edges[1]), casting="unsafe")
    return edges, relations


def _blocks(schema: Schema, records: Records, seen: Visibility, as_of: float | None) -> Iterator[Features]:
    """The features from left to right, each with a row for every node."""
    lent, lenders = dict[str, sparse.csr_array](), {column.name for column in lent_columns(schema)}
    now = seen.ages_from(schema, records, as_of)
    for column in columns_in_order(schema):
        yield (block := _of_column(schema, records, column, now))
        lent |= {column.name: block} if column.name in lenders else {}
    if schema.types:
        yield from own_link_inputs(schema, records, lent, seen.reads, seen.until)
    reads = seen.reads if schema.is_guarded else None
    for summary in summarise(schema.edges, records, now, reads):
        yield summary_input(schema, summary, summary.values)[:, None]
    yield (np.arange(len(records.ids)) >= records.num_accounts)[:, None]


def summary_input(schema: Schema, summary: Summary, values: np.ndarray) -> np.ndarray:
    """Values of this summary on the model's scale, on which an undefined one is 0."""
    scale = schema.edges.summaries.get(summary.name, summary)
    inputs = standardised(values, scale.center, scale.spread)
    inputs[np.isnan(inputs)] = 0
    return inputs


def _of_column(schema: Schema, records: Records, column: Column, now: np.ndarray | float | None) -> sparse.csr_array:
    now = None if records.label_times is None else now  # any other time follows from edges, and the column may be `own`
    if column.name in records.encodings:
        block = sparse.csr_array(LONG_TEXT * records.encodings[column.name])
    else:
        block = encode(column, as_known(column, records, records.values[column.name], now, slice(records.num_accounts)))
    if column.of:  # a node of another type does not lack the value: it has no such column
        has_it = records.values[NODE_TYPE] == [kind.name for kind in schema.types].index(column.of)
        block = sparse.csr_array(block.multiply(has_it[:, None]))
    block.resize((len(records.ids), block.shape[1]))
    return block


def columns_in_order(schema: Schema) -> list[Column]:
    return sorted(schema.columns, key=lambda column: column.role != "own")
