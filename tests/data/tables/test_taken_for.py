"""`fedatlas init` guesses once, says what it took, and pins it. What it cannot tell, it asks."""

import random
import shlex
from datetime import datetime, timedelta

import numpy as np
import pytest
import yaml

from fedatlas.datasets.opening import read_folder
from fedatlas.errors import DataError
from tests.tables_support import as_text, command, run_tables

KEYS = "--nodes n.csv --id id --label y"
ENDS = "--edges e.csv --source s --target t"


def moments(days):
    return [str(np.datetime64(round(day * 1440), "m")).removesuffix("T00:00") for day in days]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$ 5.00", "$ -", "$ (1,019.26)", "$ -??"], [5, 0, -1019.26, 0]),
        (["5,00 €", "- €", "1.200,50 €", "12,- €"], [5, 0, 1200.5, 12]),
        (["5.00 USD", "42.13 USD", "(7.50 USD)"], [5, 42.13, -7.5]),
        (["CHF 1'234.50", "EUR5.25", "-CHF 3.00"], [1234.5, 5.25, -3]),
        (["R$ 5,25", "US$7,00", "R$ 1.000,00"], [5.25, 7, 1000]),
        (["1 200,50 zł", "3,00 zł", "7 zł"], [1200.5, 3, 7]),
        (["R 916.63", "R 1 200.50", "-R 3.00"], [916.63, 1200.5, -3]),
        (["5.25 dollars", "7.00 dollars", "9.10 dollars"], [5.25, 7, 9.1]),
        (["12元", "30元", "7元"], [12, 30, 7]),
        (["1.5", "#DIV/0!", "#WERT!", "####", "—", "n.a.", "2.5"], [1.5, None, None, None, None, None, 2.5]),
    ],
)
def test_a_column_of_amounts_stays_a_number(cells, values, desk):
    desk.column(cells)
    assert "'x'   number" in desk.init()
    assert desk.values() == values


def test_a_few_numbers_beside_a_common_word_are_a_category_and_a_rare_word_is_a_fault(desk):
    desk.column([10, 11, 12] * 100 + ["other"] * 12)
    assert "'x'   category" in desk.init()
    desk.column([10, 11, 12] * 100 + ["other"])
    assert "Not a number: 'other'" in desk.init()


def test_a_word_among_amounts_is_asked_about_and_a_scale_is_never_dropped(desk):
    desk.column(["1.5", "pending", "pending", "2.5"])
    assert "lines 3, 4, column 'x': Not a number: 'pending'" in desk.init()
    desk.init("--missing pending")
    assert desk.values() == [1.5, None, None, 2.5]
    for cells in (["1.5k", "2.5M", "3.5k"], ["1.50 CR", "2.50 DR", "3.50 CR"]):
        desk.column(cells)
        assert f"It looks like numbers, but {cells[0]!r}" in desk.init(status=2)
    desk.column([f"INV {number}" for number in range(1000, 1030)])
    assert "'x'   text" in desk.init()
    desk.column([f"14:{minute:02d}:00" for minute in range(30)])
    assert "Left out 'x': it holds times of day" in desk.init()


def test_a_point_outside_a_file_with_commas_is_asked_about(desk):
    desk.column(["417", "1.344", "2.009"], "\t")
    assert "--decimal" in desk.init(status=2)
    desk.init("--format x=,")
    assert desk.values() == [417, 1344, 2009]


@pytest.mark.parametrize(
    ("cells", "options", "lines"),
    [
        (["1.344", "2.009", "12.5"], "--decimal ,", "line 4"),
        (["1.344", "13.5", "12.5"], "--decimal ,", "lines 3, 4"),
        (["01/02/2024", "01/25/2024", "01/26/2024"], "--date-order day-first", "lines 3, 4"),
    ],
)
def test_a_stated_format_wins_over_any_number_of_cells(cells, options, lines, desk):
    desk.column(cells, ";")
    desk.init(options)
    with pytest.raises(DataError, match=f"{lines}, column 'x': Not a .* --format x="):
        desk.read()


