"""Each table's key and links: those that are stated, those that SQL declares, and those that names and values show."""

from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fedatlas.datasets.keys import key_cells
from fedatlas.drafting.database.sketch import NONE, Key, Sketch
from fedatlas.errors import DataError, did_you_mean
from fedatlas.io.cells import matches
from fedatlas.io.faults import quoted
from fedatlas.io.numbers import parse_numbers
from fedatlas.io.spelling import loosely
from fedatlas.io.sql import Declared
from fedatlas.io.table import find_name
from fedatlas.schema import names
from fedatlas.schema.layout import Link
from fedatlas.schema.options import InitOptions

#: By how well the names agree: the share of a column's different values that must be keys of the other table.
_ENOUGH_FOUND = {3: 0.2, 2: 0.5, 1: 0.5, 0: 0.9}
_FEWEST_VALUES, _FEWEST_KEYS = 5, 50
#: After `--link T.COL=`: whichever table's key has most of its values.
ANY_TABLE = "*"


class _Proposal(NamedTuple):
    agreement: int
    found: float
    #: The share of the other table's keys that it names. Small whole numbers are keys of many tables.
    covered: float
    link: Link
    key: Key

    def rank(self) -> tuple[float, ...]:
        """The likeliest is the lowest. Of two tables that fit equally, an id more often names the people."""
        return -self.agreement, -round(self.found, 1), -self.covered, names.person_rank(self.link.target) is None


def find_links(sketch: Sketch, asked: InitOptions, declared: Mapping[str, Declared]) -> None:
    for text in asked.key:
        table, columns = _columns(sketch, "--key", text)
        sketch.keys[table] = (*sketch.keys.get(table, ()), *columns)
    declared = {table: one for table, one in declared.items() if table in sketch.columns}
    sketch.keys = {table: one.key for table, one in declared.items() if one.key} | sketch.keys
    for text, target in asked.link.items():
        table, columns = _columns(sketch, "--link", text)
        if target.casefold() == NONE:
            sketch.unlinked |= {(table, column) for column in columns}
        else:
            sketch.add_link(Link(table, "+".join(columns), _stated_target(sketch, table, columns, target)))
    for table, one in declared.items():
        for target, own_columns in (link for link in one.links if link[0] in sketch.columns):
            key = sketch.keys.setdefault(target, tuple(own_columns))
            if set(key) == set(own_columns):
                _add_if_free(sketch, Link(table, "+".join(own_columns[column] for column in key), target), key)
    keys = {table: sketch.keys.get(table) or _likely_key(sketch, table) for table in sketch.columns}
    proposals = [one for child in keys for parent in keys for one in _between(sketch, child, parent, keys)]
    for proposal in sorted(proposals, key=_Proposal.rank):
        _add_if_free(sketch, proposal.link, proposal.key)
    for table, key in keys.items():
        if key and (names.is_id(key[0]) or names.is_named_after(key[0], table)):
            sketch.keys.setdefault(table, key)


def _add_if_free(sketch: Sketch, link: Link, key: Key) -> None:
    """A column has one link, a table has one key, and no link may close a circle through another table."""
    is_free = all(one in sketch.columns[link.table] and sketch.is_free(link.table, one) for one in link.columns)
    is_circle = link.columns == key if link.is_loop else link.table in sketch.above(link.target)
    if is_free and sketch.keys.get(link.target, key) == key and not is_circle:
        sketch.keys[link.target] = key
        sketch.add_link(link)


def _columns(sketch: Sketch, option: str, text: str) -> tuple[str, Key]:
    """From TABLE.COLUMN, or TABLE.FIRST+SECOND."""
    first, *others = [text] if sketch.tables.columns_named(text) else text.replace(",", "+").split("+")
    table, column = sketch.tables.require_one(option, first)
    rest = (sketch.tables.require_one(option, f"{table}.{one.removeprefix(f'{table}.')}")[1] for one in others)
    return table, (column, *rest)


