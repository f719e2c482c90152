"""A site's own, private file: where its tables are, and how their names and codes meet the schema's."""

from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from fedatlas.io.clock import TimeType
from fedatlas.io.dates import LAST_YEAR
from fedatlas.io.limits import MAX_COLUMNS
from fedatlas.io.reading import ReadOptions
from fedatlas.schema.definition import NODE_TYPE, RELATION
from fedatlas.schema.document import Document
from fedatlas.settings.base import Separator, StrictModel, omissible
from fedatlas.settings.formats import CellFormat, DateOrder, DecimalMark

MAPPING_FILE = "mapping.yaml"
MAPPING_COMMENT = """\
This site's files, and how they meet schema.yaml. It stays at the site. Under nodes or edges you can add:
  columns: {schema_name: name_in_this_file}     absent: [schema_name]
  codes: {schema_name: {value_here: value_in_schema}}     missing: {schema_name: ["-999"]}"""


#: The columns that hold the ids once several files have become one table.
STACKED_ID, STACKED_SOURCE, STACKED_TARGET = "(id)", "(source)", "(target)"
#: The column that says which rows of a statement were turned round.
TURNED = "(turned)"
#: In `ends`, it stands for every relation that is not listed.
ANY_RELATION = "*"


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


#: One column, or several that make an id together, such as a bank and an account number.
Key = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(_as_list),
    PlainSerializer(lambda names: names[0] if len(names) == 1 else list(names)),
]
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


TimePart = Literal[
    "date", "step", "year", "month", "day", "clock", "hhmm", "hhmmss", "fraction", "hour", "minute", "second", "zone"
]


class Statement(StrictModel):
    """How a bank statement says which way the money went: by `side`, by `debit` and `credit`, or by `sign`."""

    amount: str | None = None
    #: The column that says debit or credit, and its values for each.
    side: str | None = None
    incoming: Texts = ()
    outgoing: Texts = ()
    #: The two columns that become `amount`.
    debit: str | None = None
    credit: str | None = None
    #: If the amounts have signs: that of money which comes in.
    sign: Literal["+", "-"] | None = None
    #: The end that names the holder. Without it, no row is turned round, and debits become negative.
    holder: Literal["source", "target"] | None = None


class FileMapping(ReadOptions, CellFormat):
    """How to read one file, and what its columns and values mean in the schema."""

    file: str
    label: str | None = None
    #: For several labels: their other columns, or the mark between them in the one column.
    more_labels: Texts = omissible(())
    label_separator: Separator | None = omissible(None)
    #: For survival, where `more_labels` has the duration: the values of the label that are events. By default a yes.
    events: Texts = omissible(())
    #: The schema's name of a column, then this file's. One that is not listed goes by the schema's name.
    columns: dict[str, str] = Field(default_factory=dict)
    #: Schema columns that this site does not have. They count as missing.
    absent: Texts = ()
    #: By the schema's name of a column or label: this site's value, then the schema's.
    codes: dict[str, dict[str, str]] = Field(default_factory=dict)
    #: More values that mean "missing", by the schema's name of a column, or for all under `*`.
    missing: dict[str, Texts] = Field(default_factory=dict)
    #: Columns that foretell the label for an honest reason, which `fedatlas check` then lets pass.
    trusted: Texts = ()
    #: By this file's name of a column: its decimal mark or date order, where that is not the file's.
    formats: dict[str, DecimalMark | DateOrder] = omissible({})
    #: The last of the hundred years that a year of two digits can be.
    last_year: int = omissible(LAST_YEAR, ge=1900, le=2200)
    #: By this file's name of a number column: the currency codes or units that stand beside its numbers.
    units: dict[str, Texts] = omissible({})
    #: The columns that hold a list of numbers in each cell, and its length. `x` is read as `x[0]`, `x[1]` and so on.
    vectors: dict[str, Annotated[int, Field(ge=1, le=MAX_COLUMNS)]] = omissible({})
    #: The columns whose values are wrapped in quotes that are no part of them.
    unquote: Texts = omissible(())
    #: The columns whose digits run on from a day into its clock, as in 310120241405, and how many the clock has.
    clock_digits: dict[str, Annotated[int, Field(ge=4, le=6, multiple_of=2)]] = omissible({})
    #: The columns whose digits are a year and a month, as in 202401.
    months: Texts = omissible(())
    #: By the name of a time that is spread over several columns: the column of each part.
    time_parts: dict[str, dict[TimePart, str]] = omissible({})
    statement: Statement | None = omissible(None)
    #: The column with each row's own id, such as a transaction's.
    row_id: str | None = omissible(None)
    #: Which of a row's copies counts. With `once` they must agree. Without this key, all are kept.
    repeats: Literal["once", "first", "last", "keep"] | None = omissible(None)
    #: The columns whose ids or dates are meant as they are, though they look damaged.
    as_written: Texts = omissible(())
    #: Whether 010 and 10 are the same id, or the same part of one.
    ignore_leading_zeros: bool = omissible(False)
    #: By the schema's name of a column: this site's copy of its pretrained model, if that is not where the schema says.
    encoders: dict[str, str] = omissible({})
    #: The formats are all written down, and none is read off the file any more. Release 0.1.0 did not write this.
    pinned: bool = omissible(False)

    @property
    def reserved(self) -> tuple[str | None, ...]:
        """The columns that hold ids, labels and times."""
        return (self.label, *self.more_labels)


