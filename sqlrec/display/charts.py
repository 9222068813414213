"""Draws results as SVG bar charts for notebooks.

The charts suit a light or a dark page, and all their text is escaped. Each public function takes
the rows of one verb's result, as dicts by column name.

PSI is the population stability index, which measures how far a column has drifted. An *arm* is one
variant of an experiment.
"""

import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple, TypeGuard

from sqlrec.display.cells import display_text, printable

Rows = Sequence[Mapping[str, object]]

# Sizes in pixels
_LABELS_WIDTH = 190
_BARS_WIDTH = 260
_VALUES_WIDTH = 60
_ROW_HEIGHT = 20
_PLAIN_COLOR = "#3b82f6"
_MARKED_COLOR = "#f97316"
_MAX_BARS = 30  # A chart leaves out any further bars.
_LONGEST_LABEL = 28  # In characters
_NON_METRIC_COLUMNS = ("model", "version", "evaluated_at", "rows", "users")


class _Bar(NamedTuple):
    label: str
    value: float
    is_marked: bool = False
    interval: tuple[float, float] | None = None


def drift_chart(rows: Rows, threshold: float) -> str:
    """Charts TO MONITOR's result: the columns with the highest PSI, and a line at the threshold."""
    bars = []
    for row in rows:
        psi = row["psi"]
        if _is_number(psi):
            names = list(row)
            label = _label(row, names[: names.index("psi")])
            bars.append(_Bar(label, psi, is_marked=row["status"] == "drift"))
    bars.sort(key=lambda bar: -bar.value)
    return _chart("PSI", bars, threshold)


def models_chart(rows: Rows, segment: str | None) -> str:
    """Charts TO EVALUATE's result: a chart for each metric, with a bar for each model."""
    columns = list(rows[0]) if rows else []
    segment = (segment or "").lower()
    labels = [name for name in columns if name.lower() in ("model", segment)]
    charts = []
    for name in columns:
        if name in _NON_METRIC_COLUMNS or name in labels or name.endswith(("_low", "_high")):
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
    """Charts a comparison of arms: for each metric, each arm's difference from the control."""
    charts = []
    for metric, metric_rows in groupby(rows, lambda row: row["metric"]):
        bars = []
        for row in metric_rows:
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
    """Returns the SVG of horizontal bars, with a dashed vertical line at the value `line`."""
    bars = bars[:_MAX_BARS]
    if not bars:
        return ""
    values = [0, line or 0]
    for bar in bars:
        values += [bar.value, *(bar.interval or ())]
    low = min(values)
    high = max(values)
    height = _ROW_HEIGHT * (len(bars) + 1) + 4

    def x(value: float) -> float:
        return round(_LABELS_WIDTH + _BARS_WIDTH * (value - low) / ((high - low) or 1), 1)

    parts = [_text(_LABELS_WIDTH, 13, title, 'font-weight="bold"')]
    for number, bar in enumerate(bars, 1):
        y = _ROW_HEIGHT * number
        start, end = sorted((x(0), x(bar.value)))
        label = bar.label
        if len(label) > _LONGEST_LABEL:
            label = label[: _LONGEST_LABEL - 1] + "…"
        size = f'width="{max(end - start, 1):.1f}" height="14" rx="2"'
        color = _MARKED_COLOR if bar.is_marked else _PLAIN_COLOR
        parts.append(f'<rect x="{start}" y="{y}" {size} fill="{color}"/>')
        parts.append(_text(_LABELS_WIDTH - 8, y + 11, label, 'text-anchor="end"'))
        parts.append(_text(_LABELS_WIDTH + _BARS_WIDTH + 8, y + 11, f"{bar.value:.4g}"))
        if bar.interval:
            parts.append(
                f'<path d="M{x(bar.interval[0])} {y + 7}H{x(bar.interval[1])}" stroke="currentColor"/>'
            )
    if line is not None:
        parts.append(
            f'<path d="M{x(line)} {_ROW_HEIGHT - 3}V{height}" stroke="currentColor" stroke-dasharray="3"/>'
        )
    width = _LABELS_WIDTH + _BARS_WIDTH + _VALUES_WIDTH
    size = f'width="{width}" height="{height}" font-size="11" style="margin:8px 0"'
    return f'<svg {size} role="img" aria-label="{escape(title)}">{"".join(parts)}</svg>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" fill="currentColor" {style}>{escape(printable(text))}</text>'
