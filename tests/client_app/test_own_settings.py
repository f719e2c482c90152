"""What a real site decides for itself: its formats, its layout, and which of its examples train."""

import shutil

import pytest

from fedatlas.cli import main
from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.client_app.dp.data_rules import dataset_to_load
from fedatlas.errors import ConfigError, DataError
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.privacy.receipts import LedgerKey
from fedatlas.protocol.messages import Request, RequestHeader, RequestType
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings import allow_list
from tests.deploy_support import RealGrid, launch
from tests.task_support import WRITERS


def make_site(folder, kind, own="", **policy):
    WRITERS[kind](folder, 0, 30)
    (folder / "site.yaml").write_text(f"kind: {kind}\n{own}")
    (folder / "policy.yaml").write_text(Policy.default("data", 100, "record", **policy).text())
    Ledger(folder / "ledger.jsonl").create("data")
    return folder


def hello(folder, *overrides):
    settings = compose_settings(overrides).model_dump(mode="json")
    settings["privacy"].pop("open", None)  # or the site would only say what unit and δ it asks for
    header = RequestHeader(type=RequestType.HELLO, job="00000000", settings=settings)
    return DeployedSite(folder).reply_to(lambda: Request(header)).header


@pytest.mark.parametrize(
    ("kind", "setting", "place"),
    [
        ("interactions", "dataset.columns=[3,2]", "fedatlas init --edges FILE"),
        ("triples", "dataset.hide_names=0.9", "`hide_names` under `dataset` in its site.yaml"),
        ("images", "dataset.classes=2", "`classes` in the layout.yaml"),
        ("triples", "privacy.test_noise_seed=1", "It is for simulations"),
    ],
)
def test_an_unlisted_setting_is_refused_by_the_site_and_by_the_coordinator(tmp_path, caplog, kind, setting, place):
    (tmp_path / "site.yaml").write_text(f"kind: {kind}\n")  # with no other file, the check can have read none
    job, grid = (f"dataset={kind}", "privacy=dp", setting), RealGrid([tmp_path])
    assert hello(tmp_path, *job).failure.code == "refused"
    assert place in caplog.text
    with pytest.raises(ConfigError, match=place):
        launch([*job, f"output={tmp_path / 'run'}"], grid)
    assert grid.exchanges == []


@pytest.mark.parametrize("setting", ["fanout=3", "model.vote=2", "strategy.top_k=0.5", "privacy.clip=2"])
def test_a_setting_of_any_section_is_refused_until_it_is_listed(monkeypatch, setting):
    settings, key = compose_settings(["dataset=triples", "privacy=dp", setting]), setting.partition("=")[0]
    allow_list.refuse_unlisted(settings)
    monkeypatch.setattr(allow_list, "SERVER_MAY_SET", allow_list.SERVER_MAY_SET - {key})
    with pytest.raises(ConfigError, match=f"does not take {key} from the server"):
        allow_list.refuse_unlisted(settings)


def test_the_site_s_own_file_sets_what_the_server_may_not(tmp_path):
    folder = make_site(tmp_path, "images", "dataset: {side: 8, classes: [top, bottom]}\n")
    spec = hello(folder, "dataset=images", "privacy=dp").info.spec
    assert (spec.image, spec.num_classes) == ((3, 8, 8), 2)
    (folder / "site.yaml").write_text("kind: images\ndataset: {sdie: 8}\n")
    with pytest.raises(ConfigError, match="yaml: dataset: unknown key 'sdie'"):
        DeployedSite(folder).check()


def test_a_site_reads_its_files_at_start_up_and_alike_under_every_unit(tmp_path):
    folder = make_site(tmp_path, "triples")
    with pytest.raises(DataError, match="fedatlas init --edges"):
        DeployedSite(folder).check()
    jobs = [("dataset=triples", "privacy=dp", f"privacy.unit={unit}") for unit in ("site", "entity")]
    assert [hello(folder, *job).failure.code for job in jobs] == ["bad_data"] * 2
    assert main(["init", "--edges", str(folder), "--kind", "triples", "--out", str(folder)]) == 0
    DeployedSite(folder).check()
    assert all(hello(folder, *job).info for job in jobs)


def test_a_site_that_allows_runs_without_privacy_starts_without_pins(tmp_path):
    folder = make_site(tmp_path, "triples", unprotected=("off",))
    DeployedSite(folder).check()
    assert hello(folder, "dataset=triples").info


@pytest.mark.parametrize("kind", ["images", "tu"])
def test_a_private_split_follows_the_site_s_secret_and_not_the_seed(tmp_path, kind):
    own = "dataset: {classes: [top, middle]}" if kind == "images" else "dataset: {classes: [-1, 1], node_labels: [3]}"
    first = make_site(tmp_path / "first", kind, own)
    other = shutil.copytree(first, tmp_path / "other")

    def training(folder, seed):
        settings, host = compose_settings([f"dataset={kind}", "privacy=dp", f"seed={seed}"]), DeployedSite(folder)._host
        return host.load(*host.locate(dataset_to_load(settings), settings)).train.graph.ids.tolist()

    for folder, secret in ((first, "01"), (other, "02")):
        LedgerKey(secret=secret * 32).write(folder)
    assert training(first, 0) == training(first, 1) != training(other, 0)
    shutil.copy(first / LedgerKey.file_name, other)  # which is what a restore does
    assert training(other, 2) == training(first, 0)
