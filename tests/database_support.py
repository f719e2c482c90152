"""A generated clinic's linked tables, and the commands that read them."""

import csv
from datetime import date, timedelta

import numpy as np

from fedatlas.datasets.loading import load_examples
from fedatlas.datasets.opening import read_folder
from tests.tables_support import command

CLINIC = ("--label", "visit.worse", "--as-of", "visit.day")


def day(number):
    return str(date(2020, 1, 1) + timedelta(int(number)))


def clinic(patients=90, seed=0):
    """Each table is its header and its rows. A visit goes worse if the patient's last lab value before it was high."""
    rng = np.random.default_rng(seed)
    tables = {
        "ward": [["ward_id", "region", "beds"], *([f"w{n}", "NSE"[n % 3], 10 + 7 * n] for n in range(6))],
        "patient": [["patient_id", "ward_id", "born", "sex"]],
        "visit": [["visit_id", "patient_id", "day", "pulse", "worse", "cost", "needs"]],
        "lab": [["patient_id", "taken", "value"]],
        "diagnosis": [["visit_id", "patient_id", "code"]],
    }
    for number in range(patients):
        name = f"p{number}"
        tables["patient"].append([name, f"w{number % 6}", day(-rng.integers(8000, 30000)), rng.choice(["M", "W"])])
        days = np.sort(rng.choice(700, 12, replace=False))
        values = rng.normal(5, 2, 12).round(2)
        tables["lab"] += [[name, day(one), value] for one, value in zip(days, values, strict=True)]
        for place in np.sort(rng.choice(np.arange(3, 12), 3, replace=False)):
            visit, last = f"v{number}-{place}", values[place - 1] + rng.normal(0, 1)
            needs = ";".join(["heart"] * int(last > 5) + ["lung"] * int(rng.random() < 0.5)) or "none"
            row = [visit, name, day(days[place]), rng.integers(50, 120), int(last > 6), round(100 * last), needs]
            tables["visit"].append(row)
            tables["diagnosis"] += [[visit, name, f"D{code}"] for code in rng.choice(5, 2, replace=False)]
    return tables


def reviews(count=900):
    """A review is fake if its stars are far from those that its product usually gets. User 7 is not product 7."""
    rng, rows = np.random.default_rng(0), [["user", "product", "stars", "fake"]]
    for _ in range(count):
        user, product, is_fake = rng.integers(150), rng.integers(60), rng.random() < 0.25
        stars = rng.normal(3 + (-1) ** (product + is_fake), 0.5)
        rows.append([user, product, round(stars, 1), int(is_fake)])
    return rows


def write_database(folder, tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


def init_database(folder, tables, *options):
    """The tables lie in the site's folder, so that a copy of it reads its own."""
    assert command("init", "--tables", write_database(folder / "data", tables), *options, "--out", folder) == 0
    return folder


def init_clinic(folder, tables, *options):
    return init_database(folder, tables, *CLINIC, "--ignore", "cost", "--ignore", "needs", *options)


def inputs_of(folder):
    """By example's id and column: the value before it is scaled."""
    records, _ = load_examples(folder, *read_folder(folder)).records()
    return {
        name: {column: values[row] for column, values in records.values.items()} for row, name in enumerate(records.ids)
    }
