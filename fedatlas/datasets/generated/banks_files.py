"""A generated bank as the two CSV files that a real one would export."""

import io

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fedatlas.datasets.generated.banks import MAPPING, SCHEMA
from fedatlas.features.records import UNLABELLED, Records, Values
from fedatlas.io.dates import DAY
from fedatlas.schema.definition import Column


def bank_files(bank: Records) -> dict[str, bytes]:
    """The content of each file, by its name."""
    nodes, edges = MAPPING.nodes, MAPPING.edges
    assert nodes and nodes.label and nodes.label_time and edges and edges.time
    assert bank.label_times is not None and bank.edge_times is not None
    accounts = {
        nodes.id[0]: pa.array(bank.ids[: bank.num_accounts]),
        **_written(SCHEMA.columns, bank.values),
        nodes.label: pa.array(bank.labels, mask=bank.labels == UNLABELLED),
        nodes.label_time: _dates(bank.label_times),
    }
    transactions = {
        edges.time: pa.array(np.round(bank.edge_times * DAY).astype("datetime64[s]")),
        edges.source[0]: pa.array(bank.ids[bank.edges[0]]),
        edges.target[0]: pa.array(bank.ids[bank.edges[1]]),
        **_written(SCHEMA.edges.columns, bank.edge_values),
    }
    return {nodes.file: as_csv(pa.table(accounts)), edges.file: as_csv(pa.table(transactions))}


def _written(columns: tuple[Column, ...], values: Values) -> dict[str, pa.Array]:
    def written(column: Column, cells: np.ndarray) -> pa.Array:
        if column.type == "category":
            return pa.array(column.values).take(cells)
        if column.type == "date":
            return _dates(cells)
        return pa.array(cells == 1 if column.type == "boolean" else cells, from_pandas=True)

    return {column.name: written(column, values[column.name]) for column in columns}


def _dates(days: np.ndarray) -> pa.Array:
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())


def as_csv(table: pa.Table) -> bytes:
    file = io.BytesIO()
    file.write(",".join(table.column_names).encode() + b"\n")
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))
    return file.getvalue()
