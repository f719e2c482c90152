"""Whose each example is, and the other parties that examples name although no table lists them."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from fedatlas.datasets.keys import key_cells
from fedatlas.drafting.database.sketch import NONE, SAMPLE, Sketch
from fedatlas.io.cells import Cells, blank, distinct, matches
from fedatlas.io.spelling import loosely, words
from fedatlas.io.table import find_name
from fedatlas.schema import names
from fedatlas.schema.layout import Link, LinkPath
from fedatlas.schema.public import FEWEST_PEOPLE

#: An id whose name does not say what it is must have so many values to be taken for a party.
_MANY = 50
_SOME = 0.01


def find_person(sketch: Sketch, stated: str | None) -> LinkPath | None:
    """By its name, the coarsest that there is. Or else the end of the example's most varied links, or an id
    that the examples' table repeats."""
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
    path, fewest = list[str](), min(sketch.size(sketch.examples), SAMPLE) / _MANY
    while True:
        links = [one for one in layout.links_up(layout.end_of(tuple(path))) if not _names_a_time(sketch, one)]
        count, link = max(((len(sketch.values(one.table, one.columns)), one) for one in links), default=(0, None))
        if not link or count < max(_MANY, fewest):
            break
        path.append(link.name)
        fewest = count / 2  # an account's holder has few others, and its branch has many
    if not path and (column := _repeated_id(sketch)):
        return _path_by(sketch, sketch.examples, column)
    return tuple(path) or None


def link_parties(sketch: Sketch) -> None:
    """An example may read the others that share an id with it, such as a shop or a product.

    With no times and no person, the id could be the person's, whose other examples must not be read.
    """
    table = sketch.examples
    if "as_of" not in sketch.settings and not sketch.settings["person"]:
        return
    for column in parties(sketch):
        _link_alike(sketch, table, column)
    # A table of labels seldom has a key. Its rows are told apart by whom they are about, and when.
    person, as_of = sketch.linked().steps(sketch.settings["person"]), sketch.settings.get("as_of")
    if table not in sketch.keys and person and as_of and not as_of.path:
        key = (*person[0].link.columns, as_of.column)
        sketch.keys |= {table: key} if sketch.is_unique(table, key) else {}


def parties(sketch: Sketch) -> Iterator[str]:
    """The columns of the examples' table that are no link yet, and name something that many examples share."""
    table = sketch.examples
    for column in filter(names.is_party, sketch.possible_ids(table)):
        count = len(pc.unique(sketch.cells(table, column)))  # a sample of a long table has few of any column's values
        if sketch.is_free(table, column) and _MANY <= count <= sketch.size(table) / 2:
            yield column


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
            # A long table has a row for each visit or year, and its `id` is then the person's.
            is_named = loosely(column) == "id" or names.identifies_a_person(column)
            is_repeated = table == sketch.examples and is_named and _repeats(sketch, column)
            rank = 2 if is_repeated else names.column_rank(column)
            if rank is not None and (count := len(sketch.values(table, (column,)))) >= FEWEST_PEOPLE:
                yield rank, count, table, column


def _names_a_time(sketch: Sketch, link: Link) -> bool:
    """Whether it leads to a row of a calendar, or of something at a time, such as the weather."""
    return any(sketch.types[link.table].get(one) == "date" or names.is_time(one) for one in link.columns)


def _repeats(sketch: Sketch, column: str) -> bool:
    """Whether a column of the examples' table is no link, is mostly filled, and has values more than once."""
    table = sketch.examples
    is_filled = blank(sketch.cells(table, column)).mean() < 0.5
    return is_filled and sketch.is_free(table, column) and not sketch.is_unique(table, (column,))


def _repeated_id(sketch: Sketch) -> str | None:
    """The most varied id that behaves like a person's: it has a few rows, which agree in some other column.

    A `name` or a long number needs no name of an id. Nor does one of the first three columns, if its values hold digits
    and their rows stand together.
    """
    table, found = sketch.examples, {}
    leading = [one for one in sketch.columns[table] if not names.is_row_number(one)][:3]
    for column in sketch.possible_ids(table):
        is_named = names.is_id(column) or loosely(column) == "name" or _is_a_serial_number(sketch, column)
        if (is_named or column in leading) and not names.is_shared(column) and _repeats(sketch, column):
            ids = _numbered(sketch.cells(table, column))
            count, is_sorted = ids.max() + 1, (np.diff(ids) >= 0).all()
            is_id = is_named or (is_sorted and matches(sketch.values(table, (column,)), r"\d").all())
            others = (_numbered(sketch.cells(table, one)) for one in sketch.columns[table] if one != column)
            if is_id and count >= max(_MANY, len(ids) / _MANY) and any(_agree(ids, other) for other in others):
                found[column] = count
    return max(found, key=found.__getitem__, default=None)


def _is_a_serial_number(sketch: Sketch, column: str) -> bool:
    """Whether all values have one length of seven digits or more, as a national number does."""
    values = sketch.values(sketch.examples, (column,))
    is_long = len(values) and matches(values, r"^\d{7,}$").all() and len(pc.unique(pc.utf8_length(values))) == 1
    return bool(is_long and not names.is_quantity(column))


def _numbered(cells: Cells) -> np.ndarray:
    """The first rows' values, numbered in the order in which they appear."""
    return distinct(cells[:SAMPLE])[1]


def _agree(ids: np.ndarray, values: np.ndarray) -> bool:
    """Whether the rows of one id nearly always have one value, where rows that are drawn by chance do not."""
    count = int(ids.max()) + 1
    shuffled = np.random.default_rng(0).permutation(values)
    differing, by_chance = (len(np.unique(one * count + ids)) - count for one in (values, shuffled))
    return by_chance >= FEWEST_PEOPLE + 20 * differing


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
            # The examples may be of only some of the people, so a column of the very same name needs fewer of them.
            if is_alike and sketch.overlap(other, (name,), keys) >= (_SOME if name == column else 0.5):
                sketch.add_link(Link(other, name, link.target))
    return link
