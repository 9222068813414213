"""Recommendation models trained from SQL.

Each function imports what it needs, so that `import sqlrec` and the command line start quickly.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from sqlrec.result import Result
from sqlrec_runtime import __version__
from sqlrec_runtime.errors import Error

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from sqlrec.session import Session
    from sqlrec_runtime.serving.loaded import LoadedModel
    from sqlrec_runtime.spec.events import Listener
    from sqlrec_runtime.store.stored import StoredModel

__all__ = ["Error", "Result", "Session", "__version__", "connect", "load_model"]


def connect(
    data_source: str | os.PathLike[str] | None = None,
    models: str | os.PathLike[str] | None = None,
    *,
    listener: Listener | None = None,
    trust_code: bool = False,
    stage: str | os.PathLike[str] | None = None,
    live_store: str | os.PathLike[str] | None = None,
) -> Session:
    """Opens a `Session`, which runs statements.

    A place that is left out is taken from its environment variable, or else lies in the folder
    `SQLREC_HOME`, which is `./.sqlrec` by default.

    - `data_source` is the database: a URL, or the path of a DuckDB file.
    - `models` is the model store: a folder, or an `s3://` or `oss://` address.
    - `listener` is a function that is called with each update, such as a training's progress.
      Without one, notes and warnings are printed to stderr.
    - `trust_code` lets models that run your own Python code be loaded from a remote store.
    - `stage` is a folder or a bucket that holds the rows of a query while a statement works on them.
    - `live_store` is the file or the `postgresql://` address that SHOW LIVE, SHOW EXPERIMENT and
      FORGET use.
    """
    from sqlrec.session import Session
    from sqlrec.settings import Settings

    return Session(Settings.resolve(data_source, models, trust_code, stage, live_store), listener)


def load_model(
    model: str,
    models: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    *,
    items: object = None,
    users: object = None,
    live: bool | str | os.PathLike[str] = False,
    trends: bool = True,
) -> LoadedModel:
    """Loads a trained model into this process, and returns it as a `LoadedModel`.

    - `model` is a name such as `home` for the latest version, `home@3` or `home@prod`.
    - `models` and `trust_code` are as in `connect`.
    - `items` is a data frame of the items that may be listed, and `users` is a data frame of users.
      They hold the columns that rules and rankers read.
    - `live=True` adds each user's events from the live store to their history. Give an address
      instead of True for another live store than the default one.
    - `trends=False` makes live events change only their own user's lists. By default they also
      update what a Recommender takes to be selling now.
    """
    from dataclasses import replace

    from sqlrec.settings import Settings
    from sqlrec_runtime.serving.loaded import LoadedModel
    from sqlrec_runtime.store.copies import UnnamedCopies
    from sqlrec_runtime.store.references import ModelRef
    from sqlrec_runtime.store.store import open_store

    if not isinstance(model, str):
        raise Error(f"A model is named by text such as 'ctr@3', not {type(model).__name__}.")
    ref = ModelRef.parse(model)
    store = ref.store or Settings.resolve(models=models).models

    if not isinstance(live, bool | str | os.PathLike):
        raise Error(f"live is True, False or the live store's address, not {type(live).__name__}.")
    if not (live or trends):
        raise Error("trends=False is for live lists. Add live=True, or leave it out.")
    live_lists = None
    if live:
        from sqlrec_runtime.live.live import Live

        address = Settings.resolve(live_store=None if live is True else live).live_store
        live_lists = Live(address, trends)

    def load(stored: StoredModel) -> LoadedModel:
        stored.require_trust(trust_code)
        stored = replace(stored, copies=UnnamedCopies())
        return LoadedModel(
            stored, items, users, lambda name: load_model(name, store, trust_code), live_lists
        )

    return open_store(store).load(ref, load)


def load_ipython_extension(shell: InteractiveShell) -> None:
    """IPython calls this for `%load_ext sqlrec`."""
    from sqlrec.shell.notebook import magic

    magic.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from sqlrec.shell.notebook import magic

    magic.unload(shell)


def __getattr__(name: str) -> type[Session]:
    """Imports `Session` only when it is asked for, so that `import sqlrec` stays quick."""
    if name != "Session":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sqlrec.session import Session

    return Session
