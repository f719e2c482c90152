"""A site's state between messages. Any worker may serve a simulated site, so no learner holds any of it."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fedatlas.protocol.messages import Arrays


def own_copy(array: np.ndarray) -> np.ndarray:
    """A view of bytes, such as a file's content, can never change, and needs no copy."""
    return array if isinstance(getattr(array, "base", None), bytes) else array.copy()


class Store:
    """Named arrays under keys. This one holds them in memory, and its subclasses in a file or in Flower's context."""

    def __init__(self) -> None:
        self._entries: Any = {}

    def get(self, key: str) -> Arrays:
        """Return copies of the arrays last put under `key`, or none."""
        return {name: array.copy() for name, array in self._entries[key].items()} if key in self._entries else {}

    def put(self, key: str, arrays: Arrays) -> None:
        self._entries[key] = {name: own_copy(array) for name, array in arrays.items()}

    def move(self, key: str, new_key: str) -> None:
        self._entries[new_key] = self._entries.pop(key)

    def dump(self, but: Collection[str]) -> Arrays:
        keys = (key for key in self._entries if key not in but)
        return {f"{key}/{name}": np.asarray(array) for key in keys for name, array in self.get(key).items()}

    def load(self, dumped: Arrays) -> None:
        entries: dict[str, Arrays] = {}
        for path, array in dumped.items():
            key, _, name = path.partition("/")
            entries.setdefault(key, {})[name] = array
        for key, arrays in entries.items():
            self.put(key, arrays)
