"""Requests and replies as Flower records."""

import io
from functools import lru_cache

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedatlas_core.protocol.messages import (
    PROTOCOL_VERSION,
    Arrays,
    Ask,
    Reply,
    ReplyHeader,
    Request,
    RequestHeader,
    check_protocol,
)

_FLOWER_TYPES = {Ask.TRAIN: "train", Ask.EVALUATE: "evaluate"}


def message_type(ask: Ask) -> str:
    return _FLOWER_TYPES.get(ask, "query")


def to_record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({name: _to_array(values) for name, values in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    return {name: _from_array(array) for name, array in record.items()}


def encode(letter: Request | Reply) -> RecordDict:
    header = ConfigRecord({"protocol": PROTOCOL_VERSION, "json": letter.header.model_dump_json(exclude_defaults=True)})
    return RecordDict({"header": header, "arrays": to_record(letter.arrays)})


def decode_request(content: RecordDict) -> Request:
    header = RequestHeader.model_validate_json(_header_json(content))
    return Request(header, from_record(content.array_records["arrays"]))


def decode_reply(content: RecordDict) -> Reply:
    header = ReplyHeader.model_validate_json(_header_json(content))
    return Reply(header, from_record(content.array_records["arrays"]))


def size_in_bytes(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())


def _header_json(content: RecordDict) -> str:
    header = content.config_records["header"]
    check_protocol(header["protocol"])
    return str(header["json"])


# The bytes below are the .npy files that Flower itself makes and reads. Its own `np.save` and `np.load`
# format and parse a header for every array, which for a small site costs as much as scoring the model.


def _to_array(values: np.ndarray) -> Array:
    content = _npy_header(values.dtype.str, values.shape) + values.ravel().view(np.uint8).data
    return Array(values.dtype.name, values.shape, "numpy.ndarray", content)


def _from_array(array: Array) -> np.ndarray:
    dtype, shape = np.dtype(array.dtype), tuple(array.shape)
    if dtype.kind not in "fiub":
        raise ValueError(f"an array of {array.dtype} is not numbers")
    return np.frombuffer(array.data, dtype, offset=len(_npy_header(dtype.str, shape))).reshape(shape).copy()


@lru_cache(maxsize=1024)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
