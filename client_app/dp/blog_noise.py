"""`privacy=blog-noise`: noise of a fixed size on values that nothing bounds. It gives no guarantee."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from fedatlas.client_app.trainer import Optimisers, Trainer
from fedatlas.privacy.noise import Noise
from fedatlas.settings.privacy import BlogNoiseSettings
from fedatlas.strategies.client import ClientStrategy, SiteView


class PerturbedTrainer(Trainer):
    @property
    def _sizes(self) -> BlogNoiseSettings:
        assert isinstance(self.settings.privacy, BlogNoiseSettings)
        return self.settings.privacy

    def view(self) -> SiteView:
        return replace(super().view(), blur=self._blur)

    def train(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> Tensor:
        update = super().train(client, optimisers, round_number)
        return update + self._sizes.update_std * Noise().gaussian(len(update)).to(update)

    def _blur(self, features: np.ndarray) -> np.ndarray:
        noise = Noise().laplace(features.size).numpy().reshape(features.shape)
        return (features + self._sizes.structure_scale * noise).astype(features.dtype)
