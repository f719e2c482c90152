"""A site's side of Flower's Fleet API, over gRPC. It is made of Flower's internals, as `flower_internals` is.

Flower's own client takes every refused authentication for a request to exit, with code 0 and no cause.
"""

import functools
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import SplitResult

import grpc
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Message
from flwr.app.message import array as flower_arrays
from flwr.app.message import remove_content_from_message
from flwr.common import constant
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.fab_pb2 import GetFabRequest
from flwr.proto.fleet_pb2_grpc import FleetStub
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.run_pb2 import GetRunRequest
from flwr.supercore.error import ApiErrorCode, FlowerError
from flwr.supercore.grpc import GRPC_MAX_MESSAGE_LENGTH
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as carriers
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supercore.interceptors import RuntimeVersionClientInterceptor
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message

from fedatlas.errors import RunError
from fedatlas.protocol.proxies import without_password

#: Flower takes a signed time from 5 s ahead of its own to 305 s behind. Signing the middle allows this much each way.
CLOCK_SECONDS = constant.TIMESTAMP_TOLERANCE // 2 + constant.SYSTEM_TIME_TOLERANCE
_BACKDATING = constant.TIMESTAMP_TOLERANCE / 2
#: The least that Flower takes. After two of these with no heartbeat, a node is offline.
HEARTBEAT_SECONDS = constant.HEARTBEAT_MIN_INTERVAL
_CALL_SECONDS, _PUSH_SECONDS, _TRANSFER_SECONDS = 20, 180, 900
#: For a request whose sender died before all of it was at the SuperLink.
_MISSING_PART_SECONDS = 20
#: Flower ends an upload after 180 s with no stored part. Two parts of this size at once need 25 kbit/s.
PART_BYTES = 2**18
_TLS_FAULTS = ("certificate_verify_failed", "verification", "not in peer certificate")
_NOT_ADMITTED = "The coordinator has not admitted this site's key, or has shut it out. Ask the coordinator to admit it."


class TurnedAwayError(RunError):
    """Trying again will not help until someone mends the cause."""


class ClockError(TurnedAwayError):
    pass


class UnreachableError(RunError):
    pass


