from functools import cache

import numpy as np
import pytest
import torch

import fedatlas
from fedatlas.client_app.approvals import Approval
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.gate import guarded
from fedatlas.protocol.messages import Request, RequestHeader, RequestType, Trial
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.rounds.trials import changed
from fedatlas.settings.adapt import PATIENCE, TRIAL_ROUNDS
from fedatlas.storage.results import read_config
from fedatlas.testing.runs import ShuffledGrid, WatchedGrid, community_graph, graphs_run, site_weights, small_run
from tests.deploy_support import PRIVATE, Killed, RealGrid, kill_after, killed_run, launch, make_sites, own_weights

LONG = "rounds=40"
OPEN = {"unprotected": ("off",), "metrics": "exact"}


def chosen(run):
    return read_config(run.folder)[1]


def with_random_edges(graph):
    graph.edge_index = torch.randint(graph.num_nodes, (2, 900), generator=torch.Generator().manual_seed(0))
    return graph


@pytest.mark.parametrize(
    ("overrides", "strategy", "is_auto", "patience"),
    [
        ("", "fedstar", True, PATIENCE),
        ("strategy=auto rounds=60", "fedstar", True, None),
        ("strategy=feddk", "feddk", False, PATIENCE),
        ("strategy.distance=cosine", "fedstar", False, PATIENCE),
        ("strategy.server_lr=0.1 patience=5", "fedstar", True, 5),
        ("adapt=false patience=null", "fedstar", False, None),
        ("experiment=quick", "fedstar", False, None),
        ("experiment=label-groups", "feddk", False, None),
        ("dataset=cifar10 lr_decay=0.5", "feddk", True, None),
    ],
)
def test_what_is_named_is_not_left_open(overrides, strategy, is_auto, patience):
    settings = compose_settings(overrides.split())
    assert (settings.strategy.name, "strategy" in settings.adapt, settings.patience) == (strategy, is_auto, patience)


def test_a_key_that_is_set_or_tuned_is_not_adapted():
    def open_keys(*overrides):
        return set(compose_settings(["dataset=cora", "strategy=fedadam", *overrides]).adapt)

    assert open_keys() == set()
    assert open_keys("tuned=false") - open_keys("tuned=false", "model.root=false") == {"model.root"}
    assert compose_settings(["dataset=cora", "tuned=false"]).model.input_dropout == 0
    with pytest.raises(fedatlas.ConfigError, match=r"auto has no key strategy\.blend"):
        compose_settings(["strategy=auto", "strategy.blend=0.5"])


def test_it_finds_that_edges_say_nothing_and_that_sites_label_differently(tmp_path):
    graphs = [with_random_edges(community_graph(seed, nodes=240, shift=seed)) for seed in range(3)]
    run, fixed = (graphs_run(tmp_path, graphs, LONG, "model.width=16", f"adapt={on}") for on in ("true", "false"))
    settings = chosen(run)
    assert settings["model"]["root"]
    assert settings["model"].get("personal_head") or settings["strategy"]["name"] == "feddk"
    assert "adapt" not in settings
    assert run.results.test.mean > max(0.75, fixed.results.test.mean + 0.2)
    assert any(note.startswith("The probe chose") and "model.root=true" in note for note in run.results.notes)


def test_the_winner_trains_on_as_if_there_had_been_no_probe(tmp_path):
    probed = small_run(tmp_path, LONG, grid=ShuffledGrid(4))
    (note,) = (note for note in probed.results.notes if note.startswith("The probe chose "))
    typed = note.removeprefix("The probe chose ").removesuffix(".").split()
    plain = small_run(tmp_path, LONG, "adapt=false", *typed)
    np.testing.assert_array_equal(site_weights(probed), site_weights(plain))
    assert [(one.round, one.val) for one in probed.rounds] == [(one.round, one.val) for one in plain.rounds]
    assert probed.results.bytes_up > 2 * plain.results.bytes_up


@pytest.fixture(scope="module")
def on_like_sites(tmp_path_factory):
    folder, graphs = tmp_path_factory.mktemp("alike"), [community_graph(seed) for seed in range(4)]
    return cache(lambda strategy: graphs_run(folder, graphs, LONG, f"strategy={strategy}"))


@pytest.mark.parametrize("strategy", ["fedstar", "flatland", "feddk"])
def test_with_no_clear_gain_a_strategy_is_fedadam_to_the_bit(on_like_sites, strategy):
    own, plain = on_like_sites(strategy), on_like_sites("fedadam")
    assert own.results.strategy == strategy
    assert [one.sites for one in own.rounds] == [one.sites for one in plain.rounds]
    assert any("trains as fedadam does" in note for note in own.results.notes) == (strategy != "feddk")


def test_fedstar_takes_its_vote_where_only_structure_tells_the_class(tmp_path):
    graphs = [community_graph(seed, nodes=600) for seed in range(2)]
    for graph in graphs:
        is_hub = graph.y == 0
        graph.edge_index = graph.edge_index[:, is_hub[graph.edge_index].all(dim=0)]
        graph.x, graph.y = torch.ones(600, 2), is_hub.long()
    job = (LONG, "model=sage", "model.neighbours=false", "model.scaling=none")
    fedstar, fedadam = (graphs_run(tmp_path, graphs, *job, f"strategy={name}") for name in ("fedstar", "fedadam"))
    assert chosen(fedstar)["model"]["vote"] == 0.2
    assert fedstar.results.test.mean > fedadam.results.test.mean + 0.2


