"""Chooses each column's features from its request and its profile."""

import re

from sqlrec.compiler.columns import Request
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import (
    AnyCategory,
    Bins,
    Calendar,
    CalendarPart,
    Category,
    Embedding,
    Feature,
    Hashed,
    Number,
)
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.sql import quote_text

_MAX_BINS = 64
_ROWS_PER_BIN = 50
_REPEATS = 5  # Integers that typically occur this often are worth a row each.
_SEASON_DAYS = 90
_EXACT_FLOATS = {"FLOAT": 2.0**24, "DOUBLE": 2.0**53}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID_WORD = re.compile(
    r"(u|uu|gu|user|item|movie|product|ad|shop|store|customer|device|session|video|author|"
    r"account|campaign|category|site|app|order|member|song|book|news)?ids?"
)


def named_like_an_id(name: str) -> bool:
    return any(_ID_WORD.fullmatch(word.lower()) for word in _WORD.findall(name))


class Deriver:
    def __init__(self, profiler: Profiler, default_dim: int, emit: Listener) -> None:
        self._profiler = profiler
        self._default_dim = default_dim
        self._emit = emit

    def features(self, profile: Profile, request: Request) -> list[Feature]:
        if profile.kind is Kind.OTHER:
            raise Error(
                f"The column {profile.name} is {profile.type}, which cannot be a feature. Turn it "
                "into numbers, text or lists in the query, or add it to train.ignore."
            )
        if not request.functions:
            return self._derived(profile, request)
        if request.functions == ("DENSE",):
            return [_dense(profile, request)]
        return [self._embedded(self._category(profile, request), request)]

    def _derived(self, profile: Profile, request: Request) -> list[Feature]:
        name = profile.name
        if _is_vector(profile):
            return [_dense(profile, request)]
        if profile.is_list or profile.kind in (Kind.TEXT, Kind.BOOLEAN):
            if profile.delimiter_hint:
                self._hint_at_sparse(profile)
            return [self._embedded(Category(name, pooled=profile.is_list), request)]
        if profile.kind in (Kind.MOMENT, Kind.TIME):
            return [self._embedded(Calendar(name, part), request) for part in _parts(profile)]
        if profile.whole and named_like_an_id(name):
            return [self._embedded(self._category(profile, request), request)]

        bins = max(2, min(_MAX_BINS, self._profiler.rows // _ROWS_PER_BIN))
        categories: list[AnyCategory] = [Bins(name, bins)]
        if profile.whole and self._repeats(profile):
            # With a row for each value, bins add something only where they pool many values.
            categories = [Category(name), *(categories if profile.distinct > 4 * bins else [])]
        embeddings = [self._embedded(category, request) for category in categories]
        return [Number(name, group=request.group), *embeddings]

    def _repeats(self, profile: Profile) -> bool:
        mean = profile.count / max(profile.distinct, 1)
        # A long tail of single values can hide a head that repeats a lot.
        return mean >= _REPEATS or (
            mean > 1.2 and self._profiler.typical_count(profile.name) >= _REPEATS
        )

    def _category(self, profile: Profile, request: Request) -> Category | Hashed:
        delimiter = request.delimiter
        if delimiter is None and profile.kind is Kind.TEXT and not profile.is_list:
            is_id_lists = profile.is_integers and profile.longest > 1
            delimiter = "," if is_id_lists or "SPARSE" in request.functions else None
        pooled = profile.is_list or delimiter is not None
        if profile.largest > _EXACT_FLOATS.get(profile.type, float("inf")):
            text = (
                f"{profile.name} is a {profile.type} too large to tell ids apart, so some may have "
                "merged. Keep ids as integers or text."
            )
            self._emit(Notice(text, warning=True))
        if request.buckets is not None:
            return Hashed(profile.name, request.buckets, pooled, delimiter)
        return Category(profile.name, pooled, delimiter)

    def _embedded(self, category: AnyCategory, request: Request) -> Embedding:
        dim = request.dim or self._default_dim
        return Embedding(category, dim, request.combiner, request.options, request.group)

    def _hint_at_sparse(self, profile: Profile) -> None:
        name = profile.name if profile.name.isidentifier() else quote_text(profile.name)
        text = (
            f"{profile.name} looks like a list, but each whole text is taken as one id. "
            f"To pool its items, add COLUMN SPARSE({name}, none, '{profile.delimiter_hint}')."
        )
        self._emit(Notice(text))


def _is_vector(profile: Profile) -> bool:
    same_length = profile.shortest == profile.longest
    if profile.is_list:
        return (
            profile.kind is Kind.FLOAT
            and profile.longest > 0
            and (same_length or not profile.whole)
        )
    return profile.is_numbers and same_length and profile.longest > 1


def _dense(profile: Profile, request: Request) -> Number:
    name, size, delimiter = profile.name, request.size, request.delimiter
    if profile.kind is Kind.TEXT and not profile.is_list:
        if delimiter not in (None, ","):
            return Number(name, size or _unknown_size(name), delimiter, request.group)
        delimiter = ","
    if profile.shortest != profile.longest:
        raise Error(
            f"The column {name} has from {profile.shortest} to {profile.longest} numbers in a row, "
            f"and a dense vector needs equally many. Pad it in the query, or if these are ids, "
            f"write CATEGORY({name})."
        )
    found = profile.longest or 1
    if size not in (None, found):
        raise Error(f"The shape asks for {size} numbers in each row, but {name} has {found}.")
    return Number(name, found, delimiter if found > 1 else None, request.group)


def _unknown_size(name: str) -> int:
    raise Error(f"Give DENSE the number of values in {name}, as its second argument.")


def _parts(profile: Profile) -> list[CalendarPart]:
    if profile.kind is Kind.TIME:
        return ["hour"]
    parts: list[CalendarPart] = ["weekday", "hour"] if profile.has_times else ["weekday"]
    # Over a short span these would only name the training days, and later days would be unseen.
    return [*parts, "day", "month"] if profile.days >= _SEASON_DAYS else parts
