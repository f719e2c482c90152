"""`dataset=images`: a folder with a subfolder for each class, or an .npz file, for each site or dealt out to all."""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from fedatlas.data.graph import Graph, Place, SiteData
from fedatlas.datasets.layouts import class_numbers, declared_layout, undeclared
from fedatlas.datasets.origin import Origin, origin_of, stamps, visible_files
from fedatlas.datasets.splits import NO_EDGES, content_id, hashed_parts, names_hash, record_splits
from fedatlas.errors import DataError
from fedatlas.io.faults import listed
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.site import RUNS_FOLDER
from fedatlas.settings.task_datasets import ImagesSettings

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MOST_CHANNELS = 4

Size = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Pictures:
    ids: np.ndarray
    #: -1 for no label.
    labels: np.ndarray
    classes: list[Any]
    #: Gives these examples as (count, channels, height, width), or as (count, columns) if they are vectors.
    load: Callable[[np.ndarray], np.ndarray]
    writers: np.ndarray | None = None
    #: Whether the file lists its classes, so that no example has a say in them.
    lists_classes: bool = False


def read_pictures(path: Path, size: Size) -> Pictures:
    """Image files are scaled to `size`, which is their height and width."""
    if path.is_file():
        return _from_files(path.parent, [path], size) if path.suffix.lower() in SUFFIXES else _from_arrays(path)
    archives = [file for file in visible_files(path) if file.suffix.lower() == ".npz"]
    if len(archives) == 1:
        return _from_arrays(archives[0])
    files = [file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES and _is_own(file, path)]
    if not files:
        raise DataError(f"{path} has no images. It needs a subfolder of them for each class, or one .npz file.")
    return _from_files(path, files, size)


def _is_own(entry: Path, folder: Path) -> bool:
    """Whether an entry is the user's, and neither a file manager's leftover nor among a real site's runs."""
    parts = entry.relative_to(folder).parts
    return parts[0] != RUNS_FOLDER and not any(part.startswith((".", "__")) for part in parts)


def _from_files(folder: Path, files: list[Path], size: Size) -> Pictures:
    classes = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and _is_own(entry, folder))
    numbers, names = {name: number for number, name in enumerate(classes)}, [one.relative_to(folder) for one in files]
    return Pictures(
        np.array([name.as_posix() for name in names], object),
        np.array([numbers.get(name.parts[0], -1) for name in names]),
        classes,
        lambda chosen: np.stack([_decoded(files[index], files[index], size) for index in chosen]),
    )


def _decoded(source: Path | IO[bytes], name: object, size: Size | None) -> np.ndarray:
    try:
        with Image.open(source) as opened:
            image = ImageOps.exif_transpose(opened)
            image = image.convert("F" if image.mode.startswith(("I", "F")) else "RGB")  # RGB would clip 16 bits
            pixels = np.asarray(image.resize(size[::-1]) if size else image, np.float32)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"Cannot read the image {name}: {error}. Replace or remove it.") from None
    return np.stack([pixels] * 3) if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _from_arrays(file: Path) -> Pictures:
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        count, load, labels = _jpegs(file, arrays) if "train_jpeg" in arrays else _plain(file, arrays)
    except (OSError, ValueError, EOFError, TypeError, KeyError, zipfile.BadZipFile, zlib.error):
        raise DataError(f"Cannot read {file}. Save it with numpy.savez, from arrays of numbers or text.") from None
    for name, values in (("y", labels), ("writer", arrays.get("writer"))):
        if values is not None and values.size != count:
            raise DataError(f"{file}: {name} has {values.size} values, for {count} examples.")
    numbers, classes = (np.full(count, -1), []) if labels is None else _classes(file, labels.ravel(), arrays)
    writers = arrays["writer"].ravel() if "writer" in arrays else None
    return Pictures(np.arange(count), numbers, classes, load, writers, np.size(arrays.get("classes", ())) > 0)


Arrays = Mapping[str, np.ndarray]
Found = tuple[int, Callable[[np.ndarray], np.ndarray], np.ndarray | None]


def _plain(file: Path, arrays: Arrays) -> Found:
    if "x" not in arrays:
        raise DataError(f"{file} needs an array x of examples, and y of labels. It has {listed(arrays)}.")
    rows = arrays["x"]
    if rows.ndim not in (2, 3, 4) or rows.dtype.kind not in "buif" or not rows.size:
        raise DataError(f"{file}: x must hold vectors or images of numbers, and has the shape {rows.shape}.")
    if rows.dtype.kind == "f" and not (sound := np.abs(rows.reshape(len(rows), -1)).max(axis=1) < 1e30).all():
        raise DataError(f"{file}: example {np.argmin(sound)} of x has a value that is NaN or infinite.")
    if rows.ndim == 3:
        rows = rows[:, None]
    elif rows.ndim == 4 and rows.shape[3] <= _MOST_CHANNELS:
        rows = rows.transpose(0, 3, 1, 2)
    return len(rows), lambda chosen: rows[chosen].astype(np.float32), arrays.get("y")


def _jpegs(file: Path, arrays: Arrays) -> Found:
    """PART_jpeg is every file's bytes in a row, PART_offsets is where each starts, and PART_y their labels."""
    parts = [part for part in ("train", "test") if f"{part}_jpeg" in arrays]
    files = [one for part in parts for one in np.split(arrays[f"{part}_jpeg"], arrays[f"{part}_offsets"][1:-1])]

    def load(chosen: np.ndarray) -> np.ndarray:
        return np.stack([_decoded(io.BytesIO(files[index].tobytes()), f"{index} of {file}", None) for index in chosen])

    return len(files), load, np.concatenate([arrays[f"{part}_y"] for part in parts])


def _classes(file: Path, labels: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, list[Any]]:
    names = arrays["classes"].astype(str).tolist() if "classes" in arrays else None
    if labels.dtype.kind in "US":
        names = names or sorted(set(labels.astype(str).tolist()) - {""})
        numbers = {"": -1} | {name: number for number, name in enumerate(names)}
        labels = np.array([numbers.get(label, len(names)) for label in labels.astype(str).tolist()])
    labels = np.nan_to_num(labels.astype(np.float64), nan=-1)
    count = len(names) if names else min(int(labels.max()) + 1, MAX_CATEGORIES)
    if (odd := (labels % 1 != 0) | (labels >= count)).any() or count > MAX_CATEGORIES:
        raise DataError(
            f"{file}: the label of example {odd.argmax()} is no class. Classes are names, or numbers from 0 up; there "
            f"may be {MAX_CATEGORIES:,}, and an array `classes` must list them all."
        )
    return labels.astype(np.int64).clip(-1), names or list(range(count))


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
