"""DROP MODEL: deletes one version of a stored model, or all of them."""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Clause
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.model_verb import StoreVerb
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.store.versions import MissingModelError


@dataclass(frozen=True, kw_only=True)
class DropModel(StoreVerb):
    keywords = "DROP MODEL"
    usage = "[IF EXISTS] model [CASCADE]"
    clauses = (Clause("CASCADE"),)

    if_exists: bool = False
    cascade: bool = False

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        if_exists = cursor.accept("IF", "EXISTS")
        return cls(if_exists=if_exists, model=cursor.model(), cascade=cursor.accept("CASCADE"))

    def run(self, context: Context) -> Result:
        ref = self.ref
        with at(self.source, self.model):
            try:
                dropped = context.store(ref).drop(ref, self.cascade, context.warn)
            except MissingModelError:
                if not self.if_exists:
                    raise
                return Result(message=f"There is no {ref} to drop.")
        return Result(message=f"Dropped {count_of(len(dropped), 'version')} of {ref.name}.")
