"""The site's own files, and what a request needs of them: their columns, formats and ids."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fedatlas.datasets.tables import SiteTables
from fedatlas.errors import ConfigError, DataError
from fedatlas.inference.predictor import Predictor, transaction_ids
from fedatlas.io.faults import listed, quoted, raise_errors
from fedatlas.io.limits import MAX_CELL_CHARACTERS
from fedatlas.io.numbers import MARKS
from fedatlas.io.table import RawTable, find_name, nearest_column
from fedatlas.schema.parser import TableParser
from fedatlas.serving.reading import Batch, Reading, Row, Value, cell, currencies_in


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
        if is_cut_by_label and not schema.reads_labels and tables.label_section == "edges":
            raise ConfigError("This rehearsal was cut by its transactions' labels, so it cannot take new ones.")
        self.batch = Batch(unseen.records, currencies_in(tables, schema), unseen.owners, (*unseen.warnings, *drift))
        #: The columns of the edge table by which a rehearsal was cut.
        self.owner = unseen.owners.columns if unseen.owners and unseen.owners.of_ends is not None else ()
        self.reading = Reading.of(tables)
        #: The columns of the site's file, those that a score rests on, and those whose numbers have a decimal comma.
        self.columns = list(tables.edges.table.file_names)
        self.required, self._decimal_commas = self._columns_read(tables.edges.table)
        #: The mapping that has the site's codes for the label.
        self.labels = mapping.labels or mapping.edges
        ids = transaction_ids(tables.edges.table, id_columns) if id_columns else own_ids
        #: The row of each transaction's id. None if the export has no column of ids.
        self.rows = None if ids is None else _rows_by_id(ids.tolist(), tables.edges.table, id_columns)

    def row(self, values: Mapping[str, Value], place: str) -> Row:
        """Turn a request's values into text. A column that is left out is refused, and not taken to be missing."""
        row, label = dict[str, str](), self.reading.mapping.label
        for key, value in values.items():
            if (name := key if key in self.columns else find_name(key, self.columns)) is None:
                raise DataError(f"{place}: the site has no column {quoted(key)}. {nearest_column(key, self.columns)}")
            if name in row:
                raise DataError(f"{place}: the column {quoted(name)} comes twice.")
            row[name] = cell(value)
            if len(row[name]) > MAX_CELL_CHARACTERS:
                raise DataError(f"{place}: {quoted(name)} is longer than {MAX_CELL_CHARACTERS:,} characters.")
            if isinstance(value, float) and name in self._decimal_commas:
                row[name] = row[name].replace(".", ",")
        if lacking := [name for name in self.required if name not in row]:
            raise DataError(f"{place} lacks {listed(lacking)}. Send null for a value that is missing.")
        return {label: "", **row} if label else row

    def _columns_read(self, table: RawTable) -> tuple[list[str], list[str]]:
        mapping, edges = self.reading.mapping, self.preprocessor.agreed.edges
        parser = TableParser(table, mapping)
        inputs = {parser.source_of(column): column.type for column in edges.columns}
        numbers = [name for name, kind in inputs.items() if name and kind == "number"]
        if mapping.time and edges.time and edges.time.type == "number":
            numbers.append(table.require(mapping.time))
        used = (*mapping.source, *mapping.target, mapping.time, *inputs, *mapping.currencies.values(), *self.owner)
        read, unnamed = {table.find(name) for name in used if name}, (*table.merged, *mapping.vectors)
        commas = {name for name in numbers if parser.pin(name, MARKS) == ","}
        required = [name for name in self.columns if table.find(name) in read or name in unnamed]
        return required, [name for name in self.columns if table.find(name) in commas]


def _rows_by_id(ids: list[str], table: RawTable, named: tuple[str, ...]) -> dict[str, int]:
    """Leave out blank and repeated ids. They are an error only if --id has `named` their columns."""
    counts = Counter(ids)
    rows = {name: row for row, name in enumerate(ids) if name and counts[name] == 1}
    if named and len(rows) < len(ids):
        unfit = np.array([name not in rows for name in ids])
        remedy = "--id names a column that tells all transactions apart."
        raise_errors(table.fault(table.require(named[-1]), unfit, "A blank or repeated id: {}.", remedy))
    return rows
