"""The whole server against real sites' folders."""

import json
import re
import shutil

import numpy as np
import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app import site_cache
from fedatlas.errors import ConfigError, DataError, RunError
from fedatlas.privacy import accounting
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol import wire
from fedatlas.protocol.messages import RequestType
from fedatlas.storage.status import Status
from fedatlas.testing.runs import QUICK, site_weights
from tests.deploy_support import (
    JOB,
    NODE_OFFLINE,
    OPEN_POLICY,
    PRIVATE,
    Listener,
    RealGrid,
    deployed_run,
    kill_after,
    killed_run,
    launch,
    make_sites,
    own_weights,
)
from tests.support import server_weights

#: Not in alphabetical order, since the order of a sum changes its last bits.
NAMES = ("west", "east", "north")
THREE = ["feddk", "fedstar", "flatland"]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("banks")
    make_sites(folder, NAMES, **OPEN_POLICY)
    return folder


@pytest.fixture
def sites(originals, tmp_path):
    shutil.copytree(originals, tmp_path / "banks")
    return [tmp_path / "banks" / name / name for name in NAMES]


def releases(site):
    return Ledger(site / "ledger.jsonl").read().releases()


def listed(sites):
    return f"dataset.sites=[{','.join(map(str, sites))}]"


@pytest.mark.parametrize("strategy", [*THREE, "fedprox", "ifca", "fedpub"])
def test_deployment_equals_simulation_even_if_the_server_dies_with_sites_a_round_ahead(tmp_path, sites, strategy):
    job = (*JOB, f"strategy={strategy}", listed(sites), "quorum=1")
    simulated = launch([*job, f"output={tmp_path / 'simulated'}"])
    folder = killed_run(tmp_path / "deployed", RealGrid(sites, kill_after(1, RequestType.TRAIN, 4)), *job)
    deployed = launch([f"resume={folder}"], RealGrid(sites[::-1]))
    np.testing.assert_array_equal(own_weights(sites), site_weights(simulated))
    np.testing.assert_array_equal(server_weights(deployed), server_weights(simulated))
    assert (deployed.results.test, deployed.results.scores_from) == (simulated.results.test, "exact")
    assert not (folder / "sites").exists()


def test_a_site_that_dies_mid_round_comes_back_with_its_state_and_is_charged_once(tmp_path, sites):
    job = ("strategy=flatland", "quorum=1")
    deployed_run(tmp_path, RealGrid(sites), *job)
    unbroken, lost = own_weights(sites), []

    class LosingGrid(RealGrid):
        def deliver(self, message):
            reply = super().deliver(message)
            if (last := self.exchanges[-1]).site == 1 and last.request.header.round == 3 and len(lost) < 2:
                lost.append(last.reply.arrays["update"])
                site_cache.cache().clear()
                return RealGrid(sites, before=lambda *_: NODE_OFFLINE).deliver(message)
            return reply

    assert not deployed_run(tmp_path, LosingGrid(sites), *job).results.failures
    np.testing.assert_array_equal(own_weights(sites), unbroken)
    lost.clear()
    job_id = deployed_run(tmp_path, LosingGrid(sites), *job, *PRIVATE, "rounds=6").results.job
    np.testing.assert_array_equal(*lost)
    assert [one.round for one in releases(sites[1]) if one.job == job_id] == [1, 2, 3, 4, 5, 6]


def test_a_message_that_is_lost_without_a_word_is_sent_again(tmp_path, sites):
    class LosingGrid(RealGrid):
        lost = False

        def push_messages(self, messages):
            ids = super().push_messages(messages)
            if messages[0].metadata.group_id == "2" and not self.lost:
                self.lost = self._replies.pop(ids[0])
            return ids

    grid = LosingGrid(sites)
    assert not deployed_run(tmp_path, grid).results.failures
    assert len(grid.training()) == 3 * 6 + 1


