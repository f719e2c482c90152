"""`fedatlas jobs` and `fedatlas releases`: what a site's operator lets run."""

import argparse
from pathlib import Path

from fedatlas.errors import ConfigError


def register(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("jobs", help="at a site: see the jobs that wait, and approve or decline them")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    listing = actions.add_parser("list", help="who asked for each held job, and what it will cost")
    listing.add_argument("site", type=Path, metavar="SITE_DIR")
    listing.add_argument("--all", action="store_true", help="with the jobs that have been decided")
    listing.set_defaults(handler=list_jobs)
    for name, state, summary in (
        ("approve", "approved", "let a held job run, with the settings that were shown"),
        ("decline", "declined", "refuse a job, or leave one that is running"),
    ):
        deciding = actions.add_parser(name, help=summary, description=summary)
        deciding.add_argument("site", type=Path, metavar="SITE_DIR")
        deciding.add_argument("job", metavar="JOB", help="its id, or the start of it")
        deciding.set_defaults(handler=decide, state=state)

    summary = "print this release's code hash, and the others that a site's relay allows"
    parser = subparsers.add_parser("releases", help=summary, description=summary)
    parser.add_argument("kit", type=Path, nargs="?", metavar="KIT", help="a site's")
    parser.add_argument("--allow", action="append", default=[], metavar="HASH")
    parser.add_argument("--revoke", action="append", default=[], metavar="HASH")
    parser.set_defaults(handler=releases)


def list_jobs(arguments: argparse.Namespace) -> None:
    from fedatlas.client_app.approvals import approvals
    from fedatlas.deploy.job_terms import show_terms
    from fedatlas.deploy.layout import site_folder

    site = site_folder(arguments.site)
    if not (shown := [one for one in approvals(site) if arguments.all or one.state == "held"]):
        print("No job waits for approval.")
    for approval in shown:
        show_terms(site, approval)


def decide(arguments: argparse.Namespace) -> None:
    from fedatlas.client_app import approvals
    from fedatlas.deploy.layout import note, site_folder
    from fedatlas.storage.journal import current_operator

    site = site_folder(arguments.site)
    approval = approvals.decide(site, arguments.job.strip().lower(), arguments.state, current_operator())
    note(site, f"job {approval.state}", job=approval.job, asked_by=approval.asked_by or "")
    print(f"Job {approval.job} is {approval.state}.")


def releases(arguments: argparse.Namespace) -> None:
    from importlib.metadata import version

    from fedatlas.deploy.layout import note
    from fedatlas.deploy.releases import RELEASES_FILE, Releases
    from fedatlas.storage.audit import code_hash
    from fedatlas.storage.files import write_atomically

    kit, edits, allowed = arguments.kit, [*arguments.allow, *arguments.revoke], Releases()
    if kit or edits:
        if not (kit and (kit / "link").is_dir()):
            raise ConfigError("Name a site's kit, which has a folder `link`.")
        allowed = Releases.of(kit / "link")
    if edits:
        allowed = allowed.changed(arguments.allow, arguments.revoke)
        write_atomically(kit / "link" / RELEASES_FILE, allowed.text(), public=True)
        note(kit, "releases allowed", code=" ".join(allowed.allowed))
    print(f"{code_hash()}  fedatlas {version('fedatlas')}, installed here")
    for digest in allowed.allowed:
        print(f"{digest}  allowed")
