"""The three strategies beside `fedadam`, with default settings, on sites that really differ."""

from pathlib import Path
from typing import Any

import fedatlas
from benchmarks import kept
from benchmarks.journal import Journal
from benchmarks.kept import Case
from benchmarks.natural_sites import airports
from benchmarks.protocol import STRATEGIES, journal_of, parse_cases, print_table, spread

CASES = {name: kept.CASES[name] for name in ("WebKB", "IST", "Heart4", "Berka", "eICU")}
CASES["Airports"] = Case(
    ("Airports",), lambda root, *_: {"data": airports(root), "dataset": {"split": [0.2, 0.2, 0.6]}}
)
CASES["FEMNIST"] = Case(("FEMNIST",), lambda root, *_: {"data_root": root}, ("dataset=femnist", "sites=16"))
#: Images have no graph, which FedStar and FlatLand need.
WITHOUT_GRAPHS = ("FEMNIST",)


def measured(journal: Journal, name: str, strategy: str, seed: int) -> dict[str, Any]:
    """The shared model's test score, in percent, as a plain mean over the sites."""
    case = CASES[name]

    def measure(scratch: Path) -> dict[str, Any]:
        job = (*case.overrides, f"strategy={strategy}", "compare_alone=false")
        given = case.prepare(journal.data_root, scratch, seed)
        results = fedatlas.run(*job, **given, seed=seed, output=scratch / "run", report=False, quiet=True).results
        return {"test": 100 * (results.test.mean or 0), "notes": results.notes}

    label = f"{name} strategy={strategy} seed={seed}"
    return dict(journal.kept(label, label, [journal.data_root / folder for folder in case.folders], measure))


def row(journal: Journal, name: str, seeds: int) -> list[object]:
    def scores(strategy: str) -> list[float]:
        return [measured(journal, name, strategy, seed)["test"] for seed in range(seeds)]

    usual, leads = scores("fedadam"), []
    for strategy in STRATEGIES:
        can_run = strategy == "feddk" or name not in WITHOUT_GRAPHS
        leads.append(spread([a - b for a, b in zip(scores(strategy), usual, strict=True)], "+.1f") if can_run else "")
    return [name, seeds, spread(usual), *leads]


def main() -> None:
    arguments = parse_cases(__doc__, CASES)
    rows = [row(journal_of(arguments), name, arguments.seeds) for name in arguments.cases]
    header = ["", "Seeds", "`fedadam`", *(f"`{name}`" for name in STRATEGIES)]
    print_table("Test scores in percent, and each strategy's paired lead", header, rows)


if __name__ == "__main__":
    main()
