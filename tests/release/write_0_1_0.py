"""The fixtures of 0.1.0. `make_fixtures.py` runs this under that release, whose internal modules it imports."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from fedatlas_core.protocol.messages import Ask
from safetensors.numpy import save_file

import fedatlas
from fedatlas.testing.runs import WatchedGrid, community_graph
from tests import task_support
from tests.deploy_support import RealGrid, kill_after, killed_run, launch
from tests.release import recording, uses
from tests.release.uses import WRITTEN_AT as AT
from tests.release.uses import command

#: The encoding of each bank's accounts, and what `init` is told of it.
BANKS = {
    "north": ("utf-8", ()),
    "south": ("cp1252", ()),
    "east": ("cp850", ("--encoding", "cp850")),
    "west": ("utf-8", ()),
}
SMALL = ("model.width=4", "eval_every=1", "compare_alone=false", "report=false", "device=cpu")
STRATEGIES = {
    "feddk": ("strategy=feddk", "strategy.descriptor_width=8"),
    "fedstar": ("strategy=fedstar", "strategy.width=8", "strategy.regroup_every=2"),
    "flatland": ("strategy=flatland",),
}
FAMILIES = ("dataset=families", "dataset.nodes=60", "sites=3")
DP = ("privacy=dp", "privacy.tuning_steps=2")
SEEDED_DP = (*DP, "privacy.epsilon=5", "privacy.test_noise_seed=1")
PAIR = ("south", "east")


def tables(*names):
    return "dataset.sites=[" + ",".join(f"{{place}}/sites/{name}" for name in names) + "]"


def write_banks():
    command("generate", "--out", "sites", "--banks", len(BANKS), "--accounts", 100, "--fraud-share", 0.25)
    for number, (name, (encoding, _)) in enumerate(BANKS.items(), 1):
        folder = Path(f"sites/bank-{number}").rename(f"sites/{name}-files")
        # In another encoding the category would be lost, and the scores would move.
        accounts = (folder / "accounts.csv").read_text("utf-8").replace("student", "étudiant")
        (folder / "accounts.csv").write_text(accounts, encoding)
        heading, *payments = (folder / "transactions.csv").read_text("utf-8").splitlines(keepends=True)
        (folder / "transactions.csv").write_text("".join([heading, *payments[::3]]), "utf-8")


def write_site(folder, *policy):
    name, agreed = folder.name.removesuffix("-private"), Path("sites/north/schema.yaml")
    command(
        *("init", "--nodes", f"sites/{name}-files/accounts.csv", "--edges", f"sites/{name}-files/transactions.csv"),
        *("--id", "account", "--label", "is_fraud", "--label-time", "reviewed"),
        *("--source", "payer", "--target", "payee", "--edge-time", "time", "--out", folder),
        *BANKS[name][1],
        *(("--schema", agreed) if agreed.exists() else ()),
    )
    command("privacy", "init", folder, "--size", 100, *policy)


def write_sites():
    for name in BANKS:
        write_site(Path("sites", name), "--metrics", "exact")
        policy = Path("sites", name, "policy.yaml")
        policy.write_text(policy.read_text("utf-8").replace("unprotected: []", "unprotected: [off]"), "utf-8")
    for name in ("north", *PAIR):
        write_site(Path("sites", f"{name}-private"))
    command(
        "provision",
        "--server",
        "fed.example.org",
        "--sites",
        *PAIR,
        "--schema",
        "sites/north/schema.yaml",
        "--out",
        "kits",
    )
    for name in PAIR:
        shutil.copy(f"kits/sites/{name}/site/site.yaml", Path("sites", name))
    return recording.take_keys(Path("kits"))


def write_simulated_runs():
    for name, strategy in STRATEGIES.items():
        job = ("dataset=tables", tables("north", *PAIR), *strategy, *SMALL, "rounds=4", f"report={name == 'fedstar'}")
        command("run", *uses.filled(job, AT), f"output=finished/{name}")
        for label, privacy in ((name, ()), (f"{name}-dp", SEEDED_DP)):
            job = (*FAMILIES, *strategy, *privacy, *SMALL, "rounds=8", "checkpoint_every=4")
            killed_run(AT / "stopped" / label, WatchedGrid(3, kill_after(1, Ask.TRAIN, 6)), *job)
    command("run", *FAMILIES, *STRATEGIES["fedstar"], *SEEDED_DP, *SMALL, "rounds=4", "output=finished/fedstar-dp")


def write_real_runs():
    for suffix, label, finished, stopped in (
        ("", "off", STRATEGIES["fedstar"], STRATEGIES["flatland"]),
        (
            "-private",
            "dp",
            (*STRATEGIES["feddk"], *DP, "privacy.epsilon=3"),
            (*STRATEGIES["fedstar"], *DP, "privacy.epsilon=4", "privacy.sample_rate=0.5"),
        ),
    ):
        sites, job = (
            [AT / "sites" / f"{name}{suffix}" for name in PAIR],
            ("dataset=tables", *SMALL, "rounds=5", "quorum=1"),
        )
        launch([*job, *finished, f"output={AT / 'real' / f'finished-{label}'}"], RealGrid(sites))
        # The first site is a round ahead of the other, and of the server.
        killed_run(AT / "real" / f"stopped-{label}", RealGrid(sites, kill_after(0, Ask.TRAIN, 3)), *job, *stopped)


def write_models():
    """The keywords with which each model is scored, by the name of the case."""
    data, graphs = Path("data"), [community_graph(seed, nodes=45) for seed in range(3)]
    data.mkdir()
    save_file({"x": graphs[2].x.numpy(), "edge_index": graphs[2].edge_index.numpy()}, data / "graph.safetensors")
    task_support.write_tu(data / "rings", task_support.rings_and_chains(40))
    images, labels = task_support.bars(30)
    np.savez_compressed(data / "images.npz", x=images, y=labels)
    np.savez_compressed(data / "records.npz", x=graphs[0].x.numpy(), y=graphs[0].y.numpy())
    task_support.write_rows(data / "interactions.csv", task_support.tastes(24))
    task_support.write_rows(data / "triples.csv", task_support.facts()[:150])
    task_support.write_rows(data / "events.csv", task_support.messages(400))

    def files(kind, path, *more):
        return (f"dataset={kind}", f"dataset.path={AT / data / path}", "sites=2", *more), path

    fedstar, job = STRATEGIES["fedstar"], (*SMALL, "rounds=6")
    kinds = {
        "tables": (("dataset=tables", *uses.filled([tables(*PAIR)], AT), *fedstar, "compare_alone=true"), None),
        "nodes-fedstar": (fedstar, "graph.safetensors"),
        "nodes-sage": (("strategy=feddk", "model=sage", "model.head=true"), "graph.safetensors"),
        "nodes-lorentz": (("strategy=flatland",), "graph.safetensors"),
        "graphs": files("tu", "rings", *fedstar, "model=gin", "model.batch_norm=true", "model.width=8"),
        "images": files("images", "images.npz", "strategy=fedavg", "dataset.side=16", "model.width=8"),
        "records": files("images", "records.npz", "strategy=fedavg", "model=mlp", "model.width=8"),
        "interactions": files("interactions", "interactions.csv", *fedstar),
        "triples": files("triples", "triples.csv", "strategy=flatland"),
        "events": files("events", "events.csv", "strategy=fedadam"),
    }
    cases = {}
    for kind, (overrides, path) in kinds.items():
        with tempfile.TemporaryDirectory() as scratch:
            given = graphs[:2] if kind.startswith("nodes") else None
            run = fedatlas.run(*job, *overrides, data=given, output=scratch, quiet=True)
            Path("models", kind).mkdir(parents=True)
            name = "south" if kind == "tables" else run.results.sites[0].name
            shutil.copy(run.folder / "sites" / name / "model.safetensors", Path("models", kind))
        cases[kind] = {"model": f"models/{kind}", "given": {"data": f"data/{path}" if path else "sites/south"}}
    cases["interactions-as-trained"] = {"model": "models/interactions", "given": {}}
    for name, model in (("south", "models/tables"), ("east", "finished/feddk/sites/east")):
        export = {"nodes": f"sites/{name}-files/accounts.csv", "edges": f"sites/{name}-files/transactions.csv"}
        cases[f"export-{name}"] = {"model": model, "given": export}
    for name in STRATEGIES:
        cases[f"run-{name}"] = {"model": f"finished/{name}/sites/east", "given": {"data": "sites/east"}}
    cases["real-site"] = {"model": "sites/east-private/runs/latest", "given": {"data": "sites/east-private"}}
    return cases


def training_cases():
    """The arguments of each function of `uses`, by the name of the case."""
    real = {}
    for label, suffix in (("off", ""), ("dp", "-private")):
        pair, finished = [f"sites/{name}{suffix}" for name in PAIR], f"real/finished-{label}"
        real |= {
            f"resume-{label}": {"mode": "resume", "run": f"real/stopped-{label}", "sites": pair, "overrides": []},
            f"extend-{label}": {"mode": "extend", "run": finished, "sites": pair, "overrides": ["rounds=2"]},
            f"join-{label}": {
                "mode": "join",
                "run": finished,
                "sites": [*pair, f"sites/north{suffix}"],
                "overrides": [],
            },
        }
    finished = {run.name: str(run) for run in sorted(Path("finished").iterdir())}
    return {
        "resume": {run.name: {"run": str(run)} for run in sorted(Path("stopped").iterdir())},
        "extend": {name: {"run": run, "overrides": ["rounds=2", "report=false"]} for name, run in finished.items()},
        "join": {
            name: {"run": run, "overrides": ["sites=4" if name.endswith("-dp") else tables("north", *PAIR, "west")]}
            for name, run in finished.items()
        },
        "at_real_sites": real,
    }


def record_cases(made, cases):
    recorded, arrays = {use: {} for use in cases}, {}
    for use, name in [(kind, one) for kind in cases for one in cases[kind]]:
        arguments = cases[use][name]
        with recording.copy_of(made) as place:
            figures, values = getattr(uses, use)(place, **arguments)
            case = recorded[use][name] = {"arguments": arguments, "figures": figures}
            if use == "at_real_sites" and name.endswith("-dp"):  # a real site's noise never repeats
                case["ledgers"] = {site: recording.printed_epsilons(place / site) for site in arguments["sites"]}
            else:
                arrays |= {f"{use}/{name}/{key}": value for key, value in values.items()}
    return recorded, arrays


def write(made):
    with recording.writing(made):
        write_banks()
        keys = write_sites()
        write_simulated_runs()
        write_real_runs()
        cases = {"score": write_models(), **training_cases()}
    recorded, arrays = record_cases(made, cases)
    with recording.copy_of(made) as place:
        ledgers = sorted(file.parent.relative_to(place) for file in place.glob("sites/south*/ledger.jsonl"))
        ledgers += sorted(file.parent.relative_to(place) for file in place.glob("*/*/sites/site-0*/ledger.jsonl"))
        recorded["ledger"] = {str(folder): recording.printed_epsilons(place / folder) for folder in ledgers}
        recorded["check"] = {f"sites/{name}": uses.facts(place / "sites" / name) for name in BANKS}
    recording.write_json(made / "recorded.json", recorded | {"keys": keys})
    save_file(arrays, made / "recorded.safetensors")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
