"""Audit records, backups and restores, around whole runs in this process."""

import io
import json
import shutil
import zipfile

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedatlas.deploy.control import admitted_keys
from fedatlas.deploy.encryption import decrypted
from fedatlas.errors import ConfigError, RunError
from fedatlas.privacy import accounting, budget, receipts
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.protocol.messages import Reply, RequestType
from fedatlas.storage.audit import Audit
from fedatlas.storage.journal import Journal
from fedatlas.storage.records import CoordinatorRecords
from tests.consortium_support import (
    FINGERPRINT,
    NAMES,
    Desks,
    actions,
    ask_and_approve,
    change_policy,
    contents,
    does,
    fill,
    ledger,
    no_comparison,
    passphrase_in,
    read_out,
    refuses,
    spent,
)
from tests.deploy_support import JOB, PRIVATE, kill_after, killed_run, launch

pytestmark = pytest.mark.usefixtures("cheap_passphrases")

RUN = (*JOB, *PRIVATE, "rounds=3", "privacy.epsilon=2", "strategy=fedavg")
MASKED = ("privacy.aggregation=secure",)


class Banks(Desks):
    def run(self, name, *overrides, kits=None):
        return launch([*RUN, *overrides, f"output={self.coordinator / 'runs' / name}"], self.grid(kits=kits))

    def killed(self, name, tamper, *overrides):
        return killed_run(self.coordinator / "runs" / name, self.grid(tamper), *RUN, *overrides)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Three enrolled banks that have finished one run."""
    desks = Banks.enrolled(tmp_path_factory.mktemp("desks"))
    fill(desks.kits)
    with no_comparison(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_HOME", str(desks.coordinator / "state/flower"))
        desks.run("first", "runtime.operator='Duty officer'")
        yield desks.folder


@pytest.fixture
def desks(originals, tmp_path, monkeypatch):
    return Banks.copied(originals, tmp_path, monkeypatch)


def test_the_records_name_the_operator_and_each_key_and_are_signed(desks):
    *keys, signer, _ = FINGERPRINT.findall(does("consortium", "list", desks.coordinator))
    audit = Audit.read(run := desks.coordinator / "runs/first")
    assert (audit.operator, audit.site_keys) == ("Duty officer", {n: [key] for n, key in zip(NAMES, keys, strict=True)})
    assert f"Signed with the key {signer}, as line 5 of" in does("audit", run, "--fingerprint", signer)
    assert "not signed with the key" in refuses("audit", run, "--fingerprint", keys[0])
    assert "not here to check" not in (at_site := does("audit", desks.north / "site/runs/latest"))
    assert "Operator: Duty officer" in at_site and "signing key of north" in at_site
    for kit in (desks.coordinator, desks.north):
        assert "1 run(s) match their records, of which 1 are signed" in does("audit", kit)


def test_a_changed_record_or_journal_is_found(desks):
    def edited(values):
        return json.dumps(json.loads(original) | values)

    for kit, run, journal in [
        (desks.coordinator, desks.coordinator / "runs/first", CoordinatorRecords.of_kit(desks.coordinator).journal),
        (desks.north, (desks.north / "site/runs/latest").resolve(), Journal(desks.north / "site")),
    ]:
        original, lines = (run / "audit.json").read_text(), journal.path.read_text().splitlines(keepends=True)
        forged = Audit.read(run).model_copy(update={"participants": ["east"]})
        forged.sign(lambda *words, **more: Journal(desks.folder).add(Ed25519PrivateKey.generate(), *words, **more), run)
        for file, text, cause in [
            (run / "audit.json", edited({"operator": "Another"}), "changed after it was signed"),
            (run / "audit.json", edited({"signed": None}), "lost its signature"),
            (run / "audit.json", forged.model_dump_json(), "does not hold"),
            (journal.path, "".join(lines[:-1]), "does not hold"),
            (journal.path, "".join([lines[0], *lines[2:]]), "line 2: the chain breaks"),
            (journal.path, "".join(lines).replace("Duty", "Other"), "changed after it was signed"),
            (run / "results.json", "{}", "not as the record has them"),
        ]:
            before = file.read_bytes()
            file.write_text(text)
            assert cause in refuses("audit", run) and cause in refuses("audit", kit)
            file.write_bytes(before)
        journal.add(Ed25519PrivateKey.generate(), "site approved")
        assert "its owner's key did not sign" in refuses("audit", kit)


def test_data_and_models_are_for_their_owner_alone(desks):
    kept = [*desks.folder.glob("*/site/runs/*/*"), *desks.folder.glob("*/site/ledger.*")]
    kept += [*(desks.coordinator / "runs").rglob("*"), *(desks.coordinator / "state").rglob("*")]
    files = [file for file in kept if file.is_file() and file.suffix != ".lock" and file.name != ".lock"]
    assert {"model.safetensors", "predictions.csv", "metrics.jsonl", "receipts.db"} <= {file.name for file in files}
    assert [file for file in files if file.stat().st_mode & 0o077] == []
    assert {(desks.north / name).stat().st_mode & 0o777 for name in ("site", "data")} == {0o700}


def test_a_site_cannot_pass_for_one_that_was_removed(desks):
    does("consortium", "remove", desks.coordinator, "south")
    config = desks.west / "site/site.yaml"
    config.write_text(config.read_text().replace("name: west", "name: south"))
    run = desks.run("second", "sites=2", "rounds=1", "quorum=0.5")
    assert [site.name for site in run.results.sites] == Audit.read(run.folder).participants == ["north"]
    assert {(one.site, one.reason) for one in run.results.failures} == {
        ("west", "it has the key of west and calls itself south. Write `name: west` in its site.yaml")
    }


def test_a_key_that_is_replaced_during_a_job_is_in_its_record_too(desks):
    folder = desks.killed("second", kill_after(1, RequestType.TRAIN, 2), "runtime.operator=Night")
    (desks.north / "link/node.key").unlink()
    key, _ = ask_and_approve(desks.coordinator, desks.north, "--replace")
    audit = Audit.read(launch([f"resume={folder}", "runtime.operator=Day"], desks.grid()).folder)
    assert audit.site_keys["north"] == [*Audit.read(desks.coordinator / "runs/first").site_keys["north"], key]
    assert audit.operator == "Day" and "Night: run started" in does("audit", desks.coordinator)


def test_a_restored_site_trains_only_once_its_ledger_is_whole_again(desks):
    north, stale = desks.north, desks.record(desks.north).rename(desks.folder / "stale.json")
    desks.back_up(north)
    desks.run("second", *MASKED)
    whole = ledger(north).all
    desks.restore(north)
    assert len(ledger(north).all) < len(whole)
    does("predict", north / "site/runs/latest", north / "site", "--out", desks.folder / "scores.csv")
    with pytest.raises(ConfigError, match="north: the site was restored"):
        desks.run("refused")

    assert "made before the restore" in refuses("site", "reconcile", north, stale)
    assert "is the record of south" in refuses("site", "reconcile", north, desks.record(desks.south))
    values = json.loads((record := desks.record(north)).read_text())
    assert "noise" not in record.read_text()
    del values["account"]["receipts"][-1]
    stale.write_text(json.dumps(values))
    assert "changed after the coordinator signed it" in refuses("site", "reconcile", north, stale)

    for _ in range(2):
        does("site", "reconcile", north, record)
        assert ledger(north).all == whole
    assert not desks.run("third", *MASKED, "rounds=1").results.failures
    assert actions(north)[-5:] == ["backed up", "restored", "reconciled", "reconciled", "run finished"]
    does("audit", north)


@pytest.mark.parametrize("lost", [(RequestType.TRAIN, 3), (RequestType.JOIN, 0)])
def test_a_reply_that_was_lost_with_the_sites_disk_is_not_refunded(desks, lost):
    north = desks.north
    desks.back_up(north)
    folder = desks.killed("second", kill_after(0, *lost), *MASKED, "strategy=feddk")
    truly = spent(north)
    desks.restore(north)
    assert spent(north) < truly
    assert "its whole plan is charged" in does("site", "reconcile", north, desks.record(north))
    two_runs = accounting.Gaussian(accounting.gaussian_noise(2, 1e-5), 1, 2)
    assert truly <= spent(north) == pytest.approx(accounting.epsilon([two_runs], 1e-5), abs=0.02)
    before = ledger(north).all
    with pytest.raises((ConfigError, RunError), match="ended its part in this job"):
        launch([f"resume={folder}", "round_timeout=5"], desks.grid())
    assert ledger(north).all == before
    does("privacy", "ledger", north / "site", "--all")


def test_a_backup_holds_no_secret_of_a_job_and_a_restore_ends_the_open_ones(desks):
    folder = desks.killed("second", kill_after(1, RequestType.TRAIN, 2), *MASKED)
    assert list(desks.north.rglob("state*.safetensors")) and list(folder.glob("checkpoints/server.*"))
    for kit in (desks.north, desks.coordinator):
        file = desks.back_up(kit)
        assert file.stat().st_mode & 0o077 == 0
        names = zipfile.ZipFile(io.BytesIO(decrypted(file, passphrase_in(desks.folder)[1]))).namelist()
        arrays = {name.rpartition("/")[2] for name in names if name.endswith((".safetensors", "accounts.csv"))}
        assert arrays - {"shared-model.safetensors"} == {
            "model.safetensors" if kit == desks.north else "final.safetensors"
        }
    keys = contents(desks.coordinator / "keys")
    assert "runs/second was open, and has ended" in desks.restore(desks.coordinator)
    assert admitted_keys(desks.coordinator / "keys") == ({}, [])
    does("consortium", "readmit", desks.coordinator, *NAMES)
    assert contents(desks.coordinator / "keys") == keys
    with pytest.raises(ConfigError, match="the restore ended it"):
        launch([f"resume={folder}"], desks.grid())
    assert "of which 1 are signed" in does("audit", desks.coordinator)


def test_an_older_copy_that_is_put_back_by_hand_is_refused_too(desks):
    site, copy = desks.north / "site", desks.folder / "copy"
    folder = desks.killed("second", kill_after(2, RequestType.TRAIN, 1), *MASKED)
    shutil.copytree(site, copy, symlinks=True)
    launch([f"resume={folder}"], desks.grid())
    whole = ledger(desks.north).all
    shutil.rmtree(site)
    copy.rename(site)
    with pytest.raises(ConfigError, match="north: the site was restored"):
        desks.run("refused")
    (site / "coordinator.pub").unlink()
    assert "--fingerprint" in refuses("site", "reconcile", site, desks.record(desks.north))
    signer = read_out(does("consortium", "record", desks.coordinator, "north", "--out", desks.folder / "new.json"))
    does("site", "reconcile", site, desks.folder / "new.json", "--fingerprint", signer)
    assert ledger(desks.north).all == whole and not list(site.rglob("state*.safetensors"))


def test_a_restored_coordinator_catches_up_and_until_then_says_that_it_may_be_behind(desks):
    for kit in (desks.coordinator, desks.north, desks.south):
        desks.back_up(kit)
    desks.run("lost", "rounds=1")
    truly = spent(desks.north)
    desks.restore(desks.coordinator)
    does("consortium", "readmit", desks.coordinator, *NAMES)
    desks.restore(desks.north)
    assert "--lost-runs N" in refuses("site", "reconcile", desks.north, desks.record(desks.north))
    does("site", "reconcile", desks.north, desks.record(desks.north), "--lost-runs", 1)
    assert spent(desks.north) > max(truly, 8)

    desks.run("third", "rounds=1")
    whole = ledger(desks.south).all
    desks.restore(desks.south)
    does("site", "reconcile", desks.south, desks.record(desks.south))
    assert ledger(desks.south).all == whole


def test_receipts_that_do_not_open_are_not_passed_over(desks):
    desks.back_up(desks.north)
    (desks.north / "site/ledger.key").unlink()
    desks.run("second", "rounds=1")
    desks.restore(desks.north)
    assert "do not open" in refuses("site", "reconcile", desks.north, desks.record(desks.north))
    change_policy(desks.north, unprotected=("off",), across=("scores",))
    does("site", "reconcile", desks.north, desks.record(desks.north), "--lost-runs", 1)
    assert ledger(desks.north).disclosures() and not budget.claim_holds(ledger(desks.north), "transaction")
    assert not desks.run("third", "rounds=1").results.failures


def test_two_entries_that_are_alike_both_come_back(desks):
    site, book = desks.north / "site", CoordinatorRecords.of_kit(desks.coordinator).receipts
    desks.back_up(desks.north)
    for _ in range(2):
        with Ledger(site / LEDGER_FILE).appending() as entries:
            entries.all.append(entries.all[-1])
        book.answered("north", "", None, receipts.with_receipt(Reply(), site, book.mark("north")).header.receipt)
    desks.restore(desks.north)
    does("site", "reconcile", site, desks.record(desks.north))
    assert ledger(desks.north).all == entries.all
