"""Each option has the effect that it is meant to have, in value or in direction."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from scipy.spatial.distance import cdist
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.utils import remove_self_loops, to_dense_adj, to_undirected

from fedatlas.registry import STRATEGIES
from fedatlas.strategies.fedstar.distances import DISTANCES, Summaries
from fedatlas.strategies.flatland.client import starting_k
from fedatlas.testing.runs import WatchedGrid, community_graph, graphs_run, site_weights, small_run
from tests.support import server_weights

ODD_ONE = "dataset.families=[small_world,small_world,small_world,bipartite]"
TWO_KINDS = "dataset.families=[small_world,bipartite]"
#: One site's one round, taken over by the server as it is.
ONE_ROUND = ("strategy=fedadam", "rounds=1", "model.dropout=0", "strategy.server_optimizer=average")
#: These act when a run is extended: see test_extend.py.
DRIFT_OPTIONS = {"memory", "drift_tolerance"}


def undirected_graph(seed):
    graph = community_graph(seed)
    graph.edge_index = to_undirected(remove_self_loops(graph.edge_index)[0])
    return graph


def edgeless_graph(x, y, training):
    """The first nodes train, and the others validate and test by turns."""
    nodes = torch.arange(len(y))
    held_out = {"val_mask": (nodes >= training) & (nodes % 2 == 0), "test_mask": (nodes >= training) & (nodes % 2 == 1)}
    return Data(x=x, y=y, edge_index=torch.zeros(2, 0, dtype=torch.long), train_mask=nodes < training, **held_out)


def start_and_step(folder, graph, *overrides):
    """The starting weights, and their change in one round."""
    still = ("strategy.server_optimizer=adam", "strategy.server_lr=1e-30")
    start, end = (server_weights(graphs_run(folder, [graph], *ONE_ROUND, *overrides, *more)) for more in (still, ()))
    return start, end - start


def watched(folder, *overrides, sites=4):
    grid = WatchedGrid(sites)
    return small_run(folder, f"sites={sites}", *overrides, grid=grid), grid


def in_round(grid, number):
    return sorted((one for one in grid.training() if one.request.header.round == number), key=lambda one: one.site)


def sharing(grid, number, name):
    """For each site of that round, the first site that was sent the same array."""
    sent = [one.request.arrays[name].tobytes() for one in in_round(grid, number)]
    return [sent.index(one) for one in sent]


def summaries(replies):
    return Summaries(*(np.stack([reply.arrays[name] for reply in replies]) for name in ("bands", "band_shares")))


def joining(grid, name):
    """The replies in which the sites first sent that array."""
    first = {one.site: one.reply for one in reversed(grid.exchanges) if name in one.reply.arrays}
    return [first[site] for site in sorted(first)]


def groups_of(run):
    """Numbered in order of appearance."""
    groups = [site.group for site in run.results.sites]
    return [list(dict.fromkeys(groups)).index(group) for group in groups]


def textbook_step(graph, start, *, sage=False, unit_rows=False, centre=False, balance=0, **training):
    """A round of a two-layer network of width 8, with dense matrices and torch's own optimisers."""
    x = functional.normalize(graph.x) if unit_rows else graph.x.sign() * graph.x.abs().log1p()
    x = x - x.mean(dim=0) if centre else x
    adjacency, eye = to_dense_adj(graph.edge_index, max_num_nodes=len(x))[0], torch.eye(len(x))
    degrees = adjacency.sum(dim=1, keepdim=True)
    mixes = (
        [adjacency / degrees.clamp(1), eye] if sage else [(adjacency + eye) / ((degrees + 1) * (degrees.T + 1)).sqrt()]
    )
    labels = graph.y[graph.train_mask]

    def loss(values):
        hidden = x
        for outputs in (8, 3):
            size = hidden.shape[1] * len(mixes) * outputs
            weights, bias, values = values.split([size, outputs, len(values) - size - outputs])
            parts = (hidden @ weights.view(hidden.shape[1], -1)).split(outputs, dim=1)
            logits = sum(mix @ part for mix, part in zip(mixes, parts, strict=True)) + bias
            hidden = logits.relu()
        return functional.cross_entropy(logits[graph.train_mask], labels, labels.bincount().float() ** -balance)

    return descend(loss, torch.tensor(start), **training)


