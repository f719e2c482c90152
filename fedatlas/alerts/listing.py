"""The alerts to work through: scores in order, each with its case."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedatlas.alerts.cases import Case
from fedatlas.alerts.page import alerts_page
from fedatlas.errors import ConfigError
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
        refuse_a_long_page(len(self))
        lead = (
            f"The {len(self):,} highest of {self.scored:,} scores, from the model '{self.member}'. This page holds "
            "the site's own data: do not share it."
        )
        write_output(Path(path), alerts_page(f"Alerts of {self.site}", lead, self.plain, self.cases).encode())


def refuse_too_many(count: int) -> None:
    if count > MOST_ALERTS:
        raise ConfigError(f"At most {MOST_ALERTS:,} alerts get reasons, and these are {count:,}. Give a lower --top.")


def refuse_a_long_page(count: int) -> None:
    if count > MOST_ON_A_PAGE:
        raise ConfigError(
            f"A page holds at most {MOST_ON_A_PAGE:,} alerts, and these are {count:,}. Give a lower --top."
        )
