"""Tables or files that a saved model is given to score, under the mapping that it was trained with."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.unseen import mapping_for, mapping_for_database
from fedatlas.errors import DataError
from fedatlas.io.frames import are_tables, as_file, as_files, as_sources
from fedatlas.io.numbers import MARKS
from fedatlas.io.table import find_name
from fedatlas.schema.mapping import SiteMapping, Stackable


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
