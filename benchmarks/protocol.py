"""The node-classification protocol that the accuracy benchmarks share, and how their figures are printed."""

import argparse
import statistics
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from benchmarks.journal import Journal
from fedatlas.storage.results import Results

#: The defaults of the public datasets are the rest of the protocol: largest component, 20/40/40, METIS.
SITES = "sites=10"
DATASETS = ("cora", "citeseer", "pubmed", "computers", "photo")
STRATEGIES = ("feddk", "fedstar", "flatland")
BASELINES = ("fedadam", "local", "fedavg", "fedprox", "fedper", "ifca", "pooled")


def existing_folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return Path(text)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data-root", type=existing_folder, default=Path("data"))
    parser.add_argument("--journal", type=Path, default=Path("benchmarks/out/runs"), help="where results are kept")
    return parser


def parse_cases(description: str | None, cases: Collection[str]) -> argparse.Namespace:
    """The arguments of a benchmark that runs some of these cases, each with several seeds."""
    parser = parser_for(description)
    parser.add_argument("cases", nargs="*", default=list(cases), help=f"of {', '.join(cases)}")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases).difference(cases):
        parser.error(f"unknown case {', '.join(sorted(unknown))}: choose from {', '.join(cases)}")
    return arguments


def journal_of(arguments: argparse.Namespace) -> Journal:
    return Journal(arguments.journal, arguments.data_root)


def percents(runs: Iterable[Results]) -> list[float]:
    return [100 * (run.test.mean or 0) for run in runs]


def spread(values: Sequence[float], form: str = ".1f") -> str:
    """The mean and the sample standard deviation."""
    mean = format(statistics.mean(values), form)
    return f"{mean} ± {statistics.stdev(values):{form.lstrip('+')}}" if len(values) > 1 else mean


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines), flush=True)
