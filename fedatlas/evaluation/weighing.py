"""Which blend a site keeps. It starts from the consortium's weights, and test rows have no say."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from fedatlas.data.graph import SiteData
from fedatlas.evaluation.blending import (
    blend_weights,
    covariance_with_labels,
    error_products,
    evidence_for_the_last,
    own_intercepts,
    products_by_rows,
)
from fedatlas.evaluation.folds import folds_of, thinned
from fedatlas.evaluation.pooling import own_share_given, starting_weights
from fedatlas.io.cells import evenly
from fedatlas.models.ensemble import Blend, Ensemble, Scorer
from fedatlas.protocol.evidence import Evidence, ValidationSums
from fedatlas.report.site_verdict import Candidate
from fedatlas.tasks.base import finite

Outputs = dict[str, np.ndarray]
Rows = np.ndarray | slice

#: The precision of the prior on a site's weights. Moving a weight by 0.3 takes about one nat of evidence.
_PRECISION = 20.0
#: With no exact sums from the others: the chance that noise has left the joint models with nothing to add.
_USELESS = 0.15
#: A part of less weight is left out, which spares scoring it.
_LEAST_WEIGHT = 0.03
_MOST_TRAINING_ROWS, _MOST_VALIDATION_ROWS = 20_000, 50_000


@dataclass
class FittedCandidates:
    """A site's models, and their outputs on each split. Those on validation rows are cross-validated."""

    ensemble: Ensemble
    #: On `training_rows`.
    train: Outputs
    val: Outputs
    test: Outputs
    #: Whether the linear model's outputs on the training rows are cross-validated too.
    has_folds: bool

    @classmethod
    def of(cls, ensemble: Ensemble, data: SiteData, held_out: Outputs) -> Self:
        """`held_out` has the outputs on the validation rows, and perhaps then the training rows, from `fit_best`."""
        fitted = cls(ensemble, {}, {}, {}, len(held_out.get(Candidate.LINEAR, ())) > len(data.val))
        fitted.val = {name: outputs[: len(data.val)] for name, outputs in held_out.items()}
        fitted.train = {Candidate.LINEAR: held_out[Candidate.LINEAR][len(data.val) :]} if fitted.has_folds else {}
        nodes = [data.train.nodes[training_rows(data)], data.val.nodes, data.test.nodes]
        splits = list(
            zip((data.train, data.val, data.test), nodes, (fitted.train, fitted.val, fitted.test), strict=True)
        )
        for graph in dict.fromkeys(split.graph for split, *_ in splits):  # splits of one graph share a pass over it
            parts = [(own, outputs) for split, own, outputs in splits if split.graph is graph]
            scorer = Scorer(ensemble, graph, np.concatenate([own for own, _ in parts]))
            for name in ensemble.members:
                if not all(name in outputs for _, outputs in parts):
                    found = np.split(finite(scorer.probabilities(name)), np.cumsum([len(own) for own, _ in parts[:-1]]))
                    for (_, outputs), one in zip(parts, found, strict=True):
                        outputs.setdefault(name, one)
        return fitted


def training_rows(data: SiteData) -> np.ndarray:
    return evenly(len(data.train), _MOST_TRAINING_ROWS)


def _weights(products: np.ndarray, prior: np.ndarray) -> np.ndarray:
    return blend_weights(products, prior / (prior.sum() or 1), _PRECISION)


