"""What crosses between sites besides the model."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from fedatlas.errors import ConfigError
from fedatlas.settings.base import StrictModel, omissible

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings

Source = Literal["sums", "edges"]
#: What a site's policy can consent to.
Consent = Literal["sums", "scores", "summaries"]
TableName = Literal["frauds", "counts"]
#: At four bytes each, in one message.
MAX_TABLE_CELLS = 2**26
Span = Literal["short", "mid", "long"]


def window_length(window: float, span: Span) -> float:
    """Return the length of one of a log's three windows. They are 1, 7 and 30 days if the schema's `window` is 7."""
    return {"short": window / 7, "mid": window, "long": window * 30 / 7}[span]


class AcrossSettings(StrictModel):
    #: Whether the sites add up each counterparty's transactions and confirmed frauds, by period.
    sums: bool = False
    #: What a site tells another of an account that has a transaction with it.
    edges: Literal["off", "scores", "summaries"] = "off"
    #: The size of the hashed table, or `list` for the public list `counterparties.csv`, with a column `id`, in each
    #: site's folder. By default it is 65,536, or 131,072 if the sums are noised.
    cells: Annotated[int, Field(ge=2, le=2**24, strict=True)] | Literal["list"] | None = None
    #: In days, or steps of a numeric time. By default it is a seventh of the schema's window, or two sevenths if the
    #: sums are noised, and it grows so that a log has at most 128 periods.
    period: float | None = Field(None, gt=0)
    #: Whether all transactions are counted beside the frauds. By default they are, unless the sums are noised.
    counts: bool | None = None
    #: Under `dp`: the sums' part of the budget that they share with joint training.
    share: float = Field(0.95, ge=0.01, le=0.99)
    #: Whether a site takes its own share of the noise off the totals that its own models read.
    denoise: bool = omissible(True)

    @field_validator("edges", mode="before")
    @classmethod
    def _off_is_false_in_yaml(cls, value: Any) -> Any:
        return "off" if value is False or value is None else value

    @property
    def sources(self) -> tuple[Source, ...]:
        on: dict[Source, bool] = {"sums": self.sums, "edges": self.edges != "off"}
        return tuple(source for source in on if on[source])

    def tables(self, *, noised: bool) -> tuple[TableName, ...]:
        if not self.sums:
            return ()
        return ("frauds", "counts") if (not noised if self.counts is None else self.counts) else ("frauds",)

    def hashed_cells(self, *, noised: bool) -> int:
        """Noised totals have one hash and few periods, so their table is wider."""
        return self.cells if isinstance(self.cells, int) else 2**17 if noised else 2**16

    def refuse_large(self, cells: int, periods: int) -> None:
        if cells * periods > MAX_TABLE_CELLS:
            raise ConfigError(
                f"{periods:,} periods of {cells:,} cells pass the limit of {MAX_TABLE_CELLS:,} totals. "
                "Raise across.period, or lower across.cells."
            )

    def validate_for(self, run: "Settings") -> None:
        dataset, privacy, sites = run.dataset, run.privacy, run.sites or run.dataset.fixed_site_count()
        if not self.sums and (stray := self.model_dump(exclude={"edges"}, exclude_defaults=True)):
            raise ValueError(f"across.{min(stray)} has no effect without across.sums=true.")
        if not self.sources:
            return
        if not dataset.has_counterparties:
            raise ValueError(
                f"across needs ids that sites have in common, and dataset={dataset.name} has none: use dataset=tables."
            )
        if run.strategy.pools_data:
            raise ValueError(f"{run.strategy.name} has all data in one place, so nothing is left to cross.")
        if sites and sites < (least := self.fewest_sites(run)):
            raise ValueError(f"across.{self.sources[0]} needs at least {least} sites, and there are {sites}.")
        if self.sums and not dataset.scores_transactions:
            raise ValueError(
                "across.sums counts confirmed frauds, so it needs dataset=transactions, with folders from "
                "`fedatlas init --predict edges`. For accounts there is across.edges."
            )
        if self.sums and privacy.is_on and run.unit != "transaction":
            raise ValueError("across.sums is either exact, with privacy=off, or noised for privacy.unit=transaction.")

    def fewest_sites(self, run: "Settings") -> int:
        return max(3, run.privacy.smallest_cohort) if self.sums else 2
