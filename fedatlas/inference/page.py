"""The alerts as one page, with a drawing of each one's neighbourhood. Every value is escaped, and nothing runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fedatlas.inference.cases import Case
from fedatlas.inference.evidence import Link, Neighbourhood, Party
from fedatlas.report.html import HEAD, rendered
from fedatlas.report.site_scores import TRANSACTION_ID, Scores

_PAGE = (
    HEAD
    + """<style>
article { border-top: 1px solid #9aa5b1; margin-top: 1.2rem } article h2 { margin: .8rem 0 0 }
.quiet { color: #55616e } .warning { border-left: 4px solid #c8641e; padding-left: .6rem }
.case { display: flex; flex-wrap: wrap; gap: 1rem } .case ol { flex: 3 1 35rem } .case figure { flex: 2 1 27rem }
ol { padding-left: 1.3rem; margin: .5rem 0; min-width: 0 } li { margin-bottom: .6rem }
li table { font-size: .82rem; white-space: nowrap } li th, li td { padding: .1rem .45rem }
svg { display: block; width: 100%; max-width: 36rem; font-size: 11px }
text { paint-order: stroke; stroke: #fff; stroke-width: 3px }
path { fill: none; stroke: #b4bdc7 } path.cited { stroke: #c8641e } marker path { fill: #55616e; stroke: none }
circle { fill: #9aa5b1; stroke: #9aa5b1; stroke-width: 2 } circle.cited { fill: #c8641e; stroke: #c8641e }
circle.centre { fill: #2563a8; stroke: #2563a8 } circle.outside { fill: #fff }
</style>
<h1>{{ title }}</h1>
<p class="lead">{{ lead }}</p>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>
{% endfor %}
<p class="quiet">A reason is what lowers the score most when it is set to a typical value. It says what the model went
by, and proves nothing.{% if drawn %} In the drawings blue is the alert, orange is what a reason names, and a hollow
circle is not this site's. A thicker line is more transactions.{% endif %}</p>
<svg height="0" aria-hidden="true"><marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7"
markerHeight="7" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z"/></marker></svg>
{% for alert in alerts %}
<article id="alert-{{ loop.index }}">
{% set own = alert.case.transaction %}
{% if own %}
<h2>{{ loop.index }}. Row {{ alert.id }}{% if alert.own_id %} (<bdi>{{ alert.own_id }}</bdi>){% endif %}:
<bdi>{{ own.source }}</bdi> to <bdi>{{ own.target }}</bdi></h2>
{% else %}
<h2>{{ loop.index }}. <bdi>{{ alert.id }}</bdi></h2>
{% endif %}
<p class="quiet">{{ alert.figures }}
{%- for name, cell in (own.cells if own else {}).items() %} · <bdi>{{ name }}</bdi> <bdi>{{ cell }}</bdi>
{%- endfor %}</p>
<div class="case">
<ol>
{% for reason in alert.case.reasons %}
<li>{{ reason.text }}{% if odds %} <span class="quiet">(odds &times;{{ odds(reason.weight) }})</span>{% endif %}

{% if reason.transactions %}
<div class="scroll"><table>
<thead><tr><th>Row</th><th>From</th><th>To</th>
{% for name in reason.transactions[0].cells %}<th>{{ name }}</th>{% endfor %}</tr></thead>
{% for one in reason.transactions %}
<tr><td>{{ one.row }}</td><td>{{ one.source }}</td><td>{{ one.target }}</td>
{% for cell in one.cells.values() %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endif %}
{% if reason.rows %}
<div class="scroll"><table>
<thead><tr><th>Row of {{ reason.rows[0].table }}</th>
{% for name in reason.rows[0].cells %}<th>{{ name }}</th>{% endfor %}</tr></thead>
{% for one in reason.rows %}
<tr><td>{{ one.row }}</td>{% for cell in one.cells.values() %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</table></div>
{% endif %}
</li>
{% else %}
<p>Nothing about it raises its score above that of a typical one.</p>
{% endfor %}
</ol>
{% if alert.case.neighbourhood %}
<figure>
<svg viewBox="0 0 {{ width }} {{ height }}" role="img" aria-label="The neighbourhood of {{ alert.id }}">
{% for line in alert.lines %}
<path d="{{ line.path }}" stroke-width="{{ line.width }}"{{ ' class="cited"'|safe if line.link.is_cited }}
{{- ' marker-end="url(#arrow)"'|safe if alert.case.neighbourhood.directed }}><title>{{ line.title }}</title></path>
{% endfor %}
{% for dot in alert.dots %}
<g><title>{{ dot.party.name }}</title>
<circle cx="{{ dot.x }}" cy="{{ dot.y }}" r="{{ dot.radius }}" class="{{ dot.kind }}"/>
<text x="{{ dot.label_x }}" y="{{ dot.label_y }}" text-anchor="{{ dot.anchor }}">{{ dot.label }}</text></g>
{% endfor %}
</svg>
{% if alert.case.neighbourhood.left_out %}
<p class="quiet">Not drawn: {{ alert.case.neighbourhood.left_out }} more counterparties.</p>
{% endif %}
</figure>
{% endif %}
</div>
</article>
{% endfor %}
</html>
"""
)
_WIDTH, _HEIGHT = 520, 320
_RING = (150, 125)
_LABEL = 17
#: Lines bend, so that the two directions of a pair lie apart.
_BEND = 0.1


class _Dot(NamedTuple):
    party: Party
    x: int
    y: int
    radius: int
    kind: str
    label: str
    label_x: int
    label_y: int
    anchor: str


class _Line(NamedTuple):
    link: Link
    path: str
    width: float
    title: str


def alerts_page(title: str, lead: str, scores: Scores, cases: Sequence[Case]) -> str:
    alerts = []
    labels = {
        name.replace("_", " ", 1): cells for name, cells in scores.extra.items() if name.startswith("known_label")
    }
    own_ids = scores.extra.get(TRANSACTION_ID, [""] * len(scores))
    for row, (name, caption, case) in enumerate(zip(scores.ids, scores.captions(), cases, strict=True)):
        known = [f"{label}: {cells[row]}" for label, cells in labels.items() if cells[row]]
        told = " · ".join([caption, *(known or ["no label yet"])])
        around = case.neighbourhood
        dots, links = (_dots(around), around.links) if around else ([], [])
        lines = [_line(link, dots) for link in sorted(links, key=lambda link: link.is_cited)]
        alerts.append({"id": name, "own_id": own_ids[row], "figures": told, "case": case, "dots": dots, "lines": lines})
    looks = {"width": _WIDTH, "height": _HEIGHT, "drawn": any(case.neighbourhood for case in cases)}
    odds = _odds if len(scores.classes) > 1 else None  # an amount has no odds
    return rendered(_PAGE, title=title, lead=lead, warnings=scores.warnings, alerts=alerts, odds=odds, **looks)


def _odds(weight: float) -> str:
    return f"{math.exp(weight):,.{0 if weight > 2.3 else 1 if weight > 0.2 else 2}f}"


def _dots(around: Neighbourhood) -> list[_Dot]:
    """The alert in the middle, and the others on a ring. Those that deal with a payer alone are on its side."""
    centres, count = around.centres, len(around.parties) - around.centres
    pairs = {frozenset(link[:2]) for link in around.links}
    order = sorted(range(centres, centres + count), key=lambda at: ({at, 1} in pairs) - ({at, 0} in pairs))
    dots = {}
    for at, party in enumerate(around.parties):
        label = party.name if len(party.name) <= _LABEL else f"{party.name[: _LABEL - 9]}…{party.name[-8:]}"
        kind = "centre" if at < centres else "cited" if party.is_cited else ""
        kind = kind if party.is_own else f"{kind} outside"
        if at < centres:
            x, y = _WIDTH // 2 + 110 * at - 55 * (centres - 1), _HEIGHT // 2
            dots[at] = _Dot(party, x, y, 9, kind, label, x, y + (24, -16)[at], "middle")
            continue
        angle = math.pi / 2 + 2 * math.pi * (order.index(at) + 0.5) / max(count, 2)
        across, down = math.cos(angle), -math.sin(angle)
        x, y = round(_WIDTH / 2 + _RING[0] * across), round(_HEIGHT / 2 + _RING[1] * down)
        place = (x, y + 4 + round(16 * down), "middle") if abs(across) < 0.1 else None
        place = place or (x + (10 if across > 0 else -10), y + 4 + round(8 * down), "start" if across > 0 else "end")
        dots[at] = _Dot(party, x, y, 6, kind, label, *place)
    return list(dots.values())


def _line(link: Link, dots: Sequence[_Dot]) -> _Line:
    source, target = dots[link.source], dots[link.target]
    start, end = complex(source.x, source.y), complex(target.x, target.y)
    bend = (start + end) / 2 + (end - start) * _BEND * 1j
    end -= (end - bend) / abs(end - bend) * (target.radius + 2)
    path = "M{} Q{} {}".format(*(f"{point.real:.0f},{point.imag:.0f}" for point in (start, bend, end)))
    title = f"{source.party.name} to {target.party.name}: {link.transactions:,}"
    return _Line(link, path, round(min(1 + math.log(link.transactions), 4), 1), title)
