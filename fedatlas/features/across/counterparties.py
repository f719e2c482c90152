"""The features of its own accounts that one site sends to another."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedatlas.io.cells import positions_of
from fedatlas.storage.packing import Tree, unpack


class CounterpartyFeatures(NamedTuple):
    """A row of values about a pair of ids, at a time. A row about one account names it twice."""

    ids: np.ndarray
    pairs: np.ndarray  # (2, rows): positions in `ids`
    times: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, ids: np.ndarray, pairs: np.ndarray, times: np.ndarray, values: np.ndarray) -> "CounterpartyFeatures":
        """Build it from rows, keeping only the ids that they name."""
        named, positions = np.unique(pairs, return_inverse=True)
        return cls(ids[named], positions.reshape(pairs.shape).astype(np.int32), times, values.astype(np.float32))

    @classmethod
    def empty(cls, width: int) -> "CounterpartyFeatures":
        return cls.of(np.empty(0, object), np.empty((2, 0), np.int32), np.empty(0), np.empty((0, width)))

    @classmethod
    def joined(cls, parts: Sequence["CounterpartyFeatures"]) -> "CounterpartyFeatures":
        starts = np.cumsum([0, *(len(part.ids) for part in parts[:-1])], dtype=np.int32)
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.hstack([part.pairs + start for part, start in zip(parts, starts, strict=True)]),
            np.concatenate([part.times for part in parts]),
            np.vstack([part.values for part in parts]),
        )

    def about(self, marked: np.ndarray, most: int) -> "CounterpartyFeatures":
        """The rows that name one of the ids that `marked` selects. If there are more than `most`, the latest."""
        rows = np.flatnonzero(marked[self.pairs].any(axis=0))
        rows = np.sort(rows[np.argsort(-self.times[rows], kind="stable")[:most]])
        return CounterpartyFeatures.of(self.ids, self.pairs[:, rows], self.times[rows], self.values[rows])

    def latest(self, ids: np.ndarray, pairs: np.ndarray, times: np.ndarray, oldest: float = np.inf) -> np.ndarray:
        """Return for each pair of positions in `ids` its last row up to its time and within `oldest`, or -1."""
        own = positions_of(self.ids, ids)[self.pairs]
        rows = np.flatnonzero((own >= 0).all(axis=0))
        keys = np.concatenate([one[0].astype(np.int64) * len(ids) + one[1] for one in (own[:, rows], pairs)])
        when = np.concatenate([self.times[rows], times])
        order = np.lexsort((when, keys))  # stable, so a told row comes before a question of its time
        last_told = np.maximum.accumulate(np.where(order < len(rows), np.arange(len(order)), -1))
        asked = order >= len(rows)
        questions, answers = order[asked], order[last_told[asked]]
        fits = (
            (last_told[asked] >= 0) & (keys[answers] == keys[questions]) & (when[questions] - when[answers] <= oldest)
        )
        found = np.full(len(times), -1)
        found[questions[fits] - len(rows)] = rows[answers[fits]]
        return found

    def as_tree(self) -> Tree:
        return {**self._asdict(), "ids": self.ids.tolist()}

    @classmethod
    def from_tree(cls, tree: Tree) -> "CounterpartyFeatures":
        return cls(np.array(list(map(str, tree["ids"])), object), tree["pairs"], tree["times"], tree["values"])

    @classmethod
    def of_letter(cls, text: bytes, width: int) -> "CounterpartyFeatures":
        """Raises ValueError unless it is well formed: it comes from another site."""
        try:
            told = cls.from_tree(unpack(text))
            rows, arrays = len(told.times), (told.pairs, told.times, told.values)
            forms = [(array.shape, array.dtype) for array in arrays]
        except (KeyError, TypeError, AttributeError):
            raise ValueError("the letter is of another kind") from None
        "".join(told.ids).encode()  # half of a surrogate pair is no text, and raises a ValueError
        if (
            forms != [((2, rows), np.int32), ((rows,), np.float64), ((rows, width), np.float32)]
            or not all(np.isfinite(array).all() for array in arrays)
            or ((told.pairs < 0) | (told.pairs >= len(told.ids))).any()
        ):
            raise ValueError("the letter's rows do not fit together")
        return told
