"""A PCA basis as one array: the mean in row 0, then the components."""

import numpy as np


def fit_basis(rows: np.ndarray, energy: float) -> np.ndarray:
    """The fewest components that keep this share of the rows' variance."""
    mean = rows.mean(axis=0)
    _, singular_values, components = np.linalg.svd(rows - mean, full_matrices=False)
    cumulative = np.cumsum(singular_values**2)
    count = np.searchsorted(cumulative, energy * cumulative[-1]) + 1
    return np.vstack([mean, components[:count]]).astype(np.float32)


def compress(rows: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    return (rows if basis is None else (rows - basis[0]) @ basis[1:].T).astype(np.float32)


def expand(rows: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    return rows if basis is None else rows @ basis[1:] + basis[0]
