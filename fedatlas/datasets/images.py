"""`dataset=images`: each site's own images, or one collection dealt out to the sites."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from fedatlas.data.graph import Graph, Place, SiteData
from fedatlas.datasets.image_files import Pictures, read_pictures
from fedatlas.datasets.layouts import class_numbers, declared_layout, undeclared
from fedatlas.datasets.origin import Origin, origin_of, stamps
from fedatlas.datasets.splits import NO_EDGES, content_id, hashed_parts, names_hash, record_splits
from fedatlas.errors import DataError
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task_datasets import ImagesSettings


def load_site(settings: ImagesSettings, place: Place) -> SiteData:
    origin = origin_of(settings, place)
    pictures = _pictures(origin.path, settings.side, stamps(origin.path))
    notes: tuple[str, ...] = ()
    if classes := declared_layout(settings, origin.path, () if pictures.lists_classes else ("classes",)).classes:
        labels = class_numbers(pictures.labels, pictures.classes, classes)
        notes = undeclared(int(((labels < 0) & (pictures.labels >= 0)).sum()), "labels")
        pictures = replace(pictures, labels=labels, classes=list(classes))
    if len(pictures.classes) < 2:
        raise DataError(f"{origin.path} has under two classes. Give each a subfolder, or put the labels in an array y.")
    chosen = _own(pictures, origin, settings.per_site)
    examples = pictures.load(chosen)
    parts = hashed_parts(map(content_id, examples), settings.split, place.seed)
    turns = place.index % settings.rotation_groups * 4 // settings.rotation_groups
    if settings.rotation_groups > 1 and (examples.ndim == 2 or examples.shape[2] != examples.shape[3]):
        raise DataError(f"dataset.rotation_groups needs square images, and {origin.path} has none.")
    image = None if examples.ndim == 2 else examples.shape[1:]
    rows = _as_rows(examples, turns)
    spec = DataSpec(
        num_features=rows.shape[1],
        num_classes=len(pictures.classes),
        schema_hash=names_hash(pictures.classes),
        level="record",
        image=image,
    )
    splits = record_splits(rows, pictures.labels[chosen], pictures.ids[chosen], parts)
    preprocessing = {"kind": "images", "classes": pictures.classes, "turns": turns}
    return SiteData(origin.name, spec, *splits, preprocessing=preprocessing, site_notes=notes)


def read_new(preprocessing: Mapping[str, Any], spec: DataSpec, path: Path) -> Graph:
    pictures = read_pictures(path, spec.image[1:] if spec.image else (1, 1))
    examples, shape = pictures.load(np.arange(len(pictures.ids))), spec.image or (spec.num_features,)
    if examples.ndim == 4 and len(shape) == 3 and {examples.shape[1], shape[0]} == {1, 3}:
        examples = examples.mean(axis=1, keepdims=True).repeat(shape[0], axis=1)
    if examples.shape[1:] != shape:
        raise DataError(f"The model takes examples of the shape {shape}, and those in {path} are {examples.shape[1:]}.")
    return Graph(_as_rows(examples, preprocessing.get("turns", 0)), NO_EDGES, pictures.ids)


@lru_cache(maxsize=1)
def _pictures(path: Path, side: int, _stamps: object) -> Pictures:
    return read_pictures(path, (side, side))


def _own(pictures: Pictures, origin: Origin, most: int | None) -> np.ndarray:
    """In a rehearsal a site is one writer, if the file names writers, and else a random part."""
    rng, count = np.random.default_rng(derive_seed(origin.seed, "images")), len(pictures.ids)
    if not origin.is_rehearsal:
        return np.arange(count)
    if pictures.writers is None:
        own = origin.owners(count, "images") == origin.part
    else:
        writers = np.unique(pictures.writers)
        own = pictures.writers == writers[origin.owners(len(writers), "writers") == origin.part][0]
    return np.sort(rng.permutation(np.flatnonzero(own))[:most])


def _as_rows(examples: np.ndarray, turns: int) -> np.ndarray:
    """Each image is brought to mean 0 and spread 1 on its own, so its range of values does not matter."""
    if examples.ndim == 2:
        return examples
    rows = np.rot90(examples, turns, axes=(2, 3)).reshape(len(examples), -1).astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    return (rows / rows.std(axis=1, keepdims=True).clip(1e-12)).astype(np.float32)
