"""Making a site's folder: a drafted or agreed schema, and the site's mapping to it."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fedatlas.data.tables.cells import cells_of
from fedatlas.data.tables.column_draft import commonest_spellings
from fedatlas.data.tables.draft import draft_schema, inputs_on_offer, leaks_to_leave_out, time_type
from fedatlas.data.tables.faults import listed, quoted, raise_errors
from fedatlas.data.tables.formats import pins
from fedatlas.data.tables.linking import banks_of_every_row
from fedatlas.data.tables.loading import parse_tables, read_folder
from fedatlas.data.tables.log_draft import choose_currencies
from fedatlas.data.tables.mapping import MAPPING_FILE, EdgeMapping, SiteMapping
from fedatlas.data.tables.node_types import evident_ends
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.pretrained import model_at
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import NODE_TYPE, RELATION, Column, Label, Schema
from fedatlas.data.tables.shapes import clock_digits, is_quoted, units_in, vector_parts, vector_size
from fedatlas.data.tables.site_tables import SiteTables, as_site_tables, open_tables, read_tables
from fedatlas.data.tables.stated import state_layouts
from fedatlas.data.tables.table import TextTable, find_name, nearest_column
from fedatlas.data.tables.typed_options import parts_of, stated_ends
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.schema.checks import open_site, pinned_mapping
from fedatlas.schema.options import InitOptions
from fedatlas.targets.base import label_columns, name_of_label
from fedatlas.targets.classes import count_classes, find_class


class Enrolled(NamedTuple):
    schema: Schema
    mapping: SiteMapping
    left_out: dict[str, str]
    tables: SiteTables
    #: The columns that a draft made relational for their values, each with the figure that it follows.
    derived: dict[str, str]
    records: Records


def enrol_graph(asked: InitOptions, agreed: Schema | None, folder: Path) -> Enrolled:
    on_edges = (agreed.predict if agreed else asked.predict) == "edges"
    values = _first_mapping(asked, folder, on_edges=on_edges)
    read = read_tables(folder, SiteMapping.checked(values))
    if asked.graph and "edges" in read:
        _number_within_graphs(asked, read, values)
    if ends := evident_ends(read, SiteMapping.checked(values)):
        values["edges"]["ends"] = ends | values["edges"]["ends"]
    opened = as_site_tables(read, SiteMapping.checked(values))
    del read
    _place_options(asked, opened, values, on_edges=on_edges)
    if opened.edges and opened.mapping.edges:
        values["edges"]["target"] = _second_of_repeats(opened.mapping.edges, opened.edges)
    opened = _with_shapes(asked, opened, values, agreed)
    if opened.edges and opened.mapping.edges and not (asked.nodes or asked.own or asked.own_end):
        banks = banks_of_every_row(opened.edges, opened.mapping.edges)
        values["edges"]["own"] = banks if len(banks) == 1 else ()
    if asked.unlabelled:
        _mark_unlabelled(asked, opened, values, agreed)
    tables = opened.remapped(SiteMapping.checked(values))
    if agreed:
        schema, left_out, derived = agreed, _match_agreed(asked, tables, agreed, values), dict[str, str]()
        tables = opened.remapped(SiteMapping.checked(values))
        if tables.edges and (schema.edges.amount or schema.edges.rates or asked.currency):
            values["edges"]["currencies"] = choose_currencies(tables.edges, schema.edges, asked.currency)
            tables = opened.remapped(SiteMapping.checked(values))
        records, rows = parse_tables(tables, schema, labelled=bool(asked.label))
        raise_errors(fault for fault in tables.faults if fault.needs_option)
        if leaks := leaks_to_leave_out(tables, schema, records, rows):
            for leak in leaks:
                values["edges" if leak.parser is tables.edges else "nodes"]["absent"].append(leak.column.name)
                left_out[leak.source] = leak.reason
            tables = opened.remapped(SiteMapping.checked(values))
            records, _ = parse_tables(tables, schema)
    else:
        schema, left_out, derived, tables, records = draft_schema(tables, asked)
    if tables.labels:
        left_out |= dict.fromkeys(tables.labels.spare_columns(()), "it is in the file of labels")
    return Enrolled(schema, _pinned(tables, schema), left_out, tables, derived, records)


def pin_formats(folder: Path) -> SiteMapping:
    """Record in the folder's mapping how its files are read today."""
    schema, mapping = read_folder(folder)
    if schema.database:
        opened, _ = open_site(folder, schema, mapping)
        faults, pinned = opened.faults, pinned_mapping(opened)
    else:
        tables = open_tables(folder, mapping)
        parse_tables(tables, schema, labelled=bool(tables.labelled))
        faults, pinned = tables.faults, _pinned(tables, schema)
    raise_errors(faults)
    if pinned != mapping:
        pinned.rewrite(folder / MAPPING_FILE, with_defaults=False)
    return pinned


