"""What one transaction costs `fedatlas serve`, beside scoring the whole log again; and whether the scores agree.

    python -m benchmarks.serving

The data is generated. Everything has one thread at work, and is timed in CPU seconds. A request's time is that of the
client and the service together, over HTTP on loopback, with the journal on disk.
"""

import argparse
import csv
import http.client
import json
import secrets
import select
import shutil
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import fedatlas
from benchmarks.across import IBM_OPTIONS, quietly
from benchmarks.protocol import print_table
from fedatlas.io.table import number_repeats
from fedatlas.serving import web
from fedatlas.serving.journal import Journal
from fedatlas.serving.messages import Transactions
from fedatlas.serving.service import Service

_TRAINED_ON = 60_000
_CLIENTS = 32
_ACCOUNT_OPTIONS = [
    "--id",
    "account",
    "--label",
    "is_fraud",
    "--source",
    "payer",
    "--target",
    "payee",
    "--ignore",
    "reviewed",
]
_HEADER = ["Request", "Sent", "Mean, ms", "Median", "99th percentile", "Batch ÷ mean", "Largest difference in score"]

#: From rows of the file, a number of reasons and whether to go over HTTP, to the answer's transactions.
Post = Callable[[Sequence[list[str]], int, bool], list[dict[str, Any]]]
#: Each has its name, its transactions in a request, its reasons, and whether it goes over HTTP.
_WAYS = (
    ("One transaction, without HTTP", 1, 0, False),
    ("One transaction", 1, 0, True),
    ("One, with three reasons", 1, 3, True),
    ("Each of 100 in a request", 100, 0, True),
)


def trained(site: Path, sites: int) -> fedatlas.Model:
    dataset = {"name": "tables", "sites": [str(site)]}
    run = fedatlas.run(dataset=dataset, sites=sites, output=site.with_name("run"), report=False, quiet=True)
    return fedatlas.load(min((run.folder / "sites").iterdir()))


def held_back(file: Path, count: int) -> list[list[str]]:
    """Takes the last rows out of a file. Gives its header and them."""
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join(lines[:-count]))
    return list(csv.reader(line.decode() for line in [lines[0], *lines[-count:]]))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.process_time(), work()
    return time.process_time() - start, result


@contextmanager
def served(model: fedatlas.Model, site: Path, header: list[str]) -> Iterator[tuple[float, Post]]:
    """The seconds that it took to start, and a way to send to it."""
    token, names = secrets.token_urlsafe(32), number_repeats(header)
    with closing(Journal(site / "journal")) as journal, web.listening("127.0.0.1", 0) as listener:
        seconds, service = timed(lambda: Service(model, site, journal))
        server = web.server_for(web.build_app(service, token, 2**20))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        clients: dict[int, http.client.HTTPConnection] = defaultdict(
            lambda: http.client.HTTPConnection(*listener.getsockname())
        )

        def post(rows: Sequence[list[str]], reasons: int, over_http: bool) -> list[dict[str, Any]]:
            sent = [{"id": secrets.token_hex(8), "row": dict(zip(names, row, strict=True))} for row in rows]
            if not over_http:
                request = Transactions.model_validate({"transactions": sent, "reasons": reasons})
                return list(service.accept(request).model_dump()["transactions"])
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            client, body = clients[threading.get_ident()], json.dumps({"transactions": sent, "reasons": reasons})
            if client.sock and select.select([client.sock], [], [], 0)[0]:  # the server has closed an idle connection
                client.close()
            client.request("POST", "/transactions", body.encode(), headers)
            answer = json.load(client.getresponse())
            if "detail" in answer:
                raise SystemExit(answer["detail"])
            return list(answer["transactions"])

        try:
            yield seconds, post
        finally:
            for client in clients.values():
                client.close()
            server.should_exit = True
            thread.join()


def line(name: str, seconds: Sequence[float], sent: int, batch: float, gap: float) -> list[str]:
    times = [f"{1000 * one:,.1f}" for one in (np.mean(seconds), *np.quantile(seconds, [0.5, 0.99]))]
    return [
        name,
        f"{sent:,}",
        *times,
        f"{batch / np.mean(seconds):,.{0 if batch > 9 * np.mean(seconds) else 2}f}",
        f"{gap:.1g}",
    ]


