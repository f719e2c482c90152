"""One unit moves each value, before its noise, by no more than the sensitivity that the noise is scaled to."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse, stats
from torch import nn
from torch.nn import functional

from fedatlas.client_app.dp import release
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.client_app.dp.track import noised_score
from fedatlas.data.graph import Graph, Place, SiteData, Split
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, RunError
from fedatlas.models.euclidean import EuclideanGNN
from fedatlas.models.per_example.clipping import clipping_weights
from fedatlas.models.topology import NUM_BANDS
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.dataset import DataSpec
from fedatlas.strategies.fedstar.settings import FedStarSettings
from tests.privacy_support import (
    HUB,
    HUGE,
    NOT_A_NUMBER,
    RARE,
    STRATEGIES,
    UNITS,
    hostile_site,
    settings_for,
    without,
    write_bank,
)

DEEP = ("model.layers=2", "model.scaling=none", "privacy.metrics=true")
MODELS = [(f"strategy={name}",) for name in STRATEGIES]
MODELS += [("strategy=fedstar", "model=lorentz"), ("strategy=fedadam", "model=sage", "model.personal_bias=true")]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Recorder(GaussianMechanism):
    """Keeps what would be noised. It gives back zeros, so that two sites stay at the same release weights."""

    def __init__(self, settings):
        super().__init__(plan_for(settings), 50, Noise.repeatable(0))
        self.exact = []

    def _noised(self, purpose, exact, sensitivity):
        self.exact.append((purpose, exact.cpu().clone(), sensitivity))
        return torch.zeros_like(exact)


def armed(settings, data, mechanism=None, spread=0.5):
    trainer = release_trainer(settings, data)
    trainer.mechanism = mechanism or Recorder(settings)
    client = trainer.client({})
    weights = spread * torch.randn(len(trainer.parameters.values), generator=torch.Generator().manual_seed(0))
    trainer.parameters.values.copy_(weights)
    offer = {"model": weights[: trainer.parameters.shared_size].numpy()}
    if isinstance(settings.strategy, FedStarSettings):
        prototype = np.random.default_rng(0).normal(size=(NUM_BANDS, settings.strategy.width)).astype(np.float32)
        offer |= {"prototype": prototype, "prototype_bands": np.ones(NUM_BANDS, bool)}
    client.receive(offer)
    return trainer, client


def clipped_sum(trainer, client, chosen=None):
    """For all parameters, whether or not they are released."""
    return replace(trainer.contributions(client, chosen), released=None).clipped_sum(trainer.privacy.clip)


def exact_values(settings, data, spread=0.5):
    trainer, client = armed(settings, data, spread=spread)
    client.summary()
    client.upload()
    noised_score(trainer)
    trainer.update(client, trainer.optimisers(), 1)
    return trainer.mechanism.exact


def moves(settings, data, neighbours, spread=0.5):
    """For each purpose, the most that a neighbour moves it, as a share of its sensitivity."""
    most, own = {}, exact_values(settings, data, spread)
    assert {purpose for purpose, _, _ in own} == {one.purpose for one in plan_for(settings).allowances}
    for neighbour in neighbours:
        for (purpose, one, bound), (_, other, _) in zip(own, exact_values(settings, neighbour, spread), strict=True):
            assert one.isfinite().all() and other.isfinite().all()
            most[purpose] = max(most.get(purpose, 0), float((one - other).norm()) / bound)
    return most


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("model", MODELS, ids=" ".join)
def test_on_a_hostile_graph(model, unit, device):
    settings, data = settings_for(*DEEP, *model, f"privacy.unit={unit}", f"device={device}"), hostile_site()
    nodes = (HUB,) if unit == "site" else (HUB, HUGE, NOT_A_NUMBER, RARE)
    most = moves(settings, data, [without(data, unit, node) for node in nodes])
    assert max(most.values()) <= 1.0001
    assert most["update"] > 0.2


@pytest.mark.parametrize("unit", ["node", "record", "row"])
@pytest.mark.parametrize("spread", [1e4, 1e12, float("nan")])
def test_at_weights_that_the_server_chose_to_overflow(unit, spread):
    settings, data = settings_for(*DEEP, "strategy=flatland", f"privacy.unit={unit}"), hostile_site()
    sums = []
    for one in (data, without(data, unit, HUB), without(data, unit, HUGE)):
        trainer, client = armed(settings, one, spread=spread)
        sums.append(clipped_sum(trainer, client))
    assert all((sums[0] - other).norm() <= 1.001 * settings.privacy.clip for other in sums[1:])


@pytest.fixture(scope="module")
def banks(tmp_path_factory):
    """A bank from its files, then the same with one account's rows taken out of them."""
    root = tmp_path_factory.mktemp("banks")
    sites = []
    for account in (None, "a0"):
        folder = write_bank(root / str(account), account)
        settings = settings_for("dataset=tables", f"dataset.sites=[{folder}]", "privacy.unit=node", small=False)
        sites.append(sources.load_site(dataset_to_load(settings), Place(0, 1, 0, root)))
    return sites


