"""A table as Markdown or LaTeX, in which no cell can act as markup."""

import re

from fedatlas.report.tables import Table

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, LaTeX would read these two as arguments of the line break.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "²": r"$^2$",
}


def markdown(table: Table, note: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))

    rows = [list(map(escaped, row)) for row in (table.header, *table.rows)]
    rows.insert(1, ["---"] * len(table.header))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{escaped(note)}\n"


def latex(table: Table, note: str) -> str:
    """A `table` float to `\\input`. It needs no package. A rule parts the rows whose first cells differ."""

    def escaped(text: str) -> str:
        return re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(str.maketrans(_LATEX)))

    lines, above = [], None
    for row in (table.header, *table.rows):
        if row[0] != above:
            lines.append(r"\hline")
        lines.append(" & ".join(map(escaped, row)) + r" \\")
        above = row[0]
    opening = [r"\begin{table}", r"\centering\scriptsize\setlength{\tabcolsep}{2pt}"]
    opening.append(rf"\begin{{tabular}}{{{'l' * len(table.header)}}}")
    return "\n".join([*opening, *lines, r"\hline", r"\end{tabular}", rf"\caption{{{escaped(note)}}}", "\\end{table}\n"])