def test_after_init_no_format_is_read_off_the_file(desk):
    desk.column(["1,5", "2,5"], ";")
    desk.init()
    desk.column(["1.344", "2.009"], ";")
    assert desk.values() == [1344, 2009]
    desk.column(["1.5", "2.5"], ";")
    assert "lines 2, 3" in desk.says("check site", 1)

    desk.column(["2024-01-02", "2024-01-03"])
    desk.init()
    desk.column(["01/02/2024", "25/02/2024"])
    assert "line 2, column 'x': Other rows decide" in desk.says("check site", 1)
    desk.says("check site --pin")
    assert moments(desk.values()) == ["2024-02-01", "2024-02-25"]


def test_a_folder_of_the_first_release_keeps_its_readings(desk):
    desk.write("n.csv", "id\ty\tx\trate\tday\na\t0\t1,5\t0.25\t01.02.24\nb\t1\t2,5\t0.5\t03.04.24\n")
    desk.init("--date-order day-first")
    desk.write("site/mapping.yaml", "nodes: {file: ../n.csv, id: id, label: y, decimal: ','}")
    assert (desk.values(), desk.values("rate")) == ([1.5, 2.5], [0.25, 0.5])
    assert moments(desk.values("day")) == ["2024-02-01", "2024-04-03"]


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["31012024", "1022024", "14052024"], ""),
        (["01312024", "02012024", "05142024"], ""),
        (["2024013100", "2024020100", "2024051400"], ""),
        (["202401310000", "202402010000", "202405140000"], ""),
        (["1/31/24", "2/1/24", "5/14/24"], ""),
        (["31-Jan-24", "01FEB24", "14MAY2024:00:00:00"], ""),
        (["1706659200000000", "1706745600000", "1715644800"], ""),
        (["24-01-31", "24-02-01", "24-05-14"], "year-first"),
        (["240131", "240201", "240514"], "year-first"),
        (["31.01.24", "01.02.24", "14.05.24"], "day-first"),
        (["310124", "010224", "140524"], "day-first"),
    ],
)
def test_a_compact_or_short_date_is_read_rightly_or_asked_about(cells, order, desk):
    desk.edges(cells)
    if order:
        assert f"2024-01-31 ({order})" in desk.init(f"{ENDS} --edge-time x", 2)
    assert "2024-01-31 to 2024-05-14" in desk.init(f"{ENDS} --edge-time x" + f" --date-order {order}" * bool(order))
    assert moments(desk.read().edge_times) == ["2024-01-31", "2024-02-01", "2024-05-14"]


@pytest.mark.parametrize(
    ("form", "order"),
    [
        ("%d%m%Y%H%M", ""),
        ("%m%d%Y%H%M%S", ""),
        ("%y%m%d%H%M%S", "year-first"),
        ("%d%m%y%H%M", "day-first"),
        ("%d%m%Y %H%M", ""),
        ("%Y%m%dT%H%M%SZ", ""),
        ("%d.%m.%Y %H.%M.%S", ""),
    ],
)
def test_a_clock_without_colons_is_parted_from_its_day(form, order, desk):
    times = ["2024-01-31T14:05", "2024-02-01T09:00", "2024-05-14T23:59"]
    desk.edges([datetime.fromisoformat(time).strftime(form).lstrip("0" * (" " not in form)) for time in times])
    if order:
        assert "--date-order" in desk.init(f"{ENDS} --edge-time x", 2)
    desk.init(f"{ENDS} --edge-time x" + f" --date-order {order}" * bool(order))
    assert moments(desk.read().edge_times) == times


def test_a_unix_time_that_spells_a_day_and_a_clock_stays_one(desk):
    desk.edges(["1704061200", "1704061230"])
    assert "2023-12-31 22:20:00 to 2023-12-31 22:20:30" in desk.init(f"{ENDS} --edge-time x")


