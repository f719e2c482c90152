"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.source import load_site, site_records, sites_by_owner