def descend(loss, start, *, optimiser=torch.optim.SGD, rate=1.0, steps=1, decay=5e-4, mu=0):
    values = start.clone().requires_grad_()
    optimiser = optimiser([values], lr=rate, weight_decay=decay)
    for _ in range(steps):
        optimiser.zero_grad()
        (loss(values) + mu / 2 * (values - start).square().sum()).backward()
        optimiser.step()
    return (values.detach() - start).numpy()


@pytest.mark.parametrize(
    ("options", "textbook"),
    [
        ("", {}),
        ("strategy.local_lr=0.3", {"rate": 0.3}),
        ("strategy.local_steps=3", {"steps": 3}),
        ("strategy.local_optimizer=adam strategy.local_lr=0.03", {"optimiser": torch.optim.Adam, "rate": 0.03}),
        ("weight_decay=0", {"decay": 0}),
        ("weight_decay=0.1", {"decay": 0.1}),
        ("class_balance=1", {"balance": 1}),
        ("model=sage", {"sage": True}),
        ("model.centre=true", {"centre": True}),
        ("model.scaling=unit_rows", {"unit_rows": True}),
        (
            "strategy=fedprox strategy.mu=0.5 strategy.local_optimizer=sgd",
            {"mu": 0.5, "rate": 0.03, "steps": 2},
        ),
    ],
)
def test_local_training_follows_the_textbook(tmp_path, options, textbook):
    graph = undirected_graph(0)
    start, step = start_and_step(tmp_path, graph, *options.split())
    np.testing.assert_allclose(step, textbook_step(graph, start, **textbook), atol=2e-6)


@pytest.mark.parametrize("rate", [0.02, 0.05])
def test_the_servers_adam_first_moves_each_weight_by_its_rate(tmp_path, rate):
    graph = undirected_graph(0)
    _, update = start_and_step(tmp_path, graph)
    _, step = start_and_step(tmp_path, graph, "strategy.server_optimizer=adam", f"strategy.server_lr={rate}")
    np.testing.assert_allclose(step, rate * np.sign(update), atol=rate / 100)


def test_top_k_keeps_the_largest_changes(tmp_path):
    whole, kept = (start_and_step(tmp_path, undirected_graph(0), f"strategy.top_k={share}")[1] for share in (1, 0.3))
    least = np.sort(np.abs(whole))[-math.ceil(0.3 * len(whole))]
    np.testing.assert_array_equal(kept, np.where(np.abs(whole) >= least, whole, 0))


@pytest.mark.parametrize("rate", [0.25, 0.5])
@pytest.mark.parametrize("option", ["model.input_dropout", "model.dropout"])
def test_dropout_silences_its_share_of_the_units(tmp_path, option, rate):
    """With one training node, the weights out of a dropped unit get no gradient."""
    columns, width = (2000, 8) if "input" in option else (1, 4000)
    graph = edgeless_graph(torch.ones(5, columns), torch.tensor([0, 1, 0, 0, 1]), training=1)

    def learning(rate):
        _, step = start_and_step(tmp_path, graph, "weight_decay=0", f"model.width={width}", f"{option}={rate}")
        rows = (
            step[: columns * width].reshape(columns, width)
            if "input" in option
            else step[2 * width : -2].reshape(-1, 2)
        )
        return rows.any(axis=1).sum()

    assert learning(rate) / learning(0) == pytest.approx(1 - rate, abs=0.04)


def test_a_personal_bias_fits_each_sites_own_class(tmp_path):
    graphs = [edgeless_graph(torch.ones(12, 2), torch.full((12,), label), training=4) for label in (0, 1)]
    shared, personal = (
        graphs_run(tmp_path, graphs, "strategy=fedadam", "rounds=20", "strategy.personal_lr=0.1", option)
        for option in ("model.personal_bias=false", "model.personal_bias=true")
    )
    assert (shared.results.test.mean, personal.results.test.mean) == (0.5, 1)


