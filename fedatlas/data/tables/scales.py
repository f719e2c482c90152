"""This module has moved."""

from fedatlas.schema.scales import *  # noqa: F403
