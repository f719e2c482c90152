"""Columns that were written with knowledge of an example's future, although no value gives its label away."""

import numpy as np
import pytest

from fedatlas.datasets.opening import read_folder
from fedatlas.schema.names import is_follow_up
from tests.database.test_no_future_in_graphs import init
from tests.database_support import day, init_database
from tests.tables_support import command


def cohort():
    """Generated patients, each watched until death or until a censoring time."""
    rng = np.random.default_rng(0)
    ages = rng.integers(40, 90, 400)
    deaths, ends = rng.exponential(2000 * np.exp((65 - ages) / 25)), rng.uniform(200, 3000, 400)
    rows = zip(
        range(400), ages.tolist(), np.minimum(deaths, ends).astype(int).tolist(), 1 * (deaths < ends), strict=True
    )
    return {"patient": [["patient_id", "age", "futime", "died"], *map(list, rows)]}


def features_of(folder):
    return [column.name for column in read_folder(folder)[0].columns]


def test_a_follow_up_time_is_left_out_and_stops_a_folder_that_does_not_keep_it(tmp_path, capsys):
    assert features_of(init_database(tmp_path / "plain", cohort(), "--label", "died")) == ["patient.age"]
    assert "is the time until 'died' or the end of follow-up" in capsys.readouterr().out
    kept = init_database(tmp_path / "kept", cohort(), "--label", "died", "--keep", "futime")
    assert "patient.futime" in features_of(kept) and command("check", kept) == 0
    (kept / "mapping.yaml").write_text((kept / "mapping.yaml").read_text().replace("futime", "age"))
    assert command("check", kept) == 1


@pytest.mark.parametrize(
    ("column", "label", "classes", "expected"),
    [
        ("time", "DEATH_EVENT", "01", True),
        ("time", "status", "12", True),
        ("OS_MONTHS", "stage", "12", True),
        ("TimeToRecurrence", "Recurrence", "01", True),
        ("days_to_churn", "churned", "01", True),
        ("los", "died", "01", True),
        ("los", "readmitted", "01", False),
        ("Time", "Status", ("good", "bad"), False),
        ("duration", "status", "01", False),
        ("protime", "died", "01", False),
        ("days_since_followup", "no_show", "01", False),
        ("os", "clicked", "01", False),
        ("survey_days", "died", "01", False),
        ("days_to_departure", "cancelled", "01", False),
        ("months", "has_license", "01", False),
    ],
)
def test_which_names_are_follow_up_times(column, label, classes, expected):
    assert is_follow_up(column, label, tuple(classes)) is expected


def shop(customers=300):
    """Two years of generated orders. Whether a customer stays is a coin toss, and one who leaves stops ordering."""
    rng = np.random.default_rng(0)
    tables = {
        "customer": [["customer_id", "income", "height", "orders_count", "total_spent", "idle", "tier"]],
        "purchase": [["customer_id", "date", "amount", "measured"]],
        "label": [["customer_id", "date", "churned"]],
    }
    for number in range(customers):
        name, leaves, income, height = f"c{number}", rng.random() < 0.5, rng.lognormal(3, 1), rng.normal(170, 10)
        days = np.sort(rng.integers(400 if leaves else 730, size=rng.integers(3, 30)))
        amounts = (income * rng.lognormal(0, 0.3, len(days))).round(2)
        measured = rng.normal(height, 3, len(days)).round(1)
        tables["purchase"] += [[name, day(at), *cells] for at, *cells in zip(days, amounts, measured, strict=True)]
        summed = [len(days), round(amounts.sum(), 2), 730 - days[-1], "gold" if amounts.sum() > 500 else "plain"]
        tables["customer"].append([name, round(income), round(height), *summed])
        tables["label"].append([name, day(200), int(leaves)])
    return tables


def test_cells_that_sum_up_later_rows_are_left_out_and_traits_that_cause_those_rows_are_not(tmp_path, capsys):
    options = ("--label", "label.churned", "--as-of", "label.date")
    read = [name for name in features_of(init_database(tmp_path, shop(), *options)) if name.startswith("customer.")]
    assert read == ["customer.income", "customer.height"]
    assert "it follows the number of all its rows in 'purchase'" in capsys.readouterr().out


def test_so_are_those_of_accounts_that_are_read_as_of_their_labels(tmp_path):
    tables = shop()
    nodes = [[row[0], *row[1:5], *label[1:]] for row, label in zip(tables["customer"], tables["label"], strict=True)]
    nodes[0] = ["id", *nodes[0][1:5], "at", "outcome"]
    edges = [["from", "to", "time", "amount"], *([row[0], "shop", *row[1:3]] for row in tables["purchase"][1:])]
    folder = init(tmp_path, {"nodes": nodes, "edges": edges}, "--edge-time time --label-time at")
    assert set(features_of(folder)) == {"income", "height"}


def test_a_loans_terms_are_known_although_its_later_payments_follow_them(tmp_path):
    rng, loans, payments = np.random.default_rng(0), [], []
    for number in range(300):
        months, rate, defaults = rng.choice([12, 24, 36]), rng.integers(50, 900), rng.random() < 0.1
        paid = rng.integers(1, months) if defaults else months
        loans.append([number, day(number), months, rate, months * rate, paid * rate, int(defaults)])
        payments += [[number, day(number + 30 * month + 30), rate] for month in range(paid)]
    tables = {
        "loan": [["loan_id", "date", "months", "rate", "amount", "repaid", "bad"], *loans],
        "payment": [["loan_id", "date", "amount"], *payments],
    }
    read = features_of(init_database(tmp_path, tables, "--label", "loan.bad", "--as-of", "loan.date"))
    assert {"loan.months", "loan.rate", "loan.amount"} <= set(read) and "loan.repaid" not in read


def test_a_shops_rate_of_the_label_is_left_out_and_its_risk_is_not(tmp_path):
    rng = np.random.default_rng(0)
    risks, shops = rng.beta(1, 6, 100), rng.integers(100, size=3000)
    frauds = 1 * (rng.random(3000) < risks[shops])
    rates = np.bincount(shops, frauds) / np.bincount(shops)
    tables = {
        "shop": [["shop_id", "risk", "rate"], *zip(range(100), risks.round(3), rates.round(3), strict=True)],
        "sale": [["sale_id", "shop_id", "fraud"], *zip(range(3000), shops, frauds, strict=True)],
    }
    read = features_of(init_database(tmp_path, tables, "--label", "sale.fraud"))
    assert "shop.risk" in read and "shop.rate" not in read


@pytest.mark.parametrize(
    ("label", "kept"), [("rides", {"area", "price_per_m2"}), ("price", {"area", "casual", "members"})]
)
def test_columns_that_give_an_amount_by_arithmetic_are_left_out(tmp_path, label, kept):
    area, rate, casual, members = np.random.default_rng(0).lognormal(4, 0.6, (4, 300)).round()
    amounts = casual + members if label == "rides" else area * rate
    rows = [
        ["area", "price_per_m2", "casual", "members", label],
        *zip(area, rate, casual, members, amounts, strict=True),
    ]
    folder = init_database(tmp_path, {"rows": rows}, "--label", label, "--task", "regression")
    assert set(features_of(folder)) == {f"rows.{name}" for name in kept}
