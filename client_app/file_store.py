"""A site's state in one file, which each request replaces whole: a crash leaves the state before it, or after."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fedatlas.client_app.store import Store, own_copy
from fedatlas.errors import RunError
from fedatlas.protocol import channel
from fedatlas.protocol.messages import Arrays, Reply, Request, RequestType
from fedatlas.storage.files import write_atomically
from fedatlas.storage.migrations import name_as_data
from fedatlas.storage.packing import DamagedError, as_array, pack, read_packed

STATE_FILE, PROBE_FILE = "state.data.safetensors", "probe.safetensors"
FORMAT_VERSION = 1
#: A resumed server asks again from its checkpoint, or from the one before if that is damaged.
KEPT_REPLIES = 4
REPLIES = "replies"


class FileStore(Store):
    def __init__(self, path: Path) -> None:
        name_as_data(path)
        self._path = path
        self._entries: dict[str, Arrays] = read_packed(path, FORMAT_VERSION)["entries"] if path.exists() else {}

    def put(self, key: str, arrays: Arrays) -> None:
        self._entries[key] = {name: np.asarray(own_copy(array)) for name, array in arrays.items()}

    def answer_once(self, request: Request, answer: Callable[[Request], Reply]) -> Reply:
        """A round that is asked again gets the stored reply, whatever model comes with it, and costs nothing.

        The reply is saved with the state that it led to, before it leaves.
        """
        header, replies = request.header, self._entries.get(REPLIES, {})
        attempt = header.cohort.attempt if header.cohort else 0
        label = f"{header.type} {header.step or header.round}" + (f" attempt {attempt}" if attempt else "")
        if header.type in (RequestType.HELLO, RequestType.EXPORT):
            return answer(request)
        if header.scratch:
            return self._probe_once(request, answer)
        if label in replies:
            return channel.stored_reply(replies[label].tobytes())
        reply = answer(request)
        if header.type is not RequestType.JOIN:  # the site keeps its summary itself
            replies = {**replies, label: as_array(channel.encode(reply))}
            if header.type is not RequestType.ACROSS:  # those are all asked again, until round 1 has a checkpoint
                later = [(name, one) for name, one in replies.items() if not name.startswith(RequestType.ACROSS)]
                replies = dict(later[-KEPT_REPLIES:])
            self._entries[REPLIES] = replies
        try:
            write_atomically(self._path, pack({"format_version": FORMAT_VERSION, "entries": self._entries}))
        except RunError as error:
            raise DamagedError(f"{error} The site keeps the state that it had, and sends nothing.") from None
        self._path.with_name(PROBE_FILE).unlink(missing_ok=True)
        return reply

    def _probe_once(self, request: Request, answer: Callable[[Request], Reply]) -> Reply:
        """Answer a throwaway round. It leaves the state alone, and its stored reply is found by the request's hash."""
        work = {"header": request.header.model_dump_json(exclude={"held"}), "arrays": request.arrays}
        path, asked = self._path.with_name(PROBE_FILE), hashlib.sha256(pack(work)).hexdigest()
        with contextlib.suppress(DamagedError):
            if path.exists() and (kept := read_packed(path, FORMAT_VERSION))["request"] == asked:
                return channel.stored_reply(kept["reply"].tobytes())
        reply = answer(request)
        with contextlib.suppress(RunError):  # it only saves time
            kept = {"format_version": FORMAT_VERSION, "request": asked, "reply": as_array(channel.encode(reply))}
            write_atomically(path, pack(kept))
        return reply
