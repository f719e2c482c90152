"""What server and sites say to each other: a typed header and named arrays."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from fedatlas.errors import ConfigError
from fedatlas.protocol.evidence import Evidence, Gain, ValidationSums
from fedatlas.settings.across import TableName
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.dataset import DataSpec, RankMetric
from fedatlas.settings.privacy import Guarantee, ScoresFrom, Terms
from fedatlas.settings.run import JOB_PATTERN

PROTOCOL_VERSION = 2
#: A site's name is also its folder's name.
SITE_NAME_PATTERN = r"^\w([\w .-]{0,98}[\w-])?$"

LEAST_PEER_WEIGHT = 0.05

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]
Ranker = Literal["shared", "finetuned", "blend", "alone", "item_to_item", "local_blend", "popularity", "repeats"]
AcrossStep = Literal["ask", "tell", "hear", "deal", "add", "keep"]
FailureCode = Literal[
    "refused",
    "bad_data",
    "diverged",
    "crashed",
    "no_policy",
    "less_privacy",
    "budget_spent",
    "bad_ledger",
    "unreconciled",
    "job_ended",
    "bad_state",
    "other_protocol",
    "other_dataset",
    "other_task",
    "no_plugin",
    "no_roster",
    "no_banks",
    "bad_cohort",
    "used_mask",
    "second_cohort",
    "held",
    "declined",
]
#: All that the server learns of a failure at a real site, or of one that might quote data when privacy is on.
FAILURE_MEANINGS: dict[FailureCode, str] = {
    "refused": "the site refused the settings",
    "bad_data": "the site cannot use its data",
    "diverged": "training gave NaN or infinity",
    "crashed": "the site crashed",
    "no_policy": "the site has no readable privacy policy",
    "less_privacy": "the run asks for less privacy than the site's policy allows",
    "budget_spent": "the site's privacy budget does not cover the request",
    "bad_ledger": "the site's privacy ledger is missing, damaged or cannot be written",
    "unreconciled": "the site was restored from a backup, and waits for the file that `fedatlas consortium record` "
    "writes",
    "job_ended": "the site was restored from a backup, which ended its part in this job",
    "bad_state": "the site's stored state is damaged, or its disk is full",
    "other_protocol": "the site runs a FedAtlas release with another protocol version",
    "other_task": "the site's schema is for another task: give task=classification, regression or multilabel",
    "other_dataset": "the run names data that the site does not hold; its files are dataset=tables, "
    "dataset=transactions for a log with labels on the transactions, or the kind in its site.yaml",
    "no_plugin": "the run names a plug-in that the site has not installed, or that its policy does not list",
    "no_roster": "the site has no signing key or no pinned roster, which `fedatlas site identity` and `pin` make",
    "no_banks": "the site's roster does not say which site holds which accounts, which `fedatlas site pin --bank` does",
    "bad_cohort": "the cohort is too small, or has a site or a key that the site's pinned roster does not vouch for",
    "used_mask": "the site has answered this attempt at the round before",
    "second_cohort": "the site has answered another cohort for this model or period, and two sums could be subtracted",
    "held": "the site's operator has not yet approved the job",
    "declined": "the site's operator declined the job",
}


class ProtocolError(ConfigError):
    pass


def check_protocol(version: object) -> None:
    if version != PROTOCOL_VERSION:
        raise ProtocolError(
            f"The other side speaks protocol {version!r} and this side {PROTOCOL_VERSION}: "
            "install the same FedAtlas release on both."
        )


class RequestType(StrEnum):
    HELLO = "hello"  # who are you, and what shape is your data?
    JOIN = "join"  # here are the final settings; send your strategy's summary
    ACROSS = "across"  # here is what the other sites sent you; take the next step in what crosses between you
    TRAIN = "train"  # score the model if asked, then train it and send the update
    EVALUATE = "evaluate"  # score the model
    COMPARE = "compare"  # here is the best round; fit your own models, and tell how they compare with it
    CONCLUDE = "conclude"  # here is the pooled evidence; keep a model, and score it on the test set
    EXPORT = "export"  # simulation only: send the site's own files, personal parameters included
    SAVE = "save"  # simulation only: send the site's whole store, for a checkpoint
    RESTORE = "restore"  # simulation only: take it back


#: No part of the federated traffic. A real site refuses them.
SIMULATION_REQUESTS = frozenset({RequestType.EXPORT, RequestType.SAVE, RequestType.RESTORE})


class JobKey(StrictModel):
    """A site's X25519 key for one job, signed with its lasting key. Both are in hexadecimal."""

    public: str = Field(pattern=r"^[0-9a-f]{64}$")
    signature: str = Field(pattern=r"^[0-9a-f]{128}$")


class Peer(StrictModel):
    name: str = Field(pattern=SITE_NAME_PATTERN)
    key: JobKey
    #: The strategy's factor on this site's examples. Near zero, it would leave the others' updates bare.
    weight: float = Field(1.0, ge=LEAST_PEER_WEIGHT, le=1)


class Cohort(StrictModel):
    """The sites whose masks cancel in one sum."""

    attempt: int = Field(0, ge=0)
    peers: tuple[Peer, ...]


class Calendar(StrictModel):
    """Of a log of transactions: its public dates, and the digest of its list of counterparties."""

    since: float
    as_of: float
    label_delay: float = Field(ge=0)
    window: float = Field(gt=0)
    list_hash: str = Field("", max_length=64)
    list_size: int = Field(0, ge=0)


