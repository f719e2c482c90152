"""`flwr run` on real sites, from the coordinator, with an exit code that tells how the run ended."""

import contextlib
import re
import tempfile
from pathlib import Path

from fedatlas.deploy.control import flwr, require_connection
from fedatlas.errors import RunError
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes.environment import flower_environment
from fedatlas.runtimes.follower import Follower
from fedatlas.runtimes.processes import process_family
from fedatlas.settings.run import Settings
from fedatlas.storage.journal import current_operator


def launch(settings: Settings, watcher: Watcher) -> None:
    connection = settings.runtime.connection
    require_connection(connection)
    operator = settings.runtime.operator or current_operator()  # the ServerApp would name the SuperLink's user
    settings = settings.replaced(runtime=settings.runtime.model_copy(update={"operator": operator}))
    with tempfile.TemporaryDirectory(prefix="fedatlas-") as name:
        follower = Follower(settings, watcher, Path(name))
        try:
            with process_family(flower_environment(), Path(name)) as family:
                follower.run(family, connection)
        except KeyboardInterrupt:
            if run_id := _run_id(follower.log):  # or the run would go on without us
                with contextlib.suppress(RunError):
                    flwr("stop", run_id, connection)
            raise
        follower.finish(lambda: _status(_run_id(follower.log), connection))


def _run_id(log: Path) -> str | None:
    started = re.search(r"started run (\d+)", log.read_text(errors="replace"))
    return started[1] if started else None


def _status(run_id: str | None, connection: str) -> tuple[str, str]:
    if run_id is None:
        return "not started", ""
    try:
        (run,) = flwr("ls", connection, "--run-id", run_id)["runs"]
    except RunError as error:
        return "unknown", str(error)
    return run["status"], run["status-details"]
