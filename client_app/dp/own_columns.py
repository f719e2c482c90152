"""The columns that shared training may read under privacy: those that the site has confirmed as each unit's own.

A column that was computed from other rows, such as a running balance or a count of neighbours, would let one unit
move many contributions. No check can find all such columns, so the site must vouch for each.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fedatlas.client_app.dp.release import own_rows
from fedatlas.data.graph import SiteData
from fedatlas.features.inputs import input_names
from fedatlas.features.transactions.log import own_names
from fedatlas.io.faults import listed
from fedatlas.privacy.policy import Policy
from fedatlas.schema.definition import NODE_TYPE, RELATION, Column, Schema
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.privacy import EDGELESS_UNITS, OWN_ROW_UNITS

TRUST_NOTE = "Trusted as each unit's own:"
#: A database has hundreds of features.
_MOST_NAMED = 40


def columns_to_confirm(schema: Schema, *, with_edges: bool = True) -> tuple[str, ...]:
    """The node columns that are marked `own`, and the edges' columns. A log's amount is its own by definition."""
    of_nodes = () if schema.predict == "edges" else schema.own_columns
    of_edges = [column.name for column in schema.edges.columns if with_edges and column.name != schema.edges.amount]
    return tuple(name for name in dict.fromkeys([*of_nodes, *of_edges]) if name not in (NODE_TYPE, RELATION))


def as_confirmed(dataset: DatasetSettings, data: SiteData, policy: Policy | None) -> SiteData:
    """Freshly loaded data, with zeros for unconfirmed columns on the release track, and a note of what is trusted.

    A simulated site with no policy has no owner to ask, so its schema is taken as it is.
    """
    unit = dataset.protected_unit
    if dataset.level != "node" or unit not in EDGELESS_UNITS:
        return data
    trusted, site_notes = "all columns of its features", data.site_notes
    if agreed := data.preprocessing.get("agreed"):
        schema = Schema.model_validate(agreed)
        names = columns_to_confirm(schema, with_edges=unit in OWN_ROW_UNITS)
        left_out = [name for name in names if policy and name not in policy.own_columns]
        trusted = listed((name for name in names if name not in left_out), _MOST_NAMED) or "no other column"
        if left_out:
            data = _without(data, schema, left_out)
            site_notes += (
                f"Shared training leaves out {listed(left_out, _MOST_NAMED)}, which the policy does not confirm as "
                "the site's own. To confirm: fedatlas privacy confirm SITE_DIR",
            )
    trust = f"{TRUST_NOTE} the label and {trusted}. ε does not hold if one was computed from other rows."
    return replace(data, notes=(*data.notes, trust, *site_notes), site_notes=site_notes)


def _without(data: SiteData, schema: Schema, names: Collection[str]) -> SiteData:
    """The inputs keep their places, so that the model has the same shape at every site."""

    def rest(columns: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(column for column in columns if column.name not in names)

    edges = schema.edges.model_copy(update={"columns": rest(schema.edges.columns)})
    smaller = schema.model_copy(update={"columns": rest(schema.columns), "edges": edges})
    inputs_of = own_names if schema.predict == "edges" else input_names
    kept = set(inputs_of(smaller))
    dropped = [index for index, name in enumerate(inputs_of(schema)) if name not in kept]
    rows = own_rows(data, copy=True)
    for features in (split.graph.features for split in (rows.train, rows.val, rows.test)):
        if isinstance(features, np.ndarray):
            features[:, dropped] = 0
        else:
            features.data[np.isin(features.indices, dropped)] = 0
    return replace(data, account_rows=rows)
