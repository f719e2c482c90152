"""The rows that an example's aggregates are taken from, as a graph along which a GNN passes messages.

A node is a row at the end of one path, as it stood at one time, with the cells of the rows that it refers to. Messages
pass only towards the example, between nodes of the example's own time, and `Aggregator` finds each row and cell. So at
any depth a GNN reads nothing that the aggregates may not.

A node has the same inputs as an example. A row's amount stands where the example has the mean of those amounts.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
from scipy import sparse

from fedatlas.data.graph import LinkedRows, Messages
from fedatlas.errors import TooManyLinkedRowsError
from fedatlas.features.aggregates import Aggregator, hash_of
from fedatlas.features.database import Database, Examples, at_rows
from fedatlas.io.spelling import fold
from fedatlas.schema.columns import encode, feature_names, scaled
from fedatlas.schema.definition import Column
from fedatlas.schema.layout import Feature, Layout, LinkPath

#: A node hears from at most so many rows along each path, the latest ones.
_MOST_FAN_OUT = 16
#: Where each example has a time of its own, they share no nodes. The fan-out is then cut to give each at most so many.
_NODES_AN_EXAMPLE = 256
_MOST_NODES = 20_000_000

#: Of a sparse matrix: its entries' rows, columns and values.
_Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
#: A column, and the place of its first input.
_Slot = tuple[Column, int]


def linked_rows(database: Database, examples: Examples, columns: Sequence[Column]) -> LinkedRows | None:
    """`columns` are in the order of the inputs. Nothing is computed until a GNN asks."""
    if not any(column.feature and _last_widening(database.layout, column.feature.path) for column in columns):
        return None
    return LinkedRows(
        (cache(partial(_messages, database, examples, columns)),), len(examples), np.arange(len(examples))
    )


def _messages(database: Database, examples: Examples, columns: Sequence[Column]) -> Messages:
    layout, count = database.layout, len(examples)
    starts = np.cumsum([0, *(len(feature_names(column)) for column in columns)])
    slots = _slots_by_path(layout, list(zip(columns, starts.tolist(), strict=False)))
    fan_out = _fan_out(layout, list(slots))
    # By path: the rows that are its nodes, and the number of the first of them.
    nodes: dict[LinkPath, tuple[Aggregator, int]] = {(): (Aggregator(database, examples), 0)}
    inputs, weights = list[_Entries](), list[_Entries]()
    for path, own_slots in slots.items():
        parents, first_parent = nodes[_last_widening(layout, path[:-1])]
        own_only = layout.is_own(path)
        known = parents.known_from(parents.steps(path)[-1], own_only)
        hearers, rows = parents.ranges(path, known, own_only).latest(fan_out)
        moments = np.unique(parents.times, return_inverse=True)[1]
        _, firsts, senders = np.unique(moments[hearers] * len(known) + rows, return_index=True, return_inverse=True)
        own = Aggregator(database, Examples(rows[firsts], parents.examples.times[hearers[firsts]]), start=path)
        weights.append((first_parent + hearers, count + senders, 1 / np.bincount(hearers)[hearers]))
        inputs += [(count + at, places, values) for at, places, values in _inputs(own, own_slots)]
        nodes[path], count = (own, count), count + len(firsts)
        if count > _MOST_NODES:
            raise TooManyLinkedRowsError(
                f"A GNN would read over {_MOST_NODES:,} linked rows of this database. With model=trees or "
                "model.neighbours=false, it is read through its aggregates alone."
            )
    matrix, own_count = _matrix(weights, (count, count)), len(examples)
    features = _matrix(inputs, (count, int(starts[-1])))[own_count:]
    return Messages(features, matrix[:own_count, own_count:], matrix[own_count:, own_count:])


def _last_widening(layout: Layout, path: LinkPath) -> LinkPath:
    """The path up to its last step from one row to many."""
    return path[: max((place for place, step in enumerate(layout.steps(path), 1) if step.to_many), default=0)]


def _slots_by_path(layout: Layout, slots: list[_Slot]) -> dict[LinkPath, list[_Slot]]:
    """By the path of some nodes, the shortest first: the first column for each cell or code that they have."""
    found: dict[LinkPath, dict[Feature, _Slot]] = {}
    for column, start in slots:
        feature = column.feature
        assert feature
        for length in range(1, len(feature.path) + 1):
            found.setdefault(_last_widening(layout, feature.path[:length]), {})
        is_of_many = feature.column and feature.aggregate in ("count", "excess")  # of no single row
        if (path := _last_widening(layout, feature.path)) and not is_of_many:
            found[path].setdefault(feature.model_copy(update={"aggregate": "value", "window": None}), (column, start))
    return {path: list(found[path].values()) for path in sorted(found, key=len) if path}


def _fan_out(layout: Layout, paths: list[LinkPath]) -> int:
    """It follows from the schema alone, so no row has a say in how many others are read."""
    depths = [sum(step.to_many for step in layout.steps(path)) for path in paths] if layout.as_of else []
    fitting = (one for one in range(2, _MOST_FAN_OUT + 1) if sum(one**depth for depth in depths) <= _NODES_AN_EXAMPLE)
    return max(fitting, default=1)


def _inputs(nodes: Aggregator, slots: list[_Slot]) -> Iterator[_Entries]:
    database, count = nodes.database, len(nodes.examples)

    @cache
    def texts_of(path: LinkPath, column: str) -> tuple[list[str], np.ndarray]:
        texts, positions = database.tables[database.layout.end_of(path)].codes(column)
        used, own = np.unique(at_rows(positions, nodes.row_of_cell(path, column), len(texts) - 1), return_inverse=True)
        return [fold(texts[at]) for at in used], own

    for column, start in slots:
        feature = column.feature
        assert feature
        if feature.column is None:  # the input for the number of rows says what kind of row this is
            values = np.ones(count)
        elif feature.aggregate == "words":
            texts, own = texts_of(feature.path, feature.column)
            block = encode(column, np.array(texts, object))[own].tocoo()
            yield block.row, start + block.col, block.data
            continue
        elif feature.aggregate == "share":
            texts, own = texts_of(feature.path, feature.column)
            values = np.array([_has_code(feature, text) for text in texts], float)[own]
        else:
            values = np.nan_to_num(scaled(column, nodes.values(Feature(path=feature.path, column=feature.column))))
            if feature.where:
                texts, own = texts_of(feature.path, feature.where[0])
                values *= (np.array(texts, object) == fold(feature.where[1]))[own]
        filled = np.flatnonzero(values)
        yield filled, np.full(len(filled), start), values[filled]


def _has_code(share: Feature, text: str) -> bool:
    if share.bucket is None:
        return text == fold(str(share.code))
    return bool(text) and hash_of(text) % share.bucket[1] == share.bucket[0]


def _matrix(entries: list[_Entries], shape: tuple[int, int]) -> sparse.csr_array:
    if not entries:
        return sparse.csr_array(shape, dtype=np.float32)
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape, np.float32)
