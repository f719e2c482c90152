"""`fedatlas describe`: the job that gathers the cohorts' sums, and the files that are made of them."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from fedatlas.api import RunRequest, launch
from fedatlas.description import page
from fedatlas.description.statistics import FEWEST_SHOWN, POOLED, Figure, Tally, figures_of, tallies_of
from fedatlas.description.variables import Number, Variables
from fedatlas.errors import ConfigError
from fedatlas.registry import parse_settings
from fedatlas.report.console import plain, print_table
from fedatlas.report.site_scores import csv_bytes
from fedatlas.report.tables import Table, privacy_sentences
from fedatlas.report.watchers import ConsoleWatcher, Watcher
from fedatlas.schema.definition import Column, Schema
from fedatlas.schema.public import rounded
from fedatlas.server_app.lifecycle.run_folder import fresh_name
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import SCHEMA_FILE, TablesSettings
from fedatlas.storage.files import write_atomically, write_new
from fedatlas.storage.results import CohortSums, Results
from fedatlas.storage.rows import data_frame

PAGE_FILE, TABLE_FILE = "description.html", "description.csv"
#: Counts need far less of a site's budget than training does.
USUAL_EPSILON = 1.0
_ROWS_ON_SCREEN = 24
_KEPT_KEYS = "dataset task privacy runtime sites seed device threads round_timeout quorum data_root output"
Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Description:
    folder: Path
    figures: list[Figure]

    def to_pandas(self) -> Any:
        """A row for each figure. A hidden one is NaN, and a date counts days from 1970."""
        return data_frame(self.figures)


class _WithoutTable(ConsoleWatcher):
    """The description is printed in place of a run's table."""

    def finished(self, results: Results, folder: Path) -> None:
        pass


def describe(
    *overrides: str | Iterable[Any],
    data: Any = None,
    schema: Place | None = None,
    by: str | None = None,
    write_schema: Place | Sequence[Place] = (),
    quiet: bool = False,
    **settings: Any,
) -> Description:
    """Describe the sites' cohorts, as `fedatlas describe` does. The sites and settings are given as for `run`."""
    request = RunRequest.of(overrides, data, settings)
    places = [write_schema] if isinstance(write_schema, str | os.PathLike) else write_schema
    states_epsilon = any("privacy.epsilon" in one for one in (*request.overrides, *request.values))
    with request.composed() as asked:
        agreed = Schema.read(_schema_file(asked, schema))
        targets = [_checked_target(Path(place).expanduser(), agreed) for place in places]
        # A database's columns are TABLE.COLUMN, and the table may be left out where that is clear.
        meant = [column.name for column in agreed.columns if by in (column.name, column.name.partition(".")[2] or None)]
        variables = Variables(agreed, bool(asked.unit), meant[0] if by and len(meant) == 1 else by)
        run = launch(_as_description(asked, variables, states_epsilon), Watcher() if quiet else _WithoutTable())
    sums = CohortSums.read(run.folder)
    unit = (run.results.privacy or {}).get("unit", asked.unit)
    tallies, sites = tallies_of(variables, sums), list(sums.by_site)
    figures = list(figures_of(tallies, sites, counts_known=unit != "site"))
    listed = variables.listed()
    lead = f"{sums.sites} sites. {privacy_sentences(run.results)[0]}"
    notes = page.method_sentences(noised=variables.noised, by_person=unit == "entity")
    write_atomically(run.folder / TABLE_FILE, _csv(figures, page.date_columns(listed)))
    write_atomically(run.folder / PAGE_FILE, page.description_page(listed, figures, sites, lead, notes))
    (run.folder / CohortSums.file_name).unlink()  # it has the small counts
    for target in targets:
        _write_schema(with_pooled_scales(agreed, tallies), target)
    if not quiet:
        _print(page.cohort_table(listed, figures, [POOLED]), figures, [lead, *(f"Schema: {one}" for one in targets)])
        print(f"Page: {run.folder / PAGE_FILE}\nTable: {run.folder / TABLE_FILE}")
    return Description(run.folder, figures)


