"""What a site's owner allows. Nothing that the server sends can change it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedatlas.errors import DataError
from fedatlas.privacy.refusal import Refusal
from fedatlas.registry import plugins_named
from fedatlas.schema.document import Document
from fedatlas.settings.across import Consent
from fedatlas.settings.base import omissible
from fedatlas.settings.privacy import (
    UNITS,
    Colluders,
    DpSettings,
    PrivacySettings,
    Unit,
    colluders_among,
    safe_delta,
    smallest_cohort,
)
from fedatlas.settings.run import Settings

POLICY_FILE = "policy.yaml"
#: In a kit's `site/`. Containers mount this folder read-only: a mount of the file alone is lost when it is edited.
POLICY_FOLDER = "policy"
DEFAULT_RUN_EPSILON = 8.0
DEFAULT_LIFETIME_EPSILON = 16.0
#: The usual limit on the ε if all the other sites collude, as a multiple of the lifetime limit.
_UNTRUSTED_MULTIPLE = 4

_COMMENT = """This site's privacy policy. The server cannot change it. docs/privacy-reference.md explains each key.
units: the units that a run may use, of site, entity, node, record, transaction, account and row, the weakest.
declared_size: the number of training examples that the server is told. It is public, so round it.
run_epsilon, lifetime_epsilon: the limits on one run, and on all runs together.
delta: the largest δ of a run. It is never above a tenth of one over declared_size, and by default follows from that.
metrics: none, noised (the site's gain, and a score if the run asks, noised and charged) or exact (exact
  scores, only when privacy is off).
