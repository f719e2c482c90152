"""Generated vectors by the recipe of Li et al. 2020: each site has its own inputs and its own linear rule."""

import numpy as np

from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets.splits import random_parts, record_splits
from fedatlas.seeds import derive_seed
from fedatlas.settings.dataset import DataSpec
from fedatlas.settings.task_datasets import SyntheticSettings

FEATURES, CLASSES = 60, 10
FEWEST, MOST = 50, 100_000


def load_site(settings: SyntheticSettings, place: Place) -> SiteData:
    rng = np.random.default_rng(derive_seed(place.seed, "synthetic", place.index))
    count = min(FEWEST + int(rng.lognormal(4, 2)), MOST)
    rule = rng.normal(rng.normal(0, settings.alpha), 1, (FEATURES + 1, CLASSES))
    centre = rng.normal(rng.normal(0, settings.beta), 1, FEATURES)
    rows = rng.normal(centre, np.arange(1, FEATURES + 1) ** -0.6, (count, FEATURES))
    labels = (rows @ rule[1:] + rule[0]).argmax(axis=1)
    parts = random_parts(count, settings.split, derive_seed(place.seed, "split", place.index))
    return SiteData(
        place.default_name,
        DataSpec(num_features=FEATURES, num_classes=CLASSES, level="record"),
        *record_splits(rows.astype(np.float32), labels, np.arange(count), parts),
        preprocessing={"kind": "images", "classes": list(range(CLASSES))},
    )
