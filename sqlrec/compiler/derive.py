"""Chooses the features of a model of rows, from the COLUMN entries and from the data.

A `Request` is one entry, and a `Profile` holds the statistics of one column. Column functions are
followed as written. For a column without any, the features depend on what it holds: numbers, ids,
lists, text or dates. A side is the group FOR user or FOR item.
"""

from collections import Counter
from dataclasses import replace

from sqlrec.compiler.categories import category_of, dense, layout_of
from sqlrec.compiler.columns import Request, columns_requested
from sqlrec.compiler.options import at
from sqlrec.compiler.profile import MIN_ROWS_TO_JUDGE, Kind, Profile, Profiler
from sqlrec.compiler.text_lists import bracketed_list, read_as_list_or_number
from sqlrec.files.names import mentions_ids, names_ids
from sqlrec.language.source import Source
from sqlrec_runtime.errors import Error, listing
from sqlrec_runtime.spec.columns import (
    DEFAULT_GROUP,
    MAP_PAIRS,
    MAX_SEQUENCE,
    AnyCategory,
    Bins,
    Calendar,
    CalendarPart,
    Category,
    Crossed,
    Embedding,
    Feature,
    Hashed,
    Ids,
    Indexed,
    Indicator,
    Number,
    SimpleCategory,
)
from sqlrec_runtime.spec.events import Listener, Notice
from sqlrec_runtime.spec.models.column_policy import column_policy
from sqlrec_runtime.spec.models.settings import TrainSettings
from sqlrec_runtime.spec.values.names import ColumnNames
from sqlrec_runtime.spec.values.sql import quote_text

# A number with no function around it gets one bin for every _ROWS_PER_BIN training rows, but at
# least 2 and at most _MAX_BINS.
_MAX_BINS = 64
_ROWS_PER_BIN = 50
_REPEATS = 5  # Integers that typically occur this many times are worth an embedding each.
_SEASON_DAYS = 90  # Dates must span this many days to get features for their day and month.


def derive_features(
    source: Source,
    profiler: Profiler,
    requests: list[tuple[str, Request]],
    settings: TrainSettings,
    emit: Listener,
    inherited: list[Feature] | None = None,
) -> list[Feature]:
    """Returns the features for these (column, request) pairs.

    `inherited` are a warm start's features, whose embeddings a sequence may share.
    """
    deriver = _Deriver(profiler, columns_requested(requests), settings, emit)
    derived: list[tuple[Feature, Request]] = []
    group_sizes = Counter(request.group for _, request in requests)
    for column, request in requests:
        is_whole_side = request.group in ("user", "item") and group_sizes[request.group] == 1
        with at(source, request.selector):
            for feature in deriver.features(column, request, is_whole_side):
                derived.append((feature, request))

    shareable = inherited or [feature for feature, _ in derived]
    features: dict[str, Feature] = {}  # By their repr, so that equal ones count once
    for feature, request in derived:
        with at(source, request.selector):
            if isinstance(feature, Embedding) and feature.share is not None:
                feature = _with_shared_embedding(feature, shareable, request.dim)
            if feature.group not in settings.model_type.groups:  # A side, for train.negatives
                feature = replace(feature, group=DEFAULT_GROUP)
            for adapted in column_policy(settings).adapted(feature):
                features[repr(adapted)] = adapted

    embedded = dict.fromkeys(
        feature.column for feature, request in derived if request.uses("EMBEDDING", "SEQUENCE")
    )
    if embedded and not column_policy(settings).embeds:
        text = f"{settings.title} has no embeddings, so it takes the ids of {listing(embedded)}."
        emit(Notice(text))
    return list(features.values())


def _with_shared_embedding(
    sequence: Embedding, features: list[Feature], dim: int | None
) -> Embedding:
    """Returns the sequence with the category and the dim of the column that it shares."""
    assert sequence.share is not None
    # Reversed, so that a column's first embedding is the one that stays in the dict.
    owners = {
        feature.column: feature
        for feature in reversed(features)
        if isinstance(feature, Embedding)
        and feature.share is None
        and feature.category.type in ("category", "hashed", "indexed")
    }
    name = ColumnNames(owners).find(sequence.share)
    if name is None:
        raise Error(
            f"{sequence.column} shares {sequence.share}, which is no category of this model. "
            f"Select it, and list it as CATEGORY({sequence.share})."
        )
    owner = owners[name]
    ids = sequence.category
    if dim not in (None, owner.dim):
        raise Error(
            f"{sequence.column} shares {name}, whose dim is {owner.dim}. Leave its own out."
        )
    assert isinstance(ids, Category | Hashed | Indexed)
    assert isinstance(owner.category, Category | Hashed | Indexed)
    category = replace(owner.category, column=ids.column, **layout_of(ids))
    return replace(sequence, category=category, dim=owner.dim, share=name)