class Part(FileMapping):
    """One of several files that make a table. It says only how to open it; the rest is said once, for them all."""

    @model_validator(mode="after")
    def _only_open(self) -> Self:
        for_all = FileMapping.model_fields.keys() - ReadOptions.model_fields.keys()
        for key in sorted(for_all & self.model_dump(exclude_defaults=True).keys()):
            raise ValueError(f"'{key}' is for all the tables together: put it beside `tables`.")
        return self


class NodePart(Part):
    id: str


class EdgePart(Part):
    source: str
    target: str


class Stackable(FileMapping):
    """With `tables` it has no file or ids of its own."""

    stacked_keys: ClassVar[dict[str, str]]

    #: A file for each type of node, or for each relation.
    tables: Mapping[str, Part] = omissible({})
    #: Or the one file's column that gives each row's type.
    type_column: str | None = omissible(None)

    @model_validator(mode="before")
    @classmethod
    def _stand_for_the_tables(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("tables"):
            return {**values, "file": "", **cls.stacked_keys}
        return values

    @model_serializer(mode="wrap")
    def _without_what_stands_in(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unstated = {"file", *self.stacked_keys} if self.tables else ()
        return {key: value for key, value in serialize(self).items() if key not in unstated}


class NodeMapping(Stackable):
    stacked_keys: ClassVar[dict[str, str]] = {"id": STACKED_ID}

    id: Key
    tables: dict[str, NodePart] = omissible({})
    #: The column that says which patient, customer or user a row belongs to.
    entity: str | None = omissible(None)
    label_time: str | None = None
    #: It counts only where the schema gives edges no time. Otherwise label times are of that type.
    label_time_type: TimeType | None = omissible(None)
    #: If the tables hold many graphs: the column that says which one a node is in.
    graph: str | None = None

    @property
    def reserved(self) -> tuple[str | None, ...]:
        typing = (
            self.type_column,
            *(part.id for part in self.tables.values()),
            *([NODE_TYPE] if self.is_typed else []),
        )
        return (*self.id, self.label, *self.more_labels, self.label_time, self.graph, self.entity, *typing)

    @property
    def is_typed(self) -> bool:
        return bool(self.tables or self.type_column)


class LabelMapping(NodeMapping):
    """Labels in a file of their own. Those of edges go by `id` in the edge table too."""

    label: str
    of: Literal["nodes", "edges"] = "nodes"
    #: The class of what this file does not list. Without it, that is unlabelled.
    unlisted: str | None = None
    #: Whether `id` names a whole graph.
    by_graph: bool = omissible(False)


class EdgeMapping(Stackable):
    stacked_keys: ClassVar[dict[str, str]] = {"source": STACKED_SOURCE, "target": STACKED_TARGET}

    source: Key
    target: Key
    tables: dict[str, EdgePart] = omissible({})
    #: By relation: the types of node at its two ends. Without it, an end's id must be of one type only.
    ends: dict[str, tuple[str, str]] = omissible({})
    time: str | None = None
    #: With no node table and ids in parts: the first parts, such as banks, whose parties are this site's own.
    own: Texts = omissible(())
    #: The end at which the site's own parties are.
    own_end: Literal["source", "target"] | None = omissible(None)
    #: By the schema's name of an amount: this file's column with its currency.
    currencies: dict[str, str] = omissible({})

    @model_validator(mode="after")
    def _own_needs_ids_in_parts(self) -> Self:
        if self.own and max(len(self.source), len(self.target)) < 2:
            raise ValueError("`own` names the first part of an id in parts, such as a bank, and these ids have one.")
        return self

    @property
    def reserved(self) -> tuple[str | None, ...]:
        ends = (end for part in self.tables.values() for end in (part.source, part.target))
        return (*self.source, *self.target, self.label, self.time, self.type_column, *ends, RELATION, TURNED)


class LinkSource(EdgeMapping):
    """A file of links to predict. The relation of a triple is in `type_column`."""

    kind: Literal["interactions", "triples", "events"]
    time_type: TimeType | None = None

    @property
    def id_columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.source[0], self.type_column, self.target[0])))

    @property
    def time_columns(self) -> tuple[str, ...]:
        return tuple(self.time_parts.get(self.time, {"date": self.time}).values()) if self.time else ()


