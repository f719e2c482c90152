"""A column of text or of image files through a pretrained model. The cache of its vectors is as sensitive as data."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from fedatlas.errors import DataError
from fedatlas.features.pretrained import files_of, pretrained
from fedatlas.schema.definition import Column, Encoder
from fedatlas.schema.parser import TableParser

FORMAT_VERSION = 2
CACHE_VARIABLE = "FEDATLAS_CACHE"
#: Kept as each so many are done, so that a stop loses little.
_AT_ONCE = 1024
_WAIT_SECONDS = 600


def encodings_of(parser: TableParser | None, column: Column, cells: np.ndarray) -> np.ndarray:
    """A row for each of the table's, and zeros for a blank cell."""
    encoder, source = column.encoder, parser.source_of(column) if parser else None
    assert encoder
    vectors = np.zeros((len(cells), encoder.width), np.float32)
    if parser is None or source is None or not len(rows := np.flatnonzero(cells != "")):
        return vectors
    if encoder.reads == "images":
        folder, cells, lost = parser.table.file_at(rows)[0].parent, cells.copy(), np.zeros(len(cells), bool)
        cells[rows] = [str(folder / Path(cell.replace("\\", "/"))) for cell in cells[rows]]
        lost[rows] = [not (os.access(path, os.R_OK) and os.path.isfile(path)) for path in cells[rows]]  # noqa: PTH113
        remedy = f"Paths count from {folder}. Correct it, or blank the cell."
        parser.faults += parser.table.fault(source, lost, "There is no image file to read at {}.", remedy)
        rows = rows[~lost[rows]]
    different, positions = np.unique(cells[rows], return_inverse=True)
    model = parser.mapping.encoders.get(column.name, encoder.model)
    vectors[rows] = cached_encodings(encoder, model, different.tolist())[positions]
    return vectors


def cached_encodings(encoder: Encoder, model: str, cells: Sequence[str]) -> np.ndarray:
    """`model` is where this site has it. It is loaded only if a text, or an image file's content, is new."""
    contents = (Path(cell).read_bytes() if encoder.reads == "images" else cell.encode() for cell in cells)
    keys = [hashlib.sha256(content).digest() for content in contents]
    vectors, folder = np.empty((len(cells), encoder.width), np.float32), _folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / f"{_identity(encoder)}.sqlite", _WAIT_SECONDS)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            new = []
            for row, key in enumerate(keys):
                if found := cache.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone():
                    vectors[row] = np.frombuffer(found[0], np.float32)
                else:
                    new.append(row)
            new.sort(key=lambda row: len(cells[row]))  # a batch is padded to its longest text
            for rows in (new[start : start + _AT_ONCE] for start in range(0, len(new), _AT_ONCE)):
                vectors[rows] = _encoded(encoder, model, [cells[row] for row in rows])
                with cache:
                    made = ((keys[row], vectors[row].tobytes()) for row in rows)
                    cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", made)
    except (OSError, sqlite3.Error) as error:
        raise DataError(
            f"Cannot keep encodings in {folder}: {error}. Empty it, or set {CACHE_VARIABLE} to a writable folder."
        ) from None
    return vectors


def _folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or "~/.cache/fedatlas").expanduser() / f"encodings-{FORMAT_VERSION}"


def _identity(encoder: Encoder) -> str:
    return hashlib.sha256(encoder.model_dump_json(include={"sha256", "files"}).encode()).hexdigest()


def _encoded(encoder: Encoder, model: str, cells: Sequence[str]) -> np.ndarray:
    """The files are compared before any is loaded. A schema that lists none is held to its weights."""
    revision = encoder.revision if model == encoder.model else None
    files = files_of(model, revision)[2] if encoder.files else ()
    unlike = sorted({file.rpartition(":")[0] for file in {*files} ^ {*encoder.files}})
    if not unlike and (loaded := pretrained(model, revision)).entry.sha256 == encoder.sha256:
        return loaded.encode(cells)
    raise DataError(
        f"The model at {model!r} has other weights or files than the schema's {encoder.model!r}: "
        f"{', '.join(unlike) or 'its weights'}. Get the whole agreed copy, and name its folder with "
        "`fedatlas init --encode COLUMN=FOLDER`."
    )
