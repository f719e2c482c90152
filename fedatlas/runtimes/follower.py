"""Starting a `flwr run`, and following it through Flower's log and the run folder."""

import time
from collections.abc import Callable
from pathlib import Path
from subprocess import Popen

import tomli_w

from fedatlas.errors import RunError
from fedatlas.report.watchers import LOG_PREFIX, Watcher
from fedatlas.runtimes.processes import ProcessFamily
from fedatlas.runtimes.superlink import log_tail, stage_app
from fedatlas.settings.run import Settings
from fedatlas.storage.files import for_owner
from fedatlas.storage.results import RESULTS_FILE, read_results, read_rounds

FLOWER_LOG = "flower.log"
POLL_SECONDS = 0.3


class Follower:
    def __init__(self, settings: Settings, watcher: Watcher, scratch: Path) -> None:
        self._settings, self._watcher, self._scratch = settings, watcher, scratch
        self.log, self._folder = scratch / FLOWER_LOG, Path(str(settings.output))
        self._lines_seen = self._rounds_seen = 0
        self._started = False
        self.log.touch()  # it is read after a Ctrl-C, however early

    def run(self, family: ProcessFamily, *arguments: str, superlink: Popen[bytes] | None = None) -> None:
        """Start `flwr run`, and follow it until it ends, or the SuperLink that we started for it does."""
        app, run_config = stage_app(self._scratch / "fedatlas"), self._scratch / "run.toml"
        run_config.write_text(tomli_w.dumps({"settings": self._settings.model_dump_json()}), encoding="utf-8")
        command = ["flwr", "run", str(app), *arguments, "--stream", "--run-config", str(run_config)]
        process = family.start(command, self.log)
        while process.poll() is None and (superlink is None or superlink.poll() is None):
            time.sleep(POLL_SECONDS)
            self._catch_up()

    def _catch_up(self) -> None:
        """Pass on what the ServerApp has said, and the rounds that it has recorded."""
        lines = self.log.read_text(errors="replace").split("\n")[:-1]
        for line in lines[self._lines_seen :]:
            if LOG_PREFIX in line:
                self._watcher.say(line.partition(LOG_PREFIX)[2])
                self._started |= str(self._folder) in line
        self._lines_seen = len(lines)
        if self._started:
            records = read_rounds(self._folder)
            for record in records[self._rounds_seen :]:
                self._watcher.round_done(record, self._settings.rounds)
            self._rounds_seen = len(records)

    def finish(self, ask_status: Callable[[], tuple[str, str]]) -> None:
        """`flwr run` exits with 0 even if the run fails. Flower is then asked for its status, which takes seconds."""
        self._catch_up()
        if self._started:
            with open(self._folder / FLOWER_LOG, "ab", opener=for_owner) as kept:
                kept.write(self.log.read_bytes())
        if not (self._folder / RESULTS_FILE).exists():
            status, details = ask_status()
            cause = details.split("failed with exception: ", 1)[-1]
            raise RunError(cause or f"The run ended as '{status}'. Flower's log ends:\n{log_tail(self.log)}")
        self._watcher.finished(read_results(self._folder), self._folder)
