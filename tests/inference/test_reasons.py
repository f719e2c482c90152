import numpy as np
import pytest

from benchmarks import planted
from benchmarks.alerts import found_causes
from tests.across_support import does
from tests.tables_support import command, read_csv


def test_top_gives_exactly_the_highest_scores_in_order(bank, tmp_path):
    does("predict", bank.folder, bank.site, "--top", 40, "--reasons", 3, "--out", tmp_path / "alerts.csv")
    rows, scores = read_csv(tmp_path / "alerts.csv"), bank.model.predict(bank.site)
    assert [float(row["score"]) for row in rows] == sorted(scores.scores, reverse=True)[:40]
    by_id = dict(zip(map(str, scores.ids), scores.scores, strict=True))
    assert all(by_id[row["id"]] == float(row["score"]) and row["reason_1"] for row in rows)
    assert "reason_3_transactions" in rows[0]
    assert list(rows[0])[-1] == "probability"


def test_the_planted_cause_is_named(bank):
    causes = planted.ACCOUNT_CAUSES if "nodes" in bank.export.files else planted.LOG_CAUSES
    alerts = bank.model.predict(**bank.export.files, top=len(bank.export.causes), reasons=3)
    found = list(found_causes(alerts, bank.export, causes))
    assert len({cause for cause, named in found if named}) >= len(causes) - 1
    assert np.mean([named for _, named in found]) > 0.85


def test_every_kind_of_model_gives_reasons_in_the_users_units(accounts):
    cells = {row["account"]: row["balance"] for row in read_csv(accounts.export.files["nodes"])}
    assert {"trees", "shared", "finetuned", "blend", "trees_shared", "perceptron"} <= set(accounts.model.names)
    for member in accounts.model.names:
        alerts = accounts.model.predict(**accounts.export.files, use=member, top=120, reasons=2)
        weights = [[reason.weight for reason in case.reasons] for case in alerts.cases]
        assert all(own == sorted(own, reverse=True) for own in weights)
        rich = [
            (name, case.reasons[0])
            for name, case in zip(alerts.ids, alerts.cases, strict=True)
            if accounts.export.causes.get(name) == "a high balance" and case.reasons
        ]
        assert np.mean([reason.factor == "balance" for _, reason in rich]) > 0.8, member
        assert all(f"{int(float(cells[name])):,}" in one.text for name, one in rich if one.factor == "balance")


def test_a_reason_cites_only_real_transactions_that_came_before(log):
    rows, alerts = read_csv(log.export.files["edges"]), log.model.predict(**log.export.files, top=400, reasons=3)
    cited = [(case.transaction, one) for case in alerts.cases for reason in case.reasons for one in reason.transactions]
    assert len(cited) > 50
    for own, other in cited:
        row = rows[other.row - 1]
        assert (other.source, other.target) == (row["payer"], row["payee"])
        assert row["time"] <= rows[own.row - 1]["time"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--top", 0], "top must be a whole number, 1 or more"),
        (["--top", 5, "--reasons", 11], "at most 10 reasons"),
        (["--top", 10_001, "--reasons", 1], "At most 10,000 alerts"),
        (["--top", 2001, "--page", "a.html"], "at most 2,000 alerts"),
        (["--out", "a.html", "--page", "a.html"], "the same file"),
        ([], "--out"),
    ],
)
def test_a_request_past_a_limit_is_refused(accounts, flags, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command("predict", accounts.folder, accounts.site, *flags) != 0
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
