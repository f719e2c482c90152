"""`fedatlas init --tables`: a drafted or agreed schema of a database, and the site's mapping to it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fedatlas.data.tables.faults import raise_errors
from fedatlas.data.tables.mapping import SiteMapping
from fedatlas.data.tables.options import Enrolment
from fedatlas.data.tables.schema import Schema
from fedatlas.datasets.database import SiteExamples
from fedatlas.datasets.parsing import OpenTables, columns_needed
from fedatlas.schema.adoption import adopt_schema
from fedatlas.schema.checks import lost_links, pinned_mapping
from fedatlas.schema.draft import draft_database
from fedatlas.schema.mapping_draft import MappingDraft


class Prepared(NamedTuple):
    schema: Schema
    mapping: SiteMapping
    tables: OpenTables
    site: SiteExamples
    #: By the name of a table, or by TABLE.COLUMN: why it is not read.
    left_out: dict[str, str]


def prepare_database(asked: Enrolment, agreed: Schema | None, path_of: Callable[[Path], str]) -> Prepared:
    """`path_of` writes a file's path as the mapping is to have it."""
    mapping = MappingDraft(asked, agreed.database if agreed else None, path_of)
    tables, site = adopt_schema(mapping, asked, agreed) if agreed else draft_database(mapping, asked)
    tables = _in_use(tables, site.schema)
    raise_errors(fault for fault in tables.faults if fault.needs_option)
    for table, fault in lost_links(tables, site):
        tables.parsers[table].faults.append(fault)
    return Prepared(site.schema, pinned_mapping(tables), tables, site, mapping.left_out)


def _in_use(tables: OpenTables, schema: Schema) -> OpenTables:
    """Without the tables that the schema does not read, and without the faults of such columns."""
    layout, mapping = schema.database, tables.mapping.database
    assert layout and mapping
    parsers = {name: parser for name, parser in tables.parsers.items() if name in layout.tables}
    for name, parser in parsers.items():
        used = {"", *columns_needed(layout.tables[name]), *parser.mapping.reserved}
        parser.faults = [one for one in parser.faults if one.column in used or f"{name}.{one.column}" == mapping.split]
    database = mapping.model_copy(update={"tables": {name: mapping.tables[name] for name in parsers}})
    return OpenTables(tables.mapping.model_copy(update={"database": database}), parsers)
