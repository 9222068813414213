"""Shows a statement's events in one output, which is redrawn as they come."""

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

_REDRAW_SECONDS = 0.25


class NotebookDisplay:
    """A listener. `clear` ends a statement: its notes and curve stay, and its bar goes."""

    def __init__(self) -> None:
        self._reset()

    def __call__(self, event: events.Update) -> None:
        match event:
            case events.Notice():
                self._notes.append(remark(wording.notice_text(event), event.warning))
                self._text.append(wording.notice_text(event))
            case events.Features():
                names, rows, more = wording.feature_cells(event.rows)
                numeric = [name in wording.NUMERIC_FEATURE_CELLS for name in names]
                self._notes.append(table_html(names, rows, numeric) + (more and remark(more)))
            case events.Chart():
                self._text.append(wording.log_text(event))
                self._notes.append(_picture(event))
            case events.Started():
                self._status = _bar(event.phase, "", "")
            case events.Validated():
                self._validation.append((event.step, event.loss))
                if event.step:  # Fitted first weights are checked before any training loss.
                    self._note_loss(event.step, event.training_loss)
            case events.Progress():
                amount = f' value="{event.done}" max="{max(event.total, 1)}"'
                self._status = _bar(event.phase, amount, wording.progress_text(event))
                if event.loss is not None and event.step is not None:
                    self._note_loss(event.step, event.loss)
        is_frequent = isinstance(event, events.Progress | events.Validated)
        if not is_frequent or time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw()

    def clear(self) -> None:
        if self._output is not None:
            self._status = ""
            self._draw()
        self._reset()

    def _reset(self) -> None:
        self._output: DisplayHandle | None = None
        self._notes: list[str] = []
        self._text: list[str] = []
        self._status = ""
        self._training: Points = []
        self._validation: Points = []
        self._drawn_at = 0.0

    def _note_loss(self, step: int, loss: float) -> None:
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
    bar = f'<progress{amount} style="width:200px;margin:0 8px;vertical-align:middle"></progress>'
    return f"<div>{escape(phase)}{bar}{escape(text)}</div>"


def _picture(chart: events.Chart) -> str:
    if find_spec("matplotlib") is None:
        hint = remark("For a picture: pip install 'sqlrec[plots]'")
        return f"<pre>{escape(wording.log_text(chart))}</pre>{hint}"
    data = b64encode(draw(chart, "png")).decode()
    return f'<img alt="{escape(chart.measure)}" src="data:image/png;base64,{data}" width="700">'