def test_an_implausible_date_stops_and_a_placeholder_is_missing(desk):
    desk.column(["25/03/49", "25/03/62", "25/03/88"])
    assert "line 2, column 'x': A date is in the future" in desk.init(status=2)
    desk.init("--last-year 2020")
    assert moments(desk.values())[0] == "1949-03-25"
    desk.column(["2024-01-02", "9999-12-31", "1899-12-30", "0000-00-00", "2024-01-05"])
    assert "warning" not in desk.init()
    assert desk.values() == [19724, None, None, None, 19727]
    for odd in ("2204-01-03", "1970-01-01", "1024-01-03"):
        desk.edges(["2024-01-02", odd, "2024-01-04", "2024-01-05"])
        assert "line 3, column 'x': A date is" in desk.init(f"{ENDS} --edge-time x", 2)
    desk.edges(["2150-01-02", "2180-01-04"])
    assert "warning: e.csv" not in desk.init(f"{ENDS} --edge-time x")
    desk.edges(["24-01-02", "24-02-25"])
    assert "implausibly long" in desk.init(f"{ENDS} --edge-time x --date-order day-first", 2)
    desk.edges(["100101", "100102", "100103"])
    assert "steps, 100101 to 100103" in desk.init(f"{ENDS} --edge-time x --type x=number")


VECTORS = ["{}, {}, {}", "[{},{},{}]", "[ {}  {}\n {}]", "{};{};{}", "tensor([{}, {}, {}])", '["{}","{}","{}"]']


@pytest.mark.parametrize("form", [*VECTORS, "[np.float64({}), np.int64({}), np.float32({})]"])
def test_a_vector_in_a_cell_becomes_numbers(form, desk):
    desk.column([form.format(-0.635, 1, 2e-05), "", form.format(1.234, 0, 7.5)])
    assert "vector      3 numbers" in desk.init()
    assert [desk.values(f"x[{at}]") for at in range(3)] == [[-0.635, None, 1.234], [1, None, 0], [2e-05, None, 7.5]]
    desk.column([form.format(1, 2, 3)] * 4 + ["[1, 2]"], name="mine")
    desk.init("--schema site/schema.yaml --rename mine=x")
    with pytest.raises(DataError, match=r"line 1?[06], column 'mine': Not a list of 3 numbers"):
        desk.read()


def test_ragged_lists_and_split_masks_get_their_true_reasons(desk):
    rows = [[f"n{at}", at % 2, at % 3 == 0, str(list(range(at % 4 + 1)))] for at in range(12)]
    desk.write("n.csv", [["id", "y", "train_mask", "tags"], *rows])
    said = desk.init()
    assert "Left out 'train_mask': it marks a split" in said and "lists of 1 to 4 numbers" in said


def test_quotes_round_every_value_come_off(desk):
    desk.write("n.csv", [["id", "y", "x"], ['"A0"', 0, '"2012-08-15"'], ['"A1"', 1, '"2015-04-05"']])
    desk.init()
    assert (desk.read().ids.tolist(), moments(desk.values())) == (["A0", "A1"], ["2012-08-15", "2015-04-05"])


@pytest.mark.parametrize(
    ("rows", "ids"),
    [
        ("a,0,10\nb,1,20\nc,0,30\nИтого по банку,,60", "abc"),
        ("1,0,10\n2,1,20\nИтого А,,30\n3,0,1\n4,1,7\nИтого Б,,8\nВсего,,38", "1234"),
        ("1,0,10\n2,1,20\n3,0,31\n4,1,7\nExported on 2 May,,", "1234"),
        ("a,0,10\nb,1,20\nc,0,30", "abc"),
    ],
)
def test_a_row_of_totals_or_a_closing_note_is_passed_over(rows, ids, desk):
    desk.write("n.csv", "id,y,x\n" + rows)
    assert "warning" not in desk.init()
    assert "".join(desk.read().ids) == ids


