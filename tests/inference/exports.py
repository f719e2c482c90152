"""One generated clinic's history, exported on any day as each kind of data, with a model trained on day 180."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import fedatlas
from tests.across_support import does
from tests.tables_support import run_tables

TRAINED, NEXT_MONTH = 180, 210
ENDS = ("--source", "who", "--target", "other", "--edge-time", "time")
OPTIONS = {
    "accounts": ("--id", "person", "--label", "bad", *ENDS),
    "log": ("--label", "bad", *ENDS, "--predict", "edges", "--label-delay", "3d"),
    "typed": ("--id", "person", "--node-type", "kind", "--edge-type", "relation", "--label", "bad", *ENDS),
    "database": ("--label", "visit.bad", "--as-of", "visit.time", "--label-delay", "3d"),
}


def stamp(day):
    return str(np.datetime64("2024-01-01") + day)


def _events(rng, count, joined):
    """In the order of time, each with two people who have joined by then."""
    minutes = np.sort(rng.choice(NEXT_MONTH * 1440, count, replace=False))
    who, other = (rng.random((2, count)) * np.searchsorted(joined, minutes / 1440)).astype(int)
    times = pd.Series(np.datetime64("2024-01-01T00:00") + minutes).dt.strftime("%Y-%m-%d %H:%M")
    amounts, ways = rng.lognormal(4, 1, count).round(2), rng.choice(["0742", "5411", "5812"], count)
    events = pd.DataFrame({"time": times, "who": who, "other": other, "amount": amounts, "way_code": ways})
    return events.assign(who=events.who.map("{:05d}".format), other=events.other.map("{:05d}".format))


def exported(kind, day):
    """The tables by name, as text. The last weeks' labels are not known yet."""
    rng = np.random.default_rng(0)
    joined = np.sort(rng.uniform(-600, NEXT_MONTH, 400))
    ages = rng.integers(18, 90, len(joined))
    people = pd.DataFrame({"person": [f"{n:05d}" for n in range(len(joined))], "age": ages.astype(str)})
    people = people.assign(
        bad=np.where(joined < day - 30, (ages + rng.normal(0, 15, 400) > 75).astype(int).astype(str), "")
    )
    people = people[joined < day]
    events, visits = _events(rng, 2400, joined), _events(rng, 800, joined)
    for table in (events, visits):
        bad = (table.amount * rng.lognormal(0, 0.6, len(table)) > 200).astype(int).astype(str)
        table["bad"] = bad.where(table.time < stamp(day - 10), "")
    events, visits = (table[table.time < stamp(day)].astype(str) for table in (events, visits))
    if kind == "log":
        return {"edges": events.assign(tx_id=[f"T{7 * n}" for n in events.index])}
    events = events.drop(columns="bad")
    if kind == "accounts":
        return {"nodes": people, "edges": events}
    if kind == "typed":
        drugs = pd.DataFrame({"person": [f"drug{n}" for n in range(300)], "kind": "drug", "age": "", "bad": ""})
        given = visits.drop(columns="bad").assign(other=[f"drug{n % 300}" for n in visits.index], relation="given")
        edges = pd.concat([events.assign(relation="met"), given]).sort_values("time", ignore_index=True)
        return {"nodes": pd.concat([people.assign(kind="patient"), drugs], ignore_index=True), "edges": edges}
    events, visits = (one.drop(columns="other").rename(columns={"who": "person"}) for one in (events, visits))
    return {"person": people.drop(columns="bad"), "visit": visits.assign(visit_id=visits.index), "lab": events}


def written(folder, kind, tables):
    """The options of `init` and `predict` that name these tables."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    if kind == "database":
        return ["--tables", folder]
    return [word for name in tables for word in (f"--{name}", folder / f"{name}.csv")]


class Trained(NamedTuple):
    kind: str
    site: object
    folder: object
    model: fedatlas.Model

    @property
    def events(self):
        """The name of the table with most rows."""
        return "lab" if self.kind == "database" else "edges"

    def next_month(self):
        return exported(self.kind, NEXT_MONTH)

    def predict(self, tables, **options):
        return self.model.predict(**({"tables": tables} if self.kind == "database" else tables), **options)


def trained(folder, kind):
    files = written(folder / "data", kind, exported(kind, TRAINED))
    does("init", *files, *OPTIONS[kind], "--public", "way_code", "--out", folder / "site")
    run = run_tables(folder, [folder / "site"], "sites=1", "model=trees", "compare_alone=false", "report=true")
    return Trained(kind, folder / "site", run.folder / "sites/site", fedatlas.load(run.folder / "sites/site"))
