"""This module has moved."""

from fedatlas.io.spelling import *  # noqa: F403
