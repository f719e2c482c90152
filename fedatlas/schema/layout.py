"""The public description of a database: its tables, their links and times, and the features that are read from it."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from fedatlas.settings.base import StrictModel

#: An `offset` is a time that is written as a number, such as minutes since admission.
CellType = Literal["number", "boolean", "category", "text", "date", "offset"]
#: `excess` sets the example's own cell x against the mean m of the same column, as (x - m) / (|x| + |m|).
Aggregate = Literal["value", "count", "share", "mean", "least", "greatest", "last", "total", "excess", "words"]
Calendar = Literal["hour", "weekday", "month"]
#: The names of the links that lead from the examples' table to another. A link may be followed in either direction.
#: A table's link to itself has `~` before its name where it is followed backwards, as from a manager to the staff.
LinkPath = tuple[str, ...]


class Terse(StrictModel):
    """A model that is written without its defaults, so that a new key changes no schema's digest."""

    @model_serializer(mode="wrap")
    def _without_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        fields = type(self).model_fields
        return {
            key: value
            for key, value in serialize(self).items()
            if getattr(self, key) != fields[key].get_default(call_default_factory=True)
        }


class Feature(Terse):
    """One input: a cell, or an aggregate of the rows at the end of `path` that are known at the example's time.

    A time is given as its age, which is the example's time less that time.
    """

    path: LinkPath = ()
    column: str | None = None
    aggregate: Aggregate = "value"
    #: For a share: the code whose rows are counted.
    code: str | None = None
    #: Or else: of so many buckets that the codes are hashed into, the one whose rows are counted, and their number.
    bucket: tuple[Annotated[int, Field(ge=0)], Annotated[int, Field(ge=1)]] | None = None
    #: For a number: only rows that have this code in this column are read, such as the results of one test.
    where: tuple[str, str] | None = None
    #: Only rows of the last so many days, or units of an offset, are read.
    window: float | None = Field(default=None, gt=0)
    #: For a cell with a date: this part of it on the site's clock, in place of its age. Monday and January are 1.
    calendar: Calendar | None = None


class TableLayout(Terse):
    key: tuple[str, ...] = ()
    #: From a column to the table whose key it holds. The columns of a key in several parts are joined by `+`.
    links: dict[str, str] = Field(default_factory=dict)
    #: The column that says when each row came to be.
    time: str | None = None
    columns: dict[str, CellType] = Field(default_factory=dict)
    #: From a column to the time column that says when its cell is filled in, such as a discharge's place and date.
    dated_by: dict[str, str] = Field(default_factory=dict)
    #: By column of offsets in another unit than the examples' time: how many of that unit make one of its own.
    factors: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    #: By column of numbers: the one that stands for a missing value, such as -1 or 999.
    placeholders: dict[str, float] = Field(default_factory=dict)
    #: It has no file. Its rows are the different values of the columns that link to it.
    implied: bool = False
    #: It is a public code list, and holds nothing about a person.
    public: bool = False
    #: Its rows belong to several people at once, as a transfer does.
    shared: bool = False


class Link(NamedTuple):
    table: str
    column: str
    target: str

    @property
    def name(self) -> str:
        return f"{self.table}.{self.column}"

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.column.split("+"))

    @property
    def is_loop(self) -> bool:
        """Whether it names another row of its own table. It passes on neither that row's time nor its person."""
        return self.table == self.target


class Step(NamedTuple):
    link: Link
    #: Whether it goes against the link, from one row to the many that refer to it.
    to_many: bool

    @property
    def name(self) -> str:
        return f"~{self.link.name}" if self.to_many and self.link.is_loop else self.link.name

    @property
    def start(self) -> str:
        return self.link.target if self.to_many else self.link.table

    @property
    def end(self) -> str:
        return self.link.table if self.to_many else self.link.target


