"""Which of a site's files each of --separator, --sheet and --no-header is about."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedatlas.errors import ConfigError
from fedatlas.io.reading import format_of


def state_layouts(
    folder: Path, files: Sequence[dict[str, Any]], separator: str | None, sheets: Sequence[str], no_header: bool
) -> None:
    """Add them to the mappings `files`. Sheets go to the workbooks in turn."""
    if separator is not None:
        for file in files:
            file["separator"] = separator
    if sheets:
        workbooks = [file for file in files if format_of((folder / file["file"]).resolve()) == "workbook"]
        if len(sheets) > len(workbooks):
            raise ConfigError("--sheet is given more often than a workbook is. Give one for each, the nodes' first.")
        for file, sheet in zip(workbooks, sheets, strict=False):
            file["sheet"] = sheet
    if no_header:
        numbered = [file for file in files if "".join(file.get("id") or file["source"]).isdecimal()]
        if not numbered:
            raise ConfigError("With --no-header, columns go by their numbers from 1, as in --id 1 --label 2.")
        for file in numbered:
            file["header"] = False
