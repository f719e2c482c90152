"""How the labels and masks of PyG graphs are read."""

from typing import Literal

from pydantic import Field

from fedatlas.settings.base import StrictModel


class PygLabelSettings(StrictModel):
    #: The number of classes. By default it is read off `y`.
    num_classes: int | None = Field(None, ge=2, le=10_000, exclude_if=lambda count: count is None)
    #: What an amount is fitted on. By default a log scale if it is skewed.
    label_scale: Literal["linear", "log"] | None = Field(None, exclude_if=lambda scale: scale is None)
    #: The value of `y` that means unknown. With 0, a -1 means no.
    unlabelled: int | None = Field(None, exclude_if=lambda value: value is None)
    #: For masks that have a column for each of several splits: the one to use, from 0.
    mask_column: int | None = Field(None, ge=0, exclude_if=lambda column: column is None)
