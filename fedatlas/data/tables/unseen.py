"""New files to score. The model's own schema reads them, and no label is needed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedatlas.data.graph import Graph
from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.features import build_graph
from fedatlas.data.tables.loading import load_with_rows
from fedatlas.data.tables.mapping import SiteMapping, Stackable
from fedatlas.data.tables.owners import Owners, read_owners
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.rehearsal import cut
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.table import find_name
from fedatlas.datasets.database import SiteExamples
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.sources import find_tables

#: One file, or one for each type or relation.
Files = Path | Mapping[str, Path]


@dataclass(frozen=True, eq=False)
class Unseen:
    recipe: Recipe
    records: Records
    #: Each account's row in the node table.
    rows: np.ndarray
    warnings: tuple[str, ...]
    owners: Owners | None = None
    #: Of a rehearsal by owner: the one part that gets scores. The others only tell it what they would.
    only: int | None = None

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
                yield part, build_graph(self.recipe.agreed, part), accounts
        if left.any():
            source, target = np.isin(self.records.edges, np.flatnonzero(left))
            part = self.records.subset(left, source | target)
            yield part, build_graph(self.recipe.agreed, part), np.flatnonzero(left)

    def _parts(self) -> Iterator[tuple[Records, np.ndarray]]:
        records, rehearsal = self.records, self.recipe.rehearsal
        by_hash = self.owners is not None or records.edge_labels is not None
        if not rehearsal or (rehearsal.owner and not self.owners) or (not by_hash and len(self.rows) < rehearsal.parts):
            yield records, np.arange(records.num_accounts)
            return
        parts = cut(records, rehearsal, self.owners)
        for index in range(rehearsal.parts) if self.only is None else [self.only]:
            yield parts.part(index), np.flatnonzero(parts.own(index))


def read_unseen(
    recipe: Recipe, folder: Path, mapping: SiteMapping, look: Callable[[SiteTables], None] = lambda _: None
) -> Unseen:
    """A log's labels are read if it has them, since those that are known by now are inputs.

    `look` is shown the tables before they are dropped.
    """
    if recipe.agreed.database:
        records, rows = SiteExamples.to_score(folder, recipe, mapping)
        return Unseen(recipe.model_copy(update={"rehearsal": None}), records, rows, records.notes)
    schema, rehearsal, warnings = recipe.agreed, recipe.rehearsal, list[str]()
    if mapping.edges and schema.edges.time is None:
        mapping = mapping.model_copy(update={"edges": mapping.edges.model_copy(update={"time": None})})
    if schema.predict == "nodes" and not (rehearsal and rehearsal.partition == "label_skew"):
        mapping = mapping.model_copy(update={"labels": None})
    if recipe.mapping.edges and not mapping.edges:
        raise DataError(
            f"The model was trained with an edge table, and {folder} names none. Run `fedatlas init` with --edges; "
            "a table with only its column names will do if there are no edges."
        )

    def wants_labels(tables: SiteTables) -> bool:
        has_label = any(parser.table.find(parser.mapping.label or "") for parser in tables.sections().values())
        if schema.predict == "edges" and not has_label:
            warnings.append("These transactions have no label column, so no earlier fraud counts towards a score.")
        return has_label and (schema.predict == "edges" or bool(rehearsal and rehearsal.partition == "label_skew"))

    def owners_in(tables: SiteTables, rows: np.ndarray) -> Owners | None:
        look(tables)
        if not (rehearsal and rehearsal.owner):
            return None
        if all(any(parser.table.find(name) for parser in tables.sections().values()) for name in rehearsal.owner):
            return read_owners(tables, rows, rehearsal.owner, two_types=schema.edges.two_types)
        warnings.append(f"The rehearsal was cut by {listed(rehearsal.owner)}. These files lack it, and are one site's.")
        return None

    records, rows, owners = load_with_rows(folder, schema, mapping, wants_labels, owners_in)
    return Unseen(recipe, records, rows, (*records.notes, *warnings), owners)


def mapping_for(recipe: Recipe, nodes: Files | None, edges: Files | None) -> SiteMapping:
    """The mapping of the files that the model was trained on, turned to new files of the same form."""
    files = {}
    for key, table, path in (("nodes", "a node table", nodes), ("edges", "an edge table", edges)):
        file = getattr(recipe.mapping, key)
        if (path is None) != (file is None):
            state = f"with {table}, so it needs one" if file else f"without {table}, so it takes none"
            raise ConfigError(f"The model was trained {state} (--{key}).")
        files[key] = file and path and _turned_to(path, file, key)
    return recipe.mapping.model_copy(update={**files, "labels": None})


def mapping_for_database(recipe: Recipe, places: Sequence[str]) -> SiteMapping:
    """The same for a database. `places` are as `--tables` takes them."""
    if not (database := recipe.mapping.database):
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
    return recipe.mapping.model_copy(update={"database": database.model_copy(update={"tables": sources})})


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
