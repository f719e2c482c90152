"""This module has moved."""

from fedatlas.schema.shapes import reshaped  # noqa: F401
from fedatlas.schema.shapes.cells import *  # noqa: F403
