"""The inputs that give the label away. `init` leaves them out, `check` names them, and a run stops on them."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from fedatlas.data.labels import is_labelled
from fedatlas.datasets.database import LinkedExamples
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.tables import SiteTables
from fedatlas.drafting.hindsight import hindsight_columns
from fedatlas.drafting.inputs import is_trusted, option_name
from fedatlas.drafting.leak_search import NEARLY_ALL, covering, follows, leak_in, operands, rank_correlation
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.io.cells import evenly
from fedatlas.io.faults import Fault, listed, quoted
from fedatlas.io.spelling import loosely, names_an_amount, words
from fedatlas.schema import names
from fedatlas.schema.definition import NODE_TYPE, Column, Schema
from fedatlas.schema.money import amount_paid
from fedatlas.targets import target_of
from fedatlas.targets.amounts import as_written
from fedatlas.targets.base import Outcome

#: A table and the schema's name of its column. Without a column, it is the table's number of rows.
Source = tuple[str, str | None]

_MOST_EXAMPLES, _MOST_TEXTS, _MOST_CATEGORIES = 50_000, 200_000, 50
_MOST_OPERANDS, _ROWS_FOR_ARITHMETIC = 200, 100
#: Among hundreds of inputs, each with about so many ranges to try, a few pure groups come about by luck.
_RANGES, _LUCK = 100, 0.01
#: A column that is named like a follow-up time must go with the label by so many standard errors.
_CLEAR = 2


class Leak(NamedTuple):
    #: The file's name of the column, and the name by which an option calls it.
    column: str
    option: str
    evidence: str

    @property
    def reason(self) -> str:
        """Why `init` leaves it out."""
        keep = f"If it is known before the label is, add --keep {shlex.quote(self.option)}"
        return f"it gives the label away (a leak): {self.evidence}. {keep}"


class _Suspect(NamedTuple):
    """One way in which a model reads a column: a value for each of some rows, and the labels of those rows."""

    source: Source
    column: Column
    values: np.ndarray
    labels: np.ndarray
    #: An honest input may foretell some labels with certainty, as an overdraft does a default.
    leaks_only_if_complete: bool = False
    rows_are: str = "rows"
    #: If `values` are figures of the column's cells: from some rows to the cells behind them, and a word in those.
    cells_of: Callable[[np.ndarray], np.ndarray] | None = None
    word: str = ""
    #: Its table has no time, although others have. If one of its cells was written too late, so were the others.
    taints_its_table: bool = False
    #: Its cells were written after the labels, so it is enough that a value has nearly all the positives.
    is_of_today: bool = False
    #: The column's name, if `values` are its numbers as they stand.
    plain_name: str | None = None
    #: Whose each row is, if a person may have several.
    people: np.ndarray | None = None


def find_leaks(tables: SiteTables, site: SiteExamples) -> dict[Source, Leak]:
    schema, leaks = site.schema, dict[Source, Leak]()
    if not is_labelled(site.labels).any():
        return leaks
    suspects: Iterable[_Suspect] = (
        _features(site) if isinstance(site, LinkedExamples) else _nodes_and_edges(tables, site)
    )
    found = dict[Source, str](hindsight_columns(site))
    if schema.label.task == "regression":
        suspects = list(suspects)
        found |= _operands_of_the_label([one for one in suspects if one.plain_name], schema)
    for suspect in suspects:
        table, name = suspect.source
        parser = tables.parsers.get(table)
        own = name if schema.database or not parser else parser.source_of(suspect.column)
        if suspect.source in leaks or (table, None) in leaks or (name and not own):
            continue
        if parser and is_trusted(parser, name, own):
            continue
        if evidence := found.get(suspect.source) or _evidence(suspect, schema):
            if suspect.taints_its_table:
                name, own, evidence = None, None, f"{evidence}, so its rows are written after the label"
            leaks[table, name] = Leak(own or "", option_name(tables, table, own), evidence)
    return leaks


def leak_faults(tables: SiteTables, site: SiteExamples) -> Iterator[Fault]:
    for (table, _), leak in find_leaks(tables, site).items():
        name, parser = shlex.quote(leak.option), tables.parsers.get(table) or next(iter(tables.parsers.values()))
        remedy = (
            f"Run `fedatlas init` with --ignore {name}, or delete it from schema.yaml. If it is known before the label "
            f"is, give --keep {name}, or list it under `trusted` in mapping.yaml."
        )
        problem = f"This {'column' if leak.column else 'table'} gives the label away (a leak): {leak.evidence}."
        yield Fault(parser.table.file_of(leak.column), problem, remedy, leak.column)


def source_of(schema: Schema, column: Column) -> Source:
    """What a database's feature is computed from."""
    assert schema.database and column.feature
    return schema.database.end_of(column.feature.path), column.feature.column


