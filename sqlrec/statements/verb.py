"""The base classes of verbs.

A verb is one of sqlrec's own statements, such as TO PREDICT or SHOW MODELS. Its class declares the
syntax and the help, and an instance is one parsed statement, which can check and run itself.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from sqlrec.language.grammar import Grammar
from sqlrec.result import Result

if TYPE_CHECKING:  # Plain SQL imports this module, and need not wait for pydantic.
    from sqlrec.files.uses import Use
    from sqlrec.statements.context import Context
    from sqlrec.statements.program import ProgramSteps
    from sqlrec_runtime.spec.options.declaration import Groups


class Verb(Grammar):
    usage: ClassVar[str]  # For help: what follows the keywords
    legend: ClassVar[str] = ""  # For help: what a word of `usage` stands for
    option_groups: ClassVar[Groups] = []  # All that WITH takes

    @classmethod
    def help_topics(cls) -> dict[str, Groups]:
        """Returns the options that help and the reference describe with this verb, by heading.

        By default that is only the first of `option_groups`.
        """
        return {
            prefix.removesuffix("."): [(prefix, group)] for prefix, group in cls.option_groups[:1]
        }

    @classmethod
    def help_entries(cls) -> dict[str, str]:
        """Returns what help lists for this verb besides options, each with its meaning."""
        return {}

    @classmethod
    def options_to_offer(cls, first_word: str, typed: Mapping[str, str]) -> Groups:
        """Returns the options that completion offers, given what the statement says so far."""
        return cls.option_groups

    def file_uses(self) -> dict[str, Use]:
        """Returns how to read a text file's columns, by their names, where no model says so."""
        return {}

    @abstractmethod
    def check(self) -> list[str]:
        """Checks what needs no database and no store, before any statement of the script runs.

        Returns notices, such as those about options that will change nothing.
        """


class DirectVerb(Verb):
    """A verb that runs in the user's process, without a worker."""

    @abstractmethod
    def run(self, context: Context) -> Result:
        """Carries out the statement, and returns its result."""


class ProgramVerb(Verb):
    """A verb that writes a Python program, which a worker process runs."""

    @property
    def has_program(self) -> bool:
        """False if its options leave the worker nothing to do."""
        return True

    @abstractmethod
    def steps(self) -> ProgramSteps:
        """Returns a new object that carries out one run of the statement."""
