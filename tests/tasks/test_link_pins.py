"""`init` pins how a link file is read, and under privacy no row decides how another is."""

import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

import fedatlas
from fedatlas.cli import main
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.errors import DataError
from fedatlas.settings.run import DATASET_KINDS
from tests.task_support import facts, run, tastes, write_rows

HEADER = "user,item,time\n"
DAYS = "".join(f"ann,i{day},0{day}/0{9 - day}/2024\n" for day in range(1, 9))
PACKED = "".join(f"ann,i{day},{day}0120241405\n" for day in range(13, 30))
PAIRS = "".join(f"{user},{item},{time}\n" for user, item, time in tastes(4))
FACTS = "".join("\t".join(fact) + "\n" for fact in facts()[:40])


def links_of(file, kind="interactions", unit="entity", **stated):
    """By name, in the order in which they were put."""
    settings = DATASET_KINDS[kind](kind=kind, name=kind, path=str(file), split=(1, 0, 0), **stated)
    train = sources.load_site(settings.protecting(unit) if unit else settings, Place(0, 1, 0)).train
    names = train.graph.terms.names
    return [(names[head], names[tail]) for head, tail in zip(train.nodes, train.labels, strict=True)]


def pin(file, *flags, kind="interactions"):
    folder = file if file.is_dir() else file.parent
    return main(["init", "--edges", str(file), *flags, "--kind", kind, "--out", str(folder), "--force"])


@pytest.mark.parametrize(
    ("kind", "content", "decided"),
    [
        ("interactions", HEADER + DAYS + "bob,i1,13/01/2024\n", "order of day and month"),
        ("interactions", "user;item;time\nann;i1;1.500\nann;i2;2\nbob;i1;3,5\n", "decimal mark"),
        ("interactions", HEADER + PACKED, "clock_digits"),
        ("interactions", HEADER + "ann,i1,31012024\nann,i2,15022024\nann,i3,13032024\n", "time_type"),
        ("interactions", "user,item,day,clock\nann,i1,2024-01-02,09:00\nann,i2,2024-01-01,10:00\n", "columns"),
        ("interactions", PAIRS, "header, columns, separator"),
        ("interactions", (HEADER + "ann,é,1\n").encode() + "bob,é,2\n".encode("cp1252"), "cp1252"),
        ("triples", FACTS, "header, columns, separator"),
    ],
    ids=range(8),
)
def test_what_the_rows_decide_is_refused_until_it_is_pinned(tmp_path, kind, content, decided):
    (file := tmp_path / "a.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    as_found = links_of(file, kind, unit=None)
    with pytest.raises(DataError, match=f"(?s){decided}.*fedatlas init .* --kind {kind}"):
        links_of(file, kind)
    assert pin(file, kind=kind) == 0
    assert links_of(tmp_path, kind) == as_found


def test_once_pinned_a_row_cannot_turn_the_others_round(tmp_path):
    (file := tmp_path / "a.csv").write_text(HEADER + DAYS + "bob,i1,01/13/2024\n")
    month_first = links_of(file, unit=None)
    file.write_text(HEADER + DAYS + "bob,i1,13/01/2024\n")
    assert pin(file) == 0
    day_first = [link for link in links_of(tmp_path) if link[0] == "ann"]
    assert day_first != [link for link in month_first if link[0] == "ann"]
    file.write_text(HEADER + DAYS)
    assert links_of(tmp_path) == day_first
    file.write_text(HEADER + DAYS + "bob,i1,01/13/2024\n")
    with pytest.raises(DataError, match="Not a date"):
        links_of(tmp_path)


def test_once_pinned_a_row_that_looks_like_a_header_is_a_row(tmp_path):
    (file := tmp_path / "a.tsv").write_text(FACTS)
    assert pin(file, kind="triples") == 0
    before = links_of(tmp_path, "triples")
    file.write_text(FACTS + "tail\trelation\thead\n")
    assert set(links_of(tmp_path, "triples")) == {*before, ("tail", "head")}


@pytest.mark.parametrize(
    "times", [(3, 1, 2), (1700000003, 964982703, 1700000002), ("2024-03-01", "2024-01-02", "2024-02-01")]
)
def test_a_header_with_usual_names_and_plain_times_needs_no_pin(tmp_path, times):
    file = write_rows(tmp_path / "a.csv", [("userId", "movieId", "timestamp"), *zip("uuu", "abc", times, strict=True)])
    assert [item for _, item in links_of(file)] == ["b", "c", "a"]


def test_a_title_may_stand_above_the_header_but_no_row_may_take_its_place(tmp_path):
    (file := tmp_path / "a.csv").write_text(f"Export of ratings\n\n{HEADER}ann,i1,2\nann,i2,1\n")
    assert links_of(file) == [("ann", "i2"), ("ann", "i1")]
    file.write_text(f"{HEADER}ann,i1,2\nitem,user,time,x\nann,i2,1,\n")
    with pytest.raises(DataError, match="could be the header"):
        links_of(file)


def test_a_pin_keeps_what_was_stated_and_comes_before_a_run_s_settings(tmp_path):
    file = write_rows(tmp_path / "a.csv", [("what", "who", "when"), ("i1", "ann", 2), ("i2", "ann", 1)])
    assert pin(file) != 0 and not (tmp_path / "mapping.yaml").exists()
    assert pin(file, "--source", "who", "--target", "what", "--edge-time", "when") == 0
    assert links_of(tmp_path, columns=("when", "what")) == [("ann", "i2"), ("ann", "i1")]
    assert pin(file, "--source", "what", "--target", "who", "--edge-time", "when") == 0
    assert links_of(tmp_path) == [("i2", "ann"), ("i1", "ann")]


def test_each_file_of_a_folder_gets_its_own_pin(tmp_path):
    write_rows(tmp_path / "train.txt", facts()[:40], "\t")
    parquet.write_table(pa.table(list(zip(*facts()[40:50], strict=True)), ["s", "p", "o"]), tmp_path / "valid.parquet")
    with xlsxwriter.Workbook(tmp_path / "test.xlsx") as book:
        sheet = book.add_worksheet("facts")
        for row, fact in enumerate(facts()[50:60]):
            sheet.write_row(row, 0, fact)
    assert pin(tmp_path, "--source", "1", "--edge-type", "2", "--target", "3", kind="triples") == 0
    assert len(links_of(tmp_path, "triples")) == 40


def test_a_format_that_the_first_export_did_not_need_is_not_guessed_later(tmp_path):
    (file := tmp_path / "a.csv").write_text(HEADER + "ann,i1,2024-01-31\nann,i2,2024-02-01\n")
    assert pin(file) == 0
    file.write_text(HEADER + DAYS + "bob,i1,13/01/2024\n")
    with pytest.raises(DataError, match="Other rows decide the order of day and month"):
        links_of(tmp_path, unit=None)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--label", "time"], "--label does not go with --kind interactions"),
        (["--source", "user"], "give each of --source, --target once"),
        (["--source", "user", "--target", "user"], "named twice"),
        (["--no-header"], "as in --source USER --target ITEM --edge-time TIME"),
    ],
)
def test_init_refuses_flags_that_do_not_fit(tmp_path, capsys, flags, said):
    (file := tmp_path / "a.csv").write_text(HEADER + PAIRS)
    assert pin(file, *flags) != 0
    assert said in capsys.readouterr().err


