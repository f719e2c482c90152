"""The inputs that give the label away. `init` leaves them out, `check` names them, and a run stops on them."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedatlas.data.tables.derived import derived_columns
from fedatlas.data.tables.faults import Fault, listed, quoted, raise_errors
from fedatlas.data.tables.leaks import Leak, follows, leak_in, leak_in_numbers
from fedatlas.data.tables.loading import parse_tables, read_folder
from fedatlas.data.tables.money import amount_paid
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.records import UNLABELLED, Records
from fedatlas.data.tables.schema import NODE_TYPE, Column, Label, Schema
from fedatlas.data.tables.site_tables import SiteTables, open_tables
from fedatlas.data.tables.spelling import loosely, names_an_amount

_MOST_TEXTS, _MOST_LABELS, _MOST_CATEGORIES = 50_000, 20, 50


class LeakingColumn(NamedTuple):
    parser: TableParser
    column: Column
    #: The file's name of the column, and the rows that show the leak.
    source: str
    rows: np.ndarray
    evidence: str

    @property
    def reason(self) -> str:
        """Why `init` leaves it out."""
        keep = f"If it is known before the label is, add --keep {shlex.quote(self.source)}"
        return f"it gives the label away (a leak): {self.evidence}. {keep}"

    @property
    def fault(self) -> Fault:
        (path, rows), name = self.parser.table.file_at(np.sort(self.rows)), shlex.quote(self.source)
        remedy = (
            f"Delete it from schema.yaml, or run `fedatlas init` with --ignore {name}. If it is known before the label "
            f"is, give --keep {name}, or list it under `trusted` in mapping.yaml."
        )
        place = self.parser.table.place(rows) if len(rows) else ""
        return Fault(path, f"This column gives the label away (a leak): {self.evidence}.", remedy, self.source, place)


def refuse_leaks(folder: Path, *, own_columns: bool) -> None:
    """With `own_columns`, also refuse an `own` column that follows from the edges.

    The outcome depends on the rows, so a real site calls this as it starts, and never in answer to a server.
    """
    schema, mapping = read_folder(folder)
    if schema.database:
        from fedatlas.schema.checks import leak_faults, open_site  # it builds on this module

        raise_errors(leak_faults(*open_site(folder, schema, mapping)))
        return
    tables = open_tables(folder, mapping)
    records, rows = parse_tables(tables, schema, labelled=bool(tables.labelled))
    faults = [leak.fault for leak in leaking_columns(tables, schema, records, rows)]
    raise_errors([*faults, *(falsely_own(tables, schema, records) if own_columns else ())])


def leaking_columns(tables: SiteTables, schema: Schema, records: Records, rows: np.ndarray) -> list[LeakingColumn]:
    """`rows` are each account's row in the node table."""
    found: list[LeakingColumn | None] = []
    if not tables.labelled:
        return []
    if tables.nodes:
        labelled = records if records.edge_labels is None else _with_labels_of_edges(records)
        for column, source in _suspects(tables.nodes, schema.columns):
            found.append(_node_leak(tables.nodes, column, source, schema, labelled, rows))
    if edges := tables.edges:
        labels = records.edge_labels
        if labels is None and tables.label_section == "edges":
            labels = tables.remapped(tables.mapping).read_labels(schema.label)
        for column, source in _suspects(edges, schema.edges.columns):
            leak = None
            if loosely(column.name) == loosely(schema.label.name) and edges.mapping.header:
                leak = LeakingColumn(edges, column, source, np.empty(0, np.int64), "it has the label's name")
            elif labels is not None:
                leak = _own_edge_leak(edges, column, source, schema, records, labels)
            if not leak and schema.predict == "nodes" and schema.label.task == "classification":
                leak = _end_leak(edges, column, source, schema, records)
            found.append(leak)
    return [leak for leak in found if leak]


