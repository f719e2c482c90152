import hashlib
import json
import re
from html.parser import HTMLParser

import pytest

import fedatlas
from tests.across_support import does
from tests.release.pinned import first_release
from tests.tables_support import bank_rows, changed, command, make_site, read_csv, run_tables

MARKUP = """</title><script>alert(1)</script><img src="x" onerror='alert(2)'>"""


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.text += text

    @property
    def is_inert(self):
        fetched = [value for name, value in self.attributes if name in ("src", "href")]
        handlers = [name for name, _ in self.attributes if name.startswith("on")]
        return "script" not in self.tags and not handlers and all(one.startswith(("data:", "#")) for one in fetched)


def test_the_page_draws_each_alert_and_needs_no_network(bank, tmp_path):
    does("predict", bank.folder, bank.site, "--top", 7, "--page", tmp_path / "a.html", "--out", tmp_path / "a.csv")
    page = Page(tmp_path / "a.html")
    assert page.is_inert
    assert page.tags.count("article") == page.attributes.count(("role", "img")) == 7
    assert page.tags.count("circle") > 14
    assert all(row["reason_1"] in page.text for row in read_csv(tmp_path / "a.csv"))
    assert (tmp_path / "a.html").stat().st_mode & 0o077 == 0


def test_the_card_has_every_section_with_the_runs_own_figures(bank, tmp_path):
    does("card", bank.folder, "--out", tmp_path / "card.html")
    page, verdict = Page(tmp_path / "card.html"), json.loads((bank.folder / "verdict.json").read_text())
    assert re.findall("<h2>(.*?)</h2>", (tmp_path / "card.html").read_text(encoding="utf-8")) == [
        *("Data", "Split", "Baselines", "Calibration", "What drives the model"),
        *("Scores by segment", "Scores over time", "Privacy", "Limits", "Hashes"),
    ]
    assert page.is_inert
    assert all(f"{scores['test']:.3f}" in page.text for scores in verdict["models"].values())
    assert hashlib.sha256((bank.folder / "model.safetensors").read_bytes()).hexdigest() in page.text
    drivers = page.text.partition("What drives the model")[2].partition("Scores by segment")[0]
    assert "amount" in drivers


def test_the_card_takes_no_other_files_place(log, capsys):
    assert command("card", log.folder, "--out", log.folder / "model.safetensors") != 0
    assert "ends in .html" in capsys.readouterr().err


def test_users_text_stays_text(tmp_path):
    nodes, edges = bank_rows(120)
    nodes = changed(changed(nodes, "account", lambda cell: f"={cell}{MARKUP}"), "country", lambda cell: cell + MARKUP)
    for end in ("payer", "payee"):
        edges = changed(edges, end, lambda cell: f"={cell}{MARKUP}")
    nodes[0][2], edges[0][3] = f"=balance{MARKUP}", f"=amount{MARKUP}"
    site = make_site(tmp_path / "bank", nodes, edges)
    model = run_tables(tmp_path, [site], "sites=1", "report=true").folder / "sites/bank"
    does("predict", model, site, "--top", 20, "--page", tmp_path / "a.html", "--out", tmp_path / "a.csv")
    does("card", model, "--out", tmp_path / "card.html")
    for page in (Page(tmp_path / "a.html"), Page(tmp_path / "card.html")):
        assert page.is_inert
        assert MARKUP in page.text
    assert not any(cell.startswith("=") for row in read_csv(tmp_path / "a.csv") for cell in row.values())


@first_release
def test_a_released_model_gets_reasons_and_a_card(release, tmp_path, capsys):
    place = release.copy(tmp_path / "release")
    found = place / "finished/fedstar/sites/east"
    site = place / "sites" / found.name
    does("predict", found, site, "--top", 3, "--reasons", 1, "--out", tmp_path / "a.csv")
    assert all(row["reason_1"] for row in read_csv(tmp_path / "a.csv"))
    assert "Train again" in capsys.readouterr().err
    does("card", found, "--out", tmp_path / "card.html")
    assert f"{json.loads((found / 'verdict.json').read_text())['summary']}" in Page(tmp_path / "card.html").text
    with pytest.raises(fedatlas.ConfigError, match="Drift cannot be checked"):
        fedatlas.load(found).predict(site, strict=True)
