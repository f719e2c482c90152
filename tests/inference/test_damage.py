"""A damaged export stops `predict`, a shift is a warning, and an ordinary next month is neither."""

import re

import pandas as pd
import pytest

import fedatlas
from tests.inference.exports import TRAINED, stamp, written
from tests.tables_support import command


def in_year(rows, chosen, year):
    rows = rows.copy()
    rows.loc[rows.index[chosen], "time"] = year + rows.time.iloc[chosen].str[4:]
    return rows


def without_zeros(rows, chosen=slice(None)):
    rows, columns = rows.copy(), rows.columns.intersection(["who", "other", "person"])
    rows.loc[rows.index[chosen], columns] = rows[columns].iloc[chosen].replace("^0+(?=.)", "", regex=True)
    return rows


#: A change to the largest table, and the words that name it.
DAMAGE = {
    "dates": (lambda rows: rows.assign(time=rows.time.str[:10]), "cut to dates"),
    "new dates": (
        lambda rows: rows.assign(time=rows.time.where(rows.time < stamp(TRAINED), rows.time.str[:10])),
        "cut to",
    ),
    "new zeros": (lambda rows: without_zeros(rows, slice(-300, None)), "lost their leading zeros"),
    "code zeros": (lambda rows: rows.assign(way_code=rows.way_code.str.lstrip("0")), "Codes in '(lab.)?way_code'"),
    "hole": (lambda rows: rows[~rows.time.between(stamp(100), stamp(121))], "a hole of 2[1-4] days"),
    "leaky hole": (lambda rows: rows[~rows.time.between(stamp(90), stamp(118)) | (rows.index % 300 == 0)], "a hole"),
    "next year": (lambda rows: in_year(rows, slice(-5, None), "2025"), "dated far from the others, as on 2025-07"),
    "one in last year": (lambda rows: in_year(rows, [900], "2023"), "1 row dated far"),
    "many in next year": (lambda rows: in_year(rows, slice(-400, None), "2025"), "wrong year"),
    "blank column": (lambda rows: rows.assign(amount=""), "amount'.* is blank in 100%"),
}


def test_an_ordinary_next_month_raises_nothing(clinic, tmp_path, capsys):
    files = written(tmp_path / "next", clinic.kind, clinic.next_month())
    assert command("predict", clinic.folder, *files, "--strict", "--out", tmp_path / "scores.csv") == 0
    assert not capsys.readouterr().err


def test_so_does_one_whose_window_has_moved_on(clinic):
    tables = {name: one[one.time >= stamp(30)] if "time" in one else one for name, one in clinic.next_month().items()}
    assert not clinic.predict(tables).warnings


def test_a_database_may_hold_only_the_new_examples_or_a_few_people(clinic_as):
    clinic = clinic_as("database")
    tables = clinic.next_month()
    assert not clinic.predict(tables | {"visit": tables["visit"][tables["visit"].time >= stamp(TRAINED)]}).warnings
    for last in ("00002", "00030"):
        assert not clinic.predict({name: one[one.person < last] for name, one in tables.items()}).drift


@pytest.mark.parametrize("name", DAMAGE)
def test_damage_stops_the_scoring(clinic, name):
    (change, words), tables = DAMAGE[name], clinic.next_month()
    with pytest.raises(fedatlas.DataError, match=f"(?s)look damaged.*{words}"):
        clinic.predict(tables | {clinic.events: change(tables[clinic.events])})


def test_so_do_ids_that_lost_their_zeros_in_every_table(clinic):
    with pytest.raises(fedatlas.DataError, match="lost their leading zeros"):
        clinic.predict({name: without_zeros(table) for name, table in clinic.next_month().items()})


