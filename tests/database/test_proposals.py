"""`fedatlas init --tables` on generated databases in other styles, with no option but the label and its time."""

import numpy as np
import pytest

from fedatlas.datasets.opening import read_folder
from tests.database_support import day, init_database, inputs_of, write_database
from tests.tables_support import command

PEOPLE = 120


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def table(**columns):
    return [list(columns), *zip(*columns.values(), strict=True)]


def layout_of(folder, tables, *options):
    return read_folder(init_database(folder, tables, *options))[0].database


@pytest.mark.parametrize(
    ("parent", "key", "column"),
    [
        ("addresses", "id", "address_id"),
        ("support_tickets", "id", "ticket_id"),
        ("users", "Id", "OwnerUserId"),
        ("users", "id", "requester_id"),
        ("sucursales", "id", "id_sucursal"),
        ("application", "SK_ID_CURR", "SK_ID_CURR"),
        ("customer", "c_custkey", "o_custkey"),
    ],
)
def test_a_link_is_found_in_each_style_of_name(parent, key, column, rng, tmp_path):
    named = rng.integers(1, PEOPLE + 1, 200)  # a fifth of the keys is named by no row
    tables = {
        parent: table(**{key: range(1, PEOPLE + 1)}, y=rng.integers(2, size=PEOPLE)),
        "posts": table(Id=range(1, 201), **{column: named}, PostTypeId=named % 7 + 1, size=rng.random(200)),
    }
    layout = layout_of(tmp_path, tables, "--label", "y")
    assert {link.name: link.target for link in layout.links} == {f"posts.{column}": parent}


def test_the_person_is_the_end_of_the_varied_links(rng, tmp_path):
    tables = {
        "filialen": table(fnr=[f"f{n}" for n in range(9)], size=range(9)),
        "inhaber": table(inr=[f"i{n}" for n in range(90)], fnr=[f"f{n % 9}" for n in range(90)]),
        "konten": table(knr=[f"k{n}" for n in range(120)], inr=[f"i{n % 90}" for n in range(120)]),
        "kredite": table(knr=[f"k{n % 120}" for n in range(200)], x=rng.random(200), y=rng.integers(2, size=200)),
    }
    assert layout_of(tmp_path, tables, "--label", "y").person == ("kredite.knr", "konten.inr")


def test_a_student_with_several_enrolments_is_one_person(rng, tmp_path):
    key = {"module": ["A", "B"] * PEOPLE, "id_student": np.arange(2 * PEOPLE) // 2 + 7000}
    tables = {
        "result": table(**key, y=rng.integers(2, size=2 * PEOPLE)),
        "registration": table(**key, date_registration=-rng.integers(1, 90, 2 * PEOPLE)),
    }
    layout = layout_of(tmp_path, tables, "--label", "y", "--as-of", "30")
    assert layout.person == ("result.id_student",)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("created_utc", lambda month: np.datetime64(month, "s").astype(int)),
        ("when", lambda month: np.datetime64(month, "ms").astype(int)),
        ("period", lambda month: month.replace("-", "")),
        ("ym", lambda month: float(month.replace("-", ""))),
    ],
)
def test_times_in_digits_date_their_rows_whatever_their_name(name, written, rng, tmp_path):
    months = [written(f"2020-{month:02d}") for month in range(1, 13)]
    tables = {
        "users": table(user_id=range(PEOPLE), y=rng.integers(2, size=PEOPLE)),
        "use": table(user_id=np.arange(PEOPLE).repeat(12), **{name: months * PEOPLE}, calls=range(0, 24 * PEOPLE, 2)),
    }
    inputs = inputs_of(init_database(tmp_path, tables, "--label", "y", "--as-of", "2020-04-01"))
    assert inputs["2"]["use.calls: mean"] == 50


