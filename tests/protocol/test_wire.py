import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, RecordDict
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedatlas.errors import ConfigError
from fedatlas.protocol import channel, compression, wire
from fedatlas.protocol.messages import Reply
from fedatlas.storage.packing import pack

SEEDED = settings(derandomize=True, max_examples=50, deadline=None, database=None)


@SEEDED
@given(
    arrays.arrays(st.sampled_from(["float32", "float64", "int64", "uint8", "bool"]), arrays.array_shapes(min_side=0))
)
def test_our_arrays_are_flowers(values):
    np.testing.assert_array_equal(wire.to_record({"x": values.T})["x"].numpy(), values.T, strict=True)
    np.testing.assert_array_equal(wire.from_npy(wire.to_npy(values.T)), values.T, strict=True)
    assert vars(wire.to_record({"x": values})["x"]) == vars(Array(values))
    content = RecordDict({"arrays": ArrayRecord({"x": Array(values)})})
    np.testing.assert_array_equal(wire.arrays_in(content)["x"], values, strict=True)


@SEEDED
@given(st.integers(1, 500), st.floats(0.001, 1))
def test_top_k_keeps_the_largest_entries_in_place(size, share):
    update = np.random.default_rng(size).normal(size=size).astype(np.float32)
    smallest_kept = np.sort(np.abs(update))[-compression.kept_count(size, share)]
    unpacked = compression.unpack(compression.pack(update, share), size, share)
    np.testing.assert_array_equal(unpacked, np.where(np.abs(update) >= smallest_kept, update, 0))


def test_another_protocol_version_is_refused():
    content = wire.encode(Reply())
    content.config_records["header"]["protocol"] = 999
    with pytest.raises(ConfigError, match="protocol 999"):
        wire.decode_reply(content)


def test_a_reply_kept_under_the_first_protocol_is_read():
    header = '{"card": null, "score": null, "conclusion": {"round": 3, "test": 0.75}}'
    reply = channel.stored_reply(pack({"protocol": 1, "header": header, "arrays": {}}))
    assert (reply.header.final.round, reply.header.final.test) == (3, 0.75)
