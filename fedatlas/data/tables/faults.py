"""This module has moved."""

from fedatlas.io.faults import *  # noqa: F403
