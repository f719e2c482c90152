"""Tables in memory: pandas, Polars or Arrow. They pass through Parquet, so that the one reader reads them too."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedatlas.data.tables.mapping import SiteMapping, Stackable
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.unseen import mapping_for, mapping_for_database
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.numbers import MARKS
from fedatlas.io.table import find_name, number_repeats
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


@contextmanager
def mapped_like(recipe: Recipe, nodes: Any, edges: Any, tables: Any = None) -> Iterator[SiteMapping]:
    """The mapping that a model was trained with, turned to these tables or files."""
    given = {"nodes": nodes, "edges": edges}
    with tempfile.TemporaryDirectory(prefix="fedatlas-tables-") as folder:
        paths = {
            key: (as_files if are_tables(one) else as_file)(one, key, Path(folder))
            for key, one in given.items()
            if one is not None
        }
        if tables is not None or recipe.agreed.database:
            named = [one if isinstance(one, dict) else {key: one} for key, one in paths.items()]
            places = [f"{name}={file}" for files in named for name, file in files.items()]
            mapping = mapping_for_database(recipe, places + as_sources(tables or [], Path(folder)))
        else:
            mapping = mapping_for(recipe, paths.get("nodes"), paths.get("edges"))
            typed = {key: _with_marks_on_text(getattr(mapping, key), Path(folder)) for key in paths}
            mapping = mapping.model_copy(update=typed)
        try:
            yield mapping
        except DataError as error:
            raise DataError(str(error).replace(folder + os.sep, "")) from None


def _with_marks_on_text(file: Stackable, written: Path) -> Stackable:
    """A decimal mark that was pinned for text says nothing of a column that holds its numbers as numbers."""
    from pyarrow import parquet

    formats = dict(file.formats)
    for part in (one for one in file.tables.values() or [file] if Path(one.file).parent == written):
        for number, field in enumerate(parquet.read_schema(part.file), 1):
            name = field.name if part.header else str(number)
            name = find_name(name, list(formats)) or name
            if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type):
                formats |= {name: "."} if formats.get(name) in MARKS else {}
            elif file.decimal:
                formats.setdefault(name, file.decimal)
    return file.model_copy(update={"formats": formats})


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
