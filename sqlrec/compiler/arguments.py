"""Reads and checks the arguments of a column function, such as EMBEDDING(user_id, 16).

`columns.py` has a reader for each function, which takes the arguments from left to right.
"""

from collections.abc import Sequence
from math import prod
from typing import TypeVar

from sqlrec.compiler.options import OptionValue, value_of
from sqlrec.language import syntax
from sqlrec.language.source import Source

Word = TypeVar("Word", bound=str)

_MAX_COUNT = 2**53  # Up to here, a float holds every integer.


class Arguments:
    """The arguments of one call. Each reading method consumes the next argument.

    An argument that is absent or `none` reads as None. An error points at the last argument that
    was read, and shows `usage`, the function's signature.
    """

    def __init__(self, source: Source, call: syntax.Call, usage: str) -> None:
        self.source = source
        self.call = call
        self.function = call.function.text.upper()
        self._usage = usage
        self._unread = list(call.arguments)
        self._keywords = list(call.keywords)
        self._last: syntax.Node = call

    def expression(self) -> syntax.Expression:
        """Reads the next argument. Raises an Error if none is left."""
        if not self._unread:
            raise self.fault("A column is missing.")
        self._last = expression = self._unread.pop(0)
        return expression

    def value(self, keyword: str | None = None) -> OptionValue:
        """Reads the next argument, or if none is left, the one given as `keyword` = value."""
        named = [option for option in self._keywords if option.name.text.lower() == keyword]
        if not self._unread and not named:
            self._last = self.call
            return None
        if not self._unread:
            self._keywords.remove(named[0])
            self._unread.append(named[0].value)
        return value_of(self.source, self.expression())

    def keywords(self) -> list[syntax.Option]:
        """Consumes and returns all `key = value` arguments that are left."""
        keywords = self._keywords
        self._keywords = []
        return keywords

    def count(
        self, what: str, required: bool = False, limit: int = _MAX_COUNT, keyword: str | None = None
    ) -> int | None:
        """Reads a whole number from 1 to `limit`. `what` describes the number in the error."""
        value = self.value(keyword)
        if value is None and not required:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not 1 <= value <= limit:
            bound = f"from 1 to {limit:,}" if limit < _MAX_COUNT else "of 1 or more"
            raise self.fault(f"Expected {what}: a whole number {bound}.")
        return value

    def shape(self) -> int | None:
        """Reads a shape such as 4 or [2, 2], and returns how many numbers it holds."""
        value = self.value()
        if value is None:
            return None
        dimensions = value if isinstance(value, list) else [value]
        sizes = [size for size in dimensions if type(size) is int and size > 0]
        if not sizes or len(sizes) < len(dimensions):
            raise self.fault("Expected a shape, such as 4, [2, 2] or none.")
        return prod(sizes)

    def delimiter(self) -> str | None:
        """Reads a delimiter, if there is one. Raises an Error if the argument cannot be one."""
        value = self.value()
        if value is not None and not isinstance(value, str):
            raise self.fault("Expected a delimiter: COMMA, or a string such as '|'.")
        if not value:
            return None
        return "," if value.upper() == "COMMA" else value

    def word(self, choices: Sequence[Word]) -> Word | None:
        """Reads one of `choices`, also in TensorFlow's spelling, such as tf.zeros_initializer."""
        value = self.value()
        word = str(value).lower().rpartition(".")[2].removesuffix("_initializer")
        if value is not None and word not in choices:
            raise self.fault(f"Expected {', '.join(choices[:-1])} or {choices[-1]}.")
        return None if value is None else choices[choices.index(word)]

    def finish(self) -> None:
        """Raises an error if any argument was not read."""
        if extra := [*self._unread, *self._keywords]:
            self._last = extra[0]
            raise self.fault(f"{self.function} does not take this argument.")

    def fault(self, message: str) -> Exception:
        """Returns an error that points at the last argument read, and shows the signature."""
        return self.source.error(f"{message} Write {self._usage}.", self._last.span)