def _features(site: LinkedExamples) -> Iterator[_Suspect]:
    """A row that is dated before the example was truly known then, so it leaks only if it tells nearly every label."""
    schema, layout, rows = site.schema, site.database.layout, np.flatnonzero(is_labelled(site.labels))
    # What leaks among a person's peers leaks more plainly in the person's own rows.
    labels = {(layout.examples, name) for name in site.database.labels}
    columns = [one for one in schema.columns if one.feature and not layout.reads_peers(one.feature.path)]
    columns = [one for one in columns if source_of(schema, one) not in labels]
    records, _ = site.records_of(site.database, rows[evenly(len(rows), _MOST_EXAMPLES)], columns)
    for column in sorted(columns, key=lambda one: source_of(schema, one)[1] is not None):
        assert column.feature
        table, _ = source = source_of(schema, column)
        is_dated = any(step.to_many and layout.tables[step.end].time for step in layout.steps(column.feature.path))
        is_undated = table not in layout.paths_up() and not any(layout.tables[one].time for one in layout.above(table))
        is_plain = column.feature.aggregate == "value" and layout.tables[table].columns[str(source[1])] == "number"
        yield _Suspect(
            source,
            column,
            records.values[column.name],
            records.labels,
            leaks_only_if_complete=is_dated,
            rows_are="examples",
            taints_its_table=bool(layout.time_type) and is_undated,
            plain_name=source[1] if is_plain else None,
            people=records.entities,
        )


