"""What is accepted, what is refused, and what a restart finds."""

import sqlite3
from contextlib import closing

import pytest

from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.serving.intake import ConflictError, UnknownIdError
from fedatlas.serving.journal import FORMAT_VERSION, Journal
from fedatlas.serving.messages import Transactions
from fedatlas.serving.service import Service
from tests.across_support import does, write_rows
from tests.serving_support import (
    ENDS,
    HEADER,
    LOG,
    arrivals,
    batch,
    label,
    scores_in,
    send,
    serving,
    site_of,
    touchy_model,
)
from tests.tables_support import as_text

ROWS = arrivals(3, 40)
NEW = ["2024-02-03 12:00", "B1", "a1", "B2", "a2", "1234.5", "EUR", "card", "", "new"]
PROBE = ["2024-02-07 12:00", *NEW[1:-1], "probe"]


def with_cell(row, column, value):
    return [value if name == column else cell for name, cell in zip(HEADER, row, strict=True)]


def after(model, site, *rows):
    return batch(model, site, [*ROWS, *rows, PROBE]).scores[-1:].tolist()


def test_a_retry_counts_once_and_a_twin_twice(model, site):
    twin = with_cell(NEW, "ref", "twin")
    with serving(model, site) as service:
        assert [one.new for one in send(service, [NEW]).transactions] == [True]
        assert [one.new for one in send(service, [NEW, twin]).transactions] == [False, True]
    with serving(model, site) as service:
        assert [one.new for one in send(service, [twin, NEW]).transactions] == [False, False]
        assert scores_in(send(service, [PROBE])) == after(model, site, NEW, twin) != after(model, site, NEW)


def test_a_twin_of_an_exported_row_is_kept_until_the_export_has_both(model, site):
    twin = with_cell(ROWS[0], "ref", "twin")
    with serving(model, site) as service:
        assert "--id" in send(service, [twin]).warnings[0]
    for rows, added in ((ROWS, 1), ([*ROWS, twin], 0)):
        write_rows(site / "log.csv", [HEADER, *rows])
        with serving(model, site) as service:
            assert service.status().added == added


def test_ids_in_the_export_settle_what_it_holds(model, site):
    corrected = with_cell(NEW, "time", "2024-02-03 11:00")
    with serving(model, site, id_columns=("ref",)) as service:
        assert [one.new for one in send(service, [ROWS[5], NEW]).transactions] == [False, True]
        with pytest.raises(ConflictError):
            send(service, [with_cell(NEW, "ref", "r6")])
        label(service, "r7", "1")
    write_rows(site / "log.csv", [HEADER, *ROWS, corrected])
    with serving(model, site, id_columns=("ref",)) as service:
        assert service.status().added == 0 and not send(service, [NEW]).transactions[0].new
    with pytest.raises(DataError, match="blank or repeated id"), serving(model, site, id_columns=("kind",)):
        pass


def test_a_journal_row_that_the_export_should_have_had_is_warned_of(model, site):
    with serving(model, site) as service:
        send(service, [NEW])
    write_rows(site / "log.csv", [HEADER, *ROWS, with_cell(NEW, "time", "2024-02-03 12:01")])
    with serving(model, site) as service:
        assert "lacks 1 transaction of the journal" in service.status().warnings[-1]


def test_a_label_outlasts_an_export_that_lacks_it(model, site):
    fraud = with_cell(NEW, "fraud", "1")
    with serving(model, site) as service:
        send(service, [fraud, other := with_cell(with_cell(NEW, "amount", "7"), "ref", "other")])
        label(service, "other", True)
    write_rows(site / "log.csv", [HEADER, *ROWS, NEW, with_cell(other, "fraud", "0")])
    with serving(model, site) as service:
        assert scores_in(send(service, [PROBE])) == after(model, site, fraud, with_cell(other, "fraud", "1"))
        label(service, "other", None)
        assert scores_in(send(service, [PROBE])) == after(model, site, fraud, other)
        with pytest.raises(UnknownIdError, match="only with --id"):
            label(service, "r1", "1")
        with pytest.raises(DataError, match="Not a class"):
            label(service, "other", "maybe")


