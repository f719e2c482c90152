"""Hydra overrides in, checked settings out. Nothing here imports torch, so a mistake is answered at once."""

import copy
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fedatlas import package
from fedatlas.errors import ConfigError, suggest
from fedatlas.registry import REGISTRIES, parse_settings, plugin_conf_folders
from fedatlas.server_app.auto_model import with_open_model
from fedatlas.server_app.continuation import MODES, continued_settings
from fedatlas.server_app.following import (
    FOLLOWING,
    files_of,
    kind_of_tables,
    strategy_without_graphs,
    unit_of_tables,
)
from fedatlas.server_app.hydra_internals import ConfigFiles
from fedatlas.server_app.open_choices import AUTO, NOT_TUNED, is_off, left_open, wants_auto, with_open_terms
from fedatlas.settings.run import Settings

CONF = package.folder("conf")
GROUPS = ("strategy", "dataset", "model", "task", "privacy", "runtime", "experiment")
#: Taken as typed: a path may hold spaces, commas and brackets, which Hydra's grammar would refuse or split.
PATH_KEYS = ("output", "data_root", "dataset.path", *MODES)
RUN_CONFIG_KEYS = ("strategy", "dataset", *MODES)

#: One member of a list, in quotes or not.
_NAME = re.compile(r""" *"(?:[^"\\]|\\.)*" *(?![^,\]])| *'(?:[^'\\]|\\.)*' *(?![^,\]])|[^,\[\]]+""")


def group_options(group: str) -> list[str]:
    """A registered name needs no file of its own."""
    return sorted({*files_of(group), *REGISTRIES.get(group, ()), *([AUTO] if group == "strategy" else [])})


#: To Hydra a bare comma or bar is syntax.
MARK_KEYS = ("dataset.separator", "dataset.decimal")


def compose_settings(overrides: Sequence[str], literals: Mapping[str, Any] | None = None) -> Settings:
    """`literals` maps dotted keys to values that are set as they are, after the overrides."""
    literals = dict(literals or {})
    groups: dict[str, str] = {}
    values: dict[str, str] = {}
    for override in overrides:
        key, value = _split(override)
        if key in MARK_KEYS:
            literals[key] = None if value == "null" else _unquoted(value)
        elif key in PATH_KEYS:
            literals[key] = None if value == "null" and key in ("output", "dataset.path") else _unquoted(value)
        elif key in GROUPS:
            groups[key] = _checked_option(key, _unquoted(value))
        else:
            values[key] = _with_names_quoted(key, value)
            _refuse_sweep(f"{key}={values[key]}")
    if any(map(literals.get, MODES)):
        changes = {f"{group}.name": option for group, option in groups.items() if group != "experiment"}
        changes = {key: option for key, option in changes.items() if option != AUTO}  # it has chosen already
        return continued_settings(
            changes | {key: _parse(f"{key}={text}").value() for key, text in values.items()} | literals
        )
    auto = wants_auto(groups, stated := values | literals)
    if groups.get("strategy") == AUTO:
        del groups["strategy"]
    for group in groups.keys() & REGISTRIES.keys():
        if groups[group] not in files_of(group):
            ConfigStore.instance().store(groups[group], {"name": groups[group]}, group=group, provider="fedatlas")
            _config_files.cache_clear()  # they hold a copy of the store
    given = {key: _parse(f"{key}={text}").value() for key, text in values.items() if key != "tuned"}
    untuned = [NOT_TUNED] if is_off(stated, "tuned") else []

    def composition() -> dict[str, Any]:
        return _with_literals(_compose([*map("=".join, groups.items()), *untuned], given), literals)

    composed = composition()
    names_model = "name" in (composed.get("model") or {})
    for follow in (kind_of_tables, unit_of_tables, *([strategy_without_graphs] if auto else []), *FOLLOWING):
        if following := follow(composed):
            literals |= {key: value for key, value in following.items() if "." in key}
            groups |= {key: value for key, value in following.items() if "." not in key}
            composed = composition()
    settings = parse_settings(with_open_terms(left_open(composed, groups, stated, auto=auto), stated))
    return with_open_model(settings, stated) if auto and not names_model else settings