def away(sites, site, leaves, returns=None):
    def note(index, request, reply):
        if request.header.round == leaves - 1 and index == len(sites) - 1:
            grid.offline = {site}
        if request.header.round == returns and not request.header.scratch:
            grid.offline = set()

    grid = RealGrid(sites, note)
    return grid


@pytest.mark.parametrize("aggregation", ["sync", "async"])
def test_a_missing_site_is_named_and_the_run_goes_on(tmp_path, sites, aggregation):
    results = deployed_run(tmp_path, away(sites, 0, leaves=3, returns=4), f"aggregation={aggregation}").results
    assert {(one.site, one.reason) for one in results.failures} == {("west", "it is not connected")}
    assert all(site.test_count for site in results.sites)


def test_short_of_its_quorum_a_round_waits_then_stops_and_can_be_resumed(tmp_path, sites):
    listener, output = Listener(), tmp_path / "run"
    with pytest.raises(RunError, match=r"(?s)2 of 3 sites took part in round 3.*Missing: west.*fedatlas resume"):
        launch([*JOB, "quorum=1", "round_timeout=20", f"output={output}"], away(sites, 0, leaves=3), listener)
    assert "Waiting for west." in listener.said
    assert {site.name: site.connected for site in Status.read(output).sites} == {
        "west": False,
        "east": True,
        "north": True,
    }
    assert launch([f"resume={output}"], RealGrid(sites)).results.failures == []


def test_a_site_that_missed_the_end_gets_its_model_afterwards(tmp_path, sites):
    run = deployed_run(tmp_path, away(sites, 0, leaves=6))
    assert not (sites[0] / "runs" / "latest").exists()
    assert [site.name for site in launch([f"join={run.folder}"], RealGrid(sites)).results.sites] == ["west"]
    assert (sites[0] / "runs" / "latest" / "model.safetensors").exists()


@pytest.mark.parametrize("strategy", THREE)
def test_a_site_that_connects_mid_run_is_taken_in(tmp_path, sites, strategy):
    grid = away(sites, 2, leaves=0, returns=3)
    grid.offline = {2}
    results = deployed_run(tmp_path, grid, f"strategy={strategy}").results
    assert [one.request.header.round for one in grid.training(site=2) if not one.request.header.scratch] == [4, 5, 6]
    assert (results.sites[2].name, results.failures) == ("north", [])
    assert results.sites[2].val is not None


@pytest.mark.parametrize("privacy", [(), PRIVATE])
@pytest.mark.parametrize("strategy", THREE)
def test_a_late_joiner_gets_a_model_and_no_one_else_trains_or_spends(tmp_path, sites, strategy, privacy):
    run = deployed_run(tmp_path, RealGrid(sites[:2]), f"strategy={strategy}", *privacy)
    before, grid = [(site / "ledger.jsonl").read_bytes() for site in sites[:2]], RealGrid(sites)
    (late,) = launch([f"join={run.folder}"], grid).results.sites
    assert (late.name, grid.training()) == ("north", [])
    assert late.group in {site.group for site in run.results.sites}
    assert [(site / "ledger.jsonl").read_bytes() for site in sites[:2]] == before
    assert {one.purpose for one in releases(sites[2])} <= {"summary"}
    scores = tmp_path / "scores.csv"
    assert main(["predict", str(sites[2] / "runs" / "latest"), str(sites[2]), "--out", str(scores)]) == 0


def test_a_late_joiner_in_a_simulation_fits_its_personal_parameters(tmp_path):
    job = ("dataset=families", "dataset.nodes=600", "strategy=fedper", "sites=3", "rounds=30", "model.root=true")
    fedatlas.run(*job, *QUICK, output=tmp_path, quiet=True)
    (late,) = fedatlas.run(join=tmp_path, sites=4, quiet=True).results.sites
    assert late.name == "site-3-scale_free"
    assert late.test > 0.55  # its fresh last layer would guess, at a third


