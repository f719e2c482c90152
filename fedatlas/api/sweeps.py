"""Sweeps: every combination of the listed values, each run in a folder of its own."""

import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

from fedatlas.api import RunRequest, launch
from fedatlas.api.comparison import PAGE_NAME, RunTable, checked_out, finished_in
from fedatlas.errors import ConfigError, FedAtlasError, RunError, UnknownKeyError
from fedatlas.models.pyg.settings import PygModelSettings
from fedatlas.report.summary import check_baseline, flat_settings, run_rows
from fedatlas.report.watchers import ConsoleWatcher, Watcher
from fedatlas.server_app.compose import GROUPS, sweep_choices
from fedatlas.server_app.lifecycle.run_folder import fresh_name, refuse_taken
from fedatlas.settings.run import DATASET_KINDS, Settings
from fedatlas.storage.results import CONFIG_FILE, read_request
from fedatlas.storage.rows import data_frame

MAX_LABEL_LENGTH = 120
#: An override as it is typed, or a dotted key with its value from Python.
Choice = str | tuple[str, Any]
_SETTINGS_OF: dict[str, Any] = {"": [Settings], "model": [PygModelSettings], "dataset": DATASET_KINDS.values()}


class _NotesOnly(ConsoleWatcher):
    """Shows what the runs say, each line once, without their progress and scores."""

    round_done, finished = Watcher.round_done, Watcher.finished


@dataclass(frozen=True)
class PlannedRun:
    request: RunRequest
    settings: Settings
    #: The values that tell it from the sweep's other runs.
    swept: tuple[Choice, ...]


