"""A first schema from one site's tables, for the consortium to review."""

import re
import shlex
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from fedatlas.data.tables.cells import blank, distinct, sample
from fedatlas.data.tables.column_draft import by_words, draft_column
from fedatlas.data.tables.derived import derived_columns
from fedatlas.data.tables.faults import listed, quoted, raise_errors
from fedatlas.data.tables.features import input_names
from fedatlas.data.tables.leak_checks import LeakingColumn, leaking_columns
from fedatlas.data.tables.loading import parse_tables
from fedatlas.data.tables.log_draft import choose_amount, choose_currencies, label_delay, public_end, with_span
from fedatlas.data.tables.money import read_rates
from fedatlas.data.tables.own_links import has_several_examples
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.pretrained import model_at, pretrained
from fedatlas.data.tables.profile import evenly
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.scales import number_scale, rounded, scale_of
from fedatlas.data.tables.schema import NODE_TYPE, RELATION, Column, Edges, EdgeTime, Label, Scale, Schema, TimeType
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.spelling import fold, loosely
from fedatlas.data.tables.splits import show_time
from fedatlas.data.tables.summaries import end_of, summarise
from fedatlas.data.tables.table import find_name
from fedatlas.data.tables.typed_draft import columns_by_type, draft_relations, draft_types, kind_column, with_scored
from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.graph_people import People, find_people
from fedatlas.schema.options import InitOptions
from fedatlas.schema.people import are_many
from fedatlas.targets import TARGETS
from fedatlas.targets.base import LabelHints

_WEEK = 7.0


class Draft(NamedTuple):
    schema: Schema
    #: Columns that the schema does not use, each with the reason.
    left_out: dict[str, str]
    #: Node columns whose values follow from the edges, each with the figure that it follows.
    derived: dict[str, str]
    tables: SiteTables
    records: Records


def draft_schema(tables: SiteTables, asked: InitOptions) -> Draft:
    is_log = asked.predict == "edges"
    parties = {} if asked.has_node_types else {"source_type": asked.source_type, "target_type": asked.target_type}
    people = find_people(tables, Edges.checked(parties), asked.code_lists)
    types, left_out = draft_types(tables, asked, people)
    type_names = tuple(kind.name for kind in types)

    def columns_of(parser: TableParser) -> tuple[Column, ...]:
        on_edges = parser is tables.edges
        spare, barred = inputs_on_offer(tables, parser, asked)

        def drafted(own: TableParser, name: str, whose: np.ndarray) -> Column | str:
            if (model := asked.encode.get(find_name(name, list(asked.encode)) or "")) and not on_edges:
                return Column(name=name, type="text", encoder=pretrained(model_at(model)).entry)
            stated, is_public = asked.type_of(name), asked.is_public(name)
            column = draft_column(own, name, whose, stated, on_edges=on_edges, is_public=is_public)
            if isinstance(column, str) or column.type != "text" or on_edges or is_log:
                return column
            return by_words(column, own.cells(name, name))

        drafts: dict[str, Column | str] = {}
        for name in spare:
            if types and not on_edges:
                drafts |= columns_by_type(parser, name, type_names, people.of_nodes, drafted)
            else:
                drafts[name] = drafted(parser, name, people.of_edges if on_edges else people.of_nodes)
        for name, reason in (barred | drafts).items():
            in_both = sum(name in one.table.columns for one in tables.sections().values()) > 1
            if isinstance(reason, str):
                left_out[name] = f"in {parser.table.path.name}, {reason}" if in_both else reason
        # By name, so that the order of columns in the file changes nothing.
        return tuple(column for name in sorted(drafts, key=fold) if isinstance(column := drafts[name], Column))

    edges = Edges(directed=False)
    if tables.edges and (mapping := tables.mapping.edges):
        relations, rare = draft_relations(tables.edges, asked, people, type_names)
        left_out |= rare
        columns = (*kind_column(RELATION, relations), *columns_of(tables.edges))
        edges = _draft_edges(tables.edges, asked, {"columns": columns, **parties})
        if edges.amount or edges.rates or asked.currency:
            mapping = mapping.model_copy(update={"currencies": choose_currencies(tables.edges, edges, asked.currency)})
            if edges.rates and not mapping.currencies:
                raise ConfigError("--rates needs to know each amount's currency: add --currency AMOUNT=COLUMN.")
            tables = tables.remapped(tables.mapping.model_copy(update={"edges": mapping}))
    label = draft_any_label(tables, asked, people)
    if label.positive is None and tables.label_section == "edges":
        raise DataError(f"A label on the edges needs --positive: one of {listed(label.classes)}.")
    schema = Schema(
        predict=asked.predict or "nodes",
        label=label,
        columns=(*kind_column(NODE_TYPE, type_names), *columns_of(tables.nodes)) if tables.nodes else (),
        edges=edges,
        types=types,
        entity=bool(asked.entity),
    )
    input_names(schema)  # refuses a schema that is too wide
    records, rows = parse_tables(tables, schema)
    schema = schema.model_copy(update={"types": with_scored(types, records)})
    schema = schema.model_copy(update={"examples_apart": has_several_examples(schema, records)})
    raise_errors(fault for fault in tables.faults if fault.needs_option)
    leaks = leaks_to_leave_out(tables, schema, records, rows)
    left_out |= {leak.column.name: leak.reason for leak in leaks}
    leaking = {(leak.parser is tables.edges, leak.column.name) for leak in leaks}
    columns = tuple(one for one in schema.columns if (False, one.name) not in leaking)
    edges = edges.model_copy(update={"columns": tuple(one for one in edges.columns if (True, one.name) not in leaking)})
    schema = schema.model_copy(update={"columns": columns, "edges": edges})
    if edges.rates and tables.mapping.edges:
        edges = _rescaled(edges, tables.mapping.edges.currencies, records, people)
    if is_log and edges.time:
        edges = edges.model_copy(update={"time": with_span(edges.time, records.edge_times, people.of_edges)})
        return Draft(schema.model_copy(update={"edges": edges}), left_out, {}, tables, records)

    if (directed := asked.directed) is None:
        described = [column for column in edges.columns if column.name != RELATION]
        directed = bool(edges.time or described) or _direction_matters(schema, records)
        directed = directed and not _says_undirected(tables.edges)
    edges = edges.model_copy(update={"directed": directed, "time": _with_end(edges.time, records, people)})
    edges = edges.model_copy(update={"summaries": _summary_scales(edges, records, people)})
    derived = derived_columns(schema, records)
    columns = tuple(one.model_copy(update={"role": "relational"}) if one.name in derived else one for one in columns)
    return Draft(schema.model_copy(update={"columns": columns, "edges": edges}), left_out, derived, tables, records)


