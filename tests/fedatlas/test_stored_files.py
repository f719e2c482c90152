"""A file that holds rows or ids is named as data, and only its owner can enter a run's folder."""

import os
import shutil

import pytest

import fedatlas
from fedatlas.protocol.messages import RequestType
from fedatlas.testing.runs import QUICK, WatchedGrid, small_run
from tests import across_support, hospital_support, serving_support, task_support
from tests.deploy_support import OPEN_POLICY, RealGrid, kill_after, killed_run
from tests.task_support import listed

MARKER = "MARKER"


def holders(*folders):
    """The names of the files under `folders` that hold a marked id."""
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return {file.name for file in files if MARKER.encode() in file.read_bytes()}


def link_sites(folder, kind):
    """Every name that is not public is marked."""
    sites = [folder / "west", folder / "east"]
    for seed, site in enumerate(sites):
        if kind == "events":
            header, *rows = task_support.messages(300, seed)
            hospital_support.written(
                site, events=[header, *([f"{MARKER}{a}", f"{MARKER}{b}", *more] for a, b, *more in rows)]
            )
            continue
        (header, *rows), public = (hospital_support.ratings if kind == "interactions" else hospital_support.facts)(seed)
        rows = [[cell.replace("u", MARKER) for cell in row] for row in rows]
        hospital_support.written(
            site, **{kind: [header, *rows], "catalogue" if kind == "interactions" else "vocabulary": public}
        )
    return sites


def link_run(folder, kind):
    sites = link_sites(folder, kind)
    run = task_support.run(folder, f"dataset={kind}", listed(sites), "strategy=fedavg", "rounds=2", "report=true")
    return run, run.folder / "sites" / "west", sites[0]


@pytest.mark.parametrize("kind", ["interactions", "triples", "events"])
def test_a_link_site_keeps_its_names_out_of_its_model(tmp_path, kind):
    run, kept, _ = link_run(tmp_path, kind)
    assert holders(run.folder) - {"matches.csv"} == {"links.data.safetensors"}
    assert MARKER in str(fedatlas.load(kept).suggest(top=1).columns())


@pytest.mark.parametrize("kind", ["interactions", "events"])
def test_a_link_model_scores_new_files_without_its_links(tmp_path, kind):
    _, kept, site = link_run(tmp_path, kind)
    alone = fedatlas.load(shutil.copy(kept / "model.safetensors", tmp_path))
    assert alone.suggest(site).to_pandas().equals(fedatlas.load(kept).suggest(site).to_pandas())
    with pytest.raises(fedatlas.DataError, match=r"copy links\.data\.safetensors"):
        alone.suggest()


def test_a_model_with_terms_of_its_own_needs_its_own_links(tmp_path):
    run, kept, _ = link_run(tmp_path, "triples")
    shutil.copy(run.folder / "sites" / "east" / "links.data.safetensors", kept)
    with pytest.raises(fedatlas.DataError, match="belongs to another model"):
        fedatlas.load(kept)
    (kept / "links.data.safetensors").unlink()
    with pytest.raises(fedatlas.DataError, match="copy that along"):
        fedatlas.load(kept)


def test_of_tables_only_the_predictions_hold_ids(tmp_path):
    sites = []
    for seed in range(2):
        tables = hospital_support.hospital_rows(60, seed)
        nodes, edges = (
            [
                [f"{MARKER}{cell}" if str(cell)[1:2].isdigit() and str(cell)[0] in "pv" else cell for cell in row]
                for row in rows
            ]
            for rows in tables
        )
        agreed = ("--schema", sites[0] / "schema.yaml") if sites else ()
        sites.append(hospital_support.make_hospital(tmp_path / f"h{seed}", nodes, edges, *agreed))
    run = task_support.run(tmp_path, "dataset=tables", listed(sites), "rounds=2", "report=true")
    assert holders(run.folder) == {"predictions.csv"}


def test_real_banks_keep_each_others_ids_only_in_files_named_as_data(tmp_path):
    header, *rows = [row[:-1] for row in (serving_support.HEADER, *serving_support.arrivals(1, 200))]
    rows = [[row[0], row[1], MARKER + row[2], row[3], MARKER + row[4], *row[5:]] for row in rows]
    codes = dict(zip(across_support.BANKS, ("B0", "B1", "B2"), strict=True))
    exports = {
        bank: ([header, *(row for row in rows if code in (row[1], row[3]))], ("--own", code))
        for bank, code in codes.items()
    }
    options = (*serving_support.ENDS_IN_PARTS, *serving_support.LOG[:-4], "--repeats=keep")
    sites = across_support.enrol_banks(tmp_path, exports, options, **OPEN_POLICY, across=("summaries",))
    for site in sites:
        banks = (f"--bank={bank}={code}" for bank, code in codes.items())
        across_support.does("site", "pin", site, *(one / "identity.pub" for one in sites), *banks)
    job = ("across.edges=summaries", "rounds=2", "compare_alone=false")
    run = across_support.log_run(tmp_path / "run", sites, *job, grid=RealGrid(sites))
    assert holders(run.folder, sites[0] / "runs") == {"across.data.safetensors", "state.data.safetensors"}
    assert open_to_others(sites[0] / "runs" / run.results.job) == []


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    return [path for path in (folder, *folder.rglob("[!.]*")) if path.stat().st_mode & 0o077]


def test_a_run_folder_is_its_owners_alone(tmp_path, open_umask):
    assert open_to_others(small_run(tmp_path, "report=true").folder) == []
    (tmp_path / "empty").mkdir()
    job = ("dataset=families", "dataset.nodes=60", "sites=2", "rounds=4", "checkpoint_every=1", *QUICK)
    stopped = killed_run(tmp_path / "empty", WatchedGrid(2, kill_after(0, RequestType.TRAIN, 3)), *job)
    assert open_to_others(stopped) == []
    assert all(file.name.endswith(".data.safetensors") for file in (stopped / "checkpoints").iterdir())
