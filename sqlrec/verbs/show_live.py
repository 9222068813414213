"""SHOW LIVE EVENTS and SHOW LIVE LISTS."""

from contextlib import closing
from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at, option_values
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.verb import DirectVerb
from sqlrec_runtime.errors import Error
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.events import Started
from sqlrec_runtime.spec.options.declaration import read_group
from sqlrec_runtime.spec.options.groups import check_options
from sqlrec_runtime.spec.options.live import LiveOptions


@dataclass(frozen=True, kw_only=True)
class ShowLive(DirectVerb):
    keywords = "SHOW LIVE"
    usage = "(EVENTS | LISTS) [WITH options] [INTO table]"
    takes = Want.NOTHING
    clauses = (Clause("EVENTS"), Clause("LISTS"), WITH, INTO)
    option_groups = [("live.", LiveOptions)]  # noqa: RUF012

    shows_events: bool
    options: tuple[syntax.Option, ...] = ()
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        shows_events = cursor.accept("EVENTS")
        if not shows_events:
            cursor.expect("LISTS")
        return cls(shows_events=shows_events, options=cursor.options(), into=cursor.into())

    def check(self) -> list[str]:
        if self.options:
            with at(self.source, self.options[0].name, self.options):
                values = option_values(self.source, self.options)
                check_options(values, self.option_groups, self.keywords)
        return []

    def run(self, context: Context) -> Result:
        from sqlrec_runtime.live import tables
        from sqlrec_runtime.live.store import LiveStore

        options = read_group(LiveOptions, "live.", option_values(self.source, self.options))
        would_replace = self.into is not None and context.table_columns(self.source, self.into)
        table = tables.EVENT_TABLE if self.shows_events else tables.LIST_TABLE
        store = LiveStore(context.live_store)
        with closing(store.database), scratch_folder() as folder:
            file = folder / "live.parquet"
            if store.database.exists():
                context.emit(Started("Reading the live store"))
                tables.write_parquet(store, table, options.first_time(), file)
            else:
                text = (
                    f"There is no live store at {store.database.title}. `sqlrec serve --live` makes "
                    "it. Name the server's with --live-store or SQLREC_LIVE_STORE."
                )
                if would_replace:
                    raise Error(text)
                context.warn(text)
                tables.write_no_rows(table, file)
            stage = Stage.of(file)
            if self.into is None:
                return context.read([stage])
            return context.write(self.into, [stage], None, Write(verb=self.word))
