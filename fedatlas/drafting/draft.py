"""A site's folder while `fedatlas init` drafts it: the steps that every kind of tables shares."""

import re
import shlex
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.loading import parse_examples
from fedatlas.datasets.tables import Cell, SiteTables
from fedatlas.drafting.inputs import is_trusted, option_name
from fedatlas.drafting.leaks import Leak, Source, find_leaks
from fedatlas.errors import ConfigError, DataError, did_you_mean
from fedatlas.io.cells import blank, cells_of
from fedatlas.io.faults import listed, quoted
from fedatlas.io.spelling import fold, loosely
from fedatlas.io.table import RawTable, find_name
from fedatlas.schema.columns import commonest_spellings, positions_in
from fedatlas.schema.definition import NODE_TYPE, RELATION, Edges, Label, Schema
from fedatlas.schema.mapping import SiteMapping
from fedatlas.schema.options import InitOptions
from fedatlas.schema.shapes import Hints, find_shapes
from fedatlas.schema.shapes.cells import is_quoted
from fedatlas.targets import TARGETS
from fedatlas.targets.base import LabelHints, label_columns, name_of_label
from fedatlas.targets.classes import count_classes, find_class, refuse_doubtful

_NEARLY_ALIKE = 0.8


class Draft(ABC):
    """The tables are read once. `sources` collects what is learnt of each, and `open` gives them under that."""

    def __init__(self, asked: InitOptions, agreed: Schema | None, folder: Path) -> None:
        self.asked, self.agreed, self.folder = asked, agreed, folder
        #: By table: its entries in mapping.yaml.
        self.sources: dict[str, dict[str, Any]] = {}
        #: By the name that the options give a table or a column: why it is not read.
        self.left_out: dict[str, str] = {}
        #: The values of the label that together make the positive class.
        self.positives: tuple[str, ...] = ()
        #: The columns that were made relational for their values, each with the figure that it follows.
        self.derived: dict[str, str] = {}
        self._tables = self._read()
        if label := self._find_label():
            self.label_table, (first, *others) = label
            entries = {"label": first, "more_labels": others, "label_separator": asked.label_separator}
            if duration := asked.duration or (agreed and agreed.label.duration):
                entries |= {"more_labels": [self._duration_column(duration)], "events": list(asked.event)}
            self.sources[self.label_table] |= entries
        self._place_shapes()
        self.types = {cell: kind for text, kind in asked.type.items() for cell in self.named("--type", [text])}
        self.ignored, self.public = self.named("--ignore", asked.ignore), self.named("--public", asked.public)
        for text, way in asked.format.items():
            for table, column in self.named("--format", [text]):
                self.sources[table].setdefault("formats", {})[column] = way
        for table, column in self.named("--keep", asked.keep):
            self.sources[table]["trusted"] = (*self.sources[table].get("trusted", ()), column)
        #: The columns that are no inputs.
        self.barred = {*self.ignored, *self._named_like_the_label()}
        if label:
            self._place_label_values()

    @abstractmethod
    def _read(self) -> dict[str, RawTable]:
        """Read the tables, and give each its entry in `sources`."""

    @abstractmethod
    def _find_label(self) -> tuple[str, list[str]] | None:
        """The table that has the label, and its columns. None if the tables are only to be scored."""

    @abstractmethod
    def _mapping(self) -> SiteMapping:
        """The mapping as `sources` stands."""

    @abstractmethod
    def _match(self, schema: Schema) -> None:
        """Say which of this site's columns is which of an agreed schema's, and which of those are absent."""

    @abstractmethod
    def _with_every_input(self) -> tuple[SiteTables, SiteExamples]:
        """The tables, parsed under a first schema that has all that could be an input."""

    @abstractmethod
    def _finish(self, site: SiteExamples, leaks: Mapping[Source, Leak]) -> Schema:
        """That schema without the leaks, and with whatever follows from the parsed rows."""

    def open(self) -> SiteTables:
        """The tables under the mapping as it stands, with no faults noted yet."""
        return SiteTables.of(self._tables, self._mapping())

    def with_new_schema(self) -> tuple[SiteTables, SiteExamples]:
        tables, site = self._with_every_input()
        return tables, replace(site, schema=self._finish(site, self._leaks(tables, site)))

    def with_agreed_schema(self, schema: Schema) -> tuple[SiteTables, SiteExamples]:
        """A column that leaks at this site counts as absent."""

        def parsed() -> tuple[SiteTables, SiteExamples]:
            tables = self.open()
            return tables, parse_examples(tables, schema, labelled=tables.has_labels)

        self._match(schema)
        leaks = self._leaks(*(first := parsed()))
        for table, column in (source for source in leaks if source[0] in self.sources):
            if column is None:
                del self.sources[table]
            else:
                self.sources[table]["absent"].append(column)
        return parsed() if leaks else first

    def _leaks(self, tables: SiteTables, site: SiteExamples) -> dict[Source, Leak]:
        """A leak in a type, a relation or an amount of money stops `init`, since other entries rest on those."""
        leaks, currencies = find_leaks(tables, site), tables.mapping.edges.currencies if tables.mapping.edges else ()
        for (table, name), leak in leaks.items():
            if name and name in (NODE_TYPE, RELATION, site.schema.edges.amount, *currencies):
                remedy = "delete those rows" if name in (NODE_TYPE, RELATION) else "leave it out with --ignore"
                where = f"{tables.parsers[table].table.path}, column {quoted(leak.column)}"
                raise DataError(f"{where}: {leak.reason}. If not, {remedy}.")
            self.left_out[leak.option] = leak.reason
        return leaks

    def named(self, option: str, texts: Collection[str]) -> list[Cell]:
        """The columns that an option names. A site that repeats the first site's command may lack one."""
        tables, cells = self.open(), list[Cell]()
        names = [name for parser in tables.parsers.values() for name in parser.table.columns]
        for text in texts:
            if not (found := tables.columns_named(text)):
                is_slip = did_you_mean(text.rpartition(".")[2], names)
                found = tables.require(option, text) if is_slip or not self.agreed else []
            cells += found
        return cells

    def _duration_column(self, text: str) -> str:
        for table, column in self.open().require("--duration", text):
            if table == self.label_table:
                return column
        raise ConfigError(f"--duration: {quoted(text)} must be in the same table as the label.")

    def _draft_label(self, tables: SiteTables, rows: np.ndarray, people: np.ndarray) -> Label:
        """`rows` are those of the label's table that are in use, and `people` says whose each is."""
        parser = tables.parsers[self.label_table]
        cell = self.label_table, label_columns(parser)[0]
        asked = self.asked.changed(positive=" or ".join(self.positives) or ())
        hints = LabelHints(asked, tables, parser, rows, people, cell in self.types, cell in self.public)
        return TARGETS[asked.label_task].draft(hints)

    def _refuse_unmatched(self, table: str, absent: Collection[str], spare: Collection[str]) -> None:
        """Stop where a column of the agreed schema is absent, and one that it has no use for is named nearly alike."""
        names = {loosely(name): name for name in spare}
        for name in absent:
            stem = re.sub(r"\d+", "", loosely(name))  # lab_1 is not lab_2
            like = [one for one in names if re.sub(r"\d+", "", one) != stem]
            for near in get_close_matches(loosely(name), like, n=1, cutoff=_NEARLY_ALIKE):
                own = option_name(self.open(), table, names[near])
                raise ConfigError(
                    f"The schema's {quoted(name)} is absent here, and {quoted(own)} is not in the schema. If they are "
                    f"one, add --rename {shlex.quote(f'{own}={name}')}. If not, add --ignore {shlex.quote(own)}."
                )

    def _place_shapes(self) -> None:
        """Keep each table with its shapes undone, so that `open` is quick, unless that would rename columns twice."""
        for name, parser in self.open().parsers.items():
            keys, table = find_shapes(parser, self._hints(name))
            self.sources[name] |= keys
            self._tables |= {} if self.sources[name].get("columns") else {name: table}

    def _hints(self, table: str) -> Hints:
        asked, agreed, tables = self.asked, self.agreed, self.open()
        mine = {name: text for text, name in asked.rename.items()}
        columns = (*agreed.columns, *agreed.edges.columns) if agreed else ()
        types: dict[str, str] = {mine.get(one.name, one.name): one.type for one in columns}
        if agreed and agreed.database:
            types = dict(agreed.database.tables[table].columns)
        elif agreed and agreed.edges.time and asked.edge_time:
            types[asked.edge_time[0]] = agreed.edges.time.type
        ends = agreed.edges if agreed else Edges(source_type=asked.source_type, target_type=asked.target_type)
        ignored = (cell for text in (*asked.ignore, *asked.encode) for cell in tables.columns_named(text))
        return Hints(
            asked,
            table if asked.tables else None,
            ignored=[column for name, column in ignored if name == table],
            agreed_types=types,
            with_quotes=[one.name for one in columns if one.values and is_quoted(cells_of(list(one.values)))],
            two_types=ends.two_types or asked.has_node_types,
        )

    def _named_like_the_label(self) -> list[Cell]:
        """Columns that go by number have no names to share."""
        tables, found = self.open(), list[Cell]()
        labels = set(map(loosely, label_columns(tables.labelled) if tables.labelled else ()))
        for table, parser in tables.parsers.items():
            for column in parser.spare_columns(()) if parser.mapping.header else ():
                is_like = loosely(re.sub(r" \(\d+\)$", "", column)) in labels and (table, column) not in self.ignored
                if is_like and not is_trusted(parser, column) and not blank(parser.table.columns[column]).all():
                    name = option_name(tables, table, column)
                    remedy = f"If it is something else, add --keep {shlex.quote(name)}"
                    self.left_out[name] = f"it has the label's name. {remedy}"
                    found.append((table, column))
        return found

    def _place_label_values(self) -> None:
        """Record `--unlabelled`, and the codes by which `--unlisted` and `--positive` make their classes."""
        source, parser = self.sources[self.label_table], self.open().parsers[self.label_table]
        drafted = label_columns(parser)[0] if self.asked.duration else name_of_label(parser)
        name = self.agreed.label.name if self.agreed else drafted
        if unlabelled := self.asked.unlabelled:
            if not self.agreed:  # a later site may repeat the command, and have no such row
                held = [text for one in label_columns(parser) for text in commonest_spellings(parser.cells(one, one))]
                unlabelled = tuple(find_class(held, text, "--unlabelled") for text in unlabelled)
            source["missing"] = {**source["missing"], name: unlabelled}
        if (blank_means := self.asked.unlisted) is not None and not self.asked.labels:
            blank_means = "0" if parser.mapping.more_labels and fold(blank_means) == "none" else blank_means
            source["codes"] = {**source.get("codes", {}), name: {"": blank_means}}
        layout = self.agreed and self.agreed.database
        if not (stated := self.asked.positive or (layout.positives if layout else ())):
            return
        classes = count_classes(self.open(), name)
        if self.agreed:
            codes = self._agreed_codes(self.agreed.label, stated, classes)
        else:
            self.positives = tuple(sorted({find_class(classes, text) for text in stated}))
            codes = dict.fromkeys(self.positives, " or ".join(self.positives)) if self.positives[1:] else {}
        if codes:
            of_blanks = {text: codes.get(own, own) for text, own in source.get("codes", {}).get(name, {}).items()}
            source["codes"] = {**source.get("codes", {}), name: of_blanks | codes}

    def _agreed_codes(self, label: Label, stated: Collection[str], classes: Counter[str]) -> dict[str, str]:
        """In the schema's own words, a value that it lacks stays an error. In other words, the rest are negative."""
        if label.positive is None:
            raise ConfigError(f"--positive does not fit the agreed classes {listed(label.classes)}: use `codes`.")
        is_repeated = set(map(fold, stated)) <= set(map(fold, (label.positive, *label.positive.split(" or "))))
        positives = [text if is_repeated else find_class(classes, text) for text in stated]
        others = [text for text in classes if fold(text) not in map(fold, positives)]
        negatives = tuple(one for one in label.classes if one != label.positive)
        places = positions_in(cells_of(others), negatives)
        strange = [text for text, place in zip(others, places, strict=True) if place < 0]
        if is_repeated and (len(others) > 1 or not find_name(positives[0], list(classes))):
            strange = []
        parser = self.open().parsers[self.label_table]
        if strange and (self.label_table, label_columns(parser)[0]) not in self.types:
            refuse_doubtful(parser, classes, positives[0])
        return dict.fromkeys(strange, negatives[0]) | dict.fromkeys(positives, label.positive)
