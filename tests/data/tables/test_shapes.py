"""Statements, times in parts and repeated rows give what the plain log of the same payments gives."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from fedatlas.errors import DataError
from fedatlas.features.transactions.log import own_columns, own_names

LOG = "--edges e.csv --label y --predict edges --label-delay 1d"
PLAIN = "--source payer --target payee --edge-time at"
STATEMENT = "--source account --target counterparty --edge-time at"
TABLES = "--tables e.csv --tables n.csv --label n.y --as-of 2024-06-01"


def payments(count=60):
    """Time, holder, other party, amount, whether it comes in, and the label."""
    rng, start = random.Random(0), datetime(2024, 3, 9)
    times = sorted(start + timedelta(minutes=minute) for minute in rng.sample(range(40_000), count))
    return [
        (time, f"A{at % 30}", f"X{rng.randrange(9)}", rng.randrange(100, 9999) / 100, rng.random() < 0.4, at % 2)
        for at, time in enumerate(times)
    ]


PAYMENTS = payments()
FLOWS = [
    (time, *((other, own) if comes_in else (own, other)), amount) for time, own, other, amount, comes_in, _ in PAYMENTS
]


def moments(days):
    return [datetime(1970, 1, 1) + timedelta(seconds=round(day * 86_400)) for day in days]


def flows(desk):
    read = desk.read()
    (amounts,) = read.edge_values.values()
    return list(zip(moments(read.edge_times), *read.ids[read.edges], amounts.tolist(), strict=True))


def write_statement(desk, names, cells, ends="account,counterparty"):
    rows = [[time, own, other, y, *cells(amount, comes_in)] for time, own, other, amount, comes_in, y in PAYMENTS]
    desk.write("e.csv", [["at", *ends.split(","), "y", *names.split(",")], *rows])


def cells_of_the_table(desk, *columns):
    table = desk.examples().database.tables["e"]
    return [table.cells[column].to_pylist()[: table.present] for column in columns]


def write_accounts(desk):
    desk.write("n.csv", [["account", "y"], *([f"A{at}", at % 2] for at in range(30))])


SPELLINGS = [
    ("amount,Debit/Credit", lambda amount, comes_in: (amount, "Credit" if comes_in else "Debit")),
    ("amount,CdtDbtInd", lambda amount, comes_in: (amount, "CRDT" if comes_in else "DBIT")),
    ("amount,Soll/Haben", lambda amount, comes_in: (amount, "H" if comes_in else "S")),
    ("amount,type", lambda amount, comes_in: (amount, "deposit" if comes_in else "withdrawal")),
    ("amount,is_credit", lambda amount, comes_in: (amount, int(comes_in))),
    ("amount,direction", lambda amount, comes_in: (amount, "IN") if comes_in else (-amount, "OUT")),
    ("amount", lambda amount, comes_in: (amount if comes_in else -amount,)),
    ("amount", lambda amount, comes_in: (f"${amount}" if comes_in else f"(${amount})",)),
    ("amount", lambda amount, comes_in: (f"{amount}+" if comes_in else f"{amount}-",)),
    ("amount", lambda amount, comes_in: (f"{amount} {'CR' if comes_in else 'DR'}",)),
    ("amount", lambda amount, comes_in: (f"{amount if comes_in else -amount} IDR",)),
    ("amount", lambda amount, comes_in: (f"{round(amount * 100) * (1 if comes_in else -1)}e-2",)),
    ("Amount in EUR", lambda amount, comes_in: (amount if comes_in else -amount,)),
    ("Debit Amount,Credit Amount", lambda amount, comes_in: ("", amount) if comes_in else (amount, "")),
    ("Paid in,Paid out", lambda amount, comes_in: (amount, "0.00") if comes_in else ("0.00", -amount)),
]


@pytest.mark.parametrize(("names", "cells"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_statement_runs_from_payer_to_payee(names, cells, desk):
    write_statement(desk, names, cells)
    assert "rows bring money in" in desk.init(keys=f"{LOG} {STATEMENT}")
    assert flows(desk) == FLOWS


@pytest.mark.parametrize("spelling", [0, 6, 9, 13])
def test_in_a_database_a_debit_is_negative(spelling, desk):
    write_statement(desk, *SPELLINGS[spelling])
    write_accounts(desk)
    desk.init(keys=TABLES)
    assert cells_of_the_table(desk, "amount") == [[row[3] if row[4] else -row[3] for row in PAYMENTS]]


@pytest.mark.parametrize(
    ("ends", "names", "cells", "option"),
    [
        ("account,counterparty", "amount,direction", lambda amount, comes_in: (amount, 1 + comes_in), "direction=2"),
        ("a,b", "amount", lambda amount, comes_in: (-amount if comes_in else amount,), "amount=-"),
        ("a,b", "amount,kind", lambda amount, comes_in: (amount, "credit" if comes_in else "debit"), "kind=credit"),
    ],
)
def test_a_doubtful_direction_is_asked_about(ends, names, cells, option, desk):
    write_statement(desk, names, cells, ends)
    keys = "{} --source {} --target {} --edge-time at".format(LOG, *ends.split(","))
    assert "--direction" in desk.init(keys=keys, status=2)
    desk.init(f"--direction {option}", keys=keys)
    assert flows(desk) == FLOWS
    desk.init("--direction none", keys=keys)
    assert list(desk.read().ids[desk.read().edges[0]]) == [row[1] for row in PAYMENTS]


@pytest.mark.parametrize(
    ("ends", "names"), [("payer,payee", "amount,Debit/Credit"), ("account,counterparty", "amount,card_type")]
)
def test_a_log_that_names_its_payer_and_a_kind_of_card_turn_nothing(ends, names, desk):
    write_statement(desk, names, SPELLINGS[0][1], ends)
    desk.init(keys="{} --source {} --target {} --edge-time at".format(LOG, *ends.split(",")))
    assert list(desk.read().ids[desk.read().edges[0]]) == [row[1] for row in PAYMENTS]


def test_a_transfer_between_two_holders_counts_once_and_the_holders_are_the_sites_own(desk):
    rows = ["2024-03-01 10:00,A,B,5.5,D,0", "2024-03-01 10:00,B,A,5.5,C,0", "2024-03-02 10:00,B,X,7.5,C,1"]
    desk.write("e.csv", "\n".join(["at,account,counterparty,amount,D/C,y", *rows, "2024-03-03 10:00,B,Y,1.5,D,0"]))
    desk.init("--own-end source", keys=f"{LOG} {STATEMENT}")
    read = desk.read()
    assert [flow[1:] for flow in flows(desk)] == [("A", "B", 5.5), ("X", "B", 7.5), ("B", "Y", 1.5)]
    assert (list(read.ids[: read.num_accounts]), read.edge_counted.tolist()) == (["A", "B"], [True, False, True])
    desk.write("e.csv", (desk.folder / "e.csv").read_text().replace("1.5,D", "1.5,R"))
    with pytest.raises(DataError, match="line 5, column 'D/C': Neither a debit nor a credit: 'R'"):
        desk.read()


def write_log(desk, names, cells, rows=FLOWS, ends="payer,payee"):
    body = ([*cells(time).split(","), *rest, at % 2] for at, (time, *rest) in enumerate(rows))
    desk.write("e.csv", [[*names.split(","), *ends.split(","), "amount", "y"], *body])


@pytest.mark.parametrize(
    ("names", "form", "stated"),
    [
        ("Time,Date", "%H:%M:%S,%Y-%m-%d", "Date"),
        ("Time,Date", "%I:%M %p,%m/%d/%Y", "Time"),
        ("Buchungstag,Uhrzeit", "%d.%m.%Y,%H.%M", "Buchungstag"),
        ("tx_date,tx_time", "%Y%m%d,%-H%M%S", "tx_date"),
        ("date,time", "%Y-%m-%d 00:00:00,1899-12-30 %H:%M:%S", "date"),
        ("Year,Month,Day,Time", "%Y,%-m,%-d,%H:%M", "Day"),
        ("year,month,day,hour,minute", "%y,%b,%d,%-H,%-M", "year month day hour minute"),
        ("c1,c2", "%d %b %Y,%H%M", "c1 c2"),
        ("date,time,tz", "%Y-%m-%d,%H:%M,UTC", "date"),
    ],
)
def test_a_time_in_several_columns_is_one_time(names, form, stated, desk):
    write_log(desk, names, lambda time: time.strftime(form))
    times = " ".join(f"--edge-time {name}" for name in stated.split())
    assert "as one time" in desk.init(times, keys=f"{LOG} --source payer --target payee")
    assert flows(desk) == FLOWS


def test_a_database_joins_a_date_and_its_clock(desk):
    rows = [(time, own, other, amount) for time, own, other, amount, *_ in PAYMENTS]
    write_log(desk, "posting_date,posting_time", lambda time: f"{time:%Y-%m-%d,%H:%M}", rows, "account,shop")
    write_accounts(desk)
    desk.init("--ignore e.y", keys=TABLES)
    assert moments(*cells_of_the_table(desk, "posting_date")) == [row[0] for row in rows]


def test_a_clock_that_may_belong_to_the_date_is_asked_about(desk):
    write_log(desk, "at,cutover", lambda time: f"{time:%Y-%m-%d,%H:%M}")
    assert "--edge-time at --edge-time cutover. If not, give --ignore" in desk.init(keys=f"{LOG} {PLAIN}", status=2)
    desk.init("--edge-time cutover", keys=f"{LOG} {PLAIN}")
    assert flows(desk) == FLOWS


#: Every 25 minutes, through the night in which Berlin's clocks go back.
NIGHT = [(datetime(2024, 10, 26, 23, 20) + timedelta(minutes=25 * at), "A", "B", 1.5) for at in range(10)]


@pytest.mark.parametrize(
    ("form", "zone"),
    [
        ("%Y-%m-%d %H:%M:%S %Z", "Europe/Berlin"),
        ("%Y-%m-%d %H:%M:%S %Z", "UTC"),
        ("%a %b %d %H:%M:%S %Z %Y", "Europe/Berlin"),
        ("%Y-%m-%dT%H:%M:%S%z", "Europe/Berlin"),
        ("%Y-%m-%d %H:%M:%S %z %Z", "Europe/Berlin"),
        ("%d.%m.%Y %H:%M", "Europe/Berlin"),
    ],
)
def test_a_change_of_the_clocks_keeps_the_order_and_the_gaps(form, zone, desk):
    write_log(
        desk, "at", lambda time: time.replace(tzinfo=UTC).astimezone(ZoneInfo("Europe/Berlin")).strftime(form), NIGHT
    )
    desk.init(f"--time-zone {zone}", keys=f"{LOG} {PLAIN}")
    assert flows(desk) == NIGHT
    schema, read = desk.examples().schema, desk.read()
    inputs = dict(zip(own_names(schema), own_columns(schema, read, np.arange(10), read.edge_times), strict=True))
    hours = [time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)).hour for time, *_ in NIGHT]
    assert ((inputs["hour"] + 2) * 6 + 1e-6).astype(int).tolist() == hours


def test_a_zone_is_asked_for_where_the_clocks_go_back_or_an_abbreviation_is_open(desk):
    write_log(desk, "at", lambda time: f"{time.replace(tzinfo=UTC).astimezone(ZoneInfo('CET')):%Y-%m-%d %H:%M}", NIGHT)
    assert "the clocks go back here. Name their zone, as in --time-zone" in desk.init(keys=f"{LOG} {PLAIN}", status=2)
    write_log(desk, "at", lambda time: f"{time - timedelta(hours=6)} CST", NIGHT)
    assert "Several time zones go by 'CST'. Name the site's with --time-zone" in desk.init(
        keys=f"{LOG} {PLAIN}", status=2
    )
    desk.init("--time-zone America/New_York", keys=f"{LOG} {PLAIN}")
    assert flows(desk) == NIGHT


def write_rows(desk, order, names="tx_id", change=lambda at, again: ""):
    """The payments in this order. `change` gives a row's note from its number and from whether it came before."""
    rows = [
        [*[500 + at][: bool(names)], *FLOWS[at], at % 2, change(at, at in order[:place])]
        for place, at in enumerate(order)
    ]
    desk.write("e.csv", [[*names.split(), "at", "payer", "payee", "amount", "y", "note"], *rows])


