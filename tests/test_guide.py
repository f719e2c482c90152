"""The guide's commands, as they stand in it, on smaller banks and with fewer rounds."""

import re
import shlex
from pathlib import Path

from tests.tables_support import command, few_trees, read_csv

GUIDE = (Path(__file__).parents[1] / "docs" / "your-data.md").read_text(encoding="utf-8")
SMALLER = {"generate": ["--accounts", "400"], "run": ["rounds=10"]}


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL))


def test_the_guide_goes_from_files_to_scores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with few_trees():
        for line in blocks("sh").replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line)
            assert program == "fedatlas"
            assert command(*words, *SMALLER.get(words[0], [])) == 0, line
    names = {}
    exec(blocks("python"), names)

    scores = read_csv(Path("scores.csv"))
    assert [row["id"] for row in scores] == [row["account"] for row in read_csv(Path("demo/bank-1/accounts.csv"))]
    assert scores == read_csv(Path("tomorrow.csv"))
    assert [float(row["score"]) for row in scores] == names["scores"].scores.tolist()
    assert "Does joining help bank-1?" in Path("runs/demo/sites/bank-1/report.html").read_text(encoding="utf-8")
