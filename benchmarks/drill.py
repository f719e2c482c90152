"""The fault drill: kill a relay, a site process, a whole site, the ServerApp or the SuperLink at random moments."""

import argparse
import contextlib
import itertools
import json
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from safetensors.numpy import load_file

import fedatlas
from benchmarks.consortium import Consortium
from benchmarks.protocol import print_table
from fedatlas.inference.model_file import MODEL_FILE
from fedatlas.privacy import budget
from fedatlas.privacy.ledger import LEDGER_FILE, Ledger
from fedatlas.privacy.policy import policy_file, read_policy
from fedatlas.protocol.sockets import answers
from fedatlas.runtimes.superlink import log_tail
from fedatlas.server_app.lifecycle.run_folder import is_running
from fedatlas.storage.results import CONFIG_FILE, RESULTS_FILE
from fedatlas.storage.status import Status

NAMES = ("east", "north", "south")
TARGETS = ("relay", "site process", "whole site", "ServerApp", "SuperLink")
EPSILON, ROUNDS = 4, 16
COMMON = ("dataset=tables", "quorum=1", f"rounds={ROUNDS}", "eval_every=1", "compare_alone=false")
#: Each has personal parameters, so that there is personal state to lose.
JOBS = (
    ("strategy=flatland", "privacy=dp", f"privacy.epsilon={EPSILON}", "privacy.tuning_steps=5"),
    ("strategy=flatland",),
    ("strategy=fedstar", "model.personal_bias=true"),
    ("strategy=feddk", "strategy.k=2", "model.personal_bias=true"),
)
SECURE = "privacy.aggregation=secure"
MASKED_JOBS = ((*JOBS[0], "privacy.unit=transaction", SECURE), (*JOBS[2], SECURE))
#: About two exchanges, so that a kill may fall anywhere in one.
LONGEST_PAUSE = 2
START_SECONDS = 300


