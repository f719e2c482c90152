"""Small logs, and models of them whose score moves with every input."""

import re
from contextlib import closing, contextmanager

import numpy as np

from fedatlas.datasets.opening import read_folder
from fedatlas.datasets.preprocessor import Preprocessor
from fedatlas.features.across.counterparties import CounterpartyFeatures
from fedatlas.features.across.received import Received
from fedatlas.features.across.totals import Cells, Table
from fedatlas.features.inputs import spec_of
from fedatlas.features.transactions.log import Layout
from fedatlas.inference.memory import Memory, Review
from fedatlas.inference.model import Model
from fedatlas.inference.model_file import SiteModel
from fedatlas.inference.reasons import Typical
from fedatlas.models.ensemble import Ensemble, Trees
from fedatlas.models.forest import Forest, input_count
from fedatlas.privacy.fixed_point import UNITS_PER_COUNT
from fedatlas.serving.journal import Journal
from fedatlas.serving.messages import Labels, Transactions
from fedatlas.serving.service import Service
from fedatlas.settings.task import usual_task
from fedatlas.tasks.base import build_task
from fedatlas.tasks.calibration import Calibration
from tests.across_support import START, does, write_rows

HEADER = ["time", "from_bank", "payer", "to_bank", "payee", "amount", "currency", "kind", "fraud", "ref"]
ENDS = ("--source", "payer", "--target", "payee")
ENDS_IN_PARTS = ("--source", "from_bank", "--source", "payer", "--target", "to_bank", "--target", "payee")
LOG = ("--edge-time", "time", "--label", "fraud", "--predict", "edges", "--label-delay", "2d", "--ignore", "ref")
LOG += ("--row-id", "none")


def arrivals(seed, count=90):
    """In the order of arrival: with ties, twins, a hub, late rows, blanks, and later new accounts and currencies."""
    rng, rows = np.random.default_rng(seed), []
    hours = np.sort(rng.integers(60, size=count)) * int(rng.choice([4, 17]))
    hours = np.where(rng.random(count) < 0.25, rng.integers(hours + 1), hours)
    for number, hour in enumerate(hours):
        payer, payee = np.where(rng.random(2) < 0.2, 0, rng.integers(5 + number // 10, size=2))
        row = [
            str(START + 60 * hour).replace("T", " "),
            *(cell for party in (payer, payee) for cell in (f"B{party % 3}", f"a{party}")),
            rng.choice(["100.50", "100.50", "95.25", "91.00", "", f"{rng.lognormal(4, 1):.2f}"]),
            rng.choice(["EUR"] * 6 + ["USD"] + ["CHF", "JPY"] * (number > count * 0.7)),
            rng.choice(["card", "wire"]),
            rng.choice(["0", "0", "0", "1", ""]),
        ]
        rows.append([*map(str, rows[-1][:-1] if rows and rng.random() < 0.1 else row), f"r{number}"])
    return rows


def site_of(folder, rows, *options):
    does(
        "init",
        "--edges",
        write_rows(folder / "log.csv", [HEADER, *rows]),
        *options,
        "--public",
        "kind",
        "--out",
        folder,
    )
    schema = folder / "schema.yaml"
    schema.write_text(re.sub(r"window: [\d.]+", "window: 7", schema.read_text()))
    return folder


def touchy_model(site, rehearsal=None, across=None):
    """Trees of one split each, several for every input, with whatever crossed from other sites made up."""
    rng, (schema, mapping) = np.random.default_rng(0), read_folder(site)
    preprocessor = Preprocessor.checked(
        {"agreed": schema, "mapping": mapping, "rehearsal": rehearsal, "across": across or {}}
    )
    layout = Layout(preprocessor) if schema.predict == "edges" else None
    spec = layout.spec if layout else spec_of(schema)
    features = np.repeat(np.arange(input_count(spec)), 6)
    roots, nodes = 3 * np.arange(len(features)), np.arange(3 * len(features))
    children = np.column_stack([nodes, nodes])
    children[roots] += [1, 2]
    thresholds, values = rng.uniform(-2.5, 2.5, len(nodes)), rng.normal(0, 0.05, len(nodes))
    forest = Forest(np.zeros(2), roots, np.ones_like(roots), features.repeat(3), thresholds, children, values)
    ensemble = Ensemble(spec, build_task(usual_task("node")), {"trees": Trees(forest)})
    memory = Memory(
        calibrations={"trees": Calibration(low=2, high=1, shift=-1)},
        review=Review(privacy=[], hashes={}, score_bins=[], probability_bins=[]),
        typical=Typical(row=[-1] * spec.num_features),
    )
    saved = SiteModel("bank", ensemble, "trees", {"trees": 0.5}, preprocessor.model_dump(mode="json"), memory=memory)
    return Model(saved, _received(preprocessor, layout, rng) if preprocessor.across.sources else None)


def _received(preprocessor, layout, rng):
    first, tables, told = int(START.astype("datetime64[D]").astype(int)), [], None
    for name in preprocessor.across.tables(noised=False):
        tables.append(Table(name, Cells(16), 1.0, first, rng.poisson(1, (30, 16)).astype(np.int32) * UNITS_PER_COUNT))
    if preprocessor.across.edges != "off":
        ids = np.array([f"B{party % 3}:a{party}" for party in range(14)], object)
        pairs, times = rng.integers(14, size=(2, 900)), first + rng.integers(240, size=900) / 6
        told = CounterpartyFeatures.of(ids, pairs, times, rng.normal(size=(900, max(map(len, layout.told)))))
    return Received(tuple(tables), told)


@contextmanager
def serving(model, site, **options):
    with closing(Journal(site / "journal")) as journal:
        yield Service(model, site, journal, **options)


def body_of(rows, header=HEADER, reasons=0):
    """A row's last cell is its id."""
    sent = [{"id": row[-1], "row": dict(zip(header, row, strict=False))} for row in rows]
    return {"transactions": sent, "reasons": reasons}


def send(service, rows, header=HEADER, reasons=0):
    return service.accept(Transactions(**body_of(rows, header, reasons)))


def label(service, name, value):
    return service.label(Labels(labels=[{"id": name, "label": value}]))


def scores_in(answer):
    return [one.score for one in answer.transactions]


def batch(model, site, rows, header=HEADER, **options):
    """What `fedatlas predict` gives for an export of these rows."""
    nodes = read_folder(site)[1].nodes
    edges = write_rows(site / "all.csv", [header, *rows])
    return model.predict(edges=edges, nodes=nodes and site / nodes.file, **options)
