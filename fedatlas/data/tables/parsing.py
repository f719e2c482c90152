"""This module has moved."""

from fedatlas.schema.columns import missing_values, positions_in  # noqa: F401
from fedatlas.schema.parser import *  # noqa: F403
