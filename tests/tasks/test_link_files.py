"""A link file is read rightly and the run says how, or the user is asked."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

import fedatlas
from fedatlas.cli import main
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.drafting.init import init_links
from fedatlas.drafting.links import source
from fedatlas.errors import DataError
from fedatlas.schema.names import Wanted
from fedatlas.schema.options import InitOptions
from fedatlas.schema.plain import read_plain
from fedatlas.settings.task_datasets import InteractionsSettings, LinkFormat
from tests.task_support import facts, messages, run, tastes, write_rows

_rng = np.random.default_rng(0)
NUMBERED_FACTS = _rng.integers(0, (30, 3, 30), (150, 3)).tolist()


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(kind, text, flags=None, **stated):
        """As a bare file with a run's settings, or else through a folder that `init` has written with `flags`."""
        (path := tmp_path / "a.txt").write_text(text)
        if flags is not None:
            init_links(InitOptions.given({"edges": path, **flags}), kind, path := tmp_path / "site", overwrite=True)
        return source._read_once(path, kind, LinkFormat(**stated), False, object())

    return read


def rows_of(file):
    order = np.argsort(file.times, kind="stable") if file.times is not None else slice(None)
    links = file.links[order]
    return [" ".join(filter(None, row)) for row in zip(links.heads, links.relations, links.tails, strict=True)]


@pytest.mark.parametrize(
    ("text", "stated"),
    [
        ("source,target,date,time\nb,c,2024-01-02,0900\na,b,2024-01-01,1700\nc,d,2024-01-02,1000\n", {}),
        ("src,dst,time,day\nc,d,1:00 PM,13/01/2024\nb,c,9:00 AM,13/01/2024\na,b,5:00 PM,12/01/2024\n", {}),
        ("c,d,2024-01-02,10:00\nb,c,2024-01-02,09:00\na,b,2024-01-01,17:00\n", {}),
        ("f,t,d,h\nc,d,2024-01-02,10\nb,c,2024-01-02,9\na,b,2024-01-01,17\n", {"columns": ["f", "t", "d+h"]}),
        ("source,target,time\nb,c,1706745600\na,b,1704067200000\nc,d,1706745601000\n", {}),
        ("source,target,time\nb,c,01022024\na,b,31012024\nc,d,15032024\n", {}),
        ("source,target,time\nb,c,01/02/2024\na,b,02/01/2024\nc,d,01/03/2024\n", {"date_order": "day-first"}),
        ("source,target,time\nb,c,010220240900\na,b,310120241405\nc,d,010220241000\n", {}),
        ("source,target,time\nb,c,'2024-02-01'\na,b,'2024-01-31'\nc,d,'2024-03-01'\n", {}),
        ("source;target;time\nb;c;1.344\na;b;417\nc;d;2.009\n", {"decimal": ","}),
        ("c::d::5::972601598\nb::c::1::972013517\na::b::2::971000000\n", {"separator": "::"}),
        ("source,target,time,features\nb,c,2,0.5,1,2\na,b,1,0.1,3,4\nc,d,3,-1.5,5,6\n", {}),
        ("source,target,time,features\nb,c,2,0.5,1,2\na,b,1,0.1,3,4\nc,d,3,-1.5,5,6\n", {"columns": [1, 2, 3]}),
        ("von,an,Schritt\nb,c,2\na,b,1\nc,d,3\n", {"columns": [1, 2, 3]}),
        ("sender,receiver,ts,source\na,b,1,web\nb,c,2,app\nc,d,3,app\n", {"columns": ["sender", "receiver", "ts"]}),
    ],
)
def test_events_come_in_their_true_order(read, text, stated):
    assert rows_of(read("events", text, **stated)) == ["a b", "b c", "c d"]
    flags = {key: value for key, value in stated.items() if key != "columns"}
    flags |= dict(zip(("source", "target", "edge_time"), stated.get("columns", ()), strict=False))
    assert rows_of(read("events", text, flags)) == ["a b", "b c", "c d"]


