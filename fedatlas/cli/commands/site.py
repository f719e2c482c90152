"""`fedatlas site`: serve a real site, make its keys, and pin the other sites'."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fedatlas.cli.commands import SiteFolder
from fedatlas.cli.flags import command, group

_BANK = "for across.edges: that site holds the accounts of this bank; may be repeated"

group("site", "run a real site, or make and pin keys")


def _site_and_code(text: str) -> tuple[str, str]:
    site, _, code = (part.strip() for part in text.partition("="))
    if not (site and code):
        raise argparse.ArgumentTypeError(f"needs a site and its bank's code, as in south=002. Got {text!r}.")
    return site, code


@command("site serve")
def serve(
    folder: SiteFolder,
    *,
    socket: Annotated[Path | None, "PATH", "default: SITE_DIR/site.sock"] = None,
    publish: Annotated[bool, "", "keep the site's state beside the socket, for metrics"] = False,
) -> None:
    """Hold the site's data, and answer its relay on a local socket."""
    from fedatlas.client_app import resident

    resident.run(folder, socket, publish=publish)


@command("site keygen")
def keygen(*, out: Annotated[Path, "DIR", "gets node.key and node.pub"]) -> None:
    """Make a node key; only its public half leaves the site."""
    from fedatlas.deploy.keys import NODE_KEY_FILE, NODE_PUBLIC_FILE, make_node_key

    make_node_key(out)
    print(f"Send {out / NODE_PUBLIC_FILE} to the coordinator. {out / NODE_KEY_FILE} stays here.")


@command("site request")
def request(
    kit: Annotated[Path, "KIT", "a new folder, or the kit whose key was lost"],
    *,
    name: Annotated[str | None, "", "by which the consortium is to know the site"] = None,
) -> None:
    """Make the site's key, and a request for the coordinator to approve."""
    from fedatlas.deploy import joining
    from fedatlas.deploy.welcome import REQUEST_FILE

    fingerprint = joining.request(kit, name)
    print(f"Send {kit / REQUEST_FILE} to the coordinator, and read out its fingerprint: {fingerprint}")


@command("site accept")
def accept(
    kit: Annotated[Path, "KIT", ""],
    welcome: Annotated[Path, "WELCOME.yaml", ""],
    *,
    fingerprint: Annotated[str, "", "as the coordinator's operator reads it out to you"],
) -> None:
    """Complete the kit from the coordinator's answer, or follow its move."""
    from fedatlas.deploy import joining

    server = joining.accept(kit, welcome, fingerprint)
    print(f"The kit connects to {server}. {kit / 'README.md'} says what to do next.")
    print("If the site is running, restart it: docker compose up -d --force-recreate")


@command("site reconcile")
def reconcile(
    folder: Annotated[Path, "KIT|SITE_DIR", ""],
    record: Annotated[Path, "RECORD.json", "from `fedatlas consortium record`"],
    *,
    fingerprint: Annotated[str | None, "", "of the coordinator's signing key, if that is not pinned here"] = None,
    lost_runs: Annotated[int | None, "N", "runs that the record lacks, to be charged whole"] = None,
) -> None:
    """After a restore, bring the ledger up to the coordinator's record."""
    from fedatlas.deploy import reconciling

    said = reconciling.reconcile(folder, record, fingerprint, lost_runs)
    print(*said, sep="\n")


@command("site identity")
def identity(folder: SiteFolder) -> None:
    """Make the site's signing key, for its records and its masks."""
    from fedatlas.privacy.identity import KEY_FILE, make_identity
    from fedatlas.settings.site import site_name

    public = make_identity(folder, site_name(folder))
    print(f"Send {public} to every other site. {folder / KEY_FILE} stays here.")


@command("site pin")
def pin(
    folder: SiteFolder,
    files: Annotated[Sequence[Path], "FILE", "every other site's identity.pub"],
    *,
    bank: Annotated[Sequence[tuple[str, str]], "SITE=CODE", _BANK, {"type": _site_and_code}] = (),
) -> None:
    """Pin the other sites' signing keys, and print the roster's fingerprint."""
    from fedatlas.privacy.identity import pin_roster
    from fedatlas.settings.site import site_name

    roster = pin_roster(folder, site_name(folder), files, bank)
    print(f"Pinned {len(roster.sites)} sites: {', '.join(roster.sites)}.\nFingerprint: {roster.fingerprint}")
    print("Compare it with each other site's owner, by a channel that the coordinator does not control.")
    for site, codes in roster.banks.items():
        print(f"Under across.edges, {site} is told of the transactions with accounts at {', '.join(codes)}.")