class Periods(StrictModel):
    """Period k holds the times from k × `length` up to the next. Each table has those from its first up to its end."""

    length: float = Field(gt=0)
    spans: dict[TableName, tuple[int, int]]

    @model_validator(mode="after")
    def _refuse_empty_spans(self) -> Self:
        if any(first >= end for first, end in self.spans.values()):
            raise ValueError("a table needs at least one period")
        return self

    @property
    def count(self) -> int:
        return sum(end - first for first, end in self.spans.values())

    def closed(self, table: TableName, calendar: Calendar) -> int:
        """The first period that is still open. One of frauds closes when its labels are known."""
        return math.floor((calendar.as_of - calendar.label_delay * (table == "frauds")) / self.length)


class LedgerMark(StrictModel):
    """How far a ledger goes: the hash of its dataset's name, the count of its entries, and the hash of the last."""

    ledger: str = Field(max_length=64)
    count: int = Field(ge=0)
    last: str = Field(max_length=64)


class Receipt(StrictModel):
    """A ledger's new entries, which only the site can open. The coordinator keeps them for the day of a restore."""

    mark: LedgerMark
    sealed: str


class Trial(StrictModel):
    """One of the models that a job's probe trains in turn. The site holds the present one, and the best so far."""

    id: str = Field(max_length=40)
    keep: str | None = Field(None, max_length=40)


class RequestHeader(StrictModel):
    type: RequestType
    job: str = Field(pattern=JOB_PATTERN)
    #: The round to train. The model that comes with it is that of the round before.
    round: int = Field(0, ge=0)
    score: bool = False
    best_round: int | None = None
    #: A throwaway round, such as FedDK's probe: the site keeps nothing of it.
    scratch: bool = False
    #: For a site that comes after the training: fit the personal parameters to this model before scoring it.
    catch_up: bool = False
    settings: dict[str, Any] | None = None
    #: For HELLO: only ask what the site wants for the keys in `privacy.open`. The job's own HELLO follows.
    asks_terms: bool = omissible(False)
    #: For JOIN.
    trial: Trial | None = omissible(None)
    cohort: Cohort | None = None
    #: For ACROSS.
    step: AcrossStep | None = None
    periods: Periods | None = None
    #: For COMPARE and CONCLUDE.
    evidence: Evidence | None = omissible(None)
    #: How much of the site's ledger the coordinator has receipts for.
    held: LedgerMark | None = omissible(None)

    @model_validator(mode="after")
    def _ask_terms_in_a_hello(self) -> Self:
        if self.asks_terms and self.type is not RequestType.HELLO:
            raise ValueError("only a HELLO asks for a site's terms")
        return self


class SiteInfo(StrictModel):
    """A site's answer to HELLO."""

    name: str = Field(pattern=SITE_NAME_PATTERN)
    index: int = Field(ge=0)
    spec: DataSpec
    #: The declared count, unless the site sends exact figures.
    examples: int = Field(ge=0)
    device: str = Field(max_length=40)
    scores: ScoresFrom = "simulation"
    #: Under differential privacy: whether it answers COMPARE with a noised gain.
    sends_gain: bool = omissible(False)
    #: Under `across.sums`.
    calendar: Calendar | None = omissible(None)
    #: Of the code that a real site runs.
    code_hash: str | None = omissible(None, pattern=r"^[0-9a-f]{64}$")


#: R² has no least value, and one site's must not swamp the mean that picks the round.
LEAST_SCORE = -1.0


class Score(StrictModel):
    value: float | None = Field(ge=LEAST_SCORE, le=1)
    count: int = Field(ge=0)


class FinalMetrics(StrictModel):
    """A site's answer to CONCLUDE. Every score is on its test set, but for `val`."""

    round: int | None = None
    test_count: int = Field(0, ge=0)
    val: float | None = None
    test: float | None = None
    alone: float | None = None
    #: Which of the site's own models `alone` is, if it chose among its models.
    baseline: str | None = omissible(None, pattern=r"^[a-z_]{1,20}$")
    finetuned: float | None = None
    trees: float | None = None
    chosen: float | None = None
    #: For links: every ranking metric of each model and baseline.
    measures: dict[Ranker, dict[RankMetric, float]] = Field(default_factory=dict)


class Failure(StrictModel):
    code: FailureCode
    detail: str = ""
    #: A real site says who it is, since it may fail before the server has learnt that.
    site: str | None = omissible(None, pattern=SITE_NAME_PATTERN)

    @property
    def reason(self) -> str:
        return self.detail or f"{FAILURE_MEANINGS[self.code]} ({self.code}); its own log says more"


class ReplyHeader(StrictModel):
    info: SiteInfo | None = None
    #: In answer to a HELLO with `asks_terms`, in place of `info`.
    terms: Terms | None = omissible(None)
    score: Score | None = None
    final: FinalMetrics | None = None
    #: In answer to the first COMPARE and to the second, from a site that sends exact scores.
    validation: ValidationSums | None = omissible(None)
    gain: Gain | None = omissible(None)
    #: What the job has spent at the site. It follows from the requests, and not from the data.
    spent: Guarantee | None = None
    #: Simulation only: personal figures for the report, such as the site's curvature.
    personal: dict[str, float] | None = None
    #: Simulation only: what a real site would write to its own log.
    notes: tuple[str, ...] | None = omissible(None)
    failure: Failure | None = None
    #: In answer to JOIN, under secure aggregation.
    key: JobKey | None = None
    receipt: Receipt | None = omissible(None)


@dataclass(frozen=True)
class Request:
    header: RequestHeader
    arrays: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    header: ReplyHeader = field(default_factory=ReplyHeader)
    arrays: Arrays = field(default_factory=dict)