def _pinned(tables: SiteTables, schema: Schema) -> SiteMapping:
    """Tomorrow's small file may not show how it is written, and under privacy no row may decide that for another."""
    values = tables.mapping.model_dump()
    for section, parser in tables.sections().items():
        values[section] |= pins(parser)
        for name, part in parser.table.parts.items():
            values[section]["tables"][name]["encoding"], values[section]["encoding"] = part.encoding, None
        if tables.timed and parser is tables.timed[0] and not schema.edges.time:
            values[section]["label_time_type"] = tables.time_type(schema)
    return SiteMapping.checked(values)


def _first_mapping(asked: InitOptions, folder: Path, *, on_edges: bool) -> dict[str, Any]:
    files: dict[str, dict[str, Any]] = {}
    path_of = partial(path_from, folder)
    if asked.nodes:
        files["nodes"] = {"graph": asked.graph, "type_column": asked.node_type, "entity": asked.entity}
        if asked.node_file:
            files["nodes"] |= {"file": path_of(asked.node_file), "id": asked.id}
        else:
            files["nodes"]["tables"] = parts_of(asked.node_tables, {"id": asked.id}, asked, path_of)
    if asked.edges:
        ends, typing = {"source": asked.source, "target": asked.target}, {"ends": stated_ends(asked)}
        files["edges"] = {"time": asked.edge_time, "own": asked.own, "own_end": asked.own_end, **typing}
        if asked.edge_file:
            files["edges"] |= {"file": path_of(asked.edge_file), **ends, "type_column": asked.edge_type}
        else:
            files["edges"]["tables"] = parts_of(asked.edge_tables, ends, asked, path_of)
    if asked.labels:
        key = asked.labels_id or ((asked.graph,) if asked.graph else asked.id)
        by_graph = bool(asked.graph) and len(key) == 1 and key != asked.id
        keys = {"id": key, "unlisted": asked.unlisted, "by_graph": by_graph, **_several(asked)}
        files["labels"] = {"file": path_of(asked.labels), "of": "edges" if on_edges else "nodes", **keys}
    for file in files.values():
        file |= {key: getattr(asked, key) for key in ("encoding", "decimal", "date_order", "ignore_leading_zeros")}
        file |= {"pinned": True, "missing": {"*": asked.missing} if asked.missing else {}}
        file |= {"last_year": asked.last_year} if asked.last_year is not None else {}
    opened = [part for file in files.values() for part in (file["tables"].values() if "tables" in file else [file])]
    state_layouts(folder, opened, asked.separator, asked.sheet, asked.no_header)
    return {"time_zone": asked.time_zone, **files}


def _several(asked: InitOptions) -> dict[str, Any]:
    return {"label": asked.label[0], "more_labels": asked.label[1:], "label_separator": asked.label_separator}


def _number_within_graphs(asked: InitOptions, tables: Mapping[str, TextTable], values: dict[str, Any]) -> None:
    """Where the edges name their graph, that is a part of every id, so each graph may number its own nodes."""
    nodes, graph = tables["nodes"], str(asked.graph)
    are_plain = len(asked.id) == len(asked.source) == len(asked.target) == 1
    if are_plain and tables["edges"].find(graph) and nodes.find(graph) not in (None, nodes.find(asked.id[0])):
        values["nodes"]["id"] = (graph, *asked.id)
        values["edges"] |= {"source": (graph, *asked.source), "target": (graph, *asked.target)}


