"""A server tries every setting that it may set on two sites that differ in one unit, and cannot tell them apart."""

import copy
import itertools
import logging
import shutil
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch

from fedatlas.client_app import host, site
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.datasets import sources
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.transactions.log import Log
from fedatlas.models import memory
from fedatlas.models.build import build_network
from fedatlas.models.flat import FlatParameters
from fedatlas.models.topology import NUM_BANDS
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.receipts import LedgerKey
from fedatlas.protocol.messages import Request, RequestHeader, RequestType
from fedatlas.registry import MODELS, STRATEGIES, parse_settings
from fedatlas.schema.definition import Schema
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.allow_list import SERVER_MAY_SET
from fedatlas.settings.privacy import UNITS
from fedatlas.solvers import build_solver
from tests.client_app.neighbours import WRITERS, make_pair
from tests.deploy_support import RealGrid, launch, pin_all

SMALL = ("privacy=dp", "privacy.tuning_steps=1", "rounds=2", "model.width=8", "compare_alone=false", "strategy=fedadam")
HUGE = 1e30


def each(key, *values):
    return [{key: value} for value in values]


def together(section, **values):
    return {f"{section}.{key}": value for key, value in values.items()}


#: These touch the data, so each is tried on every kind of data that has its keys.
ON_EVERY_KIND = [
    *each("privacy.unit", *UNITS),
    *each("dataset.split", [1e-9, 0, 0], [1, 0, 0]),
    *each("dataset.train_share", 1e-9, 0.79),
    *each("dataset.cutoffs", ["2024-01-26", "2024-01-26"], ["1990-01-01", "1990-01-02"], ["1", "2"]),
    *each("dataset.as_of", "2024-01-26", "2100-01-01"),
    *each("dataset.windows", 2, 1000),
    {"dataset.val_share": 0, "dataset.alert_budget": 1e-9, "dataset.metric": "accuracy"},
    {"dataset.start": "2024-01-26"},
    {"dataset.legacy_reading": True},
    {"dataset.window": 2, "dataset.recent": 1},
    {"dataset.scored_queries": 1, "dataset.metric": "hits_at_10"},
    {"dataset.name": "../another", "seed": 2**32 - 1, "sample_above": 1, "fanout": 1, "batch_size": 1},
    {"privacy.metrics": True, "privacy.metrics_share": 0.4},
]
#: These take the kinds of data in turn. Most values lie at an end of their range.
IN_TURN = [
    *each("dataset.kind", "tables", "transactions"),
    *each("task.name", "classification", "regression", "link_prediction"),
    *each("model.name", *MODELS.built_in),
    *each("strategy.name", *STRATEGIES.built_in),
    {"sites": 100_000, "rounds": 1, "fraction": 0.01, "eval_every": 1, "patience": 1, "adapt": ["weight_decay"]},
    {"lr_decay": 1, "weight_decay": 0, "weight_decay_warmup": 1000, "class_balance": 1, "batch_size": 10**9},
    {"aggregation": "async", "buffer": 0.01, "staleness_power": 10, "compare_alone": True, "alone_lr": HUGE},
    {"weight_decay": HUGE},
    {"earlier_job": "0123456789"},
    {"earlier_job": "0123456789", "refresh": "anywhere"},
    together("runtime", name="deployed", operator="someone", cache_gb=0),
    together("model", width=2, layers=5, head=True, root=True, dropout=0.99, input_dropout=0.99, vote=100),
    together("model", name="gcn", layers=1, neighbours=False, personal_bias=True, personal_head=True),
    together("model", personal_ends=True, batch_norm=True),
    *each("model.scaling", "unit_rows", "signed_log", "auto"),
    together("model", name="gat", heads=1, personal=["*bias"]),
    together("model", name="trees", max_depth=1, learning_rate=1, l2=1e-3),
    together("model", name="linear", knots=True),
    together("model", name="trees", kept_trees=2) | {"earlier_job": "0123456789"},
    together("strategy", local_optimizer="adam", local_steps=3, top_k=0.01, server_optimizer="average"),
    together("strategy", local_lr=HUGE, server_lr=HUGE),
    together("strategy", name="fedper", personal_lr=HUGE),
    together("strategy", name="feddk", k=1, max_k=2, descriptor_width=8, warmup_rounds=1, recluster_every=1),
    together("strategy", name="feddk", probe_rounds=1, probe_sites=2, probe_margin=0, compare="labels"),
    together("strategy", name="fedstar", share="all", width=4, distance="cosine", groups=1, max_groups=2),
    together("strategy", name="fedstar", share="structure", regroup_every=1, blend=1, pull=1, attention_lr=1),
    together("strategy", name="fedstar", kl_weight=HUGE, norm_weight=HUGE, temperature=100, outlier_tolerance=100),
    together("strategy", name="fedstar", memory=1, drift_tolerance=100, pca=True, pca_energy=0.1, pca_after=2),
    together("strategy", name="flatland", curvature="augmented_forman", learn_curvature=False),
    together("strategy", name="fedprox", mu=HUGE),
    together("strategy", name="fedtrimmedavg", beta=0.4),
    together("strategy", name="krum", malicious=0, keep=2),
    together("privacy", epsilon=0.01, delta=1e-12, clip=1e6, negative_weight=1e-6, sample_rate=0.5),
    together("privacy", epsilon=1e6, clip=1e-3, summary_share=0.5, declared_size=1, tuning_steps=2),
    together("privacy", open=["unit", "delta"]),
    together("privacy", planned_rounds=1000, spare_attempts=0, gain_share=0.2),
]
#: These have no private form, so the site refuses them before it opens its files.
NEVER_PRIVATE = [
    {"model.centre": True},
    together("strategy", name="fedpub", tau=100, mask_lr=1, sparsity=1),
    together("strategy", name="fedgta", threshold=0, hops=1, moments=1),
    together("privacy", name="blog-noise", update_std=0, structure_scale=0),
    together("privacy", name="off"),
    {"companions": ["linear"]},
]
#: These need a cohort, so the whole server runs them.
JOINT_JOBS = [
    ("triples", "privacy.aggregation=secure", "privacy.colluders=0"),
    ("log", "across.sums=true", "across.cells=2", "across.period=1", "across.counts=true", "across.share=0.5"),
    ("log", "across.sums=true", "across.cells=2", "across.denoise=false"),
    ("accounts", "across.edges=summaries"),
    ("accounts", f"describe.schema_hash='{'0' * 64}'", "describe.by=null", "rounds=1", "strategy.local_steps=1"),
]
_jobs = (f"{number:08x}" for number in itertools.count())


