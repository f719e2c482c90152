"""What `fedatlas status --json` prints. None of it is computed from a site's data."""

from typing import Literal

from pydantic import BaseModel, Field

from fedatlas.storage.status import SiteStatus
from fedatlas.storage.versioned import Stored, now_in_utc


class Certificate(BaseModel):
    name: str
    expires: str
    days_left: float


class Member(BaseModel):
    """A site whose key the coordinator has admitted."""

    name: str
    state: Literal["online", "offline", "registered"]
    node: str


class SiteInRun(SiteStatus):
    #: By the updates that arrived. None if the run has no guarantee.
    epsilon_left: float | None


class JobState(BaseModel):
    job: str
    folder: str
    #: A site cannot tell a running job from a stopped one, and says `open`.
    state: Literal["running", "stopped", "open", "finished"]
    round: int
    rounds: int
    #: When it last moved on.
    time: str | None


class RunState(JobState):
    strategy: str
    privacy: str
    epsilon: float | None
    sites: list[SiteInRun]


class SiteState(Stored):
    file_name = "site-state.json"

    name: str
    time: str = Field(default_factory=now_in_utc)
    dataset: str
    #: None once the site has released values with no guarantee.
    epsilon_spent: float | None
    epsilon_left: float | None
    lifetime_epsilon: float
    delta: float
    held_jobs: list[str]
    job: JobState | None


class Overview(BaseModel):
    format_version: int = 1
    kind: Literal["coordinator", "run", "site"]
    time: str = Field(default_factory=now_in_utc)
    #: Whether each process is at work, as far as that can be seen from where the question was asked.
    up: dict[str, bool] = Field(default_factory=dict)
    sites: list[Member] = Field(default_factory=list)
    run: RunState | None = None
    site: SiteState | None = None
    certificates: list[Certificate] = Field(default_factory=list)
