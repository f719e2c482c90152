"""Following a run as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fedatlas.report.console import plain, print_results
from fedatlas.storage.results import Results, RoundRecord

BAR_CELLS = 20
#: Starts each line that a run says under `flwr run`, so that it can be told from Flower's own.
LOG_PREFIX = "[fedatlas] "


class Watcher:
    """As it stands, it shows nothing."""

    def say(self, text: str) -> None:
        pass

    def round_done(self, record: RoundRecord, rounds: int) -> None:
        pass

    def finished(self, results: Results, folder: Path) -> None:
        pass

    def close(self) -> None:
        pass


class ConsoleWatcher(Watcher):
    """A live bar on a terminal or in a notebook. Elsewhere, as in Flower's log, a line for each quarter of the run."""

    def __init__(self, console: Console | None = None, prefix: str = "") -> None:
        self._console, self._prefix = console or Console(), prefix
        # In a notebook, Rich's live display needs widgets, and makes each line an output of its own.
        self._in_notebook = self._console.is_jupyter
        if self._in_notebook:
            self._console = Console(force_jupyter=False, force_terminal=False)
        self._progress: Progress | None = None
        self._score, self._line_is_open = "", False
        self._said: set[str] = set()

    def say(self, text: str) -> None:
        if text in self._said:
            return
        self._said.add(text)
        self._end_line()
        for line in text.splitlines():
            self._console.print(plain(self._prefix + line), soft_wrap=True)

    def round_done(self, record: RoundRecord, rounds: int) -> None:
        if record.val.mean is not None:
            self._score = f"validation {record.val.mean:.3f}"
        status, bar = self._score, "#" * (record.round * BAR_CELLS // rounds)
        line = f"[{bar:-<{BAR_CELLS}}] round {record.round}/{rounds} {status}"
        if self._in_notebook:
            print(f"\r{line}   ", end="", file=self._console.file, flush=True)
            self._line_is_open = True
        elif self._console.is_terminal:
            self._move_bar(record.round, rounds, status)
        elif record.round * 4 // rounds > (record.round - 1) * 4 // rounds:
            self._console.print(plain(line))
        if record.round == rounds:
            self.close()

    def _move_bar(self, done: int, rounds: int, status: str) -> None:
        if self._progress is None:
            columns = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}"))
            self._progress = Progress("round", *columns, console=self._console)
            self._progress.add_task("", total=rounds)
            self._progress.start()
        self._progress.update(self._progress.task_ids[0], completed=done, description=status)

    def finished(self, results: Results, folder: Path) -> None:
        print_results(self._console, results, folder)

    def _end_line(self) -> None:
        if self._line_is_open:
            self._console.line()
            self._line_is_open = False

    def close(self) -> None:
        self._end_line()
        if self._progress:
            self._progress.stop()
            self._progress = None


class CallingWatcher(Watcher):
    """Another watcher, and the user's function after each round."""

    def __init__(self, watcher: Watcher, on_round: Callable[[RoundRecord], object]) -> None:
        self._watcher, self._on_round = watcher, on_round

    def say(self, text: str) -> None:
        self._watcher.say(text)

    def round_done(self, record: RoundRecord, rounds: int) -> None:
        self._watcher.round_done(record, rounds)
        self._on_round(record)

    def finished(self, results: Results, folder: Path) -> None:
        self._watcher.finished(results, folder)

    def close(self) -> None:
        self._watcher.close()


_current: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def current_watcher() -> Watcher:
    """The watcher of the launcher in this process, or one that writes to Flower's log stream."""
    return _current.get() or ConsoleWatcher(Console(width=120, force_terminal=False), LOG_PREFIX)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _current.set(watcher)
    try:
        yield
    finally:
        _current.reset(token)
