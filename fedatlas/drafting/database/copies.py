"""Examples that are copies of each other, as after oversampling or a join that went wrong."""

import numpy as np

from fedatlas.datasets.database import input_cells
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.tables import SiteTables
from fedatlas.schema.shapes.repeats import equal_rows

#: So many of the rows must be copies, and so many times more than by chance.
_FEWEST_COPIES, _NOTABLE, _BEYOND_CHANCE = 10, 0.01, 5
#: A larger share of equal rows is a usual case, such as a blank form, and would unbalance the splits.
_LARGEST_GROUP = 0.02


def with_copies_together(tables: SiteTables, site: SiteExamples) -> SiteTables:
    """Pin `copies_together` if nothing else would keep a lone table's copies in one split."""
    layout, mapping = site.schema.database, tables.mapping.database
    if not (layout and mapping) or layout.links or layout.person is not None or layout.as_of or mapping.split:
        return tables
    columns = input_cells(site.database, layout)
    groups, rng, size = equal_rows(columns)[1], np.random.default_rng(0), len(site.examples)
    fewest, largest = (max(_FEWEST_COPIES, share * size) for share in (_NOTABLE, _LARGEST_GROUP))
    if _copies(groups) < fewest or np.bincount(groups).max() > largest:
        return tables
    if _copies(groups) < _BEYOND_CHANCE * _copies(equal_rows(one.take(rng.permutation(size)) for one in columns)[1]):
        return tables
    pinned = mapping.model_copy(update={"copies_together": True})
    return SiteTables(tables.mapping.model_copy(update={"database": pinned}), tables.parsers)


def _copies(groups: np.ndarray) -> int:
    return len(groups) - len(np.unique(groups))
