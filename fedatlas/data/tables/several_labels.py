from typing import Any

from fedatlas.targets import target_of
from fedatlas.targets.base import label_columns, name_of_label  # noqa: F401


def read_several(parser: Any, label: Any) -> Any:
    return target_of(label).read(parser)
