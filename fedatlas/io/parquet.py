"""Reading a Parquet file, or a folder of Parquet parts. Its numbers, dates and booleans keep their types."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.io.cells import LISTS, as_stored, joined
from fedatlas.io.faults import Fault, listed
from fedatlas.io.limits import refuse_columns, refuse_rows, refuse_size
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.io.text import open_bytes, unreadable

PARQUET_MARK = re.compile(rb"PAR1[\x00-\x08\x15]")
#: Their folders keep deleted and replaced rows, which only their own logs tell from the others.
_LOGGED = {"_delta_log": "a Delta Lake table", ".hoodie": "a Hudi table", "metadata": "an Iceberg table"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
#: A batch of long vectors must stay under the 2 GB that an array of strings holds.
_BATCH_ROWS, _BATCH_ROWS_WITH_LISTS = 65_536, 4_096


def read_parquet(path: Path) -> RawTable:
    from pyarrow import parquet

    parts, rows, size = _parts(path), 0, 0
    chunks: dict[str, list[pa.Array]] = {name: [] for name in parquet_names(path)}
    refuse_columns(path, len(chunks))
    unread: dict[str, None] = {}
    for part in parts:
        with open_bytes(part) as source:
            file, fixed = parquet.ParquetFile(source), _partition(path, part)
            names = _names(file.schema_arrow)
            if odd := sorted({*names, *fixed} ^ chunks.keys()):
                raise DataError(f"{part} and {parts[0].name} differ in the columns {listed(odd)}. Export them alike.")
            refuse_rows(path, rows := rows + file.metadata.num_rows)
            nested = any(pa.types.is_nested(field.type) for field in file.schema_arrow)
            for batch in file.iter_batches(_BATCH_ROWS_WITH_LISTS if nested else _BATCH_ROWS, use_threads=False):
                refuse_size(path, size := size + batch.nbytes)
                for name, (_, values) in zip(names, _flat(batch.schema.names, batch.columns), strict=True):
                    if _is_flat(values.type):
                        chunks[name].append(as_stored(values))
                    else:
                        unread[name] = None
                for name in fixed.keys() - set(names):
                    chunks[name].append(pa.repeat(fixed[name], len(batch)))
    columns = {name: joined(kept) for name, kept in chunks.items() if name not in unread}
    problem, remedy = "It holds maps, or lists of lists or records, and is not read.", "Export each part as a column."
    warnings = tuple(Fault(path, problem, remedy, name, is_error=False) for name in unread)
    return RawTable(path, columns, np.arange(1, rows + 1), None, warnings)


def parquet_names(path: Path) -> list[str]:
    from pyarrow import parquet

    first = _parts(path)[0]
    with open_bytes(first) as source:
        return list(dict.fromkeys([*_names(parquet.ParquetFile(source).schema_arrow), *_partition(path, first)]))


def _parts(path: Path) -> list[Path]:
    """Spark and its like keep their own notes in files that start with a point or an underscore."""
    if not path.is_dir():
        return [path]
    for log, name in _LOGGED.items():
        if (path / log).is_dir():
            raise unreadable(path, name)
    parts = []
    for file in path.rglob("*"):
        steps = file.relative_to(path).parts
        if file.is_file() and not any(step.startswith((".", "_")) and "=" not in step for step in steps):
            with open_bytes(file) as source:
                head = source.read(8)
            if not PARQUET_MARK.match(head):
                raise DataError(f"{path} is a folder, and {file} is not Parquet. Name a file, or a folder of parts.")
            parts.append(file)
    if not parts:
        raise DataError(f"{path} is a folder with no Parquet files. Name a file, or a folder of parts.")
    return sorted(parts)


def _partition(folder: Path, part: Path) -> dict[str, str]:
    """The columns that a part's folders stand for, as in `bank=007/part-0.parquet`."""
    pairs = (step.partition("=") for step in part.relative_to(folder).parts[:-1])
    return {unquote(name): unquote(value.replace(_NULL_PARTITION, "")) for name, equals, value in pairs if equals}


def _names(schema: pa.Schema) -> list[str]:
    return number_repeats([name for name, _ in _flat(schema.names, [pa.nulls(0, kind) for kind in schema.types])])


def _flat(names: list[str], columns: list[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    """Each field of a record is a column, as in `address.town`."""
    for name, values in zip(names, columns, strict=True):
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if pa.types.is_struct(values.type):
            yield from _flat([f"{name}.{field.name}" for field in values.type], values.flatten())
        else:
            yield name, values


def _is_flat(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind.value_type if isinstance(kind, LISTS) else kind)
