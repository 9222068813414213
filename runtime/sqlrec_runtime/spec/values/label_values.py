"""Interprets a label's values: which spellings are one class, and which of two classes is positive."""

import re
from decimal import Decimal

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Label, LabelValue, spelled

# Words that are the same class as 1 or 0
_TRUTH_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# Matches 7, +7 and 7.0, but not 007. The group is the number without its fraction.
_WHOLE_NUMBER = re.compile(r"([-+]?(?:0|[1-9]\d*))(?:\.0+)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
# The _SAYS_ patterns match a class in lower case. A class that matches this first one is positive,
# unless the other class names a wanted outcome too.
_SAYS_TRUE = re.compile(r"1|true|yes|positive")
_SAYS_YES = re.compile(r"1|t(rue)?|y(es)?|pos(itive)?|click(ed)?|liked?|buy|bought")
# Words for what a user does with an item that they want. 'refund' and 'no refund' are not among
# them, since neither shows which outcome is wanted.
_SAYS_WANTED = re.compile(
    rf"{_SAYS_YES.pattern}|purchased?|conversion|seen|read"
    r"|(convert|order|book|watch|play|view|open)(ed)?"
)
_SAYS_NO = re.compile(r"0|-1|f(alse)?|neg(ative)?|skip(ped)?|n|none|(no|not|non)([ _-].*)?")
# These words, and empty text, mean no beside a word that says yes. Beside another word they may be
# the better outcome.
_SAYS_LESS = re.compile(r"|view(ed)?|impression|ignored?|disliked?")
_DENIAL = re.compile(r"(?:no|not|non)[ _-](.+)")  # Matches 'no refund', and captures 'refund'


def class_key(value: object) -> str:
    """Normalizes a value, so that all spellings of one class have the same key.

    For example, true, 'Yes', 1 and '1.0' share a key, and so do 'cat' and 'cat '.
    """
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = " ".join(str(value).split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1].removeprefix("+").replace("-0", "0")
    return _TRUTH_VALUES.get(text.lower(), text)


def class_named(classes: list[LabelValue], value: LabelValue) -> LabelValue | None:
    """The one of `classes` that an option's `value` means, or None if it means none."""
    if value in classes:
        return classes[classes.index(value)]
    return next((each for each in classes if class_key(each) == class_key(value)), None)


def are_numbers(classes: list[LabelValue]) -> bool:
    """Whether every class is a number, a boolean, or text that spells a number."""
    return all(
        not isinstance(each, str) or _NUMBER.fullmatch(each.strip().lower()) for each in classes
    )


def evident_positive(classes: list[LabelValue]) -> LabelValue | None:
    """The positive one of two classes, if the values themselves leave no doubt."""
    if are_numbers(classes):
        return max(classes, key=Decimal)
    for positive, negative in (classes, classes[::-1]):
        if _is_better(class_key(positive).lower(), class_key(negative).lower()):
            return positive
    return None


def guessed_positive(counts: dict[LabelValue, int]) -> LabelValue:
    """Guesses the positive one of two classes. `counts` has the number of rows of each.

    The guess is the word that the other negates ('refund' beside 'no refund'), or else the one that
    sounds more like yes, or else the rarer one.
    """
    words = {value: class_key(value).lower() for value in counts}

    def rank(value: LabelValue) -> tuple[bool, int, int]:
        word = words[value]
        is_denied = any(_denies(other, word) for other in words.values())
        positivity = bool(_SAYS_YES.fullmatch(word)) - bool(_SAYS_NO.fullmatch(word))
        return is_denied, positivity, -counts[value]

    return max(reversed(counts), key=rank)  # In a tie, the later class wins.


def require_known_positive(label: Label, purpose: str, fix: str) -> None:
    """Raises an Error if the label's positive class is only a guess.

    In the message, `purpose` follows "That is needed to", and `fix` precedes the option to set.
    """
    if label.positive_by != "guess":
        return
    words = {each: class_key(each).lower() for each in label.classes}

    def is_unlikely(value: LabelValue) -> bool:
        """True of 'none', but not of 'no refund' beside 'refund', which may well be wanted."""
        denies_the_other = any(_denies(words[value], other) for other in words.values())
        return bool(_SAYS_NO.fullmatch(words[value])) and not denies_the_other

    # The message offers the likelier class first.
    first, second = map(spelled, sorted(label.classes, key=is_unlikely))
    raise Error(
        f"The label {label.column} holds {first} and {second}, and nothing says which is the wanted "
        f"outcome. That is needed to {purpose}. {fix} train.positive_label = {first}, or {second}."
    )


def _denies(denial: str, word: str) -> bool:
    """Whether `denial` is `word` with no, not or non before it."""
    match = _DENIAL.fullmatch(denial)
    return match is not None and match[1] == word


def _is_better(word: str, other: str) -> bool:
    """Whether `word` clearly names a more wanted outcome than `other`."""
    if _SAYS_TRUE.fullmatch(word):
        return not _SAYS_WANTED.fullmatch(other)
    if not _SAYS_WANTED.fullmatch(word):
        return False
    is_its_denial = other in (f"no{word}", f"not{word}", f"non{word}", f"un{word}")
    return is_its_denial or bool(_SAYS_NO.fullmatch(other) or _SAYS_LESS.fullmatch(other))
