"""`fedatlas init`: a drafted or agreed schema, and the site's mapping to it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fedatlas.data.tables.enrolment import Enrolled, enrol_graph, path_from
from fedatlas.data.tables.faults import raise_errors
from fedatlas.data.tables.mapping import MAPPING_COMMENT, MAPPING_FILE, SiteMapping
from fedatlas.data.tables.schema import Schema
from fedatlas.datasets.database import SiteExamples
from fedatlas.datasets.parsing import OpenTables, columns_needed
from fedatlas.errors import ConfigError
from fedatlas.schema.adoption import adopt_schema
from fedatlas.schema.checks import lost_links, pinned_mapping
from fedatlas.schema.draft import draft_database
from fedatlas.schema.graph_options import as_database, needs_a_database
from fedatlas.schema.mapping_draft import MappingDraft
from fedatlas.schema.option_rules import refuse_contradictions
from fedatlas.schema.options import InitOptions
from fedatlas.settings.tables import SCHEMA_FILE
from fedatlas.storage.files import write_atomically

_SCHEMA_COMMENT = """\
DRAFT. It holds column names, rounded scales, and the values that at least 20 people have or that were named public.
Once agreed it is public, and every site uses the same copy.
role is `own` for a node's own attribute, and `relational` for one computed from edges or other nodes.
The model sees (value - center) / spread. Dates count in days from 1970. Delete a column to leave it out."""


class Prepared(NamedTuple):
    schema: Schema
    mapping: SiteMapping
    tables: OpenTables
    site: SiteExamples
    #: By the name of a table, or by TABLE.COLUMN: why it is not read.
    left_out: dict[str, str]


def init_site(asked: InitOptions, folder: Path, *, overwrite: bool = False) -> Enrolled | Prepared:
    """Write the folder. Faults in single cells do not stop this, so that `fedatlas check` can list them."""
    agreed = Schema.read(asked.agreed_schema) if asked.agreed_schema else None
    if needs_a_database(asked, agreed):
        asked = as_database(asked)
    refuse_contradictions(asked, agreed)
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"--out {folder} is a file. Name a folder for this site.")
    kept_schema = asked.agreed_schema is not None and asked.agreed_schema.resolve() == (folder / SCHEMA_FILE).resolve()
    for name in [MAPPING_FILE] if kept_schema else [SCHEMA_FILE, MAPPING_FILE]:
        if (folder / name).exists() and not overwrite:
            raise ConfigError(f"{folder / name} exists. Choose another --out, or add --force to replace it.")

    enrolled: Enrolled | Prepared
    if asked.tables:
        enrolled = prepare_database(asked, agreed, partial(path_from, folder))
    else:
        enrolled = enrol_graph(asked, agreed, folder)
    if not kept_schema:
        content = asked.agreed_schema.read_bytes() if asked.agreed_schema else enrolled.schema.as_yaml(_SCHEMA_COMMENT)
        write_atomically(folder / SCHEMA_FILE, content)
    write_atomically(folder / MAPPING_FILE, enrolled.mapping.as_yaml(MAPPING_COMMENT, with_defaults=False))
    return enrolled


def prepare_database(asked: InitOptions, agreed: Schema | None, path_of: Callable[[Path], str]) -> Prepared:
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
