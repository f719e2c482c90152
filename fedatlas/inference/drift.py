"""Where new files are unlike those that a model was trained on. The limits are wide: they catch a wrong export."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fedatlas.data.tables.cells import cells_of, distinct
from fedatlas.data.tables.faults import counted, listed, quoted
from fedatlas.data.tables.parsing import positions_in
from fedatlas.data.tables.profile import ColumnProfile, Profile
from fedatlas.data.tables.recipe import Recipe
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.schema import Schema
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.transactions.log import Layout
from fedatlas.features.phrases import duration, number, own_name, percent
from fedatlas.inference.memory import AlertRate

_LEAST_HISTORY = 0.5
_SCALE_TIMES = 2.5
_RATE_TIMES = 3.0
_MORE_BLANK = 0.25
#: With fewer values, quartiles and means are mostly luck.
_FEWEST_VALUES = 30
#: A change in a share must also be this many standard errors.
_ERRORS = 4.0

#: By table and column: the codes that the schema does not list, the commonest first.
Codes = Mapping[tuple[str, str], Sequence[str]]


def unknown_codes(schema: Schema, tables: SiteTables) -> dict[tuple[str, str], list[str]]:
    found = {}
    for table, columns in (("nodes", schema.columns), ("edges", schema.edges.columns)):
        parser = tables.sections().get(table)
        for column in columns if parser else ():
            if parser and column.type == "category" and (source := parser.source_of(column)):
                texts, positions = distinct(parser.cells(source, column.name))
                unknown = positions_in(cells_of(texts), column.values) < -1
                found[table, column.name] = [texts[at] for at in np.argsort(-np.bincount(positions)) if unknown[at]]
    return found


def data_drift(recipe: Recipe, trained: Profile, records: Records, codes: Codes) -> Iterator[str]:
    now = Profile.of(recipe.agreed, records)
    yield from _history(recipe, trained, now)
    if recipe.agreed.database:
        yield from _features(recipe.agreed, trained, now)
        return
    for table, then, columns in (
        ("nodes", trained.node_columns, now.node_columns),
        ("edges", trained.edge_columns, now.edge_columns),
    ):
        for name in (name for name in then if name in columns):
            shown = quoted(own_name(name, getattr(recipe.mapping, table), recipe))
            yield from _column(shown, then[name], columns[name], codes.get((table, name), ()))


def _features(schema: Schema, then: Profile, now: Profile) -> Iterator[str]:
    """One warning for each column of the tables. The figures of an example's peers grow with time, and get none."""
    warnings: dict[object, str] = {}
    for column in schema.columns:
        assert schema.database and column.feature
        if (
            not schema.database.reads_peers(column.feature.path)
            and {column.name} <= then.node_columns.keys() & now.node_columns.keys()
        ):
            for warning in _column(
                quoted(column.name), then.node_columns[column.name], now.node_columns[column.name], ()
            ):
                warnings.setdefault((schema.database.end_of(column.feature.path), column.feature.column), warning)
    return iter(warnings.values())


def rate_drift(usual: AlertRate, alerts: int, rows: int) -> Iterator[str]:
    if not rows:
        return
    then, now = usual.alerts / usual.rows, alerts / rows
    if max(then, now) > _RATE_TIMES * min(then, now) and _is_beyond_luck(then, usual.rows, now, rows):
        yield (
            f"The alert rate is far from the usual: {alerts:,} of {rows:,} ({percent(now)}), where the files of "
            f"training gave {percent(then)}. Check the export. If it is right, train again on recent data."
        )


def _history(recipe: Recipe, then: Profile, now: Profile) -> Iterator[str]:
    time, is_log = recipe.agreed.edges.time, recipe.agreed.predict == "edges"
    if time and then.period and now.period:
        wanted, length = (last - first for first, last in (then.period, now.period))
        reach = Layout(recipe).horizon.reach if is_log else math.inf
        if length < _LEAST_HISTORY * min(wanted, reach):
            basis = "looks back" if reach < wanted else "was trained on"
            dated = time.type == "date"
            yield (
                f"The history is shorter: these rows span {duration(length, dated=dated)}, and the model {basis} "
                f"{duration(min(wanted, reach), dated=dated)}. Export as long a history, and not only what is new."
            )
            return
    enough = now.accounts >= _FEWEST_VALUES or not now.edges
    if not is_log and enough and now.accounts and now.edges_an_account < _LEAST_HISTORY * then.edges_an_account:
        yield (
            f"The history is thinner: an account has {number(now.edges_an_account)} edges on average, and had "
            f"{number(then.edges_an_account)} in training. Check that the edge table is whole."
        )


def _column(name: str, then: ColumnProfile, now: ColumnProfile, codes: Sequence[str]) -> Iterator[str]:
    if min(then.sized, now.sized) >= _FEWEST_VALUES:
        moves = np.log(now.quartiles) - np.log(then.quartiles)
        if max(moves.min(), -moves.max()) > math.log(_SCALE_TIMES):
            yield (
                f"The scale of {name} has changed: its median size is {number(now.quartiles[1])}, and was "
                f"{number(then.quartiles[1])} in training. Check its unit, such as cents, and its decimal mark."
            )
    more = now.unknown > then.unknown + min(then.unknown, _MORE_BLANK) + 0.01
    if more and _is_beyond_luck(then.unknown, then.rows, now.unknown, now.rows):
        count, examples = (
            (counted(len(codes), "unknown code"), f": {listed(codes, 5)}") if codes else ("unknown codes", "")
        )
        yield (
            f"{name} has {count} in {percent(now.unknown)} of its rows, against "
            f"{percent(then.unknown)} in training{examples}. They count as 'other'. If they are new names "
            "for known values, translate them under `codes` in mapping.yaml."
        )
    if now.blank > then.blank + _MORE_BLANK and _is_beyond_luck(then.blank, then.rows, now.blank, now.rows):
        yield f"{name} is blank in {percent(now.blank)} of its rows, against {percent(then.blank)} in training."


def _is_beyond_luck(first: float, first_rows: int, second: float, second_rows: int) -> bool:
    """Of two shares. Their arcsines have a known spread, even near 0."""
    gap = 2 * abs(math.asin(math.sqrt(first)) - math.asin(math.sqrt(second)))
    return gap > _ERRORS * math.sqrt(1 / first_rows + 1 / second_rows)
