"""Settings of the baselines. `fedadam` is the base class as it stands."""

from typing import Literal

from pydantic import Field

from fedatlas.settings.base import MAX_RATE
from fedatlas.settings.model import Role
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import StrategySettings, check_groups


class LocalSettings(StrategySettings):
    """Nothing is shared, so every parameter trains at `personal_lr`, and each site picks its own round."""

    def shared_roles(self) -> frozenset[Role]:
        return frozenset()


class FedAvgSettings(StrategySettings):
    local_optimizer: Literal["sgd", "adam"] = "adam"
    local_lr: float = Field(0.03, gt=0, le=MAX_RATE)
    #: Adam's first step goes by the gradient's sign alone, and FedProx's term is zero in it.
    local_steps: int = Field(2, ge=1, le=10_000)
    server_optimizer: Literal["adam", "average"] = "average"


class FedProxSettings(FedAvgSettings):
    client_class = "fedatlas.strategies.baselines.client:FedProxClient"

    #: The weight of the proximal term.
    mu: float = Field(0.01, ge=0, le=MAX_RATE)


class FedPerSettings(StrategySettings):
    def shared_roles(self) -> frozenset[Role]:
        return super().shared_roles() - {Role.HEAD}

    def validate_for(self, run: Settings) -> None:
        if run.model.depth == 1:
            raise ValueError(
                "fedper keeps the last layer at each site, so a one-layer model shares nothing: raise model.layers."
            )
        super().validate_for(run)


class IfcaSettings(StrategySettings):
    server_class = "fedatlas.strategies.baselines.server:IfcaServer"
    client_class = "fedatlas.strategies.baselines.client:IfcaClient"
    upload_fields = frozenset({"choice"})

    #: The number of models.
    k: int = Field(2, ge=1, le=100)

    def validate_for(self, run: Settings) -> None:
        if run.is_masked:
            raise ValueError(
                "ifca's sites choose their group after the request, and a cohort is fixed before it, so it cannot run "
                "with privacy.aggregation=secure."
            )
        check_groups("strategy.k", self.k, run)
        super().validate_for(run)


class PooledSettings(StrategySettings):
    pools_data = True

    def validate_for(self, run: Settings) -> None:
        if run.dataset.level == "link":
            raise ValueError("Links cannot be pooled. To train on one whole file, give sites=1.")
        super().validate_for(run)
