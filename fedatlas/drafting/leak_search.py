"""Finding a value or range of a column that gives the label away.

A column's overall AUC can be modest while one of its values marks half of the positives and nothing else,
so every range of values is tried. A strong honest signal is pure at its far end too, but fades instead of stopping.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

#: The rank correlation with an amount from which a column is taken to have been computed from it.
_FOLLOWS = 0.98
_LEAST_ROWS = 10
NEARLY_ALL = 0.95
#: Most groups are nearly pure in a class that nearly everyone has, so a pure group counts only up to these sizes of
#: its class. What follows an outcome marks the positives, which may be the commoner.
_CLASS_PER_OTHER, _POSITIVES_PER_OTHER = 1.5, 4.0
_BINS = 128
#: It is low, since a group is picked as the purest of many, and the trend is itself an estimate.
_LUCK = 1e-6
_MOST_CLASSES = 20
_MOST_TEXTS = 50_000


class Mark(NamedTuple):
    """Values that give one class away."""

    label: int
    inside: np.ndarray  # which rows hold the telling values
    word: str = ""


def leak_in(kind: str, values: np.ndarray, labels: np.ndarray) -> Mark | None:
    searches = {"category": leak_in_categories, "boolean": leak_in_categories, "text": leak_in_text}
    return searches.get(kind, leak_in_numbers)(values, labels)


def leak_in_numbers(values: np.ndarray, labels: np.ndarray) -> Mark | None:
    def search(is_class: np.ndarray, ratio: float) -> list[np.ndarray]:
        known = ~np.isnan(values)
        groups = [~known, known]
        if (known & is_class).any():
            # Bin edges from the class's own values, so that a narrow range of a rare class is not missed.
            edges = np.unique(np.quantile(values[known & is_class], np.linspace(0, 1, _BINS), method="nearest"))
            bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
            run = _best_run(np.where(known, bins, -1), is_class, ratio)
            is_whole = is_class[run].sum() >= NEARLY_ALL * is_class.sum()
            if is_whole or (run.any() and not _fades(values, run, is_class) and _breaks_trend(values, run, is_class)):
                groups.append(run)
            # An honest measure fades, even if the outcome overwrites some of its cells with one fixed value.
            distinct, counts = np.unique(values[known & is_class], return_counts=True)
            fixed = values == distinct[counts.argmax()]
            is_spike = len(distinct) >= _BINS // 4 and is_class[fixed].mean() >= 0.99 and counts.max() >= _LEAST_ROWS
            groups += [fixed] if is_spike and _breaks_trend(values, fixed, is_class) else []
        return groups

    return _strongest(labels, search)


def covering(values: np.ndarray, labels: np.ndarray, *, are_codes: bool) -> Mark | None:
    """The values or the range that the positives have, if few of the negatives have them."""
    if (is_positive := labels == 1).sum() < _LEAST_ROWS or (~is_positive).sum() < _LEAST_ROWS:
        return None
    if are_codes:
        codes, counts = np.unique(values[is_positive], return_counts=True)
        inside = np.isin(values, codes[counts >= (1 - NEARLY_ALL) * is_positive.sum()])
    elif np.isnan(values[is_positive]).mean() >= NEARLY_ALL:
        inside = np.isnan(values)
    else:
        inside = (np.nanmin(values[is_positive]) <= values) & (values <= np.nanmax(values[is_positive]))
    return Mark(1, inside) if inside[is_positive].mean() >= NEARLY_ALL and inside[~is_positive].mean() <= 0.2 else None


def follows(values: np.ndarray, amounts: np.ndarray) -> bool:
    return abs(rank_correlation(values, amounts)) > _FOLLOWS


def operands(columns: np.ndarray, amounts: np.ndarray) -> Iterator[tuple[int, int, str]]:
    """Yield the pairs among (columns, rows) of which the amounts are the sum, difference, product or ratio."""
    is_close = partial(np.isclose, b=amounts, rtol=1e-3, atol=amounts.std() * 1e-3)
    # A copy of the amounts would pair with any column that is nearly always 0 or 1.
    columns = np.where(is_close(columns).mean(axis=1, keepdims=True) >= NEARLY_ALL, np.nan, columns)
    for sign, combine in {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}.items():
        for first, column in enumerate(columns):
            with np.errstate(all="ignore"):
                is_equal = np.asarray(is_close(combine(column, columns)))
            for second in np.flatnonzero(is_equal.mean(axis=1) >= NEARLY_ALL).tolist():
                # Amounts that are nearly all 0 would be the product of many pairs.
                if second != first and len(np.unique(amounts[is_equal[second]])) >= _LEAST_ROWS:
                    yield first, second, sign


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, over the rows that have both, or 0 if they are too few. It is asked too often for SciPy's."""
    both, ranks = ~np.isnan(first) & ~np.isnan(second), []
    if both.sum() < 2 * _LEAST_ROWS:
        return 0.0
    for one in (first[both], second[both]):
        _, places, counts = np.unique(one, return_inverse=True, return_counts=True)
        if len(one) - counts.max() < _LEAST_ROWS / 2:  # a few odd values could match by chance
            return 0.0
        ranks.append((counts.cumsum() - counts / 2)[places])
    return float(np.corrcoef(*ranks)[0, 1])


