"""What `fedatlas init` took each file and column for, so that a wrong guess is seen at once."""

import shlex
from collections.abc import Iterator

import numpy as np

from fedatlas.data.tables.cells import blank, distinct
from fedatlas.data.tables.enrolment import Enrolled
from fedatlas.data.tables.faults import counted, listed, quoted
from fedatlas.data.tables.mapping import ANY_RELATION, EdgeMapping, NodeMapping, SiteMapping
from fedatlas.data.tables.numbers import MARKS
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.records import Records, Values
from fedatlas.data.tables.schema import NODE_TYPE, RELATION, Column, Schema
from fedatlas.data.tables.shapes import vector_parts
from fedatlas.data.tables.splits import show_time
from fedatlas.data.tables.table import TextTable
from fedatlas.data.tables.target_draft import describe_label
from fedatlas.schema.description import describe_database
from fedatlas.schema.init import Prepared

Row = tuple[str, str, str]  # a column's name, what it was taken for, and what it holds


def describe(enrolled: Enrolled | Prepared) -> Iterator[str]:
    return describe_database(enrolled) if isinstance(enrolled, Prepared) else _describe_graph(enrolled)


def _describe_graph(enrolled: Enrolled) -> Iterator[str]:
    schema, mapping, tables = enrolled.schema, enrolled.mapping, enrolled.tables
    for section, parser in tables.sections().items():
        for table in parser.table.parts.values() or [parser.table]:
            yield from _about_the_file(table)
        if parser.mapping.unquote:
            yield f"Took off the quotes round each value of {listed(parser.mapping.unquote)}."
        rows = {name: (kind, held) for name, kind, held in _columns(enrolled, section, parser)}
        width = min(32, max(map(len, map(quoted, rows))))
        for name in (name for name in parser.table.columns if name in rows):
            yield f"  {quoted(name):{width}}  {rows[name][0]:10}  {rows[name][1]}".rstrip()
        if parser.mapping.absent:
            yield f"Not found here, or left out, so counted as missing: {listed(parser.mapping.absent)}. See --rename."
    label = schema.label
    goal = f"the positive class is {quoted(label.positive)}" if label.positive else f"classes {listed(label.classes)}"
    goals = {"classification": goal, "regression": "an amount", "multilabel": "several labels"}
    yield f"Label {quoted(label.name)}: {goals[label.task]}."
    if tables.labelled:
        yield from (f"  {line}" for line in describe_label(tables, label, enrolled.records))
    yield from _about_the_types(schema, mapping, enrolled.records)
    if tables.label_section == "edges" and schema.predict == "nodes":
        yield "The label is on the edges: a node is positive if any of its edges is."
    if mapping.edges:
        yield f"The edges are {'directed' if schema.edges.directed else 'undirected'}."
    for name, figure in enrolled.derived.items():
        yield f"{quoted(name)} follows from the edges ({figure}), so its role is `relational`."
    if mapping.edges and mapping.nodes and not mapping.graph:
        yield f"Taken to be a node's own, and not computed from edges: {listed(schema.own_columns, 40) or 'none'}."
    yield from _about_the_log(enrolled)
    for name, reason in enrolled.left_out.items():
        yield f"Left out {quoted(name)}: {reason}."


def remarks(enrolled: Enrolled | Prepared) -> Iterator[str]:
    """The faults, less the unknown endpoints that most sites have."""
    for fault in enrolled.tables.faults:
        if not fault.problem.startswith("Unknown endpoint:"):
            yield f"{'error' if fault.is_error else 'warning'}: {fault}"


def _about_the_types(schema: Schema, mapping: SiteMapping, records: Records) -> Iterator[str]:
    for place, kind in enumerate(schema.types):
        count = counted(int((records.values[NODE_TYPE] == place).sum()), "node")
        ids = f"The schema lists {counted(len(kind.codes), 'code')} of it." if kind.codes else ""
        yield f"Type {quoted(kind.name)}: {count}{', which get a score' * kind.scored}. {ids}".rstrip()
    if schema.types and not any(kind.codes for kind in schema.types):
        yield "No id leaves the site. If a type's ids are public codes, --codes TYPE=FILE shares their embeddings."
    for place, name in enumerate(schema.edges.relations):
        pair = mapping.edges and (mapping.edges.ends.get(name) or mapping.edges.ends.get(ANY_RELATION))
        ends = ", from {} to {}. If that is wrong, see --ends".format(*map(quoted, pair)) if pair else ""
        yield f"Relation {quoted(name)}: {counted(int((records.edge_values[RELATION] == place).sum()), 'edge')}{ends}."
    if records.entities is not None:
        people = counted(len(set(records.entities) - {""}), "entity", "entities")
        yield f"The rows belong to {people}. Splits go by entity, and privacy.unit=entity protects each whole."


def _about_the_file(table: TextTable) -> Iterator[str]:
    sheet = f"the sheet {quoted(table.sheet)} of " if table.sheet else ""
    line = f"Read {sheet}{table.path.name}{f' as {table.encoding}' if table.encoding else ''}."
    if table.encoding and not table.encoding.startswith("utf") and (examples := table.non_ascii_examples()):
        line += f" It has {examples}: if that looks wrong, name the encoding with --encoding."
    parted = f", with {quoted(table.separator)} between the cells" if table.separator else ""
    yield " ".join([line, f"{counted(len(table), 'row')}{parted}.", *table.notes])


