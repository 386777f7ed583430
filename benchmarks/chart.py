"""A table as SVG: a panel of bars for each column of figures, with the rounds' range on each."""

import math
import statistics
from html import escape

from benchmarks.table import Table, figures, number

_ROW, _BARS, _LETTER = 19, 330, 6.5
# The chart brings its own background, since a page's theme need not be the system's.
_STYLE = """<style>
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-weight: 600 }
.paper { fill: #fff } .bar { fill: #afb8c1 } .bar.ours { fill: #54aeff } path { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
text { fill: #e6edf3 } path { stroke: #e6edf3 }
.paper { fill: #0d1117 } .bar { fill: #57606a } .bar.ours { fill: #1f6feb }
}
</style>"""


def draw(title: str, table: Table) -> str | None:
    """None if no column has two figures to compare."""
    panels = {
        column: bars
        for column in table.columns
        if len(
            bars := {n: v for n, row in table.rows.items() if (v := figures(row.get(column, "")))}
        )
        > 1
    }
    if not panels:
        return None
    left = 24 + round(_LETTER * max(len(name) for bars in panels.values() for name in bars))
    shapes, y = [], 8
    for column, bars in panels.items():
        shapes += _panel(column, bars, left, y)
        y += _ROW * (len(bars) + 2)
    width = left + _BARS + 80
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {y}" width="{width}" '
            f'height="{y}" role="img"><title>{escape(title)}</title>',
            _STYLE,
            f'<rect class="paper" width="{width}" height="{y}" rx="6"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _panel(column: str, bars: dict[str, list[float]], left: int, top: int) -> list[str]:
    positive = [value for values in bars.values() for value in values if value > 0] or [1]
    least, most = min(positive), max(positive)
    is_log = most > 200 * least

    def x(value: float) -> float:
        if is_log and value > 0:
            return left + _BARS * math.log(2 * value / least) / math.log(2 * most / least)
        return left + _BARS * max(value, 0) / most

    heading = escape(column) + " (logarithmic scale)" * is_log
    shapes = [f'<text class="title" x="{left}" y="{top + 13}">{heading}</text>']
    for place, (name, values) in enumerate(bars.items(), 1):
        y, middle = top + place * _ROW, statistics.median(values)
        ours = "ours" if name.startswith("Betimes") else "other"
        low, high = x(min(values)), x(max(values))
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="bar {ours}" x="{left}" y="{y + 2}" '
            f'width="{max(x(middle) - left, 1):.1f}" height="14"/>',
            f'<text x="{high + 6:.1f}" y="{y + 13}">{number(middle)}</text>',
        ]
        if high > low:
            shapes.append(f'<path d="M{low:.1f} {y + 6}v6m0 -3H{high:.1f}m0 -3v6"/>')
    return shapes
