"""This module has moved."""

from fedatlas.schema.columns import *  # noqa: F403
