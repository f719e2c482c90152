"""Charts as SVG images. Matplotlib is imported on first use, and never touches pyplot's global state."""

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from fedatlas.report.tables import metric_name
from fedatlas.storage.results import Results, RoundRecord

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY = "#2563a8", "#c8641e", "#9aa5b1"
MAX_NAMED_BARS = 30
MAX_SITE_CURVES = 50
#: The width of a legend, and of the sample of a line in it.
_LEGEND_CHARACTERS, _SAMPLE_CHARACTERS = 76, 9
_ROW_INCHES = 0.18
_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "fedatlas",
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@dataclass
class Chart:
    title: str
    #: A data URI for an `img` element, in which nothing can run.
    source: str = ""


@contextmanager
def drawing(chart: Chart) -> Iterator["Axes"]:
    """Yield axes to draw on. When the block ends, the picture is in `chart.source`."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure = Figure(figsize=(5.4, 3.2), layout="constrained")
        yield figure.subplots()
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    chart.source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def legend(axes: "Axes", labels: Sequence[str] | None = None) -> None:
    """Draw a legend under the axes, and enlarge the figure by its rows. `labels` are those of all lines."""
    lines, labels = (list(axes.lines), list(labels)) if labels else axes.get_legend_handles_labels()
    labels = [textwrap.fill(label, _LEGEND_CHARACTERS) for label in labels]
    columns = max(1, _LEGEND_CHARACTERS // (max(map(len, labels), default=0) + _SAMPLE_CHARACTERS))
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure = cast("Figure", axes.figure)
    figure.set_figheight(figure.get_figheight() + rows * _ROW_INCHES)
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, fontsize=8)


def learning_curves(results: Results, rounds: Sequence[RoundRecord]) -> Chart:
    chart = Chart("Learning curves")
    with drawing(chart) as axes:
        for index, site in enumerate(results.sites[:MAX_SITE_CURVES]):
            points = {record.round: record.sites.get(site.name) for record in rounds}
            _line(axes, points, color=GREY, linewidth=0.6, label=None if index else "each site")
        _line(axes, {record.round: record.val.mean for record in rounds}, color=BLUE, linewidth=2, label="mean")
        if results.best_round is not None:
            axes.axvline(results.best_round, color=ORANGE, linestyle="--", linewidth=1, label="best round")
        axes.set(xlabel="round", ylabel=f"validation {metric_name(results.metric)}")
        legend(axes)
    return chart


def compared_curves(runs: Mapping[str, Sequence[RoundRecord]]) -> Chart:
    chart = Chart("Learning curves")
    with drawing(chart) as axes:
        for rounds in runs.values():
            _line(axes, {record.round: record.val.mean for record in rounds})
        axes.set(xlabel="round", ylabel="mean validation score")
        legend(axes, list(runs))
    return chart


def traffic(rounds: Sequence[RoundRecord]) -> Chart:
    chart = Chart("Bytes sent")
    with drawing(chart) as axes:
        _line(axes, {record.round: record.bytes_up / 1e6 for record in rounds}, color=BLUE, label="by the sites")
        down = {record.round: record.bytes_down / 1e6 for record in rounds}
        _line(axes, down, color=ORANGE, linestyle="--", label="by the server")
        axes.set(xlabel="round", ylabel="MB so far")
        legend(axes)
    return chart


def privacy_spent(rounds: Sequence[RoundRecord]) -> Chart:
    chart = Chart("Privacy spent")
    with drawing(chart) as axes:
        _line(axes, {record.round: record.epsilon for record in rounds}, color=BLUE)
        axes.set(xlabel="round", ylabel="ε so far, at the site that spent most", ylim=(0, None))
    return chart


def bars(title: str, label: str, values: Mapping[str, float], *, signed: bool = False) -> Chart:
    """A bar for each name, or a histogram when there are too many to read."""
    chart = Chart(title)
    with drawing(chart) as axes:
        if len(values) > MAX_NAMED_BARS:
            axes.hist(list(values.values()), bins=30, color=BLUE)
            axes.set_ylabel("count")
        else:
            colours = [ORANGE if signed and value < 0 else BLUE for value in values.values()]
            axes.barh(range(len(values)), list(values.values()), color=colours, tick_label=list(values))
            axes.invert_yaxis()
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set_xlabel(label)
    return chart


def _line(axes: "Axes", points: Mapping[int, float | None], **style: Any) -> None:
    known = {x: y for x, y in points.items() if y is not None}
    axes.plot(list(known), list(known.values()), marker="o" if len(known) == 1 else None, **style)
