"""A label means what it says, or `init` asks. The same holds for a node table and for a database."""

import shlex

import numpy as np
import pytest

from fedatlas.data.graph import Place
from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.source import load_site
from fedatlas.settings.tables import TablesSettings
from tests.tables_support import as_text, command, run_tables, site_data

FORMS = {"nodes": "--nodes {} --id id", "database": "--tables {}"}


@pytest.fixture(params=FORMS)
def init(request, tmp_path, capsys):
    """From the label's values, which are repeated in turn, to the exit status and what `init` said."""

    def run(values, options="", out="site"):
        ages = np.random.default_rng(0).integers(20, 90, 120)
        rows = [[f"p{row}", age, values[row % len(values)]] for row, age in enumerate(ages)]
        (file := tmp_path / out / "people.csv").parent.mkdir(exist_ok=True)
        file.write_text(as_text([["id", "age", "y"], *rows]))
        words = shlex.split(f"{FORMS[request.param].format(file)} --label y {options} --force")
        return command("init", *words, "--out", tmp_path / out), "".join(capsys.readouterr())

    return run


def labels_in(folder, count):
    """Those of the first rows, and None for one that is in no split."""
    data = site_data(folder)
    splits = (data.train, data.val, data.test)
    found = {name: label for one in splits for name, label in zip(one.graph.ids[one.nodes], one.labels, strict=True)}
    return [found[f"p{row}"].tolist() if f"p{row}" in found else None for row in range(count)]


@pytest.mark.parametrize(
    ("yes", "no"),
    [("1", "0"), ("1.0", "0.0"), ("Y", "N"), ("true", "false"), ("1", "-1"), ("+1", "-1"), ("Positive", "Negative")],
)
def test_yes_is_positive_even_where_it_is_the_commoner(yes, no, init, tmp_path):
    assert init([yes, yes, yes, no])[0] == 0
    assert labels_in(tmp_path / "site", 4) == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("yes", "no", "unknown"),
    [
        ("1", "0", "-1"),
        ("1", "-1", "0"),
        ("+1", "-1", "0"),
        ("1", "0", "9"),
        ("1", "0", "-99"),
        ("Y", "N", "U"),
        ("illicit", "licit", "unknown"),
        ("fraud", "clean", "Not reviewed"),
    ],
)
def test_a_value_that_may_mean_unknown_is_asked_about(yes, no, unknown, init, tmp_path):
    values, answer = [yes, no, no, unknown], f"--unlabelled={shlex.quote(unknown)}"
    for options in ("", f"--positive {yes}"):
        status, said = init(values, options)
        assert status == 2 and answer in said and "--type y=category" in said
    assert init(values, answer)[0] == 0
    assert labels_in(tmp_path / "site", 4) == [1, 0, 0, None]
    assert init(values, "--type y=category")[0] == 0
    assert len(read_folder(tmp_path / "site")[0].label.classes) == 3


@pytest.mark.parametrize("values", ["0 1 2", "-2 -1 0 1 2", "6 7 8 9", "low middle high"])
def test_plain_classes_are_not_asked_about(values, init):
    assert init(values.split())[0] == 0


@pytest.mark.parametrize("code", ["-1", "-999", "9999"])
def test_a_code_among_amounts_is_asked_about(code, init, tmp_path):
    values = [code, *range(14)]
    status, said = init(values, "--task regression")
    assert status == 2 and f"--unlabelled={code}" in said
    assert init(values, "--task regression --type y=number")[0] == 0
    assert "112 amounts from 0 to 13" in init(values, f"--task regression --unlabelled={code}")[1]
    assert init(values[1:], "--task regression")[0] == 0


@pytest.mark.parametrize("empty", ["[]", "[ ]", "{}", "()", "None", "set()", "character(0)", "['none']"])
def test_an_empty_list_is_no_label_and_a_blank_is_unknown(empty, init, tmp_path):
    assert init(["a,b", "['b']", empty, ""], "--label-separator ,")[0] == 0
    assert labels_in(tmp_path / "site", 4) == [[1, 1], [0, 1], [0, 0], None]


def test_several_values_make_one_positive_class_at_every_site(init, tmp_path):
    options = "--positive b --positive d"
    assert init("abcd", options)[0] == 0
    assert init("dcab", f"{options} --schema {tmp_path}/site/schema.yaml", out="other")[0] == 0
    assert (labels_in(tmp_path / "site", 4), labels_in(tmp_path / "other", 4)) == ([0, 1, 0, 1], [1, 0, 0, 1])


def test_a_later_site_with_its_own_codes_is_asked_too(init, tmp_path):
    assert init(["ill", "well", "well"])[0] == 0
    options = f"--schema {tmp_path}/site/schema.yaml --positive 1"
    status, said = init([1, -1, 0], options, out="other")
    assert status == 2 and "--unlabelled=-1 or --unlabelled=0" in said
    assert init([1, -1, 0], f"{options} --unlabelled 0", out="other")[0] == 0
    assert labels_in(tmp_path / "other", 3) == [1, 0, None]


def test_a_run_says_how_it_took_the_labels_and_under_privacy_only_logs_it(init, tmp_path):
    assert init(["yes", "no", "no", ""])[0] == 0
    counts = "Labels of 'y': 30 positive ('yes'), 60 negative ('no'); 30 unknown."
    run = run_tables(tmp_path, [tmp_path / "site"], "sites=2", "rounds=1", "compare_alone=false", "model=linear")
    assert run.results.notes.count(counts) == 1
    private = load_site(TablesSettings(sites=(str(tmp_path / "site"),)).protecting("site"), Place(0, 1, 0, tmp_path))
    assert (counts in private.site_warnings, counts in private.site_notes) == (True, False)


def test_blanks_are_a_class_only_if_that_is_said(init, tmp_path):
    status, said = init(["x", "", "", "?"])
    assert status == 2 and "--unlisted 0" in said
    assert init(["x", "", "", "open"], "--unlisted ok --unlabelled open")[0] == 0
    assert labels_in(tmp_path / "site", 4) == [1, 0, 0, None]
    assert init(["a,b", "b", ""], "--label-separator , --unlisted none")[0] == 0
    assert labels_in(tmp_path / "site", 3) == [[1, 1], [0, 1], [0, 0]]


@pytest.mark.parametrize("both", ["a b;c", "[a b, c]", '["a b","c"]', "['a b' 'c']", '{"a b",c}', "('c', 'a b')"])
def test_a_list_in_brackets_is_parted_whatever_the_separator(both, init, tmp_path):
    assert init([both, "c", "[]"], "--label-separator ;")[0] == 0
    assert read_folder(tmp_path / "site")[0].label.classes == ("a b", "c")
    assert labels_in(tmp_path / "site", 3) == [[1, 1], [0, 1], [0, 0]]


def test_a_later_site_none_of_whose_labels_is_the_schemas_is_stopped(init, tmp_path):
    assert init(["a,b", "b", "none"], "--label-separator ,")[0] == 0
    options = f"--label-separator , --schema {tmp_path}/site/schema.yaml"
    for values, more, status in ((["x,y", "y"], "", 1), (["x,y", "y"], "--as-written y", 0), (["x,a", "y"], "", 0)):
        assert init(values, f"{options} {more}", out="other")[0] == 0
        assert command("check", tmp_path / "other") == status
