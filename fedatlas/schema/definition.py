"""The public schema that all sites agree on. It alone decides the feature layout."""

import hashlib
import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from fedatlas.io.clock import DATES, Clock, TimeType
from fedatlas.io.limits import MAX_CATEGORIES, MAX_FEATURES, MAX_TYPES
from fedatlas.io.spelling import fold
from fedatlas.schema.document import Document
from fedatlas.schema.layout import Feature, Layout
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.dataset import Target as LabelTask

ColumnType = Literal["number", "boolean", "category", "date", "text"]
Target = Literal["nodes", "edges"]
#: In the grid of a survival label.
FEWEST_TIMES, MOST_TIMES = 3, 32

_KEYS_OF_TYPE = {
    "number": ("scale", "unit", "center", "spread", "missing_flag"),
    "date": ("center", "spread", "missing_flag"),
    "boolean": ("missing_flag",),
    "category": ("values", "missing_flag"),
    "text": ("buckets", "tokens", "encoder"),
}
#: The category columns that a typed graph has, whatever its files call them.
NODE_TYPE, RELATION = "(node type)", "(relation)"


def _refuse_repeats(names: Iterable[str], what: str) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise ValueError(f"'{name}' is listed twice as a {what} (letter case does not count).")
        seen.add(fold(name))


class Encoder(StrictModel):
    """A pretrained model, which each site runs on its own cells."""

    #: Its name on the Hugging Face hub, or a folder.
    model: str = Field(min_length=1)
    #: With `images`, each cell names an image file.
    reads: Literal["text", "images"]
    width: int = Field(ge=1, le=MAX_FEATURES)
    #: Of its weights, so that all sites are known to have the same.
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    #: On the hub: the commit that every site fetches.
    revision: str | None = omissible(None, pattern=r"^[0-9a-f]{40}$")
    #: NAME:SHA-256 for each of its files: weights, configuration, and tokenizer or preprocessor.
    files: tuple[str, ...] = omissible(())