def leaks_to_leave_out(tables: SiteTables, schema: Schema, records: Records, rows: np.ndarray) -> list[LeakingColumn]:
    """A leak in a type, a relation or an amount of money stops `init`, since other entries rest on those."""
    leaks, mapping = leaking_columns(tables, schema, records, rows), tables.mapping.edges
    needed = {NODE_TYPE, RELATION, schema.edges.amount, *(mapping.currencies if mapping else ())}
    for leak in leaks:
        if leak.column.name in needed:
            remedy = "delete those rows" if leak.source in (NODE_TYPE, RELATION) else "leave it out with --ignore"
            where = f"{leak.parser.table.path}, column {quoted(leak.source)}"
            raise DataError(f"{where}: {leak.reason}. If not, {remedy}.")
    return leaks


def draft_any_label(tables: SiteTables, asked: InitOptions, people: People) -> Label:
    assert tables.labelled
    if asked.label_task != "classification" and tables.label_section == "edges":
        raise DataError(f"For --task {asked.label_task}, the label belongs in the node table, or in a file of labels.")
    stated = bool(asked.type_of(asked.label[0])), asked.is_public(asked.label[0])
    return TARGETS[asked.label_task].draft(
        LabelHints(asked, tables, tables.labelled, *people.of_labels(tables), *stated)
    )


def inputs_on_offer(tables: SiteTables, parser: TableParser, asked: InitOptions) -> tuple[list[str], dict[str, str]]:
    """A table's columns that could be inputs, and those that are barred, with the reason."""
    labels = tables.mapping.labels
    joined_by = labels.id if labels and labels.of == "edges" and parser is tables.edges else ()
    spare, barred = parser.spare_columns([*asked.ignore, *joined_by, *filter(None, [asked.entity])]), {}
    if tables.nodes and tables.edges and tables.nodes.table.path == tables.edges.table.path:
        spare = [name for name in spare if not blank(parser.table.columns[name]).all()]  # those are the other's
    for name in spare:
        names = map(loosely, asked.label)
        like_the_label = loosely(re.sub(r" \(\d+\)$", "", name)) in names
        # Columns that go by number have no names to share.
        if like_the_label and parser.mapping.header and name not in parser.mapping.trusted:
            barred[name] = f"it has the label's name. If it is something else, add --keep {shlex.quote(name)}"
    return [name for name in spare if name not in barred], barred


