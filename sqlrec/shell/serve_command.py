"""`sqlrec serve`, which checks its flags and starts the HTTP server.

This process opens the socket, and runs the queries of --items and --users into files: once at the
start, and again on SIGHUP. The worker processes of `sqlrec_runtime.serving` answer the requests.
"""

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


def _limit_option(name: str, text: str) -> Any:
    """Returns the option for a limit, whose default is that of `ServeSettings`."""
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
    help="The port to listen on. 0 chooses a free one.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    default=1,
    metavar="N",
    help="The number of processes that answer requests.",
)
@click.option(
    "--items",
    metavar="QUERY",
    help="A query of the items that may be listed, with their columns. SIGHUP runs it again.",
)
@click.option(
    "--users", metavar="QUERY", help="A query of the users' columns. SIGHUP runs it again."
)
@click.option(
    "--where",
    metavar="SQL",
    help="A condition that every listed item must meet, like recommend.where.",
)
@click.option(
    "--score",
    metavar="SQL",
    help="An expression by which every list is ordered, like recommend.score.",
)
@click.option(
    "--live",
    is_flag=True,
    help="Accept users' new events, use them in lists at once, and log the served lists.",
)
@click.option(
    "--live-days",
    type=click.FloatRange(0, 36_500, min_open=True),
    metavar="N",
    help=f"How many days the live store keeps a row.  [default: {ServeSettings.live_days:g}]",
)
@click.option(
    "--no-trends", is_flag=True, help="Let live events change only their own user's lists."
)
@click.option(
    "--image-column",
    metavar="NAME",
    help="The items' column of image URLs, which the web console shows.",
)
@click.option(
    "--no-console", is_flag=True, help="Turn off the web console, which shows users' histories."
)
@click.option(
    "--no-auth",
    is_flag=True,
    help=f"Let other machines call the server without a token in {TOKEN_VARIABLE}.",
)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="Also answer requests for this host name. localhost and IP addresses always work.",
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
    help="The most seconds that a request may take, including its wait.",
)
@click.option(
    "--poll-seconds",
    type=click.FloatRange(0.01, 3600),
    default=ServeSettings.poll_seconds,
    show_default=True,
    metavar="S",
    help="The seconds between checks for new versions and experiments.",
)
@_limit_option("max-bytes", "The most bytes in a request's body.")
@_limit_option("max-k", "The most items in a list.")
@_limit_option("max-queue", "The most requests that a worker accepts at a time.")
@_limit_option("max-models", "The most model versions that a worker keeps loaded.")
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
    """Serve models over HTTP.

    Without a MODEL, every model in the store is served.
    """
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
        reload_requested = threading.Event()
        signal.signal(signal.SIGHUP, lambda *_: reload_requested.set())
        write_tables(flags.settings, flags.variables, queries, settings)
        check_image_column(settings)
        threading.Thread(
            target=_reload_tables_on_request,
            args=(reload_requested, flags, queries, settings),
            daemon=True,
        ).start()
        served = listing(names) or f"the models in {store}"
        text = f"Serving {served} at {address_of(host, listener)}"
        processes.serve(settings, listener, workers, lambda: click.echo(text, err=True))


def _known_hosts(
    listen_host: str, allowed: tuple[str, ...], has_token: bool
) -> frozenset[str] | None:
    """Returns the host names to answer under. None means any: the default if there is a token."""
    if has_token and not allowed:
        return None
    return frozenset([listen_host.lower(), *map(allowed_host, allowed)])


def _reload_tables_on_request(
    reload_requested: threading.Event,
    flags: Flags,
    queries: dict[str, str],
    settings: ServeSettings,
) -> None:
    """Runs the queries again each time SIGHUP sets the flag. After a failure, the old rows stay."""
    while reload_requested.wait():
        reload_requested.clear()
        try:
            write_tables(flags.settings, flags.variables, queries, settings)
            if queries:
                click.echo(f"Read the {' and '.join(queries)} again.", err=True)
            else:
                click.echo("There is no query to run again.", err=True)
        except (Error, OSError) as error:
            click.echo(f"Warning: the earlier {' and '.join(queries)} stay. {error}", err=True)
