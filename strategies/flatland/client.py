"""A site's Lorentz space starts from the curvature of its graph."""

import math
from typing import cast

from torch import Tensor

from fedatlas.models.lorentz import Curved
from fedatlas.models.topology import mean_forman_curvature
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.flatland.settings import FlatLandSettings

K_RANGE = (0.25, 4.0)


def starting_k(forman: float) -> float:
    """Rises with the Forman curvature, within K_RANGE. The asinh keeps dense graphs, in the minus hundreds, apart."""
    low, high = K_RANGE
    return low + (high - low) / (1 + math.exp(-math.asinh(forman) / 2))


class FlatLandClient(ClientStrategy[FlatLandSettings]):
    on_device = True

    def start(self) -> None:
        if self.settings.curvature not in ("constant", "flat"):
            triangles = self.settings.curvature == "augmented_forman"
            forman = mean_forman_curvature(self.site.training.inputs.shape, triangles=triangles)
            cast(Curved, self.site.network).set_k(starting_k(forman))

    def adjust_gradient(self, gradient: Tensor) -> None:
        if not self.settings.learn_curvature and self.settings.curvature != "flat":
            gradient[..., self.site.parameters.spans["raw_k"]] = 0
