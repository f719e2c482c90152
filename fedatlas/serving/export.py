"""The site's own files, and what a request needs of them: their columns, formats and ids."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import ConfigError
from fedatlas.inference.predictor import Predictor, transaction_ids
from fedatlas.io.faults import raise_errors
from fedatlas.schema.mapping import FileMapping
from fedatlas.serving.form import Form
from fedatlas.serving.reading import Batch, Names, Reading, currencies_in


@dataclass(frozen=True, eq=False)
class Export:
    unseen: Unseen
    warnings: tuple[str, ...]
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
    def read(cls, predictor: Predictor, folder: Path, id_columns: tuple[str, ...], *, allow_damage: bool) -> "Export":
        mapping, schema, rehearsal = (
            predictor.preprocessor.mapping,
            predictor.preprocessor.agreed,
            predictor.preprocessor.rehearsal,
        )
        if not mapping.edges:
            raise ConfigError(f"The model was trained with an edge table, and {folder} names none.")
        seen: list[SiteTables] = []
        files = predictor.read(folder, seen.append, allow_damage=allow_damage)
        unseen, (tables,) = files.unseen, seen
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
            (*unseen.warnings, *files.drift),
            currencies_in(tables, schema),
            reading,
            Form.of(tables.edges.table, reading, schema, owner),
            mapping.nodes is not None,
            mapping.labels or mapping.edges,
            _rows_by_id(tables, id_columns) if id_columns else _rows_with_own_id(files.transaction_ids),
        )


def _rows_with_own_id(ids: np.ndarray | None) -> dict[str, int] | None:
    """The ids that the mapping names may be blank in places, or stand for several legs of one transaction."""
    if ids is None:
        return None
    counts = Counter(ids.tolist())
    return {name: row for row, name in enumerate(ids.tolist()) if name and counts[name] == 1}


def _rows_by_id(tables: SiteTables, columns: tuple[str, ...]) -> dict[str, int]:
    assert tables.edges
    table = tables.edges.table
    ids = transaction_ids(table, columns).tolist()
    rows = {name: row for row, name in enumerate(ids)}
    if len(rows) < len(ids) or "" in rows:
        unfit = np.array([not name or rows[name] != row for row, name in enumerate(ids)])
        remedy = "--id names a column that tells all transactions apart."
        raise_errors(table.fault(table.require(columns[-1]), unfit, "A blank or repeated id: {}.", remedy))
    return rows
