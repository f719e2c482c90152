"""A blend's weights, the consortium's prior and the pooled gain, on generated scores."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from fedatlas.client_app.fitting.linear import _path
from fedatlas.evaluation.blending import (
    blend_weights,
    covariance_with_labels,
    error_products,
    own_intercepts,
    products_by_rows,
)
from fedatlas.evaluation.folds import thinned
from fedatlas.evaluation.pooling import (
    noised_gain,
    own_share_given,
    pooled_gain,
    prior_weights,
    site_estimate,
    total_of,
)
from fedatlas.protocol.evidence import Gain, ValidationSums
from fedatlas.server_app.auto_model import on_terms
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task import usual_task
from fedatlas.tasks.base import build_task

TASK = build_task(usual_task("node"), "roc_auc")


def chances(logits):
    return np.column_stack([expit(-logits), expit(logits)])


def sums_of(rng, rows, *, shuffled=False):
    """The shared model knows the true logit, and the site's own a noisy one. Shuffled labels leave both faint noise."""
    truth = 1.5 * rng.normal(size=rows)
    labels = (rng.random(rows) < expit(truth)).astype(int)
    logits = 0.2 * rng.normal(size=(2, rows)) if shuffled else [truth, 0.6 * (truth + 1.2 * rng.normal(size=rows))]
    models = list(map(chances, logits))
    covariance, variance = covariance_with_labels(TASK, models[0], labels)
    products = error_products(TASK, models, labels).tolist()
    return ValidationSums(names=["shared"], products=products, rows=rows, covariance=covariance, null_variance=variance)


@pytest.mark.parametrize("seed", range(5))
def test_the_weights_are_the_least_point_on_the_simplex(seed):
    rng = np.random.default_rng(seed)
    errors, prior = (
        rng.normal(size=(4, 30)) * rng.uniform(0.3, 3, (4, 1)) + rng.normal(size=30),
        rng.dirichlet(np.ones(4)),
    )
    products = errors @ errors.T
    expected = minimize(
        lambda w: (w @ products @ w + 5 * np.sum((w - prior) ** 2)) / 100,
        prior,
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    ).x
    assert blend_weights(products, prior, 5) == pytest.approx(expected, abs=1e-4)
    assert blend_weights(np.zeros((4, 4)), prior, 5) == pytest.approx(prior)


def test_an_own_intercept_restores_the_sites_rate():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=5000)
    labels = (rng.random(5000) < expit(logits - 2)).astype(int)
    shifted = TASK.shifted(chances(logits), own_intercepts(TASK, chances(logits), labels, np.ones(5000)))
    assert shifted[:, 1].mean() == pytest.approx(labels.mean(), abs=0.003)


def test_a_thinned_sample_weighs_models_as_all_rows_do_though_positives_are_rare():
    rng = np.random.default_rng(0)
    truth = 1.5 * rng.normal(size=200_000) - 6
    labels = (rng.random(len(truth)) < expit(truth)).astype(int)
    models = [chances(truth + noise * rng.normal(size=len(truth)) + 1) for noise in (0.5, 0.8)]

    def fit(rows, counts):
        shifts = [own_intercepts(TASK, one[rows], labels[rows], counts) for one in models]
        outputs = [TASK.shifted(one[rows], shift) for one, shift in zip(models, shifts, strict=True)]
        products = products_by_rows(TASK, outputs, labels[rows], counts)(slice(None))
        return np.append(shifts, blend_weights(products, np.full(2, 0.5), 20))

    assert fit(*thinned(labels, 50_000, 0)) == pytest.approx(fit(slice(None), np.ones(len(labels))), abs=0.05)


def test_many_small_sites_make_a_firm_prior():
    rng = np.random.default_rng(0)
    sums = [sums_of(rng, 20) for _ in range(60)]
    assert prior_weights(total_of(sums), sums[0])["shared"] > 0.8


def test_with_few_labels_the_fed_trees_stand_in_for_joint_trees():
    def prior(*names):
        products = np.ones((len(names) + 1,) * 2).tolist()  # the rows cannot tell the models apart
        return prior_weights(ValidationSums(names=names, products=products, rows=100, covariance=4, null_variance=1))

    networks = "shared", "finetuned", "trees_shared"
    assert prior(*networks)["trees_shared"] > prior(*networks)["shared"] > 0.2
    assert prior(*networks, "shared_trees")["trees_shared"] < 0.01


def test_one_sites_signal_does_not_vouch_for_shuffled_labels_elsewhere():
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        own = sums_of(rng, 300)
        found.append(
            prior_weights(total_of([own, *(sums_of(rng, 100, shuffled=True) for _ in range(4))]), own)["shared"]
        )
    assert np.median(found) < 0.1


def test_the_pooled_interval_covers_the_true_gain():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        errors = rng.uniform(0.02, 0.1, 8)
        low, high = pooled_gain([Gain(value=rng.normal(0.04, error), error=error) for error in errors]).interval
        covered.append(low < 0.04 < high)
    assert 0.93 < np.mean(covered) < 0.995


def test_a_small_site_goes_by_the_others_and_a_large_one_by_itself():
    pooled = pooled_gain([Gain(value=0.06 + 0.05 * (-1) ** site, error=0.06) for site in range(100)])
    small, large = (site_estimate(Gain(value=0, error=error), pooled) for error in (0.3, 0.003))
    assert small.value == pytest.approx(0.06, abs=0.002) and abs(large.value) < 0.002
    assert site_estimate(None, pooled).value == pooled.value and site_estimate(None, None) is None


def test_noise_beyond_the_bound_is_no_evidence_of_gain():
    assert site_estimate(None, noised_gain(0.64, 0.21, 8)).interval[0] < 0


def test_a_noised_gain_moves_the_prior_only_as_far_as_it_can_be_trusted():
    drowned, loss, gain = (own_share_given(noised_gain(*one, 100)) for one in ((-1, 2), (-0.08, 0.01), (0.08, 0.01)))
    assert drowned == pytest.approx(own_share_given(None), abs=0.01) and loss > 0.95 and gain < 0.16


@pytest.mark.parametrize(
    ("sites", "epsilon", "share"), [(5, 8, 0.01), (118, 1, 0.25), (118, 4, 0.03), (118, 0.1, 0.01)]
)
def test_the_pooled_gain_gets_budget_only_where_it_can_be_told_from_noise(sites, epsilon, share):
    job = [
        "privacy=dp",
        "privacy.aggregation=secure",
        "dataset=synthetic",
        f"sites={sites}",
        f"privacy.epsilon={epsilon}",
    ]
    assert on_terms(compose_settings(job), []).privacy.gain_share == share
    assert on_terms(compose_settings([*job, "privacy.gain_share=0.1"]), []).privacy.gain_share == 0.1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_few_wide_rows_get_scikit_learns_own_fit(form):
    rng = np.random.default_rng(0)
    rows, labels = (rng.random((40, 300)) < 0.1).astype(np.float32), np.arange(40) % 3
    rows[1] = rows[0]
    (model,) = _path(form(rows), labels, DataSpec(num_features=300, num_classes=3), [1.0])
    new = (rng.random((50, 300)) < 0.1).astype(np.float32)
    expected = LogisticRegression(tol=1e-8).fit(rows, labels).predict_proba(new)
    assert softmax(model.logits(new), axis=1) == pytest.approx(expected, abs=2e-3)
