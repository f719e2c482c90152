"""A site keeps its structure features near its group's prototype, and reports their mean in each degree band."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fedatlas.models.base import Output, Structure
from fedatlas.models.device_rows import rows_of
from fedatlas.models.inputs import GraphInputs
from fedatlas.models.structure import encoder_of
from fedatlas.models.topology import NUM_BANDS
from fedatlas.protocol.messages import Arrays
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.fedstar.pca import compress, expand
from fedatlas.strategies.fedstar.settings import NORM_RANGE, FedStarSettings
from fedatlas.tasks.loaders import Examples


class FedStarClient(ClientStrategy[FedStarSettings]):
    loss_tensors = ("_prototype", "_has_prototype")
    on_device = True
    #: From the model as received, so that all sites' uploads come from the same encoder.
    _by_band: np.ndarray | None = None

    def summary(self) -> Arrays:
        return self.upload()

    def receive(self, offer: Arrays) -> None:
        super().receive(offer)
        if "basis" in offer:
            self.memory["basis"] = offer["basis"]
        device = self.site.training.inputs.device
        self._prototype = torch.tensor(expand(offer["prototype"], self.memory.get("basis")), device=device)
        self._has_prototype = torch.tensor(offer["prototype_bands"], device=device)

    def extra_loss(self, output: Output, batch: Examples) -> Tensor:
        """Both terms are means over the training examples, as the task's loss is."""
        return batch.mean(self.example_losses(output, batch.inputs, batch.anchors))

    @classmethod
    @torch.no_grad()
    def observe(cls, clients: Sequence[Self], structure: Structure, inputs: GraphInputs) -> None:
        """Note for each band the mean of the features, of their squared norms and of their norms, and its count."""
        if clients[0]._by_band is not None:
            return
        code, weight = structure
        squared = torch.linalg.vecdot(code @ (weight @ weight.mT), code).clamp_min_(0)[..., None]
        sums = inputs.band_members @ torch.cat([code, squared, squared.sqrt(), torch.ones_like(squared)], dim=-1)
        means = sums / sums[..., -1:].clamp_min(1)
        by_band = torch.cat([means[..., :-3] @ weight, means[..., -3:-1], sums[..., -1:]], dim=-1)
        for client, own in zip(clients, rows_of(by_band.view(len(clients), -1)), strict=True):
            client._by_band = own

    def example_losses(self, output: Output, inputs: GraphInputs, rows: Tensor) -> Tensor:
        """For each row: the KL divergence from its band's prototype, and the squared excess of its norm."""
        assert output.structure is not None
        features, bands, temperature = (
            output.structure.of(rows),
            inputs.bands[rows.flatten()],
            self.settings.temperature,
        )
        own = (features / temperature).log_softmax(dim=1)
        target = (self._prototype / temperature).log_softmax(dim=1).index_select(0, bands)
        divergence = torch.linalg.vecdot(own.exp(), own - target) * self._has_prototype[bands]
        norms = torch.linalg.vector_norm(features, dim=1)
        excess = (norms - norms.detach().clamp(*NORM_RANGE)).square()
        return self.settings.kl_weight * divergence + self.settings.norm_weight * excess

    @torch.no_grad()
    def upload(self) -> Arrays:
        if self._by_band is None:
            self.observe([self], encoder_of(self.site.network)(self.site.training.inputs), self.site.training.inputs)
        by_band = np.asarray(self._by_band).reshape(NUM_BANDS, -1)
        means, (mean_squares, mean_norms, counts) = by_band[:, :-3], by_band[:, -3:].T

        shares = counts / (total := max(counts.sum(), 1))
        within_bands = (mean_squares - (means**2).sum(axis=1)).clip(0)
        spread = np.sqrt(max(shares @ mean_squares - ((shares @ means) ** 2).sum(), 0))
        # The standard error of the band mean that the average node is in.
        noise = np.sqrt(within_bands.sum() / total)
        exact = compress(means, self.memory.get("basis"))
        sent = self.site.blur(exact)
        noise = np.hypot(noise, np.sqrt(shares @ ((sent - exact) ** 2).sum(axis=1)))
        return {
            "bands": sent,
            "band_shares": shares,
            "quality": np.array([shares @ mean_norms, spread, noise], np.float32),
        }
