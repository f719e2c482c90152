"""From one log to a score for each transaction, as a rehearsal."""

import numpy as np
import pytest

import fedatlas
from fedatlas.cli import main
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.report.tables import mean_score
from fedatlas.server_app.compose import compose_settings
from tests.across_support import CARD_OPTIONS, NOISED, card_rows, does, enrol, log_run, read_rows, write_rows

ROWS = card_rows(count=4000, terminals=100)
CUT = "dataset.owner=customer"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return enrol(tmp_path_factory.mktemp("card") / "bank", ROWS, *CARD_OPTIONS)


@pytest.fixture(scope="module")
def run(site):
    return log_run(site.with_name("run"), [site], CUT, "rounds=12")


def scores_of(run, rows, folder):
    """By row of the log, and 0 for those of the other rehearsed banks."""
    own = fedatlas.load(run.folder / "sites/bank-1").predict(edges=write_rows(folder / "log.csv", rows))
    return np.bincount(own.ids - 1, own.scores, len(rows) - 1)


def test_each_transaction_gets_a_row_at_its_own_bank(run, site, tmp_path):
    rows = []
    for bank in (run.folder / "sites").iterdir():
        does("predict", bank, site, "--out", tmp_path / "scores.csv")
        header, *own = read_rows(tmp_path / "scores.csv")
        tested = {row[0]: float(row[2]) for row in read_rows(bank / "predictions.csv")[1:]}
        assert {row[0]: float(row[2]) for row in own if row[0] in tested} == pytest.approx(tested)
        rows += own
    rows.sort(key=lambda row: int(row[0]))
    assert [int(row[0]) for row in rows] == list(range(1, len(ROWS)))
    assert [row[header.index("target")] for row in rows] == [row[3] for row in ROWS[1:]]
    assert mean_score(run.results, "chosen") > 0.35  # a tenth are fraud


def test_nothing_later_changes_a_score(run, tmp_path):
    """Nor does a label that was not yet known."""
    last, known = 3000, str(np.datetime64(ROWS[3000][0]) - np.timedelta64(2, "D")).replace("T", " ")
    changed = [ROWS[0], *([*row[:5], 1 - row[5]] if row[0] > known else row for row in ROWS[1 : last + 1])]
    changed += [[*row[:3], "t1", "999.00", 1] for row in ROWS[last + 1 : last + 500]]
    before, after = scores_of(run, ROWS, tmp_path), scores_of(run, changed, tmp_path)
    assert np.array_equal(before[:last], after[:last])
    assert not np.array_equal(before[last : len(after)], after[last:])


def test_testing_begins_once_every_training_label_is_known(site):
    dataset = dataset_to_load(compose_settings(["dataset=tables", f"dataset.sites=[{site}]", "sites=1"]))
    data = sources.load_site(dataset, Place(0, 1, 0, site))
    train, val, test = (
        np.array([ROWS[line][0] for line in split.graph.ids], "datetime64[m]")
        for split in (data.train, data.val, data.test)
    )
    assert train.max() < val.min() <= val.max() < test.min()
    assert train.max() + np.timedelta64(2, "D") <= test.min()


def test_one_transaction_moves_one_row_of_what_the_joint_model_reads(site, tmp_path):
    def released(rows):
        folder = enrol(tmp_path / str(len(rows)), rows, *CARD_OPTIONS, "--schema", site / "schema.yaml")
        settings = compose_settings(["dataset=tables", f"dataset.sites=[{folder}]", "sites=1", *NOISED])
        data = sources.load_site(dataset_to_load(settings), Place(0, 1, 0, folder))
        return [{row.tobytes() for row in one.graph.features} for one in (data.account_rows.train, data.train)]

    fraud = next(line for line in range(1000, 2000) if ROWS[line][5])
    joint, own = (
        one ^ other for one, other in zip(released(ROWS), released(ROWS[:fraud] + ROWS[fraud + 1 :]), strict=True)
    )
    assert len(joint) == 1
    assert len(own) > 10


@pytest.mark.parametrize(
    "overrides",
    [
        ("strategy=flatland", "model=lorentz"),
        ("strategy=fedstar", "model=gcn"),
        ("strategy=feddk", "model=gcn", *NOISED, "privacy.tuning_steps=2"),
        ("strategy=local",),
    ],
    ids=lambda overrides: overrides[0],
)
def test_each_strategy_scores_transactions(site, tmp_path, overrides):
    run = log_run(tmp_path / "run", [site], CUT, "rounds=4", "compare_alone=false", *overrides)
    scores = scores_of(run, ROWS[:500], tmp_path)
    assert run.results.failures == []
    assert 100 < np.count_nonzero(scores) < 250
    assert scores[scores > 0].std() > 0


def test_pooled_data_has_every_banks_windows(run, site, tmp_path):
    pooled = log_run(tmp_path / "run", [site], CUT, "rounds=12", "compare_alone=false", "strategy=pooled")
    assert mean_score(pooled.results, "test") > mean_score(run.results, "test") + 0.03


def test_a_logs_policy_and_plan_need_no_unit(tmp_path, capsys):
    site = enrol(tmp_path / "bank", ROWS[:2500], *CARD_OPTIONS)
    does("privacy", "init", site, "--size", 1000, "--colluders", 1, "--across", "sums,scores")
    assert "- scores" in (site / "policy.yaml").read_text()
    plan = does("privacy", "plan", site, "sites=5", "across.sums=true")
    assert "for adding, removing or changing one transaction" in plan
    assert "frauds" in plan
    assert main(["privacy", "plan", str(site), "sites=5", "--rehearse"])
    assert "cut the site's own data into banks" in " ".join(capsys.readouterr().err.split())