@pytest.mark.parametrize(("kind", "table"), [("log", "edges"), ("database", "visit")])
def test_so_does_a_blank_label_column_if_earlier_labels_are_inputs(clinic_as, kind, table):
    clinic = clinic_as(kind)
    tables = clinic.next_month()
    with pytest.raises(fedatlas.DataError, match="label column is blank"):
        clinic.predict(tables | {table: tables[table].assign(bad="")})
    (warning,) = clinic.predict(tables | {table: tables[table].drop(columns="bad")}).warnings
    assert "no label column" in warning


@pytest.mark.parametrize("kind", ["accounts", "typed"])
def test_a_label_that_is_no_input_may_be_blank(clinic_as, kind):
    clinic = clinic_as(kind)
    tables = clinic.next_month()
    blank = clinic.predict(tables | {"nodes": tables["nodes"].assign(bad="")})
    assert not blank.warnings and blank.scores.tolist() == clinic.predict(tables).scores.tolist()


@pytest.mark.parametrize(
    ("kind", "kept", "words"),
    [
        ("accounts", lambda rows: rows.iloc[::20], "edge table is nearly empty"),
        ("typed", lambda rows: rows[(rows.relation == "met") | (rows.index % 50 == 0)], "relation 'given' is nearly"),
        ("typed", lambda rows: rows[rows.relation == "given"], "relation 'met' is empty"),
        ("database", lambda rows: rows.head(20), "table 'lab' is nearly empty"),
        ("database", lambda rows: rows[rows.time < stamp(TRAINED)], "table 'lab' ends early"),
        ("database", lambda rows: rows.assign(person="P" + rows.person), "link 'person' of the table 'lab' is broken"),
    ],
)
def test_missing_rows_and_broken_links_stop_it(clinic_as, kind, kept, words):
    clinic = clinic_as(kind)
    tables = clinic.next_month()
    with pytest.raises(fedatlas.DataError, match=words):
        clinic.predict(tables | {clinic.events: kept(tables[clinic.events])})


def test_a_row_a_year_early_is_found_within_a_long_sorted_history(clinic_as):
    clinic = clinic_as("log")
    rows = clinic.next_month()["edges"]
    times = pd.Timestamp("2023-01-01") + 3 * (pd.to_datetime(rows.time) - pd.Timestamp("2024-01-01"))
    rows = rows.assign(time=times.dt.strftime("%Y-%m-%d %H:%M"))
    assert not clinic.predict({"edges": rows}).drift
    with pytest.raises(fedatlas.DataError, match="3 rows dated far"):
        clinic.predict({"edges": in_year(rows, [2000, 2100, 2200], "2023")})


def test_the_flag_goes_on_with_a_warning(clinic, tmp_path, capsys):
    tables, out = clinic.next_month(), tmp_path / "scores.csv"
    files = written(tmp_path / "next", clinic.kind, tables | {clinic.events: DAMAGE["hole"][0](tables[clinic.events])})
    assert command("predict", clinic.folder, *files, "--out", out) == 2
    assert "--allow-damage" in capsys.readouterr().err and not out.exists()
    assert command("predict", clinic.folder, *files, "--out", out, "--allow-damage") == 0
    assert "has a hole" in capsys.readouterr().err and out.exists()


def test_a_shift_is_a_warning(clinic):
    tables = clinic.next_month()
    rows = tables[clinic.events]
    tables[clinic.events] = rows.assign(
        amount=rows.amount.astype(float) * 4, way_code=rows.way_code.replace("5411", "77")
    )
    drift = "\n".join(clinic.predict(tables).drift)
    assert re.search("The scale of '(lab.)?amount'", drift) and "'77'" in drift
    with pytest.raises(fedatlas.DataError, match="The scale of"):
        clinic.predict(tables, strict=True)


def test_a_pause_that_may_be_a_holiday_is_a_warning(clinic):
    tables = clinic.next_month()
    rows = tables[clinic.events]
    drift = clinic.predict(tables | {clinic.events: rows[~rows.time.between(stamp(190), stamp(199))]}).drift
    assert drift and all("has a hole" in one for one in drift)
