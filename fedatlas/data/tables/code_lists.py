"""The codes of a type of node that a drafted schema lists."""

import shlex
from pathlib import Path

import numpy as np

from fedatlas.data.tables.cells import distinct
from fedatlas.data.tables.faults import listed, quoted
from fedatlas.data.tables.mapping import NodeMapping
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.plain import Wanted, read_plain
from fedatlas.data.tables.spelling import fold, loosely
from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.graph_people import People
from fedatlas.schema.people import FEWEST_PEOPLE, count_people


def codes_of(nodes: TableParser, kind: str, public_list: Path | None, people: People) -> tuple[str, ...]:
    """The whole public list. Without one, only the codes that many people link to."""
    mapping = nodes.mapping
    assert isinstance(mapping, NodeMapping)
    rows = nodes.rows_of(kind)
    ids = [one.removeprefix(f"{kind}:") for one in nodes.key(mapping.id).filter(rows).to_pylist()]
    if public_list:
        codes = _read_list(public_list, nodes, mapping, kind)
        if not codes & set(ids):
            raise DataError(
                f"--codes: {public_list} lists {listed(sorted(codes), 3)}, and none of this site's ids of the type "
                f"{quoted(kind)}, such as {listed(ids[:3])}. Name the list's column like the ids', or put it first."
            )
        return tuple(sorted(codes))
    counts = count_people(people.holdings[0], people.holdings[1], len(rows))[rows]
    if not (common := {ids[place] for place in np.flatnonzero(counts >= FEWEST_PEOPLE)} - {""}):
        raise DataError(
            f"--codes {kind}: none of its ids is linked to {FEWEST_PEOPLE} people, and a rarer one could name a person "
            f"in the public schema. Give the public list, as in --codes {shlex.quote(f'{kind}=FILE')}."
        )
    return tuple(sorted(common))


def _read_list(path: Path, nodes: TableParser, mapping: NodeMapping, kind: str) -> set[str]:
    if not mapping.tables and path.resolve() == nodes.table.path.resolve():
        raise ConfigError(f"--codes: {path} is this site's own node table. Name the public list of {quoted(kind)}.")
    column = next((part.id for name, part in mapping.tables.items() if fold(name) == kind), mapping.id[0])
    plain = read_plain(path, [Wanted(name := loosely(column), (loosely(kind), "code", "id"))])
    return set(distinct(TableParser(plain.table, mapping).key((plain.names[name],)))[0]) - {""}
