"""Nested plain values and arrays as safetensors bytes. Nothing is pickled, so reading runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fedatlas.errors import RunError

Tree = dict[str, Any]
_OUTLINE, _DIGEST, _ARRAY = "$outline", "$sha256", "$array"


class DamagedError(RunError):
    """Stored state cannot be read back as it was written."""


def pack(tree: Tree) -> bytes:
    """An array is stored under its path in the tree, as in `half.models.0.values`. One that recurs is stored once."""
    arrays: dict[str, np.ndarray] = {}
    paths: dict[int, str] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            if id(value) not in paths:
                while path in arrays:  # keys may hold dots themselves
                    path += "'"
                arrays[path], paths[id(value)] = np.asarray(value, order="C"), path
            return {_ARRAY: paths[id(value)]}
        if isinstance(value, dict):
            return {key: outline(entry, f"{path}.{key}".lstrip(".")) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [outline(entry, f"{path}.{index}") for index, entry in enumerate(value)]
        return value

    arrays[_OUTLINE] = as_array(json.dumps(outline(tree, "")).encode())
    return save({**arrays, _DIGEST: as_array(_digest(arrays))})


def unpack(content: bytes) -> Tree:
    """Raises ValueError unless the bytes are whole."""
    try:
        arrays = load(content)
        if arrays.pop(_DIGEST).tobytes() != _digest(arrays):
            raise ValueError("its checksum does not match")
        tree = json.loads(
            arrays[_OUTLINE].tobytes(), object_hook=lambda one: arrays[one[_ARRAY]] if _ARRAY in one else one
        )
    except (SafetensorError, KeyError, TypeError, RecursionError):
        raise ValueError("it is cut short, or of another kind") from None
    if not isinstance(tree, dict):
        raise ValueError("it is of another kind")
    return tree


def read_packed(path: Path, version: int) -> Tree:
    try:
        tree = unpack(path.read_bytes())
    except OSError as error:
        raise DamagedError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise DamagedError(f"{path} is damaged: {error}.") from None
    if tree.get("format_version") not in range(1, version + 1):
        raise RunError(f"{path} has format {tree.get('format_version')}, from a newer FedAtlas: upgrade to read it.")
    return tree


def as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _digest(arrays: dict[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].ravel().view(np.uint8).data)
    return digest.digest()