OVERLAP = [*range(45), *range(25, 60)]


@pytest.mark.parametrize("names", ["tx_id", "Reference", "order_no", ""])
@pytest.mark.parametrize("order", [OVERLAP, sorted(OVERLAP)], ids=["appended", "sorted"])
def test_overlapping_exports_count_once_also_in_a_later_file(names, order, desk):
    write_rows(desk, order, names)
    assert "20 repeated rows" in desk.init(keys=f"{LOG} {PLAIN}")
    assert flows(desk) == FLOWS
    write_rows(desk, range(60), names)
    desk.init(keys=f"{LOG} {PLAIN}")
    write_rows(desk, order, names)
    assert flows(desk) == FLOWS


def test_two_equal_payments_with_no_id_are_two_and_privacy_needs_an_id(desk):
    write_rows(desk, [0, *OVERLAP[:30], 29, *OVERLAP[30:50], 29, *OVERLAP[50:]], "")
    desk.init(keys=f"{LOG} {PLAIN}")
    assert flows(desk) == sorted([FLOWS[0], FLOWS[29], *FLOWS])
    with pytest.raises(DataError, match="--repeats first"):
        desk.examples(row_by_row=True)


def test_many_scattered_copies_with_no_id_are_asked_about(desk):
    write_rows(desk, random.Random(0).sample(OVERLAP, len(OVERLAP)), "")
    assert "--repeats first" in desk.init(keys=f"{LOG} {PLAIN}", status=2)
    desk.init("--repeats first", keys=f"{LOG} {PLAIN}")
    assert sorted(flows(desk)) == FLOWS and len(desk.examples(row_by_row=True).ids) == len(FLOWS)


