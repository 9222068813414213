"""SHOW LIVE EVENTS and SHOW LIVE LISTS: read the tables of the live store.

The live store is the database in which `sqlrec serve --live` keeps the events that it receives and
the lists that it serves.
"""

from dataclasses import dataclass
from typing import Self

from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import INTO, WITH, Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import OptionsVerb
from sqlrec_runtime.scratch import scratch_folder
from sqlrec_runtime.spec.options.live import LiveOptions


@dataclass(frozen=True, kw_only=True)
class ShowLive(OptionsVerb):
    keywords = "SHOW LIVE"
    usage = "(EVENTS | LISTS) [WITH options] [INTO table]"
    takes = Want.NOTHING
    clauses = (Clause("EVENTS"), Clause("LISTS"), WITH, INTO)
    option_groups = [("live.", LiveOptions)]  # noqa: RUF012

    shows_events: bool
    into: syntax.Path | None = None

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        shows_events = cursor.accept("EVENTS")
        if not shows_events:
            cursor.expect("LISTS")
        return cls(shows_events=shows_events, options=cursor.options(), into=cursor.into())

    def run(self, context: Context) -> Result:
        from sqlrec_runtime.live import tables

        table = tables.EVENT_TABLE if self.shows_events else tables.LIST_TABLE
        since = self.settings(LiveOptions).first_time()
        with (
            context.existing_live_store(self.source, self.into) as store,
            scratch_folder() as folder,
        ):
            file = folder / "live.parquet"
            if store is None:
                tables.write_no_rows(table, file)
            else:
                tables.write_parquet(store, table, since, file)
            stage = Stage.of(file)
            if self.into is None:
                return context.read([stage])
            return context.write(self.into, [stage], model=None, write=Write(verb=self.word))
