"""The Python API."""

import importlib
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedatlas.errors import ConfigError
from fedatlas.models.pyg.settings import custom_model
from fedatlas.report.pages import run_cell
from fedatlas.report.watchers import CallingWatcher, ConsoleWatcher, Watcher
from fedatlas.server_app.compose import GROUPS, compose_settings
from fedatlas.server_app.run_folder import with_output
from fedatlas.settings.dataset import OwnDataSettings
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.privacy import EDGELESS_UNITS
from fedatlas.settings.run import Settings
from fedatlas.settings.tables import SCHEMA_FILE, TablesSettings
from fedatlas.storage.results import REPORT_FILE, Results, RoundRecord, read_results, read_rounds
from fedatlas.storage.rows import Rows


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
    data: Iterable[Any] | None = None,
    quiet: bool = False,
    on_round: Callable[[RoundRecord], object] | None = None,
    **settings: Any,
) -> Run:
    """Train, as `fedatlas run` does.

    Settings come as Hydra overrides (`"model.width=16"`) or keywords (`strategy="feddk"`, `model={"width": 16}`).
    `data`, which may also be the first argument, is a `Site` or a PyG graph for each site: a list, or a dict by name.
    `model` may be a function `build(in_channels, out_channels)` that returns a new PyG module.
    `on_round` is called with each round's record.
    """
    if overrides and not isinstance(overrides[0], str) and data is None:
        data, overrides = overrides[0], overrides[1:]
    texts = [override for override in overrides if isinstance(override, str)]
    if len(texts) != len(overrides):
        raise ConfigError("Overrides are texts such as 'rounds=50'; only the first argument may be the sites' data.")
    literals: dict[str, Any] = {}
    for key, value in settings.items():
        if key in GROUPS and isinstance(value, str):
            texts.append(f"{key}={value}")
        elif key in GROUPS and isinstance(value, Mapping):
            section = dict(value)
            if "name" in section and not (key == "dataset" and data is not None):
                texts.append(f"{key}={section.pop('name')}")
            literals |= {f"{key}.{name}": entry for name, entry in section.items()}
        else:
            literals[key] = os.fspath(value) if isinstance(value, os.PathLike) else value
    watcher = Watcher() if quiet else ConsoleWatcher()
    if on_round is not None:
        if not callable(on_round):
            raise ConfigError(f"on_round is a {type(on_round).__name__}, and must be a function of a round's record.")
        watcher = CallingWatcher(watcher, on_round)
    build = literals.pop("model") if callable(literals.get("model")) else None
    if build is not None and any(text.startswith("model=") for text in texts):
        raise ConfigError("Give either a function or a model's name, not both.")
    texts += [] if build is None else ["model=custom"]
    with custom_model(build):
        if data is None:
            return launch(compose_settings(texts, literals), watcher)
        if any(text.startswith("dataset=") for text in texts):
            raise ConfigError("Give either data or a dataset's name, not both.")
        from fedatlas.sites import are_sites, by_name  # a run on a named dataset starts without the readers

        named = by_name(data)
        return (_run_on_sites if are_sites(named) else _run_on_graphs)(named, texts, literals, watcher)


def _run_on_sites(sites: dict[str, Any], texts: list[str], literals: dict[str, Any], watcher: Watcher) -> Run:
    from fedatlas.sites import site_folders

    def composed(parent: Path, *, share_schema: bool) -> Settings:
        folders = [str(one) for one in site_folders(sites, parent, watcher.say, share_schema=share_schema)]
        return compose_settings([*texts, "dataset=tables"], {**literals, "dataset.sites": folders})

    with tempfile.TemporaryDirectory(prefix="fedatlas-sites-") as scratch:
        settings = composed(Path(scratch, "own"), share_schema=False)
        if getattr(settings.strategy, "share", None) != "structure":
            settings = composed(Path(scratch, "agreed"), share_schema=True)
        return launch(settings, watcher)


def _run_on_graphs(graphs: dict[str, Any], texts: list[str], literals: dict[str, Any], watcher: Watcher) -> Run:
    from fedatlas.data.saved import save_sites

    with tempfile.TemporaryDirectory(prefix="fedatlas-graphs-") as folder:
        composed = compose_settings(
            [*texts, "dataset=graphs"], {**literals, "dataset.path": folder, "dataset.count": len(graphs)}
        )
        assert isinstance(composed.dataset, SavedSettings)
        findings = save_sites(graphs, composed.dataset, composed.model.edge_inputs, composed.chosen_task.target)
        return launch(composed.replaced(dataset=composed.dataset.model_copy(update={"findings": findings})), watcher)


def launch(settings: Settings, watcher: Watcher) -> Run:
    if settings.runtime.name != "deployed":
        if missing := settings.dataset.missing_for_simulation():
            raise ConfigError(missing)
        _refuse_leaks(settings)
        settings = settings.replaced(sites=_site_count(settings))
    settings = with_output(settings)
    try:
        importlib.import_module(f"fedatlas.runtimes.{settings.runtime.name}").launch(settings, watcher)
    finally:
        watcher.close()
    return open_run(str(settings.output))


def _refuse_leaks(settings: Settings) -> None:
    """For simulated sites. A real one checks its own folder as it starts."""
    dataset = settings.dataset
    paths = dataset.paths(Path(settings.data_root)) if isinstance(dataset, OwnDataSettings) else ()
    for folder in (path for path in paths if (path / SCHEMA_FILE).is_file()):
        from fedatlas.data.tables.leak_checks import refuse_leaks

        refuse_leaks(folder, own_columns=settings.unit in EDGELESS_UNITS)


def _site_count(settings: Settings) -> int:
    """The server reads no data, so a rehearsal's owners are counted here."""
    dataset = settings.dataset
    if not (isinstance(dataset, TablesSettings) and dataset.owner):
        return settings.site_count
    from fedatlas.data.tables.source import sites_by_owner

    return sites_by_owner(dataset.protecting(settings.unit) if settings.unit else dataset, settings.sites)
