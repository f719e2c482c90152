"""`privacy=blog-noise`: noise of a fixed size on values that nothing bounds. It gives no guarantee."""

from dataclasses import replace

import numpy as np

from fedatlas.client_app.trainer import Optimisers, Trainer
from fedatlas.models.device_rows import on_host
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

    def update(self, client: ClientStrategy, optimisers: Optimisers, round_number: int) -> np.ndarray:
        update = on_host(super().update(client, optimisers, round_number))
        return update + self._sizes.update_std * Noise().gaussian(len(update)).float().numpy()

    def _blur(self, features: np.ndarray) -> np.ndarray:
        noise = Noise().laplace(features.size).numpy().reshape(features.shape)
        return (features + self._sizes.structure_scale * noise).astype(features.dtype)
