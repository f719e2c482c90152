"""The alerts to work through: scores in order, each with its case."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np

from fedatlas.data.labels import is_labelled
from fedatlas.errors import ConfigError
from fedatlas.inference.cases import Case, reason_columns
from fedatlas.report.site_scores import Scores, write_output

#: Limits on the alerts that get reasons, on those of one page, and on the reasons of one alert.
MOST_ALERTS, MOST_ON_A_PAGE, MOST_REASONS = 10_000, 2_000, 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Alerts(Scores):
    cases: tuple[Case, ...]
    site: str
    member: str
    #: How many rows were scored in all.
    scored: int
    #: The same rows in the form of their task, which says what a score and a prediction are.
    plain: Scores

    @classmethod
    def of(cls, scores: Scores, cases: Sequence[Case], reasons: int, *, site: str, member: str, scored: int) -> Self:
        plain = replace(scores, extra={**scores.extra, **reason_columns(cases, reasons)})
        shared = {field.name: getattr(plain, field.name) for field in fields(Scores)}
        return cls(**shared, plain=plain, cases=tuple(cases), site=site, member=member, scored=scored)

    @property
    def scores(self) -> np.ndarray:
        return self.plain.scores

    @property
    def predictions(self) -> np.ndarray:
        return self.plain.predictions

    def columns(self) -> dict[str, np.ndarray]:
        return self.plain.columns()

    def write_page(self, path: str | os.PathLike[str]) -> None:
        """One HTML file that draws each alert's neighbourhood, and needs no network."""
        from fedatlas.inference.page import alerts_page

        refuse_a_long_page(len(self))
        lead = (
            f"The {len(self):,} highest of {self.scored:,} scores, from the model '{self.member}'. This page holds "
            "the site's own data: do not share it."
        )
        write_output(Path(path), alerts_page(f"Alerts of {self.site}", lead, self.plain, self.cases).encode())


def waiting_rows(scores: Scores, start: float | None, *, unlabelled_only: bool) -> tuple[np.ndarray, list[str]]:
    """Choose the rows from `start` on, less the labelled ones if so asked. Warn if that leaves none."""
    chosen = np.ones(len(scores), bool)
    if start is not None:
        if scores.times is None:
            raise ConfigError("These rows have no times, so leave out --since. --unlabelled-only needs none.")
        if not (chosen := scores.times >= start).any():
            return np.flatnonzero(chosen), ["No row is as late as --since. Check the date, and that the export is new."]
    if unlabelled_only and scores.labels is not None and not (chosen := chosen & ~is_labelled(scores.labels)).any():
        return np.flatnonzero(chosen), ["Every row has a label, so --unlabelled-only leaves none."]
    return np.flatnonzero(chosen), []


def with_known_labels(scores: Scores) -> Scores:
    """Add the column `known_label`, or one for each of several labels. It is blank where the files have no label."""
    if scores.labels is None:
        return replace(scores, extra={**scores.extra, "known_label": np.full(len(scores), "", object)})
    known, columns = is_labelled(scores.labels), scores.label_columns(scores.labels)
    cells = {f"known_{name}": np.where(known, one.astype(str), "").astype(object) for name, one in columns.items()}
    return replace(scores, extra={**scores.extra, **cells})


def refuse_too_many(count: int) -> None:
    if count > MOST_ALERTS:
        raise ConfigError(f"At most {MOST_ALERTS:,} alerts get reasons, and these are {count:,}. Give a lower --top.")


def refuse_a_long_page(count: int) -> None:
    if count > MOST_ON_A_PAGE:
        raise ConfigError(
            f"A page holds at most {MOST_ON_A_PAGE:,} alerts, and these are {count:,}. Give a lower --top."
        )
