"""The settings of a job that describes the cohorts, and trains nothing."""

from typing import TYPE_CHECKING

from pydantic import Field

from fedatlas.settings.base import StrictModel
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.tables import TablesSettings

if TYPE_CHECKING:
    from fedatlas.settings.run import Settings


class DescribeSettings(StrictModel):
    #: Of the schema by which the coordinator reads the sums.
    schema_hash: str = Field(pattern=r"^[0-9a-f]{64}$")
    #: The column by whose categories the survival curves are drawn.
    by: str | None = Field(None, max_length=1000)

    def validate_for(self, run: "Settings") -> None:
        """The ledger charges what the plan says, so the plan must be that of one release of all rows."""
        privacy = run.privacy
        if not isinstance(run.dataset, TablesSettings):
            raise ValueError("describe is for dataset=tables, with folders that `fedatlas init` made.")
        if privacy.name == "blog-noise" or (isinstance(privacy, DpSettings) and privacy.sample_rate < 1):
            raise ValueError("describe counts every row, with privacy=off or privacy=dp.")
        is_plain = (run.strategy.name, run.strategy.local_steps, run.rounds) == ("fedadam", 1, 1)
        if not is_plain or run.across.sources or run.refresh or run.extend:
            raise ValueError("describe is one release and trains nothing. Start it with `fedatlas describe`.")
