"""The draft of `fedatlas init --nodes --edges`, whose options name the keys and links of two or three tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.datasets.endpoints import banks_of_every_row
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.node_types import evident_ends, with_types
from fedatlas.datasets.opening import path_from, read_tables
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.undated import with_every_label_dated
from fedatlas.drafting.database.sketch import NONE
from fedatlas.drafting.draft import Draft
from fedatlas.drafting.graph.derived import derived_columns
from fedatlas.drafting.graph.edges import (
    choose_amount,
    choose_currencies,
    direction_matters,
    draft_time,
    label_delay,
    says_undirected,
    summary_scales,
    with_end,
    with_span,
)
from fedatlas.drafting.graph.nodes import (
    columns_by_type,
    draft_relations,
    draft_types,
    find_people,
    kind_column,
    unnamed_person,
    with_scored,
)
from fedatlas.drafting.inputs import option_name
from fedatlas.drafting.leaks import Leak, Source
from fedatlas.errors import ConfigError, DataError, suggest
from fedatlas.features.future import guarded
from fedatlas.features.inputs import input_names
from fedatlas.features.pretrained import model_at, pretrained
from fedatlas.features.records import Records
from fedatlas.io.cells import blank
from fedatlas.io.clock import TimeType
from fedatlas.io.faults import listed, quoted, raise_errors
from fedatlas.io.reading import ReadOptions, first_rows, format_of
from fedatlas.io.spelling import fold
from fedatlas.io.table import RawTable, find_name, nearest_column
from fedatlas.schema.columns import by_words, draft_column
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Edges, Schema
from fedatlas.schema.mapping import ANY_RELATION, SiteMapping
from fedatlas.schema.money import read_rates
from fedatlas.schema.options import InitOptions
from fedatlas.schema.parser import TableParser
from fedatlas.schema.public import number_scale
from fedatlas.schema.shapes.cells import vector_parts
from fedatlas.settings.formats import TextFormat


class GraphDraft(Draft):
    def __init__(self, asked: InitOptions, agreed: Schema | None, folder: Path) -> None:
        self.is_log = (agreed.predict if agreed else asked.predict) == "edges"
        super().__init__(asked, agreed, folder)
        tables = self.open()
        if tables.edges and tables.mapping.edges and not (asked.nodes or asked.own or asked.own_end):
            banks = banks_of_every_row(tables.edges, tables.mapping.edges)
            self.sources["edges"]["own"] = banks if len(banks) == 1 else ()
        if asked.label_time:
            table = "labels" if tables.labels and tables.labels.table.find(asked.label_time) else "nodes"
            self.sources[table]["label_time_type"] = self.time_type(table, asked.label_time)
        #: By column of the nodes: its pretrained model.
        self.encoders: dict[str, str] = {}
        for text, model in asked.encode.items():
            if not (column := find_name(text, spare := self.spare_columns("nodes"))):
                raise DataError(
                    f"--encode: the nodes have no input column {quoted(text)}. {nearest_column(text, spare)}"
                )
            self.encoders[column] = model_at(model)
        if tables.labels:
            self.left_out |= dict.fromkeys(self.spare_columns("labels"), "it is in the file of labels")

    def _read(self) -> dict[str, RawTable]:
        if has_no_people := (self.asked.entity or "").casefold() == NONE:
            self.asked = self.asked.changed(entity=None)
        asked, sources = self.asked, self.sources
        if asked.nodes:
            sources["nodes"] = {"graph": asked.graph, "type_column": asked.node_type, "entity": asked.entity}
            sources["nodes"] |= self._files(asked.nodes, id=asked.id)
        if asked.edges:
            ends = {fold(relation): tuple(map(fold, pair.split(":", 1))) for relation, pair in asked.ends.items()}
            if asked.has_node_types and asked.source_type and asked.target_type:
                ends.setdefault(ANY_RELATION, (fold(asked.source_type), fold(asked.target_type)))
            time = "+".join(asked.edge_time) or None
            sources["edges"] = {"time": time, "own": asked.own, "own_end": asked.own_end, "ends": ends}
            sources["edges"] |= self._files(asked.edges, source=asked.source, target=asked.target)
            sources["edges"]["type_column"] = asked.edge_type
        if asked.labels:
            key = asked.labels_id or ((asked.graph,) if asked.graph else asked.id)
            sources["labels"] = self._files(asked.labels, id=key) | {
                "of": "edges" if self.is_log else "nodes",
                "label": asked.label[0],
                "unlisted": asked.unlisted,
                "by_graph": bool(asked.graph) and len(key) == 1 and key != asked.id,
            }
        for source in sources.values():
            source |= self.asked.file_entries
        self._state_layouts([part for one in sources.values() for part in one.get("tables", {"": one}).values()])
        read = read_tables(self.folder, self._mapping())
        if "edges" in read:
            self._complete_the_ends(read)
        read = with_types(read, self._mapping())
        if person := unnamed_person(SiteTables.of(read, self._mapping())):
            if has_no_people:
                sources["nodes"]["trusted"] = (person,)
            elif not self.agreed or self.agreed.entity:
                sources["nodes"]["entity"], self.asked = person, asked.changed(entity=person)
        for option, text in (("--graph", asked.graph), ("--entity", asked.entity), ("--label-time", asked.label_time)):
            SiteTables.of(read, self._mapping()).require(option, text) if text else None
        if asked.label_time:
            table = "labels" if "labels" in read and read["labels"].find(asked.label_time) else "nodes"
            sources[table]["label_time"] = asked.label_time
        return read

    def _find_label(self) -> tuple[str, list[str]] | None:
        if not self.asked.label:
            return None
        tables = self.open()
        first, *_ = [tables.require("--label", text) for text in self.asked.label]
        holders = [table for table, _ in first if not (self.is_log and table == "nodes")] or ["edges"]
        table = "labels" if tables.labels else holders[0]
        return table, [tables.parsers[table].table.require(text) for text in self.asked.label]

    def _place_shapes(self) -> None:
        super()._place_shapes()
        if self.asked.edge_time and self.sources["edges"].get("time_parts"):
            self.sources["edges"]["time"] = self._tables["edges"].require(self.sources["edges"]["time"])

    def _match(self, schema: Schema) -> None:
        tables, rename = self.open(), dict(self.asked.rename)
        known = [*(column.name for column in (*schema.columns, *schema.edges.columns)), *schema.label.columns]
        for text in rename:
            tables.require("--rename", text)
        for own, size in (vector for one in tables.parsers.values() for vector in one.mapping.vectors.items()):
            if stated := find_name(own, list(rename)):
                rename |= zip(vector_parts(own, size), vector_parts(rename.pop(stated), size), strict=True)
        for name in (name for name in rename.values() if not find_name(name, list(dict.fromkeys(known)))):
            raise ConfigError(f"--rename: the schema has no column {quoted(name)}. {suggest(name, known)}")
        for table, parser in tables.parsers.items():
            columns = {"nodes": schema.columns, "edges": schema.edges.columns}.get(table, ())
            spare, kinds = self.spare_columns(table), [one for one in (NODE_TYPE, RELATION) if parser.table.find(one)]
            found = {column: _own_name(column, [*spare, *kinds], rename) for column in columns}
            labels = ((find_name(agreed, schema.label.classes), own) for own, agreed in rename.items())
            self.sources[table] |= {
                "columns": {name: own for name, own in labels if name and parser.mapping.more_labels}
                | {column.name: own for column, own in found.items() if own not in (None, column.plain_name)},
                "absent": [column.name for column, own in found.items() if own is None],
                "encoders": self._own_encoders(found) if table == "nodes" else {},
            }
            unused = [name for name in spare if name not in set(found.values())]
            self._refuse_unmatched(
                table,
                [one.plain_name for one in found if not parser.table.find(one.plain_name) and not found[one]],
                unused,
            )
            self.left_out = dict.fromkeys(unused, "the schema has no such column") | self.left_out
        self.place_currencies(schema.edges)

    def place_currencies(self, edges: Edges) -> None:
        if (parser := self.open().edges) and (edges.amount or edges.rates or self.asked.currency):
            self.sources["edges"]["currencies"] = choose_currencies(parser, edges, self.asked.currency)

    def spare_columns(self, table: str) -> list[str]:
        """Those that could be inputs."""
        tables, labels = self.open(), self.sources.get("labels")
        parser, taken = tables.parsers[table], [column for name, column in self.barred if name == table]
        taken += labels["id"] if labels and labels["of"] == table == "edges" else ()
        spare = parser.spare_columns([*taken, *filter(None, [self.asked.entity])])
        if tables.nodes and tables.edges and tables.nodes.table.path == tables.edges.table.path:
            return [name for name in spare if not blank(parser.table.columns[name]).all()]  # those are the other's
        return spare

    def time_type(self, table: str, column: str) -> TimeType | None:
        """By `--type`."""
        kind = self.types.get((table, self._tables[table].require(column)))
        if kind is None or kind == "date" or kind == "number":
            return kind
        raise ConfigError(f"--type: the time {column!r} is a date or a number, not {kind}.")

    def _mapping(self) -> SiteMapping:
        return SiteMapping.checked({"time_zone": self.asked.time_zone, **self.sources})

    def _files(self, files: Path | Mapping[str, Path], **keys: Sequence[str]) -> dict[str, Any]:
        """The entries for one file, or for a file of each type or relation. `keys` are the options for its ids."""
        if isinstance(files, Path):
            return {"file": path_from(self.folder, files), **keys}
        parts = {
            name: {"file": path_from(self.folder, file), "totals": self.asked.totals, **self.asked.stated(TextFormat)}
            for name, file in files.items()
        }
        for option, given in keys.items():
            for name, (column, *others) in columns_of_each(files, option, given, self.asked).items():
                if others:
                    raise ConfigError(
                        f"--{option} of {quoted(name)} has several columns. Give these files as --tables."
                    )
                parts[name][option] = column
        return {"tables": parts}

    def _state_layouts(self, files: Sequence[dict[str, Any]]) -> None:
        """Give `--sheet` to the workbooks in turn, and `--no-header` to the files whose ids go by number."""
        if sheets := self.asked.sheet:
            workbooks = [file for file in files if format_of((self.folder / file["file"]).resolve()) == "workbook"]
            if len(sheets) > len(workbooks):
                raise ConfigError(
                    "--sheet is given more often than a workbook is. Give one for each, the nodes' first."
                )
            for file, sheet in zip(workbooks, sheets, strict=False):
                file["sheet"] = sheet
        if self.asked.no_header:
            if not (numbered := [file for file in files if "".join(file.get("id") or file["source"]).isdecimal()]):
                raise ConfigError("With --no-header, columns go by their numbers from 1, as in --id 1 --label 2.")
            for file in numbered:
                file["header"] = False

    def _complete_the_ends(self, read: Mapping[str, RawTable]) -> None:
        asked, entries, edges = self.asked, self.sources["edges"], read["edges"]
        if asked.edge_file:  # a name that both ends use means, for the target, the second column of that name
            source, target = ([edges.require(name) for name in key] for key in (asked.source, asked.target))
            seconds = [edges.find(f"{name} (2)") if name in source else None for name in target]
            if source == target and not any(seconds):
                raise ConfigError("--source and --target are the same. The second of two columns named X is 'X (2)'.")
            entries["target"] = [second or name for second, name in zip(seconds, asked.target, strict=True)]
        graph, are_plain = asked.graph, len(asked.id) == len(asked.source) == len(asked.target) == 1
        # Where the edges name their graph, that is a part of every id, so each graph may number its own nodes.
        is_in_both = graph and are_plain and edges.find(graph) and read["nodes"].find(graph)
        if graph and is_in_both and read["nodes"].find(graph) != read["nodes"].find(asked.id[0]):
            self.sources["nodes"]["id"] = (graph, *asked.id)
            entries |= {end: (graph, *entries[end]) for end in ("source", "target")}
        entries["ends"] = evident_ends(read, self._mapping()) | entries["ends"]

    def _own_encoders(self, found: Mapping[Column, str | None]) -> dict[str, str]:
        """By the schema's name of a column: this site's copy of its model, if that is not where the schema says."""
        encoders: dict[str, str] = {}
        for name, model in self.encoders.items():
            if not (meant := {one.name: one.encoder for one, own in found.items() if own == name and one.encoder}):
                raise ConfigError(f"--encode: the agreed schema names no model for {quoted(name)}. Leave it out.")
            encoders |= {one: model for one, encoder in meant.items() if encoder.model != model}
        return encoders

    def _with_every_input(self) -> tuple[SiteTables, SiteExamples]:
        tables, asked = self.open(), self.asked
        parties = {} if asked.has_node_types else {"source_type": asked.source_type, "target_type": asked.target_type}
        self._people = find_people(tables, Edges.checked(parties), asked.code_lists)
        types = draft_types(self, self._people)
        self._type_names = tuple(kind.name for kind in types)
        edges = self._draft_edges(tables, parties) if tables.edges else Edges(directed=False)
        self.place_currencies(edges)
        tables = self.open()
        if edges.rates and not self.sources["edges"]["currencies"]:
            raise ConfigError("--rates needs to know each amount's currency: add --currency AMOUNT=COLUMN.")
        if asked.label_task != "classification" and tables.label_section == "edges":
            raise DataError(f"For --task {asked.label_task}, the label belongs in the node table, or a file of labels.")
        label = self._draft_label(tables, *self._people.of_labels(tables))
        if label.positive is None and tables.label_section == "edges":
            raise DataError(f"A label on the edges needs --positive: one of {listed(label.classes)}.")
        columns = (
            (*kind_column(NODE_TYPE, self._type_names), *self._draft_columns(tables, "nodes")) if tables.nodes else ()
        )
        schema = Schema(
            predict=asked.predict or "nodes",
            label=label,
            columns=columns,
            edges=edges,
            types=types,
            entity=bool(asked.entity),
        )
        input_names(schema)  # refuses a schema that is too wide
        site = parse_examples(tables, schema)
        raise_errors(fault for fault in tables.faults if fault.needs_option)
        return tables, replace(site, schema=schema.model_copy(update={"types": with_scored(types, site.records()[0])}))

    def _finish(self, site: SiteExamples, leaks: Mapping[Source, Leak]) -> Schema:
        schema, (records, _), people, asked = site.schema, site.records(), self._people, self.asked
        columns = [one for one in schema.columns if ("nodes", one.name) not in leaks]
        of_edges = [self._converted(one, records) for one in schema.edges.columns if ("edges", one.name) not in leaks]
        edges = schema.edges.model_copy(update={"columns": tuple(of_edges)})
        if self.is_log and edges.time:
            edges = edges.model_copy(update={"time": with_span(edges.time, records.edge_times, people.of_edges)})
            return schema.model_copy(update={"columns": tuple(columns), "edges": edges})
        if (directed := asked.directed) is None:
            directed = bool(edges.time) or any(column.name != RELATION for column in edges.columns)
            directed = (directed or direction_matters(schema, records)) and not says_undirected(self.open().edges)
        schema = schema.model_copy(update={"columns": tuple(columns), "edges": edges})
        self.derived = derived = derived_columns(schema, records)
        columns = [one.model_copy(update={"role": "relational"}) if one.name in derived else one for one in columns]
        edges = edges.model_copy(update={"directed": directed, "time": with_end(edges.time, records, people)})
        drafted = {"columns": tuple(columns), "edges": edges, "as_of_examples": asked.as_of_examples}
        schema = guarded(schema.model_copy(update=drafted), records)
        scales = summary_scales(schema, with_every_label_dated(schema, records)[0], people)
        return schema.model_copy(update={"edges": edges.model_copy(update={"summaries": scales})})

    def _draft_edges(self, tables: SiteTables, parties: Mapping[str, str | None]) -> Edges:
        asked, time = self.asked, None
        relations = draft_relations(self, self._people, self._type_names)
        columns = (*kind_column(RELATION, relations), *self._draft_columns(tables, "edges"))
        if column := "+".join(asked.edge_time):
            time = draft_time(tables.parsers["edges"], column, self.time_type("edges", column))
        if time and asked.label_delay is not None:
            time = time.model_copy(update={"label_delay": label_delay(asked.label_delay, time.type)})
        has_money = self.is_log or asked.amount or asked.rates or asked.currency
        amount = choose_amount(columns, asked.amount) if has_money else None
        rates = read_rates(asked.rates) if asked.rates else {}
        return Edges.checked({"time": time, "columns": columns, "amount": amount, "rates": rates, **parties})

    def _draft_columns(self, tables: SiteTables, table: str) -> list[Column]:
        parser, on_edges = tables.parsers[table], table == "edges"

        def drafted(own: TableParser, name: str, people: np.ndarray) -> Column | str:
            if not on_edges and (model := self.encoders.get(name)):
                return Column(name=name, type="text", encoder=pretrained(model).entry)
            stated, is_public = self.types.get((table, name)), (table, name) in self.public
            column = draft_column(own, name, people, stated, on_edges=on_edges, is_public=is_public)
            if isinstance(column, str) or column.type != "text" or on_edges or self.is_log:
                return column
            return by_words(column, own.cells(name, name))

        drafts: dict[str, Column | str] = {}
        for name in self.spare_columns(table):
            if self._type_names and not on_edges:
                drafts |= columns_by_type(parser, name, self._type_names, self._people.of_nodes, drafted)
            else:
                drafts[name] = drafted(parser, name, self._people.of_edges if on_edges else self._people.of_nodes)
        reasons = {name: reason for name, reason in drafts.items() if isinstance(reason, str)}
        self.left_out |= {option_name(tables, table, name): reason for name, reason in reasons.items()}
        # By name, so that the order of columns in the file changes nothing.
        return [column for name in sorted(drafts, key=fold) if isinstance(column := drafts[name], Column)]

    def _converted(self, column: Column, records: Records) -> Column:
        """An amount that the rates convert is scaled in the common currency."""
        if not (self.asked.rates and column.name in self.sources["edges"]["currencies"]):
            return column
        rows = np.flatnonzero(~np.isnan(values := records.edge_values[column.name]))
        if not len(rows := rows[:: 1 + len(rows) // 100_000]):
            return column
        kept = column.model_dump(include={"name", "type", "role", "missing_flag"})
        return Column.model_validate(kept | number_scale(values[rows], self._people.of_edges[rows]))


def columns_of_each(
    files: Mapping[str, Path], option: str, given: Sequence[str], asked: InitOptions
) -> dict[str, tuple[str, ...]]:
    """NAME=COLUMN is for one file, and may be repeated. A plain column is for all the others, or else each has one."""
    named: dict[str, tuple[str, ...]] = {}
    for name, _, column in (text.partition("=") for text in dict.fromkeys(given)):
        if column and (found := find_name(name, list(files))):
            named[found] = (*named.get(found, ()), column)
    plain = [text for text in given if "=" not in text or not find_name(text.partition("=")[0], list(files))]
    rest = [name for name in files if name not in named]
    if len(set(plain)) == 1:
        return named | dict.fromkeys(rest, (plain[0],))
    for turn, name in enumerate(rest):
        rows = first_rows(files[name], ReadOptions(encoding=asked.encoding, separator=asked.separator))
        held = [column for column in dict.fromkeys(plain) if any(find_name(column, row.names) for row in rows)]
        if len(plain) == len(rest) and plain[turn] in held:
            held = [plain[turn]]
        if len(held) != 1:
            found = f"could be {listed(held)}" if held else "is not named"
            raise ConfigError(f"The {option} column of {quoted(name)} {found}. Give --{option} {name}=COLUMN.")
        named[name] = (held[0],)
    return named


def _own_name(column: Column, spare: list[str], rename: Mapping[str, str]) -> str | None:
    if not rename and column.plain_name in spare:
        return column.plain_name
    for own, agreed in rename.items():
        if find_name(agreed, [column.name]) and (found := find_name(own, spare)):
            return found
    return find_name(column.plain_name, [name for name in spare if not find_name(name, list(rename))])
