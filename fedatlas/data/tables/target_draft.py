from typing import Any

from fedatlas.targets import target_of


def describe_label(tables: Any, label: Any, records: Any) -> list[str]:
    target = target_of(label)
    return [*([] if label.positive else [target.counts(records.labels)]), *target.describe(tables)]
