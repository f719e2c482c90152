"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.splits import PART_NAMES, TRAIN, SplitRule, assign, show_time
