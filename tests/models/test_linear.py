"""Linear models from sums, on generated data. statsmodels is the reference."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special
from scipy.spatial.distance import pdist

from fedatlas.errors import ConfigError
from fedatlas.models.linear.families import Rows
from fedatlas.server_app.compose import compose_settings
from tests.linear_support import fitted, slopes_and_errors, solver_of

TARGETS = [("classification", 2), ("classification", 3), ("regression", 1), ("multilabel", 2)]
SLOPES = np.array([[0.8, -0.5, 0, 0.3], [-0.4, 0, 0.6, 0]])


def private_solver(target, outputs, **shape):
    return solver_of(target, outputs, "privacy=dp", "privacy.unit=entity", **shape)


def generated(rng, target, outputs, count=1500, repeats=1):
    """The model is right, with the slopes of SLOPES. With `repeats`, each person's row is there so many times."""
    inputs = rng.normal(0.5, 1, (count, 4))
    inputs[:, 1] = 0.5 * inputs[:, 0] + (inputs[:, 1] > 1)
    logits = inputs @ SLOPES.T - 0.5
    if target == "regression":
        labels = logits[:, :1] + rng.normal(0, 0.6, (count, 1))
    elif target == "multilabel":
        labels = np.where(rng.random((count, 2)) < 0.1, np.nan, rng.random((count, 2)) < special.expit(logits))
    else:
        labels = (np.pad(logits, ((0, 0), (1, 0)))[:, :outputs] + rng.gumbel(size=(count, outputs))).argmax(axis=1)
    owners = np.repeat(np.arange(count), repeats)
    return Rows(inputs[owners].astype(np.float32), labels[owners], owners if repeats > 1 else None)


@pytest.mark.parametrize(("target", "outputs"), TARGETS)
def test_the_sites_sums_give_the_pooled_fit(target, outputs):
    rng, solver = np.random.default_rng(0), solver_of(target, outputs)
    sites = [generated(rng, target, outputs, 500) for _ in range(3)]
    inputs = sm.add_constant(np.vstack([rows.inputs for rows in sites]).astype(float))
    columns = np.concatenate([rows.labels for rows in sites]).reshape(len(inputs), -1).T
    reference = sm.OLS if target == "regression" else sm.MNLogit
    fits = [reference(one[~np.isnan(one)], inputs[~np.isnan(one)]).fit(disp=0) for one in columns]
    slopes, errors = slopes_and_errors(solver, fitted(solver, sites))
    assert slopes == pytest.approx(np.concatenate([fit.params[1:].T.ravel() for fit in fits]), abs=1e-5)
    assert errors == pytest.approx(np.concatenate([fit.bse[1:].T.ravel() for fit in fits]), rel=3e-3)


@pytest.mark.parametrize(("target", "outputs"), TARGETS)
def test_each_site_of_a_stack_gets_the_sums_that_it_gets_alone(target, outputs):
    rng, solver = np.random.default_rng(0), solver_of(target, outputs)
    state, sites = solver.state(), [generated(rng, target, outputs, count) for count in (40, 7, 0, 25)]
    state.point[:] = rng.normal(0, 0.3, state.point.shape)
    sites[1].inputs[0] = np.nan
    sites[3] = sites[3]._replace(owners=np.arange(25) // 3)
    stacked, alone = solver.sums(state, sites), [solver.sums(state, [rows])[0] for rows in sites]
    np.testing.assert_allclose(stacked, alone, atol=1e-10)
    assert np.isfinite(stacked).all(axis=1).tolist() == [True, False, True, True] and stacked[0].any()


def test_a_stated_penalty_is_that_of_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    rows, solver = (
        generated(np.random.default_rng(0), "classification", 2),
        solver_of("classification", 2, "model.l2=40"),
    )
    reference = LogisticRegression(C=1 / 40, tol=1e-9).fit(rows.inputs.astype(float), rows.labels)
    assert solver.model(fitted(solver, [rows])).weights[:, 1] == pytest.approx(reference.coef_[0], abs=1e-4)


@pytest.mark.parametrize(
    ("target", "outputs", "epsilon", "repeats"),
    [*((*target, 2, 1) for target in TARGETS), ("classification", 2, 2, 4), ("classification", 2, None, 4)],
)
def test_intervals_hold_the_true_slopes_despite_the_noise_and_repeated_rows(target, outputs, epsilon, repeats):
    rng, solver = np.random.default_rng(0), (private_solver if epsilon else solver_of)(target, outputs)
    scores, widths = [], []
    for _ in range(30):
        state = fitted(solver, [generated(rng, target, outputs, repeats=repeats)], epsilon, rng, 8)
        slopes, errors = slopes_and_errors(solver, state)
        scores.append((slopes - SLOPES.ravel()[: len(slopes)]) / errors)
        widths.append(errors)
    assert np.mean(np.abs(scores) < 1.96) >= 0.9
    assert np.std(scores) > 0.65  # they are not just wide
    assert np.median(widths) < 0.3


@pytest.mark.parametrize(("target", "outputs"), TARGETS)
@pytest.mark.parametrize("step", [0, 1, 9])
def test_no_two_people_are_further_apart_than_the_noise_allows_for(target, outputs, step):
    rng, solver = np.random.default_rng(step), private_solver(target, outputs, inputs=1)
    state = solver.state()
    state.steps[:], state.radius[:], state.point[:] = step, 2, rng.normal(0, 0.05, state.point.shape)
    labels, parts = generated(rng, target, outputs, 120).labels, []
    for start in range(0, 120, 2):
        own = labels[start : start + rng.integers(1, 3)]
        inputs = rng.choice([-1e30, -30, -1.5, 0, 1.5, 30, np.nan], (len(own), 1)).astype(np.float32)
        parts.append(solver.contributions(state, Rows(inputs, own, np.zeros(len(own), int))))
    sums = np.array([part.clipped_sum(1).numpy() for part in parts])
    assert np.linalg.norm(sums, axis=1).max() <= 1 + 1e-6
    assert 0.55 < pdist(sums).max() / parts[0].diameter <= 1 + 1e-6


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30, 1e30, -1])
def test_nothing_that_a_server_sends_gives_a_row_more_than_its_bound(value):
    solver, rows = private_solver("classification", 3), generated(np.random.default_rng(0), "classification", 3, 1)
    for part in ("radius", "centre", "point"):
        state = solver.state()
        state.steps[:], getattr(state, part)[:] = 2, value
        assert solver.contributions(state, rows).clipped_sum(1).norm() <= 1 + 1e-6