def usual_job(data):
    _, kind, unit = WRITERS[data]
    return [f"dataset={kind}", *SMALL, f"privacy.unit={unit}"]


@cache
def usual_settings(data):
    values = compose_settings(usual_job(data)).model_dump(mode="json")
    return values | {"privacy": values["privacy"] | {"open": []}}


def changed(data, case):
    """A new name starts its section afresh."""
    values = copy.deepcopy(usual_settings(data))
    for key, value in case.items():
        section, _, name = key.rpartition(".")
        if key in ("task.name", "model.name", "strategy.name", "privacy.name"):
            values[section] = {"width": 8} if section == "model" else {}
        (values[section] if section else values)[name] = value
    if values["strategy"]["name"] == "flatland":
        values["model"] = {"name": "lorentz", "width": 8}
    return values


def valid_settings(data, case):
    """Under the data's usual unit, or else under `site`. None if the case does not fit the data."""
    for values in (changed(data, case), changed(data, {"privacy.unit": "site", **case})):
        with suppress(ConfigError):
            parse_settings(values)
            return values
    return None


@cache
def jobs():
    """By kind of data: each case that it gets, with its settings."""
    found, kinds = {data: [] for data in WRITERS}, list(WRITERS)
    for turn, case in enumerate([*ON_EVERY_KIND, *IN_TURN]):
        in_turn = kinds[turn % len(kinds) :] + kinds[: turn % len(kinds)]
        valid = ((data, values) for data in in_turn if (values := valid_settings(data, case)))
        for data, values in valid if case in ON_EVERY_KIND else itertools.islice(valid, 1):
            found[data].append((case, values))
    return found


def first_offer(values, spec):
    settings = parse_settings(values)
    if not settings.model.by_gradient:
        return {"model": build_solver(settings, spec).start()}
    network = build_network(settings.model, spec, settings.strategy.structure_width(), settings.seed)
    model = FlatParameters(network, settings.strategy.shared_roles(), torch.device("cpu")).shared.detach().numpy()
    if settings.strategy.name != "fedstar":
        return {"model": model}
    prototype = np.ones((NUM_BANDS, settings.strategy.width), np.float32)
    return {"model": model, "prototype": prototype, "prototype_bands": np.ones(NUM_BANDS, bool)}


