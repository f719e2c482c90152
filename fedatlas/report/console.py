"""Results on the terminal."""

import re
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from fedatlas.report import tables
from fedatlas.storage.results import REPORT_FILE, Results

MAX_SITE_ROWS = 12
_COLUMNS = ("Site", "Score", "Shared", "Chosen", "Alone", "Gain", "Popularity", "Repeats", "Noised score")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> Text:
    """Names and paths are users' text: neither Rich markup nor terminal escapes in them may act."""
    return Text(_CONTROL_CHARACTERS.sub("?", text))


def print_table(console: Console, table: tables.Table) -> None:
    shown = RichTable(box=box.SIMPLE, show_footer=table.footer is not None, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.header):
        footer = table.footer[index] if table.footer else ""
        shown.add_column(plain(heading), plain(footer), justify="right" if index else "left", no_wrap=True)
    for row in table.rows:
        shown.add_row(*map(plain, row))
    # At its full width, even in a narrow window: a cut-off figure is worse than a wrapped line.
    shown.width = console.measure(shown, options=console.options.update_width(10_000)).maximum
    console.print(shown, crop=False)


def print_results(console: Console, results: Results, folder: Path) -> None:
    """One screen. The report has every site and column, and what the run chose."""
    table = tables.site_table(results)
    shown = [
        index
        for index, heading in enumerate(table.header)
        if heading in _COLUMNS or (heading == "Group" and len({row[index] for row in table.rows}) > 1)
    ]
    header, footer, *rows = ([row[index] for index in shown] for row in (table.header, table.footer or [], *table.rows))
    if len(rows) > MAX_SITE_ROWS:
        rows[MAX_SITE_ROWS:] = [[f"and {len(rows) - MAX_SITE_ROWS:,} more"]]
    lines = [tables.gain_sentence(results), tables.privacy_sentence(results)]
    if left_out := len({failure.site for failure in results.failures}):
        lines.append(f"{left_out} of the sites missed all or part of the run.")
    report = folder / REPORT_FILE
    lines.append(f"Report: {report}" if report.exists() else f"Results: {folder}")
    console.print()
    console.print(plain(tables.title(results)), style="bold", soft_wrap=True)
    print_table(console, tables.Table(header, rows, footer))
    for line in filter(None, lines):
        console.print(plain(line), soft_wrap=True)
