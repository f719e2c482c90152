"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.opening import as_site_tables, open_tables, read_tables
from fedatlas.datasets.tables import SiteTables