@pytest.mark.parametrize(
    ("kind", "text", "question"),
    [
        ("events", "sender,receiver,ts,source\na,b,1,web\n", "'dataset.columns=[sender,receiver,ts]'"),
        ("events", "source,target,date,timestamp\na,b,2024-01-01,2024-02-01 10:00\n", "'timestamp' or 'date'"),
        ("events", "source,target,sent on,time\na,b,2024-01-01,1700\n", '[source,target,"sent on+time"]'),
        ("events", "source,target,booked\na,b,2024-01-01\n", "'dataset.columns=[source,target,booked]'"),
        ("events", "source,target,time\na,b,01/02/2024\n", "--date-order"),
        ("events", "source,target,time\na,b,24/01/31\nb,c,24/02/01\n", "is open in"),
        ("events", lines((index, *row[:2], 10**9 + index) for index, row in enumerate(messages(20)[1:])), "counts the"),
        ("events", '"source","target","time"\n"1","a","b",5\n"2","b","c",6\n', "4 cells"),
        ("interactions", "user,user,item\na,b,c\n", "'user', 'user (2)' could be the user"),
        ("interactions", "1::40::1::975582258\n1::9::2::972013517\n", "If '::' parts the columns"),
        ("interactions", lines(([user, *range(2 + user % 5)] for user in range(20)), " "), "one pair or fact a row"),
        ("interactions", lines(([user, *_rng.permutation(40)[:8]] for user in range(20)), " "), "one pair a row"),
        ("interactions", lines((user, time % 5, item) for user, item, time in tastes()), "'dataset.columns=[1,3]'"),
        ("interactions", lines((f"2024-01-0{1 + time % 9}", user, item) for user, item, time in tastes()), "holds"),
        ("interactions", lines([("col1", "col2"), *(row[:2] for row in tastes())]), "cannot tell"),
        ("triples", "entity1,entity2,relation\naspirin,fever,treats\nflu,fever,causes\n", "cannot tell"),
        ("triples", lines([("e1", "r1", "e2"), *facts()]), "cannot tell"),
        ("triples", "150\n" + lines(((h, t, r) for h, r, t in NUMBERED_FACTS), " "), "'dataset.columns=[1,3,2]'"),
        ("triples", lines((r, h, t) for h, r, t in facts()), "'dataset.columns=[2,1,3]'"),
        ("triples", lines((f"n{h % 8}", f"n{t % 8}", f"r{h}") for h, _, t in NUMBERED_FACTS), "[1,3,2]"),
        ("triples", "<a> <b> <c> .\n<a> <b> broken\n", "line 2: '<a> <b> broken' is not a statement"),
    ],
    ids=lambda value: value[:30],
)
def test_a_doubt_is_asked_about(read, kind, text, question):
    with pytest.raises(DataError, match=re.escape(question)):
        read(kind, text)


@pytest.mark.parametrize(
    ("rows", "stated"),
    [
        (NUMBERED_FACTS, {}),
        ([(f"n{h % 8}", f"r{h}", f"n{t % 8}") for h, _, t in NUMBERED_FACTS], {}),
        ([("a", "type", "b"), ("c", "type", "b")], {"columns": [1, 2, 3]}),
        ([("source", "type", "object"), ("a", "b", "c")], {"columns": [1, 2, 3], "header": False}),
    ],
)
def test_plausible_facts_are_not_asked_about(read, rows, stated):
    assert rows_of(read("triples", lines(rows), **stated)) == lines(rows, " ").splitlines()


def test_numbered_columns_leave_a_header_out(read):
    text = "entity1,entity2,relation\naspirin,fever,treats\n"
    assert rows_of(read("triples", text, columns=[1, 3, 2])) == ["aspirin treats fever"]


def test_literals_of_n_triples_are_skipped_and_counted(read):
    file = read(
        "triples", '# rdf\n<a> <p> _:b1 .\n<a> <name> "x, \\"y\\" ."@en .\n_:b1 <p> <c> <graph> .\n<c> <n> "1"^^<i>.\n'
    )
    assert rows_of(file) == ["<a> <p> _:b1", "_:b1 <p> <c>"]
    assert re.search("line 3.*literal and no node in 2 facts", file.warnings[0])


def test_damaged_ids_and_an_unread_time_get_warnings(read):
    said = " ".join(read("events", "source,target,time\n1,2.0,1\n2,1.0,2\n").warnings)
    assert "'2.0' looks like '2'" in said
    with pytest.raises(DataError, match=r"rounded the id: '1.23E\+11'.*--as-written source.*fedatlas init --edges"):
        read("events", "source,target,time\n1,2,1\n1.23E+11,1,3\n")
    assert rows_of(read("events", "source,target,time\n1.23E+11,1,3\n", {"as_written": "source"})) == ["1.23E+11 1"]
    file = read("interactions", "customer_id,product_id,order_date\n1,1.0,2024-01-01\n")
    (warning,) = file.warnings
    assert file.times is None and "'dataset.columns=[customer_id,product_id,order_date]'" in warning


@pytest.mark.parametrize(
    ("kind", "text", "warning"),
    [
        ("interactions", "user,item\na,18 4 3\nb,7\n", "looks like a list, and is read as one id: '18 4 3'"),
        ("events", "from,to,time\na@x.org,b@x.org;c@x.org,1\n", "looks like a list"),
        ("triples", "head,relation,tail\na,treats,b\nb,TREATS,c\n", "'TREATS' looks like 'treats'"),
        ("triples", "head,relation,tail\nab,r,c\nａｂ,r,c\n", "'ａｂ' looks like 'ab'"),
    ],
)
def test_lists_and_other_spellings_of_a_name_get_warnings(read, kind, text, warning):
    (said,) = read(kind, text).warnings
    assert warning in said


