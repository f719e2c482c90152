"""What `fedatlas init` took a database for, so that a wrong guess is seen at once."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedatlas.data.tables.faults import counted, listed, quoted
from fedatlas.data.tables.features import input_names
from fedatlas.data.tables.splits import show_time
from fedatlas.data.tables.target_draft import describe_label
from fedatlas.schema.checks import source_of
from fedatlas.schema.init import Prepared


def describe_database(prepared: Prepared) -> Iterator[str]:
    schema, tables, site, layout = prepared.schema, prepared.tables, prepared.site, prepared.site.database.layout
    assert schema.database
    counts = Counter(source_of(schema, column)[0] for column in schema.columns)
    for name, parser in tables.parsers.items():
        spec = schema.database.tables[name]
        facts = [f"key {'+'.join(spec.key)}" if spec.key else "no key"]
        dating = " and ".join(sorted(one for one in layout.above(name) if layout.tables[one].time))
        if layout.time_type:
            facts.append(f"time {spec.time}" if spec.time else f"as late as its {dating}" if dating else "always known")
        rows, features = counted(len(parser.table), "row"), counted(counts[name], "feature")
        yield f"Table {quoted(name)}: {rows}, {', '.join(facts)}; {features}."
        yield from (f"  {note}" for note in parser.table.notes)
        for link in schema.database.links_of(name):
            implied = ", which has no file: its rows are these ids" if layout.tables[link.target].implied else ""
            yield f"  Link {link.name} -> {link.target}{implied}"
        for time in dict.fromkeys(spec.dated_by.values()):
            yield f"  Known only from {time} on: {listed(one for one in spec.dated_by if spec.dated_by[one] == time)}."
        if spec.shared:
            yield "  Its rows belong to several people, so what is read from it is `relational`."
    yield "If a key, link or time is wrong, see --key T.COL, --link T.COL=TABLE and --time T.COL."
    yield f"Each of the {len(site.examples):,} rows of {quoted(layout.examples)} is an example, {_when(prepared)}."
    yield _whose(prepared)
    yield f"Label {quoted(schema.label.name)}:"
    if tables.parsers[layout.examples].mapping.label:
        records = site.records_of(site.database, site.examples.rows, columns=())[0]
        yield from (f"  {line}" for line in describe_label(tables.with_label(layout.examples), schema.label, records))
    own = sum(column.role == "own" for column in schema.columns)
    yield (
        f"Features: {len(schema.columns):,}, as {len(input_names(schema)):,} inputs. Under privacy, shared training "
        f"reads the {own:,} that follow from a person's own rows."
    )
    for name, reason in prepared.left_out.items():
        yield f"Left out {quoted(name)}: {reason}."


def _when(prepared: Prepared) -> str:
    layout, times = prepared.site.database.layout, prepared.site.examples.times
    if not layout.time_type:
        return "with no time. It reads every linked row, but not its person's other examples"
    known = times[~np.isnan(times)]
    ends = dict.fromkeys(show_time(pick(known), layout.time_type == "date") for pick in (np.min, np.max) if len(known))
    column = f"{layout.end_of(layout.as_of.path)}.{layout.as_of.column}, " if layout.as_of else ""
    return f"as of {column}{' to '.join(ends)}. It reads only what is dated before that"


def _whose(prepared: Prepared) -> str:
    site = prepared.site
    if (path := site.database.layout.person) is None:
        return "No person is known, so splits and privacy go by example. If a person has several, see --entity."
    people = counted(len(set(site.people(site.examples.rows))), "person", "people")
    table = quoted(site.database.layout.end_of(path))
    return f"A person is a row of {table}: {people}. Splits and privacy go by person. If that is wrong, see --entity."
