"""This module has moved."""

from fedatlas.io.limits import *  # noqa: F403
