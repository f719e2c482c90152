"""Privacy settings, and what a site says of the budget that a job has spent."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedatlas.settings.base import StrictModel, omissible

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings

Unit = Literal["site", "entity", "node", "record", "transaction", "account", "row"]
#: Strongest first. `privacy.claims` says what a release under one of them is worth for each other.
UNITS: tuple[Unit, ...] = ("site", "entity", "node", "record", "transaction", "account", "row")
UNIT_MEANINGS: Mapping[Unit, str] = {
    "site": "all of a site's data",
    "entity": "one person, with all their rows, labels and links",
    "node": "one node, with its own columns, its label and all its edges",
    "record": "one row, image, whole graph or fact, with its label",
    "transaction": "one transaction",
    "account": "one account's row, which holds its own columns, its label and summaries of its transactions",
    "row": "one example's label",
}
#: The units under which an example's row also holds the summaries of its own transactions.
ACCOUNT_UNITS: frozenset[Unit] = frozenset({"account", "transaction"})
#: With these, the one under which it also holds a person's links to public codes.
OWN_ROW_UNITS: frozenset[Unit] = frozenset({"entity", *ACCOUNT_UNITS})
#: The units under which shared training reads one row for each example, and passes no message along an edge.
EDGELESS_UNITS: frozenset[Unit] = frozenset({"node", "record", *OWN_ROW_UNITS})
#: Between accounts, a transaction changes the rows of both its ends.
ROWS_OF_A_TRANSACTION = 2
#: Rare positives need more of the clip norm than the negatives do.
_NEGATIVE_WEIGHTS: Mapping[Unit, float] = {"entity": 0.3, "account": 0.03, "transaction": 0.03}

#: How many sites of a cohort may side with the server: a number, half of the cohort, or with None all the others.
Colluders = Annotated[int, Field(ge=0, le=10_000)] | Literal["half"] | None
Purpose = Literal["update", "summary", "upload", "metric", "gain", "sums", "letters"]
#: The ways to release with no guarantee. `test-noise` is `dp` with a fixed noise seed.
Unprotected = Literal["off", "blog-noise", "test-noise"]
#: What a site lets the server know of its scores.
ScoresFrom = Literal["simulation", "exact", "noised", "withheld"]

DEFAULT_DELTA = 1e-5


def safe_delta(size: int) -> float:
    """A power of ten that is at most the default, and at most 1 / (10 × size)."""
    return min(DEFAULT_DELTA, float(f"1e{-math.ceil(math.log10(10 * max(size, 1)))}"))


def colluders_among(assumed: Colluders, cohort: int) -> int:
    """How many of a site's peers are taken to collude in a cohort of this size."""
    if assumed is None:
        return cohort - 1
    return min(cohort // 2 if assumed == "half" else assumed, cohort - 1)


def smallest_cohort(assumed: Colluders) -> int:
    """With two sites that do not collude, neither's update can be told from the sum."""
    return max(3, assumed + 2) if isinstance(assumed, int) else 3


class PrivacySettings(StrictModel):
    """As it stands, it is `privacy=off`."""

    is_on: ClassVar[bool] = False

    name: str = "off"
    #: With `secure` the sites mask their updates, so that the server learns only each group's sum.
    aggregation: Literal["plain", "secure"] = omissible("plain")
    #: `secure`: how many sites of a cohort may side with the server, as a number or `half`, rounded down. With null,
    #: each site adds all of its noise itself. By default it is `half` under `dp`, and otherwise 1.
    colluders: Colluders = omissible(1)

    @field_validator("colluders", mode="before")
    @classmethod
    def _need_a_count(cls, value: Any) -> Any:
        if value not in (None, "half") and (type(value) is not int or value < 0):
            raise ValueError(f"needs a number of sites, half or null, got {value!r}.")
        return value

    @model_validator(mode="before")
    @classmethod
    def _point_to_dp(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields and key in DpSettings.model_fields:
                raise ValueError(f"'{key}' has no effect with privacy={values.get('name', 'off')}: add privacy=dp.")
        return values

    @model_validator(mode="after")
    def _refuse_colluders_without_masks(self) -> Self:
        if "colluders" in self.model_fields_set and not self.is_masked:
            raise ValueError("colluders has no effect without masks: add privacy.aggregation=secure.")
        return self

    @property
    def is_masked(self) -> bool:
        return self.aggregation == "secure"

    @property
    def smallest_cohort(self) -> int:
        return smallest_cohort(self.colluders) if self.is_masked else 1

    @property
    def unprotected(self) -> Unprotected | None:
        """Why what is released has no guarantee, if it has none."""
        return "off"

    def validate_for(self, run: "Settings") -> None:
        if not run.is_masked:
            return
        strategy, sites = run.strategy, run.sites or run.dataset.fixed_site_count()
        refused = {
            f"{strategy.name} needs each site's own update": strategy.needs_each_update,
            f"{strategy.name} puts all sites' data in one place": strategy.pools_data,
            "Masks cancel only among updates of one round, and aggregation=async mixes them": run.aggregation
            == "async",
            "Masks must cover every entry, and strategy.top_k sends only some": strategy.top_k < 1,
        }
        for reason, applies in refused.items():
            if applies:
                raise ValueError(f"{reason}, so it cannot run with privacy.aggregation=secure.")
        if sites and sites < self.smallest_cohort:
            raise ValueError(self.too_few_sites(sites))

    def too_few_sites(self, count: int) -> str:
        return (
            f"Secure aggregation needs at least 3 sites, and 2 more than privacy.colluders. That is "
            f"{self.smallest_cohort}, and there are {count}."
        )

    def anchored(self, folder: Path) -> Self:
        return self


class NoisedSettings(PrivacySettings):
    is_on = True

    #: A policy file for every simulated site. A `policy.yaml` in a site's own folder comes first, and binds
    #: `privacy=off` too. A real site reads only its own.
    policy: str | None = None

    def anchored(self, folder: Path) -> Self:
        return self.model_copy(update={"policy": self.policy and str(folder / Path(self.policy).expanduser())})


class BlogNoiseSettings(NoisedSettings):
    """Noise of a fixed size on values that nothing bounds. It gives no guarantee."""

    name: str = "blog-noise"
    #: The standard deviation of the Gaussian noise on updates.
    update_std: float = Field(0.01, ge=0, le=1e6)
    #: The scale of the Laplace noise on structure features, and on FedDK's descriptor.
    structure_scale: float = Field(0.1, ge=0, le=1e6)

    @property
    def unprotected(self) -> Unprotected | None:
        return "blog-noise"


class Terms(StrictModel):
    """What one site asks for, of the settings that may be left open."""

    unit: Unit
    delta: float = Field(gt=0, lt=1)
    #: If the model is open and the data is no graph: how many coefficients a linear model would have.
    coefficients: int | None = omissible(None, ge=1)


class DpSettings(NoisedSettings):
    name: str = "dp"
    #: The total for the run at each site, for adding, removing or changing one unit. The noise follows from it.
    epsilon: float = Field(8.0, gt=0, le=1e9)
    #: By default it is the smallest δ that any site's policy asks for. A simulated site with no policy goes by its true
    #: size.
    delta: float = Field(DEFAULT_DELTA, gt=0, lt=1)
    #: What ε protects. By default it follows from the schema, and real sites are asked for theirs.
    unit: Unit = "node"
    #: The keys that the user left to the sites' own terms. The run sets it, and empties it once it has asked them.
    open: tuple[Literal["unit", "delta", "model", "gain_share"], ...] = omissible(())
    #: The L2 bound on one example's or one entity's gradient, or under `site` on the whole update. By default it is
    #: 0.5, or 0.25 under `transaction`, and 0.05 or 0.1 for links.
    clip: float = Field(0.5, ge=1e-3, le=1e6)
    #: With two classes and a ranking metric: the weight of a negative example's loss, before clipping. By default it is
    #: 1, or 0.03 under `account` and `transaction`, and 0.3 under `entity`.
    negative_weight: float | None = omissible(None, ge=1e-6, le=1)
    #: Each example takes part in a step with this chance, by Poisson sampling.
    sample_rate: float = Field(1.0, ge=1e-6, le=1)
    #: The part of the budget for a strategy's summaries, if it has any.
    summary_share: float = Field(0.1, ge=1e-3, le=0.5)
    #: Whether each site is asked for one noised test score. Its policy decides whether it is sent. With rare positives
    #: it is mostly noise.
    metrics: bool = False
    #: The part of the budget for that score.
    metrics_share: float = Field(0.05, ge=1e-3, le=0.4)
    #: The part of the budget for each site's gain from joining. At 0 none is sent. By default it is from 0.01 to 0.25,
    #: by ε and the number of sites.
    gain_share: float = omissible(0, ge=0, le=0.3)
    #: What a simulated site declares when it has no policy. It is not the true count, which would leak.
    declared_size: int = Field(1000, ge=1, le=10**12)
    #: The steps of each try at fine-tuning, and at training alone, at the site.
    tuning_steps: int = Field(60, ge=1, le=100_000)
    #: The noise is sized for this many rounds, so that a shorter trial spends only its part of `epsilon`. By default it
    #: is `rounds`.
    planned_rounds: int | None = omissible(None, ge=1, le=1_000_000)
    #: `secure`: how many rounds may be repeated after a site drops out. Each is charged, so the noise allows for them.
    spare_attempts: int = omissible(3, ge=0, le=1_000_000)
    #: Simulation only: makes the noise repeatable, and so voids the guarantee.
    test_noise_seed: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _refuse_sampling_of_sites(self) -> Self:
        if self.unit == "site" and self.sample_rate < 1:
            raise ValueError("sampling examples hides nothing under unit=site: leave sample_rate at 1.")
        if self.summary_share + self.metrics_share + self.gain_share > 0.95:
            raise ValueError("summary_share, metrics_share and gain_share leave too little for training.")
        if self.unit == "transaction" and self.sample_rate < 1:
            raise ValueError("a transaction may be in two rows, so sampling earns no credit: leave sample_rate at 1.")
        return self

    def settled(self, asked: Sequence[Terms]) -> Self:
        """A copy in which each open key has the strictest value that any site asks for."""
        unit = min((terms.unit for terms in asked), key=UNITS.index, default=self.unit)
        strictest = {"unit": unit, "delta": min([self.delta, *(terms.delta for terms in asked)])}
        return self.model_copy(update={key: strictest[key] for key in strictest if key in self.open} | {"open": ()})

    @property
    def weight_of_negatives(self) -> float:
        return self.negative_weight or _NEGATIVE_WEIGHTS.get(self.unit, 1)

    @property
    def assumed_colluders(self) -> Colluders:
        """None unless the noise is split between sites."""
        return self.colluders if self.is_masked else None

    def validate_for(self, run: "Settings") -> None:
        super().validate_for(run)
        strategy = run.strategy
        if self.planned_rounds and self.planned_rounds < run.rounds:
            raise ValueError(f"privacy.planned_rounds={self.planned_rounds} is fewer than rounds={run.rounds}.")
        one_gradient = (strategy.local_steps, strategy.local_optimizer) == (1, "sgd") or not run.model.by_gradient
        if run.is_masked and self.unit != "site" and not one_gradient:
            raise ValueError(
                "Under secure aggregation with privacy=dp a round is one gradient, since only the sum has all its "
                "noise: set strategy.local_steps=1 and strategy.local_optimizer=sgd."
            )

    @property
    def unprotected(self) -> Unprotected | None:
        return None if self.test_noise_seed is None else "test-noise"


PRIVACY_KINDS: Mapping[str, type[PrivacySettings]] = {
    "off": PrivacySettings,
    "dp": DpSettings,
    "blog-noise": BlogNoiseSettings,
}


class Guarantee(StrictModel):
    unit: Unit
    epsilon: float = Field(ge=0)
    delta: float = Field(gt=0, lt=1)
    #: With split noise: how many colluding sites `epsilon` withstands, and the ε if all the others collude.
    colluders: Colluders = omissible(None)
    epsilon_without_trust: float | None = omissible(None, ge=0)
    #: False in results that were stored while ε was only for adding or removing a unit.
    covers_changes: bool = omissible(False)
