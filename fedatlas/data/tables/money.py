"""This module has moved."""

from fedatlas.schema.money import *  # noqa: F403
