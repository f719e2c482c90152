"""Every address here is a loopback server that the test starts."""

import hashlib
import ipaddress
import os
import ssl
import threading
import zipfile
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedatlas.datasets import public
from fedatlas.errors import DataError
from tests.public_support import load, write_ogb


class Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.asked.append(self.path)

    def translate_path(self, path):
        return super().translate_path("/" + path.rpartition("/")[2])


@contextmanager
def serving(folder, certificate=None):
    server = HTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
    server.asked, server.url = [], f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def self_signed(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2099, 1, 1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate, pem = builder.add_extension(address, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return path


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def digest(tmp_path):
    with zipfile.ZipFile(tmp_path / "arxiv.zip", "w") as packed:
        for file in write_ogb(tmp_path / "source").iterdir():
            packed.write(file, f"arxiv/raw/{file.name}")
    return hashlib.sha256((tmp_path / "arxiv.zip").read_bytes()).hexdigest()


@pytest.mark.parametrize("pinned", [True, False])
def test_a_file_is_read_only_under_a_pin(tmp_path, digest, monkeypatch, pinned):
    if not pinned:
        monkeypatch.delitem(public.pins(), "ogbn_arxiv")
    with serving(tmp_path) as server:
        monkeypatch.setitem(public.URLS, "ogb", server.url)
        with pytest.raises(DataError, match=f"{digest}, and not the pinned" if pinned else rf"sha256=\[{digest}\]"):
            load("ogbn-arxiv", tmp_path / "data")
        assert not (tmp_path / "data").exists()
        assert load("ogbn-arxiv", tmp_path / "data", f"dataset.sha256=[{digest}]").train.graph.num_nodes == 60
    assert (tmp_path / "data/ogbn_arxiv/raw/edge.csv.gz").is_file()


def test_tls_is_verified(tmp_path, digest, monkeypatch):
    monkeypatch.setitem(public.pins(), "ogbn_arxiv", {"arxiv.zip": digest})
    with serving(tmp_path, certificate := self_signed(tmp_path / "server.pem")) as server:
        monkeypatch.setitem(public.URLS, "ogb", server.url)
        with pytest.raises(DataError, match="CERTIFICATE_VERIFY_FAILED"):
            load("ogbn-arxiv", tmp_path / "data")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert load("ogbn-arxiv", tmp_path / "data").train.graph.num_nodes == 60


def test_the_proxy_is_asked_and_a_failure_names_the_file_and_its_place(tmp_path, monkeypatch):
    with serving(tmp_path) as origin, serving(tmp_path) as proxy:
        monkeypatch.setitem(public.URLS, "amazon", origin.url.replace("http", "https"))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(DataError, match=r"missing amazon_electronics_photo\.npz.*Tunnel.*Photo/raw"):
            load("photo", tmp_path)
    assert f"127.0.0.1:{origin.server_port}" in proxy.asked and not origin.asked


@pytest.mark.parametrize(("name", "folder"), [("cora", "Cora"), ("texas", "texas")])
def test_the_pins_are_those_of_the_real_files(tmp_path, data_root, monkeypatch, name, folder):
    with serving(data_root / folder / "raw") as server:
        monkeypatch.setattr(public, "URLS", dict.fromkeys(public.URLS, server.url))
        assert load(name, tmp_path).train.graph.num_nodes == {"cora": 2485, "texas": 183}[name]