def stays(rng, **clocks):
    """A table of events for each column of times, which is given with the minutes in its unit."""
    minutes = rng.lognormal(8, 0.6, PEOPLE)
    tables = {"stay": table(stay_id=range(PEOPLE), y=rng.integers(2, size=PEOPLE), los=(minutes / 1440).round(2))}
    for name, unit in clocks.items():
        rows = np.arange(PEOPLE).repeat(20)
        times = rng.random(len(rows)) * minutes[rows]
        tables[f"by_{name}"] = table(stay_id=rows, **{name: (times // unit).astype(int)}, reading=times.round(1))
    return tables


def latest_readings(folder):
    """The minute of the last row that any example reads, for each table."""
    inputs = list(inputs_of(folder).values())
    return [np.nanmax([one[name] for one in inputs]) for name in inputs[0] if name.endswith("reading: mean")]


def test_the_values_show_how_many_offsets_make_an_hour_and_which_column_is_the_length_of_stay(rng, tmp_path):
    layout = layout_of(tmp_path, stays(rng, laboffset=1, hour=60), "--label", "y", "--as-of", "1440")
    assert layout.tables["by_hour"].factors == {"hour": 60}
    assert [minute < 1440 for minute in latest_readings(tmp_path)] == [True, True]
    assert "los" not in layout.tables["stay"].columns


def test_units_in_names_are_converted_once_one_is_said_to_be_that_of_the_examples(rng, tmp_path, capsys):
    tables = stays(rng, hours_since_admission=60, offset_minutes=1, icu_day=1440)
    options = ("--label", "y", "--as-of", "24")
    assert command("init", "--tables", write_database(tmp_path / "data", tables), *options, "--out", tmp_path) == 2
    assert "several units" in capsys.readouterr().err
    layout = layout_of(tmp_path, tables, *options, "--time", "hours_since_admission")
    assert layout.tables["by_icu_day"].factors == {"icu_day": 24}
    assert [minute < 1440 for minute in latest_readings(tmp_path)] == [True] * 3


def test_a_table_of_events_with_no_time_is_pointed_out(rng, tmp_path, capsys):
    init_database(tmp_path, stays(rng, laboffset=1, lbdy=1440), "--label", "y", "--as-of", "1440")
    assert capsys.readouterr().out.count("If a column says when, give --time by_lbdy.COL") == 1


def test_a_time_that_is_overwritten_is_left_out_unless_it_is_past(rng, tmp_path):
    early, late = ([day(one) for one in rng.integers(last, size=PEOPLE)] for last in (300, 700))
    tables = {"users": table(id=range(PEOPLE), y=rng.integers(2, size=PEOPLE), last_login=late, last_call=early)}
    assert list(layout_of(tmp_path, tables, "--label", "y", "--as-of", day(365)).tables["users"].columns) == [
        "last_call"
    ]


def test_a_number_that_stands_for_missing_is_missing_at_every_site(rng, tmp_path):
    def users(count):
        def with_gaps(values, gap):
            return np.where(np.arange(count) % 5, values, gap)

        columns = {name: with_gaps(rng.integers(40, 140, count), -1) for name in ("pulse", "sodium", "glucose")}
        columns |= {
            "eyes": with_gaps(rng.integers(1, 5, count), -1),
            "age": with_gaps(rng.integers(90, size=count), 999),
        }
        columns |= {"change": rng.integers(-20, 20, count), "price": with_gaps(rng.integers(90, size=count), 999)}
        return {"users": table(id=range(count), y=np.arange(count) % 2, **columns)}

    layout = layout_of(tmp_path / "a", users(PEOPLE), "--label", "y", "--as-written", "glucose")
    assert layout.tables["users"].placeholders == {"pulse": -1, "sodium": -1, "age": 999}
    assert layout_of(tmp_path / "b", users(PEOPLE), "--label", "y").tables["users"].placeholders["eyes"] == -1
    tiny = init_database(tmp_path / "c", users(4), "--schema", tmp_path / "b" / "schema.yaml")
    assert [np.isnan(one["users.pulse"]) for one in inputs_of(tiny).values()] == [True, False, False, False]


def visits(rng, **ids):
    """Four rows for each person, who has one sex, one height and one label."""
    people = np.arange(4 * PEOPLE) // 4
    columns = {name: make(people) for name, make in ids.items()}
    sex, height, y = (values[people] for values in rng.integers([2, 40, 2], size=(PEOPLE, 3)).T)
    return {"visits": table(**columns, sex=sex, height=150 + height, pulse=rng.random(len(people)), y=y)}


@pytest.mark.parametrize("name", ["id", "ID", "nr", "USUBJID", "idcode", "PTNO", "rat", "household_id"])
def test_the_id_that_a_long_table_repeats_is_the_person(name, rng, tmp_path):
    layout = layout_of(tmp_path, visits(rng, **{name: lambda people: people + 1}), "--label", "y")
    assert layout.person == (f"visits.{name}",)


@pytest.mark.parametrize("name", ["hospital_id", "zip", "product_id", "icd_code", "age"])
def test_a_place_a_product_or_a_code_is_no_person(name, rng, tmp_path):
    assert layout_of(tmp_path, visits(rng, **{name: lambda people: people + 1}), "--label", "y").person is None


@pytest.mark.parametrize("name", ["students", "number_of_patients", "n_card"])
def test_a_count_of_people_is_an_input_and_no_person(name, rng, tmp_path):
    folder = init_database(tmp_path, visits(rng, **{name: rng.permutation}), "--label", "y")
    assert read_folder(folder)[0].database.person is None and f"visits.{name}" in inputs_of(folder)["1"]


def test_a_long_table_whose_rows_read_no_others_needs_no_time(rng, tmp_path):
    tables = visits(rng, id=lambda people: people, time=lambda people: np.arange(len(people)) % 4)
    assert layout_of(tmp_path, tables, "--label", "y").person == ("visits.id",)


def test_an_id_whose_rows_agree_in_nothing_is_no_person(rng, tmp_path):
    assert layout_of(tmp_path, visits(rng, batch_id=rng.permutation), "--label", "y").person is None


@pytest.mark.parametrize("year", ["yearID", "season", "year", "wave"])
def test_seasons_are_times_and_a_serial_number_is_no_key(year, rng, tmp_path):
    players = np.array([f"player{n}" for n in range(2100)])
    seasons = {"playerID": players[:PEOPLE].repeat(5), year: np.tile(np.arange(2001, 2006), PEOPLE)}
    tables = {
        "People": table(ID=range(1, 2101), playerID=players, oldID=[*players[:-9], *"abcdefghi"], kg=rng.random(2100)),
        "Batting": table(**seasons, hits=rng.integers(200, size=5 * PEOPLE)),
        "Contracts": table(**seasons, y=rng.integers(2, size=5 * PEOPLE)),
    }
    folder = init_database(tmp_path, tables, "--label", "y", "--as-of", f"Contracts.{year}")
    links = {link.name: link.target for link in read_folder(folder)[0].database.links}
    assert links == {"Batting.playerID": "People", "Contracts.playerID": "People"}
    counts = [inputs["Batting rows: number"] for inputs in inputs_of(folder).values()]
    assert sorted(counts) == sorted([0, 1, 2, 3, 4] * PEOPLE)


@pytest.mark.parametrize("listed", [False, True])
def test_rows_are_read_although_only_a_few_people_have_labels_or_are_listed(listed, rng, tmp_path):
    everyone = np.arange(1000, 1000 + 10 * PEOPLE)
    tables = {
        "offers": table(household_id=everyone[:PEOPLE].repeat(2), y=rng.integers(2, size=2 * PEOPLE)),
        "sales": table(household_id=everyone.repeat(2), amount=rng.random(20 * PEOPLE)),
    }
    if listed:
        tables["survey"] = table(household_id=everyone[: PEOPLE // 3], rooms=rng.random(PEOPLE // 3))
    inputs = inputs_of(init_database(tmp_path, tables, "--label", "y"))
    assert all(one["sales.amount: mean"] > 0 for one in inputs.values())


def flights(rng, minute=30):
    hours = np.sort(rng.choice(np.arange(48, 24 * 30), 300, replace=False))
    stamps = np.datetime64("2024-01-01T00:00") + np.arange(24 * 30) * np.timedelta64(1, "h")
    wind, measured = rng.random(len(stamps)).round(4), np.tile(stamps + np.timedelta64(minute, "m"), 2)
    tables = {
        "flights": table(
            flight_id=range(300), origin=["EWR", "JFK"] * 150, at=stamps[hours], serial=hours + 0.5, y=hours % 5 % 2
        ),
        "airports": table(faa=["EWR", "JFK", "SFO"], height=[18, 13, 12]),
        "weather": table(origin=np.repeat(["EWR", "JFK"], len(stamps)), at=measured, wind=np.tile(wind, 2)),
    }
    return tables, hours, wind


def test_an_example_reads_the_latest_weather_before_it(rng, tmp_path):
    tables, hours, wind = flights(rng)
    inputs = inputs_of(init_database(tmp_path, tables, "--label", "y"))
    assert [inputs[str(row)]["weather.wind: last"] for row in range(300)] == pytest.approx(wind[hours - 1])


def test_the_weather_at_an_examples_time_is_no_person(rng, tmp_path):
    layout = layout_of(tmp_path, flights(rng, minute=0)[0], "--label", "y")
    assert layout.tables["flights"].links == {"origin+at": "weather"} and layout.person is None


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_an_example_has_its_local_hour_and_weekday_and_no_copy_of_its_time(zone, rng, tmp_path):
    tables, hours, _ = flights(rng)
    inputs = inputs_of(init_database(tmp_path, tables, "--label", "y", "--time-zone", zone))
    assert [inputs[str(row)]["flights.at: hour of the day"] for row in range(300)] == list(hours % 24)
    assert [inputs[str(row)]["flights.at: day of the week"] for row in range(300)] == list(hours // 24 % 7 + 1)
    assert not {"flights.serial", "flights.at: month"} & set(inputs["0"])


def test_an_order_is_as_of_its_own_date_although_the_latest_have_no_later_one(rng, tmp_path):
    shipped = [day(number + 2) if number < 388 else "" for number in range(400)]
    orders = table(shipped=shipped, ordered=list(map(day, range(400))), x=rng.random(400), y=rng.integers(2, size=400))
    assert layout_of(tmp_path, {"orders": orders}, "--label", "y").as_of.column == "ordered"


def test_a_key_in_parts_may_be_named_after_its_table(rng, tmp_path):
    key = {"league": ["north", "south"] * 60, "rider": [f"name {number // 2}" for number in range(120)]}
    entries = {name: 3 * cells for name, cells in key.items()}
    tables = {
        "riders": table(**key, age=rng.integers(60, size=120)),
        "races": table(**entries, y=rng.integers(2, size=360)),
    }
    layout = layout_of(tmp_path, tables, "--label", "y")
    assert {link.name: link.target for link in layout.links} == {"races.league+rider": "riders"}


@pytest.mark.parametrize(
    ("column", "form", "is_the_person"),
    [
        ("email", "p{}@example.org", True),
        ("patient_name", "Name {}", True),
        ("name", "Name {}", True),
        ("cpr", "1{:08}", True),
        ("drug_name", "Drug {}", False),
        ("pop", "{}000000", False),
    ],
)
def test_a_person_is_found_by_what_people_go_by(column, form, is_the_person, rng, tmp_path):
    people, ages = rng.integers(PEOPLE, size=500), rng.integers(20, 90, PEOPLE)
    measures = {name: rng.random(500) for name in "abc"}
    visits = table(**measures, age=ages[people], **{column: [form.format(one + 1) for one in people]}, y=people % 2)
    person = layout_of(tmp_path, {"visits": visits}, "--label", "y").person
    assert person == ((f"visits.{column}",) if is_the_person else None)
