"""What a site's tables were like, in a few figures that a later export is compared with. It stays at the site."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow.compute as pc
from pydantic import Field

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.keys import bare_ids
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.database import Database, Table
from fedatlas.features.records import Records
from fedatlas.features.summaries import end_of
from fedatlas.io.cells import Cells, evenly
from fedatlas.io.faults import quoted
from fedatlas.io.spelling import fold
from fedatlas.io.zones import local_clock
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Schema
from fedatlas.settings.base import StrictModel, once_for_each

#: A gap is judged by the pace of so many rows beside it.
_NEIGHBOURS = 20
#: In weeks: how far beyond all others a stray time lies, and how far behind its neighbours in a sorted file.
_STRAY_WEEKS, _BEHIND_WEEKS = 13, 43


class ColumnProfile(StrictModel):
    """Of a sample of its cells."""

    rows: int
    blank: float
    #: Of a category: the share of codes that the model does not know.
    unknown: float = 0.0
    #: Of a number: how many are not 0, and the quartiles of their sizes.
    sized: int = 0
    quartiles: tuple[float, ...] = ()

    @classmethod
    def of(cls, column: Column, table: Table, rows: np.ndarray) -> Self:
        cells = table.cells[column.name].take(rows)
        if column.type in ("category", "text"):
            used, counts = np.unique(cells.indices.to_numpy(), return_counts=True)
            texts, known = cells.dictionary.take(used).to_pylist(), {"", *map(fold, column.values)}
            unknown = [column.type == "category" and fold(text) not in known for text in texts]
            blank = [not text for text in texts]
            return cls(rows=len(rows), blank=counts @ blank / len(rows), unknown=counts @ unknown / len(rows))
        return cls.of_numbers(cells.to_numpy(zero_copy_only=False), is_quantity=column.type == "number")

    @classmethod
    def of_numbers(cls, values: np.ndarray, *, is_quantity: bool) -> Self:
        sizes = np.abs(values[np.isfinite(values) & (values != 0) & is_quantity])
        quartiles = np.quantile(sizes, [0.25, 0.5, 0.75], method="lower").tolist() if len(sizes) else ()
        return cls(rows=len(values), blank=np.isnan(values).mean(), sized=len(sizes), quartiles=quartiles)


class IdProfile(StrictModel):
    """Of the different ids in a sample of a key's or a link's cells."""

    ids: int
    #: The mean number of characters, and of those the leading zeros.
    length: float
    zeros: float
    #: The share of ids that are another but for their leading zeros.
    twins: float
    #: Of a link: the share of the sampled rows whose id the other table has.
    found: float | None = None

    @classmethod
    def of(cls, cells: Cells, found: float | None = None) -> Self:
        ids = pc.unique(cells)
        bare, count = bare_ids(ids), max(len(ids), 1)
        length, rest = ((pc.sum(pc.binary_length(one)).as_py() or 0) / count for one in (ids, bare))
        return cls(
            ids=len(ids),
            length=length,
            zeros=length - rest,
            twins=(len(ids) - len(pc.unique(bare))) / count,
            found=found,
        )


class TimeProfile(StrictModel):
    """Of the column that says when each row came to be."""

    #: The first and last time, but for a few strays.
    first: float
    last: float
    #: The share of times that are a date with no clock. Each of these three is None in a model of an earlier release.
    at_midnight: float | None = None
    #: The longest time with almost no rows, outside the earliest and latest twentieth.
    pause: float | None = None
    #: How many rows lie far from the others, and the day of one.
    strays: int | None = None
    stray: float = 0.0
    #: The start and end of the longest gap that the pace of the rows on both sides cannot explain.
    hole: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, times: np.ndarray, week: float, zone: str | None) -> Self | None:
        """`times` are in the order of the file. `zone` is None if they are steps."""
        times = times[np.abs(times) < 1e15]
        if not len(times):
            return None
        sample = np.sort(times[evenly(len(times))])
        skipped = 1 + len(sample) // 1000  # a few rows inside a hole do not fill it
        gaps, margin = sample[skipped:] - sample[:-skipped], len(sample) // 20
        pause = gaps[margin : len(gaps) - margin].max(initial=0)
        strays = _strays(times, sample, max(_STRAY_WEEKS * week, 2 * pause))
        strays = strays if len(strays) else _out_of_order(times, week)
        return cls(
            first=-end_of(-sample),
            last=end_of(sample),
            at_midnight=at_midnight(sample, zone).mean() if zone else 0.0,
            pause=pause,
            strays=len(strays),
            stray=np.floor(strays[0]) if len(strays) else 0.0,
            hole=_longest_hole(sample, skipped),
        )


class TableProfile(StrictModel):
    """Of a table, or in a typed graph of one type's or one relation's rows."""

    #: The table of the `Database` that holds the rows.
    source: str
    rows: int
    columns: dict[str, ColumnProfile]
    #: By the key's or the link's column.
    ids: dict[str, IdProfile] = Field(default_factory=dict)
    time: TimeProfile | None = None


class Profile(StrictModel):
    #: The site's own nodes or examples.
    accounts: int
    #: The rest is of the whole export, even if a rehearsal cut it. First, the rows that get a score.
    examples: int
    #: By what a sentence calls each, such as "table 'lab'".
    tables: dict[str, TableProfile]
    #: If earlier labels are inputs: the share of examples that have one.
    labelled: float | None = None

    @classmethod
    def of(cls, preprocessor: Preprocessor, records: Records) -> Self:
        schema, database = preprocessor.agreed, records.database
        assert database
        if database not in _PROFILED:
            _PROFILED[database] = dict(_profiled_tables(preprocessor, database))
        tables, labels = _PROFILED[database], records.example_labels
        scored = [_title("type", kind) for kind in schema.scored_types]
        examples = sum(tables[title].rows for title in scored) or database.tables[database.layout.examples].present
        labelled = is_labelled(labels).mean() if schema.reads_labels and len(labels) else None
        return cls(accounts=records.num_accounts, examples=examples, tables=tables, labelled=labelled)


#: The sites of a rehearsal share one Database.
_PROFILED: WeakKeyDictionary[Database, dict[str, TableProfile]] = WeakKeyDictionary()


@once_for_each
def columns_read(schema: Schema) -> Mapping[str, Sequence[Column]]:
    """By table: the columns that the model's features read. A category lists the codes that they know."""
    if not (layout := schema.database):
        return {"nodes": schema.columns, "edges": schema.edges.columns}
    codes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for column in schema.columns:
        assert column.feature
        feature, own = column.feature, codes[layout.end_of(column.feature.path)]
        if feature.column:
            own[feature.column] += [feature.code] if feature.code else column.values
        if feature.where:
            own[feature.where[0]].append(feature.where[1])

    def as_column(table: str, name: str) -> Column:
        kind, values = layout.tables[table].columns[name], tuple(dict.fromkeys(codes[table][name]))
        kind = "category" if values else "text" if kind == "category" else "date" if kind == "offset" else kind
        return Column.model_construct(name=name, type=kind, values=values)

    paths = [
        *(column.feature.path for column in schema.columns if column.feature),
        layout.as_of.path if layout.as_of else (),
    ]
    passed = dict.fromkeys([layout.examples, *(step.end for path in paths for step in layout.steps(path))])
    labels = {(layout.examples, name) for name in schema.label.columns}
    return {table: [as_column(table, name) for name in codes[table] if (table, name) not in labels] for table in passed}


