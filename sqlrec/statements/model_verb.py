"""Base classes for the verbs that name a stored model, take WITH options, or both.

A verb is one of sqlrec's own statements. `verb.py` has the classes that these build on.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

from sqlrec.compiler.options import OptionValues, at, ignored_notices, model_ref, option_values
from sqlrec.language import syntax
from sqlrec.language.grammar import Want
from sqlrec.statements.verb import DirectVerb, ProgramVerb, Verb
from sqlrec_runtime.spec.options.declaration import Group, names_in, read_group
from sqlrec_runtime.spec.options.groups import check_options
from sqlrec_runtime.store.references import ModelRef


@dataclass(frozen=True, kw_only=True)
class StoreVerb(DirectVerb):
    """A verb that reads or changes what the store holds of a model."""

    takes = Want.STORED_MODEL

    model: syntax.Name

    @property
    def ref(self) -> ModelRef:
        return model_ref(self.source, self.model)

    def check(self) -> list[str]:
        model_ref(self.source, self.model)
        return []


@dataclass(frozen=True, kw_only=True)
class _TakesOptions(Verb):
    """A verb with a WITH clause, whose options are declared by `option_groups`."""

    options: tuple[syntax.Option, ...] = ()

    @property
    def values(self) -> OptionValues:
        """The options as they were typed, by their names in lower case."""
        return option_values(self.source, self.options)

    def values_without(self, *names: str) -> OptionValues:
        """Returns `values` without these options, such as those that a program does not act on."""
        return {name: value for name, value in self.values.items() if name not in names}

    def settings(self, group: type[Group]) -> Group:
        """Returns the options of one group, validated and with their defaults."""
        prefix = next(prefix for prefix, declared in self.option_groups if declared is group)
        return read_group(group, prefix, self.values)

    def check(self) -> list[str]:
        if self.options:
            with at(self.source, self.options[0].name, self.options):
                check_options(self.values, self.option_groups, self.keywords)
        return ignored_notices(self.values_without(*names_in(self.option_groups)))


@dataclass(frozen=True, kw_only=True)
class OptionsVerb(_TakesOptions, DirectVerb):
    """A verb that takes WITH, and runs in the user's process without a worker."""


@dataclass(frozen=True, kw_only=True)
class ModelVerb(_TakesOptions, ProgramVerb):
    """A verb whose program runs a model."""

    takes: ClassVar[Want] = Want.STORED_MODEL

    model: syntax.Name

    def at_model(self) -> AbstractContextManager[None]:
        """Points the block's errors at the option that they name, or else at the model."""
        return at(self.source, self.model, self.options)

    def check(self) -> list[str]:
        notices = super().check()
        model_ref(self.source, self.model)
        return notices
