"""`dataset=tables`: each site from its own folder, or one folder cut into sites as a rehearsal."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from fedatlas.data.graph import Place, SiteData
from fedatlas.datasets.examples import SiteExamples
from fedatlas.datasets.loading import load_examples
from fedatlas.datasets.opening import folder_stamps, read_folder
from fedatlas.datasets.owners import Owners
from fedatlas.datasets.preprocessor import Preprocessor, Rehearsal
from fedatlas.datasets.rehearsal import with_values
from fedatlas.datasets.site_data import build_site, with_label_counts
from fedatlas.datasets.splits import SplitRule
from fedatlas.datasets.unit_rules import refuse_unfit_run
from fedatlas.errors import ConfigError
from fedatlas.features.future import guarded
from fedatlas.features.records import Records
from fedatlas.io.faults import counted, listed
from fedatlas.privacy.refusal import Refusal
from fedatlas.settings.site import safe_names, site_names
from fedatlas.settings.tables import TablesSettings

#: With more values than this, `dataset.owner` is likelier to name customers than banks.
_MOST_UNASKED_SITES = 1000


def load_site(settings: TablesSettings, place: Place) -> SiteData:
    name, preprocessor, records = site_records(settings, place)
    rule = SplitRule.of(settings, records.clock, place.seed)
    schema = preprocessor.agreed
    if settings.legacy_reading and schema.as_of_examples is None:
        schema = schema.model_copy(update={"as_of_examples": False})
    schema = guarded(schema, records, private=settings.row_by_row)
    data = build_site(name, preprocessor.model_copy(update={"agreed": schema}), records, rule, settings)
    return with_label_counts(data, records.label_counts, settings)


def site_records(settings: TablesSettings, place: Place) -> tuple[str, Preprocessor, Records]:
    """The site's name, how its files are read, and what they hold."""
    if reason := settings.missing_for_simulation():
        raise ConfigError(reason)
    is_rehearsal = len(settings.sites) == 1 and place.count > 1
    position = 0 if is_rehearsal else place.index
    folder, name = Path(settings.sites[position]), site_names(settings.sites)[position]
    schema, mapping = read_folder(folder)
    if mapping.graph:
        raise ConfigError(f"{folder} holds many graphs, with a label each: use dataset=tu in place of dataset=tables.")
    if (is_log := schema.predict == "edges") != settings.scores_transactions:
        held, kind = ("transactions", "transactions") if is_log else ("accounts", "tables")
        raise Refusal("other_dataset", f"{folder} has its labels on {held}: use dataset={kind}, and only such folders.")
    if schema.database:
        refuse_unfit_run(name, schema.database, settings)
    preprocessor = Preprocessor(agreed=schema, mapping=mapping, across=settings.across)
    if not is_rehearsal:
        whole = load_examples(folder, schema, mapping, row_by_row=settings.row_by_row)
        return name, preprocessor, replace(whole.records()[0], label_counts=whole.label_counts)
    if schema.predict == "edges" and settings.partition != "random":
        raise ConfigError("dataset.partition does not apply to a log of transactions. Cut it with dataset.owner.")

    whole = read_whole(settings)
    rehearsal = Rehearsal(partition=settings.partition, parts=place.count, seed=place.seed, owner=settings.owner)
    way, part_name = f"{settings.partition} partition", f"{name}-{place.index + 1}"
    if owners := whole.owners:
        _refuse_too_few(owners, place.count)
        rehearsal, way = with_values(rehearsal, owners.values), f"cut by {listed(owners.columns)}"
        if len(owners.values) == place.count:
            part_name = safe_names(owners.values)[place.index]
    records, _ = whole.records(rehearsal, place.index)
    rehearsal = rehearsal.model_copy(update={"part": place.index if owners else None})
    notes = (f"This is a rehearsal on one of {place.count} parts of {name} ({way}).", *records.notes)
    counts = "" if place.index and settings.protected_unit else whole.label_counts  # one log needs it only once
    return (
        part_name,
        preprocessor.model_copy(update={"rehearsal": rehearsal}),
        replace(records, notes=notes, label_counts=counts),
    )


def sites_by_owner(settings: TablesSettings, asked: int | None) -> int:
    """How many sites `dataset.owner` makes."""
    owners = read_whole(settings).owners
    assert owners
    if asked is None and len(owners.values) > _MOST_UNASKED_SITES:
        raise ConfigError(
            f"dataset.owner: {listed(owners.columns)} has {len(owners.values):,} values, too many for a site each. "
            "Add sites=5, or another number, to hash them into that many sites."
        )
    _refuse_too_few(owners, asked or 2)
    return asked or len(owners.values)


def _refuse_too_few(owners: Owners, sites: int) -> None:
    if len(owners.values) < sites:
        raise ConfigError(
            f"dataset.owner: {listed(owners.columns)} has {counted(len(owners.values), 'value')} "
            f"({listed(owners.values)}), too few for {sites:,} sites."
        )


def read_whole(settings: TablesSettings) -> SiteExamples:
    """All that a rehearsal is cut from."""
    folder = Path(settings.sites[0])
    return _read(folder, folder_stamps(folder), settings.owner, settings.row_by_row)


@lru_cache(maxsize=1)
def _read(folder: Path, _stamps: object, owner: tuple[str, ...], row_by_row: bool) -> SiteExamples:
    return load_examples(folder, *read_folder(folder), owner, row_by_row=row_by_row)
