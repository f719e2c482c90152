"""What a worker process keeps between messages so as to load each site once. All of it can be rebuilt."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from client_app.trainer import Trainer
from fedatlas_core.data import sources
from fedatlas_core.data.graph import Place, SiteData
from fedatlas_core.protocol.settings import Settings

CACHE_BYTES = 2 * 2**30
#: A site's tensors, transposes and scratch space, as a multiple of its raw arrays.
_OVERHEAD = 6


@dataclass
class Workshop:
    """One site in one job."""

    settings: Settings
    place: Place
    data: SiteData
    trainer: Trainer | None = None

    def equip(self, settings: Settings, centre: np.ndarray | None) -> Trainer:
        """Build the trainer, once the job's settings are final."""
        pooled = settings.strategy.pools_data
        self.settings = settings
        self.trainer = Trainer(
            settings, sources.load_pooled(settings.dataset, self.place) if pooled else self.data, centre
        )
        return self.trainer

    @cached_property
    def data_bytes(self) -> int:
        graphs = {split.graph for split in (self.data.train, self.data.val, self.data.test)}
        return _OVERHEAD * sum(graph.edges.nbytes + graph.features.data.nbytes for graph in graphs)

    def size_in_bytes(self) -> int:
        return self.data_bytes + (3 * self.trainer.parameters.values.nbytes if self.trainer else 0)


class _Cache(threading.local):
    """The latest job's workshops, oldest use first. Each thread has its own, since a trainer is scratch space."""

    def __init__(self) -> None:
        self.job = ""
        self.workshops: OrderedDict[int, Workshop] = OrderedDict()


_cache = _Cache()


def workshop_for(job: str, index: int, read_settings: Callable[[], Settings]) -> Workshop:
    if job != _cache.job:
        forget_workshops()
        _cache.job = job
    workshops = _cache.workshops
    if index not in workshops:
        settings = read_settings()
        place = Place(index, settings.site_count, settings.seed, Path(settings.data_root))
        workshops[index] = Workshop(settings, place, sources.load_site(settings.dataset, place))
        excess = sum(workshop.size_in_bytes() for workshop in workshops.values()) - CACHE_BYTES
        while excess > 0 and len(workshops) > 1:
            excess -= workshops.popitem(last=False)[1].size_in_bytes()
    workshops.move_to_end(index)
    return workshops[index]


def forget_workshops() -> None:
    _cache.workshops.clear()