def _stated_target(sketch: Sketch, table: str, columns: Key, text: str) -> str:
    """A name that no table has, and that is no slip for one, makes an implied table."""
    if text == ANY_TABLE:
        fitting = {
            name: key for name, key in sketch.keys.items() if name in sketch.columns and len(key) == len(columns)
        }
        found = {
            name: sketch.overlap(table, columns, key_cells(sketch.tables.parsers[name], key))
            for name, key in fitting.items()
            if name != table
        }
        best = [name for name in found if found[name] == max(found.values()) > 0]
        best = [name for name in best if sketch.keys[name] == columns] or best
        if len(best) != 1:
            raise DataError(f"Nothing shows which table {table}.{'+'.join(columns)} leads to. Say it with --ends.")
        return best[0]
    if not (target := find_name(text, list(sketch.entries))):
        if hint := did_you_mean(text, sketch.entries):
            raise DataError(f"--link: no table is named {quoted(text)}. {hint}")
        return sketch.imply(text, columns)
    if target not in sketch.keys:
        alike = tuple(filter(None, map(sketch.tables.parsers[target].table.find, columns)))
        is_key = len(alike) == len(columns) and sketch.is_unique(target, alike)
        sketch.keys[target] = alike if is_key else _likely_key(sketch, target)
    if len(sketch.keys[target]) != len(columns):
        raise DataError(f"--link: {quoted(target)} needs a key of {len(columns)} column(s). Name it with --key.")
    return target


def _likely_key(sketch: Sketch, table: str) -> Key:
    """A column named after the table, or else an id, or else the first column, if no value of it is repeated."""

    def standing(column: str) -> tuple[bool, int]:
        """A customer's code, which other tables name too, comes before its serial number."""
        is_elsewhere = any(find_name(column, own) for other, own in sketch.columns.items() if other != table)
        is_own = bool(_claim(table, column)) or _has_no_other_home(sketch, table, column)
        return is_own and is_elsewhere and not names.is_bare_id(column), _claim(table, column)

    ids = sketch.possible_ids(table)
    columns = [one for one in ids if one == ids[0] or names.is_id(one) or names.is_named_after(one, table)]
    columns.sort(key=standing, reverse=True)
    return next(((one,) for one in columns if sketch.is_unique(table, (one,))), ())


def _has_no_other_home(sketch: Sketch, table: str, column: str) -> bool:
    """Whether no table has a better claim to an id, while nothing refers to this table by another."""
    own = [one for one in sketch.columns[table] if names.is_named_after(one, table)]
    for other in sketch.columns.keys() - {table}:
        own += [one for one in sketch.columns[other] if names.is_id(one) and names.mentions(one, table)]
        there = find_name(column, sketch.columns[other])
        if there and sketch.size(other) >= sketch.size(table) and sketch.is_unique(other, (there,)):
            return False
    return not own


def _between(sketch: Sketch, child: str, parent: str, keys: Mapping[str, Key]) -> Iterator[_Proposal]:
    pairs: list[tuple[int | None, Key, Key]]
    if len(key := keys[parent]) == 1:
        pairs = [(_agreement(sketch, child, one, parent, keys), (one,), key) for one in sketch.possible_ids(child)]
    else:
        pairs = [(1, *pair) for pair in islice(_shared_keys(sketch, child, parent), int(child != parent))]
    for agreement, columns, key in pairs:
        if agreement is None or not (agreement or _could_link_unnamed(sketch, child, columns[0])):
            continue
        found = sketch.overlap(child, columns, key_cells(sketch.tables.parsers[parent], key))
        covered = found * len(sketch.values(child, columns)) / max(sketch.size(parent), 1)
        link = Link(child, "+".join(columns), parent)
        # A table may list only some of the ids that go by its key's name, as a survey or a list of labels does.
        is_part = agreement >= 2 and loosely(columns[0]) == loosely(key[0]) and covered >= _ENOUGH_FOUND[2]
        proposal = _Proposal(agreement, found, covered, link, key)
        if (found >= _ENOUGH_FOUND[agreement] or is_part) and not _is_chance(sketch, proposal, columns):
            yield proposal