def time_type(asked: InitOptions, column: str) -> TimeType | None:
    if (kind := asked.type_of(column)) not in (None, "date", "number"):
        raise ConfigError(f"--type: the time {column!r} is a date or a number, not {kind}.")
    return cast(TimeType | None, kind)


def _draft_edges(parser: TableParser, asked: InitOptions, known: dict[str, Any]) -> Edges:
    time = _draft_time(parser, asked.edge_time, time_type(asked, asked.edge_time)) if asked.edge_time else None
    if time and asked.label_delay is not None:
        time = time.model_copy(update={"label_delay": label_delay(asked.label_delay, time.type)})
    has_money = asked.predict == "edges" or asked.amount or asked.rates or asked.currency
    return Edges.checked(
        {
            "time": time,
            **known,
            "amount": choose_amount(known["columns"], asked.amount) if has_money else None,
            "rates": read_rates(asked.rates) if asked.rates else {},
        }
    )


def _rescaled(edges: Edges, amounts: Collection[str], records: Records, people: People) -> Edges:
    """The scales of converted amounts."""
    columns = []
    for column in edges.columns:
        values = records.edge_values[column.name]
        if column.name in amounts and len(rows := np.flatnonzero(~np.isnan(values))):
            rows = rows[:: 1 + len(rows) // 100_000]
            kept = column.model_dump(include={"name", "type", "role", "missing_flag"})
            columns.append(Column.model_validate(kept | number_scale(values[rows], people.of_edges[rows])))
        else:
            columns.append(column)
    return edges.model_copy(update={"columns": tuple(columns)})


def _draft_time(parser: TableParser, column: str, stated: TimeType | None) -> EdgeTime:
    kind, found = stated or parser.guess_time_type(column), parser.table.require(column)
    cells = sample(parser.cells(found, column), 100_000)
    times = (parser.try_dates(cells, found) if kind == "date" else parser.try_numbers(cells, found)).values
    times = times[~np.isnan(times)]
    span = float(np.ptp(np.quantile(times, [0.01, 0.99]))) if len(times) else 0.0
    window = rounded(span / 20, 1) or 1.0
    return EdgeTime(type=kind, window=_WEEK if kind == "date" and span > 10 * _WEEK else window)


def _with_end(time: EdgeTime | None, records: Records, people: People) -> EdgeTime | None:
    if time is None or records.edge_times is None or np.isnan(records.edge_times).all():
        return time
    end = public_end(time, end_of(records.edge_times), records.edge_times, people.of_edges)
    return time.model_copy(update={"as_of": show_time(end, time.type == "date")})


def _says_undirected(parser: TableParser | None) -> bool:
    """Gephi exports a column that says so in every row."""
    columns = parser.table.columns.values() if parser else ()
    return any(
        all({*map(fold, distinct(some)[0])} == {"undirected"} for some in (cells[:1], cells)) for cells in columns
    )


def _direction_matters(schema: Schema, records: Records) -> bool:
    """Bare pairs are undirected if each is listed both ways, or each once with the lower id first.

    An edge between two types has no say: those tell its ends apart already.
    """
    source, target = records.edges[:, records.edges[0] != records.edges[1]].astype(np.int64)
    if schema.types:
        kinds = np.append(records.values[NODE_TYPE], -np.arange(2, 2 + len(records.ids) - records.num_accounts))
        source, target = (end[kinds[source] == kinds[target]] for end in (source.copy(), target.copy()))
    size = len(records.ids)
    if np.array_equal(np.unique(source * size + target), np.unique(target * size + source)):
        return False
    as_numbers = sorted(range(size), key=lambda row: (len(records.ids[row]), records.ids[row]))
    for order in (as_numbers, np.argsort(records.ids)):
        rank = np.argsort(order)
        if len(source) >= 20 and len(np.unique(rank[source] < rank[target])) == 1:
            return False
    return True


def _summary_scales(edges: Edges, records: Records, people: People) -> dict[str, Scale]:
    scales = {}
    for summary in summarise(edges, records):
        rows = np.flatnonzero(np.isfinite(summary.values[: records.num_accounts]))
        rows = rows[evenly(len(rows), 100_000)]
        values, whose = summary.values[rows], people.of_accounts[rows]
        if not summary.is_share and are_many(whose) and values.std() > 1e-6:
            scale = scale_of(values, whose)
            # Another site may vary a lot where this one hardly does.
            scales[summary.name] = Scale(center=scale.center, spread=max(scale.spread, summary.spread / 10))
    return scales
