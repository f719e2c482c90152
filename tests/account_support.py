"""A small bank as lines of text, so that a test can add, change or remove one."""

import numpy as np

#: It opts out of reading each account as of its own time, so that messages pass and ages count from the end.
SCHEMA = """
as_of_examples: false
label: {name: fraud, classes: ['0', '1'], positive: '1'}
columns:
- {name: balance, type: number, spread: 300}
- {name: opened, type: date, center: 19900, spread: 100}
- {name: rank, type: number, role: relational}
edges:
  time: {type: date, window: 7, as_of: 2024-12-31}
  columns: [{name: sum, type: number, role: relational, spread: 300}]
"""
MAPPING = """
nodes: {file: nodes.csv, id: [id], label: fraud, label_time: reviewed}
edges: {file: edges.csv, source: [from], target: [to], time: time}
"""
#: The bank has one stray time already, so a second moves the end of its data.
LATE = "a5,a6,900,2026-01-01 09:00"


def bank_lines(size=60):
    """Account a0 pays everyone, a1 has a huge balance and a2 none, and two accounts have no transactions."""
    rng = np.random.default_rng(0)

    def moment(unit):
        start = np.datetime64("2024-01-01T00:00")
        return str((start + rng.integers(365 * 1440)).astype(f"datetime64[{unit}]")).replace("T", " ")

    balances = [5, 1e300, "", *rng.integers(900, size=size - 3)]
    accounts = [f"a{n},{one},{moment('D')},{n % 7},{n % 3 == 0:d},{moment('D')}" for n, one in enumerate(balances)]
    pairs = [("a0", f"a{n}") for n in range(1, size - 2)] + [("a0", "outsider"), ("a3", "a3"), ("", "a4")]
    pairs += [(f"a{one}", f"a{other}") for one, other in rng.integers(1, size - 2, (3 * size, 2))]
    payments = [f"{payer},{payee},{rng.integers(1, 999)},{moment('m')}" for payer, payee in pairs]
    return accounts, [*payments, "a7,a8,5,", "a9,a10,5,2025-12-01 09:00"]


def write_lines(folder, accounts, payments, schema=SCHEMA, mapping=MAPPING):
    folder.mkdir(parents=True)
    for name, lines in (
        ("nodes.csv", ["id,balance,opened,rank,fraud,reviewed", *accounts]),
        ("edges.csv", ["from,to,sum,time", *payments]),
        ("schema.yaml", [schema]),
        ("mapping.yaml", [mapping]),
    ):
        (folder / name).write_text("\n".join(lines), encoding="utf-8", errors="surrogateescape")
    return folder
