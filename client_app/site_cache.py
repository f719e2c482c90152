"""What a worker process keeps between messages so as to load each site once. All of it can be rebuilt."""

import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedatlas.client_app.loaded_site import LoadedSite


class SiteCache(threading.local):
    """The latest job's sites. Each thread has its own, since a trainer is scratch space."""

    def __init__(self) -> None:
        #: So many workers on this machine divide `runtime.cache_gb` among them.
        self.sharers = 1
        self._job, self._size = "", 0
        self._sites: dict[Hashable, tuple[LoadedSite, int]] = {}

    def get(self, job: str, key: Hashable) -> "LoadedSite | None":
        if job != self._job:
            self._job = job
            self.clear()
        return self._sites.get(key, (None, 0))[0]

    def keep(self, key: Hashable, site: "LoadedSite", budget: float) -> None:
        """Cache a site, and drop the newest others if over budget.

        The oldest would be needed next, as sites take turns.
        """
        size = site.size_in_bytes()
        self._size += size - self._sites.get(key, (None, 0))[1]
        self._sites[key] = site, size
        while self._size > budget / self.sharers and len(self._sites) > 1:
            self._size -= self._sites.pop(next(other for other in reversed(self._sites) if other != key))[1]

    def clear(self) -> None:
        self._sites, self._size = {}, 0


cache = SiteCache()