def of_a_log(scratch: Path, history: int, sent: int, sites: int) -> None:
    quietly("generate", "--log", "--out", scratch / "log", "--transactions", _TRAINED_ON)
    file, site = scratch / "log/transactions.csv", scratch / "bank"
    quietly("init", "--edges", file, "--rates", scratch / "log/rates.csv", *IBM_OPTIONS, "--out", site)
    model = trained(site, sites)
    quietly(
        "generate", "--log", "--out", scratch / "long", "--transactions", history + (len(_WAYS) + 1) * sent, "--seed", 1
    )
    shutil.move(scratch / "long/transactions.csv", file)
    batch, scores = timed(lambda: model.predict(site).scores[history:])
    header, *rows = held_back(file, (len(_WAYS) + 1) * sent)
    seconds, gaps, at = [list[float]() for _ in _WAYS], np.zeros(len(_WAYS)), 0
    with served(model, site, header) as (start, post):
        while at < len(rows) - sent:  # the ways take turns, so that a busy minute weighs on all
            for way, (_, size, reasons, over_http) in enumerate(_WAYS):
                for _ in range(100 // size):
                    spent, answers = timed(lambda: post(rows[at : at + size], reasons, over_http))  # noqa: B023
                    seconds[way].append(spent / size)
                    found = np.array([answer["score"] for answer in answers])
                    gaps[way], at = max(gaps[way], np.abs(found - scores[at : at + size]).max()), at + size
        with ThreadPoolExecutor(_CLIENTS) as pool:
            together, _ = timed(lambda: list(pool.map(lambda row: post([row], 0, True), rows[at:])))
    lines = [line(_WAYS[way][0], seconds[way], sent, batch, gap) for way, gap in enumerate(gaps)]
    # Their order of arrival is open, so their scores need not be the batch's.
    lines.append(line(f"One each from {_CLIENTS} clients at once", [together / sent], sent, batch, np.nan))
    title = (
        f"A log of {history:,} transactions, {sites} site(s), kept model '{model.chosen}'. Scoring it all takes "
        f"{batch:.1f} s, and starting the service {start:.1f} s."
    )
    print_table(title, _HEADER, lines)


def of_accounts(scratch: Path, accounts: int) -> None:
    quietly("generate", "--out", scratch, "--banks", 1, "--accounts", accounts)
    nodes, file, site = scratch / "bank-1/accounts.csv", scratch / "bank-1/transactions.csv", scratch / "bank"
    quietly("init", "--nodes", nodes, "--edges", file, *_ACCOUNT_OPTIONS, "--edge-time", "time", "--out", site)
    model, lines = trained(site, 1), []
    header, *rows = held_back(file, 1006)
    with served(model, site, header) as (_, post):
        size = len(file.read_bytes().splitlines()) - 1
        for name, some, count, reasons in (
            ("One transaction", rows[:3], 1, 0),
            ("One, with three reasons", rows[3:6], 1, 3),
            ("Each of 1,000 in a request", rows[6:], 1000, 0),
        ):
            requests = (partial(post, some[at : at + count], reasons, True) for at in range(0, len(some), count))
            seconds, answers = zip(*map(timed, requests), strict=True)
            with file.open("a", newline="") as opened:
                csv.writer(opened, lineterminator="\n").writerows(some)
            batch, scores = timed(lambda: model.predict(site))
            expected = dict(zip(scores.ids, scores.scores, strict=True))
            gap = max(abs(one["score"] - expected[one["id"]]) for one in answers[-1][-1]["accounts"])
            lines.append(line(name, [one / count for one in seconds], len(some), batch, gap))
    title = f"{len(scores):,} accounts with {size:,} transactions, kept '{model.chosen}'. A batch takes {batch:.2f} s."
    print_table(title, _HEADER, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--history", type=int, default=1_000_000, help="transactions in the log; 0 leaves it out")
    parser.add_argument("--hundreds", type=int, default=5, help="hundreds of transactions to send in each way")
    parser.add_argument("--sites", type=int, default=1, help="more than 1 makes the log's model a rehearsal's")
    parser.add_argument("--accounts", type=int, default=5_000, help="for the model of accounts; 0 leaves it out")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        if arguments.history:
            of_a_log(Path(scratch, "log"), arguments.history, 100 * arguments.hundreds, arguments.sites)
        if arguments.accounts:
            of_accounts(Path(scratch, "accounts"), arguments.accounts)


if __name__ == "__main__":
    main()
