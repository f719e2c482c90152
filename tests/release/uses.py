"""What a user does with a release's files.

Each function runs twice: under the release, to record what came of it, and in the tests. `place` is a copy of the
fixtures, and an override writes it as `{place}`.
"""

import contextlib
import io
import json
import os
import re
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.numpy import load_file

import fedatlas
from fedatlas.cli import main

#: Where the fixtures are written, and so the only absolute path in them.
WRITTEN_AT = Path("/tmp/fedatlas-release")


def command(*words):
    """What a command that must succeed prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out, mock.patch.dict(os.environ, COLUMNS="300"):
        code = main([str(word) for word in words])
    assert code == 0, f"fedatlas {' '.join(map(str, words))} exited with {code}"
    return out.getvalue()


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def filled(overrides, place):
    return [override.format(place=place) for override in overrides]


def relocated(place, run):
    """The run's folder, with its paths moved to `place`. Its audit no longer holds, since that hashes config.yaml."""
    config = place / run / "config.yaml"
    config.write_text(config.read_text("utf-8").replace(str(WRITTEN_AT), str(place)), "utf-8")
    return config.parent


def resume(place, run):
    command("resume", relocated(place, run))
    return outcome(place / run)


def extend(place, run, overrides):
    command("extend", relocated(place, run), *filled(overrides, place), f"output={place / 'new'}")
    return outcome(place / "new")


def join(place, run, overrides):
    command("join", relocated(place, run), *filled(overrides, place))
    return outcome(place / run / "late" / "1")


def launched(place, mode, run, sites, overrides):
    """The run that comes of going on from `run`, at real `sites` or else in simulation."""
    from tests.deploy_support import RealGrid, launch

    output = [f"output={place / 'new'}"] if mode == "extend" else []
    grid = RealGrid([place / site for site in sites]) if sites else None
    return launch([f"{mode}={relocated(place, run)}", *filled(overrides, place), *output], grid)


def at_real_sites(place, mode, run, sites, overrides):
    ended = launched(place, mode, run, sites, overrides)
    return outcome(ended.folder, {Path(site).name: place / site / "runs" / ended.results.job for site in sites})


def go_on(place, **arguments):
    """Figures that do not depend on the noise, and no arrays."""
    ended = launched(place, **arguments)
    rounds, sites = [record.round for record in ended.rounds], sorted(site.name for site in ended.results.sites)
    return {"rounds": rounds, "failures": len(ended.results.failures), "sites": sites}, {}


def outcome(folder, kept_at=None):
    """A finished run's figures, and its weights by owner and name."""
    run = fedatlas.open_run(folder)
    results = run.results
    kept_at = kept_at or {site.name: folder / "sites" / site.name for site in results.sites}
    weights = {}
    for site in results.sites:
        arrays = load_file(kept_at[site.name] / "model.safetensors")
        weights |= {f"{site.name}:{name}": array for name, array in arrays.items() if array.dtype.kind == "f"}
    # A site keeps its best round, which may be an early one. The server has the last.
    if (final := folder / "checkpoints" / "final.safetensors").exists():
        weights |= {f"server:{name}": array for name, array in load_file(final).items() if name.endswith(".values")}
    figures = {
        "rounds": [record.round for record in run.rounds],
        "best_round": results.best_round,
        "scores_from": results.scores_from,
        "privacy": results.privacy,
        "failures": len(results.failures),
        "sites": {site.name: {"group": site.group, "val": site.val, "test": site.test} for site in results.sites},
    }
    return figures, weights


def score(place, model, given):
    """Each member's table for the data in `given`, which holds the keywords of `predict` or `suggest`."""
    loaded = fedatlas.load(place / model)
    arguments = {key: _data(place / path) for key, path in given.items()}
    figures = {"site": loaded.site, "chosen": loaded.chosen, "names": loaded.names, "classes": loaded.classes}
    arrays = {}
    for name in loaded.names:
        if loaded.task == "link":
            table = loaded.suggest(**arguments, top=2, use=name)
        else:
            table = loaded.predict(**arguments, use=name)
        for column, values in table.columns().items():
            if values.dtype.kind == "f":
                arrays[f"{name}:{column}"] = values.astype(np.float32)
            elif name == loaded.chosen:
                figures[f"column {column}"] = "|".join(map(str, values.tolist()))
    return json.loads(json.dumps(figures)), arrays


def _data(path):
    if path.suffix != ".safetensors":
        return path
    from torch_geometric.data import Data

    return Data(**{name: torch.tensor(array) for name, array in load_file(path).items()})


def serve(place, model, site, transactions, labels=()):
    """What a service on the site's journal holds when it starts, and its answers to `transactions`."""
    from fedatlas.serving.journal import Journal
    from fedatlas.serving.messages import Labels, Transactions
    from fedatlas.serving.service import Service

    with contextlib.closing(Journal(place / site / "serve.sqlite")) as journal:
        service = Service(fedatlas.load(place / model), place / site, journal)
        figures = {"added": service.status().added, "labels": journal.labels()}
        answers = service.accept(Transactions(transactions=transactions)).transactions
        if labels:
            service.label(Labels(labels=labels))
    return figures | {"new": [one.new for one in answers]}, {"score": np.array([one.score for one in answers])}


def charged_rounds(site, job):
    lines = map(json.loads, (site / "ledger.jsonl").read_text("utf-8").splitlines())
    return [line["round"] for line in lines if line.get("kind") == "release" and line["job"] == job]


def facts(site):
    """What `check` counts in a site's files, and the hash of its schema."""
    text = command("check", site)
    patterns = {
        "nodes": r"([\d,]+) nodes",
        "edges": r"([\d,]+) edges",
        "inputs": r"(\d+) model inputs",
        "schema": r"schema ([0-9a-f]{12})",
        "training": r"Training: (\d+)",
        "validation": r"Validation: (\d+)",
        "test": r"Test: (\d+)",
    }
    return {name: re.search(pattern, text)[1] for name, pattern in patterns.items()}
