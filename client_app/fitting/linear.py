"""A penalised linear model by scikit-learn: the simplest thing that a site could do alone, and often the best."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse

from fedatlas.client_app.fitting.best import Fitted, fit_best, steady_judge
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
_MOST_STEPS = 60
#: Beyond so many rows, or rows times weights, one split tells enough and folds would be slow.
_MOST_FOLDED_ROWS, _MOST_FOLDED_WORK = 5000, 2**22
_MOST_TURNED_ROWS = 400
#: The logit of a class that the site has no label of.
_UNSEEN = -20.0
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
        path = _path(train_rows, train.labels, spec, _INVERSE_PENALTIES, counts)
        attempts, folds = (Fitted(one, task.of_trees(one.logits(val_rows))) for one in path), folds_of(val)
        return fit_best(attempts, steady_judge(task, val.labels, folds), folds)

    rows = (
        sparse.vstack([val_rows, train_rows], "csr") if sparse.issparse(val_rows) else np.vstack([val_rows, train_rows])
    )
    folds, logits = folds_of(val, train), np.zeros((len(_INVERSE_PENALTIES), len(labels), spec.num_classes))
    for fold in folds:
        logits[:, fold] = [
            one.logits(rows[fold]) for one in _path(rows[~fold], labels[~fold], spec, _INVERSE_PENALTIES)
        ]
    judge = steady_judge(task, labels, folds)
    best = fit_best(map(Fitted, _INVERSE_PENALTIES, map(task.of_trees, logits)), judge, folds)
    return Fitted(next(_path(rows, labels, spec, [best.model])), best.outputs)


def rescaled(shared: Linear, data: SiteData, task: Task[Any]) -> Fitted[Linear]:
    """A shared model of a yes/no label with the site's own slope and intercept, from both splits.

    Under much noise its penalty leaves it almost flat. It still ranks well, but would count for nothing in a blend.
    """
    splits, log_odds = (data.val, data.train), shared.then(_LOG_ODDS)
    scores = np.concatenate([log_odds.logits(own_inputs(split.graph, split.nodes)) for split in splits])
    labels, spread = np.concatenate([split.labels for split in splits]), scores.std() or 1.0

    def fitted_on(rows: np.ndarray | slice) -> Linear:
        own = next(_path(scores[rows] / spread, labels[rows], data.spec, [1.0]))
        return Linear(own.weights / spread, own.intercepts)

    logits = np.zeros((len(labels), 2))
    for fold in folds_of(*splits):
        logits[fold] = fitted_on(~fold).logits(scores[fold])
    model = log_odds.then(fitted_on(slice(None)))
    return Fitted(model, task.of_trees(logits[: len(data.val)]))


def _path(
    rows: Features, labels: np.ndarray, spec: DataSpec, penalties: Sequence[float], counts: np.ndarray | None = None
) -> Iterator[Linear]:
    """A model for each inverse penalty. Wide columns are narrowed for the fit, and the weights take that in."""
    from sklearn.linear_model import LogisticRegression, Ridge

    count, target, outputs = max(len(labels), 1), spec.target, spec.num_classes
    means = rows.sum(axis=0, dtype=np.float64) / count
    scales = np.sqrt(((rows * rows).sum(axis=0, dtype=np.float64) / count - means**2).clip(1))
    centre = 0 * means if sparse.issparse(rows) else means
    rows = sparse.csr_array(rows / scales) if sparse.issparse(rows) else (rows - centre) / scales
    if target == "survival":
        for slopes, intercepts in _hazard_path(rows, labels, outputs, penalties, counts):
            yield Linear(np.tile((slopes / scales)[:, None], outputs), intercepts - centre @ (slopes / scales))
        return
    rows, widened = _in_row_space(rows)
    columns = [labels] if target == "classification" else list(labels.T)
    fits: list[Any] = [LogisticRegression(max_iter=_MOST_STEPS, warm_start=True) for _ in columns]
    for penalty in penalties:
        weights, intercepts = np.zeros((rows.shape[1], outputs)), np.zeros(outputs)
        for at, (column, fit) in enumerate(zip(columns, fits, strict=True)):
            known, fitted = ~np.isnan(column), np.array([at])
            values = np.unique(column[known])
            if target == "classification":
                intercepts[:], fitted = _UNSEEN, values[1:] if len(values) == 2 else values
                intercepts[values] = 0
            if len(values) > 1:
                fit = Ridge(alpha=1 / penalty) if target == "regression" else fit.set_params(C=penalty)
                with warnings.catch_warnings(action="ignore", category=UserWarning):  # of few labels, or an early end
                    fit.fit(rows[known], column[known], None if counts is None else counts[known])
                weights[:, fitted], intercepts[fitted] = np.atleast_2d(fit.coef_).T, fit.intercept_
            elif target == "multilabel":
                intercepts[at] = np.log((column[known].sum() + 0.5) / ((1 - column[known]).sum() + 0.5))
        weights = widened(weights) / scales[:, None]
        yield Linear(weights, intercepts - centre @ weights)


def _in_row_space(rows: Features) -> tuple[Features, Callable[[np.ndarray], np.ndarray]]:
    """Turn a few wide rows into as many columns as there are rows, and give the way back for the weights.

    Under a ridge penalty the best weights are a mix of the rows, so the fit is the same.
    """
    if not 0 < rows.shape[0] <= min(rows.shape[1] // 2, _MOST_TURNED_ROWS):
        return rows, lambda weights: weights
    turned = np.linalg.cholesky(dense(rows @ rows.T) + 1e-6 * np.eye(rows.shape[0]))  # rows may repeat
    return turned, lambda weights: rows.T @ linalg.solve_triangular(turned, weights, trans="T", lower=True)


def _hazard_path(
    rows: Features, labels: np.ndarray, times: int, penalties: Sequence[float], counts: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The slopes and the baseline of proportional hazards, each fitted in turn with the other held."""
    from sklearn.linear_model import PoissonRegressor

    fit, slopes = PoissonRegressor(max_iter=_MOST_STEPS, warm_start=True), np.zeros(rows.shape[1])
    for penalty in penalties:
        targets, weights = poisson_targets(baseline_for(rows @ slopes, labels, times), labels)
        if targets.any():
            weights = weights if counts is None else weights * counts
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an early end
                slopes = fit.set_params(alpha=1 / (penalty * weights.sum())).fit(rows, targets, weights).coef_
        yield slopes, baseline_for(rows @ slopes, labels, times)