def falsely_own(tables: SiteTables, schema: Schema, records: Records) -> Iterator[Fault]:
    if not tables.nodes or tables.mapping.graph or schema.predict == "edges":
        return
    derived = derived_columns(schema, records)
    for column, source in _suspects(tables.nodes, schema.columns):
        if figure := derived.get(column.name):
            problem = f"Its role is `own`, but its values follow from the edges ({figure}), which breaks privacy=dp."
            remedy = (
                "Make it `relational` in the schema. If it is the node's own, run `fedatlas init` with --keep "
                f"{shlex.quote(source)}, or list it under `trusted` in mapping.yaml."
            )
            yield Fault(tables.nodes.table.file_of(source), problem, remedy, source)


def _suspects(parser: TableParser, columns: tuple[Column, ...]) -> Iterator[tuple[Column, str]]:
    for column in columns:
        source = parser.source_of(column)
        names_files = column.encoder and column.encoder.reads == "images"  # the model never sees their names
        names = {column.name, source, column.plain_name.partition("[")[0]}  # the last is that of a whole vector
        if source and not names_files and names.isdisjoint(parser.mapping.trusted):
            yield column, source


def _node_leak(
    parser: TableParser, column: Column, source: str, schema: Schema, records: Records, rows: np.ndarray
) -> LeakingColumn | None:
    label, holders = schema.label, _holders(column, schema, records)
    for name, labels in targets_of(label, records.labels):
        nodes = np.flatnonzero(~np.isnan(labels) & (holders >= 0))
        values, labels = records.values[column.name][holders[nodes]], labels[nodes]
        if label.task == "regression":
            if column.type in ("number", "date") and follows(values, labels):
                return LeakingColumn(parser, column, source, rows[:0], f"it rises or falls with {quoted(name)}")
        elif leak := leak_in(column, values, labels.astype(np.int64)):
            inside = np.unique(holders[nodes][leak.inside])
            telling = _telling(parser, source, records.values[column.name][inside], rows[inside], leak.word)
            outcomes = label.outcomes if label.task == "classification" else (f"not {name}", name)
            evidence = evidence_of(f"rows with {telling}", leak, labels, outcomes)
            return LeakingColumn(parser, column, source, rows[inside], evidence)
    return None


def _with_labels_of_edges(records: Records) -> Records:
    """A log's node table is as of today, so it may show which parties ever had a positive transaction."""
    labels = np.full(len(records.ids), UNLABELLED)
    for end in records.edges:
        np.maximum.at(labels, end, np.asarray(records.edge_labels))
    return replace(records, labels=labels[: records.num_accounts])


def _holders(column: Column, schema: Schema, records: Records) -> np.ndarray:
    """For each account, the one whose value it has: itself, or a linked node of the column's type. -1 is none."""
    holders = np.arange(records.num_accounts)
    if column.of is None or column.of in schema.scored_types:
        return holders
    has_it = records.values[NODE_TYPE] == [kind.name for kind in schema.types].index(column.of)
    holders[:] = -1
    edges = records.edges[:, (records.edges < records.num_accounts).all(axis=0)]
    for node, other in (edges, edges[::-1]):
        np.maximum.at(holders, node[has_it[other]], other[has_it[other]])
    return holders


