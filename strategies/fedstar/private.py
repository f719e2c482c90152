"""FedStar under the units `row` and `site`: the shared encoder, with per-example losses and noised band means."""

import numpy as np
import torch
from torch.nn import functional

from fedatlas.errors import RunError
from fedatlas.models.structure import encoder_of
from fedatlas.models.topology import NUM_BANDS
from fedatlas.protocol.messages import Arrays
from fedatlas.settings.privacy import Purpose
from fedatlas.strategies.fedstar.client import FedStarClient
from fedatlas.strategies.fedstar.pca import compress
from fedatlas.strategies.fedstar.server import FedStarServer
from fedatlas.strategies.fedstar.settings import NORM_RANGE

_LONGEST = NORM_RANGE[1]
#: An example's row is its features and a 1 that counts it, scaled by this to a length of at most 1.
_SCALE = (_LONGEST**2 + 1) ** -0.5
#: A band whose count is below this many standard deviations of its noise is taken for empty.
_VISIBLE = 3.0


class PrivateFedStarClient(FedStarClient):
    def summary(self) -> Arrays:
        return self._described("summary")

    def upload(self) -> Arrays:
        return self._described("upload")

    def receive(self, offer: Arrays) -> None:
        """A prototype that lacks a band would fail only at a site with an example in that band, and so tell of it."""
        super().receive(offer)
        if (self._prototype.shape, self._has_prototype.shape) != ((NUM_BANDS, self.settings.width), (NUM_BANDS,)):
            raise RunError("the server sent a misshapen prototype")
        self._prototype, self._has_prototype = self._prototype.float(), self._has_prototype.bool()

    def _described(self, purpose: Purpose) -> Arrays:
        sums, std = self._averaged(*self._noised_sums(purpose))
        counts = sums[:, -1]
        visible = (counts > _VISIBLE * std) | (counts == counts.max())
        counts = np.maximum(counts, std) * visible
        means = sums[:, :-1] * visible[:, None] / np.maximum(counts, std)[:, None]
        means *= _LONGEST / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), _LONGEST)
        shares, norms = counts / counts.sum(), np.linalg.norm(means, axis=1)
        spread = np.sqrt(max(shares @ norms**2 - ((shares @ means) ** 2).sum(), 0))
        noise = std * means.shape[1] ** 0.5 * visible.sum() / counts.sum()
        return {
            "bands": compress(means, self.memory.get("basis")),
            "band_shares": shares.astype(np.float32),
            "quality": np.array([shares @ norms, spread, noise], np.float32),
        }

    @torch.no_grad()
    def _noised_sums(self, purpose: Purpose) -> tuple[np.ndarray, float]:
        training, network, mechanisms = self.site.training, self.site.network, self.site.mechanisms
        assert mechanisms is not None
        features = encoder_of(network)(training.inputs).of(training.anchors)
        rows = _SCALE * functional.pad(features.renorm(2, 0, _LONGEST), (0, 1), value=1.0)
        return mechanisms.noised_sums(purpose, rows, training.inputs.bands[training.anchors], NUM_BANDS)

    def _averaged(self, sums: np.ndarray, std: float) -> tuple[np.ndarray, float]:
        """The encoder moves slowly, so the mean of all noised sums so far is far steadier than the latest."""
        precision = self.memory.get("precision", np.zeros(1)) + std**-2
        weighted = self.memory.get("weighted_sums", 0) + sums * std**-2
        self.memory.update(precision=precision, weighted_sums=weighted)
        return weighted / precision, float(precision[0] ** -0.5)


class PrivateFedStarServer(FedStarServer):
    def _remember(self, site: str, upload: Arrays, basis: np.ndarray | None) -> None:
        super()._remember(site, upload, basis)
        # The norm of a noised mean says nothing of the nodes' own norms, so it must raise no warning.
        self.quality[site] = np.array([1, *upload["quality"][1:]])

    def details(self, site: str) -> dict[str, float]:
        return {"weight": self.weights[site]}