class Drill:
    def __init__(self, consortium: Consortium, seed: int) -> None:
        self._consortium, self._rng = consortium, random.Random(seed)
        self._targets = self._shuffled_targets()

    def _shuffled_targets(self) -> Iterator[str]:
        while True:
            yield from self._rng.sample(TARGETS, len(TARGETS))

    def run(self, name: str, job: tuple[str, ...]) -> Counter[str]:
        """One kill each time that the run has moved on, after a random pause. The operator resumes a stopped run."""
        consortium, folder, kills = self._consortium, self._consortium.run_folder(name), Counter[str]()
        overrides = " ".join([*COMMON, *job, f"sites={len(consortium.names)}", f"output=runs/{name}"])
        self._start(f'overrides="{overrides}"', folder)
        while not (folder / RESULTS_FILE).exists():
            self._pause(self._rng.uniform(0, LONGEST_PAUSE))
            if is_running(folder) and self._kill(target := next(self._targets)):
                kills[target] += 1
                print(f"{name}: killed the {target} at {self._progress(folder)}", file=sys.stderr, flush=True)
            self._recover(name, folder)
        consortium.wait_until(lambda: not is_running(folder))
        return kills

    def _start(self, run_config: str, folder: Path) -> None:
        def has_begun() -> bool:
            return (folder / CONFIG_FILE).exists() and (is_running(folder) or (folder / RESULTS_FILE).exists())

        deadline = time.monotonic() + START_SECONDS
        log = self._consortium.execute("flwr", "run", ".", "--run-config", run_config)[1]
        self._consortium.wait_until(lambda: has_begun() or time.monotonic() > deadline)
        if not has_begun():
            raise SystemExit(f"{folder} could not be started or resumed:\n{log_tail(log)}")

    def _recover(self, name: str, folder: Path) -> None:
        """Until every victim is back and the run has moved on, so that no kill strikes what is already dead."""
        consortium, before = self._consortium, self._progress(folder)
        control = consortium.services["coordinator"].health_check[-1]
        deadline = time.monotonic() + 3 * START_SECONDS
        while not (folder / RESULTS_FILE).exists() and not (self._progress(folder) != before and self._all_are_up()):
            self._pause(0.2)
            if not is_running(folder) and not (folder / RESULTS_FILE).exists() and answers(control):
                self._start(f'resume="runs/{name}"', folder)
            if time.monotonic() > deadline:
                raise SystemExit(f"{folder} is stuck at {before}.")

    def _all_are_up(self) -> bool:
        checked = [one for one in self._consortium.services.values() if one.health_check]
        return all(one.pid and answers(one.health_check[-1]) for one in checked)

    @staticmethod
    def _progress(folder: Path) -> str:
        if not (folder / Status.file_name).exists():
            return "the start"
        status = Status.read(folder)
        return f"round {status.round}, {sum(site.updates for site in status.sites)} updates in"

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._consortium.wait_until(lambda: time.monotonic() > end)

    def _kill(self, target: str) -> bool:
        services, site = self._consortium.services, self._rng.choice(self._consortium.names)
        if target == "ServerApp":
            return self._kill_server_app()
        relay, process = f"{site}/relay", f"{site}/site"
        victims = {"relay": [relay], "site process": [process], "whole site": [process, relay]}
        for victim in victims.get(target, ["coordinator"]):
            services[victim].kill()
        return True

    def _kill_server_app(self) -> bool:
        for child in psutil.Process(self._consortium.services["coordinator"].pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if any(word.endswith("flwr-serverapp") for word in child.cmdline()[:2]):
                    child.kill()
                    return True
        return False


def same_as_simulation(consortium: Consortium, job: tuple[str, ...], scratch: Path) -> bool:
    """Every weight, personal ones included. A simulation names a site after its folder."""
    folders = [consortium.site(name).with_name(name) for name in consortium.names]
    for name, folder in zip(consortium.names, folders, strict=True):
        folder.mkdir(exist_ok=True)
        for file in ("schema.yaml", "mapping.yaml"):
            (folder / file).write_bytes((consortium.site(name) / file).read_bytes())
    simulated = fedatlas.run(*COMMON, *job, dataset={"sites": list(map(str, folders))}, output=scratch, quiet=True)
    for name in consortium.names:
        real = load_file(consortium.site(name) / "runs" / "latest" / MODEL_FILE)
        rehearsed = load_file(simulated.folder / "sites" / name / MODEL_FILE)
        if real.keys() != rehearsed.keys() or not all(np.array_equal(real[key], rehearsed[key]) for key in real):
            return False
    return True


def epsilon_spent(site: Path, job: str) -> float:
    policy = read_policy(policy_file(site))
    return budget.total(Ledger(site / LEDGER_FILE).read().charges(job), policy, policy.colluders)


def reuses_a_mask(site: Path, job: str) -> bool:
    used = [(one.round, one.masking.attempt) for one in Ledger(site / LEDGER_FILE).read().releases(job) if one.masking]
    return len(set(used)) < len(used)


def faults_of(consortium: Consortium, name: str, job: tuple[str, ...]) -> tuple[list[str], float | None]:
    """What is wrong with a finished run, and the most that a ledger holds of it."""
    folder, sites = consortium.run_folder(name), list(map(consortium.site, consortium.names))
    run = fedatlas.open_run(folder)
    results, arrived = run.results, {site.name: site.updates for site in Status.read(folder).sites}
    spent = max(epsilon_spent(site, results.job) for site in sites) if results.privacy else None
    has_models = all((site / "runs" / results.job / MODEL_FILE).exists() for site in sites)
    checks = {
        "a site has no model": has_models,
        "a round is missing from the record": [one.round for one in run.rounds] == list(range(1, ROUNDS + 1)),
        "an update arrived that is in no ledger": all(
            arrived[site] <= len(Ledger(consortium.site(site) / LEDGER_FILE).read().releases(results.job))
            for site in consortium.names
        ),
        "a mask was used twice": not any(reuses_a_mask(site, results.job) for site in sites),
        "ε was overspent": spent is None or spent <= EPSILON,
        "the weights differ from the simulation's": spent is not None
        or (has_models and same_as_simulation(consortium, job, consortium.folder / f"simulated-{name}")),
    }
    return [fault for fault, sound in checks.items() if not sound], spent


def drill(kills: int, seed: int, *, masks: bool) -> Iterator[dict[str, Any]]:
    jobs, names = (MASKED_JOBS, NAMES) if masks else (JOBS, NAMES[1:])
    folder = Path(tempfile.mkdtemp(prefix="fedatlas-drill-"))
    print(f"Kits and logs: {folder}", file=sys.stderr)
    policy: dict[str, Any] = {"unprotected": ("off",), "metrics": "exact", "lifetime_epsilon": 1000}
    consortium = Consortium.provisioned(folder, names, **policy)
    killer, total = Drill(consortium, seed), 0
    with consortium.up():
        for number, kind in enumerate(itertools.cycle(jobs)):
            if total >= kills and number >= len(jobs):
                return
            job = (*kind, f"seed={number}")  # masks refuse a model that another job has had
            done = killer.run(name := f"drill-{number}", job)
            faults, spent = faults_of(consortium, name, job)
            total += done.total()
            yield {"job": " ".join(kind), "kills": done, "faults": faults, "epsilon": spent}


def summary(runs: list[dict[str, Any]]) -> None:
    rows = []
    for job in dict.fromkeys(run["job"] for run in runs):
        alike = [run for run in runs if run["job"] == job]
        kills = [sum(run["kills"].get(target, 0) for run in alike) for target in TARGETS]
        spent = max(run["epsilon"] or 0 for run in alike)
        sound = f"the ledgers hold at most ε = {spent:.4f}" if spent else "every weight equals the simulation's"
        rows.append([f"`{job}`", len(alike), *kills, "; ".join(one for run in alike for one in run["faults"]) or sound])
    total = sum(sum(run["kills"].values()) for run in runs)
    print_table(f"{total} kills", ["Job", "Runs", *TARGETS, "Outcome"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="runs are added until there have been this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--masks", action="store_true", help="with secure aggregation, which takes a third site")
    parser.add_argument("--save", type=Path, metavar="FILE", help="gets a line of JSON as each run ends")
    arguments, runs = parser.parse_args(), []
    for run in drill(arguments.kills, arguments.seed, masks=arguments.masks):
        runs.append(run)
        if arguments.save:
            with arguments.save.open("a") as file:
                print(json.dumps(run), file=file)
    summary(runs)
    sys.exit(any(run["faults"] for run in runs))


if __name__ == "__main__":
    main()
