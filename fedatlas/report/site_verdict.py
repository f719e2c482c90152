"""What a site found when it compared its models: the content of its `verdict.json`."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import BaseModel

from fedatlas.protocol.evidence import Gain, PooledGain
from fedatlas.settings.across import Source

#: 2 added the weights, the estimate and the pooled gain.
FORMAT_VERSION = 2
VERDICT_FILE, PREDICTIONS_FILE = "verdict.json", "predictions.csv"

#: With fewer test positives, a bootstrap interval is itself unreliable.
ENOUGH_TO_JUDGE = 20
#: Two trainings of one model differ by about this much, which resampling the test set cannot see.
TRAINING_LUCK = 0.01

Outcome = Literal["gain", "no_evidence", "too_few", "not_compared"]


class Candidate(StrEnum):
    TREES = "trees"
    ALONE = "alone"
    LINEAR = "linear"
    PERCEPTRON = "perceptron"
    ONE_LAYER = "one_layer"
    TWO_LAYER = "two_layer"
    LOCAL_BLEND = "local_blend"
    TREES_SUMS = "trees_sums"
    TREES_EDGES = "trees_edges"
    TREES_ACROSS = "trees_across"
    SHARED = "shared"
    SHARED_LINEAR = "shared_linear"
    SHARED_TREES = "shared_trees"
    SHARED_GCN = "shared_gcn"
    FINETUNED = "finetuned"
    TREES_SHARED = "trees_shared"
    BLEND = "blend"

    @property
    def is_local(self) -> bool:
        """Whether the site could have it without joining."""
        return not self.is_joint and self not in TREES_READING

    @property
    def is_joint(self) -> bool:
        """Whether it needs joint training."""
        return "shared" in self or self in (Candidate.FINETUNED, Candidate.BLEND)


#: The site's own trees, with what has crossed from the other sites among their inputs.
TREES_READING: Mapping[Candidate, tuple[Source, ...]] = {
    Candidate.TREES_SUMS: ("sums",),
    Candidate.TREES_EDGES: ("edges",),
    Candidate.TREES_ACROSS: ("sums", "edges"),
}


class Figure(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class ModelScores(BaseModel):
    """All but `val` are on the test set. `precision` and `recall` are at the alert budget."""

    val: float | None = None
    test: float | None = None
    interval: tuple[float, float] | None = None
    roc_auc: float | None = None
    precision: float | None = None
    recall: float | None = None


class Difference(BaseModel, frozen=True):
    """A model that needs joining, less one that does not, on the test set."""

    joint: Candidate
    local: Candidate
    value: float
    interval: tuple[float, float]


class SplitSize(BaseModel):
    labelled: int
    #: Labels outside the commonest class, which is what limits a comparison.
    rare: int
    positives: int | None = None


class Alerts(BaseModel):
    budget: float
    #: The budget in test rows.
    count: int
    #: The kept model's threshold, set on validation data, and what it does on the test set.
    threshold: float
    raised: int
    caught: int


class Comparison(BaseModel):
    format_version: int = FORMAT_VERSION
    site: str
    strategy: str
    dataset: str
    generated: bool
    #: What one scored row is.
    example: Literal["node", "transaction"] = "node"
    metric: str
    outcome: Outcome
    summary: str = ""
    chosen: Candidate
    #: Of the kept model's parts, if it is a blend.
    weights: dict[Candidate, float] = {}
    #: What the outcome rests on: the gain on the site's validation and test rows, drawn towards the pooled gain.
    estimate: Gain | None = None
    pooled_gain: PooledGain | None = None
    #: The kept model, less the one that the site would keep without joining.
    gain: Difference | None = None
    #: The kept model, less each local one.
    differences: list[Difference] = []
    #: The unchanged shared model, less the same network alone.
    shared_gain: Difference | None = None
    #: What each source adds. That of joint training comes on top of the others.
    credits: dict[Literal[Source, "training"], Difference] = {}
    models: dict[Candidate, ModelScores]
    splits: dict[Literal["train", "val", "test"], SplitSize]
    #: Under `leave_out`: of the kept model on the test rows.
    calibration: dict[str, Figure] = {}
    alerts: Alerts | None = None
    notes: list[str] = []
