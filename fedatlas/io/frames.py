"""Tables in memory: pandas, Polars or Arrow. They pass through Parquet, which keeps their types."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedatlas.errors import ConfigError, DataError
from fedatlas.io.table import number_repeats
from fedatlas.storage.files import write_atomically


def is_frame(table: Any) -> bool:
    return hasattr(table, "__arrow_c_stream__") or hasattr(table, "iloc")


def as_file(table: Any, name: str, folder: Path) -> Path:
    """A path stays what it is. A table is written into the folder, as `name`.parquet."""
    from pyarrow import parquet

    if isinstance(table, str | os.PathLike) and "\0" not in str(table):
        return Path(os.path.expanduser(table)).absolute()  # noqa: PTH111  Path's own raises for an unknown ~user
    content = pa.BufferOutputStream()
    try:
        parquet.write_table(_as_arrow(table, name), content)
    except pa.ArrowException as error:
        raise DataError(f"The table given as {name} cannot be read: {error}") from None
    write_atomically(file := folder / f"{name}.parquet", content.getvalue().to_pybytes())
    return file


def are_tables(tables: Any) -> bool:
    """Whether this is a dict with a table or a path for each type or relation, and not one of columns."""
    return isinstance(tables, Mapping) and all(
        is_frame(one) or isinstance(one, str | os.PathLike) for one in tables.values()
    )


def as_files(tables: Mapping[Any, Any], key: str, folder: Path) -> dict[str, Path]:
    return {
        str(name): as_file(table, f"{key}-{place}", folder) for place, (name, table) in enumerate(tables.items(), 1)
    }


def as_sources(tables: Any, folder: Path) -> list[str]:
    """A database's tables as `--tables` takes them."""
    if are_tables(tables):
        return [f"{name}={file}" for name, file in as_files(tables, "tables", folder).items()]
    places = tables if isinstance(tables, list | tuple) else [tables]
    if not all(isinstance(one, str | os.PathLike) for one in places):
        raise ConfigError("tables must be a dict of tables by name, or paths and URLs.")
    return list(map(os.fspath, places))


def _as_arrow(table: Any, name: str) -> pa.Table:
    if not (is_frame(table) and (hasattr(table, "columns") or hasattr(table, "schema"))):
        remedy = " Call collect() on it." if hasattr(table, "collect") else ""
        raise ConfigError(
            f"{name} is a {type(table).__name__}, and must be a path or a pandas, Polars or Arrow table.{remedy}"
        )
    if hasattr(table, "iloc"):
        levels = [level for level in table.index.names if level is not None and level not in table.columns]
        table = table.reset_index(levels) if levels else table
        names, columns = table.columns, [_from_pandas(column) for _, column in table.items()]
    else:
        table = table.to_arrow() if hasattr(table, "to_arrow") else pa.table(table)
        names, columns = table.column_names, table.columns
    return pa.table(columns, number_repeats([str(one) for one in names]))


def _from_pandas(column: Any) -> pa.Array:
    """Arrow has no type for a column of mixed objects, and stores a period as a count."""
    if not str(column.dtype).startswith(("period", "interval")):
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return pa.array(list(map(str, column)), pa.string(), mask=column.isna().to_numpy(bool))
