"""ALTER MODEL."""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import alias_name, at
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Clause
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import StoreVerb


@dataclass(frozen=True, kw_only=True)
class AlterModel(StoreVerb):
    keywords = "ALTER MODEL"
    usage = "model (SET | DROP) ALIAS alias"
    clauses = (Clause("SET ALIAS", followed_by=()), Clause("DROP ALIAS"))

    alias: syntax.Name
    drop: bool = False

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model = cursor.model()
        drop = not cursor.accept("SET")
        if drop:
            cursor.expect("DROP")
        cursor.expect("ALIAS")
        return cls(model=model, alias=cursor.name("an alias"), drop=drop)

    def check(self) -> list[str]:
        notices = super().check()
        alias_name(self.source, self.alias)
        return notices

    def run(self, context: Context) -> Result:
        ref = self.ref
        alias = alias_name(self.source, self.alias)
        with at(self.source, self.model):
            store = context.store(ref)
            version = store.resolve(ref)
            aliases = store.aliases(ref.name)
        if not self.drop:
            aliases.point(alias, version)
            return Result(message=f"{ref.name}@{alias} is now version {version}.")
        target = aliases.current().get(alias)
        is_its_own = target is not None and (ref.is_bare or target == version)
        if not (is_its_own and aliases.move(alias, None, expected=target)):
            raise self.source.error(f"{ref} has no alias {alias}.", self.alias.span)
        return Result(message=f"Dropped the alias {alias} of {ref.name}@{target}.")