def test_when_no_metric_may_leave_each_site_picks_its_round_and_keeps_its_results(tmp_path, sites, capsys):
    for site in sites:
        policy = site / "policy.yaml"
        policy.write_text(policy.read_text().replace("metrics: exact", "metrics: none"))
    grid = RealGrid(sites)
    results = deployed_run(tmp_path, grid).results
    assert (results.scores_from, results.best_round, results.test.mean) == ("withheld", None, None)
    assert not any(one.reply.header.score or one.reply.header.final for one in grid.exchanges)
    own = fedatlas.open_run(sites[0] / "runs" / "latest")
    assert (own.results.sites[0].name, own.results.job) == ("west", results.job)
    assert own.results.test.mean is not None and own.results.best_round is not None and own.report.exists()
    assert main(["status", str(sites[0])]) == 0
    assert "infinite" in capsys.readouterr().out


def test_status_and_audit_show_the_budget(tmp_path, sites, capsys):
    job = (*JOB, *PRIVATE, "privacy.epsilon=4", "rounds=6", "strategy=flatland")
    folder = killed_run(tmp_path / "run", RealGrid(sites, kill_after(1, RequestType.TRAIN, 4)), *job)
    assert main(["status", str(folder)]) == 0
    half_of_the_steps = accounting.gaussian_epsilon(
        accounting.strength([accounting.Gaussian(1.081 * 2**0.5, 1, 1)]), 1e-5
    )
    left = re.search(r"(\S+) of 4 ", capsys.readouterr().out)[1]
    assert float(left) == pytest.approx(4 - half_of_the_steps, abs=0.02)  # one release at ε = 4 has noise 1.081
    launch([f"resume={folder}"], RealGrid(sites))
    assert main(["status", str(sites[0])]) == main(["audit", str(sites[0] / "runs" / "latest")]) == 0
    shown = capsys.readouterr().out
    assert "12.00 left of 16" in shown
    assert "Recomputed from the ledger's 6 releases: ε = 4 " in shown
    at_site, at_server = (json.loads((one / "audit.json").read_text()) for one in (sites[0] / "runs/latest", folder))
    assert at_site["shared_model_hashes"] == at_server["shared_model_hashes"]
    assert at_site["data_hashes"] and not at_server["data_hashes"]


def test_another_schema_stops_the_run_before_anything_is_spent(tmp_path, sites):
    schema = sites[1] / "schema.yaml"
    schema.write_text(schema.read_text().replace("directed: true", "directed: false"))
    with pytest.raises(DataError, match="Agree on one schema"):
        deployed_run(tmp_path, RealGrid(sites), *PRIVATE)
    assert [Ledger(site / "ledger.jsonl").read().all for site in sites] == [[], [], []]


def test_another_protocol_stops_the_run_before_anything_is_spent(tmp_path, sites):
    class OldSite(RealGrid):
        def deliver(self, message):
            reply = super().deliver(message)
            reply.content.config_records["header"]["protocol"] = wire.PROTOCOL_VERSION + (self.exchanges[-1].site == 1)
            return reply

    with pytest.raises(ConfigError, match=f"speaks protocol {wire.PROTOCOL_VERSION + 1}"):
        deployed_run(tmp_path, OldSite(sites), *PRIVATE)
    assert [releases(site) for site in sites] == [[], [], []]


def test_no_policy_means_no_training(tmp_path, sites):
    (sites[2] / "policy.yaml").unlink()
    with pytest.raises(ConfigError, match="no readable privacy policy"):
        deployed_run(tmp_path, RealGrid(sites))
    assert main(["site", "serve", str(sites[2])]) == 2


def test_the_default_dataset_is_refused_with_the_one_to_name(tmp_path, sites):
    with pytest.raises(ConfigError, match="dataset=tables"):
        deployed_run(tmp_path, RealGrid(sites), "dataset=banks")
