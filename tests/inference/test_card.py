"""The card's figures and words, for every kind of data."""

import re
from html import unescape

import fedatlas
from tests.across_support import does, write_rows
from tests.inference.exports import TRAINED, exported
from tests.tables_support import run_tables


def card_of(model, folder):
    """Its text, and the rows of its tables."""
    model.write_card(folder / "card.html")
    page = (folder / "card.html").read_text(encoding="utf-8").rpartition("</style>")[2]

    def text(markup):
        return unescape(re.sub(r"<svg.*?</svg>|<[^>]*>", "", markup, flags=re.S))

    rows = re.findall("<tr>(.*?)</tr>", page, re.S)
    return text(page), [list(map(text, re.findall("<t[dh][^>]*>(.*?)</t[dh]>", row, re.S))) for row in rows]


def test_it_counts_each_tables_own_rows_and_blanks(clinic, tmp_path):
    tables, (text, rows) = exported(clinic.kind, TRAINED), card_of(clinic.model, tmp_path)
    if clinic.kind == "typed":
        kinds = {"type": tables["nodes"].kind, "relation": tables["edges"].relation}
        counts = {f"{kind} '{name}'": n for kind, cells in kinds.items() for name, n in cells.value_counts().items()}
    else:
        names = {"nodes": "node table", "edges": "edge table"}
        counts = {names.get(name, f"table '{name}'"): len(table) for name, table in tables.items()}
    assert dict(re.findall(r"The ([^.]*?) had ([\d,]+) rows", text)) == {name: f"{n:,}" for name, n in counts.items()}
    blanks = [row[3] for row in rows if row[0] in ("age", "amount") and len(row) == 6]
    assert blanks and set(blanks) == {"0%"}
    (tested,) = (int(row[1]) for row in rows if row[0] == "Test")
    assert sum(int(row[1]) for row in rows if re.match(r"\S*(age|amount): ", row[0])) in (tested, 2 * tested)
    example = {"accounts": "account", "log": "transaction", "typed": "patient", "database": "row of 'visit'"}
    assert f"scores each {example[clinic.kind]} for" in text
    if clinic.kind in ("typed", "database"):
        assert not re.search("account|transaction|counterpart", text, re.I)


def test_it_gives_no_ranking_score_from_one_positive(tmp_path):
    rows = [
        [f"p{n}", n % 50, f"2024-{1 + n // 30:02d}-{1 + n % 28:02d}", int(n < 200 and n % 50 > 40)] for n in range(300)
    ]
    rows[-1][-1] = 1
    nodes = write_rows(tmp_path / "people.csv", [["id", "age", "seen", "ill"], *rows])
    options = ("--id", "id", "--label", "ill", "--label-time", "seen", "--keep", "age")
    does("init", "--nodes", nodes, *options, "--out", tmp_path / "site")
    job = ("sites=1", "model=trees", "compare_alone=false", "dataset.cutoffs=[2024-05-15,2024-08-15]")
    text, table = card_of(
        fedatlas.load(run_tables(tmp_path, [tmp_path / "site"], *job).folder / "sites/site"), tmp_path
    )
    assert ["Test", "1"] in [row[::2] for row in table] and "scores each row for" in text
    header = next(row for row in table if "ROC AUC" in row)
    models = [row for row in table if len(row) == len(header) and row[2] in ("yes", "no")]
    assert models and not any(re.search(r"\d", cell) for row in models for cell in row[4:])
    assert not any(re.search(r"\d", row[2]) for row in table if row[0].startswith(("age: ", "2024-")))
    assert "too few labels to score it" in text
