"""Results as SVG bars that suit a light or a dark page. All text is escaped."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple, TypeGuard

from sqlrec.display.cells import display_text, printable

Rows = Sequence[Mapping[str, object]]

# In pixels: the widths of the labels, the bars and the values, and the height of a row
_LEFT = 190
_BARS = 260
_RIGHT = 60
_ROW = 20
_PLAIN, _MARKED = "#3b82f6", "#f97316"
_MAX_BARS = 30
_LONGEST_LABEL = 28
_NO_METRICS = ("model", "version", "evaluated_at", "rows", "users")


class _Bar(NamedTuple):
    label: str
    value: float
    is_marked: bool = False
    interval: tuple[float, float] | None = None


def drift_chart(rows: Rows, threshold: float) -> str:
    """The columns that moved most. The line is the threshold."""
    bars = [
        _Bar(_label(row, list(row)[: list(row).index("psi")]), psi, row["status"] == "drift")
        for row in rows
        if _is_number(psi := row["psi"])
    ]
    bars.sort(key=lambda bar: -bar.value)
    return _chart("PSI", bars, threshold)


def models_chart(rows: Rows, segment: str | None) -> str:
    """A chart for each metric, with a bar for each model."""
    columns = list(rows[0]) if rows else []
    segment = (segment or "").lower()
    labels = [name for name in columns if name.lower() in ("model", segment)]
    charts = []
    for name in columns:
        if name in _NO_METRICS or name in labels or name.endswith(("_low", "_high")):
            continue
        bars = []
        for row in rows:
            if _is_number(value := row[name]):
                interval = _interval(row.get(f"{name}_low"), row.get(f"{name}_high"))
                label = _label({**row, "model": f"{row['model']} ({row['version']})"}, labels)
                bars.append(_Bar(label, value, interval=interval))
        charts.append(_chart(name, bars))
    return "".join(charts)


def comparison_chart(rows: Rows) -> str:
    """A chart for each metric, with each arm's difference from the control and its interval."""
    charts = []
    for metric, of_metric in groupby(rows, lambda row: row["metric"]):
        bars = []
        for row in of_metric:
            if _is_number(difference := row["difference"]):
                interval = _interval(row["low"], row["high"])
                is_decided = row["verdict"] in ("higher", "lower")
                bars.append(_Bar(_label(row, ["verdict", "arm"]), difference, is_decided, interval))
        charts.append(_chart(f"{metric}: difference", bars, line=0))
    return "".join(charts)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float) and math.isfinite(value)


def _interval(low: object, high: object) -> tuple[float, float] | None:
    return (low, high) if _is_number(low) and _is_number(high) else None


def _label(row: Mapping[str, object], names: list[str]) -> str:
    return " · ".join(display_text(row[name]) for name in names)


def _chart(title: str, bars: list[_Bar], line: float | None = None) -> str:
    if not (bars := bars[:_MAX_BARS]):
        return ""
    values = [0, line or 0, *(end for bar in bars for end in (bar.value, *(bar.interval or ())))]
    low = min(values)
    high = max(values)
    height = _ROW * (len(bars) + 1) + 4

    def x(value: float) -> float:
        return round(_LEFT + _BARS * (value - low) / ((high - low) or 1), 1)

    parts = [_text(_LEFT, 13, title, 'font-weight="bold"')]
    for number, bar in enumerate(bars, 1):
        y, (start, end) = _ROW * number, sorted((x(0), x(bar.value)))
        label = (
            bar.label if len(bar.label) <= _LONGEST_LABEL else bar.label[: _LONGEST_LABEL - 1] + "…"
        )
        size = f'width="{max(end - start, 1):.1f}" height="14" rx="2"'
        parts.append(
            f'<rect x="{start}" y="{y}" {size} fill="{_MARKED if bar.is_marked else _PLAIN}"/>'
        )
        parts += [_text(_LEFT - 8, y + 11, label, 'text-anchor="end"')]
        parts += [_text(_LEFT + _BARS + 8, y + 11, f"{bar.value:.4g}")]
        if bar.interval:
            parts.append(
                f'<path d="M{x(bar.interval[0])} {y + 7}H{x(bar.interval[1])}" stroke="currentColor"/>'
            )
    if line is not None:
        parts.append(
            f'<path d="M{x(line)} {_ROW - 3}V{height}" stroke="currentColor" stroke-dasharray="3"/>'
        )
    size = f'width="{_LEFT + _BARS + _RIGHT}" height="{height}" font-size="11" style="margin:8px 0"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" fill="currentColor" {style}>{escape(printable(text))}</text>'
