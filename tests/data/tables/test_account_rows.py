"""Under the units for accounts, a row follows from the account's own line and its own transactions."""

import numpy as np
import pytest

from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.drafting.init import init_site
from fedatlas.errors import ConfigError, DataError
from fedatlas.features.inputs import input_names
from fedatlas.schema.definition import Schema
from fedatlas.schema.options import InitOptions
from fedatlas.settings.tables import BanksSettings, TablesSettings
from tests.account_support import LATE, SCHEMA, bank_lines, write_lines

AGES = {f"{side} time since {which}" for side in ("in", "out") for which in ("last", "first")}


def load(folder, **settings):
    dataset = TablesSettings(sites=(str(folder),), **settings).protecting("account")
    return sources.load_site(dataset, Place(0, 1, 0, folder))


def rows_of(site):
    return {
        split.graph.ids[node]: split.graph.features[node].tobytes()
        for split in (site.train, site.val, site.test)
        for node in split.nodes
    }


def changed(one, other):
    one, other = rows_of(one), rows_of(other)
    return {name for name in one.keys() | other.keys() if one.get(name) != other.get(name)}


def left_out(folder, site):
    return set(np.array(input_names(Schema.read(folder / "schema.yaml")))[~site.account_rows.columns])


@pytest.mark.parametrize("settings", [{}, {"cutoffs": ("2024-05-01", "2024-08-01")}], ids=["by id", "by time"])
@pytest.mark.parametrize("dated", [True, False])
def test_one_line_changes_only_its_own_rows(tmp_path, dated, settings):
    accounts, payments = bank_lines()
    schema = SCHEMA if dated else SCHEMA.replace(", as_of: 2024-12-31", "")
    whole = load(write_lines(tmp_path / "whole", accounts, payments, schema), **settings)
    closed = load(write_lines(tmp_path / "closed", accounts[1:], payments, schema), **settings)
    late = load(write_lines(tmp_path / "late", accounts, [*payments, LATE], schema), **settings)
    assert changed(whole.account_rows, closed.account_rows) == {"a0"}
    assert set() < changed(whole.account_rows, late.account_rows) <= set(LATE.split(",")[:2])
    # The site's own graph has no such bound.
    assert min(len(changed(whole, closed)), len(changed(whole, late))) > 10


@pytest.mark.parametrize("settings", [{}, {"cutoffs": ("2024-05-01", "2024-08-01")}], ids=["by id", "by time"])
def test_one_line_changes_only_its_own_rows_as_of_their_own_times(tmp_path, settings):
    (accounts, payments), schema = bank_lines(), SCHEMA.replace("as_of_examples: false", "")

    def rows(name, accounts, payments):
        return load(write_lines(tmp_path / name, accounts, payments, schema), **settings).account_rows

    whole = rows("whole", accounts, payments)
    assert changed(whole, rows("closed", accounts[1:], payments)) == {"a0"}
    assert changed(whole, rows("early", accounts, [*payments, "a5,a6,900,2023-12-31 09:00"])) == {"a5", "a6"}
    assert not changed(whole, rows("late", accounts, [*payments, LATE]))


def test_where_the_date_comes_from(tmp_path):
    lines = bank_lines()
    pinned, bare = write_lines(tmp_path / "a", *lines), tmp_path / "b"
    write_lines(bare, *lines, SCHEMA.replace(", as_of: 2024-12-31", ""))
    never = {"rank", "in outside", "out outside", "outside"}

    assert left_out(pinned, load(pinned)) == never
    assert not any("as_of" in note for note in load(pinned).site_notes)
    assert left_out(bare, load(bare)) == never | AGES
    assert any("No public date" in note for note in load(bare).site_notes)
    assert left_out(bare, load(bare, cutoffs=("2024-05-01", "2024-08-01"))) == never
    assert load(bare).spec == load(pinned).spec
    assert not changed(load(bare, as_of="2024-12-31").account_rows, load(pinned).account_rows)

    stale = load(pinned, as_of="2024-03-01")
    assert changed(stale.account_rows, load(pinned).account_rows) and not changed(stale, load(pinned))
    assert any("counts ages from 2024-03-01" in note for note in stale.site_notes)


def test_a_bad_date_is_refused(tmp_path):
    with pytest.raises(ConfigError, match=r"dataset\.as_of needs a date"):
        load(write_lines(tmp_path / "a", *bank_lines()), as_of="01/02/2024")
    with pytest.raises(DataError, match="as_of needs a date"):
        load(write_lines(tmp_path / "b", *bank_lines(), SCHEMA.replace("2024-12-31", "soon")))


def test_init_pins_a_whole_day(tmp_path):
    folder = write_lines(tmp_path / "a", *bank_lines())
    asked = InitOptions(
        nodes=folder / "nodes.csv",
        id="id",
        label="fraud",
        edges=folder / "edges.csv",
        source="from",
        target="to",
        edge_time="time",
    )
    end = init_site(asked, tmp_path / "site").schema.edges.time.as_of
    assert len(end) == 10 and "2024-12-20" < end <= "2025-01-07"
    assert Schema.read(tmp_path / "site" / "schema.yaml").edges.time.as_of == end


def test_generated_banks_need_no_date(tmp_path):
    site = sources.load_site(BanksSettings(accounts=200).protecting("transaction"), Place(0, 1, 0, tmp_path))
    assert (~site.account_rows.columns).sum() == 3
    assert not any("as_of" in note for note in site.site_notes)
