"""What a site's model file remembers of its training, beside the models. None of it is ever sent."""

from pydantic import Field

from fedatlas.features.profile import Profile
from fedatlas.inference.reasons import Typical
from fedatlas.report.site_verdict import Comparison
from fedatlas.settings.base import StrictModel
from fedatlas.tasks.calibration import Bin, Fit


class AlertRate(StrictModel):
    """The kept model's alerts in a sample of all rows, since the labelled ones are seldom a fair sample."""

    rows: int
    alerts: int


class Slice(StrictModel):
    """Some of the test rows. The last three are only for a label with a positive class."""

    name: str
    rows: int
    metric: float | None
    positives: int | None = None
    alerts: int | None = None
    caught: int | None = None


class Review(StrictModel):
    """The figures of the kept model that its card shows."""

    privacy: list[str]
    hashes: dict[str, str]
    verdict: Comparison | None = None
    #: On test data.
    score_bins: list[Bin]
    probability_bins: list[Bin]
    #: By factor: how far the log-odds of validation rows move, on average, when it is typical.
    drivers: dict[str, float] = Field(default_factory=dict)
    segments: list[Slice] = Field(default_factory=list)
    periods: list[Slice] = Field(default_factory=list)


class Memory(StrictModel):
    #: By member.
    calibrations: dict[str, Fit]
    review: Review
    #: The rest is only for tables.
    profile: Profile | None = None
    typical: Typical | None = None
    alert_rate: AlertRate | None = None
    #: What a file of an earlier release lacks, in a sentence. Its migration says so.
    lacks: str | None = None
