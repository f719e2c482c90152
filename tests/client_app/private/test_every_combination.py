"""Whatever the data, unit, learner and strategy, one unit moves all that leaves a site by at most its sensitivity.

A site and its neighbours answer the same requests from their raw files. Each sum that a neighbour is about to noise is
measured against the site's own, and then replaced by it. With the noise fixed, the replies must then be equal, so
nothing else of the data has left.
"""

import itertools
from collections import deque
from functools import cache, partial

import numpy as np
import pytest
import torch

from fedatlas.client_app.dp import gradients, release
from fedatlas.client_app.dp.data_rules import dataset_to_load, refuse_unfit
from fedatlas.client_app.dp.track import noised_score
from fedatlas.client_app.learners import sums
from fedatlas.client_app.learners.base import Turn
from fedatlas.client_app.loaded_site import LoadedSite, spec_for
from fedatlas.client_app.privacy_context import PrivacyContext
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError
from fedatlas.features.across.received import Received
from fedatlas.features.across.totals import Cells, Table
from fedatlas.features.transactions.log import Log
from fedatlas.models.topology import NUM_BANDS
from fedatlas.privacy.masks import JobSecret, Masks
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.protocol.messages import Cohort, JobKey, Peer, Request, RequestHeader, RequestType
from fedatlas.registry import STRATEGIES, parse_settings
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.privacy import UNITS
from fedatlas.solvers import build_solver
from tests.client_app.private import neighbours
from tests.privacy_support import JOB, MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MOST_TRAIN = ("dataset.train_share=0.9", "dataset.val_share=0.02")
ALL_TRAIN = ("dataset.split=[1,0,0]",)
#: How each kind of data is written, and the overrides that read it.
KINDS = {
    "accounts": (neighbours.accounts, ("dataset=tables", *MOST_TRAIN)),
    "hospital": (neighbours.hospital, ("dataset=tables", *MOST_TRAIN)),
    "amounts": (partial(neighbours.hospital, task="regression"), ("dataset=tables", *MOST_TRAIN)),
    "several labels": (partial(neighbours.hospital, task="multilabel"), ("dataset=tables", *MOST_TRAIN)),
    "survival": (partial(neighbours.hospital, task="survival"), ("dataset=tables", *MOST_TRAIN)),
    "database": (neighbours.database, ("dataset=tables", *MOST_TRAIN)),
    "log": (neighbours.log, ("dataset=transactions", "model=perceptron")),
    "images": (neighbours.images, ("dataset=images", *ALL_TRAIN)),
    "graphs": (neighbours.graphs, ("dataset=tu", *ALL_TRAIN)),
    "interactions": (neighbours.interactions, ("dataset=interactions", *ALL_TRAIN)),
    "triples": (neighbours.triples, ("dataset=triples", *ALL_TRAIN)),
    "events": (neighbours.events, ("dataset=events",)),
}
#: Their learners and strategies get inputs of the same form as from accounts, which have every unit but `entity`.
LIKE_ACCOUNTS = ("hospital", "amounts", "several labels", "survival", "database")
#: One model for each way in which a unit's contribution is found. `graphsage` stands for every PyG module.
LEARNERS = ("perceptron", "gcn", "sage", "lorentz", "cnn", "graphsage", "trees", "linear", "rules")
CELLS = Cells(64, key=bytes(32), hashes=1)
_NOISES = itertools.count()


@pytest.fixture(scope="module")
def folders_of(tmp_path_factory):
    return cache(lambda kind: KINDS[kind][0](tmp_path_factory.mktemp("neighbours")))