def test_copies_that_disagree_are_asked_about(desk):
    write_rows(desk, OVERLAP, change=lambda at, again: "checked" if again else "")
    desk.init("--ignore note", keys=f"{LOG} {PLAIN}")
    assert sorted(flows(desk)) == FLOWS
    write_rows(desk, OVERLAP, change=lambda at, again: "new" if again else "old")
    assert "comes again, with another 'note'. If a later row" in desk.init(keys=f"{LOG} {PLAIN}", status=2)
    for choice, notes in (("last", [20, 40]), ("first", [60]), ("keep", [20, 60])):
        desk.init(f"--repeats {choice} --public note", keys=f"{LOG} {PLAIN}")
        assert np.bincount(desk.read().edge_values["note"]).tolist() == notes


@pytest.mark.parametrize("has_id", [True, False])
def test_a_database_and_a_node_table_count_a_row_once(has_id, desk):
    rows = [[500 + at, *PAYMENTS[at][:4]][not has_id :] for at in OVERLAP]
    desk.write("e.csv", [["id", "at", "account", "shop", "amount"][not has_id :], *rows])
    write_accounts(desk)
    desk.init(keys=TABLES)
    assert cells_of_the_table(desk, "amount") == [[row[3] for row in PAYMENTS]]
    desk.write("n.csv", "id,y,x\na,0,1.5\nb,1,2.5\na,0,1.5\n")
    desk.init()
    assert desk.read().values["x"].tolist() == [1.5, 2.5]
