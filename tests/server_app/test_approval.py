"""What a site's operator lets run, and what the run does without a site that will not."""

import json
import shutil

import pytest

from fedatlas.cli import main
from fedatlas.client_app import approvals
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.errors import ConfigError
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import Reply, Request, RequestHeader, RequestType
from fedatlas.server_app.compose import compose_settings
from tests.deploy_support import JOB, OPEN_POLICY, PRIVATE, Listener, RealGrid, deployed_run, launch, make_sites

NAMES = ("west", "east", "north")
SHORT = ("rounds=2", "strategy=fedstar")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("banks")
    with (make_sites(folder, NAMES, **OPEN_POLICY)[2] / "policy.yaml").open("a") as policy:
        policy.write("approval: Each_Job\n")
    return folder


@pytest.fixture
def sites(originals, tmp_path):
    shutil.copytree(originals, tmp_path / "banks")
    return [tmp_path / "banks" / name / name for name in NAMES]


def deciding(sites, action, after=3):
    """North's operator looks, and decides, once the server has asked that many times."""
    asked = []

    def before(site, request):
        if site == 2 and request.header.type is RequestType.HELLO:
            asked.append(request.header.job)
            if len(asked) == after + 1:
                assert entries(sites[2]) == []
                assert main(["jobs", "list", str(sites[2])]) == main(["status", str(sites[2])]) == 0
                assert main(["jobs", action, str(sites[2]), asked[0][:6]]) == 0

    return RealGrid(sites, before=before)


def entries(site):
    return Ledger(site / "ledger.jsonl").read().all


def test_a_held_job_shows_who_asked_and_the_cost_and_runs_once_approved(tmp_path, sites, capsys):
    listener, job = Listener(), (*JOB, *SHORT, *PRIVATE, "privacy.epsilon=3", "runtime.operator=audit-desk")
    results = launch([*job, f"output={tmp_path / 'run'}"], deciding(sites, "approve"), listener).results
    shown = capsys.readouterr().out
    for text in ("Asked by: audit-desk", "3 sites, 2 rounds", "ε = 3 at", "from 0 to 3, of 16", "Waiting for approval"):
        assert text in shown
    assert f"Waiting for north to approve job {results.job}." in listener.said
    assert (len(results.sites), results.failures) == (3, [])


@pytest.mark.parametrize("way", ["quorum=0.6", "aggregation=async"])
def test_with_a_quorum_the_run_goes_on_without_a_site_that_declines(tmp_path, sites, way):
    results = deployed_run(tmp_path, deciding(sites, "decline"), *SHORT, way).results
    assert sorted(site.name for site in results.sites) == ["east", "west"]
    assert [(one.site, "declined" in one.reason) for one in results.failures] == [("north", True)]
    assert entries(sites[2]) == []


@pytest.mark.parametrize(("quorum", "advice"), [(0, "give quorum=0.66"), (1, "needs 3 of the 3")])
def test_without_one_the_refusal_names_the_site_and_nothing_is_spent(tmp_path, sites, quorum, advice):
    with pytest.raises(ConfigError, match=f"(?s)north: the site's operator declined.*{advice}"):
        deployed_run(tmp_path, deciding(sites, "decline"), *SHORT, f"quorum={quorum}")
    assert list(map(entries, sites)) == [[], [], []]


def test_a_site_that_never_answers_is_waited_for_and_can_come_in_afterwards(tmp_path, sites):
    with pytest.raises(ConfigError, match="north: the site's operator has not yet approved"):
        deployed_run(tmp_path, RealGrid(sites), *SHORT, "round_timeout=12")
    run = deployed_run(tmp_path, RealGrid(sites), *SHORT, "quorum=0.5")
    assert main(["jobs", "approve", str(sites[2]), run.results.job]) == 0
    assert [site.name for site in launch([f"join={run.folder}"], RealGrid(sites)).results.sites] == ["north"]


def test_an_approval_covers_only_the_settings_that_were_shown(sites):
    site, job = DeployedSite(sites[2]), "0123456789abcdef"

    def code(ask, *overrides, job=job):
        settings = compose_settings([*JOB, *PRIVATE, "privacy.unit=node", "privacy.epsilon=1", *overrides]).model_dump(
            mode="json"
        )
        failure = site.reply_to(lambda: Request(RequestHeader(type=ask, job=job, settings=settings))).header.failure
        return failure and failure.code

    assert code(RequestType.JOIN) == "held"
    assert code(RequestType.HELLO, "privacy.epsilon=9", job="f" * 16) == "less_privacy"
    assert code(RequestType.HELLO, "privacy.epsilon=2") == "refused"
    assert [(one.job, one.settings["privacy"]["epsilon"]) for one in approvals.approvals(sites[2])] == [(job, 1)]
    assert [main(["jobs", "approve", str(sites[2]), name]) for name in ("", "../..", "9", job)] == [2, 2, 2, 0]
    assert [code(RequestType.JOIN, change) for change in ("rounds=7", "model.width=9", "quorum=1")] == [
        "refused",
        "refused",
        None,
    ]


def test_a_site_can_leave_a_job_that_is_running(tmp_path, sites):
    def before(site, request):
        if (site, request.header.round) == (1, 2):
            approvals.decide(sites[1], request.header.job, "declined", "someone")

    grid = RealGrid(sites[:2], before=before)
    results = deployed_run(tmp_path, grid, "rounds=3", "strategy=fedavg").results
    assert {one.site for one in results.failures} == {"east"}
    assert [bool(one.reply.arrays) for one in grid.training(site=1)] == [True, False, False]


def test_a_site_that_runs_other_code_is_named_in_the_results(tmp_path, sites, capsys):
    def tamper(site, request, reply):
        if site == 1 and (info := reply.header.info):
            other = info.model_copy(update={"code_hash": "ab" * 32})
            return Reply(reply.header.model_copy(update={"info": other}), reply.arrays)
        return None

    run = deployed_run(tmp_path, RealGrid(sites[:2], tamper), *SHORT)
    assert [note[:44] for note in run.results.notes if "code" in note] == [
        "At east: The site runs the code abababababab"
    ]
    assert main(["status", "--json", str(run.folder)]) == 0
    assert json.loads(capsys.readouterr().out)["run"]["state"] == "finished"
