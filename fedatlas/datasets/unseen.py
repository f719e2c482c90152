"""New files to score, and a saved model's mapping turned to such files."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedatlas.data.graph import Graph
from fedatlas.datasets.owners import Owners
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.rehearsal import cut
from fedatlas.datasets.table_sources import find_tables
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.inputs import build_graph
from fedatlas.features.records import Records
from fedatlas.io.faults import listed, quoted
from fedatlas.io.frames import are_tables, as_file, as_files, as_sources
from fedatlas.io.numbers import MARKS
from fedatlas.io.table import find_name
from fedatlas.schema.mapping import SiteMapping, Stackable

#: One file, or one for each type or relation.
Files = Path | Mapping[str, Path]


@dataclass(frozen=True, eq=False)
class Unseen:
    preprocessor: Preprocessor
    records: Records
    #: Each account's row in the node table.
    rows: np.ndarray
    warnings: tuple[str, ...]
    owners: Owners | None = None
    #: Of a rehearsal by owner: the one part that gets scores. The others only tell it what they would.
    only: int | None = None
    #: If the parts are at hand: each, and which accounts its first nodes are.
    cut_already: Sequence[tuple[Records, np.ndarray]] = ()

    def parts(self) -> Iterator[Records]:
        """A rehearsal's model has only ever seen a part of a bank, so the files are cut for it in the same way.

        A part may be empty, and an edge between two parts is in both.
        """
        return (part for part, _ in self._parts())

    def graphs(self) -> Iterator[tuple[Records, Graph, np.ndarray]]:
        """Each part, its graph, and which accounts its first nodes are. Without `only`, every account is in one."""
        left = np.full(self.records.num_accounts, self.only is None)
        for part, accounts in self._parts():
            left[accounts] = False
            if len(accounts):
                yield part, build_graph(self.preprocessor.agreed, part), accounts
        if left.any():
            source, target = np.isin(self.records.edges, np.flatnonzero(left))
            part = self.records.subset(left, source | target)
            yield part, build_graph(self.preprocessor.agreed, part), np.flatnonzero(left)

    def _parts(self) -> Iterator[tuple[Records, np.ndarray]]:
        records, rehearsal = self.records, self.preprocessor.rehearsal
        if self.cut_already:
            yield from self.cut_already
            return
        by_hash = self.owners is not None or records.edge_labels is not None
        if not rehearsal or (rehearsal.owner and not self.owners) or (not by_hash and len(self.rows) < rehearsal.parts):
            yield records, np.arange(records.num_accounts)
            return
        parts = cut(records, rehearsal, self.owners)
        for index in range(rehearsal.parts) if self.only is None else [self.only]:
            yield parts.part(index), np.flatnonzero(parts.own(index))


def mapping_for(preprocessor: Preprocessor, nodes: Files | None, edges: Files | None) -> SiteMapping:
    """The mapping of the files that the model was trained on, turned to new files of the same form."""
    files = {}
    for key, table, path in (("nodes", "a node table", nodes), ("edges", "an edge table", edges)):
        file = getattr(preprocessor.mapping, key)
        if (path is None) != (file is None):
            state = f"with {table}, so it needs one" if file else f"without {table}, so it takes none"
            raise ConfigError(f"The model was trained {state} (--{key}).")
        files[key] = file and path and _turned_to(path, file, key)
    return preprocessor.mapping.model_copy(update={**files, "labels": None})


def mapping_for_database(preprocessor: Preprocessor, places: Sequence[str]) -> SiteMapping:
    """The same for a database. `places` are as `--tables` takes them."""
    if not (database := preprocessor.mapping.database):
        raise ConfigError("The model was trained on nodes and edges, so it takes no --tables.")
    found, sources = find_tables(places), {}
    for name, source in database.tables.items():
        if not (own := find_name(name, list(found))):
            raise ConfigError(
                f"The model reads the tables {listed(database.tables, 20)}, and --tables gives no {quoted(name)}. "
                "One with only its column names will do if it has no rows."
            )
        place = found[own].source.model_dump(include={"file", "url", "table"}) | {"sheet": found[own].source.sheet}
        sources[name] = source.model_copy(update=place)
    return preprocessor.mapping.model_copy(update={"database": database.model_copy(update={"tables": sources})})


def _turned_to(paths: Files, file: Stackable, key: str) -> Stackable:
    if isinstance(paths, Path) and not file.tables:
        return file.model_copy(update={"file": str(paths)})
    if not file.tables:
        raise ConfigError(f"The model was trained on one table of {key}, so it takes one, with no name (--{key} FILE).")
    given = {} if isinstance(paths, Path) else paths
    named = {find_name(name, list(file.tables)): path for name, path in given.items()}
    if named.keys() != file.tables.keys() or len(named) < len(given):
        raise ConfigError(
            f"The model was trained on a table of {key} for each of {listed(list(file.tables))}. Give each once, as "
            f"--{key} NAME=FILE, or in Python in a dict."
        )
    tables = {name: part.model_copy(update={"file": str(named[name])}) for name, part in file.tables.items()}
    return file.model_copy(update={"tables": tables})


@contextmanager
def mapped_like(preprocessor: Preprocessor, nodes: Any, edges: Any, tables: Any = None) -> Iterator[SiteMapping]:
    """The mapping that a model was trained with, turned to these tables or files."""
    given = {"nodes": nodes, "edges": edges}
    with tempfile.TemporaryDirectory(prefix="fedatlas-tables-") as folder:
        paths = {
            key: (as_files if are_tables(one) else as_file)(one, key, Path(folder))
            for key, one in given.items()
            if one is not None
        }
        if tables is not None or preprocessor.agreed.database:
            named = [one if isinstance(one, dict) else {key: one} for key, one in paths.items()]
            places = [f"{name}={file}" for files in named for name, file in files.items()]
            mapping = mapping_for_database(preprocessor, places + as_sources(tables or [], Path(folder)))
        else:
            mapping = mapping_for(preprocessor, paths.get("nodes"), paths.get("edges"))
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
