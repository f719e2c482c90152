"""The options for nodes and edges as those of a database, for the data that one graph cannot hold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.compute as pc

from fedatlas.data.tables.mapping import FileMapping
from fedatlas.data.tables.schema import Schema
from fedatlas.io.limits import MAX_FEATURES
from fedatlas.io.reading import read_table
from fedatlas.io.table import find_name
from fedatlas.schema.graph_mapping import columns_of_each
from fedatlas.schema.links import ANY_TABLE
from fedatlas.schema.options import (
    DatabaseOptions,
    FormatOptions,
    GraphOptions,
    InitOptions,
    InputOptions,
    LabelOptions,
    LogOptions,
    TypedGraphOptions,
)
from fedatlas.schema.parser import TableParser

_TRANSLATED = {"nodes", "edges", "id", "source", "target", "ends"}
_TRANSLATED |= {"labels", "labels_id", "label_time", "edge_time"}


def needs_a_database(asked: InitOptions, agreed: Schema | None) -> bool:
    """A graph has one label for a node, one cut-off for a split, one column for a typed id, and an input for a code."""
    given = asked.stated(DatabaseOptions, GraphOptions, LogOptions, TypedGraphOptions).keys()
    if not asked.nodes or not asked.id or given - _TRANSLATED:
        return False
    if agreed:
        return agreed.database is not None
    if asked.node_tables:
        has_parts = any(len(key) > 1 for key in _keys(asked).values())
        return has_parts or bool(asked.entity and asked.label_time) or _has_a_long_code_list(asked)
    return bool(asked.label_time) and _has_labels_at_several_times(asked)


def as_database(asked: InitOptions) -> InitOptions:
    """Each file is a table, and each end of an edge is a link. A label's time is the time of its example."""
    nodes = dict(asked.node_tables) or {"nodes": Path(str(asked.nodes))}
    edges = dict(asked.edge_tables) or ({"edges": asked.edge_file} if asked.edge_file else {})
    keys, links = _keys(asked), dict[str, str]()
    sources, targets = (_columns(edges, option, getattr(asked, option), asked) for option in ("source", "target"))
    for relation, file in list(edges.items()):
        table = next((name for name, own in nodes.items() if own.resolve() == file.resolve()), relation)
        stated = asked.ends.get(relation) or asked.ends.get("*") or f"{ANY_TABLE}:{ANY_TABLE}"
        for columns, end in zip((sources[relation], targets[relation]), stated.split(":", 1), strict=True):
            if table == relation or columns != keys[table]:
                links[f"{table}.{'+'.join(columns)}"] = end
        if table != relation:
            del edges[relation]
    entity = asked.entity
    if asked.labels:
        nodes["labels"] = asked.labels
        links[f"labels.{'+'.join(asked.labels_id or next(iter(keys.values())))}"] = (
            ANY_TABLE if keys.keys() != {"nodes"} else "nodes"
        )
    elif not asked.node_tables and asked.label_time:  # each row is a node at a time, and the edges name the node
        entity = entity or "nodes." + next(one for one in keys.pop("nodes") if not find_name(one, [asked.label_time]))
        links = {}
    return InitOptions(**asked.stated(LabelOptions, InputOptions, FormatOptions)).changed(
        tables=tuple(f"{name}={file}" for name, file in (nodes | edges).items()),
        key=tuple(f"{name}.{column}" for name, key in keys.items() for column in key),
        link=links,
        as_of=asked.label_time,
        time=(f"edges.{asked.edge_time}",) if asked.edge_time and "edges" in edges else (),
        entity=entity,
        codes=tuple(text.partition("=")[0] for text in asked.codes),
    )


def _keys(asked: InitOptions) -> dict[str, tuple[str, ...]]:
    return _columns(asked.node_tables or {"nodes": Path()}, "id", asked.id, asked)


def _columns(
    files: Mapping[str, Path], option: str, given: Sequence[str], asked: InitOptions
) -> dict[str, tuple[str, ...]]:
    is_named = asked.node_tables if option == "id" else asked.edge_tables
    return columns_of_each(files, option, given, asked) if is_named else dict.fromkeys(files, tuple(given))


def _has_a_long_code_list(asked: InitOptions) -> bool:
    file, keys = FileMapping(file="", encoding=asked.encoding, separator=asked.separator), _keys(asked)
    lists = [name for name in keys if find_name(name, list(asked.code_lists))]
    return any(len(read_table(asked.node_tables[name], keys[name], file)) > MAX_FEATURES for name in lists)


def _has_labels_at_several_times(asked: InitOptions) -> bool:
    time, columns = str(asked.label_time), asked.labels_id or asked.id
    file = FileMapping(file="", encoding=asked.encoding, separator=asked.separator)
    parser = TableParser(read_table(Path(str(asked.labels or asked.nodes)), columns, file), file)
    if not parser.table.find(time) or not (columns := tuple(one for one in columns if not find_name(one, [time]))):
        return False
    nodes, examples = (len(pc.unique(parser.key(key))) for key in (columns, (*columns, time)))
    return examples == len(parser.table) and nodes < 0.9 * examples  # a few repeats are errors
