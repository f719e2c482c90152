"""Ways in which the future reached the inputs of a log or of accounts."""

import numpy as np

from fedatlas.datasets.opening import read_folder
from fedatlas.features.summaries import end_of
from tests.across_support import CARD_OPTIONS, card_rows, enrol
from tests.task_support import write_rows


def test_a_party_table_that_shows_who_ever_had_a_fraud_is_a_leak(tmp_path):
    header, *rows = card_rows(count=1500)
    rows = [[*row[:5], int(number % 40 == 0)] for number, row in enumerate(rows)]
    cheated = {row[2] for row in rows if row[5]}
    cards = [
        [f"c{number}", 20 + number % 50, "blocked" if f"c{number}" in cheated else "active"] for number in range(150)
    ]
    nodes = write_rows(tmp_path / "cards.csv", [["customer", "age", "status"], *cards])
    site = enrol(tmp_path / "site", [header, *rows], *CARD_OPTIONS, "--nodes", nodes, "--id", "customer")
    assert [column.name for column in read_folder(site)[0].columns] == ["age"]


def test_a_few_mistyped_years_do_not_move_the_end_of_the_data():
    times = np.linspace(0, 180, 15_000)
    assert 179 < end_of(np.concatenate([times, times[-20:] + 365])) <= 180
