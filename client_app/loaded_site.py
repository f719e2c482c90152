"""A site's data in memory, with the learner that works on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedatlas.client_app.across.step import RECEIVED_KEY, received_in
from fedatlas.client_app.dp.blog_noise import PerturbedTrainer
from fedatlas.client_app.dp.data_rules import dataset_to_load, refuse_unfit
from fedatlas.client_app.dp.own_columns import as_confirmed
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.client_app.host import Host
from fedatlas.client_app.label_notes import with_label_notes
from fedatlas.client_app.learners.base import Learner
from fedatlas.client_app.learners.describer import Describer
from fedatlas.client_app.learners.gradient import GradientLearner
from fedatlas.client_app.learners.linear import LinearLearner
from fedatlas.client_app.learners.private import PrivateLearner
from fedatlas.client_app.learners.refresher import Refresher
from fedatlas.client_app.learners.rules import RulesLearner
from fedatlas.client_app.learners.sums import SumsLearner
from fedatlas.client_app.learners.trees import TreeLearner
from fedatlas.client_app.site_cache import cache
from fedatlas.client_app.store import Store
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Graph, Place, SiteData
from fedatlas.datasets import sources
from fedatlas.evaluation.folds import left_out
from fedatlas.privacy.policy import Policy
from fedatlas.settings.dataset import DatasetSettings, DataSpec
from fedatlas.settings.privacy import BlogNoiseSettings
from fedatlas.settings.run import Settings

#: A site's tensors, transposes and part of a stack, as multiples of its raw features, and what else it holds in bytes.
_DENSE_OVERHEAD, _SPARSE_OVERHEAD, _BYTES_AN_EDGE, _FIXED_BYTES = 3, 7, 64, 100_000
SUMS_LEARNERS: dict[str, type[SumsLearner]] = {"trees": TreeLearner, "linear": LinearLearner, "rules": RulesLearner}


@dataclass
class LoadedSite:
    dataset: DatasetSettings
    place: Place
    data: SiteData
    learner: Learner | None = None
    #: The digest of what the other sites have sent, as it is in `data`.
    heard: bytes = b""

    def take_in(self, store: Store) -> None:
        """Apply what has crossed from the other sites, if the store has something newer than the loaded data."""
        stored = store.get(RECEIVED_KEY) if self.data.cross_site else {}
        if self.data.cross_site and stored and stored["digest"].tobytes() != self.heard:
            self.learner, self.heard = None, stored["digest"].tobytes()
            self.data.cross_site.apply(received_in(store))

    def new_learner(self, settings: Settings, centre: np.ndarray | None) -> Learner:
        self.learner = None  # its memory goes first
        data = sources.load_pooled(self.dataset, self.place) if settings.strategy.pools_data else self.data
        if settings.refresh:
            self.learner = Refresher(settings)
        elif settings.describe:
            self.learner = Describer(settings, self.data)
        elif not settings.model.by_gradient:
            self.learner = SUMS_LEARNERS[settings.model.name](settings, data, self.data)
        elif settings.unit:
            self.learner = PrivateLearner(release_trainer(settings, data), data)
        else:
            trainer_class = PerturbedTrainer if isinstance(settings.privacy, BlogNoiseSettings) else Trainer
            self.learner = GradientLearner(trainer_class(settings, data, centre), self.data)
        return self.learner

    def learner_for(self, settings: Settings, centre: np.ndarray | None) -> Learner:
        if self.learner is None or not (self.learner.settings is settings or self.learner.settings == settings):
            return self.new_learner(settings, centre)
        self.learner.settings = settings  # the next request's are the same object, which is quick to compare
        return self.learner

    @cached_property
    def _data_bytes(self) -> int:
        graphs = {split.graph for split in (self.data.train, self.data.val, self.data.test)}
        overhead = _DENSE_OVERHEAD if isinstance(self.data.train.graph.features, np.ndarray) else _SPARSE_OVERHEAD
        sizes = (_BYTES_AN_EDGE * graph.edges.shape[1] + overhead * _values(graph).nbytes for graph in graphs)
        return _FIXED_BYTES + sum(sizes)

    def size_in_bytes(self) -> int:
        return self.learner.size_in_bytes(self._data_bytes) if self.learner else self._data_bytes


def spec_for(settings: Settings, data: SiteData) -> DataSpec:
    """The layout that the site tells the server."""
    return data.spec if settings.model.by_gradient else SUMS_LEARNERS[settings.model.name].spec_for(settings, data)


def _values(graph: Graph) -> np.ndarray:
    return graph.features if isinstance(graph.features, np.ndarray) else graph.features.data


def load_site(job: str, host: Host, settings: Settings, policy: Policy | None) -> LoadedSite:
    site = cache().get(job, host.key)
    if not (site and site.learner and site.learner.settings is settings):
        dataset, place = host.locate(dataset_to_load(settings), settings)
        if site is None or (site.dataset, site.place) != (dataset, place):
            data = as_confirmed(dataset, host.load(dataset, place), policy)
            site = LoadedSite(
                dataset, place, left_out(data) if settings.leave_out == place.index else with_label_notes(data)
            )
        site.place = place  # with this request's disk
        refuse_unfit(settings, site.data)
    cache().keep(host.key, site, settings.runtime.cache_gb * 1e9)
    return site
