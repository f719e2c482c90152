"""What crosses between sites, in held jobs, audit records and restores."""

import shutil

import pytest

from fedatlas.client_app import approvals
from fedatlas.features.across.received import RECEIVED_FILE, REFRESHED_FILE
from fedatlas.registry import parse_settings
from fedatlas.storage.audit import Audit, AuditedDisclosure
from tests.across_support import CARD_OPTIONS, NOISED, card_rows, write_rows
from tests.consortium_support import (
    NAMES,
    AdmittedGrid,
    Desks,
    change_policy,
    does,
    ledger,
    no_comparison,
    refuses,
    spent,
)
from tests.deploy_support import Killed, launch

pytestmark = pytest.mark.usefixtures("cheap_passphrases")

LOG = ("dataset=transactions", "device=cpu", "rounds=1", "dataset.as_of=2024-02-10", "across.cells=256")
CROSSING = ("across.sums=true", "across.edges=summaries")


def run(desks, *overrides, tamper=None):
    """North's operator looks at the job, and approves it. Gives the run and what was shown."""
    shown = []

    def before(site, request):
        if held := [one.job for one in approvals.approvals(desks.north / "site") if one.state == "held"]:
            shown.append(does("jobs", "list", desks.north))
            does("jobs", "approve", desks.north, *held)

    return launch(overrides, AdmittedGrid(desks.coordinator, desks.kits, tamper, before)), shown[0]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Three enrolled banks, after a run with noised sums. West does not allow `across.edges`."""
    desks, rows = Desks.enrolled(tmp_path_factory.mktemp("desks")), card_rows(count=900)
    for kit in desks.kits:
        log = write_rows(kit / "data/log.csv", [rows[0], *(row for row in rows if row[1] == kit.name)])
        agreed = () if kit == desks.north else ("--schema", desks.north / "site/schema.yaml")
        does("init", "--edges", log, *CARD_OPTIONS, *agreed, "--out", kit / "site")
        publics = (other / "site/identity.pub" for other in desks.kits)
        does("site", "pin", kit / "site", *publics, *(f"--bank={name}={name}" for name in NAMES))
        does("privacy", "init", kit / "site", "--size", 1000)
        does("privacy", "confirm", kit / "site")
        change_policy(kit, across=("sums",) if kit == desks.west else ("sums", "summaries"))
    change_policy(desks.north, approval="each_job")
    with no_comparison(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_HOME", str(desks.coordinator / "state/flower"))
        yield desks.folder, run(desks, *LOG, *NOISED, *CROSSING, f"output={desks.coordinator / 'runs/first'}")[1]


@pytest.fixture
def desks(originals, tmp_path, monkeypatch):
    return Desks.copied(originals[0], tmp_path, monkeypatch)


def test_the_operator_is_shown_what_would_be_disclosed_and_the_records_list_it(desks, originals):
    assert "Discloses to the other sites, with no ε: summaries" in originals[1] and "from 0 to" in originals[1]
    assert Audit.read(desks.coordinator / "runs/first").disclosures == [AuditedDisclosure(what="summaries")]
    north, west = (Audit.read(kit / "site/runs/latest").disclosures for kit in (desks.north, desks.west))
    assert [(one.what, list(one.recipients)) for one in north[-2:]] == [
        ("summaries", ["south"]),
        ("key shares", list(NAMES[1:])),
    ]
    assert [one.what for one in west] == ["key shares"]

    for kit in desks.kits:
        change_policy(kit, unprotected=("off",))
    exact, shown = run(desks, *LOG, CROSSING[0], f"output={desks.coordinator / 'runs/exact'}")
    for text in (shown, does("audit", exact.folder), does("audit", desks.west / "site/runs/latest")):
        assert "with no ε: the exact totals" in text


def test_a_refresh_is_free_also_after_a_restore_and_its_file_is_audited(desks):
    north, first = desks.north, desks.coordinator / "runs/first"
    model, before = (north / "site/runs/latest").resolve(), spent(north)
    desks.back_up(north)
    refreshed, shown = run(desks, f"refresh={first}", "dataset.as_of=2024-02-25")
    assert "Nothing trains" in shown and f"stays {before:.2f}"[:-1] in shown
    assert Audit.read(refreshed.folder).refreshes == model.name
    approval = approvals.approvals(north / "site")[-1]
    asked = parse_settings(approval.settings)
    training = asked.model_copy(update={"refresh": None, "extend": asked.refresh})
    assert approval.covers(asked) and not approval.covers(training)

    assert "2 run(s) match" in does("audit", north)
    shutil.copy(model / RECEIVED_FILE, model / REFRESHED_FILE)
    assert "any refresh of job" in refuses("audit", model)

    whole = ledger(north).all
    desks.restore(north)
    does("site", "reconcile", north, desks.record(north))
    assert (ledger(north).all, spent(north)) == (whole, before)
    does("predict", model, north / "site", "--out", desks.folder / "scores.csv")


def test_a_disclosure_that_was_lost_with_the_sites_disk_is_presumed(desks):
    def tamper(site, request, reply):
        if request.header.step == "tell":
            raise Killed

    desks.back_up(desks.north)
    with pytest.raises(Killed):
        run(desks, *LOG, *NOISED, *CROSSING, f"output={desks.coordinator / 'runs/second'}", tamper=tamper)
    job = ledger(desks.north).all[-1].job
    desks.restore(desks.north)
    does("site", "reconcile", desks.north, desks.record(desks.north))
    assert [one.what for one in ledger(desks.north).disclosures(job)] == ["summaries"]
    assert "summaries, presumed after a restore" in does("privacy", "ledger", desks.north / "site")
