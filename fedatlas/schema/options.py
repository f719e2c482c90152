"""The options of `fedatlas init`. The command line, `fedatlas.Site` and an options file all read this one model.

To add an option, add a field to one of the groups. A group's docstring is its heading in `--help`.
"""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fedatlas.errors import ConfigError
from fedatlas.io.spelling import fold
from fedatlas.settings.base import StrictModel
from fedatlas.settings.dataset import Target as LabelTask
from fedatlas.settings.formats import CellFormat, DateOrder, DecimalMark, option


def named_files(option: str, texts: list[str] | None) -> Path | dict[str, Path] | None:
    """One file, or NAME=FILE for each type or relation. A path that exists is a path, whatever it holds."""
    plain, named = [], []
    for text in dict.fromkeys(texts or ()):
        name, _, file = text.partition("=")
        if name and file and not os.path.exists(text) and not re.search(r"[/\\]", name):  # noqa: PTH110
            named.append((name, file))
        else:
            plain.append(text)
    if len(plain) > 1 or (plain and named):
        advice = " Labels in a file of their own go with --labels of `fedatlas init`." if option == "nodes" else ""
        raise ConfigError(
            f"--{option} is given twice, as {texts and texts[0]!r} and {texts and texts[-1]!r}. For a typed graph, "
            f"write each as NAME=FILE.{advice}"
        )
    if plain:
        return Path(plain[0])
    return {name: Path(file).expanduser() for name, file in once_each(option, named).items()} or None


