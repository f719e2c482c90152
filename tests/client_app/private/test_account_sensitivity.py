"""Under the units for accounts: a control on what shared training may read, and an audit of the noise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from fedatlas.data.graph import AccountRows, Graph, Place, SiteData, Split
from fedatlas.datasets import sources
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import plan_for
from fedatlas.settings.dataset import DataSpec
from tests.account_support import LATE, bank_lines, write_lines
from tests.client_app.private.test_sensitivity import DEEP, armed, epsilon_bound, moves
from tests.privacy_support import settings_for

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def settings_of(strategy, unit="account"):
    return settings_for(*DEEP, f"strategy={strategy}", f"privacy.unit={unit}", "dataset=banks", small=False)


def test_control_the_sites_own_rows_break_the_bounds(tmp_path):
    """In those, ages count from the end of the file, and a closed account becomes an outsider to its partners."""

    def unguarded(name, accounts, payments):
        folder = write_lines(tmp_path / name, accounts, payments)
        dataset = settings_for("dataset=tables", f"dataset.sites=[{folder}]", small=False).dataset
        data = sources.load_site(dataset.with_steady_split(), Place(0, 1, 0, tmp_path))
        every = np.ones(data.spec.num_features, bool)
        return replace(data, account_rows=AccountRows(every, data.train, data.val, data.test))

    accounts, payments = bank_lines(200)
    whole, settings = unguarded("whole", accounts, payments), settings_of("fedadam")
    assert moves(settings, whole, [unguarded("closed", accounts[1:], payments)])["update"] > 0.55
    assert moves(settings, whole, [unguarded("late", accounts, [*payments, LATE])])["update"] > 2.2


def audited_epsilon(unit, weakening):
    """Canary i acts on column i alone. A changed account turns one row round, and a transaction two."""
    canaries = 5000
    included = np.random.default_rng(0).random(canaries) < 0.5
    rows = sparse.diags_array(np.where(included, 1000, -1000).astype(np.float32))
    nodes = np.arange(canaries * (1 if unit == "account" else 2))
    split = Split(Graph(sparse.vstack([rows, rows], format="csr"), np.empty((2, 0), int)), nodes, 0 * nodes)
    spec = DataSpec(num_features=canaries, num_classes=2, num_own_features=0)
    data = SiteData("a", spec, *[split] * 3, account_rows=AccountRows(np.ones(canaries, bool), *[split] * 3))
    job = ("dataset=banks", "strategy=fedadam", f"privacy.unit={unit}", "privacy.epsilon=2", "rounds=1")
    settings = settings_for(*job, "model=gcn", "model.layers=1", "model.root=false", "model.head=false", small=False)
    plan = plan_for(settings)
    weakened = plan.allowances[0].model_copy(update={"noise": plan.allowances[0].noise / weakening})
    mechanism = GaussianMechanism(plan.model_copy(update={"allowances": (weakened,)}), 50, Noise.repeatable(unit))
    trainer, client = armed(settings, data, mechanism, spread=0)
    update = trainer.train(client, trainer.optimisers(), 1)[: 2 * canaries].view(canaries, 2)
    return epsilon_bound(included[(update[:, 0] - update[:, 1]).argsort()], 250)


@pytest.mark.parametrize("unit", ["account", "transaction"])
def test_a_canary_audit_passes_and_catches_a_quarter_of_the_noise(unit):
    assert 0.3 < audited_epsilon(unit, 1) < 2 < audited_epsilon(unit, 4)
