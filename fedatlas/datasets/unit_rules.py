"""Mappings under which one unit would decide other rows, or would count at two sites. No row has a say here."""

from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.errors import ConfigError
from fedatlas.features.records import Records
from fedatlas.io.spelling import fold
from fedatlas.schema.layout import Layout
from fedatlas.schema.mapping import ANY_RELATION, EdgeMapping
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.privacy import ACCOUNT_UNITS, EDGELESS_UNITS
from fedatlas.settings.tables import TablesSettings


def require_own_parties(name: str, records: Records) -> None:
    if not records.knows_own:
        raise ConfigError(
            f"The folder of {name} does not say which parties are its own, so a transfer between two sites would "
            "count at both. Privacy and `across` need it to count at one. Run `fedatlas init` again with --own BANK or "
            "--nodes, or with --own-end if every row has one of the site's own parties at that end."
        )


def refuse_unfit_to_cross(name: str, records: Records, settings: DatasetSettings) -> None:
    if settings.across.sources:
        require_own_parties(name, records)
    if settings.across.edges != "off" and (unit := settings.protected_unit) and unit not in EDGELESS_UNITS:
        raise ConfigError(
            f"Under privacy.unit={unit} joint training would read what a site is told of other sites' accounts, and "
            "no ε would hold for those. Use across.edges with privacy.unit=transaction."
        )


def refuse_unfit_run(name: str, layout: Layout, settings: TablesSettings) -> None:
    """For a database. An example reads its person's other rows, so no smaller unit than the person can hold."""
    unit, examples = settings.protected_unit, layout.examples
    if settings.across.sources or settings.partition != "random":
        raise ConfigError(f"{name} holds a database, which takes no `across` and no dataset.partition.")
    if unit in (None, "site"):
        return
    if layout.person is None and unit not in ("node", "record"):
        raise ConfigError(
            f"Nothing says whose each example of {name} is. Run `fedatlas init` with --entity T.COL, or protect one "
            "example with its linked rows by privacy.unit=node."
        )
    if layout.tables[examples].shared:
        raise ConfigError(
            f"At {name} a row of '{examples}' belongs to several people, so one person's rows would move another's "
            "examples. Only privacy.unit=site can hold."
        )
    if layout.person is not None and unit != "entity":
        raise ConfigError(
            f"At {name} one row can move all the examples of its person, so privacy.unit={unit} cannot hold. Use "
            "privacy.unit=entity."
        )


def refuse_linked_rows(name: str, preprocessor: Preprocessor, records: Records, settings: DatasetSettings) -> None:
    """For tables with a label for each node."""
    unit, nodes, edges = settings.protected_unit, preprocessor.mapping.nodes, preprocessor.mapping.edges
    refuse_unfit_to_cross(name, records, settings)
    if edges and nodes and nodes.is_typed and unit in ACCOUNT_UNITS and _reads_ends_off_nodes(edges):
        raise ConfigError(
            f"At {name} the node table decides the types at an edge's ends, so one node's row would change its "
            f"neighbours' rows. privacy.unit={unit} needs them stated: run `fedatlas init` again with --ends "
            "RELATION=TYPE:TYPE for each file of edges, or --ends '*=TYPE:TYPE'."
        )


def _reads_ends_off_nodes(edges: EdgeMapping) -> bool:
    """Whether a node's row could change an edge's relation, or whether two edges lead to the same partner."""
    if ANY_RELATION in edges.ends:
        return False
    if not edges.ends:
        return not (edges.tables or edges.type_column)
    return not (edges.tables and set(map(fold, edges.tables)) <= set(map(fold, edges.ends)))
