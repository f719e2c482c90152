"""This module has moved."""

from fedatlas.schema.parser import *  # noqa: F403
