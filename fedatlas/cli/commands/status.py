"""`fedatlas status`, `audit` and `doctor`, which look at a kit or a run and change nothing."""

from json import dumps
from pathlib import Path
from typing import Annotated

from fedatlas.cli.commands import Json
from fedatlas.cli.flags import command
from fedatlas.errors import ConfigError

_PLACE = "a URL is a metrics port's. Default: $FEDATLAS_KIT, or the kit or run that this folder is in"


@command("status")
def status(
    folder: Annotated[str | None, "KIT|RUN_DIR|SITE_DIR|URL", _PLACE] = None,
    *,
    json: Json = False,
    prometheus: Annotated[bool, "", "as metrics, for node_exporter's textfile collector"] = False,
) -> None:
    """Who is connected, the round, and the budget left."""
    from fedatlas.deploy.metrics import fetch_overview, metrics_text
    from fedatlas.deploy.overview import overview
    from fedatlas.deploy.status_text import show_status

    if json and prometheus:
        raise ConfigError("Give --json or --prometheus, and not both.")
    is_remote = folder and folder.startswith(("http://", "https://"))
    found = fetch_overview(str(folder)) if is_remote else overview(Path(folder) if folder else None)
    if json:
        print(dumps(found.model_dump(mode="json"), indent=2))
    elif prometheus:
        print(metrics_text(found), end="")
    else:
        show_status(found)


@command("audit")
def audit(
    folder: Annotated[Path, "RUN_DIR|KIT", "a site's runs are in SITE_DIR/runs"],
    *,
    fingerprint: Annotated[str | None, "", "fail unless this key signed it"] = None,
) -> None:
    """Print and check a run's audit record, or a kit's whole journal."""
    from fedatlas.deploy.auditing import show_audit

    show_audit(folder, fingerprint)


@command("doctor")
def doctor(
    kit: Annotated[Path, "KIT", "a site's or the coordinator's"],
    *,
    server: Annotated[str | None, "HOST:PORT", "in place of the kit's"] = None,
    json: Json = False,
) -> int:
    """Check a kit's route, proxy, TLS, key, clock, versions, data, policy, disk and GPU, and change nothing."""
    from fedatlas.runtimes.environment import quieten_flower

    quieten_flower()
    from rich.console import Console

    from fedatlas.deploy.doctor import examine
    from fedatlas.report.console import plain

    console, findings = Console(soft_wrap=True), []
    for finding in examine(kit, server):
        findings.append(finding)
        if not json:
            console.print(plain(f"{finding.verdict:8}{finding.check:9}{finding.text}".replace("\n", "\n" + " " * 17)))
    if json:
        print(dumps([finding._asdict() for finding in findings], indent=2))
    return int(any(finding.verdict == "failed" for finding in findings))
