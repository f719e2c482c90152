"""A benchmark prints what this code measures on this data with these settings, and nothing else."""

import importlib
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import journal as journal_module
from benchmarks import kept
from benchmarks.journal import BENCHMARKS, Journal, data_paths
from fedatlas import package
from fedatlas.server_app.compose import compose_settings

COMMANDS = sorted(file.stem for file in BENCHMARKS.glob("*.py") if "def main()" in file.read_text())
COMMANDS.append("speed.__main__")
READING_DATA = [
    name
    for name in COMMANDS
    if name not in ("drill", "link_growth", "graph_features", "seeds", "serving", "stacks", "tables_reading")
]
SOURCES = ("models/base.py", "conf/config.yaml", "benchmarks/accuracy.py", "conf/tuned/cora/feddk.yaml")


def call(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    importlib.import_module(f"benchmarks.{name}").main()


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A stand-in for the source, which a test may edit."""
    folder = tmp_path / "checkout"
    for name in SOURCES:
        write(folder / name, "first")
    product = {name: folder / name for name in package.app_files().keys() & SOURCES}
    monkeypatch.setattr(journal_module, "package", SimpleNamespace(app_files=lambda: product))
    monkeypatch.setattr(journal_module, "BENCHMARKS", folder / "benchmarks")
    monkeypatch.setattr(journal_module, "metadata", SimpleNamespace(distributions=list))
    return folder


@pytest.fixture
def count(tmp_path, checkout):
    """Starts a benchmark whose result is the number of measurements made so far."""
    write(tmp_path / "data/set/raw/rows.csv", "1,2")
    made = []

    def measure(scratch):
        made.append(scratch)
        return len(made)

    def start(settings="same", data="data"):
        return Journal(tmp_path / "out", tmp_path / data).kept("count", settings, [tmp_path / data / "set"], measure)

    return start


def test_a_result_is_reused_wherever_the_same_data_lies(tmp_path, count):
    shutil.copytree(tmp_path / "data", tmp_path / "moved")
    assert [count(), count(), count(data="moved")] == [1, 1, 1]


def test_other_settings_are_measured_and_both_results_kept(count):
    assert [count(), count("other"), count(), count("other")] == [1, 2, 1, 2]


@pytest.mark.parametrize("name", SOURCES[:-1])
def test_edited_code_is_measured_again(checkout, count, name):
    assert count() == 1
    write(checkout / name, "later")
    assert count() == 2


def test_another_version_of_a_library_is_measured_again(monkeypatch, count):
    for number in (1, 2):
        installed = [SimpleNamespace(name="torch", version=number)]
        monkeypatch.setattr(journal_module, "metadata", SimpleNamespace(distributions=installed.copy))
        assert count() == number


def test_tuning_does_not_void_its_own_results(checkout, count):
    assert count() == 1
    write(checkout / "conf/tuned/cora/feddk.yaml", "later")
    assert count() == 1


@pytest.mark.parametrize("name", ["rows.csv", "more.csv"])
def test_edited_data_is_measured_again(tmp_path, count, name):
    assert count() == 1
    write(tmp_path / "data/set/raw" / name, "1,3")
    assert count() == 2


def test_a_kept_result_does_not_stand_in_for_missing_data(tmp_path, count):
    count()
    shutil.rmtree(tmp_path / "data/set")
    with pytest.raises(SystemExit, match=r"Missing data: .*data/set\."):
        count()


@pytest.mark.parametrize("name", ["checkout/models/base.py", "rows.csv"])
def test_an_edit_during_a_measurement_keeps_nothing(tmp_path, checkout, name):
    write(data := tmp_path / "rows.csv", "first")
    with pytest.raises(SystemExit, match="changed while measuring"):
        Journal(tmp_path / "out", tmp_path).kept("edit", 0, [data], lambda _: write(tmp_path / name, "later"))
    assert not (tmp_path / "out").exists()


def test_a_run_is_known_by_its_composed_settings_and_its_files(tmp_path, checkout):
    def write_graph(nodes):
        raw = tmp_path / "ogbn_arxiv" / "raw"
        raw.mkdir(parents=True, exist_ok=True)
        ring = np.arange(nodes)
        tables = {"node-feat": np.eye(2)[ring % 2], "node-label": ring % 2, "edge": np.c_[ring, np.roll(ring, 1)]}
        for name, rows in tables.items():
            np.savetxt(raw / f"{name}.csv.gz", rows, "%d", ",")

    def run(*more):
        job = ["dataset=ogbn-arxiv", "dataset.download=false", "strategy=fedadam", "sites=1", "rounds=1", *more]
        return Journal(tmp_path / "out", tmp_path).run(job)

    with pytest.raises(SystemExit, match=r"missing node-feat\.csv\.gz"):
        run()
    write_graph(50)
    first = run()
    assert run("seed=0") == first  # a new run would have a job id of its own
    assert run("dataset.split=[0.6,0.2,0.2]").sites[0].examples == 30
    write_graph(100)
    assert (first.sites[0].examples, run().sites[0].examples) == (10, 20)


@pytest.mark.parametrize(
    ("dataset", "names"),
    [("families", []), ("synthetic", []), ("umls", ["UMLS"]), ("platforms", ["MovieLens-small", "FilmTrust"])],
)
def test_the_files_of_a_dataset(tmp_path, dataset, names):
    settings = compose_settings([f"dataset={dataset}", "strategy=fedadam"])
    assert data_paths(settings.dataset, tmp_path) == [tmp_path / one for one in names]


def test_joining_measures_again_for_another_seed_case_or_table(tmp_path, monkeypatch, checkout):
    made = []
    monkeypatch.setattr(kept, "run_case", lambda *arguments: made.append(arguments) or len(made))
    journal = Journal(tmp_path / "out", tmp_path)
    write(tmp_path / "AMLSim/nodes.csv", "first")
    runs = [("AMLSim", 0), ("AMLSim", 1), ("AMLSim-8", 0), ("AMLSim", 0)]
    assert [kept.kept_case(journal, *run) for run in runs] == [1, 2, 3, 1]
    write(tmp_path / "AMLSim/nodes.csv", "later")
    assert kept.kept_case(journal, "AMLSim", 0) == 4


def test_joining_names_its_missing_tables_before_it_prints_anything(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit, match=r"AMLSim.*tolokers"):
        call(monkeypatch, "kept", "--data-root", tmp_path, "--journal", tmp_path / "out")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("name", READING_DATA)
def test_a_missing_folder_is_refused(tmp_path, monkeypatch, capsys, name):
    with pytest.raises(SystemExit, match="2"):
        # Were the folder let through, --help would end the command with 0 before it ran.
        call(monkeypatch, name, "--data-root", tmp_path / "no-such-folder", "--help")
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"there is no folder {tmp_path / 'no-such-folder'}" in printed.err


@pytest.mark.parametrize("name", COMMANDS)
def test_every_benchmark_starts(monkeypatch, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        call(monkeypatch, name, "--help")
    assert capsys.readouterr().out.startswith("usage:")
