"""Errors store nothing, a re-sent row is known by its values, damage is named, and a row can be taken back."""

import threading

import pytest

from fedatlas.errors import DataError
from fedatlas.serving.answers import Answerer
from fedatlas.serving.intake import ConflictError, UnknownIdError
from fedatlas.serving.messages import Tables, Transactions
from fedatlas.serving.service import TableService
from tests.across_support import does, write_rows
from tests.inference import exports
from tests.serving.test_intake import NEW, PROBE, ROWS, after, with_cell
from tests.serving_support import ENDS, HEADER, LOG, batch, label, scores_in, send, serving, site_of, touchy_model


def test_a_request_that_fails_while_it_is_scored_is_not_stored(model, site, monkeypatch):
    with serving(model, site) as service:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Answerer, "answer", lambda *_: 1 / 0)
            send(service, [NEW])
        assert service.status().added == 0
        corrected = with_cell(NEW, "amount", "30")
        assert send(service, [corrected]).transactions[0].new
        assert scores_in(send(service, [PROBE])) == after(model, site, corrected)


@pytest.mark.parametrize("amount", [1e308, -1e308, 1e-320, 10**30])
def test_a_wild_amount_gets_its_reasons(model, site, amount):
    with serving(model, site) as service:
        for row in (with_cell(NEW, "amount", amount), PROBE):
            assert send(service, [row], reasons=10).transactions[0].reasons


def test_a_row_is_known_by_its_values(model, site):
    first = with_cell(NEW, "kind", "cheque")
    same = {"amount": 1234.50, "time": "2024-02-03T12:00:00", "kind": "Cheque", "currency": "eur", "fraud": None}
    other = {"amount": "1234.51", "time": "2024-02-03 12:01", "kind": "giro", "currency": "USD", "payee": "a3"}
    for _ in range(2):  # and after a restart
        with serving(model, site) as service:
            send(service, [first])
            assert not any(send(service, [with_cell(first, *one)]).transactions[0].new for one in same.items())
            for column, value in other.items():
                with pytest.raises(ConflictError, match=f"differs in '{column}'\\."):
                    send(service, [with_cell(first, column, value)])


def test_a_label_that_comes_with_a_row_sent_again_counts(model, site):
    fraud = with_cell(NEW, "fraud", "1")
    with serving(model, site) as service:
        send(service, [NEW])
        assert not send(service, [fraud]).transactions[0].new
        with pytest.raises(ConflictError, match="differs in 'fraud'"):
            send(service, [with_cell(NEW, "fraud", "0")])
    with serving(model, site) as service:
        assert scores_in(send(service, [PROBE])) == after(model, site, fraud) != after(model, site, NEW)


def test_a_row_that_is_taken_back_never_was(model, site):
    twin = with_cell(NEW, "ref", "twin")
    with serving(model, site) as service:
        send(service, [NEW, twin])
        label(service, "new", "1")
        service.take_back("new")
        assert scores_in(send(service, [PROBE])) == after(model, site, twin)
        with pytest.raises(UnknownIdError):
            service.take_back("new")
        assert send(service, [with_cell(NEW, "amount", "5")]).transactions[0].new
        assert scores_in(send(service, [PROBE])) == after(model, site, twin, with_cell(NEW, "amount", "5"))
    write_rows(site / "log.csv", [HEADER, *ROWS, twin])
    with serving(model, site) as service:
        assert service.status().added == 2
        with pytest.raises(ConflictError, match="in the site's export"):
            service.take_back("twin")


def test_requests_that_wait_together_are_scored_together_and_fail_alone(model, site, monkeypatch):
    rows = [with_cell(with_cell(NEW, "ref", f"n{n}"), "payee", f"b{n}") for n in range(10)]
    answer, sizes = Answerer.answer, []
    monkeypatch.setattr(Answerer, "answer", lambda *given: sizes.append(len(given[1])) or answer(*given))

    def at_once(service, rows):
        results = {}

        def post(row):
            try:
                results[row[-1]] = send(service, [row]).new_parties
            except DataError as error:
                results[row[-1]] = str(error)

        threads = [threading.Thread(target=post, args=[row]) for row in rows]
        with service._lock:
            for count, thread in enumerate(threads):
                thread.start()
                while len(service.queue._waiting) <= count:
                    thread.join(0.001)
        for thread in threads:
            thread.join()
        return results

    with serving(model, site) as service:
        assert at_once(service, rows[:2]) == {"n0": ["b0"], "n1": ["b1"]} and sizes == [2]
        results = at_once(service, [*rows[2:9], with_cell(rows[9], "amount", "lots")])
        assert results["n8"] == ["b8"] and "row 1, column 'amount'" in results["n9"] and sizes == [2, 4, 2, 1]
        assert scores_in(send(service, [PROBE])) == after(model, site, *rows[:9])


