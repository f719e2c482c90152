"""A simulated site, where its state lives, and which of the server's files it opens."""

from pathlib import Path

from fedatlas.client_app.file_store import FileStore
from fedatlas.client_app.host import SimulatedHost
from fedatlas.client_app.site import Site, stored_settings
from fedatlas.client_app.site_cache import cache
from fedatlas.client_app.store import Store
from fedatlas.features.across.received import stored_files
from fedatlas.inference.model_file import LINKS_FILE
from fedatlas.protocol.messages import Reply, Request, RequestType
from fedatlas.registry import parse_settings
from fedatlas.settings.graph_datasets import SavedSettings
from fedatlas.settings.privacy import NoisedSettings
from fedatlas.settings.run import Settings
from fedatlas.storage.files import Disk
from fedatlas.storage.packing import as_array
from fedatlas.storage.results import CHECKPOINTS_FOLDER

#: What the node remembers of the site from the start of this launch. No checkpoint holds them.
_NAME, _SETTINGS = "own name", "own settings"


def answer_simulated(index: int, store: Store, request: Request, disk: Disk = Path) -> Reply:
    header, settings = request.header, _settings(store, request)
    if header.type is RequestType.SAVE:
        return Reply(arrays=store.dump(but=(_NAME, _SETTINGS)))
    if header.type is RequestType.RESTORE:
        store.load(request.arrays)
        return Reply()
    if header.type is RequestType.HELLO:
        reply = Site(SimulatedHost(index, disk), store).answer(request)
        if reply.header.info and settings:
            store.put(_NAME, {"text": as_array(reply.header.info.name.encode())})
            store.put(_SETTINGS, {"text": as_array(settings.model_dump_json().encode())})
        return reply
    if not (settings and settings.keeps_ledger):
        return Site(SimulatedHost(index, disk), store).answer(request)
    # A resumed job may not compute a noised or masked round again. So the state is on disk, as at a real site.
    on_disk = FileStore(disk(_state_file(settings, index)))
    return on_disk.answer_once(request, Site(SimulatedHost(index, disk, keeps_ledger=True), on_disk).answer)


def files_needed(index: int, store: Store, request: Request) -> list[Path]:
    """Return every path that answering the request may pass to its `disk`."""
    header, settings = request.header, _settings(store, request)
    if settings is None or header.type in (RequestType.SAVE, RequestType.RESTORE):
        return []
    files: list[Path | None] = []
    loaded = cache().get(header.job, index)
    if isinstance(settings.dataset, SavedSettings) and (header.settings or not (loaded and loaded.learner)):
        files += map(settings.dataset.file_of, range(settings.site_count) if settings.strategy.pools_data else [index])
    if isinstance(settings.privacy, NoisedSettings) and settings.privacy.policy:
        files.append(Path(settings.privacy.policy))
    if header.type is not RequestType.HELLO:
        host, name = SimulatedHost(index, keeps_ledger=True), store.get(_NAME)["text"].tobytes().decode()
        if settings.keeps_ledger:
            files += [_state_file(settings, index), host.ledger(settings, name)]
        if settings.extend and header.type is RequestType.JOIN:
            model = host.earlier_model(Path(settings.extend), name)
            files += [model, model.with_name(LINKS_FILE)]
        if settings.refresh and header.type is RequestType.JOIN:
            model = host.earlier_model(Path(settings.refresh), name)
            files += [model, *stored_files(model)]
    return list(filter(None, files))


def _settings(store: Store, request: Request) -> Settings | None:
    if request.header.settings is not None:
        return parse_settings(request.header.settings)
    return stored_settings(kept["text"].tobytes()) if (kept := store.get(_SETTINGS)) else None


def _state_file(settings: Settings, index: int) -> Path:
    return Path(str(settings.output), CHECKPOINTS_FOLDER, f"site-{index}.data.safetensors")
