"""The sums from which the server grows boosted trees."""

from functools import cached_property

import numpy as np

from fedatlas.client_app.learners.sums import SumsLearner
from fedatlas.data.graph import SiteData, Split
from fedatlas.models.ensemble import Trees
from fedatlas.models.forest import input_count, tree_inputs
from fedatlas.models.trees.boosting import BinnedRows
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.privacy.contributions import Contributions
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings
from fedatlas.solvers import build_grower


class TreeLearner(SumsLearner):
    noun = "trees"

    def __init__(self, settings: Settings, trained_on: SiteData, own: SiteData) -> None:
        super().__init__(settings, trained_on, own)
        self._grower = build_grower(settings, self.spec_for(settings, trained_on))

    def member(self, values: np.ndarray) -> Trees:
        return Trees(self._grower.trees(values).forest(self._columns))

    def size_in_bytes(self, data_bytes: int) -> int:
        rows = len(self._seen.train) + len(self._seen.val)
        return super().size_in_bytes(data_bytes) + 5 * len(self._columns) * rows

    @staticmethod
    def _input_count(spec: DataSpec) -> int:
        return input_count(spec)

    def _checked(self, values: np.ndarray) -> np.ndarray:
        return self._grower.trees(values).values

    def _sums(self, values: np.ndarray) -> np.ndarray:
        assert isinstance(self._grower, HistogramGrower)
        return self._grower.sums(self._grower.trees(values), self._training)

    def _contributions(self, values: np.ndarray, owners: np.ndarray | None) -> Contributions:
        assert isinstance(self._grower, RandomGrower)
        return self._grower.contributions(self._grower.trees(values), self._training, owners)

    def _kept(self, values: np.ndarray, best_round: int | None) -> tuple[np.ndarray, int]:
        trees = self._grower.trees(values)
        if best_round is not None:
            trees.take_back(trees.step - best_round, self._grower.settings.kept_trees)
        return trees.values, trees.step

    def _validation_score(self, values: np.ndarray) -> float | None:
        """Only the trees that are new since the last score are followed."""
        return self._task.score(self._validation.follow(self._grower.trees(values)), self._validation.labels)

    @cached_property
    def _training(self) -> BinnedRows:
        return self._rows(self._seen.train)

    @cached_property
    def _validation(self) -> BinnedRows:
        return self._rows(self._trained_on.val)

    def _rows(self, split: Split) -> BinnedRows:
        inputs = tree_inputs(split.graph, split.nodes, self._own.spec)
        return BinnedRows(inputs if inputs.shape[1] == len(self._columns) else inputs[:, self._columns], split.labels)
