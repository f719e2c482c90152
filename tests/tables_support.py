"""A small generated bank as rows of text, and the commands that read it."""

import csv
import io
import random
import tempfile
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import fedatlas
from fedatlas.cli import main
from fedatlas.data.graph import Place
from fedatlas.datasets.loading import load_examples
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.source import load_site
from fedatlas.settings.tables import TablesSettings

KEYS = ("--id", "account", "--label", "is_fraud", "--source", "payer", "--target", "payee", "--edge-time", "time")
ODD_IDS = ["007", "7", "80001E30", "NA"]
NOTES = ["called about, a card", "Müller opened at the branch", "客户 更改 了 电话"]


def bank_rows(accounts=60, seed=0, fraud_share=0.25):
    """Accounts and transactions, each with its header first. Fraud leans to high balances and large payments."""
    rng = random.Random(seed)
    ids = [*ODD_IDS, *(f"A{number:04d}" for number in range(accounts - len(ODD_IDS)))]
    fraud = set(rng.sample(ids, round(fraud_share * accounts)))

    def day(year):
        return f"{year}-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}"

    nodes = [["account", "country", "balance", "opened", "online", "note", "is_fraud", "reviewed"]]
    for number, name in enumerate(ids):
        balance = f"{rng.gauss(9000 + 3000 * (name in fraud), 3000):.2f}"
        values = [
            rng.choice(["NA", "DE", "中国"]),
            balance,
            day(rng.randint(2010, 2023)),
            rng.choice(["true", "false"]),
        ]
        nodes.append([name, *values, f"{rng.choice(NOTES)} {number}", str(int(name in fraud)), day(2024)])
    edges = [["time", "payer", "payee", "amount", "type"]]
    for _ in range(4 * accounts):
        payer, payee = rng.choice(ids), rng.choice([*ids, "EXT1", "EXT2"])
        amount = f"{rng.lognormvariate(6 + 0.6 * (payer in fraud), 1):.2f}"
        edges.append(
            [f"{day(2024)} {rng.randint(0, 23):02d}:30:00", payer, payee, amount, rng.choice(["card", "wire"])]
        )
    return nodes, edges


def as_text(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def changed(rows, column, change):
    """The rows with `change` applied to each cell of a column, if they have it."""
    if column not in rows[0]:
        return rows
    place = rows[0].index(column)
    return [rows[0], *([*row[:place], change(row[place]), *row[place + 1 :]] for row in rows[1:])]


def without(rows, *columns):
    return [[cell for name, cell in zip(rows[0], row, strict=True) if name not in columns] for row in rows]


def command(*words):
    return main([str(word) for word in words])


def write_tables(folder, nodes, edges):
    """Each table is rows, or the bytes of a file. Gives the options that name the two files."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in (("accounts.csv", nodes), ("transactions.csv", edges)):
        (folder / name).write_bytes(table if isinstance(table, bytes) else as_text(table).encode())
    return "--nodes", folder / "accounts.csv", "--edges", folder / "transactions.csv"


def make_site(folder, nodes, edges, *options, keys=KEYS):
    assert command("init", *write_tables(folder, nodes, edges), *keys, *options, "--out", folder) == 0
    return folder


def refusal(file, *options):
    """What `init` says of a node table that it refuses."""
    with redirect_stderr(io.StringIO()) as said:
        assert command("init", "--nodes", file, "--id", "id", "--label", "a", *options, "--out", f"{file}-site") == 2
    return said.getvalue()


def site_data(folder, **settings):
    return load_site(TablesSettings(sites=(str(folder),), **settings), Place(0, 1, 0, Path()))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def few_trees():
    return patch("fedatlas.client_app.fitting.trees._ITERATIONS", 24)


def run_tables(folder, sites, *overrides):
    """A short run into a new folder under `folder`."""
    output = Path(tempfile.mkdtemp(prefix="run-", dir=folder))
    short = ("rounds=5", "report=false", "device=cpu")
    dataset = {"name": "tables", "sites": [str(site) for site in sites]}
    with few_trees():
        return fedatlas.run(*short, *overrides, dataset=dataset, output=output, quiet=True)


def load_records(folder, *, row_by_row=False):
    return load_examples(folder, *read_folder(folder), row_by_row=row_by_row).records()[0]
