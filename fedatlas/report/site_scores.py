"""Scored nodes and links, and how they are written so that no text from the data becomes a formula."""

import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic_core import to_json

from fedatlas.errors import ConfigError
from fedatlas.storage.files import write_atomically
from fedatlas.storage.rows import data_frame

#: The column of a log's scores that holds the site's own id of each transaction.
TRANSACTION_ID = "transaction_id"
_FORMULA = re.compile(r"'*\s*[=+\-@＝＋－＠]|'*[\t\r\n]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)
#: A spreadsheet may split at a semicolon or a tab, whatever the file's name says.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
#: Few enough that their cells stay in the processor's cache.
_ROWS_AT_ONCE = 2048


class Written:
    def columns(self) -> dict[str, np.ndarray]:
        """The table that `write` writes, ready for `pandas.DataFrame`."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        return data_frame(self.columns())

    def write(self, path: str | os.PathLike[str]) -> None:
        """CSV, or Parquet if the name ends in `.parquet`."""
        as_bytes = parquet_bytes if Path(path).suffix.lower() == ".parquet" else csv_bytes
        write_output(Path(path), as_bytes(self.columns()))


@dataclass(frozen=True, eq=False)
class Scores(Written):
    """A row for each node, transaction, image or graph."""

    ids: np.ndarray
    #: (nodes, classes). Of two classes, the second is the positive one.
    probabilities: np.ndarray
    #: Names from the schema, or numbers for a graph that has none.
    classes: tuple[Any, ...]
    #: The score above which a node is called positive. Without it, the likeliest class is predicted.
    threshold: float | None = None
    #: What was odd about the files, such as a column that counted as missing.
    warnings: tuple[str, ...] = ()
    #: The columns that the task adds.
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The `probability` column: `scores`, calibrated on validation data. A model may have no calibration.
    calibrated: np.ndarray | None = None
    #: Those of `warnings` that say where the files are unlike the ones that the model was trained on.
    drift: tuple[str, ...] = ()
    #: Of tables: each row's label, as `data.labels` describes, and its time. Each is None if no row has one.
    labels: np.ndarray | None = None
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, chosen: np.ndarray) -> Self:
        arrays = {name: getattr(self, name) for name in ("ids", "probabilities", "calibrated", "labels", "times")}
        return replace(
            self,
            extra={name: values[chosen] for name, values in self.extra.items()},
            **{name: values[chosen] for name, values in arrays.items() if values is not None},
        )

    def highest(self, count: int | None) -> np.ndarray:
        """The rows of so many highest scores, or else of all that are predicted positive. Ties keep their order."""
        order = np.argsort(-self.scores, kind="stable")
        return order[:count] if count else order[self.predictions[order] == self.classes[1]]

    @property
    def scores(self) -> np.ndarray:
        """The positive class's probability, or of more than two classes the predicted one's."""
        return self.probabilities[:, 1] if len(self.classes) == 2 else reduce(np.maximum, self.probabilities.T)

    @property
    def predictions(self) -> np.ndarray:
        picked = self.probabilities.argmax(axis=1) if self.threshold is None else self.scores > self.threshold
        return np.array(self.classes)[picked.astype(np.intp)]

    def columns(self) -> dict[str, np.ndarray]:
        columns = {"id": self.ids, "prediction": self.predictions, "score": self.scores}
        if len(self.classes) > 2:
            columns |= {f"score_{name}": self.probabilities[:, index] for index, name in enumerate(self.classes)}
        return columns | dict(self.extra) | ({} if self.calibrated is None else {"probability": self.calibrated})

    def label_columns(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """The true labels of these rows, in the terms of `predictions`."""
        return {"label": np.array(self.classes)[labels]}

    def captions(self) -> list[str]:
        """Each row's figures, as a line for a page."""
        chances = [""] * len(self) if self.calibrated is None else map(_chance, self.calibrated)
        rows = zip(self.scores, chances, self.predictions, strict=True)
        return [f"Score {score:.3f}{chance} · predicted {prediction}" for score, chance, prediction in rows]


@dataclass(frozen=True, eq=False)
class Suggestions(Written):
    """A row for each suggested link. Those of one query come together, the best first."""

    table: dict[str, np.ndarray]
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.table["rank"])

    def columns(self) -> dict[str, np.ndarray]:
        return self.table


def write_output(path: Path, content: bytes) -> None:
    file = path.expanduser().resolve()
    if file.exists() and not file.is_file():
        raise ConfigError(f"{path} is a folder or a device. Name a file, such as scores.csv or page.html.")
    write_atomically(file, content)


def csv_bytes(columns: Mapping[str, np.ndarray]) -> bytes:
    """Numbers keep every digit, so that a score recomputed from the file is the same."""
    file = io.BytesIO()
    file.write((",".join(map(_cell, columns)) + "\n").encode())
    for start in range(0, max(map(len, columns.values()), default=0), _ROWS_AT_ONCE):
        parts = (values[start : start + _ROWS_AT_ONCE] for values in columns.values())
        file.write(("\n".join(map(",".join, zip(*map(_cells, parts), strict=True))) + "\n").encode())
    return file.getvalue()


def parquet_bytes(columns: Mapping[str, np.ndarray]) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    file = io.BytesIO()
    parquet.write_table(pa.table(dict(columns)), file)
    return file.getvalue()


def _chance(probability: float) -> str:
    if probability > 0.99:
        return " · probability over 99%"
    return f" · probability {np.format_float_positional(100 * probability, 2, fractional=False, trim='-')}%"


def _cells(values: np.ndarray) -> Iterable[str]:
    """Pydantic finds the same digits as `str`, several times as fast."""
    if values.dtype.kind == "f" and np.isfinite(values).all():
        return to_json(values.tolist())[1:-1].decode().split(",")
    return map(str if values.dtype.kind in "iuf" else cache(_cell), values.tolist())


def _cell(text: str) -> str:
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
