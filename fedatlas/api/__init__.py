"""The Python API."""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fedatlas.errors import ConfigError, FedAtlasError
from fedatlas.models.pyg.settings import custom_model
from fedatlas.report.pages import run_cell
from fedatlas.report.summary import SCRATCH_PREFIX
from fedatlas.report.watchers import CallingWatcher, ConsoleWatcher, Watcher
from fedatlas.runtimes.environment import import_large
from fedatlas.server_app.compose import GROUPS, compose_settings
from fedatlas.server_app.lifecycle.run_folder import with_output
from fedatlas.settings.dataset import OwnDataSettings
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.privacy import EDGELESS_UNITS
from fedatlas.settings.pyg import PygLabelSettings
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import SCHEMA_FILE, TablesSettings
from fedatlas.storage.files import write_atomically
from fedatlas.storage.results import (
    CONFIG_FILE,
    REPORT_FILE,
    REQUEST_FILE,
    Results,
    RoundRecord,
    config_text,
    read_config,
    read_results,
    read_rounds,
)
from fedatlas.storage.rows import Rows

_OWN_KINDS = {"model": "a function", "strategy": "a class", "dataset": "data"}


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    results: Results

    @property
    def rounds(self) -> Rows[RoundRecord]:
        return Rows(read_rounds(self.folder))

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    def _repr_html_(self) -> str:
        return run_cell(self.results, self.rounds)


def open_run(folder: str | os.PathLike[str]) -> Run:
    path = Path(folder).expanduser().absolute()
    return Run(path, read_results(path))


def run(
    *overrides: str | Iterable[Any],
    data: Any = None,
    quiet: bool = False,
    on_round: Callable[[RoundRecord], object] | None = None,
    **settings: Any,
) -> Run:
    """Train, as `fedatlas run` does.

    Settings come as Hydra overrides (`"model.width=16"`) or keywords (`strategy="feddk"`, `model={"width": 16}`).
    `data`, which may also be the first argument, is a `Site` or a PyG graph for each site: a list, or a dict by name.
    A single one is cut into `sites` parts.
    `model` may be a function `build(in_channels, out_channels)` that returns a new PyG module.
    `strategy` may be a subclass of `ServerStrategy`, `ClientStrategy` or `StrategySettings`.
    `on_round` is called with each round's record.
    """
    watcher = Watcher() if quiet else ConsoleWatcher()
    if on_round is not None:
        if not callable(on_round):
            raise ConfigError(f"on_round is a {type(on_round).__name__}, and must be a function of a round's record.")
        watcher = CallingWatcher(watcher, on_round)
    with RunRequest.of(overrides, data, settings).composed(watcher.say) as composed:
        return launch(composed, watcher)


@dataclass(frozen=True)
class RunRequest:
    """What a caller asks for: overrides as they are typed, Python values by dotted key, and the sites' data."""

    overrides: tuple[str, ...]
    values: Mapping[str, Any] = field(default_factory=dict)
    data: Any = None

    @classmethod
    def of(cls, arguments: Sequence[Any], data: Any, keywords: Mapping[str, Any]) -> Self:
        if arguments and not isinstance(arguments[0], str) and data is None:
            data, arguments = arguments[0], arguments[1:]
        if not all(isinstance(argument, str) for argument in arguments):
            raise ConfigError("Overrides are texts such as 'rounds=50'; only the first argument may be the data.")
        values: dict[str, Any] = {}
        for key, value in keywords.items():
            if key in GROUPS and isinstance(value, Mapping):
                values |= {f"{key}.{name}": entry for name, entry in value.items()}
                if "name" in value and not (key == "dataset" and data is not None):
                    values[key] = values.pop(f"{key}.name")
            else:
                values[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
        return cls(tuple(arguments), values, list(data) if isinstance(data, Iterator) else data)

    @property
    def has_objects(self) -> bool:
        """Whether it has the caller's own data, model or strategy, which settings name only within `composed`."""
        return self.data is not None or any(callable(self.values.get(key)) for key in _OWN_KINDS)

    @contextmanager
    def composed(self, say: Callable[[str], None] = lambda text: None) -> Iterator[Settings]:
        """The run's settings. The caller's own model, strategy and data are in place until the block ends."""
        texts, literals = list(self.overrides), dict(self.values)
        texts += [f"{key}={literals.pop(key)}" for key in GROUPS if isinstance(literals.get(key), str)]
        own = {key: literals.pop(key) for key in ("model", "strategy") if literals.get(key) is not None}
        for key in (*own, *(() if self.data is None else ("dataset",))):
            if any(text.startswith(f"{key}=") for text in texts):
                raise ConfigError(f"Give either {_OWN_KINDS[key]} or a {key}'s name, not both.")
        with ExitStack() as stack:
            stack.enter_context(custom_model(own.get("model")))
            texts += ["model=custom"] if "model" in own else []
            if "strategy" in own:
                from fedatlas.strategies.custom import custom_strategy

                texts.append(f"strategy={stack.enter_context(custom_strategy(own['strategy']))}")
            if self.data is None:
                settings = compose_settings(texts, literals)
            else:
                settings = _with_data(self.data, stack, texts, literals, say)
            if "strategy" in own and settings.runtime.name != "inprocess":
                raise ConfigError("Other processes cannot see your strategy's class: make it a plug-in for them.")
            yield settings


def _with_data(
    data: Any, stack: ExitStack, texts: list[str], literals: dict[str, Any], say: Callable[[str], None]
) -> Settings:
    from fedatlas.api.sites import are_sites, by_name, site_folders
    from fedatlas.datasets.pyg.saved import are_small_graphs, save_sites

    def on_sites(parent: Path, *, share_schema: bool) -> Settings:
        folders = [str(one) for one in site_folders(named, parent, say, share_schema=share_schema)]
        return compose_settings([*texts, "dataset=tables"], {**literals, "dataset.sites": folders})

    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX)))
    states_sites = "sites" in literals or any(text.startswith("sites=") for text in texts)
    is_one_graph = hasattr(data, "num_nodes") and not isinstance(data, Sequence)
    if are_sites(named := by_name([data] if is_one_graph and states_sites else data)):
        settings = on_sites(scratch / "own", share_schema=False)
        if getattr(settings.strategy, "share", None) == "structure":
            return settings
        return on_sites(scratch / "agreed", share_schema=True)
    # The path holds the graphs' shapes, by which `compare` tells runs on other graphs apart.
    (scratch := scratch / f"{zlib.crc32(repr(named).encode()):08x}").mkdir()
    if are_small_graphs(named):
        return _with_small_graphs(named, scratch, texts, literals)
    settings = compose_settings(
        [*texts, "dataset=graphs"], {**literals, "dataset.path": str(scratch), "dataset.count": len(named)}
    )
    assert isinstance(settings.dataset, SavedSettings)
    reads, target = settings.model.edge_inputs, settings.chosen_task.target
    held_for = stack if settings.runtime.name == "inprocess" else None
    findings = save_sites(named, settings.dataset, reads, target, is_private=settings.privacy.is_on, held_for=held_for)
    dataset = settings.dataset.model_copy(update={"findings": findings})
    return settings.replaced(dataset=dataset, sites=settings.sites or len(named))


