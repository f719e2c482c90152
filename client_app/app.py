"""The Flower ClientApp: a thin adapter over `Site`."""

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app.gate import guarded
from client_app.site import Site
from fedatlas_core.errors import ConfigError
from fedatlas_core.protocol import wire
from fedatlas_core.protocol.messages import Arrays, Reply

app = ClientApp()


class ContextStore:
    """A site's store in `context.state`, which Flower carries to whichever worker serves the site."""

    def __init__(self, state: RecordDict) -> None:
        self._state = state

    def get(self, key: str) -> Arrays:
        return wire.from_record(self._state.array_records[key]) if key in self._state else {}

    def put(self, key: str, arrays: Arrays) -> None:
        self._state[key] = wire.to_record(arrays)

    def move(self, key: str, new_key: str) -> None:
        self._state[new_key] = self._state.pop(key)


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    simulated = "partition-id" in context.node_config

    def reply() -> Reply:
        if not simulated:
            raise ConfigError("This node has no `partition-id` in its node config, so it has no data.")
        site = Site(int(context.node_config["partition-id"]), ContextStore(context.state))
        return site.answer(wire.decode_request(message.content))

    return Message(wire.encode(guarded(reply, simulated=simulated)), reply_to=message)
