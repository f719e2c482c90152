"""The policy of a new site: its unit, its size, and the columns that it confirms."""

import re
import shutil

import pytest

from fedatlas.client_app.deployed_site import DeployedSite
from fedatlas.deploy.demo import provision_demo
from fedatlas.errors import FedAtlasError
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.testing.runs import QUICK
from tests.consortium_support import does, refuses
from tests.deploy_support import RealGrid, launch

NODES = """format_version: 1
label: {name: fraud, classes: ["0", "1"], positive: "1"}
columns:
- {name: age, type: number}
- {name: "town, or city", type: number}
- {name: rank, type: number, role: relational}
"""


@pytest.fixture
def site(tmp_path):
    does("provision", "--server", "fed.example.org", "--sites", "north", "--out", tmp_path / "kits")
    return tmp_path / "kits/sites/north/site"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    provision_demo(kits := tmp_path_factory.mktemp("demo") / "kits", accounts=150)
    return kits


def policy_of(site):
    return read_policy(policy_file(site))


def test_a_kit_trains_nothing_until_the_site_declares_its_size(site):
    assert "Give --size" in refuses("privacy", "init", site)
    assert "fedatlas init" in refuses("privacy", "init", site, "--size", 100)
    (site / "schema.yaml").write_text(f"{NODES}entitiy: true\n")
    assert "entitiy" in refuses("privacy", "init", site, "--size", 100)
    assert not policy_file(site).exists() and not (site / "ledger.jsonl").exists()
    (site / "schema.yaml").write_text(NODES)
    with pytest.raises(FedAtlasError, match="privacy init SITE_DIR --size N"):
        DeployedSite(site).check()
    does("privacy", "init", site, "--size", 200_000)
    policy = policy_of(site)
    assert (policy.dataset, policy.declared_size, policy.delta, policy.colluders) == ("north", 200_000, 1e-7, "half")


def test_a_new_policy_allows_the_schemas_unit_and_no_weaker_one(demo, site):
    transfers = (demo / "sites/bank-1/site/schema.yaml").read_text()
    for schema, unit in [(NODES, "node"), (f"{NODES}entity: true\n", "entity"), (transfers, "transaction")]:
        (site / "schema.yaml").write_text(schema)
        does("privacy", "init", site, "--size", 100)
        assert (policy_of(site).weakest_unit, policy_of(site).units[0]) == (unit, "site")
        policy_file(site).unlink()


def test_only_the_columns_that_the_site_names_are_confirmed(site):
    (site / "schema.yaml").write_text(NODES)
    said = does("privacy", "init", site, "--size", 100)
    assert "shared training: 'age', 'town, or city'." in said and "fedatlas privacy confirm" in said
    for name in ("rank", "agee"):
        assert "is not a column to confirm" in refuses("privacy", "confirm", site, "age", name)
    assert policy_of(site).own_columns == ()
    assert "not confirmed" not in does("privacy", "confirm", site)
    assert policy_of(site).own_columns == ("age", "town, or city")
    assert "shared training: 'age'." in does("privacy", "confirm", site, "town, or city")
    assert policy_of(site).own_columns == ("town, or city",)


def test_a_policy_outside_its_folder_is_never_passed_over_and_an_upgrade_moves_it(site):
    does("privacy", "init", site, "--size", 100, "--units", "site")
    content = (inside := policy_file(site)).read_bytes()
    shutil.move(inside, site)
    assert "Move" in refuses("status", site)
    inside.parent.rmdir()  # as an earlier release made the kit
    does("status", site)
    assert "Moved the policy" in does("upgrade", site.parent)
    assert policy_file(site) == inside and inside.read_bytes() == content


def test_the_demos_sites_take_the_command_of_the_coordinators_guide(demo, tmp_path):
    guide, sites = (demo / "coordinator/README.md").read_text(), sorted(demo.glob("sites/*/site"))
    overrides = re.search(r'overrides="(.*?) output=', guide)[1].split()
    short = ("rounds=2", "privacy.tuning_steps=2", *QUICK, f"output={tmp_path / 'run'}")
    results = launch(["dataset=tables", *overrides, *short], RealGrid(sites)).results
    assert (results.privacy["unit"], results.privacy["colluders"], results.failures) == ("transaction", "half", [])
    assert all(policy_of(site).own_columns for site in sites)