def _columns(enrolled: Enrolled, section: str, parser: TableParser) -> Iterator[Row]:
    schema, records, file = enrolled.schema, enrolled.records, parser.mapping
    roles: dict[str, tuple[str | None, ...]] = {"label": (file.label, *file.more_labels)}
    if isinstance(file, EdgeMapping):
        roles |= {"source": file.source, "target": file.target, "relation": (file.type_column,)}
        roles["graph"] = (graph,) if (graph := enrolled.mapping.graph) in file.source else ()
        time, times = ("edge time", file.time), records.edge_times
    elif isinstance(file, NodeMapping):
        roles |= {"id": file.id, "graph": (file.graph,), "type": (file.type_column,), "entity": (file.entity,)}
        time, times = ("label time", file.label_time), records.label_times
    for role, names in roles.items():
        yield from ((name, role, _some_values(parser, name)) for name in map(parser.table.require, filter(None, names)))
    if time[1] and times is not None:
        name, is_date = parser.table.require(time[1]), records.times_are_dates
        yield name, time[0], ("dates, " if is_date else "steps, ") + _range(parser, name, times, is_date=is_date)
    if section == "nodes":
        yield from _inputs(parser, schema.columns, records.values)
    elif section == "edges":
        yield from _inputs(parser, schema.edges.columns, records.edge_values)


def _inputs(parser: TableParser, columns: tuple[Column, ...], values: Values) -> Iterator[Row]:
    inputs = (column for column in columns if column.name not in (NODE_TYPE, RELATION))
    sources = {source: column for column in inputs if (source := parser.source_of(column))}
    for name, size in parser.mapping.vectors.items():
        if members := [values[sources.pop(part).name] for part in vector_parts(name, size) if part in sources]:
            ends = np.array([pick.reduce(one) for one in members for pick in (np.fmin, np.fmax)])
            yield name, "vector", f"{counted(size, 'number')}, {_range(parser, name, ends)}"
    for name, column in sources.items():
        if encoder := column.encoder:
            yield name, encoder.reads, f"{encoder.width} numbers each, from {encoder.model}"
        elif column.tokens == "words":
            yield name, column.type, f"its words, in {column.buckets:,} buckets. For a pretrained model, see --encode"
        elif column.type in ("number", "date"):
            of_type = values[NODE_TYPE] == columns[0].values.index(column.of) if column.of in columns[0].values else ...
            held = _range(parser, name, values[column.name][of_type], is_date=column.type == "date")
            doubt = column.type == "number" and _could_be_dates(values[column.name])
            yield name, column.type, held + f". If these are dates, give --type {shlex.quote(f'{name}=date')}" * doubt
        else:
            yield name, column.type, _some_values(parser, name)


def _range(parser: TableParser, name: str, values: np.ndarray, *, is_date: bool = False) -> str:
    known = values[~np.isnan(values)]
    parts = [" to ".join(show_time(end, is_date) for end in (known.min(), known.max())) if len(known) else "no values"]
    if way := parser.ways.get(name, ("",))[0]:
        parts.append(f"decimal mark {way!r}" if way in MARKS else way)
    if units := parser.mapping.units.get(name):
        parts.append(f"in {listed(units)}")
    if len(known) < len(values):
        parts.append(f"{len(values) - len(known):,} without a value")
    return ", ".join(parts)


def _could_be_dates(values: np.ndarray) -> bool:
    """A spreadsheet's day numbers, or Unix times in seconds or milliseconds."""
    known = values[~np.isnan(values)]
    spans = ((25_000, 50_000), (8e8, 2e9), (8e11, 2e12))
    is_whole = len(known) > 0 and not (known % 1).any()
    return is_whole and any(bool(low < known.min() and known.max() < high) for low, high in spans)


def _some_values(parser: TableParser, name: str) -> str:
    cells = parser.table.columns[name]
    cells = cells.filter(~blank(cells))
    texts = distinct(cells[:10_000])[0]
    texts = texts if len(texts) > 4 else cells.unique()[:5].to_pylist()
    return listed(texts[:4]) + ", ..." * (len(texts) > 4)


def _about_the_log(enrolled: Enrolled) -> Iterator[str]:
    edges, mapping, records = enrolled.schema.edges, enrolled.mapping.edges, enrolled.records
    if mapping is None:
        return
    if enrolled.schema.predict == "edges" and edges.time:
        count, delay = records.edges.shape[1], edges.time.label_delay
        unit = ("day" if edges.time.type == "date" else "step") + "s" * (delay != 1)
        yield f"Each of the {count:,} transactions gets a score. Its label is known after {delay:g} {unit}."
        yield f"The amount paid is {quoted(edges.amount)}." if edges.amount else "No amount is known: see --amount."
    if enrolled.mapping.nodes is None:
        own = f"The site's own parties are {records.num_accounts:,} of {len(records.ids):,}:"
        if mapping.own:
            yield f"{own} those of {listed(mapping.own)}. If that is wrong, see --own."
        elif records.knows_own:
            yield f"{own} the {mapping.own_end or 'source'}s. If that is wrong, see --own-end."
        else:
            yield (
                f"All {records.num_accounts:,} parties count as the site's own. For one bank's export, say which "
                "are with --own or --own-end, which privacy=dp needs. In a rehearsal, the cut says it."
            )
    for amount, column in mapping.currencies.items():
        how = "The currencies are kept apart. To convert them, give --rates."
        if edges.rates:
            currency, rate = max(edges.rates.items(), key=lambda item: item[1] != 1)
            how = f"It is converted by the rates: 1 {quoted(currency)} counts as {rate:g}."
        elif records.edge_currencies is None and amount == edges.amount:
            how = "There is only one."
        yield f"{quoted(amount)} is in the currency of {quoted(column)}. {how}"
