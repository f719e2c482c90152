"""A file's table with every cell still text, so that `007`, `80001E30` and `NA` are what they say."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fedatlas.errors import DataError, suggest
from fedatlas.io.cells import Cells
from fedatlas.io.faults import Fault, listed, quoted
from fedatlas.io.spelling import fold, loosely

_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class RawTable:
    path: Path
    #: A repeated name gets a number: "Account", "Account (2)".
    columns: dict[str, Cells]
    #: The line of the file on which each row starts.
    lines: np.ndarray
    #: None for a format that stores numbers as such: Parquet, a workbook or JSON Lines.
    separator: str | None
    warnings: tuple[Fault, ...] = ()
    #: None for Parquet and workbooks, which have rows in place of lines.
    encoding: str | None = None
    #: The line on which the header ends.
    header_line: int = 0
    sheet: str | None = None

    #: What was rightly passed over, such as a title, so that every line of the file is accounted for.
    notes: tuple[str, ...] = ()
    #: If it is several files' rows, one file after the other: those files, by type or relation.
    parts: Mapping[str, "RawTable"] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str | None:
        return name if name in self.columns else find_name(name, list(self.columns))

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise DataError(f"{self.path} has no column {quoted(name)}. {nearest_column(name, list(self.columns))}")
        return found

    def without(self, rows: np.ndarray, what: str) -> "RawTable":
        """Less the rows in the mask, which are noted as being `what`."""
        if not rows.any():
            return self
        note = self.passed_over(rows, what)
        columns = {name: cells.filter(~rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[~rows], notes=(*self.notes, note))

    def passed_over(self, rows: np.ndarray, what: str) -> str:
        return f"Passed over as {what}: {self.place(np.flatnonzero(rows))}."

    def file_at(self, rows: np.ndarray) -> tuple[Path, np.ndarray]:
        """The file that holds the first of these rows, and those of them that it holds."""
        if not self.parts:
            return self.path, rows
        files = np.searchsorted(np.cumsum([len(part) for part in self.parts.values()]), rows, "right")
        return list(self.parts.values())[files[0]].path, rows[files == files[0]]

    def file_of(self, column: str) -> Path:
        return next((part.path for part in self.parts.values() if part.find(column)), self.path)

    def place(self, rows: Sequence[int] | np.ndarray) -> str:
        word = "line" if self.encoding else "row"
        numbers = ", ".join(str(self.lines[row]) for row in rows[:_EXAMPLES])
        rest = f" and {len(rows) - _EXAMPLES:,} more" if len(rows) > _EXAMPLES else ""
        return f"{word}{'s' * (len(rows) > 1)} {numbers}{rest}"

    def examples(self, column: str, rows: np.ndarray) -> str:
        return listed(dict.fromkeys(self.columns[column][int(row)].as_py() for row in rows[:_EXAMPLES]))

    def non_ascii_examples(self) -> str:
        """What shows whether the encoding is right."""
        odd = (pc.unique(cells.filter(pc.invert(pc.string_is_ascii(cells))))[:3] for cells in self.columns.values())
        texts = [*self.columns, *(cell for cells in odd for cell in cells.to_pylist())]
        return ", ".join([quoted(text) for text in texts if not text.isascii()][:3])

    def fault(self, column: str, mask: np.ndarray, problem: str, remedy: str, *, is_error: bool = True) -> list[Fault]:
        """One fault for all the rows in `mask`, or none. `{}` in `problem` stands for their first values."""
        rows = np.flatnonzero(mask)
        if not len(rows):
            return []
        path, rows = self.file_at(rows)
        problem = problem.replace("{}", self.examples(column, rows), 1)
        return [Fault(path, problem, remedy, column, self.place(rows), is_error)]


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The exact name, or else the only one that differs from it just in case, spaces or underscores."""
    for spell in (str, fold, loosely, _as_numbered):
        found = [other for other in names if spell(other) == spell(name)]
        if len(found) == 1:
            return found[0]
    return None


def _as_numbered(name: str) -> str:
    """pandas calls the second of two columns named X "X.1"."""
    return loosely(re.sub(r"\.(\d{1,4})$", lambda copy: f"({int(copy[1]) + 1})", name))


def nearest_column(name: str, names: Sequence[str]) -> str:
    printable = [other for other in names if other.isprintable()]
    suggestion = suggest(name, printable)
    return suggestion if suggestion.startswith("Did") else f"Its columns are {listed(names, 20)}."


def number_repeats(names: Sequence[str]) -> list[str]:
    unique: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        base = " ".join(name.split()) or f"(column {position})"
        candidate, copy = base, 1
        while fold(candidate) in unique:
            copy += 1
            candidate = f"{base} ({copy})"
        unique[fold(candidate)] = candidate
    return list(unique.values())
