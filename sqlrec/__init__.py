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
    """Open a session. Both places default to the environment's settings, then to ./.sqlrec.

    `listener` is called with every event. Without one, notices and warnings go to stderr.
    `trust_code` allows models of users' own from a remote store.
    `stage` is a folder or bucket for the rows of queries, in the place of this machine's disk.
    `live_store` is the file or the postgresql:// address that SHOW LIVE and FORGET use.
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
    """Load `name`, `name@3` or `name@alias` into this process.

    For lists, `items` is a frame of those that may be listed and `users` one of those who ask, each
    with the columns that rankers and rules read. With `live`, lists add each user's events from the
    live store, which is the usual one or at that address. `trends=False` then keeps a Recommender's
    signals of what sells as they were in training.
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
    store = ref.store or Settings.resolve(None, models).models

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
    from sqlrec.shell.notebook import magic

    magic.load(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    from sqlrec.shell.notebook import magic

    magic.unload(shell)


def __getattr__(name: str) -> type[Session]:
    if name != "Session":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sqlrec.session import Session

    return Session