unprotected: the settings with no guarantee that may run, of off, masked (off, with secure aggregation) and blog-noise.
colluders: with secure aggregation, trust the other sites to add their share of the noise, all but half or a number.
untrusted_epsilon: the lifetime limit if all the other sites collude. Without it, four times lifetime_epsilon.
across: what the other sites may be told with no noise, of sums, scores and summaries. Without it, nothing.
approval: each_job holds every job until the site's operator approves it with `fedatlas jobs`.
plugins: the installed plug-ins that a run may use, by name. Without it, none.
own_columns: the columns that shared training may read under privacy. `fedatlas privacy confirm` sets them."""


class Policy(Document):
    #: The owner's name for the data. The ledger bears the same, so that a new export does not reset the budget.
    dataset: str = Field(min_length=1, max_length=200)
    declared_size: int = Field(ge=1, le=10**12)
    units: tuple[Unit, ...]
    run_epsilon: float = Field(gt=0)
    lifetime_epsilon: float = Field(gt=0)
    untrusted_epsilon: float | None = Field(None, gt=0)
    stated_delta: float | None = Field(None, gt=0, lt=1, alias="delta")
    #: Counts the lifetime budget by Rényi DP at this order. Without it the count is exact, but ignores sampling.
    rdp_order: Annotated[float, Field(gt=1, le=256)] | None = None
    metrics: Literal["none", "noised", "exact"] = "none"
    unprotected: tuple[Literal["off", "masked", "blog-noise"], ...] = ()
    #: Split noise must withstand at least this many sites that side with the server. Without it, none is split.
    colluders: Colluders = None
    #: What may be disclosed to the other sites with no noise: exact totals, and scores or summaries of accounts.
    across: tuple[Consent, ...] = omissible(())
    #: A plug-in is code that reads the site's data, so installing one is not enough to let a run use it.
    plugins: tuple[str, ...] = omissible(())
    #: The columns that the site has confirmed were computed from no other unit. Shared training reads no others.
    own_columns: tuple[str, ...] = omissible(())
    approval: Literal["automatic", "each_job"] = omissible("automatic")

    @field_validator("plugins", mode="before")
    @classmethod
    def _as_names(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value or ()

    @field_validator("units", "unprotected", "across", mode="before")
    @classmethod
    def _as_words(cls, value: Any) -> Any:
        words = value.split(",") if isinstance(value, str) else value
        return [str(word).strip().lower() for word in words] if isinstance(words, list | tuple) else value

    @field_validator("metrics", "approval", "colluders", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keep_a_run_within_the_lifetime(self) -> Self:
        if self.run_epsilon > self.lifetime_epsilon:
            raise ValueError(f"run_epsilon {self.run_epsilon:g} is above lifetime_epsilon {self.lifetime_epsilon:g}.")
        return self

    @classmethod
    def default(cls, dataset: str, declared_size: int, unit: Unit = "node", **changes: Any) -> Self:
        """Return the usual policy, which allows `unit` and the stronger units."""
        values = {
            "dataset": dataset,
            "declared_size": declared_size,
            "units": UNITS[: UNITS.index(unit) + 1],
            "metrics": "noised",
            "run_epsilon": DEFAULT_RUN_EPSILON,
            "lifetime_epsilon": DEFAULT_LIFETIME_EPSILON,
        }
        return cls.checked(values | changes)

    @property
    def delta(self) -> float:
        """The largest δ of a run, and the δ of the lifetime limits."""
        if self.stated_delta is None:
            return safe_delta(self.declared_size)
        return min(self.stated_delta, 1 / (10 * self.declared_size))

    @property
    def limit_without_trust(self) -> float:
        return self.untrusted_epsilon or _UNTRUSTED_MULTIPLE * self.lifetime_epsilon

    @property
    def weakest_unit(self) -> Unit:
        return max(self.units, key=UNITS.index, default=UNITS[0])

    def text(self) -> str:
        return self.as_yaml(_COMMENT)

    def check(self, privacy: PrivacySettings, sites: int) -> None:
        """Refuse a run of this many sites that asks for less privacy than this policy does."""
        if reason := self._objection(privacy, sites):
            raise Refusal("less_privacy", f"The policy of {self.dataset} {reason}.")

    def check_cohort(self, cohort: int, assumed: Colluders) -> None:
        """Refuse to add to a sum over too few sites, or with noise that is split for too few colluders."""
        if cohort < (least := smallest_cohort(self.colluders)):
            raise Refusal("bad_cohort", f"The cohort has {cohort} sites, and the policy asks for {least}.")
        if (count := colluders_among(assumed, cohort)) < (wanted := colluders_among(self.colluders, cohort)):
            raise Refusal(
                "bad_cohort", f"The noise allows for {count} colluders in {cohort} sites, and the policy for {wanted}."
            )

    def check_across(self, settings: Settings) -> None:
        """A site that does not allow `across.edges` only sits that out, so it is no cause to refuse."""
        if settings.across.sums and not settings.unit and "sums" not in self.across:
            raise Refusal(
                "less_privacy",
                f"The policy of {self.dataset} does not allow exact totals, which are a disclosure to the other sites. "
                "Add `across: [sums]` to it, or noise them with privacy=dp.",
            )

    def check_plugins(self, settings: Mapping[str, Any]) -> None:
        for name, registry in plugins_named(settings):
            if name not in self.plugins:
                raise Refusal("no_plugin", f"The policy of {self.dataset} does not list {name!r} under `plugins`.")
            if name not in registry:
                raise Refusal("no_plugin", f"The run needs the plug-in {name!r}, which is not installed here.")

    def _objection(self, privacy: PrivacySettings, sites: int) -> str | None:
        least = smallest_cohort(self.colluders)
        if privacy.is_masked and max(sites, privacy.smallest_cohort) < least:
            return f"adds only to sums of at least {least} sites, and the run has {sites}"
        if not isinstance(privacy, DpSettings):
            if privacy.is_masked and privacy.smallest_cohort < least:
                return f"adds only to sums of at least {least} sites: give privacy.colluders={least - 2} or more"
            if privacy.name in self.unprotected or (privacy.is_masked and "masked" in self.unprotected):
                return None
            return f"does not allow privacy={privacy.name}, which gives no guarantee"
        if privacy.assumed_colluders is not None and self.colluders is None:
            return (
                "names no colluders, so it refuses noise that is split between sites. Add `colluders: half` to it, or "
                "keep all the noise at each site with privacy.colluders=null"
            )
        if colluders_among(privacy.assumed_colluders, sites) < colluders_among(self.colluders, sites):
            return f"allows for more colluding sites than the run does: give privacy.colluders={self.colluders}"
        if privacy.unit not in self.units:
            return f"does not allow privacy.unit={privacy.unit}; it allows {', '.join(self.units) or 'no unit'}"
        if privacy.epsilon > self.run_epsilon:
            return f"allows ε up to {self.run_epsilon:g} a run, and privacy.epsilon is {privacy.epsilon:g}"
        if privacy.delta > self.delta:
            return f"allows δ up to {self.delta:g}, and privacy.delta is {privacy.delta:g}"
        return None


def policy_file(site: Path) -> Path:
    """Where the site's policy is, or is to be written: in the policy folder, if the site has one."""
    beside, inside = site / POLICY_FILE, site / POLICY_FOLDER / POLICY_FILE
    if not inside.parent.is_dir():
        return beside
    if beside.exists():
        raise Refusal("no_policy", f"This site keeps its policy in {inside}. Move {beside} there, or delete it.")
    return inside


def read_policy(path: Path) -> Policy:
    if not path.is_file():
        raise Refusal(
            "no_policy", f"There is no policy at {path}. `fedatlas privacy init SITE_DIR --size N` writes one."
        )
    try:
        return Policy.read(path)
    except DataError as error:
        raise Refusal("no_policy", str(error).replace("`fedatlas init`", "`fedatlas privacy init`")) from None
