"""Transactions as they are, and nothing from after a cut-off."""

from pathlib import Path

import numpy as np
import pytest

from fedatlas.data.graph import Place
from fedatlas.datasets.generated.banks import SCHEMA
from fedatlas.datasets.generated.banks import load_site as load_bank
from fedatlas.datasets.source import load_site
from fedatlas.settings.tables import BanksSettings, TablesSettings
from tests.tables_support import KEYS, bank_rows, changed, command, make_site, site_data

NODES, EDGES = bank_rows(120)
CUTOFFS = ("2024-06-30", "2024-09-30")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return make_site(tmp_path_factory.mktemp("first"), NODES, EDGES, "--label-time", "reviewed", "--no-as-of-examples")


def under_first_schema(first, folder, nodes, edges, **settings):
    options = ("--schema", first / "schema.yaml", "--label-time", "reviewed")
    return site_data(make_site(folder, nodes, edges, *options), **settings)


def ids_of(split):
    return set(split.graph.ids[split.nodes])


@pytest.mark.parametrize(
    "edges",
    [
        changed(EDGES, "amount", lambda cell: f"{3 * float(cell):.2f}"),
        changed(EDGES, "type", lambda _: "wire"),
        changed(EDGES, "time", lambda cell: "2024-01" + cell[7:]),
        [EDGES[0], *([row[0], row[2], row[1], *row[3:]] for row in EDGES[1:])],
        [*EDGES, *changed(EDGES, "time", lambda cell: cell.replace(":30:", ":31:"))[1:30]],
    ],
    ids=["amount", "type", "time", "direction", "repeats"],
)
def test_each_part_of_a_transaction_reaches_the_model(edges, first, tmp_path):
    graph = under_first_schema(first, tmp_path, NODES, edges).test.graph
    assert np.abs(graph.features - site_data(first).test.graph.features).max() > 0.3


def test_outside_counterparties_are_unlabelled_nodes_and_no_row_is_dropped(first, tmp_path):
    data = under_first_schema(first, tmp_path, NODES[:49], EDGES)
    graph = data.test.graph
    assert sorted(map(list, graph.ids[graph.edges].T)) == sorted(row[1:3] for row in EDGES[1:])
    assert ids_of(data.train) | ids_of(data.val) | ids_of(data.test) == {row[0] for row in NODES[1:49]}
    assert any(f"{graph.num_nodes - 48} counterparties" in note for note in data.notes)


def test_labels_with_times_are_split_by_time(first):
    data = site_data(first, cutoffs=CUTOFFS)
    assert ids_of(data.train) == {row[0] for row in NODES[1:] if row[7] <= CUTOFFS[0]}
    assert ids_of(data.test) == {row[0] for row in NODES[1:] if row[7] > CUTOFFS[1]}
    assert "split by time" in data.notes[0]

    placed, reviewed = site_data(first), {row[0]: row[7] for row in NODES}
    train, val, test = ([reviewed[name] for name in ids_of(split)] for split in (placed.train, placed.val, placed.test))
    assert max(train) < min(val) and max(val) < min(test)
    assert len(train) == pytest.approx(72, abs=2)


def test_nothing_after_the_cut_off_reaches_training(first, tmp_path):
    edges = [row for row in EDGES[1:] if row[0] <= CUTOFFS[0]]
    edges += [["2024-12-01 10:00:00", "007", f"NEW{number}", "1e6", "wire"] for number in range(50)]
    nodes = [[*row[:6], "1", row[7]] if row[7] > CUTOFFS[0] else row for row in NODES[1:]]
    nodes.append(["LATE", *NODES[1][1:7], "2024-12-24"])
    other = under_first_schema(first, tmp_path, [NODES[0], *nodes], [EDGES[0], *edges], cutoffs=CUTOFFS)
    data = site_data(first, cutoffs=CUTOFFS)
    np.testing.assert_array_equal(other.train.graph.features, data.train.graph.features)
    np.testing.assert_array_equal(other.train.graph.edges, data.train.graph.edges)
    np.testing.assert_array_equal(other.train.labels, data.train.labels)
    assert other.test.graph.num_nodes > data.test.graph.num_nodes


def test_labels_without_times_are_split_by_id_alone(tmp_path):
    whole = site_data(make_site(tmp_path / "whole", NODES, EDGES))
    half = site_data(make_site(tmp_path / "half", changed(NODES[:61], "is_fraud", {"0": "1", "1": "0"}.get), EDGES))
    assert ids_of(half.test) == ids_of(whole.test) & {row[0] for row in NODES[1:61]}
    assert "hash of the id" in whole.notes[0]


def test_unplaced_cutoffs_fall_back_to_the_id_and_say_so(first):
    data = site_data(first, place_cutoffs=False)
    assert data.train.graph is data.test.graph
    assert "dataset.cutoffs" in data.notes[0]


@pytest.mark.parametrize("partition", ["random", "metis"])
def test_a_rehearsal_deals_out_every_account_once_and_loses_no_transaction(partition, first):
    settings = TablesSettings(sites=(str(first),), partition=partition)
    sites = [load_site(settings, Place(index, 3, 0, Path())) for index in range(3)]
    dealt = [name for site in sites for split in (site.train, site.val, site.test) for name in ids_of(split)]
    assert sorted(dealt) == sorted(row[0] for row in NODES[1:])
    pairs = {tuple(pair) for site in sites for pair in site.test.graph.ids[site.test.graph.edges].T}
    assert pairs == {tuple(row[1:3]) for row in EDGES[1:]}


def test_the_generated_files_hold_the_generated_banks(tmp_path):
    assert command("generate", "--out", tmp_path, "--banks", 1, "--accounts", 200) == 0
    assert command("generate", "--out", tmp_path, "--banks", 1) == 2
    bank, schema = tmp_path / "bank-1", tmp_path / "schema.yaml"
    schema.write_text(SCHEMA.as_yaml(""))
    files = ("--nodes", bank / "accounts.csv", "--edges", bank / "transactions.csv")
    assert command("init", *files, *KEYS, "--ignore", "reviewed", "--schema", schema, "--out", bank) == 0
    generated = load_bank(BanksSettings(accounts=200), Place(0, 1, 0, Path()))
    np.testing.assert_allclose(site_data(bank).test.graph.features, generated.test.graph.features, atol=1e-5)
    assert "split by time" in generated.notes[0]


def test_a_label_of_the_cutoffs_own_day_trains_in_any_zone(tmp_path):
    nodes = changed(NODES, "reviewed", lambda cell: CUTOFFS[0] if cell < CUTOFFS[0] else cell)
    site = make_site(tmp_path, nodes, EDGES, "--label-time", "reviewed", "--time-zone", "America/New_York")
    data = site_data(site, cutoffs=CUTOFFS)
    assert ids_of(data.train) == {row[0] for row in nodes[1:] if row[-1] == CUTOFFS[0]}
    assert f"training up to {CUTOFFS[0]}, validation" in data.notes[0]
