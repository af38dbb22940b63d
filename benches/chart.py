"""Draws ratios as bars, in SVG."""

from __future__ import annotations

from html import escape

LEFT, LENGTH, TOP, BAR, GAP = 270, 380, 64, 12, 8
COLOURS = ["#3b7dd8", "#e08a2e"]


def bars(title: str, series: list[str], ratios: dict[str, list[float]]) -> str:
    """A row has a ratio for each of the first series. A dashed line marks 1."""
    unit = LENGTH / max(1, *map(max, ratios.values()))
    width = LEFT + LENGTH + 60
    bottom = TOP + sum(BAR * len(row) + GAP for row in ratios.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (name, colour) in enumerate(zip(series, COLOURS)):
        left = 10 + 130 * index
        parts.append(f'<rect x="{left}" y="32" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(f'<text x="{left + BAR + 4}" y="42">{escape(name)}</text>')
    top = TOP
    for name, row in ratios.items():
        middle = top + BAR * len(row) // 2
        parts.append(f'<text x="{LEFT - 8}" y="{middle + 4}" text-anchor="end">{escape(name)}</text>')
        for ratio, colour in zip(row, COLOURS):
            parts.append(f'<rect x="{LEFT}" y="{top}" width="{unit * ratio:.0f}" height="{BAR - 1}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + unit * ratio + 6:.0f}" y="{top + BAR - 2}">{ratio:.2f}</text>')
            top += BAR
        top += GAP
    parts.append(f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>", ""])
