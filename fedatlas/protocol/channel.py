"""Requests and replies on the local socket between a relay and its site process: a length, then packed bytes."""

import socket

import numpy as np

from fedatlas.protocol.messages import (
    PROTOCOL_VERSION,
    Arrays,
    Reply,
    ReplyHeader,
    Request,
    RequestHeader,
    check_protocol,
)
from fedatlas.storage.migrations import current_reply_header
from fedatlas.storage.packing import pack, unpack

#: The code of the Flower error with which a relay says that its site process did not answer.
SITE_UNREACHABLE = 100
#: And that it does not allow the run's release. The error's reason is the site's own code hash.
OTHER_RELEASE = 102
_LENGTH_BYTES = 8


def encode(request_or_reply: Request | Reply) -> bytes:
    arrays = {name: np.asarray(array) for name, array in request_or_reply.arrays.items()}
    return pack({"protocol": PROTOCOL_VERSION, "header": request_or_reply.header.model_dump_json(), "arrays": arrays})


def request_of(content: bytes) -> Request:
    header, arrays = _opened(content)
    return Request(RequestHeader.model_validate_json(header), arrays)


def reply_of(content: bytes) -> Reply:
    header, arrays = _opened(content)
    return Reply(ReplyHeader.model_validate_json(header), arrays)


def stored_reply(content: bytes) -> Reply:
    """A reply that the site kept, perhaps under an earlier protocol, so that a resumed job is not charged again."""
    tree = unpack(content)
    return Reply(ReplyHeader.model_validate_json(current_reply_header(tree["header"])), tree["arrays"])


def send(connection: socket.socket, request_or_reply: Request | Reply) -> None:
    content = encode(request_or_reply)
    connection.sendall(len(content).to_bytes(_LENGTH_BYTES) + content)


def receive(connection: socket.socket, limit: int | None = None) -> bytes:
    """Raises ValueError, before it reads them, if more than `limit` bytes are announced."""
    length = int.from_bytes(_exactly(connection, _LENGTH_BYTES))
    if limit is not None and length > limit:
        raise ValueError(f"it has {length} bytes, and the limit is {limit}")
    return _exactly(connection, length)


def _opened(content: bytes) -> tuple[str, Arrays]:
    tree = unpack(content)
    check_protocol(tree.get("protocol"))
    header, arrays = tree.get("header"), tree.get("arrays")
    if not isinstance(header, str) or not isinstance(arrays, dict):
        raise ValueError("it has no header or no arrays")
    if not all(isinstance(array, np.ndarray) and array.dtype.kind in "fiub" for array in arrays.values()):
        raise ValueError("it holds something other than arrays of numbers")
    return header, arrays


def _exactly(connection: socket.socket, count: int) -> bytes:
    chunks = []
    while count:
        chunks.append(connection.recv(min(count, 2**20)))
        if not chunks[-1]:
            raise ConnectionError("the other side closed the connection")
        count -= len(chunks[-1])
    return b"".join(chunks)
