"""A penalised linear model: the simplest thing that a site could do alone, and often the best."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from fedatlas.client_app.fitting.best import Fitted, fit_best, steady_judge
from fedatlas.client_app.fitting.logistic import MOST_STEPS, logistic_path
from fedatlas.client_app.fitting.trees import reading, training_sample
from fedatlas.data.arrays import dense
from fedatlas.data.graph import Features, SiteData, Split
from fedatlas.evaluation.folds import folds_of
from fedatlas.models.forest import own_inputs
from fedatlas.models.hazard_grid import baseline_for, poisson_targets
from fedatlas.models.linear.inputs import Design
from fedatlas.models.linear.member import Linear
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings
from fedatlas.tasks.base import Task

TARGETS = ("classification", "regression", "multilabel", "survival")
#: Strongest first, since each fit starts from the one before.
_INVERSE_PENALTIES = (0.01, 0.1, 1, 30)
#: Beyond so many rows, or rows times weights, one split tells enough and folds would be slow.
_MOST_FOLDED_ROWS, _MOST_FOLDED_WORK = 5000, 2**22
_MOST_TURNED_ROWS = 500
#: From the logits of a no and a yes.
_LOG_ODDS = Linear(np.array([[-1.0], [1.0]]), np.zeros(1))


def fit_linear(data: SiteData, task: Task[Any], settings: Settings) -> Fitted[Linear]:
    """The outputs are for the validation rows. Where there are folds, those for the training rows follow.

    Where the shared model has knots, this one has them too, so that they are not credited to joining.
    """
    train, counts = training_sample(data, settings.seed)
    rows = [own_inputs(*reading(split, (), data.spec)) for split in (train, data.val)]
    design = Design.of(settings.model, data.preprocessing, np.arange(data.spec.num_features))
    if not len(design.knots):
        return _best_penalty(data, task, train, counts, *rows)
    model, outputs = _best_penalty(data, task, train, counts, *map(design.matrix, rows))
    return Fitted(design.on_inputs(model, data.spec.num_features), outputs)


def _best_penalty(
    data: SiteData, task: Task[Any], train: Split, counts: np.ndarray | None, train_rows: Features, val_rows: Features
) -> Fitted[Linear]:
    """With folds, the model then learns from both splits. Splits by time have none, or they would see the future."""
    val, spec = data.val, data.spec
    labels = np.concatenate([val.labels, train.labels])

    is_large = len(labels) > _MOST_FOLDED_ROWS or train_rows.size * spec.num_classes > _MOST_FOLDED_WORK
    if is_large or counts is not None or train.graph is not val.graph:
        counts = np.ones(len(train)) if counts is None else counts
        path = _path(train_rows, train.labels, spec, _INVERSE_PENALTIES, [counts])
        attempts, folds = (Fitted(one, task.of_trees(one.logits(val_rows))) for (one,) in path), folds_of(val)
        return fit_best(attempts, steady_judge(task, val.labels, folds), folds)

    rows = (
        sparse.vstack([val_rows, train_rows], "csr") if sparse.issparse(val_rows) else np.vstack([val_rows, train_rows])
    )
    folds = folds_of(val, train)
    validated = _cross_validated(rows, labels, folds, spec, task, _INVERSE_PENALTIES)
    return fit_best(validated, steady_judge(task, labels, folds), folds)


def _cross_validated(
    rows: Features,
    labels: np.ndarray,
    folds: list[np.ndarray],
    spec: DataSpec,
    task: Task[Any],
    penalties: Sequence[float],
) -> Iterator[Fitted[Linear]]:
    """For each penalty, the model of all rows, with each fold's outputs from the model of the other rows."""
    for whole, *others in _path(rows, labels, spec, penalties, [np.ones(len(labels)), *(~fold for fold in folds)]):
        logits = np.zeros((len(labels), spec.num_classes))
        for fold, model in zip(folds, others, strict=True):
            logits[fold] = model.logits(rows)[fold]
        yield Fitted(whole, task.of_trees(logits))


def rescaled(shared: Linear, data: SiteData, task: Task[Any]) -> Fitted[Linear]:
    """A shared model of a yes/no label with the site's own slope and intercept, from both splits.

    Under much noise its penalty leaves it almost flat. It still ranks well, but would count for nothing in a blend.
    """
    splits, log_odds = (data.val, data.train), shared.then(_LOG_ODDS)
    scores = np.concatenate([log_odds.logits(own_inputs(split.graph, split.nodes)) for split in splits])
    labels, spread = np.concatenate([split.labels for split in splits]), scores.std() or 1.0
    ((own, outputs),) = _cross_validated(scores / spread, labels, folds_of(*splits), data.spec, task, [1.0])
    return Fitted(log_odds.then(Linear(own.weights / spread, own.intercepts)), outputs[: len(data.val)])


