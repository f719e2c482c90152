import csv
from collections import Counter

import networkx as nx
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

from fedatlas.datasets.generated.log import MINUTES_A_DAY, PATTERNS, generate_log
from fedatlas.features.transactions.history import Horizon, history_names, write_history
from tests.tables_support import command

HEADER = (
    "Timestamp,From Bank,Account,To Bank,Account,Amount Received,Receiving Currency,Amount Paid,Payment Currency,"
    "Payment Format,Is Laundering"
)


@pytest.fixture(scope="module")
def log():
    return generate_log(transactions=60_000)


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


def test_the_files_agree_with_each_other_and_with_the_log_in_memory(tmp_path):
    assert command("generate", "--log", "--out", tmp_path, "--banks", 3, "--transactions", 8000, "--seed", 4) == 0
    assert (tmp_path / "transactions.csv").read_text().startswith(HEADER + "\n2024/01/01 0")
    rows, log = rows_of(tmp_path / "transactions.csv"), generate_log(3, 8000, 4)
    rates = {currency: float(rate) for currency, rate in rows_of(tmp_path / "rates.csv")}
    assert [row[0] for row in rows] == sorted(row[0] for row in rows) and rows[-1][0].startswith("2024/02/25")
    assert {row[1] for row in rows} == {row[3] for row in rows} == {"001", "002", "003"}
    assert {row[8] for row in rows} == set(rates) and len(rates) == 4
    for column in (5, 7):
        dollars = [float(row[column]) * rates[row[column + 1]] for row in rows]
        np.testing.assert_allclose(dollars, log.dollars, atol=0.007)
    homes = {(row[2], row[1], row[8]) for row in rows} | {(row[4], row[3], row[6]) for row in rows}
    assert len(homes) == len(np.unique(log.ends))  # an account has one bank and one currency
    named = rows_of(tmp_path / "patterns.csv")
    assert [int(row[0]) for row in named] == [number for number, row in enumerate(rows, 1) if row[10] == "1"]
    crossing = {scheme for row, scheme, *_ in named if rows[int(row) - 1][1] != rows[int(row) - 1][3]}
    assert crossing and crossing == {scheme for _, scheme, _, spans_banks in named if spans_banks == "1"}


def test_a_seed_gives_one_log():
    first, again, other = (generate_log(2, 2000, seed).ends for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize("banks", [1, 2, 40])
def test_the_smallest_logs_can_be_made(banks):
    for seed in range(5):
        log = generate_log(banks, 1000 * banks, seed)
        assert len(log.minutes) == 1000 * banks and len(set(log.account_banks)) == banks


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--log --transactions 4999", "5000 for 5"),
        ("--log --transactions 20000001", "at most"),
        ("--log --accounts 100", "--transactions"),
        ("--transactions 9000", "needs --log"),
        ("--log", "rates.csv exists"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_is_written(tmp_path, capsys, options, message):
    before = [tmp_path / "rates.csv"] if "exists" in message else []
    for file in before:
        file.write_text("mine")
    assert command("generate", "--out", tmp_path, *options.split()) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == before


def test_each_pattern_has_its_shape_within_banks_and_across_them(log):
    assert 0.008 < log.laundering.mean() < 0.012
    assert len(set(zip(log.scheme_patterns, log.scheme_spans_banks, strict=True))) >= 2 * len(PATTERNS) - 1
    seen = Counter()
    for scheme, pattern in enumerate(log.scheme_patterns):
        rows = np.flatnonzero(log.schemes == scheme)
        if not len(rows) or not 12 < log.minutes[rows[0]] / MINUTES_A_DAY < 40:
            continue  # the log's ends may have cut it
        graph = nx.DiGraph(log.ends[:, rows].T.tolist())
        seen[name := PATTERNS[pattern]] += 1
        if name == "cycle":
            assert len(nx.find_cycle(graph)) == len(rows) >= 3
            continue
        layers = [len(layer) for layer in nx.topological_generations(graph)]
        wide = max(layers)
        shapes = {"fan-in": [wide, 1], "fan-out": [1, wide], "scatter-gather": [1, wide, 1]}
        shapes |= {"gather-scatter": [wide, 1, wide], "stack": [wide] * max(4, len(layers))}
        assert layers == shapes[name]
        for account in graph:
            received, paid = (rows[log.ends[end, rows] == account] for end in (1, 0))
            if len(received) and len(paid):
                assert log.minutes[received].max() <= log.minutes[paid].min()
                assert 0.92 < log.dollars[paid].sum() / log.dollars[received].sum() < 1.001
    assert set(seen) == set(PATTERNS)


def test_history_finds_laundering_and_a_transfers_own_columns_do_not(log):
    horizon = Horizon(7, 7, True, 10)
    own = [log.dollars, log.formats, log.minutes % MINUTES_A_DAY, *log.account_currencies[log.ends]]
    inputs = np.empty((len(log.minutes), len(history_names(horizon))), np.float32, order="F")
    write_history(log.transfers(), horizon, inputs)
    train = np.flatnonzero((log.minutes < 40 * MINUTES_A_DAY) & (log.laundering | (log.minutes % 5 == 0)))
    test = log.minutes >= 40 * MINUTES_A_DAY

    def precision(columns):
        trees = HistGradientBoostingClassifier(max_iter=25, max_depth=5, l2_regularization=1, early_stopping=False)
        trees.fit(columns[train], log.laundering[train])
        return average_precision_score(log.laundering[test], trees.decision_function(columns[test]))

    assert precision(np.column_stack(own)) < 0.15
    assert precision(np.column_stack([*own, inputs])) > 0.4
