"""A job that trains nothing, and sends one set of sums that describe the site's cohort."""

from pathlib import Path

import numpy as np

from fedatlas.client_app.learners.base import Learner, Outcome, Turn
from fedatlas.data.graph import SiteData
from fedatlas.description.variables import Variables, examples_of
from fedatlas.privacy.contributions import RIGHT_ANGLE, Contributions
from fedatlas.privacy.fixed_point import MASKED_FIELD, as_limbs
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.refusal import Refusal
from fedatlas.protocol.messages import Arrays, FinalMetrics, Reply, RequestType
from fedatlas.schema.definition import Schema
from fedatlas.settings.privacy import EDGELESS_UNITS
from fedatlas.settings.run import Settings


class Describer(Learner):
    def __init__(self, settings: Settings, data: SiteData) -> None:
        assert data.records and settings.describe
        self.settings, self._records = settings, data.records
        schema = Schema.checked(data.preprocessing["agreed"])
        self._variables = Variables(schema, bool(settings.unit), settings.describe.by)

    def join(self, turn: Turn, earlier_model: Path | None) -> Arrays:
        return {}

    def answer_round(self, turn: Turn) -> Reply:
        context = turn.context
        if turn.request.header.type is not RequestType.TRAIN:
            raise Refusal("refused", "A description has no model to score.")
        cohort = len(context.masks.cohort.peers) if context.masks else 0
        if mechanism := context.mechanism:
            rows = self._contributions(self._unconfirmed(context.policy))
            if cohort:
                steps = np.append(mechanism.noised_share(rows, 1, cohort)[0], 1)
                return Reply(arrays={MASKED_FIELD: context.masked(steps)})
            return Reply(arrays={"update": mechanism.noised("update", rows, 1).numpy()})
        sums = self._exact_sums()
        if not cohort:
            return Reply(arrays={"update": sums})
        return Reply(arrays={MASKED_FIELD: context.masked(np.append(as_limbs(sums, cohort), 1))})

    def _unconfirmed(self, policy: Policy | None) -> frozenset[str]:
        """The columns that the site has not confirmed as each unit's own. A log's amount is its own by definition."""
        if policy is None or self.settings.unit not in EDGELESS_UNITS:
            return frozenset()
        confirmed = {*policy.own_columns, self._variables.schema.edges.amount}
        return frozenset(column.name for column in self._variables.columns if column.name not in confirmed)

    def _exact_sums(self) -> np.ndarray:
        parts = [
            np.append(np.bincount(variable.cells(values), minlength=variable.size), variable.moment_sums(values))
            for variable, values in self._variables.of(self._records, frozenset())
        ]
        return np.concatenate(parts, dtype=np.float64)

    def _contributions(self, hidden: frozenset[str]) -> Contributions:
        """An example has the same weight in one cell of each variable, and a length of 1 in all."""
        columns, size = [], 0
        for variable, values in self._variables.of(self._records, hidden):
            columns.append(size + variable.cells(values))
            size += variable.size
        cells, people = np.column_stack(columns), self._records.entities
        owners = None
        if self.settings.unit == "entity" and people is not None:
            owners = np.unique(people[examples_of(self._records)], return_inverse=True)[1]
        rows = Contributions.of_cells(cells, np.full(cells.shape, len(columns) ** -0.5), size, owners, RIGHT_ANGLE)
        if self.settings.unit == "site":  # any data may replace the site's, so it sends shares and not counts
            return Contributions.of_vector(rows.clipped_sum(1) / max(len(cells), 1))
        return rows

    def conclude(self, turn: Turn, outcome: Outcome) -> Reply:
        turn.keep_outcome(FinalMetrics(), {}, {})
        return Reply()

    def size_in_bytes(self, data_bytes: int) -> int:
        return 2 * data_bytes
