"""The unit that a site's data calls for, by its schema. It reads no row, and the server may import it."""

from pathlib import Path

from fedatlas.settings.privacy import Unit
from fedatlas.settings.run import DATASET_KINDS
from fedatlas.settings.site import SITE_FILE
from fedatlas.settings.tables import SCHEMA_FILE, stated_in


def unit_of_schema(schema: Path) -> Unit:
    """A person if the schema says whose each row is, a transaction if edges have times or values, or else a node."""
    if str(stated_in(schema, "entity")).lower() in ("true", "t", "yes", "y", "on", "1"):
        return "entity"
    columns = stated_in(schema, "edges", "columns") or ()
    # An edge's relation is a column too, but a graph of several relations is not one of transactions.
    has_values = any(isinstance(column, dict) and column.get("name") != "(relation)" for column in columns)
    has_transactions = has_values or stated_in(schema, "edges", "time", "type")
    return "transaction" if has_transactions and not stated_in(schema, "types") else "node"


def unit_of_folder(site: Path) -> Unit:
    """A site that serves a part of any public or generated dataset gets the weakest unit that those default to."""
    if stated_in(site / SITE_FILE, "part") is not None:
        return "transaction"
    kind = stated_in(site / SITE_FILE, "kind")
    if kind in DATASET_KINDS and kind != "tables":
        return DATASET_KINDS[kind].model_construct(kind=kind, name=kind).usual_unit
    return unit_of_schema(site / SCHEMA_FILE)
