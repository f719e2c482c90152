"""What `fedatlas init` took each table and column for, so that a wrong guess is seen at once."""

import shlex
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedatlas.datasets.endpoints import UNKNOWN_ENDPOINT
from fedatlas.drafting.init import NewSite
from fedatlas.drafting.inputs import example_labels, option_name, read_columns
from fedatlas.drafting.leaks import source_of
from fedatlas.features.future import guarded, reading_notes
from fedatlas.features.inputs import input_names
from fedatlas.features.records import Records
from fedatlas.io.cells import as_numpy, blank, distinct
from fedatlas.io.clock import STEPS, Clock
from fedatlas.io.faults import counted, listed, quoted
from fedatlas.io.numbers import MARKS
from fedatlas.io.table import RawTable
from fedatlas.schema.columns import could_be_dates
from fedatlas.schema.definition import NODE_TYPE, RELATION, Schema
from fedatlas.schema.layout import Layout
from fedatlas.schema.mapping import ANY_RELATION, EdgeMapping, NodeMapping, SiteMapping
from fedatlas.schema.parser import TableParser
from fedatlas.schema.shapes.cells import vector_parts
from fedatlas.targets import target_of

#: A column's name, what it was taken for, and what it holds.
Row = tuple[str, str, str]


def describe(site: NewSite) -> Iterator[str]:
    schema, tables, records = site.schema, site.tables, site.examples.bare_records()
    for name, parser in tables.parsers.items():
        yield from map(_about_the_file, parser.table.parts.values() or [parser.table])
        if parser.mapping.unquote:
            yield f"Took off the quotes round each value of {listed(parser.mapping.unquote)}."
        rows = {column: row for column, *row in (*_inputs(site, name), *_roles(site, name, records))}
        width = min(32, max(map(len, map(quoted, rows)), default=0))
        for column in (column for column in parser.table.columns if column in rows):
            yield f"  {quoted(column):{width}}  {rows[column][0]:10}  {rows[column][1]}".rstrip()
        if parser.mapping.absent:
            yield f"Not found here, or left out, so counted as missing: {listed(parser.mapping.absent)}. See --rename."
        if schema.database:
            yield from (f"  {line}" for line in _about_the_table(schema, schema.database, name))
    if tables.has_labels:
        yield (target := target_of(schema.label)).counts(example_labels(tables, site.examples))
        yield from (f"  {line}" for line in target.describe(tables))
    yield from (
        _about_the_examples(site, schema.database, records) if schema.database else _about_the_graph(site, records)
    )
    for name, reason in site.left_out.items():
        yield f"Left out {quoted(name)}: {reason}."


def remarks(site: NewSite) -> Iterator[str]:
    """The faults, less the unknown endpoints that most sites have."""
    for fault in site.faults:
        if not fault.problem.startswith(UNKNOWN_ENDPOINT):
            yield f"{'error' if fault.is_error else 'warning'}: {fault}"


def _about_the_file(table: RawTable) -> str:
    sheet = f"the sheet {quoted(table.sheet)} of " if table.sheet else ""
    line = f"Read {sheet}{table.path.name}{f' as {table.encoding}' if table.encoding else ''}."
    if table.encoding and not table.encoding.startswith("utf") and (examples := table.non_ascii_examples()):
        line += f" It has {examples}: if that looks wrong, name the encoding with --encoding."
    parted = f", with {quoted(table.separator)} between the cells" if table.separator else ""
    return " ".join([line, f"{counted(len(table), 'row')}{parted}.", *table.notes])


def _roles(site: NewSite, table: str, records: Records) -> Iterator[Row]:
    """The columns that are labels, keys, links and times."""
    parser, layout = site.tables.parsers[table], site.schema.database
    file, times = parser.mapping, None
    time: tuple[str, str | None] = ("", None)
    roles: dict[str, tuple[str | None, ...]] = {"label": (file.label, *file.more_labels)}
    if layout:
        links = (column for link in layout.links_of(table) for column in link.columns)
        roles |= {"key": layout.tables[table].key, "link": tuple(links)}
    elif isinstance(file, EdgeMapping):
        roles |= {"source": file.source, "target": file.target, "relation": (file.type_column,)}
        roles["graph"] = (graph,) if (graph := site.tables.mapping.graph) in file.source else ()
        time, times = ("edge time", file.time), records.edge_times
    elif isinstance(file, NodeMapping):
        roles |= {"id": file.id, "graph": (file.graph,), "type": (file.type_column,), "entity": (file.entity,)}
        time, times = ("label time", file.label_time), records.label_times
    for role, names in roles.items():
        found = filter(None, map(parser.table.find, filter(None, names)))
        yield from ((name, role, _some_values(parser, name)) for name in found)
    if time[1] and times is not None:
        name, is_date = parser.table.require(time[1]), records.clock.is_dated
        yield name, time[0], ("dates, " if is_date else "steps, ") + _range(parser, name, times, is_date=is_date)


