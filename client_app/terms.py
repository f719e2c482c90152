"""The privacy settings that a site asks for where the coordinator has left them open. They depend on no row."""

from pathlib import Path

from fedatlas.datasets.opening import read_folder
from fedatlas.errors import DataError
from fedatlas.features.inputs import spec_of
from fedatlas.models.linear.inputs import knotted
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.units import unit_of_folder
from fedatlas.settings.privacy import DpSettings, Terms, safe_delta


def own_terms(privacy: DpSettings, folder: Path | None, policy: Policy | None, size: int) -> Terms:
    """The unit of the folder's schema, and the δ of the policy. A simulated site with no policy goes by `size`."""
    unit = unit_of_folder(folder) if folder and "unit" in privacy.open else privacy.unit
    if policy and unit == "transaction" and unit not in policy.units and "node" in policy.units:
        unit = "node"
    coefficients = _coefficients(folder) if folder and "model" in privacy.open else None
    return Terms(unit=unit, delta=policy.delta if policy else safe_delta(size), coefficients=coefficients)


def _coefficients(folder: Path) -> int | None:
    """Return the size of a linear model of the folder's tables, or None for a graph or an unreadable folder."""
    try:
        schema, mapping = read_folder(folder)
    except DataError:
        return None
    spec = spec_of(schema)
    slopes = spec.num_features + len(knotted(schema.columns))
    return None if mapping.edges else slopes * (1 if spec.is_binary else spec.num_classes)
