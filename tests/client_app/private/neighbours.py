"""Generated raw files of each kind of data, and copies in which one unit is added, removed or changed."""

import shutil
from collections import defaultdict

import numpy as np
from PIL import Image

from tests.account_support import LATE, bank_lines, write_lines
from tests.across_support import CARD_OPTIONS, card_rows, enrol
from tests.database_support import clinic, day, init_clinic, write_database
from tests.hospital_support import CODES, facts, hospital_rows, make_hospital, ratings, written
from tests.task_support import messages, rings_and_chains, write_image_folder, write_rows, write_tu


def accounts(root):
    """The accounts a0 to a9 each play a part, so that some are in the training set whatever the split."""
    rows, payments = bank_lines()

    def changed(number, values):
        return [f"a{number},{values},2024-02-01" if row.startswith(f"a{number},") else row for row in rows]

    def without(number):
        return [row for row in rows if not row.startswith(f"a{number},")]

    def unpaid(number):
        return [line for line in payments if f"a{number}" not in line.split(",")[:2]]

    def flipped(number):
        *start, label, time = rows[number].split(",")
        return [*rows[:number], ",".join([*start, str(1 - int(label)), time]), *rows[number + 1 :]]

    of_row = [(without(0), payments), (changed(3, "-1e300,1999-01-01,50,0"), payments), (flipped(6), payments)]
    of_row.append(([*rows, "new,1e300,2024-01-01,3,1,2024-02-01"], payments))
    rewired = [*unpaid(4), *(f"a4,a{number},7,2024-03-01 09:00" for number in range(5, 58))]
    of_node = [(without(0), unpaid(0)), (changed(4, "-1e300,1999-01-01,50,1"), rewired), *of_row[2:]]
    wild = ",".join([*payments[2].split(",")[:2], "1e300", "2024-12-30 09:00"])
    files = {
        "base": [(rows, payments)],
        "node": of_node,
        "record": of_node,
        "account": of_row,
        "transaction": [(rows, payments[1:]), (rows, [*payments, LATE]), (rows, [*payments[:2], wild, *payments[3:]])],
        "row": [(flipped(number), payments) for number in (0, 3, 4)],
        "site": [(without(0)[:30], payments[200:])],
    }
    files["transaction"].append(of_row[1])
    return _written(root, files, lambda folder, lines: write_lines(folder, *lines))


def hospital(root, task="classification"):
    """Patient p0 has met a third of the others. For the unit `entity`, p0 also has 500 visits."""
    few, busy = hospital_rows(45), hospital_rows(45, busy=500)
    of_p0 = {row[0] for row in busy[0] if row[2] == "p0"}

    def without(tables, ids):
        return [row for row in tables[0] if row[0] not in ids], [row for row in tables[1] if not ids & set(row[:2])]

    def turned(tables, ids, *, values=True):
        """The opposite labels, and with `values` a wild age and other diagnoses."""
        rows = [list(row) for row in tables[0]]
        for row in (row for row in rows if row[0] in ids):
            if row[1] == "visit":
                row[6:] = 1 - row[6], 900, "heart;lung" if row[8] == "none" else "none"
            elif values:
                row[3] = 1e300
        is_moved = [values and row[0] in ids and row[2] == "has" for row in tables[1]]
        return rows, [
            [row[0], CODES[-1], "has"] if moved else row for row, moved in zip(tables[1], is_moved, strict=True)
        ]

    nodes, edges = few
    of_visit = [without(few, {"v0-0"}), without(few, {"p0"}), turned(few, {"v1-0"})]
    files = {
        "base": [few],
        "entity base": [busy],
        "entity": [without(busy, of_p0), turned(busy, of_p0)],
        "node": of_visit,
        "record": of_visit,
        "account": [turned(few, {"v1-0"}, values=False), ([row for row in nodes if row[0] != "v0-0"], edges)],
        "transaction": [(nodes, [*edges, ["v0-0", "v1-0", "met"]]), (nodes, [*edges[:3], *edges[4:]])],
        "row": [turned(few, {"v1-0"}, values=False)],
        "site": [hospital_rows(30, seed=1)],
    }
    schema = make_hospital(root / "draft", nodes, edges, task=task) / "schema.yaml"
    return _written(
        root, files, _beside(schema.parent, lambda folder, tables: written(folder, nodes=tables[0], edges=tables[1]))
    )


