"""STOP EXPERIMENT: ends an experiment, so that all users get the control's lists again."""

from dataclasses import dataclass
from typing import Self

from sqlrec.compiler.options import at, experiment_name
from sqlrec.language import syntax
from sqlrec.language.cursor import Cursor
from sqlrec.language.grammar import Want
from sqlrec.result import Result
from sqlrec.statements.context import Context
from sqlrec.statements.verb import DirectVerb


@dataclass(frozen=True, kw_only=True)
class StopExperiment(DirectVerb):
    keywords = "STOP EXPERIMENT"
    usage = "name"
    takes = Want.EXPERIMENT

    name: syntax.Name

    @classmethod
    def parse(cls, cursor: Cursor) -> Self:
        return cls(name=cursor.name("the name of an experiment"))

    def check(self) -> list[str]:
        experiment_name(self.source, self.name)
        return []

    def run(self, context: Context) -> Result:
        name = experiment_name(self.source, self.name)
        with at(self.source, self.name):
            experiment = context.store().experiments().stop(name)
        return Result(message=f"Stopped {name}. All users get {experiment.control} again.")