@pytest.mark.parametrize(
    ("overrides", "closed"),
    [
        ("strategy=flatland model=lorentz", "model.name"),
        ("strategy=flatland strategy.learn_curvature=false", "model.name"),
        ("strategy=fedstar strategy.distance=cosine", "strategy.groups"),
    ],
)
def test_a_key_of_the_strategys_own_asks_for_its_sources_form(overrides, closed):
    named, *more = overrides.split()
    assert closed in compose_settings([named]).adapt
    assert closed not in compose_settings([named, *more]).adapt


def test_test_labels_have_no_say_in_the_probe(tmp_path):
    graphs = [community_graph(seed) for seed in range(2)]
    before = graphs_run(tmp_path, graphs, LONG, "strategy=fedadam")
    for graph in graphs:
        graph.y[graph.test_mask] = 0
    after = graphs_run(tmp_path, graphs, LONG, "strategy=fedadam")
    assert before.results.notes == after.results.notes
    np.testing.assert_array_equal(site_weights(before), site_weights(after))


def test_a_run_stops_by_itself_unless_rounds_are_given(tmp_path):
    def rounds(*overrides):
        job = ("dataset=families", "dataset.nodes=60", "sites=2", "adapt=false", "compare_alone=false", "patience=4")
        return fedatlas.run(*job, *overrides, output=tmp_path / str(len(overrides)), report=False, quiet=True)

    run = rounds()
    assert len(run.rounds) == run.results.rounds < 100
    assert run.results.rounds - 1 - max(run.rounds[:-1], key=lambda one: one.val.mean).round == 4
    assert any("stopped after round" in note for note in run.results.notes)
    sparse = rounds("eval_every=10")
    assert sparse.results.rounds > 20, "a round that was not scored shows no stall"


def test_under_privacy_auto_is_a_fixed_rule_and_nothing_stops_early(tmp_path):
    grid = WatchedGrid(4)
    run = small_run(tmp_path, LONG, "patience=1", "privacy=dp", "privacy.tuning_steps=2", grid=grid)
    assert (run.results.strategy, len(grid.training(0)), run.results.rounds) == ("fedstar", 40, 40)
    assert "strategy=auto has no probe, since privacy is on. Its fixed rule is fedstar." in run.results.notes


def real_job(sites):
    return ["dataset=tables", f"dataset.sites=[{','.join(map(str, sites))}]", "sites=2", LONG, "compare_alone=false"]


def test_a_site_that_withholds_its_scores_gets_the_fixed_rule(tmp_path):
    sites = make_sites(tmp_path, ["north", "south"], unprotected=("off",), metrics="none")
    run = launch([*real_job(sites), "patience=1", f"output={tmp_path / 'run'}"], RealGrid(sites))
    assert (run.results.strategy, run.results.rounds) == ("fedstar", 40)
    assert any("a site withholds its scores" in note for note in run.results.notes)


def test_real_sites_equal_the_simulation_though_the_server_dies_in_the_probe_and_after_it(tmp_path):
    sites = make_sites(tmp_path, ["north", "south"], **OPEN)
    job = [*real_job(sites), "model.layers=2", "model.neighbours=true", "model.personal_head=false"]
    simulated = launch([*job, f"output={tmp_path / 'simulated'}"])
    folder = killed_run(tmp_path / "real", RealGrid(sites, kill_after(0, RequestType.TRAIN, 7)), *job, "quorum=1")
    assert "adapt" in read_config(folder)[1]
    with pytest.raises(Killed):
        launch([f"resume={folder}"], RealGrid(sites, kill_after(0, RequestType.TRAIN, TRIAL_ROUNDS + 3)))
    assert "adapt" not in read_config(folder)[1]
    resumed = launch([f"resume={folder}"], RealGrid(sites))
    np.testing.assert_array_equal(own_weights(sites), site_weights(simulated))
    assert [one.round for one in resumed.rounds] == list(range(1, 41))


def test_a_real_site_takes_no_trial_under_privacy(tmp_path):
    (site,) = make_sites(tmp_path, ["north"], unit="transaction")
    settings = compose_settings(["dataset=tables", *PRIVATE]).model_dump(mode="json")

    def join(trial):
        header = RequestHeader(type=RequestType.JOIN, job="ab" * 8, settings=settings, trial=trial)
        return guarded(lambda: DeployedSite(site).answer(Request(header)), simulated=False).header.failure

    assert join(None) is None
    assert join(Trial(id="again")).code == "less_privacy"


def test_an_approval_covers_what_was_left_open_and_no_more():
    def covers(shown, changes):
        approval = Approval(job="ab" * 8, settings=shown.model_dump(mode="json"))
        return approval.covers(changed(shown.replaced(adapt=()), changes))

    auto, private = (compose_settings(["dataset=tables", *more]) for more in ((), PRIVATE))
    assert covers(auto, {"strategy": "flatland", "model.name": "lorentz", "model.layers": 1})
    assert covers(private, {})
    assert not covers(private, {"strategy": "feddk"})
    flat = {"strategy.curvature": "flat", "model.name": "gcn"}
    assert covers(compose_settings(["dataset=tables", "strategy=flatland"]), flat)
    for changes in ({"strategy": "ifca"}, {"rounds": 500}, {"model.width": 512}, {"model.root": False}):
        assert not covers(auto, changes)
