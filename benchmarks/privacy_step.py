"""The cost of a private training step over that of a plain one, on the same site and model, in CPU time.

A private step includes its sampling, clipping and noise. The two kinds of step take turns, and medians are compared.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from benchmarks.protocol import parser_for, print_table
from fedatlas.client_app.dp.release import release_trainer
from fedatlas.client_app.trainer import Trainer
from fedatlas.data.graph import Place
from fedatlas.datasets import sources
from fedatlas.privacy.mechanism import GaussianMechanism
from fedatlas.privacy.noise import Noise
from fedatlas.privacy.plan import plan_for
from fedatlas.server_app.compose import compose_settings
from fedatlas.settings.privacy import UNITS, PrivacySettings

SITES = 10
SETTING = ("privacy=dp", "strategy=fedadam", "device=cpu")
PUBLIC = ("dataset.partition=random", "dataset.split=[0.6,0.2,0.2]")
CASES = {
    "Cora": ["dataset=cora", *PUBLIC],
    "PubMed": ["dataset=pubmed", *PUBLIC],
    "Photo": ["dataset=photo", *PUBLIC],
    "tolokers": ["dataset=tolokers", *PUBLIC],
    "Generated banks": ["dataset=banks"],
    "Cora, Lorentz": ["dataset=cora", *PUBLIC, "strategy=flatland"],
    "Cora, two layers of 16": ["dataset=cora", *PUBLIC, "model.layers=2"],
    "Cora, two layers of 64": ["dataset=cora", *PUBLIC, "model.layers=2", "model.width=64"],
    "PubMed, two layers of 64": ["dataset=pubmed", *PUBLIC, "model.layers=2", "model.width=64"],
}


def steps_of(overrides: Sequence[str], data_root: Path) -> dict[str, Callable[[], object]]:
    def step(trainer: Trainer) -> Callable[[], object]:
        client, optimisers = trainer.client({}), trainer.optimisers()

        def take() -> None:
            trainer.reset()
            trainer.train(client, optimisers, 1)

        return take

    base = compose_settings([*SETTING, *overrides])
    data = sources.load_site(base.dataset, Place(0, SITES, base.seed, data_root))
    steps = {"plain": step(Trainer(base.replaced(privacy=PrivacySettings()), data))}
    for unit in UNITS:
        settings = base.replaced(privacy=base.privacy.model_copy(update={"unit": unit}))
        trainer = release_trainer(settings, data)
        trainer.mechanism = GaussianMechanism(plan_for(settings), len(data.train), Noise())
        steps[unit] = step(trainer)
    return steps


def median_seconds(steps: dict[str, Callable[[], object]], turns: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(turns):
        for name, step in steps.items():
            step()  # so that each is timed with its own data in the processor's cache
            started = time.process_time()
            step()
            seconds[name].append(time.process_time() - started)
    return {name: statistics.median(values) for name, values in seconds.items()}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--turns", type=int, default=25)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    units, rows = ("node", "record", "row", "site"), []
    for label, overrides in CASES.items():
        seconds = median_seconds(steps_of(overrides, arguments.data_root), arguments.turns)
        ratios = (f"{seconds[unit] / seconds['plain']:.1f}" for unit in units)
        rows.append([label, f"{1000 * seconds['plain']:.2f}", *ratios])
    print_table("A private step, in plain steps", ["", "Plain, ms", *(f"`{unit}`" for unit in units)], rows)


if __name__ == "__main__":
    main()
