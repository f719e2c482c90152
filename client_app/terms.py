"""The privacy settings that a site asks for where the coordinator has left them open. They depend on no row."""

from pathlib import Path

from fedatlas.privacy.policy import Policy
from fedatlas.privacy.units import unit_of_folder
from fedatlas.protocol.messages import RequestHeader, RequestType
from fedatlas.settings.privacy import DpSettings, Terms, safe_delta
from fedatlas.settings.run import Settings


def asks_for_terms(header: RequestHeader, settings: Settings | None) -> bool:
    """A HELLO with open keys asks only for the site's terms. The job's own HELLO follows, with the keys settled."""
    privacy = settings and settings.privacy
    return header.type is RequestType.HELLO and isinstance(privacy, DpSettings) and bool(privacy.open)


def own_terms(privacy: DpSettings, folder: Path | None, policy: Policy | None, size: int) -> Terms:
    """The unit of the folder's schema, and the δ of the policy. A simulated site with no policy goes by `size`."""
    unit = unit_of_folder(folder) if folder and "unit" in privacy.open else privacy.unit
    if policy and unit == "transaction" and unit not in policy.units and "node" in policy.units:
        unit = "node"
    return Terms(unit=unit, delta=policy.delta if policy else safe_delta(size))