class _Deriver:
    def __init__(
        self, profiler: Profiler, columns: list[str], settings: TrainSettings, emit: Listener
    ) -> None:
        self._profiler = profiler
        self._profiles = profiler.profile(columns)
        self._settings = settings
        self._emit = emit
        self._bins = max(2, min(_MAX_BINS, profiler.rows // _ROWS_PER_BIN))

    def features(self, column: str, request: Request, is_whole_side: bool) -> list[Feature]:
        """Returns the features of one column.

        `is_whole_side` says that the column is the only one FOR user or FOR item. It is then that
        side's id, whatever its name.
        """
        profile = self._profile(column)
        if not request.functions and (
            policy_features := column_policy(self._settings).own_features(column)
        ):
            return policy_features
        features = self._features_for_request(profile, request, is_whole_side)
        # Text that is read as numbers or as a list may well differ in every row.
        is_split = profile.kind is Kind.TEXT and any(
            isinstance(feature, Number) or feature.pooled for feature in features
        )
        if not (is_whole_side or is_split or request.parts or request.uses("DENSE", "BUCKET")):
            self._warn_if_unique(profile)
        return features

    def _features_for_request(
        self, profile: Profile, request: Request, is_whole_side: bool
    ) -> list[Feature]:
        if is_whole_side and profile.whole and not profile.is_list and not request.functions:
            return [self._embedded(self._category(profile, request), request)]
        if not request.functions:
            return self._default_features(profile, request)
        if request.functions == ("DENSE",):
            return [dense(profile, request)]
        category: AnyCategory
        if request.parts:
            parts = tuple(
                self._category(self._profile(part.column), part) for part in request.parts
            )
            category = Crossed(parts, request.buckets or 1)
        else:
            category = self._category(profile, request)
        if request.uses("INDICATOR"):
            return [Indicator(category, options=request.options, group=request.group)]
        if request.uses("SEQ_CATEGORY_ID") and isinstance(category, Ids):
            longest = self._profiler.items(profile, category).longest
            request = replace(request, length=min(max(longest, 1), MAX_SEQUENCE))
        return [self._embedded(category, request)]

    def _profile(self, column: str) -> Profile:
        profile = self._profiles[column]
        if profile.kind is Kind.OTHER:
            raise Error(
                f"The column {profile.name} is {profile.type}, which cannot be a feature. Turn it "
                "into numbers, text or lists in the query, or add it to train.ignore."
            )
        return profile

    def _default_features(self, profile: Profile, request: Request) -> list[Feature]:
        """Returns the features of a column that has no function around it."""
        name = profile.name
        if is_vector(profile):
            return [dense(profile, request)]
        if profile.is_list or profile.kind is Kind.BOOLEAN:
            pairs = MAP_PAIRS if profile.is_map else None
            return [self._embedded(Category(name, pooled=profile.is_list, pairs=pairs), request)]
        if profile.kind is Kind.TEXT:
            return self._from_text(profile, request)
        if profile.kind in (Kind.MOMENT, Kind.TIME):
            return [
                self._embedded(Calendar(name, part), request) for part in _calendar_parts(profile)
            ]
        if profile.whole and mentions_ids(name):
            return [self._embedded(self._category(profile, request), request)]
        if not column_policy(self._settings).embeds:
            return [Number(name)]

        categories: list[AnyCategory] = [Bins(name, self._bins)]
        if profile.whole and self._repeats(profile):
            # Each value gets its own embedding, so bins add something only if each of them holds
            # more than four values on average.
            pools_many = profile.distinct > 4 * self._bins
            categories = [Category(name), *(categories if pools_many else [])]
        embeddings = [self._embedded(category, request) for category in categories]
        return [Number(name, group=request.group), *embeddings]

    def _from_text(self, profile: Profile, request: Request) -> list[Feature]:
        """Returns the features of a text column that has no function around it.

        Each whole text is one id, unless nothing could be learned from that and the text can be
        read as a list or as numbers.
        """
        name = profile.name
        # A side's single ids together say who the user is, or which item a list shows.
        is_id = request.group in ("user", "item") or names_ids(name)
        if profile.is_bracketed:
            parts = bracketed_list(self._profiler, profile)
        elif not is_id and (reading := read_as_list_or_number(self._profiler, profile)):
            parts = reading
            self._emit(Notice(_how_it_is_read(parts)))
        else:
            if hint := _hint_at_structure(profile):
                self._emit(Notice(hint))
            return [self._embedded(Category(name), request)]
        if isinstance(parts, Category):
            return [self._embedded(parts, request)]
        number = replace(parts, group=request.group)
        if number.size > 1 or not column_policy(self._settings).embeds:
            return [number]
        return [number, self._embedded(Bins(name, self._bins), request)]

    def _repeats(self, profile: Profile) -> bool:
        """Whether a column's whole numbers recur often enough to be treated as ids too."""
        mean = profile.count / max(profile.distinct, 1)
        # A long tail of single values can hide a head that repeats a lot. Finding that out takes a
        # query, which is skipped if hardly any value repeats.
        return mean >= _REPEATS or (
            mean > 1.2 and self._profiler.typical_count(profile.name) >= _REPEATS
        )

    def _category(self, profile: Profile, request: Request) -> SimpleCategory:
        return category_of(self._profiler, profile, request, self._emit)

    def _embedded(self, category: AnyCategory, request: Request) -> Embedding:
        return Embedding(
            category,
            request.dim or self._settings.embedding.dim,
            request.combiner,
            request.initializer,
            request.length,
            request.share,
            options=request.options,
            group=request.group,
        )

    def _warn_if_unique(self, profile: Profile) -> None:
        if self._profiler.rows < MIN_ROWS_TO_JUDGE or is_vector(profile):
            return
        if self._profiler.is_unique(profile):
            where = "every row"
        elif profile.nearly_all_differ and not names_ids(profile.name):
            where = "nearly every row"
        else:
            return
        text = (
            f"{profile.name} is different in {where}. If it only names or numbers the rows, "
            "nothing can be learned from it: add it to train.ignore."
        )
        self._emit(Notice(text, warning=True))


def _how_it_is_read(parts: Category | Number) -> str:
    """Returns the notice that a text column is read as a list or as numbers."""
    reading = "read as numbers" if isinstance(parts, Number) else f"split at {parts.delimiter!r}"
    if isinstance(parts, Category) and parts.pairs:
        reading += f", with weights after {parts.pairs!r}"
    return (
        f"The texts of {parts.column} nearly all differ, so they are {reading}. "
        f"To take each as one id, add COLUMN CATEGORY({_quoted_if_needed(parts.column)})."
    )


def _hint_at_structure(profile: Profile) -> str | None:
    """Returns advice for text that is taken as one id, but looks like JSON, a list or a number."""
    name = profile.name
    if profile.is_json:
        return (
            f"{name} looks like JSON, but each whole text is taken as one id. "
            "Select its fields as columns in the query."
        )
    if profile.delimiter_hint or profile.is_spaced:
        sparse = f"SPARSE({_quoted_if_needed(name)}, none, '{profile.delimiter_hint or ' '}')"
        return (
            f"{name} looks like a list, but each whole text is taken as one id. "
            f"To pool its items, add COLUMN {sparse}."
        )
    if profile.is_numbers and not profile.is_integers and profile.longest == 1:
        return (
            f"{name} holds numbers as text, so each is taken as an id. "
            "If they are amounts, cast the column in the query."
        )
    return None


def _quoted_if_needed(column: str) -> str:
    return column if column.isidentifier() else quote_text(column)


def is_vector(profile: Profile) -> bool:
    """Whether a column holds vectors of numbers, and not single values or lists of ids."""
    same_length = profile.shortest == profile.longest
    if profile.is_list:
        return (
            not profile.is_map
            and profile.kind is Kind.FLOAT
            and profile.longest > 0
            and (same_length or not profile.whole)
        )
    return profile.is_numbers and same_length and profile.longest > 1


def _calendar_parts(profile: Profile) -> list[CalendarPart]:
    """Returns the parts of a date or a time, such as its weekday, that become features."""
    if profile.kind is Kind.TIME:
        return ["hour"]
    parts: list[CalendarPart] = ["weekday", "hour"] if profile.has_times else ["weekday"]
    # Over a short span, day and month would only name the training days, and later ones be unseen.
    return [*parts, "day", "month"] if profile.days >= _SEASON_DAYS else parts
