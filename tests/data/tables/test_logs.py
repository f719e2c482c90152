"""One log of transactions as a site: its parties, its currencies, and its cut by owner."""

import random

import numpy as np
import pytest

import fedatlas
from fedatlas.data.graph import Place
from fedatlas.datasets.loading import read_unseen
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.source import read_whole, site_records, sites_by_owner
from fedatlas.datasets.unseen import mapping_for
from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.money import read_rates
from fedatlas.settings.tables import TablesSettings, TransactionsSettings
from tests.tables_support import as_text, command, load_records, run_tables

IBM = [
    "Timestamp",
    "From Bank",
    "Account",
    "To Bank",
    "Account",
    "Amount Received",
    "Receiving Currency",
    "Amount Paid",
    "Payment Currency",
    "Payment Format",
    "Is Laundering",
]
LOG = ("--predict", "edges", "--label-delay", "12h")
IBM_KEYS = ("--edge-time", "Timestamp", "--label", "Is Laundering")
IN_PARTS = ("--source", "From Bank", "--source", "Account", "--target", "To Bank", "--target", "Account")
CARD_KEYS = ("--source", "CUSTOMER", "--target", "TERMINAL", "--edge-time", "TIME", "--label", "FRAUD", *LOG)
TYPES = ("--source-type", "customer", "--target-type", "terminal")


def transfers(count=300, banks=("010", "020", "3")):
    rng, rows = random.Random(0), [IBM]
    for number in range(count):
        ends = [part for bank in rng.choices(banks, k=2) for part in (bank, f"8{bank}E{rng.randrange(20)}")]
        money = [200, "Yen", 2, "Euro"] if number % 2 else [5, "Euro", 500, "Yen"]
        time = f"2022/09/{1 + number // 30:02d} 00:{number % 30:02d}"
        rows.append([time, *ends, *money, "ACH", int(rng.random() < 0.1)])
    return rows


def cards(count=400):
    rng, rows = random.Random(0), [["TIME", "CUSTOMER", "TERMINAL", "AMOUNT", "FRAUD", "SCENARIO"]]
    for number in range(count):
        scenario = rng.choice([0] * 12 + [1, 2, 3])
        time = f"{np.datetime64('2018-06-20') + number // 10} 10:00:00"
        amount = rng.uniform(1, 200) + 220 * (scenario == 1)
        rows.append([time, rng.randrange(30), rng.randrange(30), f"{amount:.2f}", int(scenario > 0), scenario])
    return rows


def init(folder, rows, *options):
    (folder / "log.csv").write_text(as_text(rows))
    return command("init", "--edges", folder / "log.csv", *options, "--out", folder / "site", "--force")


def read(folder):
    return load_records(folder / "site")


def parts(folder, count, **keys):
    settings = TransactionsSettings(sites=(str(folder / "site"),), **keys)
    return [site_records(settings, Place(index, count, 0, folder)) for index in range(count)]


