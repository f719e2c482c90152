"""FedStar when shared training sees no edges: only a noised degree histogram carries structure."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fedatlas.privacy.degrees import MAX_DEGREE
from fedatlas.protocol.messages import Arrays, Shapes
from fedatlas.strategies.client import ClientStrategy, Mechanisms
from fedatlas.strategies.fedstar.distances import Summaries
from fedatlas.strategies.fedstar.server import FedStarServer
from fedatlas.strategies.fedstar.settings import FedStarSettings
from fedatlas.strategies.noised_distances import differ_beyond_noise
from fedatlas.strategies.server import ModelFactory, ServerStrategy


class HistogramClient(ClientStrategy[FedStarSettings]):
    def summary(self) -> Arrays:
        assert self.site.mechanisms is not None
        counts, std = self._counts(self.site.mechanisms, self.site.training.nodes)
        return {"degree_histogram": counts.astype(np.float32), "histogram_noise": np.array([std], np.float32)}

    def _counts(self, mechanisms: Mechanisms, examples: Tensor) -> tuple[np.ndarray, float]:
        adjacency = self.site.training.inputs.adjacency
        upper = adjacency.where(adjacency.owners() < adjacency.rows.columns)
        edges = torch.column_stack([upper.owners(), upper.rows.columns])
        return mechanisms.noised_degrees(edges, examples, adjacency.shape[0])


class EntityHistogramClient(HistogramClient):
    def _counts(self, mechanisms: Mechanisms, examples: Tensor) -> tuple[np.ndarray, float]:
        """The graph has no edge between two people, so an example's degree is its own entity's doing."""
        degrees = self.site.training.inputs.adjacency.lengths()[examples].clamp_max(MAX_DEGREE)
        ones, bins = torch.ones(len(degrees), 1), degrees.long()
        counts, std = mechanisms.noised_sums("summary", ones, bins, MAX_DEGREE + 1, nonnegative=True)
        return counts[:, 0], std


class HistogramServer(FedStarServer):
    """Each degree stands for a fixed point on an arc, so that FedStar's distances compare degree distributions."""

    def __init__(self, settings: FedStarSettings, factory: ModelFactory) -> None:
        super().__init__(settings.model_copy(update={"pca": False}), factory)
        angles = np.linspace(0, np.pi / 2, MAX_DEGREE + 1)
        self._points = np.pad(np.column_stack([np.cos(angles), np.sin(angles)]), ((0, 0), (0, settings.width - 2)))
        self.told_apart = True

    def summary_shapes(self) -> Shapes:
        return {"degree_histogram": (MAX_DEGREE + 1,), "histogram_noise": (1,)}

    def upload_shapes(self) -> Shapes:
        return {}

    def check_upload(self, upload: Arrays) -> None:
        pass

    def admit(self, summaries: Mapping[str, Arrays]) -> None:
        counts = np.array([summary["degree_histogram"] for summary in summaries.values()], np.float64)
        noise = np.array([summary["histogram_noise"][0] for summary in summaries.values()]) * counts.shape[1] ** 0.5
        totals = np.maximum(counts.sum(axis=1), np.maximum(noise, 1))
        shares = counts / totals[:, None]
        if not self.prototypes and self.settings.groups == "auto":
            self.told_apart = differ_beyond_noise(shares, noise / totals)
            if not self.told_apart:  # groups and weights would follow the noise
                shares[:] = shares.mean(axis=0)
        shares = shares.clip(1e-9)
        shares /= shares.sum(axis=1, keepdims=True)
        super().admit({site: {"band_shares": row} for site, row in zip(summaries, shares, strict=True)})

    def configure(self, site: str) -> Arrays:
        return ServerStrategy.configure(self, site)

    def _remember(self, site: str, upload: Arrays, basis: np.ndarray | None) -> None:
        if upload:
            self.summaries[site] = Summaries(self._points[None], upload["band_shares"][None])

    def details(self, site: str) -> dict[str, float]:
        return {"weight": self.weights[site]}

    def notes(self) -> list[str]:
        if not self.told_apart:
            return ["The degree histograms differed no more than their noise, so FedStar kept one group of equals."]
        return [f"FedStar found {len(set(self.groups.values()))} group(s) by the {self.settings.distance} distance."]
