"""The rows of a file that are not data. Each is counted, in a note or a warning."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedatlas.io.cells import as_numpy, blank, matches
from fedatlas.io.delimited import FOOTER, RULE, Header
from fedatlas.io.faults import Fault, counted, quoted
from fedatlas.io.table import RawTable

_TOTAL = r"(?i)^((grand|sub) ?)?(totals?|sum|summe|gesamt|合计|总计)\s*:?$"


def with_rows_above(table: RawTable, rows: list[Header]) -> RawTable:
    """`rows` lie above the header, or above the first row where there is none."""
    if not rows:
        return table
    above = replace(table, lines=np.array([row.line for row in rows]))
    filled = [[cell for cell in row.names if cell] for row in rows]
    fewest = max(2, 0.75 * len(table.columns))
    full = [at for at, cells in enumerate(filled) if len(cells) >= fewest and cells[0][0] not in "#%"]
    note = f"Passed over above the table: {above.place(range(len(rows)))} ({quoted(' '.join(filled[0]))})."
    problem = f"Above the table and not read, though as full as data: {counted(len(full), 'row')}."
    warning = [Fault(table.path, problem, "If that is data, move the header to the top.", "", above.place(full), False)]
    return replace(table, notes=(*table.notes, note), warnings=(*table.warnings, *warning * bool(full)))


def without_non_data(table: RawTable, keys: list[str], has_header: bool, totals_anywhere: bool) -> RawTable:
    """Leave out empty rows, ruled lines, footers, a repeated header, and rows that call themselves totals."""
    filled = np.zeros(len(table), np.int16)
    header = np.full(len(table), has_header and len(table.columns) > 1)
    total, footer, rule = (np.zeros(len(table), bool) for _ in range(3))
    named_total, counts = np.zeros(len(table), bool), []
    for name, cells in table.columns.items():
        has_value = ~blank(cells)
        if (leads := has_value & (filled == 0)).any():
            odd = leads & matches(cells, f"{_TOTAL}|{RULE}|^(?:{FOOTER})$")
            texts = cells.filter(odd)
            total[odd], rule[odd] = matches(texts, _TOTAL), matches(texts, RULE)
            footer[odd] = ~(total | rule)[odd]
            named_total |= odd & total & (name in keys)
            counts += re.findall(r"\d+", " ".join(cells.filter(odd & footer).to_pylist()))
        if rule.any():
            rule &= ~has_value | matches(cells, r"^[-=+:]+$")
        filled += has_value
        if header.any():
            header &= as_numpy(pc.is_in(cells, pa.array([name, re.sub(r" \(\d+\)$", "", name)])))
    footer &= filled == 1
    if not totals_anywhere:  # an id that is the word, in a row that is otherwise whole, may be a firm's name
        named_total[: np.flatnonzero((filled > 0) & ~footer & ~rule).max(initial=0)] = False
    total &= named_total | np.any([blank(table.columns[key]) for key in keys], axis=0)

    keep = ~((filled == 0) | header | total | footer | rule)
    if keep.all():
        return table
    warnings = [
        *table.fault(keys[0], header, "The header is repeated here, and is skipped.", "", is_error=False),
        *table.fault(keys[0], total, "This row of totals is skipped.", "", is_error=False),
    ]
    if counts and len(counts) == footer.sum() and (stated := sum(map(int, counts))) != keep.sum():
        problem = f"The footer counts {counted(stated, 'row')}, and the file has {keep.sum():,}."
        warnings += table.fault(keys[0], footer, problem, "Export it again. If it is whole, delete the footer.")
    kinds = {"empty": filled == 0, "a footer": footer, "a ruled line": rule}
    notes = [table.passed_over(rows, what) for what, rows in kinds.items() if rows.any()]
    mask = pa.array(keep)
    # One column at a time, so that a large table is never held twice.
    columns = {name: table.columns.pop(name).filter(mask) for name in list(table.columns)}
    table = replace(table, warnings=(*table.warnings, *warnings), notes=(*table.notes, *notes))
    return replace(table, columns=columns, lines=table.lines[keep])
