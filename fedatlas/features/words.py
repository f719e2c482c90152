"""The words of an example's linked rows, as one bag."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fedatlas.features.aggregates import Aggregator
from fedatlas.schema.columns import encode
from fedatlas.schema.definition import Column

#: An example reads the texts of at most so many rows, the latest ones.
_MOST_TEXTS = 64


def words_of(aggregator: Aggregator, columns: Sequence[Column]) -> dict[str, sparse.csr_array]:
    """For each column of words, by name: a matrix (examples, buckets) with rows of length 1."""
    return {one.name: _mean_bag(aggregator, one) for one in columns if one.feature and one.feature.aggregate == "words"}


def _mean_bag(aggregator: Aggregator, column: Column) -> sparse.csr_array:
    assert column.feature
    texts, examples, positions = aggregator.latest_texts(column.feature, _MOST_TEXTS)
    used, positions = np.unique(positions, return_inverse=True)
    bounds = np.searchsorted(examples, np.arange(len(aggregator.examples) + 1))
    read = sparse.csr_array((np.ones(len(positions), np.float32), positions, bounds), (len(bounds) - 1, len(used)))
    sums = read @ encode(column, np.array(texts, object)[used])
    sums.sort_indices()
    lengths = np.sqrt(sums.power(2).sum(axis=1)).clip(1e-6)
    return sparse.csr_array(sparse.diags_array(1 / lengths) @ sums)
