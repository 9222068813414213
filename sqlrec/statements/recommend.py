"""TO RECOMMEND."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlrec.compiler.options import at, option_values
from sqlrec.compiler.render import write_program
from sqlrec.database.base import Stage, Write
from sqlrec.language import syntax
from sqlrec.result import Result
from sqlrec.statements.context import Context, ProgramStatement
from sqlrec_runtime.errors import listing
from sqlrec_runtime.spec.events import Notice
from sqlrec_runtime.spec.names import ColumnNames
from sqlrec_runtime.spec.outputs import ranked_label


class Recommend(ProgramStatement):
    def __init__(self, statement: syntax.Recommend) -> None:
        self._statement = statement
        self._values = option_values(statement.source, statement.options)

    def prepare(self, context: Context, folder: Path) -> Path:
        statement, source = self._statement, self._statement.source
        self._model = self._use(context.model_to_run(source, statement.model))
        queries = {"users": statement.query, "items": statement.items}
        if statement.seen is not None:
            queries["seen"] = statement.seen
        columns = {name: context.columns_of(source, query) for name, query in queries.items()}
        self._check_names(context, columns)
        if stored := self._model.stored:
            with at(source, statement.model, statement.options):
                ranked_label(stored.metadata.label, self._values.get("recommend.label"))
                both = ColumnNames(columns["users"] + columns["items"])
                both.bind_all(stored.metadata.columns, "Each of the two queries")
        if statement.into is not None:
            for query in queries.values():
                context.check_target(source, query, statement.into)
        self._stages = [
            context.stage(query.text, folder / f"{name}.parquet") for name, query in queries.items()
        ]
        return write_program(
            folder,
            statement,
            seen="seen.parquet" if statement.seen else None,
            k=statement.k,
            model=self._model.reference,
            store=self._model.store,
            options=self._values,
        )

    def publish(self, context: Context, folder: Path, outcome: dict[str, Any]) -> Result:
        *sides, scores = (Stage.of(Path(file)) for file in outcome["outputs"])
        stages = [
            replace(old, path=new.path, rows=new.rows)
            for old, new in zip(self._stages, sides, strict=False)
        ]
        into, stored = self._statement.into, self._model.stored
        if into is None:
            context.emit(Notice(f"Recommended with {stored}."))
            return context.database.read_stages([*stages, scores], context.max_rows)
        return context.write(into, [*stages, scores], stored, Write(verb="RECOMMEND"))

    def _check_names(self, context: Context, columns: dict[str, list[str]]) -> None:
        statement, source = self._statement, self._statement.source
        users, items = (
            {name.lower(): name for name in columns[side]} for side in ("users", "items")
        )
        if both := [items[name] for name in items if name in users]:
            message = (
                f"Both the users and the items have {listing(both)}. Rename it on one "
                "side, or leave it out."
            )
            raise source.error(message, statement.items.span)
        for side, query in ((users, statement.query), (items, statement.items)):
            if taken := [side[name] for name in ("score", "rank") if name in side]:
                raise source.error(
                    f"The result adds a column {taken[0]} of its own. Rename this one.", query.span
                )
        if statement.seen is None:
            return
        shared = [
            [side[name.lower()] for name in columns["seen"] if name.lower() in side]
            for side in (users, items)
        ]
        for names, (what, side) in zip(shared, (("users", users), ("items", items)), strict=True):
            if not names:
                message = (
                    f"EXCEPT shares no column with the {what}, which have {listing(side.values())}."
                )
                raise source.error(f"{message} Select one of those.", statement.seen.span)
        context.emit(
            Notice(
                f"EXCEPT matches users on {listing(shared[0])}, and items on {listing(shared[1])}."
            )
        )
