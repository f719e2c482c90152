"""This module has moved."""

from fedatlas.io.cells import *  # noqa: F403
