import json
from collections import Counter

import numpy as np
import pytest

import fedatlas
from fedatlas.errors import DataError, FedAtlasError
from fedatlas.features.across.received import Received
from fedatlas.features.across.totals import Cells, counted
from fedatlas.privacy import budget
from fedatlas.privacy.fixed_point import UNITS_PER_COUNT
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import read_policy
from fedatlas.report.watchers import Watcher
from fedatlas.runtimes import inprocess
from fedatlas.server_app.compose import compose_settings
from tests.across_support import CARD_OPTIONS, NOISED, card_banks, card_rows, enrol_banks, log_run, write_rows
from tests.deploy_support import OPEN_POLICY, Killed, RealGrid, launch

ROWS = card_rows(days=70, count=7500)
EARLY = [ROWS[0], *(row for row in ROWS[1:] if row[0] < "2024-02-26")]
SUMS = ("across.sums=true", "across.cells=4096")
QUICK = ("rounds=3", "compare_alone=false")
SPLIT_NOISE = {"units": ("transaction",), "colluders": 1}
CONSENTS = {**OPEN_POLICY, "across": ("sums",)}


def latest(site):
    return (site / "runs/latest").resolve()


def table_of(site, name):
    return [table for table in Received.beside(latest(site) / "model.safetensors").tables if table.name == name]


