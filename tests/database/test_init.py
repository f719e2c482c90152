"""`fedatlas init --tables`: what it proposes, what overrules that, and what it refuses."""

import numpy as np
import pytest
import yaml

from fedatlas.datasets.opening import read_folder
from fedatlas.errors import ConfigError, DataError
from fedatlas.schema.definition import Schema
from tests.database_support import CLINIC, clinic, day, init_clinic, init_database, inputs_of, write_database
from tests.tables_support import command, run_tables, site_data


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return init_clinic(tmp_path_factory.mktemp("site"), clinic())


def links_of(folder):
    return {link.name: link.target for link in read_folder(folder)[0].database.links}


def with_column(rows, name, cell):
    return [[*rows[0], name], *([*row, cell(row)] for row in rows[1:])]


def test_keys_links_times_and_the_person_are_proposed(site):
    schema = read_folder(site)[0]
    layout = schema.database
    assert links_of(site) == {
        "diagnosis.visit_id": "visit",
        "diagnosis.patient_id": "patient",
        "lab.patient_id": "patient",
        "patient.ward_id": "ward",
        "visit.patient_id": "patient",
    }
    assert {name: one.time for name, one in layout.tables.items() if one.time} == {"lab": "taken", "visit": "day"}
    assert (layout.person, schema.entity) == (("visit.patient_id",), True)
    roles = {column.name: column.role for column in schema.columns}
    assert (roles["lab.value: last"], roles["ward.beds"]) == ("own", "relational")
    assert roles["visit rows (via patient, ward, patient): number"] == "relational"
    assert command("check", site) == 0


def test_labels_at_many_times_and_links_whose_names_say_nothing(tmp_path):
    rng = np.random.default_rng(0)
    payments = [[day(rng.integers(90)), f"c{rng.integers(60)}", f"c{rng.integers(60)}", n] for n in range(600)]
    tables = {
        "labels": [
            ["at", "customer", "churn"],
            *([day(30 * t), f"c{n}", rng.integers(2)] for t in (1, 2, 3) for n in range(60)),
        ],
        "payments": [["time", "payer", "payee", "amount"], *payments],
    }
    folder = init_database(tmp_path, tables, "--label", "labels.churn", "--as-of", "labels.at")
    assert links_of(folder) == dict.fromkeys(["labels.customer", "payments.payer", "payments.payee"], "customer")
    inputs = inputs_of(folder)
    assert len(inputs) == 180
    paid = [row for row in payments if row[1] == "c7" and row[0] < day(60)]
    assert inputs[f"c7:{day(60)}"]["payments rows (via customer, payments by payer): number"] == len(paid)
    assert {column.role for column in read_folder(folder)[0].columns if "payments" in column.name} == {"relational"}
    data = site_data(folder)
    people = [{name.partition(":")[0] for name in one.graph.ids[one.nodes]} for one in (data.train, data.test)]
    assert people[0].isdisjoint(people[1])


@pytest.mark.parametrize(
    "stated", [(), ("--key", "codes.code", "--key", "codes.version", "--link", "dx.code+version=codes")]
)
def test_a_key_of_two_columns_and_a_large_vocabulary(stated, tmp_path):
    tables = {
        "visits": [["visit", "age", "back"], *([f"v{n}", 20 + n % 50, n % 7 % 2] for n in range(120))],
        "codes": [["code", "version", "weight"], *([f"K{n}", v, n + v] for n in range(15_000) for v in (9, 10))],
        "dx": [["visit", "code", "version"], *([f"v{n}", f"K{n % 3}", 9 + n % 2] for n in range(120))],
    }
    folder = init_database(tmp_path, tables, "--label", "back", "--codes", "codes", *stated)
    assert links_of(folder) == {"dx.visit": "visits", "dx.code+version": "codes"}
    inputs = inputs_of(folder)["v5"]
    assert (inputs["codes.weight: mean"], inputs["dx.code+version = 'K2:10': share"]) == (12, 1)
    assert {column.role for column in read_folder(folder)[0].columns} == {"own"}


def test_stated_links_times_and_people_overrule_the_proposals(tmp_path):
    options = ("--link", "patient.ward_id=none", "--time", "lab=none", "--entity", "visit.visit_id")
    layout = read_folder(init_clinic(tmp_path, clinic(), *options))[0].database
    assert ("ward" in layout.tables, layout.tables["lab"].time, layout.person) == (False, None, ())


