"""How large a table may be. Each limit is far above real use, and is there to fail early and clearly."""

from pathlib import Path

from fedatlas.errors import DataError

MAX_FILE_BYTES = 32 * 2**30  # after decompression
MAX_ROWS = 500_000_000
MAX_COLUMNS = 5_000
MAX_CELL_CHARACTERS = 131_072
MAX_CATEGORIES = 1_000  # of one column, and classes of the label
MAX_FEATURES = 20_000
MAX_TYPES = 64  # of nodes, and of edges
MAX_FEATURE_CELLS = 4_000_000_000  # nodes times features, at four bytes each


def refuse_size(path: Path, unpacked: int) -> None:
    if unpacked > MAX_FILE_BYTES:
        raise DataError(f"{path} is or unpacks to over {MAX_FILE_BYTES // 2**30} GB, which is the limit.")


def refuse_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise DataError(f"{path} has {count:,} rows, and the limit is {MAX_ROWS:,}. Export a shorter period.")


def refuse_columns(path: Path, count: int) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{path} has over {MAX_COLUMNS:,} columns, which is the limit. Export fewer.")