def test_personal_weights_first_move_by_their_own_rate(tmp_path):
    slow, fast = (
        small_run(tmp_path, "strategy=fedper", "rounds=1", f"strategy.personal_lr={rate}") for rate in (0.01, 0.1)
    )
    gaps = np.abs(site_weights(fast) - site_weights(slow))
    assert gaps[gaps > 0] == pytest.approx([0.09] * 4 * 9 * 3, abs=1e-3)


@pytest.mark.parametrize("privacy", ["privacy=off", "privacy=dp privacy.test_noise_seed=1"])
def test_weight_decay_warms_up_from_nothing(tmp_path, privacy):
    def weights(rounds, *decay):
        job = ("strategy=fedadam", *privacy.split(), "eval_every=9", f"rounds={rounds}")
        return server_weights(small_run(tmp_path, *job, *decay))

    warming = ("weight_decay=0.2", "weight_decay_warmup=4")
    np.testing.assert_array_equal(weights(1, *warming), weights(1, "weight_decay=0"))
    np.testing.assert_array_equal(weights(2, *warming), weights(2, "weight_decay=0.05", "weight_decay_warmup=1"))
    assert np.linalg.norm(weights(2, *warming)) < np.linalg.norm(weights(2, "weight_decay=0"))


@pytest.mark.parametrize("k", [2, 3])
def test_ifca_offers_k_models(tmp_path, k):
    _, grid = watched(tmp_path, "strategy=ifca", "rounds=1", f"strategy.k={k}")
    assert {len(np.unique(one.request.arrays["models"], axis=0)) for one in grid.training()} == {k}


@pytest.mark.parametrize(
    ("option", "count"),
    [
        ("strategy.k=auto", 3),
        ("strategy.k=1", 1),
        ("strategy.k=2", 2),
        ("strategy.max_k=2", 2),
        ("strategy.probe_margin=1", 1),
    ],
)
def test_feddks_count_of_clusters_among_three_kinds_of_site(tmp_path, option, count):
    graphs = [community_graph(seed, shift=seed % 3) for seed in range(6)]
    groups = groups_of(graphs_run(tmp_path, graphs, "strategy=feddk", "strategy.server_lr=0.1", option))
    assert (len(set(groups)), groups[:3]) == (count, groups[3:])


def test_feddks_descriptor_has_a_row_for_all_and_for_each_class(tmp_path):
    _, grid = watched(tmp_path, "strategy=feddk", "rounds=1", "strategy.k=1", "strategy.descriptor_width=5")
    assert {reply.arrays["descriptor"].shape for reply in joining(grid, "descriptor")} == {(1 + 3, 5)}


@pytest.mark.parametrize("warmup", [0, 2])
def test_feddk_trains_one_model_until_the_warmup_ends(tmp_path, warmup):
    _, grid = watched(tmp_path, "strategy=feddk", "rounds=8", "strategy.k=2", f"strategy.warmup_rounds={warmup}")
    # The clusters start as copies, so their models differ a round later.
    assert [len(set(sharing(grid, number, "model"))) for number in range(1, 9)] == [1] * (warmup + 1) + [2] * (
        7 - warmup
    )


@pytest.mark.parametrize("every", ["null", 1])
def test_feddk_reclusters_around_the_sampled_sites(tmp_path, every):
    job = ("strategy=feddk", "rounds=8", "strategy.k=3", "fraction=0.4", f"strategy.recluster_every={every}")
    run, grid = watched(tmp_path, *job, "strategy.compare=descriptors", sites=10)
    descriptors = np.stack([reply.arrays["descriptor"].ravel() for reply in joining(grid, "descriptor")])
    groups = np.array(groups_of(run))

    def centred_on(sites):
        centres = [descriptors[sites][groups[sites] == group].mean(axis=0) for group in np.unique(groups[sites])]
        return np.array_equal(cdist(descriptors, centres).argmin(axis=1), groups)

    assert centred_on([one.site for one in in_round(grid, 8)]) == (every == 1)


