"""`sqlrec serve`."""

import os
import signal
import threading
from typing import Any

import click

from sqlrec.language.variables import fill_sql
from sqlrec.shell.flags import Flags, common_flags, pass_flags
from sqlrec.shell.listening import TOKEN_VARIABLE, address_of, listener_on
from sqlrec.shell.served_tables import check_image_column, write_tables
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.serving.origins import allowed_host, allowed_origin
from sqlrec_runtime.serving.settings import ServeSettings

_COUNT = click.IntRange(min=1)


def _limit(name: str, text: str) -> Any:
    default = getattr(ServeSettings, name.replace("-", "_"))
    return click.option(
        f"--{name}", type=_COUNT, default=default, show_default=True, metavar="N", help=text
    )


@click.command()
@click.argument("names", metavar="[MODEL]...", nargs=-1)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8501,
    show_default=True,
    help="0 takes a free one.",
)
@click.option(
    "--workers", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes that answer."
)
@click.option("--items", metavar="QUERY", help="The items to list, with their columns.")
@click.option("--users", metavar="QUERY", help="The users' columns. SIGHUP runs both again.")
@click.option("--where", metavar="SQL", help="recommend.where for every list.")
@click.option("--score", metavar="SQL", help="recommend.score for every list.")
@click.option("--live", is_flag=True, help="Take events, follow them in lists, and log the lists.")
@click.option(
    "--live-days",
    type=click.FloatRange(0, 36_500, min_open=True),
    metavar="N",
    help=f"How long the live store keeps a row.  [default: {ServeSettings.live_days:g}]",
)
@click.option("--no-trends", is_flag=True, help="Live events change only their own user's lists.")
@click.option("--image-column", metavar="NAME", help="The items' image addresses, for the console.")
@click.option(
    "--no-console", is_flag=True, help="Leave the console out. It shows users' histories."
)
@click.option("--no-auth", is_flag=True, help=f"Allow other hosts without {TOKEN_VARIABLE}.")
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="Also answer under this name. localhost and IP addresses need none.",
)
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="URL",
    help="Let the pages of this site call the server.",
)
@click.option(
    "--max-seconds",
    type=click.FloatRange(0.01, 3600),
    default=ServeSettings.max_seconds,
    show_default=True,
    metavar="S",
    help="The longest that a request may wait and work.",
)
@click.option(
    "--poll-seconds",
    type=click.FloatRange(0.01, 3600),
    default=ServeSettings.poll_seconds,
    show_default=True,
    metavar="S",
    help="How often to look for new versions.",
)
@_limit("max-bytes", "The largest request.")
@_limit("max-k", "The longest list.")
@_limit("max-queue", "Requests that a worker takes at a time.")
@_limit("max-models", "Versions that a worker holds.")
@common_flags
@pass_flags
def serve(
    flags: Flags,
    /,
    names: tuple[str, ...],
    host: str,
    port: int,
    workers: int,
    items: str | None,
    users: str | None,
    where: str | None,
    score: str | None,
    live: bool,
    live_days: float | None,
    no_trends: bool,
    image_column: str | None,
    no_console: bool,
    no_auth: bool,
    hosts: tuple[str, ...],
    origins: tuple[str, ...],
    max_seconds: float,
    poll_seconds: float,
    **limits: int,
) -> None:
    """Serve these models over HTTP, or the whole store."""
    from sqlrec_runtime.serving import workers as processes
    from sqlrec_runtime.spec.lists.rules import Rules
    from sqlrec_runtime.store.store import open_store

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if token and no_auth:
        raise Error(f"{TOKEN_VARIABLE} is set, and --no-auth says that none is needed. Choose one.")
    if len(names) > limits["max_models"]:
        raise Error(
            f"{len(names)} models are named, and --max-models is {limits['max_models']}. Raise it."
        )
    if not live and (flags.live_store or live_days or no_trends):
        raise Error("--live-store, --live-days and --no-trends are for a live server. Add --live.")
    if no_console and image_column is not None:
        raise Error("--image-column is for the console, which --no-console leaves out. Choose one.")
    known_hosts = _known_hosts(host, hosts, has_token=token is not None)
    known_origins = frozenset(map(allowed_origin, origins))
    rules = {
        name: fill_sql(text, flags.variables, "duckdb")
        for name, text in (("where", where), ("score", score))
        if text is not None
    }
    Rules.read("RECOMMEND", {f"recommend.{name}": text for name, text in rules.items()})
    queries = {
        side: text for side, text in (("items", items), ("users", users)) if text is not None
    }
    with listener_on(host, port, bool(token or no_auth)) as listener, scratch_folder() as folder:
        store = flags.settings.models
        settings = ServeSettings(
            store=store,
            folder=folder,
            models=names,
            tables=tuple(queries),
            rules=rules,
            token=token,
            live_store=flags.settings.live_store if live else None,
            live_days=live_days or ServeSettings.live_days,
            follows_trends=not no_trends,
            has_console=not no_console,
            image_column=image_column,
            is_demo=False,
            trust_code=flags.trust_code,
            poll_seconds=poll_seconds,
            hosts=known_hosts,
            origins=known_origins,
            max_seconds=max_seconds,
            **limits,
        )
        if not (names or open_store(store).names()):
            click.echo("The store has no models yet. Each is served once it is trained.", err=True)
        asked = threading.Event()
        signal.signal(signal.SIGHUP, lambda *_: asked.set())
        write_tables(flags.settings, flags.variables, queries, settings)
        check_image_column(settings)
        threading.Thread(
            target=_on_hangups, args=(asked, flags, queries, settings), daemon=True
        ).start()
        text = (
            f"Serving {listing(names) or f'the models in {store}'} at {address_of(host, listener)}"
        )
        processes.serve(settings, listener, workers, lambda: click.echo(text, err=True))


def _known_hosts(own: str, others: tuple[str, ...], has_token: bool) -> frozenset[str] | None:
    """A server with a token answers under any name, unless it is told which."""
    if has_token and not others:
        return None
    return frozenset([own.lower(), *map(allowed_host, others)])


def _on_hangups(
    asked: threading.Event, flags: Flags, queries: dict[str, str], settings: ServeSettings
) -> None:
    while asked.wait():
        asked.clear()
        try:
            write_tables(flags.settings, flags.variables, queries, settings)
            click.echo(
                f"Read the {' and '.join(queries)} again."
                if queries
                else "There is no query to run again.",
                err=True,
            )
        except (Error, OSError) as error:
            click.echo(f"Warning: the earlier {' and '.join(queries)} stay. {error}", err=True)
