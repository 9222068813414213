"""What a label's values mean: which are one class, and which of two is the positive one."""

import re
from decimal import Decimal

from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import Label, LabelValue, spelled

_TRUTH_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WHOLE_NUMBER = re.compile(r"([-+]?(?:0|[1-9]\d*))(?:\.0+)?", re.ASCII)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.ASCII)
_SAYS_TRUE = re.compile(r"1|true|yes|positive")
_SAYS_YES = re.compile(r"1|t(rue)?|y(es)?|pos(itive)?|click(ed)?|liked?|buy|bought")
_SAYS_NO = re.compile(r"0|-1|f(alse)?|neg(ative)?|skip(ped)?|n|none|(no|not|non)([ _-].*)?")
# These mean no beside a word that says yes. Beside another word they may be the better outcome.
_SAYS_LESS = re.compile(r"|view(ed)?|impression|ignored?|disliked?")
_DENIAL = re.compile(r"(?:no|not|non)[ _-](.+)")


def class_key(value: object) -> str:
    """Values with one key are one class: true, 'Yes', 1 and '1.0', or 'cat' and 'cat '."""
    if isinstance(value, Decimal):
        value = float(value)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = " ".join(str(value).split())
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return whole[1].removeprefix("+").replace("-0", "0")
    return _TRUTH_VALUES.get(text.lower(), text)


def class_named(classes: list[LabelValue], typed: LabelValue) -> LabelValue | None:
    """The class that an option's value means, in the label's own spelling."""
    if typed in classes:
        return classes[classes.index(typed)]
    return next((each for each in classes if class_key(each) == class_key(typed)), None)


def are_numbers(classes: list[LabelValue]) -> bool:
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
    """The word that sounds more like yes, or else the rarer one, as a click or a sale is."""

    def rank(value: LabelValue) -> tuple[int, int]:
        word = class_key(value).lower()
        return bool(_SAYS_YES.fullmatch(word)) - bool(_SAYS_NO.fullmatch(word)), -counts[value]

    return max(reversed(counts), key=rank)


def require_known_positive(label: Label, purpose: str, fix: str) -> None:
    """Refuses to let a guess decide which outcome is wanted. `purpose` ends "is needed to"."""
    if label.positive_by != "guess":
        return
    first, second = map(spelled, label.classes)
    raise Error(
        f"The label {label.column} holds {first} and {second}, and nothing says which is the wanted "
        f"outcome. That is needed to {purpose}. {fix} train.positive_label = {first}, or {second}."
    )


def _is_better(word: str, other: str) -> bool:
    if (denial := _DENIAL.fullmatch(other)) and denial[1] == word:
        return True
    if _SAYS_TRUE.fullmatch(word):
        return not _SAYS_YES.fullmatch(other)
    says_no = _SAYS_NO.fullmatch(other) or _SAYS_LESS.fullmatch(other)
    return bool(_SAYS_YES.fullmatch(word) and says_no)
