"""How many transactions a second `fedatlas serve` takes, for a log and two kinds of accounts; and if it is right.

    python -m benchmarks.serving

It also times `/scores` for a model of linked tables.

The data is generated. The service is a process of its own that is held to one core, with its journal on disk, and gets
requests over HTTP on loopback. Each client sends its next request when it has the answer to the last.
"""

import argparse
import csv
import http.client
import json
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import fedatlas
from benchmarks.across import IBM_OPTIONS, quietly
from benchmarks.protocol import print_table
from fedatlas.io.table import number_repeats

#: The models learn from a small log and a small bank, and then serve large ones from another seed.
_TRAINED_TRANSACTIONS, _TRAINED_ACCOUNTS = 60_000, 5_000
_TRANSACTIONS_AN_ACCOUNT = 8.7
_ACCOUNT_OPTIONS = "--id account --label is_fraud --source payer --target payee --edge-time time"
_HEADER = ["Clients", "In a request", "Reasons", "A CPU second", "A second", "Median answer, ms", "99th percentile"]
_COMPARED, _ONE_THREAD = 1_000, {"OMP_NUM_THREADS": "1"}

#: A transaction as it is sent, or as it is answered.
Json = dict[str, Any]


class Way(NamedTuple):
    clients: int
    size: int
    #: Which scores get reasons.
    reasons: str
    requests: int


#: What a request says for each. With nothing said, every score gets three.
_REASONS: dict[str, Json] = {"all": {}, "alerts": {"alerts_only": True}, "none": {"reasons": 0}}
_WAYS = [
    Way(clients, size, reasons, requests)
    for reasons in _REASONS
    for clients, size, requests in ((1, 1, 60), (32, 1, 640), (256, 1, 1_536), (1, 1_000, 2))
]


def trained(site: Path, sites: int) -> Path:
    dataset = {"name": "tables", "sites": [str(site)]}
    run = fedatlas.run(dataset=dataset, sites=sites, output=site.with_name("run"), report=False, quiet=True)
    return min((run.folder / "sites").iterdir())


def ten_rows(model: Path, **files: Path) -> str:
    """The CPU seconds of `fedatlas predict` on ten rows, at best of three. Accounts come with no transaction."""
    command, seconds = [sys.executable, "-m", "fedatlas", "predict", str(model), "--top=10", "--allow-damage"], []
    for flag, file in files.items():
        lines = file.read_bytes().splitlines(keepends=True)[: 1 if flag == "edges" and "nodes" in files else 11]
        (few := file.with_suffix(".ten.csv")).write_bytes(b"".join(lines))
        command.append(f"--{flag}={few}")
    for _ in range(3):
        before = sum(os.times()[2:4])
        subprocess.run(command, check=True, capture_output=True, env=os.environ | _ONE_THREAD)
        seconds.append(sum(os.times()[2:4]) - before)
    return f"`fedatlas predict` on ten rows takes {min(seconds):.1f} CPU s."


def held_back(file: Path, count: int) -> list[Json]:
    """Takes the last rows out of a file."""
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[:-count]))
    header, *rows = csv.reader(line.decode() for line in [lines[0], *lines[-count:]])
    names = number_repeats(header)
    return [{"id": f"t{at}", "row": dict(zip(names, row, strict=True))} for at, row in enumerate(rows)]


class Service(NamedTuple):
    process: psutil.Process
    port: int
    token: str

    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def client(self, bodies: Sequence[Json], route: str = "/transactions") -> list[tuple[float, Json]]:
        """For each request, the seconds until its answer, and the answer."""
        headers, found = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}, []
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            for body in bodies:
                content, start = json.dumps(body).encode(), time.perf_counter()
                connection.request("POST", route, content, headers)
                if "detail" in (answer := json.load(connection.getresponse())):
                    raise SystemExit(answer["detail"])
                found.append((time.perf_counter() - start, answer))
        return found


@contextmanager
def served(model: Path, site: Path) -> Iterator[Service]:
    command = [sys.executable, "-m", "fedatlas", "serve", str(model), str(site), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | _ONE_THREAD) as process:
        try:
            os.sched_setaffinity(process.pid, [max(os.sched_getaffinity(0))])
            addresses = (re.search(r":(\d+)/docs", line) for line in process.stdout or ())
            if not (address := next(filter(None, addresses), None)):
                raise SystemExit("The service did not start.")
            yield Service(psutil.Process(process.pid), int(address[1]), (site / "serve.token").read_text().strip())
        finally:
            process.terminate()


def line(service: Service, way: Way, rows: Iterator[Json]) -> list[str]:
    sent, wish = way.size * way.requests, _REASONS[way.reasons]
    bodies = [{"transactions": [next(rows) for _ in range(way.size)], **wish} for _ in range(way.requests)]
    shares = [bodies[at :: way.clients] for at in range(way.clients)]
    cpu, start = service.cpu_seconds(), time.perf_counter()
    with ThreadPoolExecutor(way.clients) as pool:
        waits = [1000 * seconds for answers in pool.map(service.client, shares) for seconds, _ in answers]
    rates = sent / (service.cpu_seconds() - cpu), sent / (time.perf_counter() - start)
    return [*map(str, way[:3]), *(f"{figure:,.0f}" for figure in (*rates, *np.quantile(waits, [0.5, 0.99])))]