@pytest.mark.parametrize(("share", "others"), [("structure", 0), ("all", 17 * 8 + 9 * 3 + 16 * 3)])
def test_fedstar_shares_an_encoder_of_its_width(tmp_path, share, others):
    _, grid = watched(tmp_path, "strategy=fedstar", "rounds=1", f"strategy.share={share}", "strategy.width=16")
    assert {one.reply.arrays["bands"].shape[1] for one in grid.training()} == {16}
    assert {one.reply.arrays["update"].size for one in grid.training()} == {9 * 16 + 32 * 16 + others}


@pytest.mark.parametrize(("distance", "tolerance"), [*((name, 1) for name in DISTANCES), ("dtw", 1.5), ("dtw", "null")])
def test_fedstar_weighs_a_site_by_its_distance_from_the_prototype(tmp_path, distance, tolerance):
    even_attention = ("strategy=fedstar", "rounds=1", "strategy.groups=1", "strategy.temperature=1e6")
    options = (f"strategy.distance={distance}", f"strategy.outlier_tolerance={tolerance}")
    run, grid = watched(tmp_path, *even_attention, ODD_ONE, *options)
    weights = np.ones(4)
    if tolerance != "null":
        for sites in map(summaries, (joining(grid, "bands"), [one.reply for one in in_round(grid, 1)])):
            gaps = DISTANCES[distance](sites, sites.centre(weights))
            weights = ((tolerance * np.median(gaps) / gaps) ** 2).clip(0.05, 1)
        assert weights.argmin() == 3
    assert [site.details["weight"] for site in run.results.sites] == pytest.approx(weights, abs=1e-3)


@pytest.mark.parametrize(
    ("option", "groups"),
    [("strategy.groups=auto", [0, 1, 0, 1]), ("strategy.groups=1", [0] * 4), ("strategy.max_groups=1", [0] * 4)],
)
def test_fedstars_groups_among_two_kinds_of_site(tmp_path, option, groups):
    assert groups_of(small_run(tmp_path, "strategy=fedstar", "rounds=1", TWO_KINDS, option)) == groups


@pytest.mark.parametrize("every", [2, 3])
def test_fedstar_moves_a_changed_site_when_it_next_regroups(tmp_path, every):
    def last_site_turns_like_the_one_before(site, request, reply):
        if site == 5 and "update" in reply.arrays:
            return grid.training(4)[-1].reply
        return None

    grid = WatchedGrid(6, last_site_turns_like_the_one_before)
    job = ("strategy=fedstar", "sites=6", "strategy.groups=2", TWO_KINDS)
    small_run(tmp_path, *job, f"strategy.regroup_every={every}", grid=grid)
    assert [sharing(grid, number, "prototype")[5] for number in range(1, 5)] == [1] * (every - 1) + [0] * (5 - every)


def test_fedstars_groups_part_in_proportion_to_the_blend(tmp_path):
    def gap(blend):
        job = ("strategy=fedstar", "rounds=1", "strategy.server_optimizer=average", TWO_KINDS)
        first, second = np.split(server_weights(small_run(tmp_path, *job, f"strategy.blend={blend}")), 2)
        return first - second

    whole = gap(1)
    assert np.abs(whole).max() > 0.01
    for blend in (0, 0.25):
        np.testing.assert_allclose(gap(blend), blend * whole, atol=1e-6)


def test_fedstars_pull_keeps_its_groups_together(tmp_path):
    def gap(pull):
        job = ("strategy=fedstar", "rounds=1", "strategy.server_optimizer=average", TWO_KINDS)
        return np.subtract(*np.split(server_weights(small_run(tmp_path, *job, f"strategy.pull={pull}")), 2))

    assert np.abs(gap(0)).max() > 0.002
    np.testing.assert_allclose(gap(0.75), 0.25 * gap(0), atol=1e-6)


