"""Draws ratios as bars, in SVG."""

from __future__ import annotations

from html import escape

LEFT, LENGTH, TOP, ROW = 270, 380, 40, 22


def bars(title: str, ratios: dict[str, float]) -> str:
    """A dashed line marks 1."""
    unit, width, bottom = LENGTH / max(1, *ratios.values()), LEFT + LENGTH + 60, TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 10}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        top, end = TOP + ROW * row, LEFT + unit * ratio
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{end - LEFT:.0f}" height="{ROW - 5}" fill="#3b7dd8"/>',
            f'<text x="{end + 6:.0f}" y="{top + 13}">{ratio:.2f}</text>',
        ]
    parts.append(f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="black" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>", ""])
