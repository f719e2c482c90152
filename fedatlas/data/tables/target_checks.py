"""What `fedatlas check` finds in a label that is an amount, or several labels."""

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.faults import Fault, listed
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import Label
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.splits import PART_NAMES, TRAIN, SplitRule, assign
from fedatlas.errors import DataError

_FEWEST_ROWS, _FEWEST_POSITIVES = 20, 5
#: In spreads.
_WILD = 10


def target_counts(tables: SiteTables, label: Label, records: Records, rule: SplitRule) -> tuple[list[str], list[Fault]]:
    assert tables.labelled
    path = tables.labelled.table.file_of(tables.labelled.mapping.label or "")
    labels, count = records.labels, int(is_labelled(records.labels).sum())
    facts = [f"{count:,} nodes are labelled, and {records.num_accounts - count:,} are not."]
    try:
        parts, _, notes = assign(records, rule)
    except DataError as error:
        return facts, [Fault(path, str(error), "")]
    sizes = [int((parts == part).sum()) for part in range(len(PART_NAMES))]
    tally = ", ".join(f"{name}: {size:,}" for name, size in zip(PART_NAMES, sizes, strict=True))
    doubts = {}
    if min(sizes) < _FEWEST_ROWS:
        doubts[f"Under {_FEWEST_ROWS} labelled rows in a split, a score is mostly luck."] = "Label more rows."
    if label.task == "regression" and (wild := int((np.abs(labels) > _WILD).sum())):
        remedy = "Check their unit, mark a placeholder with --unlabelled, or see --label-scale."
        doubts[f"{wild:,} of the amounts lie over {_WILD} spreads from the schema's centre."] = remedy
    positives = (labels[parts == TRAIN] == 1).sum(axis=0)
    if rare := [name for name, found in zip(label.classes, positives, strict=False) if found < _FEWEST_POSITIVES]:
        doubts[f"Too few training rows, under {_FEWEST_POSITIVES}, have {listed(rare)}."] = (
            "Label more, or merge labels."
        )
    faults = [Fault(path, problem, remedy, is_error=False) for problem, remedy in doubts.items()]
    return [*facts, *([] if tables.mapping.graph else [*notes, tally])], faults
