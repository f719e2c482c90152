"""A server of the tests' own, against sites' folders. It gets no sum but the one that the protocol allows."""

import numpy as np
import pytest

from fedatlas.cli import main
from fedatlas.client_app import site_cache
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.gate import guarded
from fedatlas.privacy.fixed_point import MASKED_FIELD, mean_of
from fedatlas.privacy.identity import KEY_FILE, ROSTER_FILE, make_identity, pin_roster, read_key
from fedatlas.privacy.masks import JobSecret, new_secret
from fedatlas.protocol.messages import Cohort, Peer, Request, RequestHeader, RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.storage.audit import config_hash
from fedatlas.strategies.server import ModelFactory
from tests.deploy_support import JOB, PRIVATE, make_sites, pin_all

NAMES = ("a", "b", "c", "d")


class Server:
    def __init__(self, folder, *overrides, join=True, **policy):
        policy = {"unit": "transaction", "colluders": 1, "unprotected": ("masked",)} | policy
        self.folders = dict(zip(NAMES, pin_all(make_sites(folder, NAMES, **policy)), strict=True))
        self.settings = compose_settings([*JOB, "strategy=fedadam", "privacy.aggregation=secure", *overrides])
        if join:
            spec = self.greet("a").header.info.spec
            self.keys = {name: self.greet(name, RequestType.JOIN).header.key for name in NAMES}
            self.model = ModelFactory(self.settings.model, spec, 0, 6).parameters(self.settings.strategy).shared.numpy()

    def ask(self, name, arrays=None, **header):
        request = Request(RequestHeader(job="ab" * 8, **header), arrays or {})
        return guarded(lambda: DeployedSite(self.folders[name]).answer(request), simulated=False)

    def greet(self, name, kind=RequestType.HELLO):
        return self.ask(name, type=kind, settings=self.settings.model_dump(mode="json"))

    def train(self, name, peers="abc", attempt=0, round_number=1, model=None, weight=1, **keys):
        members = (Peer(name=one, key=(self.keys | keys)[one], weight=1 if one == name else weight) for one in peers)
        cohort = Cohort(attempt=attempt, peers=tuple(members))
        arrays = {"model": self.model if model is None else model}
        reply = self.ask(name, arrays, type=RequestType.TRAIN, round=round_number, cohort=cohort)
        return reply.header.failure.code if reply.header.failure else reply.arrays[MASKED_FIELD]


@pytest.fixture(params=[(), PRIVATE], ids=["off", "dp"])
def server(request, tmp_path):
    return Server(tmp_path, *request.param)


def opens(payloads):
    total = sum(payloads[1:], payloads[0]).view(np.int64)
    assert (mean_of(payloads, 1) is not None) == ((np.abs(total) < 2**50).mean() > 0.02)
    return mean_of(payloads, 1) is not None


def test_a_swapped_key_or_an_invented_site_is_refused(server, tmp_path):
    (own := tmp_path / "own").mkdir()
    make_identity(own, "b")
    forged = {
        name: JobSecret("ab" * 8, config_hash(server.settings), name, new_secret()).signed_by(read_key(own))
        for name in "bx"
    }
    swapped = server.keys["b"].model_copy(update={"public": forged["b"].public})
    for peers, keys in [
        ("abc", {"b": swapped}),
        ("abc", {"b": forged["b"]}),
        ("abc", {"b": server.keys["c"]}),
        ("abx", {"x": forged["x"]}),
        ("ab", {}),
        ("abb", {}),
        ("bcd", {}),
    ]:
        assert server.train("a", peers, **keys) == "bad_cohort"
    bare = server.ask("a", {"model": server.model}, type=RequestType.TRAIN, round=1)
    assert bare.header.failure.code == "bad_cohort"
    assert opens([server.train(name) for name in "abc"])


def test_masks_do_not_cancel_for_two_cohorts_two_models_or_two_weightings(server):
    assert not opens([server.train("a", "abcd"), server.train("b"), server.train("c")])
    later = {"round_number": 2, "model": server.model + 1}
    assert not opens(
        [server.train("a", **later), *(server.train(name, round_number=2, model=server.model + 2) for name in "bc")]
    )
    later = {"round_number": 3, "model": server.model + 3}
    assert not opens([server.train("a", weight=0.5, **later), *(server.train(name, **later) for name in "bc")])


def test_a_replayed_round_gets_the_same_bytes_or_nothing(server):
    first = server.train("a")
    np.testing.assert_array_equal(server.train("a", "abd", model=server.model + 1), first)
    for number in range(2, 7):
        assert isinstance(server.train("a", round_number=number, model=server.model + number), np.ndarray)
    assert server.train("a") == server.train("a", attempt=1) == "used_mask"


