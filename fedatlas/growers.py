"""The way of growing trees that a run's privacy calls for."""

from fedatlas.models.trees.grower import Grower
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.tasks.base import build_task


def build_grower(run: Settings, spec: DataSpec) -> Grower:
    assert isinstance(run.model, TreesSettings)
    assert spec.tree_inputs
    shape = build_task(run.chosen_task, run.dataset.metric), spec.tree_inputs, spec.num_classes, run.rounds, run.seed
    if not run.unit:
        return HistogramGrower(run.model, *shape)
    plan = plan_for(run)
    update = plan.allowance("update")
    noise = update.noise * plan.rows_a_unit * plan.variance_of_sum(run.site_count) ** 0.5 if update else 0.0
    return RandomGrower(run.model, *shape, noise, by_row=run.unit != "entity")


def scale_of_sums(run: Settings) -> float:
    """Under differential privacy sums travel in units of the clip norm, as gradients do."""
    return run.privacy.clip if isinstance(run.privacy, DpSettings) else 1.0
