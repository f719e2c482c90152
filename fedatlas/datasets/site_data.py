"""The records of nodes or of a database's examples as a site's three splits, each with the graph that it may see."""

from dataclasses import replace

import numpy as np

from fedatlas.data.graph import AccountRows, Graph, SiteData, Split
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.datasets.splits import TEST, TRAIN, VAL, SplitRule, assign
from fedatlas.datasets.undated import with_every_label_dated
from fedatlas.datasets.unit_rules import refuse_linked_rows
from fedatlas.errors import ConfigError
from fedatlas.features.across.accounts import Accounts, with_room
from fedatlas.features.across.cross_site import CrossSiteData
from fedatlas.features.future import reading_notes
from fedatlas.features.inputs import account_columns, build_graph, spec_of
from fedatlas.features.own_links import edges_of_one_entity
from fedatlas.features.profile import Profile
from fedatlas.features.records import UNLABELLED, Records
from fedatlas.features.summaries import end_of
from fedatlas.schema.definition import Schema
from fedatlas.settings.dataset import DatasetSettings
from fedatlas.settings.privacy import OWN_ROW_UNITS
from fedatlas.settings.tables import RecordsSettings
from fedatlas.targets.amounts import scale_notes

_NOTHING_CROSSES = "No message passes between accounts that are read as of their own time, so across.edges is unused."
_UNMATCHED = ", and is not matched with any other site's accounts"


def build_site(
    name: str, preprocessor: Preprocessor, records: Records, rule: SplitRule, settings: RecordsSettings
) -> SiteData:
    refuse_linked_rows(name, preprocessor, records, settings)
    schema, kept = preprocessor.agreed, records if settings.keeps_records else None
    records, undated = with_every_label_dated(schema, records, private=settings.row_by_row)
    parts, cutoffs, notes = assign(records, rule)
    notes += [*undated, *reading_notes(schema, records)]
    whole = with_room(build_graph(schema, records), preprocessor.across)
    splits, views = [], []
    for part in (TRAIN, VAL, TEST):
        graph, visible, known = whole, records, np.ones(records.num_accounts, bool)
        if cutoffs and part != TEST and records.edge_times is not None:
            # In a typed graph, an edge with no time is of a relation that has none, and so is always known.
            past = (records.edge_times <= cutoffs[part]) | (schema.is_typed & np.isnan(records.edge_times))
            # An account that shows up only later is itself news from the future.
            seen = np.bincount(records.edges[:, past].ravel(), minlength=len(records.ids)) > 0
            known = seen[: records.num_accounts] | ((parts != UNLABELLED) & (parts <= part))
            visible = records.subset(known, past)
            graph = with_room(build_graph(schema, visible), preprocessor.across)
        views.append(visible)
        times = None if records.label_times is None else records.label_times[parts == part]
        people = (
            None if records.entities is None else np.unique(records.entities[parts == part], return_inverse=True)[1]
        )
        nodes = np.flatnonzero(parts[known] == part)
        splits.append(Split(graph, nodes, records.labels[parts == part], times, entities=people))

    rows, warnings = None, []
    if (of_entity := settings.protected_unit == "entity") and records.entities is None:
        raise ConfigError(
            f"privacy.unit=entity needs to know whose each row of {name} is. Run `fedatlas init` with --entity COLUMN."
        )
    if settings.protected_unit in OWN_ROW_UNITS:
        as_of = _public_end(schema, settings)
        ends = [as_of] * 3 if views[TRAIN] is records or not cutoffs else [*cutoffs, np.fmax(as_of, cutoffs[VAL])]
        rows = _account_rows(schema, splits, views, ends, of_entity=of_entity)
        warnings = _date_warnings(schema, views[TRAIN], ends[TRAIN])

    if schema.as_of_examples and preprocessor.across.edges != "off":
        warnings.append(_NOTHING_CROSSES)
    outsiders = len(records.ids) - records.num_accounts
    if outsiders:
        notes.append(
            f"{outsiders:,} counterparties are not in the node table. Each is kept as an unlabelled node "
            f"with its edges{'' if preprocessor.across.sources else _UNMATCHED}."
        )
    preprocessing = preprocessor.model_dump(mode="json")
    train, val, test = splits
    return SiteData(
        name,
        spec_of(schema).model_copy(update={"linked_rows": bool(records.linked) and not settings.row_by_row}),
        train,
        val,
        test,
        preprocessing,
        (*notes, *scale_notes(schema.label), *records.notes),
        account_rows=rows,
        site_notes=tuple(warnings),
        cross_site=_cross_site(splits, views) if preprocessor.across.sources else None,
        profile=Profile.of(preprocessor, records) if records.database else None,  # generated records have no tables
        times_are_dates=records.clock.is_dated,
        records=kept,
        scored=None if records.is_scored is None else np.flatnonzero(records.is_scored),
    )


def with_label_counts(data: SiteData, counts: str, settings: DatasetSettings) -> SiteData:
    """A run says them as it starts. Under privacy they are a warning, which a site logs and sends nowhere."""
    if counts and settings.protected_unit:
        return replace(data, site_warnings=(*data.site_warnings, counts))
    return replace(data, site_notes=(*data.site_notes, counts)) if counts else data


def _cross_site(splits: list[Split], views: list[Records]) -> CrossSiteData:
    stages = [TRAIN] if views[TRAIN] is views[TEST] else [TRAIN, VAL, TEST]
    return CrossSiteData(
        [Accounts(views[stage], splits[stage].graph, stage, stage if stages[1:] else TEST) for stage in stages]
    )


def _public_end(schema: Schema, settings: RecordsSettings) -> float:
    """NaN if there is none."""
    time = schema.edges.time
    end = time.clock.setting(settings.as_of or time.as_of, "dataset.as_of") if time else None
    return np.nan if end is None else end


def _account_rows(
    schema: Schema, splits: list[Split], views: list[Records], ends: list[float], *, of_entity: bool
) -> AccountRows:
    """The same splits, with ages that count from public times, and with zero for what other rows could move."""
    columns = account_columns(schema, dated=not np.isnan(ends[TRAIN]), of_entity=of_entity)
    graphs: dict[Records, Graph] = {}
    for records, end in zip(views, ends, strict=True):
        if records not in graphs:
            everyone = np.ones(records.num_accounts, bool)
            seen = records.subset(everyone, edges_of_one_entity(schema, records)) if of_entity else records
            graphs[records] = graph = build_graph(schema, seen, end)
            if isinstance(graph.features, np.ndarray):
                graph.features[:, ~columns] = 0
            else:
                graph.features.data *= columns[graph.features.indices]
                graph.features.eliminate_zeros()
    train, val, test = (replace(split, graph=graphs[records]) for split, records in zip(splits, views, strict=True))
    return AccountRows(columns, train, val, test)


def _date_warnings(schema: Schema, records: Records, as_of: float) -> list[str]:
    time, times = schema.edges.time, records.edge_times
    if time is None or times is None or np.isnan(times).all():
        return []
    remedy = "Give the export's public end as dataset.as_of, or as `edges.time.as_of` in schema.yaml."
    if np.isnan(as_of):
        return [f"No public date is set, so the shared model does not read how old the transactions are. {remedy}"]
    counts_from_labels = schema.as_of_examples and records.label_times is not None
    if not counts_from_labels and abs(end_of(times) - as_of) > 2 * time.window:
        public = time.clock.show(as_of)
        return [f"The shared model counts ages from {public}, which is far from where the transactions end. {remedy}"]
    return []
