"""The options for nodes and edges as those of a database, for the data that one graph cannot hold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.compute as pc

from fedatlas.drafting.database.links import ANY_TABLE
from fedatlas.drafting.database.sketch import NONE, Key
from fedatlas.drafting.graph.draft import columns_of_each
from fedatlas.io.limits import MAX_FEATURES
from fedatlas.io.reading import ReadOptions, first_rows, read_table
from fedatlas.io.spelling import loosely
from fedatlas.io.table import find_name
from fedatlas.schema import names
from fedatlas.schema.definition import Schema
from fedatlas.schema.mapping import FileMapping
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
from fedatlas.settings.formats import TextFormat

_TRANSLATED = {"nodes", "edges", "id", "source", "target", "ends"}
_TRANSLATED |= {"labels", "labels_id", "label_time", "edge_time"}
_OF_UNTIMED_EDGES = _TRANSLATED - {"label_time", "edge_time"} | {"predict", "source_type", "target_type"}


def needs_a_database(asked: InitOptions, agreed: Schema | None) -> bool:
    """A graph has one label for a node, one cut-off for a split, one column for a typed id, and an input for a code."""
    given = asked.stated(DatabaseOptions, GraphOptions, LogOptions, TypedGraphOptions).keys()
    if asked.labels and asked.unlisted is not None:  # a table of labels has no example for what it does not list
        return False
    if _scores_edges(asked, agreed) and given <= _OF_UNTIMED_EDGES and asked.label_delay is None:
        is_whole = asked.edge_file and asked.source and asked.target and bool(asked.nodes) == bool(asked.id)
        return bool(is_whole and (not agreed or agreed.database) and bool(asked.labels) == bool(asked.labels_id))
    if not asked.nodes or not asked.id or given - _TRANSLATED:
        return False
    if agreed:
        return agreed.database is not None
    if asked.node_tables:
        keys, longest_list = _keys(asked)
        has_parts = any(len(key) > 1 for key in keys.values())
        return has_parts or bool(asked.entity and asked.label_time) or longest_list > MAX_FEATURES
    return bool(asked.label_time) and _has_labels_at_several_times(asked)


def as_database(asked: InitOptions, agreed: Schema | None) -> InitOptions:
    """Each file is a table, and each end of an edge is a link. A label's time is the time of its example."""
    if _scores_edges(asked, agreed):
        return _of_untimed_edges(asked)
    nodes = dict(asked.node_tables) or {"nodes": Path(str(asked.nodes))}
    edges = dict(asked.edge_tables) or ({"edges": asked.edge_file} if asked.edge_file else {})
    (keys, _), links = _keys(asked), dict[str, str]()
    sources, targets = (_columns(edges, option, getattr(asked, option), asked) for option in ("source", "target"))
    for relation, file in list(edges.items()):
        table = next((name for name, own in nodes.items() if own.resolve() == file.resolve()), relation)
        stated = asked.ends.get(relation) or asked.ends.get("*") or f"{ANY_TABLE}:{ANY_TABLE}"
        ends = _completed(sources[relation], targets[relation], keys, _column_names(file, asked))
        for columns, end in zip(ends, stated.split(":", 1), strict=True):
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
        time=("edges." + "+".join(asked.edge_time),) if asked.edge_time and "edges" in edges else (),
        entity=entity,
        codes=tuple(text.partition("=")[0] for text in asked.codes),
    )


def _scores_edges(asked: InitOptions, agreed: Schema | None) -> bool:
    layout = agreed.database if agreed else None
    return asked.predict == "edges" or bool(layout and "edges" in layout.above(layout.examples))


def _of_untimed_edges(asked: InitOptions) -> InitOptions:
    """Each edge is an example, and reads the other edges at its two ends. It has no person but by --entity."""
    nodes = dict(asked.node_tables) or ({"nodes": asked.node_file} if asked.node_file else {})
    tables, keys = {**nodes, "edges": asked.edge_file}, _keys(asked)[0] if nodes else {}
    ends = "+".join(asked.source), "+".join(asked.target)
    links = {f"edges.{end}": table for end, table in zip(ends, _tables_at(ends, asked), strict=True)}
    if asked.labels:
        tables["labels"], keys["edges"] = asked.labels, asked.labels_id
        links[f"labels.{'+'.join(asked.labels_id)}"] = "edges"
    return InitOptions(**asked.stated(LabelOptions, InputOptions, FormatOptions)).changed(
        tables=tuple(f"{name}={file}" for name, file in tables.items()),
        key=tuple(f"{name}.{column}" for name, key in keys.items() for column in key),
        link=links,
        entity=asked.entity or NONE,
    )


