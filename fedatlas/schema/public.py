"""A drafted schema is public, so it holds only values that many people share, and rounded scales that no few decide."""

import math

import numpy as np

from fedatlas.schema.definition import Scale

FEWEST_PEOPLE = 20
#: How far a value may lie beyond the range that many people span, in lengths of that range.
_REACH = 3
_LARGEST = 1e60


def count_people(groups: np.ndarray, people: np.ndarray, size: int) -> np.ndarray:
    """How many different people each of `size` groups has. Group -1 is passed over."""
    width = int(people.max(initial=0)) + 1
    pairs = np.sort((groups.astype(np.int64) * width + people)[groups >= 0])  # `np.unique` hashes, far more slowly
    return np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // width, minlength=size)


def are_many(people: np.ndarray) -> bool:
    return any(len(np.unique(some)) >= FEWEST_PEOPLE for some in (people[:1000], people))


def scale_of(values: np.ndarray, people: np.ndarray) -> Scale:
    """Mean and deviation without the wildest values. Of too few people, only the order of magnitude."""
    known = ~np.isnan(values)
    values, people = values[known].clip(-_LARGEST, _LARGEST), people[known]
    if not are_many(people):
        return _magnitude(values)
    tamed = _fenced(values, people)
    deviation = float(tamed.std())
    if deviation <= 1e-9 * float(np.abs(tamed).max()):
        if not are_many(people[np.isclose(values, tamed[0], rtol=1e-6, atol=0)]):
            return _magnitude(values)
        center = rounded(float(tamed[0]), 6)
        return Scale(center=center, spread=max(1.0, rounded(abs(center) / 10, 1)))
    spread = rounded(deviation, 2)
    return Scale(center=round(float(tamed.mean()), 1 - math.floor(math.log10(spread))) + 0.0, spread=spread)


def number_scale(values: np.ndarray, people: np.ndarray) -> dict[str, object]:
    """A log scale where it shortens long tails, as it does for amounts of money."""
    if len(np.unique(values)) > 5 and are_many(people[values != 0]):
        unit = log_unit(values, people, 0.1)
        logs = signed_log(values, unit)
        if _kurtosis(values) > max(6, 1.5 * _kurtosis(logs)):
            return {"scale": "log", "unit": unit, **scale_of(logs, people).model_dump()}
    return scale_of(values, people).model_dump()


def log_unit(values: np.ndarray, people: np.ndarray, quantile: float) -> float:
    """A small size, to one digit."""
    sizes, people = np.abs(values[values != 0]), people[values != 0]
    if not are_many(people):
        return _magnitude(sizes).spread
    return rounded(max(float(np.quantile(sizes, quantile)), _shared_range(sizes, people)[0] / 10), 1)


def signed_log(values: np.ndarray, unit: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.sign(values) * np.log1p(np.abs(values) / unit)


def rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _magnitude(values: np.ndarray) -> Scale:
    size = float(np.median(np.abs(values))) if len(values) else 0.0
    return Scale(center=0.0, spread=10.0 ** round(math.log10(max(size, 1 / _LARGEST))) if size else 1.0)


def _shared_range(values: np.ndarray, people: np.ndarray) -> tuple[float, float]:
    """The ends that 20 people reach or pass, or a quarter of the people if there are under 80."""
    order = np.argsort(values, kind="stable")
    ends = []
    for rows in (order, order[::-1]):
        firsts = np.unique(people[rows], return_index=True)[1]
        ends.append(float(values[rows[np.sort(firsts)[min(FEWEST_PEOPLE, len(firsts) // 4) - 1]]]))
    return ends[0], ends[1]


def _fenced(values: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Sorted, so that the order of rows changes no sum."""
    low, high = _shared_range(values, people)
    return _tamed(np.sort(values)).clip(low - _REACH * (high - low), high + _REACH * (high - low))


def _tamed(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [0.001, 0.999], method="nearest")
    return np.clip(np.clip(values, low, high) if high > low else values, -_LARGEST, _LARGEST)


def _kurtosis(values: np.ndarray) -> float:
    values = _tamed(values)
    return float((((values - values.mean()) / (values.std() or 1)) ** 4).mean())
