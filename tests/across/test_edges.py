"""Three banks with their own exports of one generated log."""

import json

import numpy as np
import pytest

import fedatlas
from fedatlas.client_app.across.holders import holders_for
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.host import PrivacyPaths, RealHost
from fedatlas.errors import ConfigError
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.received import Received
from fedatlas.privacy.fixed_point import UNITS_PER_COUNT
from fedatlas.privacy.identity import make_identity, pin_roster
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.letters import Post
from fedatlas.privacy.policy import read_policy
from fedatlas.protocol.messages import Request
from fedatlas.schema.mapping import SiteMapping
from fedatlas.server_app.compose import compose_settings
from fedatlas.storage.packing import pack, unpack
from tests.across_support import BANKS, IBM_OPTIONS, does, enrol, enrol_banks, log_run, read_rows, write_rows
from tests.deploy_support import OPEN_POLICY, Killed, RealGrid

MARKER = "MARKER77"
CODES = dict(zip(BANKS, ("001", "002", "003"), strict=True))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """North has an account that deals with one of south's, and with nobody at west."""
    folder = tmp_path_factory.mktemp("log")
    does("generate", "--log", "--banks", 3, "--transactions", 3000, "--out", folder)
    rows = read_rows(folder / "transactions.csv")
    model = next(row for row in rows[1500:] if (row[1], row[3]) == ("001", "002"))
    return [*rows, [*model[:2], MARKER, *model[3:]]]


def banks(folder, rows, *consents):
    exports = {
        bank: ([rows[0], *(row for row in rows if code in (row[1], row[3]))], ("--own", code))
        for bank, code in CODES.items()
    }
    sites = enrol_banks(folder, exports, IBM_OPTIONS, **OPEN_POLICY, across=consents)
    for site in sites:
        codes = (f"--bank={bank}={code}" for bank, code in CODES.items())
        does("site", "pin", site, *(one / "identity.pub" for one in sites), *codes)
    return sites


def received(site):
    return Received.beside(site / "runs/latest/model.safetensors")


@pytest.fixture(scope="module")
def crossed(rows, tmp_path_factory):
    folder, opened, open_letters = tmp_path_factory.mktemp("crossed"), {bank: [] for bank in BANKS}, Post.opened

    def opening(post, *arguments):
        texts = open_letters(post, *arguments)
        opened[post.own.name] += texts.values()
        return texts

    sites = banks(folder, rows, "summaries", "sums")
    grid = RealGrid(sites)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Post, "opened", opening)
        overrides = ("across.edges=summaries", "across.sums=true", "across.cells=4096", "rounds=4")
        return sites, grid, log_run(folder / "run", sites, *overrides, grid=grid), opened