def _with_literals(composed: dict[str, Any], literals: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in literals.items():
        *parents, leaf = key.split(".")
        section = composed
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise ConfigError(f"{key}: {parent} has no keys under it.")
        section[leaf] = value
    return composed


def settings_from_run_config(run_config: Mapping[str, Any]) -> Settings:
    try:
        if run_config.get("settings"):
            return parse_settings(json.loads(run_config["settings"]))
        overrides = shlex.split(str(run_config.get("overrides", "")))
    except (ValueError, TypeError, AttributeError) as error:
        raise ConfigError(f"Cannot read the run config: {error}.") from None
    chosen = [f"{group}={run_config[group]}" for group in RUN_CONFIG_KEYS if run_config.get(group)]
    literals = {"runtime.operator": run_config["operator"]} if run_config.get("operator") else {}
    return compose_settings([*chosen, *overrides], literals)


def sweep_choices(override: str) -> list[str]:
    """The overrides that one `--multirun` argument stands for: `seed=0,1` and `seed=range(2)` both give two."""
    key, value = _split(override)
    if key in PATH_KEYS:
        return [override]
    parsed = _parse(f"{key}={_with_names_quoted(key, value)}")
    if not parsed.is_sweep_override():
        return [override]
    if not parsed.is_discrete_sweep():
        raise ConfigError(f"'{override}' is not a list of values.")
    return [f"{key}={value}" for value in parsed.sweep_string_iterator()]


def _split(override: str) -> tuple[str, str]:
    key, equals, value = override.partition("=")
    if not equals or not key:
        raise ConfigError(f"'{override}' is not of the form key=value.")
    return key.lstrip("+"), value


def _with_names_quoted(key: str, value: str) -> str:
    """Hydra's grammar takes no bare `Köln` or `St. Mary's`, and folders and columns have such names."""

    def quoted(found: re.Match[str]) -> str:
        name = found[0].strip()
        is_plain = name != _unquoted(name) or re.fullmatch(r"[\w./+*$%@?|:-]*|\$\{.*", name, re.ASCII)
        return name if is_plain else QuotedString(name, Quote.double).with_quotes()

    is_list = value.startswith("[") and value.endswith("]")
    has_names = key.startswith("dataset.") and (is_list or not value.isascii() or key == "dataset.sites")
    return _NAME.sub(quoted, value) if has_names and "{" not in value.replace("${", "") else value


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _checked_option(group: str, option: str) -> str:
    options = group_options(group)
    if "," in option:
        _refuse_sweep(f"{group}={option}")
    if option not in options:
        raise ConfigError(f"Unknown {group} '{option}'. {suggest(option, options)}")
    return option


@lru_cache(maxsize=4096)
def _parse(override: str) -> Any:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        raise ConfigError(
            f"Cannot read '{override}': {str(error).splitlines()[0]}. "
            "Put a value with special characters in quotes, as in \"key='a (b)'\"."
        ) from None


def _refuse_sweep(override: str) -> None:
    if _parse(override).is_sweep_override():
        raise ConfigError(f"'{override}' lists several values: add --multirun to run each, or use [a,b] for a list.")


def _compose(choices: list[str], values: Mapping[str, Any]) -> dict[str, Any]:
    folders = tuple(plugin_conf_folders())
    stamp = sum(file.stat().st_mtime_ns for folder in (CONF, *folders) for file in folder.rglob("*.yaml"))
    try:
        config = copy.deepcopy(_merged_files(tuple(sorted(choices)), folders, stamp))
        # The schema holds the defaults and refuses unknown keys, so any key may be added here.
        for key, value in values.items():
            OmegaConf.update(config, key, value, force_add=True)
        return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(f"Cannot compose the settings: {str(error).splitlines()[0]}") from None


@lru_cache(maxsize=512)
def _merged_files(choices: tuple[str, ...], folders: tuple[Path, ...], stamp: int) -> DictConfig:
    return _config_files(folders, stamp).merged([_parse(choice) for choice in choices])


@lru_cache(maxsize=1)
def _config_files(folders: tuple[Path, ...], stamp: int) -> ConfigFiles:
    """`stamp` changes if a file does."""
    return ConfigFiles(CONF, folders)
