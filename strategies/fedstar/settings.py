from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from fedatlas.settings.base import MAX_RATE
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import Role
from fedatlas.settings.privacy import EDGELESS_UNITS, Unit
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import PLAIN_FORM, GroupCount, PrivateForm, StrategySettings, check_groups

Distance = Literal["euclidean", "cosine", "wasserstein", "dtw"]
#: The L2 norm that a node's structure features should keep.
NORM_RANGE = (0.8, 1.2)


class FedStarSettings(StrategySettings):
    server_class = "fedatlas.strategies.fedstar.server:FedStarServer"
    client_class = "fedatlas.strategies.fedstar.client:FedStarClient"
    summary_fields = upload_fields = frozenset({"bands", "band_shares", "quality"})

    #: `all` shares the whole model, and `structure` only the encoder, as in Tan et al. `auto` is `all` if the sites'
    #: columns and classes agree.
    share: Literal["auto", "all", "structure"] = "auto"
    #: The number of structure features.
    width: int = Field(128, ge=2, le=256)
    #: The distance between two sites' summaries.
    distance: Distance = "dtw"
    #: The number of groups, or `auto` for the one with the best silhouette.
    groups: GroupCount = "auto"
    #: The most groups that `auto` tries.
    max_groups: int = Field(4, ge=1, le=100)
    #: The rounds after which the sites are grouped again.
    regroup_every: int = Field(10, ge=1)
    #: The share of a group's own update in its step; the rest is the update of all groups.
    blend: float = Field(0.2, ge=0, le=1)
    #: How far each group's model moves to the mean of all, each round. At 0, the blog's form, the groups drift apart
    #: for good. By default it is 0.5.
    pull: float = Field(0, ge=0, le=1, exclude_if=lambda pull: not pull)
    #: The weight of the loss that pulls structure features towards the prototype.
    kl_weight: float = Field(0.1, ge=0, le=MAX_RATE)
    #: The weight of the loss that keeps their norm near 1.
    norm_weight: float = Field(1.0, ge=0, le=MAX_RATE)
    #: The temperature of that pull, and of the attention over sites.
    temperature: float = Field(0.5, gt=0)
    #: The learning rate of the attention.
    attention_lr: float = Field(0.01, ge=0, le=MAX_RATE)
    #: A site further from its prototype than this many times the median site loses weight. With null, none does.
    outlier_tolerance: float | None = Field(2.0, ge=1)
    #: When a run is extended: how many earlier groups are remembered.
    memory: int = Field(8, ge=0, le=1000)
    #: When a run is extended: how far a site must move to be regrouped.
    drift_tolerance: float = Field(0.5, ge=0)
    #: Whether summaries and prototypes are compressed by PCA.
    pca: bool = False
    #: The share of the variance that PCA keeps.
    pca_energy: float = Field(0.95, gt=0, le=1)
    #: The round on whose uploads the basis is fitted.
    pca_after: int = Field(10, ge=0)

    def shared_roles(self) -> frozenset[Role]:
        return frozenset({Role.STRUCTURE}) if self.share == "structure" else super().shared_roles()

    def structure_width(self) -> int:
        return self.width

    def validate_for(self, run: Settings) -> None:
        if run.dataset.level == "record":
            raise ValueError(
                "fedstar groups sites by their graphs, and images and vectors have none: use strategy=feddk."
            )
        if run.dataset.level == "graph" and run.unit == "record":
            raise ValueError(
                "fedstar's private summaries bound one node, and privacy.unit=record is a whole graph here. "
                "Use another strategy, or privacy.unit=site."
            )
        if self.share == "structure" and run.unit in EDGELESS_UNITS:
            raise ValueError(
                "fedstar would share only its structure encoder (as it does when the sites' columns differ), "
                f"which sees no edges under privacy.unit={run.unit}, so it cannot run with privacy=dp."
            )
        check_groups("strategy.groups", self.groups, run)
        super().validate_for(run)

    def tree_form(self, unit: Unit | None) -> PrivateForm:
        note = "This model has no structure encoder, so FedStar fits one for all. strategy=feddk groups the sites."
        return replace(PLAIN_FORM, notes=(note,))

    def private_form(self, unit: Unit) -> PrivateForm:
        if unit in EDGELESS_UNITS:
            return PrivateForm(
                "fedatlas.strategies.fedstar.histogram:HistogramServer",
                f"fedatlas.strategies.fedstar.histogram:{'Entity' * (unit == 'entity')}HistogramClient",
                summary_fields={
                    "degree_histogram": "the number of training examples of each capped degree",
                    "histogram_noise": "the standard deviation of the noise in each count",
                },
                notes=(
                    f"Under the unit {unit}, FedStar groups and weights sites by a noised degree histogram. Its shared "
                    "encoder, KL term and PCA are off; a site with a GNN learns the encoder in its own fine-tuning.",
                ),
            )
        fields = {
            "bands": "the mean structure features of the training examples in each degree band",
            "band_shares": "the share of the training examples in each degree band",
            "quality": "the norm, spread and noise of those means",
        }
        return PrivateForm(
            "fedatlas.strategies.fedstar.private:PrivateFedStarServer",
            "fedatlas.strategies.fedstar.private:PrivateFedStarClient",
            summary_fields=fields,
            upload_fields=fields,
        )

    def fitted_to(self, specs: Sequence[DataSpec]) -> Self:
        if self.share != "auto":
            return self
        # Sites with a schema were meant to agree on it, so a difference there is a mistake, and is refused.
        unlike = len(set(specs)) > 1 and not any(spec.schema_hash for spec in specs)
        return self.model_copy(update={"share": "structure" if unlike else "all"})
