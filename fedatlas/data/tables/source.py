"""`dataset=tables`: each site from its own folder, or one folder cut into sites as a rehearsal."""

import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from fedatlas.data.graph import Place, SiteData
from fedatlas.data.origin import safe_names, site_names, stamps
from fedatlas.data.tables.faults import counted, listed
from fedatlas.data.tables.loading import file_path, load_records, load_with_rows, read_folder, read_mapping
from fedatlas.data.tables.mapping import MAPPING_FILE
from fedatlas.data.tables.owners import Owners, read_owners
from fedatlas.data.tables.recipe import Recipe, Rehearsal
from fedatlas.data.tables.records import Records
from fedatlas.data.tables.rehearsal import cut, with_values
from fedatlas.data.tables.schema import stated_time
from fedatlas.data.tables.splits import SplitRule, build_site
from fedatlas.data.tables.unit_rules import refuse_unfit_run
from fedatlas.datasets.database import SiteExamples
from fedatlas.errors import ConfigError
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.tables import SCHEMA_FILE, TablesSettings

#: With more values than this, `dataset.owner` is likelier to name customers than banks.
_MOST_UNASKED_SITES = 1000
#: A server's tables have no time of change, so a rehearsal keeps them for about so long.
_SERVER_SECONDS = 60

Whole = tuple[Records | SiteExamples, Owners | None]


def load_site(settings: TablesSettings, place: Place) -> SiteData:
    name, recipe, records = site_records(settings, place)
    return build_site(name, recipe, records, split_rule(settings, records, place.seed), settings)


def site_records(settings: TablesSettings, place: Place) -> tuple[str, Recipe, Records]:
    """The site's name, how its files are read, and what they hold."""
    if reason := settings.missing_for_simulation():
        raise ConfigError(reason)
    position = 0 if _is_rehearsal(settings, place) else place.index
    folder, name = Path(settings.sites[position]), site_names(settings.sites)[position]
    schema, mapping = read_folder(folder)
    if mapping.graph:
        raise ConfigError(f"{folder} holds many graphs, with a label each: use dataset=tu in place of dataset=tables.")
    if (is_log := schema.predict == "edges") != settings.scores_transactions:
        held, kind = ("transactions", "transactions") if is_log else ("accounts", "tables")
        raise Refusal("other_dataset", f"{folder} has its labels on {held}: use dataset={kind}, and only such folders.")
    if schema.database:
        refuse_unfit_run(name, schema.database, settings)
    if not _is_rehearsal(settings, place):
        if schema.database:
            records, _ = SiteExamples.load(folder, schema, mapping, row_by_row=settings.row_by_row).records()
        else:
            records = load_records(folder, schema, mapping, row_by_row=settings.row_by_row)
        return name, Recipe(agreed=schema, mapping=mapping, across=settings.across), records
    if schema.predict == "edges" and settings.partition != "random":
        raise ConfigError("dataset.partition does not apply to a log of transactions. Cut it with dataset.owner.")

    whole, owners = _read_whole(settings)
    rehearsal = Rehearsal(partition=settings.partition, parts=place.count, seed=place.seed, owner=settings.owner)
    way, part_name = f"{settings.partition} partition", f"{name}-{place.index + 1}"
    if owners:
        _refuse_too_few(owners, place.count)
        rehearsal, way = with_values(rehearsal, owners.values), f"cut by {listed(owners.columns)}"
        if len(owners.values) == place.count:
            part_name = safe_names(owners.values)[place.index]
    if isinstance(whole, SiteExamples):
        records, _ = whole.records(rehearsal, place.index)
    else:
        records = _cut(whole, rehearsal, owners).part(place.index)
    rehearsal = rehearsal.model_copy(update={"part": place.index if owners else None})
    note = f"This is a rehearsal on one of {place.count} parts of {name} ({way})."
    recipe = Recipe(agreed=schema, mapping=mapping, rehearsal=rehearsal, across=settings.across)
    return part_name, recipe, replace(records, notes=(note, *records.notes))


def whole_records(settings: TablesSettings, place: Place) -> Records:
    """All that a rehearsal is cut from. A site with a folder of its own is whole already."""
    whole = _read_whole(settings)[0] if _is_rehearsal(settings, place) else site_records(settings, place)[2]
    return whole.records()[0] if isinstance(whole, SiteExamples) else whole


def sites_by_owner(settings: TablesSettings, asked: int | None) -> int:
    """How many sites `dataset.owner` makes."""
    _, owners = _read_whole(settings)
    assert owners
    if asked is None and len(owners.values) > _MOST_UNASKED_SITES:
        raise ConfigError(
            f"dataset.owner: {listed(owners.columns)} has {len(owners.values):,} values, too many for a site each. "
            "Add sites=5, or another number, to hash them into that many sites."
        )
    _refuse_too_few(owners, asked or 2)
    return asked or len(owners.values)


def split_rule(settings: TablesSettings, records: Records, seed: int) -> SplitRule:
    if settings.cutoffs is None:
        return SplitRule(settings.train_share, settings.val_share, seed, place_cutoffs=settings.place_cutoffs)
    first, second = (stated_time(text, "date" if records.times_are_dates else "number") for text in settings.cutoffs)
    if not first <= second:
        example = "dates, as in [2024-06-30,2024-09-30]" if records.times_are_dates else "numbers, as in [90,120]"
        raise ConfigError(f"dataset.cutoffs: needs two {example}, the earlier first. Got {list(settings.cutoffs)}.")
    return SplitRule(settings.train_share, settings.val_share, seed, (first, second))


def _is_rehearsal(settings: TablesSettings, place: Place) -> bool:
    return len(settings.sites) == 1 and place.count > 1


def _refuse_too_few(owners: Owners, sites: int) -> None:
    if len(owners.values) < sites:
        raise ConfigError(
            f"dataset.owner: {listed(owners.columns)} has {counted(len(owners.values), 'value')} "
            f"({listed(owners.values)}), too few for {sites:,} sites."
        )


def _read_whole(settings: TablesSettings) -> Whole:
    folder = Path(settings.sites[0])
    mapping = read_mapping(folder)
    state: object = stamps(
        folder / SCHEMA_FILE, folder / MAPPING_FILE, *(file_path(folder, one) for one in mapping.files)
    )
    if mapping.database and any(source.url for source in mapping.database.tables.values()):
        state = state, time.monotonic() // _SERVER_SECONDS
    return _read(folder, state, settings.owner, settings.row_by_row)


@lru_cache(maxsize=1)
def _read(folder: Path, _stamps: object, owner: tuple[str, ...], row_by_row: bool) -> Whole:
    _cut.cache_clear()  # it holds the last file
    schema, mapping = read_folder(folder)
    if schema.database:
        site = SiteExamples.load(folder, schema, mapping, owner, row_by_row=row_by_row)
        return site, site.owners
    records, _, owners = load_with_rows(
        folder,
        schema,
        mapping,
        lambda _: True,
        lambda tables, rows: read_owners(tables, rows, owner, two_types=schema.edges.two_types) if owner else None,
        row_by_row=row_by_row,
    )
    return records, owners


_cut = lru_cache(maxsize=1)(cut)
