"""For each kind of data, two real sites' folders that differ in one unit. All of it is generated."""

import shutil

import numpy as np

from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.schema.definition import Schema
from fedatlas.settings.privacy import UNITS
from tests import hospital_support as hospital
from tests import task_support as made
from tests.tables_support import command

ACCOUNT_COLUMNS = ("id", "balance", "fraud", "known")
LOG_COLUMNS = ("time", "payer", "payee", "amount", "fraud")


def _days(count, first="2024-01-01"):
    return [str(np.datetime64(first) + day) for day in range(count)]


def accounts(folder, odd):
    """The odd account has the only fraud, the only early label, a wild balance and many transfers."""
    nodes, edges = [ACCOUNT_COLUMNS, ("a0", 10, 0, "2024-03-01")], [("source", "target", "time", "amount")]
    edges += [("a0", "out", "2024-02-20", 5)]
    if odd is None:
        nodes += [(f"a{n}", n * 7 % 11, n % 2, day) for n, day in enumerate(_days(40), 1)]
        edges += [(f"a{n}", f"a{n * 3 % 40}", day, n % 9) for n, day in enumerate(_days(40), 1)]
    elif odd:
        nodes += [("hub", "1e30", 1, "2024-01-05")]
        edges += [("hub", other, day, "1e30") for day in _days(20) for other in ("a0", f"out{day}")]
    node_file, edge_file = hospital.written(folder, nodes=nodes, edges=edges)
    if odd is None:
        keys = ("--id", "id", "--source", "source", "--target", "target", "--edge-time", "time")
        labels = ("--label", "fraud", "--positive", 1, "--label-time", "known", "--no-as-of-examples")
        assert command("init", "--nodes", node_file, "--edges", edge_file, *keys, *labels, "--out", folder) == 0


def log(folder, odd):
    """The odd transaction is the only fraud, and the only one in the time of training."""
    rows = [LOG_COLUMNS, ("2024-02-28", "c0", "t0", 9, 0)]
    if odd is None:
        rows += [(day, f"c{n % 7}", f"t{n % 3}", n % 9, int(n % 5 == 0)) for n, day in enumerate(_days(59))]
    elif odd:
        rows += [("2024-01-25", "c1", "t0", "1e30", 1)]
    (file,) = hospital.written(folder, log=rows)
    if odd is None:
        ends = ("--source", "payer", "--target", "payee", "--source-type", "card", "--target-type", "terminal")
        labels = ("--edge-time", "time", "--label", "fraud", "--predict", "edges", "--label-delay", "7d")
        assert command("init", "--edges", file, *ends, *labels, "--own-end", "source", "--out", folder) == 0


def typed(folder, odd):
    """The odd patient has 30 visits."""
    if odd is None:
        hospital.make_hospital(folder, *hospital.hospital_rows(40))
        return
    nodes, edges = hospital.hospital_rows(2, busy=30)
    gone = {row[0] for row in nodes if row[2] == "p0" and not odd}
    kept = {"nodes": [row for row in nodes if row[0] not in gone], "edges": [one for one in edges if not gone & {*one}]}
    hospital.written(folder, **kept)


def graphs(folder, odd):
    """The odd graph is large, and of a class and with atoms that no other has."""
    large = (np.full(60, 7), [(0, node) for node in range(1, 60)], 1)
    for file in made.write_tu(folder / "tu", [*made.rings_and_chains(1), *[large] * bool(odd)]).iterdir():
        file.replace(folder / file.name)
    (folder / "tu").rmdir()
    (folder / "layout.yaml").write_text("classes: [-1, 1]\nnode_labels: [3]\n")


def images(folder, odd):
    pixels, labels = made.bars(1 + bool(odd))
    np.savez(folder / "images.npz", x=pixels * np.array([1, 1e20])[: len(labels), None, None], y=labels)
    (folder / "layout.yaml").write_text("classes: 3\n")


def interactions(folder, odd):
    """The odd user has taken every item, and many that are not in the catalogue."""
    rows = [("user", "item", "time"), ("u0", "i0", 1), *(("fan", f"i{n}", n) for n in range(60) if odd)]
    hospital.written(folder, interactions=rows, catalogue=[("item",), *((f"i{n}",) for n in range(12))])


def triples(folder, odd):
    """The odd patient has many facts, also with terms and a relation of the site's own."""
    rows = [("head", "relation", "tail"), ("t0", "r0", "t1"), *(("p", f"r{n % 3}", f"t{n}") for n in range(60) if odd)]
    hospital.written(folder, triples=rows, vocabulary=hospital.facts()[1])


def events(folder, odd):
    """The only unit is the whole site."""
    hospital.written(folder, events=made.messages(200 if odd else 1))


#: With `odd=None`, a writer makes the folder from which both take their schema and mapping.
WRITERS = {
    "accounts": (accounts, "tables", "account"),
    "log": (log, "transactions", "transaction"),
    "typed": (typed, "tables", "entity"),
    "graphs": (graphs, "tu", "record"),
    "images": (images, "images", "record"),
    "interactions": (interactions, "interactions", "entity"),
    "triples": (triples, "triples", "entity"),
    "events": (events, "events", "site"),
}


def make_pair(folder, data):
    """Without the odd unit, and with it. Both have one name, and a policy that allows every private run."""
    (write, kind, _), model = WRITERS[data], folder / "model"
    model.mkdir(parents=True)
    write(model, None)
    if not (model / "mapping.yaml").exists():
        (model / "site.yaml").write_text(f"kind: {kind}\n")
    limits = {"run_epsilon": 1e9, "lifetime_epsilon": 1e12, "metrics": "noised", "colluders": 0}
    if (model / "schema.yaml").exists():  # a column that is not confirmed would be left out
        schema = Schema.read(model / "schema.yaml")
        limits["own_columns"] = [column.name for column in (*schema.columns, *schema.edges.columns)]
    (model / "policy.yaml").write_text(Policy.default("data", 100, units=UNITS, **limits).text())
    Ledger(model / "ledger.jsonl").create("data")
    pair = [shutil.copytree(model, folder / name / "site") for name in ("without", "with")]
    for odd, site in enumerate(pair):
        write(site, bool(odd))
    return pair
