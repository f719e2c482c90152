"""Updates as whole numbers, which masks can hide. A payload is the weighted update, its weight, and a 1 to count it."""

from collections.abc import Sequence

import numpy as np

from fedatlas.errors import DivergedError
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings

MASKED_FIELD = "masked_update"
TRAILER = 2
#: Under DP, whole steps in one clip norm. Rounding then adds next to nothing to the sensitivity.
STEPS_PER_CLIP = 2**24
#: In a noised table of counts, whose cells have 32 bits.
STEPS_PER_COUNT = 2**9
#: In the totals that come of it. That is still far finer than their noise.
UNITS_PER_COUNT = 8
_PLAIN_STEP, _WEIGHT_STEP, _FRACTION_STEP = 2.0**-30, 2.0**-12, 2.0**-40


def step_of(settings: Settings, round_number: int) -> float:
    """What one whole step is worth in a weighted update. Under DP-SGD a payload is a sum of gradients."""
    privacy = settings.privacy
    if not isinstance(privacy, DpSettings):
        return _PLAIN_STEP
    as_it_is = privacy.unit == "site" or not settings.model.by_gradient
    rate = 1.0 if as_it_is else -settings.strategy.local_lr * settings.pace(round_number)
    return rate * privacy.clip / STEPS_PER_CLIP / privacy.sample_rate


def whole_steps(values: np.ndarray, step: float, cohort: int) -> np.ndarray:
    steps = np.rint(values.astype(np.float64) / step)
    if not np.abs(steps).max(initial=0) < 2**62 / cohort:  # the sum would wrap round
        raise DivergedError
    return steps.astype(np.int64)


def payload(steps: np.ndarray, weight: float) -> np.ndarray:
    return np.concatenate([steps, np.array([round(weight / _WEIGHT_STEP), 1], np.int64)])


def mean_of(payloads: Sequence[np.ndarray], step: float) -> tuple[np.ndarray, float] | None:
    """The weighted mean update and the sum of the weights, or None if the masks do not cancel."""
    total = np.zeros_like(payloads[0])
    for one in payloads:
        total += one
    total = total.view(np.int64)
    weight = float(total[-2]) * _WEIGHT_STEP
    if total[-1] != len(payloads) or weight <= 0:
        return None
    return (total[:-TRAILER] * (step / weight)).astype(np.float32), weight


def as_limbs(values: np.ndarray, cohort: int) -> np.ndarray:
    """Sums of any size, with all their digits: first the whole parts, and then the fractions in steps."""
    whole = np.rint(values)
    return np.concatenate([whole_steps(whole, 1, cohort), whole_steps(values - whole, _FRACTION_STEP, cohort)])


def from_limbs(limbs: np.ndarray) -> np.ndarray:
    whole, fractions = np.split(limbs, 2)
    return np.asarray(whole + fractions * _FRACTION_STEP)
