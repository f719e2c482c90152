"""Evidence across sites: the prior that each site's blend starts from, and one gain for all."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit, ndtr
from scipy.stats import norm

from fedatlas.evaluation.blending import blend_weights
from fedatlas.protocol.evidence import GAIN_BOUND, Gain, PooledGain, ValidationSums
from fedatlas.report.site_verdict import TRAINING_LUCK, Candidate

#: Before any evidence, relative to 1 for every other model that needs joining. These two mostly repeat `shared`.
_LESSER_PARTS: dict[str, float] = {Candidate.FINETUNED: 0.5, Candidate.TREES_SHARED: 0.0}
#: Where only a network was trained together, the trees that it feeds are all that can make up for a weak one.
_WITHOUT_JOINT_TREES = _LESSER_PARTS | {Candidate.TREES_SHARED: 2.0}
#: The share of a site's own model before the sums are seen, and the precision of those starting weights.
_OWN_SHARE, _PRECISION = 0.15, 25.0
#: The joint models have learnt nothing, at these log-odds, or else their correlation with the labels is about this.
_USELESS_LOG_ODDS, _CORRELATION, _CORRELATION_SPREAD = -0.4, 0.4, 0.2
#: Validation rows picked the joint models' round, which raises the z-score of a useless model by about this much.
_SELECTION = 0.5
#: The standard deviation of a pooled gain, before it is seen.
_USUAL_GAIN = 0.04


def starting_weights(names: Sequence[str], own_share: float, parts: Mapping[str, float] = _LESSER_PARTS) -> np.ndarray:
    """For the models that need joining, and last for the site's own."""
    weights = np.array([parts.get(name, 1.0) for name in names])
    return np.append((1 - own_share) * weights / weights.sum(), own_share)


def total_of(sums: Sequence[ValidationSums]) -> ValidationSums | None:
    """Of the sites that compare the same models as most do."""
    if not sums:
        return None
    names = Counter(one.names for one in sums).most_common(1)[0][0]
    alike = [one for one in sums if one.names == names]
    totals = {
        key: np.sum([getattr(one, key) for one in alike], axis=0)
        for key in ValidationSums.model_fields
        if key != "names"
    }
    return ValidationSums.model_construct(names=names, **{key: total.tolist() for key, total in totals.items()})


def prior_weights(total: ValidationSums, own: ValidationSums | None = None) -> dict[str, float]:
    """The blend that does best over all sites, less the chance that the joint models have learnt nothing.

    That chance goes by the other sites' rows. One site's signal says nothing for what the rest contribute.
    """
    only_networks = Candidate.FINETUNED in total.names and Candidate.SHARED_TREES not in total.names
    start = starting_weights(total.names, _OWN_SHARE, _WITHOUT_JOINT_TREES if only_networks else _LESSER_PARTS)
    weights = blend_weights(np.array(total.products), start, _PRECISION)
    rows, covariance, variance = (
        getattr(total, key) - (getattr(own, key) if own and own.names == total.names else 0)
        for key in ("rows", "covariance", "null_variance")
    )
    z = covariance / variance**0.5 if variance > 1e-12 else 0.0
    if_useful = norm.logpdf(z, _CORRELATION * rows**0.5, (1 + _CORRELATION_SPREAD**2 * rows) ** 0.5)
    useful = expit(if_useful - norm.logpdf(max(z - _SELECTION, 0)) - _USELESS_LOG_ODDS)
    return dict(zip(total.names, (useful * weights[:-1]).clip(0, 1).tolist(), strict=True))


def own_share_given(gain: PooledGain | None) -> float:
    """Without exact sums, the prior share of a site's own model: 0.36 with no evidence, and from 0.15 to 1 with it."""
    chance_of_loss = 0.5
    if gain:
        mean, error = _combined((gain.value, gain.error), (0, _USUAL_GAIN))
        chance_of_loss = float(ndtr(-mean / error))
    return 0.15 + 0.85 * chance_of_loss**2


def pooled_gain(gains: Sequence[Gain]) -> PooledGain | None:
    """The error is the larger of two estimates: by the sites' own errors, and by how far their gains differ."""
    if not gains:
        return None
    values, within = np.array([one.value for one in gains]), np.mean([one.error**2 for one in gains])
    between = values.var(ddof=1) if len(gains) > 1 else 0.0
    error, spread = (max(within, between) / len(gains)) ** 0.5, max(between - within, 0) ** 0.5
    return PooledGain(value=values.mean(), error=error, sites=len(gains), spread=spread)


def noised_gain(mean: float, noise_std: float, sites: int) -> PooledGain:
    """No site says how sure it is, so the error allows for the most that gains within the bound can vary."""
    error = (noise_std**2 + GAIN_BOUND**2 / sites) ** 0.5
    return PooledGain(value=mean, error=error, sites=sites, spread=0, noised=True)


def site_estimate(own: Gain | None, pooled: PooledGain | None) -> Gain | None:
    """A site's own measure, drawn towards the pooled one. Sites are taken to differ by at least half the mean gain."""
    if pooled is None:
        return own
    mean = float(np.clip(pooled.value, -GAIN_BOUND, GAIN_BOUND)) if pooled.noised else pooled.value  # more is noise
    prior = mean, float(np.hypot(pooled.error, max(pooled.spread, abs(mean) / 2, TRAINING_LUCK)))
    value, error = _combined((own.value, own.error), prior) if own else prior
    return Gain(value=value, error=error)


def _combined(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    """Two estimates, each a mean and its standard error, weighted by their precision."""
    variances = np.array([first[1], second[1]]) ** 2 + 1e-12
    return float(np.average([first[0], second[0]], weights=1 / variances)), float((1 / variances).sum() ** -0.5)
