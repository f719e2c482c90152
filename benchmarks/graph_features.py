"""A transaction's inputs beside those of snapml's Graph Feature Preprocessor, on the generated log; and their growth.

    pip install snapml
    python -m benchmarks.graph_features

Everything has one thread, and is timed in CPU seconds.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score
from threadpoolctl import threadpool_limits

from fedatlas.datasets.generated.log import MINUTES_A_DAY, TRANSACTIONS, GeneratedLog, generate_log
from fedatlas.features.transactions.history import Horizon, Transfers, history_names, write_history

HORIZON = Horizon(window=7, label_delay=7, one_kind=True, amount_unit=10)
TRAINING_DAYS, FIRST_TEST_DAY = (14, 35), 42
_DAY = 86_400
#: snapml adds a whole batch to its graph before it describes any row of it, so it sees that far ahead.
_BATCH = 128
_SNAPML_PATTERNS = ("fan", "degree", "scatter-gather", "lc-cycle")


def no_inputs(transfers: Transfers) -> np.ndarray:
    return np.empty((len(transfers), 0), np.float32)


def our_inputs(transfers: Transfers) -> np.ndarray:
    inputs = np.empty((len(transfers), len(history_names(HORIZON))), np.float32, order="F")
    write_history(transfers, HORIZON, inputs)
    return inputs


def our_inputs_without_labels(transfers: Transfers) -> np.ndarray:
    return our_inputs(transfers)[:, ["fraud" not in name for name in history_names(HORIZON)]]


def snapml_inputs(transfers: Transfers, patterns: tuple[str, ...], statistics_days: int) -> np.ndarray:
    """Patterns have our middle window. The statistics are fan, degree, their ratio, and the amounts' mean and sum."""
    from snapml import GraphFeaturePreprocessor

    parameters: dict[str, object] = {
        "num_threads": 1,
        "time_window": max(statistics_days, 7) * _DAY,
        "vertex_stats_tw": statistics_days * _DAY,
        "vertex_stats_cols": [4],
        "vertex_stats_feats": [0, 1, 2, 3, 4],
        "lc-cycle_len": 4,
    }
    for pattern in _SNAPML_PATTERNS:
        bins = [2, 3, 4] if pattern == "lc-cycle" else [2, 3, 4, 5, 6, 8, 12, 20]
        parameters |= {pattern: pattern in patterns, f"{pattern}_tw": 7 * _DAY, f"{pattern}_bins": bins}
    preprocessor = GraphFeaturePreprocessor()
    preprocessor.set_params(parameters)
    seconds = np.rint(transfers.times * _DAY)
    edges = np.column_stack([np.arange(len(transfers)), *transfers.ends, seconds, transfers.amounts])
    batches = (edges[start : start + _BATCH] for start in range(0, len(edges), _BATCH))
    return np.vstack([preprocessor.transform(batch)[:, edges.shape[1] :].astype(np.float32) for batch in batches])


INPUTS: dict[str, Callable[[Transfers], np.ndarray]] = {
    "A transfer's own columns": no_inputs,
    "FedAtlas": our_inputs,
    "FedAtlas, less the columns of confirmed frauds": our_inputs_without_labels,
    "snapml": partial(snapml_inputs, patterns=_SNAPML_PATTERNS, statistics_days=7),
    "snapml, with no cycles or scatter-gather": partial(snapml_inputs, patterns=("fan", "degree"), statistics_days=7),
    "The same, with statistics over 30 days": partial(snapml_inputs, patterns=("fan", "degree"), statistics_days=30),
}


def precision(log: GeneratedLog, inputs: np.ndarray) -> float:
    """Test average precision of trees that also get the amount, the format and the hour."""
    columns = np.column_stack([inputs, log.dollars, log.formats, log.minutes % MINUTES_A_DAY // 60])
    days = log.minutes // MINUTES_A_DAY
    train, test = (days >= TRAINING_DAYS[0]) & (days < TRAINING_DAYS[1]), days >= FIRST_TEST_DAY
    trees = HistGradientBoostingClassifier(
        max_depth=6, min_samples_leaf=10, l2_regularization=1, max_features=0.3, early_stopping=False, random_state=0
    )
    trees.fit(columns[train], log.laundering[train])
    return average_precision_score(log.laundering[test], trees.decision_function(columns[test]))


def compare(transactions: int, seed: int) -> None:
    log = generate_log(transactions=transactions, seed=seed)
    print("| Inputs | Columns | CPU seconds | Average precision |\n| --- | --- | --- | --- |")
    for name, compute in INPUTS.items():
        start = time.process_time()
        inputs = compute(log.transfers())
        seconds = time.process_time() - start
        print(f"| {name} | {inputs.shape[1]} | {seconds:.1f} | {precision(log, inputs):.3f} |", flush=True)


def with_a_hub(transfers: Transfers) -> Transfers:
    """One account makes a quarter of all payments and takes another quarter."""
    role = np.random.default_rng(0).integers(4, size=len(transfers))
    return replace(transfers, ends=np.where([role == 0, role == 1], 0, transfers.ends))


def cost(transfers: Transfers) -> tuple[float, float]:
    """CPU seconds, and the peak GB beside the log and the result."""
    tracemalloc.start()
    start = time.process_time()
    result = our_inputs(transfers).nbytes
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, (peak - result) / 1e9


def growth(transactions: int) -> None:
    logs = [generate_log(transactions=size).transfers() for size in (transactions // 10, transactions)]
    print(f"| Log | {len(logs[0]):,} rows, s | {len(logs[1]):,} rows, s | Ratio | Scratch memory, GB |")
    print("| --- | --- | --- | --- | --- |")
    for name, (small, large) in (("As generated", logs), ("Half of it at one hub", map(with_a_hub, logs))):
        # The small log is timed on both sides of the large one, as a machine's pace drifts.
        (before, _), (whole, scratch), (after, _) = map(cost, (small, large, small))
        tenth = (before + after) / 2
        print(f"| {name} | {tenth:.2f} | {whole:.1f} | {whole / tenth:.1f} | {scratch:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=("snapml", "growth"), default=["snapml", "growth"])
    parser.add_argument("--transactions", type=int, default=TRANSACTIONS, help="rows of the comparison")
    parser.add_argument("--seed", type=int, default=0, help="of the comparison's log")
    parser.add_argument("--largest", type=int, default=5_000_000, help="rows of the larger log of the growth")
    arguments = parser.parse_args()
    if "snapml" in arguments.parts and not find_spec("snapml"):
        raise SystemExit("The comparison needs snapml. Run `pip install snapml`, or choose `--parts growth`.")
    with threadpool_limits(1):
        if "snapml" in arguments.parts:
            compare(arguments.transactions, arguments.seed)
            print(flush=True)
        if "growth" in arguments.parts:
            growth(arguments.largest)


if __name__ == "__main__":
    main()
