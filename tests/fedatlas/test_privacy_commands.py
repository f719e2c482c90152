import pytest

from fedatlas.cli import main
from fedatlas.privacy.policy import read_policy
from fedatlas.testing.runs import small_run
from tests.privacy_support import DP, RealGrid, write_bank


@pytest.fixture
def privacy(capsys):
    def call(*words, status=0):
        assert main(["privacy", *map(str, words)]) == status
        return "".join(capsys.readouterr())

    return call


def test_init_starts_a_policy_and_a_ledger_and_replaces_neither(tmp_path, privacy):
    assert "Give --size" in privacy("init", tmp_path, status=2)
    assert "run_epsilon" in privacy("init", tmp_path, "--size", 9, "--units", "node", "--run-epsilon", 0, status=2)
    privacy("init", tmp_path, "--size", 200_000, "--units", "node,row")
    policy = read_policy(tmp_path / "policy.yaml")
    assert (policy.units, policy.delta, policy.unprotected) == (("node", "row"), 1e-7, ())
    assert "never replaced" in privacy("init", tmp_path, status=2)
    assert "already exists" in privacy("init", tmp_path, "--size", 5, status=2)
    assert "Nothing has been released" in privacy("ledger", tmp_path)


def test_plan_lists_fields_total_and_retrains_and_writes_nothing(tmp_path, privacy):
    folder = write_bank(tmp_path / "bank")
    privacy("init", folder, "--size", 40, "--lifetime-epsilon", 8.5, "--metrics", "noised")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    shown = privacy("plan", folder, "strategy=feddk", "privacy.epsilon=2", "privacy.metrics=true", "sites=2")
    assert all(text in shown for text in ("descriptor", "update", "score_histogram", "ε = 2 at δ = 1e-05", "12 run(s)"))
    assert "drown the signal" in privacy("plan", folder, "privacy.epsilon=0.01")
    assert "does not allow privacy.unit=row" in privacy("plan", folder, "privacy.unit=row", status=2)
    assert before == {file: file.read_bytes() for file in folder.iterdir()}
    assert "no differential privacy guarantee" in privacy("plan", "privacy=blog-noise")
    assert "could not be read" in privacy("plan", "dataset=cora", f"data_root={tmp_path}")


def test_ledger_recomputes_each_job_and_the_lifetime(tmp_path, privacy):
    grid, site = RealGrid(tmp_path, count=1), tmp_path / "site-0"
    for _ in range(2):
        small_run(tmp_path, *DP, "sites=1", "rounds=2", "privacy.epsilon=2", grid=grid)
    shown = privacy("ledger", site)
    assert shown.count("ε = 2 at δ = 1e-05") == 2 and "degree_histogram" in shown
    assert "All 2 job(s) together: ε = 2.96 at δ = 1e-05 for adding, removing or changing one node" in shown
    assert "ε 2.96 of a lifetime 16 is spent" in privacy("plan", site, "dataset=families")
    (site / "ledger.jsonl").write_bytes((site / "ledger.jsonl").read_bytes()[:-90])
    assert "is damaged" in privacy("ledger", site, status=2)
    assert "no ledger" in privacy("ledger", tmp_path / "elsewhere", status=2)


def test_ledger_reads_a_whole_simulation(tmp_path, privacy):
    run = small_run(tmp_path, *DP, "sites=2", "rounds=2")
    assert privacy("ledger", run.folder, "--all").count("together: ε = 8 at") == 2
