"""OpenFGL with its own defaults on exported sites. It runs in OpenFGL's environment, and imports nothing of ours.

python openfgl_run.py SITES_FOLDER ALGORITHM SEED RESULT_FILE
"""

import contextlib
import json
import os
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
warnings.filterwarnings("ignore", "Environment variable TORCH_FORCE")
sys.modules["outdated"] = None  # type: ignore[assignment]  # through it, ogb would look online for a newer release


def exported_sites(folder: Path, scratch: Path) -> SimpleNamespace:
    """What OpenFGL's own dataset class would hold, and the files in which it keeps its splits."""
    import pickle

    import numpy as np
    import torch
    from torch_geometric.data import Batch, Data

    splits, sites, first = scratch / "node_cls" / "default_split", [], 0
    splits.mkdir(parents=True)
    for index in range(len(list(folder.glob("*.npz")))):
        arrays = {name: torch.from_numpy(array) for name, array in np.load(folder / f"{index}.npz").items()}
        sites.append(Data(x=arrays["x"], edge_index=arrays["edge_index"], y=arrays["y"]))
        for part in ("train", "val", "test"):
            mask = arrays[f"{part}_mask"]
            torch.save(mask, splits / f"{part}_{index}.pt")
            (splits / f"glb_{part}_{index}.pkl").write_bytes(pickle.dumps((first + mask.nonzero()[:, 0]).tolist()))
        first += len(arrays["y"])
    joined = Batch.from_data_list(sites)
    whole = Data(x=joined.x, edge_index=joined.edge_index, y=joined.y)
    for data in (*sites, whole):
        data.num_global_classes = int(arrays["classes"])
    return SimpleNamespace(local_data=sites, global_data=whole, processed_dir=str(scratch))


def main() -> None:
    folder, algorithm, seed, result = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), Path(sys.argv[4])
    del sys.argv[1:]  # OpenFGL parses them as it is imported
    from openfgl.config import args
    from openfgl.flcore import trainer as training
    from openfgl.utils.basic_utils import seed_everything

    dataset = exported_sites(folder, result.with_suffix(""))
    training.FGLDataset = lambda _: dataset
    args.dataset, args.model, args.metrics = ["exported"], ["gcn"], ["accuracy"]
    args.fl_algorithm, args.num_clients, args.use_cuda = algorithm, len(dataset.local_data), False
    seed_everything(seed)
    trainer, rounds = training.FGLTrainer(args), []

    def note(scores: dict[str, Any]) -> None:
        rounds.append([time.monotonic() - started, float(scores["current_val_accuracy"])])

    trainer.logger.add_log = note
    training_starts, started = time.time(), time.monotonic()
    with contextlib.redirect_stdout(None):
        trainer.train()
    result.write_text(json.dumps({"training_starts": training_starts, "rounds": rounds}))


if __name__ == "__main__":
    main()
