import numpy as np
import pytest

import fedatlas
from fedatlas.inference.thresholds import threshold
from tests.across_support import does, write_rows
from tests.tables_support import run_tables


@pytest.mark.parametrize(
    ("groups", "alerts"),
    [
        ({0.9: 250, 0.1: 750}, 250),
        ({0.99: 3, 0.9: 300, 0.1: 697}, 303),
        ({0.99: 95, 0.5: 600, 0.1: 305}, 95),
        ({0.99: 3, 0.1: 997}, 3),
        ({0.5: 100, np.nextafter(0.5, 0): 900}, 100),
        ({0.1: 1000}, 0),
    ],
)
def test_a_tie_at_a_budget_of_100(groups, alerts):
    scores = np.repeat(list(groups), list(groups.values()))
    assert (scores > threshold(scores, 0.1)).sum() == alerts


def test_accounts_that_share_the_top_score_are_alerts(tmp_path):
    rows = [[f"a{n}", "abroad" if n % 5 == 0 else "home", int(n % 5 == 0 and n % 3 > 0)] for n in range(900)]
    nodes = write_rows(tmp_path / "accounts.csv", [["id", "place", "fraud"], *rows])
    does("init", "--nodes", nodes, "--id", "id", "--label", "fraud", "--public", "place", "--out", tmp_path / "bank")
    run = run_tables(tmp_path, [tmp_path / "bank"], "sites=1", "model=trees", "compare_alone=false")
    scores = fedatlas.load(run.folder / "sites/bank").predict(tmp_path / "bank")
    assert scores.ids[scores.predictions == "1"].tolist() == [row[0] for row in rows if row[1] == "abroad"]
