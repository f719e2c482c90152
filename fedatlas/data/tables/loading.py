"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.loading import load_records, parse_tables
from fedatlas.datasets.opening import file_path, read_folder, read_mapping
