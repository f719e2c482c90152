"""The relay's connection, against a stand-in for the SuperLink on loopback."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, Metadata, RecordDict
from flwr.proto import fleet_pb2, fleet_pb2_grpc, heartbeat_pb2, message_pb2

from fedatlas.deploy.keys import read_node_key
from fedatlas.protocol import fleet
from tests.consortium_support import does


class SuperLink(fleet_pb2_grpc.FleetServicer):
    stores = True

    def __init__(self):
        self.sizes = []

    def SendNodeHeartbeat(self, request, context):
        return heartbeat_pb2.SendNodeHeartbeatResponse(success=True)

    def PushMessages(self, request, context):
        def ids(tree):
            return [tree.object_id, *(one for child in tree.children for one in ids(child))]

        return fleet_pb2.PushMessagesResponse(objects_to_push=ids(request.message_object_trees[0]))

    def PushObject(self, request, context):
        self.sizes.append(len(request.object_content))
        return message_pb2.PushObjectResponse(stored=self.stores)


class Forwarder:
    """It can drop all that its open connections carry, as a firewall that has forgotten them does."""

    def __init__(self, port):
        self.listener, self.port, self.open, self.silenced = socket.create_server(("127.0.0.1", 0)), port, [], []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                self.open += [near, far := socket.create_connection(("127.0.0.1", self.port))]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source not in self.silenced:
                    target.sendall(data)


@pytest.fixture
def link(tmp_path):
    does("provision", "--server", "127.0.0.1:9092", "--sites", "north", "--out", tmp_path / "kits")
    tls, server = tmp_path / "kits/coordinator/tls", grpc.server(ThreadPoolExecutor(4))
    fleet_pb2_grpc.add_FleetServicer_to_server(superlink := SuperLink(), server)
    pair = ((tls / "server.key").read_bytes(), (tls / "server.crt").read_bytes())
    forwarder = Forwarder(server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair])))
    server.start()
    key = read_node_key(tmp_path / "kits/sites/north/link/node.key")
    client = fleet.Fleet(f"127.0.0.1:{forwarder.listener.getsockname()[1]}", (tls / "ca.crt").read_bytes(), key, None)
    yield client, superlink, forwarder
    for one in (client, forwarder.listener, *forwarder.open):
        one.close()
    server.stop(0)


def reply():
    content = RecordDict({"update": ArrayRecord({"values": Array(np.arange(300_000, dtype=np.float32))})})
    return Message(content, metadata=Metadata(1, "", 2, 1, "earlier", "", 0.0, 60.0, "train"))


def test_a_connection_that_died_silently_is_replaced(link, monkeypatch):
    client, _, forwarder = link
    client.beat()
    forwarder.silenced = list(forwarder.open)
    with monkeypatch.context() as brief, pytest.raises(fleet.UnreachableError):
        brief.setattr(fleet, "HEARTBEAT_SECONDS", 1)
        client.beat()
    client.beat()
    assert len(forwarder.open) == 4


def test_a_reply_goes_in_small_parts_and_a_refused_one_is_an_error_to_retry(link):
    client, superlink, _ = link
    client.send(reply())
    assert sum(superlink.sizes) > 1_200_000 and max(superlink.sizes) < fleet.PART_BYTES + 1000
    superlink.stores = False
    with pytest.raises(fleet.CallError, match="did not store"):
        client.send(reply())
