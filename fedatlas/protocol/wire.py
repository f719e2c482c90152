"""Requests and replies as Flower records."""

import io
from functools import lru_cache

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedatlas.protocol.flower_internals import Record, array_of, filled
from fedatlas.protocol.messages import (
    PROTOCOL_VERSION,
    Arrays,
    Reply,
    ReplyHeader,
    Request,
    RequestHeader,
    RequestType,
    check_protocol,
)

#: The magic string, the version, and two bytes with the length of the rest of the header.
_NPY_PREFIX = 10
#: Flower counts the two keys, and eight bytes for the version.
_EMPTY_HEADER_BYTES = len("protocol") + len("json") + 8
_FLOWER_TYPES = {RequestType.TRAIN: "train", RequestType.EVALUATE: "evaluate"}


def message_type(request_type: RequestType) -> str:
    return _FLOWER_TYPES.get(request_type, "query")


def to_record(arrays: Arrays, made: dict[object, Array] | None = None) -> ArrayRecord:
    """Calls that share `made` share one copy of each array that they have in common, which must outlive it."""
    entries = {
        name: _to_array(values) if made is None else _shared(np.asarray(values), made)
        for name, values in arrays.items()
    }
    return filled(ArrayRecord(), entries)


def arrays_in(content: RecordDict) -> Arrays:
    return {name: _from_array(array) for name, array in _record(content, "arrays", ArrayRecord).items()}


def encode(request_or_reply: Request | Reply, made: dict[object, Array] | None = None) -> RecordDict:
    header = {"protocol": PROTOCOL_VERSION, "json": request_or_reply.header.model_dump_json(exclude_defaults=True)}
    arrays = to_record(request_or_reply.arrays, made)
    return filled(RecordDict(), {"header": filled(ConfigRecord(), header), "arrays": arrays})


def decode_request(content: RecordDict) -> Request:
    return Request(_request_header(_header_json(content)), arrays_in(content))


def decode_reply(content: RecordDict) -> Reply:
    return Reply(ReplyHeader.model_validate_json(_header_json(content)), arrays_in(content))


@lru_cache(maxsize=2)
def _request_header(text: str) -> RequestHeader:
    """Parse a request's header. It is cached, since a round's requests all have the same one."""
    return RequestHeader.model_validate_json(text)


def size_in_bytes(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())


def header_bytes(header: RequestHeader | ReplyHeader) -> int:
    """With `array_bytes`, the size that a request or a reply would have if it were encoded."""
    return _EMPTY_HEADER_BYTES + len(header.model_dump_json(exclude_defaults=True))


def array_bytes(arrays: Arrays) -> int:
    return sum(len(name) + len(_npy_header(one.dtype, one.shape)) + one.nbytes for name, one in arrays.items())


def _record(content: RecordDict, name: str, kind: type[Record]) -> Record:
    """`content.array_records` and its like copy and check every record each time."""
    if not isinstance(record := content[name], kind):
        raise KeyError(name)
    return record


def _header_json(content: RecordDict) -> str:
    header = _record(content, "header", ConfigRecord)
    check_protocol(header["protocol"])
    return str(header["json"])


# The bytes below are the .npy files that Flower itself makes and reads. Its own `np.save` and `np.load`
# format and parse a header for every array, which for a small site costs as much as scoring the model.


def to_npy(values: np.ndarray) -> bytes:
    return _npy_header(values.dtype, values.shape) + np.asarray(values).ravel().view(np.uint8).data


def from_npy(content: bytes) -> np.ndarray:
    """Read an array from bytes that `to_npy` gave. It checks nothing, so no others may be passed."""
    header = content[: _NPY_PREFIX + int.from_bytes(content[_NPY_PREFIX - 2 : _NPY_PREFIX], "little")]
    dtype, shape = _described(header)
    return np.ndarray(shape, dtype, content, len(header)).copy()


def _to_array(values: np.ndarray) -> Array:
    return array_of(_name_of(values.dtype), values.shape, to_npy(values))


def _shared(values: np.ndarray, made: dict[object, Array]) -> Array:
    key = values.__array_interface__["data"], values.shape, values.strides, values.dtype
    if key not in made:
        made[key] = _to_array(values)
    return made[key]


def _from_array(array: Array) -> np.ndarray:
    dtype, shape = np.dtype(array.dtype), tuple(array.shape)
    if dtype.kind not in "fiub":
        raise ValueError(f"an array of {array.dtype} is not numbers")
    return np.frombuffer(array.data, dtype, offset=len(_npy_header(dtype, shape))).reshape(shape).copy()


@lru_cache(maxsize=1024)
def _npy_header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


@lru_cache(maxsize=1024)
def _described(header: bytes) -> tuple[np.dtype, tuple[int, ...]]:
    shape, _, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(header[_NPY_PREFIX - 2 :]))
    return dtype, shape


@lru_cache(maxsize=64)
def _name_of(dtype: np.dtype) -> str:
    return dtype.name
