import numpy as np
import pytest
import torch
import yaml

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Place, simple_adjacency
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.models.sparse import CPU, SparseMatrix
from fedatlas.models.topology import small_graph_columns
from fedatlas.server_app.compose import compose_settings
from fedatlas.strategies.client import ClientStrategy
from tests.task_support import listed, read_rows, rings_and_chains, run, write_rows, write_tu

TU = ("dataset=tu", "model.width=16", "dataset.split=[0.6,0.2,0.2]", "batch_size=32", "strategy.local_lr=0.01")


@pytest.fixture(scope="module")
def rings(tmp_path_factory):
    return write_tu(tmp_path_factory.mktemp("root") / "RINGS", rings_and_chains(120))


def site_of(folder, *overrides):
    settings = compose_settings([*TU, f"dataset.path={folder}", *overrides])
    return settings, sources.load_site(settings.dataset, Place(0, 1, 0, None))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    "choice", ["fedstar gin", "fedstar lorentz", "feddk gcn", "feddk lorentz", "flatland lorentz", "pooled gin"]
)
def test_a_folder_loads_by_name_and_every_strategy_learns_it(tmp_path, rings, choice, device):
    strategy, model = choice.split()
    job = (f"strategy={strategy}", f"model={model}", "sites=2", "rounds=15", f"device={device}")
    done = run(tmp_path, *TU, *job, "dataset.name=RINGS", f"data_root={rings.parent}")
    assert done.results.test.mean > 0.85
    scores = fedatlas.load(done.folder / "sites" / "RINGS-1").predict(rings)
    assert scores.ids.tolist() == list(range(1, 121))
    assert (scores.predictions == np.where(np.arange(120) % 2, 1, -1)).mean() > 0.9


def test_sites_with_other_columns_share_structure_or_the_middle_layers(tmp_path):
    sites = [write_tu(tmp_path / f"S{atoms}", rings_and_chains(40, atoms, atoms)) for atoms in (3, 7)]
    job = (*TU, listed(sites), "rounds=2")
    assert "the structure encoder only" in run(tmp_path, *job).results.notes[0]
    with pytest.raises(DataError, match=r"model\.personal_ends=true"):
        run(tmp_path, *job, "strategy=feddk")
    for strategy in ("feddk", "flatland"):
        results = run(tmp_path, *job, f"strategy={strategy}", "model.personal_ends=true").results
        assert not results.failures and all(site.test is not None for site in results.sites)


@pytest.mark.parametrize("model", ["gin", "lorentz"])
def test_a_graphs_score_does_not_depend_on_the_others_in_its_file(rings, model):
    settings, data = site_of(rings, f"model={model}")
    trainer, graphs = Trainer(settings, data), data.train.graph
    some = np.array([7, 2, 30])
    torch.testing.assert_close(trainer.logits(graphs.members(some)), trainer.logits(graphs)[some], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dataset", ["tu", "chem", "biochem"])
def test_the_server_averages_unless_the_baseline_is_fedadam(dataset):
    chosen = [compose_settings([f"dataset={dataset}", f"strategy={name}"]).strategy for name in ("fedstar", "fedadam")]
    assert [one.server_optimizer for one in chosen] == ["average", "adam"]


def test_walks_tell_rings_of_five_from_rings_of_six():
    edges = np.array([(n, (n + 1) % 5) for n in range(5)] + [(5 + n, 5 + (n + 1) % 6) for n in range(6)]).T
    after_five = small_graph_columns(SparseMatrix(simple_adjacency(edges, 11), CPU), np.array([5, 6]))[:, 4]
    np.testing.assert_allclose(after_five, [np.log10(2 / 32 / 1e-4 + 1) / 2] * 5 + [0] * 6, rtol=1e-5)


def write_tables(folder, graphs, *, wrong_label=False):
    nodes, edges = [("molecule", "atom", "element", "shape")], [("molecule", "a", "b")]
    for number, (atoms, bonds, ring) in enumerate(graphs):
        label = "ring" if ring else "chain"
        nodes += [(f"m{number}", atom, "CNO"[element], "" if atom else label) for atom, element in enumerate(atoms)]
        edges += [(f"m{number}", *bond) for bond in bonds]
    if wrong_label:
        nodes[2] = (*nodes[2][:3], "ring")
    label = ["--label", "shape", "--public", "shape"]
    keys = "--graph molecule --id molecule --id atom --source molecule --source a --target molecule --target b"
    files = ["--nodes", write_rows(folder / "atoms.csv", nodes), "--edges", write_rows(folder / "bonds.csv", edges)]
    assert main(["init", *map(str, files), *keys.split(), *label, "--out", str(folder)]) == 0
    return folder


def test_tables_with_a_graph_column_train_and_score(tmp_path):
    site = write_tables(tmp_path / "lab", rings_and_chains(80))
    done = run(tmp_path, *TU, f"dataset.path={site}", "sites=2", "rounds=15")
    assert main(["predict", str(done.folder / "sites" / "lab-1"), str(site), "--out", str(tmp_path / "s.csv")]) == 0
    rows = read_rows(tmp_path / "s.csv")
    assert len(rows) == 80
    assert np.mean([row["prediction"] == ("chain", "ring")[int(row["id"][1:]) % 2] for row in rows]) > 0.9
    assert compose_settings(["dataset=tables", listed([site])]).dataset.kind == "tu"


def test_edge_times_are_refused_since_they_would_tie_the_graphs_together(tmp_path):
    schema = write_tables(tmp_path / "lab", rings_and_chains(20)) / "schema.yaml"
    values = yaml.safe_load(schema.read_text())
    values["edges"]["time"] = {"type": "number", "window": 1}
    schema.write_text(yaml.safe_dump(values))
    with pytest.raises(DataError, match="not placed in time"):
        site_of(schema.parent)


def test_check_names_a_graph_with_two_labels(tmp_path, capsys):
    site = write_tables(tmp_path / "lab", rings_and_chains(20), wrong_label=True)
    assert main(["check", str(site)]) != 0
    assert "The rows of graph 'm0' differ in their label" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("A", lambda text: text + "1, 999\n", r"line \d+, column '2': There is no node '999'"),
        ("A", lambda text: text + "1, 12\n", "joins two graphs"),
        ("graph_labels", lambda text: text + "1\n", "has 7 lines, for 6 graphs"),
        ("graph_labels", lambda text: "0.5" + text[2:], "line 1.*Not a whole number"),
        ("node_labels", lambda text: "C" + text[1:], "line 1.*Not a number: 'C'"),
        ("node_labels", lambda text: "", "is empty"),
    ],
)
def test_a_fault_in_a_tu_file_is_named(tmp_path, part, change, cause):
    file = write_tu(tmp_path / "T", rings_and_chains(6)) / f"T_{part}.txt"
    file.write_text(change(file.read_text()))
    with pytest.raises(DataError, match=cause):
        site_of(file.parent)


