from typing import TYPE_CHECKING

from pydantic import Field

from fedatlas.models.sums_settings import SumsSettings
from fedatlas.settings.base import omissible

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


class LinearSettings(SumsSettings):
    #: The ridge penalty: the loss, summed over all examples, gains l2 / 2 times the squared slopes. 0 gives plain
    #: maximum likelihood. By default it is chosen by marginal likelihood.
    l2: float | None = Field(None, ge=0, le=1e12)
    #: Whether a number has one slope below its centre and another above. `auto` sets it under `privacy=dp`.
    knots: bool = omissible(False)

    def refusals(self, run: "Settings") -> dict[str, bool]:
        return super().refusals(run) | {
            "solves for all sites' examples at once: leave fraction at 1": run.fraction < 1,
            "spends a round on the inputs' means under privacy=dp, so it needs rounds=2 or more": bool(run.unit)
            and run.rounds < 2,
        }
