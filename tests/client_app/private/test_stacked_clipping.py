"""Sites whose units are clipped in one stack get the sums that they get alone, whatever the others hold."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import sparse

from fedatlas.client_app import batches, lockstep
from fedatlas.data.graph import Graph, SiteData, Split
from fedatlas.models.per_example.batches import MAX_ROWS, TILE
from fedatlas.models.per_example.clipping import GhostClipping
from fedatlas.settings.dataset import DataSpec
from tests.client_app.private.test_sensitivity import armed, clipped_sum
from tests.pretend_gpu import pretend_gpu
from tests.privacy_support import settings_for

SIZES = (12, 20, 31, 90, 0)
TABLES = "dataset=tables dataset.sites=[unread]"
#: The overrides, and what is special in the data.
CASES = [
    ("strategy=fedadam model=sage model.personal_bias=true privacy.unit=node", "directed"),
    ("strategy=flatland privacy.unit=node", "sparse"),
    ("strategy=feddk model=perceptron privacy.unit=record", ""),
    (f"{TABLES} strategy=fedadam model=perceptron privacy.unit=entity", ""),
    (f"{TABLES} strategy=fedadam privacy.unit=node task=regression", "amounts"),
    ("strategy=fedstar privacy.unit=row", ""),
    ("strategy=flatland privacy.unit=row", "sparse"),
    ("dataset=femnist strategy=fedadam model=cnn privacy.unit=record", "images"),
    ("dataset=tu strategy=fedadam model=gin privacy.unit=record", "graphs"),
    ("dataset=tu strategy=flatland privacy.unit=record", "graphs"),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def site(seed, count, kind, scale=1.0):
    rng, columns, nodes = np.random.default_rng(seed), 16 * 16 if kind == "images" else 6, count + 3
    features = scale * rng.normal(size=(nodes, columns)).astype(np.float32)
    edges = rng.integers(nodes, size=(2, 0 if kind == "images" else nodes))
    graph = Graph(sparse.csr_array(features * (features > 0)) if kind == "sparse" else features, edges)
    labels = rng.normal(size=(count, 1)).astype(np.float32) if kind == "amounts" else rng.integers(3, size=count)
    people = np.unique(np.arange(count) ** 0.3 // 1, return_inverse=True)[1]  # the later ones fill several tiles
    if kind == "graphs":
        sizes = rng.integers(1, 3 * TILE, size=count)
        joined = np.setdiff1d(np.arange(sizes.sum()), sizes.cumsum() - sizes)
        features = scale * rng.normal(size=(sizes.sum(), columns)).astype(np.float32)
        graph = Graph(features, np.array([joined - 1, joined]), sizes=sizes)
    spec = DataSpec(num_features=columns, num_classes=3, directed=kind == "directed")
    special = {
        "images": {"level": "record", "image": (1, 16, 16)},
        "graphs": {"level": "graph"},
        "amounts": {"num_classes": 1, "target": "regression"},
    }
    split = Split(graph, np.arange(count), labels, entities=people)
    return SiteData(f"site-{seed}", spec.model_copy(update=special.get(kind)), split, split, split)


def settings_of(job, device="cpu"):
    shape = "model.layers=2", "model.width=8", "model.scaling=none", "privacy.clip=3"
    return settings_for(*shape, *job.split(), f"device={device}", small="dataset=" not in job)


def sums_of(settings, sites, *, together, spreads=None):
    """For each site, the sum over all its units and then that over every other one. Each has weights of its own."""

    def sums(data, spread):
        trainer, client = armed(settings, data, spread=spread)
        some = np.arange(0, trainer.batches.count, 2)
        return torch.stack([clipped_sum(trainer, client, chosen).cpu() for chosen in (None, some, None)])

    calls = [
        lambda pair=pair: sums(*pair) for pair in zip(sites, spreads or np.linspace(0.2, 0.5, len(sites)), strict=True)
    ]
    return lockstep.side_by_side(calls) if together else [call() for call in calls]


@pytest.fixture
def stack_sizes(monkeypatch):
    monkeypatch.setitem(batches.LIMITS, "cpu", batches.LIMITS["cuda"])
    sizes, gradients = [], GhostClipping.gradients

    def noted(self, batch, losses, stacked=None):
        sizes.append(len(batch.inputs.sites) if stacked else 1)
        return gradients(self, batch, losses, stacked)

    monkeypatch.setattr(GhostClipping, "gradients", noted)
    return sizes


@pytest.mark.parametrize("device", ["cpu", "pretended", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("job", "kind"), CASES)
def test_each_sites_sum_is_the_one_that_it_gets_alone(stack_sizes, job, kind, device):
    sites = [site(seed, count, kind) for seed, count in enumerate(SIZES)]
    alone = sums_of(settings_of(job), sites, together=False)
    assert max(stack_sizes, default=1) == 1
    with pretend_gpu(allow_triton=True) if device == "pretended" else nullcontext():
        stacked = sums_of(settings_of(job, "cpu" if device == "cpu" else "cuda"), sites, together=True)
    assert max(stack_sizes) > 1 and alone[0].norm() > 1 and not stacked[-1].any()
    torch.testing.assert_close(stacked, alone, atol=1e-3, rtol=1e-3)


@pytest.fixture(params=["cpu", "cuda"])
def either_device(request):
    with pretend_gpu(allow_triton=True) if request.param == "cuda" else nullcontext():
        yield request.param


@pytest.mark.parametrize(("job", "kind"), CASES)
def test_no_sites_data_or_weights_reach_anothers_sum(stack_sizes, job, kind, either_device):
    settings, sites = settings_of(job, either_device), [site(seed, 20, kind) for seed in range(5)]
    before = sums_of(settings, sites, together=True, spreads=[0.5] * 5)
    relabelled = replace(sites[3].train, labels=sites[3].train.labels[::-1].copy())
    hostile = [
        site(0, 20, kind, 1e30),
        sites[1],
        sites[2],
        replace(sites[3], train=relabelled),
        site(4, 20, kind, np.nan),
    ]
    after = sums_of(settings, hostile, together=True, spreads=[0.5, np.nan, 0.5, 0.5, 0.5])
    assert max(stack_sizes) == 5
    assert [torch.equal(*pair) for pair in zip(before, after, strict=True)] == [False, False, True, False, False]
    assert all(one.isfinite().all() for one in after)


def test_a_gpu_takes_a_large_site_in_one_batch_and_rounds_no_worse(stack_sizes):
    job, sites = "strategy=fedadam privacy.unit=node", [site(0, 3 * MAX_ROWS, "")]
    on_cpu = sums_of(settings_of(job), sites, together=False)
    batches_on_cpu = len(stack_sizes)
    with pretend_gpu():
        on_gpu = sums_of(settings_of(job, "cuda"), sites, together=False)
    assert (batches_on_cpu, len(stack_sizes) - batches_on_cpu) == (3 + 2 + 3, 3)
    assert (on_gpu[0] - on_cpu[0]).norm() < 0.01 < 1000 < on_cpu[0].norm()
