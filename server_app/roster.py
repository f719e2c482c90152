"""The sites of a job, and what has gone wrong with each."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import numpy as np

from fedatlas.errors import RunError
from fedatlas.protocol.messages import Arrays, Failure, Shapes, SiteInfo
from fedatlas.storage.results import SiteFailure


def needed(share: float, count: int) -> int:
    """Return how many of `count` make that share, and at least one."""
    return min(count, max(1, math.ceil(share * count - 1e-9)))


@dataclass
class Roster:
    say: Callable[[str], None]
    #: Every site that said hello, by name, in a fixed order.
    members: dict[str, SiteInfo] = field(default_factory=dict)
    failures: list[SiteFailure] = field(default_factory=list)
    #: Sites whose latest reply was a failure, with its reason.
    failing: dict[str, str] = field(default_factory=dict)
    updates: Counter[str] = field(default_factory=Counter)
    #: They have nothing more to give, so no round waits for them.
    out_of_budget: set[str] = field(default_factory=set)

    def fail(self, site: str, round_number: int, reason: str | Failure) -> None:
        reason = reason if isinstance(reason, str) else reason.reason
        if self.failing.get(site) != reason:
            self.say(f"{site} is left out of {f'round {round_number}' if round_number else 'the run'}: {reason}")
        self.failing[site] = reason
        self.failures.append(SiteFailure(site=site, round=round_number, reason=reason))

    def stop_if_all_failed(self, sites: Iterable[str], when: str) -> None:
        sites = list(sites)
        if all(site in self.failing for site in sites):
            raise RunError(f"Every site failed {when}.{self.reasons(sites)}")

    def require_quorum(self, sites: Collection[str], quorum: float, when: str) -> None:
        missing = [site for site in sites if site in self.failing]
        if quorum and len(sites) - len(missing) < needed(quorum, len(sites)):
            raise RunError(
                f"Only {len(sites) - len(missing)} of {len(sites)} sites took part {when}, and quorum={quorum:g} needs "
                f"{needed(quorum, len(sites))}. Missing: {', '.join(missing)}.{self.reasons(missing)}"
            )

    def reasons(self, sites: Iterable[str]) -> str:
        """A line for each of the first few causes, with the first site that it struck."""
        first_with_reason: dict[str, str] = {}
        for site in sites:
            first_with_reason.setdefault(self.failing[site], site)
        return "".join(f"\n  {site}: {reason}" for reason, site in list(first_with_reason.items())[:5])


def check_arrays(arrays: Arrays, shapes: Shapes) -> None:
    """Raise ValueError unless each named array is there, with its shape and finite numbers."""
    for name, shape in shapes.items():
        array = arrays.get(name)
        if array is None or array.shape != shape or array.dtype.kind not in "fiub":
            raise ValueError(f"misshapen {name}: expected shape {shape}, got {None if array is None else array.shape}")
        if not np.isfinite(array).all():
            raise ValueError(f"non-finite {name}")