def test_a_row_that_could_be_totals_or_data_is_asked_about(desk):
    desk.write("n.csv", "id,y,x\nann,0,10\nbob,1,20\ncyd,0,30\nsumma,,60")
    assert "line 5, column 'id': The row of 'summa' looks like a row of totals" in desk.init(status=2)


def test_every_row_that_is_passed_over_is_counted(desk):
    desk.write("n.csv", "Export\nid,y,x\n---,-,-\na,0,1\n,,\n,,Total\nTotal,1,5\nb,1,2\n(4 rows)\n")
    desk.init()
    said = desk.says("check site", 1)
    with pytest.raises(DataError, match="The footer counts"):
        desk.read()
    desk.write("n.csv", (desk.folder / "n.csv").read_text().replace("4 rows", "3 rows"))
    assert desk.read().ids.tolist() == ["Total", "a", "b"]
    for words in (
        "above the table: line 1 ('Export')",
        "a ruled line: line 3",
        "empty: line 5",
        "totals: line 6",
        "a footer: line 9",
        "The footer counts 4 rows, and the file has 3",
    ):
        assert words in said


def test_ids_that_a_spreadsheet_changed_stop_init(desk):
    desk.write("n.csv", "id,y\n123000000001,0\n123000000002,1\n7,0")
    desk.write("e.csv", "s,t\n1.23E+11,7\n7,123000000001")
    assert "line 2, column 's': A spreadsheet has rounded the id" in desk.init(ENDS, 2)
    desk.write("e.csv", [["s", "t", "y"], *([f"41111111111111{at}0", 2, at % 2] for at in range(6))])
    assert "column 's': A spreadsheet has rounded" in desk.init(ENDS, 2, keys="--label y")
    desk.write("e.csv", [["s", "t", "y"], *([f"A{at}", "2.0" if at else 2, at % 2] for at in range(6))])
    assert "another but for its leading zeros or decimal" in desk.init(ENDS, keys="--label y")
    desk.write("n.csv", "id,y\nBRCA1,0\n2-Sep,1")
    assert "line 3, column 'id': A spreadsheet has made a date of the id: '2-Sep'" in desk.init(status=2)


def test_a_database_shells_ruled_lines_are_passed_over(desk):
    desk.write("n.csv", " id | y | x\n----+---+---\n a | 0 | 1.5\n b | 1 | 2.5\n(2 rows)\n")
    assert "a ruled line: line 2" in desk.init()
    assert desk.values() == [1.5, 2.5]


def test_codes_with_leading_zeros_are_left_out_for_that(desk):
    desk.column([f"{3719 * number % 99999:05d}" for number in range(30)])
    assert "Left out 'x': its digits have leading zeros" in desk.init()


def test_an_id_in_parts_is_shown_whole_and_may_ignore_its_zeros(desk):
    desk.write("n.csv", "bank,id,y\n10,8A,0\n3,8B,1")
    desk.write("e.csv", "from,s,to,t\n010,8A,003,8B")
    keys = "--nodes n.csv --id bank --id id --label y --edges e.csv --source from --source s --target to --target t"
    assert "'010:8A'. Its ids are like '10:8A'" in desk.init(keys=keys)
    desk.init("--ignore-leading-zeros", keys=keys)
    assert desk.read().edges.tolist() == [[0], [1]]


def test_one_file_holds_the_nodes_and_the_edges(desk):
    desk.write("n.csv", "id,y,x,s,t,amount\na,0,2.5,,,\nb,1,3.5,,,\n,,,a,b,7.5\n")
    assert "Left out" not in desk.init(ENDS.replace("e.csv", "n.csv"))
    records = desk.read()
    assert (records.ids.tolist(), records.edges.tolist(), desk.values()) == (["a", "b"], [[0], [1]], [2.5, 3.5])


