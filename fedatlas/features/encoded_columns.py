"""A column of text, or of image files, through the pretrained model that the schema names."""

import os
from pathlib import Path

import numpy as np

from fedatlas.features.encoding_cache import cached_encodings
from fedatlas.schema.definition import Column
from fedatlas.schema.parser import TableParser


def encodings_of(parser: TableParser | None, column: Column, cells: np.ndarray) -> np.ndarray:
    """A row for each of the table's, and zeros for a blank cell."""
    encoder, source = column.encoder, parser.source_of(column) if parser else None
    assert encoder
    vectors = np.zeros((len(cells), encoder.width), np.float32)
    if parser is None or source is None or not len(rows := np.flatnonzero(cells != "")):
        return vectors
    if encoder.reads == "images":
        folder, cells, lost = parser.table.file_at(rows)[0].parent, cells.copy(), np.zeros(len(cells), bool)
        cells[rows] = [str(folder / Path(cell.replace("\\", "/"))) for cell in cells[rows]]
        lost[rows] = [not (os.access(path, os.R_OK) and os.path.isfile(path)) for path in cells[rows]]  # noqa: PTH113
        remedy = f"Paths count from {folder}. Correct it, or blank the cell."
        parser.faults += parser.table.fault(source, lost, "There is no image file to read at {}.", remedy)
        rows = rows[~lost[rows]]
    different, positions = np.unique(cells[rows], return_inverse=True)
    model = parser.mapping.encoders.get(column.name, encoder.model)
    vectors[rows] = cached_encodings(encoder, model, different.tolist())[positions]
    return vectors
