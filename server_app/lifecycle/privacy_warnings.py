"""Warnings that can be given before any budget is spent."""

from collections.abc import Sequence

from fedatlas.models.build import build_network
from fedatlas.models.linear.settings import LinearSettings
from fedatlas.models.rules.settings import RulesSettings
from fedatlas.models.rules.solver import BINS
from fedatlas.models.trees.random_splits import TREES_A_ROUND
from fedatlas.models.trees.settings import TreesSettings
from fedatlas.privacy.contributions import ANY_DIRECTION
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.privacy import EDGELESS_UNITS, OWN_ROW_UNITS, DpSettings
from fedatlas.settings.run import Settings

#: Above this the shared model was far below training alone in the accuracy benchmark.
DROWNING_RATIO = 0.3


def noise_ratio(settings: Settings, spec: DataSpec, sizes: Sequence[float]) -> float:
    """The length of the noise in the mean of the run's updates, over the greatest length that the signal can have."""
    privacy, plan = settings.privacy, plan_for(settings)
    update = plan.allowance("update")
    assert isinstance(privacy, DpSettings)
    if update is None:
        return 0.0
    variance = plan.variance_of_sum(len(sizes) * settings.fraction) / settings.fraction**2
    noise = (
        update.noise
        * plan.rows_a_unit
        * ANY_DIRECTION
        * (_noised_values(settings, spec) * variance / update.steps) ** 0.5
    )
    return float(noise / len(sizes) if privacy.unit == "site" else noise / (update.rate * max(sum(sizes), 1)))


def _noised_values(settings: Settings, spec: DataSpec) -> int:
    """Return how many noised values a site sends in a round."""
    if isinstance(settings.model, TreesSettings):
        return TREES_A_ROUND * spec.num_classes * 2**settings.model.max_depth
    if isinstance(settings.model, RulesSettings):
        return (spec.tree_inputs or 0) * 2 * BINS
    if isinstance(settings.model, LinearSettings):
        return (spec.tree_inputs or 0) * (spec.num_classes - spec.is_binary)
    structure_width = settings.strategy.structure_width()
    if settings.unit in EDGELESS_UNITS:
        reads_all = spec.num_own_features is None or settings.unit in OWN_ROW_UNITS
        own = spec.num_features if reads_all else spec.num_own_features
        spec, structure_width = spec.model_copy(update={"num_features": own}), None
    network = build_network(settings.model, spec, structure_width, settings.seed)
    roles = settings.strategy.shared_roles()
    return sum(values.numel() for _, values, declared in network.declared_parameters() if declared.role in roles)


def warnings_for(settings: Settings, spec: DataSpec, sizes: Sequence[float]) -> list[str]:
    """`sizes` holds each site's number of training examples."""
    privacy, warnings = settings.privacy, []
    if not isinstance(privacy, DpSettings):
        return []
    if privacy.unit in EDGELESS_UNITS - OWN_ROW_UNITS and spec.num_own_features == 0:
        warnings.append(
            f"Warning: the nodes have no columns of their own, and under privacy.unit={privacy.unit} shared training "
            "sees nothing else, so it cannot learn."
        )
    if (ratio := noise_ratio(settings, spec, sizes)) > DROWNING_RATIO:
        remedy = "use many more sites or a smaller unit" if privacy.unit == "site" else "add sites or labels"
        warnings.append(
            f"Warning: the noise will drown the signal (noise ratio {ratio:.2g}, above {DROWNING_RATIO}). Expect a "
            f"shared model that is of little use. Raise privacy.epsilon, shrink the model, or {remedy}."
        )
    return warnings
