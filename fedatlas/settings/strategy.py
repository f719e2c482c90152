"""What the settings of every strategy have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self, cast

from pydantic import BeforeValidator, Field

from fedatlas.settings.base import MAX_RATE, StrictModel
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.model import Role
from fedatlas.settings.privacy import Unit

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


@dataclass(frozen=True)
class PrivateForm:
    """A strategy under differential privacy. Its client strategy gets at the data only through noised mechanisms."""

    server_class: str
    client_class: str
    #: Each array that a site may send when it joins, and beside each update, with what it is in plain words.
    summary_fields: Mapping[str, str] = field(default_factory=dict)
    upload_fields: Mapping[str, str] = field(default_factory=dict)
    #: What differs from the strategy without privacy. The run says it.
    notes: tuple[str, ...] = ()


class StrategySettings(StrictModel):
    #: "module:Class" of the `ServerStrategy` and the `ClientStrategy`, each imported only where it runs.
    server_class: ClassVar[str] = "fedatlas.strategies.server:ServerStrategy"
    client_class: ClassVar[str] = "fedatlas.strategies.client:ClientStrategy"
    #: The arrays that a site may send when it joins, and beside each update. The gate stops any other.
    summary_fields: ClassVar[frozenset[str]] = frozenset()
    upload_fields: ClassVar[frozenset[str]] = frozenset()
    pools_data: ClassVar[bool] = False
    #: The server must see each site's update, as for a median. Otherwise it needs only their weighted sums.
    needs_each_update: ClassVar[bool] = False

    name: str
    #: The optimiser of the shared parameters at a site.
    local_optimizer: Literal["sgd", "adam"] = "sgd"
    #: The learning rate of the shared parameters at a site.
    local_lr: float = Field(1.0, gt=0, le=MAX_RATE)
    #: A site's steps in a round.
    local_steps: int = Field(1, ge=1, le=10_000)
    #: Adam's learning rate for the parameters that stay at the site.
    personal_lr: float = Field(0.01, gt=0, le=MAX_RATE)
    #: How the server applies the mean update: by `adam`, or by `average`, as in the papers.
    server_optimizer: Literal["adam", "average"] = "adam"
    #: The learning rate of the server's Adam.
    server_lr: float = Field(0.02, gt=0, le=MAX_RATE)
    #: The share of an update's entries that is sent.
    top_k: float = Field(1.0, gt=0, le=1)

    def shared_roles(self) -> frozenset[Role]:
        return frozenset({Role.FEATURES, Role.HEAD, Role.STRUCTURE})

    def structure_width(self) -> int | None:
        """Outputs of the structure encoder that this strategy adds to the model, if it adds one."""
        return None

    def private_form(self, unit: Unit) -> PrivateForm:
        return PrivateForm(self.server_class, self.client_class)

    def own_form(self, unit: Unit | None) -> PrivateForm:
        """Return the strategy's form with a network. `unit` is None without differential privacy."""
        if unit:
            return self.private_form(unit)
        summaries = dict.fromkeys(sorted(self.summary_fields), f"{self.name}'s summary of the data")
        uploads = dict.fromkeys(sorted(self.upload_fields), f"{self.name}'s upload beside the update")
        return PrivateForm(self.server_class, self.client_class, summaries, uploads)

    def link_form(self, unit: Unit) -> PrivateForm:
        """Return the strategy's form on links under differential privacy, where no summary of them is bounded."""
        if not ((form := self.private_form(unit)).summary_fields or form.upload_fields):
            return form
        return replace(PLAIN_FORM, notes=(f"On links with privacy=dp, {self.name} keeps all sites in one group.",))

    def tree_form(self, unit: Unit | None) -> PrivateForm | None:
        """Return the strategy's form with `model=trees`, or None. Trees need plain sums, and have no loss to add to."""
        shares_all_or_none = self.shared_roles() in (frozenset(), StrategySettings.shared_roles(self))
        return PLAIN_FORM if self.own_form(None) == PLAIN_FORM and shares_all_or_none else None

    def validate_for(self, run: "Settings") -> None:
        """Raise ValueError, with the reason, if the strategy does not fit the rest of the run."""
        if not run.unit:
            return
        if self.pools_data:
            raise ValueError(f"{self.name} puts all sites' data in one place, so it cannot run with privacy=dp.")
        fields = self.summary_fields | self.upload_fields
        if fields and self.private_form(run.unit).client_class == self.client_class:
            raise ValueError(
                f"{self.name} sends its {', '.join(sorted(fields))}, which depends on the data, without noise, "
                "so it cannot run with privacy=dp."
            )

    def fitted_to(self, specs: Sequence[DataSpec]) -> Self:
        """Return these settings with every choice made that depends on the shapes of the sites' data."""
        return self


PLAIN_FORM = PrivateForm(StrategySettings.server_class, StrategySettings.client_class)


def check_groups(key: str, groups: int | str, run: "Settings") -> None:
    sites = run.sites or run.dataset.fixed_site_count()
    if isinstance(groups, int) and sites is not None and groups > sites:
        raise ValueError(f"{key}={groups} asks for more groups than the {sites} sites can fill.")
    if isinstance(groups, int) and groups > 1 and sites and groups * (least := run.privacy.smallest_cohort) > sites:
        raise ValueError(f"{key}={groups} needs {groups * least} sites: each group is a cohort of at least {least}.")


def _check_group_count(value: object) -> int | str:
    if value == "auto" or (type(value) is int and value >= 1):
        return cast(int | str, value)
    raise ValueError(f"needs 'auto' or a whole number from 1 up, got {value!r}.")


GroupCount = Annotated[int | Literal["auto"], BeforeValidator(_check_group_count)]
