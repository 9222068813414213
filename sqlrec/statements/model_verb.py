"""What the verbs that name a stored model, or take options, have in common."""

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
    options: tuple[syntax.Option, ...] = ()

    @property
    def values(self) -> OptionValues:
        return option_values(self.source, self.options)

    def values_without(self, *names: str) -> OptionValues:
        """For the program, which does not get the options that the front acts on."""
        return {name: value for name, value in self.values.items() if name not in names}

    def settings(self, group: type[Group]) -> Group:
        prefix = next(prefix for prefix, each in self.option_groups if each is group)
        return read_group(group, prefix, self.values)

    def check(self) -> list[str]:
        if self.options:
            with at(self.source, self.options[0].name, self.options):
                check_options(self.values, self.option_groups, self.keywords)
        return ignored_notices(self.values_without(*names_in(self.option_groups)))


@dataclass(frozen=True, kw_only=True)
class OptionsVerb(_TakesOptions, DirectVerb):
    """A verb that takes WITH, and that the front carries out by itself."""


@dataclass(frozen=True, kw_only=True)
class ModelVerb(_TakesOptions, ProgramVerb):
    """A verb whose program runs a model."""

    takes: ClassVar[Want] = Want.STORED_MODEL

    model: syntax.Name

    def at_model(self) -> AbstractContextManager[None]:
        """Errors of the block point at the option that they name, or else at the model."""
        return at(self.source, self.model, self.options)

    def check(self) -> list[str]:
        notices = super().check()
        model_ref(self.source, self.model)
        return notices