def _tables_at(ends: tuple[str, str], asked: InitOptions) -> Sequence[str]:
    """User 7 is not product 7, but payer 7 is payee 7. A name that no file has makes a table of those ids."""
    if asked.node_tables:
        return (next(iter(asked.ends.values()), None) or f"{ANY_TABLE}:{ANY_TABLE}").split(":", 1)
    kinds = asked.source_type or "account", asked.target_type or "account"
    is_the_id = [bool(find_name(end, ["+".join(asked.id)])) for end in ends]
    if kinds == ("account", "account") and not any(map(names.is_an_end, ends)) and (any(is_the_id) or not asked.nodes):
        kinds = names.without_id(ends[0]), names.without_id(ends[1])
    listed_kind = kinds[is_the_id[1]] if asked.nodes else None
    return ["nodes" if kind == listed_kind else kind for kind in kinds]


def _keys(asked: InitOptions) -> tuple[dict[str, Key], int]:
    """Each node table's key, and the length of the longest code list.

    Where a list repeats a code, a column that tells the rows apart and that the edges have too is a part of its key.
    """
    keys, longest = _columns(asked.node_tables or {"nodes": Path()}, "id", asked.id, asked), 0
    edge_files = asked.edge_tables.values() or filter(None, [asked.edge_file])
    in_edges = [name for file in edge_files for name in _column_names(file, asked)] if asked.codes else []
    for name in (name for name in asked.node_tables if find_name(name, list(asked.code_lists))):
        parser, key = _parser(asked.node_tables[name], keys[name], asked), keys[name]
        longest = max(longest, len(parser.table))
        longer = ((*key, one) for one in parser.table.columns if find_name(one, in_edges))
        keys[name] = next((one for one in (key, *longer) if len(pc.unique(parser.key(one))) == len(parser.table)), key)
    return keys, longest


def _completed(source: Key, target: Key, keys: Mapping[str, Key], columns: Sequence[str]) -> tuple[Key, Key]:
    """An end that names only the first part of a key in parts gets the others, if the edges have those columns."""
    whole = {loosely(key[0]) for key in keys.values() if len(key) == 1}
    for first, *others in (key for key in keys.values() if len(key) > 1):
        if len(source) == len(target) == 1 and all(find_name(one, columns) for one in others):
            if loosely(source[0]) == loosely(first) or loosely(target[0]) in whole - {loosely(source[0])}:
                return (source if loosely(source[0]) in whole else (*source, *others)), target
            return source, (*target, *others)
    return source, target


def _column_names(file: Path, asked: InitOptions) -> list[str]:
    rows = first_rows(file, ReadOptions(encoding=asked.encoding, separator=asked.separator))
    return list(dict.fromkeys(name for row in rows for name in row.names))


def _parser(file: Path, key: Sequence[str], asked: InitOptions) -> TableParser:
    mapping = FileMapping(file="", totals=asked.totals, **asked.stated(TextFormat))
    return TableParser(read_table(file, key, mapping), mapping)


def _columns(files: Mapping[str, Path], option: str, given: Sequence[str], asked: InitOptions) -> dict[str, Key]:
    is_named = asked.node_tables if option == "id" else asked.edge_tables
    return columns_of_each(files, option, given, asked) if is_named else dict.fromkeys(files, tuple(given))


def _has_labels_at_several_times(asked: InitOptions) -> bool:
    time, columns = str(asked.label_time), asked.labels_id or asked.id
    parser = _parser(Path(str(asked.labels or asked.nodes)), columns, asked)
    if not parser.table.find(time) or not (columns := tuple(one for one in columns if not find_name(one, [time]))):
        return False
    nodes, examples = (len(pc.unique(parser.key(key))) for key in (columns, (*columns, time)))
    return examples == len(parser.table) and nodes < 0.9 * examples  # a few repeats are errors