class Column(StrictModel):
    name: str
    type: ColumnType
    #: In a typed graph: the type of node that has it.
    of: str | None = omissible(None)
    #: A relational column was computed from other nodes or from edges, such as a monthly total.
    role: Literal["own", "relational"] = "own"
    #: `log` is sign(x) log(1 + |x| / unit).
    scale: Literal["linear", "log"] = "linear"
    unit: float = Field(default=1.0, gt=0)
    #: The model sees (value - center) / spread. A date counts in days from 1970.
    center: float = 0.0
    spread: float = Field(default=1.0, gt=0)
    #: Any other value goes to one more bucket.
    values: tuple[str, ...] = Field(default=(), max_length=MAX_CATEGORIES)
    buckets: int = Field(default=32, ge=1, le=4096)
    #: What is hashed into the buckets: short runs of characters, or whole words.
    tokens: Literal["characters", "words"] = omissible("characters")
    encoder: Encoder | None = omissible(None)
    missing_flag: bool = False
    #: In a database: how its value is computed.
    feature: Feature | None = omissible(None)

    @property
    def plain_name(self) -> str:
        """As a file has it, without the type that tells it from another type's."""
        return self.name.removeprefix(f"{self.of}.") if self.of else self.name

    @model_validator(mode="after")
    def _fit_keys_to_type(self) -> Self:
        for key in sorted(self.model_fields_set - self._keys()):
            raise ValueError(f"'{key}' does not apply to the {self.type} column '{self.name}': remove it.")
        _refuse_repeats(self.values, f"value of '{self.name}'")
        return self

    @model_serializer(mode="wrap")
    def _only_keys_of_type(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = {"unit"} if self.scale == "linear" else set()
        unused |= {"buckets"} if self.encoder else set()
        return {key: value for key, value in serialize(self).items() if key in self._keys() - unused}

    def _keys(self) -> set[str]:
        return {"name", "type", "of", "role", "feature", *_KEYS_OF_TYPE[self.type]}


class Label(StrictModel):
    name: str
    task: LabelTask = omissible("classification")
    #: Under `multilabel`, the labels.
    classes: tuple[str, ...] = omissible((), max_length=MAX_CATEGORIES)
    #: The class to find; all others count as negative. Without it, every class is told from every other.
    positive: str | None = None
    #: Under `regression`, the scale that the amount is fitted on, as for a number column.
    scale: Literal["linear", "log"] = omissible("linear")
    unit: float = omissible(1.0, gt=0)
    center: float = omissible(0.0)
    spread: float = omissible(1.0, gt=0)
    #: No prediction is below this.
    least: float | None = omissible(None)
    #: Under `survival`: the column of durations, and the public times by which risks are given, in its unit.
    duration: str | None = omissible(None)
    grid: tuple[float, ...] = omissible((), max_length=MOST_TIMES)

    @model_validator(mode="after")
    def _fit_keys_to_task(self) -> Self:
        own = {"regression": {"scale", "unit", "center", "spread", "least"}, "survival": {"duration", "grid"}}
        unfit = {"classes"}.union(*own.values()) - own.get(self.task, {"classes"})
        for key in sorted(self.model_fields_set & unfit | ({"positive"} if self.positive is not None else set())):
            if key != "positive" or self.task != "classification":
                raise ValueError(f"'{key}' does not apply to a label whose task is {self.task}: remove it.")
        if self.task not in own and len(self.classes) < 2:
            raise ValueError("`classes` needs at least 2 items.")
        is_grid = len(self.grid) >= FEWEST_TIMES and all(early < late for early, late in pairwise((0, *self.grid)))
        if self.task == "survival" and not (self.duration and is_grid):
            raise ValueError(f"survival needs a `duration`, and a `grid` of {FEWEST_TIMES} or more rising times.")
        return self

    @model_validator(mode="after")
    def _name_a_known_positive(self) -> Self:
        _refuse_repeats(self.classes, "class")
        if self.positive is None and len(self.classes) == 2 and self.task == "classification":
            raise ValueError("a label with two classes needs `positive`.")
        if self.positive is not None and self.positive not in self.classes:
            raise ValueError(f"the positive class '{self.positive}' is not in `classes`.")
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        """The names under which a database holds the label."""
        return self.classes if self.task == "multilabel" else tuple(filter(None, (self.name, self.duration)))

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The name of each class of the model, by its number."""
        if self.positive is None:
            return self.classes or tuple(f"{time:.12g}" for time in self.grid) or (self.name,)
        others = [name for name in self.classes if name != self.positive]
        return (others[0] if len(others) == 1 else f"not {self.positive}", self.positive)


class NodeType(StrictModel):
    name: str
    #: Whether nodes of this type carry the label, and so get a score.
    scored: bool = omissible(False)
    #: If its ids are a public code list: that list. Each code has an embedding that the sites share.
    codes: tuple[str, ...] = omissible((), max_length=MAX_FEATURES)

    @model_validator(mode="after")
    def _list_codes_once(self) -> Self:
        if len(set(self.codes)) < len(self.codes):
            raise ValueError(f"a code of '{self.name}' is listed twice.")
        if self.name != fold(self.name):
            raise ValueError(f"write the type '{self.name}' as '{fold(self.name)}'.")
        return self

    def node_id(self, own_id: str) -> str:
        """Patient 7 is not drug 7."""
        return f"{self.name}:{own_id}"


class EdgeTime(StrictModel):
    type: TimeType
    #: What counts as a short while, for bursts and recent activity: days, or steps of a numeric time.
    window: float = Field(default=7.0, gt=0)
    #: The public end of the data. Under the units for accounts, shared training counts ages back from it.
    as_of: str | None = omissible(None)
    #: The public start of a log, from which its periods count.
    since: str | None = omissible(None)
    #: How long after an edge its label is known: days, or steps of a numeric time.
    label_delay: float = omissible(0.0, ge=0)

    @model_validator(mode="after")
    def _read_the_ends(self) -> Self:
        for key, text in (("since", self.since), ("as_of", self.as_of)):
            if text is not None and math.isnan(self.clock.read(text)):
                raise ValueError(f"{key} needs {self.clock.example}, got {text!r}.")
        return self

    @property
    def clock(self) -> Clock:
        return Clock(self.type)


class Scale(StrictModel):
    center: float
    spread: float = Field(gt=0)


class Edges(StrictModel):
    directed: bool = True
    time: EdgeTime | None = None
    columns: tuple[Column, ...] = ()
    #: Scales of the per-node summaries of edges, by name. One that is not listed has a built-in scale.
    summaries: dict[str, Scale] = Field(default_factory=dict)
    #: What kind of party is at each end. None is an account.
    source_type: str | None = omissible(None, min_length=1)
    target_type: str | None = omissible(None, min_length=1)
    #: The number column that holds the amount paid.
    amount: str | None = omissible(None)
    #: What one unit of each currency is worth in the common one.
    rates: dict[str, Annotated[float, Field(gt=0)]] = omissible({})

    @model_validator(mode="after")
    def _name_a_known_amount(self) -> Self:
        if self.amount and not any(one.name == self.amount and one.type == "number" for one in self.columns):
            raise ValueError(f"the amount '{self.amount}' is not a number column of the edges.")
        _refuse_repeats(self.rates, "currency")
        return self

    @property
    def relations(self) -> tuple[str, ...]:
        return next((column.values for column in self.columns if column.name == RELATION), ())

    @property
    def clock(self) -> Clock:
        return self.time.clock if self.time else DATES

    @property
    def prefixes(self) -> tuple[str, str]:
        """What goes before the ids at each end, so that customer 7 is not terminal 7."""
        source, target = (fold(kind or "account") for kind in (self.source_type, self.target_type))
        return ("", "") if source == target else (f"{source}:", f"{target}:")

    @property
    def two_types(self) -> bool:
        return any(self.prefixes)


class Schema(Document):
    #: What carries the label and gets a score. A site that predicts edges is called a log.
    predict: Target = omissible("nodes")
    label: Label
    columns: tuple[Column, ...] = ()
    edges: Edges = Edges()
    types: tuple[NodeType, ...] = omissible((), max_length=MAX_TYPES)
    #: Whether each site says whose its rows are. Splits then go by person, and so can privacy.
    entity: bool = omissible(False)
    #: Whether a person may have several examples. No message then passes between two of a person's nodes.
    examples_apart: bool | None = omissible(None)
    #: Whether each example reads only the edges up to its own time. No message then passes between examples.
    #: Left out, it is true for training wherever both have times, and false in a model that has been saved.
    as_of_examples: bool | None = omissible(None)
    #: For linked tables. Each of `columns` is then a feature of them, and there are no edges.
    database: Layout | None = omissible(None)

    @model_validator(mode="after")
    def _read_the_database_safely(self) -> Self:
        layout = self.database
        if layout and (self.is_typed or self.predict == "edges" or self.edges.columns or self.edges.time):
            raise ValueError("a `database` takes no types and no edges.")
        if layout and self.entity != (layout.person is not None):
            raise ValueError("`entity` and the database's `person` go together.")
        for column in self.columns:
            if (layout is None) != (column.feature is None):
                raise ValueError(f"'{column.name}': a column has a `feature` if the schema has a `database`, only.")
            if layout and column.feature:
                try:
                    layout.refuse_unfit(column.feature, column.type, self.label.columns, is_own=column.role == "own")
                except ValueError as error:
                    raise ValueError(f"'{column.name}': {error}") from None
        return self

    @model_validator(mode="after")
    def _name_known_types(self) -> Self:
        names = tuple(kind.name for kind in self.types)
        if names != next((column.values for column in self.columns if column.name == NODE_TYPE), ()):
            raise ValueError(f"`types` and the `values` of the column '{NODE_TYPE}' must list the same, in one order.")
        for column in (*self.columns, *self.edges.columns):
            if column.of is not None and (column.of not in names or column in self.edges.columns):
                raise ValueError(f"the column '{column.name}' is of '{column.of}', which is no type of its table.")
        if any(column.encoder for column in self.edges.columns):
            raise ValueError("only a column of the nodes can have an `encoder`.")
        if len(self.edges.relations) > MAX_TYPES:
            raise ValueError(f"there are {len(self.edges.relations)} relations, and the limit is {MAX_TYPES}.")
        if self.predict == "edges" and (self.is_typed or self.entity or any(one.encoder for one in self.columns)):
            raise ValueError("`predict: edges` takes no types, relations, entity or encoder.")
        return self

    @model_validator(mode="after")
    def _name_columns_once(self) -> Self:
        _refuse_repeats([self.label.name, *(column.name for column in self.columns)], "column")
        _refuse_repeats((column.name for column in self.edges.columns), "edge column")
        return self

    @model_validator(mode="after")
    def _place_a_log_in_time(self) -> Self:
        if self.predict == "edges" and (self.edges.time is None or self.label.positive is None):
            raise ValueError("`predict: edges` needs `edges.time` and `label.positive`.")
        return self

    @property
    def examples(self) -> str:
        """The name of the table whose rows get a score."""
        return self.database.examples if self.database else self.predict

    @property
    def example_columns(self) -> tuple[Column, ...]:
        """The columns that each example has."""
        return self.edges.columns if self.predict == "edges" else self.columns

    @property
    def is_typed(self) -> bool:
        return bool(self.types or self.edges.relations)

    @property
    def is_guarded(self) -> bool:
        return bool(self.examples_apart or self.as_of_examples)

    @property
    def reads_labels(self) -> bool:
        """Whether the labels of earlier examples are among the inputs."""
        return self.predict == "edges" or bool(self.database and self.database.label_delay is not None)

    @property
    def scored_types(self) -> tuple[str, ...]:
        return tuple(kind.name for kind in self.types if kind.scored)

    @property
    def own_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns if column.role == "own")

    @property
    def digest(self) -> str:
        """It leaves out comments, layout, the dates that move with each export, and the guards that a site may add."""
        in_order = {key: dict(sorted(getattr(self.edges, key).items())) for key in ("summaries", "rates")}
        schema = self.model_copy(update={"edges": self.edges.model_copy(update=in_order)})
        text = schema.model_dump_json(
            exclude={"edges": {"time": {"as_of", "since"}}, "examples_apart": True, "as_of_examples": True}
        )
        return hashlib.sha256(text.encode()).hexdigest()
