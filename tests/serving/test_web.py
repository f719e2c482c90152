"""The service over HTTP, on a loopback port of the test's own."""

import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from fedatlas.cli import main
from fedatlas.inference.model_file import MODEL_FILE, model_files
from fedatlas.serving import web
from fedatlas.serving.journal import Journal
from tests.serving_support import ENDS, LOG, arrivals, batch, body_of, serving, site_of, touchy_model

ROWS, TOKEN, MAX_BYTES = arrivals(4), "t" * 30, 4000


@pytest.fixture
def site(tmp_path):
    site = site_of(tmp_path, ROWS[:50], *ENDS, *LOG)
    (site / MODEL_FILE).write_bytes(model_files(touchy_model(site).saved)[MODEL_FILE])
    return site


def client_of(address, token):
    return httpx.Client(base_url=address, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)


@pytest.fixture
def client(site):
    with serving(touchy_model(site), site) as service, web.listening("127.0.0.1", 0) as listener:
        server = web.server_for(web.build_app(service, TOKEN, MAX_BYTES))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        with client_of(f"http://127.0.0.1:{listener.getsockname()[1]}", TOKEN) as client:
            yield client
        server.should_exit = True
        thread.join()


def added(client):
    return client.get("/status").json()["added"]


def test_nothing_of_the_site_is_had_without_the_token(client):
    for header in ("", "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é".encode()):
        for method, path in (("POST", "/transactions"), ("POST", "/labels"), ("GET", "/status"), ("GET", "/other")):
            answer = client.request(method, path, json=body_of(ROWS[50:51]), headers={"Authorization": header})
            assert answer.status_code == 401
    assert added(client) == 0


def test_the_page_needs_no_token_and_no_other_host(client):
    del client.headers["Authorization"]
    page = client.get("/docs").text
    files = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    assert len(files) >= 3 and "//" not in page
    assert {client.get(file).status_code for file in files} == {200}
    described = client.get("/openapi.json")
    assert described.json()["paths"].keys() == {"/transactions", "/transactions/{id}", "/labels", "/scores", "/status"}
    assert "from_bank" not in described.text


def test_the_size_is_limited_with_or_without_a_stated_length(client):
    headers = {"Content-Type": "application/json"}
    for row, size, status in ((50, MAX_BYTES, 200), (51, MAX_BYTES + 1, 413)):
        body = json.dumps(body_of([ROWS[row]])).encode().ljust(size)
        chunks = (body[start : start + 500] for start in range(0, size, 500))
        for content in (body, chunks):
            assert client.post("/transactions", content=content, headers=headers).status_code == status
    assert added(client) == 1


def test_a_bad_request_is_told_why(client):
    good = json.dumps(body_of(ROWS[50:51]))
    assert client.post("/transactions", json=json.loads(good)).status_code == 200
    for body, status, message in (
        (good[:-5], 422, "not JSON"),
        ("[]", 422, "The body"),
        (good.replace('"reasons": 0', '"reasons": 99'), 422, "reasons: "),
        (good.replace('"reasons"', '"reason"'), 422, "reason: "),
        (good.replace('"EUR"', "NaN"), 422, "transactions.0.row.currency: A value is"),
        (good.replace('"EUR"', "{}"), 422, "transactions.0.row.currency: A value is"),
        (good.replace('"EUR"', r'"\ud800"'), 422, "not UTF-8"),
        (good.replace('"kind"', '"currency"'), 422, "twice"),
        (good.replace('"EUR"', '"USD"'), 409, "another transaction"),
        ("[" * 3000, 422, "JSON"),
    ):
        answer = client.post("/transactions", content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code == status and re.search(message, answer.json()["detail"]), body
    assert "Content-Type" in client.post("/transactions", content=good, headers={"Content-Type": "text/csv"}).text
    assert client.post("/labels", json={"labels": [{"id": "none", "label": 1}]}).status_code == 404
    assert added(client) == 1


def test_a_transaction_is_taken_back_by_its_id(client):
    assert client.post("/transactions", json=body_of([[*ROWS[50][:-1], "2024/7 a"]])).status_code == 200
    assert [client.delete("/transactions/2024%2F7%20a").status_code for _ in range(2)] == [200, 404]
    assert added(client) == 0


def test_requests_at_once_are_each_counted_once(client, site):
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda row: client.post("/transactions", json=body_of([row])), ROWS[50:62] * 2))
    assert sum(answer.json()["transactions"][0]["new"] for answer in answers) == added(client) == 12
    served = client.post("/transactions", json=body_of(ROWS[50:62])).json()["transactions"]
    assert [one["score"] for one in served] == batch(touchy_model(site), site, ROWS[:62]).scores[50:].tolist()


@pytest.mark.slow
def test_a_killed_service_loses_nothing_and_shows_no_token(site):
    command = [sys.executable, "-m", "fedatlas", "serve", site / MODEL_FILE, site, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            said = ""
            while "/docs" not in said:
                said += process.stdout.readline() or pytest.fail(said)
            token = (site / "serve.token").read_text().strip()
            with client_of(re.search(r"http://127\.0\.0\.1:\d+", said)[0], token) as client:
                assert client.post("/transactions", json=body_of(ROWS[50:60])).status_code == 200
                assert client.post("/labels", json={"labels": [{"id": "r52", "label": "1"}]}).status_code == 200
                client.get("/status", params={"token": token})
        finally:
            process.kill()
        assert token not in said + process.stdout.read()
    assert {file.stat().st_mode & 0o777 for file in site.glob("serve.*")} == {0o600}
    with closing(Journal(site / "serve.sqlite")) as journal:
        assert [entry.id for _, some in journal.entries() for entry in some] == [row[-1] for row in ROWS[50:60]]
        assert journal.labels() == {"r52": 1}


def test_the_command_names_what_keeps_it_from_starting(site, capsys, monkeypatch):
    def refusal(*options):
        assert main(["serve", str(site / MODEL_FILE), *map(str, options)]) == 2
        return capsys.readouterr().err

    assert "is not a folder" in refusal(site / "none") and not (site / "none").exists()
    with web.listening("127.0.0.1", 0) as taken:
        assert "Cannot listen" in refusal(site, "--port", taken.getsockname()[1])
    with monkeypatch.context() as patch:
        patch.setattr(web.socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
        for host in ("0.0.0.0", "0", "::"):
            assert "Give --cert" in refusal(site, "--host", host)
    assert "PEM" in refusal(site, "--cert", site / "log.csv")
    (token := site / "token").write_text("short")
    for mode, message in ((0o644, "chmod o="), (0o600, "one word of 24")):
        token.chmod(mode)
        assert message in refusal(site, "--port", 0, "--token-file", token)
    monkeypatch.setitem(sys.modules, "fastapi_offline", None)
    assert "pip install 'fedatlas[serve]'" in refusal(site)
