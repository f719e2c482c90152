"""This module has moved."""

from fedatlas.io.frames import *  # noqa: F403
from fedatlas.schema.given_tables import mapped_like  # noqa: F401
