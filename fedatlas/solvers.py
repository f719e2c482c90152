"""The solver that a run's model, task and privacy call for."""

from fedatlas.errors import ConfigError
from fedatlas.models.linear.families import Family, LeastSquares, Softmax
from fedatlas.models.linear.hazards import Cox, GridHazards
from fedatlas.models.linear.newton import LinearSolver, Newton
from fedatlas.models.linear.private import PrivateNewton
from fedatlas.models.linear.settings import LinearSettings
from fedatlas.models.rules.solver import RuleSolver
from fedatlas.models.solver import Solver
from fedatlas.models.trees.grower import Grower
from fedatlas.models.trees.histograms import HistogramGrower
from fedatlas.models.trees.random_splits import RandomGrower
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings
from fedatlas.tasks.base import build_task

#: The most values in a linear model's Hessians. That is 2,896 coefficients for one label, or 724 for each of 16.
MOST_HESSIAN_VALUES = 2**23


def build_solver(run: Settings, spec: DataSpec) -> Solver:
    builders = {"linear": build_linear_solver, "trees": build_grower, "rules": build_rule_solver}
    return builders[run.model.name](run, spec)


def build_linear_solver(run: Settings, spec: DataSpec) -> LinearSolver:
    assert isinstance(run.model, LinearSettings)
    assert spec.tree_inputs
    families = {
        "classification": Family if spec.is_binary else Softmax,
        "regression": LeastSquares,
        "survival": GridHazards if run.unit else Cox,
    }
    task = build_task(run.chosen_task, run.dataset.metric)
    family = families.get(spec.target, Family)(task, spec.tree_inputs, spec.num_classes)
    if family.blocks * family.size**2 > MOST_HESSIAN_VALUES:
        raise ConfigError(
            f"model=linear sends a sum for each pair of an outcome's coefficients. With {spec.tree_inputs:,} inputs "
            f"that is {family.blocks * family.size**2:,} pairs, and the limit is {MOST_HESSIAN_VALUES:,}. Remove "
            "columns from the schema, or use model=trees or a network."
        )
    return (PrivateNewton if run.unit else Newton)(run.model, family)


def build_grower(run: Settings, spec: DataSpec) -> Grower:
    assert isinstance(run.model, TreesSettings)
    assert spec.tree_inputs
    shape = build_task(run.chosen_task, run.dataset.metric), spec.tree_inputs, spec.num_classes, run.rounds, run.seed
    if not run.unit:
        return HistogramGrower(run.model, *shape)
    return RandomGrower(run.model, *shape, _noise_of_sums(run), by_row=run.unit != "entity")


def build_rule_solver(run: Settings, spec: DataSpec) -> RuleSolver:
    assert spec.tree_inputs
    return RuleSolver(spec.tree_inputs, run.rounds, _noise_of_sums(run) if run.unit else 0.0)


def _noise_of_sums(run: Settings) -> float:
    """The standard deviation of all sites' sums in one round, at a sensitivity of 1."""
    plan = plan_for(run)
    update = plan.allowance("update")
    return update.noise * plan.rows_a_unit * plan.variance_of_sum(run.site_count) ** 0.5 if update else 0.0


def scale_of_sums(run: Settings) -> float:
    """Under differential privacy sums travel in units of the clip norm, as gradients do."""
    return run.privacy.clip if isinstance(run.privacy, DpSettings) else 1.0
