"""What a newcomer gets: default settings on sites that really differ, on the demo, and on public graphs untuned."""

import statistics
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import fedatlas
from benchmarks.journal import Journal
from benchmarks.natural_sites import NATURAL, Sites
from benchmarks.protocol import DATASETS, SITES, STRATEGIES, journal_of, parser_for, percents, print_table, spread
from fedatlas.report.site_verdict import VERDICT_FILE, Candidate, Comparison
from fedatlas.settings.adapt import PATIENCE

METHODS: dict[str, tuple[str, ...]] = {f"`{name}`": (f"strategy={name}",) for name in ("auto", "fedadam", *STRATEGIES)}
METHODS["Euclidean twin"] = ("strategy=fedadam", "model.personal_bias=true")
METHODS |= {f"`{name}`": (f"strategy={name}",) for name in ("fedpub", "fedgta", "local", "pooled")}
DEFAULTS = ("adapt=true", f"patience={PATIENCE}")


@cache
def _sites(data: str, root: Path) -> Sites:
    return NATURAL[data].read(root)


def measured(journal: Journal, data: str, job: Sequence[str], seed: int) -> dict[str, Any]:
    """Plain means over the sites, in percent."""

    def measure(scratch: Path) -> dict[str, Any]:
        share, sites = NATURAL[data].share, _sites(data, journal.data_root)
        dataset = {"split": [share, share, 1 - 2 * share]}
        run = fedatlas.run(
            sites, *job, *NATURAL[data].overrides, dataset=dataset, seed=seed, output=scratch, report=False, quiet=True
        )
        verdicts = [Comparison.model_validate_json(file.read_bytes()) for file in scratch.rglob(VERDICT_FILE)]
        figures = {name: [getattr(site, name) for site in run.results.sites] for name in ("test", "chosen", "alone")}
        figures["linear"] = [verdict.models[Candidate.LINEAR].test for verdict in verdicts]
        figures["joint"] = [verdict.chosen.is_joint for verdict in verdicts]
        means = {name: 100 * statistics.mean(values) for name, values in figures.items()}
        return {**means, "strategy": run.results.strategy, "notes": run.results.notes}

    label = " ".join([data, *job, f"seed={seed}"])
    return dict(journal.kept(label, label, [journal.data_root / folder for folder in NATURAL[data].folders], measure))


def natural_rows(journal: Journal, data: str, seeds: int) -> Iterator[list[object]]:
    runs = {name: [measured(journal, data, job, seed) for seed in range(seeds)] for name, job in METHODS.items()}
    for name, own in runs.items():
        leads = [run["test"] - other["test"] for run, other in zip(own, runs["`fedadam`"], strict=True)]
        shared, kept, alone, joint = ([run[key] for run in own] for key in ("test", "chosen", "alone", "joint"))
        row = [name, spread(shared), spread(leads, "+.1f"), spread(kept), f"{statistics.mean(alone):.1f}"]
        yield [*row, f"{statistics.mean(joint):.0f}%"]
    yield ["Logistic regression alone", spread([run["linear"] for run in runs["`local`"]]), "", "", "", ""]
    print(data, "auto chose:", *(run["strategy"] for run in runs["`auto`"]))


def demo(journal: Journal, seeds: int) -> None:
    names = ("auto", "fedadam", *STRATEGIES)
    runs = [journal.over_seeds([*DEFAULTS, SITES, f"strategy={name}"], seeds) for name in names]
    row = [spread([score / 100 for score in percents(own)], ".3f") for own in runs]
    print_table(f"The demo's ten generated banks, {seeds} seeds", [f"`{name}`" for name in names], [row])


def untuned(journal: Journal, seeds: int) -> None:
    jobs = {"Defaults": [*DEFAULTS, "strategy=auto", "tuned=false"], "`fedadam`, tuned": ["strategy=fedadam"]}
    rows = [
        [name, *(spread(percents(journal.over_seeds([f"dataset={one}", SITES, *job], seeds))) for one in DATASETS)]
        for name, job in jobs.items()
    ]
    print_table(f"Without conf/tuned, {seeds} seeds", ["", *DATASETS], rows)


def main() -> None:
    others, parser = {"demo": demo, "untuned": untuned}, parser_for(__doc__)
    parser.add_argument("parts", nargs="*", default=[*NATURAL, *others], help=f"of {', '.join([*NATURAL, *others])}")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*NATURAL, *others}:
        parser.error(f"unknown part {', '.join(sorted(unknown))}")
    journal, header = (
        journal_of(arguments),
        ["", "Shared", "Over `fedadam`", "Kept", "Best local", "Kept needs joining"],
    )
    for part in arguments.parts:
        if part in NATURAL:
            print_table(part, header, list(natural_rows(journal, part, arguments.seeds)))
        else:
            others[part](journal, arguments.seeds)


if __name__ == "__main__":
    main()
