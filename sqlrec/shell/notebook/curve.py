"""Draws a training's loss curves for a notebook, as SVG that suits a light or a dark page."""

from collections.abc import Mapping

Points = list[tuple[int, float]]  # Pairs of a training step and a loss

# In pixels: the size of the picture, and the edges of the plot within it
_WIDTH = 520
_HEIGHT = 170
_LEFT = 56
_RIGHT = 508
_TOP = 24
_BOTTOM = 148
_COLOURS = ("#3b82f6", "#f97316")
_MAX_POINTS = 300  # A longer curve is thinned to about this many points.


def curve_svg(series: Mapping[str, Points]) -> str:
    """Returns a line for each of at most two named series, or "" if there are too few steps."""
    points = [point for curve in series.values() for point in curve]
    if len({step for step, _ in points}) < 3:
        return ""
    last = max(step for step, _ in points)
    low = min(loss for _, loss in points)
    high = max(loss for _, loss in points)

    def x(step: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * step / last

    def y(loss: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (loss - low) / ((high - low) or 1)

    parts = [
        _text(_LEFT, _BOTTOM + 16, "0", "start"),
        _text(_RIGHT, _BOTTOM + 16, f"{last:,} steps"),
    ]
    for loss in (low, (low + high) / 2, high):
        rule = f'd="M{_LEFT} {y(loss):.1f}H{_RIGHT}" stroke="currentColor" opacity="0.15"'
        parts += [f"<path {rule}/>", _text(_LEFT - 6, y(loss) + 4, f"{loss:.3g}")]
    for index, (name, curve) in enumerate(series.items()):
        if curve:
            shown = [*curve[:: len(curve) // _MAX_POINTS + 1], curve[-1]]
            line = " ".join(f"{x(step):.1f},{y(loss):.1f}" for step, loss in shown)
            stroke = f'stroke="{_COLOURS[index]}" stroke-width="2" stroke-linecap="round"'
            parts.append(f'<polyline points="{line}" fill="none" {stroke}/>')
            parts.append(_text(_LEFT + 100 * index, 12, name, "start", _COLOURS[index]))
    size = f'width="{_WIDTH}" height="{_HEIGHT}" font-size="11" style="margin:10px 0 4px"'
    return f'<svg {size} role="img" aria-label="Training curve">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, anchor: str = "end", fill: str = "currentColor") -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}">{text}</text>'