def test_the_schema_holds_no_value_of_a_few_people(tmp_path):
    tables = clinic()
    tables["diagnosis"] += [[row[0], row[1], "rare disease"] for row in tables["visit"][1:58] for _ in range(9)]
    tables["lab"] = with_column(tables["lab"], "secret", lambda row: 987_000 + row[2] if row[0] in ("p1", "p2") else "")
    tables["patient"] = with_column(tables["patient"], "surname", lambda row: "Quux" if row[0] == "p3" else "Doe")
    tables["ward"] = with_column(tables["ward"], "head", lambda row: f"Doctor {'ABCDEF'[int(row[0][1])]}")
    text = (init_clinic(tmp_path, tables, "--entity", "patient") / "schema.yaml").read_text()
    assert [word for word in ("rare disease", "secret", "Quux", "Doctor", "p1") if word in text] == []
    assert "D1" in text


def test_a_leak_through_a_link_is_left_out_and_stops_a_run_until_it_is_kept(tmp_path, capsys):
    tables = clinic()
    worse = {row[0] for row in tables["visit"][1:] if row[4]}
    tables["bill"] = [
        ["visit_id", "tariff"],
        *([row[0], "rescue" if row[0] in worse and n % 2 else "plain"] for n, row in enumerate(tables["visit"][1:])),
    ]
    assert "bill" not in read_folder(init_clinic(tmp_path / "a", tables))[0].database.tables
    assert "Left out 'bill.tariff': it gives the label away" in capsys.readouterr().out
    kept = init_clinic(tmp_path / "b", tables, "--keep", "bill.tariff")
    assert command("check", kept) == 0
    mapping = yaml.safe_load((kept / "mapping.yaml").read_text())
    del mapping["database"]["tables"]["bill"]["trusted"]
    (kept / "mapping.yaml").write_text(yaml.safe_dump(mapping))
    assert command("check", kept) == 1
    with pytest.raises(DataError, match=r"a leak.*--keep bill\.tariff"):
        run_tables(tmp_path, [kept])


def test_what_is_filled_in_at_a_later_time_is_blank_until_then(tmp_path):
    tables, stays = clinic(), {}
    for row in clinic()["visit"][1:]:
        stays[row[0]] = 1 + 4 * row[4] + row[3] % 4
    tables["visit"] = with_column(
        tables["visit"], "discharge_date", lambda row: str(np.datetime64(row[2]) + stays[row[0]])
    )
    tables["visit"] = with_column(tables["visit"], "discharged_to", lambda row: ("home", "care")[row[4]])
    tables["visit"] = with_column(tables["visit"], "nights", lambda row: stays[row[0]])
    names = [column.name for column in read_folder(init_clinic(tmp_path, tables))[0].columns]
    assert [name for name in names if name.startswith(("visit.disch", "visit.nights")) and "via" not in name] == []
    assert "visit.nights (via patient): mean" in names


def test_a_second_site_adopts_the_schema_under_its_own_names(site, tmp_path, capsys):
    tables = clinic(seed=1)
    plain = inputs_of(init_database(tmp_path / "plain", tables, "--schema", site / "schema.yaml"))
    tables["lab"][0] = ["Patient ID", "drawn", "result"]
    tables["notes"] = [["patient_id", "text"]]
    options = ("--schema", site / "schema.yaml", *CLINIC, "--rename", "lab.result=value")
    data = write_database(tmp_path / "data", tables)
    assert command("init", "--tables", data, *options, "--out", tmp_path / "other") == 2
    assert "--rename lab.MINE=taken" in capsys.readouterr().err
    other = init_database(tmp_path / "other", tables, *options, "--rename", "lab.drawn=taken")
    assert repr(inputs_of(other)) == repr(plain)
    assert site_data(other).spec == site_data(site).spec
    assert len(site_data(other).train) > 100


def test_several_positive_values_and_a_stated_split(tmp_path):
    tables = clinic()
    tables["visit"] = with_column(tables["visit"], "status", lambda row: "ABCD"[row[3] % 4])
    tables["patient"] = with_column(
        tables["patient"], "fold", lambda row: ("train", "val", "test")[int(row[0][1:]) % 3]
    )
    options = (
        "--label",
        "status",
        "--positive",
        "B",
        "--positive",
        "D",
        "--split",
        "patient.fold",
        "--ignore",
        "pulse",
    )
    first = init_database(tmp_path / "a", tables, *options)
    second = init_database(tmp_path / "b", tables, "--schema", first / "schema.yaml", "--split", "fold")
    expected = {row[0]: row[3] % 2 for row in tables["visit"][1:] if int(row[1][1:]) % 3 == 2}
    for test in (site_data(first).test, site_data(second).test):
        assert dict(zip(test.graph.ids[test.nodes], test.labels, strict=True)) == expected


