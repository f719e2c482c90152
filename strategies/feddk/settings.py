from typing import Literal

from pydantic import Field

from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.privacy import Unit
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import GroupCount, PrivateForm, StrategySettings, check_groups


def describes_shape(model: ModelSettings, spec: DataSpec) -> bool:
    """Sites with no common columns and classes can be compared only by the shape of their graphs."""
    return model.personal_ends or spec.level == "link"


class FedDKSettings(StrategySettings):
    server_class = "fedatlas.strategies.feddk.server:FedDKServer"
    client_class = "fedatlas.strategies.feddk.client:FedDKClient"
    summary_fields = frozenset({"descriptor", "class_means"})

    #: The number of clusters, or `auto` for the probe to choose.
    k: GroupCount = "auto"
    #: The most clusters that the probe tries.
    max_k: int = Field(4, ge=1, le=100)
    #: The width of the random layer that makes a site's descriptor.
    descriptor_width: int = Field(256, ge=1, le=8192)
    #: Sites of nodes are clustered by their `descriptors` alone, or mainly by whether they give similar nodes the same
    #: `labels`. By default it is `labels`.
    compare: Literal["descriptors", "labels"] = Field("descriptors", exclude_if=lambda what: what == "descriptors")
    #: The rounds with one model for all before the sites are clustered. They are at most a quarter of the run.
    warmup_rounds: int = Field(20, ge=0)
    #: The rounds that the probe trains for each k.
    probe_rounds: int = Field(3, ge=1)
    #: The most sites that take part in the probe.
    probe_sites: int = Field(100, ge=1)
    #: One model is kept unless some k beats it by more than this, and by more than luck would.
    probe_margin: float = Field(0.02, ge=0, le=1)
    #: The rounds after which the sites are clustered again. By default they never are.
    recluster_every: int | None = Field(None, ge=1)

    def compares_labels(self, spec: DataSpec) -> bool:
        return self.compare == "labels" and spec.level == "node"

    def validate_for(self, run: Settings) -> None:
        if run.unit and run.model.personal_ends:
            raise ValueError(
                "feddk's private descriptor needs common columns and classes, which model.personal_ends gives up."
            )
        check_groups("strategy.k", self.k, run)
        super().validate_for(run)

    def tree_form(self, unit: Unit | None) -> PrivateForm:
        return self.own_form(unit)

    def private_form(self, unit: Unit) -> PrivateForm:
        return PrivateForm(
            "fedatlas.strategies.feddk.private:PrivateFedDKServer",
            "fedatlas.strategies.feddk.private:PrivateFedDKClient",
            summary_fields={
                "descriptor": "the Deep Sets descriptor: sums by class of each example's own encoded features",
                "descriptor_noise": "the length of the noise in the descriptor",
            },
            notes=("FedDK picks k from the noised descriptors, with no probe.",) if self.k == "auto" else (),
        )
