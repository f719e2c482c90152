"""The link files of a site's folder, and the `formats.yaml` that pins how they are written."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field

from fedatlas.data.link_graph import Kind
from fedatlas.datasets.origin import visible_files
from fedatlas.errors import DataError
from fedatlas.io.faults import listed
from fedatlas.schema.document import Document
from fedatlas.settings.task_datasets import LinkFormat
from fedatlas.storage.files import write_atomically

FORMATS_FILE = "formats.yaml"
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


def link_files(path: Path, kind: Kind) -> list[Path | None]:
    """A folder stands for its files of training, validation and test facts, its usual file, or its only table."""
    if _is_table(path):
        return [path]
    if kind == "triples" and file_named(path, "train") and file_named(path, "test"):
        return [file_named(path, *stems) for stems in _PART_STEMS]
    if found := file_named(path, *_STEMS[kind]):
        return [found]
    files = [file for file in _tables_in(path) if _stem(file) not in _COMPANIONS]
    usual, rarer = ([one for one in files if one.suffix.lower() in ends] for ends in (_TABLE_SUFFIXES, _RARER_SUFFIXES))
    tables = usual or rarer
    if len(tables) != 1:
        held = f"the tables {listed(file.name for file in tables)}" if tables else "no table"
        raise DataError(f"{path} has {held}. Name the file itself, or call it {kind}.csv.")
    return [*tables]


def file_named(path: Path, *stems: str) -> Path | None:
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


class _Formats(Document):
    #: By the file's name.
    files: dict[str, LinkFormat] = Field(default_factory=dict)

    @classmethod
    def beside(cls, file: Path) -> Self:
        path = file.parent / FORMATS_FILE
        return cls.read(path) if path.exists() else cls()


def pinned_format(file: Path) -> LinkFormat:
    return _Formats.beside(file).files.get(file.name, LinkFormat())


def pin_format(file: Path, found: LinkFormat) -> None:
    formats, path = _Formats(files=_Formats.beside(file).files | {file.name: found}), file.parent / FORMATS_FILE
    if path.exists():
        formats.rewrite(path)
    else:
        write_atomically(
            path, formats.as_yaml("How this site's link files are written. `fedatlas check --pin` made it.")
        )
