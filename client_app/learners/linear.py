"""The sums from which the server fits a linear model, and the table of its coefficients."""

import hashlib
import math
from functools import cached_property

import numpy as np

from fedatlas.client_app import lockstep
from fedatlas.client_app.batches import LIMITS
from fedatlas.client_app.learners.sums import SumsLearner
from fedatlas.client_app.site_cache import cache
from fedatlas.data.graph import SiteData
from fedatlas.models.linear.coefficients import COEFFICIENTS_FILE, coefficients_csv
from fedatlas.models.linear.families import Rows
from fedatlas.models.linear.inputs import Design
from fedatlas.models.linear.member import Linear
from fedatlas.models.linear.newton import Newton, State
from fedatlas.models.linear.private import PrivateNewton
from fedatlas.privacy.contributions import Contributions
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.run import Settings
from fedatlas.solvers import build_linear_solver


class LinearLearner(SumsLearner):
    noun = "linear model"

    def __init__(self, settings: Settings, trained_on: SiteData, own: SiteData) -> None:
        super().__init__(settings, trained_on, own)
        self._design = Design.of(settings.model, trained_on.preprocessing, self._columns)
        spec = trained_on.spec.model_copy(update={"tree_inputs": self._design.width})
        self._solver = build_linear_solver(settings, spec)

    @classmethod
    def spec_for(cls, settings: Settings, data: SiteData) -> DataSpec:
        spec = super().spec_for(settings, data)
        design = Design.of(settings.model, data.preprocessing, cls._readable(settings, data)[1])
        return spec.model_copy(update={"tree_inputs": design.width})

    def member(self, values: np.ndarray) -> Linear:
        joint = self._solver.family.at_site(self._solver.model(self._solver.state(values)), self._training)
        return self._design.on_inputs(joint, self._own.spec.num_features)

    def size_in_bytes(self, data_bytes: int) -> int:
        return super().size_in_bytes(data_bytes) + 4 * self._design.width * len(self._seen.train)

    def _checked(self, values: np.ndarray) -> np.ndarray:
        return self._solver.state(values).values

    def _sums(self, values: np.ndarray) -> np.ndarray:
        assert isinstance(self._solver, Newton)
        state, family, rows, limits = self._solver.state(values), self._solver.family, self._exact, LIMITS["cpu"]
        size = rows.inputs.size + family.blocks * family.size**2
        if size > limits.site or lockstep.company() < limits.company:
            return _stacked_sums([(self._solver, state, rows)])[0]
        alike = family.outputs, state.point.tobytes(), int(math.log(len(rows.labels) + 1, limits.padding**2))
        return lockstep.together(_stacked_sums, alike, (self._solver, state, rows), size / limits.stack)

    def _contributions(self, values: np.ndarray, owners: np.ndarray | None) -> Contributions:
        assert isinstance(self._solver, PrivateNewton)
        return self._solver.contributions(self._solver.state(values), self._training._replace(owners=owners))

    def _kept(self, values: np.ndarray, best_round: int | None) -> tuple[np.ndarray, int]:
        return values, self._solver.state(values).step

    def files(self, values: np.ndarray) -> dict[str, bytes]:
        solver, family, state = self._solver, self._solver.family, self._solver.state(values)
        # Simulated sites end with the same model, whose covariances take seconds if it has thousands of inputs.
        key, size = hashlib.blake2b(state.values.data).digest(), 16 * family.blocks * family.size**2
        blocks = cache().shared(key, lambda: list(solver.estimates(state)), size)
        table = coefficients_csv(family, state, blocks, self._own.preprocessing, self._design)
        return {COEFFICIENTS_FILE: table.encode()}

    @cached_property
    def _training(self) -> Rows:
        train = self._seen.train
        return Rows(self._design.matrix(train.graph.features[train.nodes]), train.labels, None)

    @cached_property
    def _exact(self) -> Rows:
        """The rows of exact sums, whose variance goes by person if anyone has several."""
        people = self._seen.train.entities
        has_repeats = people is not None and np.bincount(people).max(initial=0) > 1
        return self._training._replace(owners=people if has_repeats else None)


def _stacked_sums(sites: list[tuple[Newton, State, Rows]]) -> list[np.ndarray]:
    solver, state, _ = sites[0]
    return list(solver.sums(state, [rows for *_, rows in sites]))
