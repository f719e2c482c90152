"""The same as-of aggregates by featuretools and by FedAtlas. Give the Python of an environment that has featuretools.

python -m benchmarks.peers.featuretools_run /path/to/python [ROWS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

#: featuretools's names, and ours.
AGGREGATES = {"mean": "mean", "min": "least", "max": "greatest"}
COLUMNS = ("amount", "balance")


def theirs(folder: Path) -> None:
    """This runs in the other environment. Reading the files is not timed."""
    import featuretools  # type: ignore[import-not-found]
    import pandas as pd

    customers = pd.read_csv(folder / "customer.csv", parse_dates=["asked"])
    payments = pd.read_csv(folder / "payment.csv", parse_dates=["time"], usecols=["customer_id", "time", *COLUMNS])
    tables = featuretools.EntitySet()
    tables.add_dataframe(customers[["customer_id"]].copy(), "customer", index="customer_id")
    tables.add_dataframe(payments, "payment", index="row", make_index=True, time_index="time")
    tables.add_relationship("customer", "customer_id", "payment", "customer_id")
    started = time.process_time()
    values, _ = featuretools.dfs(
        entityset=tables,
        target_dataframe_name="customer",
        cutoff_time=customers[["customer_id", "asked"]].rename(columns={"asked": "time"}),
        include_cutoff_time=False,
        agg_primitives=list(AGGREGATES),
        trans_primitives=[],
    )
    print(time.process_time() - started)
    names = [f"{name.upper()}(payment.{column})" for column in COLUMNS for name in AGGREGATES]
    np.save(folder / "theirs.npy", values.sort_index()[names].to_numpy(float).T)


def compare(python: str, rows: int) -> None:
    from benchmarks.across import quietly
    from benchmarks.databases import write_generated
    from fedatlas.datasets.loading import load_examples
    from fedatlas.datasets.opening import read_folder
    from fedatlas.features.aggregates import Aggregator
    from fedatlas.schema.layout import Feature

    with tempfile.TemporaryDirectory() as scratch:
        write_generated(folder := Path(scratch), rows)
        quietly("init", "--tables", folder, "--label", "left", "--as-of", "asked", "--out", folder / "site")
        site = load_examples(folder / "site", *read_folder(folder / "site"))
        features = [
            Feature.checked({"path": ["payment.customer_id"], "column": column, "aggregate": name})
            for column in COLUMNS
            for name in AGGREGATES.values()
        ]
        started = time.process_time()
        values = list(map(Aggregator(site.database, site.examples).values, features))
        own = time.process_time() - started
        other = float(subprocess.check_output([python, "-W", "ignore", __file__, "--theirs", folder]))
        np.testing.assert_allclose(values, np.load(folder / "theirs.npy"), rtol=1e-9)
    print(
        f"{rows:,} rows, equal results: featuretools {other:.1f} CPU s, ours {own:.3f}, {other / own:,.0f} times less."
    )


if __name__ == "__main__":
    if sys.argv[1] == "--theirs":
        theirs(Path(sys.argv[2]))
    else:
        compare(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 100_000)