def targets_of(label: Label, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each thing that is predicted, with NaN where it is unknown."""
    if label.task == "classification":
        yield label.name, np.where(labels == UNLABELLED, np.nan, labels)
    else:
        yield from zip(label.outcomes[:_MOST_LABELS], labels.T, strict=False)


def _own_edge_leak(
    parser: TableParser, column: Column, source: str, schema: Schema, records: Records, labels: np.ndarray
) -> LeakingColumn | None:
    rows, values = np.flatnonzero(labels != UNLABELLED), records.edge_values[column.name]
    if column.type == "text":
        rows = rows[:: 1 + len(rows) // (4 * _MOST_TEXTS)]
    leak = leak_in(column, values[rows], labels[rows])
    if not leak or _is_honest_amount(column, schema, leak, labels[rows]):
        return None
    inside = rows[leak.inside]
    group = f"rows with {_telling(parser, source, values[inside], inside, leak.word)}"
    return LeakingColumn(parser, column, source, inside, evidence_of(group, leak, labels[rows], schema.label.outcomes))


def _end_leak(
    parser: TableParser, column: Column, source: str, schema: Schema, records: Records
) -> LeakingColumn | None:
    """An edge column that tells on the nodes at its ends, or at one of them."""
    labelled, values = np.flatnonzero(records.labels != UNLABELLED), records.edge_values[column.name]
    labels = records.labels[labelled]
    for per_edge, pick, word in _edge_figures(column, values, records):
        at_ends = np.full((2, len(records.ids)), 0.0 if per_edge.dtype == bool else np.nan)
        for per_node, end in zip(at_ends, records.edges, strict=True):
            pick.at(per_node, end, per_edge.astype(float))
        for way, chosen in (("have", slice(0, 2)), ("start", slice(0, 1)), ("end", slice(1, 2))):
            per_node, ends = pick.reduce(at_ends[chosen]), records.edges[chosen]
            leak = leak_in_numbers(per_node[labelled], labels)
            if not leak or _is_honest_amount(column, schema, leak, labels):
                continue
            marked = np.isin(ends, labelled[leak.inside]) & (per_node[ends] == per_edge)
            if len(rows := np.flatnonzero(marked.any(axis=0))):
                group = f"nodes that {way} an edge with {_telling(parser, source, values[rows], rows, word)}"
                return LeakingColumn(
                    parser, column, source, rows, evidence_of(group, leak, labels, schema.label.outcomes)
                )
    return None


def _edge_figures(column: Column, values: np.ndarray, records: Records) -> Iterator[tuple[np.ndarray, np.ufunc, str]]:
    """A figure for each edge, how a node picks among its edges', and the word that it stands for, if any."""
    if column.type == "category":
        yield from ((values == code, np.fmax, "") for code in range(-1, min(len(column.values), _MOST_CATEGORIES) + 1))
    elif column.type == "text":
        yield values != "", np.fmax, ""
        some = slice(None, None, 1 + len(values) // _MOST_TEXTS)
        for labels in np.pad(records.labels, (0, len(records.ids)), constant_values=UNLABELLED)[records.edges[:, some]]:
            leak = leak_in(column, values[some][labels != UNLABELLED], labels[labels != UNLABELLED])
            if leak and leak.word:
                yield np.array([leak.word in text.casefold() for text in values]), np.fmax, leak.word
    else:
        yield from ((values, np.fmax, ""), (values, np.fmin, ""), (~np.isnan(values), np.fmax, ""))


def _is_honest_amount(column: Column, schema: Schema, leak: Leak, labels: np.ndarray) -> bool:
    """Fraud keeps to some amounts, so an amount counts as a leak only if it tells nearly every label."""
    is_class = labels == leak.label
    hits = (leak.inside & is_class).sum()
    tells_all = hits >= 0.97 * leak.inside.sum() and hits >= 0.95 * is_class.sum()
    paid = schema.edges.amount or amount_paid([one.name for one in schema.edges.columns if one.type == "number"])
    is_amount = column.name == paid or names_an_amount(column.name) or loosely(column.name) == "value"
    return is_amount and column.type == "number" and not tells_all


def _telling(parser: TableParser, source: str, values: np.ndarray, rows: np.ndarray, word: str) -> str:
    """The telling values, as the file writes them."""
    if word:
        return f"the word {quoted(word)}"
    cells = parser.table.columns[source]
    spellings = sorted(cells.take(rows).unique().to_pylist())
    if len(spellings) <= 3 or values.dtype != float or np.isnan(values).all():
        return listed(spellings, 3) if any(spellings) else "a blank"
    low, high = (quoted(cells[int(rows[pick(values)])].as_py()) for pick in (np.nanargmin, np.nanargmax))
    return f"a value from {low} to {high}"


def evidence_of(group: str, leak: Leak, labels: np.ndarray, outcomes: tuple[str, ...]) -> str:
    hits = int((labels[leak.inside] == leak.label).sum())
    return (
        f"of the {leak.inside.sum():,} labelled {group}, {hits:,} are {quoted(outcomes[leak.label])}, "
        f"which is {hits / (labels == leak.label).sum():.0%} of that class"
    )
