"""From noise to ε and back.

Gaussian releases without sampling compose to exactly one Gaussian release, whose ε has a closed form (Balle and Wang
2018). Anything with sampling goes to Opacus's Rényi accountant, which is imported only then. It accounts for adding or
removing a unit, so a change is counted as a removal and an addition (Mironov 2017, Corollary 4).
"""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from scipy.special import log_ndtr

_RDP_ORDERS = (1.5, 2, 2.5, 3, 3.5, 4, 4.5, *range(5, 17), 20, 24, 32, 48, 64, 128)
#: Below this much noise the RDP series converges too slowly, and sampling earns no credit.
_MIN_SAMPLED_NOISE = 0.1
_SIGNIFICANT_DIGITS = 6


class Gaussian(NamedTuple):
    """`steps` releases, each of a Poisson sample at `rate`, with noise of `noise` times the sensitivity to a change.

    Only sums of gradients are sampled, and adding or removing a unit moves those half as far as changing it.
    """

    noise: float
    rate: float
    steps: int


def epsilon(releases: Iterable[Gaussian], delta: float) -> float:
    """Return the ε of releases that were planned in advance. It is exact without sampling, and else an upper bound."""
    releases = merged(releases)
    unsampled = gaussian_epsilon(strength(releases), delta)
    return unsampled if all(one.rate == 1 for one in releases) else min(unsampled, rdp_epsilon(releases, delta))


def merged(releases: Iterable[Gaussian]) -> tuple[Gaussian, ...]:
    steps: Counter[tuple[float, float]] = Counter()
    for release in releases:
        steps[release.noise, release.rate] += release.steps
    return tuple(Gaussian(noise, rate, count) for (noise, rate), count in sorted(steps.items()) if count)


def strength(releases: Iterable[Gaussian]) -> float:
    """μ: the releases, sampling aside, are together one release with noise 1/μ."""
    return math.sqrt(sum(release.steps / release.noise**2 for release in releases))


def gaussian_epsilon(mu: float, delta: float) -> float:
    if mu == 0 or _holds(0, delta, mu):
        return 0.0
    return _smallest(lambda candidate: _holds(candidate, delta, mu), mu)


def gaussian_noise(target: float, delta: float) -> float:
    """The least noise that makes one release (target, δ)-private."""
    return _smallest(lambda noise: _holds(target, delta, 1 / noise), 1.0)


def sampled_noise(target: float, delta: float, rate: float, steps: int, others: tuple[Gaussian, ...]) -> float:
    """The least noise, to 0.2%, that keeps these steps and `others` together within (target, δ)."""
    unsampled = math.sqrt(steps / (gaussian_noise(target, delta) ** -2 - strength(others) ** 2))
    if rate == 1 or unsampled <= _MIN_SAMPLED_NOISE:
        return rounded_up(unsampled)

    def fits(noise: float) -> bool:
        return epsilon([*others, Gaussian(rounded_up(noise), rate, steps)], delta) <= target

    return rounded_up(_smallest(fits, unsampled, 0.002))


def rdp_epsilon(releases: Iterable[Gaussian], delta: float, order: float | None = None) -> float:
    """Opacus's Rényi bound, at one order or at the best of many."""
    from opacus.accountants.analysis.rdp import get_privacy_spent

    orders = _RDP_ORDERS if order is None else (order,)
    if not (releases := merged(releases)):
        return 0.0
    totals = [sum(one.steps * _rdp(one.noise, one.rate, alpha) for one in releases) for alpha in orders]
    with _quiet():
        return max(0.0, float(get_privacy_spent(orders=list(orders), rdp=totals, delta=delta)[0]))


def rounded_up(value: float) -> float:
    if value == 0 or not math.isfinite(value):
        return value
    exponent = math.floor(math.log10(value)) - _SIGNIFICANT_DIGITS + 1
    nearest = round(value / 10.0**exponent)
    return next(one for one in (float(f"{nearest + more}e{exponent}") for more in (0, 1)) if one >= value)


@lru_cache(maxsize=4096)
def _rdp(noise: float, rate: float, order: float) -> float:
    """The Rényi divergence of one step at this order, for a changed unit."""
    from opacus.accountants.analysis.rdp import compute_rdp

    unsampled = order / (2 * noise**2)
    if rate == 1 or noise < _MIN_SAMPLED_NOISE:
        return unsampled
    removal, addition = compute_rdp(q=rate, noise_multiplier=2 * noise, steps=1, orders=[2 * order, 2 * order - 1])
    return min(unsampled, float((order - 0.5) / (order - 1) * removal + addition))


def _holds(target: float, delta: float, mu: float) -> bool:
    """Whether Φ(μ/2 - ε/μ) - e^ε Φ(-μ/2 - ε/μ) ≤ δ, in logarithms so that a huge ε does not overflow."""
    first = float(log_ndtr(mu / 2 - target / mu))
    gap = target + float(log_ndtr(-mu / 2 - target / mu)) - first
    # Where rounding hides the gap, the first term alone is still an upper bound.
    return first + (math.log(-math.expm1(gap)) if gap < 0 else 0) <= math.log(delta)


def _smallest(passes: Callable[[float], bool], start: float, tolerance: float = 1e-10) -> float:
    """Bisection on a test that passes from some positive value up. The answer always passes."""
    high, stride = start, 2.0
    while not passes(high):
        high *= stride
    low = high / stride
    while low > 1e-300 and passes(low):
        high, low, stride = low, low / stride, stride**1.5
    while high > low * (1 + tolerance):
        middle = math.sqrt(low) * math.sqrt(high)
        low, high = (low, middle) if passes(middle) else (middle, high)
    return high


@contextmanager
def _quiet() -> Iterator[None]:
    """Opacus warns of log(0) at a rate of 1, and of a best order at the end of its list. Neither loosens a bound."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
