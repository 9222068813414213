"""Turns a column function into a description of ids (`category_of`) or of numbers (`dense`).

A `Request` says what the COLUMN entry asked for, and a `Profile` says what the column holds. A
category describes how a column's values become indexes: by a vocabulary, a hash, bins, or as they
are. The descriptions are the classes of `sqlrec_runtime.spec.columns`.
"""

from dataclasses import replace
from typing import TypedDict

from sqlrec.compiler.columns import Request
from sqlrec.compiler.profile import Kind, Profile, Profiler
from sqlrec.compiler.text_lists import refuse_unsplit_items, sparse_ids
from sqlrec_runtime.errors import Error
from sqlrec_runtime.spec.columns import (
    MAP_PAIRS,
    Bins,
    Category,
    Hashed,
    Ids,
    Indexed,
    Number,
    SimpleCategory,
)
from sqlrec_runtime.spec.events import Listener, Notice

_EXACT_FLOATS = {"FLOAT": 2.0**24, "DOUBLE": 2.0**53}  # Up to here, each holds every integer.


def category_of(
    profiler: Profiler, profile: Profile, request: Request, emit: Listener
) -> SimpleCategory:
    """Returns the category that a request asks for, after checking that the column suits it."""
    if request.uses("BUCKET"):
        numbers = dense(profile, request)
        return Bins(profile.name, request.bins, request.boundaries, numbers.size, numbers.delimiter)
    if request.uses("TEXT"):
        return _words(profile)
    refuse_rounded_ids(profile)
    ids = _ids(profiler, profile, request)
    layout = layout_of(ids)
    is_indexed = request.uses("CATEGORY_ID", "SEQ_CATEGORY_ID")
    is_shaped = request.uses("SPARSE") and not request.uses("CATEGORY", "CATEGORY_HASH")
    size = None  # If set, the statement says that the ids are integers below this.
    if is_indexed:
        size = request.buckets
    elif is_shaped:
        size = request.size
    wants_integers = (request.dtype or "").startswith("int")
    items = profiler.items(profile, ids) if size or wants_integers else None
    if items and wants_integers and not items.are_integers and not request.uses("CATEGORY_HASH"):
        raise Error(f"{profile.name} holds ids that are not integers. Make its dtype string.")
    if request.uses("CATEGORY_HASH"):
        return Hashed(profile.name, request.buckets or 1, **layout)
    if not size or items is None:
        return ids
    if items.are_integers and request.dtype != "string":
        if items.lowest >= 0 and items.highest < size:
            return Indexed(profile.name, size, **layout)
        if is_indexed:
            raise Error(
                f"{profile.name} holds ids from {items.lowest} to {items.highest}, and n = {size} "
                f"allows 0 to {size - 1}. Raise n, or use CATEGORY, which needs none."
            )
    emit(
        Notice(f"The ids in {profile.name} are not numbers below {size}, so they get a vocabulary.")
    )
    return ids


def refuse_rounded_ids(profile: Profile) -> None:
    """Raises an error if a column's floats are so large that different ids may have become equal."""
    if profile.largest > _EXACT_FLOATS.get(profile.type, float("inf")):
        raise Error(
            f"{profile.name} is a {profile.type} too large to tell ids apart, so some may have "
            "merged. Store the ids as integers or text. If these values are exact, cast the "
            "column to text in the query."
        )


class ListLayout(TypedDict):
    pooled: bool
    delimiter: str | None
    pairs: str | None
    quotes: bool


def layout_of(ids: Ids) -> ListLayout:
    """Returns how a column's lists are written, as keyword arguments for another category."""
    return ListLayout(
        pooled=ids.pooled, delimiter=ids.delimiter, pairs=ids.pairs, quotes=ids.quotes
    )


def _words(profile: Profile) -> Category:
    """Returns the category of TEXT(column), whose ids are the words of each text."""
    if profile.kind is not Kind.TEXT or profile.is_list:
        raise Error(
            f"TEXT reads the words of a text, and {profile.name} is {profile.type}. Give its name "
            "alone, or make it one text in the query."
        )
    return Category(profile.name, pooled=True, words=True)


def _ids(profiler: Profiler, profile: Profile, request: Request) -> Category:
    """Returns a category with a vocabulary, and with the delimiter and weights of any lists."""
    ids = Category(profile.name, pooled=profile.is_list, pairs=request.pairs)
    weighted = request.uses("WEIGHTED_CATEGORY")
    if profile.kind is not Kind.TEXT or profile.is_map:
        if (weighted or request.pairs) and not profile.is_map:
            raise Error(f"{profile.name} has no weights. Those come as 'id:weight' text, or a MAP.")
        return replace(ids, pairs=MAP_PAIRS if profile.is_map else None)
    if weighted and profile.is_json:  # A map, which its database could hold only as text
        return replace(ids, pooled=True, delimiter=",", pairs=MAP_PAIRS, quotes=True)
    delimiter = request.delimiter
    if delimiter is not None:
        ids = replace(ids, pooled=True, delimiter=delimiter)
    is_sparse = request.uses("SPARSE", "WEIGHTED_CATEGORY")
    if is_sparse:
        ids = sparse_ids(profiler, profile, ids)
    elif delimiter is None and not profile.is_list and _holds_lists(profile, request):
        delimiter = profile.delimiter_hint or (" " if profile.is_spaced else ",")
        ids = replace(ids, pooled=True, delimiter=delimiter)
    if weighted and ids.pairs is None:
        ids = replace(ids, pairs=":")
    if ids.delimiter is not None:
        refuse_unsplit_items(profiler, profile, ids, is_sparse)
    return replace(ids, quotes=ids.delimiter is not None)


def _holds_lists(profile: Profile, request: Request) -> bool:
    """Whether a text column is split into lists although the statement names no delimiter."""
    is_integer_lists = profile.is_integers and profile.longest > 1
    return is_integer_lists or request.uses("SEQUENCE", "SEQ_CATEGORY_ID")


def dense(profile: Profile, request: Request) -> Number:
    """Returns the feature that reads a column as one number, or as a vector of fixed length.

    Raises an Error if the column does not hold numbers, or if their count in a row is unknown or
    varies.
    """
    name = profile.name
    size = request.size
    delimiter = request.delimiter
    if request.dtype == "string" or profile.is_map:
        raise Error(f"{name} is not numbers. Write CATEGORY({name}).")
    if profile.has_text_dates:
        raise Error(
            f"The column {name} must hold numbers, but it has dates as text. Cast it first."
        )
    if profile.kind is Kind.TEXT and not profile.is_list:
        if delimiter not in (None, ","):
            if size is None:
                raise Error(f"Give DENSE the number of values in {name}, as its second argument.")
            return Number(name, size, delimiter, request.group)
        delimiter = ","
    if profile.shortest != profile.longest:
        raise Error(
            f"The column {name} has from {profile.shortest} to {profile.longest} numbers in a row, "
            f"and a dense vector needs equally many. Pad it in the query, or if these are ids, "
            f"write CATEGORY({name})."
        )
    length = profile.longest or 1
    if size not in (None, length):
        raise Error(f"The shape asks for {size} numbers in each row, but {name} has {length}.")
    return Number(name, length, delimiter if length > 1 else None, request.group)
