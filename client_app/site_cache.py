"""What a worker process keeps between messages so as to load each site once. All of it can be rebuilt."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from fedatlas.client_app.loaded_site import LoadedSite

Value = TypeVar("Value")


class SiteCache(threading.local):
    """The latest job's sites. Each thread has its own, since a trainer is scratch space."""

    def __init__(self) -> None:
        #: So many workers on this machine divide `runtime.cache_gb` among them.
        self.sharers = 1
        #: The share of its budget that is in use.
        self.fullness = 0.0
        self._job = ""
        self.clear()

    def clear(self) -> None:
        self._sites: dict[Hashable, tuple[LoadedSite, int]] = {}
        self._shared: tuple[Hashable, Any, int] = None, None, 0
        self._size = 0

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
        self.fullness = self._size * self.sharers / (budget + 1)

    def shared(self, key: Hashable, make: Callable[[], Value], size: int) -> Value:
        """Return a value of `size` bytes that the job's sites would all work out alike. Only the latest is kept."""
        if self._shared[0] != key:
            self._shared, self._size = (key, make(), size), self._size + size - self._shared[2]
        return cast(Value, self._shared[1])


_of_the_process, _of_a_run = SiteCache(), ContextVar[SiteCache]("site cache")


def cache() -> SiteCache:
    return _of_a_run.get(_of_the_process)


@contextmanager
def own_cache() -> Iterator[None]:
    """For a run in this process, beside which there may be others."""
    token = _of_a_run.set(SiteCache())
    try:
        yield
    finally:
        _of_a_run.reset(token)