def _schema_file(settings: Settings, given: Place | None) -> Path:
    if not isinstance(settings.dataset, TablesSettings):
        raise ConfigError("describe needs folders that `fedatlas init` made: dataset=tables 'dataset.sites=[DIR,...]'.")
    if given is not None:
        return Path(given).expanduser()
    if not settings.dataset.sites:
        raise ConfigError(
            "describe needs the sites' folders as dataset.sites, or their agreed schema as --schema FILE."
        )
    return Path(settings.dataset.sites[0]).expanduser() / SCHEMA_FILE


def _as_description(asked: Settings, variables: Variables, states_epsilon: bool) -> Settings:
    """The run's sites and privacy, with the least that stands in for its strategy and its model."""
    values = asked.model_dump(mode="json", include=set(_KEPT_KEYS.split()))
    if asked.unit:
        values["privacy"] |= {"sample_rate": 1, "metrics": False, "planned_rounds": None, "spare_attempts": 0}
        values["privacy"] |= {} if states_epsilon else {"epsilon": USUAL_EPSILON}
    values |= {"strategy": {"name": "fedadam"}, "model": {"name": "perceptron", "width": 1}, "rounds": 1}
    values |= {"describe": {"schema_hash": variables.schema.digest, "by": variables.by}, "report": False}
    return parse_settings(values | {"compare_alone": False, "output": asked.output or fresh_name("describe")})


def _csv(figures: Sequence[Figure], dates: frozenset[str]) -> bytes:
    rows = np.array([(*figure[:-1], page.value_text(figure, dates)) for figure in figures], object)
    return csv_bytes(dict(zip(Figure._fields, rows.T, strict=True)))


def _print(table: Table, figures: Sequence[Figure], lines: list[str]) -> None:
    console = Console()
    print_table(console, Table(table.header, table.rows[:_ROWS_ON_SCREEN]))
    if different := list(page.most_different(figures))[:3]:
        lines = [f"The sites differ most in {', '.join(different)}.", *lines]
    if (rest := len(table.rows) - _ROWS_ON_SCREEN) > 0:
        lines = [f"The page has {rest:,} more rows.", *lines]
    for line in lines:
        console.print(plain(line), soft_wrap=True)


def with_pooled_scales(schema: Schema, tallies: Sequence[Tally]) -> Schema:
    """Each number and date gets the pooled mean and deviation on its scale, rounded as a draft's are."""
    scales = {}
    for tally in tallies:
        if isinstance(number := tally.variable, Number) and not number.is_outcome:
            mean, deviation = (float(one[0]) for one in tally.mean_and_deviation(on_scale=True))
            if tally.counts[0, :-1].sum() >= FEWEST_SHOWN and deviation > 1e-6:
                spread = rounded(number.scale.spread * deviation, 2)
                center = round(number.scale.center + number.scale.spread * mean, 1 - math.floor(math.log10(spread)))
                scales[number.name] = {"center": center + 0.0, "spread": spread}

    def scaled(columns: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(column.model_copy(update=scales.get(column.name)) for column in columns)

    if schema.predict == "edges":
        edges = schema.edges.model_copy(update={"columns": scaled(schema.edges.columns)})
        return schema.model_copy(update={"edges": edges})
    return schema.model_copy(update={"columns": scaled(schema.columns)})


def _checked_target(path: Path, agreed: Schema) -> Path:
    path = path / SCHEMA_FILE if path.is_dir() else path
    if path.exists() and Schema.read(path).digest != agreed.digest:
        raise ConfigError(f"{path} is another schema than the sites have, and is not replaced. Choose a new name.")
    return path


def _write_schema(schema: Schema, path: Path) -> None:
    if path.exists():
        schema.rewrite(path)
    else:
        write_new(path, schema.as_yaml("The agreed schema, with the centres and spreads of all sites together."))
