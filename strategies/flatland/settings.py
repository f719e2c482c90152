from dataclasses import replace
from typing import Literal

from pydantic import Field

from fedatlas.settings.base import MAX_RATE
from fedatlas.settings.privacy import Unit
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import PLAIN_FORM, PrivateForm, StrategySettings


class FlatLandSettings(StrategySettings):
    client_class = "fedatlas.strategies.flatland.client:FlatLandClient"

    #: A site's few labels overfit its personal parameters at the usual rate, unless the model is very narrow.
    personal_lr: float = Field(0.001, gt=0, le=MAX_RATE)
    #: Where K starts: from the site's mean Forman curvature (`forman`), the same with triangles (`augmented_forman`),
    #: or at 1 (`constant`). With `flat` the space is Euclidean, and the strategy is `fedadam`.
    curvature: Literal["forman", "augmented_forman", "constant", "flat"] = "forman"
    #: Whether K is trained.
    learn_curvature: bool = True

    def validate_for(self, run: Settings) -> None:
        if run.dataset.level == "record":
            raise ValueError(
                "flatland fits a space to each site's graph, and images and vectors have none: use strategy=feddk."
            )
        if self.curvature == "flat" and run.model.name == "lorentz":
            raise ValueError("strategy.curvature=flat needs a Euclidean model, such as model=gcn.")
        if self.curvature != "flat" and run.model.name != "lorentz" and run.model.by_gradient:
            raise ValueError(
                f"flatland gives each site a Lorentz space, so it needs model=lorentz, not {run.model.name}. "
                "Its Euclidean twin is strategy=fedadam model.personal_bias=true."
            )
        super().validate_for(run)

    def tree_form(self, unit: Unit | None) -> PrivateForm:
        note = "Only a network has a space to curve, so FlatLand fits one model for all. model=lorentz is its network."
        return replace(PLAIN_FORM, notes=(note,))

    def private_form(self, unit: Unit) -> PrivateForm:
        if unit == "site" or self.curvature == "flat":
            return super().private_form(unit)
        # The curvature of the graph would move every example's gradient at once.
        return PrivateForm(
            self.server_class,
            StrategySettings.client_class,
            notes=("FlatLand's shared training holds K at 1. Each site's own curvature enters in its fine-tuning.",),
        )