def _with_shapes(asked: InitOptions, tables: SiteTables, values: dict[str, Any], agreed: Schema | None) -> SiteTables:
    """Find the quotes, clocks, vectors and units in the cells, add them to `values`, and read the tables so."""
    columns = (*agreed.columns, *agreed.edges.columns) if agreed else ()
    words = [column.name for column in columns if column.type in ("category", "text")]
    with_quotes = [column.name for column in columns if column.values and is_quoted(cells_of(list(column.values)))]
    for section, parser in tables.sections().items():
        quoted_columns = (name for name, cells in parser.table.columns.items() if is_quoted(cells))
        values[section]["unquote"] = [name for name in quoted_columns if not find_name(name, with_quotes)]
    tables = tables.reshaped(SiteMapping.checked(values))
    for section, parser in tables.sections().items():
        vectors, units = values[section].setdefault("vectors", {}), values[section].setdefault("units", {})
        found_digits = {name: clock_digits(parser.cells(name, name)) for name in _dated(asked, parser, agreed)}
        values[section]["clock_digits"] = {name: digits for name, digits in found_digits.items() if digits}
        for name in parser.spare_columns(asked.ignore) if section != "labels" else ():
            if find_name(name, list(asked.encode)):
                continue
            if asked.type_of(name) not in (None, "number") or find_name(asked.rename.get(name, name), words):
                continue
            if size := vector_size(cells := parser.cells(name, name)):
                vectors[name] = size
            elif found := units_in(cells, name):
                units[name] = found
    mapping = SiteMapping.checked(values)
    # The quotes are off already.
    split = {
        key: file.model_copy(update={"unquote": ()}) for key in tables.sections() if (file := getattr(mapping, key))
    }
    return tables.reshaped(mapping.model_copy(update=split)).remapped(mapping)


def _dated(asked: InitOptions, parser: TableParser, agreed: Schema | None) -> set[str]:
    """The columns that are known to hold dates, or are times that could."""
    in_steps = agreed and agreed.edges.time and agreed.edges.time.type == "number"
    times = () if in_steps else filter(None, (asked.edge_time, asked.label_time))
    names = [name for name in times if asked.type_of(name) != "number"]
    names += [name for name, kind in asked.type.items() if kind == "date"]
    own = {agreed_name: name for name, agreed_name in asked.rename.items()}
    columns = (*agreed.columns, *agreed.edges.columns) if agreed else ()
    names += [own.get(column.name, column.name) for column in columns if column.type == "date"]
    return set(filter(None, map(parser.table.find, names)))


def _mark_unlabelled(asked: InitOptions, tables: SiteTables, values: dict[str, Any], agreed: Schema | None) -> None:
    section, parser = next((key, parser) for key, parser in tables.sections().items() if parser.mapping.label)
    column = name_of_label(parser)
    if not agreed:  # a later site may repeat the command, and have no such row
        held = [text for name in label_columns(parser) for text in commonest_spellings(parser.table.columns[name])]
        for value in asked.unlabelled:
            find_class(held, value, "--unlabelled")
    values[section]["missing"] = {
        **values[section]["missing"],
        agreed.label.name if agreed else column: asked.unlabelled,
    }


def _second_of_repeats(mapping: EdgeMapping, edges: TableParser) -> list[str]:
    """A name that both ends use means, for the target, the second column of that name."""
    source, target = ([edges.table.require(name) for name in key] for key in (mapping.source, mapping.target))
    seconds = [edges.table.find(f"{name} (2)") if name in source else None for name in target]
    if source == target and not any(seconds):
        raise ConfigError("--source and --target are the same. The second of two columns named X is 'X (2)'.")
    return [second or name for second, name in zip(seconds, mapping.target, strict=True)]


def path_from(folder: Path, file: Path) -> str:
    """Relative for a file in the folder or beside it, so that the two can move, or be mounted, together."""
    file, folder = file.parent.resolve() / file.name, folder.resolve()
    near = file.is_relative_to(folder) or folder.parent in file.parents[:2]
    return Path(os.path.relpath(file, folder)).as_posix() if near else str(file)


def _place_options(asked: InitOptions, tables: SiteTables, values: dict[str, Any], *, on_edges: bool) -> None:
    """Give each option that names a column to the table that has it."""
    parsers = tables.sections()
    names = [name for parser in parsers.values() for name in parser.table.columns]
    for option in (
        "label",
        "label_time",
        "graph",
        "entity",
        "ignore",
        "rename",
        "keep",
        "public",
        "format",
        "type",
    ):
        given = getattr(asked, option) or ()
        for name in [given] if isinstance(given, str) else given:
            if not any(parser.table.find(name) for parser in parsers.values()):
                flag = f"--{option.replace('_', '-')}"
                raise DataError(f"{flag}: no column is named {quoted(name)}. {nearest_column(name, names)}")
    for name in asked.encode:
        if not (tables.nodes and find_name(name, tables.nodes.spare_columns(asked.ignore))):
            raise DataError(f"--encode: the nodes have no input column {quoted(name)}. {nearest_column(name, names)}")
    for section, parser in parsers.items():
        values[section]["trusted"] = [found for name in asked.keep if (found := parser.table.find(name))]
        values[section]["formats"] = {
            own: way for name, way in asked.format.items() if (own := parser.table.find(name))
        }
    if asked.label and not asked.labels:
        section = "nodes" if tables.nodes and tables.nodes.table.find(asked.label[0]) and not on_edges else "edges"
        values[section] |= _several(asked)
    if asked.label_time:
        section = "labels" if tables.labels and tables.labels.table.find(asked.label_time) else "nodes"
        values[section] |= {"label_time": asked.label_time, "label_time_type": time_type(asked, asked.label_time)}


