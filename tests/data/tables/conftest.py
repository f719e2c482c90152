"""A folder in which a test writes small files, runs `fedatlas init`, and reads the result."""

import shlex

import pytest

from fedatlas.datasets.loading import load_examples
from fedatlas.datasets.opening import read_folder
from tests.tables_support import as_text, command

KEYS = "--nodes n.csv --id id --label y"


class Desk:
    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys

    def write(self, name, rows, separator=","):
        (self.folder / name).write_text(rows if isinstance(rows, str) else as_text(rows, separator), "utf-8")

    def column(self, cells, separator=",", name="x"):
        rows = [[f"n{number:03d}", number % 2, cell] for number, cell in enumerate(cells)]
        self.write("n.csv", [["id", "y", name], *rows], separator)

    def edges(self, cells, name="x"):
        self.column([1, 2, 4])
        self.write("e.csv", [["s", "t", name], *(["n000", "n001", cell] for cell in cells)])

    def says(self, words, status=0):
        self.capsys.readouterr()
        assert command(*shlex.split(words)) == status
        return "".join(self.capsys.readouterr())

    def init(self, options="", status=0, keys=KEYS):
        return self.says(f"init {keys} {options} --out site --force", status)

    def read(self):
        return self.examples().records()[0]

    def examples(self, **options):
        return load_examples(self.folder / "site", *read_folder(self.folder / "site"), **options)

    def values(self, name="x"):
        return [None if value != value else value for value in self.read().values[name].tolist()]


@pytest.fixture
def desk(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path, capsys)
