"""A simulated site, and where its state lives."""

from pathlib import Path

from flwr.app import ConfigRecord, RecordDict

from client_app.context_store import ContextStore
from client_app.file_store import FileStore
from client_app.site import Site
from fedatlas_core.protocol.messages import Ask, Reply, Request
from fedatlas_core.protocol.results import CHECKPOINTS_FOLDER
from strategies.registry import parse_settings

_ON_DISK = "on disk"


def answer_simulated(index: int, state: RecordDict, request: Request) -> Reply:
    """With privacy on, a resumed job may not compute a round again. So the state is on disk, as at a real site."""
    ask, store = request.header.ask, ContextStore(state)
    if ask is Ask.JOIN and (settings := parse_settings(request.header.settings or {})).privacy.is_on:
        file = Path(str(settings.output), CHECKPOINTS_FOLDER, f"site-{index}.safetensors")
        state[_ON_DISK] = ConfigRecord({"path": str(file)})
    if _ON_DISK in state:
        on_disk = FileStore(Path(str(state.config_records[_ON_DISK]["path"])))
        return on_disk.answer_once(request, Site(index, on_disk).answer)
    if ask is Ask.SAVE:
        return Reply(arrays=store.dump())
    if ask is Ask.RESTORE:
        store.load(request.arrays)
        return Reply()
    return Site(index, store).answer(request)