class Weighing:
    """It adds `local_blend`, and in `keep` also `blend`, to the candidates."""

    def __init__(self, fitted: FittedCandidates, data: SiteData) -> None:
        self.fitted, self.data, self._task = fitted, data, fitted.ensemble.task
        self._train_labels = data.train.labels[training_rows(data)]
        names = list(map(Candidate, fitted.ensemble.members))
        self.joint, local = ([name for name in names if name.is_local is kind] for kind in (False, True))
        #: The validation rows that the intercepts and weights go by, and how many each stands for.
        rows, counts = self._weighed = thinned(data.val.labels, _MOST_VALIDATION_ROWS, seed=0)
        counts = np.concatenate([np.ones(len(self._train_labels)), counts])
        labels = np.concatenate([self._train_labels, data.val.labels[rows]])
        self._shifts = {
            name: own_intercepts(self._task, np.vstack([fitted.train[name], fitted.val[name][rows]]), labels, counts)
            for name in names
            if len(names) > 1
        }
        self._products: dict[tuple[Candidate, ...], Callable[[Rows], np.ndarray]] = {}
        #: What the site would keep if it had not joined.
        self.baseline = local[0] if local else None
        if len(local) > 1:
            # The linear model has read the most labels, so it starts with as much as the others together.
            prior = np.array([len(local) - 1 if name is Candidate.LINEAR else 1 for name in local])
            self.baseline = self._add(
                Candidate.LOCAL_BLEND, local, lambda rows: _weights(self._products_on(local, rows), prior)
            )
        self._parts = [*self.joint, *filter(None, [self.baseline])]
        self.can_compare = bool(self.joint and self.baseline and len(data.train))
        if not len(data.train) and (shared := [name for name in self.joint if name.startswith(Candidate.SHARED)]):
            self.joint = self._parts = shared  # the rest have learnt nothing

    def sums(self) -> ValidationSums:
        labels, outputs = self.data.val.labels, self._shifted(self.fitted.val, self._parts)
        joint = np.average(outputs, axis=0, weights=starting_weights(self.joint, 0))
        covariance, variance = covariance_with_labels(self._task, joint, labels)
        products = error_products(self._task, outputs, labels).tolist()
        return ValidationSums(
            names=self.joint, products=products, rows=len(labels), covariance=covariance, null_variance=variance
        )

    def starting_gain(self) -> float:
        """On validation rows: the score of the blend that a site starts from with no evidence, less its own model's."""
        outputs, labels = self._shifted(self.fitted.val, self._parts), self.data.val.labels
        blended = np.average(outputs, axis=0, weights=starting_weights(self.joint, own_share_given(None)))
        joint, own = self._task.score(blended, labels), self._task.score(outputs[-1], labels)
        return 0.0 if joint is None or own is None else joint - own

    def keep(self, evidence: Evidence) -> Candidate:
        if len(self._parts) == 1:
            return self._parts[0]
        prior, doubt = starting_weights(self.joint, own_share_given(evidence.gain)), _USELESS
        if evidence.weights is not None:  # the server has weighed that chance already
            prior = np.array([evidence.weights.get(name, 0.0) for name in self.joint])
            prior, doubt = np.append(prior, max(1 - prior.sum(), 0)), 0.0
        prior = prior[: len(self._parts)]
        self._add(Candidate.BLEND, self._parts, lambda rows: self._kept_weights(prior, doubt, rows))
        blend = self.fitted.ensemble.members[Candidate.BLEND]
        assert isinstance(blend, Blend)
        return self.baseline if self.baseline and blend.parts == (self.baseline,) else Candidate.BLEND

    def _products_on(self, parts: Sequence[Candidate], rows: Rows) -> np.ndarray:
        weighed, counts = self._weighed
        if (key := tuple(parts)) not in self._products:
            outputs = self._shifted({part: self.fitted.val[part][weighed] for part in parts}, parts)
            self._products[key] = products_by_rows(self._task, outputs, self.data.val.labels[weighed], counts)
        return self._products[key](rows if isinstance(rows, slice) else rows[weighed])

    def _kept_weights(self, prior: np.ndarray, doubt: float, rows: Rows) -> np.ndarray:
        """`doubt` is the chance beforehand that the site's own model is best alone."""
        products = self._products_on(self._parts, rows)
        weights = _weights(products, prior)
        if not (self.can_compare and weights[:-1].any()):
            return weights
        mix, own = weights[:-1] / weights[:-1].sum(), weights[-1]
        nats = evidence_for_the_last(products, prior, _PRECISION)
        if self.fitted.has_folds:  # the joint models have learnt from the training rows, so those count only against
            products, shares = self._with_training_rows(mix, rows), np.array([1 - prior[-1], prior[-1]])
            own = max(own, blend_weights(products, shares, _PRECISION)[1])
            nats = max(nats, evidence_for_the_last(products, shares, _PRECISION))
        own += (1 - own) * expit(nats + logit(doubt))
        return np.append((1 - own) * mix, own)

    def _with_training_rows(self, mix: np.ndarray, rows: Rows) -> np.ndarray:
        """Return the error products of this mix of the joint models and of the site's own, on both splits."""
        fitted = self.fitted
        train = self._shifted(fitted.train, [*self.joint, Candidate.LINEAR])
        val = self._shifted(fitted.val, self._parts)
        outputs = [np.vstack([first, second[rows]]) for first, second in zip(train, val, strict=True)]
        labels = np.concatenate([self._train_labels, self.data.val.labels[rows]])
        return error_products(self._task, [np.average(outputs[:-1], 0, mix), outputs[-1]], labels)

    def _add(self, name: Candidate, parts: Sequence[Candidate], weights_on: Callable[[Rows], np.ndarray]) -> Candidate:
        fitted = self.fitted

        def blend_on(rows: Rows) -> Blend:
            weights = weights_on(rows)
            kept = {part: weight for part, weight in zip(parts, weights, strict=True) if weight >= _LEAST_WEIGHT}
            shifts = {str(part): self._shifts[part].tolist() for part in kept if part in self._shifts}
            return Blend(tuple(kept), tuple(float(weight / sum(kept.values())) for weight in kept.values()), shifts)

        blend = fitted.ensemble.members[name] = blend_on(slice(None))
        for outputs in (fitted.train, fitted.val, fitted.test):
            outputs[name] = blend.of(self._task, outputs.__getitem__)
        for fold in folds_of(self.data.val):
            in_fold: Outputs = {part: fitted.val[part].compress(fold, axis=0) for part in parts}
            fitted.val[name][fold] = blend_on(~fold).of(self._task, in_fold.__getitem__)
        return name

    def _shifted(self, outputs: Outputs, parts: Sequence[Candidate]) -> list[np.ndarray]:
        return [
            self._task.shifted(outputs[part], self._shifts[part]) if part in self._shifts else outputs[part]
            for part in parts
        ]