def test_a_misspelt_name_gets_the_nearest(tmp_path, rings):
    with pytest.raises(DataError, match="Did you mean 'RINGS'"):
        run(tmp_path, "dataset=tu", "dataset.name=RING", f"data_root={rings.parent}")


@pytest.mark.parametrize("model", ["gin", "lorentz"])
def test_one_whole_graph_moves_the_private_sum_by_at_most_the_clip(tmp_path, model):
    star = (np.zeros(200, int), [(0, leaf) for leaf in range(1, 200)], 1)
    sums, sizes = [], []
    for name, graphs in (("WITH", [star, *rings_and_chains(30)]), ("WITHOUT", rings_and_chains(30))):
        job = ("strategy=fedadam", f"model={model}", "privacy=dp", "dataset.stratified=false", "dataset.split=[1,0,0]")
        settings, data = site_of(write_tu(tmp_path / name, graphs), *job)
        gradients = release_trainer(settings, data).contributions(ClientStrategy(settings.strategy, None, {}))
        sums.append(gradients.clipped_sum(settings.privacy.clip))
        sizes.append(len(data.train))
    assert sizes == [31, 30]
    assert 0.4 < (sums[0] - sums[1]).norm() <= 0.5 * (1 + 1e-4)


@pytest.mark.parametrize("choice", ["feddk record", "flatland record", "fedstar site"])
def test_private_runs_end_with_their_unit(tmp_path, rings, choice):
    strategy, unit = choice.split()
    job = (
        f"strategy={strategy}",
        "privacy=dp",
        f"privacy.unit={unit}",
        "privacy.tuning_steps=2",
        "privacy.metrics=true",
        "dataset.classes=[-1,1]",
        "dataset.node_labels=3",
    )
    results = run(tmp_path, *TU, f"dataset.path={rings}", "sites=2", "rounds=2", *job).results
    assert results.privacy["unit"] == unit and not results.failures


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("strategy=fedstar", "whole graph here"),
        ("strategy=feddk model.batch_norm=true", "mixes the examples"),
        ("strategy=feddk model.personal_ends=true", "common columns"),
        ("strategy=feddk privacy.unit=node", "does not fit graphs"),
    ],
)
def test_what_would_break_the_unit_is_refused(overrides, reason):
    with pytest.raises(ConfigError, match=reason):
        compose_settings(["dataset=tu", "privacy=dp", *overrides.split()])


def test_mutag_has_its_published_size(data_root):
    _, data = site_of(data_root / "MUTAG")
    graphs = [split.graph for split in (data.train, data.val, data.test)]
    assert (sum(one.num_examples for one in graphs), sum(one.num_nodes for one in graphs)) == (188, 3371)
