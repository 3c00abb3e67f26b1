"""Draws the ratios as an SVG bar chart."""

import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from ratios import Row, amount

WIDTH, LEFT, RIGHT, TOP, ROW, BAR = 860, 340, 780, 64, 28, 16
INK, GRID, MET, MISSED = "#1f2328", "#d0d7de", "#0969da", "#bc4c00"


def text(x: float, y: float, content: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{escape(content)}</text>'


def line(x: float, top: float, bottom: float, colour: str, width: int) -> str:
    return f'<path d="M{x:.0f} {top:.0f}V{bottom:.0f}" stroke="{colour}" stroke-width="{width}"/>'


def svg(rows: Sequence[Row]) -> str:
    """The scale is logarithmic, and a bar that points left is a loss."""
    lowest = min(0, math.floor(math.log10(min(row.ratio for row in rows))))
    highest = max(1, math.ceil(math.log10(max(max(row.ratio, row.target) for row in rows))))
    bottom = TOP + ROW * len(rows)

    def x(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log10(ratio) - lowest) / (highest - lowest)

    parts = [
        f'<rect width="{WIDTH}" height="{bottom + 32}" fill="white"/>',
        text(16, 26, "How many times less kanon needs than Kyverno", weight="bold"),
        text(16, 46, "Logarithmic scale. A black mark is the target."),
    ]
    for power in range(lowest, highest + 1):
        parts += [
            line(x(10**power), TOP, bottom, GRID, 1),
            text(x(10**power), bottom + 18, f"{10**power:g}×", "middle"),
        ]
    for number, row in enumerate(rows):
        middle, (left, right) = TOP + ROW * (number + 0.5), sorted([x(1), x(row.ratio)])
        box = f'x="{left:.0f}" y="{middle - BAR / 2:.0f}" width="{right - left:.0f}" height="{BAR}"'
        parts += [
            text(LEFT - 10, middle + 4, row.label, "end"),
            f'<rect {box} fill="{MET if row.is_met else MISSED}"/>',
            line(x(row.target), middle - BAR * 0.7, middle + BAR * 0.7, INK, 2),
            text(max(right, x(row.target)) + 8, middle + 4, f"{amount(row.ratio)}×{'' if row.is_met else ', missed'}"),
        ]
    size = f'width="{WIDTH}" height="{bottom + 32}" viewBox="0 0 {WIDTH} {bottom + 32}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])
