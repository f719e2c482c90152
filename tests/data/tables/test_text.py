"""The encoding that a file is read in, and what `init` says and pins."""

import gzip
import io
import sys

import pytest
import yaml

from tests.tables_support import KEYS, as_text, bank_rows, changed, command, refusal, site_data, write_tables

NODES, EDGES = bank_rows()
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WESTERN = ["café", "Müller", "España", "Hélène", "São João", "Søren", "città", "12€", "£40", "O’Brien", "Größe"]
CHINESE = ["北京", "是", "2024年1月3日", "\ufeff上海"]
CASES = [
    *((encoding, word) for encoding in UNICODE for word in ("plain", "Łódź 上海 😀")),
    *(("cp1252", word) for word in WESTERN),
    *(("gb18030", word) for word in CHINESE),
]


def written(folder, cells, encoding):
    """A table whose ids end in the cells, after twenty rows of ASCII."""
    rows = (f"n{number} {cell},{number % 2},{number % 7}" for number, cell in enumerate([*"x" * 20, *cells]))
    (folder / "t.csv").write_bytes("\n".join(["id,a,b", *rows]).encode(encoding))
    return folder / "t.csv"


def read(file, *options):
    """The cells that `written` was given, as a site made from the file has them, and the pinned encoding."""
    site = file.parent / "site"
    assert command("init", "--nodes", file, "--id", "id", "--label", "a", *options, "--out", site) == 0
    cells = {name.partition(" ")[2] for name in site_data(site).test.graph.ids} - {"x"}
    return cells, yaml.safe_load((site / "mapping.yaml").read_bytes())["nodes"]["encoding"]


@pytest.mark.parametrize(("encoding", "word"), CASES)
def test_a_file_reads_as_it_was_written(encoding, word, tmp_path):
    assert read(written(tmp_path, [word] * 200, encoding)) == ({word}, encoding.removesuffix("-sig"))


@pytest.mark.parametrize(("encoding", "word"), [("utf-8", "é"), ("cp1252", "é"), ("cp1252", "€"), ("gb18030", "北京")])
def test_one_letter_at_the_end_of_a_large_file_decides(encoding, word, tmp_path):
    path = written(tmp_path, [*["Smith" * 2000] * 200, word], encoding)
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    assert word in read(path)[0]


@pytest.mark.parametrize("shift", range(3))
def test_utf8_is_known_wherever_the_sample_cuts_a_letter(shift, tmp_path):
    assert read(written(tmp_path, ["é" * shift + "上海" * 50_000], "utf-8"))[1] == "utf-8"


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8", "utf-16"])
def test_a_stated_encoding_overrules_a_guess_and_yields_to_unicode(encoding, tmp_path):
    assert read(written(tmp_path, ["Łódź"], encoding), "--encoding", "cp1250") == ({"Łódź"}, encoding)


@pytest.mark.parametrize(("stated", "line"), [("utf-8", 23), ("shift_jis", 23), ("utf-16", 1)])
def test_a_stated_encoding_that_does_not_fit_is_refused(stated, line, tmp_path):
    said = refusal(written(tmp_path, ["Smith", "café", "Jones"], "cp1252"), "--encoding", stated)
    assert f"line {line}: this is not {stated} text" in said and "--encoding" in said


def test_a_guess_at_a_link_file_is_told(tmp_path, capsys):
    rows = [("user", "item"), *((f"u{number // 6}", f"Köln {number % 11}") for number in range(60))]
    (tmp_path / "t.csv").write_bytes(as_text(rows).encode("cp1252"))
    assert command("check", tmp_path / "t.csv") == 0
    assert "read as cp1252, which is a guess" in capsys.readouterr().out


def init(folder, town, encoding, *options):
    nodes = as_text(changed(NODES, "country", lambda _: town)).encode(encoding, "ignore")
    assert command("init", *write_tables(folder, nodes, EDGES), *KEYS, *options, "--out", folder / "site") == 0
    return yaml.safe_load((folder / "site" / "mapping.yaml").read_bytes())


@pytest.mark.parametrize(
    ("town", "encoding", "options"), [("Köln", "cp1252", ()), ("Łódź", "cp1250", ("--encoding", "windows-1250"))]
)
def test_init_shows_and_pins_the_encoding(town, encoding, options, tmp_path, capsys):
    mapping = init(tmp_path, town, encoding, *options)
    assert mapping["nodes"]["encoding"] == encoding
    assert mapping["edges"]["encoding"] == (encoding if options else "utf-8")  # it is all ASCII
    assert f"Read accounts.csv as {encoding}. It has '{town}'" in capsys.readouterr().out


def test_init_shows_letters_that_the_terminal_lacks(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    init(tmp_path, "Köln", "cp1252")
    assert rb"It has 'K\xf6ln'" in sys.stdout.buffer.getvalue()


def test_a_later_file_is_held_to_the_pinned_encoding(tmp_path, capsys):
    init(tmp_path, "Köln", "utf-8")
    (tmp_path / "accounts.csv").write_bytes((tmp_path / "accounts.csv").read_text("utf-8").encode("cp1252", "ignore"))
    assert command("check", tmp_path / "site") != 0
    assert "line 2: this is not utf-8 text" in "".join(capsys.readouterr())
