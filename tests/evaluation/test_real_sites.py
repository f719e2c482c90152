"""The end of a run at real sites, whose process starts anew for each request."""

import json

from fedatlas.client_app.approvals import Approval
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import RequestType
from fedatlas.server_app.compose import compose_settings
from tests.deploy_support import (
    JOB,
    OPEN_POLICY,
    PRIVATE,
    RealGrid,
    deployed_run,
    kill_after,
    killed_run,
    launch,
    make_sites,
    pin_all,
)
from tests.tables_support import few_trees


def verdict_at(site):
    return json.loads((site / "runs/latest/verdict.json").read_text())


def test_the_coordinator_gets_a_pooled_gain_and_a_resumed_run_is_charged_once(tmp_path):
    sites = pin_all(make_sites(tmp_path, ["north", "south", "west"], unit="transaction", colluders="half"))
    job = (*JOB, *PRIVATE, "privacy.aggregation=secure", "compare_alone=true", "rounds=2")
    with few_trees():
        folder = killed_run(tmp_path / "run", RealGrid(sites, kill_after(1, RequestType.COMPARE, 3)), *job)
        results = launch([f"resume={folder}"], RealGrid(sites)).results
    assert results.test.mean is None and results.pooled_gain.noised and results.pooled_gain.sites == 3
    for site in sites:
        assert verdict_at(site)["pooled_gain"] == results.pooled_gain.model_dump()
        assert [one.purpose for one in Ledger(site / "ledger.jsonl").read().releases()].count("gain") == 1


def test_a_late_site_gets_the_companions_and_the_pooled_evidence(tmp_path):
    *sites, late = make_sites(tmp_path, ["north", "south", "west"], **OPEN_POLICY)
    with few_trees():
        run = deployed_run(tmp_path, RealGrid(sites), "compare_alone=true", "rounds=2", "companions=[linear]")
        launch([f"join={run.folder}", f"output={tmp_path / 'late'}"], RealGrid([*sites, late]))
    assert run.results.pooled_gain.sites == 2 and not run.results.failures
    assert "shared_linear" in verdict_at(late)["models"]
    assert verdict_at(late)["pooled_gain"] == run.results.pooled_gain.model_dump()


def test_an_approval_covers_the_jobs_own_companions_and_no_others():
    shown = compose_settings(["dataset=tables", "companions=[linear]"])
    approval = Approval(job="0123456789", settings=shown.model_dump(mode="json"))
    assert approval.covers(shown.companion("linear")) and not approval.covers(shown.companion("trees"))