def _match_agreed(asked: InitOptions, tables: SiteTables, schema: Schema, values: dict[str, Any]) -> dict[str, str]:
    """Fill in `values`, and return the columns that the schema has no use for."""
    known, rename = [column.name for column in (*schema.columns, *schema.edges.columns)], dict(asked.rename)
    known += schema.label.classes if schema.label.task == "multilabel" else ()
    for own, size in (vector for one in tables.sections().values() for vector in one.mapping.vectors.items()):
        if stated := find_name(own, list(rename)):
            rename |= zip(vector_parts(own, size), vector_parts(rename.pop(stated), size), strict=True)
    for name in rename.values():
        if find_name(name, list(dict.fromkeys(known))) is None:
            raise ConfigError(f"--rename: the schema has no column {quoted(name)}. {suggest(name, known)}")
    left_out: dict[str, str] = {}
    for section, parser in tables.sections().items():
        if parser.mapping.label and asked.positive:
            values[section]["codes"] = {schema.label.name: _label_codes(tables, schema.label, asked.positive[0])}
        renamed = ((find_name(agreed, schema.label.classes), own) for own, agreed in rename.items())
        values[section]["columns"] = {name: own for name, own in renamed if name and parser.mapping.more_labels}
        if section == "labels":
            continue
        columns = schema.columns if section == "nodes" else schema.edges.columns
        spare, barred = inputs_on_offer(tables, parser, asked)
        kinds = [name for name in (NODE_TYPE, RELATION) if name in parser.table.columns]
        found = {column.name: _own_name(column, [*spare, *kinds], rename) for column in columns}
        plain = {column.name: column.plain_name for column in columns}
        values[section]["columns"] |= {name: own for name, own in found.items() if own and own != plain[name]}
        values[section]["encoders"] = _own_encoders(asked, columns, found) if section == "nodes" else {}
        values[section]["absent"] = [name for name, own in found.items() if own is None]
        used = set(found.values())
        left_out |= barred | {own: "the schema has no such column" for own in spare if own not in used}
    return left_out


def _own_encoders(asked: InitOptions, columns: Sequence[Column], found: Mapping[str, str | None]) -> dict[str, str]:
    encoders: dict[str, str] = {}
    for name, model in asked.encode.items():
        meant = [one for one in columns if one.encoder and find_name(name, [found[one.name] or ""])]
        if not meant:
            raise ConfigError(f"--encode: the agreed schema names no model for {quoted(name)}. Leave it out.")
        encoders |= {one.name: model_at(model) for one in meant if one.encoder and one.encoder.model != model_at(model)}
    return encoders


def _own_name(column: Column, spare: list[str], rename: Mapping[str, str]) -> str | None:
    if not rename and column.plain_name in spare:
        return column.plain_name
    for own, agreed in rename.items():
        if find_name(agreed, [column.name]) and (found := find_name(own, spare)):
            return found
    return find_name(column.plain_name, [name for name in spare if not find_name(name, list(rename))])


def _label_codes(tables: SiteTables, label: Label, positive: str) -> dict[str, str]:
    classes = count_classes(tables, label.name)
    if label.positive is None:
        raise ConfigError(f"--positive does not fit the agreed classes {listed(label.classes)}: use `codes`.")
    positive = find_class(classes, positive)
    negative = next(name for name in label.classes if name != label.positive)
    if len(classes) > 2 and set(classes) != set(label.classes):
        return {positive: label.positive}
    return {name: label.positive if name == positive else negative for name in classes}


Enrolment = InitOptions


def enrol(asked: InitOptions, folder: Path) -> None:
    from fedatlas.schema.init import init_site

    init_site(asked, folder)
