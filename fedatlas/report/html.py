"""A self-contained page or a notebook's cell, from tables, charts and sentences. Every value is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from fedatlas.report.console import MAX_SITE_ROWS
from fedatlas.report.plots import Chart
from fedatlas.report.tables import Table

# In Python, not in a file of its own: a Flower bundle carries no HTML.
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 68rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin-bottom: .3rem } h2 { font-size: 1.1rem; margin-top: 1.8rem }
.lead { font-size: 1.1rem; margin-top: 0 } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #dde2e8 }
th:first-child, td:first-child { text-align: left; padding-left: 0 } tfoot { font-weight: 600 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)); gap: 1rem }
figure { margin: 0 } figcaption { font-weight: 600 } img { width: 100% } p { margin: .4rem 0 }
</style>
"""
_CHART = """{% macro image(chart) %}<img alt="{{ chart.title }}" src="{{ chart.source }}">
{% for name, colour in chart.legend %}
<small style="display: inline-block; margin-right: 1em"><b style="color: {{ colour }}">■</b> {{ name }}</small>
{% endfor %}
{% endmacro %}"""
_PAGE = (
    HEAD
    + _CHART
    + """<h1>{{ title }}</h1>
<p class="lead">{{ lead }}</p>
{% for section in sections %}
<h2>{{ section.heading }}</h2>
{% if section.table %}
<div class="scroll"><table>
<thead><tr>{% for cell in section.table.header %}<th>{{ cell }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in section.table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</tbody>
{% if section.table.footer %}
<tfoot><tr>{% for cell in section.table.footer %}<td>{{ cell }}</td>{% endfor %}</tr></tfoot>
{% endif %}
</table></div>
{% endif %}
{% for sentence in section.sentences %}<p>{{ sentence }}</p>
{% endfor %}
{% if section.charts %}
<div class="charts">
{% for chart in section.charts %}
<figure><figcaption>{{ chart.title }}</figcaption>{{ image(chart) }}</figure>
{% endfor %}
</div>
{% endif %}
{% endfor %}
</html>
"""
)
# The two classes keep a name with dollar signs from becoming a formula.
_CELL = (
    _CHART
    + """<div class="tex2jax_ignore mathjax_ignore">
<p><b>{{ title }}</b></p>
<p>{{ lead }}</p>
<table>
<thead><tr>{% for text in table.header %}<th>{{ text }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in table.rows[:most] %}<tr>{% for text in row %}<td>{{ text }}</td>{% endfor %}</tr>
{% endfor %}
</tbody>
<tfoot><tr>{% for text in table.footer or () %}<th>{{ text }}</th>{% endfor %}</tr></tfoot>
</table>
{% if table.rows | length > most %}<p>The table shows {{ most }} of {{ table.rows | length }} rows.</p>{% endif %}
{% for chart in charts %}<div style="max-width: 34rem">{{ image(chart) }}</div>{% endfor %}
{% for sentence in sentences %}<p>{{ sentence }}</p>
{% endfor %}
</div>
"""
)


@dataclass(frozen=True)
class Section:
    heading: str
    table: Table | None = None
    sentences: Sequence[str] = ()
    charts: Sequence[Chart] = ()


def page(title: str, lead: str, sections: Sequence[Section]) -> str:
    return rendered(_PAGE, title=title, lead=lead, sections=sections)


def rendered(template: str, **values: object) -> str:
    return _compiled(template).render(**values)


@cache
def _compiled(template: str) -> Any:
    from jinja2 import Environment

    return Environment(autoescape=True, trim_blocks=True).from_string(template)


def cell(title: str, lead: str, table: Table, sentences: Sequence[str], charts: Sequence[Chart]) -> str:
    """Return HTML for a notebook's cell, which takes the notebook's style."""
    return rendered(_CELL, title=title, lead=lead, table=table, most=MAX_SITE_ROWS, sentences=sentences, charts=charts)
