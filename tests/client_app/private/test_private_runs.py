"""Whole simulated runs with privacy on."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app.dp.track import PrivateTrack
from fedatlas.client_app.privacy_context import payload_hash
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError, FedAtlasError
from fedatlas.privacy import accounting
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol import compression
from fedatlas.protocol.messages import RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.testing.runs import WatchedGrid, community_graph, small_run
from tests.privacy_support import DP, STRATEGIES, UNITS, hostile_site, provision, tables_run, write_bank
from tests.support import server_weights

TINY = (*DP, "sites=2", "rounds=2", "eval_every=1")
FIXED = (*TINY, "privacy.test_noise_seed=1", "privacy.metrics=true")
MAIN = ("feddk", "fedstar", "flatland")


def watched(folder, *overrides):
    grid = WatchedGrid(2)
    return small_run(folder, *overrides, grid=grid), grid


def sent(grid):
    """Every array that left a site, but for the simulation's export."""
    replies = [one.reply for one in grid.exchanges if one.request.header.type is not RequestType.EXPORT]
    return [{name: array.tobytes() for name, array in reply.arrays.items()} for reply in replies]


def change_data(monkeypatch, change):
    load = sources.load_site
    monkeypatch.setattr(sources, "load_site", lambda *given: change(load(*given)))


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_all_that_leaves_is_in_the_ledger_and_adds_up_to_epsilon(tmp_path, strategy, unit):
    run, grid = watched(tmp_path, *TINY, f"strategy={strategy}", f"privacy.unit={unit}", "privacy.epsilon=3")
    entries = Ledger(run.folder / "sites" / run.results.sites[0].name / "ledger.jsonl").read()
    charged = {(one.round, one.fields): one.payload_hash for one in entries.releases()}
    for one in grid.exchanges:
        if one.site == 0 and one.request.header.type is not RequestType.EXPORT:
            groups = [fields for number, fields in charged if number == one.request.header.round]
            groups = [fields for fields in groups if set(fields) <= one.reply.arrays.keys()]
            assert sorted(name for fields in groups for name in fields) == sorted(one.reply.arrays)
            for fields in groups:
                arrays = {name: one.reply.arrays[name] for name in fields}
                assert charged[one.request.header.round, fields] == payload_hash(arrays)
    spent = accounting.epsilon([charge.gaussian for charge in entries.charges()], 1e-5)
    assert run.results.privacy == {"unit": unit, "epsilon": spent, "delta": 1e-5, "covers_changes": True}
    assert 2.999 < spent <= 3
    assert not run.results.failures and {site.examples for site in run.results.sites} == {1000}


@pytest.mark.cuda
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("strategy", MAIN)
def test_a_gpu_sends_what_a_cpu_does(tmp_path, strategy, unit):
    setting = (*FIXED, f"strategy={strategy}", f"privacy.unit={unit}")
    on_gpu, on_cpu = (server_weights(small_run(tmp_path, *setting, f"device={one}")) for one in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-2)


@pytest.mark.parametrize("unit", ["node", "record", "row"])
@pytest.mark.parametrize("strategy", MAIN)
def test_scrambling_the_private_track_changes_no_reply(tmp_path, monkeypatch, strategy, unit):
    setting = (*FIXED, f"strategy={strategy}", f"privacy.unit={unit}", "strategy.top_k=0.5")
    plain, first = watched(tmp_path, *setting)
    holding, rng = PrivateTrack.holding, np.random.default_rng(0)
    monkeypatch.setattr(PrivateTrack, "holding", lambda self, values: holding(self, rng.permutation(values)))
    scrambled, second = watched(tmp_path, *setting)
    assert sent(first) == sent(second)
    assert [record.sites for record in plain.rounds] != [record.sites for record in scrambled.rounds]