class CallError(RunError):
    """One call failed, as those of a run that has ended do."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code


class Fleet:
    def __init__(
        self, server: str, authority: bytes, key: ec.EllipticCurvePrivateKey, proxy: SplitResult | None
    ) -> None:
        self.server, self._key = server, key
        self._public, self._proxy, self.node = public_key_to_bytes(self._key.public_key()), proxy, 0
        self._credentials, self._replacing = grpc.ssl_channel_credentials(authority), threading.Lock()
        self._open_channel()

    def _open_channel(self) -> None:
        options = {
            # Otherwise a new channel would share the connection of the one that it replaces.
            "grpc.use_local_subchannel_pool": 1,
            "grpc.max_send_message_length": GRPC_MAX_MESSAGE_LENGTH,
            "grpc.max_receive_message_length": GRPC_MAX_MESSAGE_LENGTH,
            "grpc.max_reconnect_backoff_ms": 5000,
            **({"grpc.http_proxy": f"http://{self._proxy.netloc}"} if self._proxy else {"grpc.enable_http_proxy": 0}),
        }
        self._channel = grpc.secure_channel(self.server, self._credentials, list(options.items()))
        self._stub = FleetStub(grpc.intercept_channel(self._channel, RuntimeVersionClientInterceptor("SuperNode")))

    def close(self) -> None:
        self._channel.close()

    def check_admitted(self, backdating: float = _BACKDATING) -> None:
        """It changes nothing: Flower looks the key up first, and then refuses the heartbeat of 0."""
        try:
            self._call("ActivateNode", fleet_pb2.ActivateNodeRequest(public_key=self._public), backdating=backdating)
        except CallError as error:
            if error.code == ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                raise TurnedAwayError(_NOT_ADMITTED) from None
            if error.code != ApiErrorCode.FLEET_INVALID_HEARTBEAT_INTERVAL:
                raise

    def clock_lead(self) -> float:
        """By how many seconds this host's clock is ahead of the coordinator's, from the times that it takes."""
        refused, taken = _BACKDATING - 2 * CLOCK_SECONDS, _BACKDATING
        self._takes(taken, or_raise=True)
        while taken - refused > 0.5:
            middle = (refused + taken) / 2
            refused, taken = (refused, middle) if self._takes(middle) else (middle, taken)
        return taken + constant.SYSTEM_TIME_TOLERANCE

    def _takes(self, backdating: float, *, or_raise: bool = False) -> bool:
        try:
            self.check_admitted(backdating)
        except ClockError:
            if or_raise:
                raise
            return False
        except TurnedAwayError as error:  # the time is checked before the key
            if str(error) != _NOT_ADMITTED:
                raise
        return True

    def activate(self) -> bool:
        """False if the SuperLink holds that a relay with this key is connected."""
        self.check_admitted()
        request = fleet_pb2.ActivateNodeRequest(public_key=self._public, heartbeat_interval=HEARTBEAT_SECONDS)
        try:
            self.node = self._call("ActivateNode", request).node_id
        except CallError as error:
            if error.code != ApiErrorCode.FLEET_NODE_ACTIVATION_FAILED:
                raise
            return False
        return True

    def deactivate(self, node: int) -> None:
        self._call("DeactivateNode", fleet_pb2.DeactivateNodeRequest(node_id=node), seconds=3)

    def beat(self) -> None:
        request = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=HEARTBEAT_SECONDS)
        self._call("SendNodeHeartbeat", request, seconds=HEARTBEAT_SECONDS)

    def receive(self) -> Message | None:
        waiting = self._call("PullMessages", fleet_pb2.PullMessagesRequest(node=self._node))
        if not waiting.messages_list:
            return None
        run, tree = waiting.messages_list[0].metadata.run_id, waiting.message_object_trees[0]
        pull = carriers.make_pull_object_fn_protobuf(self._carrier("PullObject"), self._node, run)
        confirm = carriers.make_confirm_message_received_fn_protobuf(
            self._carrier("ConfirmMessageReceived"), self._node, run
        )
        try:
            message = transfer.pull_and_inflate_object_from_tree(
                tree, pull, confirm, return_type=Message, max_time=_MISSING_PART_SECONDS
            )
        except (transfer.ObjectPullError, ValueError, TypeError) as error:
            raise CallError(f"A request did not arrive whole: {error}") from None
        message.metadata.__dict__["_message_id"] = tree.object_id
        return message

    def send(self, reply: Message) -> None:
        flower_arrays.FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE = PART_BYTES
        reply.metadata.__dict__["_message_id"] = reply.object_id
        with objects.no_object_id_recompute():
            request = fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
                clientapp_runtime_list=[0],
            )
            wanted, run = self._call("PushMessages", request), reply.metadata.run_id
            push = carriers.make_push_object_fn_protobuf(
                self._carrier("PushObject", _PUSH_SECONDS), self._node, run, wanted.session_id
            )
            parts = objects.get_all_nested_objects(reply)
            try:
                transfer.push_objects(parts, push, object_ids_to_push=set(wanted.objects_to_push))
            except transfer.ObjectPushError as error:
                raise CallError(f"The coordinator did not store a reply: {error}") from None

    def bundle(self, run: int) -> bytes:
        digest = self._call("GetRun", GetRunRequest(node=self._node, run_id=run)).run.fab_hash
        request = GetFabRequest(node=self._node, hash_str=digest, run_id=run)
        return bytes(self._carrier("GetFab")(request).fab.content)

    @property
    def _node(self) -> Node:
        return Node(node_id=self.node)

    def _carrier(self, method: str, seconds: float = _TRANSFER_SECONDS) -> Callable[..., Any]:
        return functools.partial(self._call, method, seconds=seconds)

    def _call(self, method: str, request: Any, seconds: float = _CALL_SECONDS, backdating: float = _BACKDATING) -> Any:
        time = (datetime.now(UTC) - timedelta(seconds=backdating)).isoformat()
        signed = (
            (constant.PUBLIC_KEY_HEADER, self._public),
            (constant.TIMESTAMP_HEADER, time),
            (constant.SIGNATURE_HEADER, sign_message(self._key, time.encode())),
        )
        stub = self._stub
        try:
            return getattr(stub, method)(request, timeout=seconds, metadata=signed)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                self._replace(stub)
            raise self._explained(error.code(), error.details() or "") from None

    def _replace(self, stub: FleetStub) -> None:
        """gRPC keeps a connection that has died silently for many minutes, and lets each call on it time out.

        The old channel closes when its last call ends, so a slow transfer that is still under way goes on.
        """
        with self._replacing:
            if stub is self._stub:
                self._open_channel()

    def _explained(self, code: grpc.StatusCode, details: str) -> RunError:
        if code is grpc.StatusCode.UNAUTHENTICATED and details == "Invalid timestamp":
            return ClockError(
                f"This host's clock is over {CLOCK_SECONDS} seconds from the coordinator's, so it was turned away. "
                f"It reads {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. Synchronise both hosts with NTP."
            )
        if code is grpc.StatusCode.UNAUTHENTICATED:
            other = f"The coordinator refused this site's authentication: {details}."
            return TurnedAwayError(_NOT_ADMITTED if details == "Invalid node ID" else other)
        if code is grpc.StatusCode.UNAVAILABLE and any(fault in details.lower() for fault in _TLS_FAULTS):
            return TurnedAwayError(
                f"The kit's ca.crt does not vouch for the certificate at {self.server}. `fedatlas doctor` says why. "
                f"({details})"
            )
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            way = f" through the proxy {without_password(self._proxy)}" if self._proxy else ""
            return UnreachableError(f"Cannot reach the coordinator at {self.server}{way}: {details}")
        known = FlowerError.from_json(details)
        return CallError(known.message, known.code) if known else CallError(f"{code.name}: {details}")
