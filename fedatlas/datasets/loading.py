"""The one loader: from a site's folder to its Database and examples, for training and for scoring."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fedatlas.datasets.database import LinkedExamples
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.graphs import LogExamples, NodeExamples
from fedatlas.datasets.opening import open_tables
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.tables import SiteTables
from fedatlas.datasets.unseen import Unseen
from fedatlas.errors import DataError
from fedatlas.io.faults import listed, raise_errors
from fedatlas.schema.definition import Schema
from fedatlas.schema.mapping import SiteMapping


def parse_examples(tables: SiteTables, schema: Schema, *, labelled: bool = True) -> SiteExamples:
    """A bad cell reads as missing, and its fault is noted in `tables`."""
    kind = LinkedExamples if schema.database else {"nodes": NodeExamples, "edges": LogExamples}[schema.predict]
    return kind.parse(tables, schema, labelled=labelled)


def load_examples(
    folder: Path, schema: Schema, mapping: SiteMapping, owner: Sequence[str] = (), *, row_by_row: bool = False
) -> SiteExamples:
    """A bad cell is an error. With `row_by_row`, so is one whose reading rests on other rows."""
    tables = open_tables(folder, mapping, schema.database, row_by_row=row_by_row)
    site = parse_checked(folder, tables, schema, row_by_row=row_by_row)
    site = site.owned_by(tables, owner) if owner else site
    site = site.in_one_unit(tables) if row_by_row else site
    del tables
    pa.default_memory_pool().release_unused()
    return site


def parse_checked(
    folder: Path, tables: SiteTables, schema: Schema, *, labelled: bool = True, row_by_row: bool = False
) -> SiteExamples:
    site = parse_examples(tables, schema, labelled=labelled)
    raise_errors([*tables.faults, *(tables.unpinned(folder, schema) if row_by_row else tables.guessed(folder))])
    return site


def read_unseen(
    preprocessor: Preprocessor, folder: Path, mapping: SiteMapping, look: Callable[[SiteTables], None] = lambda _: None
) -> Unseen:
    """New files, as a model's own schema reads them. `look` is shown the tables before they are dropped.

    Labels are read if the files have them. A fault in them is an error only where a score depends on them.
    """
    schema, rehearsal, warnings = preprocessor.agreed, preprocessor.rehearsal, list[str]()
    if preprocessor.mapping.edges and not mapping.edges:
        raise DataError(
            f"The model was trained with an edge table, and {folder} names none. Run `fedatlas init` with --edges; "
            "a table with only its column names will do if there are no edges."
        )
    if mapping.edges and schema.edges.time is None:
        mapping = mapping.model_copy(update={"edges": mapping.edges.model_copy(update={"time": None})})
    if mapping.database:
        mapping = mapping.model_copy(update={"database": mapping.database.model_copy(update={"split": None})})
    needs_labels = schema.reads_labels or bool(rehearsal and rehearsal.partition == "label_skew")
    bare = mapping if needs_labels else mapping.model_copy(update={"labels": None})
    try:
        with_labels = open_tables(folder, mapping, schema.database)
    except DataError:
        if bare.labels is mapping.labels:
            raise
        with_labels = open_tables(folder, bare, schema.database)
    tables = with_labels if bare.labels is mapping.labels else SiteTables.of(with_labels.raw, bare)
    site = parse_checked(folder, tables, schema, labelled=needs_labels and tables.has_labels)
    if schema.reads_labels and not tables.has_labels:
        warnings.append("These files have no label column, so no earlier label counts towards a score.")
    look(tables)
    if with_labels.has_labels and not needs_labels:
        with suppress(DataError):
            site = site.with_labels(with_labels.afresh())
    timed = with_labels.afresh()
    with suppress(DataError):
        site = site.with_label_times(timed)
    if schema.as_of_examples:  # a time that is misread would show an example its future
        raise_errors(timed.faults)
    if rehearsal and rehearsal.owner:
        if all(map(tables.columns_named, rehearsal.owner)):
            site = site.owned_by(tables, rehearsal.owner)
        else:
            owner = listed(rehearsal.owner)
            warnings.append(f"The rehearsal was cut by {owner}. These files lack it, and are one site's.")
    del tables, with_labels, timed
    pa.default_memory_pool().release_unused()
    unseen = site.to_score(preprocessor)
    return replace(unseen, warnings=(*unseen.warnings, *warnings))
