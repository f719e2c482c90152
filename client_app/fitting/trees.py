"""Fitting boosted trees. As with the GNNs, validation data picks only where to stop."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from fedatlas.client_app.fitting.best import Fitted, fit_best, steady_judge
from fedatlas.data.graph import Graph, SiteData, Split, simple_adjacency
from fedatlas.data.labels import are_classes
from fedatlas.errors import ConfigError
from fedatlas.evaluation.folds import thinned
from fedatlas.features.across.cross_site import Scorer
from fedatlas.io.cells import positions_of
from fedatlas.models.forest import Forest, tree_inputs
from fedatlas.models.hazard_grid import baseline_for, poisson_targets
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings
from fedatlas.tasks.base import build_task
from fedatlas.threads import thread_pools

_ITERATIONS = 120
_STOPPING_POINTS = 12
#: With many classes each iteration grows many trees, so there are fewer and larger steps.
_MOST_TREES = 1200
_TOTAL_STEP = 7.2
#: The logit of a class that no training row has.
_NEVER = -30.0
#: scikit-learn holds every training row in float64.
MOST_ROWS = 100_000
#: Of a log. More honest transactions than this for each fraud gave no better trees.
_ROWS_A_FRAUD = 30
_FOLDS = 3
_MOST_COLUMNS = 200

Labelled = tuple[np.ndarray, np.ndarray]


def training_sample(data: SiteData, seed: int) -> tuple[Split, np.ndarray | None]:
    if not data.spec.transactions:
        return tree_sample(data.train, seed)
    frauds = int(data.train.labels.sum())
    return tree_sample(data.train, seed, min(MOST_ROWS, _ROWS_A_FRAUD * max(frauds, 100)))


def reading(split: Split, sources: Collection[str], spec: DataSpec) -> tuple[Graph, np.ndarray]:
    """The split's graph and nodes, had only these sources crossed. Of a log, only the split's rows are copied."""
    if spec.transactions:
        return split.graph.rows(split.nodes).reading(sources), np.arange(len(split))
    return split.graph.reading(sources), split.nodes


def tree_sample(split: Split, seed: int, limit: int | None = None) -> tuple[Split, np.ndarray | None]:
    """Return at most `limit` rows and their weights. The commonest classes are thinned first."""
    if len(split) <= (limit := limit or MOST_ROWS):
        return split, None
    rows, weights = thinned(split.labels, limit, seed)
    return Split(split.graph, split.nodes[rows], split.labels[rows]), weights


def fit_forest(
    train: Labelled,
    val: Labelled,
    folds: Sequence[np.ndarray],
    outputs: int,
    settings: Settings,
    weights: np.ndarray | None,
) -> Fitted[Forest]:
    """Fit boosted trees, and keep as many of them as does best on the validation rows."""
    (inputs, labels), task = val, build_task(settings.chosen_task, settings.dataset.metric)
    growers = {"classification": _forest_of_classes, "survival": _forest_of_hazards}
    grow = growers.get(settings.chosen_task.target, _forest_by_output)
    forest, at_a_time = grow(train, outputs, settings, weights)
    stops = at_a_time * np.linspace(0, len(forest.roots) // at_a_time, _STOPPING_POINTS + 1, dtype=int)

    def attempts() -> Iterator[Fitted[Forest]]:
        logits = forest.baseline
        for trees in map(slice, stops, stops[1:]):
            logits = logits + forest.only(trees).logits(inputs) - forest.baseline
            yield Fitted(forest.only(slice(trees.stop)), task.of_trees(logits))

    return fit_best(attempts(), steady_judge(task, labels, folds, settings.balance), folds)


def _forest_of_classes(
    train: Labelled, num_classes: int, settings: Settings, weights: np.ndarray | None
) -> tuple[Forest, int]:
    """Fit boosted trees to classes. Return the forest, and how many trees each iteration grows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    inputs, labels = train
    present = np.unique(labels)
    if len(present) < 2:
        return _constant(present, num_classes), 1
    columns = np.arange(inputs.shape[1])
    if settings.dataset.scores_transactions and (varies := np.ptp(inputs, axis=0) > 0).any():
        # The blank columns of `across` would take the place of others in a split's draw, and weaken training alone.
        columns, inputs = columns[varies], inputs[:, varies]
    iterations = int(np.clip(_MOST_TREES // len(present), _STOPPING_POINTS, _ITERATIONS))
    booster = HistGradientBoostingClassifier(
        max_iter=iterations,
        learning_rate=_TOTAL_STEP / iterations,
        max_leaf_nodes=int(np.clip(len(labels) // 1000, 8, 31)),
        max_features=max(0.1, inputs.shape[1] ** -0.5),
        **_usual_options(settings),
    )
    thinning = 0.0
    if settings.dataset.scores_transactions:
        # Fraud lies in the far tails, which coarse bins blur. Thinning is undone in the odds: weights fitted worse.
        booster.set_params(max_bins=255, max_leaf_nodes=int(np.clip(labels.sum() // 40, 8, 31)))
        thinning = 0.0 if weights is None else np.log(weights[labels == 0][0] / weights[labels == 1][0])
        weights = None
    with thread_pools().limit(limits=settings.threads, user_api="openmp"):
        forest = as_forest(booster.fit(inputs, labels, weights), num_classes)
    forest.baseline[1] -= thinning
    return replace(forest, features=columns[forest.features]), len(forest.roots) // iterations


def _forest_by_output(
    train: Labelled, outputs: int, settings: Settings, weights: np.ndarray | None
) -> tuple[Forest, int]:
    """Fit trees for an amount or for several labels. Each output is fitted to the rows that have it."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    (inputs, labels), is_amount = train, settings.chosen_task.target == "regression"
    iterations = int(np.clip(_MOST_TREES // 2 // outputs, _STOPPING_POINTS, 2 * _ITERATIONS))
    booster = (HistGradientBoostingRegressor if is_amount else HistGradientBoostingClassifier)(
        max_iter=iterations,
        learning_rate=min(0.3, _TOTAL_STEP * (1 + is_amount) / iterations),
        max_leaf_nodes=int(np.clip(len(labels) // 100, 8, 31)),
        max_features=max(0.2, inputs.shape[1] ** -0.5),
        **_usual_options(settings),
    )
    forest, trees = _constant(np.arange(outputs), outputs), {}
    for output, label in enumerate(labels.T):
        known = ~np.isnan(label)
        if len(values := np.unique(label[known])) < 2:
            forest.baseline[output] = (
                values.sum() if is_amount else logit((label[known].sum() + 0.5) / (known.sum() + 1))
            )
            continue
        with thread_pools().limit(limits=settings.threads, user_api="openmp"):
            booster.fit(inputs[known], label[known], None if weights is None else weights[known])
        forest.baseline[output], trees[output] = booster._baseline_prediction.item(), booster._predictors
    if not trees:
        return forest, 1
    in_turn = [own[iteration][0] for iteration in range(iterations) for own in trees.values()]
    return _with_trees(forest, in_turn, np.tile(list(trees), iterations)), len(trees)


def _forest_of_hazards(
    train: Labelled, times: int, settings: Settings, weights: np.ndarray | None
) -> tuple[Forest, int]:
    """Fit trees of the log hazard ratio for survival. Each tree adds to every interval."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    (inputs, labels), forest = train, _constant(np.arange(times), times)
    forest.baseline[:] = baseline_for(np.zeros(len(labels)), labels, times)
    targets, expected = poisson_targets(forest.baseline, labels)
    if not targets.any():
        return forest, 1
    iterations = int(np.clip(_MOST_TREES // 2 // times, _STOPPING_POINTS, _ITERATIONS))
    booster = HistGradientBoostingRegressor(
        loss="poisson",
        max_iter=iterations,
        learning_rate=min(0.1, _TOTAL_STEP / iterations),
        max_leaf_nodes=int(np.clip(len(labels) // 300, 4, 31)),
        max_features=max(0.2, inputs.shape[1] ** -0.5),
        **_usual_options(settings),
    )
    with thread_pools().limit(limits=settings.threads, user_api="openmp"):
        booster.fit(inputs, targets, expected if weights is None else expected * weights)
    forest.baseline[:] += booster._baseline_prediction.item()
    trees = [tree for (tree,) in booster._predictors for _ in range(times)]
    return _with_trees(forest, trees, np.tile(np.arange(times), iterations)), times


def _usual_options(settings: Settings) -> dict[str, Any]:
    return {
        "min_samples_leaf": 5,
        "l2_regularization": 1.0,
        "max_bins": 63,
        "early_stopping": False,
        "random_state": derive_seed(settings.seed, "trees"),
    }


def telling_columns(train: Split) -> np.ndarray | None:
    """Return the sparse columns that correlate most with the labels, or None if trees can take them all."""
    features = train.graph.features
    if isinstance(features, np.ndarray) or features.shape[1] <= _MOST_COLUMNS or train.graph.sizes is not None:
        return None
    labels = np.nan_to_num(train.labels)
    targets = labels[:, None] == np.unique(labels) if are_classes(labels) else labels
    centred = targets - targets.sum(axis=0) / max(len(targets), 1)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-12)
    around = simple_adjacency(train.graph.edges, train.graph.num_nodes)[train.nodes]
    strengths = np.zeros(features.shape[1])
    for rows in (features[train.nodes], around.multiply(1 / around.sum(axis=1).clip(1)[:, None]) @ features):
        spreads = (rows.power(2).sum(axis=0) - rows.sum(axis=0) ** 2 / max(len(labels), 1)).clip(1e-3) ** 0.5
        strengths = np.maximum(strengths, np.abs(rows.T @ centred).max(axis=1, initial=0) / spreads)
    return np.sort(np.argsort(-strengths, kind="stable")[:_MOST_COLUMNS])


def held_out_scorer(data: SiteData, settings: Settings) -> Scorer:
    """The site's own trees. No row is scored by trees that saw its label, which the score would then give away."""
    if data.spec.num_classes != 2:
        raise ConfigError("across.edges=scores needs a label with a positive class: use across.edges=summaries.")
    sample, weights = training_sample(data, settings.seed)
    inputs = tree_inputs(sample.graph.reading(()), sample.nodes, data.spec)
    folds = np.arange(len(sample)) % _FOLDS
    forests = [
        _forest_of_classes(
            (inputs[rest], sample.labels[rest]), 2, settings, None if weights is None else weights[rest]
        )[0]
        for rest in (folds != fold for fold in range(_FOLDS))
    ]
    trained_on = np.asarray(sample.graph.ids)[sample.nodes].astype(str)

    def score(graph: Graph) -> np.ndarray:
        rows = tree_inputs(graph.reading(()), np.arange(graph.num_nodes), data.spec)
        each = np.array([forest.probabilities(rows)[:, 1] for forest in forests])
        found = positions_of(np.asarray(graph.ids).astype(str), trained_on)
        return np.where(found < 0, each.mean(axis=0), each[found % _FOLDS, np.arange(len(found))])

    return score


def as_forest(booster: Any, num_classes: int) -> Forest:
    """scikit-learn saves its trees only by pickle, so this reads its private arrays. A test holds the two equal."""
    scored = booster.classes_[1:] if len(booster.classes_) == 2 else booster.classes_
    constant = _constant(booster.classes_, num_classes)
    constant.baseline[scored] = booster._baseline_prediction.ravel()
    trees = [tree for iteration in booster._predictors for tree in iteration]
    return _with_trees(constant, trees, np.tile(scored, len(booster._predictors)))


def _with_trees(constant: Forest, predictors: list[Any], classes: np.ndarray) -> Forest:
    trees = [predictor.nodes for predictor in predictors]
    sizes = [len(tree) for tree in trees]
    nodes, roots = np.concatenate(trees), np.cumsum([0, *sizes[:-1]])
    children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
    return replace(
        constant,
        roots=roots,
        classes=classes,
        features=nodes["feature_idx"].astype(np.int64),
        thresholds=nodes["num_threshold"].astype(np.float64),
        children=np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children),
        values=nodes["value"].astype(np.float64),
    )


def _constant(present: np.ndarray, num_classes: int) -> Forest:
    baseline = np.where(np.isin(np.arange(num_classes), present), 0.0, _NEVER)
    none = np.empty(0, np.int64)
    return Forest(baseline, none, none, none, np.empty(0), none.reshape(0, 2), np.empty(0))