def accepted(kind, unit, folder):
    """The settings of each learner and strategy that may run. Strategies that differ only at the server count once."""
    job = ["privacy=dp", "strategy=fedadam", "sites=3", "rounds=3", "device=cpu", "privacy.test_noise_seed=0"]
    try:
        usual = compose_settings([*job, *KINDS[kind][1], f"privacy.unit={unit}"], {"dataset.sites": [str(folder)]})
    except ConfigError:
        return
    values, seen = usual.model_dump(mode="json"), set()
    values["across"] = {"sums": (kind, unit) == ("log", "transaction")}
    values["privacy"]["clip"] = 0.01  # so that every contribution is cut, and none passes for being small
    shape = {key: values["model"][key] for key in ("layers", "head", "root", "centre", "batch_norm", "dropout")}
    for learner, strategy in itertools.product(LEARNERS, sorted(STRATEGIES.built_in)):
        changes = {
            "model": shape | {"name": learner, "width": 4, "head": True},
            "strategy": {"name": strategy, "local_steps": 1, "local_optimizer": "sgd"},
        }
        # With masks and a noised score wherever they are accepted.
        for masked, scored in itertools.product((len(seen) % 2, False), (True, False)):
            privacy = {"metrics": scored} | ({"aggregation": "secure", "colluders": "half"} if masked else {})
            try:
                settings = parse_settings(values | changes | {"privacy": values["privacy"] | privacy})
            except ConfigError:
                continue
            if (site_side := (learner, settings.form.client_class, settings.strategy.shared_roles())) not in seen:
                seen.add(site_side)
                yield settings
            break


def loaded(settings, folder):
    dataset = dataset_to_load(settings).model_copy(update={"sites": (str(folder),)})
    data = sources.load_site(dataset, Place(0, 1, settings.seed, folder))
    refuse_unfit(settings, data)
    return LoadedSite(dataset, Place(0, 1, settings.seed, folder), data)


def hostile_offers(settings, learner, data):
    """Weights, trees or coefficients that no honest server would send."""
    rng = np.random.default_rng(0)
    if settings.describe:
        return [{}]
    if settings.model.by_gradient:
        offer = {"model": rng.normal(0, 0.5, learner.trainer.parameters.shared_size).astype(np.float32)}
        prototype = rng.normal(size=(NUM_BANDS, settings.strategy.structure_width() or 1)).astype(np.float32)
        return [offer | {"prototype": prototype, "prototype_bands": np.ones(NUM_BANDS, bool)}]
    solver = build_solver(settings, spec_for(settings, data))
    offers, values = [], solver.start()
    for _ in range(settings.rounds):
        offers.append({"model": values.copy()})
        solver.take(values, rng.normal(size=solver.sums_size(values)), 1)
        if settings.model.name == "rules":
            continue
        free = solver.trees(values).leaves if settings.model.name == "trees" else solver.state(values).point
        free[:] = rng.normal(0, 2 if settings.model.name == "trees" else 0.3, free.shape)
    return offers


def hear_totals(site):
    """The same totals at a site and its neighbours, of which each has added other noise. None of that may leave."""
    totals, own_noise = np.random.default_rng(0).integers(-20, 40, (9, 64)), np.random.default_rng(next(_NOISES))
    table = Table("frauds", CELLS, 7, 2817, totals, own_noise.integers(-20, 20, totals.shape))
    site.data.cross_site.apply(Received((table,)))


def all_that_leaves(settings, site):
    store, replies = MemoryStore(), []
    if settings.across.sums:
        hear_totals(site)
    learner = site.new_learner(settings, None)

    def turn(kind, arrays, number):
        header = RequestHeader(type=kind, job=JOB, round=number)
        context = PrivacyContext(settings, header, None, simulated=True)
        context.attach("site", None, joined=True)
        if settings.is_masked and kind is RequestType.TRAIN:
            peer = Peer(name="site", key=JobKey(public="0" * 64, signature="0" * 128))
            context.masks = Masks(JobSecret(JOB, "", "site", b""), number, Cohort(peers=(peer,) * 3), "", 1)
        return Turn(Request(header, arrays), context, store)

    replies.append(learner.join(joining := turn(RequestType.JOIN, {}, 0), None))
    for key, value in joining.state.items():
        store.put(key, value)
    for number, offer in enumerate(hostile_offers(settings, learner, site.data), 1):
        replies.append(learner.answer_round(turn(RequestType.TRAIN, offer, number)).arrays)
    if settings.privacy.metrics and settings.strategy.shared_roles():
        replies.append(noised_score(learner.trainer))
    if settings.across.sums:
        counts = site.data.cross_site.log.table("frauds", CELLS, 7, 2817, 2826)
        assert counts.any()
        replies.append({"frauds": joining.context.mechanism.noised_counts(counts, 3)})
    return replies