def _inputs(site: NewSite, table: str) -> Iterator[Row]:
    parser = site.tables.parsers[table]
    read = {one.source: one for one in read_columns(site.tables, site.examples, table)}
    for name, size in parser.mapping.vectors.items():
        if members := [as_numpy(read.pop(part).cells) for part in vector_parts(name, size) if part in read]:
            ends = np.array([pick.reduce(one) for one in members for pick in (np.fmin, np.fmax)])
            yield name, "vector", f"{counted(size, 'number')}, {_range(parser, name, ends)}"
    for _, name, column, cells in (one for one in read.values() if one.source not in (NODE_TYPE, RELATION)):
        if encoder := column.encoder:
            yield name, encoder.reads, f"{encoder.width} numbers each, from {encoder.model}"
        elif column.tokens == "words":
            yield name, column.type, f"its words, in {column.buckets:,} buckets. For a pretrained model, see --encode"
        elif column.type in ("number", "date"):
            values = as_numpy(cells)[parser.rows_of(column.of) if column.of else ...]
            held = _range(parser, name, values, is_date=column.type == "date")
            if column.type == "number" and could_be_dates(name, values):
                held += (
                    f". If these are dates, give --type {shlex.quote(f'{option_name(site.tables, table, name)}=date')}"
                )
            yield name, column.type, held
        else:
            yield name, column.type, _some_values(parser, name)


def _range(parser: TableParser, name: str, values: np.ndarray, *, is_date: bool = False) -> str:
    known = values[~np.isnan(values)]
    clock = Clock("date", parser.zone) if is_date else STEPS
    parts = [f"{clock.show(known.min())} to {clock.show(known.max())}" if len(known) else "no values"]
    if way := parser.ways.get(name, ("",))[0]:
        parts.append(f"decimal mark {way!r}" if way in MARKS else way)
    if units := parser.mapping.units.get(name):
        parts.append(f"in {listed(units)}")
    if len(known) < len(values):
        parts.append(f"{len(values) - len(known):,} without a value")
    return ", ".join(parts)


def _some_values(parser: TableParser, name: str) -> str:
    cells = parser.table.columns[name]
    cells = cells.filter(~blank(cells))
    texts = distinct(cells[:10_000])[0]
    texts = texts if len(texts) > 4 else cells.unique()[:5].to_pylist()
    return listed(texts[:4]) + (", ..." if texts[4:] else "")


def _about_the_table(schema: Schema, layout: Layout, name: str) -> Iterator[str]:
    spec = layout.tables[name]
    facts = [f"key {'+'.join(spec.key)}" if spec.key else "no key"]
    dating = " and ".join(sorted(one for one in layout.above(name) if layout.tables[one].time))
    if layout.time_type:
        facts.append(f"time {spec.time}" if spec.time else f"as late as its {dating}" if dating else "always known")
    features = Counter(source_of(schema, column)[0] for column in schema.columns)[name]
    yield f"Table {quoted(name)}: {', '.join(facts)}; {counted(features, 'feature')}."
    for link in layout.links_of(name):
        implied = ", which has no file: its rows are these ids" if layout.tables[link.target].implied else ""
        yield f"Link {link.name} -> {link.target}{implied}"
    for time in dict.fromkeys(spec.dated_by.values()):
        yield f"Known only from {time} on: {listed(one for one in spec.dated_by if spec.dated_by[one] == time)}."
    if layout.time_type and not dating and layout.is_personal(name) and name not in layout.paths_up():
        yield f"An example reads these rows whenever they were written. If a column says when, give --time {name}.COL."
    for column, factor in spec.factors.items():
        yield f"One step of {quoted(column)} is {factor:.4g} in the unit of --as-of. If that is wrong, see --time."
    for value in dict.fromkeys(spec.placeholders.values()):
        columns = listed((one for one, own in spec.placeholders.items() if own == value), 30)
        yield f"{value:g} counts as missing in {columns}. If it is meant, see --as-written."
    if spec.shared:
        yield "Its rows belong to several people, so what is read from it is `relational`."


