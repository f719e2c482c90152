"""`fedatlas jobs` and `fedatlas releases`: what a site's operator lets run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fedatlas.cli.commands import SiteFolder
from fedatlas.cli.flags import command, group
from fedatlas.errors import ConfigError

group("jobs", "at a site: see the jobs that wait, and approve or decline them")


@command("jobs list")
def list_jobs(site: SiteFolder, *, all: Annotated[bool, "", "with the jobs that have been decided"] = False) -> None:
    """Who asked for each held job, and what it will cost."""
    from fedatlas.client_app.approvals import approvals
    from fedatlas.deploy.job_terms import show_terms
    from fedatlas.deploy.layout import site_folder

    site = site_folder(site)
    if not (shown := [one for one in approvals(site) if all or one.state == "held"]):
        print("No job waits for approval.")
    for approval in shown:
        show_terms(site, approval)


def decide(
    state: Literal["approved", "declined"], site: SiteFolder, job: Annotated[str, "JOB", "its id, or the start of it"]
) -> None:
    from fedatlas.client_app import approvals
    from fedatlas.deploy.layout import note, site_folder
    from fedatlas.storage.journal import current_operator

    site = site_folder(site)
    approval = approvals.decide(site, job.strip().lower(), state, current_operator())
    note(site, f"job {approval.state}", job=approval.job, asked_by=approval.asked_by or "")
    print(f"Job {approval.job} is {approval.state}.")


command("jobs approve", "let a held job run, with the settings that were shown")(partial(decide, "approved"))
command("jobs decline", "refuse a job, or leave one that is running")(partial(decide, "declined"))


@command("releases")
def releases(
    kit: Annotated[Path | None, "KIT", "a site's"] = None,
    *,
    allow: Annotated[Sequence[str], "HASH", ""] = (),
    revoke: Annotated[Sequence[str], "HASH", ""] = (),
) -> None:
    """Print this release's code hash, and the others that a site's relay allows."""
    from importlib.metadata import version

    from fedatlas.deploy.layout import note
    from fedatlas.deploy.releases import RELEASES_FILE, Releases
    from fedatlas.storage.audit import code_hash
    from fedatlas.storage.files import write_atomically

    edits, allowed = [*allow, *revoke], Releases()
    if kit or edits:
        if not (kit and (kit / "link").is_dir()):
            raise ConfigError("Name a site's kit, which has a folder `link`.")
        allowed = Releases.of(kit / "link")
    if kit and edits:
        allowed = allowed.changed(allow, revoke)
        write_atomically(kit / "link" / RELEASES_FILE, allowed.text(), public=True)
        note(kit, "releases allowed", code=" ".join(allowed.allowed))
    print(f"{code_hash()}  fedatlas {version('fedatlas')}, installed here")
    for digest in allowed.allowed:
        print(f"{digest}  allowed")
