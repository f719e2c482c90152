"""A small generated hospital, as a typed graph in one pair of tables, with every kind of label; and link files."""

import random

import numpy as np

from tests.tables_support import as_text, command

CODES = [f"D{number:02d}" for number in range(12)]
TYPED = ("--id", "id", "--node-type", "kind", "--source", "source", "--target", "target", "--edge-type", "relation")
LABELS = {
    "classification": ("--label", "readmitted", "--positive", "1"),
    "regression": ("--label", "stay", "--task", "regression"),
    "multilabel": ("--label", "needs", "--label-separator", ";", "--task", "multilabel"),
}
_COLUMNS = ["id", "kind", "person", "age", "urgent", "chapter", "readmitted", "stay", "needs"]


def hospital_rows(patients=80, seed=0, busy=0):
    """Nodes and edges, each with its header first. The labels follow from a visit's diagnoses and its patient's age.

    Patients also meet each other. With `busy`, patient p0 has so many visits.
    """
    rng, edges = random.Random(seed), [["source", "target", "relation"]]
    nodes = [
        _COLUMNS,
        *([code, "diagnosis", "", "", "", "AB"[place % 2], "", "", ""] for place, code in enumerate(CODES)),
    ]
    for number in range(patients):
        patient, age = f"p{number}", rng.randint(20, 90)
        nodes.append([patient, "patient", patient, age, "", "", "", "", ""])
        edges.append([patient, f"p{rng.randrange(patients)}" if number % 3 else "p0", "met"])
        for turn in range(busy if busy and not number else rng.randint(1, 3)):
            visit, held = f"v{number}-{turn}", rng.sample(CODES, 3)
            needs = [need for need, code in zip(("heart", "lung", "kidney"), CODES, strict=False) if code in held]
            stay = 2 + 6 * ("D00" in held) + age / 20 + rng.gauss(0, 0.3)
            labels = [int(bool({"D00", "D01"} & set(held))), f"{stay:.2f}", ";".join(needs) or "none"]
            nodes.append([visit, "visit", patient, "", rng.choice(["yes", "no"]), "", *labels])
            edges += [[visit, patient, "of"], *([visit, code, "has"] for code in held)]
    return nodes, edges


def written(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        (folder / f"{name}.csv").write_text(as_text(rows), encoding="utf-8")
    return [folder / f"{name}.csv" for name in tables]


def make_hospital(folder, nodes, edges, *options, task="classification", people=True):
    label = ("--label", "readmitted", "--duration", "stay") if task == "survival" else LABELS[task]
    unused = [name for _, name, *_ in LABELS.values() if name not in label]
    options += ("--entity", "person") if people else ("--ignore", "person")
    options += tuple(word for name in unused for word in ("--ignore", name))
    node_file, edge_file, codes = written(folder, nodes=nodes, edges=edges, codes=[[code] for code in CODES])
    options = ("--codes", f"diagnosis={codes}", "--public", "needs", *options)
    files = ("--nodes", node_file, "--edges", edge_file, "--out", folder)
    assert command("init", *files, *TYPED, *label, *options) == 0
    return folder


def hospitals(folder, count=3, patients=80, **options):
    first = make_hospital(folder / "h0", *hospital_rows(patients), **options)
    agreed = ("--schema", first / "schema.yaml")
    others = (make_hospital(folder / f"h{n}", *hospital_rows(patients, n), *agreed, **options) for n in range(1, count))
    return [first, *others]


def ratings(seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        [f"u{user}", f"i{item}"] for user in range(40) for item in rng.choice(15, 8, replace=False) + 15 * (user % 2)
    ]
    return [["user", "item"], *rows], [["item"], *([f"i{item}"] for item in range(30))]


def facts(seed=0):
    rng = np.random.default_rng(seed)
    rows = [[f"t{head}", f"r{head % 2}", f"t{(head + step) % 20}"] for head in range(20) for step in (1, 2, 3, 5)]
    rows += [
        [f"u{user}", f"r{term % 2}", f"t{term}"] for user in range(20) for term in rng.choice(20, 8, replace=False)
    ]
    vocabulary = [["term", "kind"], *([f"t{n}", "term"] for n in range(20)), ["r0", "relation"], ["r1", "relation"]]
    return [["head", "relation", "tail"], *rows, ["u0", "r0", "u1"], ["t3", "r1", "u0"]], vocabulary
