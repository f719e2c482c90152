"""Whose each example is, and the other parties that examples name although no table lists them."""

import re
from collections.abc import Iterator

import pyarrow.compute as pc

from fedatlas.datasets.keys import key_cells
from fedatlas.io.cells import matches
from fedatlas.io.spelling import loosely, words
from fedatlas.io.table import find_name
from fedatlas.schema import names
from fedatlas.schema.layout import Link, LinkPath
from fedatlas.schema.public import FEWEST_PEOPLE
from fedatlas.schema.sketch import NONE, Sketch

#: An id whose name does not say what it is must have so many values to be taken for a party.
_MANY = 50


def find_person(sketch: Sketch, stated: str | None) -> LinkPath | None:
    """By its name, the coarsest that there is. Or else the end of the example's most varied links, if any."""
    layout = sketch.linked()
    paths = layout.paths_up()
    if stated and stated.casefold() == NONE and not sketch.tables.columns_named(stated):
        return None
    if stated:
        table = find_name(stated, list(paths))
        return paths[table] if table else _path_by(sketch, *sketch.tables.require_one("--entity", stated, paths))
    if named := min(_named_people(sketch), key=lambda one: one[:2], default=None):
        *_, table, column = named
        return _path_by(sketch, table, column) if column else paths[table]
    path, fewest = list[str](), min(sketch.size(sketch.examples), 20_000) / _MANY
    while True:
        links = layout.links_up(layout.end_of(tuple(path)))
        count, link = max(((len(sketch.values(one.table, one.columns)), one) for one in links), default=(0, None))
        if not link or count < max(_MANY, fewest):
            return tuple(path) or None
        path.append(link.name)
        fewest = count / 2  # an account's holder has few others, and its branch has many


def link_parties(sketch: Sketch) -> None:
    """An example may read the others that share an id with it, such as a shop or a product.

    With no times and no person, the id could be the person's, whose other examples must not be read.
    """
    table = sketch.examples
    if "as_of" not in sketch.settings and not sketch.settings["person"]:
        return
    for column in filter(names.is_party, sketch.possible_ids(table)):
        if sketch.is_free(table, column) and _MANY <= len(sketch.values(table, (column,))) <= sketch.size(table) / 2:
            _link_alike(sketch, table, column)
    # A table of labels seldom has a key. Its rows are told apart by whom they are about, and when.
    person, as_of = sketch.linked().steps(sketch.settings["person"]), sketch.settings.get("as_of")
    if table not in sketch.keys and person and as_of and not as_of.path:
        key = (*person[0].link.columns, as_of.column)
        sketch.keys |= {table: key} if sketch.is_unique(table, key) else {}


def _named_people(sketch: Sketch) -> Iterator[tuple[int, int, str, str | None]]:
    """Each has the rank of its name, how many people it has, its table, and its column unless it is the table."""
    for table in (one for one in sketch.linked().paths_up() if one in sketch.columns):
        key = sketch.keys.get(table, ())
        # A table of labels with a row for each customer only points at the customer.
        for name in (table, *key) if len(key) == 1 and sketch.is_free(table, key[0]) else ():
            if (rank := names.person_rank(name)) is not None:
                yield rank, sketch.size(table), table, None
        loops = {link.column for link in sketch.links if link.table == table and link.is_loop}
        for column in (one for one in sketch.possible_ids(table) if key != (one,) and one not in loops):
            rank = names.person_rank(column)
            if rank is not None and (count := len(sketch.values(table, (column,)))) >= FEWEST_PEOPLE:
                yield rank, count, table, column


def _path_by(sketch: Sketch, table: str, column: str) -> LinkPath:
    path = sketch.linked().paths_up()[table]
    link = next((one for one in sketch.linked().links_up(table) if column in one.columns), None)
    if link and link.columns[1:] and not _is_of_people(sketch, link.target):  # an enrolment, say, and not its student
        link = None
    if not link and sketch.keys.get(table) == (column,):
        return path
    return (*path, (link or _link_alike(sketch, table, column)).name)


def _is_of_people(sketch: Sketch, table: str) -> bool:
    """Whether a table with a key in parts has a row for each person, as one of branches and their numbers does."""
    rest = [one for one in words(table) if one not in ("master", "info", "data", "details", "dim", "table")]
    return names.person_rank("".join(rest)) is not None


def _link_alike(sketch: Sketch, table: str, column: str) -> Link:
    """Give an id an implied table, and link to that whichever columns hold the same ids."""
    link = Link(table, column, sketch.imply(re.sub(r"(?<=..)([ _-](?i:id)|(?<=[a-z])I[dD])$", "", column), (column,)))
    sketch.add_link(link)
    keys = pc.unique(key_cells(sketch.tables.parsers[table], (column,)))
    are_words = not matches(keys[:1000], r"^\d*$").all()
    for other in sketch.types:
        is_linked = link.target in sketch.above(other)
        for name in (
            one for one in sketch.possible_ids(other) if sketch.is_free(other, one) or (one == column and not is_linked)
        ):
            is_alike = are_words or loosely(column) in loosely(name) or names.is_an_end(name)
            if is_alike and sketch.overlap(other, (name,), keys) >= 0.5:
                sketch.add_link(Link(other, name, link.target))
    return link
