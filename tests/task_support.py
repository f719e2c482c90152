"""Small generated files for each task."""

import csv
import itertools

import numpy as np
from PIL import Image

import fedatlas
from fedatlas.privacy.ledger import Ledger
from fedatlas.privacy.policy import Policy
from fedatlas.testing.runs import QUICK

_numbers = itertools.count()


def run(folder, *overrides):
    return fedatlas.run(*QUICK, *overrides, output=folder / f"run-{next(_numbers)}", quiet=True)


def listed(paths):
    return f"dataset.sites=[{','.join(map(str, paths))}]"


def write_rows(path, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def bars(count, seed=0):
    """16 × 16 images with a bright bar at the top, in the middle or at the bottom."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 3
    images = rng.integers(0, 90, (count, 16, 16), np.uint8)
    for image, label in zip(images, labels, strict=True):
        image[1 + 5 * label : 5 + 5 * label] += 150
    return images, labels


def write_image_folder(folder, count=60, seed=0):
    for number, (image, label) in enumerate(zip(*bars(count, seed), strict=True)):
        (subfolder := folder / ("top", "middle", "bottom")[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(subfolder / f"{number}.png")
    return folder


def rings_and_chains(count, seed=0, atoms=3):
    """For each graph: its atoms, its edges, and whether it is a ring."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        size, ring = int(rng.integers(4, 9)), number % 2
        yield rng.integers(atoms, size=size), [(node, (node + 1) % size) for node in range(size - 1 + ring)], ring


def write_tu(folder, graphs):
    files, start = {part: [] for part in ("A", "graph_indicator", "graph_labels", "node_labels")}, 1
    for number, (atoms, edges, ring) in enumerate(graphs, 1):
        files["A"] += [f"{start + a}, {start + b}" for pair in edges for a, b in (pair, pair[::-1])]
        files["graph_indicator"] += [number] * len(atoms)
        files["graph_labels"].append(1 if ring else -1)
        files["node_labels"] += atoms.tolist()
        start += len(atoms)
    folder.mkdir(parents=True)
    for part, lines in files.items():
        (folder / f"{folder.name}_{part}.txt").write_text("".join(f"{line}\n" for line in lines))
    return folder


def tastes(users=60, seed=0, prefix=""):
    """Each user takes 10 of the 15 items of one of four tastes, so popularity tells little."""
    rng = np.random.default_rng(seed)
    return [
        (f"{prefix}user{user}", f"{prefix}item{15 * (user % 4) + item}", 1_700_000_000 + 100 * user + turn)
        for user in range(users)
        for turn, item in enumerate(rng.permutation(15)[:10])
    ]


def facts(seed=0):
    """Each of 24 drugs treats the diseases, and causes the effects, of its own pair of families."""
    rng = np.random.default_rng(seed)
    rules = [("treats", "disease", lambda drug: drug % 4), ("causes", "effect", lambda drug: drug // 4)]
    every = [
        (f"drug{drug}", relation, f"{kind}{family(drug)}-{member}")
        for drug in range(24)
        for relation, kind, family in rules
        for member in range(8)
    ]
    return [every[index] for index in rng.permutation(len(every))]


def write_vocabulary(folder, triples):
    terms = sorted({name for head, _, tail in triples for name in (head, tail)})
    relations = sorted({relation for _, relation, _ in triples})
    rows = [("term", "kind"), *((one, "term") for one in terms), *((one, "relation") for one in relations)]
    return write_rows(folder / "vocabulary.csv", rows)


def messages(count=1200, seed=0, hub_until=0, hub_from=None):
    """People write to a few friends. Before `hub_until` and from `hub_from` on, they write to strangers as well."""
    rng, rows = np.random.default_rng(seed), []
    for time in range(count):
        source = int(rng.integers(60))
        wide = time < hub_until or (hub_from is not None and time >= hub_from)
        rows.append((f"p{source}", f"p{(source + rng.integers(1, 60 if wide else 3)) % 60}", time))
    return [("source", "target", "time"), *rows]


def write_triples(folder, seed, size):
    write_rows(folder / "triples.csv", facts(seed)[: 4 * size])
    write_vocabulary(folder, facts())


WRITERS = {
    "images": lambda folder, seed, size: write_image_folder(folder, max(size, 3), seed),
    "tu": lambda folder, seed, size: write_tu(folder, rings_and_chains(max(size, 2), seed)),
    "interactions": lambda folder, seed, size: write_rows(folder / "a.csv", tastes(40, seed)[: size * size]),
    "triples": write_triples,
    "events": lambda folder, seed, size: write_rows(folder / "a.csv", messages(size * size, seed)),
}


def job_on(tmp_path, kind, sizes=(30, 30)):
    sites = [tmp_path / name for name in ("west", "east")]
    for seed, (folder, size) in enumerate(zip(sites, sizes, strict=True)):
        WRITERS[kind](folder, seed, size)
        (folder / "site.yaml").write_text(f"kind: {kind}\n")
        (folder / "policy.yaml").write_text(
            Policy.default("data", 100, "record", unprotected=("off",), metrics="exact").text()
        )
        Ledger(folder / "ledger.jsonl").create("data")
    strategy = "feddk" if kind == "images" else "fedstar"
    return sites, (f"dataset={kind}", f"strategy={strategy}", listed(sites), "rounds=3", "model.width=8", *QUICK)
