"""The site's own files, and what a request needs of them: their columns, formats and ids."""

from collections import Counter
from pathlib import Path

import numpy as np

from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import ConfigError
from fedatlas.inference.predictor import Predictor, transaction_ids
from fedatlas.io.faults import raise_errors
from fedatlas.serving.form import Form
from fedatlas.serving.reading import Batch, Reading, currencies_in


class Export:
    def __init__(self, predictor: Predictor, folder: Path, id_columns: tuple[str, ...], *, allow_damage: bool) -> None:
        self.preprocessor = preprocessor = predictor.preprocessor
        mapping, schema, rehearsal = preprocessor.mapping, preprocessor.agreed, preprocessor.rehearsal
        if not mapping.edges:
            raise ConfigError(f"The model was trained with an edge table, and {folder} names none.")
        seen: list[SiteTables] = []
        (unseen, drift, own_ids), (tables,) = predictor.read(folder, seen.append, allow_damage=allow_damage), seen
        assert tables.edges
        is_cut_by_label = rehearsal and rehearsal.partition == "label_skew"
        if is_cut_by_label and schema.predict == "nodes" and tables.label_section == "edges":
            raise ConfigError("This rehearsal was cut by its transactions' labels, so it cannot take new ones.")
        self.batch = Batch(unseen.records, currencies_in(tables, schema), unseen.owners, (*unseen.warnings, *drift))
        #: The columns of the edge table by which a rehearsal was cut.
        self.owner = unseen.owners.columns if unseen.owners and unseen.owners.of_ends is not None else ()
        self.reading = Reading.of(tables)
        self.form = Form(tables.edges.table, self.reading, schema, self.owner)
        #: It has the site's codes for the label.
        self.labels = mapping.labels or mapping.edges
        #: The row of each transaction's id. None if the export has no column of ids.
        self.rows = _rows_by_id(tables, id_columns) if id_columns else _rows_with_own_id(own_ids)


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