@pytest.mark.parametrize(
    ("strategy", "unit", "differing"),
    [
        *((strategy, "node", set()) for strategy in ("feddk", "flatland", "fedper")),
        ("fedadam", "record", set()),
        ("fedstar", "node", {"degree_histogram"}),
        ("fedadam", "row", {"update", "score_histogram"}),  # the control: this unit reads the edges
    ],
)
def test_rewiring_every_edge(tmp_path, monkeypatch, strategy, unit, differing):
    def rewired(data):
        graph = replace(
            data.train.graph, edges=np.random.default_rng(0).integers(data.train.graph.num_nodes, size=(2, 150))
        )
        return replace(data, **{part: replace(getattr(data, part), graph=graph) for part in ("train", "val", "test")})

    setting = (*FIXED, f"strategy={strategy}", f"privacy.unit={unit}", "privacy.epsilon=1")
    before = sent(watched(tmp_path, *setting)[1])
    change_data(monkeypatch, rewired)
    after = sent(watched(tmp_path, *setting)[1])
    assert {
        name for one, other in zip(before, after, strict=True) for name in one if one[name] != other[name]
    } == differing


def test_equal_run_seeds_give_different_noise_and_test_noise_is_stamped(tmp_path):
    setting = (*TINY, "strategy=fedadam", "privacy.epsilon=0.1")
    first, second = (watched(tmp_path, *setting)[1].training()[0].reply.arrays["update"] for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.9
    run = small_run(tmp_path, *FIXED, "report=true")
    assert run.results.privacy is None and "Not private" in run.report.read_text()


def test_top_k_chooses_among_noised_values(tmp_path):
    setting = (*FIXED, "strategy=fedadam")
    whole, kept = (watched(tmp_path, *setting, f"strategy.top_k={k}")[1].training()[0].reply.arrays for k in (1, 0.3))
    assert payload_hash(kept) == payload_hash(compression.pack(whole["update"], 0.3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("unit", UNITS)
def test_neither_overflow_nor_an_empty_site_shows(tmp_path, monkeypatch, unit):
    hostile = hostile_site()
    empty = replace(hostile.train, nodes=hostile.train.nodes[:0], labels=hostile.train.labels[:0])
    sites = iter([hostile, replace(hostile, name="empty", train=empty, val=empty, test=empty)])
    change_data(monkeypatch, lambda _: next(sites))
    _, grid = watched(tmp_path, *TINY, "strategy=flatland", f"privacy.unit={unit}", "model.scaling=none")
    updates = np.array([one.reply.arrays["update"] for one in grid.training()])
    assert len(updates) == 4 and np.isfinite(updates).all() and updates.all()


@pytest.mark.parametrize("fault", [None, DataError, KeyError])
def test_a_marker_in_the_data_reaches_no_reply_error_or_server_file(tmp_path, monkeypatch, fault):
    def failing(_):
        raise fault("cannot read MARKER")

    folders = [write_bank(tmp_path / name) for name in "ab"]
    for file in tmp_path.glob("*/*.csv"):
        file.write_text(file.read_text().replace("a7,", "MARKER,").replace("NA", "MARKER"))
    if fault:
        change_data(monkeypatch, failing)
    grid, said = WatchedGrid(2), ""
    try:
        run = tables_run(tmp_path, folders, *TINY, grid=grid)
        said = "".join(file.read_text(errors="replace") for file in run.folder.iterdir() if file.is_file())
    except FedAtlasError as error:
        said = str(error)
    assert ("own log" in said) == bool(fault)
    headers = "".join(one.reply.header.model_dump_json() for one in grid.exchanges)
    assert "MARKER" not in said + headers + str(sent(grid))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["privacy.epsilon=0"], "privacy.epsilon: should be greater than 0"),
        (["privacy.epsilon=-1"], "privacy.epsilon: should be greater than 0"),
        (["privacy.epsilon=inf"], "privacy.epsilon: should be a finite number"),
        (["privacy.delta=0"], "privacy.delta: should be greater than 0"),
        (["privacy.delta=1"], "privacy.delta: should be less than 1"),
        (["privacy.unit=edge"], "privacy.unit: unknown value 'edge'"),
        (["privacy.unit=site", "privacy.sample_rate=0.5"], "hides nothing"),
        (["privacy=off", "privacy.epsilon=4"], "no effect with privacy=off: add privacy=dp"),
        (["strategy=ifca"], "ifca sends its choice"),
        (["strategy=pooled"], "all sites' data in one place"),
        (["strategy.share=structure"], "sees no edges"),
        (["model.centre=true"], "exact mean"),
    ],
)
def test_bad_settings_are_refused_at_once(overrides, cause):
    with pytest.raises(ConfigError, match=cause):
        compose_settings(["privacy=dp", *overrides])