def _with_small_graphs(sites: dict[str, Any], scratch: Path, texts: list[str], literals: dict[str, Any]) -> Settings:
    """They train as `dataset=tu` does. The keys that say how to read `y` are used up in writing them."""
    from fedatlas.datasets.pyg.saved import save_small_graphs

    keys = {f"dataset.{name}": name for name in PygLabelSettings.model_fields}
    given = {key: value for key, _, value in (text.partition("=") for text in texts)} | literals
    reading = PygLabelSettings.checked({name: given[key] for key, name in keys.items() if key in given}, "dataset")
    settings = compose_settings(
        [*(text for text in texts if text.partition("=")[0] not in keys), "dataset=tu"],
        {key: value for key, value in literals.items() if key not in keys}
        | {"dataset.sites": [str(scratch / name) for name in sites]},
    )
    save_small_graphs(sites, scratch, reading, settings.chosen_task.target, is_private=settings.privacy.is_on)
    return settings if "sites" in given else settings.replaced(sites=len(sites))


def launch(settings: Settings, watcher: Watcher) -> Run:
    asked = settings.anchored(Path.cwd())
    if settings.runtime.name != "deployed":
        if missing := settings.dataset.missing_for_simulation():
            raise ConfigError(missing)
        _refuse_unfit_folders(settings)
        settings = settings.replaced(sites=_site_count(settings))
    settings = with_output(settings)
    folder = Path(str(settings.output))
    try:
        import_large(f"fedatlas.runtimes.{settings.runtime.name}").launch(settings, watcher)
    finally:
        watcher.close()
        if not settings.resume and (folder / CONFIG_FILE).exists() and not (folder / REQUEST_FILE).exists():
            with suppress(FedAtlasError):  # on a full disk, the run's own error says more
                write_atomically(folder / REQUEST_FILE, config_text(asked, read_config(folder)[0]))
    return open_run(folder)


def _refuse_unfit_folders(settings: Settings) -> None:
    """Check the folders of simulated sites. A real site checks its own as it starts."""
    dataset = settings.dataset
    paths = dataset.paths(Path(settings.data_root)) if isinstance(dataset, OwnDataSettings) else ()
    for folder in (path for path in paths if (path / SCHEMA_FILE).is_file()):
        from fedatlas.drafting.checks import refuse_unfit_folder

        refuse_unfit_folder(
            folder, own_columns=settings.unit in EDGELESS_UNITS, private=settings.unit not in (None, "site")
        )


def _site_count(settings: Settings) -> int:
    """The server reads no data, so a rehearsal's owners are counted here."""
    dataset = settings.dataset
    if not (isinstance(dataset, TablesSettings) and dataset.owner):
        return settings.site_count
    from fedatlas.datasets.source import sites_by_owner

    return sites_by_owner(dataset.protecting(settings.unit) if settings.unit else dataset, settings.sites)
