"""`fedatlas privacy plan --rehearse`: what joining may give, from one site's data. It sends and spends nothing.

The site trains the shared model itself, with noise that is as large beside its own gradient as the consortium's would
be beside the sum of all. That shows what the noise costs, but not what the others' labels add. For that, a part of
the site's labels plays the site and all of them play the consortium.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fedatlas.client_app.dp.release import ReleaseTrainer, release_trainer
from fedatlas.client_app.dp.track import PrivateTrack
from fedatlas.client_app.fitting.candidates import Fitter
from fedatlas.data.graph import SiteData, Split
from fedatlas.data.labels import rare_count, strata
from fedatlas.errors import ConfigError, DataError
from fedatlas.evaluation.comparison import Assessment
from fedatlas.evaluation.weighing import Weighing
from fedatlas.models.device_rows import stacked
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import plan_for
from fedatlas.protocol.evidence import Evidence
from fedatlas.report.site_verdict import ENOUGH_TO_JUDGE, TRAINING_LUCK, Candidate
from fedatlas.report.tables import Table, gain_text, metric_name, score_text
from fedatlas.seeds import derive_seed
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.strategies.client import ClientStrategy
from fedatlas.strategies.server import GroupModel

EPSILONS = (1.0, 2.0, 4.0, 8.0)
#: A part with fewer training positives learns so little alone that anything would look like a gain.
FEWEST_RARE = 5
MOST_PARTS_TRIED = 3


class Forecast(NamedTuple):
    """Test scores at one ε. The gains are those of the kept model over the best that needs no joining."""

    epsilon: float
    shared: float
    alone: float
    own_labels_gain: float
    more_labels_gain: float

    @property
    def expectation(self) -> str:
        if self.more_labels_gain <= TRAINING_LUCK:
            return "no gain"
        if self.own_labels_gain < -TRAINING_LUCK:
            return "a gain or a loss"
        return "a gain" if self.own_labels_gain > TRAINING_LUCK else "perhaps a gain"


def rehearse(settings: Settings, data: SiteData) -> tuple[Table, list[str]]:
    """The table to show, and the sentences that go under it."""
    parts = part_count(settings, data)
    header = ["ε", "Shared", "Alone", "Gain, no new labels", f"Gain, {parts}× the labels", "Expect"]
    rows = [
        [f"{one.epsilon:g}", score_text(one.shared), score_text(one.alone), *map(gain_text, one[3:]), one.expectation]
        for one in forecasts(settings, data)
    ]
    return Table(header, rows), [
        f"Test {metric_name(settings.metric)} with the noise of {settings.site_count} sites like this one. Nothing was "
        "sent or spent. Shared learned from this site's labels only, so the first gain leaves out what the others "
        f"would add. The second is that of a site with 1/{parts} of these labels that learns from them all, which "
        "tends to overstate it: the fewer labels, the more there is to gain.",
        f"This is one draw of the noise, on {rare_count(data.test.labels):,} test labels outside the commonest class. "
        "It cannot know whether the other sites are like this one. The figures are as sensitive as the data, and no "
        "guarantee covers what you tell others of them.",
    ]


def part_count(settings: Settings, data: SiteData) -> int:
    """Return how many parts the labels are cut into. Raise if there is nothing to rehearse."""
    if not (settings.unit and settings.strategy.shared_roles() and settings.site_count > 1):
        raise ConfigError("--rehearse needs privacy=dp, a strategy that shares a model, and sites=2 or more.")
    if data.spec.level == "link":
        raise ConfigError(
            "--rehearse is for labels. For links, cut the site's own file: fedatlas run sites=5 privacy=dp"
        )
    if not settings.model.by_gradient or settings.across.sources:
        raise ConfigError(
            "--rehearse forecasts a network, with nothing else crossing. For trees and `across`, cut the site's own "
            "data into banks: fedatlas run dataset=tables 'dataset.sites=[SITE_DIR]' sites=5 privacy=dp, with "
            "dataset.owner=COLUMN for a log."
        )
    training, testing = rare_count(data.train.labels), rare_count(data.test.labels)
    if training < FEWEST_RARE or testing < ENOUGH_TO_JUDGE:
        raise DataError(
            f"{data.name} has too few labels outside the commonest class to rehearse: {training} for training and "
            f"{testing} for testing, where {FEWEST_RARE} and {ENOUGH_TO_JUDGE} are needed."
        )
    return max(2, min(settings.site_count, training // FEWEST_RARE))


def forecasts(settings: Settings, data: SiteData) -> list[Forecast]:
    assert isinstance(settings.privacy, DpSettings)
    parts, epsilons = part_count(settings, data), sorted({*EPSILONS, settings.privacy.epsilon})
    settings = settings.replaced(compare_alone=True)
    release = release_trainer(settings, data)
    models = [_shared_model(release, epsilon) for epsilon in epsilons]
    whole = list(_outcomes(release, data, models))
    of_parts = [
        [gain for *_, gain in _outcomes(release, _part(data, index, parts, settings.seed), models)]
        for index in range(min(parts, MOST_PARTS_TRIED))
    ]
    return [
        Forecast(epsilon, *own, float(gain))
        for epsilon, own, gain in zip(epsilons, whole, np.mean(of_parts, axis=0), strict=True)
    ]


def _shared_model(release: ReleaseTrainer, epsilon: float) -> np.ndarray:
    """Train the shared model at this ε as one group, whatever the strategy."""
    settings, sites = release.settings, release.settings.site_count
    plan = plan_for(settings.replaced(privacy=settings.privacy.model_copy(update={"epsilon": epsilon})))
    update = plan.allowance("update")
    assert update
    of_the_mean = update.model_copy(update={"noise": update.noise * math.sqrt(plan.variance_of_sum(sites)) / sites})
    plan = plan.model_copy(update={"allowances": (of_the_mean,)})
    release.mechanism = GaussianMechanism(plan, len(release.data.train), Noise.repeatable("rehearsal", settings.seed))
    release.reset()
    model, optimisers = GroupModel(settings.strategy, release.parameters.shared), release.optimisers()
    client = ClientStrategy(settings.strategy, release.view(), {})
    for round_number in range(1, settings.rounds + 1):
        model.apply(stacked([release.update(client, optimisers, round_number)], release.device)[0])
        release.parameters.shared.copy_(model.values)
    return release.snapshot()


def _outcomes(
    release: ReleaseTrainer, data: SiteData, models: Sequence[np.ndarray]
) -> Iterator[tuple[float, float, float]]:
    """Yield for each shared model its score, the score alone and the gain, found as at the end of a run."""
    track = PrivateTrack(release, data)
    fitter = Fitter(release.settings, data)
    fitter.add_own(track.alone())
    for model in models:
        fitter.add_network(Candidate.FINETUNED, track.finetuned(model))
        fitter.add(Candidate.SHARED, track.holding(model).as_member())
        fitter.add_trees_with_others()
        comparison = Assessment(Weighing(fitter.fitted(), data), release.settings, Evidence())
        assert comparison.baseline
        shared, alone, kept = (
            comparison.test_score(name) or 0.0 for name in (Candidate.SHARED, comparison.baseline, comparison.chosen)
        )
        yield shared, alone, kept - alone


def _part(data: SiteData, index: int, parts: int, seed: int) -> SiteData:
    """The whole graph and test set, with a share of each class's other labels."""

    def share_of(split: Split) -> Split:
        shuffled = np.random.default_rng(derive_seed(seed, "rehearsal")).permutation(len(split))
        rows = np.sort(shuffled[np.argsort(strata(split.labels)[shuffled], kind="stable")][index::parts])
        return Split(split.graph, split.nodes[rows], split.labels[rows])

    return replace(data, train=share_of(data.train), val=share_of(data.val))