def week_of(schema: Schema) -> float:
    """Seven days, or for numbered steps what the schema counts as a short while."""
    time = schema.edges.time
    return time.window if time and time.type == "number" else 7.0


def at_midnight(times: np.ndarray, zone: str) -> np.ndarray:
    return np.asarray(local_clock(times, zone) % 1 == 0)


def _title(kind: str, name: str) -> str:
    return f"{kind} {quoted(name)}"


def _profiled_tables(preprocessor: Preprocessor, database: Database) -> Iterator[tuple[str, TableProfile]]:
    schema, mapping, read = preprocessor.agreed, preprocessor.mapping, columns_read(preprocessor.agreed)
    for source, columns in read.items():
        file = mapping.tables.get(source)
        if database.layout.tables[source].implied or not (file or mapping.database):
            continue
        table, columns = database.tables[source], [one for one in columns if not (file and one.name in file.absent)]
        if not (kinds := next((one for one in columns if one.name in (NODE_TYPE, RELATION)), None)):
            title = _title("table", source) if schema.database else f"{source[:-1]} table"
            yield title, _profiled(preprocessor, database, source, np.arange(table.present), columns)
            continue
        texts, positions = table.codes(kinds.name)
        for kind in kinds.values:
            rows = np.flatnonzero(positions[: table.present] == texts.index(kind))
            own = [column for column in columns if column is not kinds and column.of in (None, kind)]
            title = _title("type" if kinds.name == NODE_TYPE else "relation", kind)
            yield title, _profiled(preprocessor, database, source, rows, own)