def test_control_relational_columns_break_the_bound(banks, monkeypatch):
    """A removed node may move an update by half of its sensitivity, which is that of a changed one."""
    assert moves(settings_for(*DEEP, "strategy=fedadam"), banks[0], banks[1:2])["update"] <= 0.50001
    monkeypatch.setattr(release, "_first", lambda features, _: features)
    assert moves(settings_for(*DEEP, "strategy=fedadam"), banks[0], banks[1:2])["update"] > 0.55


def test_control_plain_opacus_breaks_the_bound_on_a_hub():
    from opacus import GradSampleModule
    from opacus.validators import ModuleValidator
    from torch_geometric.nn import SimpleConv

    def clipped_sum(features, edges):
        torch.manual_seed(0)
        layer = nn.Linear(2, 2)
        assert ModuleValidator.is_valid(layer)
        logits = GradSampleModule(layer, loss_reduction="sum")(SimpleConv("mean", "self_loop")(features, edges))
        functional.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.int64), reduction="sum").backward()
        rows = torch.cat([parameter.grad_sample.flatten(1) for parameter in layer.parameters()], dim=1)
        return rows.renorm(2, 0, 0.5).sum(dim=0)

    features = torch.tensor([[-9.0, 0.0]] + [[1.0, 0.0]] * 200, requires_grad=True)
    spokes = torch.stack([torch.zeros(200, dtype=torch.int64), torch.arange(1, 201)])
    assert (clipped_sum(features, spokes) - clipped_sum(features[1:], spokes[:, :0])).norm() > 50 * 0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("unit", ["node", "record", "row"])
@pytest.mark.parametrize(
    ("model", "wide"),
    [(MODELS[-2], False), (MODELS[-1], True), (("strategy=fedadam", "model.width=2", "model.head=true"), False)],
)
def test_vectorised_clipping_equals_a_loop_over_examples(model, wide, unit, device):
    settings = settings_for(*DEEP, *model, f"privacy.unit={unit}", f"device={device}", "privacy.clip=3")
    rng = np.random.default_rng(1)
    features = rng.normal(size=(30, 6)).astype(np.float32)
    graph = Graph(sparse.csr_array(features) if wide else features, rng.integers(30, size=(2, 40)))
    split = Split(graph, np.arange(0, 30, 2), rng.integers(3, size=15))
    trainer, client = armed(
        settings, SiteData("a", DataSpec(num_features=6, num_classes=3, directed=wide), *[split] * 3)
    )
    network, parameters, inputs = trainer.network, trainer.parameters, trainer.inputs(graph)
    weights = torch.zeros_like(parameters.values)
    for name, weight in clipping_weights(network).items():
        weights[parameters.spans[name]] = 0 if name.endswith("raw_k") else weight
    if unit != "row":
        network, inputs = network.edgeless_part(), trainer.inputs(replace(graph, edges=np.empty((2, 0), int)))
        alone = [torch.eye(30, device=device)] * (1 + wide)
        inputs.neighbours = lambda _, depth=0: alone

    chosen, gradients = np.arange(1, 15), []
    for example in torch.tensor(chosen, device=device)[:, None]:
        output, node = network(inputs), trainer.training.nodes[example]
        loss = functional.cross_entropy(output.logits[node], trainer.training.labels[example])
        extra = client.example_losses(output, inputs, node)
        gradients.append(weights * parameters.gradient(loss if extra is None else loss + extra.sum()))
    expected = torch.stack(gradients).renorm(2, 0, 3).sum(dim=0)
    torch.testing.assert_close(clipped_sum(trainer, client, chosen).float(), expected, atol=2e-3, rtol=1e-3)
    assert not clipped_sum(trainer, client, chosen[:0]).any()


