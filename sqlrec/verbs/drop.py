"""DROP MODEL."""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at, model_ref
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Clause, Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.verb import DirectVerb
from sqlrec_runtime.errors import count_of
from sqlrec_runtime.store.store import MissingModelError


@dataclass(frozen=True, kw_only=True)
class DropModel(DirectVerb):
    keywords = "DROP MODEL"
    usage = "[IF EXISTS] model [CASCADE]"
    takes = Want.STORED_MODEL
    clauses = (Clause("CASCADE"),)

    model: syntax.Name
    if_exists: bool = False
    cascade: bool = False

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        if_exists = cursor.accept("IF", "EXISTS")
        return cls(if_exists=if_exists, model=cursor.model(), cascade=cursor.accept("CASCADE"))

    def check(self) -> list[str]:
        model_ref(self.source, self.model)
        return []

    def run(self, context: Context) -> Result:
        ref = model_ref(self.source, self.model)
        with at(self.source, self.model):
            try:
                dropped = context.store(ref).drop(ref, self.cascade, context.warn)
            except MissingModelError:
                if not self.if_exists:
                    raise
                return Result(message=f"There is no {ref} to drop.")
        return Result(message=f"Dropped {count_of(len(dropped), 'version')} of {ref.name}.")