def test_labels_from_edges_are_refused_under_node(tmp_path):
    folder = write_bank(tmp_path / "bank")
    lines = (folder / "edges.csv").read_text().splitlines()
    (folder / "edges.csv").write_text("\n".join([f"{lines[0]},fraud", *(f"{line},0" for line in lines[1:])]))
    (folder / "mapping.yaml").write_text(
        "nodes: {file: nodes.csv, id: [id]}\nedges: {file: edges.csv, source: [from], target: [to], label: fraud}\n"
    )
    with pytest.raises(ConfigError, match="come from its edges"):
        tables_run(tmp_path, [folder], *TINY)


def test_a_bank_gets_its_report_and_a_model_that_scores_and_its_policy_is_obeyed(tmp_path):
    folder = write_bank(tmp_path / "bank")
    paths = provision(folder)
    with pytest.raises(ConfigError, match="does not allow privacy=off"):
        tables_run(tmp_path, [folder], "sites=1")
    run = tables_run(tmp_path, [folder], *TINY, "sites=1", "compare_alone=true")
    (site,) = run.results.sites
    assert site.examples == 70 and None not in (site.test, site.finetuned, site.alone, site.trees, site.chosen)
    assert main(["predict", str(run.folder / "sites" / "bank"), str(folder), "--out", str(tmp_path / "s.csv")]) == 0
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 61
    assert not Ledger(paths.ledger).read().all


@pytest.mark.parametrize("epsilon", [0.01, 1e6])
def test_joining_teaches_when_it_can_and_warns_and_does_no_harm_when_it_cannot(tmp_path, capsys, epsilon):
    graphs = [community_graph(seed, nodes=300) for seed in range(2)]
    run = fedatlas.run(
        graphs,
        "privacy=dp",
        "strategy=fedadam",
        "rounds=10",
        "privacy.tuning_steps=10",
        f"privacy.epsilon={epsilon}",
        output=tmp_path / "run",
    )
    shown, results = capsys.readouterr().out, json.loads((run.folder / "results.json").read_text())
    assert ("drown the signal" in shown.partition("Run folder")[0]) == (epsilon < 1)
    assert epsilon < 1 or results["test"]["mean"] > 0.85
    assert all(site["chosen"] > site["alone"] - 0.05 > 0.8 for site in results["sites"])
    assert shown.count("ε =") == 1
    for text in (shown, run.report.read_text()):
        assert all(word in text for word in ("Shared", "Alone", "outside the guarantee", "δ = 1e-05"))
    assert "Fine-tuned" in run.report.read_text()


def test_strategy_local_spends_nothing(tmp_path):
    run, grid = watched(tmp_path, *TINY, "strategy=local")
    assert run.results.privacy["epsilon"] == 0 and not any(any(reply.values()) for reply in sent(grid))


def test_blog_noise_has_its_sizes_and_claims_nothing(tmp_path):
    setting = ("sites=2", "rounds=1", "report=true")
    (_, exact), (run, noised) = (watched(tmp_path, *setting, f"privacy={name}") for name in ("off", "blog-noise"))
    first, second = (grid.training()[0].reply.arrays for grid in (exact, noised))
    assert (second["update"] - first["update"]).std() == pytest.approx(0.01, rel=0.15)
    assert np.abs(second["bands"] - first["bands"]).mean() == pytest.approx(0.1, rel=0.15)
    page = run.report.read_text()
    assert run.results.privacy is None and "no differential privacy guarantee" in page and "ε =" not in page
    assert "noise in the structure summary" in page
    assert len(Ledger(next(run.folder.glob("sites/*/ledger.jsonl"))).read().releases()) == 3
