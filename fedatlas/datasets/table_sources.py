"""From what `--tables` names to a source for each table, and from a source to its cells."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fedatlas.datasets.origin import visible_files
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.faults import quoted
from fedatlas.io.reading import Header, first_rows, format_of, read_table, refuse_long_cells
from fedatlas.io.sql import Declared, declared_tables, is_sqlite, is_url, public_url, read_sql
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.io.workbook import filled_sheets
from fedatlas.schema.mapping import TableSource

_TABLE_FILE = re.compile(
    r"\.(csv|tsv|tab|psv|txt|dat|parquet|pq|jsonl|ndjson|xls[xmb]?|ods|sqlite3?|db)(\.gz)?$", re.IGNORECASE
)
_NOTES = re.compile(r"(readme|licen[cs]e|changelog|notice|sha\d*sums)\b", re.IGNORECASE)


class Found(NamedTuple):
    source: TableSource
    declared: Declared | None = None
    #: A text file that lay in a named folder may be a note, and no table.
    may_be_a_note: bool = False


def find_tables(texts: Sequence[str]) -> dict[str, Found]:
    """Each text is a folder, a file, NAME=FILE or a database URL. The sources' paths are absolute."""
    found: dict[str, Found] = {}
    for text in dict.fromkeys(texts):
        for name, one in _tables_in(text):
            name = re.sub(r"[.+=]", "_", " ".join(name.split()))  # these marks have a meaning in TABLE.COLUMN
            if twin := next((other for other in found if other.casefold() == name.casefold()), None):
                places = " and ".join(source.file or str(source.url) for source in (found[twin].source, one.source))
                raise ConfigError(f"--tables: {places} both give a table {quoted(name)}. Name each, as in NAME=FILE.")
            found[name] = one
    return found


def read_source(folder: Path, source: TableSource, keys: Sequence[str] = (), *, row_by_row: bool = False) -> RawTable:
    """`keys` are columns that tell the header from a title above it. Without them its width does."""
    path = (folder / source.file).resolve()
    if source.table:
        refuse_long_cells(table := read_sql(source.url or path, source.table))
        return replace(table, row_by_row=row_by_row)
    return read_table(path, keys or _header_names(path, source), source, row_by_row=row_by_row)


def _tables_in(text: str) -> Iterator[tuple[str, Found]]:
    if is_url(text):
        yield from _sql_tables(public_url(text))
        return
    name, equals, file = text.partition("=")
    is_named = bool(name and equals) and not os.path.exists(text)  # noqa: PTH110  Path's own raises for a long name
    path = Path(os.path.expanduser(file if is_named else text)).absolute()  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise DataError(f"--tables: {path} does not exist.")
    if not path.is_dir() or is_named or _is_parquet_folder(path):
        tables = list(_tables_of_file(path))
        if is_named and len(tables) > 1:
            raise ConfigError(f"--tables: {path} holds {len(tables)} tables, which have their own names. Drop {name}=.")
        yield from ((name if is_named else own, one) for own, one in tables)
        return
    files = [file for file in visible_files(path) if _TABLE_FILE.search(file.name) and not _NOTES.match(file.name)]
    if not (files := sorted([*files, *filter(_is_parquet_folder, path.iterdir())])):
        raise DataError(f"--tables: {path} holds no CSV, Parquet, JSON Lines, Excel or SQLite file.")
    for one in files:
        if one.suffix.lower() in (".txt", ".dat"):
            yield one.stem, Found(TableSource(file=str(one)), may_be_a_note=True)
        else:
            yield from _tables_of_file(one)


def _is_parquet_folder(path: Path) -> bool:
    """A table in parts, as Spark and Arrow write one."""
    return path.is_dir() and any(re.match(r"part[-._]\d.*\.parquet$|\w+=[^.]*$", one.name) for one in path.iterdir())


def _tables_of_file(path: Path) -> Iterator[tuple[str, Found]]:
    if is_sqlite(path):
        yield from _sql_tables(path)
        return
    source, name = TableSource(file=str(path)), _TABLE_FILE.sub("", path.name)
    if format_of(path) == "workbook" and len(sheets := filled_sheets(path)) > 1:
        yield from ((sheet, Found(source.model_copy(update={"sheet": sheet}))) for sheet in sheets)
    else:
        yield name, Found(source)


def _sql_tables(place: str | Path) -> Iterator[tuple[str, Found]]:
    place = place.absolute() if isinstance(place, Path) else place
    if not (tables := declared_tables(place)):
        raise DataError(f"--tables: {place} has no tables.")
    where = {"file": str(place)} if isinstance(place, Path) else {"url": place}
    return ((name, Found(TableSource.checked({**where, "table": name}), one)) for name, one in tables.items())


def _header_names(path: Path, source: TableSource) -> list[str]:
    """The first names of the first row that is about as full as any. A header may leave one column without a name."""

    def filled(row: Header) -> int:
        return sum(map(bool, row.names))

    if not (rows := first_rows(path, source)):
        raise DataError(f"{path} does not start with a table. Export it as CSV or Parquet.")
    marks = {row.separator for row in rows if filled(row) > 1}
    best = max(
        marks - {" "} or marks or {rows[0].separator},
        key=lambda mark: (sum(filled(row) > 1 for row in rows if row.separator == mark), -",;\t| ".find(mark or "")),
    )
    rows = [row for row in rows if row.separator == best]
    usual = sorted(map(filled, rows))[int(0.9 * (len(rows) - 1))]
    header = next(row for row in rows if filled(row) >= max(usual - 1, min(usual, 2)))
    return [name for name, own in zip(number_repeats(header.names), header.names, strict=True) if own][:2]