@pytest.mark.parametrize("unit", ["node", "record", "row"])
@pytest.mark.parametrize("mixing", [nn.BatchNorm1d(3, affine=False), lambda logits: logits - logits.mean(dim=0)])
def test_a_model_that_mixes_examples_is_refused(monkeypatch, mixing, unit):
    class Mixing(EuclideanGNN):
        def __init__(self, *given):
            super().__init__(*given)
            self.mixing = mixing

        def forward(self, inputs, dropout=None):
            output = super().forward(inputs)
            return output._replace(logits=self.mixing(output.logits))

    monkeypatch.setattr("fedatlas.models.euclidean.EuclideanGNN", Mixing)
    with pytest.raises(ConfigError, match=f"BatchNorm.*breaks privacy.unit={unit}"):
        release_trainer(settings_for(f"privacy.unit={unit}"), hostile_site())


@pytest.mark.parametrize("unit", ["row", "site"])
def test_a_prototype_that_lacks_a_band_fails_whatever_the_data(unit):
    data = without(hostile_site(), "node", HUB)  # no example is left in the last band
    trainer, client = armed(settings_for("strategy=fedstar", f"privacy.unit={unit}"), data)
    short = {"prototype": np.zeros((NUM_BANDS - 1, 128), np.float32), "prototype_bands": np.ones(NUM_BANDS - 1, bool)}
    with pytest.raises(RunError, match="misshapen prototype"):
        client.receive({"model": trainer.parameters.shared.numpy(), **short})


@pytest.mark.parametrize("unit", UNITS)
def test_the_noise_in_an_update_is_z_times_the_sensitivity(unit):
    settings = settings_for("strategy=fedadam", f"privacy.unit={unit}", "model.layers=2", "model.width=4000")
    mechanism = GaussianMechanism(plan_for(settings), 50, Noise.repeatable(unit))
    data = hostile_site()
    empty = Split(data.train.graph, data.train.nodes[:0], data.train.labels[:0])
    trainer, client = armed(settings, replace(data, train=empty), mechanism)
    update = torch.from_numpy(trainer.update(client, trainer.optimisers(), 1))
    sensitivity = settings.privacy.clip * 2 * (1 if unit == "site" else 1 / 50)
    assert float(update.std()) == pytest.approx(mechanism.allowance("update").noise * sensitivity, rel=0.02)


def epsilon_bound(ranked, guesses):
    """`ranked` says which canaries were in, from the least likely to the most."""
    right = ranked[-guesses:].sum() + (~ranked[:guesses]).sum()
    share = stats.beta.ppf(0.01, right, 2 * guesses - right + 1)
    return np.log(share / (1 - share))


def audited_epsilon(unit, weakening):
    """Steinke, Nasr and Jagielski's audit in one run: the 99% lower bound on ε from guessing which canaries are in.

    Canary i is an example whose only feature is column i, and large, so that its clipped gradient is row i alone.
    Its label says whether it is in, so the audit is of a changed example.
    """
    canaries, guesses = 5000, 250
    included = np.random.default_rng(0).random(canaries) < 0.5
    graph = Graph(1000 * sparse.eye_array(canaries, dtype=np.float32, format="csr"), np.empty((2, 0), int))
    split = Split(graph, np.arange(canaries), (~included).astype(np.int64))
    settings = settings_for(
        "strategy=fedadam", f"privacy.unit={unit}", "privacy.epsilon=2", "rounds=1", "model.scaling=none"
    )
    plan = plan_for(settings)
    weakened = plan.allowances[0].model_copy(update={"noise": plan.allowances[0].noise / weakening})
    mechanism = GaussianMechanism(plan.model_copy(update={"allowances": (weakened,)}), 50, Noise.repeatable(unit))
    data = SiteData("a", DataSpec(num_features=canaries, num_classes=2), split, split, split)
    trainer, client = armed(settings, data, mechanism, spread=0)
    rows = torch.from_numpy(trainer.update(client, trainer.optimisers(), 1))[: 2 * canaries].view(canaries, 2)
    ranked = included[(rows[:, 0] - rows[:, 1]).argsort()]
    return epsilon_bound(ranked, guesses)


@pytest.mark.parametrize("unit", ["node", "record", "row"])
def test_a_canary_audit_passes_and_catches_a_quarter_of_the_noise(unit):
    assert 0.3 < audited_epsilon(unit, 1) < 2 < audited_epsilon(unit, 4)
