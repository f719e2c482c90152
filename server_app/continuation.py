"""The settings for going on from a run: `resume` if it stopped, and `join`, `extend` or `refresh` if it finished."""

import itertools
from pathlib import Path
from typing import Any

from fedatlas.errors import ConfigError, suggest
from fedatlas.registry import parse_settings
from fedatlas.settings.run import PLACEMENT_KEYS, Settings
from fedatlas.storage.results import ENDED_FILE, RESULTS_FILE, read_config

#: A simulation needs these to bring in a new site.
_JOIN_KEYS = ("sites", "dataset.sites")
MODES = ("resume", "join", "extend", "refresh")
#: A refresh reads newer files, and must make of them the same inputs, with the same noise.
_REFRESH_KEYS = ("dataset.sites", "dataset.as_of")
#: An extended run may change anything but these, on which the shape or the meaning of the stored models depends.
_LASTING_KEYS = {
    "model",
    "adapt",
    "task",
    "across",
    "seed",
    "dataset.directed",
    "dataset.num_classes",
    "dataset.kind",
    "privacy.unit",
    "earlier_job",
} | {f"strategy.{key}" for key in ("share", "width", "k", "descriptor_width", "compare", "server_optimizer")}


def continued_settings(changes: dict[str, Any]) -> Settings:
    """`changes` has dotted keys. One that repeats the run's own value is no change."""
    mode, *others = (mode for mode in MODES if changes.get(mode))
    if others:
        raise ConfigError(f"Give {mode} or {others[0]}, not both.")
    folder = Path(changes.pop(mode)).expanduser().absolute()
    job, values = read_config(folder)
    before = parse_settings(values)
    values |= {mode: str(folder), "output": str(folder)}
    values["across"] = before.across.model_dump()
    values["runtime"].pop("operator", None)  # whoever goes on answers for it
    if mode in ("extend", "join"):  # they train anew, and give new test scores
        values["dataset"].pop("legacy_reading", None)
    if mode == "resume" and (folder / ENDED_FILE).exists():
        raise ConfigError(f"{folder} was open when the coordinator was backed up, and the restore ended it. Run anew.")
    if mode == "extend":
        if not (folder / RESULTS_FILE).exists():
            raise ConfigError(f"{folder} has not finished. Resume it first.")
        values |= {"output": None, "earlier_job": job} | ({"patience": None} if "rounds" in changes else {})
        values["model"] = before.model.extending(before).model_dump()
        if changes.keys() & {"dataset.sites", "dataset.path"}:
            values["dataset"] |= {
                key: empty for key, empty in (("sites", []), ("path", None)) if key in values["dataset"]
            }
            values["sites"] = None if "dataset.sites" in changes else values["sites"]
    elif mode == "refresh":
        if not (folder / RESULTS_FILE).exists() or before.refresh:
            raise ConfigError(f"{folder} is not a finished run that trained a model.")
        if not before.across.sources:
            raise ConfigError(f"Nothing crossed between the sites in {folder}, so there is nothing to refresh.")
        values |= {"output": _next_folder(folder / "refreshes"), "earlier_job": job, "extend": None}
        values["dataset"] |= {"as_of": None}
    elif mode == "join":
        if not (folder / RESULTS_FILE).exists():
            raise ConfigError(f"{folder} has not finished. Resume it: a new site is taken in as soon as it connects.")
        values["output"] = _next_folder(folder / "late")
        values["sites"] = None if "dataset.sites" in changes else values["sites"]
    elif (output := changes.pop("output", None)) and Path(output).expanduser().resolve() != folder.resolve():
        raise ConfigError(f"A resumed run goes on in its own folder, {folder}: leave output out.")

    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        held = values.get(section) if section else values
        if section == "task" and held is None:
            held = values["task"] = before.chosen_task.model_dump()
        known = type(_section(before, section) if isinstance(held, dict) else before).model_fields
        if not isinstance(held, dict) or name not in known:
            raise ConfigError(f"Unknown key '{key}'. {suggest(name, known)}")
        if name == "name" and section != "runtime" and held[name] != value:
            raise ConfigError(f"The run began with {section}={held[name]}, and {mode} cannot change that.")
        held[name] = value
    after = parse_settings(values).anchored(Path.cwd())
    for key in changes:
        free = key.partition(".")[0] in PLACEMENT_KEYS or (mode == "join" and key in _JOIN_KEYS)
        free |= mode == "refresh" and key in _REFRESH_KEYS
        if mode == "extend":
            free = not {key, key.partition(".")[0]} & _LASTING_KEYS
        if not free and _value(before, key) != _value(after, key):
            raise ConfigError(f"The run began with {key}={_value(before, key)}, and {mode} cannot change that.")
    return after


def _next_folder(parent: Path) -> str:
    return str(next(path for number in itertools.count(1) if not (path := parent / str(number)).exists()))


def _value(settings: Settings, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(_section(settings, section), name)


def _section(settings: Settings, key: str) -> Any:
    return getattr(settings, "chosen_task" if key == "task" else key) if key else settings
