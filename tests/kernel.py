"""A real Jupyter kernel."""

from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def run(self, code, on_message=lambda content: None):
        """The outputs as they stand at the end. `updates` keeps every redraw."""
        outputs, self.updates = {}, []

        def collect(message):
            content, kind = message["content"], message["msg_type"]
            if kind in ("stream", "error", "execute_result") or kind.endswith("display_data"):
                outputs[content.get("transient", {}).get("display_id", len(outputs))] = content
                self.updates.append(html_of(content))
                on_message(content)

        reply = self._client.execute_interactive(code, output_hook=collect, timeout=200)
        self.status = reply["content"]["status"]
        return list(outputs.values())

    def value(self, expression):
        return self.run(expression)[-1]["data"]["text/plain"]


def html_of(output):
    return output.get("data", {}).get("text/html", "")


@contextmanager
def running_kernel(folder):
    manager, client = start_new_kernel(cwd=str(folder))
    try:
        kernel = Kernel(manager, client)
        assert kernel.run("%load_ext sqlrec\nimport os, sqlrec, pandas as pd") == []
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
