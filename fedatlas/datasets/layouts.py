"""The declared classes and columns of images and TU folders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from fedatlas import package
from fedatlas.errors import ConfigError
from fedatlas.schema.document import Document
from fedatlas.settings.task_datasets import LAYOUT_FILE, GraphLayout, GraphSetSettings, ImagesSettings

_EXAMPLES = {"classes": "[cat,dog], or a count for the numbers from 0", "node_labels": "[7] for the values 0 to 6"}


class _OwnLayout(GraphLayout, Document):
    pass


class _PublicLayouts(Document):
    datasets: dict[str, GraphLayout] = Field(default_factory=dict)


def declared_layout(settings: ImagesSettings | GraphSetSettings, path: Path, needed: Sequence[str]) -> GraphLayout:
    """Read the layout from the site's file, the settings or conf/. A private run must have the keys `needed`."""
    values: dict[str, Any] = {}
    if settings.protected_unit and not (settings.sites or settings.path):
        public = _PublicLayouts.read(package.folder("conf") / "layouts.yaml").datasets
        values |= public.get(path.name, GraphLayout()).model_dump()
    values |= settings.model_dump(include=set(GraphLayout.model_fields))
    if (path / LAYOUT_FILE).is_file():
        values |= _OwnLayout.read(path / LAYOUT_FILE).model_dump(include=set(GraphLayout.model_fields))
    if settings.protected_unit and (missing := [key for key in needed if key not in values]):
        keys = " and ".join(f"dataset.{key} (as in {_EXAMPLES[key]})" for key in missing)
        own_file = f", or put the same keys in {path / LAYOUT_FILE}" if path.is_dir() else ""
        raise ConfigError(
            "The server is told the numbers of classes and columns, and one example could change them, so privacy=dp "
            f"cannot read them off {path}. Give {keys}{own_file}."
        )
    return GraphLayout(**values)


def class_numbers(labels: np.ndarray, found: Sequence[object], declared: Sequence[object]) -> np.ndarray:
    """`labels` are positions in `found`, or -1. Gives those in `declared`, and -1 for a class that it lacks."""
    positions = {str(name): position for position, name in enumerate(declared)}
    return np.array([*(positions.get(str(name), -1) for name in found), -1])[labels]


def undeclared(count: int, what: str) -> tuple[str, ...]:
    """Return a note that `count` values lie outside the declared layout, if any do."""
    return (f"{count:,} {what} lie outside the declared layout, and are not used.",) if count else ()
