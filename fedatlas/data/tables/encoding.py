"""This module has moved."""

from fedatlas.schema.columns import *  # noqa: F403
from fedatlas.schema.scales import signed_log  # noqa: F401
