"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.splits import (
    NO_EDGES,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    content_id,
    hash_fractions,
    hashed_parts,
    make_splits,
    names_hash,
    random_parts,
    record_splits,
    stratified_parts,
)
