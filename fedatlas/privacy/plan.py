"""Every release that a job may make, and its noise. It is fixed before round 1 and depends on no data."""

import math
from collections.abc import Sequence
from functools import lru_cache

from pydantic import Field

from fedatlas.privacy import accounting
from fedatlas.privacy.accounting import Gaussian
from fedatlas.privacy.claims import Charge, epsilon_for
from fedatlas.protocol.evidence import GAIN_BOUND
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.privacy import (
    ROWS_OF_A_TRANSACTION,
    Colluders,
    DpSettings,
    Guarantee,
    Purpose,
    Unit,
    colluders_among,
    smallest_cohort,
)
from fedatlas.settings.run import Settings

MASKED_PURPOSES: tuple[Purpose, ...] = ("update", "sums", "gain")


class Allowance(StrictModel):
    purpose: Purpose
    noise: float = Field(gt=0)
    rate: float = Field(gt=0, le=1)
    steps: int = Field(ge=1)

    @property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.noise, self.rate, self.steps)


class Plan(StrictModel):
    unit: Unit
    delta: float = Field(gt=0, lt=1)
    allowances: tuple[Allowance, ...]
    #: If the update's noise is split between sites: how many of them may collude.
    colluders: Colluders = omissible(None)
    #: Each example is one transaction.
    of_transactions: bool = omissible(False)
    #: False in ledgers before format 4, whose noise was sized for adding or removing a unit.
    covers_changes: bool = omissible(False)

    @property
    def rows_a_unit(self) -> int:
        """How many clipped contributions one unit can change."""
        return ROWS_OF_A_TRANSACTION if self.unit == "transaction" and not self.of_transactions else 1

    def allowance(self, purpose: Purpose) -> Allowance | None:
        return next((one for one in self.allowances if one.purpose == purpose), None)

    @property
    def releases(self) -> list[Gaussian]:
        return [one.gaussian for one in self.allowances]

    def variance_of_sum(self, sites: float) -> float:
        """Return the noise's variance in the sum of so many sites' updates, in multiples of the planned one."""
        cohort = max(round(sites), 1)
        return sites / (cohort - colluders_among(self.colluders, cohort))

    def noise_in_mean_gain(self, sites: int) -> float:
        """Return the noise's standard deviation in the mean gain. A gain can move across its whole range."""
        gain = self.allowance("gain")
        assert gain
        return float(gain.noise * self.rows_a_unit * 2 * GAIN_BOUND * self.variance_of_sum(sites) ** 0.5 / sites)

    def charges(self, sites: int) -> list[Charge]:
        """Return the charges of the whole plan. Noise is spread thinnest when all the sites are in one cohort."""
        cohort = max(sites, smallest_cohort(self.colluders))
        colluders = None if self.colluders is None else colluders_among(self.colluders, cohort)
        charges = []
        for allowance in self.allowances:
            charge = Charge(allowance.gaussian, self.unit, of_transactions=self.of_transactions)
            if not self.covers_changes:
                charge = charge.sized_for_changes(allowance.purpose)
            is_split = colluders is not None and allowance.purpose in MASKED_PURPOSES
            charges.append(charge._replace(cohort=cohort, colluders=colluders) if is_split else charge)
        return charges

    def guarantee(self, charges: Sequence[Charge]) -> Guarantee:
        trusting, alone = (epsilon_for(charges, self.unit, count, self.delta) for count in (self.colluders, None))
        return Guarantee(
            unit=self.unit,
            epsilon=trusting,
            delta=self.delta,
            colluders=self.colluders,
            epsilon_without_trust=None if self.colluders is None else alone,
            covers_changes=True,
        )


