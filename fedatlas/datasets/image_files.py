"""Images as people keep them: a folder with a subfolder for each class, or arrays in an .npz file."""

import io
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from fedatlas.datasets.origin import visible_files
from fedatlas.errors import DataError
from fedatlas.io.faults import listed
from fedatlas.io.limits import MAX_CATEGORIES
from fedatlas.settings.site import RUNS_FOLDER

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
