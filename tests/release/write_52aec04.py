"""The fixtures of commit 52aec04. `make_fixtures.py` runs this under that commit, whose test support it imports."""

import os
import sys
from pathlib import Path
from unittest import mock

from safetensors.numpy import save_file

from fedatlas.data.tables.loading import read_folder
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.protocol.messages import RequestType
from fedatlas.testing.runs import WatchedGrid
from tests import across_support, consortium_support, hospital_support, serving_support, task_support
from tests.deploy_support import OPEN_POLICY, RealGrid, kill_after, killed_run, launch, pin_all
from tests.release import recording, uses
from tests.release.uses import WRITTEN_AT as AT
from tests.task_support import listed

SMALL = ("rounds=3", "eval_every=1", "compare_alone=false", "report=false", "device=cpu")
NETWORK = ("strategy=fedavg", "model.width=4", *SMALL)
DP = ("privacy=dp", "privacy.epsilon=3")
MASKED = (*DP, "privacy.aggregation=secure", "privacy.tuning_steps=2")
TREES = ("model.max_depth=1", "across.sums=true", "across.cells=32")
COMPARED = ("compare_alone=true",)
KILL = kill_after(0, RequestType.TRAIN, 3)
cases = {"score": {}, "go_on": {}}


def run(name, *job, grid=None):
    return launch([*job, f"output={AT / name}"], grid)


def score(name, model, data=None):
    cases["score"][name] = {"model": str(model), "given": {"data": str(data)} if data else {}}


def go_on(mode, name, sites=(), *overrides):
    sites = [str(site.relative_to(AT)) for site in sites]
    cases["go_on"][f"{mode}-{Path(name).name}"] = {"mode": mode, "run": name, "sites": sites, "overrides": overrides}


def with_policies(sites):
    for site in sites:
        (site / "policy.yaml").write_text(Policy.default(site.name, 40, colluders=1).text())
        Ledger(site / "ledger.jsonl").create(site.name)
    return pin_all(sites)


def write_consortium():
    """Kits of generated banks, with a finished run, backups, and a run that stopped after those."""
    desks = consortium_support.Desks.enrolled(AT / "consortium")
    with mock.patch.object(consortium_support, "BANKS", consortium_support.BANKS.model_copy(update={"accounts": 100})):
        consortium_support.fill(desks.kits)
    for kit in desks.kits:
        heading, *payments = (kit / "data/transactions.csv").read_text().splitlines(keepends=True)
        (kit / "data/transactions.csv").write_text("".join([heading, *payments[::5]]))
    job, runs = ("dataset=tables", *NETWORK, *MASKED, "privacy.unit=account"), "consortium/kits/coordinator/runs"
    with mock.patch.dict(os.environ, FLWR_HOME=str(desks.coordinator / "state/flower")):
        run(f"{runs}/accounts", *job, grid=desks.grid())
        for kit in (desks.north, desks.coordinator):
            desks.back_up(kit)
        killed_run(AT / runs / "accounts-stopped", desks.grid(KILL), *job, "rounds=4")
    score("accounts", "consortium/north/site/runs/latest", "consortium/north/site")
    sites = [kit / "site" for kit in desks.kits]
    go_on("resume", f"{runs}/accounts-stopped", sites)
    simulated = ("dataset=tables", listed(sites[:2]), *NETWORK, *DP, "privacy.tuning_steps=2")
    run("finished/accounts", *simulated, "strategy=fedstar", "strategy.width=4")
    go_on("join", "finished/accounts", (), listed(sites).replace(str(AT), "{place}"))
    return recording.take_keys(Path("consortium"))