def test_fedstars_kl_term_draws_features_to_the_prototype_and_softens_with_temperature(tmp_path):
    def scatter(weight, temperature):
        job = ("strategy=fedstar", "strategy.groups=1")
        _, grid = watched(tmp_path, *job, f"strategy.kl_weight={weight}", f"strategy.temperature={temperature}")
        return np.mean([one.reply.arrays["quality"][2] for one in in_round(grid, 4)])  # within the degree bands

    sharp, soft, none = scatter(30, 0.5), scatter(30, 2), scatter(0, 2)
    assert sharp < 0.95 * soft
    assert soft < 0.95 * none


def test_fedstars_norm_term_holds_the_features_length_in_range(tmp_path):
    def excess(weight):
        job = ("strategy=fedstar", "rounds=12", "strategy.server_lr=0.1", "strategy.kl_weight=0")
        run = small_run(tmp_path, *job, f"strategy.norm_weight={weight}")
        norms = np.array([site.details["structure_norm"] for site in run.results.sites])
        return np.abs(norms - norms.clip(0.8, 1.2)).mean()

    assert excess(1) < 0.25 * excess(0)


@pytest.mark.parametrize("rate", [0, 0.5])
def test_fedstars_attention_leaves_the_identity_at_its_rate(tmp_path, rate):
    run = small_run(tmp_path, "strategy=fedstar", "rounds=1", "strategy.width=16", f"strategy.attention_lr={rate}")
    attention = load_file(run.folder / "checkpoints" / "final.safetensors")["strategy.attention"]
    assert np.abs(attention - np.eye(16)).max() == pytest.approx(rate / 16, abs=1e-5)


@pytest.mark.parametrize(("after", "energy"), [(1, 0.3), (1, 0.99), (2, 0.99)])
def test_fedstars_pca_starts_on_time_with_the_fewest_components(tmp_path, after, energy):
    options = ("strategy.pca=true", f"strategy.pca_after={after}", f"strategy.pca_energy={energy}")
    _, grid = watched(tmp_path, "strategy=fedstar", *options)
    sites = summaries([one.reply for one in in_round(grid, after)])
    variances = np.linalg.eigvalsh(np.cov(sites.bands[sites.shares > 0].T))[::-1]
    fewest = 1 + (variances.cumsum() < energy * variances.sum()).sum()
    assert [one.reply.arrays["bands"].shape[1] for one in grid.training(0)] == [128] * after + [fewest] * (4 - after)


def curvature_after_a_round(folder, graph, *options):
    return graphs_run(folder, [graph], "strategy=flatland", "rounds=1", *options).results.sites[0].details["curvature"]


@pytest.mark.parametrize("start", ["forman", "augmented_forman", "constant"])
def test_flatlands_space_starts_from_the_graphs_curvature(tmp_path, start):
    graph = undirected_graph(0)
    adjacency, (sources, targets) = to_dense_adj(graph.edge_index)[0], graph.edge_index
    forman = 4 - 2 * adjacency.sum(dim=1)[sources].mean().item()
    triangles = (adjacency @ adjacency)[sources, targets].mean().item()
    k = {"forman": starting_k(forman), "augmented_forman": starting_k(forman + 3 * triangles), "constant": 1}[start]
    options = (f"strategy.curvature={start}", "strategy.learn_curvature=false")
    assert curvature_after_a_round(tmp_path, graph, *options) == pytest.approx(-1 / k, rel=1e-5)


def test_flatland_learns_its_curvature_at_the_personal_rate(tmp_path):
    options = ("strategy.curvature=constant", "strategy.learn_curvature=true")
    slow, fast = (
        1 + curvature_after_a_round(tmp_path, undirected_graph(0), *options, f"strategy.personal_lr={rate}")
        for rate in (0.001, 0.01)
    )
    assert fast / slow == pytest.approx(10, rel=0.05)


def test_every_strategy_option_is_set_by_a_test():
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_*.py"))
    options = {name for settings in STRATEGIES.values() for name in settings.model_fields}
    assert options - set(re.findall(r"strategy\.(\w+)=", tests)) <= {"name", *DRIFT_OPTIONS}
