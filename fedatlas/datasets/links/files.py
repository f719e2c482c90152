"""The link files of a folder, and the files beside them, by their usual names."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedatlas.data.link_graph import Kind
from fedatlas.datasets.origin import visible_files
from fedatlas.errors import DataError
from fedatlas.io.faults import listed

_STEMS = {
    "triples": ("triples", "edges", "facts"),
    "interactions": ("interactions", "ratings", "events"),
    "events": ("events", "edges"),
}
_PART_STEMS = (("train",), ("valid", "validation", "val", "dev"), ("test",))
_COMPANIONS = ("catalogue", "catalog", "vocabulary", "synonyms", "names", "readme", "ledger")
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".dat", ".data")
#: These count only where there is none of the others, since notes and a site's own files have such endings too.
_RARER_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".jsonl", ".ndjson", ".nt", ".nq")


def link_files(path: Path, kind: Kind) -> list[Path]:
    """A folder stands for its files of training, validation and test facts, its usual file, or its only table."""
    if _is_table(path):
        return [path]
    if kind == "triples" and _file_named(path, "train") and _file_named(path, "test"):
        return [file for stems in _PART_STEMS if (file := _file_named(path, *stems))]
    if found := _file_named(path, *_STEMS[kind]):
        return [found]
    files = [file for file in _tables_in(path) if _stem(file) not in _COMPANIONS]
    usual, rarer = ([one for one in files if one.suffix.lower() in ends] for ends in (_TABLE_SUFFIXES, _RARER_SUFFIXES))
    tables = usual or rarer
    if len(tables) != 1:
        held = f"the tables {listed(file.name for file in tables)}" if tables else "no table"
        raise DataError(f"{path} has {held}. Name the file itself, or call it {kind}.csv.")
    return tables


def companion(places: Sequence[Path], *stems: str) -> Path | None:
    """A file such as a vocabulary, in the first of these places that has one."""
    return next(filter(None, (_file_named(place, *stems) for place in places)), None)


def _file_named(path: Path, *stems: str) -> Path | None:
    """In the folder `path`, or beside the file `path`, with any ending."""
    files = _tables_in(path.parent if _is_table(path) else path)
    for stem in stems:
        if len(found := [file for file in files if _stem(file) == stem]) > 1:
            raise DataError(f"{found[0]} and {found[1].name} both claim to be the {stem}. Remove one.")
        if found:
            return found[0]
    return None


def _is_table(path: Path) -> bool:
    """A file, or a folder of Parquet parts."""
    if not path.is_dir():
        return True
    names = [entry.name for entry in path.iterdir() if not entry.name.startswith((".", "_"))]
    is_part = (re.fullmatch(r"[^=]+=[^=]*|(part|data)?[-_.]?\d.*\.parquet", name) for name in names)
    return bool(names) and (path.suffix == ".parquet" or all(is_part))


def _tables_in(folder: Path) -> list[Path]:
    return visible_files(folder) + [entry for entry in sorted(folder.glob("*.parquet")) if entry.is_dir()]


def _stem(file: Path) -> str:
    return file.name.partition(".")[0].lower()