def _about_the_examples(site: NewSite, layout: Layout, records: Records) -> Iterator[str]:
    yield "If a key, link or time is wrong, see --key T.COL, --link T.COL=TABLE and --time T.COL."
    when, times = (
        "with no time. It reads every linked row, but not its person's other examples",
        site.examples.examples.times,
    )
    if layout.time_type:
        known = times[~np.isnan(times)]
        ends = dict.fromkeys(records.clock.show(pick(known)) for pick in (np.min, np.max) if len(known))
        column = f"{layout.end_of(layout.as_of.path)}.{layout.as_of.column}, " if layout.as_of else ""
        when = f"as of {column}{' to '.join(ends)}. It reads only what is dated before that"
    yield f"Each of the {len(times):,} rows of {quoted(layout.examples)} is an example, {when}."
    if records.entities is None:
        yield "No person is known, so splits and privacy go by example. If a person has several, see --entity."
        if (mapping := site.tables.mapping.database) and mapping.copies_together:
            yield "Many rows are copies of others. Copies stay in one split, but privacy covers each on its own."
    else:
        people, table = counted(len(set(records.entities)), "person", "people"), quoted(layout.end_of(layout.person))
        yield f"A person is a row of {table}: {people}. If that is wrong, see --entity. Splits and privacy go by it."
    yield (
        f"Features: {len(site.schema.columns):,}, as {len(input_names(site.schema)):,} inputs. Under privacy, shared "
        f"training reads the {len(site.schema.own_columns):,} that follow from a person's own rows."
    )
    things = (name for name in layout.paths_up() if not (layout.is_personal(name) or layout.tables[name].public))
    if lists := [name for name in things if any(source_of(site.schema, one)[0] == name for one in site.schema.columns)]:
        yield f"It can read {listed(lists)} too, by --codes TABLE, if no cell there was computed from people's rows."


def _about_the_graph(site: NewSite, records: Records) -> Iterator[str]:
    schema, mapping = site.schema, site.tables.mapping
    yield from _about_the_types(schema, mapping, records)
    if site.tables.label_section == "edges" and schema.predict == "nodes":
        yield "The label is on the edges: a node is positive if any of its edges is."
    if mapping.edges:
        yield f"The edges are {'directed' if schema.edges.directed else 'undirected'}."
    yield from reading_notes(guarded(schema, records), records)
    for name, figure in site.derived.items():
        yield f"{quoted(name)} follows from the edges ({figure}), so its role is `relational`."
    if mapping.edges and mapping.nodes and not mapping.graph:
        yield f"Taken to be a node's own, and not computed from edges: {listed(schema.own_columns, 40) or 'none'}."
    if mapping.edges:
        yield from _about_the_log(site, mapping.edges, records)


def _about_the_types(schema: Schema, mapping: SiteMapping, records: Records) -> Iterator[str]:
    for place, kind in enumerate(schema.types):
        count = counted(int((records.values[NODE_TYPE] == place).sum()), "node")
        ids = f"The schema lists {counted(len(kind.codes), 'code')} of it." if kind.codes else ""
        yield f"Type {quoted(kind.name)}: {count}{', which get a score' if kind.scored else ''}. {ids}".rstrip()
    if schema.types and not any(kind.codes for kind in schema.types):
        yield "No id leaves the site. If a type's ids are public codes, --codes TYPE=FILE shares their embeddings."
    for place, name in enumerate(schema.edges.relations):
        pair = mapping.edges and (mapping.edges.ends.get(name) or mapping.edges.ends.get(ANY_RELATION))
        ends = ", from {} to {}. If that is wrong, see --ends".format(*map(quoted, pair)) if pair else ""
        yield f"Relation {quoted(name)}: {counted(int((records.edge_values[RELATION] == place).sum()), 'edge')}{ends}."
    if records.entities is not None:
        people = counted(len(set(records.entities) - {""}), "entity", "entities")
        yield f"The rows belong to {people}. Splits go by entity, and privacy.unit=entity protects each whole."
        yield "If that is wrong, give --entity COL, or --entity none."


def _about_the_log(site: NewSite, mapping: EdgeMapping, records: Records) -> Iterator[str]:
    edges = site.schema.edges
    if site.schema.predict == "edges" and edges.time:
        count, delay = records.edges.shape[1], edges.time.label_delay
        unit = ("day" if edges.time.type == "date" else "step") + ("" if delay == 1 else "s")
        yield f"Each of the {count:,} transactions gets a score. Its label is known after {delay:g} {unit}."
        yield f"The amount paid is {quoted(edges.amount)}." if edges.amount else "No amount is known: see --amount."
    if site.tables.mapping.nodes is None:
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
