"""The state of the coordinator, of a run or of a site, found from wherever one asks."""

import os
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from fedatlas.deploy import control
from fedatlas.deploy.compose import APP_FOLDER
from fedatlas.deploy.keys import read_certificates
from fedatlas.deploy.layout import site_in
from fedatlas.errors import DataError
from fedatlas.server_app.lifecycle.run_folder import is_running
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.site import RUNS_FOLDER
from fedatlas.storage.overview import Certificate, Member, Overview, RunState, SiteInRun
from fedatlas.storage.results import RESULTS_FILE, read_config
from fedatlas.storage.status import Status, latest_job

KIT_VARIABLE = "FEDATLAS_KIT"
DATABASE = "state/superlink.db"


def overview(folder: Path | None) -> Overview:
    """`folder` is a kit, a site's or a run's folder, or one that holds runs."""
    folder = (folder or _default_folder()).resolve()
    if _is_coordinator(folder):
        return coordinator_overview(folder)
    if site := site_in(folder):
        from fedatlas.client_app.site_state import site_state

        return Overview(kind="site", site=site_state(site), certificates=certificates(site.parent / "link" / "ca.crt"))
    return Overview(kind="run", run=run_state(latest_job(folder) or latest_job(folder / RUNS_FOLDER) or folder))


def coordinator_overview(kit: Path) -> Overview:
    """Return the coordinator's state. In its container the kit is the root, and the runs lie elsewhere."""
    latest = latest_job(runs_of(kit))
    return Overview(
        kind="coordinator",
        sites=members(kit),
        run=run_state(latest) if latest else None,
        certificates=certificates(kit / "tls" / "server.crt", kit / "tls" / "ca.crt"),
    )


def runs_of(kit: Path) -> Path:
    return (Path(APP_FOLDER) if kit == Path("/") else kit) / RUNS_FOLDER


def members(kit: Path) -> list[Member]:
    """Read the admitted sites from the SuperLink's database. Unlike the control port, the host can reach that."""
    if not (kit / DATABASE).exists():
        return []
    try:
        with closing(sqlite3.connect(f"{(kit / DATABASE).as_uri()}?mode=ro", uri=True)) as database:
            rows = database.execute("SELECT node_id, name, status, online_until FROM node").fetchall()
    except sqlite3.Error as error:
        raise DataError(f"Cannot read {kit / DATABASE}: {error}.") from None
    found = []
    for node, name, state, until in rows:
        if state in ("online", "offline", "registered"):
            silent = state == "online" and until < time.time()
            found.append(Member(name=name or "", state="offline" if silent else state, node=str(node % 2**64)))
    return sorted(found, key=lambda one: one.name)


def certificates(*files: Path) -> list[Certificate]:
    """Return for each file the certificate of its chain that ends first."""
    ends = {file: min(one.not_valid_after_utc for one in read_certificates(file)) for file in files if file.exists()}
    return [
        Certificate(
            name=file.name,
            expires=end.isoformat(),
            days_left=round((end - datetime.now(UTC)).total_seconds() / 86400, 2),
        )
        for file, end in ends.items()
    ]


def run_state(folder: Path) -> RunState:
    from fedatlas.registry import parse_settings

    job, values = read_config(folder)
    settings, finished = parse_settings(values), (folder / RESULTS_FILE).exists()
    running = not finished and is_running(folder)
    status = Status.read(folder) if (folder / Status.file_name).exists() else None
    guaranteed = settings.privacy.is_on and not settings.privacy.unprotected
    return RunState(
        job=job,
        folder=str(folder),
        state="finished" if finished else "running" if running else "stopped",
        round=status.round if status else 0,
        rounds=settings.rounds,
        time=status.time if status else None,
        strategy=settings.strategy.name,
        privacy=settings.privacy.name,
        epsilon=getattr(settings.privacy, "epsilon", None) if guaranteed else None,
        sites=[
            SiteInRun(
                **site.model_dump() | {"connected": site.connected and running},
                epsilon_left=_left_of_job(settings, site.updates, finished),
            )
            for site in (status.sites if status else [])
        ],
    )


def _left_of_job(settings: Settings, updates: int, finished: bool) -> float | None:
    """Return the job's unspent ε by the updates that arrived. A site's ledger also counts those that were lost."""
    from fedatlas.privacy.plan import epsilon_after

    spent, privacy = epsilon_after(settings, updates, finished=finished), settings.privacy
    return max(privacy.epsilon - spent, 0) if spent is not None and isinstance(privacy, DpSettings) else None


def _is_coordinator(folder: Path) -> bool:
    return (folder / "tls" / "server.crt").exists() or (folder / DATABASE).exists()


def _default_folder() -> Path:
    """The named kit, the kit that Flower's home is in, or the nearest at or above the working folder."""
    if named := os.environ.get(KIT_VARIABLE):
        return Path(named)
    if _is_coordinator(kit := control.flower_config().resolve().parent.parent.parent):
        return kit
    for folder in (Path.cwd(), *Path.cwd().parents):
        if _is_coordinator(folder) or site_in(folder) or (folder / Status.file_name).exists():
            return folder
        if latest_job(folder / RUNS_FOLDER):
            return folder
    raise DataError(f"There is no kit and no run here. Name a kit, a run's folder or a site's, or set {KIT_VARIABLE}.")
