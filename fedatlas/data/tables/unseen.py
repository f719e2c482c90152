"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.loading import read_unseen
from fedatlas.datasets.unseen import Unseen, mapping_for, mapping_for_database