@pytest.mark.parametrize(("target", "outputs"), [("classification", 2), ("regression", 1)])
@pytest.mark.parametrize("owners", [None, np.arange(200).clip(1)])
def test_more_inputs_than_rows_are_not_learnt_by_heart(target, outputs, owners):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2200, 300)).astype(np.float32)
    truth = inputs[:, :100].sum(axis=1) / 10
    labels = (truth + rng.normal(size=2200))[:, None] if outputs == 1 else rng.binomial(1, special.expit(truth))
    solver = solver_of(target, outputs, inputs=300)
    state = fitted(solver, [Rows(inputs[:200], labels[:200], owners)])
    (estimates,), logits = solver.estimates(state), solver.model(state).logits(inputs[200:])[:, -1]
    assert estimates.converged and np.mean((logits - truth[200:]) ** 2) < truth.var()


def test_hundreds_of_alike_inputs_on_few_rows_are_penalised():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(2300, 8))
    inputs = (factors @ rng.normal(size=(8, 200)) / 3 + rng.normal(0, 0.5, (2300, 200))).astype(np.float32)
    inputs[:, :20], inputs[:, 20] = inputs[:, 21:41], -1.5
    truth = 2 * factors[:, 0] - 2
    labels, solver = (rng.random(2300) < special.expit(truth)).astype(int), solver_of("classification", 2, inputs=200)
    state = fitted(solver, [Rows(inputs[:300], labels[:300], None)])
    (estimates,), logits = solver.estimates(state), solver.model(state).logits(inputs[300:])[:, 1]
    losses = [np.mean(np.logaddexp(0, one) - labels[300:] * one) for one in (logits, truth[300:])]
    assert estimates.converged and estimates.l2 > 0 and losses[0] < losses[1] + 0.05


@pytest.mark.parametrize("epsilon", [None, 8])
def test_rare_positives_with_a_rare_strong_input_converge(epsilon):
    rng, solver = np.random.default_rng(0), (private_solver if epsilon else solver_of)("classification", 2, inputs=2)
    inputs = np.column_stack([rng.normal(size=60_000), rng.random(60_000) < 0.004]).astype(np.float32)
    labels = (rng.random(60_000) < special.expit(inputs @ [1, 6] - 6.5)).astype(int)
    slopes, errors = slopes_and_errors(solver, fitted(solver, [Rows(inputs, labels, None)], epsilon, rng))
    assert (np.abs(slopes - [1, 6]) < 3 * errors).all() and (errors < 0.4).all()


def test_what_a_linear_model_cannot_do_is_refused_by_name():
    with pytest.raises(ConfigError, match="With 3,000 inputs"):
        solver_of("classification", 2, inputs=3000)
    for override in ("strategy=ifca", "aggregation=async", "dataset=movielens", "fraction=0.5"):
        with pytest.raises(ConfigError, match="model=linear"):
            compose_settings(["model=linear", override])


@pytest.mark.parametrize("epsilon", [None, 4])
def test_a_fit_that_is_cut_short_says_so(epsilon):
    rng, solver = np.random.default_rng(0), (private_solver if epsilon else solver_of)("classification", 2)
    (estimates,) = solver.estimates(fitted(solver, [generated(rng, "classification", 2)], epsilon, rng, 2))
    assert not estimates.converged


def test_private_steps_do_not_swing_about_an_amount_that_the_inputs_nearly_give():
    rng, solver = np.random.default_rng(0), private_solver("regression", 1)
    inputs = rng.normal(size=(2000, 4)).astype(np.float32)
    state = fitted(solver, [Rows(inputs, inputs[:, :1] + rng.normal(0, 0.15, (2000, 1)), None)], 8, rng)
    assert slopes_and_errors(solver, state)[0] == pytest.approx([1, 0, 0, 0], abs=0.05)


@pytest.mark.parametrize(("target", "outputs"), TARGETS)
def test_a_private_site_with_no_rows_sends_zeros_and_noise_alone_gives_a_finite_model(target, outputs):
    rng, solver = np.random.default_rng(0), private_solver(target, outputs)
    rows = generated(rng, target, outputs, 0)._replace(owners=np.empty(0, int))
    state = fitted(solver, [rows], 1, rng, 4)
    assert not solver.contributions(state, rows).clipped_sum(1).any() and np.isfinite(state.values).all()
