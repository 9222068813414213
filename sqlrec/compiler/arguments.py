"""A column function's arguments, taken one at a time."""

from collections.abc import Sequence
from math import prod
from typing import TypeVar

from sqlrec.compiler.options import OptionValue, value_of
from sqlrec.language import syntax
from sqlrec.language.source import Source

Word = TypeVar("Word", bound=str)


class Arguments:
    """An argument that is absent or `none` reads as None. A fault points at the last one taken."""

    def __init__(self, source: Source, call: syntax.Call, usage: str) -> None:
        self.source = source
        self.call = call
        self.function = call.function.text.upper()
        self._usage = usage
        self._left = list(call.arguments)
        self._keywords = list(call.keywords)
        self._last: syntax.Node = call

    def expression(self) -> syntax.Expression:
        if not self._left:
            raise self.fault("A column is missing.")
        self._last = expression = self._left.pop(0)
        return expression

    def value(self, keyword: str | None = None) -> OptionValue:
        """The next argument, or else the one given as `keyword` = value."""
        named = [each for each in self._keywords if each.name.text.lower() == keyword]
        if not self._left and not named:
            self._last = self.call
            return None
        if not self._left:
            self._keywords.remove(named[0])
            self._left.append(named[0].value)
        return value_of(self.source, self.expression())

    def keywords(self) -> list[syntax.Option]:
        keywords = self._keywords
        self._keywords = []
        return keywords

    def count(
        self, what: str, required: bool = False, limit: int = 2**53, keyword: str | None = None
    ) -> int | None:
        value = self.value(keyword)
        if value is None and not required:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not 1 <= value <= limit:
            bound = f"from 1 to {limit:,}" if limit < 2**53 else "of 1 or more"
            raise self.fault(f"Expected {what}: a whole number {bound}.")
        return value

    def shape(self) -> int | None:
        value = self.value()
        if value is None:
            return None
        given = value if isinstance(value, list) else [value]
        sizes = [size for size in given if type(size) is int and size > 0]
        if not sizes or len(sizes) < len(given):
            raise self.fault("Expected a shape, such as 4, [2, 2] or none.")
        return prod(sizes)

    def delimiter(self) -> str | None:
        value = self.value()
        if value is not None and not isinstance(value, str):
            raise self.fault("Expected a delimiter: COMMA, or a string such as '|'.")
        return "," if value and value.upper() == "COMMA" else value or None

    def word(self, choices: Sequence[Word]) -> Word | None:
        """One of `choices`, also in TensorFlow's spelling, such as tf.zeros_initializer."""
        value = self.value()
        word = str(value).lower().rpartition(".")[2].removesuffix("_initializer")
        if value is not None and word not in choices:
            raise self.fault(f"Expected {', '.join(choices[:-1])} or {choices[-1]}.")
        return None if value is None else choices[choices.index(word)]

    def finish(self) -> None:
        if extra := [*self._left, *self._keywords]:
            self._last = extra[0]
            raise self.fault(f"{self.function} does not take this argument.")

    def fault(self, message: str) -> Exception:
        return self.source.error(f"{message} Write {self._usage}.", self._last.span)
