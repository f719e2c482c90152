"""The manual's tutorials and worked examples, with their commands as they stand, on less data and fewer rounds."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.tables_support import command, few_trees, read_csv

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text_of(page, section=None):
    text = (DOCS / page).read_text(encoding="utf-8")
    return text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text


def blocks(text, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))


def follow(text, **smaller):
    """`smaller` has more words for a command, by its name."""
    exec(blocks(text, "python"), {})
    with few_trees():
        for line in blocks(text, "sh").replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line)
            if program == "cp":
                subprocess.run([program, *words], check=True)
                continue
            assert program == "fedatlas"
            assert command(*words, *smaller.get(words[0], [])) == 0, line


def link_to(data_root, name):
    if not (data_root / name).is_dir():
        pytest.skip(f"needs the dataset {name}")
    Path(name).symlink_to(data_root / name)


def report_of(site):
    return Path(site, "report.html").read_text(encoding="utf-8")


def test_the_tutorial_goes_from_a_database_to_risky_loans(data_root, capsys):
    link_to(data_root, "Berka")
    follow(text_of("tutorial-database.md"), run=["rounds=6", "compare_alone=false"])
    assert "76 positive ('1'), 606 negative ('0')" in capsys.readouterr().out
    loans = {row["loan_id"]: row for row in read_csv(Path("Berka/loan.csv"))}
    risky = [loans[row["id"]] for row in read_csv(Path("risky.csv"))]
    assert [(loan["region"], loan["date"][:4]) for loan in risky] == [("Prague", "1998")] * 5
    assert "Prague" in report_of("runs/berka/sites/Prague") and "Prague" in Path("card.html").read_text("utf-8")


def test_the_tutorial_goes_from_a_log_to_alerts():
    smaller = {"generate": ["--banks", "3", "--transactions", "3000"], "run": ["rounds=6", "across.cells=4096"]}
    follow(text_of("tutorial-log.md"), **smaller)
    scores = read_csv(Path("scores.csv"))
    own = [row for row in read_csv(Path("demo/transactions.csv")) if "001" in (row["From Bank"], row["To Bank"])]
    assert len(scores) == len(own)
    assert {row["prediction"] for row in scores} == {"0", "1"}
    assert [bool(row["reason_1"]) for row in read_csv(Path("alerts.csv"))] == [True] * 50
    assert "Does joining help 001?" in report_of("runs/log/sites/001")


def test_the_tutorial_goes_from_a_trial_to_a_table_for_a_paper(data_root, capsys):
    link_to(data_root, "IST")
    text = text_of("tutorial-hospital.md")
    follow(text.replace("seed=0,1,2", "seed=0"), run=["compare_alone=false"])
    assert "71.09 (12.07)" in capsys.readouterr().out and "71.09 (12.07)" in text
    (age,) = (row for row in read_csv(Path("runs/cox/sites/poland/coefficients.csv")) if row["column"] == "AGE")
    assert " | ".join(f"{float(age[f'hazard_ratio{end}']):.3f}" for end in ("", "_low", "_high")) in text
    assert json.loads(Path("australia.json").read_text())["model"]["c_index"][0] == pytest.approx(0.773, abs=0.02)
    assert len(read_csv(Path("risks.csv"))) == len(read_csv(Path("poland.csv")))
    assert re.findall(r"privacy=(\w+)", Path("table.tex").read_text()) == ["off", "dp"]


def test_the_example_goes_from_accounts_to_scores():
    follow(text_of("linked-data.md", "Nodes and edges"), generate=["--accounts", "400"], run=["rounds=10"])
    accounts = read_csv(Path("demo/bank-1/accounts.csv"))
    assert [row["id"] for row in read_csv(Path("scores.csv"))] == [row["account"] for row in accounts]
    assert {row["known_label"] for row in read_csv(Path("alerts.csv"))} == {""}
    assert "Does joining help bank-1?" in report_of("runs/demo/sites/bank-1")


def test_the_example_goes_from_a_typed_graph_to_private_predictions(capsys):
    smaller = {"generate": ["--patients", "150"], "run": ["rounds=5", "privacy.tuning_steps=5"]}
    follow(text_of("linked-data.md", "Typed graphs"), **smaller)
    visits = read_csv(Path("omop/hospital-1/visit_occurrence.csv"))
    assert [row["id"] for row in read_csv(Path("readmission.csv"))] == [row["visit_occurrence_id"] for row in visits]
    assert "at δ = 1e-05 for adding, removing or changing one person" in capsys.readouterr().out
    assert "Does joining help hospital-1?" in report_of("runs/omop/sites/hospital-1")
