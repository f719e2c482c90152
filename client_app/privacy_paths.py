"""Where a site keeps its policy and its ledger."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedatlas.privacy.ledger import LEDGER_FILE
from fedatlas.privacy.policy import policy_file


@dataclass(frozen=True)
class PrivacyPaths:
    """A real site is given both by its owner. No path that comes from the server ever takes their place."""

    policy: Path
    ledger: Path

    @classmethod
    def of(cls, folder: Path) -> Self:
        return cls(policy_file(folder), folder / LEDGER_FILE)
