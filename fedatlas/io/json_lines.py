"""Reading JSON Lines, a record on each line, as text."""

import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedatlas.errors import DataError
from fedatlas.io.cells import PADDING
from fedatlas.io.delimited import HEAD_LINES
from fedatlas.io.faults import quoted
from fedatlas.io.limits import refuse_columns
from fedatlas.io.table import RawTable, number_repeats
from fedatlas.io.text import open_text, unreadable

_BATCH_ROWS = 4_096


def read_json_lines(path: Path, encoding: str, keys: Sequence[str]) -> RawTable:
    """A key that a record lacks is a blank."""
    chunks: dict[str, list[pa.Array]] = {}
    lines, records = array("q"), _records(path, encoding)
    while batch := list(islice(records, _BATCH_ROWS)):
        for name in dict.fromkeys(name for _, record in batch for name in record):
            if name not in chunks:
                refuse_columns(path, len(chunks) + 1)
                chunks[name] = [pa.repeat("", len(lines))]
        for name, kept in chunks.items():
            kept.append(pa.array([record.get(name, "") for _, record in batch], pa.string()))
        lines.extend(line for line, _ in batch)
    cells = (pa.chunked_array(kept, pa.string()) for kept in chunks.values())
    columns = dict(zip(number_repeats(list(chunks)), cells, strict=True))
    table = RawTable(path, columns, np.array(lines, np.int64), None, encoding=encoding)
    found = map(table.find, keys)
    if len(table) == 1 and any(name is None or columns[name][0].as_py().startswith("[") for name in found):
        raise unreadable(path, "a JSON document, and not JSON Lines with a record on each line")
    return table


def json_names(path: Path, encoding: str) -> list[str]:
    head = islice(_records(path, encoding), HEAD_LINES)
    return number_repeats(list(dict.fromkeys(name for _, record in head for name in record)))


def _records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, str]]]:
    decoder = json.JSONDecoder(object_pairs_hook=once_each)
    with open_text(path, encoding) as file:
        for line, text in enumerate(file, 1):
            if text := text.strip(PADDING):
                try:
                    if not isinstance(record := decoder.decode(text), dict):
                        raise ValueError('it is not a record such as {"id": 1}')
                    yield line, once_each(list(_flat(record.items(), "")))
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", error)
                    raise DataError(f"{path}, line {line}: this is not JSON Lines ({cause}). Correct it.") from None


def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {quoted(Counter(key for key, _ in pairs).most_common(1)[0][0])} comes twice")
    return record


def _flat(pairs: Iterable[tuple[str, Any]], prefix: str) -> Iterator[tuple[str, str]]:
    """Each field of a record is a column, as in `address.town`."""
    for name, value in pairs:
        if isinstance(value, dict):
            yield from _flat(value.items(), f"{prefix}{name}.")
        else:
            yield prefix + name, as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value.strip(PADDING)
    if isinstance(value, list):
        return f"[{', '.join(as_text(member) or 'nan' for member in value)}]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 2.0**63:
        return str(int(value))
    return "" if value is None or value != value else json.dumps(value)
