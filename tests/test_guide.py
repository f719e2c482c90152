"""The guides' commands, as they stand in them, on smaller banks and with fewer rounds."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.tables_support import command, few_trees, read_csv

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL))


def follow(page, **smaller):
    with few_trees():
        for line in blocks(page, "sh").replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line)
            if program == "cp":
                subprocess.run([program, *words], check=True)
                continue
            assert program == "fedatlas"
            assert command(*words, *smaller.get(words[0], [])) == 0, line


def test_the_guide_goes_from_files_to_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("your-data.md", generate=["--accounts", "400"], run=["rounds=10"])
    names = {}
    exec(blocks("your-data.md", "python"), names)

    scores = read_csv(Path("scores.csv"))
    assert [row["id"] for row in scores] == [row["account"] for row in read_csv(Path("demo/bank-1/accounts.csv"))]
    assert scores == read_csv(Path("tomorrow.csv"))
    assert {row["known_label"] for row in read_csv(Path("alerts.csv"))} == {""}
    assert [float(row["score"]) for row in scores] == names["scores"].scores.tolist()
    assert "Does joining help bank-1?" in Path("runs/demo/sites/bank-1/report.html").read_text(encoding="utf-8")


def test_the_guide_goes_from_a_log_to_alerts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("your-log.md", generate=["--banks", "3", "--transactions", "3000"], run=["rounds=6", "across.cells=4096"])
    scores = read_csv(Path("scores.csv"))
    own = [row for row in read_csv(Path("demo/transactions.csv")) if "001" in (row["From Bank"], row["To Bank"])]
    assert len(scores) == len(own)
    assert {row["prediction"] for row in scores} == {"0", "1"}
    assert [bool(row["reason_1"]) for row in read_csv(Path("alerts.csv"))] == [True] * 50
    assert "Does joining help 001?" in Path("runs/log/sites/001/report.html").read_text(encoding="utf-8")


def test_the_guide_goes_from_hospital_tables_to_private_predictions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow("your-patients.md", generate=["--patients", "150"], run=["rounds=5", "privacy.tuning_steps=5"])
    visits = read_csv(Path("omop/hospital-1/visit_occurrence.csv"))
    assert [row["id"] for row in read_csv(Path("readmission.csv"))] == [row["visit_occurrence_id"] for row in visits]
    assert "at δ = 1e-05 for adding, removing or changing one person" in capsys.readouterr().out
    assert "Does joining help hospital-1?" in Path("runs/omop/sites/hospital-1/report.html").read_text(encoding="utf-8")
