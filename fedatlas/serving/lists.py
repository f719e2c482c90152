"""A list of numbers for each party, of which many are read or replaced at once."""

import numpy as np

from fedatlas.serving.history import Growing


class Lists:
    """The lists lie in one array. A new list goes to its end, and the gaps are closed when they fill half of it."""

    def __init__(self) -> None:
        self._values, self._starts, self._lengths = (Growing(np.zeros(0, np.intp)) for _ in range(3))
        self._held = 0

    def grow(self, parties: int) -> None:
        self._starts.pad(parties)
        self._lengths.pad(parties)

    def lengths(self, parties: np.ndarray) -> np.ndarray:
        return self._lengths.values.take(parties)

    def of(self, parties: np.ndarray) -> np.ndarray:
        """Return the lists of these parties, one after the other."""
        lengths = self.lengths(parties)
        places = (self._starts.values.take(parties) + lengths - lengths.cumsum()).repeat(lengths)
        places += np.arange(len(places))
        return self._values.values.take(places)

    def of_one(self, party: int) -> np.ndarray:
        return self._values.values[self._starts.values[party] :][: self._lengths.values[party]]

    def append(self, parties: np.ndarray, values: np.ndarray) -> None:
        """Add each value to the end of its party's list."""
        changed, counts = np.unique(parties, return_counts=True)
        order = np.argsort(np.concatenate([changed.repeat(self.lengths(changed)), parties]), kind="stable")
        self.replace(changed, self.lengths(changed) + counts, np.concatenate([self.of(changed), values])[order])

    def replace(self, parties: np.ndarray, lengths: np.ndarray, values: np.ndarray) -> None:
        """`values` has their new lists, one after the other."""
        self._held += len(values) - int(self.lengths(parties).sum())
        self._starts.values[parties] = lengths.cumsum() - lengths + len(self._values.values)
        self._lengths.values[parties] = lengths
        self._values.extend(values)
        if len(self._values.values) > 2 * self._held + len(lengths := self._lengths.values):
            self._values = Growing(self.of(np.arange(len(lengths))))
            self._starts.values[:] = np.cumsum(lengths) - lengths
