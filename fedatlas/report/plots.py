"""Charts as SVG images, drawn by pygal, which is imported on first use."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from fedatlas.report.tables import metric_name
from fedatlas.storage.results import Results, RoundRecord

BLUE, ORANGE, GREY = "#2563a8", "#c8641e", "#9aa5b1"
_COLOURS = (BLUE, ORANGE, "#2e8b57", "#b03a48", "#7a5195", "#8c6d31", "#d16ba5", "#4d4d4d", "#a3a521", "#1b9aaa")
MAX_NAMED_BARS = 30
MAX_SITE_CURVES = 50
_WIDTH, _HEIGHT, _ROW_HEIGHT = 540, 300, 20
_LONGEST_NAME, _LONGEST_TITLE = 36, 60
_LARGEST = 1e12
#: XML cannot hold these characters, and a name from a user's file may.
_CONTROL = re.compile(r"[\x00-\x1f]")

Point = tuple[float, float | None]


@dataclass(frozen=True)
class Chart:
    title: str
    #: A data URI for an `img` element, in which nothing can run.
    source: str
    #: Names with their colours. The page sets them under the image, where a long one can wrap.
    legend: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class Line:
    """A curve with its name in the legend. A point with no value is passed over."""

    name: str
    points: Sequence[Point]
    colour: str | None = None
    width: float = 1.5
    dashed: bool = False
    dotted: bool = False


def lines(title: str, x_label: str, y_label: str, curves: Sequence[Line], **options: Any) -> Chart:
    """Curves with the same name and colour are one entry of the legend. `options` are pygal's."""
    entries: dict[tuple[str, str | None], list[Line]] = {}
    for curve in curves:
        entries.setdefault((curve.name, curve.colour), []).append(curve)
    colours = [colour or _COLOURS[at % len(_COLOURS)] for at, (_, colour) in enumerate(entries)]
    plot = _plot("XY", colours, x_title=_text(x_label), y_title=_text(y_label), **options)
    for first, *others in entries.values():
        points: list[Any] = _known(first)
        for other in others:
            points += [None, *_known(other)]
        stroke = {"width": first.width} | ({"dasharray": "6, 4"} if first.dashed else {})
        is_dotted = first.dotted or len(_known(first)) == 1
        plot.add("", points, stroke_style=stroke, show_dots=is_dotted, allow_interruptions=bool(others))
    legend = [(name, colour) for (name, _), colour in zip(entries, colours, strict=True) if name]
    return Chart(title, plot.render_data_uri(), legend)


def bars(title: str, label: str, values: Mapping[str, float], *, signed: bool = False) -> Chart:
    """A bar for each name, or a histogram when there are too many to read."""
    values = {name: _rounded(value) for name, value in values.items() if math.isfinite(value)}
    if len(values) > MAX_NAMED_BARS:
        counts, edges = np.histogram(list(values.values()), bins=30)
        plot = _plot("Histogram", [BLUE], x_title=_text(label), y_title="count")
        plot.add("", list(zip(counts.tolist(), edges[:-1].tolist(), edges[1:].tolist(), strict=True)))
    else:
        height = max(_HEIGHT, 80 + _ROW_HEIGHT * len(values))
        plot = _plot("HorizontalBar", [BLUE], height, x_title=_text(label))
        plot.x_labels = [_text(name, _LONGEST_NAME) for name in reversed(values)]  # pygal starts at the bottom
        colours = {True: ORANGE, False: BLUE}
        plot.add("", [{"value": one, "color": colours[signed and one < 0]} for one in reversed(values.values())])
    return Chart(title, plot.render_data_uri())


def learning_curves(results: Results, rounds: Sequence[RoundRecord]) -> Chart:
    curves = [
        Line("each site", [(record.round, record.sites.get(site.name)) for record in rounds], GREY, width=0.6)
        for site in results.sites[:MAX_SITE_CURVES]
    ]
    curves.append(Line("mean", _means(rounds), BLUE, width=2.5))
    scores = [score for curve in curves for _, score in _known(curve)]
    if results.best_round is not None and scores:
        ends = [(results.best_round, min(scores)), (results.best_round, max(scores))]
        curves.append(Line("best round", ends, ORANGE, width=1, dashed=True))
    return lines("Learning curves", "round", f"validation {metric_name(results.metric)}", curves)


def compared_curves(runs: Mapping[str, Sequence[RoundRecord]]) -> Chart:
    curves = [Line(name, _means(rounds)) for name, rounds in runs.items()]
    return lines("Learning curves", "round", "mean validation score", curves)


def traffic(rounds: Sequence[RoundRecord]) -> Chart:
    up = Line("by the sites", [(record.round, record.bytes_up / 1e6) for record in rounds])
    down = Line("by the server", [(record.round, record.bytes_down / 1e6) for record in rounds], dashed=True)
    return lines("Bytes sent", "round", "MB so far", [up, down])


def privacy_spent(rounds: Sequence[RoundRecord]) -> Chart:
    spent = Line("", [(record.round, record.epsilon) for record in rounds])
    return lines("Privacy spent", "round", "ε so far, at the site that spent most", [spent], include_x_axis=True)


def _means(rounds: Sequence[RoundRecord]) -> list[Point]:
    return [(record.round, record.val.mean) for record in rounds]


def _known(curve: Line) -> list[tuple[float, float]]:
    return [(_rounded(x), _rounded(y)) for x, y in curve.points if y is not None and math.isfinite(y)]


def _rounded(value: float) -> float:
    """pygal looks for an axis's ticks for ever if its values differ only in their last bits."""
    return float(f"{round(min(max(value, -_LARGEST), _LARGEST), 9):.6g}")


def _text(name: str, longest: int = _LONGEST_TITLE) -> str:
    """A long name loses its middle. pygal leaves room for all of it, and loops for ever if that fills the chart."""
    name, half = _CONTROL.sub(" ", name), (longest - 1) // 2
    return name if len(name) <= longest else f"{name[:half]}…{name[-half:]}"


def _plot(kind: str, colours: Sequence[str], height: int = _HEIGHT, **options: Any) -> Any:
    import pygal

    style = dict.fromkeys(("label_font_size", "major_label_font_size", "title_font_size"), 12) | {
        "background": "white",
        "plot_background": "white",
        "guide_stroke_color": "#dde2e8",
        "major_guide_stroke_color": "#dde2e8",
        "font_family": "sans-serif",
        "opacity": 1,
        "stroke_opacity": 1,
        "stroke_width": "inherit",
        "colors": colours,
    }
    options |= {"width": _WIDTH, "height": height, "margin": 10, "max_scale": 8, "truncate_label": _LONGEST_NAME}
    plot = getattr(pygal, kind)(style=pygal.style.Style(**style), show_legend=False, **options)
    plot.uuid = "fedatlas"  # the same figures give the same page
    return plot.add_xml_filter(_without_extras)


def _without_extras(svg: Element) -> Element:
    """Remove pygal's scripts, of which one is on its own server, and its comments, which hold today's date."""
    for parent in svg.iter():
        parent[:] = [child for child in parent if isinstance(child.tag, str) and child.tag != "script"]
    return svg
