"""What the sites tell of how their models compare, and what the server makes of all their answers."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fedatlas.settings.base import StrictModel

GAIN_FIELD = "noised_gain"
#: Under differential privacy a site cuts its gain to this, either way. That bounds what any change of its data can do.
GAIN_BOUND = 0.1
#: Standard errors on each side of a 95% interval.
Z95 = 1.96

Name = Annotated[str, Field(pattern=r"^[a-z_]{1,20}$")]
Finite = Annotated[float, Field(ge=-1e15, le=1e15)]


class ValidationSums(StrictModel):
    """Sums over a site's validation rows, which add up across sites."""

    #: The models that need joining. The site's own model comes after them.
    names: tuple[Name, ...] = Field(min_length=1, max_length=16)
    #: The products of each two models' errors, from which the error of any blend follows.
    products: tuple[tuple[Finite, ...], ...]
    rows: int = Field(ge=0, le=10**12)
    #: Of the joint models' outputs with the labels, and the variance that it would have under shuffled labels.
    covariance: Finite
    null_variance: Finite = Field(ge=0)

    @model_validator(mode="after")
    def _need_a_square(self) -> Self:
        if {len(self.products), *map(len, self.products)} != {len(self.names) + 1}:
            raise ValueError("products needs a row and a column for each model")
        return self


class Gain(StrictModel):
    """A score with joining less the score without, and its standard error."""

    value: Finite
    error: Finite = Field(ge=0)

    @property
    def interval(self) -> tuple[float, float]:
        return self.value - Z95 * self.error, self.value + Z95 * self.error


class PooledGain(Gain):
    """The mean over `sites`. It is measured on test rows, or if it is `noised`, on validation rows."""

    sites: int = Field(ge=1)
    #: The standard deviation of the sites' true gains.
    spread: Finite = Field(ge=0)
    noised: bool = False


class Evidence(StrictModel):
    """What a site is told of the others."""

    #: The prior weight of each model that needs joining. What is left of 1 is for the site's own model.
    weights: dict[Name, Annotated[float, Field(ge=0, le=1)]] | None = Field(None, max_length=16)
    gain: PooledGain | None = None
