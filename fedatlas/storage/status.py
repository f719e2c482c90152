"""`status.json`: how far a job has come, as the server or one site sees it."""

from pathlib import Path

from pydantic import BaseModel, Field

from fedatlas.storage.versioned import Stored, now_in_utc


class SiteStatus(BaseModel):
    name: str
    connected: bool
    #: The updates that have arrived.
    updates: int
    problem: str = ""


class Status(Stored):
    file_name = "status.json"

    job: str
    time: str = Field(default_factory=now_in_utc)
    round: int
    rounds: int
    #: At the server only.
    sites: list[SiteStatus] = Field(default_factory=list)


def latest_job(runs: Path) -> Path | None:
    """The folder under `runs` whose status changed last."""
    files = sorted(runs.glob(f"*/{Status.file_name}"), key=lambda file: file.stat().st_mtime)
    return files[-1].parent.resolve() if files else None
