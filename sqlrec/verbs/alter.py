"""ALTER MODEL: sets or drops an alias, or erases users from a model with FORGET.

An alias, such as `prod` in `ctr@prod`, is a name for one version of a stored model.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import alias_name, at
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Clause, Want
from sqlrec.language.splitter import may_be_query
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import StoreVerb
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.events import Notice


@dataclass(frozen=True, kw_only=True)
class AlterModel(StoreVerb):
    keywords = "ALTER MODEL"
    usage = "model (SET ALIAS alias | DROP ALIAS alias | FORGET (query))"
    clauses = (
        Clause("SET ALIAS", followed_by=()),
        Clause("DROP ALIAS", followed_by=()),
        Clause("FORGET", Want.SUBQUERY),
    )

    alias: syntax.Name | None = None
    drop: bool = False  # DROP ALIAS, and not SET ALIAS
    forgotten: syntax.Query | None = None  # FORGET's query of the users to erase

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        model = cursor.model()
        if cursor.accept("SET"):
            drop = False
        elif cursor.accept("DROP"):
            drop = True
        else:
            cursor.expect("FORGET")
            return cls(model=model, forgotten=cursor.subquery())
        cursor.expect("ALIAS")
        return cls(model=model, alias=cursor.name("an alias"), drop=drop)

    def check(self) -> list[str]:
        notices = super().check()
        if self.alias is not None:
            alias_name(self.source, self.alias)
        if self.forgotten is not None and not may_be_query(self.forgotten.text):
            message = "FORGET takes a query that returns the users' ids, such as (SELECT …)."
            raise self.source.error(message, self.forgotten.span)
        if self.forgotten is not None and not self.ref.is_bare:
            message = (
                f"FORGET changes every version, so it takes a bare name. Write {self.ref.name}."
            )
            raise self.source.error(message, self.model.span)
        return notices

    def run(self, context: Context) -> Result:
        if self.forgotten is not None:
            from sqlrec.statements.forget import forget  # It imports SciPy and Numba.

            return forget(context, self.source, self.model, self.forgotten)
        assert self.alias is not None
        ref = self.ref
        alias = alias_name(self.source, self.alias)
        with at(self.source, self.model):
            store = context.store(ref)
            version = store.resolve(ref)
            aliases = store.aliases(ref.name)
        if not self.drop:
            aliases.point(alias, version)
            with suppress(Error):  # A rollback must work even if the experiments cannot be read.
                if experiment := store.experiments().running_on(f"{ref.name}@{alias}"):
                    context.emit(
                        Notice(f"This is the control of the running experiment {experiment.name}.")
                    )
            return Result(message=f"{ref.name}@{alias} is now version {version}.")
        target = aliases.current().get(alias)
        if experiment := store.experiments().running_on(f"{ref.name}@{alias}"):
            message = (
                f"The experiment {experiment.name} runs on {experiment.control}. "
                f"STOP EXPERIMENT {experiment.name} first."
            )
            raise self.source.error(message, self.alias.span)
        is_on_named_version = target is not None and (ref.is_bare or target == version)
        if not (is_on_named_version and aliases.move(alias, version=None, expected=target)):
            raise self.source.error(f"{ref} has no alias {alias}.", self.alias.span)
        return Result(message=f"Dropped the alias {alias} of {ref.name}@{target}.")
