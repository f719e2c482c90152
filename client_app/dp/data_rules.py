"""What a site's data must be like for one unit to stay one unit on its way from the files to the model."""

import numpy as np

from fedatlas.client_app.dp.gradients import owners_of
from fedatlas.client_app.dp.link_gradients import units_of
from fedatlas.data.graph import SiteData
from fedatlas.errors import ConfigError
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.privacy import EDGELESS_UNITS, DpSettings
from fedatlas.settings.run import Settings


def dataset_to_load(settings: Settings) -> DatasetSettings:
    dataset, privacy = settings.dataset.describing() if settings.describe else settings.dataset, settings.privacy
    if settings.across.sources:
        counts = "counts" in settings.across.tables(noised=bool(settings.unit))
        dataset = dataset.crossing(settings.across.model_copy(update={"counts": counts}))
    return dataset.protecting(privacy.unit) if isinstance(privacy, DpSettings) else dataset


def refuse_unfit(settings: Settings, data: SiteData) -> None:
    """Refuse data that the task or the privacy unit does not fit. It reads the mapping, and no row."""
    if (target := data.spec.target) != settings.chosen_task.target:
        raise Refusal("other_task", f"The labels of {data.name} are for task={target}, and the run has another task.")
    if data.spec.level == "link" and settings.unit in EDGELESS_UNITS and not data.spec.vocabulary[0]:
        raise ConfigError(
            f"Under privacy.unit={settings.unit} only the embeddings of public terms are shared, and {data.name} names "
            "none. Give every site the same catalogue.csv or vocabulary.csv."
        )
    privacy, mapping = settings.privacy, {} if data.spec.transactions else data.preprocessing.get("mapping", {})
    on_edges = (mapping.get("edges") or {}).get("label") or mapping.get("labels", {}).get("of") == "edges"
    if isinstance(privacy, DpSettings) and privacy.unit in EDGELESS_UNITS and on_edges:
        raise ConfigError(
            f"The labels of {data.name} come from its edges, so removing one node would change its neighbours' labels. "
            f"privacy.unit={privacy.unit} cannot hold: label the nodes, or use privacy.unit=row or privacy.unit=site. "
            "Labels derived from transactions do not qualify, even if they are copied into the node table."
        )


def unit_count(settings: Settings, data: SiteData) -> int:
    """Return how many gradients a private step adds up."""
    if data.spec.level == "link" and settings.unit in EDGELESS_UNITS:
        return units_of(data.train, settings.unit).num_units
    owners = owners_of(data.train, settings.unit)
    return len(data.train if owners is None else np.unique(owners))
