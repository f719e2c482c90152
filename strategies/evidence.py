"""How much a validation score must gain before a strategy leaves its special case, which is `fedadam`."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from fedatlas.protocol.messages import Score

#: In standard errors.
CLEAR_GAIN = 1.5
#: The standard error of the difference of two models' scores on n labels is about this over √n. Two like models
#: disagree on about a tenth of the labels, and a ranking metric rests on the few positives.
_ACCURACY_SPREAD, _OTHER_SPREAD = 0.3, 1.0


class Validation(NamedTuple):
    """The plain mean of the sites' validation scores, and the standard error of its difference from another model's."""

    score: float
    error: float

    @classmethod
    def of(cls, scores: Iterable[Score], metric: str) -> Self | None:
        """None if no site has a score."""
        known = [(one.value, max(one.count, 1)) for one in scores if one.value is not None]
        if not known:
            return None
        spread = _ACCURACY_SPREAD if metric == "accuracy" else _OTHER_SPREAD
        error = spread * math.sqrt(sum(1 / count for _, count in known)) / len(known)
        return cls(sum(value for value, _ in known) / len(known), error)