def sweep(
    *overrides: str | Iterable[Any],
    data: Any = None,
    baseline: str | None = None,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Any:
    """Run every combination, as `fedatlas run --multirun` does, and give a DataFrame with a row for each run.

    The arguments are those of `run`, and a list or a range is swept, as in `seed=range(3)`.
    For a key that holds several values, such as `dataset.split`, only a list of lists is.
    `baseline` and `out` are those of `compare`.
    """
    data_frame([])  # without pandas, say so before the first run
    planned = plan_sweep(RunRequest.of(overrides, data, settings))
    return data_frame(run_rows(run_sweep(planned, baseline, out, quiet=quiet).groups))


def plan_sweep(request: RunRequest) -> list[PlannedRun]:
    """Every run is checked here, so that a mistake in the last does not wait for the first to finish."""
    axes: list[Sequence[Choice]] = [sweep_choices(override) for override in request.overrides]
    axes += [[(key, one) for one in _listed(key, value)] for key, value in request.values.items()]
    if not all(axes):
        raise ConfigError("The sweep has no runs: one of its lists is empty.")
    swept = {_key(axis[0]) for axis in axes if len(axis) > 1}
    planned: dict[str, PlannedRun] = {}
    skipped: list[dict[str, UnknownKeyError]] = []
    checked: dict[tuple[int, ...], Settings] = {}
    for combination in itertools.product(*axes):
        one, lacking = _plan_run(request, list(combination), swept, checked)
        planned.setdefault(_identity(_values(one.settings)), one)
        skipped.append(lacking)
    for key, error in skipped[0].items():
        if all(key in lacking for lacking in skipped):
            raise error
    return list(planned.values())


def _plan_run(
    base: RunRequest, choices: list[Choice], swept: set[str], checked: dict[tuple[int, ...], Settings]
) -> tuple[PlannedRun, dict[str, UnknownKeyError]]:
    """The run without the keys that its strategy, model or dataset lacks, and the errors that those would give."""
    lacking: dict[str, UnknownKeyError] = {}
    while True:
        try:
            settings = _settings_of(base, choices, checked)
            return PlannedRun(
                _request(base, choices), settings, tuple(one for one in choices if _key(one) in swept)
            ), lacking
        except UnknownKeyError as error:
            if error.key not in map(_key, choices):
                raise
            lacking[error.key] = error
            choices = [choice for choice in choices if _key(choice) != error.key]


def _request(base: RunRequest, choices: list[Choice]) -> RunRequest:
    texts = tuple(choice for choice in choices if isinstance(choice, str))
    return replace(base, overrides=texts, values=dict(one for one in choices if isinstance(one, tuple)))


def _settings_of(base: RunRequest, choices: list[Choice], checked: dict[tuple[int, ...], Settings]) -> Settings:
    """Composing writes out the caller's data, so that is not repeated for a run that differs only in its seed."""
    others = tuple(id(one) for one in choices if _key(one) != "seed")
    if base.data is None or others not in checked:
        with _request(base, choices).composed() as checked[others]:
            return checked[others]
    with _request(RunRequest(()), [one for one in choices if _key(one) == "seed"]).composed() as plain:
        return checked[others].model_copy(update={"seed": plain.seed})


def _listed(key: str, value: Any) -> Sequence[Any]:
    """The values to sweep. For a key that holds several, a flat list is one value, as a tuple is."""
    if not isinstance(value, list | range):
        return [value]
    group, _, name = key.rpartition(".")
    fields = (one.model_fields[name] for one in _SETTINGS_OF.get(group, ()) if name in one.model_fields)
    kinds = {kind for field in fields for kind in (field.annotation, *get_args(field.annotation))}
    is_flat = not any(isinstance(one, list | tuple | bool) for one in value)  # `adapt=true` stands for several
    return [value] if is_flat and any(get_origin(kind) is tuple for kind in kinds) else value


def _key(choice: Choice) -> str:
    return choice.partition("=")[0].lstrip("+") if isinstance(choice, str) else choice[0]


def _values(settings: Settings) -> dict[str, Any]:
    return settings.anchored(Path.cwd()).model_dump(mode="json")


def _identity(values: Mapping[str, Any]) -> str:
    return repr((sorted(flat_settings(values).items()), values["seed"]))


def run_sweep(
    planned: Sequence[PlannedRun], baseline: str | None, out: str | os.PathLike[str] | None, *, quiet: bool = False
) -> RunTable:
    """Runs that the sweep's folder holds already are not repeated. A failed run fails the sweep, after the others."""
    root = Path(planned[0].settings.output or fresh_name("sweep")).expanduser().resolve()
    earlier = len(list(root.glob(f"*/{CONFIG_FILE}")))
    if not earlier:
        refuse_taken(root)
    paths = [root / PAGE_NAME, *([] if out is None else [checked_out(out)])]
    done = [read_request(run.folder) for run in finished_in(root)]
    if baseline is not None:
        check_baseline(baseline, [flat_settings(one) for one in (*done, *(_values(run.settings) for run in planned))])
    finished = set(map(_identity, done))
    waiting = [run for run in planned if _identity(_values(run.settings)) not in finished]
    watcher = Watcher() if quiet else _NotesOnly()

    def fails(number: int, run: PlannedRun) -> bool:
        label = re.sub(r"[^\w.=-]+", "_", "-".join([f"{earlier + number:03d}", *map(_text, run.swept)]))
        watcher.say(f"Run {number + 1} of {len(waiting)}: {' '.join(map(_text, run.swept))}")
        try:
            with run.request.composed(watcher.say) if run.request.has_objects else nullcontext(run.settings) as own:
                launch(own.replaced(output=str(root / label[:MAX_LABEL_LENGTH])), watcher)
        except FedAtlasError as error:
            print(f"error in {label}: {error}", file=sys.stderr)
            return True
        return False

    failures = sum(sum(_launch([partial(fails, *one) for one in seeds])) for seeds in _by_setting(waiting))
    if runs := finished_in(root):
        keys = [f"{key}.name" if key in GROUPS else key for run in planned for key in map(_key, run.swept)]
        table = RunTable.of(runs, None if failures else baseline, keys)
        for path in paths:
            table.write(path)
        if not quiet:
            table.show(*paths)
    if failures:
        raise RunError(f"{failures} of {len(waiting)} runs failed. To try those again, repeat this with output={root}")
    return table


def _by_setting(runs: Sequence[PlannedRun]) -> Iterable[list[tuple[int, PlannedRun]]]:
    """The runs with their numbers. Those in this process that differ only in their seed are in one list."""
    lists: dict[object, list[tuple[int, PlannedRun]]] = {}
    for number, run in enumerate(runs):
        # A class of the caller's is registered for the whole process, so two runs cannot have it at once.
        joins = run.settings.runtime.name == "inprocess" and not callable(run.request.values.get("strategy"))
        setting = _identity(_values(run.settings) | {"seed": 0}) if joins else number
        lists.setdefault(setting, []).append((number, run))
    return lists.values()


def _launch(seeds: Sequence[Callable[[], bool]]) -> list[bool]:
    if len(seeds) == 1:
        return [seeds[0]()]
    from fedatlas.runtimes.inprocess import launch_side_by_side

    return launch_side_by_side(seeds)


def _text(choice: Choice) -> str:
    return choice if isinstance(choice, str) else f"{choice[0]}={getattr(choice[1], '__name__', choice[1])}"
