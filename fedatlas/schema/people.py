"""A drafted schema is public, so it holds only values that many people share."""

import numpy as np

FEWEST_PEOPLE = 20


def count_people(groups: np.ndarray, people: np.ndarray, size: int) -> np.ndarray:
    """How many different people each of `size` groups has. Group -1 is passed over."""
    width = int(people.max(initial=0)) + 1
    pairs = np.unique((groups.astype(np.int64) * width + people)[groups >= 0])
    return np.bincount(pairs // width, minlength=size)


def are_many(people: np.ndarray) -> bool:
    return any(len(np.unique(some)) >= FEWEST_PEOPLE for some in (people[:1000], people))
