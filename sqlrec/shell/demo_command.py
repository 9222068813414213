"""`sqlrec demo`: serves a generated shop from a temporary folder, or writes sample CSV files."""

import signal
import socket
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sqlrec.session import Session
from sqlrec.settings import Settings
from sqlrec.shell.flags import Flags, pass_flags
from sqlrec.shell.listening import address_of, listener_on
from sqlrec.shell.served_tables import write_tables
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.serving.settings import ServeSettings

if TYPE_CHECKING:
    from sqlrec.demo.shoppers import Shoppers

_LOOPBACK = "127.0.0.1"
_say = partial(click.echo, err=True)


@click.command()
@click.option("--host", default=_LOOPBACK, show_default=True, help="The address to listen on.")
# Not the port of `sqlrec serve`, or a real site's requests could reach the demo.
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option(
    "--csv",
    "writes_csv",
    is_flag=True,
    help="Serve nothing, and write the tutorial's CSV files to the current folder.",
)
@pass_flags
def demo(flags: Flags, host: str, port: int, writes_csv: bool) -> None:
    """Make a generated shop, train it, and serve it live with simulated shoppers."""
    if flags != Flags():
        raise Error("The demo has data of its own, and takes only --host, --port or --csv.")
    if writes_csv:
        if (host, port) != (_LOOPBACK, 0):
            raise Error("With --csv the demo serves nothing. Leave out --host and --port.")
        _write_csv_files()
        return
    # So that the folder also goes when the terminal is closed
    signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with listener_on(host, port, may_be_public=True) as listener, scratch_folder() as folder:
        _say("This is a demo. Its products, shoppers and sales are all generated.")
        _say(f"It works in {folder}, which is removed when it ends, and reads none of your data.")
        settings = _demo_settings(folder)
        shoppers = _open_shop(settings)
        _serve(settings, shoppers, host, listener)


def _write_csv_files() -> None:
    from sqlrec.demo.csv_files import write_csv_files

    for name, row_count in write_csv_files(Path.cwd()).items():
        click.echo(f"Wrote {name}, with {row_count:,} generated rows.")


def _demo_settings(folder: Path) -> Settings:
    """Settings that ignore the user's environment variables, so the demo never sees their data."""
    return Settings(str(folder / "shop.duckdb"), str(folder / "models"), folder)


def _open_shop(settings: Settings) -> "Shoppers":
    """Trains the shop's models, and fills its live store with a simulated week."""
    from sqlrec.demo.past import DAYS, fill_live_store
    from sqlrec.demo.shop import train_models
    from sqlrec.demo.shoppers import Shoppers
    from sqlrec_runtime.spec.values.moments import DAY, wall_clock

    shoppers = Shoppers()
    went_live = wall_clock() - DAYS * DAY
    with Session(settings, lambda _: None) as session:
        for model in train_models(session, shoppers, until=went_live):
            _say(f"Training {model}…")
        _say(f"Simulating {DAYS} days of visits, with two experiments…")
        fill_live_store(session, shoppers, went_live)
    return shoppers


def _serve(source: Settings, shoppers: "Shoppers", host: str, listener: socket.socket) -> None:
    from sqlrec.demo.shop import QUERIES, SERVED
    from sqlrec.demo.visits import keep_visiting
    from sqlrec_runtime.serving.workers import serve

    settings = ServeSettings(
        store=source.models,
        folder=source.home / "server",
        models=SERVED,
        tables=tuple(QUERIES),
        live_store=source.live_store,
        hosts=frozenset([host.lower()]),
        image_column="picture",
        is_demo=True,
    )
    write_tables(source, {}, QUERIES, settings)
    stop = threading.Event()
    own_address = listener.getsockname()[:2]

    def on_ready() -> None:
        arguments = (shoppers, *own_address, stop)
        threading.Thread(target=keep_visiting, args=arguments, daemon=True).start()
        click.echo(f"Open {address_of(host, listener)} in a browser. Ctrl-C ends the demo.")

    try:
        serve(settings, listener, count=1, ready=on_ready)
    finally:
        stop.set()
