"""Tables in SQLite files and on SQL servers. A password is used to connect, and is never stored or shown."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from fedatlas.errors import ConfigError, DataError
from fedatlas.io.cells import as_stored, as_text, joined
from fedatlas.io.limits import refuse_columns, refuse_rows
from fedatlas.io.table import RawTable, number_repeats

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Select

PASSWORD_VARIABLE = "FEDATLAS_DB_PASSWORD"
_SECRET_KEY = re.compile(r"pass|pwd|secret|token|odbc_connect|conninfo|dsn", re.IGNORECASE)
_BATCH_ROWS = 50_000
#: By public URL: the whole URL as it was given to this process.
_given: dict[str, "URL"] = {}


class Declared(NamedTuple):
    """The key and the links that a table has in SQL."""

    key: tuple[str, ...]
    #: Each has the table that it leads to, and from that table's columns to this one's.
    links: list[tuple[str, dict[str, str]]]


def is_url(text: str) -> bool:
    return "://" in text


def is_sqlite(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def public_url(text: str) -> str | Path:
    """The URL without its secrets, which this process keeps in memory. For SQLite it is the file's path."""
    from sqlalchemy import URL, exc, make_url

    try:
        url = make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text))
    except (exc.ArgumentError, ValueError):
        raise ConfigError("--tables: this is no database URL. Write it like postgresql://USER@HOST/NAME.") from None
    if url.get_backend_name() == "sqlite":
        return Path(url.database or "")
    if "@" in f"{url.host}{url.database}{url.query}":  # the rest of a password would pass for the host
        raise ConfigError(f"--tables: write an @ in the URL's password as %40, or give it in {PASSWORD_VARIABLE}.")
    query = {key: value for key, value in url.query.items() if not _SECRET_KEY.search(key)}
    public = URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query).render_as_string()
    if url.password or query != dict(url.query):
        _given[public] = url
    return public


def declared_tables(place: str | Path) -> dict[str, Declared]:
    """Every table and view, by name."""
    from sqlalchemy import inspect

    with _connected(place) as connection:
        inspector, found = inspect(connection), {}
        for name in sorted([*inspector.get_table_names(), *inspector.get_view_names()]):
            links = [
                (link["referred_table"], dict(zip(link["referred_columns"], link["constrained_columns"], strict=False)))
                for link in inspector.get_foreign_keys(name)
            ]
            found[name] = Declared(tuple(inspector.get_pk_constraint(name)["constrained_columns"]), links)
    return found


def read_sql(place: str | Path, name: str) -> RawTable:
    """The rows come in the order of the table's key, or else of all its cells, since a server keeps no order."""
    from sqlalchemy import column, inspect, literal_column, select, table

    path = Path(f"{place.name if isinstance(place, Path) else place.rpartition('/')[2].partition('?')[0]}:{name}")
    with _connected(place) as connection:
        key = inspect(connection).get_pk_constraint(name)["constrained_columns"]
        query: Select[Any] = select(literal_column("*")).select_from(table(name)).order_by(*map(column, key))
        result = connection.execution_options(stream_results=True).execute(query)
        chunks: dict[str, list[pa.Array]] = {one: [] for one in number_repeats(list(result.keys()))}
        refuse_columns(path, len(chunks))
        count = 0
        for rows in result.partitions(_BATCH_ROWS):
            refuse_rows(path, count := count + len(rows))
            for kept, cells in zip(chunks.values(), zip(*rows, strict=True), strict=True):
                kept.append(_as_cells(cells))
    cells = pa.table({one: joined(kept) for one, kept in chunks.items()})
    if not key and not isinstance(place, Path):
        cells = cells.sort_by([(one, "ascending") for one in chunks])
    return RawTable(path, dict(zip(chunks, cells.columns, strict=True)), np.arange(1, count + 1), None)


def _as_cells(cells: tuple[Any, ...]) -> pa.Array:
    """SQLite lets the cells of a column differ in type. Each of those is written as text on its own."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, bytes, bool, int, float, Decimal, date, datetime}:
        with suppress(pa.ArrowException, OverflowError):
            return as_stored(pa.array(cells))
    texts = [as_text(pa.array([cell]))[0].as_py() if isinstance(cell, float | bytes) else cell for cell in cells]
    return as_text(pa.array([None if text is None else str(text) for text in texts], pa.string()))


@contextmanager
def _connected(place: str | Path) -> Iterator["Connection"]:
    from sqlalchemy import URL, NullPool, create_engine, exc, make_url

    if isinstance(place, Path):
        if not is_sqlite(place):
            raise DataError(f"{place} is no SQLite file that can be read.")
        url = URL.create("sqlite", database=f"file:{quote(str(place))}", query={"mode": "ro", "uri": "true"})
    else:
        url = _given.get(place) or make_url(place).set(password=os.environ.get(PASSWORD_VARIABLE))
    try:
        with create_engine(url, poolclass=NullPool).connect() as connection:
            yield connection
    except (ImportError, exc.NoSuchModuleError):
        remedy = "pip install 'fedatlas[postgres]'" if "postgres" in url.drivername else "install SQLAlchemy's for it"
        raise DataError(f"The driver for {place} is missing: {remedy}.") from None
    except exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or f"it has no table {error}").strip().splitlines()[0]
        cause = cause.replace(url.password, "***") if url.password else cause
        remedy = f" A password is never stored: give it in {PASSWORD_VARIABLE}." if "password" in cause else ""
        raise DataError(f"Cannot read {place}: {cause}.{remedy}") from None
