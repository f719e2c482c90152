"""This module has moved."""

from fedatlas.io.numbers import *  # noqa: F403