def test_a_bound_is_read_as_its_number_and_an_unreadable_column_is_left_out(tmp_path, capsys):
    tables = clinic()
    tables["visit"][1][3] = "> 119"
    tables["lab"] = with_column(tables["lab"], "dose", lambda row: "2 x 5" if row[2] > 8 else row[2])
    assert inputs_of(init_clinic(tmp_path, tables))[tables["visit"][1][0]]["visit.pulse"] == 119
    assert "Left out 'lab.dose'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--label", "visit.wors"), "Did you mean 'worse'"),
        (("--label", "patient.sex"), "--as-of none"),
        (("--label", "worse", "--as-of", "lab.taken"), "not in a table that the examples' links lead to"),
        ((*CLINIC, "--link", "lab.patient_id=patients_"), "Did you mean 'patient'"),
        (
            (
                *CLINIC,
                "--link",
                "ward.beds=visit",
                "--link",
                "visit.patient_id=patient",
                "--link",
                "patient.ward_id=ward",
            ),
            "in a circle",
        ),
        ((*CLINIC, "--key", "patient.patient_id", "--time", "lab.value"), "not of the same kind"),
        ((*CLINIC, "--edge-time", "day"), "--edge-time does not go with --tables"),
        ((*CLINIC, "--ignore", "labs.value"), "no column is named 'labs.value'"),
        ((*CLINIC, "--tables", "missing"), "does not exist"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, site, tmp_path, capsys):
    assert command("init", "--tables", site / "data", *options, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_note_in_the_folder_is_no_table(tmp_path, capsys):
    (write_database(tmp_path / "data", {}) / "about.txt").write_text("Exported on Monday, by the ward.\nAsk us.\n")
    assert command("check", init_clinic(tmp_path, clinic())) == 0
    assert "Left out 'about'" in capsys.readouterr().out


def test_a_repeated_key_is_an_error_with_its_lines(tmp_path, capsys):
    tables = clinic(patients=120)
    tables["patient"].append(["p0", *tables["patient"][2][1:]])
    assert command("check", init_clinic(tmp_path, tables)) == 1
    assert "line 122, column 'patient_id': Duplicate id: 'p0'. 'p0' is also on line 2." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("ward.beds", {"role": "own"}, "must be `relational`"),
        ("visit.pulse", {"feature": {"column": "worse"}}, "cannot be taken|reads the label"),
        ("visit.pulse", {"feature": {"path": ["lab.patient_id"], "column": "value"}}, "has no link"),
    ],
)
def test_an_edited_schema_cannot_break_a_guarantee(name, change, message, site):
    values = read_folder(site)[0].model_dump()
    values["database"]["tables"]["visit"]["columns"]["worse"] = "boolean"
    next(column for column in values["columns"] if column["name"] == name).update(change)
    with pytest.raises(ConfigError, match=message):
        Schema.checked(values)


def test_an_ignored_time_still_dates_its_rows_and_an_unreadable_one_leaves_its_table_out(site, tmp_path, capsys):
    ignoring, expected = inputs_of(init_clinic(tmp_path / "a", clinic(), "--ignore", "lab.taken")), inputs_of(site)
    assert [one["lab rows: number"] for one in ignoring.values()] == [
        one["lab rows: number"] for one in expected.values()
    ]
    assert not [name for name in next(iter(ignoring.values())) if "lab.taken" in name]
    tables = clinic()
    tables["lab"] = [
        ["patient_id", "date", "value"],
        *([row[0], f"week {row[1][-2:]}", row[2]] for row in tables["lab"][1:]),
    ]
    assert "lab" not in read_folder(init_clinic(tmp_path / "b", tables))[0].database.tables
    assert "Left out 'lab': its time 'date' cannot be compared" in capsys.readouterr().out


def test_a_column_of_results_is_read_for_each_test(tmp_path):
    tables = clinic()
    tables["lab"] = with_column(tables["lab"], "test", lambda row: ("sodium", "glucose", "urea")[int(row[1][-1]) % 3])
    for row in tables["lab"][1:]:
        row[2] += {"sodium": 140, "glucose": 90, "urea": 0}[row[3]]
    inputs = inputs_of(init_clinic(tmp_path, tables))
    for visit, patient, today, *_ in tables["visit"][1:20]:
        values = [row[2] for row in tables["lab"] if (row[0], row[3]) == (patient, "sodium") and row[1] < today]
        expected = np.mean(values) if values else np.nan
        assert inputs[visit]["lab.value where test = 'sodium': mean"] == pytest.approx(expected, nan_ok=True)


