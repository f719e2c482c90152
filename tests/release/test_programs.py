"""Commands and programs from the released docs still run. They are copied here, since today's docs may change."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
from torch_geometric.nn import GAT

import fedatlas
from fedatlas.testing.runs import community_graph
from tests.release.uses import command
from tests.tables_support import few_trees

SHORT = "rounds=2 compare_alone=false report=false device=cpu"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with few_trees():
        yield


def type_in(lines):
    for line in lines.strip().splitlines():
        command(*shlex.split(line))


def test_the_commands_for_a_log():
    columns = (
        '--source "From Bank" --source Account --target "To Bank" --target Account --edge-time Timestamp '
        '--label "Is Laundering" --predict edges --label-delay 7d'
    )
    type_in(f"""
        generate --log --out demo --banks 3 --transactions 3000
        init --edges demo/transactions.csv {columns} --rates demo/rates.csv --out site
        run dataset=tables 'dataset.sites=[site]' 'dataset.owner=From Bank' output=runs/log {SHORT}
        predict runs/log/sites/001 site --top 50 --reasons 3 --out alerts.csv --page alerts.html
    """)
    assert len(pd.read_csv("alerts.csv")) == 50


def test_the_commands_for_runs():
    type_in(f"""
        run dataset=families dataset.nodes=60 sites=2 strategy=flatland seed=1 output=first {SHORT}
        run dataset=families dataset.nodes=60 sites=2 privacy=dp privacy.epsilon=4 output=private {SHORT}
        extend first rounds=2 output=second
        compare first second private --out all.html
        privacy ledger private
        status second
        audit second
    """)
    assert fedatlas.open_run("private").results.privacy["epsilon"] <= 4


def test_the_program_for_a_notebook():
    command("generate", "--out", "demo", "--banks", 2, "--accounts", 150, "--fraud-share", 0.2)
    accounts, payments, other_accounts, other_payments = (
        pd.read_csv(Path("demo", bank, file), dtype=str)
        for bank in ("bank-1", "bank-2")
        for file in ("accounts.csv", "transactions.csv")
    )
    columns = {"id": "account", "label": "is_fraud", "source": "payer", "target": "payee", "edge_time": "time"}
    columns["label_time"] = "reviewed"
    north = fedatlas.Site(nodes=accounts, edges=payments, name="north", **columns)
    south = fedatlas.Site(nodes=other_accounts, edges=other_payments, name="south", **columns)
    run = fedatlas.run([north, south], *SHORT.split())
    scores = fedatlas.load(run.folder / "sites" / "north").predict(nodes=accounts, edges=payments).to_pandas()
    assert scores["id"].tolist() == accounts["account"].tolist()


def test_the_program_with_a_pyg_model():
    def build(in_channels, out_channels):
        return GAT(in_channels, 32, 2, out_channels, heads=4)

    data_a, data_b = (community_graph(seed, nodes=45) for seed in range(2))
    run = fedatlas.run([data_a, data_b], *SHORT.split(), model=build, strategy="feddk")
    assert len(fedatlas.load(run.folder / "sites" / "site-0", model=build).predict(data_a)) == 45
