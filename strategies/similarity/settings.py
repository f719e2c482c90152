from pydantic import Field

from fedatlas.settings.base import MAX_RATE
from fedatlas.settings.run import Settings
from fedatlas.strategies.baselines.settings import FedAvgSettings


class SimilaritySettings(FedAvgSettings):
    needs_each_update = True

    def validate_for(self, run: Settings) -> None:
        if run.dataset.level != "node" or not run.model.adapts:
            raise ValueError(f"{self.name} classifies nodes, with model=gcn, sage or lorentz.")
        super().validate_for(run)


class FedPubSettings(SimilaritySettings):
    server_class = "fedatlas.strategies.similarity.server:FedPubServer"
    client_class = "fedatlas.strategies.similarity.fedpub:FedPubClient"
    upload_fields = frozenset({"embedding"})

    #: How sharply a site prefers the sites that are similar to it.
    tau: float = Field(3.0, ge=0, le=1000)
    #: The learning rate of a site's mask.
    mask_lr: float = Field(0.001, ge=0, le=MAX_RATE)
    #: The weight of the mask's L1 penalty.
    sparsity: float = Field(0.001, ge=0, le=MAX_RATE)
    #: The weight of the proximal term.
    mu: float = Field(0.001, ge=0, le=MAX_RATE)


class FedGtaSettings(SimilaritySettings):
    server_class = "fedatlas.strategies.similarity.server:FedGtaServer"
    client_class = "fedatlas.strategies.similarity.fedgta:FedGtaClient"
    upload_fields = frozenset({"moments", "confidence"})

    #: The least cosine between two sites' moments for them to be averaged.
    threshold: float = Field(0.5, ge=-1, le=1)
    #: The steps over which predictions are smoothed.
    hops: int = Field(5, ge=1, le=50)
    #: How many moments of the smoothed predictions are compared.
    moments: int = Field(5, ge=1, le=50)

    def validate_for(self, run: Settings) -> None:
        if run.chosen_task.target != "classification":
            raise ValueError(f"fedgta compares predicted classes, and task={run.chosen_task.name} has none.")
        super().validate_for(run)