@pytest.fixture
def largest_move(monkeypatch):
    """A function that gives the most that any neighbour moves any sum, as a share of the sum's sensitivity."""
    draw, own, theirs = GaussianMechanism._draw, [], []

    def measured(mechanism, purpose, exact, sensitivity):
        if own and own[-1] is None:
            theirs.append(float((exact - (first := own[len(theirs) % (len(own) - 1)])).double().norm()) / sensitivity)
            exact.copy_(first)
        else:
            own.append(exact.clone())
        return draw(mechanism, purpose, exact, sensitivity)

    def compare(settings, site, others):
        own.clear()
        theirs.clear()
        expected = all_that_leaves(settings, site)
        own.append(None)
        for other in others:
            np.testing.assert_equal(all_that_leaves(settings, other), expected)
        assert np.isfinite(theirs).all()
        return max(theirs, default=0)

    monkeypatch.setattr(GaussianMechanism, "_draw", measured)
    # The degree histogram's bound is for one order of the edges, so all sites take theirs in the order of the ids.
    monkeypatch.setattr(Noise, "uniform", lambda _, count: torch.arange(count) / max(count, 1))
    return compare


def moves_of_each(kind, unit, folders, largest_move, *, every_pair=True):
    """By learner and strategy, of those that share anything. It is empty if the unit is refused.

    Without `every_pair`, each learner meets one strategy, and under the next unit it meets the next.
    """
    moves, (base,) = {}, folders.get(f"{unit} base", folders["base"])
    load = cache(lambda folder: loaded(settings, folder))
    sharing = (one for one in accepted(kind, unit, base) if one.strategy.shared_roles())
    for turn, (_, of_learner) in enumerate(itertools.groupby(sharing, lambda one: one.model.name), UNITS.index(unit)):
        in_turn = deque(of_learner)
        in_turn.rotate(turn)
        for settings in in_turn:
            try:
                load(base).new_learner(settings, None)
            except ConfigError:
                continue
            moves[settings.model.name, settings.strategy.name] = largest_move(
                settings, load(base), map(load, folders[unit])
            )
            if not every_pair:
                break
    return moves


@pytest.mark.parametrize("kind", KINDS)
def test_one_unit_moves_all_that_leaves_by_at_most_its_sensitivity(kind, folders_of, largest_move):
    for unit in UNITS:
        every_pair = kind not in LIKE_ACCOUNTS or (kind, unit) == ("hospital", "entity")
        moves = moves_of_each(kind, unit, folders_of(kind), largest_move, every_pair=every_pair)
        assert bool(moves) == (unit in folders_of(kind)), unit
        assert {name: move for name, move in moves.items() if move > 1.0001} == {}, unit
        assert not moves or max(moves.values()) > 0.02, unit


@pytest.mark.parametrize(
    "kind", [kind for kind, (_, read) in KINDS.items() if read[0].endswith(("=tables", "transactions"))]
)
def test_one_unit_moves_a_description_by_at_most_its_sensitivity(kind, folders_of, largest_move):
    folders = folders_of(kind)
    for unit in (unit for unit in UNITS if unit in folders):
        (base,) = folders.get(f"{unit} base", folders["base"])
        job = ["privacy=dp", "strategy=fedadam", "rounds=1", "privacy.test_noise_seed=0", f"privacy.unit={unit}"]
        given = {"dataset.sites": [str(base)], "describe.schema_hash": "0" * 64, "strategy.local_steps": 1}
        settings = compose_settings([*job, *KINDS[kind][1], "model=perceptron"], given)
        others = [loaded(settings, folder) for folder in folders[unit]]
        assert largest_move(settings, loaded(settings, base), others) <= 1.0001, unit


def test_control_learners_that_forget_the_unit_fail(folders_of, largest_move, monkeypatch):
    for module in (gradients, release, sums):
        monkeypatch.setattr(module, "owners_of", lambda split, unit: None)
    moves = moves_of_each("hospital", "entity", folders_of("hospital"), largest_move, every_pair=False)
    assert {"perceptron", "trees", "linear"} <= {learner for learner, _ in moves}
    assert min(moves.values()) > 10


def test_control_joint_training_on_totals_less_the_sites_own_noise_fails(folders_of, largest_move, monkeypatch):
    honest = Log.apply
    monkeypatch.setattr(Log, "apply", lambda log, got: honest(log, Received((got.tables[0].less_own_noise(),))))
    moves = moves_of_each("log", "transaction", folders_of("log"), largest_move, every_pair=False)
    assert max(move for (learner, _), move in moves.items() if learner == "rules") > 10
