"""`fedatlas init`: a site's folder, with a drafted or agreed schema and the site's mapping to it."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from fedatlas.data.link_graph import Kind
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.links.files import link_files
from fedatlas.datasets.links.link_file import LinkFile, joined
from fedatlas.datasets.opening import columns_needed, path_from
from fedatlas.datasets.tables import SiteTables
from fedatlas.drafting.checks import cell_faults, misfits, open_site
from fedatlas.drafting.database.copies import with_copies_together
from fedatlas.drafting.database.draft import DatabaseDraft
from fedatlas.drafting.graph.as_database import as_database, needs_a_database
from fedatlas.drafting.graph.draft import GraphDraft
from fedatlas.drafting.links.draft import as_flags, draft_link_file, link_path
from fedatlas.drafting.option_rules import refuse_contradictions
from fedatlas.errors import ConfigError
from fedatlas.io.faults import Fault, raise_errors
from fedatlas.schema.definition import Schema
from fedatlas.schema.mapping import MAPPING_COMMENT, MAPPING_FILE, SiteMapping
from fedatlas.schema.options import InitOptions
from fedatlas.schema.pins import pins
from fedatlas.settings.site import SITE_FILE, SiteConfig
from fedatlas.settings.tables import SCHEMA_FILE
from fedatlas.storage.files import write_atomically

_SCHEMA_COMMENT = """\
DRAFT. It holds column names, rounded scales, and the values that at least 20 people have or that were named public.
Once agreed it is public, and every site uses the same copy.
role is `own` for a node's own attribute, and `relational` for one computed from edges or other nodes.
The model sees (value - center) / spread. Dates count in days from 1970. Delete a column to leave it out."""


class NewSite(NamedTuple):
    schema: Schema
    tables: SiteTables
    examples: SiteExamples
    faults: list[Fault]
    #: By the name that the options give a table or a column: why it is not read.
    left_out: dict[str, str]
    #: The columns that a draft made relational for their values, each with the figure that it follows.
    derived: dict[str, str]


def init_site(asked: InitOptions, folder: Path, *, overwrite: bool = False) -> NewSite:
    """Write the folder. Faults in single cells do not stop this, so that `fedatlas check` can list them."""
    agreed = Schema.read(asked.agreed_schema) if asked.agreed_schema else None
    if needs_a_database(asked, agreed):
        asked = as_database(asked, agreed)
    refuse_contradictions(asked, agreed)
    keeps_schema = asked.agreed_schema and asked.agreed_schema.resolve() == (folder / SCHEMA_FILE).resolve()
    _refuse_taken(folder, [] if overwrite else [MAPPING_FILE] if keeps_schema else [SCHEMA_FILE, MAPPING_FILE])

    draft = (DatabaseDraft if asked.tables else GraphDraft)(asked, agreed, folder)
    tables, site = draft.with_agreed_schema(agreed) if agreed else draft.with_new_schema()
    tables = with_copies_together(_in_use(tables, site.schema), site)
    raise_errors(fault for fault in tables.faults if fault.needs_option)
    faults = [*cell_faults(tables), *(fault for fault in misfits(tables, site) if fault.is_error or asked.tables)]
    if not keeps_schema:
        content = asked.agreed_schema.read_bytes() if asked.agreed_schema else site.schema.as_yaml(_SCHEMA_COMMENT)
        write_atomically(folder / SCHEMA_FILE, content)
    write_atomically(folder / MAPPING_FILE, _pinned(tables, site.schema).as_yaml(MAPPING_COMMENT, with_defaults=False))
    return NewSite(site.schema, tables, site, faults, draft.left_out, draft.derived)


def init_links(asked: InitOptions, kind: Kind, folder: Path, *, overwrite: bool = False) -> LinkFile:
    """Write the mapping of a link file, or of a folder's files for each split, and record the site's kind."""
    _refuse_taken(folder, [] if overwrite else [MAPPING_FILE])
    paths, naming = link_files(link_path(asked, kind), kind), partial(as_flags, kind)
    files = [draft_link_file(path, kind, asked, naming, is_new=path != paths[0]) for path in paths]
    sources = [one.mapping.model_copy(update={"file": path_from(folder, one.places[0])}) for one in files]
    mapping, config = SiteMapping(links=tuple(sources)), SiteConfig.of(folder).model_copy(update={"kind": kind})
    write_atomically(folder / MAPPING_FILE, mapping.as_yaml("How this site's links are read.", with_defaults=False))
    if (folder / SITE_FILE).exists():
        config.rewrite(folder / SITE_FILE)
    else:
        write_atomically(folder / SITE_FILE, config.text(), public=True)
    return joined(files, folder)


def _refuse_taken(folder: Path, names: list[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"--out {folder} is a file. Name a folder for this site.")
    for name in (name for name in names if (folder / name).exists()):
        raise ConfigError(f"{folder / name} exists. Choose another --out, or add --force to replace it.")


def pin_formats(folder: Path) -> SiteMapping:
    """Record in the folder's mapping how its files are read today."""
    tables, site = open_site(folder)
    raise_errors(tables.faults)
    if (pinned := _pinned(tables, site.schema)) != tables.mapping:
        pinned.rewrite(folder / MAPPING_FILE, with_defaults=False)
    return pinned


def _in_use(tables: SiteTables, schema: Schema) -> SiteTables:
    """Without a database's tables that the schema does not read, and without the faults of such columns."""
    if not ((layout := schema.database) and (mapping := tables.mapping.database)):
        return tables
    parsers = {name: parser for name, parser in tables.parsers.items() if name in layout.tables}
    for name, parser in parsers.items():
        used = {"", *columns_needed(layout.tables[name]), *parser.mapping.reserved}
        parser.faults = [one for one in parser.faults if one.column in used or f"{name}.{one.column}" == mapping.split]
    database = mapping.model_copy(update={"tables": {name: mapping.tables[name] for name in parsers}})
    return SiteTables(tables.mapping.model_copy(update={"database": database}), parsers)


def _pinned(tables: SiteTables, schema: Schema) -> SiteMapping:
    """Tomorrow's small file may not show how it is written, and under privacy no row may decide that for another."""
    values = tables.mapping.model_dump()
    for name, parser in tables.parsers.items():
        entries = (values["database"]["tables"] if schema.database else values)[name]
        entries |= pins(parser)
        for part, table in parser.table.parts.items():
            entries["tables"][part]["encoding"], entries["encoding"] = table.encoding, None
        if tables.timed and parser is tables.timed[0] and not schema.edges.time:
            entries["label_time_type"] = tables.time_type(schema)
    return SiteMapping.checked(values)
