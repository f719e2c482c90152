"""What releases are worth for a unit other than their own, and under another assumption about colluders.

Every claim is for adding, removing or changing one unit.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fedatlas.privacy import accounting
from fedatlas.privacy.accounting import Gaussian
from fedatlas.settings.privacy import ROWS_OF_A_TRANSACTION, UNITS, Colluders, Purpose, Unit, colluders_among


class Charge(NamedTuple):
    """`gaussian` holds for `unit`. If its noise was split, it holds while at most `colluders` of the cohort collude."""

    gaussian: Gaussian
    unit: Unit
    cohort: int = 1
    colluders: int | None = None
    #: Each example was one transaction. The noise then has no allowance for accounts' rows.
    of_transactions: bool = False

    def reach(self, claimed: Unit) -> float:
        """How far one `claimed` unit can move the release, in multiples of the sensitivity that it was noised for."""
        if self.of_transactions and self.unit == "transaction":
            return 1 if claimed in ("transaction", "row") else math.inf
        if (self.unit, claimed) == ("account", "transaction"):
            return ROWS_OF_A_TRANSACTION
        if UNITS.index(self.unit) > UNITS.index(claimed):
            return math.inf
        return 1 / ROWS_OF_A_TRANSACTION if self.unit == "transaction" != claimed else 1

    def gaussian_for(self, claimed: Unit, assumed: Colluders) -> Gaussian:
        """The release must protect `claimed`. With `assumed` None, only the site's own noise counts."""
        (noise, rate, steps), reach = self.gaussian, self.reach(claimed)
        if self.colluders is not None:
            honest = self.cohort - colluders_among(assumed, self.cohort)
            noise *= math.sqrt(min(honest / (self.cohort - self.colluders), 1))
        return Gaussian(noise / reach, rate if reach <= 1 else 1, steps)  # sampling is credited for one example only

    def sized_for_changes(self, purpose: Purpose) -> "Charge":
        """Restate a charge whose noise was sized for adding or removing a unit, as in ledgers before format 4.

        A changed unit can move the release further. Under `site`, and for a transaction between accounts, the noise was
        sized for a change already.
        """
        if self.unit == "site" or (self.unit == "transaction" and not self.of_transactions):
            return self
        further = math.sqrt(2) if purpose == "sums" else 2
        return self._replace(gaussian=self.gaussian._replace(noise=self.gaussian.noise / further))


def gaussians_for(charges: Iterable[Charge], unit: Unit, colluders: Colluders) -> list[Gaussian]:
    return [charge.gaussian_for(unit, colluders) for charge in charges]


def epsilon_for(charges: Iterable[Charge], unit: Unit, colluders: Colluders, delta: float) -> float:
    return accounting.epsilon(gaussians_for(charges, unit, colluders), delta)
