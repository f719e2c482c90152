"""Is a site better off for joining with privacy on? The model that it keeps, against the best that it has alone."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fedatlas
from benchmarks.journal import Journal
from benchmarks.kept import FILES
from benchmarks.protocol import journal_of, parser_for, print_table, spread
from fedatlas.drafting.init import init_site
from fedatlas.report.tables import gains, mean_gain, mean_score
from fedatlas.storage.results import Results

NOISES = {"split": ("privacy.aggregation=secure",), "local": ()}


class Case(NamedTuple):
    data: str
    sites: int
    #: The share of the labels for training. A table has as many for validation, and a graph has 20%.
    labels: float
    unit: str
    epsilon: float
    #: Overrides that undo one default, to show what it costs.
    but: tuple[str, ...] = ()

    def overrides(self) -> list[str]:
        common = [f"sites={self.sites}", "compare_alone=true", "report=false"]
        common += ["privacy=dp", f"privacy.unit={self.unit}", f"privacy.epsilon={self.epsilon}", *self.but]
        if self.data == "banks":  # generated as that many banks, with their own share of labels
            return common
        common += ["dataset.partition=random"]
        if self.data in FILES:
            return [*common, f"dataset.train_share={self.labels}", f"dataset.val_share={self.labels}"]
        return [*common, f"dataset={self.data}", f"dataset.split=[{self.labels},0.2,{0.8 - self.labels:.2f}]"]


PARTS = {
    "main": [Case("AMLSim", 5, 0.02, "transaction", 8), Case("AMLSim", 20, 0.08, "transaction", 8)],
    "demo": [Case("banks", 10, 1 / 6, "transaction", 8)],
    # At the same noise, ε = 19.2 for a changed node is ε = 8 for an added or removed one.
    "costs": [
        Case("AMLSim", 5, 0.02, "account", 8),
        Case("AMLSim", 5, 0.02, "transaction", 8, ("privacy.colluders=1",)),
        Case("AMLSim", 5, 0.02, "transaction", 8, ("privacy.delta=1e-8",)),
        Case("cora", 10, 0.6, "node", 19.2),
        Case("cora", 10, 0.6, "node", 8, ("privacy.colluders=1",)),
    ],
    "graphs": [Case("cora", 10, 0.6, "node", 8), Case("photo", 10, 0.6, "node", 8)],
    "tables": [Case("tolokers", 5, 0.02, "account", 8), Case("AmazonFraud", 5, 0.02, "account", 8)],
    # Where the noise wins, joining must at least do no harm.
    "harm": [
        Case("AMLSim", 5, 0.02, "transaction", 1),
        Case("AMLSim", 5, 0.02, "node", 8),
        Case("cora", 10, 0.6, "node", 1),
    ],
}


def measured(journal: Journal, case: Case, noise: str, seed: int) -> Results:
    overrides = [*case.overrides(), *NOISES[noise], f"seed={seed}"]
    if case.data not in FILES:
        return journal.run(overrides)
    files = FILES[case.data]
    nodes, edges = journal.data_root / str(files.nodes), journal.data_root / str(files.edges)

    def measure(scratch: Path) -> dict[str, Any]:
        init_site(files.changed(nodes=nodes, edges=edges), scratch / case.data)
        dataset = {"name": "tables", "sites": [str(scratch / case.data)]}
        return fedatlas.run(*overrides, dataset=dataset, output=scratch / "run", quiet=True).results.model_dump()

    label = " ".join([case.data, *overrides])
    return Results.model_validate(journal.kept(label, label, [nodes, edges], measure))


def table_row(case: Case, noise: str, runs: Sequence[Results]) -> list[object]:
    """Accuracy is in percent. The worst site is the lowest gain of any site in any run."""
    scale, form = (100, ".1f") if runs[0].metric == "accuracy" else (1, ".3f")
    means = [
        statistics.mean(scale * (mean_score(run, one) or 0) for run in runs) for one in ("test", "chosen", "alone")
    ]
    worst = min(gain for run in runs for gain in gains(run).values())
    return [
        *(
            case.data,
            f"{case.sites}, {case.labels:.0%}",
            f"`{case.unit}`, {case.epsilon:g}",
            " ".join([noise, *case.but]),
            len(runs),
        ),
        *(format(mean, form) for mean in means),
        spread([scale * (mean_gain(run) or 0) for run in runs], f"+{form}"),
        format(scale * worst, f"+{form}"),
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of {', '.join(PARTS)}")
    parser.add_argument("--noise", nargs="+", choices=list(NOISES), default=list(NOISES))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"unknown part {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    run = partial(measured, journal_of(arguments))
    header = ["Data", "Sites, labels", "Unit, ε", "Noise", "Runs", "Shared", "Kept", "Alone", "Gain", "Worst site"]
    for part in arguments.parts:
        rows = [
            table_row(case, noise, [run(case, noise, seed) for seed in range(arguments.seeds)])
            for case in PARTS[part]
            for noise in arguments.noise
        ]
        print_table(part, header, rows)


if __name__ == "__main__":
    main()