def true_table(table, rows):
    """What the table would hold if one bank had all the rows."""
    rows = [row for row in rows[1:] if row[5] or table.name == "counts"]
    ids, parties = np.unique([f"terminal:{row[3]}" for row in rows], return_inverse=True)
    days = np.array([row[0][:10] for row in rows], "datetime64[D]").astype(int)
    return counted(table.cells, ids.astype(object), parties, days // int(table.length) - table.first, len(table.units))


def refresh(run, sites, *overrides):
    inprocess.launch(compose_settings(overrides, {"refresh": str(run.folder)}), Watcher(), RealGrid(sites))


def export(sites, rows):
    for site in sites:
        write_rows(site.with_suffix(".csv"), [rows[0], *(row for row in rows if row[1] == site.name)])


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    sites = card_banks(folder, EARLY, **CONSENTS)
    grid = RealGrid(sites)
    return sites, grid, log_run(folder / "run", sites, *SUMS, "rounds=12", grid=grid)


def test_every_bank_gets_the_totals_of_all(exact):
    for site in exact[0]:
        for name in ("frauds", "counts"):
            (table,) = table_of(site, name)
            assert table.units.sum() > 500 * UNITS_PER_COUNT
            assert np.array_equal(table.units, true_table(table, EARLY) * UNITS_PER_COUNT)


def test_the_server_sees_no_banks_own_table_and_not_the_key(exact):
    sites, grid, _ = exact
    key = table_of(sites[0], "frauds")[0].cells.key
    added = [one.reply.arrays for one in grid.exchanges if one.request.header.step == "add"]
    assert len(added) == 3
    assert all((arrays["frauds"].view(np.int32) == 0).mean() < 0.001 for arrays in added)
    for one in grid.exchanges:
        assert not any(key in array.tobytes() for array in (*one.request.arrays.values(), *one.reply.arrays.values()))


def test_the_report_credits_the_sums_apart_from_joint_training(exact):
    credits = [json.loads((latest(site) / "verdict.json").read_text())["credits"] for site in exact[0]]
    assert all(one.keys() == {"sums", "training"} for one in credits)
    assert np.mean([one["sums"]["value"] for one in credits]) > 0.08
    assert "A disclosure, with no ε" in (latest(exact[0][0]) / "report.html").read_text()


def test_a_refresh_adds_the_new_periods_and_changes_no_model(exact):
    sites, _, run = exact
    model, before = (latest(sites[0]) / "model.safetensors").read_bytes(), fedatlas.load(latest(sites[0]))
    early = before.predict(sites[0])
    export(sites, ROWS)
    try:
        stale = before.predict(sites[0])
        refresh(run, sites)
        fresh = fedatlas.load(latest(sites[0])).predict(sites[0])
    finally:
        export(sites, EARLY)
    assert any("fedatlas refresh" in warning for warning in stale.warnings)
    assert not any("fedatlas refresh" in warning for warning in fresh.warnings)
    first, second = table_of(sites[0], "frauds")
    assert second.first == first.end
    assert np.array_equal(second.units, true_table(second, ROWS) * UNITS_PER_COUNT)
    assert np.array_equal(fresh.scores[: len(early.scores)], early.scores)
    assert not np.array_equal(fresh.scores, stale.scores)
    assert (latest(sites[0]) / "model.safetensors").read_bytes() == model


def test_a_model_without_its_totals_says_what_to_copy(exact, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((latest(exact[0][0]) / "model.safetensors").read_bytes())
    with pytest.raises(DataError, match=r"copy across\.data\.safetensors"):
        fedatlas.load(tmp_path).predict(exact[0][0])


def test_exact_totals_need_every_policys_consent(tmp_path):
    sites = card_banks(tmp_path, EARLY[:900], **CONSENTS)
    read_policy(sites[1] / "policy.yaml").model_copy(update={"across": ()}).rewrite(sites[1] / "policy.yaml")
    grid = RealGrid(sites)
    with pytest.raises(FedAtlasError):
        log_run(tmp_path / "run", sites, *SUMS, *QUICK, grid=grid)
    assert grid.exchanges[1].reply.header.failure.code == "less_privacy"
    assert not any(one.request.header.step for one in grid.exchanges)


def test_cells_from_a_public_list(tmp_path):
    sites = card_banks(tmp_path, EARLY, **CONSENTS)
    listed = [[f"t{number}"] for number in range(300)]
    for site, rows in zip(sites, (listed, listed[::-1], listed[1:]), strict=True):
        write_rows(site / "counterparties.csv", [["id"], *rows])
    overrides = ("across.sums=true", "across.cells=list", *QUICK)
    with pytest.raises(DataError, match="lists of counterparties differ"):
        log_run(tmp_path / "first", sites, *overrides, grid=RealGrid(sites))
    write_rows(sites[2] / "counterparties.csv", [["id"], *listed])
    log_run(tmp_path / "second", sites, *overrides, grid=RealGrid(sites))
    (table,) = table_of(sites[0], "counts")
    true = Counter(f"terminal:{row[3]}" for row in EARLY[1:])
    assert (table.units.sum(axis=0) // UNITS_PER_COUNT).tolist() == [true[one] for one in table.cells.listed]


def test_noised_totals_cost_once_for_each_period_even_after_a_kill(tmp_path):
    sites = card_banks(tmp_path, EARLY, **SPLIT_NOISE)

    def kill(site, request, _):
        if (site, request.header.step) == (1, "add"):
            raise Killed

    with pytest.raises(Killed):
        log_run(tmp_path / "run", sites, *SUMS, *NOISED, *QUICK, grid=RealGrid(sites, kill))
    run = launch([f"resume={tmp_path / 'run'}"], RealGrid(sites))

    def spent():
        return budget.spent(Ledger(sites[0] / "ledger.jsonl").read(), read_policy(sites[0] / "policy.yaml"))

    (table,), once = table_of(sites[0], "frauds"), spent()
    assert table_of(sites[0], "counts") == []
    assert 7.5 < once <= 8
    (release,) = (one for one in Ledger(sites[0] / "ledger.jsonl").read().releases() if one.span)
    # The two banks that do not collude add the stated noise, and the third as much as each. A changed
    # transaction leaves one cell and enters another, so the sensitivity is √2.
    noise = table.units / UNITS_PER_COUNT - true_table(table, EARLY)
    assert noise.std() == pytest.approx(release.noise * (2 * 1.5) ** 0.5, rel=0.03)
    # Without its own share a bank still sees all the noise that the ledger states.
    rest = table.less_own_noise().units / UNITS_PER_COUNT - true_table(table, EARLY)
    assert rest.std() == pytest.approx(release.noise * 2**0.5, rel=0.03)

    export(sites, ROWS)
    refresh(run, sites, "dataset.as_of=2024-03-11")
    assert len(table_of(sites[0], "frauds")) == 2
    assert spent() == pytest.approx(once)


@pytest.mark.parametrize(
    ("override", "policy"),
    [("across.denoise=false", {}), ("privacy.colluders=0", {"colluders": 0})],
)
def test_a_bank_leaves_its_noise_on_if_asked_or_if_no_colluder_is_allowed_for(tmp_path, override, policy):
    sites = card_banks(tmp_path, EARLY[::4], **SPLIT_NOISE | policy)
    log_run(tmp_path / "run", sites, *SUMS, *NOISED, "compare_alone=false", override, grid=RealGrid(sites))
    assert table_of(sites[0], "frauds")[0].own_noise is None


def test_a_second_cohort_gets_no_exact_totals_for_the_same_time_in_any_job(tmp_path):
    """With four banks and then three, the difference would be the fourth bank's own frauds."""
    exports = {f"bank{n}": ([EARLY[0], *(row for row in EARLY[1:] if int(row[2][1:]) % 4 == n)], ()) for n in range(4)}
    sites = enrol_banks(tmp_path, exports, CARD_OPTIONS, **CONSENTS)
    job = (*SUMS, *QUICK, "strategy=local")
    for name in ("first", "again"):
        log_run(tmp_path / name, sites, *job, "sites=4", grid=RealGrid(sites))
    grid = RealGrid(sites[:3])
    with pytest.raises(FedAtlasError, match="second_cohort"):
        log_run(tmp_path / "fewer", sites[:3], *job, "across.period=2", grid=grid)
    assert not any(one.reply.arrays for one in grid.exchanges if one.request.header.step == "add")


def test_periods_that_are_shorter_than_the_settings_give_are_refused(tmp_path, monkeypatch):
    sites = card_banks(tmp_path, EARLY, **CONSENTS)
    monkeypatch.setattr("fedatlas.server_app.lifecycle.across._usual_length", lambda *_, **__: 0.25)
    with pytest.raises(FedAtlasError, match="less_privacy"):
        log_run(tmp_path / "run", sites, *SUMS, *QUICK, grid=RealGrid(sites))


def test_a_hashed_cell_follows_from_the_key():
    ids = np.array([f"t{number}" for number in range(200)], object)
    first, second = (Cells(2**16, key=key).of(ids) for key in (b"one", b"two"))
    assert (first == second).mean() < 0.02
    assert np.array_equal(first[:, 50:], Cells(2**16, key=b"one").of(ids[50:]))
