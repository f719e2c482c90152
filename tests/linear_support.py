"""Linear solvers with no run around them, and generated patients at several hospitals."""

import numpy as np
import pandas as pd
from scipy import special

from fedatlas.privacy.accounting import gaussian_noise
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.dataset import DataSpec
from fedatlas.solvers import build_linear_solver
from tests.deploy_support import launch
from tests.tables_support import command

EVERY_ROW = ("dataset.train_share=0.99999", "dataset.val_share=0")


def solver_of(target, outputs, *overrides, inputs=4):
    job = ["dataset=tables", "dataset.sites=[site]", "model=linear", f"task={target}"]
    spec = DataSpec(num_features=inputs, num_classes=outputs, tree_inputs=inputs, target=target)
    return build_linear_solver(compose_settings([*job, *overrides]), spec)


def fitted(solver, sites, epsilon=None, rng=None, rounds=12):
    values = solver.start()
    for _ in range(rounds):
        state = solver.state(values)
        if epsilon:
            parts = [solver.contributions(state, rows) for rows in sites]
            sums = sum(part.clipped_sum(1).numpy() for part in parts)
            sums += rng.normal(0, gaussian_noise(epsilon, 1e-5) * rounds**0.5 * parts[0].diameter, len(sums))
        else:
            sums = solver.sums(state, sites).sum(axis=0)
        solver.take(values, sums.astype(np.float32).astype(np.float64), len(sites))
    return solver.state(values)


def slopes_and_errors(solver, state):
    free, blocks = solver.family.intercepts, list(solver.estimates(state))
    assert all(one.converged for one in blocks)
    variances = [np.max([matrix.diagonal()[free:] for matrix in one.covariances], axis=0) for one in blocks]
    return np.concatenate([one.values[free:] for one in blocks]), np.concatenate(variances) ** 0.5


def patients(seed, count=400):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"p{seed}-{number}" for number in range(count)]})
    table["age"], table["smoker"] = rng.integers(40, 90, count), rng.choice(["yes", "no"], count)
    table["stage"] = rng.choice(["early", "late", "middle"], count)
    risk = 0.06 * (table.age - 65) + 0.7 * (table.smoker == "yes") + 1.2 * (table.stage == "late") - 1
    return table.assign(ill=(rng.random(count) < special.expit(risk)).astype(int))


def hospitals_of(root, tables, *options):
    folders = [root / f"h{number}" for number in range(len(tables))]
    for folder, table in zip(folders, tables, strict=True):
        folder.mkdir()
        table.to_csv(folder / "patients.csv", index=False)
        agreed = () if folder == folders[0] else ("--schema", folders[0] / "schema.yaml")
        assert (
            command("init", "--nodes", folder / "patients.csv", "--id", "id", *options, *agreed, "--out", folder) == 0
        )
    return folders


def linear_run(output, folders, *overrides):
    sites = f"dataset.sites=[{','.join(map(str, folders))}]"
    job = ["dataset=tables", sites, "model=linear", "compare_alone=false", "report=false"]
    return launch([*job, *overrides, f"output={output}"], None)


def coefficients(run):
    return pd.read_csv(next(run.folder.glob("sites/*/coefficients.csv"))).set_index(["column", "change"])