def test_the_negative_values_are_listed_and_one_can_be_unlabelled(desk):
    desk.write("n.csv", "id,y\na,fraud\nb,clean\nc,in review\nd,In Review")
    assert "Negative: 'In Review' (2), 'clean' (1)." in desk.init("--positive fraud --public y")
    assert "--unlabelled" in desk.says("check site")
    desk.init("--positive fraud --public y --unlabelled 'in review'")
    assert desk.read().labels.tolist() == [1, 0, -1, -1]
    assert "--unlabelled 'open' is not a value" in desk.init("--unlabelled open", 2)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("0.5 1.25 2 3.5", "decimals"),
        ("0.5 1.5", "decimals"),
        ("a b a;b b", "lists"),
        ("[0,1] [1,0]", "lists"),
        (" ".join(map(str, range(60))), "60 different numbers"),
    ],
)
def test_decimals_and_lists_are_no_classes_unless_stated(values, cause, desk):
    desk.write("n.csv", [["id", "y"], *enumerate(values.split())])
    assert f"the label holds {cause}" in desk.init(status=2)
    desk.init("--type y=category --public y")


def test_a_stray_among_yes_and_no_is_an_error_and_no_third_class(desk):
    desk.write("n.csv", [["id", "y"], *enumerate(["#DIV/0!", *"01" * 6])])
    assert "line 2, column 'y': Not a class of the label: '#DIV/0!'" in desk.init()


def test_whole_classes_may_have_a_decimal_point(desk):
    desk.write("n.csv", "id,y\na,0.0\nb,1.0\nc,2.0\nd,")
    desk.init("--public y")
    assert desk.read().labels.tolist() == [0, 1, 2, -1]


def test_one_class_and_an_empty_validation_set_are_named(desk):
    desk.column([1, 2, 4])
    desk.init()
    desk.write("n.csv", "id,y,x\nn000,1,3\nn001,,4")
    said = desk.says("check site")
    assert "All labels are of one class, '1'" in said and "validation set is empty" in said
    desk.write("n.csv", [["id", "y", "x"], *([at, 1, at % 5] for at in range(20))])
    notes = run_tables(desk.folder, [desk.folder / "site"], "rounds=1", "sites=1", "dataset.val_share=0").results.notes
    assert [note[:27] for note in notes[1:3]] == ["All labels are of one class", "The validation set is empty"]


@pytest.mark.parametrize(("end", "way"), [(0, "start"), (1, "end")])
def test_a_leak_through_one_end_of_an_edge_is_caught(end, way, desk):
    rng = random.Random(0)
    desk.write("n.csv", [["id", "y"], *([at, int(at < 20)] for at in range(80))])
    pairs = [rng.sample(range(80), 2) for _ in range(300)]
    rows = [
        [*pair, *[int(pair[end] < 20)] * 2, f"to {at} " + "blocked" * (pair[end] < 20)] for at, pair in enumerate(pairs)
    ]
    desk.write("e.csv", [["s", "t", "Y", "flag", "memo"], *rows])
    said = desk.init(ENDS)
    assert "Left out 'Y': it has the label's name" in said
    assert not read_folder(desk.folder / "site")[0].edges.columns
    leaks = [line for line in said.splitlines() if "label away" in line]
    assert len(leaks) == 2 and all(f"nodes that {way} an edge" in line for line in leaks)


def test_labels_in_a_file_of_their_own_are_joined_by_id(desk):
    desk.write("n.csv", "7,1.5\n8,2.5\n9,3.5\n10,4.5")
    desk.write("l.csv", "tx,class,seen\n9,1,2024-01-03\n7,2,2024-01-01\n8,unknown,\n99,2,2024-01-01")
    keys = "--nodes n.csv --no-header --id 1 --labels l.csv --labels-id tx --label class --label-time seen"
    keys += " --public class"
    assert "line 5, column 'tx': 1 label of ids that n.csv lacks" in desk.init("--unlabelled unknown", keys=keys)
    records = desk.read()
    assert dict(zip(records.ids, records.labels, strict=True)) == {"7": 0, "8": -1, "9": 1, "10": -1}
    assert moments(records.label_times[[1, 3]]) == ["2024-01-01", "2024-01-03"]

    desk.write("e.csv", "tx,s,t,at\nT1,a,b,1\nT2,b,c,2\nT3,c,a,3")
    desk.write("l.csv", "tx,y\nT2,1")
    keys = f"{ENDS} --edge-time at --predict edges --label-delay 0 --labels l.csv --labels-id tx --label y"
    assert "--unlisted" in desk.init(keys=keys, status=2)
    desk.init("--unlisted 0", keys=keys)
    assert (desk.read().edge_labels.tolist(), desk.read().edge_values) == ([0, 1, 0], {})


