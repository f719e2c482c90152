"""Strategies, models and tasks by name: ours, and those that installed packages offer through entry points.

A name only ever picks from these tables. No import path that comes from a server or a file is followed.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib import metadata, util
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from fedatlas.errors import ConfigError
from fedatlas.settings.base import StrictModel
from fedatlas.settings.model import ModelSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.strategy import StrategySettings
from fedatlas.settings.task import TaskSettings

Section = TypeVar("Section", bound=StrictModel)


@lru_cache(maxsize=1)
def _entry_points(search_path: tuple[str, ...]) -> list[metadata.EntryPoint]:
    """Reading every package's metadata takes a hundredth of a second, and composing settings asks a dozen times."""
    offered = metadata.entry_points()
    return [entry for registry in REGISTRIES.values() for entry in offered.select(group=registry.group)]


class Registry(Mapping[str, type[Section]]):
    """Names and their settings classes. A class is imported when it is first asked for, and not to list the names."""

    def __init__(self, group: str, base: type[Section], built_in: Mapping[str, str]) -> None:
        self.group, self.base, self.built_in = group, base, built_in
        self._loaded: dict[str, type[Section]] = {}

    def plugins(self) -> list[metadata.EntryPoint]:
        """Return the installed plug-ins. None may take a built-in name, since every site's policy allows those."""
        offered = _entry_points(tuple(sys.path))
        return [entry for entry in offered if entry.group == self.group and entry.name not in self.built_in]

    @contextmanager
    def offering(self, name: str, settings: type[Section]) -> Iterator[None]:
        """Treat a class of the calling program as built in until the block ends."""
        if name in self:
            raise ConfigError(f"The name '{name}' is taken in {self.group}: give your class another.")
        built_in, self.built_in, self._loaded[name] = self.built_in, {**self.built_in, name: ""}, settings
        try:
            yield
        finally:
            self.built_in = built_in
            del self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.built_in, *(entry.name for entry in self.plugins())]))

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._loaded or any(entry.name == name for entry in self.plugins())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> type[Section]:
        if name not in self._loaded:
            self._loaded[name] = resolve_name(self.built_in[name]) if name in self.built_in else self._plugin(name)
        return self._loaded[name]

    def _plugin(self, name: str) -> type[Section]:
        offered = {entry.value: entry for entry in self.plugins() if entry.name == name}
        if not offered:
            raise KeyError(name)
        if len(offered) > 1:
            raise ConfigError(f"Two packages offer the plug-in '{name}', as {' and '.join(offered)}: uninstall one.")
        (entry,) = offered.values()
        try:
            found = entry.load()
        except Exception as error:
            raise ConfigError(f"The plug-in '{name}' ({entry.value}) cannot be imported: {error!r}.") from error
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise ConfigError(f"The plug-in '{name}' ({entry.value}) must be a subclass of {self.base.__name__}.")
        return found


STRATEGIES = Registry(
    "fedatlas.strategies",
    StrategySettings,
    {
        "feddk": "fedatlas.strategies.feddk.settings:FedDKSettings",
        "fedstar": "fedatlas.strategies.fedstar.settings:FedStarSettings",
        "flatland": "fedatlas.strategies.flatland.settings:FlatLandSettings",
        "local": "fedatlas.strategies.baselines.settings:LocalSettings",
        "fedavg": "fedatlas.strategies.baselines.settings:FedAvgSettings",
        "fedprox": "fedatlas.strategies.baselines.settings:FedProxSettings",
        "fedadam": "fedatlas.settings.strategy:StrategySettings",
        "fedper": "fedatlas.strategies.baselines.settings:FedPerSettings",
        "ifca": "fedatlas.strategies.baselines.settings:IfcaSettings",
        "fedpub": "fedatlas.strategies.similarity.settings:FedPubSettings",
        "fedgta": "fedatlas.strategies.similarity.settings:FedGtaSettings",
        "pooled": "fedatlas.strategies.baselines.settings:PooledSettings",
        "fedmedian": "fedatlas.strategies.robust.settings:MedianSettings",
        "fedtrimmedavg": "fedatlas.strategies.robust.settings:TrimmedMeanSettings",
        "krum": "fedatlas.strategies.robust.settings:KrumSettings",
    },
)
MODELS = Registry(
    "fedatlas.models",
    ModelSettings,
    {
        "gcn": "fedatlas.models.settings:GcnSettings",
        "sage": "fedatlas.models.settings:SageSettings",
        "lorentz": "fedatlas.models.settings:LorentzSettings",
        "perceptron": "fedatlas.models.settings:PerceptronSettings",
        "trees": "fedatlas.models.trees.settings:TreesSettings",
        "linear": "fedatlas.models.linear.settings:LinearSettings",
        "rules": "fedatlas.models.rules.settings:RulesSettings",
        "gin": "fedatlas.models.pyg.ready:GinSettings",
        "mlp": "fedatlas.models.pyg.ready:MlpSettings",
        "cnn": "fedatlas.models.settings:CnnSettings",
        "gat": "fedatlas.models.pyg.ready:GatSettings",
        "gatv2": "fedatlas.models.pyg.ready:GatV2Settings",
        "graphsage": "fedatlas.models.pyg.ready:GraphSageSettings",
        "pna": "fedatlas.models.pyg.ready:PnaSettings",
        "edgecnn": "fedatlas.models.pyg.ready:EdgeCnnSettings",
        "custom": "fedatlas.models.pyg.settings:CustomSettings",
    },
)
TASKS = Registry(
    "fedatlas.tasks",
    TaskSettings,
    {
        "classification": "fedatlas.settings.task:ClassificationSettings",
        "regression": "fedatlas.settings.task:RegressionSettings",
        "multilabel": "fedatlas.settings.task:MultilabelSettings",
        "survival": "fedatlas.settings.task:SurvivalSettings",
        "link_prediction": "fedatlas.settings.task:LinkPredictionSettings",
    },
)
#: By the key of the settings, which is also the Hydra group.
REGISTRIES: Mapping[str, Registry[Any]] = {"strategy": STRATEGIES, "model": MODELS, "task": TASKS}


def parse_settings(values: Mapping[str, Any]) -> Settings:
    return Settings.parse(values, REGISTRIES)


def plugins_named(values: Mapping[str, Any]) -> list[tuple[str, Registry[Any]]]:
    """The plug-ins that plain settings ask for. It imports none, so that a site can first consult its policy."""
    sections = ((values.get(key), registry) for key, registry in REGISTRIES.items())
    named = ((str(one["name"]), registry) for one, registry in sections if isinstance(one, Mapping) and "name" in one)
    return [(name, registry) for name, registry in named if name not in registry.built_in]


def plugin_conf_folders() -> list[Path]:
    """The `conf/` of each package that offers a plug-in."""
    packages = {entry.module.partition(".")[0] for registry in REGISTRIES.values() for entry in registry.plugins()}
    found = filter(None, map(util.find_spec, sorted(packages)))
    folders = [Path(place, "conf") for package in found for place in package.submodule_search_locations or ()]
    return list(filter(Path.is_dir, folders))
