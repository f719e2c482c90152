"""Fixed formulas that bring inputs to about [-4, 4]. Nothing is fitted, so a scale tells nothing of the data.

Each `read_` function undoes the formula before it, for a reason.
"""

import math

import numpy as np

LIMIT = 6


def count(values: np.ndarray) -> np.ndarray:
    return np.log(values.astype(np.float32) + 1) - 2


def read_count(value: float) -> float:
    return math.exp(value + 2) - 1


def amount(units: np.ndarray) -> np.ndarray:
    return np.log(units.astype(np.float32) + 1) / 2 - 2


def read_amount(value: float) -> float:
    """An empty window has no mean."""
    return math.nan if value == -2 else math.expm1(2 * (value + 2))


def ratio(units: np.ndarray, to: np.ndarray) -> np.ndarray:
    return np.log(((units + 0.01) / (to + 0.01)).astype(np.float32))


def read_ratio(value: float) -> float:
    return math.exp(value) if value else math.nan


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return 4 * part / np.maximum(whole, 1)


def read_share(value: float) -> float:
    return value / 4


def elapsed(short_windows: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The long window is 30 short ones, which gives 3.4. Nothing in it gives 4."""
    return np.where(found, np.log(np.clip(short_windows, 0, 30).astype(np.float32) + 0.01), 4)


def read_elapsed(value: float) -> float:
    return math.inf if value == 4 else max(math.exp(value) - 0.01, 0)


def gap(relative: np.ndarray) -> np.ndarray:
    """From -3 for equal amounts to 2.3 for amounts that have nothing in common."""
    return np.log(relative.astype(np.float32) + 0.005) + 2.3


def read_gap(value: float) -> float:
    relative = round(math.exp(value - 2.3) - 0.005, 4)
    return abs(relative) if relative < 1 else math.nan
