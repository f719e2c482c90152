"""Distances between sites' noised summaries, with the part that is due to the noise taken out."""

import numpy as np

#: A squared distance counts as real once it is this many standard deviations above what noise alone gives.
SIGNIFICANCE = 3.0


def squared_distances(vectors: np.ndarray, noise_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of rows: an estimate of their squared distance before noise, and how far noise could move it."""
    lengths = (vectors**2).sum(axis=1)
    from_noise = noise_lengths[:, None] ** 2 + noise_lengths**2
    estimates = lengths[:, None] + lengths - 2 * vectors @ vectors.T - from_noise
    return estimates.clip(0), SIGNIFICANCE * np.sqrt(2 / vectors.shape[1]) * from_noise


def differ_beyond_noise(vectors: np.ndarray, noise_lengths: np.ndarray) -> bool:
    """Whether the rows, taken together, are further from their mean than noise explains (a chi-squared test)."""
    variances = np.maximum(noise_lengths**2 / vectors.shape[1], 1e-30)
    mean = np.average(vectors, axis=0, weights=1 / variances)
    freedom = (len(vectors) - 1) * vectors.shape[1]
    spread = (((vectors - mean) ** 2).sum(axis=1) / variances).sum()
    return bool(freedom and spread > freedom + SIGNIFICANCE * np.sqrt(2 * freedom))