def seen_in(reply):
    """All of a reply but its noised values and its random keys."""
    header = reply.header.model_dump(exclude={"key", "receipt"}, exclude_none=True)
    return header, {name: (array.shape, array.dtype.name) for name, array in reply.arrays.items()}


def transcript(folder, values, see=seen_in):
    """A job with a sound model and a wild one. It ends with the ledger's entries, whose count a receipt shows."""
    real, job, ledger = DeployedSite(folder), next(_jobs), folder / "ledger.jsonl"
    ledger.unlink()
    Ledger(ledger).create("data")

    def ask(kind, arrays=None, **header):
        return real.reply_to(lambda: Request(RequestHeader(type=kind, job=job, **header), arrays or {}))

    replies = [ask(RequestType.HELLO, settings=values), ask(RequestType.JOIN, settings=values)]
    if replies[0].header.info and not replies[1].header.failure:
        offer = first_offer(values, replies[0].header.info.spec)
        replies.append(ask(RequestType.TRAIN, offer, round=1))
        wild = offer | {"model": offer["model"] * np.float32(1e15)}
        replies.append(ask(RequestType.TRAIN, wild, round=2, score=True))
        replies.append(ask(RequestType.CONCLUDE))
    charged = [(one.round, one.purpose, one.steps) for one in Ledger(ledger).read().releases()]
    return [*map(see, replies), charged]


def failures_in(told):
    return [header["failure"]["code"] for header, _ in told[:-1] if "failure" in header]


def training_size(folder, data):
    settings, own = parse_settings(usual_settings(data)), DeployedSite(folder)._host
    return len(own.load(*own.locate(dataset_to_load(settings), settings)).train)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Where a hash splits the data, the sites' secret is one under which only the odd unit trains."""

    @cache
    def pair_of(data):
        pair = make_pair(tmp_path_factory.mktemp(data), data)
        for secret in range(1, 200):
            for folder in pair:
                LedgerKey(secret=f"{secret:064x}").write(folder)
            if data == "interactions" or (not training_size(pair[0], data) and training_size(pair[1], data)):
                return pair
        raise AssertionError("no secret leaves one site alone without training examples")

    return pair_of


@pytest.fixture(autouse=True)
def quick():
    """A site's own models would take most of the time. Their failure is one more that must not show."""
    with (
        mock.patch("fedatlas.client_app.conclusion._fitted", side_effect=RuntimeError),
        mock.patch("fedatlas.client_app.dp.track.PrivateTrack.trained", side_effect=RuntimeError),
    ):
        logging.disable(logging.CRITICAL)
        yield
        logging.disable(logging.NOTSET)


@contextmanager
def hidden_failures():
    with mock.patch.object(site, "log_hidden") as log, mock.patch.object(host, "log_hidden", log):
        yield log


def test_every_setting_that_the_server_may_set_is_tried():
    cases = [*(case for of_kind in jobs().values() for case, _ in of_kind), *NEVER_PRIVATE]
    joint = {word.partition("=")[0] for _, *words in JOINT_JOBS for word in words}
    assert joint.union(*cases) == SERVER_MAY_SET


@pytest.mark.parametrize("data", WRITERS)
def test_no_setting_makes_neighbours_fail_or_answer_differently(pairs, data):
    finished = 0
    for case, values in jobs()[data]:
        with hidden_failures() as hidden:
            one, other = (transcript(folder, values) for folder in pairs(data))
        assert one == other, case
        # The stand-in drops every row, so a server must not be able to call it up at will.
        assert not hidden.called, (case, hidden.call_args)
        finished += not failures_in(one)
    assert finished > len(jobs()[data]) / 2


@pytest.mark.parametrize("case", NEVER_PRIVATE, ids=lambda case: "-".join(map(str, case.values())))
def test_settings_with_no_private_form_are_refused_before_a_row_is_read(pairs, case):
    folder = pairs("accounts")[1]
    with mock.patch.object(sources, "load_site") as load:
        assert failures_in(transcript(folder, changed("accounts", case))) in (["refused"] * 2, ["less_privacy"] * 2)
    assert not load.called


def joint_transcript(folder, tmp_path, job):
    """What the server hears from this site, in a cohort with two copies of it."""
    sites = [shutil.copytree(folder, tmp_path / folder.parent.name / name) for name in ("site", "east", "west")]
    grid = RealGrid(pin_all(sites))
    if (folder / "schema.yaml").exists():
        job = [word.replace("0" * 64, Schema.read(folder / "schema.yaml").digest) for word in job]
    launch([*job, f"output={sites[0].parent / 'run'}"], grid)
    return [(one.request.header.type, *seen_in(one.reply)) for one in grid.exchanges if one.site == 0]


