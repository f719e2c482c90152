"""This module has moved."""

from fedatlas.schema.pins import *  # noqa: F403
