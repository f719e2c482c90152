"""Accuracy with neighbour sampling against that of whole graphs, on the same seeds."""

from benchmarks.protocol import SITES, STRATEGIES, spread
from benchmarks.speed.bench import Bench, Table

DATASETS = ("pubmed", "photo")
#: Fewer than a site has training nodes, so that nodes are sampled as well as their neighbours.
BATCH = 128


def sampled_accuracy(bench: Bench) -> Table:
    def accuracies(*job: str) -> list[float]:
        return [100 * (bench.run(*job, SITES, f"seed={seed}").results.test.mean or 0) for seed in bench.seeds]

    rows = []
    for dataset in DATASETS:
        for strategy in STRATEGIES:
            job = (f"dataset={dataset}", f"strategy={strategy}")
            whole, sampled = accuracies(*job), accuracies(*job, f"batch_size={BATCH}")
            change = spread([after - before for before, after in zip(whole, sampled, strict=True)], "+.1f")
            rows.append([dataset, f"`{strategy}`", spread(whole), spread(sampled), f"**{change}**"])
    return Table(["", "", "Whole graph, %", "Sampled, %", "Change"], rows)
