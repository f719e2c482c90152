"""What a run has spent so far. It follows from the plan and the server's own requests, so no site has to say it."""

from fedatlas.privacy.claims import epsilon_for
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.privacy import DpSettings
from fedatlas.settings.run import Settings


def epsilon_after(settings: Settings, requests: int) -> float | None:
    """An upper bound for a site that was asked to train so often. None if the run has no guarantee."""
    privacy = settings.privacy
    if privacy.unprotected or not isinstance(privacy, DpSettings):
        return None
    plan = plan_for(settings)
    planned = settings.rounds + privacy.spare_attempts * settings.is_masked
    made = tuple(
        one.model_copy(update={"steps": one.steps // planned * min(requests, planned)})
        if one.purpose in ("update", "upload")
        else one
        for one in plan.allowances
        if one.purpose not in ("metric", "gain")  # they are released after the last round
    )
    charges = plan.model_copy(update={"allowances": made}).charges(settings.site_count)
    return epsilon_for(charges, plan.unit, plan.colluders, plan.delta)