def test_a_card_log_needs_no_node_table_and_loses_its_leak(tmp_path, capsys):
    rows = cards()
    assert init(tmp_path, rows, *CARD_KEYS, *TYPES) == 0
    assert "Left out 'SCENARIO': it gives the label away" in capsys.readouterr().out
    edges, records = read_folder(tmp_path / "site")[0].edges, read(tmp_path)
    assert (edges.amount, [column.name for column in edges.columns]) == ("AMOUNT", ["AMOUNT"])
    time = edges.time
    # Only ten customers pay on the first day and on the last, so each end is rounded outwards to a week.
    assert (time.since, time.as_of, time.window, time.label_delay) == ("2018-06-14", "2018-08-02", 7, 0.5)
    assert records.ids[records.edges].T.tolist() == [[f"customer:{r[1]}", f"terminal:{r[2]}"] for r in rows[1:]]
    assert (records.num_accounts, len(records.ids), records.knows_own) == (30, 60, True)
    assert records.edge_labels.tolist() == [row[4] for row in rows[1:]]
    assert command("check", tmp_path / "site") == 0
    said = capsys.readouterr().out
    assert "Too few positives: 53 for training, 12 for validation" in said and "0 errors, 1 warning" in said

    assert init(tmp_path, rows, *CARD_KEYS, "--keep", "SCENARIO") == 0
    assert (len(read(tmp_path).ids), read(tmp_path).knows_own) == (30, False)
    mapping = tmp_path / "site" / "mapping.yaml"
    mapping.write_text(mapping.read_text().replace("- SCENARIO", "- AMOUNT"))
    assert command("check", tmp_path / "site") == 1
    assert "'SCENARIO': This column gives the label away" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("ends", "owner"),
    [
        (IN_PARTS, "From Bank"),
        (("--source", "Account", "--target", "Account.1"), "From Bank"),
        (("--source", "Account", "--target", "Account (2)"), ["From Bank", "To Bank"]),
    ],
)
def test_a_transfer_between_two_banks_is_in_both_parts(tmp_path, ends, owner):
    rows = transfers()
    assert init(tmp_path, rows, *ends, *IBM_KEYS, *LOG) == 0
    settings = TablesSettings(sites=(str(tmp_path / "site"),), owner=owner)
    assert sites_by_owner(settings, None) == 3
    assert not read_whole(settings).records()[0].knows_own
    cut = parts(tmp_path, 3, owner=owner)
    assert [name for name, _, _ in cut] == ["010", "020", "3"]
    for name, _, part in cut:
        assert part.edge_rows.tolist() == [at for at, row in enumerate(rows[1:]) if name in (row[1], row[3])]
        assert [f"8{name}E" in one for one in part.ids] == [at < 20 for at in range(len(part.ids))]
        assert part.knows_own and part.num_accounts == 20

    (tmp_path / "new.csv").write_text(as_text([*rows, ["2022/09/12 00:00", "001", "X", "001", "Y", *rows[1][5:]]]))
    preprocessor = cut[0][1]
    new = list(read_unseen(preprocessor, tmp_path, mapping_for(preprocessor, None, tmp_path / "new.csv")).parts())
    assert [[row for row in part.edge_rows if row < 300] for part in new] == [list(one[2].edge_rows) for one in cut]
    assert sum(300 in part.edge_rows for part in new) == 1


def test_many_owners_are_hashed_and_no_row_is_lost(tmp_path, monkeypatch):
    assert init(tmp_path, cards(), *CARD_KEYS, *TYPES) == 0
    for keys in ({"owner": "CUSTOMER"}, {"owner": "TERMINAL"}, {}):
        cut = [part for _, _, part in parts(tmp_path, 4, **keys)]
        assert sorted(np.concatenate([part.edge_rows for part in cut])) == list(range(400))
        own = np.concatenate([part.ids[: part.num_accounts] for part in cut])
        assert sorted(own) == sorted(f"{keys.get('owner', 'customer').lower()}:{number}" for number in range(30))
    monkeypatch.setattr("fedatlas.datasets.source._MOST_UNASKED_SITES", 100)
    with pytest.raises(ConfigError, match="too many for a site each"):
        sites_by_owner(TablesSettings(sites=(str(tmp_path / "site"),), owner="AMOUNT"), None)
    with pytest.raises(ConfigError, match=r"30 values .* too few for 31 sites"):
        parts(tmp_path, 31, owner="CUSTOMER")


def test_the_bank_at_an_end_of_every_row_is_the_sites_own(tmp_path):
    rows = [row for row in transfers() if row is IBM or "020" in (row[1], row[3])]
    assert init(tmp_path, rows, *IN_PARTS, *IBM_KEYS, *LOG) == 0
    records = read(tmp_path)
    assert read_folder(tmp_path / "site")[1].edges.own == ("020",)
    assert [one.startswith("020:") for one in records.ids] == [at < 20 for at in range(len(records.ids))]


