"""A site's store in `context.state`, which Flower carries to whichever worker serves the site."""

from flwr.app import RecordDict

from fedatlas_core.protocol import wire
from fedatlas_core.protocol.messages import Arrays


class ContextStore:
    def __init__(self, state: RecordDict) -> None:
        self._state = state

    def get(self, key: str) -> Arrays:
        return wire.from_record(self._state.array_records[key]) if key in self._state else {}

    def put(self, key: str, arrays: Arrays) -> None:
        self._state[key] = wire.to_record(arrays)

    def move(self, key: str, new_key: str) -> None:
        self._state[new_key] = self._state.pop(key)

    def dump(self) -> Arrays:
        return {f"{key}/{name}": array for key in self._state.array_records for name, array in self.get(key).items()}

    def load(self, dumped: Arrays) -> None:
        entries: dict[str, Arrays] = {}
        for path, array in dumped.items():
            key, _, name = path.partition("/")
            entries.setdefault(key, {})[name] = array
        for key, arrays in entries.items():
            self.put(key, arrays)
