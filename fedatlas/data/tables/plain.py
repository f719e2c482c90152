"""This module has moved."""

from fedatlas.schema.plain import *  # noqa: F403
