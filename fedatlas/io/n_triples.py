"""Reading RDF in N-Triples or N-Quads. A name is kept as it is written, with its brackets."""

import re
from pathlib import Path

import numpy as np

from fedatlas.errors import DataError
from fedatlas.io.cells import cells_of
from fedatlas.io.faults import Fault, counted, quoted
from fedatlas.io.table import RawTable
from fedatlas.io.text import open_text

NAMES = ["subject", "predicate", "object"]
_NODE = r"(?:<[^<>\s]*>|_:\S*[^\s.])"
_LITERAL = r'"(?:[^"\\]|\\.)*+"(?:@[\w-]+|\^\^<[^<>\s]*>)?'
STATEMENT = re.compile(
    rf"({_NODE})[ \t]*(<[^<>\s]*>)[ \t]*(?:({_NODE})|{_LITERAL})[ \t]*(?:{_NODE}[ \t]*)?\.\s*(?:#.*)?$"
)


def read_n_triples(path: Path, encoding: str) -> RawTable:
    rows, lines, literals = [], list[int](), list[int]()
    with open_text(path, encoding) as file:
        for line, text in enumerate(map(str.strip, file), 1):
            if not text or text.startswith("#"):
                continue
            if not (found := STATEMENT.match(text)):
                raise DataError(f"{path}, line {line}: {quoted(text)} is not a statement of N-Triples. Correct it.")
            if found[3]:
                rows.append(found.groups())
            (lines if found[3] else literals).append(line)
    columns = {name: cells_of([row[place] for row in rows]) for place, name in enumerate(NAMES)}
    problem = f"The object is a literal and no node in {counted(len(literals), 'fact')}, from here on."
    skipped = [Fault(path, problem, "They are skipped.", place=f"line {line}", is_error=False) for line in literals[:1]]
    return RawTable(path, columns, np.array(lines, np.int64), None, tuple(skipped), encoding)
