import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import fedatlas
from fedatlas.errors import ConfigError
from fedatlas.models.rules.solver import RuleSolver
from fedatlas.privacy.ledger import Ledger
from fedatlas.protocol.messages import RequestType
from fedatlas.server_app.compose import compose_settings
from tests.across_support import NOISED, card_banks, card_rows, log_run
from tests.deploy_support import RealGrid, launch


def two_causes(seed, count=20_000):
    """A high first input is always a positive. A low second one, which has four copies, is so once in five."""
    rng = np.random.default_rng(seed)
    first, second, idle = rng.normal(size=(3, count))
    labels = (first > 2.5) | ((second <= -2) & (rng.random(count) < 0.2)) | (rng.random(count) < 0.002)
    return np.column_stack([first, idle, *[second] * 4]).astype(np.float32), labels.astype(int)


def fitted(inputs, labels, noise, rounds=1):
    solver, rng = RuleSolver(inputs.shape[1], rounds, noise), np.random.default_rng(0)
    values, sums = solver.start(), solver.contributions(inputs, labels, None).clipped_sum(1).numpy()
    for _ in range(rounds):
        solver.take(values, sums + rng.normal(0, noise * 2**0.5, len(sums)), 1)
    return solver, values


@pytest.mark.parametrize("noise", [0, 1])
def test_the_strongest_rule_ranks_first_however_many_copies_a_weaker_one_has(noise):
    solver, values = fitted(*two_causes(0), noise)
    assert solver.rules(values)[1][0][1:] == (0, 2.5, True)
    inputs, labels = two_causes(1)
    scores = solver.forest(values, np.arange(6)).logits(inputs)[:, 1]
    best = 2 * (inputs[:, 0] > 2.5) + (inputs[:, 2] <= -2)
    assert average_precision_score(labels, scores) > average_precision_score(labels, best) - 0.02


def test_the_forest_gives_each_row_the_odds_of_its_strongest_rule(monkeypatch):
    monkeypatch.setattr("fedatlas.models.rules.solver._TIE_BREAK", 0)
    inputs, labels = two_causes(0)
    solver, values = fitted(inputs, labels, 1)
    baseline, rules = solver.rules(values)
    met = [rule.log_odds * ((inputs[:, rule.column] > rule.threshold) == rule.is_above) for rule in rules]
    forest = solver.forest(values, np.arange(6)[::-1])
    for rows in (slice(None), slice(100)):
        np.testing.assert_allclose(forest.logits(inputs[rows, ::-1])[:, 1], baseline + np.max(met, axis=0)[rows])


def test_it_knows_the_noise_of_its_counts_over_several_rounds():
    solver, values = fitted(np.zeros((0, 40), np.float32), np.zeros(0, int), 3, rounds=4)
    _, variance, counts = solver.histograms(values)
    assert counts.var() == pytest.approx(variance[0], rel=0.1)
    assert np.isfinite(solver.forest(values, np.arange(40)).logits(np.zeros((1, 40)))).all()


@pytest.mark.parametrize(
    ("overrides", "model", "rounds"),
    [("privacy=dp", "rules", 1), ("privacy=dp model.max_depth=2", "trees", 30), ("", "trees", 70)],
)
def test_it_is_the_default_for_a_log_under_privacy(overrides, model, rounds):
    settings = compose_settings(["dataset=transactions", *overrides.split()])
    assert (settings.model.name, settings.rounds) == (model, rounds)


def test_it_is_refused_for_other_data():
    with pytest.raises(ConfigError, match="model=rules scores transactions"):
        compose_settings(["dataset=cora", "model=rules"])


def test_real_banks_learn_a_rule_from_one_charged_release_and_extend_it(tmp_path):
    header, *rows = card_rows(count=3000)
    rows = [[*row[:5], int(float(row[4]) > 90 and place % 4 > 0)] for place, row in enumerate(rows)]
    sites = card_banks(tmp_path, [header, *rows], units=("transaction",), colluders=1)
    grid = RealGrid(sites)
    run = log_run(tmp_path / "run", sites, *NOISED, "privacy.aggregation=secure", "compare_alone=false", grid=grid)
    assert sum(one.request.header.type is RequestType.TRAIN for one in grid.exchanges) == 3
    assert len(list(Ledger(sites[0] / "ledger.jsonl").read().releases())) == 1

    def precision():
        scores = fedatlas.load(sites[0] / "runs/latest").predict(sites[0], use="shared")
        labels = np.array([row[5] for row in rows if row[1] == sites[0].name])
        return average_precision_score(labels[np.asarray(scores.ids, int) - 1], scores.scores)

    assert precision() > 0.4
    launch([f"extend={run.folder}", f"output={tmp_path / 'next'}"], RealGrid(sites))
    assert precision() > 0.4