def test_a_flag_given_twice_is_refused(desk):
    desk.column([1, 2, 4])
    assert "--nodes is given twice" in desk.init("--nodes labels.csv", 2)
    with pytest.raises(SystemExit):
        desk.init("--decimal . --decimal ,")
    assert "--decimal is given twice" in desk.capsys.readouterr().err
    with pytest.raises(SystemExit):
        desk.init("--directed --no-directed")
    assert "not allowed with argument --directed" in desk.capsys.readouterr().err
    assert "--type is given twice" in desk.init("--type x=text --type x=number", 2)


DATE_FORMS = {
    "": ["%Y-%m-%d", "%Y%m%d", "%d %b %Y", "%Y/%m/%d"],
    "day-first": ["%d/%m/%Y", "%d.%m.%y", "%d%m%Y", "%d%m%y", "%d-%m-%y"],
    "month-first": ["%m/%d/%Y", "%m/%d/%y", "%m%d%Y", "%m-%d-%Y"],
    "year-first": ["%y-%m-%d", "%y%m%d", "%y.%m.%d"],
}


def test_a_random_table_is_read_back_exactly_or_asked_about(desk):
    """The question's answer then reads it exactly. Only 1.234 in a file with commas goes by convention."""
    rng, asked = random.Random(0), 0
    for _ in range(60):
        count, mark, order = rng.choice([3, 4, 30]), rng.choice(".,"), rng.choice(list(DATE_FORMS))
        separator, decimals = rng.choice(";\t|" + "," * (mark == ".")), rng.choice([0, 2, 3])
        marks = str.maketrans({".": mark, ",": rng.choice(["", " ", "'", ".,".replace(mark, "")])})
        unit, form = rng.choice(["{}", "{}", "${}", "{} €", "{} USD"]), rng.choice(DATE_FORMS[order])
        amounts = [round(rng.uniform(-0.2, 1) * 10 ** rng.choice([2, 4, 7]), decimals) for _ in range(count)]
        days = [
            datetime(1995, 1, 1) + timedelta(day) for day in rng.sample(range(rng.choice([count + 9, 9000])), count)
        ]
        ids = [f"{number:0{rng.randint(1, 4)}d}" for number in range(count)]
        rows = [
            [name, at % 2, unit.format(f"{amount:,.{decimals}f}".translate(marks)), day.strftime(form)]
            for at, (name, amount, day) in enumerate(zip(ids, amounts, days, strict=True))
        ]
        text = rng.choice(["", "Export\n\n"]) + as_text([["id", "y", "x", "on"], *rows], separator)
        (desk.folder / "n.csv").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])))
        if command(*shlex.split(f"init {KEYS} --out site --force")):
            asked += 1
            assert "--de" in (question := desk.capsys.readouterr().err) or "--date-order" in question
            desk.init(f"--decimal {mark}" + f" --date-order {order}" * bool(order))
        records, places = desk.read(), np.argsort(ids)
        assert records.ids.tolist() == sorted(ids), text
        assert records.values["x"].tolist() == [amounts[at] for at in places], text
        assert moments(records.values["on"]) == [f"{days[at]:%Y-%m-%d}" for at in places], text
        assert yaml.safe_load((desk.folder / "site" / "mapping.yaml").read_text("utf-8"))["nodes"]["pinned"]
    assert 0 < asked < 40
