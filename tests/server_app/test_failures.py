import numpy as np
import pytest

from fedatlas.client_app.trainer import Trainer
from fedatlas.errors import RunError
from fedatlas.protocol.messages import Failure, Reply, ReplyHeader, RequestType
from fedatlas.testing.runs import WatchedGrid, site_weights, small_run
from tests.support import server_weights

CRASH = Reply(ReplyHeader(failure=Failure(code="crashed", detail="out of memory")))
SPOILERS = {
    "non-finite update": lambda arrays: {**arrays, "update": arrays["update"] * np.nan},
    "non-finite update ": lambda arrays: {**arrays, "update": arrays["update"] + np.float32(1e30)},
    "misshapen update": lambda arrays: {**arrays, "update": arrays["update"][1:]},
    "misshapen update ": lambda arrays: {},
    "misshapen bands": lambda arrays: {**arrays, "bands": arrays["bands"].T},
    "non-finite bands": lambda arrays: {**arrays, "bands": arrays["bands"] + np.inf},
}


def in_round_two(change):
    def tamper(site, request, reply):
        if (site, request.header.type, request.header.round) == (1, RequestType.TRAIN, 2):
            return change(reply)
        return None

    return WatchedGrid(4, tamper)


@pytest.fixture(scope="module")
def missing(tmp_path_factory):
    return small_run(tmp_path_factory.mktemp("missing"), grid=in_round_two(lambda reply: CRASH))


@pytest.mark.parametrize("reason", SPOILERS)
def test_a_spoilt_update_is_named_and_counts_as_missing(tmp_path, missing, reason):
    spoilt = small_run(tmp_path, grid=in_round_two(lambda reply: Reply(reply.header, SPOILERS[reason](reply.arrays))))
    (failure,) = spoilt.results.failures
    assert (failure.site, failure.round) == ("site-1-small_world", 2)
    assert reason.strip() in failure.reason
    np.testing.assert_array_equal(server_weights(spoilt), server_weights(missing))
    assert np.isfinite(site_weights(spoilt)).all()


def test_a_site_that_always_crashes_is_named_and_the_rest_finish(tmp_path, monkeypatch):
    train = Trainer.train

    def crashing(self, *arguments):
        if self.data.name.startswith("site-2"):
            raise MemoryError("no room")
        return train(self, *arguments)

    monkeypatch.setattr(Trainer, "train", crashing)
    results = small_run(tmp_path).results
    assert {(one.site, one.reason) for one in results.failures} == {("site-2-bipartite", "MemoryError: no room")}
    assert results.test.mean is not None


@pytest.mark.parametrize("ask", [RequestType.HELLO, RequestType.JOIN, RequestType.TRAIN, RequestType.CONCLUDE])
def test_the_run_fails_if_every_site_does(tmp_path, ask):
    grid = WatchedGrid(4, lambda site, request, reply: CRASH if request.header.type is ask else None)
    with pytest.raises(RunError, match=r"(?s)Every site failed.*out of memory"):
        small_run(tmp_path, grid=grid)
    assert not list(tmp_path.glob("*/results.json"))


def test_training_that_diverges_everywhere_fails_with_advice(tmp_path):
    with pytest.raises(RunError, match="lower the learning rates"):
        small_run(tmp_path, "strategy=fedadam", "strategy.local_lr=1e30", "strategy.local_steps=3")


def test_a_silent_site_does_not_hang_the_run(tmp_path):
    class LosingGrid(WatchedGrid):
        def push_messages(self, messages):
            ids = super().push_messages(messages)
            for message, message_id in zip(messages, ids, strict=True):
                if message.metadata.dst_node_id == max(self.contexts) and message.metadata.group_id == "3":
                    del self._replies[message_id]
            return ids

    results = small_run(tmp_path, "round_timeout=0.05", grid=LosingGrid(4)).results
    assert "no reply within" in results.failures[0].reason
    assert [site.test is None for site in results.sites] == [False, False, False, True]
