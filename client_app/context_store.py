"""A site's store in `context.state`, which Flower carries to whichever worker serves the site."""

from collections.abc import Callable
from typing import cast

from flwr.app import ConfigRecord, RecordDict

from fedatlas.client_app.store import Store
from fedatlas.protocol import wire
from fedatlas.protocol.flower_internals import filled
from fedatlas.protocol.messages import Arrays


class ContextStore(Store):
    """An entry is a list of bytes, names and arrays in turn: that is far quicker to carry than Flower's own arrays."""

    def __init__(self, state: RecordDict, name: str = "site", intern: Callable[[bytes], bytes] = bytes) -> None:
        if name not in state:
            state[name] = ConfigRecord()
        self._entries, self._intern = cast(ConfigRecord, state[name]), intern

    def get(self, key: str) -> Arrays:
        if key not in self._entries:
            return {}
        entry = cast(list[bytes], self._entries[key])
        return {name.decode(): wire.from_npy(array) for name, array in zip(entry[::2], entry[1::2], strict=True)}

    def put(self, key: str, arrays: Arrays) -> None:
        entry = [part for name, array in arrays.items() for part in (name.encode(), self._intern(wire.to_npy(array)))]
        filled(self._entries, {key: entry})