def write_logs():
    rows = across_support.card_rows(days=42, count=450, terminals=20)
    cards = across_support.card_banks(AT / "cards", rows, units=("transaction",), colluders=1)
    job = ("dataset=transactions", *SMALL, *TREES, *DP, "privacy.unit=transaction")
    run("real/cards", *job, "dataset.as_of=2024-01-29", grid=RealGrid(cards))
    score("cards", "cards/north/runs/latest", "cards/north")
    go_on("refresh", "real/cards", cards, "dataset.as_of=2024-02-12")
    simulated = ("dataset=tables", listed(cards), *job[1:], "checkpoint_every=1")
    killed_run(AT / "stopped/cards", WatchedGrid(3, KILL), *simulated)
    go_on("resume", "stopped/cards")

    columns, *rows = [row[:-1] for row in (serving_support.HEADER, *serving_support.arrivals(1, 200))]
    exports = {
        bank: ([columns, *(row for row in rows if code in (row[1], row[3]))], ("--own", code))
        for bank, code in zip(across_support.BANKS, ("B0", "B1", "B2"), strict=True)
    }
    options = (*serving_support.ENDS_IN_PARTS, *serving_support.LOG[:-2])
    banks = across_support.enrol_banks(AT / "transfers", exports, options, **OPEN_POLICY, across=("sums", "summaries"))
    run("real/transfers", "dataset=transactions", *SMALL, *TREES, "across.edges=summaries", grid=RealGrid(banks))
    score("transfers", "transfers/north/runs/latest", "transfers/north")

    sent = [[f"2024-02-12 1{hour}:00", "north", "c3", f"t{hour % 2}", f"{hour}9.50", ""] for hour in range(5)]
    columns = across_support.card_rows(count=1)[0]
    sent = [{"id": f"t-{number}", "row": dict(zip(columns, row, strict=True))} for number, row in enumerate(sent)]
    served = {"model": "cards/north/runs/latest", "site": "cards/north"}
    uses.serve(AT, **served, transactions=sent[:4], labels=[{"id": "t-0", "label": "1"}])
    cases["serve"] = {"cards": served | {"transactions": sent[2:]}}


def write_hospitals():
    sites = with_policies(hospital_support.hospitals(AT / "patients", patients=40))
    run("real/patients", "dataset=tables", *NETWORK, *MASKED, "privacy.unit=entity", grid=RealGrid(sites))
    score("patients", "patients/h0/runs/latest", "patients/h0")
    go_on("extend", "real/patients", sites)
    for task in ("regression", "multilabel"):
        sites = hospital_support.hospitals(AT / task, count=2, patients=30, task=task)
        run(f"finished/{task}", "dataset=tables", listed(sites), f"task={task}", *NETWORK)
        score(task, f"finished/{task}/sites/h0", f"{task}/h0")


def write_files():
    """Whole graphs, images and link files. The ratings are also trained on at real sites, under privacy."""
    for kind in task_support.WRITERS:
        sites, _ = task_support.job_on(AT / kind, kind, sizes=(24, 24))
        more = ("dataset.side=16", "model=mlp") if kind == "images" else COMPARED if kind == "triples" else ()
        run(f"finished/{kind}", f"dataset={kind}", listed(sites), *NETWORK, *more)
        score(kind, f"finished/{kind}/sites/west", f"{kind}/west")
    score("triples-as-trained", "finished/triples/sites/west")
    go_on("extend", "finished/interactions")
    sites = [AT / "ratings" / name for name in across_support.BANKS]
    for seed, site in enumerate(sites):
        rows, catalogue = hospital_support.ratings(seed)
        hospital_support.written(site, interactions=rows, catalogue=catalogue)
        (site / "site.yaml").write_text("kind: interactions\n")
    run("real/ratings", "dataset=interactions", *NETWORK, *MASKED, grid=RealGrid(with_policies(sites)))
    score("ratings-as-trained", "ratings/north/runs/latest")
    go_on("extend", "real/ratings", sites)


def write(made):
    os.environ["FEDATLAS_OPERATOR"] = "operator"
    with recording.writing(made), mock.patch("fedatlas.client_app.verdict.trees._ITERATIONS", 6):
        keys = write_consortium()
        write_logs()
        write_hospitals()
        write_files()
    recorded, arrays = {"keys": keys}, {}
    for use, named in cases.items():
        for name, arguments in named.items():
            with recording.copy_of(made) as place:
                figures, values = getattr(uses, use)(place, **arguments)
            recorded.setdefault(use, {})[name] = {"arguments": arguments, "figures": figures}
            arrays |= {f"{use}/{name}/{key}": value for key, value in values.items()}
    with recording.copy_of(made) as place:
        ledgers, mappings = (
            sorted(str(file.parent.relative_to(place)) for file in place.rglob(name))
            for name in ("ledger.jsonl", "mapping.yaml")
        )
        recorded["ledger"] = {folder: recording.printed_epsilons(place / folder) for folder in ledgers}
        recorded["schema"] = {folder: read_folder(place / folder)[0].digest for folder in mappings}
    recording.write_json(made / "recorded.json", recorded)
    save_file(arrays, made / "recorded.safetensors")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
