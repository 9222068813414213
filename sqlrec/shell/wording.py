"""Words a statement's progress updates, in the same way for the terminal, notebooks and logs."""

from collections.abc import Sequence

import click
from rich.cells import cell_len

from sqlrec.display.cells import printable
from sqlrec.result import Row
from sqlrec_runtime.spec.events import (
    Chart,
    Failed,
    Features,
    Notice,
    Progress,
    Started,
    Update,
    Validated,
)

# The columns of the table of features that align right
NUMERIC_FEATURE_CELLS = ("dim", "ids", "nulls")
_SHOWN_FEATURES = 40  # The most rows in the table of features


def log_text(update: Update) -> str:
    """Returns an update as plain text that makes sense on its own, as a log needs."""
    match update:
        case Notice():
            return notice_text(update)
        case Started(phase):
            return phase
        case Progress(phase, done, total):
            return f"{phase} {done / max(total, 1):.0%} · {progress_text(update)}"
        case Validated():
            return validation_text(update)
        case Features(rows):
            _, cells, more = feature_cells(rows)
            lines = [f"{row[0]}: {row[1]}" for row in cells]
            return "\n    ".join(filter(None, ["Features", *lines, more]))
        case Chart():
            return "\n    ".join([update.measure, *map(" ".join, chart_cells(update))])
        case Failed(message):
            return f"Error: {printable(message)}"
    return ""


def error_text(error: BaseException) -> str:
    """Returns an error's message with a coloured prefix, for click.echo."""
    return click.style("Error: ", fg="red", bold=True) + printable(str(error))


def notice_text(notice: Notice) -> str:
    return ("Warning: " if notice.warning else "") + printable(notice.text)


def progress_text(progress: Progress) -> str:
    parts = [f"{short_number(progress.rows_per_second)} rows/s"] if progress.rows_per_second else []
    if progress.loss is not None:
        parts.append(
            f"loss {progress.loss:.4f}" if progress.loss < 1e4 else f"loss {progress.loss:.3g}"
        )
    if progress.rows_per_second and progress.done < progress.total:
        left = duration_text((progress.total - progress.done) / progress.rows_per_second)
        epoch = f" in epoch {progress.epoch}" if progress.epoch else ""
        parts.append(f"{left} left{epoch}")
    return " · ".join(parts)


def validation_text(check: Validated) -> str:
    if not check.step:
        return f"at the start: validation loss {check.loss:.5g}"
    when = f"round {check.step:,}" if check.is_round else f"epoch {check.epoch:.2f}"
    return (
        f"{when}: training loss {check.training_loss:.5g}, "
        f"validation loss {check.loss:.5g}{' (best)' if check.best else ''}"
    )


def feature_cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]], str]:
    """Returns the table of features: its column names, its first rows, and a remark on the rest.

    The column `group` is left out if all features have the same one.
    """
    names = [name for name in rows[0] if name != "group" or len({r[name] for r in rows}) > 1]
    cells = [[_feature_cell(row[name]) for name in names] for row in rows[:_SHOWN_FEATURES]]
    more = len(rows) - len(cells)
    return names, cells, f"and {more:,} more: see SHOW FEATURES" if more else ""


def _feature_cell(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else printable(str(value or ""))


def chart_cells(chart: Chart, width: int = 40) -> list[tuple[str, str, str]]:
    """Returns each feature's name, bar and value, padded to line up. Bars are `width` cells."""
    names = [printable(name).replace("\n", " ")[:30] for name in chart.names]
    longest = max(map(cell_len, names))
    largest = max(*chart.values, 1e-300)  # Never 0, since it is a divisor
    cells = []
    for name, value in zip(names, chart.values, strict=True):
        whole, eighths = divmod(round(8 * width * max(value, 0) / largest), 8)
        bar = "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
        cells.append((name + " " * (longest - cell_len(name)), bar.ljust(width), f"{value:.3g}"))
    return cells


def short_number(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.1f}M"
    return f"{value / 1e3:.1f}k" if value >= 1e3 else f"{value:.0f}"


def duration_text(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
