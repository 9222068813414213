"""Shows a statement's progress updates in one notebook output, which is redrawn as they come."""

import time
from base64 import b64encode
from html import escape
from importlib.util import find_spec

from IPython.display import DisplayHandle, display

from sqlrec.display.html import block, remark, table_html
from sqlrec.shell import wording
from sqlrec.shell.notebook.curve import Points, curve_svg
from sqlrec_runtime.explaining.pictures import draw
from sqlrec_runtime.spec import events

_REDRAW_SECONDS = 0.25  # The shortest time between two redraws for progress


class NotebookDisplay:
    """A listener for a session's updates.

    Call `clear` when a statement ends: its notes and its curve stay, and its progress bar goes.
    """

    def __init__(self) -> None:
        self._reset()

    def __call__(self, update: events.Update) -> None:
        match update:
            case events.Notice():
                self._notes.append(remark(wording.notice_text(update), update.warning))
                self._text.append(wording.notice_text(update))
            case events.Features():
                names, rows, more = wording.feature_cells(update.rows)
                numeric = [name in wording.NUMERIC_FEATURE_CELLS for name in names]
                self._notes.append(table_html(names, rows, numeric) + (more and remark(more)))
            case events.Chart():
                self._text.append(wording.log_text(update))
                self._notes.append(_picture(update))
            case events.Started():
                self._status = _bar(update.phase, "", "")
            case events.Validated():
                self._validation.append((update.step, update.loss))
                # Step 0 validates the starting weights, before there is any training loss.
                if update.step:
                    self._add_training_loss(update.step, update.training_loss)
            case events.Progress():
                amount = f' value="{update.done}" max="{max(update.total, 1)}"'
                self._status = _bar(update.phase, amount, wording.progress_text(update))
                if update.loss is not None and update.step is not None:
                    self._add_training_loss(update.step, update.loss)
        is_frequent = isinstance(update, events.Progress | events.Validated)
        if not is_frequent or time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw()

    def clear(self) -> None:
        if self._output is not None:
            self._status = ""
            self._draw()
        self._reset()

    def _reset(self) -> None:
        self._output: DisplayHandle | None = None
        self._notes: list[str] = []  # As HTML
        self._text: list[str] = []  # The notes for a client that shows no HTML
        self._status = ""  # The HTML of the progress bar
        self._training: Points = []
        self._validation: Points = []
        self._drawn_at = 0.0

    def _add_training_loss(self, step: int, loss: float) -> None:
        if self._training and step < self._training[-1][0]:  # A refit starts a curve of its own.
            self._training = []
            self._validation = []
        self._training.append((step, loss))

    def _draw(self) -> None:
        curve = curve_svg({"training loss": self._training, "validation loss": self._validation})
        html = block("".join([*self._notes, curve, self._status]))
        bundle = {"text/html": html, "text/plain": "\n".join(self._text)}
        if self._output is None:
            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)
        self._drawn_at = time.monotonic()


def _bar(phase: str, amount: str, text: str) -> str:
    """Returns a progress bar. `amount` is its HTML attributes, or "" for an unknown amount."""
    bar = f'<progress{amount} style="width:200px;margin:0 8px;vertical-align:middle"></progress>'
    return f"<div>{escape(phase)}{bar}{escape(text)}</div>"


def _picture(chart: events.Chart) -> str:
    if find_spec("matplotlib") is None:
        hint = remark("For a picture: pip install 'sqlrec[plots]'")
        return f"<pre>{escape(wording.log_text(chart))}</pre>{hint}"
    data = b64encode(draw(chart, "png")).decode()
    return f'<img alt="{escape(chart.measure)}" src="data:image/png;base64,{data}" width="700">'
