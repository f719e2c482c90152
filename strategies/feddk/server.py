"""K-means on the sites' descriptors, one model for each cluster, and a probe that chooses k."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from fedatlas.protocol.messages import Arrays, Shapes
from fedatlas.seeds import derive_seed
from fedatlas.storage.packing import Tree
from fedatlas.strategies.evidence import CLEAR_GAIN
from fedatlas.strategies.feddk.agreement import Agreement
from fedatlas.strategies.feddk.settings import FedDKSettings, describes_shape
from fedatlas.strategies.noised_distances import squared_distances
from fedatlas.strategies.server import ModelFactory, Probe, ServerStrategy
from fedatlas.threads import thread_pools

KMEANS_STARTS = 20
#: A short probe is noisy, and small clusters adapt faster in it, so it only sets aside a k with under this share of
#: the best gain over one model.
FAIR_GAIN = 0.5
#: With no probe to go by, clusters must be clearly apart: they average less noise away than one model does.
MIN_SILHOUETTE = 0.4
#: The descriptor's weight beside a site's agreement with the others. It parts sites that all agree.
_DESCRIPTOR_WEIGHT = 0.3
#: What one more cluster must add to the silhouette. Sites that label alike still differ a little by their classes.
_CLUSTER_COST = 0.1


class FedDKServer(ServerStrategy[FedDKSettings]):
    on_device = True

    def __init__(self, settings: FedDKSettings, factory: ModelFactory) -> None:
        super().__init__(settings, factory)
        self.descriptors: dict[str, np.ndarray] = {}
        self.class_means: dict[str, np.ndarray] = {}
        self.agreement: Agreement | None = None
        #: What K-means clusters: a site's descriptor, after its place among the others if labels are compared.
        self._points: dict[str, np.ndarray] = {}
        self.centres: np.ndarray | None = None
        self.probe_scores: dict[int, float] = {}
        # However short the run, most of it is spent in clusters.
        self.clustering_round = min(settings.warmup_rounds, factory.rounds // 4) + 1

    def summary_shapes(self) -> Shapes:
        model, spec = self.factory.model, self.factory.spec
        rows, width = 1 if describes_shape(model, spec) else 1 + spec.num_strata, self.settings.descriptor_width
        means = {"class_means": (rows, width + 1)} if self.settings.compares_labels(spec) else {}
        return {"descriptor": (rows, width), **means}

    def admit(self, summaries: Mapping[str, Arrays]) -> None:
        """A site that comes after the clustering joins the nearest centre."""
        self.descriptors.update({site: summary["descriptor"].ravel() for site, summary in summaries.items()})
        self.class_means.update({site: one["class_means"] for site, one in summaries.items() if "class_means" in one})
        self._points = {site: point for site, point in self._points.items() if site not in summaries}
        self._assign(list(summaries))

    def prepare(self, round_number: int, sampled: Sequence[str], probe: Probe) -> None:
        since, every = round_number - self.clustering_round, self.settings.recluster_every
        if since == 0:
            if self.class_means:
                self.agreement = Agreement.among({site: self.class_means[site] for site in self._probed_sites()})
                self._points = {}
            self._split(self._choose_k(probe) if self.settings.k == "auto" else self.settings.k)
        elif since > 0 and every and since % every == 0 and self.centres is not None:
            self._recluster(sampled, self.centres)

    def nearest_group(self, site: str, groups: Sequence[int]) -> int:
        assert self.centres is not None
        return groups[int(np.linalg.norm(self.centres[list(groups)] - self._point(site), axis=1).argmin())]

    def _choose_k(self, probe: Probe) -> int:
        """By validation scores if there are any. Under masks a probe would ask several cohorts about one model."""
        sites = self._probed_sites()
        # A tree gets its leaves as many rounds after its start as it is deep.
        rounds = self.settings.probe_rounds + getattr(self.factory.model, "max_depth", 0)
        one_model = probe(self._copy_split(1), sites, rounds) if self.factory.smallest_group == 1 else None
        if one_model is None:
            return self._k_by_silhouette(dict.fromkeys(self.descriptors, 0))
        self.probe_scores = {1: one_model.score}
        for k in range(2, min(self.settings.max_k, self._distinct(list(self.descriptors))) + 1):
            if validation := probe(self._copy_split(k), sites, rounds):
                self.probe_scores[k] = validation.score
        gain = max(self.probe_scores.values()) - one_model.score
        if gain <= (margin := max(self.settings.probe_margin, CLEAR_GAIN * one_model.error)):
            return 1
        fair = [k for k, score in self.probe_scores.items() if score >= one_model.score + FAIR_GAIN * gain]
        cost = _CLUSTER_COST if self.agreement else 0
        k = max(fair, key=lambda k: self._silhouette(k) - cost * k)
        # While one model is still young, any clusters learn sooner. So a shortened warm-up is made up for in a probe.
        missed = min(self.settings.warmup_rounds, self.factory.rounds // 2) + 1 - self.clustering_round
        if missed > 0 and self.factory.model.by_gradient:
            whole, split = (probe(self._copy_split(count), sites, rounds + missed) for count in (1, k))
            return 1 if whole and split and split.score - whole.score <= margin else k
        return k

    def _probed_sites(self) -> list[str]:
        sites = list(self.descriptors)
        order = np.random.default_rng(derive_seed(self.factory.seed, "probe")).permutation(len(sites))
        return [sites[index] for index in sorted(order[: self.settings.probe_sites])]

    def _k_by_silhouette(self, noise: Mapping[str, float]) -> int:
        """No two sites count as nearer than the noise in their descriptors can show."""
        sites = list(self.descriptors)
        descriptors = np.stack([self.descriptors[site] for site in sites]).astype(np.float64)
        estimates, doubt = squared_distances(descriptors, np.array([noise[site] for site in sites]))
        distances = np.sqrt(estimates + doubt)
        np.fill_diagonal(distances, 0)
        silhouettes, size = {1: MIN_SILHOUETTE}, max(self.factory.smallest_group, 2)
        for k in range(2, min(self.settings.max_k, self._distinct(sites) // size) + 1):
            groups = self._copy_split(k).groups
            silhouettes[k] = silhouette_score(distances, [groups[site] for site in sites], metric="precomputed")
        return max(silhouettes, key=silhouettes.__getitem__)

    def _silhouette(self, k: int) -> float:
        sites, groups = list(self.descriptors), self._copy_split(k).groups
        return silhouette_score(self._stacked(sites), [groups[site] for site in sites]) if k < len(sites) else 0.0

    def _copy_split(self, k: int) -> Self:
        candidate = copy.copy(self)
        candidate.groups = {}
        candidate._split(k)
        return candidate

    def _split(self, k: int) -> None:
        """Every cluster goes on from the model, and the optimiser state, that all have trained so far."""
        sites = list(self.descriptors)
        k = min(k, self._distinct(sites))
        self.centres = self._kmeans(sites, k, "k-means++")
        self.models = [copy.deepcopy(self.models[0]) for _ in range(k)]
        self._assign(sites)

    def _recluster(self, sampled: Sequence[str], centres: np.ndarray) -> None:
        """Starting from the old centres, each cluster keeps its number, and with it its model."""
        if self._distinct(sampled) >= len(centres):
            self.centres = self._kmeans(sampled, len(centres), centres)
            self._assign(list(self.descriptors))

    def _kmeans(self, sites: Sequence[str], k: int, start: str | np.ndarray) -> np.ndarray:
        starts = KMEANS_STARTS if isinstance(start, str) else 1
        kmeans = KMeans(k, init=start, n_init=starts, random_state=derive_seed(self.factory.seed, "k-means"))
        with thread_pools().limit(limits=1):  # the order of a threaded sum, and so its result, varies
            return kmeans.fit(self._stacked(sites)).cluster_centers_

    def _assign(self, sites: Sequence[str]) -> None:
        for site in sites:
            distances = [0] if self.centres is None else np.linalg.norm(self.centres - self._point(site), axis=1)
            self.groups[site] = int(np.argmin(distances))

    def _stacked(self, sites: Sequence[str]) -> np.ndarray:
        return np.stack([self._point(site) for site in sites]).astype(np.float64)

    def _point(self, site: str) -> np.ndarray:
        if self.agreement is None:
            return self.descriptors[site]
        if site not in self._points:
            place = self.agreement.point(site, self.class_means[site])
            self._points[site] = np.concatenate([place, _DESCRIPTOR_WEIGHT * self.descriptors[site]])
        return self._points[site]

    def _distinct(self, sites: Sequence[str]) -> int:
        return len({self.descriptors[site].tobytes() for site in sites})

    def notes(self) -> list[str]:
        note = f"FedDK trained {len(self.models)} cluster model(s) from round {max(self.clustering_round, 1)}."
        if self.probe_scores:
            scores = ", ".join(f"k={k}: {score:.3f}" for k, score in self.probe_scores.items())
            note += f" The probe's validation scores were {scores}."
        return [note]

    def state(self) -> Tree:
        return {
            **super().state(),
            "centres": self.centres,
            "agreement": self.agreement and self.agreement.state(),
            "probe_scores": list(self.probe_scores.items()),
            "clustering_round": self.clustering_round,
        }

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.centres, self.probe_scores = state["centres"], dict(state["probe_scores"])
        self.clustering_round, self._points = state["clustering_round"], {}
        self.agreement = Agreement(**state["agreement"]) if state.get("agreement") else None

    def warm_start(self, state: Tree) -> None:
        """The clusters stand. Each site joins the one that its new descriptor is nearest to."""
        super().warm_start(state)
        self.clustering_round, self.probe_scores = 0, {}
