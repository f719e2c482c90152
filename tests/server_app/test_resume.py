"""A simulation that is killed and resumed."""

from functools import cache

import numpy as np
import pytest

from fedatlas.cli import main
from fedatlas.errors import ConfigError, RunError
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import RequestType
from fedatlas.server_app.compose import compose_settings, settings_from_run_config
from fedatlas.storage import files
from fedatlas.testing.runs import QUICK, SMALL, WatchedGrid, site_weights, small_run
from tests.deploy_support import PRIVATE, Listener, kill_after, killed_run, launch
from tests.support import for_few_sites, server_weights

JOB = (*SMALL, *QUICK, "rounds=9", "checkpoint_every=2")
RICH = {
    "feddk": "strategy.probe_margin=0 strategy.recluster_every=2 model=lorentz",
    "fedstar": "strategy.pca=true strategy.pca_after=2 strategy.top_k=0.5 strategy.regroup_every=4 fraction=0.75",
}


def stopped(tmp_path, *overrides, at=(1, RequestType.TRAIN, 6)):
    return killed_run(tmp_path / "stopped", WatchedGrid(4, kill_after(*at)), *JOB, *overrides)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return cache(lambda *job: small_run(tmp_path_factory.mktemp("unbroken"), *JOB, *job))


def assert_same(resumed, unbroken):
    np.testing.assert_array_equal(site_weights(resumed), site_weights(unbroken))
    np.testing.assert_array_equal(server_weights(resumed), server_weights(unbroken))
    assert [(one.round, one.val) for one in resumed.rounds] == [(one.round, one.val) for one in unbroken.rounds]
    assert resumed.results.notes == unbroken.results.notes


@pytest.mark.parametrize("strategy", ["feddk", "fedstar", "flatland", "ifca", "fedpub", "pooled"])
def test_it_equals_an_unbroken_run(tmp_path, strategy):
    """Each strategy's contract resumes it too. These have the most state."""
    job = (*for_few_sites(strategy), *RICH.get(strategy, "").split())
    folder = stopped(
        tmp_path, *job, at=(0, RequestType.TRAIN, 6) if strategy == "pooled" else (3, RequestType.EVALUATE, 10)
    )
    assert_same(launch([f"resume={folder}"]), small_run(tmp_path, *JOB, *job))


@pytest.mark.parametrize(
    "at", [(0, RequestType.TRAIN, 1), (2, RequestType.TRAIN, 3), (1, RequestType.TRAIN, 6), (2, RequestType.CONCLUDE)]
)
@pytest.mark.parametrize("strategy", ["feddk", "fedstar"])
def test_it_may_die_at_any_point(tmp_path, unbroken, strategy, at):
    job = (*for_few_sites(strategy), *RICH[strategy].replace("fraction=0.75", "").split())
    assert_same(launch([f"resume={stopped(tmp_path, *job, at=at)}"]), unbroken(*job))


@pytest.mark.parametrize("at", [(1, RequestType.JOIN), (1, RequestType.TRAIN, 6)])
def test_a_private_run_keeps_its_job_and_is_not_charged_twice(tmp_path, unbroken, at):
    job = (*PRIVATE, "privacy.test_noise_seed=1", "rounds=9")
    resumed = launch([f"resume={stopped(tmp_path, *job, at=at)}"])
    assert_same(resumed, unbroken(*job))
    for site in resumed.results.sites:
        entries = Ledger(resumed.folder / "sites" / site.name / "ledger.jsonl").read()
        assert list(entries.openings) == [resumed.results.job]
        assert [release.round for release in entries.releases()] == list(range(10))


def test_an_asynchronous_run_resumes(tmp_path):
    results = launch([f"resume={stopped(tmp_path, 'aggregation=async', 'strategy=flatland')}"]).results
    assert not results.failures
    assert all(site.test is not None for site in results.sites)


def test_a_half_written_checkpoint_gives_way_to_the_one_before(tmp_path):
    folder, listener = stopped(tmp_path), Listener()
    latest = folder / "checkpoints" / "server.data.safetensors"
    latest.write_bytes(latest.read_bytes()[:-100])
    with (folder / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"round": 5, "va')
    assert_same(launch([f"resume={folder}"], watcher=listener), small_run(tmp_path, *JOB))
    assert "server.data.safetensors is damaged" in listener.said[0]


def test_with_no_sound_checkpoint_it_stops_and_changes_nothing(tmp_path):
    folder = stopped(tmp_path)
    for file in (folder / "checkpoints").iterdir():
        file.write_bytes(file.read_bytes()[:-1] + b"?")
    before = (folder / "metrics.jsonl").read_bytes()
    with pytest.raises(RunError, match="is damaged"):
        launch([f"resume={folder}"])
    assert (folder / "metrics.jsonl").read_bytes() == before


def test_a_full_disk_is_named_and_the_run_can_go_on(tmp_path, monkeypatch):
    def fill(site, request, reply):
        if request.header.round == 6:
            monkeypatch.setattr(files.os, "fsync", full)

    def full(_):
        raise OSError(28, "No space left on device")

    with pytest.raises(RunError, match=r"(?s)No space left on device.*fedatlas resume"):
        launch([*JOB, f"output={tmp_path / 'run'}"], WatchedGrid(4, fill))
    monkeypatch.undo()
    assert_same(launch([f"resume={tmp_path / 'run'}"]), small_run(tmp_path, *JOB))


def test_what_is_trained_cannot_change(tmp_path):
    folder = stopped(tmp_path)
    for change in ("rounds=20", "strategy=fedavg", "model.width=9", "privacy=dp"):
        with pytest.raises(ConfigError, match="cannot change"):
            compose_settings([f"resume={folder}", change])
    repeated = {"strategy": "fedstar", "overrides": "rounds=9 round_timeout=5", "resume": str(folder)}
    assert settings_from_run_config(repeated).round_timeout == 5


def test_a_running_job_cannot_be_resumed_beside_itself(tmp_path, capsys):
    def meddle(site, request, reply):
        if (site, request.header.round) == (0, 2):
            assert main(["status", str(tmp_path)]) == 0
            assert main(["resume", str(tmp_path)]) == 2

    launch([*JOB, f"output={tmp_path}"], WatchedGrid(4, meddle))
    shown = capsys.readouterr()
    assert "running" in shown.out
    assert "still going" in shown.err


def test_the_commands(tmp_path, capsys):
    folder = stopped(tmp_path)
    assert main(["status", str(folder)]) == 0
    assert "stopped" in capsys.readouterr().out
    assert main(["resume", str(folder)]) == 0
    finished = (folder / "results.json").read_bytes()
    assert main(["resume", str(folder)]) == main(["audit", str(folder)]) == 0
    assert (folder / "results.json").read_bytes() == finished
    (folder / "results.json").write_bytes(finished.replace(b"0.", b"1."))
    assert main(["audit", str(folder)]) == main(["resume", str(tmp_path)]) == 2
    assert "not as the record has them: results.json" in capsys.readouterr().err
