"""An account is scored from the parties around it, and gets the score that the whole grown graph would give it."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedatlas.data.graph import simple_adjacency
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.received import Received
from fedatlas.features.summaries import end_of
from fedatlas.inference.model import Model
from fedatlas.inference.reasons import Typical
from fedatlas.models.build import build_network
from fedatlas.models.ensemble import Blend, Gnn
from fedatlas.models.linear.member import Linear
from fedatlas.models.sparse import CPU, SparseMatrix
from fedatlas.models.topology import return_probabilities
from fedatlas.registry import MODELS
from fedatlas.serving import accounts, walks
from fedatlas.serving.ageing import Clock
from fedatlas.serving.lists import Lists
from fedatlas.serving.messages import Transactions
from tests.across_support import write_rows
from tests.serving_support import ENDS, HEADER, LOG, arrivals, batch, body_of, send, serving, site_of, touchy_model

EXPORTED, PARTIES = 60, 40
TIMED = (*LOG[:4], "--ignore", "ref")
LISTED = ("--id", "account", *TIMED)
#: Each has its settings, and the width of FedStar's structure channel.
NETWORKS = {
    "gcn": ({"name": "gcn", "root": True, "scaling": "none", "personal_bias": True}, 8),
    "deep": ({"name": "gcn", "layers": 3, "head": True}, None),
    "sage": ({"name": "sage", "layers": 1, "centre": True}, 8),
    "lorentz": ({"name": "lorentz", "scaling": "unit_rows"}, None),
    "deaf": ({"name": "gcn", "neighbours": False}, None),
    "perceptron": ({"name": "perceptron"}, None),
}
#: The options of `init`, a change to the schema, and what crossed.
CASES = {
    "a node table": (LISTED, {}, None),
    "no node table": (TIMED, {}, None),
    "a payer is the site's own": ((*TIMED, "--own-end", "source"), {}, None),
    "undirected": (LISTED, {"directed: true": "directed: false"}, None),
    "no times": ((*TIMED[2:], "--ignore", "time"), {}, None),
    "as of each label": ((*LISTED, "--label-time", "reviewed"), {r"\Z": "as_of_examples: true\n"}, None),
    "summaries crossed": (LISTED, {}, "summaries"),
    "scores crossed": (LISTED, {}, "scores"),
}


def payments(seed, count=130):
    """Sparse enough that two hops do not reach all, with blank times and pairs that lie almost a window apart."""
    rng, rows = np.random.default_rng(seed), arrivals(seed, count)
    for number, row in enumerate(rows):
        known = 10 + (PARTIES - 10) * number // count
        row[2], row[4] = (f"a{party}" for party in np.where(rng.random(2) < 0.1, 0, rng.integers(known, size=2)))
        row[0] = str(np.datetime64(row[0]) + rng.integers(60)).replace("T", " ")
        if number % 5 == 4 and (earlier := rows[number - 3])[0]:
            row[0], row[2] = str(np.datetime64(earlier[0]) + 7 * 1440 - 5).replace("T", " "), earlier[2]
        row[0] = "" if number % 29 == 28 else row[0]
    return rows


def account_site(folder, rows, options, changes):
    if "--id" in options:
        listed = [
            [f"a{n}", 20 + n, n % 2, f"2024-02-{1 + n % 28:02}" * (n % 3 > 0)] for n in range(PARTIES) if n % 4 < 3
        ]
        options += (
            "--nodes",
            write_rows(folder / "accounts.csv", [["account", "age", "fraud", "reviewed"], *listed]),
        )
    schema = site_of(folder, rows, *ENDS, *options) / "schema.yaml"
    for old, new in changes.items():
        schema.write_text(re.sub(old, new, re.sub("as_of_examples.*\n", "", schema.read_text())))
    return folder


def blend_of_all(site, networks=NETWORKS, crossed=None):
    """Networks with random weights, beside trees that heed every input."""
    saved, rng = touchy_model(site).saved, np.random.default_rng(0)
    members, width = saved.ensemble.members, saved.ensemble.spec.num_features
    for seed, (name, (values, structure)) in enumerate(networks.items()):
        settings = MODELS[values["name"]].model_validate({"width": 8, **values})
        network, generator = build_network(settings, saved.ensemble.spec, structure, seed), torch.Generator()
        for parameter in network.parameters():
            parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator.manual_seed(seed))
        members[name] = Gnn(network, settings, structure, rng.random(width, np.float32) if settings.centre else None)
    members["linear"] = Linear(rng.normal(0, 0.1, (width, 2)), np.zeros(2))
    members["blend"] = Blend(tuple(members))
    memory = saved.memory.model_copy(update={"typical": Typical(row=[-1] * width, counterparty=[0] * width)})
    saved = replace(saved, chosen="blend", memory=memory)
    if not crossed:
        return Model(saved)
    saved.ensemble.reads["gcn"] = ()
    ids = np.array([f"a{party}" for party in range(5, PARTIES)], object)
    values = rng.normal(size=(len(ids), width if crossed == "summaries" else 1))
    told = CounterpartyFeatures.of(ids, np.tile(np.arange(len(ids)), (2, 1)), np.zeros(len(ids)), values)
    preprocessing = {**saved.preprocessing, "across": {"edges": crossed}}
    return Model(replace(saved, preprocessing=preprocessing), Received((), told))


def accounts_in(answer):
    return {each.id: each for one in answer.transactions for each in one.accounts}


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_served_scores_are_those_of_predict_on_the_grown_files(tmp_path, seed, case):
    (options, changes, crossed), rows, rng = CASES[case], payments(seed), np.random.default_rng(seed)
    site = account_site(tmp_path, rows[:EXPORTED], options, changes)
    model, start = blend_of_all(site, crossed=crossed), EXPORTED
    # The second start replays the journal. Trees add in the batch's order, and so agree to the bit.
    for use, tolerance, last in (("trees", 0, 85), ("blend", 2e-7, len(rows))):
        with serving(model, site, use=use) as service:
            assert type(service._answerer.inputs) is (
                accounts.LoneAccounts if "as of" in case else accounts.LinkedAccounts
            )
            while start < last:
                end = min(start + rng.choice([1, 3, 20]), last)
                sent = [*rows[start:end], *rows[EXPORTED:start][:1]]  # and one again, whose accounts have aged
                served, start = accounts_in(send(service, sent)), end
                write_rows(site / "log.csv", [HEADER, *rows[:end]])
                expected = model.predict(site, use=use)
                ends = {party for row in sent for party in (row[2], row[4])}
                scores = {
                    name: score for name, score in zip(expected.ids, expected.scores, strict=True) if name in ends
                }
                assert {name: one.score for name, one in served.items()} == pytest.approx(scores, rel=0, abs=tolerance)
        write_rows(site / "log.csv", [HEADER, *rows[:EXPORTED]])


@pytest.mark.parametrize("case", ["a node table", "no node table", "as of each label", "summaries crossed"])
def test_reasons_are_those_of_the_whole_graph(tmp_path, monkeypatch, case):
    (options, changes, crossed), rows = CASES[case], payments(0)
    site = account_site(tmp_path, rows[:EXPORTED], options, changes)
    model = blend_of_all(site, {"gcn": NETWORKS["gcn"]}, crossed)
    monkeypatch.setattr("fedatlas.inference.stars.MOST_NEIGHBOURS", 4)  # so that both must take the same few
    with serving(model, site) as service:
        send(service, rows[EXPORTED:])
        near = [accounts_in(send(service, [row], reasons=10)) for row in rows[-3:]]
    monkeypatch.setattr("fedatlas.serving.answers.reach_of", lambda *_: None)
    with serving(model, site) as service:
        whole = [accounts_in(send(service, [row], reasons=10)) for row in rows[-3:]]
    found, expected = (
        [why for one in each for score in one.values() for why in score.reasons] for each in (near, whole)
    )
    assert found == [why.model_copy(update={"weight": pytest.approx(why.weight, abs=1e-5)}) for why in expected]
    assert any(why.transactions for why in found if why.factor == "Counterparties" or case == "as of each label")


@pytest.mark.parametrize("options", [LISTED, LOG], ids=["accounts", "log"])
def test_reasons_can_be_had_for_the_alerts_alone(tmp_path, options):
    rows = arrivals(3)
    site = account_site(tmp_path, rows[:EXPORTED], options, {})
    model, body = touchy_model(site), body_of(rows[EXPORTED:], reasons=3)

    def scored(service, **more):
        answer = service.accept(Transactions(**body, **more))
        return answer.transactions if options is LOG else list(accounts_in(answer).values())

    with serving(model, site) as service:
        model.saved.thresholds["trees"] = float(np.median([one.score for one in scored(service)]))
        every, few = scored(service), scored(service, alerts_only=True)
    assert {one.prediction for one in every if one.reasons} == {"0", "1"}
    assert few == [one if one.prediction == "1" else one.model_copy(update={"reasons": []}) for one in every]


def test_a_transaction_has_only_the_edges_of_its_ends_described(tmp_path, monkeypatch):
    rows = payments(1)
    site, described, build = account_site(tmp_path, rows[:-1], LISTED, {}), [], accounts.inputs_of
    with serving(blend_of_all(site), site) as service:
        monkeypatch.setattr(accounts, "inputs_of", lambda *given: described.append(given[1]) or build(*given))
        send(service, rows[-1:])
    touching = [at for at, row in enumerate(rows) if {row[2], row[4]} & {rows[-1][2], rows[-1][4]}]
    assert [records.edge_rows.tolist() for records in described] == [touching]


def test_a_network_of_unknown_reach_scores_the_whole_graph(tmp_path):
    rows = payments(2)
    site = account_site(tmp_path, rows[:-4], LISTED, {})
    model = blend_of_all(site, {"gat": ({"name": "gat"}, None)})
    with serving(model, site) as service:
        assert isinstance(service._answerer.inputs, accounts.AllAccounts)
        served = accounts_in(send(service, rows[-4:]))
    expected = batch(model, site, rows)
    assert served and all(expected.scores[expected.ids == name] == one.score for name, one in served.items())


@pytest.mark.parametrize("seed", range(3))
def test_return_probabilities_follow_a_growing_graph(seed):
    edges, lists, parties = np.random.default_rng(seed).integers(30, size=(2, 150)), Lists(), np.arange(30)
    lists.grow(30)
    first = simple_adjacency(edges[:, :50], 30)
    lists.replace(parties, np.diff(first.indptr), first.indices)
    kept = walks.Walks(lists, 30)
    for end in (51, 52, 60, 100, 150):
        adjacency = simple_adjacency(edges[:, :end], 30)
        changed = np.flatnonzero(np.diff(adjacency.indptr) != lists.lengths(parties))
        with kept.linking(changed, 30):
            lists.replace(changed, np.diff(adjacency.indptr)[changed], adjacency[changed].indices)
        np.testing.assert_allclose(kept.of(parties), return_probabilities(SparseMatrix(adjacency, CPU)), atol=3e-7)


def test_the_clock_ends_where_the_history_does():
    times = np.arange(3000) + np.random.default_rng(0).normal(0, 200, 3000)
    times[::50], times[7::400] = np.nan, 40_000
    clock = Clock(seen=2)
    clock.add(times[:400])
    for end in range(500, 3001, 100):
        clock.add(times[end - 100 : end])
        assert clock.end() == end_of(np.tile(times[:end], 2))
    assert clock.end() < 4000