def _nodes_and_edges(tables: SiteTables, site: SiteExamples) -> Iterator[_Suspect]:
    schema, (records, _) = site.schema, site.records()
    of_nodes, of_edges = records.labels, records.edge_labels
    if of_edges is not None:  # a log's node table is as of today, so it may show who ever had a positive transaction
        of_nodes = np.full(len(records.ids), UNLABELLED)
        for end in records.edges:
            np.maximum.at(of_nodes, end, of_edges)
    elif tables.label_section == "edges":
        of_edges = tables.afresh().read_labels(schema.label)
    for column in schema.columns if tables.nodes else ():
        if not (column.encoder and column.encoder.reads == "images"):  # the model never sees the files' names
            nodes = np.flatnonzero((holders := _holders(column, schema, records)) >= 0)
            yield _Suspect(
                ("nodes", column.name),
                column,
                records.values[column.name][holders[nodes]],
                of_nodes[nodes],
                is_of_today=schema.predict == "edges",
                plain_name=column.plain_name if column.type == "number" else None,
                people=None if records.entities is None else records.entities[nodes],
            )
    paid = schema.edges.amount or amount_paid([one.name for one in schema.edges.columns if one.type == "number"])
    for column in schema.edges.columns if tables.edges else ():
        # Fraud keeps to some amounts.
        is_amount = column.name == paid or names_an_amount(column.name) or loosely(column.name) == "value"
        values, is_amount = records.edge_values[column.name], is_amount and column.type == "number"
        suspect = _Suspect(("edges", column.name), column, values, of_nodes[: records.num_accounts], is_amount)
        if of_edges is not None:
            some = slice(None, None, 1 + len(values) // _MOST_TEXTS if column.type == "text" else 1)
            yield suspect._replace(values=values[some], labels=of_edges[some])
        if schema.predict == "nodes" and schema.label.task == "classification":
            yield from _at_the_ends(suspect, records)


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


def _at_the_ends(edge: _Suspect, records: Records) -> Iterator[_Suspect]:
    """An edge column may tell on the nodes at its ends, or at one of them."""
    for per_edge, pick, word in _edge_figures(edge.column, edge.values, records):
        at_ends = np.full((2, len(records.ids)), 0.0 if per_edge.dtype == bool else np.nan)
        for per_node, end in zip(at_ends, records.edges, strict=True):
            pick.at(per_node, end, per_edge.astype(float))
        for way, chosen in (("have", slice(0, 2)), ("start", slice(0, 1)), ("end", slice(1, 2))):
            per_node, ends = pick.reduce(at_ends[chosen]), records.edges[chosen]

            def cells_of(nodes: np.ndarray) -> np.ndarray:  # it is called before the loop goes on
                return edge.values[(np.isin(ends, nodes) & (per_node[ends] == per_edge)).any(axis=0)]  # noqa: B023

            values, rows_are = per_node[: records.num_accounts], f"nodes that {way} an edge"
            yield edge._replace(values=values, rows_are=rows_are, cells_of=cells_of, word=word)


def _edge_figures(column: Column, values: np.ndarray, records: Records) -> Iterator[tuple[np.ndarray, np.ufunc, str]]:
    """A figure for each edge, how a node picks among its edges', and the word that it stands for, if any."""
    if column.type == "category":
        yield from ((values == code, np.fmax, "") for code in range(-1, min(len(column.values), _MOST_CATEGORIES) + 1))
    elif column.type == "text":
        yield values != "", np.fmax, ""
        some = slice(None, None, 1 + len(values) // _MOST_EXAMPLES)
        for labels in np.pad(records.labels, (0, len(records.ids)), constant_values=UNLABELLED)[records.edges[:, some]]:
            mark = leak_in("text", values[some][labels != UNLABELLED], labels[labels != UNLABELLED])
            if mark and mark.word:
                yield np.array([mark.word in text.casefold() for text in values]), np.fmax, mark.word
    else:
        yield from ((values, np.fmax, ""), (values, np.fmin, ""), (~np.isnan(values), np.fmax, ""))


def _operands_of_the_label(suspects: list[_Suspect], schema: Schema) -> dict[Source, str]:
    """Find two columns that give an amount by arithmetic. If only one is named after it, that one is the leak."""
    suspects = [one for one in suspects if one.column.of is None][:_MOST_OPERANDS]
    if len(suspects) < 2:
        return {}
    rows, found = np.flatnonzero(is_labelled(suspects[0].labels)), dict[Source, str]()
    rows = rows[evenly(len(rows), _ROWS_FOR_ARITHMETIC)]
    amounts = as_written(schema.label, suspects[0].labels[rows, 0])
    for first, second, sign in operands(np.array([one.values[rows] for one in suspects]), amounts):
        pair = suspects[first], suspects[second]
        named = [one for one in pair if set(words(schema.label.name)) & set(words(str(one.plain_name)))]
        formula = f" {sign} ".join(quoted(one.column.name) for one in pair)
        found |= {one.source: f"{quoted(schema.label.name)} is {formula}" for one in named or pair}
    return found


def _evidence(suspect: _Suspect, schema: Schema) -> str | None:
    tries = _RANGES * (len(schema.columns) + len(schema.edges.columns))
    outcomes = target_of(schema.label).outcomes(suspect.labels)
    return next(filter(None, (_evidence_on(outcome, suspect, tries) for outcome in outcomes)), None)


def _evidence_on(outcome: Outcome, suspect: _Suspect, tries: int) -> str | None:
    rows, column = np.flatnonzero(~np.isnan(outcome.values)), suspect.column
    values, labels = suspect.values[rows], outcome.values[rows]
    if not outcome.classes:
        is_plain = column.type in ("number", "date") and not suspect.leaks_only_if_complete
        rises = is_plain and follows(values, labels)
        return f"{quoted(column.name)} rises or falls with {quoted(outcome.name)}" if rises else None
    if _is_follow_up(suspect.plain_name, outcome, values, labels):
        return (
            f"by its name {quoted(column.name)} is the time until {quoted(outcome.name)} or the end of follow-up, and "
            "it differs between the classes. To model that time, see --task survival"
        )
    mark = leak_in("number" if suspect.cells_of else column.type, values, labels.astype(np.int64))
    if not mark and suspect.is_of_today:
        mark = covering(values, labels, are_codes=column.type in ("category", "text", "boolean"))
    if not mark:
        return None
    is_class, marked = labels == mark.label, mark.inside.sum()
    hits = (mark.inside & is_class).sum()
    is_complete = hits >= NEARLY_ALL * max(is_class.sum(), marked)
    is_luck = _chance(mark.inside, is_class, None if suspect.people is None else suspect.people[rows]) * tries > _LUCK
    if is_luck or (suspect.leaks_only_if_complete and not is_complete):
        return None
    if not len(cells := suspect.cells_of(rows[mark.inside]) if suspect.cells_of else values[mark.inside]):
        return None
    return (
        f"of the {marked:,} labelled {suspect.rows_are} where {quoted(column.name)} is "
        f"{_telling(column, cells, mark.word or suspect.word)}, {hits:,} are {quoted(outcome.classes[mark.label])}, "
        f"which is {hits / is_class.sum():.0%} of that class"
    )


def _chance(is_marked: np.ndarray, is_class: np.ndarray, people: np.ndarray | None) -> float:
    """That so many marked rows are of the class by luck. A person's rows that agree in both count as one."""
    kinds = 2 * is_marked + is_class
    if people is not None:
        kinds = np.unique(4 * np.unique(people, return_inverse=True)[1] + kinds) % 4
    _, unmarked, misses, hits = np.bincount(kinds, minlength=4)
    return float(hypergeom.sf(hits - 1, len(kinds), unmarked + hits, misses + hits))


def _is_follow_up(name: str | None, outcome: Outcome, values: np.ndarray, labels: np.ndarray) -> bool:
    """No one value of such a time gives the label away, yet none is known when a prediction is made."""
    if not (name and names.is_follow_up(name, outcome.name, outcome.classes)):
        return False
    strongest = max(abs(rank_correlation(values, 1.0 * (labels == one))) for one in np.unique(labels))
    return bool(strongest * np.isfinite(values).sum() ** 0.5 > _CLEAR)


def _telling(column: Column, values: np.ndarray, word: str) -> str:
    if column.type == "text":
        return f"text with {quoted(word)}" if word else "blank" if values[0] == "" else "filled"
    if column.type == "category":
        return listed((*column.values, "another value", "blank")[code] for code in np.unique(values))
    if np.isnan(values).all() or column.type == "date":
        return "blank" if np.isnan(values).all() else "filled"
    low, high = np.nanmin(values), np.nanmax(values)
    return f"{low:.4g}" if low == high else f"from {low:.4g} to {high:.4g}"
