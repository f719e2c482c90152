"""Privacy settings."""

from typing import Literal

from fedatlas_core.protocol.closed import Closed


class PrivacySettings(Closed):
    name: Literal["off"] = "off"
