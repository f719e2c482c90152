from typing import ClassVar

from pydantic import Field

from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import StrategySettings


class RobustSettings(StrategySettings):
    needs_each_update: ClassVar[bool] = True

    def shortfall(self, updates: int) -> str | None:
        """What the rule needs, if a round with that many updates is too small for it."""
        return None

    def validate_for(self, run: Settings) -> None:
        if run.aggregation == "async":
            raise ValueError(f"{self.name} compares updates of one model, so it cannot run with aggregation=async.")
        if self.top_k < 1:
            raise ValueError(f"{self.name} would take the entries that top_k leaves out for zeros: keep top_k at 1.")
        sites = run.sites or run.dataset.fixed_site_count()
        if sites and (need := self.shortfall(run.sample_size(sites))):
            raise ValueError(f"{need}, and a round has {run.sample_size(sites)} of {sites} sites.")
        super().validate_for(run)


class MedianSettings(RobustSettings):
    server_class = "fedatlas.strategies.robust.server:MedianServer"


class TrimmedMeanSettings(RobustSettings):
    server_class = "fedatlas.strategies.robust.server:TrimmedMeanServer"

    #: The share of the updates that is cut from each end, rounded down.
    beta: float = Field(0.2, ge=0, lt=0.5)

    def shortfall(self, updates: int) -> str | None:
        if 0 < self.beta * updates < 1:
            return f"strategy.beta={self.beta:g} trims nothing from fewer than {1 / self.beta:.3g} updates"
        return None


class KrumSettings(RobustSettings):
    server_class = "fedatlas.strategies.robust.server:KrumServer"

    #: How many bad updates a round must withstand.
    malicious: int = Field(1, ge=0)
    #: How many of the best updates are averaged.
    keep: int = Field(1, ge=1)

    def shortfall(self, updates: int) -> str | None:
        fewest = max(2 * self.malicious + 3 if self.malicious else 0, self.malicious + self.keep)
        if updates < fewest:
            return f"krum with malicious={self.malicious} and keep={self.keep} needs {fewest} updates"
        return None