@pytest.mark.parametrize("case", JOINT_JOBS, ids=lambda case: case[1][:30])
def test_nor_does_a_job_with_a_cohort(pairs, tmp_path, case):
    data, *overrides = case
    job = [*usual_job(data), "report=false", *overrides]
    one = joint_transcript(pairs(data)[0], tmp_path, job)
    # Here the odd unit also makes the count of the sums fail.
    with mock.patch.object(Log, "table", side_effect=MemoryError), hidden_failures() as hidden:
        assert joint_transcript(pairs(data)[1], tmp_path, job) == one
    assert hidden.called == (data == "log")
    assert one[-1][0] is RequestType.CONCLUDE and not any("failure" in header for _, header, _ in one)


def failing_on_the_odd_unit(pairs, data, kind):
    """A fault that nobody foresaw: a request of this kind fails if the odd unit trains."""
    fewest, reply = training_size(pairs(data)[0], data), site.Site._reply

    def faulty(self, turn, loaded, job):
        answer = reply(self, turn, loaded, job)
        if turn.request.header.type is kind and len(loaded.data.train) > fewest:
            raise DataError("the odd unit")
        return answer

    return mock.patch.object(site.Site, "_reply", faulty)


_FAULTS = [RequestType.HELLO, RequestType.JOIN, RequestType.CONCLUDE]


@pytest.mark.parametrize(
    ("data", "kind"), [*((data, RequestType.TRAIN) for data in WRITERS), *zip(WRITERS, itertools.cycle(_FAULTS))]
)
def test_a_failure_on_the_rows_does_not_show(pairs, data, kind):
    with failing_on_the_odd_unit(pairs, data, kind), hidden_failures() as hidden:
        one, other = (transcript(folder, usual_settings(data)) for folder in pairs(data))
    assert one == other and not failures_in(one) and hidden.called


@pytest.mark.parametrize("data", ["accounts", "log", "typed", "graphs", "triples"])
def test_the_stand_in_sends_the_noise_of_a_site_with_nothing_to_train_on(pairs, data):
    def values_in(reply):
        return {name: array.tolist() for name, array in reply.arrays.items()}

    with (
        mock.patch.object(Noise, "gaussian", lambda _, count: torch.ones(count, dtype=torch.float64)),
        failing_on_the_odd_unit(pairs, data, RequestType.TRAIN),
    ):
        empty, hidden = (transcript(folder, usual_settings(data), values_in) for folder in pairs(data))
    assert empty == hidden and any(empty[2]["update"])


@pytest.mark.parametrize("kind", [RequestType.TRAIN, *_FAULTS])
def test_control_without_the_stand_in_the_server_tells_the_neighbours_apart(pairs, kind):
    with failing_on_the_odd_unit(pairs, "triples", kind), mock.patch.object(site, "without_rows", lambda data: data):
        one, other = (transcript(folder, usual_settings("triples")) for folder in pairs("triples"))
    assert not failures_in(one) and "bad_data" in failures_in(other)


def test_a_split_that_fails_on_the_rows_does_not_show(pairs):
    values, load = changed("triples", {"dataset.split": [1, 0, 0]}), sources.load_site

    def faulty(settings, place):
        if len((data := load(settings, place)).train) > 1 and settings.split[0] == 1:
            raise DataError("the odd unit")
        return data

    with mock.patch.object(sources, "load_site", faulty), hidden_failures() as hidden:
        one, other = (transcript(folder, values) for folder in pairs("triples"))
    assert one == other and not failures_in(one) and hidden.called


def test_the_memory_that_a_site_asks_for_does_not_count_its_own_terms(pairs):
    """The limits close in on the least that the smaller site accepts."""
    values, low, high = changed("triples", {"model.width": 512}), 0, 2**32

    def is_refused(folder, limit):
        header = RequestHeader(type=RequestType.HELLO, job="00000000", settings=values)
        with mock.patch.object(memory, "memory_limit", lambda less_used: limit):
            return bool(DeployedSite(folder).reply_to(lambda: Request(header)).header.failure)

    while high - low > 2**12:
        middle = (low + high) // 2
        low, high = (middle, high) if is_refused(pairs("triples")[0], middle) else (low, middle)
    assert [is_refused(pairs("triples")[1], limit) for limit in (low, high)] == [True, False]
