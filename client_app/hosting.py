"""A Flower node that hosts many simulated sites. It may be on any machine, so files come with the requests."""

import shutil
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from flwr.app import RecordDict

from fedatlas.client_app.context_store import ContextStore
from fedatlas.client_app.gate import guarded
from fedatlas.client_app.lockstep import side_by_side
from fedatlas.client_app.simulated import answer_simulated, files_needed
from fedatlas.client_app.site_cache import cache
from fedatlas.errors import ConfigError
from fedatlas.protocol import bundles, wire
from fedatlas.protocol.bundles import Bundle, Interner, Payload
from fedatlas.protocol.messages import Reply
from fedatlas.storage.audit import code_hash


class StagedFiles:
    """Gives, for a path at the server, the path of a copy that lasts for one request."""

    def __init__(self, contents: Mapping[str, bytes | None]) -> None:
        self._contents, self._used = contents, set[str]()
        self._folders: dict[Path, Path] = {}

    def __call__(self, path: Path) -> Path:
        """The files of one folder are copied together, since a model's reader looks beside it."""
        if path.parent not in self._folders:
            folder = self._folders[path.parent] = Path(tempfile.mkdtemp(prefix="fedatlas-"))
            for name, content in self._contents.items():
                if Path(name).parent == path.parent and content is not None:
                    (folder / Path(name).name).write_bytes(content)
        self._used.add(str(path))
        return self._folders[path.parent] / path.name

    def collect(self) -> dict[str, bytes | None]:
        """Each file that was used, with its content if that changed."""
        files = {}
        for name in sorted(self._used):
            copy = self(Path(name))
            content = copy.read_bytes() if copy.exists() else None
            files[name] = None if content == self._contents[name] else content
        for folder in self._folders.values():
            shutil.rmtree(folder)
        return files


def answer_bundle(content: RecordDict, state: RecordDict) -> RecordDict:
    bundle, intern = bundles.decode(content), Interner()
    cache().sharers = bundle.workers
    calls = [
        partial(_answer, site, ContextStore(state, f"site {site}", intern), payload, bundle.code_hash)
        for site, payload in bundle.payloads.items()
    ]
    return bundles.encode(Bundle(dict(zip(bundle.payloads, side_by_side(calls), strict=True))))


def _answer(site: int, store: ContextStore, payload: Payload, servers_code: str) -> Payload:
    """The reply, or else the names of the files that must come with the request."""
    files, missing = StagedFiles(payload.files), list[str]()

    def reply() -> Reply:
        if servers_code != code_hash():
            raise ConfigError("A Ray node has other FedAtlas code than this machine: install the same wheel on each.")
        assert payload.content is not None
        request = wire.decode_request(payload.content)
        missing.extend(name for name in map(str, files_needed(site, store, request)) if name not in payload.files)
        return Reply() if missing else answer_simulated(site, store, request, files)

    answer = guarded(reply, simulated=True)
    return Payload(None, dict.fromkeys(missing)) if missing else Payload(wire.encode(answer), files.collect())