class TableSource(FileMapping):
    """One table of a database. `columns` and `absent` also cover its keys, links and times."""

    file: str = ""
    #: For a server: its URL, which never holds a password.
    url: str | None = None
    #: The table's name on the server, or in the SQLite file.
    table: str | None = None
    #: The columns of dates with no clock. Such a row is known only once its day is over.
    whole_days: Texts = ()


class DatabaseMapping(StrictModel):
    #: By the schema's name. A table that is not listed has no rows here.
    tables: dict[str, TableSource]
    #: This site's time for all examples, in place of the schema's `fixed_time`.
    fixed_time: str | None = None
    #: As TABLE.COLUMN: the column that says train, val or test.
    split: str | None = None
    #: Whether examples with equal inputs stay in one split, as a person's do.
    copies_together: bool = omissible(False)


class SiteMapping(Document):
    database: DatabaseMapping | None = omissible(None)
    #: Without a node table, the nodes are the ends of the edges.
    nodes: NodeMapping | None = None
    edges: EdgeMapping | None = None
    labels: LabelMapping | None = omissible(None)
    #: In place of tables and a schema: one file of links, or those for training, maybe validation, and testing.
    links: tuple[LinkSource, ...] = omissible((), max_length=3)
    #: The site's clock. It gives the hour of the day, and the zone of times that name none.
    time_zone: str = "UTC"

    @model_validator(mode="after")
    def _need_a_table(self) -> Self:
        if bool(self.database) + bool(self.nodes or self.edges) + bool(self.links) != 1:
            raise ValueError("it needs `nodes`, `edges` or both, or else `database` or `links`.")
        if self.labels and not getattr(self, self.labels.of):
            raise ValueError(f"the labels are of {self.labels.of}, and there is no such table.")
        if self.labels and any(file and file.label for file in (self.nodes, self.edges)):
            raise ValueError("with `labels`, no other table has a `label`.")
        if self.nodes and self.nodes.is_typed:
            keys = (self.nodes.id, *((self.edges.source, self.edges.target) if self.edges else ()))
            if max(map(len, keys)) > 1:
                raise ValueError("in a typed graph an id is one column.")
        return self

    @property
    def tables(self) -> Mapping[str, FileMapping]:
        """By name. Those of a graph are `nodes`, `edges` and `labels`."""
        if self.database:
            return self.database.tables
        return {name: file for name in ("nodes", "edges", "labels") if (file := getattr(self, name))}

    @property
    def files(self) -> list[FileMapping]:
        stacks = (one.tables.values() if isinstance(one, Stackable) else () for one in self.tables.values())
        return [file for file in chain(self.tables.values(), *stacks, self.links) if file.file]

    @property
    def is_typed(self) -> bool:
        return bool(
            (self.nodes and self.nodes.is_typed) or (self.edges and (self.edges.tables or self.edges.type_column))
        )

    @property
    def graph(self) -> str | None:
        return self.nodes.graph if self.nodes else None

    @property
    def label_time(self) -> str | None:
        return next((file.label_time for file in (self.labels, self.nodes) if file and file.label_time), None)

    @field_validator("time_zone")
    @classmethod
    def _know_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"unknown time zone {name!r}. Use a name such as Europe/Berlin.") from None
        return name