def test_a_folder_from_init_is_checked_and_trained_on_and_its_model_reads_files_alike(tmp_path, capsys):
    rows, site = [(time, item, user) for user, item, time in tastes()], tmp_path / "site"
    file = write_rows(tmp_path / "export" / "a.csv", rows)
    write_rows(site / "catalogue.csv", [["item"], *([item] for item in sorted({row[1] for row in rows}))])
    flags = ["--source", "3", "--target", "2", "--edge-time", "1", "--kind", "interactions"]
    assert main(["init", "--edges", str(file), *flags, "--out", str(site)]) == main(["check", str(site)]) == 0
    assert capsys.readouterr().out.count("column 3 as the user") == 2
    with pytest.raises(DataError, match="use dataset=interactions"):
        links_of(site, "triples")
    done = run(tmp_path, "dataset=interactions", f"dataset.sites=[{site}]", "sites=1", "rounds=1")
    model, users = fedatlas.load(done.folder / "sites" / "site"), {row[2] for row in rows[:40]}
    assert model.saved.ensemble.spec.vocabulary[0] == len({row[1] for row in rows})
    named = [("user", "item"), *((user, item) for _, item, user in rows[:40])]
    for new in (rows[:40], named):
        assert set(model.suggest(write_rows(tmp_path / "new.csv", new)).table["user"]) == users


def test_a_model_reads_a_new_file_by_the_columns_that_were_pinned(tmp_path):
    rows = [(user, item, user[::-1]) for user, item, _ in tastes()]
    file = write_rows(tmp_path / "site" / "a.csv", [("who", "item", "user"), *rows])
    (file.parent / "site.yaml").write_text("# Ask Ann.\nthreads: 2\n")
    assert pin(file, "--source", "who", "--target", "item") == 0
    assert {"# Ask Ann.", "threads: 2", "kind: interactions"} <= {*(file.parent / "site.yaml").read_text().splitlines()}
    done = run(tmp_path, "dataset=interactions", f"dataset.sites=[{file.parent}]", "sites=1", "rounds=1")
    new = write_rows(tmp_path / "new.csv", [("who", "item", "user"), *rows[:40]])
    assert set(fedatlas.load(done.folder / "sites" / "site").suggest(new).table["user"]) == {
        row[0] for row in rows[:40]
    }