class Layout(Terse):
    #: The table that has a row for each example, and holds the label.
    examples: str
    #: The path from an example to its person. Without it, nothing says whose an example is.
    person: LinkPath | None = None
    #: What times are. Without it the examples have no time, and every row is known.
    time_type: Literal["date", "offset"] | None = None
    #: The cell that holds each example's time, or else the one time of all examples.
    as_of: Feature | None = None
    fixed_time: str | None = None
    #: How long after its example's time a label is known. Without it, no label is ever an input.
    label_delay: float | None = Field(default=None, ge=0)
    #: The values of the label that together make the positive class, if there are several.
    positives: tuple[str, ...] = ()
    tables: dict[str, TableLayout]

    @model_validator(mode="after")
    def _hold_together(self) -> Self:
        if self.examples not in self.tables:
            raise ValueError(f"`examples` is '{self.examples}', which is none of the tables.")
        for link in self.links:
            if link.target not in self.tables or len(self.tables[link.target].key) != len(link.columns):
                raise ValueError(f"the link {link.name} needs a table '{link.target}' with a key of as many columns.")
        try:
            self.in_order()
        except CycleError as error:
            raise ValueError(f"the links go round in a circle ({', '.join(error.args[1])}). Remove one.") from None
        if bool(self.time_type) != (bool(self.as_of) or bool(self.fixed_time)) or (self.as_of and self.fixed_time):
            raise ValueError("`time_type` goes with one of `as_of` and `fixed_time`.")
        for name, table in self.tables.items():
            for column in filter(None, (table.time, *table.dated_by.values())):
                if not self.is_time(name, column):
                    raise ValueError(f"{name}.{column} is used as a time, and its type is not the `time_type`.")
        if self.as_of and not self.is_time(self.end_of(self.as_of.path), self.as_of.column):
            raise ValueError("`as_of` must name a column whose type is the `time_type`.")
        steps = self.steps(self.person) + self.steps(self.as_of.path if self.as_of else ())
        if any(step.to_many or step.link.is_loop for step in steps):
            raise ValueError(
                "`person` and `as_of` must follow each link to the one row of another table that it names."
            )
        if any(table.public and self.is_personal(name) for name, table in self.tables.items()):
            raise ValueError("a table of people's rows cannot be a public code list.")
        return self

    @property
    def links(self) -> list[Link]:
        return [link for name in self.tables for link in self.links_of(name)]

    def links_of(self, table: str) -> list[Link]:
        return [Link(table, column, target) for column, target in self.tables[table].links.items()]

    def links_up(self, table: str) -> list[Link]:
        """The table's links to other tables."""
        return [link for link in self.links_of(table) if not link.is_loop]

    def in_order(self) -> list[str]:
        """The tables, each after all those that it links to."""
        targets = {name: [link.target for link in self.links_up(name)] for name in self.tables}
        return list(TopologicalSorter(targets).static_order())

    def above(self, table: str) -> frozenset[str]:
        """The table, and all that its links lead to, directly or through others."""
        return frozenset([table]).union(*map(self.above, set(self.tables[table].links.values()) - {table}))

    def steps_from(self, table: str) -> Iterator[Step]:
        yield from (Step(link, False) for link in self.links_of(table))
        for name, other in self.tables.items():
            yield from (Step(Link(name, column, table), True) for column, to in other.links.items() if to == table)

    def steps(self, path: LinkPath | None) -> list[Step]:
        steps: list[Step] = []
        for name in path or ():
            steps.append(self._step(steps[-1].end if steps else self.examples, name))
        return steps

    def _step(self, table: str, name: str) -> Step:
        for owner in (table, *self.tables):
            column = name.partition(f"{owner}.")[2]
            if column and (target := self.tables[owner].links.get(column)):
                link = Link(owner, column, target)
                for step in (Step(link, False), Step(link, True)):
                    if step.start == table and step.name == name:
                        return step
        raise ValueError(f"the table '{table}' has no link '{name}'.")

    def end_of(self, path: LinkPath | None) -> str:
        return self.steps(path)[-1].end if path else self.examples

    def paths_up(self, table: str | None = None) -> dict[str, LinkPath]:
        """The shortest path to each table in which a row of `table`, or else an example, has one row."""
        paths: dict[str, LinkPath] = {table or self.examples: ()}
        for name in (queue := list(paths)):
            for link in self.links_of(name):
                if link.target not in paths:
                    paths[link.target] = (*paths[name], link.name)
                    queue.append(link.target)
        return paths

    def is_time(self, table: str, column: str | None) -> bool:
        return bool(self.time_type) and self.tables[table].columns.get(column or "") == self.time_type

    def is_personal(self, table: str) -> bool:
        return self.end_of(self.person) in self.above(table)

    def is_own(self, path: LinkPath) -> bool:
        """Whether the path reads nothing but the rows of the example's own person, and public code lists."""

        def is_one_persons(name: str) -> bool:
            return self.is_personal(name) and not self.tables[name].shared

        return is_one_persons(self.examples) and all(
            not step.to_many
            if self.tables[step.end].public
            else is_one_persons(step.start) and is_one_persons(step.end) and not step.link.is_loop
            for step in self.steps(path)
        )

    def reads_only_own(self, feature: Feature) -> bool:
        """An excess also reads the example's own cell, which may lie along another path."""
        to_own_cell = self.paths_up()[self.end_of(feature.path)] if feature.aggregate == "excess" else ()
        return self.is_own(feature.path) and self.is_own(to_own_cell)

    def reads_peers(self, path: LinkPath) -> bool:
        """Whether the path goes to something that many people share, such as a district, and on to its rows."""
        first = next((step for step in self.steps(path) if step.to_many), None)
        return first is not None and not self.is_personal(first.start)

    def passes_over_own_examples(self, path: LinkPath) -> bool:
        """Whether the path, in a database with no times, widens just once, to the examples of other people.

        So a review reads the other reviews of its product, and none by its own author.
        """
        if self.time_type or not self.person:
            return False
        return [step.end for step in self.steps(path) if step.to_many] == [self.examples]

    def reads_other_examples(self, path: LinkPath) -> bool:
        """Whether the path could reach a person's other examples, or their rows, with no time to put them in order.

        Offsets with one fixed time count from each example's own start, so they order nothing between examples,
        unless some rows with a time belong to several people.
        """
        has_one_clock = any(table.shared and table.time for table in self.tables.values())
        own_clocks = self.time_type == "offset" and bool(self.fixed_time) and not has_one_clock
        unordered = {self.examples, *(step.end for step in self.steps(self.person))}
        if not own_clocks:
            unordered = {name for name in unordered if not self.tables[name].time} - {self.end_of(self.person)}
        has_left, is_passed_over = False, self.passes_over_own_examples(path)
        for step in self.steps(path):
            has_left |= step.to_many or step.link.is_loop
            if step.to_many and is_passed_over:
                continue
            entered = unordered and unordered & (self.above(step.end) - self.above(step.start))
            if (has_left and step.end in unordered) or (entered and (own_clocks or not self.tables[step.end].time)):
                return True
        return False

    def refuse_unfit(self, feature: Feature, input_type: str, labels: tuple[str, ...], *, is_own: bool) -> None:
        """Raise ValueError for a feature of an edited schema that would break a guarantee, or mean nothing."""
        table, is_many = self.end_of(feature.path), any(step.to_many for step in self.steps(feature.path))
        kind = self.tables[table].columns.get(feature.column or "")
        is_number = kind not in (None, "category", "text")
        fits = {
            "value": is_number or (kind is not None and input_type in ("category", "text")),
            "count": is_number or feature.column is None,
            "share": kind in ("category", "text") and (feature.code is None) != (feature.bucket is None),
            "excess": is_number and table in self.paths_up(),
            "words": kind in ("category", "text") and input_type == "text",
        }
        gives_number = is_number or feature.aggregate not in ("value", "words")
        if is_many == (feature.aggregate == "value") or not fits.get(feature.aggregate, is_number):
            raise ValueError(f"the {feature.aggregate} of {table}.{feature.column} cannot be taken along this path.")
        if feature.calendar and (is_many or kind != "date"):
            raise ValueError("`calendar` needs one cell that holds a date.")
        if feature.where and self.tables[table].columns.get(feature.where[0]) not in ("category", "text"):
            raise ValueError(f"`where` needs a category of {table}, and '{feature.where[0]}' is none.")
        if feature.where and table == self.examples and feature.where[0] in labels:
            raise ValueError("`where` reads the label.")
        if gives_number and input_type in ("category", "text"):
            raise ValueError(f"its feature gives a number, and its type is {input_type}.")
        is_other_row = is_many or bool(feature.path and table == self.examples)
        is_earlier = is_other_row and self.label_delay is not None and self.tables[table].time
        if table == self.examples and feature.column in labels and not is_earlier:
            raise ValueError("it reads the label.")
        if self.reads_other_examples(feature.path):
            raise ValueError("it could read a person's later examples, which have no time to tell them by.")
        if is_own and feature.path and not self.reads_only_own(feature):
            raise ValueError("it reads other people's rows, so its role must be `relational`.")
