"""The site's own files, and what a request needs of them: their columns, formats and ids."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedatlas.data.tables.faults import raise_errors
from fedatlas.data.tables.loading import read_mapping
from fedatlas.data.tables.mapping import FileMapping
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.unseen import Unseen, read_unseen
from fedatlas.errors import ConfigError
from fedatlas.inference.drift import Codes, unknown_codes
from fedatlas.serving.form import Form
from fedatlas.serving.reading import Batch, Names, Reading, currencies_in


@dataclass(frozen=True, eq=False)
class Export:
    unseen: Unseen
    codes: Codes
    currencies: Names | None
    reading: Reading
    form: Form
    has_node_table: bool
    #: It has the site's codes for the label.
    labels: FileMapping
    #: The row of each transaction's id. None if the export has no column of ids.
    rows: dict[str, int] | None

    @property
    def batch(self) -> Batch:
        return Batch(self.unseen.records, self.currencies, self.unseen.owners)

    @classmethod
    def read(cls, recipe: Recipe, folder: Path, id_columns: tuple[str, ...] = ()) -> "Export":
        mapping, schema, rehearsal = read_mapping(folder), recipe.agreed, recipe.rehearsal
        if not mapping.edges:
            raise ConfigError(f"The model was trained with an edge table, and {folder} names none.")
        if not id_columns and mapping.labels and mapping.labels.of == "edges":
            id_columns = mapping.labels.id
        seen: list[SiteTables] = []
        unseen = read_unseen(recipe, folder, mapping, seen.append)
        (tables,) = seen
        assert tables.edges
        if (
            schema.predict == "nodes"
            and tables.label_section == "edges"
            and rehearsal
            and rehearsal.partition == "label_skew"
        ):
            raise ConfigError("This rehearsal was cut by its transactions' labels, so it cannot take new ones.")
        reading, owners = Reading.of(tables), unseen.owners
        owner = owners.columns if owners and owners.of_ends is not None else ()
        return cls(
            unseen,
            unknown_codes(schema, tables),
            currencies_in(tables, schema),
            reading,
            Form.of(tables.edges.table, reading, schema, owner),
            mapping.nodes is not None,
            mapping.labels or mapping.edges,
            _rows_by_id(tables, id_columns) if id_columns else None,
        )


def _rows_by_id(tables: SiteTables, columns: tuple[str, ...]) -> dict[str, int]:
    assert tables.edges
    table = tables.edges.table
    parts = (table.columns[table.require(column)].to_pylist() for column in columns)
    ids = list(map(":".join, zip(*parts, strict=True)))
    rows = {name: row for row, name in enumerate(ids)}
    if len(rows) < len(ids) or "" in rows:
        unfit = np.array([not name or rows[name] != row for row, name in enumerate(ids)])
        remedy = "--id names a column that tells all transactions apart."
        raise_errors(table.fault(table.require(columns[-1]), unfit, "A blank or repeated id: {}.", remedy))
    return rows