def measure(
    name: str, folder: Path, site: Path, file: Path, gap: Callable[[list[Json], fedatlas.Scores], float]
) -> None:
    """`gap` gives the largest difference between the last rows' answers and the scores of the whole file."""
    model, start = fedatlas.load(folder), time.process_time()
    scores, batch = model.predict(site), time.process_time() - start
    rows = held_back(file, sum(way.size * way.requests for way in _WAYS))
    with served(folder, site) as service:
        started, left = service.cpu_seconds(), iter(rows)
        lines = [line(service, way, left) for way in _WAYS]
        ((_, again),) = service.client([{"transactions": rows[-_COMPARED:], "reasons": 0}])
        largest = gap(again["transactions"], scores)
        memory = service.process.memory_info().rss / 1e9
    title = (
        f"{name}, {len(file.read_bytes().splitlines()) - 1:,} transactions of history, kept model '{model.chosen}'. "
        f"`predict` takes {batch:.1f} CPU s, and the service starts in {started:.1f} and ends with {memory:.1f} GB. "
        f"The scores of the last {_COMPARED:,} differ from `predict`'s by at most {largest:.1g}."
    )
    print_table(title, _HEADER, lines)


def of_a_log(scratch: Path, history: int, sites: int) -> None:
    quietly("generate", "--log", "--out", scratch / "log", "--transactions", _TRAINED_TRANSACTIONS)
    file, site = scratch / "log/transactions.csv", scratch / "bank"
    quietly("init", "--edges", file, "--rates", scratch / "log/rates.csv", *IBM_OPTIONS, "--out", site)
    model, sent = trained(site, sites), sum(way.size * way.requests for way in _WAYS)
    quietly("generate", "--log", "--out", scratch / "long", "--transactions", history + sent, "--seed", 1)
    shutil.move(scratch / "long/transactions.csv", file)

    def gap(answers: list[Json], scores: fedatlas.Scores) -> float:
        return float(np.abs([one["score"] for one in answers] - scores.scores[-len(answers) :]).max())

    measure(f"A log at {sites} site(s)", model, site, file, gap)
    print(ten_rows(model, edges=file))


def of_accounts(scratch: Path, history: int, *, as_of: bool) -> None:
    """With `as_of`, each account is read as of its label's time. Otherwise messages pass between accounts."""
    quietly("generate", "--out", scratch, "--banks", 1, "--accounts", _TRAINED_ACCOUNTS)
    nodes, file, site = scratch / "bank-1/accounts.csv", scratch / "bank-1/transactions.csv", scratch / "bank"
    options = [*_ACCOUNT_OPTIONS.split(), "--label-time" if as_of else "--ignore", "reviewed"]
    quietly("init", "--nodes", nodes, "--edges", file, *options, "--out", site)
    model, accounts = trained(site, 1), round(history / _TRANSACTIONS_AN_ACCOUNT)
    quietly("generate", "--out", scratch / "large", "--banks", 1, "--accounts", accounts, "--seed", 1)
    shutil.copytree(scratch / "large/bank-1", scratch / "bank-1", dirs_exist_ok=True)

    def gap(answers: list[Json], scores: fedatlas.Scores) -> float:
        expected = dict(zip(scores.ids, scores.scores, strict=True))
        return float(max(abs(one["score"] - expected[one["id"]]) for answer in answers for one in answer["accounts"]))

    kind = "as of their labels" if as_of else "with messages"
    measure(f"{len(nodes.read_bytes().splitlines()) - 1:,} accounts {kind}", model, site, file, gap)
    print(ten_rows(model, nodes=nodes, edges=file))


def of_a_database(scratch: Path) -> None:
    """A request holds some patients with all their rows, and the whole list of codes."""
    quietly("generate", "--out", scratch, "--hospitals", 1)
    files, site = scratch / "hospital-1", scratch / "site"
    quietly("init", "--tables", files, "--label", "visit_occurrence.readmitted", "--out", site)
    model, lines = trained(site, 1), []
    tables = {file.stem: list(csv.reader(file.read_text().splitlines())) for file in files.glob("*.csv")}

    def body(patients: range) -> Json:
        sent = {}
        for name, (header, *rows) in tables.items():
            if "person_id" in header:
                rows = [row for row in rows if int(row[header.index("person_id")]) in patients]
            sent[name] = {"columns": header, "rows": rows}
        return {"tables": sent}

    with served(model, site) as service:
        service.client([body(range(1, 2))], "/scores")
        for size, requests in ((1, 100), (100, 10)):
            bodies = [body(range(first, first + size)) for first in range(1, size * requests + 1, size)]
            cpu = service.cpu_seconds()
            scores = sum(len(answer["scores"]) for _, answer in service.client(bodies, "/scores"))
            cpu = service.cpu_seconds() - cpu
            lines.append([str(size), f"{1000 * cpu / requests:,.0f}", f"{scores / cpu:,.0f}"])
    title = f"A hospital's {len(tables)} linked tables, with three reasons for each visit."
    print_table(title, ["Patients in a request", "CPU ms a request", "Visits a CPU second"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, default=1_000_000, help="about so many transactions; 50,000 or more")
    parser.add_argument(
        "--only", choices=("log", "as-of", "accounts", "database"), help="the one kind of model to serve"
    )
    parser.add_argument("--sites", type=int, default=1, help="more than 1 makes the log's model a rehearsal's")
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each client has a socket
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        if arguments.only in (None, "log"):
            of_a_log(Path(scratch, "log"), arguments.history, arguments.sites)
        for kind in ("as-of", "accounts"):
            if arguments.only in (None, kind):
                of_accounts(Path(scratch, kind), arguments.history, as_of=kind == "as-of")
        if arguments.only in (None, "database"):
            of_a_database(Path(scratch, "database"))


if __name__ == "__main__":
    main()