def test_a_refused_request_changes_nothing(model, site):
    good = with_cell(with_cell(NEW, "ref", "good"), "payee", "stranger")
    cases = [
        (with_cell(NEW, "amount", "lots"), "row 2, column 'amount': Not a number: 'lots'"),
        (with_cell(NEW, "amount", "12,5"), "read with the decimal mark '.'"),
        (with_cell(NEW, "time", "03/02/2024"), "order of day, month and year is open"),
        (with_cell(NEW, "time", ""), "The time is blank"),
        (with_cell(with_cell(NEW, "payer", ""), "payee", ""), "Both endpoints are blank"),
        (with_cell(NEW, "fraud", "maybe"), "Not a class"),
        (with_cell(NEW, "kind", "x" * 200_000), "longer than"),
        (with_cell(NEW, "ref", " "), "the id is blank"),
        (with_cell(NEW, "ref", "good"), "comes twice"),
        (with_cell(NEW, "ref", "probe"), "stands for another transaction"),
    ]
    with serving(model, site) as service:
        before = scores_in(send(service, [PROBE]))
        for row, message in cases:
            with pytest.raises(DataError, match=message):
                send(service, [good, row])
        with pytest.raises(DataError, match=r"no column 'amuont'\. Did you mean 'amount'"):
            send(service, [good], [name.replace("amount", "amuont") for name in HEADER])
        with pytest.raises(DataError, match="lacks 'currency', 'kind'"):
            send(service, [good], HEADER[:6])
        assert scores_in(send(service, [PROBE])) == before
        answer = send(service, [with_cell(good, "kind", "cheque")])
        assert answer.new_parties == ["stranger"] and "unknown code: 'cheque'" in answer.warnings[0]
    with serving(model, site) as service:
        assert service.status().added == 2


def test_cells_are_read_by_the_sites_formats_even_after_those_change(tmp_path):
    def german(row):
        time = f"{row[0][8:10]}.{row[0][5:7]}.{row[0][:4]}{row[0][10:]}"
        return with_cell(with_cell(row, "time", time), "amount", row[5].replace(".", ","))

    model = touchy_model(site := site_of(tmp_path, ROWS, *ENDS, *LOG))
    plain, expected = (site / "mapping.yaml").read_text(), after(model, site, NEW, NEW)
    (site / "de.csv").write_text(as_text([HEADER, *map(german, ROWS)], ";"))
    schema = (site / "schema.yaml").rename(site / "agreed.yaml")
    options = ("--edges", site / "de.csv", *ENDS, *LOG, "--date-order", "day-first", "--schema", schema)
    does("init", *options, "--out", site, "--force")
    as_number = {"id": "number", "row": dict(zip(HEADER, with_cell(german(NEW), "amount", 1234.5), strict=True))}
    with serving(model, site) as service:
        send(service, [with_cell(german(NEW), "amount", "1.234,5")])
        service.accept(Transactions(transactions=[as_number], reasons=0))
        assert scores_in(send(service, [german(PROBE)])) == expected
    (site / "mapping.yaml").write_text(plain)
    with serving(model, site) as service:
        assert scores_in(send(service, [with_cell(PROBE, "ref", "again")])) == expected


def test_requests_that_are_clear_only_apart_survive_a_restart(model, site):
    with serving(model, site) as service:
        for time in ("25/01/2024", "01/26/2024"):
            send(service, [with_cell(with_cell(NEW, "time", time), "ref", time)])
    with serving(model, site) as service:
        sent = (with_cell(NEW, "time", f"2024-01-{day} 00:00") for day in (25, 26))
        assert scores_in(send(service, [PROBE])) == after(model, site, *sent)


def test_what_cannot_be_written_is_not_accepted(model, site):
    with closing(Journal(site / "journal")) as journal:
        service = Service(model, site, journal)
        journal._db.execute("PRAGMA query_only = ON")
        with pytest.raises(RunError, match="Nothing was accepted"):
            send(service, [NEW])
        journal._db.execute("PRAGMA query_only = OFF")
        assert scores_in(send(service, [PROBE])) == after(model, site)


def test_the_journal_is_private_versioned_and_held_by_one(tmp_path):
    path = tmp_path / "journal"
    with closing(Journal(path)) as journal:
        journal.label({"a": 1})
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
        with pytest.raises(ConfigError, match="in use"):
            Journal(path)
    with closing(Journal(path)), pytest.raises(ConfigError, match="in use"):
        Journal(path)
    for statement, message in (
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "newer FedAtlas"),
        ("PRAGMA application_id = 0", "not a journal"),
    ):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
        with pytest.raises(DataError, match=message):
            Journal(path)
    path.write_text("time,payer\n" * 50)
    with pytest.raises(DataError, match="not a database"):
        Journal(path)
    assert path.read_text() == "time,payer\n" * 50