def test_row_numbers_and_serial_ids_link_nothing(site, tmp_path):
    tables = {
        name: [["", "row_id", *rows[0]], *([n, n + 1, *row] for n, row in enumerate(rows[1:]))]
        for name, rows in clinic().items()
    }
    tables["patient"] = [[n or "id", *row] for n, row in enumerate(tables["patient"])]
    assert links_of(init_clinic(tmp_path, tables)) == links_of(site)


def test_a_tiny_site_has_numbers_and_no_codes(tmp_path):
    columns = read_folder(init_clinic(tmp_path, clinic(patients=6)))[0].columns
    assert "lab.value: mean" in [column.name for column in columns]
    assert not [column for column in columns if column.feature.code or column.values or column.center]


def with_day_numbers(table, name, written):
    header, *rows = table
    place = next(place for place, one in enumerate(header) if one in ("day", "taken"))
    days = [written(int(np.datetime64(row[place]).astype(int))) for row in rows]
    return [[*row[:place], cell, *row[place + 1 :]] for row, cell in zip(table, [name, *days], strict=True)]


@pytest.mark.parametrize(
    "written",
    [lambda days: days + 25_569, lambda days: days + 20_000.25, lambda days: (days - 8000) * 86_400],
    ids=["spreadsheet", "with a clock", "early unix"],
)
def test_visits_whose_time_may_be_a_plain_number_are_asked_about(written, tmp_path, capsys):
    visits = write_database(tmp_path / "data", {"visit": with_day_numbers(clinic()["visit"], "seen", written)})
    words = ("init", "--tables", visits, "--label", "worse", "--ignore", "cost", "--out", tmp_path, "--force")
    assert command(*words) != 0
    assert "--type visit.seen=date" in capsys.readouterr().err
    for flags, time_type in ((("--type", "visit.seen=date"), "date"), (("--type", "seen=number"), None)):
        assert command(*words, *flags) == 0
        assert read_folder(tmp_path)[0].database.time_type == time_type


@pytest.mark.parametrize(("name", "is_asked"), [("seen", True), ("salary", False), ("amount", False)])
def test_so_are_linked_rows_unless_the_name_is_that_of_an_amount(name, is_asked, tmp_path, capsys):
    tables = clinic()
    tables["lab"] = with_day_numbers(tables["lab"], name, lambda days: days + 25_569)
    words = ("init", "--tables", write_database(tmp_path / "data", tables), *CLINIC, "--out", tmp_path, "--force")
    assert bool(command(*words)) == is_asked == ("lab.seen=date" in capsys.readouterr().err)
    assert command(*words, "--time", "lab=none") == 0


@pytest.mark.parametrize(
    "written", [lambda days: days * 86_400, lambda days: days + 25_569], ids=["unix", "spreadsheet"]
)
def test_dates_that_are_written_as_numbers(written, site, tmp_path):
    tables = clinic()
    rows = ([row[0], written(np.datetime64(row[1]).astype(int)), row[2]] for row in tables["lab"][1:])
    tables["lab"] = [["patient_id", "date", "value"], *rows]
    own, expected = inputs_of(init_clinic(tmp_path, tables)), inputs_of(site)
    assert [one["lab.value: last"] for one in own.values()] == [one["lab.value: last"] for one in expected.values()]


def test_the_key_of_a_table_that_is_longer_than_the_sample_is_no_link(tmp_path, monkeypatch):
    monkeypatch.setattr("fedatlas.drafting.database.sketch.SAMPLE", 100)
    links = read_folder(init_clinic(tmp_path, clinic()))[0].database.tables["visit"].links
    assert links == {"patient_id": "patient"}


def test_one_routine_test_does_not_hide_that_the_others_measure_something_else(tmp_path):
    tables, rng = clinic(), np.random.default_rng(0)
    results = [("pulse", 80)] * 18 + [("sodium", 140), ("urea", 6)]
    tables["lab"] = [
        [*tables["lab"][0], "test"],
        *([*row[:2], round(rng.normal(usual, 2), 1), test] for row in tables["lab"][1:] for test, usual in results),
    ]
    assert "lab.value where test = 'sodium': mean" in [
        one.name for one in read_folder(init_clinic(tmp_path, tables))[0].columns
    ]
