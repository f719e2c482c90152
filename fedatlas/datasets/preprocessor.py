"""What a saved model keeps so that it can turn new files into the graph that it was trained on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from fedatlas.schema.definition import Label, Schema
from fedatlas.schema.mapping import SiteMapping
from fedatlas.settings.across import AcrossSettings
from fedatlas.settings.base import StrictModel, omissible
from fedatlas.settings.dataset import Partition


class Rehearsal(StrictModel):
    """How one folder was cut into sites."""

    partition: Partition
    parts: int = Field(ge=2)
    seed: int = Field(ge=0)
    #: The column that says whose a row is, or one for each end of an edge.
    owner: tuple[str, ...] = omissible(())
    #: Values of `owner` that were dealt to the parts in turn. Any other goes by its hash.
    values: tuple[str, ...] = omissible(())
    #: With an `owner`: which of the parts this site is, from 0. Only that part gets scores.
    part: int | None = omissible(None, ge=0)


class Preprocessor(StrictModel):
    agreed: Schema
    mapping: SiteMapping
    rehearsal: Rehearsal | None = None
    #: What crossed from the other sites, and so has its place among the inputs.
    across: AcrossSettings = Field(AcrossSettings(), exclude_if=lambda across: not across.sources)


def class_names(preprocessing: Mapping[str, Any], count: int) -> tuple[Any, ...]:
    """A public or PyG graph has only numbers for its classes."""
    if "classes" in preprocessing:
        return tuple(preprocessing["classes"])
    return label.outcomes if (label := label_of(preprocessing)) else tuple(range(count))


def own_ids(schema: Schema, ids: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """As the user wrote them, and a column of their types if more than one gets a score."""
    own, types = ids.copy(), np.full(len(ids), "", object)
    for kind in schema.types:
        rows = np.array([name.startswith(kind.node_id("")) for name in ids], bool)
        own[rows], types[rows] = [name.removeprefix(kind.node_id("")) for name in ids[rows]], kind.name
    return own, {"type": types} if len(schema.scored_types) > 1 else {}


def label_of(preprocessing: Mapping[str, Any]) -> Label | None:
    """That of tables, or of PyG graphs whose `y` is an amount."""
    values = preprocessing.get("agreed", preprocessing).get("label")
    return Label.checked(values) if values else None
