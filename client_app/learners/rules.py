"""The histograms from which the server makes rules."""

import numpy as np

from fedatlas.client_app.learners.sums import SumsLearner
from fedatlas.data.graph import SiteData
from fedatlas.models.ensemble import Trees
from fedatlas.privacy.contributions import Contributions
from fedatlas.settings.run import Settings
from fedatlas.solvers import build_rule_solver


class RulesLearner(SumsLearner):
    noun = "rules"

    def __init__(self, settings: Settings, trained_on: SiteData, own: SiteData) -> None:
        super().__init__(settings, trained_on, own)
        self._solver = build_rule_solver(settings, self.spec_for(settings, trained_on))

    def member(self, values: np.ndarray) -> Trees:
        return Trees(self._solver.forest(values, self._columns))

    def _checked(self, values: np.ndarray) -> np.ndarray:
        self._solver.histograms(values)
        return values

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return self._contributions(values, None).clipped_sum(1).numpy()

    def _contributions(self, values: np.ndarray, owners: np.ndarray | None) -> Contributions:
        train = self._seen.train
        return self._solver.contributions(
            train.graph.features[np.ix_(train.nodes, self._columns)], train.labels, owners
        )

    def _kept(self, values: np.ndarray, best_round: int | None) -> tuple[np.ndarray, int]:
        return values, int(self._solver.histograms(values).step[0])
