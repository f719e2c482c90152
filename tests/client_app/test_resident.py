"""The resident site process, asked over its socket as any relay might."""

import socket
import subprocess
import sys
import threading

import numpy as np
import pytest

from fedatlas.client_app import relay, resident
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.file_store import STATE_FILE
from fedatlas.errors import ConfigError
from fedatlas.protocol import channel, sockets
from fedatlas.protocol.messages import PROTOCOL_VERSION, Request, RequestHeader, RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.storage import files
from fedatlas.storage.packing import pack
from fedatlas.strategies.server import ModelFactory
from tests.deploy_support import JOB, OPEN_POLICY, make_sites

JOB_ID = "0123456789abcdef"


class Served:
    def __init__(self, folder):
        (self.site,) = make_sites(folder, ["north"], **OPEN_POLICY)
        (self.site / "site.yaml").write_text("max_request_mb: 1\n")
        self.path = folder / ("deep" * 30) / "site.sock"
        self.listener = resident.listen(self.path)

    def exchange(self, talk):
        def answer():
            with self.listener.accept()[0] as connection:
                resident.answer_one(DeployedSite(self.site), connection)

        thread = threading.Thread(target=answer)
        thread.start()
        try:
            return talk()
        finally:
            thread.join()

    def ask(self, ask, arrays=None, **header):
        request = Request(RequestHeader(type=ask, job=JOB_ID, **header), arrays or {})
        return self.exchange(lambda: relay.relay(request, self.path))

    def send(self, content):
        def talk():
            with sockets.connect(self.path) as connection:
                connection.sendall(content)
                connection.shutdown(socket.SHUT_WR)
                return channel.reply_of(channel.receive(connection))

        return self.exchange(talk)

    def join(self):
        settings = compose_settings([*JOB, "strategy=flatland"])
        spec = self.ask(RequestType.HELLO, settings=settings.model_dump(mode="json")).header.info.spec
        self.ask(RequestType.JOIN, settings=settings.model_dump(mode="json"))
        return {"model": ModelFactory(settings.model, spec, 0, 6).parameters(settings.strategy).shared.numpy()}


@pytest.fixture
def served(tmp_path):
    one = Served(tmp_path)
    with one.listener:
        yield one


def settings_with(section, **values):
    settings = compose_settings([*JOB, "strategy=fedadam"]).model_dump(mode="json")
    (settings[section] if section else settings).update(values)
    return settings


def framed(content):
    return len(content).to_bytes(8) + content


def test_what_is_no_request_is_refused_with_a_code_alone(served):
    header = RequestHeader(type=RequestType.HELLO, job=JOB_ID).model_dump_json()
    for content, code in [
        (b"GET / HTTP/1.1\r\n\r\n", "refused"),
        (framed(b"not packed"), "refused"),
        (framed(b"cut short")[:-3], "refused"),
        (
            framed(pack({"protocol": PROTOCOL_VERSION, "header": header.replace(JOB_ID, "../../up"), "arrays": {}})),
            "refused",
        ),
        (framed(pack({"protocol": PROTOCOL_VERSION, "header": header, "arrays": {"model": "text"}})), "refused"),
        (framed(pack({"protocol": PROTOCOL_VERSION + 1, "header": header, "arrays": {}})), "other_protocol"),
    ]:
        failure = served.send(content).header.failure
        assert (failure.code, failure.detail) == (code, "")
    assert served.ask(RequestType.TRAIN, {"model": np.zeros(2**20, np.float32)}).header.failure.code == "refused"
    assert not (served.site / "runs").exists()


def test_unknown_strategies_and_settings_are_refused(served):
    unknown = settings_with("strategy", name="os.system")
    assert served.ask(RequestType.JOIN, settings=unknown).header.failure.code == "no_plugin"
    for settings in [
        settings_with("strategy", name="pooled"),
        settings_with("model", _target_="os.system"),
        settings_with("", rounds="${oc.env:HOME}"),
    ]:
        assert served.ask(RequestType.JOIN, settings=settings).header.failure.code == "refused"
    for ask in (RequestType.EXPORT, RequestType.SAVE, RequestType.RESTORE, RequestType.TRAIN):
        assert served.ask(ask).header.failure.code == "refused"


def test_the_server_chooses_no_path_and_no_device(served, tmp_path):
    own = served.ask(RequestType.HELLO, settings=settings_with("")).header.info
    _, other = make_sites(tmp_path / "other", ["first", "second"])
    asked = settings_with("dataset", sites=[str(other)]) | {
        "sites": 5,
        "device": "cuda:7",
        "output": str(tmp_path / "out"),
    }
    info = served.ask(RequestType.HELLO, settings=asked).header.info
    assert (info.name, info.examples, info.spec, info.device) == ("north", own.examples, own.spec, own.device)
    assert served.ask(RequestType.JOIN, settings=asked).header.failure is None
    assert not (tmp_path / "out").exists()


def test_a_full_disk_leaves_the_last_good_state(served, monkeypatch):
    offer, state = served.join(), served.site / "runs" / JOB_ID / STATE_FILE
    before, replace = state.read_bytes(), files.Path.replace

    def full_for_state(path, target):
        if target.name == STATE_FILE:
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(files.Path, "replace", full_for_state)
    assert served.ask(RequestType.TRAIN, offer, round=1).header.failure.code == "bad_state"
    assert state.read_bytes() == before
    monkeypatch.undo()
    assert served.ask(RequestType.TRAIN, offer, round=1).arrays["update"].any()


def test_damaged_state_is_refused_and_left_as_it_is(served, caplog):
    offer, state = served.join(), served.site / "runs" / JOB_ID / STATE_FILE
    state.write_bytes(damaged := state.read_bytes()[:-9])
    assert served.ask(RequestType.TRAIN, offer, round=1).header.failure.code == "bad_state"
    assert f"{state} is damaged" in caplog.text
    assert state.read_bytes() == damaged


def test_a_live_socket_is_not_taken_over_but_a_dead_one_is(served):
    with pytest.raises(ConfigError, match="Another process answers"):
        resident.listen(served.path)
    served.listener.close()
    resident.listen(served.path).close()


def test_a_relay_imports_no_torch():
    code = "import sys, fedatlas.deploy.relaying; print(sorted({'torch', 'scipy', 'hydra'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
