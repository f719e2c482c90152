"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.logs import LogBorder
