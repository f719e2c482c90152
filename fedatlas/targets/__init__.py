"""The label of each task as a site's tables hold it: how it is drafted, read, described and checked.

The tasks themselves, in `fedatlas.tasks`, need torch. `init` and `check` do without it.
"""

from fedatlas.schema.definition import Label
from fedatlas.targets.amounts import Amount
from fedatlas.targets.base import Target
from fedatlas.targets.classes import Classes
from fedatlas.targets.several import SeveralLabels
from fedatlas.targets.survival import TimeToEvent

TARGETS: dict[str, type[Target]] = {
    "classification": Classes,
    "regression": Amount,
    "multilabel": SeveralLabels,
    "survival": TimeToEvent,
}


def target_of(label: Label) -> Target:
    return TARGETS[label.task](label)