def once_each(option: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    for name, value in pairs:
        if dict(pairs)[name] != value:
            raise ConfigError(f"--{option} is given twice for {name!r}. Give one.")
    return dict(pairs)


def _as_text(value: Any) -> Any:
    """A value from Python, as a table's cell would read."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds() / 3600:f}h"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    value = value.item() if getattr(value, "ndim", None) == 0 else value  # a NumPy scalar
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, int | float) else value


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [f"{_as_text(name)}={_as_text(entry)}" for name, entry in value.items()]
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _as_dict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    pairs = [str(text).rpartition("=") for text in _as_list(value)]
    for pair in (pair for pair in pairs if not all(pair)):
        raise ValueError(f"write two names with = between them, not {''.join(pair)!r}.")
    return [(name, entry) for name, _, entry in pairs]


Text = Annotated[str, BeforeValidator(_as_text)]
File = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111  ~name may be a file
Texts = Annotated[tuple[Text, ...], BeforeValidator(_as_list)]
DistinctTexts = Annotated[Texts, AfterValidator(lambda texts: tuple(dict.fromkeys(texts)))]
Times = Annotated[tuple[Annotated[float, Field(gt=0, lt=1e12)], ...], BeforeValidator(_as_list), Field(max_length=20)]


def _pairs(flag: str) -> BeforeValidator:
    """A dict, or NAME=VALUE any number of times."""
    return BeforeValidator(lambda value: one if isinstance(one := _as_dict(value), Mapping) else once_each(flag, one))


def _files(flag: str) -> BeforeValidator:
    """One file, a dict of files, or NAME=FILE any number of times."""
    return BeforeValidator(lambda one: named_files(flag, _as_list(one)) if isinstance(one, str | list) else one)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flag_or_heading(key: str) -> str:
    return "Options" if key == "Settings" else flag_of(key)


class LabelOptions(StrictModel):
    """the label"""

    label: DistinctTexts = option("COL", "what to predict; a blank means unlabelled. Repeat for several labels", ())
    positive: DistinctTexts = option("VALUE", "the class to find (default: 1, yes or true; else the rarer of two)", ())
    unlabelled: Texts = option("VALUE", "a label that means 'not reviewed'; may be repeated", ())
    unlisted: Text | None = option("VALUE", "what a blank label means, or one that --labels lacks (default: unknown)")
    task: LabelTask | None = option("", "default: by the other options")
    label_separator: Text | None = option("MARK", "the mark between several labels in one column, such as ';'")
    label_scale: Literal["linear", "log"] | None = option("", "what an amount is fitted on (default: log if skewed)")
    duration: Text | None = option("COL", "for survival: the time until the event, or until the last contact")
    event: DistinctTexts = option("VALUE", "a label that means an event (default: 1, yes or true); may be repeated", ())
    horizon: Times = option("TIME", "a time to give risks by, in the duration's unit; may be repeated", ())
    label_delay: Text | None = option("TIME", "how long until a label is known: 7d, 12h, 2w, or a number of steps")


class InputOptions(StrictModel):
    """the inputs"""

    ignore: Texts = option("COL", "a column to leave out; may be repeated", ())
    keep: Texts = option("COL", "a column that foretells the label for an honest reason", ())
    type: Annotated[dict[Text, Literal["number", "boolean", "category", "date", "text"]], _pairs("type")] = option(
        "COL=TYPE", "number, date, boolean, category or text", {}
    )
    entity: Text | None = option("COL", "the patient, customer or user that a row belongs to, or none")
    public: Texts = option("COL", "its values may be in the schema, however rare", ())
    codes: Texts = option("TYPE=FILE", "a table or type whose ids are public codes; FILE is their list", ())
    agreed_schema: File | None = option("AGREED.yaml", "use this schema instead of drafting one", alias="schema")
    rename: Annotated[dict[Text, Text], _pairs("rename")] = option("MINE=AGREED", "match a column to the schema's", {})


class FormatOptions(CellFormat):
    """how the files are written, where they do not show it"""

    format: Annotated[dict[Text, Literal[DecimalMark, DateOrder]], _pairs("format")] = option(
        "COL=WAY", "one column's decimal mark or date order", {}
    )
    missing: Texts = option("VALUE", "a value that means 'missing'; may be repeated", ())
    ignore_leading_zeros: bool = option("", "take the ids 010 and 10 to be the same", False)
    header: bool = option("", "the first row holds the names, though it looks like data", False)
    totals: Literal["skip", "keep"] | None = option("", "for a row that could be data, or totals or a closing note")
    as_written: Texts = option("COL", "its values are meant, though they look damaged or unlike the schema's", ())
    row_id: Texts = option("COL", "each row's own id, such as a transaction's; or none", ())
    repeats: Literal["first", "last", "keep"] | None = option(
        "", "which copy of a row counts (default: they must agree)"
    )
    direction: Texts = option(
        "COL=VALUE", "on a statement: what marks money that comes in; or DEBIT+CREDIT; or none", ()
    )
    time_zone: str = option("ZONE", "the site's clock, such as Europe/Berlin", "UTC")


class DatabaseOptions(StrictModel):
    """linked tables, whose columns go by TABLE.COLUMN in every option"""

    tables: Annotated[Texts, Field(repr=False)] = option(  # a URL may hold a password
        "WHERE", "a folder, a workbook, NAME=FILE or a database URL", ()
    )
    as_of: Text | None = option("T.COL", "each example's time; or one number or date for all; or none")
    key: Texts = option("T.COL", "a table's key; repeat for a key of several columns", ())
    link: Annotated[dict[Text, Text], _pairs("link")] = option("T.COL=TABLE", "a column that holds a table's key", {})
    time: Texts = option("T.COL", "when a table's rows came to be; T=none for always", ())
    split: Text | None = option("T.COL", "a column of train, val and test")


class GraphOptions(StrictModel):
    """a node table and an edge table"""

    nodes: Annotated[File | dict[str, File] | None, _files("nodes")] = option(
        "FILE", "a row a node: CSV, Parquet, JSON Lines or Excel"
    )
    id: Texts = option("COL", "the node's id; repeat for an id in parts", ())
    edges: Annotated[File | dict[str, File] | None, _files("edges")] = option(
        "FILE", "a row an edge, such as a transaction"
    )
    source: Texts = option("COL", "the id at which an edge starts", ())
    target: Texts = option("COL", "the id at which it ends", ())
    edge_time: DistinctTexts = option("COL", "when each edge happened; repeat for a date and its clock", ())
    label_time: Text | None = option("COL", "when each label became known; splits then go by time")
    as_of_examples: bool | None = option("", "whether a node reads only the edges before its --label-time (default)")
    directed: bool | None = option("", "whether an edge's direction matters")
    graph: Text | None = option("COL", "for many graphs with a label each: the graph that a node is in")
    encode: Annotated[dict[Text, Text], _pairs("encode")] = option(
        "COL=MODEL", "for text or images: a model on the Hugging Face hub, or a folder", {}
    )
    labels: File | None = option("FILE", "labels in a file of their own; --label names its column")
    labels_id: Texts = option("COL", "its id column (default: as --id); for edges, in both files", ())
    no_header: bool = option("", "a file whose ids are given by column number has no row of names", False)
    sheet: Texts = option("NAME", "a workbook's sheet: first the nodes', then the edges'", ())


class LogOptions(StrictModel):
    """a log of transactions, which needs no --nodes"""

    predict: Literal["nodes", "edges"] | None = option("", "what gets a score (default: nodes)")
    source_type: Text | None = option("NAME", "the kind of party at the start, such as customer (default: account)")
    target_type: Text | None = option("NAME", "the kind at the end, such as terminal (default: account)")
    own: Texts = option("VALUE", "for ids in parts: this site's bank; may be repeated", ())
    own_end: Literal["source", "target"] | None = option("", "the end at which this site's own parties are")
    amount: Text | None = option("COL", "the amount paid, where its name does not show it")
    currency: Annotated[dict[Text, Text], _pairs("currency")] = option(
        "AMOUNT=COL", "the column with an amount's currency", {}
    )
    rates: File | None = option("FILE", "columns currency and rate: a unit's worth in the common currency")


class TypedGraphOptions(StrictModel):
    """a typed graph. Or repeat --nodes TYPE=FILE with --id TYPE=COL, and --edges RELATION=FILE likewise"""

    node_type: Text | None = option("COL", "each node's type, such as patient or drug")
    edge_type: Text | None = option("COL", "each edge's relation")
    ends: Annotated[dict[Text, Text], _pairs("ends")] = option(
        "RELATION=TYPE:TYPE", "where two types have the same ids", {}
    )


class InitOptions(
    DatabaseOptions, LabelOptions, InputOptions, GraphOptions, LogOptions, TypedGraphOptions, FormatOptions
):
    """What a site says about its files."""

    @classmethod
    def given(cls, values: Mapping[str, Any]) -> "InitOptions":
        """Validate what a user typed. An error names the option by its flag."""
        try:
            return cls.checked({name.replace("-", "_"): value for name, value in values.items()})
        except ConfigError as error:
            raise ConfigError(re.sub(r"(?m)^\w+", lambda key: _flag_or_heading(key[0]), str(error))) from None

    def stated(self, *groups: Any) -> dict[str, Any]:
        """The options of these groups that differ from their defaults."""
        fields = {name: field for group in groups for name, field in group.model_fields.items()}
        return {name: value for name, field in fields.items() if (value := getattr(self, name)) != field.default}

    def changed(self, **values: Any) -> "InitOptions":
        return InitOptions.checked(self.stated(InitOptions) | values)

    @property
    def file_entries(self) -> dict[str, Any]:
        """What these options say of every file, as keys of its mapping."""
        missing = {"*": self.missing} if self.missing else {}
        stated = self.stated(CellFormat) | {"totals": self.totals}
        return stated | {"pinned": True, "missing": missing, "ignore_leading_zeros": self.ignore_leading_zeros}

    @property
    def node_file(self) -> Path | None:
        return self.nodes if isinstance(self.nodes, Path) else None

    @property
    def edge_file(self) -> Path | None:
        return self.edges if isinstance(self.edges, Path) else None

    @property
    def node_tables(self) -> dict[str, Path]:
        return self.nodes if isinstance(self.nodes, dict) else {}

    @property
    def edge_tables(self) -> dict[str, Path]:
        return self.edges if isinstance(self.edges, dict) else {}

    @property
    def has_node_types(self) -> bool:
        return bool(self.node_type or self.node_tables)

    @property
    def label_task(self) -> LabelTask:
        if self.duration and not self.task:
            return "survival"
        return self.task or ("multilabel" if self.label[1:] or self.label_separator else "classification")

    @property
    def code_lists(self) -> dict[str, Path | None]:
        pairs = (text.partition("=") for text in self.codes)
        return {fold(name): Path(file).expanduser() if file else None for name, _, file in pairs}