def _profiled(
    preprocessor: Preprocessor, database: Database, source: str, rows: np.ndarray, columns: Sequence[Column]
) -> TableProfile:
    layout, table, sample = database.layout, database.tables[source], rows[evenly(len(rows))]
    if not len(rows):
        return TableProfile(source=source, rows=0, columns={})
    spec, ids, time = layout.tables[source], {}, None
    if table.keys is not None:
        ids["+".join(spec.key)] = IdProfile.of(table.keys.take(sample))
    for link in layout.links_of(source):
        target, named = database.tables[link.target], database.targets[link.name][sample]
        assert target.keys is not None
        found = None if layout.tables[link.target].implied else np.mean((named >= 0) & (named < target.present))
        ids[link.column] = IdProfile.of(target.keys.take(named[named >= 0]), found)
    # A database's offsets count from each example's own start, so they show no calendar.
    if spec.time and ((is_dated := layout.time_type == "date") or preprocessor.agreed.edges.time):
        zone = preprocessor.mapping.time_zone if is_dated else None
        time = TimeProfile.of(table.numbers(spec.time)[rows], week_of(preprocessor.agreed), zone)
    profiles = {column.name: ColumnProfile.of(column, table, sample) for column in columns}
    return TableProfile(source=source, rows=len(rows), columns=profiles, ids=ids, time=time)


def _longest_hole(times: np.ndarray, skipped: int) -> tuple[float, float]:
    """Of sorted times: the longest gap that lasts longer than many rows took, both before and after it."""
    many = _NEIGHBOURS + 2 * skipped
    at = np.arange(many, len(times) - many - skipped)
    start, end = times[at], times[at + skipped]
    beside = np.maximum(start - times[at - many], times[at + skipped + many] - end)
    if not (lengths := np.where(end - start > beside, end - start, 0)).any():
        return 0.0, 0.0
    return float(start[lengths.argmax()]), float(end[lengths.argmax()])


def _strays(times: np.ndarray, sample: np.ndarray, least_gap: float) -> np.ndarray:
    """The times, among the earliest or latest twentieth, that a long and unlikely gap parts from the others."""
    found = [np.empty(0)]
    for sign, ordered in ((1, sample), (-1, sample[::-1])) if len(sample) > 2 * _NEIGHBOURS else ():
        tail = np.sort(sign * times[sign * times >= sign * ordered[-(len(sample) // 20 + _NEIGHBOURS + 1)]])
        gaps, pace = np.diff(tail)[_NEIGHBOURS:], (tail[_NEIGHBOURS:-1] - tail[: -_NEIGHBOURS - 1]) / _NEIGHBOURS
        if (is_far := (gaps > least_gap) & (gaps > 50 * pace)).any():
            found.append(sign * tail[_NEIGHBOURS + 1 + is_far.argmax() :])
    return np.concatenate(found)


def _out_of_order(times: np.ndarray, week: float) -> np.ndarray:
    """In a file that is sorted by time, the few rows that are about a year or more behind those before them."""
    for ordered in (times, times[::-1]):
        behind = np.maximum.accumulate(ordered) - ordered
        if np.mean(behind > week) < 0.05:
            return np.asarray(ordered[behind > _BEHIND_WEEKS * week])
    return np.empty(0)