def plan_for(settings: Settings) -> Plan:
    """The noise is sized for `planned_rounds`, and the steps are those of the run."""
    if settings.refresh:  # the run's own noise, for periods that it has not released
        plan = plan_for(settings.model_copy(update={"refresh": None}))
        return plan.model_copy(update={"allowances": tuple(one for one in plan.allowances if one.purpose == "sums")})
    privacy, strategy, form = settings.privacy, settings.strategy, settings.form
    assert isinstance(privacy, DpSettings)
    spare = privacy.spare_attempts if settings.is_masked else 0
    rounds, sized = settings.rounds + spare, (privacy.planned_rounds or settings.rounds) + spare
    noised_steps = 1 if privacy.unit == "site" or not settings.model.by_gradient else strategy.local_steps
    plan = _plan(
        privacy,
        updates=sized * noised_steps if strategy.shared_roles() else 0,
        summaries=int(bool(form.summary_fields)),
        uploads=sized if form.upload_fields else 0,
        tables=len(settings.across.tables(noised=True)),
        # With `across`, a site's private models read what the others sent, so one unit could move every site's gain.
        gains=int(settings.compares_models and privacy.gain_share > 0 and not settings.across.sources),
        tables_share=settings.across.share,
        of_transactions=settings.dataset.scores_transactions,
    )
    if rounds == sized:
        return plan
    allowances = tuple(
        one.model_copy(update={"steps": one.steps // sized * rounds}) if one.purpose in ("update", "upload") else one
        for one in plan.allowances
    )
    return plan.model_copy(update={"allowances": allowances})


def planned_guarantee(settings: Settings) -> Guarantee:
    plan = plan_for(settings)
    return plan.guarantee(plan.charges(settings.site_count))


def epsilon_after(settings: Settings, requests: int, *, finished: bool = False) -> float | None:
    """Return an upper bound on the ε of a site that was asked to train `requests` times, or None with no guarantee.

    It follows from the plan and the server's own requests, so no site has to say it.
    """
    privacy = settings.privacy
    if privacy.unprotected or not isinstance(privacy, DpSettings):
        return None
    plan = plan_for(settings)
    planned = settings.rounds + privacy.spare_attempts * settings.is_masked
    made = tuple(
        one.model_copy(update={"steps": one.steps // planned * min(requests, planned)})
        if one.purpose in ("update", "upload")
        else one
        for one in plan.allowances
        if finished or one.purpose not in ("metric", "gain")  # they are released after the last round
    )
    charges = plan.model_copy(update={"allowances": made}).charges(settings.site_count)
    return epsilon_for(charges, plan.unit, plan.colluders, plan.delta)


@lru_cache(maxsize=16)
def _plan(
    privacy: DpSettings,
    *,
    updates: int,
    summaries: int,
    uploads: int,
    tables: int,
    gains: int,
    tables_share: float,
    of_transactions: bool,
) -> Plan:
    """A share is a share of Σ steps / noise², which is what Gaussian releases add up."""
    whole = accounting.gaussian_noise(privacy.epsilon, privacy.delta)
    summary_share = privacy.summary_share / max(bool(summaries) + bool(uploads), 1)
    wanted: list[tuple[Purpose, int, float]] = [
        ("summary", summaries, summary_share),
        ("upload", uploads, summary_share),
        # With nothing shared there is no release model to score.
        ("metric", int(privacy.metrics and updates > 0), privacy.metrics_share),
        ("gain", gains if updates else 0, privacy.gain_share),
    ]
    left = 1 - sum(share for _, steps, share in wanted if steps)
    wanted.append(("sums", tables, left * (tables_share if updates else 1)))
    allowances = [
        Allowance(purpose=purpose, noise=accounting.rounded_up(whole * math.sqrt(steps / share)), rate=1, steps=steps)
        for purpose, steps, share in wanted
        if steps
    ]
    if updates:
        others = tuple(one.gaussian for one in allowances)
        noise = accounting.sampled_noise(privacy.epsilon, privacy.delta, privacy.sample_rate, updates, others)
        allowances.insert(0, Allowance(purpose="update", noise=noise, rate=privacy.sample_rate, steps=updates))
    colluders = privacy.assumed_colluders if updates or tables else None
    return Plan(
        unit=privacy.unit,
        delta=privacy.delta,
        allowances=tuple(allowances),
        colluders=colluders,
        of_transactions=of_transactions,
        covers_changes=True,
    )
