"""Sites that are trained as one batch."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

import fedatlas
from fedatlas.client_app import batches, lockstep
from fedatlas.client_app.dp import release, steps
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import RunError
from fedatlas.models import device_rows, devices
from fedatlas.models.linear.newton import Newton
from fedatlas.models.stacks import StackedNetwork, stacked_weights
from fedatlas.privacy.ledger import Ledger
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from fedatlas.strategies.client import ClientStrategy
from fedatlas.testing.runs import QUICK, SMALL, community_graph, site_weights
from tests.database_support import clinic, init_clinic
from tests.deploy_support import Killed, launch
from tests.linear_support import coefficients
from tests.pretend_gpu import pretend_gpu
from tests.task_support import job_on, listed, rings_and_chains, write_tu

#: Adam would blow rounding up where a gradient is near zero.
PLAIN = ("rounds=3", "model.width=8", "strategy.server_optimizer=average", "strategy.local_steps=2", "adapt=false")
PRIVATE = "privacy=dp privacy.tuning_steps=1 privacy.test_noise_seed=0"
SIZES = (30, 33, 36, 70, 80, 300)


def graphs(sparse=False, amounts=False):
    made = [community_graph(seed, nodes, features=120 if sparse else 8) for seed, nodes in enumerate(SIZES)]
    for graph in made:
        graph.x = graph.x * (graph.x > 1.8) if sparse else graph.x
        graph.y = graph.y.float() + 0.5 if amounts else graph.y
    return made


def molecules(folder, counts=(3, 14, 20, 24, 31, 40)):
    """The first site trains on one graph, which has no spread to standardise by."""
    sites = [write_tu(folder / f"S{seed}", rings_and_chains(count, seed)) for seed, count in enumerate(counts)]
    declared = "dataset.classes=[-1,1] dataset.node_labels=3 dataset.split=[0.6,0.2,0.2] dataset.stratified=false"
    steps = "batch_size=8 strategy.local_optimizer=sgd strategy.local_lr=0.05 eval_every=1"
    return *QUICK, *PLAIN, "dataset=tu", listed(sites), *declared.split(), *steps.split()


@pytest.fixture
def stack_sizes(monkeypatch):
    """Two sites are enough for a stack. The list gets the number of sites in each pass."""
    monkeypatch.setitem(batches.LIMITS, "cpu", batches.LIMITS["cpu"]._replace(company=2, site=2**24, padding=3))
    sizes, call = [], StackedNetwork.__call__

    def noted(network, inputs, rng=None):
        sizes.append(len(inputs.sites))
        return call(network, inputs, rng)

    monkeypatch.setattr(StackedNetwork, "__call__", noted)
    return sizes


def both_ways(tmp_path, monkeypatch, *job, **keywords):
    stacked = fedatlas.run(*job, output=tmp_path / "stacked", quiet=True, **keywords)
    monkeypatch.setitem(batches.LIMITS, "cpu", batches.LIMITS["cpu"]._replace(company=10**6))
    return stacked, fedatlas.run(*job, output=tmp_path / "alone", quiet=True, **keywords)


def assert_alike(stacked, alone):
    assert stacked.results.failures == []
    np.testing.assert_allclose(site_weights(stacked), site_weights(alone), atol=2e-4)
    assert [one.val.mean for one in stacked.rounds] == pytest.approx([one.val.mean for one in alone.rounds], abs=1e-4)


@pytest.mark.parametrize(
    ("data", "job"),
    [
        ({}, "strategy=fedadam model.root=true model.personal_bias=true model.input_dropout=0.3"),
        ({"sparse": True}, "strategy=fedprox model=sage model.centre=true model.input_dropout=0.3"),
        ({}, "strategy=fedstar"),
        ({}, "strategy=feddk model=perceptron strategy.warmup_rounds=1"),
        ({"sparse": True}, "strategy=flatland"),
        ({"amounts": True}, "strategy=fedadam task=regression fraction=0.7"),
    ],
)
def test_a_stack_trains_the_weights_that_its_sites_do_alone(tmp_path, monkeypatch, stack_sizes, data, job):
    assert_alike(*both_ways(tmp_path, monkeypatch, graphs(**data), *QUICK, *PLAIN, *job.split()))
    assert max(stack_sizes) > 2


@pytest.mark.parametrize(
    "job",
    [
        "strategy=fedadam model=gin model.input_dropout=0.3",
        "strategy=fedstar",
        "strategy=feddk model=sage model.batch_norm=false strategy.warmup_rounds=1",
        "strategy=flatland",
        "strategy=fedprox",
        f"strategy=fedavg {PRIVATE}",
    ],
)
def test_whole_graphs_stack_too(tmp_path, monkeypatch, stack_sizes, job):
    assert_alike(*both_ways(tmp_path, monkeypatch, *molecules(tmp_path), *job.split()))
    assert max(stack_sizes) > 2


def test_a_stacked_gradient_moves_each_sites_running_figures(tmp_path, stack_sizes):
    settings = compose_settings(molecules(tmp_path))

    def figures(site):
        trainer = Trainer(settings, sources.load_site(settings.dataset, Place(site, 6, 0, None)))
        trainer.gradient(ClientStrategy(settings.strategy, None, {}), trainer.rng(1))
        return trainer.snapshot()

    calls = [partial(figures, site) for site in range(6)]
    np.testing.assert_allclose(lockstep.side_by_side(calls), [call() for call in calls], atol=1e-5)
    assert max(stack_sizes) > 2


@pytest.mark.parametrize(
    "job", ["compare_alone=true", f"{PRIVATE} privacy.unit=site model.batch_norm=true privacy.tuning_steps=5"]
)
def test_a_sites_own_networks_of_whole_graphs_score_as_they_do_alone(tmp_path, monkeypatch, stack_sizes, job):
    """Their weights differ: a bias before a batch norm has only rounding for a gradient, which Adam follows."""
    runs = both_ways(tmp_path, monkeypatch, *molecules(tmp_path), "strategy=fedavg", *job.split())
    for site in "S0", "S3", "S5":
        models = [fedatlas.load(run.folder / "sites" / site) for run in runs]
        for use in {"finetuned", "alone"} & set(models[0].names):
            stacked, alone = (model.predict(tmp_path / site, use=use).probabilities for model in models)
            np.testing.assert_allclose(stacked, alone, atol=2e-3)
    assert "finetuned" in models[0].names


@pytest.mark.parametrize(
    "job",
    [
        "privacy.sample_rate=0.5",
        "privacy.aggregation=secure strategy.local_steps=1",
        "privacy.unit=row model.layers=2 model.personal_bias=true",
        "privacy.unit=site",
    ],
)
def test_a_private_run_trains_the_same_weights_in_a_stack(tmp_path, monkeypatch, stack_sizes, job):
    clipped, private = [], ("privacy=dp", "privacy.tuning_steps=1", "privacy.test_noise_seed=0", "strategy=fedavg")
    monkeypatch.setattr(steps, "stacked_weights", lambda *given: clipped.append(given) or stacked_weights(*given))
    stacked, alone = both_ways(tmp_path, monkeypatch, graphs(), *QUICK, *PLAIN, *private, *job.split())
    assert_alike(stacked, alone)
    assert max(stack_sizes if "unit=site" in job else (len(values) for *_, values in clipped)) > 2
    for one, other in zip(*(sorted(run.folder.glob("sites/*/ledger.jsonl")) for run in (stacked, alone)), strict=True):
        assert Ledger(one).read().charges() == Ledger(other).read().charges() != []


@pytest.mark.parametrize(
    "job",
    [
        "strategy=fedstar model=gcn",
        "strategy=flatland model=lorentz",
        f"strategy=fedadam model=gcn {PRIVATE}",
    ],
)
def test_databases_stack_with_their_linked_rows(tmp_path, monkeypatch, stack_sizes, job):
    dataset = {"name": "tables", "sites": [str(init_clinic(tmp_path / "site", clinic()))]}
    assert_alike(*both_ways(tmp_path, monkeypatch, *QUICK, *PLAIN, "sites=3", *job.split(), dataset=dataset))
    assert max(stack_sizes) == 3


def test_a_stack_noises_and_moves_only_the_weights_that_its_unit_trains(tmp_path, monkeypatch, stack_sizes):
    released, noised_rows = [], release.noised_rows
    monkeypatch.setattr(release, "noised_rows", lambda *given: released.append(given[2]) or noised_rows(*given))
    job = "dataset=banks dataset.accounts=300 sites=4 strategy=flatland privacy=dp privacy.unit=node"
    private = "privacy.tuning_steps=1", "privacy.test_noise_seed=0"
    assert_alike(*both_ways(tmp_path, monkeypatch, *job.split(), *QUICK, *PLAIN, *private))
    assert released and all(len(one.released) < one.size[1] for one in released)


def test_a_linear_models_sums_are_stacked(tmp_path, monkeypatch, stack_sizes):
    sizes, sums = [], Newton.sums
    monkeypatch.setattr(Newton, "sums", lambda *given: sizes.append(len(given[2])) or sums(*given))
    job = "dataset=banks", "dataset.accounts=300", "sites=5", "model=linear", "strategy=fedavg", "rounds=3"
    stacked, alone = both_ways(tmp_path, monkeypatch, *job, *QUICK)
    assert sizes[0] > 2 and sizes[-1] == 1
    np.testing.assert_allclose(*(coefficients(run).coefficient for run in (stacked, alone)), atol=1e-5)


@pytest.mark.parametrize("model", ["cnn", "mlp"])
def test_images_stack_too(tmp_path, monkeypatch, stack_sizes, model):
    job = job_on(tmp_path, "images", sizes=(30, 45))[1]
    assert_alike(*both_ways(tmp_path, monkeypatch, *job, *PLAIN, f"model={model}", "batch_size=8"))
    assert set(stack_sizes) == {2}


def test_training_alone_and_fine_tuning_are_stacked(tmp_path, monkeypatch, stack_sizes):
    job = (graphs(), *QUICK, *PLAIN, "strategy=fedadam")
    fedatlas.run(*job, output=tmp_path / "rounds", quiet=True)
    in_rounds = len(stack_sizes)
    stacked, alone = both_ways(tmp_path, monkeypatch, *job, "compare_alone=true")
    assert len(stack_sizes) > 3 * in_rounds
    for one, other in zip(stacked.results.sites, alone.results.sites, strict=True):
        assert (one.alone, one.finetuned, one.chosen) == (other.alone, other.finetuned, other.chosen)


@pytest.mark.parametrize("job", ["rounds=12 patience=1", PRIVATE])
def test_the_seeds_of_a_sweep_share_stacks_and_train_as_they_do_apart(tmp_path, stack_sizes, job):
    job, threads = (
        (graphs()[:3], *QUICK, *PLAIN, "strategy=fedadam", "threads=2", *job.split()),
        torch.get_num_threads(),
    )
    swept = fedatlas.sweep(*job, seed=range(3), output=tmp_path / "sweep", quiet=True)
    assert max(stack_sizes) == 9 and torch.get_num_threads() == threads
    for seed, name in zip(swept.seed, swept.run, strict=True):
        apart = fedatlas.run(*job, f"seed={seed}", output=tmp_path / name, quiet=True)
        assert_alike(fedatlas.open_run(tmp_path / "sweep" / name), apart)


def test_a_sweep_begins_no_more_runs_once_their_sites_fill_the_cache(tmp_path, stack_sizes):
    job = graphs()[:3], *QUICK, *PLAIN, "strategy=fedadam", "runtime.cache_gb=0.0005"
    assert len(fedatlas.sweep(*job, seed=range(4), output=tmp_path, quiet=True)) == 4
    assert max(stack_sizes) == 6


def test_a_users_own_loss_is_taken_site_by_site(tmp_path, monkeypatch, stack_sizes):
    class Shrinking(ClientStrategy):
        def extra_loss(self, output, batch):
            return output.logits.square().mean()

    assert_alike(*both_ways(tmp_path, monkeypatch, graphs(), *QUICK, *PLAIN, strategy=Shrinking))


class HostCopies(TorchFunctionMode):
    #: A model's weights are more, and what FedStar reports is fewer.
    WIDE = 2000

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.cpu, torch.Tensor.item, torch.Tensor.tolist) and args[0].is_cuda:
            self.counts["to the host"] += 1
            self.counts["weights to the host"] += args[0].dim() > 1 and args[0].shape[-1] > self.WIDE
        return function(*args, **(kwargs or {}))


def work_of_a_round(folder, job, sites, data=("dataset=families", "dataset.nodes=40")):
    class Counting(Watcher):
        def round_done(self, record, rounds):
            totals.append(Counter(kernels))

    totals = []
    job = (*data, f"sites={sites}", *job.split(), "rounds=4", "eval_every=1")
    settings = compose_settings([*job, *QUICK, "model.width=128", "adapt=false", "device=cuda", f"output={folder}"])
    with pretend_gpu() as kernels, HostCopies(kernels):
        inprocess.launch(settings, Counting())
    return totals[2] - totals[1]


@pytest.mark.parametrize("privacy", ["off", "dp privacy.tuning_steps=1"])
@pytest.mark.parametrize("strategy", ["fedadam", "feddk strategy.k=2", "fedstar strategy.groups=1", "flatland"])
@pytest.mark.parametrize("level", ["node", "graph"])
def test_a_rounds_work_on_the_gpu_does_not_grow_with_the_sites(tmp_path, strategy, privacy, level):
    job, data = f"strategy={strategy} privacy={privacy}", {}
    if level == "graph":
        folder = write_tu(tmp_path / "RINGS", rings_and_chains(240))
        data["data"] = "dataset=tu", f"dataset.path={folder}", "dataset.classes=[-1,1]", "dataset.node_labels=3"
        job += " privacy.unit=site" * ("fedstar" in strategy and privacy != "off")
    few, many = (work_of_a_round(tmp_path / str(sites), job, sites, **data) for sites in (4, 12))
    assert few == many and few["bmm"] > 0 and 0 < few["to the host"] <= (4 if privacy == "off" else 12)
    assert privacy != "off" or not few["weights to the host"]


def test_neighbourhoods_of_any_size_take_one_pass(tmp_path):
    job = "strategy=fedadam model=gcn privacy=dp privacy.tuning_steps=1 privacy.unit=row"
    few, many = (
        work_of_a_round(tmp_path / str(sites), job, sites, ("dataset=banks", f"dataset.accounts={accounts}"))
        for sites, accounts in [(4, 100), (16, 300)]
    )
    assert few == many and few["bmm"] > 0


@pytest.mark.parametrize("unit", ["node", "row"])
def test_private_steps_stay_on_the_gpu_until_the_round_ends(tmp_path, unit):
    job = f"strategy=fedadam privacy=dp privacy.tuning_steps=1 privacy.unit={unit} strategy.local_steps="
    one, three = (work_of_a_round(tmp_path / steps, job + steps, 6) for steps in "13")
    assert one["to the host"] == three["to the host"] and three["bmm"] > 2 * one["bmm"]


def test_unequal_sites_share_a_stack_on_a_gpu_until_most_of_it_would_be_padding(tmp_path, stack_sizes):
    sites = [community_graph(seed, nodes) for seed, nodes in enumerate((20, 25, 30, 40, 50, 60, 200, 2500))]
    with pretend_gpu():
        fedatlas.run(sites, *QUICK, *PLAIN, "strategy=fedadam", "device=cuda", output=tmp_path / "run", quiet=True)
    assert set(stack_sizes) == {4}


def test_whole_graphs_with_personal_ends_are_not_stacked(tmp_path, stack_sizes):
    with pretend_gpu():
        fedatlas.run(
            *molecules(tmp_path), "model.personal_ends=true", "device=cuda", output=tmp_path / "run", quiet=True
        )
    assert not stack_sizes


def test_a_strategy_that_reads_the_weights_gets_them_on_the_host(tmp_path):
    assert work_of_a_round(tmp_path / "run", "strategy=fedprox", 4)["weights to the host"]


@pytest.mark.parametrize(
    "job",
    [
        "strategy=fedstar model.personal_bias=true fraction=0.5 strategy.top_k=0.5",
        "strategy=flatland fraction=0.5",
        "strategy=feddk strategy.k=2 strategy.warmup_rounds=1",
        "strategy=fedpub",
        "strategy=fedmedian",
        "strategy=local aggregation=async",
    ],
)
def test_state_on_the_gpu_trains_as_on_the_cpu_and_resumes_exactly(tmp_path, job):
    class Stopping(Watcher):
        def round_done(self, record, rounds):
            if record.round == 3:
                raise Killed

    job = (*SMALL, *QUICK, *PLAIN, "sites=6", "rounds=5", "checkpoint_every=2", *job.split())
    with pretend_gpu():
        whole = launch([*job, "device=cuda", f"output={tmp_path / 'whole'}"])
        with pytest.raises(Killed):
            launch([*job, "device=cuda", f"output={tmp_path / 'run'}"], watcher=Stopping())
        resumed = launch([f"resume={tmp_path / 'run'}"])
    np.testing.assert_array_equal(site_weights(resumed), site_weights(whole))
    assert_alike(whole, launch([*job, f"output={tmp_path / 'cpu'}"]))


def run_on_gpu(folder, *job, memory=2**36):
    with pretend_gpu(memory=memory) as kernels:
        return launch([*SMALL, *QUICK, *PLAIN, "strategy=flatland", "sites=8", *job, f"output={folder}"]), kernels


def test_a_full_gpu_gets_smaller_stacks_and_no_state(tmp_path, monkeypatch, stack_sizes):
    roomy, _ = run_on_gpu(tmp_path / "roomy", "device=cuda")
    assert set(stack_sizes) == {8}
    stack_sizes.clear()
    monkeypatch.setattr(batches, "free_bytes", lambda device: 2**19)
    monkeypatch.setattr(devices, "free_bytes", lambda device: 2**19)
    monkeypatch.setattr(device_rows, "DeviceRow", type("Unused", (), {}))
    assert_alike(run_on_gpu(tmp_path / "full", "device=cuda")[0], roomy)
    assert 1 < max(stack_sizes) < 8


@pytest.mark.parametrize(("least_work", "device"), [(10**6, "cpu"), (10**4, "cuda")])
def test_auto_touches_the_gpu_only_for_enough_work(tmp_path, monkeypatch, least_work, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_fault_of", devices._fault_of.__wrapped__)
    monkeypatch.setattr(devices, "_LEAST_WORK", least_work)
    run, kernels = run_on_gpu(tmp_path / "run", "device=auto")
    assert {site.device for site in run.results.sites} == {device}
    assert bool(kernels) == bool(kernels["bmm"]) == (device == "cuda")


def test_paused_sites_get_their_own_results_and_are_limited_by_their_room():
    groups = []

    def doubled(items):
        groups.append(items)
        return [2 * item for item in items]

    def site(number):
        return lambda: number if number == 1 else lockstep.together(doubled, "same", number, 0.4) + number

    assert lockstep.side_by_side(list(map(site, range(6)))) == [0, 1, 6, 9, 12, 15]
    assert groups == [[0, 2, 3], [4, 5]]


def test_a_site_that_is_ahead_waits_for_the_others():
    groups = []

    def noted(items):
        groups.append(items)
        return items

    def site(count):
        return lambda: [lockstep.together(noted, key, key, 0) for key in [*"a" * count, "b"]]

    lockstep.side_by_side([site(1), site(3)])
    assert groups == [["a", "a"], ["a"], ["a"], ["b", "b"]]


def test_failed_work_fails_at_each_site_and_an_interrupt_unwinds_them_all():
    unwound = []

    def site(error):
        def fail(items):
            raise error

        def answer():
            try:
                lockstep.together(fail, 0, 0, 0)
            except RunError as caught:
                return str(caught)
            finally:
                unwound.append(True)

        return answer

    assert lockstep.side_by_side([site(RunError("no memory"))] * 2) == ["no memory"] * 2
    with pytest.raises(KeyboardInterrupt):
        lockstep.side_by_side([site(KeyboardInterrupt())] * 3)
    assert len(unwound) == 5


@pytest.mark.parametrize("job", ["strategy=fedadam", "strategy=feddk", "strategy=fedstar", "strategy=flatland"])
def test_a_site_with_no_graph_to_train_on_still_gets_the_shared_model(tmp_path, job):
    given = *molecules(tmp_path, (4, 20, 24)), "dataset.split=[0.1,0.4,0.5]", job, f"output={tmp_path / 'run'}"
    first, *others = launch(given).results.sites
    assert first.examples == 0 and all(site.test is not None for site in (first, *others))
