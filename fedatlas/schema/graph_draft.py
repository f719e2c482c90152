"""A first schema from one site's nodes and edges, for the consortium to review."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.future import Visibility, guarded, has_timed_labels
from fedatlas.features.pretrained import pretrained
from fedatlas.features.records import Records
from fedatlas.features.summaries import end_of, summarise
from fedatlas.io.cells import distinct, evenly, is_text, sample
from fedatlas.io.clock import TimeType
from fedatlas.io.faults import listed, quoted, raise_errors
from fedatlas.io.spelling import fold
from fedatlas.schema.columns import by_words, draft_column
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Edges, EdgeTime, Scale, Schema
from fedatlas.schema.derived import derived_columns
from fedatlas.schema.graph_mapping import GraphMappingDraft
from fedatlas.schema.graph_people import People, find_people
from fedatlas.schema.inputs import option_name
from fedatlas.schema.leaks import Leak, Source
from fedatlas.schema.log_draft import choose_amount, label_delay, public_end, with_span
from fedatlas.schema.money import read_rates
from fedatlas.schema.parser import TableParser
from fedatlas.schema.people import are_many
from fedatlas.schema.scales import number_scale, rounded, scale_of
from fedatlas.schema.typed_draft import columns_by_type, draft_relations, draft_types, kind_column, with_scored

_WEEK = 7.0


class GraphDraft:
    """`schema` has every column that could be an input. `finish` completes it from the parsed rows."""

    def __init__(self, mapping: GraphMappingDraft) -> None:
        self._mapping, self.tables, asked = mapping, mapping.open(), mapping.asked
        parties = {} if asked.has_node_types else {"source_type": asked.source_type, "target_type": asked.target_type}
        self._people = find_people(self.tables, Edges.checked(parties), asked.code_lists)
        types = draft_types(mapping, self._people)
        self._type_names = tuple(kind.name for kind in types)
        edges = self._draft_edges(self.tables.edges, parties) if self.tables.edges else Edges(directed=False)
        mapping.place_currencies(edges)
        self.tables = tables = mapping.open()
        if edges.rates and not mapping.sources["edges"]["currencies"]:
            raise ConfigError("--rates needs to know each amount's currency: add --currency AMOUNT=COLUMN.")
        if asked.label_task != "classification" and tables.label_section == "edges":
            raise DataError(f"For --task {asked.label_task}, the label belongs in the node table, or a file of labels.")
        label = mapping.draft_label(tables, *self._people.of_labels(tables))
        if label.positive is None and tables.label_section == "edges":
            raise DataError(f"A label on the edges needs --positive: one of {listed(label.classes)}.")
        columns = (*kind_column(NODE_TYPE, self._type_names), *self._draft_columns("nodes")) if tables.nodes else ()
        self.schema = Schema(
            predict=asked.predict or "nodes",
            label=label,
            columns=columns,
            edges=edges,
            types=types,
            entity=bool(asked.entity),
        )

    def parse(self) -> SiteExamples:
        site = parse_examples(self.tables, self.schema)
        raise_errors(fault for fault in self.tables.faults if fault.needs_option)
        self.schema = self.schema.model_copy(update={"types": with_scored(self.schema.types, site.records()[0])})
        return replace(site, schema=self.schema)

    def finish(self, site: SiteExamples, leaks: Mapping[Source, Leak]) -> tuple[Schema, dict[str, str]]:
        """The schema, and the columns that follow from the edges, each with the figure that it follows."""
        schema, (records, _), people, asked = self.schema, site.records(), self._people, self._mapping.asked
        columns = [one for one in schema.columns if ("nodes", one.name) not in leaks]
        of_edges = [self._converted(one, records) for one in schema.edges.columns if ("edges", one.name) not in leaks]
        edges = schema.edges.model_copy(update={"columns": tuple(of_edges)})
        if self._mapping.is_log and edges.time:
            edges = edges.model_copy(update={"time": with_span(edges.time, records.edge_times, people.of_edges)})
            return schema.model_copy(update={"columns": tuple(columns), "edges": edges}), {}
        if (directed := asked.directed) is None:
            directed = bool(edges.time) or any(column.name != RELATION for column in edges.columns)
            directed = (directed or _direction_matters(schema, records)) and not _says_undirected(self.tables.edges)
        schema = schema.model_copy(update={"columns": tuple(columns), "edges": edges})
        derived = derived_columns(schema, records)
        columns = [one.model_copy(update={"role": "relational"}) if one.name in derived else one for one in columns]
        edges = edges.model_copy(update={"directed": directed, "time": _with_end(edges.time, records, people)})
        as_of = has_timed_labels(records) if asked.as_of_examples is None else asked.as_of_examples
        schema = guarded(
            schema.model_copy(update={"columns": tuple(columns), "edges": edges, "as_of_examples": as_of}), records
        )
        scales = _summary_scales(schema, records, people)
        return schema.model_copy(update={"edges": edges.model_copy(update={"summaries": scales})}), derived

    def _draft_edges(self, parser: TableParser, parties: Mapping[str, str | None]) -> Edges:
        mapping, asked, time = self._mapping, self._mapping.asked, None
        relations = draft_relations(mapping, self._people, self._type_names)
        columns = (*kind_column(RELATION, relations), *self._draft_columns("edges"))
        if column := "+".join(asked.edge_time):
            time = _draft_time(parser, column, mapping.time_type("edges", column))
        if time and asked.label_delay is not None:
            time = time.model_copy(update={"label_delay": label_delay(asked.label_delay, time.type)})
        has_money = mapping.is_log or asked.amount or asked.rates or asked.currency
        amount = choose_amount(columns, asked.amount) if has_money else None
        rates = read_rates(asked.rates) if asked.rates else {}
        return Edges.checked({"time": time, "columns": columns, "amount": amount, "rates": rates, **parties})

    def _draft_columns(self, table: str) -> list[Column]:
        mapping, parser, on_edges = self._mapping, self.tables.parsers[table], table == "edges"

        def drafted(own: TableParser, name: str, people: np.ndarray) -> Column | str:
            if not on_edges and (model := mapping.encoders.get(name)):
                return Column(name=name, type="text", encoder=pretrained(model).entry)
            stated, is_public = mapping.types.get((table, name)), (table, name) in mapping.public
            column = draft_column(own, name, people, stated, on_edges=on_edges, is_public=is_public)
            if isinstance(column, str) or column.type != "text" or on_edges or mapping.is_log:
                return column
            return by_words(column, own.cells(name, name))

        drafts: dict[str, Column | str] = {}
        for name in mapping.spare_columns(table):
            if self._type_names and not on_edges:
                drafts |= columns_by_type(parser, name, self._type_names, self._people.of_nodes, drafted)
            else:
                drafts[name] = drafted(parser, name, self._people.of_edges if on_edges else self._people.of_nodes)
        reasons = {name: reason for name, reason in drafts.items() if isinstance(reason, str)}
        mapping.left_out |= {option_name(self.tables, table, name): reason for name, reason in reasons.items()}
        # By name, so that the order of columns in the file changes nothing.
        return [column for name in sorted(drafts, key=fold) if isinstance(column := drafts[name], Column)]

    def _converted(self, column: Column, records: Records) -> Column:
        """An amount that the rates convert is scaled in the common currency."""
        if not (self.schema.edges.rates and column.name in self._mapping.sources["edges"]["currencies"]):
            return column
        rows = np.flatnonzero(~np.isnan(values := records.edge_values[column.name]))
        if not len(rows := rows[:: 1 + len(rows) // 100_000]):
            return column
        kept = column.model_dump(include={"name", "type", "role", "missing_flag"})
        return Column.model_validate(kept | number_scale(values[rows], self._people.of_edges[rows]))


def refuse_needed_leaks(tables: SiteTables, schema: Schema, leaks: Mapping[Source, Leak]) -> None:
    """A leak in a type, a relation or an amount of money stops `init`, since other entries rest on those."""
    currencies = tables.mapping.edges.currencies if tables.mapping.edges else ()
    for (table, name), leak in leaks.items():
        if name and name in (NODE_TYPE, RELATION, schema.edges.amount, *currencies):
            remedy = "delete those rows" if name in (NODE_TYPE, RELATION) else "leave it out with --ignore"
            where = f"{tables.parsers[table].table.path}, column {quoted(leak.column)}"
            raise DataError(f"{where}: {leak.reason}. If not, {remedy}.")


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
    return time.model_copy(update={"as_of": time.clock.show(end)})


def _says_undirected(parser: TableParser | None) -> bool:
    """Gephi exports a column that says so in every row."""
    columns = filter(is_text, parser.table.stored.values()) if parser else ()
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


def _summary_scales(schema: Schema, records: Records, people: People) -> dict[str, Scale]:
    scales, seen = {}, Visibility.of(schema, records)
    reads = seen.reads if schema.as_of_examples else None
    for summary in summarise(schema.edges, records, seen.ages_from(schema, records), reads):
        rows = np.flatnonzero(np.isfinite(summary.values[: records.num_accounts]))
        rows = rows[evenly(len(rows), 100_000)]
        values, whose = summary.values[rows], people.of_accounts[rows]
        if not summary.is_share and are_many(whose) and values.std() > 1e-6:
            scale = scale_of(values, whose)
            # Another site may vary a lot where this one hardly does.
            scales[summary.name] = Scale(center=scale.center, spread=max(scale.spread, summary.spread / 10))
    return scales
