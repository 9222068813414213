"""Draws TO EXPLAIN's chart with Matplotlib.

It loads no TensorFlow, so a notebook can use it too.
"""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sqlrec_runtime.errors import Error, import_extra
from sqlrec_runtime.spec.events import Chart

_BLUE = "#3b82f6"


def save(chart: Chart, file: Path) -> None:
    picture = draw(chart, file.suffix[1:].lower())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture)
    except OSError as error:
        raise Error(f"Cannot write {file}: {error.strerror}. Change summary.file.") from None


def draw(chart: Chart, file_type: str) -> bytes:
    """Returns the picture as the bytes of a file of this type, such as png or svg."""
    matplotlib = import_extra("matplotlib", "plots", "Pictures")
    from matplotlib.figure import Figure

    sink = io.BytesIO()
    positions = np.arange(len(chart.names))
    with (
        matplotlib.rc_context({"text.parse_math": False}),
        warnings.catch_warnings(action="ignore"),
    ):
        # In inches: 7 wide, and higher for each column of the chart.
        figure = Figure((7, 1.2 + 0.32 * len(positions)), dpi=110, layout="constrained")
        axes = figure.subplots()
        if chart.kind == "bar":
            axes.barh(positions, chart.values, height=0.7, color=_BLUE, alpha=chart.alpha)
        else:
            _draw_rows(axes, chart)
        # Names are cut to 40 printable characters.
        axes.set_yticks(
            positions, ["".join(filter(str.isprintable, name))[:40] for name in chart.names]
        )
        axes.set_ylim(len(positions) - 0.4, -0.6)
        axes.set_xlabel(chart.measure if chart.kind == "bar" else "Contribution to the raw score")
        axes.axvline(0, color="#888888", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        figure.savefig(sink, format=file_type)
    return sink.getvalue()


def _draw_rows(axes: Any, chart: Chart) -> None:
    """Draws single rows' contributions, as a violin, decision or dot plot."""
    contributions = np.array(chart.contributions)
    positions = np.arange(len(chart.names))
    if chart.kind == "violin":
        drawn = axes.violinplot(
            contributions.T, positions, orientation="horizontal", showextrema=False
        )
        for body in drawn["bodies"]:
            body.set(facecolor=_BLUE, alpha=chart.alpha)
    elif chart.kind == "decision":
        # Each row's line climbs from the base value, adding one column at a time.
        sums = np.vstack([np.zeros(contributions.shape[1]), contributions[::-1].cumsum(axis=0)])
        heights = np.arange(len(positions), -1, -1) - 0.5
        axes.plot(sums, heights, color=_BLUE, linewidth=0.6, alpha=chart.alpha / 3)
    else:
        from matplotlib import colormaps

        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, contributions.shape)
        colours = colormaps["coolwarm"].with_extremes(bad="#777777")
        ranks = np.array(chart.ranks, float)
        style = {"cmap": colours, "vmin": 0, "vmax": 1, "linewidths": 0, "plotnonfinite": True}
        dots = axes.scatter(
            contributions,
            positions[:, None] + jitter,
            s=9,
            c=ranks.ravel(),
            alpha=chart.alpha,
            **style,
        )
        scale = axes.figure.colorbar(dots, aspect=40, label="The column's value")
        scale.set_ticks([0, 1], labels=["low", "high"])