def test_without_dp_a_model_is_answered_for_one_cohort(tmp_path):
    server = Server(tmp_path)
    first = server.train("a", "abcd")
    assert server.train("a", "abc", attempt=1) == "second_cohort"
    assert server.train("a", "abcd", attempt=1, weight=0.5) == "second_cohort"
    assert server.train("a", "abc", round_number=2, model=server.model.astype(np.float64)) == "second_cohort"
    assert not (server.train("a", "abcd", attempt=1) == first).any()


def test_a_job_cannot_drop_its_masks(tmp_path):
    server = Server(tmp_path, unprotected=("off",))
    server.settings = compose_settings([*JOB, "strategy=fedadam"])
    assert server.greet("a", RequestType.JOIN).header.failure.code == "less_privacy"


@pytest.mark.parametrize(
    ("policy", "overrides", "code"),
    [
        ({"colluders": None}, PRIVATE, "less_privacy"),
        ({"colluders": None}, (*PRIVATE, "privacy.colluders=null"), None),
        ({"colluders": 2}, (*PRIVATE, "privacy.colluders=1"), "less_privacy"),
        ({"colluders": "half"}, (*PRIVATE, "privacy.colluders=1"), "less_privacy"),
        ({"colluders": "half"}, PRIVATE, None),
        ({"colluders": 5}, ("privacy.colluders=null",), "less_privacy"),
        ({"colluders": 2}, (*PRIVATE, "privacy.colluders=2"), None),
        ({}, (*PRIVATE, "privacy.colluders=0"), "less_privacy"),
        ({}, ("privacy.aggregation=plain",), "less_privacy"),
    ],
)
def test_the_policy_bounds_the_colluders(tmp_path, policy, overrides, code):
    failure = Server(tmp_path, *overrides, join=False, **policy).greet("a").header.failure
    assert (failure and failure.code) == code


@pytest.mark.parametrize("colluders", ["null", "half"])
def test_the_policy_alone_sets_the_smallest_cohort(tmp_path, colluders):
    server = Server(tmp_path, *PRIVATE, "sites=4", f"privacy.colluders={colluders}", colluders=2)
    assert server.train("a", "abc") == "bad_cohort"
    assert isinstance(server.train("a", "abcd"), np.ndarray)


def test_sites_with_different_schemas_do_not_make_a_sum(tmp_path):
    """A site that takes a column for relational reads none of it, and must not leave the others' sum short of noise."""
    server = Server(tmp_path, *PRIVATE)
    schema = server.folders["c"] / "schema.yaml"
    assert opens([server.train(name) for name in "abc"])
    schema.write_text(schema.read_text().replace("role: own", "role: relational"))
    site_cache.cache().clear()
    assert not opens([server.train(name, round_number=2) for name in "abc"])


def test_a_site_with_no_roster_says_so_before_it_joins(tmp_path):
    server = Server(tmp_path, *PRIVATE, join=False)
    (server.folders["a"] / ROSTER_FILE).unlink()
    (server.folders["b"] / KEY_FILE).unlink()
    make_identity(server.folders["b"], "b")
    assert [server.greet(name).header.failure.code for name in "ab"] == ["no_roster"] * 2


def test_owners_make_keys_and_see_one_fingerprint(tmp_path, capsys):
    folders, fingerprints = [tmp_path / name for name in NAMES], set()
    for folder in folders:
        folder.mkdir()
        assert main(["site", "identity", str(folder)]) == 0
    secret = (folders[0] / KEY_FILE).read_bytes()
    assert main(["site", "identity", str(folders[0])]) == 0 and (folders[0] / KEY_FILE).read_bytes() == secret
    assert (folders[0] / KEY_FILE).stat().st_mode & 0o077 == 0
    for folder in folders:
        assert main(["site", "pin", str(folder), *(str(one / "identity.pub") for one in folders if one != folder)]) == 0
        fingerprints.add(capsys.readouterr().out.partition("Fingerprint: ")[2].splitlines()[0])
    assert len(fingerprints) == 1

    (impostor := tmp_path / "impostor").mkdir()
    assert (
        main(["site", "pin", str(folders[0]), str(folders[1] / "identity.pub"), str(make_identity(impostor, "b"))]) == 2
    )
    assert "another key" in capsys.readouterr().err
    others = [one / "identity.pub" for one in folders[2:]]
    assert pin_roster(folders[0], "a", [impostor / "identity.pub", *others]).fingerprint not in fingerprints
