"""The options of `fedatlas init`, and which of them go together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, cast, get_args

from fedatlas.data.tables.dates import ORDERS
from fedatlas.data.tables.log_draft import label_delay
from fedatlas.data.tables.money import read_rates
from fedatlas.data.tables.numbers import MARKS
from fedatlas.data.tables.schema import ColumnType, Schema, Target, TimeType
from fedatlas.data.tables.spelling import fold
from fedatlas.data.tables.table import find_name
from fedatlas.errors import ConfigError
from fedatlas.settings.dataset import Target as LabelTask

_OF_DATABASES = frozenset({"tables", "as_of", "key", "link", "time", "split", "more_positives"})
OF_BOTH = frozenset(
    {"label", "more_labels", "positive", "unlabelled", "task", "label_separator", "label_scale", "label_delay"}
    | {"schema", "rename", "ignore", "keep", "public", "codes", "entity", "type", "format", "missing", "last_year"}
    | {"encoding", "decimal", "date_order", "time_zone", "separator", "ignore_leading_zeros"}
)


@dataclass(frozen=True)
class Enrolment:
    """What the user says about their files."""

    nodes: Path | None = None
    id: tuple[str, ...] = ()
    label: str | None = None
    edges: Path | None = None
    source: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    positive: str | None = None
    label_time: str | None = None
    edge_time: str | None = None
    graph: str | None = None
    ignore: tuple[str, ...] = ()
    schema: Path | None = None
    #: This site's name of a column, then the agreed schema's.
    rename: Mapping[str, str] = field(default_factory=dict)
    directed: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    time_zone: str = "UTC"
    separator: str | None = None
    sheet: tuple[str, ...] = ()
    no_header: bool = False
    predict: Target | None = None
    #: Such as 7d, or a number of steps.
    label_delay: str | None = None
    source_type: str | None = None
    target_type: str | None = None
    own: tuple[str, ...] = ()
    own_end: str | None = None
    amount: str | None = None
    #: An amount's column, then its currency's.
    currency: Mapping[str, str] = field(default_factory=dict)
    rates: Path | None = None
    #: Columns that foretell the label for an honest reason.
    keep: tuple[str, ...] = ()
    labels: Path | None = None
    labels_id: tuple[str, ...] = ()
    unlisted: str | None = None
    #: Values of the label that mean "not reviewed", and values of any column that mean "missing".
    unlabelled: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    #: By column: its decimal mark or date order, and its type.
    format: Mapping[str, str] = field(default_factory=dict)
    type: Mapping[str, str] = field(default_factory=dict)
    last_year: int | None = None
    ignore_leading_zeros: bool = False
    task: LabelTask | None = None
    #: For several labels: their other columns, or the mark between them in the one column.
    more_labels: tuple[str, ...] = ()
    label_separator: str | None = None
    label_scale: Literal["linear", "log"] | None = None
    #: For a typed graph: the columns that give a row's type, or else a file for each type and for each relation.
    node_type: str | None = None
    edge_type: str | None = None
    node_tables: Mapping[str, Path] = field(default_factory=dict)
    edge_tables: Mapping[str, Path] = field(default_factory=dict)
    #: By relation: the types at its ends, as SOURCE:TARGET.
    ends: Mapping[str, str] = field(default_factory=dict)
    #: The types whose ids are public codes, each as TYPE, or as TYPE=FILE with the public list.
    codes: tuple[str, ...] = ()
    #: Columns whose values may go into the schema, however few people have them.
    public: tuple[str, ...] = ()
    entity: str | None = None
    #: By column: a pretrained model's name on the Hugging Face hub, or its folder.
    encode: Mapping[str, str] = field(default_factory=dict)

    #: For a database: folders, files, NAME=FILE and URLs. Its columns go by TABLE.COLUMN in every option.
    tables: tuple[str, ...] = field(default=(), repr=False)
    as_of: str | None = None
    key: tuple[str, ...] = ()
    link: Mapping[str, str] = field(default_factory=dict)
    time: tuple[str, ...] = ()
    split: str | None = None
    more_positives: tuple[str, ...] = ()

    @property
    def has_nodes(self) -> bool:
        return bool(self.nodes or self.node_tables)

    @property
    def has_edges(self) -> bool:
        return bool(self.edges or self.edge_tables)

    @property
    def has_node_types(self) -> bool:
        return bool(self.node_type or self.node_tables)

    @property
    def label_task(self) -> LabelTask:
        return self.task or ("multilabel" if self.more_labels or self.label_separator else "classification")

    @property
    def code_lists(self) -> dict[str, Path | None]:
        pairs = (text.partition("=") for text in self.codes)
        return {fold(name): Path(file).expanduser() if file else None for name, _, file in pairs}

    def is_public(self, column: str) -> bool:
        return find_name(column, list(self.public)) is not None

    def type_of(self, column: str) -> str | None:
        return self.type.get(find_name(column, list(self.type)) or "")

    def time_type(self, column: str) -> TimeType | None:
        if (kind := self.type_of(column)) not in (None, *get_args(TimeType)):
            raise ConfigError(f"--type: the time {column!r} is a date or a number, not {kind}.")
        return cast(TimeType | None, kind)


def refuse_contradictions(asked: Enrolment, agreed: Schema | None) -> None:
    if not (asked.has_nodes or asked.has_edges or asked.tables):
        raise ConfigError("Name the site's tables: --tables, or else --nodes, --edges or both.")
    _refuse_other_form(asked, agreed)
    for option, given, choices in (
        ("--format", asked.format, (*MARKS, *ORDERS)),
        ("--type", asked.type, get_args(ColumnType)),
    ):
        for column, value in given.items():
            if value not in choices:
                raise ConfigError(f"{option} {column}={value}: the choices are {', '.join(map(repr, choices))}.")
    if asked.has_nodes != bool(asked.id):
        raise ConfigError("--nodes and --id go together: the node table, and its column of ids.")
    if not asked.has_nodes and (asked.graph or asked.label_time):
        raise ConfigError("--graph and --label-time name columns of the node table, so they need --nodes.")
    if asked.has_edges and not (asked.source and asked.target):
        raise ConfigError("--edges needs --source and --target: the columns that hold an edge's two ends.")
    if not asked.has_edges and (asked.source or asked.target or asked.edge_time):
        raise ConfigError("--source, --target and --edge-time need --edges.")
    for key in ("source_type", "target_type", "own", "own_end", "amount", "currency", "rates"):
        if getattr(asked, key) and not asked.has_edges:
            raise ConfigError(f"--{key.replace('_', '-')} needs --edges.")
    if asked.own and asked.has_nodes:
        raise ConfigError("The node table already says which accounts are the site's own: leave --own out.")
    if asked.own and max(len(asked.source), len(asked.target)) < 2:
        raise ConfigError("--own names a bank, so it needs ids in parts: --source BANK --source ACCOUNT, and so on.")
    if asked.label is None and (asked.schema is None or asked.positive or asked.label_time):
        raise ConfigError("--label is needed, unless the files are only to be scored under an agreed --schema.")
    if asked.graph and (asked.label_time or asked.edge_time):
        raise ConfigError("Whole graphs are not placed in time, so --graph takes no --label-time or --edge-time.")
    for option, columns in (("id", asked.id), ("source", asked.source), ("target", asked.target)):
        if asked.label in columns:
            raise ConfigError(f"--label and --{option} name the same column.")
    if asked.rename and not asked.schema:
        raise ConfigError("--rename matches columns to an agreed schema, so it needs --schema.")
    if asked.labels and not asked.label:
        raise ConfigError("--labels needs --label: the column of that file that holds the label.")
    if (asked.labels_id or asked.unlisted is not None) and not asked.labels:
        raise ConfigError("--labels-id and --unlisted are about a file of labels, so they need --labels.")
    if asked.unlabelled and not asked.label:
        raise ConfigError("--unlabelled names a value of the label, so it needs --label.")
    _refuse_unfit_label(asked, agreed.label.task if agreed else asked.label_task)
    if asked.tables:
        return
    _refuse_unfit_types(asked, agreed)
    if agreed:
        _refuse_disagreement(asked, agreed)
    if (agreed.predict if agreed else asked.predict) == "edges":
        _refuse_incomplete_log(asked)
    elif asked.label_delay is not None:
        raise ConfigError("--label-delay is for --predict edges. For nodes, --label-time says when a label was known.")
    elif asked.labels and not asked.has_nodes:
        raise ConfigError("With no node table, a file of the nodes' labels is one: give it as --nodes, with --id.")


def _refuse_other_form(asked: Enrolment, agreed: Schema | None) -> None:
    """A database has its own options, and none of those for nodes and edges."""
    given = {one.name for one in fields(asked) if getattr(asked, one.name) != getattr(Enrolment(), one.name)}
    for name in sorted(given - _OF_DATABASES - OF_BOTH if asked.tables else given & _OF_DATABASES):
        flag = {"more_positives": "a repeated --positive", "node_tables": "--nodes", "edge_tables": "--edges"}.get(
            name, f"--{name.replace('_', '-')}"
        )
        raise ConfigError(f"{flag} does not go with --tables." if asked.tables else f"{flag} needs --tables.")
    if agreed and bool(agreed.database) != bool(asked.tables):
        raise ConfigError(f"The agreed schema is for {'--tables' if agreed.database else '--nodes and --edges'}.")


def _refuse_unfit_label(asked: Enrolment, task: LabelTask) -> None:
    ways = bool(asked.more_labels) + bool(asked.label_separator)
    if asked.label and ways != (task == "multilabel"):
        raise ConfigError(
            "Several labels come from a repeated --label, or from one column with --label-separator. "
            + ("Give one of the two." if task == "multilabel" else f"The task {task} has one label.")
        )
    if len({fold(name) for name in (asked.label or "", *asked.more_labels)}) <= len(asked.more_labels):
        raise ConfigError("--label names one column twice.")
    if asked.label_scale and task != "regression":
        raise ConfigError("--label-scale is for --task regression.")
    if task != "classification" and (
        asked.positive or asked.predict == "edges" or not (asked.has_nodes or asked.tables)
    ):
        raise ConfigError(f"--task {task} is for a label of nodes or of whole graphs, and takes no --positive.")


def _refuse_unfit_types(asked: Enrolment, agreed: Schema | None) -> None:
    for option, one, several, column in (
        ("nodes", asked.nodes, asked.node_tables, asked.node_type),
        ("edges", asked.edges, asked.edge_tables, asked.edge_type),
    ):
        if several and (one or column):
            raise ConfigError(f"Give --{option} once, with --{option[:-1]}-type, or each time as NAME=FILE.")
        if column and not one:
            raise ConfigError(f"--{option[:-1]}-type names a column of --{option}, which is not given.")
        if len(set(map(fold, several))) < len(several):
            raise ConfigError(f"--{option} has one name twice.")
    if (asked.codes or asked.ends) and not asked.has_node_types:
        raise ConfigError("--codes and --ends name types of node, so they need --node-type, or --nodes TYPE=FILE.")
    for relation, ends in asked.ends.items():
        if not all(ends.partition(":")):
            raise ConfigError(f"--ends {relation}={ends}: write the two types as SOURCE:TARGET.")
    if asked.has_node_types and bool(asked.source_type) != bool(asked.target_type):
        raise ConfigError("In a typed graph, --source-type and --target-type go together.")
    if (asked.entity or asked.encode) and not asked.has_nodes:
        raise ConfigError("--entity and --encode name columns of the nodes, so they need --nodes.")
    is_typed = asked.has_node_types or asked.edge_type or asked.edge_tables
    if (is_typed or asked.entity) and (asked.graph or (agreed.predict if agreed else asked.predict) == "edges"):
        raise ConfigError("Types, relations and --entity are for one graph whose nodes are scored.")
    if asked.encode and (agreed.predict if agreed else asked.predict) == "edges":
        raise ConfigError("--encode is for nodes and whole graphs, and not for a log.")


def _refuse_incomplete_log(asked: Enrolment) -> None:
    if not (asked.has_edges and asked.edge_time):
        raise ConfigError("Predicting edges needs --edges and --edge-time: each is scored by what came before it.")
    if asked.label_time or asked.graph or asked.directed is False:
        raise ConfigError("Predicting edges takes no --label-time, --graph or --no-directed.")
    if asked.labels and not asked.labels_id:
        raise ConfigError("Labels of edges need --labels-id: a column of both files that tells the edges apart.")
    if asked.label_delay is None and not asked.schema:
        raise ConfigError(
            "--predict edges needs --label-delay: how long after a transaction its label is known, such as 7d, "
            "a number of steps, or 0. Too short a delay flatters every score."
        )


def _refuse_disagreement(asked: Enrolment, agreed: Schema) -> None:
    """A site may repeat the first site's command, so an option that says what the schema says is fine."""
    if asked.directed is not None:
        raise ConfigError("The agreed schema already says whether edges are directed.")
    edges, time = agreed.edges, agreed.edges.time
    pairs: dict[str, tuple[object, object]] = {
        "predict": (asked.predict, agreed.predict),
        "source-type": (asked.source_type and fold(asked.source_type), fold(edges.source_type or "account")),
        "target-type": (asked.target_type and fold(asked.target_type), fold(edges.target_type or "account")),
        "amount": (asked.amount and fold(asked.rename.get(asked.amount, asked.amount)), fold(edges.amount or "")),
        "rates": (asked.rates and read_rates(asked.rates), edges.rates),
    }
    if agreed.types:  # there they say how this site's ids are read
        del pairs["source-type"], pairs["target-type"]
    pairs["task"], pairs["label-scale"] = (asked.task, agreed.label.task), (asked.label_scale, agreed.label.scale)
    codes = sorted(kind.name for kind in agreed.types if kind.codes)
    pairs["codes"] = sorted(asked.code_lists) or None, codes
    if time and asked.label_delay is not None:
        pairs["label-delay"] = round(label_delay(asked.label_delay, time.type), 9), round(time.label_delay, 9)
    for option, (given, stated) in pairs.items():
        if given is not None and given != stated:
            raise ConfigError(f"--{option} differs from the agreed schema, which has {stated or 'none'}. Leave it out.")
