"""Groups of sites with like structure, a prototype for each, and aggregation within and then across groups."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from fedatlas.models.adam import Adam
from fedatlas.models.topology import NUM_BANDS
from fedatlas.protocol.messages import Arrays, Shapes
from fedatlas.seeds import derive_seed
from fedatlas.settings.model import Role
from fedatlas.storage.packing import Tree
from fedatlas.strategies.fedstar import grouping, pca
from fedatlas.strategies.fedstar.attention import Attention
from fedatlas.strategies.fedstar.diagnostics import diagnose
from fedatlas.strategies.fedstar.distances import DISTANCES, Summaries
from fedatlas.strategies.fedstar.memory import Memory, Recollection
from fedatlas.strategies.fedstar.settings import FedStarSettings
from fedatlas.strategies.server import GroupUpdate, ModelFactory, Probe, ServerStrategy, Upload, weighted_mean

MIN_WEIGHT = 0.05


class FedStarServer(ServerStrategy[FedStarSettings]):
    on_device = True

    def __init__(self, settings: FedStarSettings, factory: ModelFactory) -> None:
        super().__init__(settings, factory)
        self.measure = DISTANCES[settings.distance]
        self.attention = Attention(settings.width, settings.temperature, settings.attention_lr)
        self.summaries: dict[str, Summaries] = {}
        self.quality: dict[str, np.ndarray] = {}
        self.prototypes: dict[int, Summaries] = {}
        self.weights: dict[str, float] = {}
        self.basis: np.ndarray | None = None
        self._holding_basis: set[str] = set()
        #: Sites heard from since the last regrouping. The others' summaries are of an older encoder.
        self._recent: set[str] = set()
        self.memory = Memory(settings)

        # All groups keep the same encoder, or their sites' summaries could not be compared.
        parameters = factory.parameters(settings)
        self._is_encoder = torch.zeros(self.model_size, dtype=torch.bool)
        for name, role in parameters.roles.items():
            if role is Role.STRUCTURE:
                self._is_encoder[parameters.spans[name]] = True

    def summary_shapes(self) -> Shapes:
        return {"bands": (NUM_BANDS, self.settings.width), "band_shares": (NUM_BANDS,), "quality": (3,)}

    def upload_shapes(self) -> Shapes:
        width = self.settings.width if self.basis is None else len(self.basis) - 1
        return {**self.summary_shapes(), "bands": (NUM_BANDS, width)}

    def check_upload(self, upload: Arrays) -> None:
        if upload["band_shares"].min() < 0 or abs(upload["band_shares"].sum() - 1) > 1e-3:
            raise ValueError("the shares of its degree bands do not add up to 1")

    def admit(self, summaries: Mapping[str, Arrays]) -> None:
        """The first sites found the groups. A later one joins that of the nearest prototype."""
        sites = list(summaries)
        for site, summary in summaries.items():
            self._remember(site, summary, basis=None)
        first = {site: self.summaries[site] for site in sites}
        if self.groups or self.memory.before:
            self.groups |= self.memory.place(first, self.groups, self.prototypes, self._revive)
            self.weights |= {site: self.weights.get(site, 1.0) for site in sites}
            self._recent -= set(sites)  # the prototypes are of the trained encoder, and these summaries are not
        else:
            groups = self._found_groups(self._stacked(sites))
            self.models = [copy.deepcopy(self.models[0]) for _ in range(groups.max() + 1)]
            self.groups.update(zip(sites, groups.tolist(), strict=True))
            self._refresh(sites)
        self.memory.first |= first

    def _revive(self, recalled: Recollection) -> int:
        """With the encoder of today, which all groups must have."""
        values = torch.where(self._is_encoder, self.models[0].values.cpu(), torch.tensor(recalled.model))
        for group in self.memory.recalled:
            if torch.equal(self.models[group].values.cpu(), values):
                return group
        self.models.append(copy.deepcopy(self.models[0]))
        self.models[-1].values = values
        self.prototypes[group := len(self.models) - 1] = recalled.prototype
        self.memory.recalled.add(group)
        return group

    def _found_groups(self, sites: Summaries) -> np.ndarray:
        rng = np.random.default_rng(derive_seed(self.factory.seed, "groups"))
        if self.settings.groups == "auto":
            return grouping.cluster_by_silhouette(sites, self.settings.max_groups, self.measure, rng)
        return grouping.cluster(sites, self.settings.groups, self.measure, rng)

    def prepare(self, round_number: int, sampled: Sequence[str], probe: Probe) -> None:
        if self.settings.pca and round_number == self.settings.pca_after + 1:
            everyone = self._stacked(list(self.groups))
            self.basis = pca.fit_basis(everyone.bands[everyone.shares > 0], self.settings.pca_energy)
        recent = [site for site in self.groups if site in self._recent]
        if round_number % self.settings.regroup_every == 0 and recent:
            groups = grouping.nearest(self._stacked(recent), self.prototypes, self.measure)
            self.groups.update(zip(recent, groups.tolist(), strict=True))
            self._dissolve_lone_groups()
            self._refresh(recent)
            self._recent.clear()

    def _dissolve_lone_groups(self) -> None:
        sizes = np.bincount(list(self.groups.values()), minlength=len(self.models))
        kept = [group for group in self.prototypes if sizes[group] > (group not in self.memory.recalled)]
        self.prototypes = {group: self.prototypes[group] for group in kept or self.prototypes}
        for site, group in self.groups.items():
            if group not in self.prototypes:
                self.groups[site] = self.nearest_group(site, list(self.prototypes))

    def nearest_group(self, site: str, groups: Sequence[int]) -> int:
        prototypes = {group: self.prototypes[group] for group in groups}
        return int(grouping.nearest(self.summaries[site], prototypes, self.measure)[0])

    def configure(self, site: str) -> Arrays:
        prototype = self.prototypes[self.groups[site]]
        arrays = {
            **super().configure(site),
            "prototype": pca.compress(prototype.bands[0], self.basis),
            "prototype_bands": prototype.shares[0] > 0,
        }
        if self.basis is not None and site not in self._holding_basis:
            arrays["basis"] = self.basis
        return arrays

    def observe(self, uploads: Mapping[str, Upload]) -> None:
        for site, upload in uploads.items():
            self._remember(site, upload.arrays, self.basis if upload.round > self.settings.pca_after else None)
        sites = list(uploads)
        self.attention.learn(self._stacked(sites).pooled(), np.array([self.groups[site] for site in sites]))
        self._refresh(sites)

    def weight(self, site: str, examples: int) -> float:
        return examples * self.weights[site]

    def aggregate(self, updates: Mapping[int, GroupUpdate]) -> None:
        across = weighted_mean(*zip(*updates.values(), strict=True))
        own_share, pull = (
            share * ~self._is_encoder.to(across.device) for share in (self.settings.blend, self.settings.pull)
        )
        for group, model in enumerate(self.models):
            model.apply(torch.lerp(across, updates[group].delta if group in updates else across, own_share))
        if self.settings.pull and len(updates) > 1:
            mean = weighted_mean(
                [self.models[group].values for group in updates], [one.weight for one in updates.values()]
            )
            for group in updates.keys() - self.memory.recalled:
                self.models[group].values.lerp_(mean, pull)

    def _remember(self, site: str, upload: Arrays, basis: np.ndarray | None) -> None:
        bands, shares = pca.expand(upload["bands"], basis), upload["band_shares"]
        self.summaries[site] = Summaries(bands[None].astype(np.float64), shares[None].astype(np.float64))
        self.quality[site] = upload["quality"]
        self._recent.add(site)
        if basis is not None:
            self._holding_basis.add(site)

    def _refresh(self, sites: Sequence[str]) -> None:
        """New prototypes from these sites' summaries, and each site's weight from its match with its prototype."""
        summaries, groups = self._stacked(sites), np.array([self.groups[site] for site in sites])
        attention = self.attention.weights(summaries.pooled(), groups)
        mismatch = np.zeros(len(sites))
        for group in np.unique(groups).tolist():
            members = groups == group
            # A site sampled without the rest of its group would otherwise be its own prototype.
            if members.sum() > 1 or group not in self.prototypes or len(self.groups) == 1:
                trusted = attention[members] * [self.weights.get(site, 1) for site in np.array(sites)[members]]
                self.prototypes[group] = summaries[members].centre(trusted)
            mismatch[members] = self.measure(summaries[members], self.prototypes[group])
        self.weights.update(zip(sites, self._weights_for(mismatch).tolist(), strict=True))

    def _weights_for(self, mismatch: np.ndarray) -> np.ndarray:
        if self.settings.outlier_tolerance is None:
            return np.ones(len(mismatch))
        allowed = self.settings.outlier_tolerance * np.median(mismatch) + 1e-6
        return ((allowed / np.maximum(mismatch, allowed)) ** 2).clip(MIN_WEIGHT)

    def _stacked(self, sites: Sequence[str]) -> Summaries:
        return Summaries.joined([self.summaries[site] for site in sites])

    def details(self, site: str) -> dict[str, float]:
        return {"weight": self.weights[site], "structure_norm": float(self.quality[site][0])}

    def notes(self) -> list[str]:
        shared = "the structure encoder only" if self.settings.share == "structure" else "the whole model"
        count = len(set(self.groups.values()))
        notes = [f"FedStar shared {shared}, in {count} group(s) by the {self.settings.distance} distance."]
        if self.basis is not None:
            notes.append(f"PCA kept {len(self.basis) - 1} of {self.settings.width} structure features.")
        return notes + self.memory.moves + diagnose(self.quality)

    def state(self) -> Tree:
        return {
            **super().state(),
            "attention": self.attention.matrix.numpy(),
            "attention_adam": self.attention.adam.to_arrays(),
            "summaries": {site: one.arrays() for site, one in self.summaries.items()},
            "prototypes": [[group, *one.arrays()] for group, one in self.prototypes.items()],
            "quality": self.quality,
            "weights": self.weights,
            "basis": self.basis,
            "holding_basis": sorted(self._holding_basis),
            "recent": sorted(self._recent),
            **self.memory.state(),
        }

    def restore(self, state: Tree) -> None:
        super().restore(state)
        self.attention.matrix = torch.tensor(state["attention"])
        self.attention.adam = Adam.starting(self.attention.matrix, state["attention_adam"])
        self.summaries = {site: Summaries(*arrays) for site, arrays in state["summaries"].items()}
        self.prototypes = {group: Summaries(*arrays) for group, *arrays in state["prototypes"]}
        self.quality, self.weights, self.basis = state["quality"], state["weights"], state["basis"]
        self._holding_basis, self._recent = set(state["holding_basis"]), set(state["recent"])
        self.memory.restore(state)

    def warm_start(self, state: Tree) -> None:
        """Empty groups are dropped, and PCA starts again."""
        self.restore(state)
        live = sorted(set(self.groups.values()))
        ended = [(self.prototypes[group], self.models[group].values.numpy().copy()) for group in live]
        self.memory = self.memory.next_window({site: live.index(own) for site, own in self.groups.items()}, ended)
        self.models = [self.models[group] for group in live]
        self.prototypes = {number: self.prototypes[group] for number, group in enumerate(live)}
        self.groups, self.summaries, self.quality, self.basis = {}, {}, {}, None
        self._holding_basis, self._recent = set(), set()
