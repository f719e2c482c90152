"""This module has moved."""

from fedatlas.io.dates import *  # noqa: F403