EVENTS = [(f"a{step % 7}", f"b{step % 5}", 1_700_000_000 + step) for step in range(60)]


def test_events_of_two_exports_that_overlap_count_once(read):
    text = lines([("source", "target", "time"), *EVENTS[:40], *EVENTS[20:]])
    file = read("events", text)
    assert rows_of(file) == [f"{source} {target}" for source, target, _ in EVENTS]
    assert "Passed over as 20 repeated rows" in " ".join(file.notes)
    assert len(read("events", text, {"repeats": "keep"}).links) == 80
    assert len(read("events", lines([*EVENTS, EVENTS[3]])).links) == 61


def test_an_event_s_copy_is_known_by_its_id(read):
    text = "event_id,source,target,time,size\ne1,a,b,1,5\ne2,a,b,1,5\ne1,a,b,1,5\n"
    assert rows_of(read("events", text)) == ["a b", "a b"]
    with pytest.raises(DataError, match=r"'e1' comes again, with another 'size'.*give --repeats last"):
        read("events", text + "e1,a,b,1,6\n")


def test_many_scattered_copies_of_events_are_asked_about(read):
    text = lines(row for step, event in enumerate(EVENTS) for row in [event] * (1 + (step % 4 == 0)))
    with pytest.raises(DataError, match=r"--repeats first\. .* give --repeats keep"):
        read("events", text)
    assert len(read("events", text, {"repeats": "first"}).links) == 60


def test_a_word_far_down_a_list_is_no_header(tmp_path):
    words = ["ant", "bee", "cat", "dog", "book", "eel"]
    assert (
        read_plain(write_rows(tmp_path / "c.csv", zip(words)), [Wanted("item", ("book",))]).texts("item").tolist()
        == words
    )


def test_each_format_gives_the_same_site(tmp_path):
    names, rows = ("user", "item", "time"), tastes(6)
    records = [dict(zip(names, row, strict=True)) for row in rows]
    (tmp_path / "json").mkdir()
    (tmp_path / "json" / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    parquet.write_to_dataset(pa.Table.from_pylist(records), tmp_path / "parts", partition_cols=["user"])
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    clean, *others = (
        sources.load_site(InteractionsSettings(kind="interactions", name="a", path=path), Place(0, 1, 0, tmp_path))
        for path in (
            write_rows(tmp_path / "a.csv", [names, *rows]),
            *(tmp_path / one for one in ("json", "parts", "a.xlsx")),
        )
    )
    for other in others:
        assert other.test.graph.terms.names == clean.test.graph.terms.names
        np.testing.assert_array_equal(other.test.links.stacked(), clean.test.links.stacked())


def test_a_run_says_what_it_took_and_its_model_keeps_the_format(tmp_path):
    rows = [(source, target, f"{1 + time // 10:02}/03/2024") for source, target, time in messages(200)[1:]]
    (tmp_path / "a.dat").write_text(lines([*rows, ("p1", "P1", "20/03/2024")], "::"))
    done = run(
        tmp_path, "dataset=events", f"dataset.path={tmp_path / 'a.dat'}", "dataset.separator=::", "sites=2", "rounds=1"
    )
    said = " ".join(done.results.notes)
    assert re.search(r"201 rows of a.dat, with column 1 as the source \(\d+ values\)", said)
    assert "column 3 as the time (2024-03-01 to 2024-03-20, day-first)" in said
    assert "Found 61 nodes and 201 events." in said and "'P1' looks like 'p1'" in said
    (tmp_path / "new.dat").write_text(lines(rows[:50], "::"))
    assert len(fedatlas.load(done.folder / "sites" / "a-1").suggest(tmp_path / "new.dat"))


def test_check_reads_links_as_a_run_would(tmp_path, capsys):
    file = write_rows(tmp_path / "site" / "triples.csv", [("head", "relation", "tail"), *facts(), facts()[0]])
    (file.parent / "site.yaml").write_text("kind: triples\n")
    for words in ([file], [file.parent], ["dataset=triples", f"dataset.path={file}"]):
        assert main(["check", *map(str, words), "--strict"]) == 0
        assert "Found 104 terms, 2 relations and 384 facts. The other 1 of the rows" in capsys.readouterr().out
    write_rows(file, [("a", "", "1"), ("b", "c", "soon"), ("c", "d", "2"), ("c", "d", "3")])
    assert main(["check", str(file)]) == 2 and "--kind" in capsys.readouterr().err
    assert main(["check", str(file), "--kind", "events", "dataset.columns=[1,2,3]"]) == 1
    assert re.search(r"(?s)line 1.*target is blank.*line 2.*Not a.*2 errors", capsys.readouterr().out)
