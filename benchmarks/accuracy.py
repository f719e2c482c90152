"""Test accuracy of every method on five public graphs, with the shipped configs."""

from benchmarks.protocol import (
    BASELINES,
    DATASETS,
    SITES,
    STRATEGIES,
    journal_of,
    parser_for,
    percents,
    print_table,
    spread,
)

REFERENCE = "fedadam"


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=5, help=f"for the three strategies and {REFERENCE}")
    parser.add_argument("--baseline-seeds", type=int, default=2, help="for the other baselines")
    arguments = parser.parse_args()
    journal, datasets = journal_of(arguments), arguments.datasets

    seeds = dict.fromkeys([*STRATEGIES, *BASELINES], arguments.baseline_seeds)
    seeds |= dict.fromkeys([*STRATEGIES, REFERENCE], arguments.seeds)
    scores = {
        (method, dataset): percents(journal.over_seeds([f"dataset={dataset}", f"strategy={method}", SITES], count))
        for method, count in seeds.items()
        for dataset in datasets
    }

    def gain(method: str, dataset: str) -> str:
        pairs = zip(scores[method, dataset], scores[REFERENCE, dataset], strict=True)
        return spread([own - reference for own, reference in pairs], "+.1f")

    print_table(
        "Test accuracy, %",
        ["", "Seeds", *datasets],
        ([f"`{method}`", seeds[method], *(spread(scores[method, one]) for one in datasets)] for method in seeds),
    )
    print_table(
        f"Paired difference from {REFERENCE}, points",
        ["", *datasets],
        ([f"`{method}`", *(gain(method, dataset) for dataset in datasets)] for method in STRATEGIES),
    )


if __name__ == "__main__":
    main()
