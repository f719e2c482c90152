"""A table as it was read, before any schema. A text file's cells stay text, so `007` and `NA` are what they say."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fedatlas.errors import DataError, did_you_mean
from fedatlas.io.cells import Cells, sample, text_of
from fedatlas.io.faults import Fault, listed, quoted
from fedatlas.io.spelling import fold, loosely

_EXAMPLES = 5


class Columns(Mapping[str, Cells]):
    """Columns by name, as text. One that is stored with a type is written out only if it is asked for, as ids are."""

    def __init__(self, stored: Mapping[str, Cells]) -> None:
        self.stored, self._texts = dict(stored), dict[str, Cells]()

    def __getitem__(self, name: str) -> Cells:
        if name not in self._texts:
            self._texts[name] = text_of(self.stored[name])
        return self._texts[name]

    def __contains__(self, name: object) -> bool:
        return name in self.stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


@dataclass(frozen=True, eq=False)
class RawTable:
    path: Path
    #: A repeated name gets a number: "Account", "Account (2)".
    columns: Mapping[str, Cells]
    #: The line of the file on which each row starts.
    lines: np.ndarray
    #: None for a format that stores numbers as such: Parquet, SQL, a workbook or JSON Lines.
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
    #: Under privacy, no row may decide how another is read.
    row_by_row: bool = False
    #: The file's columns that have become part of another, such as a clock of its date, each with that other.
    merged: Mapping[str, str] = field(default_factory=dict)
    #: The steps of `reshaped` that it has been through.
    steps: frozenset[str] = frozenset()
    names_in_file: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Columns):
            object.__setattr__(self, "columns", Columns(self.columns))

    @property
    def stored(self) -> dict[str, Cells]:
        """The columns with the types that they were stored with."""
        assert isinstance(self.columns, Columns)
        return self.columns.stored

    @property
    def file_names(self) -> tuple[str, ...]:
        """The names of the columns before any was merged or split."""
        return self.names_in_file or tuple(self.columns)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str | None:
        found = name if name in self.columns else find_name(name, [*self.columns, *self.merged])
        if found is None and "+" in name and len(parts := set(map(self.find, name.split("+")))) == 1:
            return parts.pop()  # the parts of a time, which are one column now
        return found if found is None or found in self.columns else self.merged[found]

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise DataError(f"{self.path} has no column {quoted(name)}. {nearest_column(name, list(self.columns))}")
        return found

    def sample(self, name: str, most: int) -> Cells:
        """The text of some cells of a column. They are in the same rows for every column."""
        return text_of(sample(self.stored[name], most))

    def changed(self, columns: Mapping[str, Cells], faults: Sequence[Fault] = (), note: str = "") -> "RawTable":
        """With these columns added or replaced."""
        notes = (*self.notes, note) if note else self.notes
        return replace(self, columns={**self.stored, **columns}, warnings=(*self.warnings, *faults), notes=notes)

    def only(self, names: Collection[str]) -> "RawTable":
        return replace(self, columns={name: cells for name, cells in self.stored.items() if name in names})

    def merging(self, names: Collection[str], into: str) -> "RawTable":
        """Without these columns, which have become part of another. Their names then lead to that."""
        merged = {name: into for name in names if name != into}
        return replace(self.only(self.columns.keys() - merged.keys()), merged={**self.merged, **merged})

    def renamed(self, names: Mapping[str, str]) -> "RawTable":
        """`names` leads from old names to new ones. A column that already has one of the new names is dropped."""
        kept = (name for name in self.columns if name in names or name not in names.values())
        return replace(self, columns={names.get(name, name): self.stored[name] for name in kept})

    def without(self, rows: np.ndarray, what: str) -> "RawTable":
        """Less the rows in the mask, which are noted as being `what`."""
        if not rows.any():
            return self
        columns = {name: cells.filter(~rows) for name, cells in self.stored.items()}
        sizes = np.cumsum([len(part) for part in self.parts.values()])
        own = zip(self.parts.items(), np.split(rows, sizes[:-1]), strict=False)
        parts = {name: part.without(its_rows, what) for (name, part), its_rows in own}
        notes = (*self.notes, self.passed_over(rows, what))
        return replace(self, columns=columns, lines=self.lines[~rows], notes=notes, parts=parts)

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
        return f"{word}s {numbers}{rest}" if len(rows) > 1 else f"{word} {numbers}"

    def examples(self, column: str, rows: np.ndarray) -> str:
        return listed(dict.fromkeys(text_of(self.stored[column].take(rows[:_EXAMPLES])).to_pylist()))

    def non_ascii_examples(self) -> str:
        """What shows whether the encoding is right."""
        odd = (pc.unique(cells.filter(pc.invert(pc.string_is_ascii(cells))))[:3] for cells in self.columns.values())
        texts = [*self.columns, *(cell for cells in odd for cell in cells.to_pylist())]
        return ", ".join([quoted(text) for text in texts if not text.isascii()][:3])

    def fault(self, column: str, mask: np.ndarray, problem: str, remedy: str, **marks: bool) -> list[Fault]:
        """One fault for all the rows in `mask`, or none. `{}` in `problem` stands for their first values."""
        rows = np.flatnonzero(mask)
        if not len(rows):
            return []
        path, rows = self.file_at(rows)
        problem = problem.replace("{}", self.examples(column, rows), 1)
        return [Fault(path, problem, remedy, column, self.place(rows), **marks)]


def find_name(name: str, names: Sequence[str]) -> str | None:
    """The exact name, or else the only one that differs from it just in case, spaces or underscores."""
    for spell in (str, fold, loosely, _as_numbered):
        wanted = spell(name)
        found = [other for other in names if spell(other) == wanted]
        if len(found) == 1:
            return found[0]
    return None


def _as_numbered(name: str) -> str:
    """pandas calls the second of two columns named X "X.1"."""
    return loosely(re.sub(r"\.(\d{1,4})$", lambda copy: f"({int(copy[1]) + 1})", name))


def nearest_column(name: str, names: Sequence[str]) -> str:
    return did_you_mean(name, names) or f"Its columns are {listed(names, 20)}."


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
