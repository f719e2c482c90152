"""Every strategy, model, task and learner keeps its seam's contract."""

import pytest

from fedatlas.registry import STRATEGIES
from fedatlas.server_app.compose import CONF
from fedatlas.testing import ModelContract, RunContract, StrategyContract, TaskContract
from fedatlas.testing.runs import small_run
from tests.support import for_few_sites


def test_every_strategy_has_a_config():
    assert sorted(file.stem for file in (CONF / "strategy").iterdir()) == sorted(STRATEGIES.built_in)


class TestStrategies(StrategyContract):
    @pytest.fixture(params=STRATEGIES.built_in)
    def job(self, request):
        self.runs_under_dp = request.param not in ("ifca", "pooled", "fedpub", "fedgta")
        return for_few_sites(request.param)

    @pytest.mark.cuda
    def test_cuda_agrees_with_the_cpu(self, tmp_path, job):
        runs = [small_run(tmp_path, *job, "model.dropout=0", f"device={device}") for device in ("cpu", "auto")]
        assert all(site.device.startswith("cuda") for site in runs[1].results.sites)
        assert runs[0].results.test.mean == pytest.approx(runs[1].results.test.mean, abs=0.05)


class TestModels(ModelContract):
    @pytest.fixture(params=["sage", "mlp"])
    def job(self, request):
        """The strategies' contract runs `gcn` and `lorentz`, and the example plug-in's runs PyG's GAT."""
        return [f"model={request.param}"]


class TestClassification(TaskContract):
    overrides = "task=classification"


class TestPrivateLearner(RunContract):
    overrides = "privacy=dp privacy.declared_size=30 privacy.test_noise_seed=0 privacy.tuning_steps=10"
