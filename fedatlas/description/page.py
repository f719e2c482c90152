"""A description's figures as tables and as one page."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fedatlas.description.statistics import DIFFERENCE, EXAMPLES, FEWEST_SHOWN, POOLED, SURVIVAL, Figure
from fedatlas.description.variables import MISSING, Category, FollowUp, Number, Variable
from fedatlas.report import plots
from fedatlas.report.html import Section, page
from fedatlas.report.tables import Table

HIDDEN = "hidden"
_MOST_DIFFERENT = 10


def value_text(figure: Figure, dates: frozenset[str], digits: int = 12) -> str:
    """`dates` names the columns whose values count days from 1970."""
    if math.isnan(figure.value):
        return ""
    if figure.column in dates and not figure.level and figure.statistic in ("mean", "q1", "median", "q3"):
        return str(np.datetime64(round(figure.value), "D"))
    return np.format_float_positional(figure.value, digits, fractional=False, trim="-")


def date_columns(variables: Sequence[Variable]) -> frozenset[str]:
    return frozenset(one.name for one in variables if isinstance(one, Number) and one.is_date)


def cohort_table(variables: Sequence[Variable], figures: Sequence[Figure], sites: Sequence[str]) -> Table:
    """A column for each of `sites`. A level that nobody has is left out."""
    found, dates = {figure[:4]: figure for figure in figures}, date_columns(variables)

    def count(site: str, column: str, level: str) -> str:
        number, share = (found.get((site, column, level, statistic)) for statistic in ("count", "share"))
        if any(one and math.isnan(one.value) for one in (number, share)):
            return HIDDEN
        if not number:
            return f"{share.value:.1%}" if share else ""
        return f"{number.value:,.0f}" + (f" ({share.value:.1%})" if share else "")

    def summary(site: str, column: str, form: str, *statistics: str) -> str:
        texts = [value_text(found[site, column, "", statistic], dates, 4) for statistic in statistics]
        return form.format(*(text or "?" for text in texts)) if any(texts) else HIDDEN

    rows = [["Examples", *(count(site, EXAMPLES, "") for site in sites)]]
    for variable in (one for one in variables if not isinstance(one, FollowUp)):
        name = variable.name
        if isinstance(variable, Number):
            rows.append([f"{name}: mean (SD)", *(summary(site, name, "{} ({})", "mean", "sd") for site in sites)])
            quartiles = (summary(site, name, "{} ({} to {})", "median", "q1", "q3") for site in sites)
            rows.append([f"{name}: median (quartiles)", *quartiles])
        for level in (*(variable.levels if isinstance(variable, Category) else ()), MISSING):
            if found[POOLED, name, level, "share"].value != 0:
                rows.append([f"{name}: {level}", *(count(site, name, level) for site in sites)])
    return Table(["", *("All sites" if site == POOLED else site for site in sites)], rows)


def most_different(figures: Sequence[Figure]) -> dict[str, float]:
    differences = sorted((one for one in figures if one.statistic == DIFFERENCE), key=lambda one: -one.value)
    return {one.column: one.value for one in differences[:_MOST_DIFFERENT] if one.value}


def method_sentences(*, noised: bool, by_person: bool) -> list[str]:
    if not noised:
        return [
            f"A count under {FEWEST_SHOWN} is hidden, with any other from which it could be worked out.",
            "Shares are of all examples. A quantile is rounded up to a public grid, whose steps are at most a tenth "
            "of the schema's spread, or which has two digits on a log scale.",
        ]
    sentences = [
        "Every figure has noise. Means and quantiles are estimated from a coarse grid.",
        "Columns that were computed from other rows are left out, and one that a site has not confirmed as its own "
        "counts as missing there.",
    ]
    return [*sentences, "A person with several examples counts for less than their number."] if by_person else sentences


def _steps(curve: Mapping[float, float]) -> list[plots.Point]:
    """The corners of a curve that starts at 1, and keeps each share until the next time."""
    corners: list[plots.Point] = [(0, 1)]
    for time, share in curve.items():
        corners += [] if math.isnan(share) else [(time, corners[-1][1]), (time, share)]
    return corners


def _survival_section(points: Sequence[Figure]) -> Section:
    curves: dict[str, dict[float, float]] = {}
    for point in points:
        curves.setdefault(point.level or "All", {})[float(point.statistic.removeprefix(SURVIVAL))] = point.value
    steps = [plots.Line(name, _steps(curve)) for name, curve in curves.items()]
    chart = plots.lines("Kaplan-Meier curves", points[0].column, "share with no event", steps, range=(0, 1))
    rows = [
        [name, *(HIDDEN if math.isnan(one) else f"{one:.3f}" for one in curve.values())]
        for name, curve in curves.items()
    ]
    table = Table(["", *(f"{time:g}" for time in curves["All"])], rows)
    return Section("Survival", table, ["Each duration is rounded up to the schema's grid of times."], [chart])


def description_page(
    variables: Sequence[Variable], figures: Sequence[Figure], sites: Sequence[str], lead: str, notes: Sequence[str]
) -> str:
    sections = [Section("All sites", cohort_table(variables, figures, [POOLED]), notes)]
    if points := [figure for figure in figures if figure.statistic.startswith(SURVIVAL)]:
        sections.append(_survival_section(points))
    if different := most_different(figures):
        chart = plots.bars("The columns that differ most", "Cramér's V: 0 is alike, and 1 tells the site", different)
        sections.append(Section("Where the sites differ", charts=[chart]))
    if sites:
        sections.append(Section("By site", cohort_table(variables, figures, sites)))
    return page("The cohorts", lead, sections)