def _path(
    rows: Features, labels: np.ndarray, spec: DataSpec, penalties: Sequence[float], counts: Sequence[np.ndarray]
) -> Iterator[list[Linear]]:
    """For each inverse penalty, a model for each of `counts`, which say how much each row counts.

    Wide columns are narrowed for the fit, and the weights take that in.
    """
    # Fits are stacked only if no column needs narrowing, since a row that one leaves out must have no say in that.
    if len(counts) > 1 and not (spec.target == "classification" and (abs(rows) > 1).sum() == 0):
        paths = [_path(rows[own > 0], labels[own > 0], spec, penalties, [own[own > 0]]) for own in counts]
        yield from ([model for (model,) in fits] for fits in zip(*paths, strict=True))
        return
    count, weights = max(len(labels), 1), np.array(counts, np.float64)
    means = rows.sum(axis=0, dtype=np.float64) / count
    scales = np.sqrt(((rows * rows).sum(axis=0, dtype=np.float64) / count - means**2).clip(1))
    centre = 0 * means if sparse.issparse(rows) else means
    rows = sparse.csr_array(rows / scales) if sparse.issparse(rows) else (rows - centre) / scales
    rows, widened = _in_row_space(rows)
    if spec.target == "classification":
        path = logistic_path(rows, labels, weights, spec.num_classes, penalties)
    else:
        of_one = _hazard_path if spec.target == "survival" else _columns_path
        path = ([model] for model in of_one(rows, labels, spec, penalties, weights[0]))
    for fits in path:
        slopes = np.hsplit(widened(np.hstack([one.weights for one in fits])) / scales[:, None], len(fits))
        yield [Linear(own, one.intercepts - centre @ own) for own, one in zip(slopes, fits, strict=True)]


def _in_row_space(rows: Features) -> tuple[Features, Callable[[np.ndarray], np.ndarray]]:
    """Turn a few wide rows into as many columns as there are rows, and give the way back for the weights.

    Under a ridge penalty the best weights are a mix of the rows, so the fit is the same.
    """
    if not 0 < rows.shape[0] <= min(rows.shape[1] // 2, _MOST_TURNED_ROWS):
        return rows, lambda weights: weights
    turned = np.linalg.cholesky(dense(rows @ rows.T) + 1e-6 * np.eye(rows.shape[0]))  # rows may repeat
    return turned, lambda weights: rows.T @ linalg.solve_triangular(turned, weights, trans="T", lower=True)


def _columns_path(
    rows: Features, labels: np.ndarray, spec: DataSpec, penalties: Sequence[float], counts: np.ndarray
) -> Iterator[Linear]:
    """An amount, or each of several labels on its own."""
    from sklearn.linear_model import LogisticRegression, Ridge

    fits: list[Any] = [LogisticRegression(max_iter=MOST_STEPS, warm_start=True) for _ in labels.T]
    for penalty in penalties:
        weights, intercepts = np.zeros((rows.shape[1], spec.num_classes)), np.zeros(spec.num_classes)
        for at, (column, fit) in enumerate(zip(labels.T, fits, strict=True)):
            known = ~np.isnan(column)
            if len(np.unique(column[known])) > 1:
                fit = Ridge(alpha=1 / penalty) if spec.target == "regression" else fit.set_params(C=penalty)
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # of few labels, or an early end
                    fit.fit(rows[known], column[known], counts[known])
                weights[:, at], intercepts[at : at + 1] = fit.coef_.ravel(), fit.intercept_
            elif spec.target == "multilabel":
                intercepts[at] = np.log((column[known].sum() + 0.5) / ((1 - column[known]).sum() + 0.5))
        yield Linear(weights, intercepts)


def _hazard_path(
    rows: Features, labels: np.ndarray, spec: DataSpec, penalties: Sequence[float], counts: np.ndarray
) -> Iterator[Linear]:
    """The slopes and the baseline of proportional hazards, each fitted in turn with the other held."""
    from sklearn.linear_model import PoissonRegressor

    fit, slopes = PoissonRegressor(max_iter=MOST_STEPS, warm_start=True), np.zeros(rows.shape[1])
    times = spec.num_classes
    for penalty in penalties:
        targets, weights = poisson_targets(baseline_for(rows @ slopes, labels, times), labels)
        if targets.any():
            weights = weights * counts
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an early end
                slopes = fit.set_params(alpha=1 / (penalty * weights.sum())).fit(rows, targets, weights).coef_
        yield Linear(np.tile(slopes[:, None], times), baseline_for(rows @ slopes, labels, times))
