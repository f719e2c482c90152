"""Runs side by side, on the terminal and in a file."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from fedatlas.api import Run, open_run
from fedatlas.errors import ConfigError
from fedatlas.report import formats
from fedatlas.report.console import plain, print_table
from fedatlas.report.pages import comparison_page
from fedatlas.report.site_scores import csv_bytes
from fedatlas.report.summary import Group, flat_settings, grouped, summary_columns, summary_note, summary_table
from fedatlas.report.tables import Table
from fedatlas.storage.files import write_atomically
from fedatlas.storage.results import RESULTS_FILE, read_request

PAGE_NAME = "comparison.html"


@dataclass(frozen=True)
class RunTable:
    """Finished runs by their labels, and their summary."""

    runs: Mapping[str, Run]
    groups: list[Group]
    table: Table
    note: str

    @classmethod
    def of(cls, runs: Sequence[Run], baseline: str | None, swept: Sequence[str] = ()) -> "RunTable":
        common = Path(os.path.commonpath([run.folder.parent for run in runs]))
        labelled = {str(run.folder.relative_to(common)): run for run in runs}
        asked = {label: (flat_settings(read_request(run.folder)), run.results) for label, run in labelled.items()}
        groups = grouped(asked, baseline, swept)
        return cls(labelled, groups, summary_table(groups, baseline), summary_note(groups))

    def page(self) -> str:
        rounds = {label: run.rounds for label, run in self.runs.items()}
        return comparison_page(self.table, self.note, self.groups, rounds)

    def write(self, path: Path) -> None:
        write_atomically(path, _FORMATS[path.suffix.lower()](self))

    def show(self, *paths: Path) -> None:
        console = Console()
        print_table(console, self.table)
        for line in (self.note, *(f"Written: {path}" for path in paths)):
            console.print(plain(line), soft_wrap=True)


_FORMATS: Mapping[str, Callable[[RunTable], str | bytes]] = {
    ".csv": lambda runs: csv_bytes(summary_columns(runs.groups)),
    ".md": lambda runs: formats.markdown(runs.table, runs.note),
    ".tex": lambda runs: formats.latex(runs.table, runs.note),
    ".html": RunTable.page,
    ".htm": RunTable.page,
}


def compare(
    *runs: Run | str | os.PathLike[str], out: str | os.PathLike[str] | None = None, baseline: str | None = None
) -> Path:
    """Print a row for each setting, write the table to `out` in the format of its suffix, and give that path.

    A sweep's folder stands for all its runs. `baseline` is a strategy's name, or `KEY=VALUE`.
    """
    if not runs:
        raise ConfigError("Name at least one run folder to compare.")
    path = _free_path() if out is None else checked_out(out)
    table = RunTable.of([one for given in runs for one in _runs_in(given)], baseline)
    table.write(path)
    table.show(path)
    return path


def checked_out(out: str | os.PathLike[str]) -> Path:
    path = Path(out).expanduser().absolute()
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"The name {path.name} must end in .csv, .md, .tex or .html, which chooses the format.")
    if path.exists():
        raise ConfigError(f"{path} already exists: choose another name for the table.")
    return path


def finished_in(folder: Path) -> list[Run]:
    return [open_run(file.parent) for file in sorted(folder.glob(f"*/{RESULTS_FILE}"))]


def _runs_in(given: Run | str | os.PathLike[str]) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    folder = Path(given).expanduser().resolve()
    return ([] if (folder / RESULTS_FILE).exists() else finished_in(folder)) or [open_run(folder)]


def _free_path() -> Path:
    path, number = Path.cwd() / PAGE_NAME, 1
    while path.exists():
        number += 1
        path = path.with_name(f"{Path(PAGE_NAME).stem}-{number}.html")
    return path