def test_a_marker_reaches_only_the_bank_that_deals_with_it(crossed):
    sites, grid, run, opened = crossed
    assert any(MARKER.encode() in text for text in opened["south"])
    assert opened["west"]
    assert not any(MARKER.encode() in text for text in opened["west"])
    for one in grid.exchanges:
        for message in (one.request, one.reply):
            assert MARKER not in message.header.model_dump_json()
            assert not any(MARKER.encode() in array.tobytes() for array in message.arrays.values())
    for folder in (run.folder, sites[2]):
        assert not any(MARKER.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_a_bank_is_told_of_just_the_transfers_that_it_shares(crossed, rows):
    told = received(crossed[0][2]).told
    shared = [row for row in rows[1:] if (row[1] == "003") != (row[3] == "003")]
    assert len(told.times) == len(shared) > 100
    assert len(set(told.ids)) == len({(row[end], row[end + 1]) for row in shared for end in (1, 3)})


def test_one_bank_counts_each_transfer(crossed, rows):
    (counts,) = (table for table in received(crossed[0][0]).tables if table.name == "counts")
    assert counts.units.sum() == (len(rows) - 1) * counts.cells.hashes * UNITS_PER_COUNT


def test_what_was_told_is_in_the_ledger_the_plan_and_the_report(crossed):
    north, south, west = crossed[0]
    sent = [
        one.recipients["west"]
        for site in (north, south)
        for one in Ledger(site / "ledger.jsonl").read().disclosures()
        if one.what == "summaries"
    ]
    assert sum(sent) == len(received(west).told.times)
    assert "summaries" in does("privacy", "ledger", north)
    plan = does("privacy", "plan", north, "sites=3", "privacy=off", "across.edges=summaries")
    assert "A disclosure, with no ε" in plan
    report = json.loads((north / "runs/latest/verdict.json").read_text())
    assert any("A disclosure, with no ε" in note for note in report["notes"])


def test_scoring_offline_repeats_the_runs_scores(crossed):
    north = crossed[0][0]
    header, *tested = read_rows(north / "runs/latest/predictions.csv")
    scores = fedatlas.load(north / "runs/latest").predict(north)
    found = dict(zip(scores.ids.tolist(), scores.scores.tolist(), strict=True))
    assert [found[int(row[0])] for row in tested] == pytest.approx(
        [float(row[header.index("score")]) for row in tested]
    )


def test_scores_cross_only_between_banks_that_both_allow_it(rows, tmp_path):
    north, south, west = sites = banks(tmp_path, rows, "scores")
    read_policy(west / "policy.yaml").model_copy(update={"across": ("summaries",)}).rewrite(west / "policy.yaml")
    run = log_run(tmp_path / "run", sites, "across.edges=scores", "rounds=3", grid=RealGrid(sites))
    shared = sum({row[1], row[3]} == {"001", "002"} for row in rows)
    assert [received(site).told.values.shape for site in (north, south)] == [(shared, 1)] * 2
    assert received(west).told is None
    assert Ledger(west / "ledger.jsonl").read().disclosures() == []
    assert any("No scores crossed to or from west" in note for note in run.results.notes)


def crossed_once(folder, sites, *overrides):
    quick = ("across.edges=summaries", "rounds=1", "compare_alone=false")
    grid = RealGrid(sites)
    return log_run(folder / "run", sites, *quick, f"sites={len(sites)}", *overrides, grid=grid), grid


def between(rows, *codes):
    return sum({row[1], row[3]} == set(codes) for row in rows)


def test_a_bank_that_claims_a_third_banks_accounts_is_told_no_more(rows, tmp_path):
    """West is not in the run. South knows all its ids, and claims them in its mapping and in its public file."""
    north, south, _ = banks(tmp_path, rows, "summaries")
    write_rows(south.with_suffix(".csv"), rows)
    mapping = SiteMapping.read(south / "mapping.yaml")
    claimed = mapping.edges.model_copy(update={"own": ("002", "003")})
    mapping.model_copy(update={"edges": claimed}).rewrite(south / "mapping.yaml")
    with (south / "identity.pub").open("a") as file:
        file.write("banks: {south: ['002', '003']}\n")
    does("site", "pin", north, south / "identity.pub", "--bank", "south=002")

    crossed_once(tmp_path, [north, south])
    told = received(south).told
    assert len(told.times) == between(rows, "001", "002") > 100
    assert {one[:3] for one in told.ids} == {"001", "002"}
    # South has told north of west's accounts too, and north has not listened.
    (sent,) = Ledger(south / "ledger.jsonl").read().disclosures()
    assert sent.recipients["north"] == between(rows, "001", "002") + between(rows, "001", "003")
    assert {one[:3] for one in received(north).told.ids} == {"001", "002"}


@pytest.mark.parametrize("attempt", [0, 1])
def test_a_site_tells_once_in_a_job(rows, tmp_path, attempt):
    sites = banks(tmp_path, rows, "summaries")

    def kill(site, request, _):
        if request.header.round == 1:
            raise Killed

    grid = RealGrid(sites, kill)
    with pytest.raises(Killed):
        log_run(tmp_path / "run", sites, "across.edges=summaries", "compare_alone=false", grid=grid)
    header = next(one.request.header for one in grid.exchanges if one.request.header.step == "tell")
    pair = header.cohort.model_copy(update={"peers": header.cohort.peers[:2], "attempt": attempt})
    reply = DeployedSite(sites[0]).reply_to(lambda: Request(header.model_copy(update={"cohort": pair}), {}))
    assert (reply.header.failure.code, reply.arrays) == ("less_privacy", {})
    assert len(Ledger(sites[0] / "ledger.jsonl").read().disclosures()) == 1


def test_a_bad_or_long_letter_does_not_stop_the_others_being_heard(rows, tmp_path, monkeypatch):
    north, south, west = sites = banks(tmp_path, rows, "summaries")
    seal = Post.sealed

    def cheating(post, subject, texts):
        if post.own.name == "south" and subject == "summaries":
            long = CounterpartyFeatures.joined([CounterpartyFeatures.from_tree(unpack(texts["west"]))] * 100)
            texts = {"north": b"no letter", "west": pack(long.as_tree())}
        return seal(post, subject, texts)

    monkeypatch.setattr(Post, "sealed", cheating)
    crossed_once(tmp_path, sites)
    assert len(received(north).told.times) == between(rows, "001", "003")
    at_west = sum("003" in (row[1], row[3]) for row in rows)
    assert len(received(west).told.times) == between(rows, "001", "003") + 3 * at_west
    assert len(received(south).told.times) == between(rows, "001", "002") + between(rows, "002", "003")


@pytest.mark.parametrize(
    "change",
    [
        {"ids": 7},
        {"ids": ["a"]},
        {"ids": ["a", "\ud800"]},
        {"pairs": [[0], [1]]},
        {"pairs": np.array([[0.0], [1.0]])},
        {"pairs": np.array([[0], [-1]], np.int32)},
        {"times": np.array([np.nan])},
        {"times": np.array(1.0)},
        {"values": np.ones((1, 1), np.float32)},
        {"values": np.full((1, 2), np.inf, np.float32)},
    ],
)
def test_a_misshapen_letter_is_not_read(change):
    tree = CounterpartyFeatures.of(
        np.array(["a", "b"], object), np.array([[0], [1]]), np.ones(1), np.ones((1, 2))
    ).as_tree()
    assert CounterpartyFeatures.of_letter(pack(tree), 2).values.shape == (1, 2)
    with pytest.raises(ValueError, match=r"letter|surrogate"):
        CounterpartyFeatures.of_letter(pack(tree | change), 2)


def test_a_site_that_pinned_no_banks_sits_out_and_an_id_that_fits_two_goes_to_neither(rows, tmp_path):
    north, south, west = sites = banks(tmp_path, rows, "summaries")
    publics = [site / "identity.pub" for site in sites]
    does("site", "pin", west, *publics)
    does("site", "pin", north, *publics, "--bank", "west=*3", "--bank", "south=00?")
    run, _ = crossed_once(tmp_path, sites)
    assert received(west).told is None
    assert any("--bank" in failure.reason for failure in run.results.failures)
    assert len(received(south).told.times) == between(rows, "001", "002")


@pytest.mark.parametrize(
    ("given", "said"),
    [(("sooth=002",), "south"), (("south=002", "west=002"), "both south and west")],
)
def test_a_bank_is_pinned_to_one_known_site(tmp_path, given, said):
    publics = [make_identity(tmp_path / bank, bank) for bank in BANKS]
    with pytest.raises(ConfigError, match=said):
        pin_roster(tmp_path / "north", "north", publics, [one.split("=") for one in given])


def test_a_rehearsal_tells_what_real_banks_do(crossed, rows, tmp_path):
    whole = enrol(tmp_path / "whole", rows, *IBM_OPTIONS)
    overrides = ("dataset.owner=From Bank", "across.edges=summaries", "rounds=1", "compare_alone=false")
    run = log_run(tmp_path / "run", [whole], *overrides)
    rehearsed, real = Received.beside(run.folder / "sites/003/model").told, received(crossed[0][2]).told
    assert len(real.times) > 100
    assert sorted(zip(*rehearsed.ids[rehearsed.pairs], rehearsed.times, strict=True)) == sorted(
        zip(*real.ids[real.pairs], real.times, strict=True)
    )


def test_a_rehearsed_bank_scores_only_its_own_transfers_and_as_its_report_did(rows, tmp_path):
    whole = enrol(tmp_path / "whole", rows, *IBM_OPTIONS)
    overrides = ("dataset.owner=From Bank", "across.edges=summaries", "across.sums=true", "across.cells=4096")
    bank = log_run(tmp_path / "run", [whole], *overrides, "rounds=2", "compare_alone=false").folder / "sites/001"
    scores = fedatlas.load(bank).predict(whole)
    assert sorted(scores.ids) == [line for line, row in enumerate(rows) if "001" in (row[1], row[3])]
    scored, tested = dict(zip(scores.ids, scores.scores, strict=True)), read_rows(bank / "predictions.csv")[1:]
    assert {rows[int(row[0])][1] for row in tested} == set(CODES.values())
    assert [scored[int(row[0])] for row in tested] == pytest.approx([float(row[2]) for row in tested])


@pytest.mark.parametrize(
    ("options", "code", "held", "others"),
    [
        ((), "002", ["002:7"], ["0021:7", "003:002", "2:7", ""]),
        ((), "0.2", ["0.2:7"], ["002:7"]),
        ((), "DE??10070000*", ["DE89100700000532013000"], ["DE89200700001007000000", "XDE8910070000"]),
        (("--ignore-leading-zeros",), "002", ["2:7"], ["20:7"]),
        (("--source-type", "customer", "--target-type", "terminal"), "002", ["terminal:002:7"], ["terminal:003:002"]),
    ],
)
def test_which_ids_a_banks_code_covers(rows, tmp_path, options, code, held, others):
    north = enrol(tmp_path / "north", rows[:600], *IBM_OPTIONS, "--own", "001", *options)
    pin_roster(north, "north", [make_identity(tmp_path / bank, bank) for bank in BANKS], [("south", code)])
    settings, host = compose_settings(["dataset=transactions"]), RealHost(PrivacyPaths.of(north), 0, north)
    holders = holders_for(host, settings, host.load(*host.locate(settings.dataset, settings)), "job")
    assert holders.of(np.array([*held, *others], object)).tolist() == ["south"] * len(held) + [""] * len(others)
