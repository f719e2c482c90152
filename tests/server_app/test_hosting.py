"""Simulated sites that share a node, and borrow the server's files."""

import numpy as np
import pytest

from fedatlas import FedAtlasError, RunError, open_run
from fedatlas.client_app import hosting
from fedatlas.client_app.app import app as client_app
from fedatlas.datasets.pyg.saved import save_sites
from fedatlas.features.across.received import Received
from fedatlas.models.devices import pick_device
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from fedatlas.server_app.exchange.hosting import HostingGrid
from fedatlas.server_app.exchange.staging import FileStager
from fedatlas.testing.runs import QUICK, SMALL, community_graph, graphs_run, site_weights, small_run
from tests.across_support import card_banks, card_rows
from tests.deploy_support import OPEN_POLICY, launch
from tests.pretend_gpu import pretend_gpu
from tests.support import files_of
from tests.task_support import job_on, listed


class FarGrid(inprocess.InProcessGrid):
    """While a node is at work, the server's folder is not there."""

    def __init__(self, count, folder):
        super().__init__(client_app, count)
        self.folder, self.messages = folder, 0

    def push_messages(self, messages):
        """One at a time, since nodes on other machines share no stack."""
        push = super().push_messages
        return [message_id for message in messages for message_id in push([message])]

    def deliver(self, message):
        self.messages += 1
        away = self.folder.rename(self.folder.with_name("away"))
        try:
            return super().deliver(message)
        finally:
            assert not self.folder.exists()
            away.rename(self.folder)


def hosted_run(folder, settings, nodes=2):
    grid = FarGrid(nodes, folder)
    inprocess.launch(
        settings, Watcher(), HostingGrid(grid, grid.contexts, settings.site_count, FileStager(settings), 1)
    )
    return open_run(settings.output), grid


@pytest.fixture
def server(tmp_path):
    (tmp_path / "server").mkdir()
    return tmp_path / "server"


def settings_in(folder, *overrides):
    return compose_settings([*SMALL, *QUICK, *overrides, f"output={folder / 'hosted'}"])


@pytest.mark.parametrize(
    "job",
    [
        "strategy=fedstar fraction=0.5 report=true compare_alone=true",
        "strategy=feddk sites=5 checkpoint_every=2",
        "strategy=flatland privacy.aggregation=secure",
        "strategy=fedstar privacy=dp privacy.test_noise_seed=1",
    ],
)
def test_hosting_changes_no_weight_and_no_file(tmp_path, server, job):
    hosted, _ = hosted_run(server, settings_in(server, *job.split()))
    plain = small_run(tmp_path, *job.split())
    np.testing.assert_array_equal(site_weights(hosted), site_weights(plain))
    assert (hosted.results.test, hosted.results.privacy) == (plain.results.test, plain.results.privacy)
    assert files_of(hosted) == files_of(plain)


@pytest.mark.parametrize("kind", [None, "interactions"])
def test_a_hosted_run_is_extended_from_the_servers_files(tmp_path, server, kind):
    job = job_on(tmp_path, kind)[1] if kind else (*SMALL, *QUICK)
    first, _ = hosted_run(server, compose_settings([*job, f"output={server / 'first'}"]))
    hosted, _ = hosted_run(server, compose_settings([f"extend={first.folder}", f"output={server / 'second'}"]))
    plain = launch([f"extend={first.folder}", f"output={tmp_path / 'plain'}"])
    np.testing.assert_array_equal(site_weights(hosted), site_weights(plain))


def test_a_hosted_refresh_keeps_the_earlier_totals(tmp_path, server):
    sites = card_banks(tmp_path, card_rows(count=900), **OPEN_POLICY, across=("sums",))
    job = ("dataset=tables", listed(sites), "rounds=2", "across.sums=true", "across.cells=64", *QUICK)
    first, _ = hosted_run(server, compose_settings([*job, "dataset.as_of=2024-02-12", f"output={server / 'first'}"]))
    model = first.folder / "sites" / "north" / "model.safetensors"
    before = [(table.name, table.first) for table in Received.beside(model).tables]
    hosted_run(server, compose_settings([f"refresh={first.folder}", "dataset.as_of=2024-02-26"]))
    after = [(table.name, table.first) for table in Received.beside(model).tables]
    assert set(before) < set(after)


@pytest.mark.parametrize("strategy", ["strategy=fedstar", "strategy=pooled", "runtime.cache_gb=0"])
def test_graphs_from_python_are_lent_too(tmp_path, server, strategy):
    graphs = {name: community_graph(seed) for seed, name in enumerate("abc")}
    (server / "graphs").mkdir()
    saved = {"dataset.path": str(server / "graphs"), "dataset.count": 3, "output": str(server / "hosted")}
    settings = compose_settings(["dataset=graphs", "rounds=4", "model.width=8", strategy, *QUICK], saved)
    save_sites(graphs, settings.dataset, settings.model.edge_inputs)
    hosted, _ = hosted_run(server, settings)
    np.testing.assert_array_equal(site_weights(hosted), site_weights(graphs_run(tmp_path, graphs, strategy)))


def test_the_messages_follow_the_nodes_and_not_the_sites(server):
    few, many = (hosted_run(server, settings_in(server / str(sites), f"sites={sites}"))[1] for sites in (2, 8))
    assert few.messages == many.messages


def test_a_node_stacks_its_sites_on_its_gpu(server):
    def work(sites):
        with pretend_gpu() as kernels:
            pick_device("cuda")  # a process runs the trial kernel only once
            kernels.clear()
            job = "strategy=flatland", "device=cuda", f"sites={sites}"
            run, _ = hosted_run(server, settings_in(server / str(sites), *job))
        assert run.results.failures == []
        return kernels

    few, many = work(8), work(16)
    assert few == many and few["bmm"] > 0


def test_a_node_with_other_code_is_refused(server, monkeypatch):
    monkeypatch.setattr(hosting, "code_hash", lambda: "other")
    with pytest.raises(FedAtlasError, match="install the same wheel"):
        hosted_run(server, settings_in(server))


def test_only_the_runs_own_files_are_lent_or_written(tmp_path, server):
    (secret := tmp_path / "secret").write_text("kept")
    stager = FileStager(settings_in(server))
    for path in (secret, server / "hosted" / ".." / ".." / "secret"):
        with pytest.raises(RunError, match="no file of this run"):
            stager.take_back(0, {str(path): b"changed"})
        with pytest.raises(RunError, match="no file of this run"):
            stager.files_for(0)
    assert secret.read_text() == "kept"
