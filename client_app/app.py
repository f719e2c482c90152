"""The Flower ClientApp, which serves simulated sites only.

A real site runs `fedatlas relay` and `fedatlas site serve`, so that no code of the server's reads its data.
"""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedatlas.client_app.context_store import ContextStore
from fedatlas.protocol import wire
from fedatlas.protocol.bundles import is_bundle
from fedatlas.protocol.messages import Failure, Reply, ReplyHeader

_NO_RELAY = "it runs Flower's SuperNode in place of `fedatlas relay`. Have it type: fedatlas upgrade KIT"

app = ClientApp()


@app.query()
@app.train()
@app.evaluate()
def answer(message: Message, context: Context) -> Message:
    if "partition-id" not in context.node_config:
        refusal = Reply(ReplyHeader(failure=Failure(code="other_protocol", detail=_NO_RELAY)))
        return Message(wire.encode(refusal), reply_to=message)
    # These import torch, so they wait until Flower has loaded both apps, which it does at once in two threads.
    from fedatlas.client_app.gate import guarded
    from fedatlas.client_app.hosting import answer_bundle
    from fedatlas.client_app.simulated import answer_simulated

    if is_bundle(message.content):
        return Message(answer_bundle(message.content, context.state), reply_to=message)

    def reply() -> Reply:
        index, request = int(context.node_config["partition-id"]), wire.decode_request(message.content)
        return answer_simulated(index, ContextStore(context.state), request)

    return Message(wire.encode(guarded(reply, simulated=True)), reply_to=message)
