"""This module has moved."""

from fedatlas.io.table import *  # noqa: F403
from fedatlas.io.table import RawTable as TextTable  # noqa: F401
