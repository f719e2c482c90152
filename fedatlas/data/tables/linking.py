"""Moved to fedatlas.datasets."""

# ruff: noqa: F401
from fedatlas.datasets.endpoints import NO_OWN_PARTY, banks_of_every_row
from fedatlas.datasets.keys import bare_ids, note_rounded_ids