def test_currencies_are_kept_apart_or_converted(tmp_path):
    rows, options = transfers(), (*IN_PARTS, *IBM_KEYS, *LOG)
    assert init(tmp_path, rows, *options) == 0
    assert read(tmp_path).edge_currencies[:2].tolist() == [1, 0]
    (tmp_path / "rates.csv").write_text("currency,rate\nEuro,1\nyen,0.01\n")
    assert init(tmp_path, rows, *options, "--rates", tmp_path / "rates.csv") == 0
    records = read(tmp_path)
    assert records.edge_currencies is None
    assert (
        records.edge_values["Amount Paid"][:2].tolist() == records.edge_values["Amount Received"][:2].tolist() == [5, 2]
    )
    rows[7][8] = "Peso"
    (tmp_path / "log.csv").write_text(as_text(rows))
    with pytest.raises(DataError, match="line 8, column 'Payment Currency': A currency with no rate: 'Peso'"):
        read(tmp_path)


@pytest.mark.parametrize(
    "text",
    ["Rates of May\nday,Currency,Rate to EUR\n1,Yen,0.01\n1,Euro,1", "code;EUR\nYen;0,01\nEuro;1", "Yen 1e-2\nEuro 1"],
)
def test_rates_are_read_with_any_header_or_none(text, tmp_path):
    (tmp_path / "rates").write_text(text)
    assert read_rates(tmp_path / "rates") == {"Euro": 1, "Yen": 0.01}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("code,per EUR\nYen,100", "what one unit is worth"), ("Yen,1\nyen,2", "a rate already"), ("Yen;1,085", "decimal")],
)
def test_doubtful_rates_are_refused(text, cause, tmp_path):
    (tmp_path / "rates").write_text(text)
    with pytest.raises(DataError, match=cause):
        read_rates(tmp_path / "rates")


def test_a_currency_in_the_amounts_cell_counts(tmp_path):
    rows = [["s", "t", "at", "paid", "y"], ["a", "b", 1, "5.00 EUR", 0], ["b", "a", 2, "300.00 JPY", 1]]
    (tmp_path / "rates").write_text("EUR,1\nJPY,0.01")
    keys = ("--source", "s", "--target", "t", "--edge-time", "at", "--label", "y", *LOG[:3], "0")
    assert init(tmp_path, rows, *keys) == 0
    assert read(tmp_path).edge_currencies.tolist() == [0, 1]
    assert init(tmp_path, rows, *keys, "--rates", tmp_path / "rates") == 0
    assert read(tmp_path).edge_values["paid"].tolist() == [5, 3]


def test_a_delay_is_in_the_unit_of_the_time(tmp_path, capsys):
    rows = [["step", "amount", "nameOrig", "oldbalanceOrg", "nameDest", "isFraud"]]
    rows += [[1 + n, 7.5 * n, f"C{n}", n % 7 * 3.5, f"M{n % 9}", int(n % 10 == 0)] for n in range(200)]
    keys = ("--source", "nameOrig", "--target", "nameDest", "--edge-time", "step", "--label", "isFraud", *LOG[:2])
    assert init(tmp_path, rows, *keys, "--label-delay", "7d") != 0
    assert "--label-delay 168" in capsys.readouterr().err
    assert init(tmp_path, rows, *keys) != 0
    assert init(tmp_path, rows, *keys, "--label-delay", "24") == 0
    edges = read_folder(tmp_path / "site")[0].edges
    assert (edges.amount, edges.time.label_delay, edges.time.window, edges.time.since) == ("amount", 24, 20, "0")
    rows[3][0] = ""
    (tmp_path / "log.csv").write_text(as_text(rows))
    with pytest.raises(DataError, match="line 4, column 'step': The time is blank"):
        read(tmp_path)


def test_accounts_of_a_log_train_as_nodes_with_a_site_for_each_bank(tmp_path):
    assert init(tmp_path, transfers(), *IN_PARTS, *IBM_KEYS) == 0
    run = run_tables(tmp_path, [tmp_path / "site"], "dataset.owner=From Bank", "rounds=1")
    assert [site.name for site in run.results.sites] == ["010", "020", "3"]
    ids = fedatlas.load(run.folder / "sites" / "010").predict(edges=tmp_path / "log.csv").ids
    assert [name[:4] for name in ids] == ["010:"] * 20
