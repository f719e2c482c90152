"""A first schema entry for a label that is an amount, or several labels, and what `init` says of it."""

import shlex
from collections import defaultdict
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from fedatlas.data.labels import is_labelled
from fedatlas.data.tables.amounts import as_written
from fedatlas.data.tables.cells import distinct
from fedatlas.data.tables.classes import describe_classes
from fedatlas.data.tables.encoding import signed_log
from fedatlas.data.tables.faults import listed, quoted, raise_errors
from fedatlas.data.tables.limits import MAX_CATEGORIES
from fedatlas.data.tables.parsing import TableParser
from fedatlas.data.tables.people import FEWEST_PEOPLE
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.scales import log_unit, number_scale, scale_of
from fedatlas.data.tables.schema import Label
from fedatlas.data.tables.several_labels import label_columns, lists_in, name_of_label
from fedatlas.data.tables.site_tables import SiteTables
from fedatlas.data.tables.spelling import fold
from fedatlas.errors import DataError

LabelScale = Literal["linear", "log"]
_SHOWN = 20


def amount_label(name: str, amounts: np.ndarray, scale: LabelScale | None, people: np.ndarray | None = None) -> Label:
    """By default on a log scale if that shortens a long tail. Without `people`, each amount is another person's."""
    least = 0.0 if amounts.min() >= 0 else None
    people = np.arange(len(amounts)) if people is None else people
    if (scale or number_scale(amounts, people).get("scale")) != "log":
        return Label(name=name, task="regression", least=least, **scale_of(amounts, people).model_dump())
    unit = log_unit(amounts, people, 0.01)
    logs = scale_of(signed_log(amounts, unit), people)
    return Label(name=name, task="regression", scale="log", unit=unit, least=least, **logs.model_dump())


def draft_amount(parser: TableParser, scale: LabelScale | None, rows: np.ndarray, people: np.ndarray) -> Label:
    """`rows` are those of the table that are in use, and `people` says whose each is."""
    name = label_columns(parser)[0]
    trial = TableParser(parser.table, parser.mapping, parser.zone)  # the faults are noted when the label is read
    amounts = trial.numbers(name, name)[rows]
    people = people[np.isfinite(amounts)]
    if len(np.unique(amounts := amounts[np.isfinite(amounts)])) < 2:
        raise_errors(trial.faults)
        raise DataError(
            f"{parser.table.file_of(name)}, column {quoted(name)}: --task regression needs amounts that differ."
        )
    return amount_label(name, amounts, scale, people)


def draft_several(parser: TableParser, rows: np.ndarray, people: np.ndarray, *, is_public: bool) -> Label:
    """A label in a list that few people have is left out, which changes none of the others."""
    (first, *others), separator = label_columns(parser), parser.mapping.label_separator
    if others:
        return Label(name=name_of_label(parser), task="multilabel", classes=tuple(sorted([first, *others], key=fold)))
    lists, positions = lists_in(parser.cells(first, first), separator or "")
    spellings, holders = dict[str, str](), defaultdict[str, set[int]](set)
    for name in sorted(name for names in lists for name in names or ()):
        spellings.setdefault(fold(name), name)
    for place, person in np.unique(np.stack([positions[rows], people]), axis=1).T.tolist():
        for name in lists[place] or ():
            holders[spellings[fold(name)]].add(person)
    where = f"{parser.table.file_of(first)}, column {quoted(first)}"
    if len(holders) < 2 or not any(len(names or ()) > 1 for names in lists):
        raise DataError(
            f"{where}: parted at {quoted(separator or '')}, it holds {listed(holders) or 'nothing'}, and no row has "
            "two labels. Check --label-separator. For one class a row, leave that and --task out."
        )
    common = [name for name, held in holders.items() if is_public or len(held) >= FEWEST_PEOPLE]
    if len(common) < 2:
        raise DataError(
            f"{where}: fewer than {FEWEST_PEOPLE} people have {listed(sorted(holders.keys() - common))}, so the public "
            f"schema would have under two labels. If the labels are a public list, add --public {shlex.quote(first)}."
        )
    if len(common) > MAX_CATEGORIES:
        raise DataError(f"{where} has {len(common):,} labels, and the limit is {MAX_CATEGORIES:,}. Group them.")
    return Label(name=first, task="multilabel", classes=tuple(sorted(common)))


def describe_label(tables: SiteTables, label: Label, records: Records) -> list[str]:
    if label.task == "classification":
        return describe_classes(tables, label)
    labels = _once_a_graph(tables, records.labels) if tables.mapping.graph else records.labels
    known = ~np.isnan(labels)
    if not known.any():
        return []
    if label.task == "regression":
        least, median, most = as_written(label, np.quantile(labels[known], [0, 0.5, 1]))
        other = "log" if label.scale == "linear" else "linear"
        return [
            f"{known.sum():,} amounts from {least:.6g} to {most:.6g}, with a median of {median:.4g}.",
            f"It is fitted on a {label.scale} scale. For the other, give --label-scale {other}.",
        ]
    pairs = list(zip(label.classes, (labels == 1).sum(axis=0), known.sum(axis=0), strict=True))
    tally = ", ".join(f"{quoted(name)} ({yes:,} of {rows:,})" for name, yes, rows in pairs[:_SHOWN])
    rest = f" and {len(pairs) - _SHOWN:,} more" if len(pairs) > _SHOWN else ""
    return [
        f"Labels, with how often each holds: {tally}{rest}.",
        "A blank is unknown. In a list, `none` means no label.",
    ]


def _once_a_graph(tables: SiteTables, labels: np.ndarray) -> np.ndarray:
    assert tables.nodes and tables.mapping.nodes
    in_order = pc.sort_indices(tables.nodes.key(tables.mapping.nodes.id))
    graphs = distinct(tables.nodes.key((str(tables.mapping.graph),)).take(in_order))[1]
    rows = np.flatnonzero(is_labelled(labels))
    return labels[rows[np.unique(graphs[rows], return_index=True)[1]]]