def database(root):
    """Patient p0 has 500 visits. Its ward's other patients read its rows too, but not on the release track."""
    base = clinic(45)
    base["visit"] += [[f"busy{n}", "p0", day(n), 60 + n % 50, n % 2, 1, "none"] for n in range(500)]

    def of_p0(change):
        return {
            name: [one for row in rows for one in (change(name, row) if "p0" in row else [row])]
            for name, rows in base.items()
        }

    def wild(name, row):
        """Its diagnoses even name another patient's visit."""
        return [
            {
                "patient": [*row[:1], "w1", "1900-01-01", "X"],
                "visit": [*row[:3], -1e300, int(row[4:5] == [0]), *row[5:]],
                "lab": [*row[:2], 1e300],
                "diagnosis": [base["visit"][9][0], "p0", "D1"],
            }[name]
        ]

    files = {"base": [base], "entity": [of_p0(lambda *_: []), of_p0(wild)], "site": [clinic(30, seed=1)]}
    drafted = init_clinic(root / "draft", base, "--label-delay", "7d")
    return _written(root, files, _beside(drafted, lambda folder, tables: write_database(folder / "data", tables)))


def log(root):
    header, *rows = card_rows(count=900, terminals=30)
    at = next(index for index in range(300, 500) if rows[index][5])
    time, bank, customer = rows[at][:3]
    files = {
        "base": [rows],
        "transaction": [
            [*rows[:at], *rows[at + 1 :]],
            [*rows, [time, bank, "stranger", "t0", "1e300", 1]],
            [*rows[:at], [*rows[at][:5], 0], *rows[at + 1 :]],
            [*rows[:at], [rows[at - 90][0], bank, customer, "t99", "0.01", 1], *rows[at + 1 :]],
        ],
        "site": [rows[::3]],
    }
    drafted = enrol(root / "draft", [header, *rows], *CARD_OPTIONS)

    def write(folder, lines):
        shutil.copytree(drafted, folder / "site")
        write_rows(folder / "draft.csv", [header, *lines])
        mapping = folder / "site" / "mapping.yaml"
        mapping.write_text(mapping.read_text().replace(str(root / "draft.csv"), str(folder / "draft.csv")))
        return folder / "site"

    return _written(root, files, write)


def images(root):
    def write(folder, change):
        write_image_folder(folder, 24)
        (folder / "layout.yaml").write_text("classes: [bottom, middle, top]\n")
        change(folder)
        return folder

    def blanked(folder):
        Image.fromarray(np.full((16, 16), 255, np.uint8)).save(folder / "top" / "0.png")

    files = {
        "base": [lambda folder: None],
        "record": [
            lambda folder: (folder / "top" / "3.png").unlink(),
            lambda folder: (folder / "top" / "6.png").rename(folder / "middle" / "6.png"),
            blanked,
        ],
        "site": [lambda folder: write_image_folder(folder, 40, seed=1)],
    }
    return _written(root, files, write)


def graphs(root):
    """A TU folder numbers its graphs, so the one that goes is the last."""
    rings = list(rings_and_chains(24))
    hub = (np.zeros(300, int), [(0, node) for node in range(1, 300)], 1)

    def write(folder, members):
        write_tu(folder / "rings", members)
        (folder / "rings" / "layout.yaml").write_text("classes: [-1, 1]\nnode_labels: [3]\n")
        return folder / "rings"

    files = {
        "base": [rings],
        "record": [rings[:-1], [*rings, hub], [hub, *rings[1:]], [rings[0], (*rings[1][:2], 0), *rings[2:]]],
        "site": [list(rings_and_chains(10, seed=1))],
    }
    return _written(root, files, write)


def interactions(root):
    (header, *rows), items = ratings()
    others = [row for row in rows if row[0] != "u0"]
    files = {
        "base": [rows],
        "entity": [others, [*others, *(["u0", f"i{item}"] for item in range(9, 30))]],
        "site": [ratings(1)[0][1:100]],
    }
    return _written(
        root, files, lambda folder, lines: written(folder, ratings=[header, *lines], catalogue=items)[0].parent
    )


def triples(root):
    (header, *rows), terms = facts()
    others = [row for row in rows if "u0" not in row]
    files = {
        "base": [rows],
        "entity": [others, [*others, *(["u0", "r1", f"t{term}"] for term in range(20))]],
        "record": [rows[1:], [["t7", "r1", "t19"], *rows[1:]], [*rows, ["t0", "r1", "t13"]]],
        "site": [rows[::2]],
    }
    return _written(
        root, files, lambda folder, lines: written(folder, triples=[header, *lines], vocabulary=terms)[0].parent
    )


def events(root):
    files = {"base": [messages(300)], "site": [messages(200, seed=1)]}
    return _written(root, files, lambda folder, lines: write_rows(folder / "events.csv", lines).parent)


def _beside(drafted, write):
    """Only the tables differ: the schema and the mapping are those that were drafted once."""

    def in_a_copy(folder, content):
        shutil.copytree(drafted, folder)
        write(folder, content)
        return folder

    return in_a_copy


def _written(root, files, write):
    """For each unit, the folders of its neighbours. All have one name, as the copies of one site."""
    folders = defaultdict(list)
    for unit, contents in files.items():
        for number, content in enumerate(contents):
            (parent := root / f"{unit}-{number}").mkdir()
            folders[unit].append(write(parent / "site", content))
    return dict(folders)