@pytest.fixture(scope="module", params=["log", "accounts"])
def clinic(request, tmp_path_factory):
    return exports.trained(tmp_path_factory.mktemp(request.param), request.param)


def post(service, rows, name):
    sent = [{"id": f"{name}{number}", "row": row} for number, row in enumerate(rows.to_dict("records"))]
    return service.accept(Transactions(transactions=sent, reasons=0)).warnings


def test_an_ordinary_month_gets_no_warning_and_a_damaged_row_does(clinic):
    rows = clinic.next_month()["edges"]
    rows = rows[rows.time >= exports.stamp(exports.TRAINED)]
    last = rows.tail(1)
    with serving(clinic.model, clinic.site) as service:
        assert not post(service, rows[:20], "a") + post(service, rows[20:], "b") + service.status().warnings
        for name, row, words in (
            (
                "late",
                last.assign(time="2025" + last.time.str[4:]),
                "days after the latest transactions. Check its year",
            ),
            ("early", last.assign(time="2023" + last.time.str[4:]), "days before the latest"),
            ("day", last.assign(time=last.time.str[:10]), "no time of day"),
            ("zeros", last.assign(who="17"), "Is it '00017' less its zeros?"),
        ):
            (warning,) = post(service, row, name)
            assert words in warning and service.status().warnings == [warning]
            service.take_back(f"{name}0")
        cents = rows.sample(1000, replace=True, random_state=0).assign(time=last.time.item(), amount=9900)
        assert "The scale of 'amount'" in post(service, cents, "cents")[-1]


def test_a_damaged_export_stops_the_start_and_a_request(clinic, tmp_path):
    tables = exports.exported(clinic.kind, exports.TRAINED)
    tables["edges"] = tables["edges"][~tables["edges"].time.between(exports.stamp(60), exports.stamp(90))]
    sent = {name: {"columns": list(table), "rows": table.to_numpy().tolist()} for name, table in tables.items()}
    with pytest.raises(DataError, match="has a hole"):
        TableService(clinic.model).score(Tables(**sent, reasons=0))
    assert "has a hole" in TableService(clinic.model).score(Tables(**sent, reasons=0, allow_damage=True)).warnings[0]
    exports.written(clinic.site.with_name("data"), clinic.kind, tables)
    with pytest.raises(DataError, match="has a hole"), serving(clinic.model, clinic.site):
        pass
    with serving(clinic.model, clinic.site, allow_damage=True) as service:
        assert "has a hole" in service.status().warnings[-1]


def test_a_statement_is_sent_in_its_files_columns_and_read_on_its_clock(tmp_path):
    header = ["Date", "Time", "holder", "party", "Debit", "Credit", "fraud", "tx_id"]
    rows = [
        [*row[0].split(), row[2], f"x{row[4]}", *[row[5] or "5", ""][:: 1 if at % 3 else -1], row[8], f"T{at}"]
        for at, row in enumerate(ROWS)
    ]
    options = ("--source", "holder", "--target", "party", "--edge-time", "Date", "--edge-time", "Time", *LOG[2:8])
    file = write_rows(tmp_path / "log.csv", [header, *rows[:-6]])
    does("init", "--edges", file, *options, "--time-zone", "Asia/Tokyo", "--out", tmp_path)
    model = touchy_model(tmp_path)
    with serving(model, tmp_path) as service:
        assert set(service.status().required_columns) == set(header[:6])
        answer = send(service, rows[-7:], header, reasons=10)
    assert [one.new for one in answer.transactions] == [False] + [True] * 6
    assert scores_in(answer) == batch(model, tmp_path, rows, header).scores[-7:].tolist()
    cited = [other for one in answer.transactions for reason in one.reasons for other in reason.transactions]
    times = {row[-1]: " ".join(row[:2]) for row in rows}
    assert cited and all(times[one.id].startswith(one.cells["Date"][:16]) for one in cited)


def test_a_row_that_the_export_later_has_under_its_own_id_counts_once(tmp_path):
    model = touchy_model(site_of(tmp_path, ROWS, *ENDS, *LOG[:8], "--row-id", "ref"))
    with serving(model, tmp_path) as service:
        send(service, [with_cell(NEW, "ref", "request-1"), twin := with_cell(NEW, "ref", "r41")])
    for rows, added in (([twin], 1), ([NEW, twin], 0)):
        write_rows(tmp_path / "log.csv", [HEADER, *ROWS, *rows])
        with serving(model, tmp_path) as service:
            assert service.status().added == added
