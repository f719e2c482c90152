"""Which models `auto` trains on tables, where the user has named none."""

from fedatlas.settings.adapt import FEWEST_ROUNDS
from fedatlas.settings.run import Settings


def with_companions(settings: Settings) -> Settings:
    """The joint models besides the run's own, wherever several may be trained."""
    is_plain = not (settings.privacy.is_on or settings.needs_keys) and settings.aggregation == "sync"
    is_weighed = settings.dataset.kind == "tables" and settings.compare_alone and settings.rounds >= FEWEST_ROUNDS
    if not (is_plain and is_weighed):
        return settings
    return settings.replaced(companions=[name for name in ("linear", "trees") if name != settings.model.name])
