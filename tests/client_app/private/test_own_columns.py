"""Columns that were computed from edges: finding them, saying which are trusted, and the policy's record."""

import networkx as nx
import numpy as np
import pytest

from fedatlas.cli import main
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.client_app.dp.own_columns import as_confirmed
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError
from fedatlas.features.transactions.log import own_names
from fedatlas.privacy.policy import Policy
from fedatlas.schema.definition import Schema
from fedatlas.testing.runs import WatchedGrid
from tests.account_support import MAPPING, SCHEMA, bank_lines, write_lines
from tests.across_support import CARD_OPTIONS, card_rows, enrol
from tests.privacy_support import DP, settings_for, tables_run

TRUST = "Trusted as each unit's own: the label and 'balance', 'opened', 'sum'."


def test_columns_that_follow_from_the_edges_are_found_whatever_their_names(tmp_path, capsys):
    rng, graph = np.random.default_rng(0), nx.gnm_random_graph(200, 1500, seed=0, directed=True)
    for _, _, edge in graph.edges(data=True):
        edge["amount"] = round(rng.lognormal(4, 1), 2)
    plain = graph.to_undirected()
    derived = [
        dict(graph.degree),
        dict(graph.in_degree),
        {node: np.log1p(total) for node, total in graph.out_degree(weight="amount")},
        {node: graph.in_degree(node, "amount") - graph.out_degree(node, "amount") for node in graph},
        nx.pagerank(graph),
        nx.clustering(plain),
        nx.triangles(plain),
        nx.eigenvector_centrality(plain),
        *nx.hits(graph),
    ]
    own = [rng.normal(size=200), rng.integers(3, size=200), [graph.degree(n) + rng.normal(0, 3) for n in graph]]
    names = [f"x{number}" for number in range(len(derived))] + ["y0", "y1", "y2"]
    rows = [f"{n},{n % 2}," + ",".join(f"{one[n]:.6f}" for one in (*derived, *own)) for n in graph]
    (tmp_path / "n.csv").write_text("\n".join([",".join(["id", "flag", *names]), *rows]))
    (tmp_path / "e.csv").write_text(
        "a,b,amount\n" + "\n".join(f"{a},{b},{x}" for a, b, x in graph.edges(data="amount"))
    )
    files = ["--nodes", str(tmp_path / "n.csv"), "--edges", str(tmp_path / "e.csv"), "--out", str(tmp_path / "site")]
    main(["init", *files, "--id", "id", "--label", "flag", "--source", "a", "--target", "b"])
    schema = tmp_path / "site" / "schema.yaml"
    assert Schema.read(schema).own_columns == ("y0", "y1", "y2")
    assert "'x4' follows from the edges (PageRank)" in capsys.readouterr().out

    schema.write_text(schema.read_text().replace("x4, type: number, role: relational", "x4, type: number, role: own"))
    main(["check", str(tmp_path / "site")])
    assert capsys.readouterr().out.count("its values follow from the edges (PageRank)") == 1


def test_a_simulation_says_what_it_trusts_and_what_it_leaves_out(tmp_path):
    undated = SCHEMA.replace(", as_of: 2024-12-31", "")
    sites = [write_lines(tmp_path / name, *bank_lines(), schema) for name, schema in (("a", SCHEMA), ("b", undated))]
    run = tables_run(tmp_path, sites, *DP, "privacy.unit=account", "rounds=1", "strategy=fedavg", "report=true")
    assert sum(note.startswith("At b: No public date") for note in run.results.notes) == 1
    assert "Trusted as each unit" in (run.folder / "sites" / "a" / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("unit", "confirmed", "ignored"),
    [
        ("node", ("opened",), {"balance", "sum"}),
        ("transaction", ("opened", "sum"), {"balance"}),
        ("transaction", ("balance", "opened"), {"sum"}),
        ("transaction", (), {"balance", "sum"}),
        ("transaction", ("balance", "opened", "sum"), set()),
    ],
)
def test_shared_training_reads_only_the_columns_that_the_site_confirmed(tmp_path, unit, confirmed, ignored):
    accounts, payments = bank_lines()

    def with_cell(lines, place):
        return [",".join([*line.split(",")[:place], "77", *line.split(",")[place + 1 :]]) for line in lines]

    def update(name, *lines):
        folder = write_lines(tmp_path / name, *lines)
        (folder / "policy.yaml").write_text(
            Policy.default("site", 70, unit, own_columns=confirmed, unprotected=("off",)).text()
        )
        job, grid = (
            (f"privacy.unit={unit}", "privacy.test_noise_seed=0", "rounds=1", "strategy=fedadam"),
            WatchedGrid(1),
        )
        tables_run(tmp_path, [folder], *DP, *job, "sites=1", grid=grid)
        return grid.training()[0].reply.arrays["update"]

    whole = update("whole/site", accounts, payments)
    others = {"balance": (with_cell(accounts, 1), payments), "sum": (accounts, with_cell(payments, 2))}
    assert {name for name, lines in others.items() if (update(f"{name}/site", *lines) == whole).all()} == ignored


def test_a_plan_names_the_columns_that_are_trusted_and_those_that_are_left_out(tmp_path, capsys):
    folder = write_lines(tmp_path / "site", *bank_lines())
    main(["privacy", "init", str(folder), "--size", "70"])
    main(["privacy", "plan", str(folder)])
    assert "Shared training leaves out 'balance', 'opened', 'sum'" in capsys.readouterr().out
    main(["privacy", "confirm", str(folder)])
    main(["privacy", "plan", str(folder)])
    assert TRUST in (said := capsys.readouterr().out) and "leaves out" not in said


def test_a_logs_unconfirmed_column_stays_out_and_its_amount_stays_in(tmp_path):
    header, *rows = card_rows(count=900, terminals=30)
    folder = enrol(
        tmp_path / "site",
        [[*header, "balance"], *([*row, at % 97 * 3.5] for at, row in enumerate(rows))],
        *CARD_OPTIONS,
    )
    dataset = dataset_to_load(settings_for("dataset=tables", f"dataset.sites=[{folder}]", small=False))
    data = as_confirmed(dataset, sources.load_site(dataset, Place(0, 1, 0, folder)), Policy.default("site", 70))
    names = own_names(Schema.read(folder / "schema.yaml"))
    shared, own = (one.train.graph.features.any(axis=0) for one in (data.account_rows, data))
    assert shared[names.index("amount")] and own[names.index("balance")] and not shared[names.index("balance")]


@pytest.mark.parametrize("unit", ["node", "account", "transaction"])
def test_labels_on_transactions_are_refused(tmp_path, unit):
    accounts, payments = bank_lines()
    mapping = MAPPING.replace(" label: fraud, label_time: reviewed", "").replace("time: time", "time: time, label: bad")
    folder = write_lines(tmp_path / "a", accounts, [], mapping=mapping)
    lines = [f"{line},{number % 9 == 0:d}" for number, line in enumerate(payments)]
    (folder / "edges.csv").write_text("\n".join(["from,to,sum,time,bad", *lines]))
    with pytest.raises(ConfigError, match="Labels derived from transactions do not qualify"):
        tables_run(tmp_path, [folder], *DP, f"privacy.unit={unit}", "sites=1", "strategy=fedavg")