def _is_chance(sketch: Sketch, proposal: _Proposal, columns: Key) -> bool:
    """Whether the columns' values could be among the keys without being a link."""
    agreement, found, covered, link, key = proposal
    child, parent, values = link.table, link.target, sketch.values(link.table, columns)
    if child == parent:
        # Any small whole numbers are among a table's own serial keys, and a second id may mostly equal the first.
        if not agreement and not names.is_of_its_own_kind(columns[0]) and matches(values, r"^-?\d+$").all():
            return True
        return bool(pc.mean(pc.equal(sketch.cells(child, columns[0]), sketch.cells(child, key[0]))).as_py() > 0.5)
    if agreement or not matches(values, r"^-?\d{1,3}$").any():
        return False
    is_likely = names.is_an_end(columns[0]) or (found == 1 and _ends_with_the_keys(sketch, child, columns, parent, key))
    return covered < (0.3 if is_likely else 0.9)


def _ends_with_the_keys(sketch: Sketch, child: str, columns: Key, parent: str, key: Key) -> bool:
    """Whether the largest of some whole numbers is among the last few of a table's keys."""
    own, keys = (parse_numbers(sketch.values(*one), ".").values for one in ((child, columns), (parent, key)))
    return len(keys) >= _FEWEST_KEYS and (keys > own.max()).mean() < 0.05 and not np.isnan(own).any()


def _shared_keys(sketch: Sketch, child: str, parent: str) -> Iterator[tuple[Key, Key]]:
    """Two or three columns that both tables have and that are the parent's key, as each table names them."""
    in_child = {loosely(one): one for one in sketch.columns[child]}
    shared = [one for one in sketch.columns[parent] if loosely(one) in in_child and not names.is_row_number(one)]
    naming = {one for one in shared if names.is_party(one) or names.is_named_after(one, parent)}
    guesses = [one for size in (2, 3) for one in combinations(shared[:6], size) if naming & set(one)]
    for key in [sketch.keys[parent]] if parent in sketch.keys else guesses:
        if set(key) <= set(shared) and sketch.is_unique(parent, key):
            columns = tuple(in_child[loosely(one)] for one in key)
            if child == sketch.examples or parent in sketch.keys or not sketch.is_unique(child, columns):
                yield columns, key


def _agreement(sketch: Sketch, child: str, column: str, parent: str, keys: Mapping[str, Key]) -> int | None:
    """How well the names agree, from 3 down to 0. None rules a link out."""

    def standing(table: str) -> tuple[object, ...]:
        return _claim(table, keys[table][0]), sketch.size(table), len(sketch.columns[table]), table

    (key,) = keys[parent]
    is_same, is_bare = names.without_initials(column) == names.without_initials(key), names.is_bare_id(key)
    if keys[child] == (column,) and not names.is_named_after(column, parent):
        # Of two tables with one key, the link goes to the one that it is named after, or else to the longer.
        is_of_labels = child == sketch.examples and len(sketch.columns[child]) <= 3 and names.person_rank(child) is None
        return 2 if is_same and (is_of_labels or not is_bare) and standing(parent) > standing(child) else None
    if names.is_named_after(column, parent) or (is_same and not is_bare):
        return 3 if _claim(parent, key) else 2
    has_key = loosely(column).endswith(loosely(key)) and not is_bare
    return 2 if is_same or has_key or (names.mentions(column, parent) and names.is_id(column)) else 0


def _could_link_unnamed(sketch: Sketch, table: str, column: str) -> bool:
    """Whole numbers are keys of many tables by chance, so they need the name of an id."""
    values = sketch.values(table, (column,))
    is_named = (names.is_party(column) and not names.is_bare_id(column)) or names.is_of_its_own_kind(column)
    if matches(values, r"^-?\d+$").all():
        return is_named and len(values) >= _FEWEST_VALUES and not names.is_period(column)
    return len(values) >= (2 if names.is_an_end(column) else _FEWEST_VALUES)


def _claim(table: str, column: str) -> int:
    """How clearly the column is the table's own id."""
    if names.is_named_after(column, table) or names.is_bare_id(column):
        return 2
    name = names.singular(table)
    return int(names.without_initials(column).startswith(name) or name.endswith(names.without_id(column)))
