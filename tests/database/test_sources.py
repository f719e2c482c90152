"""The same tables give the same inputs from files, a workbook, frames, SQLite and a PostgreSQL server."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy

import fedatlas
from fedatlas.datasets.opening import read_folder
from fedatlas.io import sql
from tests.database_support import CLINIC, clinic, init_clinic, inputs_of
from tests.tables_support import command

OPTIONS = (*CLINIC, "--ignore", "cost", "--ignore", "needs")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return init_clinic(tmp_path_factory.mktemp("site"), clinic())


@pytest.fixture(scope="module")
def frames(site):
    dates = {"patient": ["born"], "visit": ["day"], "lab": ["taken"]}
    return {file.stem: pd.read_csv(file, parse_dates=dates.get(file.stem)) for file in (site / "data").iterdir()}


@pytest.fixture(scope="module")
def postgres():
    """The URL of a server of the tests' own, on loopback, which asks for a password."""
    pytest.importorskip("psycopg")
    places = [Path(one).parent for one in filter(None, [shutil.which("initdb")])]
    places += sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not places:
        pytest.skip("PostgreSQL is not installed")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port, password = spare.getsockname()[1], f"s3/{secrets.token_hex(8)}"
        spare.close()
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, user)

        def call(program, *words):
            subprocess.run(
                [places[0] / program, "-D", "data", *words],
                cwd=folder,
                user=user,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        call("initdb", "-U", "clerk", "--pwfile", "password", "-A", "scram-sha-256", "--no-sync")
        call("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield sqlalchemy.URL.create("postgresql+psycopg", "clerk", password, "127.0.0.1", port, "postgres")
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


def store(frames, url):
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        for name, frame in frames.items():
            frame.to_sql(name, connection, index=False)


def assert_alike(folder, site):
    own, expected = inputs_of(folder), inputs_of(site)
    assert own.keys() == expected.keys()
    for name, values in expected.items():
        assert own[name] == pytest.approx(values, nan_ok=True)


def test_a_workbook_sqlite_and_named_files(site, frames, tmp_path):
    with pd.ExcelWriter(tmp_path / "clinic.xlsx") as book:
        for name, frame in sorted(frames.items()):
            frame.to_excel(book, sheet_name=name, index=False)
    store(frames, f"sqlite:///{tmp_path}/clinic.db")
    for name, frame in frames.items():
        frame.to_csv(tmp_path / f"export-{name}.txt", sep=";", decimal=",", index=False)
    named = [f"{name}={tmp_path}/export-{name}.txt" for name in sorted(frames)]
    for places in ([tmp_path / "clinic.xlsx"], [f"sqlite:///{tmp_path}/clinic.db"], [tmp_path / "clinic.db"], named):
        tables = [word for place in places for word in ("--tables", place)]
        assert command("init", *tables, *OPTIONS, "--out", tmp_path / "site", "--force") == 0
        assert_alike(tmp_path / "site", site)


def test_frames(site, frames, tmp_path):
    options = {"label": "visit.worse", "as_of": "visit.day", "ignore": ["cost", "needs"]}
    made = fedatlas.Site(tables=dict(sorted(frames.items())), **options, out=tmp_path / "site")
    assert "Link lab.patient_id -> patient" in repr(made)
    assert_alike(made.folder, site)


def test_declared_links_need_no_telling_names(frames, tmp_path):
    with sqlalchemy.create_engine(f"sqlite:///{tmp_path}/a.db").begin() as connection:
        connection.exec_driver_sql("CREATE TABLE kunde (n INTEGER PRIMARY KEY, alter_ INTEGER, ziel INTEGER)")
        connection.exec_driver_sql("CREATE TABLE kauf (wer INTEGER REFERENCES kunde, wert)")
        connection.exec_driver_sql("INSERT INTO kunde VALUES (?, ?, ?)", [(n, n % 40, n % 2) for n in range(90)])
        rows = [(n % 45, (n, n + 0.5, str(n), None)[n % 4]) for n in range(200)]
        connection.exec_driver_sql("INSERT INTO kauf VALUES (?, ?)", rows)
    assert command("init", "--tables", tmp_path / "a.db", "--label", "ziel", "--out", tmp_path / "site") == 0
    assert inputs_of(tmp_path / "site")["1"]["kauf.wert: mean"] == (1.5 + 46 + 136 + 181.5) / 4


def test_postgres_and_its_password(postgres, site, frames, tmp_path, capsys, monkeypatch):
    store(frames, postgres)
    url, folder = postgres.set(drivername="postgresql").render_as_string(hide_password=False), tmp_path / "site"
    assert command("init", "--tables", url, *OPTIONS, "--out", folder) == 0
    assert_alike(folder, site)
    monkeypatch.setattr(sql, "_given", {})  # as in another process
    assert command("check", folder) == 2
    monkeypatch.setenv(sql.PASSWORD_VARIABLE, postgres.password)
    assert command("check", folder) == 0
    assert command("init", "--tables", url.replace("s3", "s4"), *OPTIONS, "--out", tmp_path / "other") == 2
    assert command("init", "--tables", url.replace("%2F", "@"), *OPTIONS, "--out", tmp_path / "other") == 2
    said = "".join(capsys.readouterr())
    assert "password authentication failed" in said
    assert sql.PASSWORD_VARIABLE in said
    assert postgres.password[3:] not in said + "".join(file.read_text() for file in folder.iterdir())
    assert read_folder(folder)[1].files == []
