"""The time of each example, of each table's rows, and of the cells that are filled in later."""

import shlex
from collections.abc import Iterator
from functools import cache

import numpy as np

from fedatlas.datasets.keys import key_cells
from fedatlas.drafting.database.person import parties
from fedatlas.drafting.database.sketch import NONE, Sketch
from fedatlas.drafting.graph.edges import label_delay
from fedatlas.drafting.inputs import is_trusted
from fedatlas.drafting.leak_search import follows, rank_correlation
from fedatlas.errors import ConfigError, DataError
from fedatlas.io.cells import positions_of
from fedatlas.io.clock import DATES, STEPS
from fedatlas.io.faults import listed, quoted
from fedatlas.io.spelling import loosely
from fedatlas.schema import names
from fedatlas.schema.columns import could_be_dates
from fedatlas.schema.layout import CellType, Feature
from fedatlas.schema.options import InitOptions
from fedatlas.schema.public import FEWEST_PEOPLE

_FEW_BLANKS = 0.05
#: Rank correlations with the time of a stay's last row: of another clock's last time, and of the stay's length.
_SAME_CLOCK, _IS_ITS_LENGTH = 0.7, 0.9


class TimeFinder:
    def __init__(self, sketch: Sketch, asked: InitOptions) -> None:
        self._sketch, self._asked, self._types, self._layout = sketch, asked, sketch.types, sketch.linked()
        self._paths = self._layout.paths_up()
        #: By table. None says that it has no time.
        self._times = dict(map(self._stated, asked.time))
        self._last_times = cache(self._last_times_of)

    def find(self) -> None:
        stated = set(self._times)
        self._place_times()
        if (self._asked.as_of or "").casefold() != NONE:
            for table in (one for one in self._types if one not in stated and not self._times.get(one)):
                self._refuse_unread_dates(table)

    def _refuse_unread_dates(self, table: str) -> None:
        """Stop if a table of events or of people's examples has no time, and some of its numbers may be one."""
        sketch = self._sketch
        is_long = table == sketch.examples and not self._asked.as_of and self._layout.links_up(table)
        for column, kind in self._types[table].items() if is_long or self._holds_events(table) else ():
            is_open = kind == "number" and (table, column) not in sketch.stated_types
            if is_open and could_be_dates(column, sketch.numbers(table, column)):
                name, most = f"{table}.{column}", f"{np.nanmax(sketch.numbers(table, column)):.0f}"
                raise ConfigError(
                    f"{quoted(table)} has no time, and {quoted(column)} looks like a spreadsheet's days or Unix times: "
                    f"{most} would be {DATES.day(DATES.read(most))}. If so, give --type {shlex.quote(f'{name}=date')}, "
                    f"so that no example sees its future. If not, give --type {shlex.quote(f'{name}=number')}."
                )

    def _place_times(self) -> None:
        sketch, text = self._sketch, self._asked.as_of or self._evident_as_of()
        if text.casefold() == NONE:
            if self._asked.label_delay is not None or any(self._times.values()):
                raise ConfigError("--time and --label-delay need --as-of: the time of each example.")
            return
        kind, unit = self._place_as_of(text)
        # Offsets with one time for all count from each example's own start, so what an example refers to has no time.
        timeless = self._paths if kind == "offset" and "fixed_time" in sketch.settings else [sketch.examples]
        for table in [one for one in self._layout.in_order() if one in self._types]:
            unfit = self._mark_times(table, kind, unit)
            if table not in self._times and table not in timeless:
                self._times[table] = self._likely_time(table, kind)
                if any(self._times.get(one) for one in self._layout.above(table)):
                    # It is as late as the rows that it links to. A bare `time` may then be a clock or a duration.
                    unfit = [one for one in unfit if loosely(one) != "time"]
                if unfit and not self._times[table] and self._holds_events(table):
                    self._leave_out(table, unfit[0], kind)
                    continue
            sketch.entries[table] |= {"time": self._times.get(table), "dated_by": self._dated_by(table, kind)}
            self._leave_out_endings(table, kind)
        if kind == "date":
            for table in self._types:
                self._leave_out_overwritten(table)
        elif "fixed_time" in sketch.settings:
            for table in (one for one in timeless if one in self._types):
                self._leave_out_lengths(table)
        if (delay := self._asked.label_delay) is not None:
            if not self._times.get(sketch.examples):
                raise ConfigError("--label-delay needs the examples' own table to have their times, as --as-of.")
            sketch.settings["label_delay"] = label_delay(delay, "date" if kind == "date" else "number")

    def _stated(self, text: str) -> tuple[str, str | None]:
        """From TABLE.COLUMN, TABLE.COLUMN=FACTOR or TABLE=none."""
        name, _, value = text.rpartition("=") if "=" in text else (text, "", "")
        if value.casefold() == NONE:
            return self._sketch.tables.require_table("--time", name), None
        table, column = self._sketch.tables.require_one("--time", name)
        if value and not STEPS.read(value) > 0:
            raise ConfigError(f"--time {text}: after = comes a number above 0, or `none` after a table's name.")
        self._sketch.entries[table] |= {"factors": {column: STEPS.read(value)}} if value else {}
        return table, column

    def _holds_events(self, table: str) -> bool:
        """Whether its rows are things that happen, which must not be read without their times."""
        layout = self._layout
        is_leaf = bool(layout.links_up(table)) and all(link.target != table or link.is_loop for link in layout.links)
        return table not in self._paths and (is_leaf or layout.is_personal(table))

    def _reads_other_rows(self) -> bool:
        """An example of a lone table reads none if it links only to its person."""
        links = [(link.name,) for link in self._layout.links_up(self._sketch.examples)]
        return bool(links) and (len(self._types) > 1 or links != [self._layout.person] or any(parties(self._sketch)))

    def _evident_as_of(self) -> str:
        """The time of the examples' own table. If only other tables have times, the user must say."""
        examples = self._sketch.examples
        if column := self._times.get(examples) or self._likely_time(examples, "date"):
            return f"{examples}.{column}"
        counted = (one for one in self._sketch.columns[examples] if names.is_time(one) and not names.time_unit(one))
        if self._reads_other_rows() and (column := self._times.get(examples, next(counted, None))):
            raise ConfigError(
                f"{quoted(column)} seems to say when each example happened. Name it, with --as-of or for --edges with "
                "--edge-time, so that no example reads later ones. If it is no time, give --tables with --as-of none."
            )
        for table in filter(self._holds_events, self._types):
            named = (one for one in self._sketch.columns[table] if names.is_time(one) or self._counts_time(table, one))
            if column := self._times.get(table, self._likely_time(table, "date") or next(named, None)):
                raise ConfigError(
                    f"The rows of {quoted(table)} have times, in {quoted(column)}, and the examples have none. Say "
                    "when each is predicted, as --as-of TABLE.COLUMN or as one date or number for all. To read every "
                    "row, even those from after the label was known, give --as-of none."
                )
        return NONE

    def _place_as_of(self, text: str) -> tuple[CellType, str | None]:
        """Gives the type of the times, and the unit that offsets must have in their names to be compared with it."""
        sketch = self._sketch
        kind: CellType = "date" if np.isnan(STEPS.read(text)) else "offset"
        if not sketch.tables.columns_named(text) and (kind == "offset" or not np.isnan(DATES.read(text))):
            sketch.settings |= {"time_type": kind, "fixed_time": text}
            return kind, self._unit_of(text) if kind == "offset" else None
        table, column = sketch.tables.require_one("--as-of", text, self._paths)
        if self._times.setdefault(table, column) != column:
            raise ConfigError(f"--time: the time of {quoted(table)} is that of the examples, which --as-of names.")
        self._types[table][column] = kind = self._kind_of(table, column)
        sketch.settings |= {"time_type": kind, "as_of": Feature(path=self._paths[table], column=column)}
        return kind, names.time_unit(column)

    def _unit_of(self, as_of: str) -> str | None:
        """That of a stated time, or else of the offsets whose names give none, or else the one that all names give."""
        for table, column in self._times.items():
            if column and "factors" not in self._sketch.entries[table]:
                return names.time_unit(column)
        events = [table for table in self._types if self._holds_events(table) and table not in self._times]
        units = {names.time_unit(one): f"{table}.{one}" for table in events for one in self._offsets(table)}
        if None in units or not units or any("factors" in one for one in self._sketch.entries.values()):
            return None
        if len(units) > 1 and STEPS.read(as_of) != 0:
            raise ConfigError(
                f"The times are in several units: {listed(units.values())}. Name one that is in the unit of --as-of "
                f"{as_of}, as in --time {shlex.quote(next(iter(units.values())))}. The others are converted to it."
            )
        return min(filter(None, units), key=names.SECONDS.__getitem__)

    def _offsets(self, table: str) -> list[str]:
        """The columns that would be times, if the examples' time is a number."""
        types = self._types[table]

        def is_offset(column: str) -> bool:
            if names.is_period(column) or self._is_like_as_of(column):
                # The name of an id, as in `yearID`, has made it a category.
                return types[column] != "date" and np.isfinite(self._sketch.numbers(table, column)).mean() > 0.5
            is_named = names.is_offset(column) or self._counts_time(table, column)
            return types[column] in ("number", "offset") and is_named and not names.is_birth(column)

        return [one for one in types if (table, one) not in self._sketch.stated_types and is_offset(one)]

    def _is_like_as_of(self, column: str) -> bool:
        as_of = self._sketch.settings.get("as_of")
        return as_of is not None and loosely(column) == loosely(as_of.column)

    def _counts_time(self, table: str, column: str) -> bool:
        """Whether a column of events counts units of time from a start, by its name or by counting backwards."""
        if not (names.time_unit(column) and self._holds_events(table) and self._types[table].get(column) == "number"):
            return False
        return names.counts_from_a_start(column) or (self._sketch.numbers(table, column) < 0).mean() > 0.5

    def _kind_of(self, table: str, column: str) -> CellType:
        stated = self._sketch.stated_types.get((table, column))
        return "date" if (stated or self._sketch.tables.parsers[table].guess_time_type(column)) == "date" else "offset"

    def _mark_times(self, table: str, kind: CellType, unit: str | None) -> list[str]:
        """Give the table's times their type. Gives those that cannot be compared with the examples' time."""
        types, unfit = self._types[table], []
        if stated := self._times.get(table):
            if self._kind_of(table, stated) != kind:
                raise DataError(f"--time {table}.{stated}: its values are not of the same kind as those of --as-of.")
            types[stated] = kind
        offsets = self._offsets(table) if kind == "offset" else []
        factors = {one: 1.0 for one in offsets if names.time_unit(one) == unit}
        if self._holds_events(table) and table not in self._times and not factors:
            factors = {one: factor for one in offsets if (factor := self._factor(table, one, unit))}
            self._sketch.entries[table]["factors"] = factors
        for column in (one for one in self._sketch.columns[table] if types.get(one) != kind):
            own, is_stated = types.get(column), (table, column) in self._sketch.stated_types
            if own == "date":
                self._sketch.left_out[f"{table}.{column}"] = "it holds dates, and --as-of is a number"
                unfit.append(column)
                del types[column]
            elif column in factors:
                types[column] = "offset"
            elif (names.is_time(column) and not is_stated) or (column in offsets and names.time_unit(column)):
                unfit.append(column)
        return unfit

    def _factor(self, table: str, column: str, unit: str | None) -> float | None:
        """How many of the examples' unit make one of the column's.

        If only the column's name gives a unit, the values may show it: each stay's last hour is then about a 60th of
        its last offset in another table, or of the offset at which it ends.
        """
        own = names.time_unit(column)
        if not own or unit:
            return names.SECONDS[own] / names.SECONDS[unit] if own and unit else None
        factors = [names.SECONDS[own] / names.SECONDS[one] for one in ("second", "minute", "hour", "day")]
        for parent in (one for one in self._paths if one in self._types):
            if (last := self._last_times(parent, table, column)) is None:
                continue
            for others in self._unnamed_clocks(parent):
                both = (last > 0) & (others > 0)
                if both.sum() >= FEWEST_PEOPLE and rank_correlation(last[both], others[both]) > _SAME_CLOCK:
                    ratio = np.median(others[both] / last[both])
                    if fitting := [one for one in factors if 1 / 2 < ratio / one < 2]:
                        return fitting[0]
        return None

    def _unnamed_clocks(self, parent: str) -> Iterator[np.ndarray]:
        for table in self._types:
            for column in (one for one in self._offsets(table) if not names.time_unit(one)):
                if (last := self._last_times(parent, table, column)) is not None:
                    yield last

    def _last_times_of(self, parent: str, table: str, column: str) -> np.ndarray | None:
        """For each row of `parent`: its own value, or the greatest in the rows of `table` that link to it."""
        parsers = self._sketch.tables.parsers
        link = next((one for one in self._layout.links_up(table) if one.target == parent), None)
        if not link and table != parent:
            return None
        values = parsers[table].try_numbers(parsers[table].cells(column, column), column).values
        if not link:
            return values
        rows = positions_of(
            key_cells(parsers[table], link.columns), key_cells(parsers[parent], self._sketch.keys[parent])
        )
        last = np.full(self._sketch.size(parent), np.nan)
        np.fmax.at(last, rows[rows >= 0], values[rows >= 0])
        return last

    def _likely_time(self, table: str, kind: CellType) -> str | None:
        """When a row was entered, or the time that is named like the examples', or else the earliest of its times.

        A person or a thing outlasts any end.
        """

        def standing(column: str) -> tuple[bool, bool, bool, bool, float]:
            # Row by row: the latest orders have not been shipped, so the usual shipping date is the earlier of the two.
            lateness = sum(np.mean(times[column] > other) - np.mean(times[column] < other) for other in times.values())
            is_sparse, is_unlike = bool(np.isnan(times[column]).mean() > _FEW_BLANKS), not self._is_like_as_of(column)
            return is_sparse, names.is_ending(column), not names.is_entry(column), is_unlike, float(lateness)

        columns = (one for one, own in self._types[table].items() if own == kind and not names.is_birth(one))
        times = {one: self._sketch.numbers(table, one) for one in columns}
        found = {one: standing(one) for one in times}
        fitting = [column for column in found if self._holds_events(table) or not any(found[column][:2])]
        return min(fitting, key=found.__getitem__, default=None)

    def _leave_out(self, table: str, column: str, kind: CellType) -> None:
        name = shlex.quote(f"{table}.{column}")
        remedy = f"See --time {name}. If all its rows are known in time, add --time {shlex.quote(f'{table}={NONE}')}"
        if kind == "offset" and self._types[table].get(column) == "number":
            remedy = f"Say how many units of --as-of make one of its own, as in --time {name}=60 for minutes and hours"
        self._sketch.left_out[table] = f"its time {quoted(column)} cannot be compared with --as-of. {remedy}"
        del self._sketch.entries[table], self._types[table]

    def _dated_by(self, table: str, kind: CellType) -> dict[str, str]:
        """The columns that are named like a later time of their row, or that rise with it, as a length of stay does."""
        types, start, found = self._types[table], self._times.get(table), {}
        times = [one for one in types if types[one] == kind and one != start and not names.is_birth(one)]
        for time in sorted(times, key=len):
            event = names.event_of(time)
            lengths = self._sketch.numbers(table, time) - (self._sketch.numbers(table, start) if start else 0)
            known = ~np.isnan(lengths)
            for column in (one for one in types if types[one] != kind):
                is_named = len(event) >= 4 and event != names.singular(table) and event in loosely(column)
                may_be_length = types[column] == "number" and names.is_ending(time)
                if is_named or (may_be_length and follows(self._sketch.numbers(table, column)[known], lengths[known])):
                    found[column] = time
        for column in (one for one in types if types[one] != kind and one not in found and names.ending_of(one)):
            if endings := [time for time in times if names.ending_of(time) == names.ending_of(column)]:
                found[column] = max(endings, key=lambda time: np.nan_to_num(self._sketch.numbers(table, time)).mean())
        return found

    def _leave_out_endings(self, table: str, kind: CellType) -> None:
        """The columns that tell of an end whose time is in another table, such as `active_at_discharge`."""
        sketch, types = self._sketch, self._types[table]
        above = sorted(self._layout.above(table) & self._types.keys() - {table})
        ends = {
            names.ending_of(one): f"{name}.{one}"
            for name in above
            for one, own in self._types[name].items()
            if own == kind
        }
        for column in [one for one in types if types[one] != kind and one not in sketch.entries[table]["dated_by"]]:
            if (ending := names.ending_of(column)) and ending in ends:
                self._leave_out_column(table, column, f"by its name it is not known before {quoted(ends[ending])}")

    def _leave_out_overwritten(self, table: str) -> None:
        """A later login has replaced the one that was last at the example's time, so even a blank would tell of it."""
        sketch, types, start = self._sketch, self._types[table], self._times.get(table)
        for column in [one for one in types if types[one] == "date" and one != start and names.is_overwritten(one)]:
            if start:
                known_at = sketch.numbers(table, start)
            elif as_of := sketch.settings.get("as_of"):
                known_at = np.fmin.reduce(sketch.numbers(self._layout.end_of(as_of.path), as_of.column))
            else:
                known_at = np.array(DATES.read(sketch.settings["fixed_time"]))
            is_kept = is_trusted(sketch.tables.parsers[table], column)
            if not is_kept and (sketch.numbers(table, column) > known_at).mean() > 0.01:
                dated_by = sketch.entries[table]["dated_by"]
                for name in [column, *(one for one in dated_by if dated_by[one] == column)]:
                    if self._leave_out_column(
                        table, name, "it is overwritten later, so its earlier value is not known"
                    ):
                        dated_by.pop(name, None)

    def _leave_out_lengths(self, table: str) -> None:
        """The numbers that rise with the time of the last linked row, as a length of stay does."""
        types, dated_by = self._types[table], self._sketch.entries[table]["dated_by"]
        for events, time in self._times.items():
            if not time or events not in self._types or (last := self._last_times(table, events, time)) is None:
                continue
            for column in [one for one in types if types[one] == "number" and one not in dated_by]:
                if rank_correlation(np.asarray(self._last_times(table, table, column)), last) > _IS_ITS_LENGTH:
                    reason = f"it rises with the time of the last row of {quoted(events)}, so it is not known earlier"
                    self._leave_out_column(table, column, reason)

    def _leave_out_column(self, table: str, column: str, reason: str) -> bool:
        """Return whether it was left out, which it is unless `--keep` names it."""
        if is_trusted(self._sketch.tables.parsers[table], column) or column not in self._types[table]:
            return False
        name = f"{table}.{column}"
        self._sketch.left_out[name] = f"{reason}. If it is, add --keep {shlex.quote(name)}"
        del self._types[table][column]
        return True
