"""Programs that we start, and the ending of every process that they start in turn."""

import contextlib
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

#: Ray's helpers outlive their parents and change session, so they are known by this inherited variable.
MARK = "FEDATLAS_LAUNCH"
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class ProcessFamily:
    def __init__(self, environment: Mapping[str, str], folder: Path) -> None:
        self._mark = secrets.token_hex(16)
        self.environment, self._folder = {**environment, MARK: self._mark}, folder
        self._children: list[subprocess.Popen[bytes]] = []

    def start(self, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        """Start a command in its own session, so that Ctrl-C reaches only this process.

        Its output is added to `log`.
        """
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                cwd=self._folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._children.append(child)
        return child

    def end(self) -> None:
        """Kill every process of the family. They keep nothing that we need, and Ray takes a minute to stop if asked."""
        while members := self._members():
            for member in members:
                with contextlib.suppress(psutil.Error):
                    member.kill()
            for child in self._children:
                child.wait()
            time.sleep(0.05)

    def _members(self) -> set[psutil.Process]:
        members = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == self._mark:
                    # Ray's workers write their titles over their environment, so children count too.
                    members |= {process, *process.children(recursive=True)}
        return {member for member in members if _is_alive(member)}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextlib.contextmanager
def process_family(environment: Mapping[str, str], folder: Path) -> Iterator[ProcessFamily]:
    """However the block ends, by Ctrl-C, `kill` or a closed terminal too, no process of the family is left."""
    family = ProcessFamily({**environment, "SPT_NOENV": "1"}, folder)  # asks Ray to leave the environment alone
    with ending(family.end):
        yield family


@contextlib.contextmanager
def ending(end: Callable[[], None]) -> Iterator[None]:
    """Every ending signal becomes a KeyboardInterrupt, and none can cut `end` short."""
    with _handling_signals(signal.default_int_handler):
        try:
            yield
        finally:
            with _handling_signals(lambda *_: None):
                end()


@contextlib.contextmanager
def _handling_signals(handler: Any) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that the caller ignores, as under `nohup`, stays ignored.
    handled = [number for number in _ENDING_SIGNALS if in_main_thread and signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in handled}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