def _fades(values: np.ndarray, run: np.ndarray, is_class: np.ndarray) -> bool:
    """Whether the values next to a run that holds only part of a class still lean to that class."""
    rest = ~run & ~np.isnan(values)
    if not rest.any():
        return False
    distances = np.maximum(values[run].min() - values[rest], values[rest] - values[run].max())
    count = min(max(2 * _LEAST_ROWS, run.sum() // 5), len(distances))
    is_near = distances <= np.partition(distances, count - 1)[count - 1]
    near, far = is_class[rest][is_near], is_class[rest][~is_near]
    if not len(far):
        return False
    share = is_class[rest].mean()
    error = np.sqrt(share * (1 - share) / len(near))
    return bool(near.mean() - far.mean() > max(2 * error, 0.1 * (1 - share)))


def _breaks_trend(values: np.ndarray, group: np.ndarray, is_class: np.ndarray) -> bool:
    """Whether a group is far purer than the trend of the other rows foretells, by a logistic curve over the ranks."""
    from scipy.stats import binom, norm, rankdata
    from sklearn.linear_model import LogisticRegression

    known = ~np.isnan(values)
    ranks = norm.ppf(rankdata(values[known]) / (known.sum() + 1))[:, None]
    group, is_class = group[known], is_class[known]
    if len(np.unique(is_class[~group])) < 2:
        return True
    trend = LogisticRegression().fit(ranks[~group], is_class[~group]).predict_proba(ranks[group])[:, 1]
    return bool(binom.sf(is_class[group].sum() - 1, group.sum(), trend.mean()) < _LUCK)


def leak_in_categories(codes: np.ndarray, labels: np.ndarray) -> Mark | None:
    def search(is_class: np.ndarray, ratio: float) -> list[np.ndarray]:
        _, positions, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        # A tiny category is pure by chance, and a union of many such would look like a leak.
        purity = np.where(sizes >= 5, np.bincount(positions, is_class) / sizes, -1)
        return [_best_run(np.argsort(np.argsort(purity))[positions], is_class, ratio)]

    return _strongest(labels, search)


def leak_in_text(texts: np.ndarray, labels: np.ndarray) -> Mark | None:
    leak = _strongest(labels, lambda *_: [texts == "", texts != ""])
    if leak or not len(labels):
        return leak
    rare = np.bincount(labels)[labels] < 0.6 * len(labels)
    words = Counter(word for text in texts[rare][:_MOST_TEXTS] for word in set(re.findall(r"\w+", text.casefold())))
    for word in sorted(words, key=lambda word: (-words[word], word))[:20]:
        pattern = re.compile(rf"\b{re.escape(word)}\b")
        inside = np.array([pattern.search(text.casefold()) is not None for text in texts])
        if leak := leak_in_categories(inside, labels):
            return leak._replace(word=word) if (leak.inside == inside).all() else leak
    return None


def _gives_away(hits: np.ndarray, others: np.ndarray, class_size: int, other_size: int, ratio: float) -> np.ndarray:
    """Whether a group with `hits` rows of the class and `others` of the rest is too good to be true."""
    recall, false_alarms = hits / class_size, others / other_size
    pure = (others <= 0.1 * hits) & (recall >= 0.1) & (recall >= 20 * false_alarms) & (class_size < ratio * other_size)
    complete = (recall >= NEARLY_ALL) & (false_alarms <= 0.02)
    return (pure | complete) & (hits >= _LEAST_ROWS) & (other_size >= _LEAST_ROWS)


def _best_run(bins: np.ndarray, is_class: np.ndarray, ratio: float) -> np.ndarray:
    """The rows of the run of neighbouring bins that gives most away. Bin -1 is in no run."""
    size = bins.max() + 2
    hits, others = (
        np.cumsum(np.bincount(bins[rows & (bins >= 0)] + 1, minlength=size)) for rows in (is_class, ~is_class)
    )
    hits, others = hits - hits[:, None], others - others[:, None]
    gives_away = _gives_away(hits, others, int(is_class.sum()), int((~is_class).sum()), ratio)
    if not gives_away.any():
        return np.zeros(len(bins), bool)
    first, stop = np.unravel_index(np.where(gives_away, hits - 2.0 * others, -np.inf).argmax(), hits.shape)
    return (bins >= first) & (bins < stop)


def _strongest(labels: np.ndarray, search: Callable[[np.ndarray, float], list[np.ndarray]]) -> Mark | None:
    classes, sizes = np.unique(labels, return_counts=True)
    if len(classes) < 2:
        return None
    rarest_first = [index for index in np.argsort(sizes, kind="stable") if sizes[index] >= _LEAST_ROWS]
    for index in rarest_first[-_MOST_CLASSES:]:
        is_class = labels == classes[index]
        ratio = _POSITIVES_PER_OTHER if len(classes) == 2 and index == 1 else _CLASS_PER_OTHER
        for inside in search(is_class, ratio):
            hits, others = (inside & is_class).sum(), (inside & ~is_class).sum()
            # Among many classes, a word or a value that belongs to one is what a model is meant to find.
            is_enough = len(classes) == 2 or hits >= NEARLY_ALL * sizes[index]
            if is_enough and _gives_away(hits, others, int(sizes[index]), len(labels) - int(sizes[index]), ratio):
                return Mark(int(classes[index]), inside)
    return None
